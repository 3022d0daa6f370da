"""Output trees for the tests: records as the engine writes them, and logs as Dassl does."""

import csv
import datetime
import io

import numpy as np

from a3b2 import records
from a3b2.files import digest
from a3b2.identity import Column, Identity, Row
from tests.command import invoke

NAME = "_<script>&$\\x$ 5%"
FILES = (".csv", ".md", ".pdf", ".png", ".tex")

IMAGES = 1000


def identity(method="a3b2", dataset="dtd", classes="base", seed=1, trained_on=None, **changes):
    """`dataset` and `trained_on` are ids or columns. `changes` are fields of the row or of the identity."""
    column, source = (Column(dataset=d) if isinstance(d, str) else d for d in (dataset, trained_on or dataset))
    row = {"backbone": "ViT-B/16", "recipe": "vit_b16", "shipped": ":" not in method}
    row |= {key: changes.pop(key) for key in Row.__struct_fields__ if key in changes}
    fields = {"protocol": "fewshot" if classes == "all" else "base2new", "shots": 16, "is_target": source != column}
    return Identity(
        row=Row(method=method, **row), source=source, column=column, classes=classes, seed=seed, **fields | changes
    )


def own(split, name="own-photos"):
    return Column(dataset=name, benchmark=False, split=split)


def january(day):
    return datetime.datetime(2026, 1, day, tzinfo=datetime.timezone.utc)


def start_run(root, day=1, name="", **of):
    """A run that has not finished. Its folder's name says nothing, as no table may depend on it."""
    folder = root / digest(repr(identity(**of)))[:12]
    start = records.Start(identity=identity(**of), settings={}, precision="fp32", started=january(day))
    records.write_start(folder, start)
    records.set_labels(folder, name=name)
    return folder


def write_run(root, accuracy=None, hits=None, digests=(), record=(), classnames=("cat", "dog"), **of):
    folder = start_run(root, **of)
    start = records.read_start(folder)
    who, zero_shot = start.identity, start.identity.row.method.startswith("zsclip")
    data = who.column.split or who.column.dataset
    hits = np.arange(IMAGES) < round(accuracy * IMAGES / 100) if hits is None else np.asarray(hits, bool)
    label = np.arange(len(hits)) % 2
    trains = not zero_shot and who.classes != "new" and not who.is_target
    known = {"weights": "w", "split": data, "shots": "", "scored": data + who.classes}
    known |= {"checkpoint": "" if zero_shot else f"seed{who.seed}", "training": "t"}
    fields = {"display_name": who.row.method.rpartition(":")[2].upper(), "footnotes": [], "settings": {}}
    fields |= {"precision": "fp32", "official_split": not (who.column.benchmark and who.column.split)}
    fields["curves"] = {"loss": [2.0, 1.0 + who.seed / 10, 0.5], "lr": [1e-5, 1e-3, 5e-4]} if trains else {}
    finished = records.Record(
        identity=who,
        started=start.started,
        scores=records.Scores(
            split="test",
            total=len(hits),
            correct=int(hits.sum()),
            macro_f1=61.5,
            calibration_error=4.25,
            classnames=list(classnames),
            class_total=np.bincount(label).tolist(),
            class_correct=[int(hits[label == k].sum()) for k in (0, 1)],
        ),
        digests=records.Digests(**known | dict(digests)),
        cost=records.Cost(
            trainable=2048,
            train_seconds=10.0 * who.seed * trains,
            train_images=400 * trains,
            test_seconds=4.0,
            peak_memory=who.seed * 2**30,
            cached_images=0,
        ),
        environment={"device": "cpu"},
        config={},
        **fields | dict(record),
    )
    prediction = np.where(hits, label, 1 - label)
    records.write_record(folder, finished, records.Predictions(label, prediction, np.full(len(hits), 0.9)))
    return folder


def write_seeds(root, accuracies, **of):
    return [write_run(root, accuracy, seed=seed, **of) for seed, accuracy in enumerate(accuracies, 1)]


def write_base2new(root, base, novel, **of):
    return write_seeds(root, base, classes="base", **of) + write_seeds(root, novel, classes="new", **of)


def result_lines(accuracy):
    return (
        f"=> result\n* total: 1,000\n* correct: {round(accuracy * 10):,}\n* accuracy: {accuracy}%\n"
        f"* error: {100 - accuracy:.1f}%\n* macro_f1: {accuracy - 1:.1f}%\n"
    )


def write_log(folder, accuracy, end="Finish training\n", head="", name="log.txt"):
    """`accuracy=None` is a crash."""
    folder.mkdir(parents=True, exist_ok=True)
    tail = "Traceback (most recent call last):\n" if accuracy is None else end + result_lines(accuracy)
    (folder / name).write_text(f"{head}epoch [1/1] batch [1/1] loss 1.0 (1.0) acc 50.0 (50.0)\n{tail}")


def a3b2(*arguments):
    result = invoke(*arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def table_text(root, *options):
    """With single spaces, so that neither padding nor wrapping matters."""
    return " ".join(a3b2("table", root, *options).split())


def table_csv(root, *options):
    return list(csv.DictReader(io.StringIO(a3b2("table", root, "--format", "csv", *options))))


def figure(rows, **where):
    """Mean, std and n of the one row that matches."""
    (row,) = [row for row in rows if all(row[key] == str(value) for key, value in where.items())]
    return float(row["mean"]), float(row["std"]), int(row["n"])
