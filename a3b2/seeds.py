"""Seeds that are functions of a key, and so do not depend on what ran before."""

import random

import numpy as np
import torch

from a3b2.files import digest


def keyed_seed(*key: object) -> int:
    return int(digest(key)[:8], 16)


def seed_everything(*key: object) -> None:
    seed = keyed_seed(*key)
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def image_rank(seed: int, epoch: int, image: str) -> str:
    """An epoch takes its images sorted by this."""
    return digest(("order", seed, epoch, image))


def augmentation_seed(seed: int, epoch: int, image: str) -> int:
    return keyed_seed("augmentation", seed, epoch, image)
