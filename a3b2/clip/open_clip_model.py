"""Any other open_clip model, computed by open_clip itself. It gives frozen features and has no hooks."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from a3b2.clip.backbone import Backbone
from a3b2.clip.kernels import autocast
from a3b2.errors import UserError
from a3b2.files import STORED_CHARACTERS, digest

_PROMPTS_AT_ONCE = 128


def _registered(backbone: Backbone) -> str:
    """A name under which open_clip knows this config, wherever we found it."""
    import open_clip

    config = json.loads(backbone.config)
    if backbone.tokenizer and "text_cfg" in config:  # it may lie beside local weights
        config["text_cfg"]["hf_tokenizer_name"] = backbone.tokenizer
    name = f"a3b2-{digest(config)[:STORED_CHARACTERS]}"
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, f"{name}.json")).write_text(json.dumps(config))
        open_clip.add_model_config(file)
    return name


def open_clip_model(backbone: Backbone) -> Any:
    import open_clip

    path = backbone.weights_file()
    try:
        with torch.random.fork_rng(devices=[]):  # building it draws numbers, which must not move a method's own
            model = open_clip.create_model(_registered(backbone), pretrained=str(path))
    except RuntimeError as error:
        raise UserError(f"open_clip could not load {path} as {backbone.name}: {str(error)[:500]}") from None
    return model.requires_grad_(False).eval()


def open_clip_tokenizer(backbone: Backbone) -> Any:
    import open_clip

    return open_clip.get_tokenizer(_registered(backbone))


class OpenClipTowers:
    def __init__(self, backbone: Backbone, device: torch.device, dtype: torch.dtype) -> None:
        self.backbone, self.device, self.dtype = backbone, device, dtype
        self.model = open_clip_model(backbone).to(device)
        self._tokenizer = None if backbone.text else open_clip_tokenizer(backbone)

    def image_features(self, images: Tensor) -> Tensor:
        with autocast(self.device, self.dtype):
            return self.model.encode_image(images, normalize=False).float()

    def text_features(self, prompts: Sequence[str]) -> Tensor:
        assert self._tokenizer
        # open_clip cuts a long prompt short. Given one more place, such a prompt fills it and an empty one does not.
        empty, *last = self._tokenizer(["", *prompts], self.backbone.context_length + 1)[:, -1]
        for prompt, token in zip(prompts, last, strict=True):
            if token != empty:
                raise UserError(
                    f"'{prompt}' has more than the {self.backbone.context_length} tokens that the text tower takes. "
                    "Shorten the class name or the template."
                )
        with autocast(self.device, self.dtype):
            batches = self._tokenizer(list(prompts)).to(self.device).split(_PROMPTS_AT_ONCE)
            return torch.cat([self.model.encode_text(ids, normalize=False).float() for ids in batches])
