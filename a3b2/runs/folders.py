"""Where runs go: the folders that CoOp's scripts use, with a tag for each variant."""

import contextlib
from collections import defaultdict
from pathlib import Path
from typing import Any

from a3b2.clip import find_backbone
from a3b2.records import START_FILE, DamagedFile, read_start
from a3b2.runs.run import Chain, Run
from a3b2.runs.settings import differences, folder_name, settings_digest


def seeds_folder(run: Run, whole_row: bool = False) -> Path:
    """The folder that holds all seeds of a run; or a pattern for those of every data set and number of shots."""
    identity, trainer = run.identity, run.method.trainer
    dataset, shots = ("*", "[0-9-]*") if whole_row else (identity.dataset, identity.shots)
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
        self._held: defaultdict[Path, list[dict[str, Any]]] = defaultdict(list)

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
            self._avoid_others(run, run.shared_settings(), whole_row=True)
        self._avoid_others(run, run.settings, whole_row=False)
        run.folder = self._output / seeds_folder(run) / f"seed{run.placement.seed}"

    def _avoid_others(self, run: Run, wanted: dict[str, Any], whole_row: bool) -> None:
        held = self._settings_in(seeds_folder(run, whole_row))
        if any(
            differences({key: stored[key] for key in stored.keys() & wanted}, wanted, run.defaults) for stored in held
        ):
            run.tags.append(f"rev={settings_digest(wanted, run.defaults)[:6]}")
        elif not held:
            held.append(wanted)

    def _settings_in(self, folders: Path) -> list[dict[str, Any]]:
        if folders not in self._held:
            for start in self._output.glob(f"{folders}/seed*/{START_FILE}"):
                with contextlib.suppress(DamagedFile):
                    settings = read_start(start.parent).settings
                    if settings not in self._held[folders]:
                        self._held[folders].append(settings)
        return self._held[folders]
