"""Which run trained the model that an evaluation scores."""

from collections import defaultdict
from collections.abc import Iterable

from a3b2.output_parser.reading.run import Run


class Trainings:
    def __init__(self, runs: Iterable[Run]) -> None:
        self._by_model: dict[object, list[Run]] = defaultdict(list)
        self._by_settings: dict[object, list[Run]] = defaultdict(list)
        for run in runs:
            if not run.is_evaluation:
                self._by_model[run.model].append(run)
            if run.cost and run.cost.train_images:
                self._by_settings[_settings(run)].append(run)

    def in_row_of(self, run: Run) -> list[Run]:
        """A model may be scored on validation, or on a sample, although its training run was not."""
        return self._by_model.get(run.model) or self._by_model.get(run.with_identity(split="test", sample=0).model, [])

    def behind(self, run: Run) -> list[Run]:
        """Also for an evaluation with a row of its own, such as that of an earlier epoch. Empty for a training run."""
        if run.is_evaluation and (found := self.in_row_of(run)):
            return found
        only_scored = run.cost and not run.cost.train_images and not run.zero_shot
        return self._by_settings.get(_settings(run), []) if only_scored else []


def _settings(run: Run) -> tuple[object, ...]:
    of = run.identity
    return of.row.method, run.digests.training, of.source, of.shots, of.seed
