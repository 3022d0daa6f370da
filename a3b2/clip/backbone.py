"""From a backbone's name to its architecture, preprocessing and weights file."""

import importlib.util
import json
from dataclasses import dataclass, field
from pathlib import Path

from a3b2.cache import lasting_digest
from a3b2.clip import openai, transformers_folder
from a3b2.clip.architecture import (
    IMAGE_DEFAULTS,
    TEXT_DEFAULTS,
    Access,
    Config,
    ResNetShape,
    TowerShape,
    architecture_of,
)
from a3b2.clip.hub import cached_file, hub_file
from a3b2.clip.open_clip_parts import open_clip_module, shipped_config
from a3b2.errors import UserError, unknown
from a3b2.files import STORED_CHARACTERS, digest

CONFIG_FILE = "open_clip_config.json"
WEIGHTS_FILES = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
HUB_PREFIX = "hf-hub:"
_PREPROCESSING = ("mean", "std", "interpolation", "resize_mode")
RECOMMENDED = {
    "ViT-B/16": "the default, and the backbone of most papers' tables",
    "RN50": "CoOp's and Tip-Adapter's main tables",
    "ViT-B/32": "the fastest vision transformer",
    "ViT-L/14": "OpenAI's larger model",
    "ViT-B-16-SigLIP2:webli": "a newer model of ViT-B/16's size",
}


@dataclass(frozen=True)
class Backbone:
    name: str  # holds no machine path
    config: str = field(repr=False)  # open_clip's model config, as JSON
    image: TowerShape | ResNetShape | None  # None for a tower that open_clip computes
    text: TowerShape | None
    embed_dim: int
    image_size: int
    patch_size: int
    context_length: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str
    squash: bool  # trained on images resized to a square, not cropped to one
    repository: str  # on Hugging Face; empty unless the weights are published ones
    file_names: tuple[str, ...]  # that the weights can have there
    local_file: Path | None
    tokenizer: str  # the folder or repository with its files; empty for CLIP's own tokenizer
    folder_digest: str  # of what a local folder says besides its weights, which its user can edit

    @property
    def offers(self) -> Access:
        if self.text is None:
            return Access.FEATURES
        if not isinstance(self.image, TowerShape):
            return Access.TEXT_HOOKS
        return Access.ALL_HOOKS if self.image.siglip or self.text.siglip else Access.CLASS_TOKEN

    @property
    def quick_gelu(self) -> bool:
        return self.text is not None and self.text.activation == "quick_gelu"

    def weights_file(self) -> Path:
        at_hand = (
            self.local_file or cached_file(self.repository, self.file_names) or openai.downloaded_archive(self.name)
        )
        return at_hand or hub_file(self.repository, self.file_names)

    def weights_digest(self) -> str:
        return openai.common_digest(lasting_digest(self.weights_file()))

    def require_blocks(self, option: str, *numbers: int) -> None:
        """Refuses an option that names a block which one of the transformers lacks."""
        depth = min(tower.depth for tower in (self.image, self.text) if isinstance(tower, TowerShape))
        for number in numbers:
            if not 1 <= number <= depth:
                raise UserError(
                    f"{option} needs block {number}, and the towers of {self.name} have blocks 1 to {depth}."
                )


@dataclass
class _Source:
    name: str
    model: Config
    preprocess: Config
    repository: str = ""
    file_names: tuple[str, ...] = WEIGHTS_FILES
    file: Path | None = None
    folder: Path | None = None


def find_backbone(name: str, weights: str = "") -> Backbone:
    """`name` is OpenAI's, `<architecture>:<open_clip tag>`, `hf-hub:<repository>`, a folder or OpenAI's file.

    `weights` is a local file that replaces the published weights of that architecture.
    """
    source = _source(name, needs_weights=not weights)
    text = source.model.get("text_cfg") or source.model.get("multimodal_cfg") or {}
    tokenizer = text.get("hf_tokenizer_name", "")
    tokenizer_files = sorted(source.folder.glob("tokenizer*.json")) if tokenizer and source.folder else []
    if weights:
        _use_weights(source, Path(weights).expanduser().absolute())
    elif source.file:
        _require_file(source.file)

    image_size = _image_size(source)
    quick_gelu = source.model.get("quick_gelu", False) or source.preprocess.get("quick_gelu", False)
    config = json.dumps(source.model | {"quick_gelu": quick_gelu}, sort_keys=True)
    architecture, constants = architecture_of(config), open_clip_module("constants")
    if tokenizer and not architecture.text and not importlib.util.find_spec("transformers"):
        raise UserError(f"open_clip needs another package for the text of {source.name}: pip install transformers")
    described = [config, source.preprocess, *map(lasting_digest, tokenizer_files)]
    return Backbone(
        name=source.name,
        config=config,
        image=architecture.image,
        text=architecture.text,
        embed_dim=source.model["embed_dim"],
        image_size=image_size,
        patch_size=architecture.patch_size,
        context_length=(TEXT_DEFAULTS | text)["context_length"],
        mean=tuple(source.preprocess.get("mean") or constants.OPENAI_DATASET_MEAN),
        std=tuple(source.preprocess.get("std") or constants.OPENAI_DATASET_STD),
        interpolation=source.preprocess.get("interpolation") or "bicubic",
        squash=source.preprocess.get("resize_mode") == "squash",
        repository=source.repository,
        file_names=source.file_names,
        local_file=source.file,
        tokenizer=str(source.folder) if tokenizer_files else tokenizer,
        folder_digest=digest(described)[:STORED_CHARACTERS] if source.folder else "",
    )


def _require_file(path: Path) -> None:
    if not path.is_file():
        raise UserError(f"The weights file {path} does not exist.")


def _use_weights(source: _Source, path: Path) -> None:
    _require_file(path)
    source.file, openai_name = path, openai.name_of_archive(path)
    if not openai_name:
        source.name, source.repository = f"{source.name} ({path.stem})", ""
    elif openai_name != source.name:  # even ViT-B-16 has another activation than ViT-B/16
        raise UserError(f"{path} is OpenAI's {openai_name}, not {source.name}. Give --backbone {openai_name}.")


def _source(name: str, needs_weights: bool) -> _Source:
    if name.startswith(HUB_PREFIX):
        repository = name.removeprefix(HUB_PREFIX)
        return _Source(name, *_read_config(hub_file(repository, (CONFIG_FILE,))), repository=repository)
    path = Path(name).expanduser()
    if (path / CONFIG_FILE).is_file():
        return _in_folder(path.resolve(), _read_config(path / CONFIG_FILE), WEIGHTS_FILES)
    if (path / transformers_folder.CONFIG_FILE).is_file():
        return _in_folder(path.resolve(), transformers_folder.read_config(path), transformers_folder.WEIGHTS_FILES)
    if not path.is_file():
        return _published(name, needs_weights)
    if openai_name := openai.name_of_archive(path):
        source = _published(openai_name, needs_weights)
        source.file = path.absolute()
        return source
    raise UserError(
        f"{name} is not one of OpenAI's files, and a bare weights file does not say its architecture. "
        "Name the model that it was made from too, such as ViT-B/16 for OpenAI's or ViT-B-16:laion2b_s34b_b88k for "
        f"LAION's: --backbone ViT-B/16 --weights {name}"
    )


def _in_folder(folder: Path, configs: tuple[Config, Config], file_names: tuple[str, ...]) -> _Source:
    files = [folder / name for name in file_names]
    return _Source(folder.name, *configs, file=next(filter(Path.is_file, files), files[0]), folder=folder)


def _published(name: str, needs_weights: bool) -> _Source:
    name = next((known for known in openai.RELEASES if known.lower() == name.lower()), name)
    architecture, _, tag = name.partition(":")
    if name in openai.RELEASES:
        architecture, tag = openai.RELEASES[name].architecture, "openai"
    model = shipped_config(architecture)
    if model is None:
        import open_clip

        if architecture not in open_clip.list_models():
            raise unknown("backbone", name, [*openai.RELEASES, *RECOMMENDED, *open_clip.list_models()])
        model = open_clip.get_model_config(architecture)  # one that the user's program added
    pretrained = open_clip_module("pretrained")
    tags = pretrained.list_pretrained_tags_by_model(architecture)
    by_name = {f"{architecture}:{tag}": pretrained.get_pretrained_cfg(architecture, tag) for tag in tags}
    if not (tag or needs_weights):
        return _Source(name, model, _usual_preprocessing(name, by_name))
    published = pretrained.get_pretrained_cfg(architecture, tag)
    if not published.get("hf_hub"):
        if on_hub := [known for known, config in by_name.items() if config.get("hf_hub")]:
            raise unknown("backbone", name, on_hub)
        raise UserError(f"open_clip knows no weights of {architecture} on Hugging Face. Give a file to --weights.")
    repository, _, file = published["hf_hub"].rpartition("/")
    file_names = (str(Path(file).with_suffix(".safetensors")), file) if file else WEIGHTS_FILES
    return _Source(name, model, published, repository, file_names)


def _usual_preprocessing(architecture: str, published: dict[str, Config]) -> Config:
    """For weights without a tag: OpenAI's, unless no published model of that architecture uses it."""
    kinds = [{key: config.get(key) for key in _PREPROCESSING} for config in published.values()]
    openais = open_clip_module("pretrained").get_pretrained_cfg("ViT-B-16", "openai")
    if not kinds or {key: openais.get(key) for key in _PREPROCESSING} in kinds:
        return {}
    if any(kind != kinds[0] for kind in kinds):
        raise UserError(
            f"The models of {architecture} differ in their preprocessing. Name one: {', '.join(published)}."
        )
    return kinds[0]


def _read_config(path: Path) -> tuple[Config, Config]:
    try:
        config = json.loads(path.read_bytes())
        return config["model_cfg"], config.get("preprocess_cfg", {})
    except (ValueError, KeyError) as error:
        raise UserError(f"{path} is not an open_clip config: {error!r}") from None


def _image_size(source: _Source) -> int:
    if not {"embed_dim", "vision_cfg"} <= source.model.keys() or "genlip_cfg" in source.model:
        raise UserError(f"{source.name} is not a model that compares images with texts.")
    size = (IMAGE_DEFAULTS | source.model["vision_cfg"])["image_size"]
    height, width = size if isinstance(size, list | tuple) else (size, size)
    if height != width or source.preprocess.get("resize_mode") == "longest":
        raise UserError(f"{source.name} takes padded or oblong images. Only square crops and resizes are offered.")
    return height
