"""Carrying out runs in this process."""

import contextlib
import io
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TextIO

import msgspec

from a3b2 import records
from a3b2.config import flatten, require
from a3b2.data import check_files
from a3b2.engine import ClipTrainer, TrainerX, hardware
from a3b2.engine.checkpoint import MODEL_FILE, Origin, epoch_of, find_checkpoint, is_ours, read_header
from a3b2.errors import UserError
from a3b2.files import digest, write_atomically
from a3b2.locks import locked
from a3b2.records import Cost, Digests, Record, Start
from a3b2.runs import state
from a3b2.runs.environment import environment
from a3b2.runs.naming import column_of
from a3b2.runs.run import Run

_OUT_OF_MEMORY = (
    "Out of memory. Lower DATALOADER.TEST.BATCH_SIZE, which changes no result, or DATALOADER.TRAIN_X.BATCH_SIZE."
)

Announce = Callable[[Run, Start], None]  # called when work on a run begins


@dataclass(frozen=True)
class Outcome:
    status: Literal["done", "skipped", "failed"]
    detail: str  # the accuracy, or the cause of a failure


def attempt(run: Run, need_checkpoint: bool = False, announce: Announce | None = None) -> Outcome:
    """Like `execute`, for a sweep: a failure is reported, not raised."""
    try:
        record, fresh = execute(run, need_checkpoint, announce=announce)
    except (UserError, OSError) as error:
        return Outcome("failed", str(error))
    except Exception:
        return Outcome("failed", traceback.format_exc())
    return Outcome("done" if fresh else "skipped", f"{record.scores.accuracy:.2f}%" if record else "")


def execute(
    run: Run, need_checkpoint: bool = False, echo: bool = False, announce: Announce | None = None
) -> tuple[Record | None, bool]:
    """Finishes a run, from wherever it stopped. Returns its record, and whether any work was left."""

    def finished() -> Record | None:
        record = None if need_checkpoint and not state.has_checkpoint(run.folder) else state.finished_record(run)
        if record:
            state.give_name(run)
        return record

    if record := finished():
        return record, False
    with locked(run.folder / ".lease", f"working on {run.folder}"):
        if record := finished():
            return record, False
        start = state.claim(run)
        if announce:
            announce(run, start)
        try:
            with (
                (run.folder / state.LOG_FILE).open("a", buffering=1, encoding="utf-8") as log,
                contextlib.redirect_stdout(_Tee(log, sys.stdout) if echo else log),
            ):
                return _work(run, start), True
        except Exception as error:
            with contextlib.suppress(OSError):
                cause = str(error) if isinstance(error, UserError) else traceback.format_exc()
                (run.folder / records.ERROR_FILE).write_text(cause, encoding="utf-8")
            if hardware.is_out_of_memory(error):
                raise UserError(_OUT_OF_MEMORY) from None
            raise


def build_trainer(run: Run, precision: str = "") -> TrainerX:
    cfg = run.cfg.clone()
    cfg.OUTPUT_DIR = str(run.folder)
    if precision in hardware.DTYPES:
        cfg.PRECISION = precision
    cfg.freeze()
    print(f"** Config **\n{cfg}")
    trainer = run.method.load()(cfg)
    trainer.origin = Origin(run.identity, run.digest, run.settings["files"])
    if isinstance(trainer, ClipTrainer):
        trainer.as_shipped = run.row.shipped and not run.row.edited
    trainer.saved_config = run.config | flatten(run.cfg.MODEL.BACKBONE, "MODEL.BACKBONE.")  # local weights by path
    data = trainer.dm.dataset
    require(
        column_of(data.info, data.split_digest, data.official_split) == run.identity.column,
        f"{data.info.id} has changed since this sweep began. Give the command again.",
    )
    if data.info.own:  # the split may be one that we made, and the user's folder is never written to
        write_atomically(run.folder / "split.json", data.split.to_json())
    check_files(data.scored if run.evaluation or not run.learns else [*data.train_x, *data.scored])
    print(f"{trainer.num_classes} classes, such as {trainer.dm.task.prompts()[0]!r}")
    return trainer


def _work(run: Run, start: Start) -> Record | None:
    device = hardware.pick_device(run.cfg)
    print(f"Device: {hardware.describe(device)}. Precision: {start.precision}.")
    hardware.reset_peak_memory(device)
    trainer = build_trainer(run, start.precision)
    cached_before = trainer.clip.cached_images if isinstance(trainer, ClipTrainer) else 0
    training = run.digest
    earlier = state.training_cost(run)
    with contextlib.closing(trainer.monitor):
        if not run.evaluation:
            trainer.train()
            if run.cfg.TEST.NO_TEST:
                return None
            checkpoint = read_header(run.folder / MODEL_FILE).digest
        else:
            checkpoint = ""
            if run.learns:
                assert run.model is not None
                path = find_checkpoint(run.model)
                trainer.load_checkpoint(path)
                checkpoint = state.model_digest(run)
                if not is_ours(path):
                    _keep_imported(trainer, run, path)
                elif origin := read_header(path).origin:
                    training = origin.training
            trainer.test()
    test_seconds = time.perf_counter() - trainer.evaluator.started
    cached = trainer.clip.cached_images - cached_before if isinstance(trainer, ClipTrainer) else 0

    data = trainer.dm.dataset
    record = Record(
        **msgspec.structs.asdict(start),
        display_name=run.display_name,
        footnotes=run.footnotes + trainer.history.footnotes,
        template=trainer.dm.task.template,
        official_split=data.official_split,
        scores=trainer.evaluator.scores(run.cfg.TEST.SPLIT),
        digests=Digests(
            weights=trainer.backbone.weights_digest(),
            split=data.split_digest,
            shots="" if run.evaluation else digest([item.key for item in data.train_x]),
            scored=digest([item.key for item in data.scored]),
            checkpoint=checkpoint,
            training=training,
        ),
        cost=Cost(
            trainable=sum(tensor.numel() for tensor in trainer.trainable().values() if tensor.requires_grad),
            train_seconds=trainer.history.seconds,
            train_images=trainer.history.images,
            test_seconds=test_seconds,
            peak_memory=max(hardware.peak_memory(device), earlier.peak_memory if earlier else 0),
            cached_images=cached + (earlier.cached_images if earlier else 0),
            validation_labels=trainer.history.validation_labels,
        ),
        curves=trainer.history.curves,
        environment=environment(device),
        config=run.config,
    )
    records.write_record(run.folder, record, trainer.evaluator.predictions())
    return record


def _keep_imported(trainer: TrainerX, run: Run, path: Path) -> None:
    """Saves an authors' checkpoint as one of ours, which says how to rebuild its model, so that `predict` takes it."""
    tested = run.identity
    classes = "base" if tested.protocol == "base2new" else "all"
    trained = msgspec.structs.replace(tested, column=tested.source, is_target=False, classes=classes)
    trainer.origin = Origin(trained, run.digest, run.settings["files"])
    trainer.history.epochs = epoch_of(path) or 0
    trainer.save_checkpoint(run.folder / MODEL_FILE)


class _Tee(io.TextIOBase):
    def __init__(self, *streams: TextIO) -> None:
        self._streams = streams

    def write(self, text: str) -> int:
        for stream in self._streams:
            stream.write(text)
            stream.flush()
        return len(text)
