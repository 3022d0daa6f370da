"""Finds the runs in a folder tree, and sets aside those that must not count."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from a3b2 import records
from a3b2.errors import UserError, some
from a3b2.output_parser.reading.dassl_logs import LOG_NAME, read_logged_run, with_transfer_sources
from a3b2.output_parser.reading.run import Run, without_tags


class Collection(NamedTuple):
    runs: list[Run]
    problems: list[str]  # what was left out, and why


def collect_tree(output: str | Path) -> Collection:
    """Every run below a folder. Finding none is an error."""
    if not Path(output).is_dir():
        raise UserError(f"{output} is not a folder.")
    unreadable: list[OSError] = []
    runs, problems = _collect(_walk(Path(output), unreadable))
    problems += [str(error) for error in unreadable]
    if not runs:
        raise UserError(" ".join([f"No runs were found in {output}.", *problems[:5]]))
    return Collection(runs, problems)


def collect_folders(folders: Sequence[Path]) -> Collection:
    """The runs in just these folders."""
    listed = {Path(folder): files_in(Path(folder)) for folder in folders}
    runs, problems = _collect((folder, files) for folder, files in listed.items() if _is_run(files))
    problems += [f"{folder} holds no run." for folder, files in listed.items() if not _is_run(files)]
    return Collection(runs, problems)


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


def _collect(folders: Iterable[tuple[Path, list[str]]]) -> Collection:
    recorded, logged, problems = [], [], list[str]()
    for folder, files in folders:
        try:
            if has_records(files):
                recorded.append(_read_run(folder, files, problems))
            else:
                logged.append(read_logged_run(folder, files))
        except (UserError, OSError) as error:
            problems.append(str(error))
    runs = recorded + with_transfer_sources(logged)
    trainings = _without_copies([run for run in runs if not run.is_evaluation], problems)
    evaluations = _mark_stale([run for run in runs if run.is_evaluation], trainings, problems)
    return Collection(trainings + _without_copies(evaluations, problems), list(dict.fromkeys(problems)))


def _read_run(folder: Path, files: Sequence[str], problems: list[str]) -> Run:
    state = "failed" if records.ERROR_FILE in files else "unfinished"
    if records.RESULT_FILE in files:
        try:
            return _finished_run(folder, read_scored_record(folder))
        except (UserError, OSError) as error:
            if records.START_FILE not in files:
                raise
            problems.append(str(error))
            state = "damaged"
    return Run(identity=records.read_start(folder).identity, folder=folder, state=state)


def _finished_run(folder: Path, record: records.Record) -> Run:
    return Run(
        identity=record.identity,
        folder=folder,
        name=record.display_name,
        accuracy=record.scores.accuracy,
        images=record.scores.total,
        macro_f1=record.scores.macro_f1,
        calibration_error=record.scores.calibration_error,
        official_split=record.official_split,
        zero_shot=not record.digests.checkpoint,
        footnotes=tuple(record.footnotes),
        digests=record.digests,
        cost=record.cost,
        device=record.environment.get("device", ""),
    )


def _without_copies(runs: list[Run], problems: list[str]) -> list[Run]:
    finished = {run.identity for run in runs if run.done}
    kept: dict[object, Run] = {}
    copies = []
    for run in runs:
        if not run.done and run.identity in finished:
            continue
        key = run.identity, run.digests.training, run.digests.split, run.digests.weights
        first = kept.setdefault(key, run)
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
        problems.append(f"Copies of other runs, counted once: {some(copies)}.")
    return list(kept.values())


def _mark_stale(evaluations: list[Run], trainings: list[Run], problems: list[str]) -> list[Run]:
    def model(run: Run, *ignored: str) -> tuple[object, ...]:
        of = run.identity
        variant = without_tags(of.variant, "splitfile", *ignored)  # a target's split file is not its source's
        return of.protocol, of.method, of.backbone, of.recipe, variant, of.trained_on, of.shots, of.seed

    checkpoints = defaultdict(set)
    for run in trainings:
        if run.done:
            checkpoints[model(run)].add(run.digests.checkpoint)
    checked = []
    for run in evaluations:
        # A model may be scored on validation, or on a sample, although its training run was not.
        current = checkpoints.get(model(run)) or checkpoints.get(model(run, "split", "sample"))
        if run.done and current and run.digests.checkpoint not in current:
            problems.append(f"{run.folder} is stale: its model has been trained again. Evaluate it again.")
            run = Run(identity=run.identity, folder=run.folder, name=run.name, state="stale")
        checked.append(run)
    return checked
