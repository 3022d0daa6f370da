"""What a model's `fit` is given, and a check that nothing which it learns can be missing from the checkpoint."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor, nn
from yacs.config import CfgNode

from a3b2.clip import CLIP
from a3b2.config import require, require_choice
from a3b2.data import Datum, LoadedDataset
from a3b2.data.batches import Encoder, encode
from a3b2.engine.checkpoint import can_become
from a3b2.engine.classifier import Classifier
from a3b2.engine.shots import Labelled, Shots
from a3b2.errors import some
from a3b2.seeds import seed_everything

_TORCHS_OWN = vars(nn.Module())
_USE_BUFFERS = (
    "Keep what it learns in buffers that build() makes, as in self.prototypes = nn.Buffer(torch.zeros(classes, width))."
)
_PROBES = 4


def fit_options(cfg: CfgNode, node: str) -> tuple[int, str]:
    """VIEWS and VALIDATION, which a method may have among its options."""
    views, validation = cfg.TRAINER[node].get("VIEWS", 0), cfg.TRAINER[node].get("VALIDATION", "none")
    require(views >= 0, f"TRAINER.{node}.VIEWS cannot be negative.")
    require_choice(f"TRAINER.{node}.VALIDATION", validation, ("none", "shots", "all"))
    return views, validation


def encode_shots(
    dataset: LoadedDataset,
    cfg: CfgNode,
    clip: CLIP,
    views: int = 0,
    validation: str = "none",
    encoder: Encoder | None = None,
) -> Shots:
    """Which split is scored has no effect on them."""

    def labels(items: Sequence[Datum]) -> Tensor:
        return torch.tensor([item.label for item in items], device=clip.device)

    shots, held_out = dataset.train_x, {"none": [], "shots": dataset.val, "all": dataset.whole_val}[validation]
    print(f"Fitting to {max(views, 1)} views of {len(shots):,} shots, with {len(held_out):,} validation images")
    return Shots(
        encode(shots, cfg, clip, views, encoder),
        labels(shots),
        Labelled(encode(held_out, cfg, clip, encoder=encoder)[0], labels(held_out)) if held_out else None,
    )


def fit_model(model: Classifier, shots: Shots) -> None:
    names = model.task.classnames
    counts = shots.labels.bincount(minlength=len(names)).tolist()
    empty = [name for name, count in zip(names, counts, strict=True) if not count]
    require(not empty, f"There is no training image of {some(empty)}, and this method needs one of every class.")

    declared, unsaved = {name: (t.shape, t.dtype) for name, t in _saved(model).items()}, _unsaved(model)
    with torch.no_grad():
        model.eval().fit(shots)
    model.to(model.clip.device).eval()
    for tensor in _saved(model).values():  # laid out as a loaded one is, or products would round differently
        tensor.data = tensor.data.contiguous()

    lost = [
        name
        for name, (value, version) in _unsaved(model).items()
        if name not in unsaved or unsaved[name][0] is not value or unsaved[name][1] != version
    ]
    lost += sorted(_saved(model).keys() - declared.keys())
    require(not lost, f"fit() set {some(lost)}, which a checkpoint could not restore. {_USE_BUFFERS}")
    for name, tensor in _saved(model).items():
        shape, dtype = declared[name]
        require(
            tensor.dtype == dtype and can_become(shape, tensor.shape),
            f"fit() made {name} {tuple(tensor.shape)} {tensor.dtype}, but build() made it {tuple(shape)} {dtype}. "
            "Where a size depends on the shots, let build() make it 0.",
        )


@torch.no_grad()
def require_same_logits(fitted: Classifier, restored: Classifier, shots: Shots | None) -> None:
    """Finds what has no name of its own, such as an entry of a dict. A model that reads pixels gets no `shots`."""

    def logits(model: Classifier) -> Tensor:
        seed_everything("probe")  # for the pixels, and for a model that draws random numbers in evaluation
        clip, size = model.clip, model.clip.backbone.image_size
        if shots is None:
            return model(torch.randn(_PROBES, 3, size, size, device=clip.device))
        return model(clip.stand_in(shots.features[0, :_PROBES]))

    require(
        torch.allclose(logits(fitted), logits(restored), rtol=1e-4, atol=1e-4, equal_nan=True),
        "A checkpoint could not restore this model, because fit() changed something that is not saved, such as "
        f"frozen_text or the contents of a dict, an array or another object. {_USE_BUFFERS}",
    )


def _saved(model: nn.Module) -> dict[str, Tensor]:
    return dict(model.named_parameters()) | dict(model.named_buffers())


def _unsaved(model: nn.Module) -> dict[str, tuple[object, int]]:
    """Plain attributes and frozen parameters, each with a number that grows when it is changed in place."""
    return {
        f"{prefix}.{name}".lstrip("."): (value, _changes(value))
        for prefix, module in model.named_modules()
        for name, value in (*vars(module).items(), *module.named_parameters(recurse=False))
        if not (isinstance(value, nn.Parameter) and value.requires_grad)
        if name not in _TORCHS_OWN and not isinstance(getattr(type(module), name, None), cached_property)
    }


def _changes(value: object) -> int:
    return value._version if isinstance(value, Tensor) else len(value) if isinstance(value, list | dict) else 0
