"""The methods that `fit` compares, each trained by its own trainer on some of the photos."""

import contextlib
import io
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from a3b2.config import flatten
from a3b2.data import DatasetBase, DatasetInfo, Datum
from a3b2.data.batches import Loader
from a3b2.data.manager import DataManager
from a3b2.engine import ClipTrainer, Shots
from a3b2.engine.hardware import pick_device
from a3b2.runs.configure import Request
from a3b2.runs.methods import find_methods
from a3b2.runs.run import Description, describe
from a3b2.task import PHOTO, Task

BACKBONE = "ViT-B-16-SigLIP2:webli"
# A method, and the options that it would otherwise choose on validation images. Among equals the first wins.
ON_FEATURES: tuple[tuple[str, dict[str, float]], ...] = (
    # GDA's own logits shrink as the photos grow in number, so large sets need the large values.
    *(("gda", {"ALPHA": alpha}) for alpha in (0.01, 0.1, 1.0, 10.0, 100.0)),
    *(("linear_probe", {"C": c}) for c in (1.0, 100.0)),
    ("zsclip", {}),
)
TUNED: tuple[tuple[str, dict[str, float]], ...] = (("a3b2", {}), ("clip_lora", {}))


@dataclass(frozen=True)
class Photos:
    items: Sequence[Datum]
    features: Tensor  # (photos, embed_dim), of the frozen CLIP

    @property
    def labels(self) -> Tensor:
        return torch.tensor([item.label for item in self.items], dtype=torch.long, device=self.features.device)

    def where(self, chosen: Tensor) -> "Photos":
        indices = chosen.nonzero()[:, 0].tolist()
        return Photos([self.items[index] for index in indices], self.features[indices])


@dataclass(frozen=True)
class Candidate:
    name: str
    run: Description
    task: Task

    @property
    def on_features(self) -> bool:
        return self.run.method.load().takes_features()

    def train(self, photos: Photos) -> ClipTrainer:
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            cfg, backbone = self.run.cfg.clone(), self.run.backbone
            cfg.OUTPUT_DIR, cfg.TEST.NO_TEST = folder, True
            dataset: Any = None if self.on_features else _TrainingOnly(photos.items)
            trainer = self.run.method.load()(cfg, DataManager(cfg, backbone, pick_device(cfg), self.task, dataset))
            assert isinstance(trainer, ClipTrainer)
            trainer.saved_config = self.run.config | flatten(cfg.MODEL.BACKBONE, "MODEL.BACKBONE.")
            if self.on_features:
                trainer.train_on(Shots(photos.features[None], photos.labels))
            else:
                with contextlib.closing(trainer.monitor):
                    trainer.train()
        return trainer

    @torch.no_grad()
    def logits(self, trainer: ClipTrainer, photos: Photos) -> Tensor:
        """(photos, classes), on the CPU."""
        if self.on_features:
            return trainer.score(photos.features).float().cpu()
        trainer.set_model_mode("eval")
        with contextlib.closing(Loader(photos.items, trainer.cfg, trainer.backbone, trainer.device)) as loader:
            return torch.cat([trainer.model_inference(batch["img"]).float().cpu() for batch in loader])


class _TrainingOnly(DatasetBase):
    scored = whole_val = ()


def list_candidates(
    dataset: DatasetInfo, classnames: Sequence[str], settings: Mapping[str, Any], tune: bool
) -> list[Candidate]:
    """Checks every method's settings, before any work."""
    catalog, candidates = find_methods(), []
    for method_id, options in ON_FEATURES + TUNED if tune else ON_FEATURES:
        method = catalog.find(method_id)
        overrides = {**settings, **{f"TRAINER.{method.node}.{key}": value for key, value in options.items()}}
        run = describe(Request(method=method, protocol="fewshot", dataset=dataset, shots=-1, overrides=overrides))
        name = " ".join([method_id, *(f"{key}={value:g}" for key, value in options.items())])
        candidates.append(Candidate(name, run, Task(tuple(classnames), run.cfg.DATASET.TEMPLATE or PHOTO)))
    return candidates
