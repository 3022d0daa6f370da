"""The frozen CLIP that all runs of a process share."""

import functools
import hashlib
import platform
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor

from a3b2.clip import cache
from a3b2.clip.backbone import Backbone
from a3b2.clip.stand_in import StandIn
from a3b2.clip.towers import ImageTower, TextTower
from a3b2.clip.weights import read_weights
from a3b2.files import file_digest

Input = TypeVar("Input")


class CLIP:
    """Not an `nn.Module`: a method that holds it trains, moves and saves none of it."""

    def __init__(self, backbone: Backbone, device: torch.device, dtype: torch.dtype) -> None:
        self.backbone, self.device, self.dtype = backbone, device, dtype
        weights = read_weights(backbone)
        tensors = {name: tensor.to(device) for name, tensor in weights.items()}
        visual = {name.removeprefix("visual."): t for name, t in tensors.items() if name.startswith("visual.")}
        text = {name: t for name, t in tensors.items() if not name.startswith("visual.")}
        self.image = ImageTower(visual, backbone.image, backbone, dtype)
        self.text = TextTower(text, backbone.text, backbone, dtype)
        self.embed_dim = backbone.embed_dim
        self.logit_scale = float(weights["logit_scale"].exp())
        self.cached_images = 0

    @torch.no_grad()
    def image_features(self, images: Tensor) -> Tensor:
        """Features of the untouched CLIP, not normalised. A loader may have given them in place of the pixels."""
        if isinstance(images, StandIn):
            return images.as_subclass(Tensor)

        def encode(batch: Tensor) -> Tensor:
            return self.image.encode(self.image.embed(batch))

        if self.device.type != "cpu":  # there, hashing an image costs more than encoding it
            return encode(images)
        # One image at a time: rounding can depend on a batch's shape, and a hit must equal a miss.
        singles = images.contiguous().split(1)
        features, hits = self._cached(singles, lambda image: image.numpy().data, encode)
        self.cached_images += hits
        return torch.cat(features)

    @torch.no_grad()
    def text_features(self, prompts: Sequence[str]) -> Tensor:
        """Features of the untouched CLIP, not normalised."""

        def encode(texts: Sequence[str]) -> Tensor:
            return self.text.encode(self.text.embed(texts))

        if self.device.type != "cpu":
            return encode(prompts)
        return self._cached([list(prompts)], lambda texts: repr(texts).encode(), encode)[0][0]

    def _cached(
        self,
        inputs: Sequence[Input],
        content: Callable[[Input], bytes | memoryview],
        encode: Callable[[Input], Tensor],
    ) -> tuple[list[Tensor], int]:
        context = self.fingerprint().encode()
        keys = [hashlib.sha256(context + hashlib.sha256(content(item)).digest()).digest() for item in inputs]
        found = cache.fetch(keys)
        computed = {
            key: encode(item).numpy().tobytes() for key, item in zip(keys, inputs, strict=True) if key not in found
        }
        cache.store(computed)
        values = [bytearray(found.get(key) or computed[key]) for key in keys]
        return [torch.frombuffer(value, dtype=torch.float32).view(-1, self.embed_dim) for value in values], len(found)

    def fingerprint(self) -> str:
        """All that a feature depends on besides its input: on a CPU, down to the last bit."""
        if self.device.type == "cuda":
            return f"{self._fingerprint} {torch.cuda.get_device_name(self.device)}"
        return f"{self._fingerprint} {self.device.type} {torch.get_num_threads()}"

    @functools.cached_property
    def _fingerprint(self) -> str:
        code = [file_digest(path) for path in sorted(Path(__file__).parent.glob("*.py"))]
        machine = (torch.__version__, torch.backends.cpu.get_cpu_capability(), platform.machine())
        towers = (self.backbone.image, self.backbone.text, self.backbone.quick_gelu, self.dtype)
        return repr((self.backbone.weights_digest(), towers, code, machine))


def load_clip(backbone: Backbone, device: torch.device, dtype: torch.dtype) -> CLIP:
    return _load(backbone, backbone.weights_digest(), device, dtype)


@functools.lru_cache(maxsize=2)
def _load(backbone: Backbone, digest: str, device: torch.device, dtype: torch.dtype) -> CLIP:
    return CLIP(backbone, device, dtype)
