"""How papers spell and order methods, data sets and metrics. Other ids print as they are."""

from collections.abc import Collection, Iterable

from a3b2 import papers

METRICS = {"base": "Base", "novel": "Novel", "hm": "HM", "accuracy": "Accuracy"}
METRIC_OF_CLASSES = {"base": "base", "new": "novel", "all": "accuracy"}

AVERAGE = ""  # stands where a data set's id would, and so must be no possible id
DATASETS = {AVERAGE: "Average", **papers.DATASETS}

ZERO_SHOT_CLIP = "zsclip"  # the row that gains are measured against
BASELINES = (
    *(ZERO_SHOT_CLIP, "zsclip_ensemble"),
    *("coop", "cocoop", "kgcoop", "prograd", "maple", "promptsrc", "rpo", "tcp", "clipfit"),
    *("clip_adapter", "mma", "mmrl", "mmrlpp"),
)


def dataset_title(dataset: str) -> str:
    return DATASETS.get(dataset, dataset)


def average_title(datasets: Collection[str]) -> str:
    return dataset_title(*datasets) if len(datasets) == 1 else f"Average of {len(datasets)} data sets"


def in_paper_order(datasets: Iterable[str]) -> list[str]:
    return sorted(set(datasets), key=lambda dataset: (dataset != AVERAGE, papers.position(dataset), dataset))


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
