"""A finished run's stored predictions, joined to the images that they belong to."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from yacs.config import CfgNode

from a3b2.config import add_key, get_cfg_default, require
from a3b2.data import Datum, check_files, find_dataset, load_dataset
from a3b2.errors import UserError, some
from a3b2.files import data_root, digest
from a3b2.methods.method import Method
from a3b2.records import RESULT_FILE, DamagedFile, Predictions, Record, read_predictions, read_record
from a3b2.runs.methods import method_that_made
from a3b2.runs.workers import Worker

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Scored:
    folder: Path
    record: Record
    places: dict[str, str]  # the config keys that say where its data is on this machine
    items: list[Datum]
    predictions: Predictions

    @property
    def correct(self) -> np.ndarray:
        return self.predictions.label == self.predictions.prediction

    def frame(self) -> "DataFrame":
        import pandas as pd

        label, prediction, confidence = self.predictions
        names = np.array(self.record.scores.classnames, dtype=object)
        return pd.DataFrame(
            {
                "path": [str(item.impath) for item in self.items],
                "label": label,
                "class": names[label],
                "prediction": prediction,
                "predicted_class": names[prediction],
                "confidence": confidence,
                "correct": self.correct,
            }
        )


def predictions_frame(
    run: str | Path,
    *,
    root: str | Path | None = None,
    dataset: str | Path | None = None,
    plugin: str | Path | None = None,
) -> "DataFrame":
    """One row for each image that a run has scored, with its path. No model is loaded.

    A record holds no path, so `root` says where the benchmarks are, and `dataset` where a run's own images are.
    `plugin` is needed only if it brings the run's data set.
    """
    return read_scored(run, root, dataset, plugin).frame()


def read_scored(
    run: str | Path, root: str | Path | None, dataset: str | Path | None, plugin: str | Path | None
) -> Scored:
    folder = _run_folder(Path(run).expanduser())
    record, predictions = read_record(folder), read_predictions(folder)
    name = record.config["DATASET.NAME"]
    require(
        dataset or not name.startswith("own-"),
        f"{folder} was scored on your own images, {name}. Give their folder or list as --dataset.",
    )
    places = {
        "DATASET.ROOT": str(Path(root or data_root()).expanduser().absolute()),
        "DATASET.NAME": find_dataset(dataset).spec if dataset else name,
    }
    method = method_that_made(folder, record.identity.row.method, plugin) if plugin else None
    items = Worker().call(_scored_items, record, places, method, fresh=bool(method and method.own_process))
    if predictions.label.tolist() != [item.label for item in items]:
        raise DamagedFile(f"The predictions in {folder} are not those of its record. Give the run's command again.")
    return Scored(folder, record, places, items, predictions)


def config_of(record: Record, changes: dict[str, str], defaults: CfgNode | None = None) -> CfgNode:
    cfg = defaults or get_cfg_default()
    for key, value in (record.config | changes).items():
        add_key(cfg, key, value)
    return cfg


def _run_folder(location: Path) -> Path:
    folder = location.parent if location.is_file() else location
    require(folder.is_dir(), f"There is no run folder at {location}.")
    if (folder / RESULT_FILE).is_file():
        return folder
    below = sorted(path.parent for path in folder.rglob(RESULT_FILE))
    require(below, f"{folder} holds no finished run of `a3b2 run` or train.py: there is no {RESULT_FILE} in it.")
    require(len(below) == 1, f"{folder} holds several runs. Choose one: {some(below, 10)}")
    return below[0]


def _scored_items(record: Record, places: dict[str, str], method: Method | None) -> list[Datum]:
    if method and method.own_process:
        method.load()  # a checkout registers its own data sets as it loads
    try:
        data = load_dataset(config_of(record, places))
    except UserError as error:
        is_foreign = ":" in record.identity.row.method and not record.identity.column.benchmark and not method
        advice = " If a plug-in brings this data set, give that --plugin." if is_foreign else ""
        raise UserError(f"{error}{advice}") from None
    same_images = digest([item.key for item in data.scored]) == record.digests.scored
    require(
        same_images and data.split_digest == record.digests.split,
        f"The images, classes or split of {data.info.spec} are not those that the run was scored on, so its "
        "predictions cannot be matched to files. Give the data as it was, or run the method again.",
    )
    check_files(data.scored)
    return data.scored
