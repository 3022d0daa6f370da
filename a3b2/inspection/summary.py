"""What a run's predictions add up to, and which images to show. No choice here depends on how good a picture looks."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from a3b2.config import require
from a3b2.data.sampling import fixed_rank, stratified_sample
from a3b2.engine.evaluator import calibration_bins
from a3b2.errors import unknown
from a3b2.inspection.scored import Scored
from a3b2.records import Predictions
from a3b2.task import as_prompted

EMBEDDED_CLASSES = 20  # more colours cannot be told apart

Confusion = Counter[tuple[int, int]]  # images by their label and their prediction: most pairs of many classes have none


class Reliability(NamedTuple):
    """For each confidence bin that has images."""

    bins: np.ndarray  # its number, of CALIBRATION_BINS
    images: np.ndarray
    accuracy: np.ndarray
    confidence: np.ndarray  # the mean


def distinct_names(names: Sequence[str]) -> list[str]:
    """ImageNet has two classes called crane, so such names get their label."""
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({label})" for label, name in enumerate(names)]


def confusion_of(predictions: Predictions) -> Confusion:
    return Counter(zip(predictions.label.tolist(), predictions.prediction.tolist(), strict=True))


def confused_pairs(confusion: Confusion) -> list[tuple[int, int]]:
    """The most frequent first."""
    return sorted((pair for pair in confusion if pair[0] != pair[1]), key=lambda pair: (-confusion[pair], pair))


def reliability_of(predictions: Predictions) -> Reliability:
    """Over the bins of the record's calibration error."""
    label, prediction, confidence = predictions
    bin_of = calibration_bins(confidence)
    bins, images = np.unique(bin_of, return_counts=True)
    accuracy, mean = (np.bincount(bin_of, values)[bins] / images for values in (label == prediction, confidence))
    return Reliability(bins, images, accuracy, mean)


def mistakes_of(predictions: Predictions) -> list[int]:
    """The surest mistake of each pair of classes, then the second surest of each, so that no pair fills a gallery."""
    label, prediction, confidence = (values.tolist() for values in predictions)
    wrong = sorted((i for i in range(len(label)) if label[i] != prediction[i]), key=lambda i: -confidence[i])
    earlier: Confusion = Counter()
    turns = {}
    for index in wrong:
        turns[index] = earlier[label[index], prediction[index]]
        earlier[label[index], prediction[index]] += 1
    return sorted(wrong, key=turns.__getitem__)


def embedded_images(scored: Scored, count: int, classes: Sequence[str]) -> list[int]:
    """A stratified sample, the same for every method and seed. Without `classes`, those are drawn in that way too."""
    names = scored.record.scores.classnames
    if classes:
        labels = {label for name in classes for label in _labels_called(names, name)}
        require(len(labels) <= EMBEDDED_CLASSES, f"Give at most {EMBEDDED_CLASSES} classes: each needs a colour.")
    else:
        present = {item.label for item in scored.items}
        labels = set(sorted(present, key=lambda label: (fixed_rank(names[label]), label))[:EMBEDDED_CLASSES])
    return _sample(scored, [index for index, item in enumerate(scored.items) if item.label in labels], count)


def attended_images(scored: Scored, count: int) -> list[int]:
    """Half right and half wrong, as far as there are enough of each."""
    right, wrong = (np.flatnonzero(scored.correct == flag).tolist() for flag in (True, False))
    mistakes = _sample(scored, wrong, max(count // 2, count - len(right)))
    return _sample(scored, right, count - len(mistakes)) + mistakes


def _sample(scored: Scored, indices: list[int], count: int) -> list[int]:
    index_of = {id(scored.items[index]): index for index in indices}
    drawn = stratified_sample([scored.items[index] for index in indices], count) if count else []
    return [index_of[id(item)] for item in drawn]


def _labels_called(names: Sequence[str], name: str) -> list[int]:
    if labels := [label for label, known in enumerate(names) if as_prompted(known) == as_prompted(name)]:
        return labels
    raise unknown("class of this run", name, names)
