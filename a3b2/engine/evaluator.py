"""Scores of one pass over a split."""

import time

import numpy as np
import torch
from torch import Tensor

from a3b2.errors import UserError
from a3b2.records import Predictions, Scores

CALIBRATION_BINS = 15


def calibration_bins(confidence: np.ndarray) -> np.ndarray:
    """The number of each prediction's bin. They have equal widths."""
    return np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)


def compute_accuracy(output: Tensor, target: Tensor, topk: tuple[int, ...] = (1,)) -> list[Tensor]:
    """Top-k accuracies in percent, as Dassl returns them."""
    logits = output[0] if isinstance(output, tuple | list) else output
    hits = logits.topk(max(topk)).indices == target[:, None]
    return [100 * hits[:, :k].sum().view(1) / len(target) for k in topk]


class Evaluator:
    def __init__(self, classnames: list[str], per_class: bool = False) -> None:
        self.classnames, self.per_class = classnames, per_class
        self.reset()

    def reset(self) -> None:
        self.started = time.perf_counter()
        self._batches: list[tuple[Tensor, Tensor, Tensor, Tensor]] = []

    def process(self, logits: Tensor, labels: Tensor) -> None:
        if logits.shape != (len(labels), len(self.classnames)):
            raise UserError(f"The model gave logits of shape {tuple(logits.shape)} for {len(self.classnames)} classes.")
        logits = logits.detach().float()
        self._batches.append((labels, logits.argmax(1), logits.softmax(1).amax(1), logits.isfinite().all(1)))

    def labels(self) -> list[int]:
        """Of the images that it was given since the last reset."""
        return [label for batch in self._batches for label in batch[0].tolist()]

    def predictions(self) -> Predictions:
        label, prediction, confidence, finite = (torch.cat(c).cpu().numpy() for c in zip(*self._batches, strict=True))
        if not finite.all():
            raise UserError(f"The logits of {(~finite).sum():,} images are not finite. Try PRECISION fp32.")
        return Predictions(label.astype(np.int32), prediction.astype(np.int32), confidence)

    def scores(self, split: str = "test") -> Scores:
        label, prediction, confidence = self.predictions()
        correct = label == prediction
        total, predicted, hits = (
            np.bincount(values, minlength=len(self.classnames)) for values in (label, prediction, label[correct])
        )
        present = total > 0
        bins = calibration_bins(confidence)
        return Scores(
            split="val" if split == "val" else "test",
            total=len(label),
            correct=int(correct.sum()),
            macro_f1=float(100 * np.mean(2 * hits[present] / (total + predicted)[present])),
            calibration_error=float(100 * np.abs(np.bincount(bins, correct - confidence)).sum() / len(label)),
            classnames=self.classnames,
            class_total=total.tolist(),
            class_correct=hits.tolist(),
        )

    def evaluate(self) -> dict[str, float]:
        """Prints Dassl's lines, and returns its metrics with accuracy first."""
        scores = self.scores()
        print(
            f"=> result\n* total: {scores.total:,}\n* correct: {scores.correct:,}\n"
            f"* accuracy: {scores.accuracy:.2f}%\n* error: {100 - scores.accuracy:.2f}%\n"
            f"* macro_f1: {scores.macro_f1:.2f}%"
        )
        if self.per_class:
            print("=> per-class result")
            for label, name in enumerate(self.classnames):
                total, correct = scores.class_total[label], scores.class_correct[label]
                share = 100 * correct / max(total, 1)
                print(f"* class: {label} ({name})\ttotal: {total:,}\tcorrect: {correct:,}\tacc: {share:.2f}%")
        return {"accuracy": scores.accuracy, "error_rate": 100 - scores.accuracy, "macro_f1": scores.macro_f1}
