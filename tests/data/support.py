from yacs.config import CfgNode

from a3b2.data import load_dataset
from tests.command import invoke


def load(name, root="nowhere", shots=-1, seed=1, classes="all", split="test", sample=0):
    dataset = {"ROOT": str(root), "NAME": str(name), "NUM_SHOTS": shots, "SUBSAMPLE_CLASSES": classes}
    return load_dataset(CfgNode({"SEED": seed, "DATASET": dataset, "TEST": {"SPLIT": split, "SAMPLE": sample}}))


def data_command(*arguments):
    return invoke("data", *arguments)


def rows(items):
    return [(item.key, item.label, item.classname) for item in items]


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


def move(root, old, new):
    aside = (root / old).rename(root / "moving")
    (root / new).parent.mkdir(parents=True, exist_ok=True)
    aside.rename(root / new)
