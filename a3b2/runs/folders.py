"""Where runs go: the folders that CoOp's scripts use, with a tag for each variant."""

import contextlib
from collections import defaultdict
from pathlib import Path
from typing import Any

from a3b2.clip import find_backbone
from a3b2.records import START_FILE, DamagedFile, read_start
from a3b2.runs.protocols import Chain
from a3b2.runs.run import Run
from a3b2.runs.settings import differences, folder_name


def seeds_folder(run: Run) -> Path:
    """The folder that holds all seeds of a run, below the output folder."""
    identity, trainer = run.identity, run.method.trainer
    tags = [tag for tag in run.tags + run.scoring_tags if tag != f"recipe={identity.recipe}"]
    if identity.backbone != find_backbone(run.defaults["MODEL.BACKBONE.NAME"]).name:
        tags.insert(0, identity.backbone.replace("/", "-"))
    if run.method.label:
        tags.insert(0, f"plugin={run.method.label}")
    if identity.protocol == "transfer" and identity.recipe != "transfer":
        tags.insert(0, "transfer")  # or one YAML file would give few-shot and source runs the same folder
    config = folder_name(identity.recipe, *tags)
    if identity.protocol == "base2new":
        stage = f"{'test' if run.evaluation else 'train'}_{identity.classes}"
        return Path("base2new", stage, identity.dataset, f"shots_{identity.shots}", trainer, config)
    if run.evaluation:
        return Path("evaluation", trainer, f"{config}_{identity.shots}shots", identity.dataset)
    return Path(identity.dataset, trainer, f"{config}_{identity.shots}shots")


class Placer:
    """Gives runs their folders. A folder that holds runs with other settings is never used again.

    That happens when a recipe, a plug-in or a user's images were edited since: the run then gets a `rev` tag.
    """

    def __init__(self, output: Path) -> None:
        self._output = output.expanduser().absolute()
        self._held: defaultdict[Path, list[dict[str, Any]]] = defaultdict(list)

    def place_chain(self, chain: Chain) -> None:
        self.place(chain.training)
        for run in chain.evaluations:
            run.tags = list(chain.training.tags)
            run.scoring_tags += [tag for tag in chain.training.scoring_tags if tag not in run.scoring_tags]
            run.model = chain.training.folder
            self.place(run)

    def place(self, run: Run) -> None:
        if any(differences(stored, run.settings, run.defaults) for stored in self._settings_in(seeds_folder(run))):
            run.tags.append(f"rev={run.digest[:6]}")
        held = self._settings_in(seeds_folder(run))
        if not held:
            held.append(run.settings)
        run.folder = self._output / seeds_folder(run) / f"seed{run.placement.seed}"

    def _settings_in(self, folder: Path) -> list[dict[str, Any]]:
        if folder not in self._held:
            for start in (self._output / folder).glob(f"seed*/{START_FILE}"):
                with contextlib.suppress(DamagedFile):
                    settings = read_start(start.parent).settings
                    if settings not in self._held[folder]:
                        self._held[folder].append(settings)
        return self._held[folder]
