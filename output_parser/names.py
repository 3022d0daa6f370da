"""How papers spell and order protocols, methods, data sets and metrics. Other ids print as they are."""

from collections.abc import Collection, Iterable

PROTOCOLS = {
    "base2new": "Base-to-novel generalisation",
    "fewshot": "Few-shot classification",
    "xdataset": "Cross-dataset transfer",
    "domaingen": "Domain generalisation",
}
METRICS = {"base": "Base", "novel": "Novel", "hm": "HM", "accuracy": "Accuracy"}
METRIC_OF_CLASSES = {"base": "base", "new": "novel", "all": "accuracy"}

BENCHMARKS = {
    "imagenet": "ImageNet",
    "caltech101": "Caltech101",
    "oxford_pets": "OxfordPets",
    "stanford_cars": "StanfordCars",
    "oxford_flowers": "Flowers102",
    "food101": "Food101",
    "fgvc_aircraft": "FGVCAircraft",
    "sun397": "SUN397",
    "dtd": "DTD",
    "eurosat": "EuroSAT",
    "ucf101": "UCF101",
}
IMAGENET_VARIANTS = {
    "imagenetv2": "ImageNetV2",
    "imagenet_sketch": "ImageNet-Sketch",
    "imagenet_a": "ImageNet-A",
    "imagenet_r": "ImageNet-R",
}
AVERAGE = ""  # stands where a data set's id would, and so must be no possible id
DATASETS = {AVERAGE: "Average", **BENCHMARKS, **IMAGENET_VARIANTS}

ZERO_SHOT = ("zsclip", "zsclip_ensemble")
BASELINES = (
    *ZERO_SHOT,
    *("coop", "cocoop", "kgcoop", "prograd", "maple", "promptsrc", "rpo", "tcp", "clipfit"),
    *("clip_adapter", "mma", "mmrl", "mmrlpp"),
)


def dataset_title(dataset: str) -> str:
    return DATASETS.get(dataset, dataset)


def average_title(datasets: Collection[str]) -> str:
    return dataset_title(*datasets) if len(datasets) == 1 else f"Average of {len(datasets)} data sets"


def in_paper_order(datasets: Iterable[str]) -> list[str]:
    present = set(datasets)
    return [known for known in DATASETS if known in present] + sorted(present - DATASETS.keys())


def method_position(method: str) -> int:
    """Baselines come first, and the methods that are compared with them last."""
    return BASELINES.index(method) if method in BASELINES else len(BASELINES)


def shots_title(shots: int) -> str:
    return "all training images" if shots < 0 else counted(shots, "shot")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
