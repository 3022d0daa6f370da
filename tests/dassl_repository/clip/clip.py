"""A "fork" with a signature of its own, whose image tower is the patch embedding alone."""

import torch

_MODELS = {"ViT-B/16": "https://weights.invalid/ViT-B-16.pt"}


def _download(url):
    raise AssertionError("A run must never download through a fork.")


def build_model(state_dict, design):
    weight = state_dict["visual.conv1.weight"]
    patches = torch.nn.Conv2d(3, len(weight), weight.shape[-1], weight.shape[-1], bias=False)
    patches.weight.data = (design["gain"] * weight).half().cuda()
    return patches.requires_grad_(False)
