"""What a run's folder already holds, and whether it can be trusted."""

from pathlib import Path

from a3b2 import records
from a3b2.config import require
from a3b2.engine.checkpoint import MODEL_FILE, RESUME_FILE, find_checkpoint, is_ours, read_checkpoint, read_header
from a3b2.engine.hardware import pick_device, pick_precision
from a3b2.errors import UserError, some
from a3b2.files import file_digest, write_atomically
from a3b2.records import RESULT_FILE, START_FILE, DamagedFile, Record, Start
from a3b2.runs.run import Run
from a3b2.runs.settings import differences

LOG_FILE = "log.txt"


def stored_start(run: Run, folder: Path) -> Start | None:
    """Refuses a folder that was made for other settings."""
    for name, read in ((START_FILE, records.read_start), (RESULT_FILE, records.read_record)):
        if (folder / name).exists():
            try:
                stored = read(folder)
            except DamagedFile:
                continue
            changed = differences(
                {**stored.settings, "SEED": stored.identity.seed},
                {**run.settings, "SEED": run.cfg.SEED},
                run.defaults,
            )
            if changed:
                raise UserError(
                    f"{folder} holds a run with other settings: {some(changed, 10)}. Choose another folder."
                )
            return stored
    others = [name for name in (LOG_FILE, MODEL_FILE, RESUME_FILE, RESULT_FILE) if (folder / name).exists()]
    if others and not (folder / START_FILE).exists():
        raise UserError(f"{folder} holds a {others[0]} that is not from this run. Choose another folder.")
    return None


def finished_record(run: Run) -> Record | None:
    """The run's record, if it is whole and describes the checkpoint that is there now."""
    if not (run.folder / RESULT_FILE).exists():
        return None
    stored_start(run, run.folder)
    try:
        record = records.read_record(run.folder)
        records.read_predictions(run.folder)
        if run.evaluation:
            return record if not run.trains or record.digests.checkpoint == model_digest(run) else None
        # Weights may have been deleted to save space. That loses no result.
        model = run.folder / MODEL_FILE
        return record if not model.exists() or read_header(model).digest == record.digests.checkpoint else None
    except (UserError, FileNotFoundError):
        return None


def model_digest(run: Run) -> str:
    """Of the checkpoint that an evaluation scores."""
    assert run.model is not None
    if (run.model / START_FILE).exists() and not (run.model / MODEL_FILE).exists():
        return records.read_record(run.model).digests.checkpoint
    path = find_checkpoint(run.model)
    return read_header(path).digest if is_ours(path) else file_digest(path)


def has_checkpoint(run: Run) -> bool:
    try:
        read_checkpoint(run.folder / MODEL_FILE)
    except (DamagedFile, FileNotFoundError):
        return False
    return True


def claim(run: Run) -> Start:
    """Marks the folder as this run's. Its precision stays what it was when the run first started."""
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

    device = pick_device(run.cfg)
    if run.method.foreign:
        precision = "fp32" if device.type == "cpu" else "the trainer's own"
    else:
        precision = stored.precision if stored else pick_precision(run.cfg.PRECISION, device)
    start = Start(identity=run.identity, settings=run.settings, precision=precision)
    records.write_start(run.folder, start)
    for path in inherited:
        write_atomically(run.folder / path.name, path.read_bytes())
    for leftover in (*run.folder.glob(".*.partial"), run.folder / records.ERROR_FILE):
        leftover.unlink(missing_ok=True)
    return start
