"""How papers spell and order methods and metrics, and the small helpers that all parts of the tables use."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cache
from typing import TypeVar

from a3b2 import papers

METRICS = {"base": "Base", "novel": "Novel", "hm": "HM", "accuracy": "Accuracy"}
METRIC_OF_CLASSES = {"base": "base", "new": "novel", "all": "accuracy"}

ZERO_SHOT_CLIP = "zsclip"  # the row that gains are measured against
_DASSL_BASELINES = {
    **{ZERO_SHOT_CLIP: "CLIP", "zsclip_ensemble": "CLIP (ensemble)", "coop": "CoOp", "cocoop": "CoCoOp"},
    **{"kgcoop": "KgCoOp", "prograd": "ProGrad", "maple": "MaPLe", "promptsrc": "PromptSRC", "rpo": "RPO"},
    **{"tcp": "TCP", "clipfit": "CLIPFit", "clip_adapter": "CLIP-Adapter", "mma": "MMA", "mmrl": "MMRL"},
    "mmrlpp": "MMRL++",
}
_FURTHER_BASELINES = {
    **{"linear_probe": "Linear probe", "tip_adapter": "Tip-Adapter", "tip_adapter_f": "Tip-Adapter-F"},
    **{"taskres": "TaskRes", "gda": "GDA", "clap": "CLAP", "clip_lora": "CLIP-LoRA", "two_stage": "2SFS"},
    "skip_tuning": "Skip Tuning",
}
BASELINES = (*_DASSL_BASELINES, *_FURTHER_BASELINES)
# For a row that no run gives a name.
TITLES = _DASSL_BASELINES | _FURTHER_BASELINES | {"a3b2": "A3B2", "a3b2_plus": "A3B2+"}
METHOD_IDS = {  # by the name of a Dassl trainer, in lower case
    **{method: method for method in (*_DASSL_BASELINES, "a3b2")},
    "zeroshotclip": ZERO_SHOT_CLIP,
    "zeroshotclip2": "zsclip_ensemble",
    "multimodaladapter": "mma",
}

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


@cache
def plain(name: str) -> str:
    """One spelling for ViT-B/16, ViT-B-16 and vit_b16."""
    return re.sub(r"[\W_]", "", name.lower())


def _plain_method(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())  # MMRL++ is not MMRL


_METHODS = {_plain_method(name): method for name, method in METHOD_IDS.items()}
_METHODS |= {_plain_method(name): method for method, title in TITLES.items() for name in (method, title)}
_DATASET_IDS = {plain(name): dataset for dataset, title in papers.DATASETS.items() for name in (dataset, title)}
_DATASET_IDS["describabletextures"] = "dtd"


def method_id(name: str) -> str | None:
    """Of a shipped method, from its id, its title or its trainer's name."""
    return _METHODS.get(_plain_method(name))


def dataset_id(name: str) -> str:
    """From its title, or the name of a Dassl class or of a folder."""
    return _DATASET_IDS.get(plain(name), name.lower())


def method_position(method: str) -> int:
    """Baselines come first, and the methods that are compared with them last."""
    return BASELINES.index(method) if method in BASELINES else len(BASELINES)


def shots_title(shots: int) -> str:
    return "all training images" if shots < 0 else counted(shots, "shot")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """One line without control characters, which names and paths can hold."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)
