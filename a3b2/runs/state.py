"""What a run's folder already holds, and whether it can be trusted."""

import contextlib
import dataclasses
import datetime
from collections.abc import Collection
from pathlib import Path

from a3b2 import format1, records
from a3b2.config import require
from a3b2.engine.checkpoint import MODEL_FILE, RESUME_FILE, find_checkpoint, is_ours, read_checkpoint, read_header
from a3b2.engine.hardware import pick_device
from a3b2.errors import UserError, some
from a3b2.files import file_digest, write_atomically
from a3b2.identity import Identity
from a3b2.records import RESULT_FILE, START_FILE, Cost, DamagedFile, Record, Start
from a3b2.runs.naming import folder_of
from a3b2.runs.run import Run
from a3b2.runs.settings import SCORING_KEYS, differences

LOG_FILE = "log.txt"


def kept_from_format1(run: Run, output: Path) -> Run:
    """Format 1 named runs on own images or local weights without a digest. Such a run stays where it is."""
    if not any(tag.startswith(format1.NEW_TAGS) for tag in run.identity.tags):
        return run
    former = output.expanduser().absolute() / folder_of(run.identity, run.method, run.evaluation, format1.NEW_TAGS)
    stored = _stored(former)
    return dataclasses.replace(run, folder=former) if stored and stored.identity == run.identity else run


def _stored(folder: Path) -> Start | None:
    for read in (records.read_record, records.read_start):
        with contextlib.suppress(DamagedFile, FileNotFoundError, NotADirectoryError):
            return read(folder)
    return None


def stored_start(run: Run, folder: Path) -> Start | None:
    """Refuses a folder that holds another run."""
    if stored := _stored(folder):
        changed = _differences(stored, run)
        if not changed and format1.names_differ(stored.format, stored.identity, run.identity):
            changed = [f"its name was {_name(stored.identity)}, is {_name(run.identity)}"]
        advice = "Choose another folder."
        if changed and run.learns and not run.evaluation and not _differences(stored, run, SCORING_KEYS):
            advice += f" To score this model there without training it again, add --eval-only --model-dir {folder}."
        require(not changed, f"{folder} holds a run with other settings: {some(changed, 10)}. {advice}")
        return stored
    others = [name for name in (LOG_FILE, MODEL_FILE, RESUME_FILE, RESULT_FILE) if (folder / name).exists()]
    if others and not (folder / START_FILE).exists():
        raise UserError(f"{folder} holds a {others[0]} that is not from this run. Choose another folder.")
    return None


def _differences(stored: Start, run: Run, ignored: Collection[str] = ()) -> list[str]:
    ignored = {*ignored, *format1.unknown_settings(stored.format)}
    if run.method.code.matches(stored.settings.get("code", "")):
        ignored.add("code")
    wanted = {key: value for key, value in run.settings.items() if key not in ignored}
    return differences(stored.settings | {"SEED": stored.identity.seed}, wanted | {"SEED": run.cfg.SEED}, run.defaults)


def trained_elsewhere(run: Run) -> Path | None:
    """The folder of a run that has trained this one's model: it was scored in another way, or is named otherwise.

    Such runs differ only in the `<config>` part of their paths. A copy of this very run is passed over, since whoever
    gives one run two folders wants it repeated.
    """
    if run.evaluation or not run.learns or run.folder.name != f"seed{run.identity.seed}":
        return None
    found = []
    for folder in run.folder.parent.parent.glob(f"*/{run.folder.name}"):
        with contextlib.suppress(UserError, OSError):  # another run's trouble must not stop this one
            stored = _stored(folder) if (folder / MODEL_FILE).exists() else None
            if stored and stored.identity != run.identity and _has_same_training(stored, run):
                found.append((stored.identity.split != "val", folder))  # first the model that a choice was made on
    return next((folder for _, folder in sorted(found) if has_checkpoint(folder)), None)


def _has_same_training(stored: Start, run: Run) -> bool:
    on_val = "val" in (stored.identity.split, run.identity.split)
    # With best_val, the validation images that a run scores also choose its epoch.
    ignored = () if on_val and run.cfg.TEST.FINAL_MODEL == "best_val" else SCORING_KEYS
    return stored.settings.keys() <= run.settings.keys() and not _differences(stored, run, ignored)


def _name(identity: Identity) -> str:
    return "+".join([identity.row.recipe, *identity.tags])


def finished_record(run: Run) -> Record | None:
    """The run's record, if it is whole and describes the checkpoint that is there now."""
    if not (run.folder / RESULT_FILE).exists():
        return None
    stored_start(run, run.folder)
    try:
        record = records.read_record(run.folder)
        records.read_predictions(run.folder)
        if record.digests.checkpoint == _present_digest(run, record):
            return record
    except (UserError, FileNotFoundError):
        return None
    # An authors' checkpoint does not say its seed, so two of them can be given one folder.
    require(
        run.request.trained or not run.request.checkpoint,
        f"{run.folder} holds another checkpoint's result. Give this one's --seed, or another --output-dir.",
    )
    return None


def _present_digest(run: Run, record: Record) -> str:
    if run.evaluation:
        return model_digest(run) if run.learns else ""
    model = run.folder / MODEL_FILE  # Weights may have been deleted to save space. That loses no result.
    return read_header(model).digest if model.exists() else record.digests.checkpoint


def model_digest(run: Run) -> str:
    """Of the checkpoint that an evaluation scores."""
    assert run.model is not None
    if (run.model / START_FILE).exists() and not (run.model / MODEL_FILE).exists():
        return records.read_record(run.model).digests.checkpoint
    path = find_checkpoint(run.model)
    return read_header(path).digest if is_ours(path) else file_digest(path)


def has_checkpoint(folder: Path) -> bool:
    try:
        read_checkpoint(folder / MODEL_FILE)
    except (DamagedFile, FileNotFoundError):
        return False
    return True


def training_cost(run: Run) -> Cost | None:
    """As recorded by another run, if that has trained the model in this one's folder."""
    if (run.folder / MODEL_FILE).exists() and (trained := trained_elsewhere(run)):
        with contextlib.suppress(UserError, OSError):
            record = records.read_record(trained)
            if record.digests.checkpoint == read_header(run.folder / MODEL_FILE).digest:
                return record.cost
    return None


def give_name(run: Run) -> None:
    if run.request.name is not None:
        records.set_labels(run.folder, name=run.request.name.strip())


def claim(run: Run) -> Start:
    """Marks the folder as this run's, and copies into it what has been trained for it elsewhere.

    Its precision stays what it was when its training first started.
    """
    stored = stored_start(run, run.folder)
    if stored is None:  # nothing says which settings any state here was trained with
        for name in (MODEL_FILE, RESUME_FILE):
            (run.folder / name).unlink(missing_ok=True)
    inherited = []
    if run.cfg.RESUME and stored is None:
        elsewhere = Path(run.cfg.RESUME)
        stored = stored_start(run, elsewhere)
        inherited = [elsewhere / name for name in (MODEL_FILE, RESUME_FILE) if stored and (elsewhere / name).exists()]
        require(inherited or elsewhere.resolve() == run.folder.resolve(), f"{elsewhere} holds no run to resume.")
    elif not has_checkpoint(run.folder) and (trained := trained_elsewhere(run)):
        stored, inherited = _stored(trained), [trained / MODEL_FILE]

    start = Start(
        identity=run.identity,
        settings=run.settings,
        precision=run.method.precision(stored.precision if stored else run.cfg.PRECISION, pick_device(run.cfg)),
        started=stored.started if stored else datetime.datetime.now(datetime.timezone.utc),
    )
    records.write_start(run.folder, start)
    give_name(run)
    for path in inherited:
        write_atomically(run.folder / path.name, path.read_bytes())
    for leftover in (*run.folder.glob(".*.partial"), run.folder / records.ERROR_FILE):
        leftover.unlink(missing_ok=True)
    return start
