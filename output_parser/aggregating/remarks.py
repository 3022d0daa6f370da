"""What a table says about its rows and columns, beyond their names."""

from collections import defaultdict
from collections.abc import Sequence

from a3b2.errors import some
from a3b2.identity import SHORT
from a3b2.output_parser import names
from a3b2.output_parser.aggregating.boards import Setting
from a3b2.output_parser.aggregating.naming import DataSet, NamedRun, with_tags
from a3b2.output_parser.aggregating.rows import Row
from a3b2.output_parser.names import grouped
from a3b2.records import read_record

# They place a run in a table. So do the lower-case keys of `settings`, which stand for inputs such as the data.
_PLACING_KEYS = {"DATASET.NAME", "DATASET.SOURCE", "DATASET.NUM_SHOTS", "DATASET.SUBSAMPLE_CLASSES"}


def row_footnotes(alike: Sequence[Row]) -> tuple[str, ...]:
    """`alike` is one row, at each number of shots that the table shows."""
    done = [run for row in alike for run in row.done]
    notes = [note for run in done for note in run.footnotes]
    notes += _validation_notes(done)
    if len(precisions := sorted({run.precision for run in done} - {""})) > 1:
        notes.append(f"Its seeds ran at different precisions: {', '.join(precisions)}.")
    if alike[0].name and done:
        notes.append(_named_row([runs[0] for row in alike for _, runs in sorted(row.cells.items())]))
    return tuple(dict.fromkeys(notes))


def _validation_notes(runs: Sequence[NamedRun]) -> list[str]:
    """Such labels are beyond the shots, so a reader must know of them to compare rows."""
    counts: dict[DataSet, set[int]] = defaultdict(set)
    biased = False
    for run in runs:
        if run.cost and run.cost.validation_labels and not run.is_evaluation:
            counts[run.data].add(run.cost.validation_labels)
            biased |= run.identity.split == "val"
    amounts = [
        f"{' to '.join(f'{count:,}' for count in sorted({min(used), max(used)}))} on {data.title}"
        for data, used in sorted(counts.items())
    ]
    notes = []
    if counts:
        notes.append(f"Besides its shots, it used validation labels to choose settings: {'; '.join(amounts)}.")
    if biased:
        notes.append("It is scored on validation labels that it has used, so its figures are too high.")
    return notes


def is_caveat(footnote: str) -> bool:
    """Whether a table without notes keeps it: with further labels or other CLIP weights, a row has another task."""
    return "labels" in footnote.lower() or "weights=" in footnote


def renaming_note(row: Row) -> list[str]:
    """What a new name hides: that the row is not the method as it comes."""
    hides = row.runs and not row.name and row.label == row.title and row.tags
    return [f"{row.title} is {with_tags(row.runs[0].display_name or row.method, row.tags)}."] if hides else []


def scoring_note(setting: Setting) -> str:
    """For a table whose caption has replaced the title that says it."""
    split = "validation" if setting.split == "val" else "test"
    return f"Scored on {f'a sample of {setting.sample:,} {split} images' if setting.sample else f'the {split} split'}."


def _named_row(cells: Sequence[NamedRun]) -> str:
    """What a `--name` stands for, from one run of each cell."""
    shared = [tag for tag in cells[0].tags if all(tag in run.tags for run in cells)]
    note = f"{cells[0].labels.name} is {with_tags(cells[0].display_name, shared)}."
    many_shots = len({run.identity.shots for run in cells}) > 1
    places: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))  # by key and value
    departures = {key for run in cells for key, _ in run.identity.row.departures}
    for run in cells:
        place = f"{run.data.title} at {names.shots_title(run.identity.shots)}" if many_shots else run.data.title
        for key, value in (dict.fromkeys(sorted(departures), "none") | _inputs(run)).items():
            places[key][value][place] = None
    differences = [
        f"{key} ({'; '.join(f'{value} on {some(list(where), 4)}' for value, where in values.items())})"
        for key, values in places.items()
        if len(values) > 1
    ]
    return f"{note} Its runs differ in {', '.join(differences)}." if differences else note


def _inputs(run: NamedRun) -> dict[str, str]:
    row = run.identity.row
    settings = {} if run.from_log else read_record(run.folder).settings
    return {
        "code": row.code[:SHORT] or "as shipped",
        "recipe": f"{row.recipe} {row.recipe_digest[:SHORT]}".strip(),
        **{key: str(value) for key, value in settings.items() if not key.islower() and key not in _PLACING_KEYS},
        **dict(row.departures),
    }


def column_notes(rows: Sequence[Row]) -> list[str]:
    """A sentence for each data set whose name has a tag, since a digest alone tells a reader nothing."""
    marked = grouped((run for row in rows for run in row.done if run.data.tags), lambda run: run.data)
    return [_column_note(data, runs) for data, runs in sorted(marked.items())]


def _column_note(data: DataSet, runs: Sequence[NamedRun]) -> str:
    column, facts = runs[0].identity.column, []
    if column.benchmark and column.split:
        facts.append("not the official split")
    if column.template:
        facts.append(f'the template "{column.template}"')
    halves = sorted({run.identity.classes: run for run in runs if not run.from_log}.items())
    if scores := [read_record(run.folder).scores for _, run in halves]:
        classes = [name for half in scores for name in half.classnames]
        images = names.counted(sum(half.total for half in scores), "scored image")
        facts.append(f"{images} of {len(classes):,} classes ({some(classes, 3)})")
    return f"{data.title}: {'; '.join([*facts, f'first run on {min(run.started for run in runs).date()}'])}."
