"""What `fit` found: as a record, as text and as a web page."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import msgspec
from tabulate import tabulate
from torch import Tensor

from a3b2.data import Datum
from a3b2.page import Page
from a3b2.photos.held_out import Accuracy, HeldOut, class_mean

FIT_FILE, PAGE_FILE = "fit.json", "report.html"
SUSPECT_ODDS = 10  # a label looks wrong if another class is this many times as likely
_SHOWN = 100  # photos in one gallery
_RANKING = ("method", "accuracy", "mean of classes", "Brier score")


class Ranked(msgspec.Struct, kw_only=True):
    """A candidate on the held-out photos. The winner's accuracy is a little high, as it was picked for it."""

    method: str
    accuracy: float
    balanced: float
    brier: float  # decides the rank; lower is better

    @classmethod
    def of(cls, method: str, answers: HeldOut, labels: Tensor) -> "Ranked":
        right = 100 * (answers.predicted == labels).double()
        balanced, brier = class_mean(right, labels), class_mean(answers.brier, labels)
        return cls(method=method, accuracy=float(right.mean()), balanced=balanced, brier=brier)

    def cells(self) -> tuple[str, ...]:
        return self.method, f"{self.accuracy:.1f}", f"{self.balanced:.1f}", f"{self.brier:.4f}"


class Fit(msgspec.Struct, kw_only=True):
    """The contents of fit.json."""

    method: str
    backbone: str
    classes: list[str]
    photos: int  # that the model was trained on
    groups: int  # of related photos, which were held out together
    accuracy: Accuracy  # by cross-validation, with the method chosen again without each fold
    test: Accuracy | None  # on the user's own test split
    ranking: list[Ranked]
    notes: list[str]

    def summary(self) -> list[str]:
        lines = [
            f"Chose {self.method} on {self.backbone}, and trained it on {self.photos:,} photos "
            f"of {len(self.classes):,} classes.",
            f"Expected accuracy: {_described(self.accuracy)}",
        ]
        if self.groups < self.photos:
            lines.append(f"Subfolders and near-duplicates were held out together, in {self.groups:,} groups.")
        if self.test:
            lines.append(f"On your test split, which was not trained on: {_described(self.test)}")
        return lines

    def __str__(self) -> str:
        alignment = ("left", "right", "right", "right")
        table = tabulate(map(Ranked.cells, self.ranking), _RANKING, colalign=alignment, disable_numparse=True)
        return "\n".join([table, "", *self.summary()])


def _described(accuracy: Accuracy) -> str:
    return (
        f"{accuracy.value:.1f}% (95% interval {accuracy.low:.1f} to {accuracy.high:.1f}; "
        f"mean of classes {accuracy.balanced:.1f}%; {accuracy.photos:,} held-out photos)."
    )


def write_page(path: Path, fit: Fit, items: Sequence[Datum], answers: HeldOut) -> None:
    """`answers` are the chosen method's, for each of `items` while it was held out."""
    page = Page("Your classifier")
    for line in fit.summary():
        page.paragraph(line)
    for note in fit.notes:
        page.warning(f"Note: {note}")
    page.heading("Methods")
    page.paragraph("Each was scored on photos that it had not been trained on. The lowest Brier score wins.")
    page.table(_RANKING, map(Ranked.cells, fit.ranking))

    predicted, confidence, of_label = (values.tolist() for values in answers[:3])
    wrong = sorted((i for i, item in enumerate(items) if predicted[i] != item.label), key=of_label.__getitem__)
    suspect = {index for index in wrong if confidence[index] >= SUSPECT_ODDS * of_label[index]}
    galleries = {
        "Labels that look wrong": [index for index in wrong if index in suspect],
        "Other held-out mistakes": [index for index in wrong if index not in suspect],
    }
    for title, indices in galleries.items():
        page.heading(title)
        page.paragraph(
            f"{len(indices):,} of {len(items):,} photos." + (f" The first {_SHOWN}:" if len(indices) > _SHOWN else "")
        )
        captions = {
            i: [
                f"Labelled {items[i].classname} ({of_label[i]:.0%})",
                f"Looks like {fit.classes[predicted[i]]} ({confidence[i]:.0%})",
            ]
            for i in indices[:_SHOWN]
        }
        page.gallery((items[index], caption) for index, caption in captions.items())

    page.heading("Classes")
    totals, missed = Counter(item.classname for item in items), Counter(items[index].classname for index in wrong)
    worst_first = sorted(totals, key=lambda name: -missed[name] / totals[name])
    rows = [(name, totals[name], f"{100 * (1 - missed[name] / totals[name]):.1f}") for name in worst_first]
    page.table(("class", "held-out photos", "accuracy"), rows)
    page.write(path)
