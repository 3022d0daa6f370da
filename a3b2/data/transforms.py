"""From a decoded image to the tensor that CLIP takes."""

from torchvision import transforms
from yacs.config import CfgNode

from a3b2.clip import Backbone
from a3b2.config import require, require_choice

_NAMES = ("random_resized_crop", "center_crop", "random_flip", "colorjitter", "randomgrayscale", "normalize")


def complete_input(options: CfgNode, backbone: Backbone) -> None:
    """Takes the preprocessing that is not set from the backbone, and checks the rest against it."""
    size = (backbone.image_size, backbone.image_size)
    options.SIZE = options.SIZE or size
    options.INTERPOLATION = options.INTERPOLATION or backbone.interpolation
    options.PIXEL_MEAN = options.PIXEL_MEAN or backbone.mean
    options.PIXEL_STD = options.PIXEL_STD or backbone.std

    require(tuple(options.SIZE) == size, f"INPUT.SIZE is {options.SIZE}, but {backbone.name} takes {size}.")
    require_choice("INPUT.INTERPOLATION", options.INTERPOLATION, ("bicubic", "bilinear", "nearest"))
    for name in options.TRANSFORMS:
        require_choice("transform", name, _NAMES)
    require(
        "normalize" in options.TRANSFORMS,
        "INPUT.TRANSFORMS must include normalize: CLIP was trained with it.",
    )
    mean, std = options.PIXEL_MEAN, options.PIXEL_STD
    require(
        len(mean) == len(std) == 3 and all(isinstance(value, int | float) for value in mean + std) and min(std) > 0,
        "INPUT.PIXEL_MEAN and PIXEL_STD need three numbers each, the latter above 0.",
    )
    jitter = [options[f"COLORJITTER_{letter}"] for letter in "BCSH"]
    require(min(jitter) >= 0 and jitter[-1] <= 0.5, "INPUT.COLORJITTER_* cannot be negative, nor the hue's above 0.5.")
    scale = options.RRCROP_SCALE
    require(len(scale) == 2 and 0 < scale[0] <= scale[1] <= 1, "INPUT.RRCROP_SCALE must be like (0.08, 1.0).")


def build_transform(options: CfgNode, backbone: Backbone, is_train: bool) -> transforms.Compose:
    chosen = options.TRANSFORMS if is_train else ()
    size, interpolation = backbone.image_size, transforms.InterpolationMode(options.INTERPOLATION)
    if "random_resized_crop" in chosen:
        steps = [transforms.RandomResizedCrop(size, options.RRCROP_SCALE, interpolation=interpolation)]
    else:
        steps = [
            transforms.Resize((size, size) if backbone.squash else size, interpolation),
            transforms.CenterCrop(size),
        ]
    if "random_flip" in chosen:
        steps.append(transforms.RandomHorizontalFlip())
    if "colorjitter" in chosen:
        steps.append(transforms.ColorJitter(*(options[f"COLORJITTER_{letter}"] for letter in "BCSH")))
    if "randomgrayscale" in chosen:
        steps.append(transforms.RandomGrayscale(options.RGS_P))
    normalize = transforms.Normalize(options.PIXEL_MEAN, options.PIXEL_STD, inplace=True)
    return transforms.Compose([*steps, transforms.ToTensor(), normalize])
