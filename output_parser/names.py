"""How papers spell and order methods and metrics, and the small helpers that all parts of the tables use."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

METRICS = {"base": "Base", "novel": "Novel", "hm": "HM", "accuracy": "Accuracy"}
METRIC_OF_CLASSES = {"base": "base", "new": "novel", "all": "accuracy"}

ZERO_SHOT_CLIP = "zsclip"  # the row that gains are measured against
BASELINES = (
    *(ZERO_SHOT_CLIP, "zsclip_ensemble"),
    *("coop", "cocoop", "kgcoop", "prograd", "maple", "promptsrc", "rpo", "tcp", "clipfit"),
    *("clip_adapter", "mma", "mmrl", "mmrlpp"),
)
METHOD_IDS = {  # by the trainer's name in lower case
    **{method: method for method in (*BASELINES, "a3b2")},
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
