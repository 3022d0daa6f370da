"""A trained run, applied to any images and any classes."""

import contextlib
import dataclasses
import io
import logging
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from a3b2.calibration import UNKNOWN, Calibration, familiarity, read_calibration
from a3b2.clip import find_backbone
from a3b2.clip.stand_in import StandIn
from a3b2.config import add_key, require, require_choice
from a3b2.data import all_datasets
from a3b2.data.feeds import PixelFeed
from a3b2.data.inputs import Images, Input, gather
from a3b2.data.manager import DataManager, tests_seen_classes
from a3b2.data.pixels import Pixels
from a3b2.data.prefetch import Prefetcher
from a3b2.data.transforms import Transform
from a3b2.engine import Classifier, TrainerX, unit
from a3b2.engine.checkpoint import MODEL_FILE, find_checkpoint, is_ours, read_header
from a3b2.engine.classifier import evaluation_chunks
from a3b2.engine.hardware import DTYPES, pick_device
from a3b2.errors import UserError, some
from a3b2.methods.method import Method
from a3b2.runs.methods import method_that_made
from a3b2.task import Task, as_prompted

if TYPE_CHECKING:
    from pandas import DataFrame

_log = logging.getLogger(__name__)


class Predictor:
    """Made by `load_run`. Images are paths, bytes, PIL images, arrays or tensors, alone or in a list.

    An image that cannot be read is named in a warning: `predict` leaves it out, and arrays hold NaN in its row.
    If none can be read, that is a `UserError`.
    """

    def __init__(self, trainer: TrainerX, classes: Sequence[str], calibration: Calibration | None = None) -> None:
        self._trainer, self.classes, self.calibration = trainer, list(classes), calibration
        options = trainer.cfg.INPUT
        self._transform = Transform(options, trainer.backbone, is_train=False)
        no_files = Pixels((), self._transform, seed=0, memory=0, disk=None)
        self._feed = PixelFeed(no_files, options.PIXEL_MEAN, options.PIXEL_STD, trainer.device)

    def find(self, images: Images) -> list[Path]:
        """The files that these paths and folders stand for, in the order of the results."""
        return [Path(image.name) for image in gather(images)]

    def probabilities(self, images: Images) -> np.ndarray:
        """(images, classes)."""
        return self._array(lambda pixels: self._scores(pixels, unknown=False), images)

    def predict(self, images: Images, top_k: int = 1, unknown: bool = False) -> "DataFrame":
        """The likeliest classes of each image, with columns image, rank, class and probability.

        With `unknown`, an image that is unlike all training photos has one row, of the class "unknown".
        """
        import pandas as pd  # which the command has no need to wait for

        return pd.DataFrame(self.rows(images, top_k, unknown))

    def rows(
        self, images: Images, top_k: int = 1, unknown: bool = False, on_unreadable: Callable[[str], None] = _log.warning
    ) -> list[dict[str, Any]]:
        """The rows of `predict`."""
        require(top_k >= 1, "top_k must be at least 1.")
        require(not unknown or UNKNOWN not in self.classes, f"This model has a class of its own called '{UNKNOWN}'.")
        inputs = gather(images)
        read, scores = self._apply(lambda pixels: self._scores(pixels, unknown), inputs, on_unreadable)
        best = scores.topk(min(top_k, len(self.classes)))
        rows = []
        for index, labels, probabilities in zip(read, best.indices.tolist(), best.values.tolist(), strict=True):
            ranked = [(self.classes[label], share) for label, share in zip(labels, probabilities, strict=True)]
            for rank, (name, share) in enumerate(ranked if any(probabilities) else [(UNKNOWN, None)], 1):
                rows.append({"image": inputs[index].name, "rank": rank, "class": name, "probability": share})
        return rows

    def familiarity(self, images: Images) -> np.ndarray:
        """The cosine of each image with the nearest class's photos. Below `calibration.threshold` it is unknown."""
        centres = self._calibrated().centres
        return self._array(lambda pixels: familiarity(self._frozen_features(pixels), centres), images)

    def image_features(self, images: Images) -> np.ndarray:
        """Unit vectors, as the method compares them with the text features."""
        model = self._classifier()
        return self._array(lambda pixels: unit(model.image_features(self._model_input(pixels)).float()), images)

    @torch.no_grad()
    def text_features(self) -> np.ndarray:
        """A unit vector for each class."""
        return unit(self._classifier().text_features()).cpu().numpy()

    def _classifier(self) -> Classifier:
        model = getattr(self._trainer, "model", None)
        if not isinstance(model, Classifier):
            raise UserError("A Dassl trainer gives only logits, not features.")
        return model

    def _calibrated(self) -> Calibration:
        if self.calibration is None:
            raise UserError("Only a model of `a3b2 fit`, on its own classes, can tell which images are unknown.")
        return self.calibration

    def _scores(self, pixels: Tensor, unknown: bool) -> Tensor:
        """(images, classes) probabilities. With `unknown`, those of an unfamiliar image are all 0."""
        given = self._model_input(pixels)
        logits = self._trainer.model_inference(given).float()
        require(logits.isfinite().all(), "The model's logits are not finite.")
        probabilities = (logits / self.calibration.temperature if self.calibration else logits).softmax(1)
        if not unknown:
            return probabilities
        calibration = self._calibrated()
        features = given.as_subclass(Tensor) if isinstance(given, StandIn) else self._frozen_features(pixels)
        return probabilities * (familiarity(features, calibration.centres) >= calibration.threshold)[:, None]

    def _model_input(self, pixels: Tensor) -> Tensor:
        return self._trainer.clip.stand_in(self._frozen_features(pixels)) if self._trainer.takes_features() else pixels

    def _frozen_features(self, pixels: Tensor) -> Tensor:
        """Not through the feature cache: a served image is seldom seen again, and should leave nothing on disk."""
        return torch.cat([self._trainer.clip.encode_images(chunk) for chunk in evaluation_chunks(pixels)])

    def _array(self, function: Callable[[Tensor], Tensor], images: Images) -> np.ndarray:
        inputs = gather(images)
        read, values = self._apply(function, inputs, _log.warning)
        array = np.full((len(inputs), *values.shape[1:]), np.nan, np.float32)
        array[read] = values.numpy()
        return array

    @torch.no_grad()
    def _apply(
        self, function: Callable[[Tensor], Tensor], inputs: Sequence[Input], on_unreadable: Callable[[str], None]
    ) -> tuple[list[int], Tensor]:
        """The places of the inputs that could be read, and a row for each."""
        read: list[int] = []
        errors: list[str] = []
        results = []
        decoded = self._decoded(inputs, errors)
        while batch := dict(islice(decoded, self._trainer.dm.test.batch_size)):
            read += batch
            results.append(function(self._feed.stack(list(batch.values()))).float().cpu())
        require(read, " ".join(errors[:5]))
        for error in errors:
            on_unreadable(error)
        return read, torch.cat(results)

    def _decoded(self, inputs: Sequence[Input], errors: list[str]) -> Iterator[tuple[int, np.ndarray]]:
        def load(index: int) -> np.ndarray | UserError:
            try:
                return self._transform.prepare(inputs[index].read()).transpose(2, 0, 1).copy()
            except UserError as error:
                return error

        loader, alone = self._trainer.dm.test, len(inputs) == 1
        with contextlib.closing(Prefetcher(0 if alone else loader.workers, loader.batch_size)) as prefetcher:
            results = prefetcher.results(load, range(len(inputs)), ())
            shown = results if alone else tqdm(results, total=len(inputs), leave=False, disable=None, delay=2)
            for index, result in enumerate(shown):
                if isinstance(result, UserError):
                    errors.append(str(result))
                else:
                    yield index, result


def load_run(
    run: str | Path,
    classes: Sequence[str] | None = None,
    *,
    template: str | None = None,
    plugin: str | Path | None = None,
    backbone: str | Path | None = None,
    weights: str | Path | None = None,
    device: str = "auto",
    precision: str | None = None,
    allow_edited: bool = False,
) -> Predictor:
    """The model of `fit` or of a training run, for its own classes or for `classes`.

    `run` is the run's folder, its checkpoint, or any folder with just one trained model below it.
    A plug-in's run needs `plugin` again: a checkpoint never makes code run by itself.
    `backbone` and `weights` say where local weights are, if they have moved.
    If the method's code was edited since the training, `allow_edited` says that the present code is meant.
    """
    path = _checkpoint(Path(run))
    header = read_header(path)
    name = header.identity.row.method if header.identity else header.config["TRAINER.NAME"]
    method = method_that_made(path, name, plugin)
    if (origin := header.origin) and not allow_edited:
        require(
            method.code.matches(origin.identity.row.code)
            and origin.files in (None, method.files_digest(header.config)),
            f"The code of {name}, or a file that it reads, has changed since {path} was trained. Restore it or train "
            "again. To use it as it is now, add --allow-edited (in Python, allow_edited=True).",
        )

    cfg = method.defaults()
    for key, value in header.config.items():
        add_key(cfg, key, value)
    cfg.DEVICE, cfg.MODEL.INIT_WEIGHTS = device, ""
    cfg.PRECISION = precision or cfg.PRECISION
    require_choice("precision", cfg.PRECISION, ("auto", *DTYPES))
    cfg.MODEL.BACKBONE.NAME = str(backbone or cfg.MODEL.BACKBONE.NAME)
    cfg.MODEL.BACKBONE.WEIGHTS = str(weights or cfg.MODEL.BACKBONE.WEIGHTS)

    require(not isinstance(classes, str), "classes must be a list of names, not one string.")
    names = header.classnames if classes is None else _as_trained(classes, header.classnames)
    require(classes is None or len(set(names)) == len(names) >= 2, "Give two or more classes, each once.")
    # An imported checkpoint holds the classes that it was tested on, which may be novel or a transfer's.
    seen = set(names) <= set(header.classnames) and tests_seen_classes(cfg)
    cfg.DATASET.SUBSAMPLE_CLASSES = cfg.DATASET.SUBSAMPLE_CLASSES if seen else "new"
    benchmarks = {info.name: info.benchmark for info in all_datasets()}
    benchmark = None if template or cfg.DATASET.TEMPLATE else benchmarks.get(cfg.DATASET.NAME)
    task = Task(tuple(names), template or header.template, benchmark, seen, transferred=bool(cfg.DATASET.SOURCE))

    towers = find_backbone(cfg.MODEL.BACKBONE.NAME, cfg.MODEL.BACKBONE.WEIGHTS)
    with contextlib.redirect_stdout(io.StringIO()):
        trainer = method.load()(cfg, DataManager(cfg, towers, pick_device(cfg), task))
        trainer.load_checkpoint(path)
    _announce_unseen(method, [name for name in names if name not in header.classnames])

    calibration = read_calibration(path, trainer.device) if seen else None
    if calibration:
        calibration = dataclasses.replace(
            calibration, centres=calibration.centres[[*map(header.classnames.index, names)]]
        )
    return Predictor(trainer, classes or names, calibration)


def _as_trained(classes: Sequence[str], trained: Sequence[str]) -> list[str]:
    """Names that read the same in a prompt are one class: `tabby cat` is the trained `Tabby_cat`."""
    spellings = {as_prompted(name): name for name in trained} | {name: name for name in trained}
    return [spellings.get(name) or spellings.get(as_prompted(name), name) for name in classes]


def _announce_unseen(method: Method, unseen: Sequence[str]) -> None:
    if unseen and any(map(method.code.mentions, ("task.seen", ".SUBSAMPLE_CLASSES"))):  # our way, and Dassl's
        _log.warning(
            f"The model was not trained on: {some(unseen)}. {method.trainer} has another inference for unseen classes, "
            "and now uses it for all the classes that you gave."
        )


def _checkpoint(location: Path) -> Path:
    below = sorted(location.rglob(MODEL_FILE)) if location.is_dir() and not (location / MODEL_FILE).exists() else []
    trained = [path for path in below if len(below) == 1 or read_header(path).digest] or below
    if len(trained) > 1:
        raise UserError(f"{location} holds several runs. Choose one: {some([path.parent for path in trained], 10)}")
    path = trained[0] if trained else find_checkpoint(location)
    require(
        is_ours(path),
        f"{path} does not say how to rebuild its model. Import it with train.py --eval-only --model-dir, "
        "and give that run's folder.",
    )
    return path
