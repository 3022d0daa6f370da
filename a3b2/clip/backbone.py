"""From a backbone's name to its architecture, preprocessing and weights file."""

import json
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from a3b2.cache import lasting_digest
from a3b2.clip.open_clip_parts import open_clip_module, shipped_config
from a3b2.errors import UserError, unknown

CONFIG_FILE = "open_clip_config.json"
WEIGHTS_FILES = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
HUB_PREFIX = "hf-hub:"
OPENAI_NAMES = {
    "ViT-B/16": "ViT-B-16",
    "ViT-B/32": "ViT-B-32",
    "ViT-L/14": "ViT-L-14",
    "ViT-L/14@336px": "ViT-L-14-336",
}
# What an open_clip config means when it leaves an option out.
DEFAULTS = {
    "vision_cfg": {"layers": 12, "width": 768, "head_width": 64, "patch_size": 16, "image_size": 224},
    "text_cfg": {"layers": 12, "width": 512, "heads": 8, "context_length": 77, "vocab_size": 49408},
}
# Any other architecture option changes what a tower computes, unless it is at open_clip's default.
_KNOWN_OPTIONS = {
    "vision_cfg": {"layers", "width", "head_width", "mlp_ratio", "patch_size", "image_size", "patch_dropout"},
    "text_cfg": {"layers", "width", "heads", "mlp_ratio", "context_length"},
}


@dataclass(frozen=True)
class TowerShape:
    width: int
    depth: int
    heads: int


@dataclass(frozen=True)
class Backbone:
    name: str  # holds no machine path
    image: TowerShape
    text: TowerShape
    embed_dim: int
    image_size: int
    patch_size: int
    context_length: int
    quick_gelu: bool
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str
    squash: bool  # trained on images resized to a square, not cropped to one
    repository: str  # on Hugging Face; empty for a local file
    local_file: Path | None

    def weights_file(self) -> Path:
        return self.local_file or _hub_file(self.repository, WEIGHTS_FILES)

    def weights_digest(self) -> str:
        return lasting_digest(self.weights_file())

    def require_blocks(self, option: str, *numbers: int) -> None:
        """Refuses an option that names a block which one of the towers lacks."""
        depth = min(self.image.depth, self.text.depth)
        for number in numbers:
            if not 1 <= number <= depth:
                raise UserError(
                    f"{option} needs block {number}, and both towers of {self.name} have blocks 1 to {depth}."
                )


def find_backbone(name: str, weights: str = "") -> Backbone:
    """`name` is OpenAI's, `<architecture>:<open_clip tag>`, `hf-hub:<repository>` or a folder.

    `weights` is a local file that replaces the published weights of that architecture.
    """
    repository, local_file = "", None
    if name.startswith(HUB_PREFIX):
        repository = name.removeprefix(HUB_PREFIX)
        model, preprocess = _read_config(_hub_file(repository, (CONFIG_FILE,)))
    elif (Path(name) / CONFIG_FILE).is_file():
        folder = Path(name).resolve()
        model, preprocess = _read_config(folder / CONFIG_FILE)
        files = [folder / file for file in WEIGHTS_FILES]
        name, local_file = folder.name, next(filter(Path.is_file, files), files[0])
    else:
        name = next((known for known in OPENAI_NAMES if known.lower() == name.lower()), name)
        model, preprocess = _published(name, needs_weights=not weights)
        repository = preprocess.get("hf_hub", "").rstrip("/")
    if weights:
        repository, local_file = "", Path(weights).absolute()
        name = f"{name} ({local_file.stem})"
    if local_file and not local_file.is_file():
        raise UserError(f"The weights file {local_file} does not exist.")

    _refuse_other_architectures(name, model)
    image, text = (SimpleNamespace(**defaults | model[tower]) for tower, defaults in DEFAULTS.items())
    constants = open_clip_module("constants")
    return Backbone(
        name=name,
        image=TowerShape(image.width, image.layers, image.width // image.head_width),
        text=TowerShape(text.width, text.layers, text.heads),
        embed_dim=model["embed_dim"],
        image_size=image.image_size,
        patch_size=image.patch_size,
        context_length=text.context_length,
        quick_gelu=model.get("quick_gelu", False) or preprocess.get("quick_gelu", False),
        mean=tuple(preprocess.get("mean") or constants.OPENAI_DATASET_MEAN),
        std=tuple(preprocess.get("std") or constants.OPENAI_DATASET_STD),
        interpolation=preprocess.get("interpolation") or "bicubic",
        squash=preprocess.get("resize_mode") == "squash",
        repository=repository,
        local_file=local_file,
    )


def _published(name: str, needs_weights: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    architecture, _, tag = name.partition(":")
    if name in OPENAI_NAMES:
        architecture, tag = OPENAI_NAMES[name], "openai"
    if Path(name).is_file():
        raise UserError(
            f"{name} is a bare weights file, which does not say its architecture. "
            f"Give both: --backbone ViT-B/16 --weights {name}"
        )
    model = shipped_config(architecture)
    if model is None:
        import open_clip

        if architecture not in open_clip.list_models():
            raise unknown("backbone", name, [*OPENAI_NAMES, *open_clip.list_models()])
        model = open_clip.get_model_config(architecture)  # one that the user's program added
    _refuse_other_architectures(name, model)
    pretrained = open_clip_module("pretrained")
    published = pretrained.get_pretrained_cfg(architecture, tag)
    if (tag or needs_weights) and not published.get("hf_hub"):
        tags = pretrained.list_pretrained_tags_by_model(architecture)
        raise unknown("backbone", name, [f"{architecture}:{tag}" for tag in tags])
    return model, published


def _read_config(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    try:
        config = json.loads(path.read_bytes())
        return config["model_cfg"], config.get("preprocess_cfg", {})
    except (ValueError, KeyError) as error:
        raise UserError(f"{path} is not an open_clip config: {error!r}") from None


def _refuse_other_architectures(name: str, model: dict[str, Any]) -> None:
    if not model.keys() >= DEFAULTS.keys():
        raise UserError(f"{name} is not a plain CLIP vision transformer: it lacks an image tower or a text tower.")
    if not isinstance(model["vision_cfg"].get("layers", 0), int):
        raise UserError(f"{name} has a ResNet image tower. The methods here need a vision transformer.")
    options = [
        key
        for tower, known in _KNOWN_OPTIONS.items()
        for key, value in model[tower].items()
        if key not in known and value != _default(tower, key)
    ]
    options += model.keys() - {"embed_dim", "quick_gelu", *_KNOWN_OPTIONS}
    if options:
        raise UserError(f"{name} is not a plain CLIP vision transformer: it sets {', '.join(options)}.")


def _default(tower: str, option: str) -> object:
    if option in DEFAULTS[tower]:
        return DEFAULTS[tower][option]
    import open_clip

    return getattr(open_clip.CLIPVisionCfg() if tower == "vision_cfg" else open_clip.CLIPTextCfg(), option, None)


def _hub_file(repository: str, names: tuple[str, ...]) -> Path:
    """The first of `names` that the repository has. A cached file is used without asking the network."""
    import huggingface_hub
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    for name in names:
        cached = huggingface_hub.try_to_load_from_cache(repository, name)
        if isinstance(cached, str):
            return Path(cached)
    failure: Exception | None = None
    for name in names:
        try:
            return Path(huggingface_hub.hf_hub_download(repository, name))
        except (EntryNotFoundError, OSError, ValueError) as error:
            failure = error
            if isinstance(error, LocalEntryNotFoundError) or not isinstance(error, EntryNotFoundError):
                break
    raise UserError(
        f"Could not get {names[0]} of {repository} from Hugging Face ({type(failure).__name__}). "
        "Without a network, copy the weights file here and pass it with --weights."
    )
