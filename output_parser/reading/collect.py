"""Finds the runs in a folder tree, and sets aside those that must not count."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from a3b2 import records
from a3b2.errors import UserError, some
from a3b2.identity import Column, Row
from a3b2.output_parser.names import counted, grouped
from a3b2.output_parser.reading.dassl_logs import LOG_NAME
from a3b2.output_parser.reading.dassl_runs import Logged, logged_runs, read_logs
from a3b2.output_parser.reading.models import Trainings
from a3b2.output_parser.reading.run import Run


class Collection(NamedTuple):
    runs: list[Run]
    problems: list[str]  # what was left out, and why
    hidden: Sequence[Run] = ()


def find_runs(output: str | Path) -> Collection:
    """Every run below a folder, with copies, stale evaluations and hidden runs."""
    if not Path(output).is_dir():
        raise UserError(f"{output} is not a folder.")
    unreadable: list[OSError] = []
    runs, problems = _read(_walk(Path(output), unreadable), Path(output))
    return _not_empty(Collection(runs, problems + [str(error) for error in unreadable]), output)


def collect_tree(output: str | Path) -> Collection:
    """The runs that count below a folder. Finding none is an error."""
    runs, problems, _ = find_runs(output)
    hidden = [run for run in runs if run.labels.hidden]
    if hidden:
        problems.insert(0, hidden_remark(hidden))
    shown = _without_copies([run for run in runs if not run.labels.hidden], problems)
    return _not_empty(Collection(shown, problems, hidden), output)


def collect_folders(folders: Sequence[Path]) -> Collection:
    """The runs in just these folders. They were asked for, so hidden ones count too."""
    listed = {Path(folder): files_in(Path(folder)) for folder in folders}
    runs, problems = _read(((folder, files) for folder, files in listed.items() if _is_run(files)), Path())
    problems += [f"{folder} holds no run." for folder, files in listed.items() if not _is_run(files)]
    shown = [replace(run, labels=replace(run.labels, hidden=False)) for run in runs]
    return Collection(_without_copies(shown, problems), problems)


def hidden_remark(hidden: Sequence[Run]) -> str:
    return f"{counted(len({run.folder for run in hidden}), 'hidden run')}, which `a3b2 runs` lists."


def files_in(folder: Path) -> list[str]:
    return [path.name for path in folder.glob("*") if path.is_file()]


def has_records(files: Sequence[str]) -> bool:
    return records.RESULT_FILE in files or records.START_FILE in files


def read_scored_record(folder: Path) -> records.Record:
    record = records.read_record(folder)
    correct, total = record.scores.correct, record.scores.total
    if not total or not 0 <= correct <= total or max(total, *msgspec.structs.astuple(record.cost)) > 2**63:
        raise records.DamagedFile(f"{folder / records.RESULT_FILE} is damaged: its counts are impossible")
    return record


def _is_run(files: Sequence[str]) -> bool:
    return has_records(files) or any(LOG_NAME.fullmatch(name) for name in files)


def _walk(root: Path, unreadable: list[OSError]) -> Iterator[tuple[Path, list[str]]]:
    visited = set()  # links to other disks are followed, but never in a circle
    for folder, children, files in os.walk(root, onerror=unreadable.append, followlinks=True):
        path = Path(folder)
        status = path.stat()
        if (status.st_dev, status.st_ino) in visited:
            children.clear()
            continue
        visited.add((status.st_dev, status.st_ino))
        children[:] = sorted(name for name in children if not name.startswith("."))
        if _is_run(files):
            yield path, files


def _not_empty(found: Collection, output: str | Path) -> Collection:
    if not found.runs:
        raise UserError(" ".join([f"No runs were found in {output}.", *(f"Left out: {p}" for p in found.problems[:5])]))
    return found


def _read(folders: Iterable[tuple[Path, list[str]]], root: Path) -> tuple[list[Run], list[str]]:
    runs: list[Run] = []
    logs: list[Logged] = []
    problems: list[str] = []
    for folder, files in folders:
        try:
            labels = records.read_labels(folder) if records.LABELS_FILE in files else records.Labels()
            if has_records(files):
                runs.append(_read_run(folder, files, labels, problems))
            else:
                logs += read_logs(folder, files, labels, root)
        except (UserError, OSError) as error:
            problems.append(str(error))
    runs += logged_runs(logs)
    trainings = Trainings(runs)
    runs = _with_names_of_other_seeds([_labelled(run, trainings) for run in runs])
    return [_checked(run, trainings, problems) for run in runs], problems


def _read_run(folder: Path, files: Sequence[str], labels: records.Labels, problems: list[str]) -> Run:
    state = "failed" if records.ERROR_FILE in files else "unfinished"
    if records.RESULT_FILE in files:
        try:
            return _finished_run(folder, read_scored_record(folder), labels)
        except (UserError, OSError) as error:
            if records.START_FILE not in files:
                raise
            if not labels.hidden:
                problems.append(str(error))
            state = "damaged"
    start = records.read_start(folder)
    return Run(
        identity=start.identity, folder=folder, started=start.started, labels=labels, state=state, **_classes(start)
    )


def _classes(start: records.Start) -> dict[str, Any]:
    keys = {"trainer": "TRAINER.NAME", "dataset_class": "DATASET.NAME"}
    return {field: str(start.settings.get(key, "")) for field, key in keys.items()}


def _finished_run(folder: Path, record: records.Record, labels: records.Labels) -> Run:
    of = record.identity
    return Run(
        identity=replace(of, row=_shared(of.row), source=_shared(of.source), column=_shared(of.column)),
        folder=folder,
        started=record.started,
        labels=labels,
        display_name=record.display_name,
        **_classes(record),
        zero_shot=not record.digests.checkpoint,
        precision=record.precision,
        accuracy=record.scores.accuracy,
        images=record.scores.total,
        macro_f1=record.scores.macro_f1,
        calibration_error=record.scores.calibration_error,
        official_split=record.official_split,
        footnotes=tuple(record.footnotes),
        digests=record.digests,
        cost=record.cost,
        device=record.environment.get("device", ""),
    )


@lru_cache(maxsize=1024)
def _shared(part: Row | Column) -> Row | Column:
    """One object for all equal ones, since thousands of runs have the same."""
    return part


def _labelled(run: Run, trainings: Trainings) -> Run:
    """An evaluation is hidden with its training run, and takes that run's name if they are in one row."""
    theirs = [training.labels for training in trainings.behind(run)]
    if not theirs:
        return run
    names = {training.labels.name for training in trainings.in_row_of(run)} - {""}
    name = names.pop() if len(names) == 1 else run.labels.name
    labels = records.Labels(name=name, hidden=run.labels.hidden or all(labels.hidden for labels in theirs))
    return run if labels == run.labels else replace(run, labels=labels)


def _with_names_of_other_seeds(runs: list[Run]) -> list[Run]:
    """A seed that was added without `--name` belongs with the others."""
    named = grouped((run for run in runs if run.labels.name), lambda run: run.with_identity(seed=0).model)

    def with_name(run: Run) -> Run:
        names = {other.labels.name for other in named.get(run.with_identity(seed=0).model, ())}
        return replace(run, labels=replace(run.labels, name=names.pop())) if len(names) == 1 else run

    return [run if run.labels.name or not named else with_name(run) for run in runs]


def _checked(run: Run, trainings: Trainings, problems: list[str]) -> Run:
    if not (run.done and run.is_evaluation):
        return run
    current = {training.digests.checkpoint for training in trainings.in_row_of(run) if training.done}
    if not current or run.digests.checkpoint in current:
        return run
    if not run.labels.hidden:
        problems.append(f"{run.folder} is stale: its model has been trained again. Evaluate it again.")
    kept = {name: getattr(run, name) for name in ("identity", "folder", "started", "labels", "display_name")}
    return Run(**kept, state="stale")


def _place(run: Run) -> tuple[object, ...]:
    """Runs with one place would be the same seed of the same cell."""
    of = run.identity
    row = (run.labels.name, of.row.method, of.row.backbone, *of.row.setting_tags) if run.labels.name else of.row
    return row, of.protocol, of.source, of.column, of.classes, of.split, of.sample, of.shots, of.seed


def _without_copies(runs: list[Run], problems: list[str]) -> list[Run]:
    finished = {_place(run) for run in runs if run.done}
    kept: dict[object, Run] = {}
    copies = []
    for run in runs:
        place = _place(run)
        if not run.done and place in finished:
            continue
        first = kept.setdefault((place, run.digests.training, run.digests.split, run.digests.weights), run)
        if first is run or not run.done:
            continue
        if first.accuracy == run.accuracy:
            copies.append(run.folder)
        else:
            problems.append(
                f"{run.folder} ({run.accuracy:.2f}) repeats the run in {first.folder} "
                f"({first.accuracy:.2f}), which is the one that counts."
            )
    if copies:
        problems.append(f"Copies of other runs, counted once: {some(list(dict.fromkeys(copies)))}.")
    problems[:] = dict.fromkeys(problems)
    return list(kept.values())
