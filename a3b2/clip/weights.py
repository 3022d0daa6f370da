"""Reading CLIP's tensors from a file, under OpenAI's names."""

import pickle

import safetensors.torch
import torch
from torch import Tensor

from a3b2.clip.backbone import Backbone
from a3b2.errors import UserError


def read_weights(backbone: Backbone) -> dict[str, Tensor]:
    """The backbone's tensors in fp32, checked against its architecture."""
    path = backbone.weights_file()
    try:
        if path.suffix == ".safetensors":
            state = safetensors.torch.load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
            state = state.get("state_dict", state)
    except (safetensors.SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError):
        raise UserError(
            f"{path} is damaged, or is neither a safetensors file nor a plain state dict. "
            "TorchScript archives can run code and are not read."
        ) from None
    tensors = {name.removeprefix("module."): tensor.float() for name, tensor in state.items()}

    grid = backbone.image_size // backbone.patch_size
    expected = {
        "visual.conv1.weight": (backbone.image.width, 3, backbone.patch_size, backbone.patch_size),
        "visual.positional_embedding": (grid * grid + 1, backbone.image.width),
        "visual.proj": (backbone.image.width, backbone.embed_dim),
        "positional_embedding": (backbone.context_length, backbone.text.width),
        "text_projection": (backbone.text.width, backbone.embed_dim),
    }
    for prefix, tower in (("visual.", backbone.image), ("", backbone.text)):
        expected[f"{prefix}transformer.resblocks.{tower.depth - 1}.ln_1.weight"] = (tower.width,)
        expected[f"{prefix}transformer.resblocks.{tower.depth}.ln_1.weight"] = ()
    for name, shape in expected.items():
        found = tuple(tensors[name].shape) if name in tensors else ()
        if found != shape:
            raise UserError(
                f"{path} does not hold the weights of {backbone.name}: "
                f"{name} is {found or 'absent'} and should be {shape or 'absent'}."
            )
    return tensors
