"""The page of `a3b2 inspect`, with each figure as a file beside it."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import ImageOps

from a3b2 import papers
from a3b2.config import require
from a3b2.data import read_image
from a3b2.engine.hardware import find_device
from a3b2.errors import UserError
from a3b2.files import write_atomically
from a3b2.inspection import figures, summary
from a3b2.inspection.probing import Probe, Whereabouts
from a3b2.inspection.scored import Scored, read_scored
from a3b2.output_parser.names import counted, shots_title
from a3b2.output_parser.rendering.formats import to_csv
from a3b2.output_parser.rendering.plotting import paper_style, save
from a3b2.page import Page

PAGE_FILE, PREDICTIONS_CSV = "index.html", "predictions.csv"
EMBEDDED_IMAGES, MAX_EMBEDDED_IMAGES = 600, 10_000
ATTENDED_IMAGES, MAX_ATTENDED_IMAGES = 8, 12
_FEWEST_EMBEDDED = 5
_PAIRS, _MISTAKES, _PRINTED_MISTAKES = 15, 60, 12
_CLIP = "Zero-shot CLIP"


def inspect_run(
    run: str | Path,
    to: str | Path | None = None,
    *,
    root: str | Path | None = None,
    dataset: str | Path | None = None,
    sample: int = EMBEDDED_IMAGES,
    classes: Sequence[str] = (),
    images: Sequence[str | Path] = (),
    model_dir: str | Path | None = None,
    plugin: str | Path | None = None,
    backbone: str | Path | None = None,
    weights: str | Path | None = None,
    device: str = "auto",
    allow_edited: bool = False,
) -> Path:
    """Writes a finished run's page and figures, and returns the page's path. The arguments are `a3b2 inspect`'s."""
    require(0 <= sample <= MAX_EMBEDDED_IMAGES, f"The sample must be between 0 and {MAX_EMBEDDED_IMAGES:,} images.")
    require(not isinstance(classes, str) and not isinstance(images, str), "classes and images must be lists.")
    require(len(images) <= MAX_ATTENDED_IMAGES, f"At most {MAX_ATTENDED_IMAGES} attention maps fit in a figure.")
    find_device(device)  # a mistyped one is an error, and not a figure that is left out
    scored = read_scored(run, root, dataset, plugin)
    embedded = summary.embedded_images(scored, sample, classes)
    attended = [_index_of(scored, image) for image in images] or summary.attended_images(scored, ATTENDED_IMAGES)
    where = Whereabouts(
        model_dir=model_dir, plugin=plugin, backbone=backbone, weights=weights, device=device, allow_edited=allow_edited
    )

    report = _Report(scored, Path(to).expanduser() if to else scored.folder / "inspect")
    with paper_style():
        report.confusion()
        report.reliability()
        if probe := report.probe(where):
            report.embedding(probe, embedded)
            report.attention(probe, attended)
        report.mistakes()
    return report.write()


def _index_of(scored: Scored, image: str | Path) -> int:
    """By its path on this machine, or by its path in the data set."""
    path = Path(image).expanduser().resolve()
    for index, item in enumerate(scored.items):
        if item.key == str(image) or (item.impath.endswith(Path(image).name) and Path(item.impath).resolve() == path):
            return index
    raise UserError(f"The run has not scored {image}. Take a path from its page or from {PREDICTIONS_CSV}.")


class _Report:
    def __init__(self, scored: Scored, to: Path) -> None:
        self._scored, self._to = scored, to
        record, of = scored.record, scored.record.identity
        self._scores, self._method = record.scores, record.display_name
        self._names = summary.distinct_names(record.scores.classnames)
        self._short_names = figures.short_names(record.scores.classnames)
        self._lacks_letters = False

        data = papers.DATASETS.get(of.column.dataset, of.column.dataset)
        half = {"all": "", "base": ", base classes", "new": ", novel classes"}[of.classes]
        self._page = Page(f"{self._method} on {data}{half}")
        source = [f"trained on {papers.DATASETS.get(of.source.dataset, of.source.dataset)}"] if of.is_target else []
        self._page.paragraph(", ".join([of.row.backbone, shots_title(of.shots), f"seed {of.seed}", *source, *of.tags]))
        scores, split = record.scores, "validation" if of.split == "val" else "test"
        self._page.paragraph(
            f"Accuracy {scores.accuracy:.2f}% and macro-F1 {scores.macro_f1:.2f}%, on "
            f"{counted(scores.total, f'{split} image')} of {len(self._names):,} classes."
        )

    def confusion(self) -> None:
        page, names, totals = self._page, self._names, self._scores.class_total
        confusion = summary.confusion_of(self._scored.predictions)
        pairs = summary.confused_pairs(confusion)
        page.heading("Confusion")
        if len(names) <= figures.NAMED_CLASSES:
            drawn = figures.named_confusion(confusion, range(len(names)), self._short_names, totals)
            self._figure(drawn, "confusion", "Each row is in percent of its class.")
        else:
            self._figure(figures.whole_confusion(confusion, len(names)), "confusion", "All classes, by their labels.")
            if labels := list(dict.fromkeys(label for pair in pairs[:_PAIRS] for label in pair)):
                drawn = figures.named_confusion(confusion, labels, self._short_names, totals)
                caption = "The classes of the most confused pairs. Rows lack what went to other classes."
                self._figure(drawn, "confused-classes", caption)
        rows = [
            (names[a], names[b], confusion[a, b], f"{100 * confusion[a, b] / totals[a]:.1f}", confusion[b, a])
            for a, b in pairs[:_PAIRS]
        ]
        if rows:
            page.paragraph("The most confused pairs:")
            page.table(("true class", "predicted as", "images", "% of the true class", "the other way"), rows, 2)
        accuracy = {label: 100 * confusion[label, label] / total for label, total in enumerate(totals) if total}
        by_class = [(names[n], n, totals[n], f"{accuracy[n]:.1f}") for n in sorted(accuracy, key=accuracy.__getitem__)]
        page.table(("class", "label", "images", "accuracy"), by_class, folded="Accuracy by class, the worst first")

    def mistakes(self) -> None:
        items, wrong = self._scored.items, summary.mistakes_of(self._scored.predictions)
        self._page.heading("Mistakes")
        if not wrong:
            self._page.paragraph("The run made no mistake.")
            return
        self._page.paragraph(
            f"{min(len(wrong), _MISTAKES)} of {counted(len(wrong), 'mistake')}. The surest mistake of each pair of "
            f"classes comes first. The first {min(len(wrong), _PRINTED_MISTAKES)} are in mistakes.pdf, and all images "
            f"are listed in {PREDICTIONS_CSV}."
        )
        self._page.gallery((items[index], self._caption(index, self._names)) for index in wrong[:_MISTAKES])
        photos = [
            (ImageOps.pad(read_image(items[i]), (240, 240), color="white"), self._caption(i), items[i].key)
            for i in wrong[:_PRINTED_MISTAKES]
        ]
        self._save(figures.gallery(photos), "mistakes")

    def reliability(self) -> None:
        self._page.heading("Reliability")
        drawn = figures.reliability(summary.reliability_of(self._scored.predictions), self._scores.calibration_error)
        self._figure(drawn, "reliability", "Accuracy by confidence. A bar below the diagonal is overconfident.")

    def probe(self, where: Whereabouts) -> Probe | None:
        self._page.heading("Image features")
        try:
            probe = Probe(self._scored, where)
        except UserError as error:
            self._warn(f"There is no t-SNE and no attention map. {error}")
            return None
        if probe.lacking:
            self._warn(f"Features and attention are shown only for zero-shot CLIP. {probe.lacking}")
        return probe

    def embedding(self, probe: Probe, indices: list[int]) -> None:
        if len(indices) < _FEWEST_EMBEDDED:
            self._page.paragraph(f"There is no t-SNE, because its sample has fewer than {_FEWEST_EMBEDDED} images.")
            return
        frozen, adapted = probe.features([self._scored.items[index] for index in indices])
        labels = self._scored.predictions.label[indices]
        caption = (
            f"t-SNE of the normalised features of {len(labels):,} images, from {len(set(labels))} of the "
            f"{len(self._names):,} classes. Each panel has its own axes: compare only how the classes separate."
        )
        panels = self._beside_clip(probe, frozen, adapted, "image features")
        self._figure(figures.embedding(panels, labels, self._short_names), "tsne", caption)

    def attention(self, probe: Probe, indices: list[int]) -> None:
        self._page.heading("Attention")
        if not probe.has_attention:
            self._page.paragraph(
                f"There are no attention maps, because the image tower of {probe.clip.backbone.name} is not a vision "
                "transformer of CLIP's or SigLIP's design."
            )
            return
        items = [self._scored.items[index] for index in indices]
        images, frozen, adapted = probe.attention(items)
        rows = self._beside_clip(probe, frozen, adapted, "attention maps")
        caption = (
            "How the token that is read out attends to the patches in the last block, as the mean over heads. "
            "The maps of one image share their scale."
        )
        self._figure(figures.attention(images, rows, [self._caption(i) for i in indices]), "attention", caption)
        self._page.table(["path"], [[item.impath] for item in items], folded="These images, from left to right")

    def write(self) -> Path:
        if self._lacks_letters:
            self._warn(
                "The figures' font lacks some letters of the names. Set font.family in a matplotlibrc file to a font "
                "that has them."
            )
        write_atomically(self._to / PREDICTIONS_CSV, to_csv(self._scored.frame().to_dict("records")).encode())
        self._page.write(self._to / PAGE_FILE)
        return self._to / PAGE_FILE

    def _beside_clip(
        self, probe: Probe, frozen: np.ndarray, adapted: np.ndarray | None, what: str
    ) -> dict[str, np.ndarray]:
        if adapted is not None:
            return {_CLIP: frozen, self._method + (" (this run)" if self._method == _CLIP else ""): adapted}
        if probe.model and self._scored.record.digests.checkpoint:
            self._page.paragraph(f"The {what} of {self._method} are zero-shot CLIP's, so they are shown once.")
        return {_CLIP: frozen}

    def _caption(self, index: int, names: Sequence[str] = ()) -> list[str]:
        label, prediction, confidence = (values[index] for values in self._scored.predictions)
        names = names or self._short_names
        answer = "Right" if label == prediction else f"Predicted: {names[prediction]}"
        return [f"True: {names[label]}", f"{answer} ({confidence:.0%})"]

    def _figure(self, figure: Figure, stem: str, caption: str) -> None:
        caption = " ".join(filter(None, [caption, str(figure.get_label()), f"({stem}.pdf)"]))
        self._page.figure(self._save(figure, stem), figure.get_figwidth(), caption)

    def _save(self, figure: Figure, stem: str) -> bytes:
        with warnings.catch_warnings(record=True) as caught:  # matplotlib warns once for each letter
            warnings.filterwarnings("always", "Glyph .* missing")
            png = save(figure, self._to, stem)
        self._lacks_letters |= any(str(warning.message).startswith("Glyph") for warning in caught)
        return png

    def _warn(self, text: str) -> None:
        logging.getLogger(__name__).warning(text)
        self._page.warning(text)
