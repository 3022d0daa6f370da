"""The experiments of an output, as `a3b2 runs` lists them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from a3b2.errors import UserError, unknown
from a3b2.files import digest
from a3b2.identity import SHORT
from a3b2.output_parser import names
from a3b2.output_parser.aggregating.lookup import is_run_of
from a3b2.output_parser.aggregating.naming import NamedRun, name_runs, with_tags
from a3b2.output_parser.aggregating.table import Table, listing
from a3b2.output_parser.names import grouped
from a3b2.output_parser.reading.models import Trainings
from a3b2.output_parser.reading.run import Run
from a3b2.output_parser.run_files import is_running, size_of


@dataclass
class Experiment:
    """The seeds of one row on one data set at one number of shots, with their evaluations."""

    id: str
    title: str  # the method's, or the `--name`
    runs: list[NamedRun]

    @property
    def name(self) -> str:
        run = self.runs[0]
        return with_tags(self.title, [*([] if run.labels.name else run.tags), *run.identity.scoring_tags])

    @property
    def version(self) -> str:
        run = self.runs[0]
        if run.from_log or run.version.release:
            return "log" if run.from_log else "shipped"
        return f"v{run.version.number}" + (" edited" if run.version.edited else "")

    @property
    def numbered_names(self) -> list[str]:
        """In lower case: with its tags, and without them for all that the version was run with."""
        return [f"{name} {self.version.split()[0]}".lower() for name in (self.name, self.title)]

    @property
    def folders(self) -> list[Path]:
        return list(dict.fromkeys(run.folder for run in self.runs))


def experiments_of(runs: Sequence[Run]) -> list[Experiment]:
    titles = {run.identity.row.method: run.display_name for run in runs if run.display_name}
    experiments = []
    for key, members in grouped(name_runs(runs), _key).items():
        run = members[0]
        method = run.identity.row.method
        title = run.labels.name or next(
            (run.display_name for run in members if run.display_name), titles.get(method, method)
        )
        experiments.append(Experiment(digest(msgspec.to_builtins(key))[: SHORT + 2], title, members))
    return sorted(experiments, key=_order)


def _key(run: NamedRun) -> tuple[object, ...]:
    of = run.identity
    # A log that serves a few-shot table and a transfer is one run.
    protocol = "transfer" if run.from_log and of.protocol == "fewshot" else of.protocol
    return protocol, of.row, run.labels.name, of.source, of.shots, of.split, of.sample


def _order(experiment: Experiment) -> tuple[object, ...]:
    run = experiment.runs[0]
    method = run.identity.row.method
    return (
        names.method_position(method),
        method,
        run.version.number,
        experiment.name,
        run.identity.protocol,
        run.source or run.data,
        run.identity.shots,
    )


def choose(experiments: Sequence[Experiment], wanted: Sequence[str], versions: bool = True) -> list[Experiment]:
    """By id, or all that are listed with a name, or with a name and version. Their other evaluations come along."""
    ids = set()
    for text in wanted:
        numbered = {e.id for e in experiments if text.lower() in e.numbered_names}
        if numbered and not versions:
            raise UserError(f"Removing a version numbers the others anew, so with --yes give ids in place of '{text}'.")
        found = numbered | {e.id for e in experiments if text.lower() in (e.id, e.name.lower())}
        found = found or {e.id for e in experiments if e.name == e.title and _is_unnamed_run_of(e.runs[0], text)}
        if not found:
            raise UserError(
                f"{unknown('experiment', text, {e.name for e in experiments})} `a3b2 runs` lists their ids."
            )
        ids |= found
    trainings = Trainings(run for experiment in experiments for run in experiment.runs)
    folders = {folder for experiment in experiments if experiment.id in ids for folder in experiment.folders}

    def follows(run: NamedRun) -> bool:
        behind = trainings.behind(run)
        return bool(behind) and all(training.folder in folders for training in behind)

    chosen = (Experiment(e.id, e.title, e.runs if e.id in ids else list(filter(follows, e.runs))) for e in experiments)
    return [experiment for experiment in chosen if experiment.runs]


def _is_unnamed_run_of(run: NamedRun, method: str) -> bool:
    return not run.labels.name and is_run_of(run, method)


def experiments_table(experiments: Sequence[Experiment], title: str) -> Table:
    shown = {
        "id": ("Id", ""),
        "name": ("Name", ""),
        "version": ("Version", ""),
        "date": ("Date", ""),
        "protocol": ("Protocol", ""),
        "data": ("Trained on", ""),
        "shots": ("Shots", ""),
        "state": ("State", ""),
        "seeds": ("Seeds", ""),
        "megabytes": ("MB", ",.1f"),
    }
    return listing(title, [_entry(experiment) for experiment in experiments], shown)


def _entry(experiment: Experiment) -> dict[str, object]:
    runs, first = experiment.runs, experiment.runs[0]
    states = Counter({run.folder: "running" if is_running(run.folder) else run.state for run in runs}.values())
    state = next(iter(states)) if len(states) == 1 else ", ".join(f"{n} {state}" for state, n in sorted(states.items()))
    hidden = [run.labels.hidden for run in runs]
    return {
        "id": experiment.id,
        "name": experiment.name,
        "version": experiment.version,
        "date": str(min(run.started for run in runs).date()),
        "protocol": ",".join(sorted({run.identity.protocol for run in runs})),
        "data": (first.source or first.data).title,
        "shots": "all" if first.identity.shots < 0 else str(first.identity.shots),
        "state": state + (", hidden" if all(hidden) else ", partly hidden" if any(hidden) else ""),
        "seeds": ",".join(map(str, sorted({run.identity.seed for run in runs}))),
        "megabytes": sum(map(size_of, experiment.folders)) / 1e6,
    }
