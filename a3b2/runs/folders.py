"""Where runs go: the folders that CoOp's scripts use, with a tag for each variant."""

import contextlib
from pathlib import Path
from typing import Any

from a3b2.clip import find_backbone
from a3b2.errors import UserError
from a3b2.files import digest
from a3b2.records import START_FILE, DamagedFile, Start, read_start
from a3b2.runs.run import Chain, Run
from a3b2.runs.settings import changes, folder_name, settings_digest


def _seeds_folder(run: Run) -> Path:
    return _layout(run, run.identity.dataset, str(run.identity.shots), _config_name(run, run.scoring_tags))


def _row_patterns(run: Run) -> tuple[Path, ...]:
    """For the folders that share a run's table row: of every data set, number of shots and split file."""
    config = _config_name(run, [tag for tag in run.scoring_tags if not tag.startswith("splitfile=")])
    return tuple(_layout(run, "*", "[0-9-]*", name) for name in (config, f"{config}+splitfile=??????"))


def _config_name(run: Run, scoring_tags: list[str]) -> str:
    identity = run.identity
    tags = [tag for tag in run.tags + scoring_tags if tag != f"recipe={identity.recipe}"]
    if identity.backbone != find_backbone(run.defaults["MODEL.BACKBONE.NAME"]).name:
        tags.insert(0, identity.backbone.replace("/", "-"))
    if run.method.label:
        tags.insert(0, f"plugin={run.method.label}")
    if identity.protocol == "transfer" and identity.recipe != "transfer":
        tags.insert(0, "transfer")  # or one YAML file would give few-shot and source runs the same folder
    return folder_name(identity.recipe, *tags)


def _layout(run: Run, dataset: str, shots: str, config: str) -> Path:
    identity, trainer = run.identity, run.method.trainer
    if identity.protocol == "base2new":
        stage = f"{'test' if run.evaluation else 'train'}_{identity.classes}"
        return Path("base2new", stage, dataset, f"shots_{shots}", trainer, config)
    if run.evaluation:
        return Path("evaluation", trainer, f"{config}_{shots}shots", dataset)
    return Path(dataset, trainer, f"{config}_{shots}shots")


class Placer:
    """Gives runs their folders. A folder that holds runs with other settings is never used again.

    That happens when a recipe, a plug-in or a user's images were edited since: the run then gets a `rev` tag.
    """

    def __init__(self, output: Path) -> None:
        self._output = output.expanduser().absolute()
        self._stored: dict[tuple[Path, ...], list[Start]] = {}
        self._held: dict[tuple[Path, ...], list[dict[str, Any]]] = {}
        self._edits: dict[tuple[Path, ...], set[str]] = {}

    def place_chain(self, chain: Chain) -> None:
        self.place(chain.training)
        for run in chain.evaluations:
            run.tags = list(chain.training.tags)
            run.scoring_tags += [tag for tag in chain.training.scoring_tags if tag not in run.scoring_tags]
            run.model = chain.training.folder
            self.place(run)

    def place(self, run: Run) -> None:
        # What all data sets share comes first, so that an edit gives them all one tag and a table row of their own.
        if not run.evaluation:
            self._avoid_others(run, run.shared_settings(), _row_patterns(run))
            while edits := self._edited_cases(run):
                run.tags.append(f"rev={digest(sorted(edits))[:6]}")
        self._avoid_others(run, run.settings, (_seeds_folder(run),))
        run.folder = self._output / _seeds_folder(run) / f"seed{run.placement.seed}"

    def _avoid_others(self, run: Run, wanted: dict[str, Any], patterns: tuple[Path, ...]) -> None:
        held = self._settings_in(patterns)
        if any(changes(stored, wanted, run.defaults) for stored in held):
            run.tags.append(f"rev={settings_digest(wanted, run.defaults)[:6]}")
        elif not held:
            held.append(wanted)

    def _edited_cases(self, run: Run) -> set[str]:
        """The values that the recipe now gives any stored run of this row, in place of those that it had."""
        if not run.case_keys or run.method.foreign:  # whose code only a process of its own may load
            return set()
        row = _row_patterns(run)
        if row not in self._edits:
            edits = self._edits[row] = set()
            cells = {(start.identity.dataset, start.identity.shots): start.settings for start in self._starts(row)}
            for cell, stored in cells.items():
                with contextlib.suppress(UserError):  # that cell cannot be run now, so nothing will join it
                    edited = changes(stored, run.case_settings(*cell), run.defaults)
                    edits.update(f"{key}={new}" for key, (_, new) in edited.items())
        return self._edits[row]

    def _settings_in(self, patterns: tuple[Path, ...]) -> list[dict[str, Any]]:
        if patterns not in self._held:
            held = self._held[patterns] = []
            for start in self._starts(patterns):
                if start.settings not in held:
                    held.append(start.settings)
        return self._held[patterns]

    def _starts(self, patterns: tuple[Path, ...]) -> list[Start]:
        if patterns not in self._stored:
            starts = self._stored[patterns] = []
            for folders in patterns:
                for path in self._output.glob(f"{folders}/seed*/{START_FILE}"):
                    with contextlib.suppress(DamagedFile):
                        starts.append(read_start(path.parent))
        return self._stored[patterns]
