"""Files Dassl's logs as runs: by what each log says, and an evaluation with the run that trained its model."""

import datetime
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from msgspec.structs import replace

from a3b2 import papers
from a3b2.errors import UserError
from a3b2.identity import Column, Identity, Row
from a3b2.output_parser.names import METHOD_IDS, dataset_id, grouped, plain
from a3b2.output_parser.reading import log_paths
from a3b2.output_parser.reading.dassl_logs import TEST_START, TRAINING_END, Log, logs_newest_first, settings_digests
from a3b2.output_parser.reading.log_paths import Experiment, Layout, read_layout
from a3b2.output_parser.reading.run import NO_DIGESTS, Run
from a3b2.records import Labels

FROM_LOG = "Read from Dassl logs, whose accuracies are rounded."
SEVERAL_RESULTS = "Some logs end with several results, and the last was read."
BACKBONES = {"vit_b16": "ViT-B/16", "vit_b32": "ViT-B/32", "rn50": "RN50", "rn101": "RN101"}
_STAGE_CLASSES = {"train_base": "base", "test_base": "base", "test_new": "new"}


@dataclass
class Logged:
    """A run as its own log has it. Its row is named once all logs are read."""

    run: Run
    experiment: Experiment
    output_dir: str  # as it was given to train.py, which is how an evaluation names it
    model_dir: str
    settings: str


def read_logs(folder: Path, files: Iterable[str], labels: Labels, root: Path) -> list[Logged]:
    """Of the logs of one run, the newest that reached a result counts. An evaluation may share the folder."""
    layout = read_layout(folder.absolute().as_posix())
    below_root = folder.parts[len(root.parts) :]
    attempts = defaultdict(list)
    for log in logs_newest_first(folder, files):
        if logged := _read_log(log, layout, below_root, labels):
            attempts[logged.run.identity].append((log.path, logged))
    if not attempts:
        raise UserError(f"{folder} holds a log, but neither it nor its path names a trainer and a data set.")
    found = []
    for (newest, crashed), *older in attempts.values():
        path, logged = next((pair for pair in [(newest, crashed), *older] if pair[1].run.done), (newest, crashed))
        if path != newest:
            note = f"The rerun {newest} has no result, so {path.name} was read."
            logged.run = replace(logged.run, footnotes=(*logged.run.footnotes, note))
        found.append(logged)
    return found


def logged_runs(logs: Sequence[Logged]) -> list[Run]:
    _join_evaluations(logs)
    _digest_settings(logs)
    runs = [
        logged.run.with_identity(row=replace(logged.run.identity.row, recipe=name or "unnamed"))
        for logged, name in zip(logs, _names(logs), strict=True)
    ]
    # CoOp keeps the source run of a transfer among the few-shot runs. It belongs to both protocols.
    transfers = {_trained(run) for run in runs if run.identity.protocol == "transfer"}
    sources = [run for run in runs if run.identity.protocol == "fewshot" and _trained(run) in transfers]
    return runs + [run.with_identity(protocol="transfer") for run in sources]


def _trained(run: Run) -> tuple[object, ...]:
    return run.identity.row, run.identity.source, run.identity.shots


def _read_log(log: Log, layout: Layout, below_root: Sequence[str], labels: Labels) -> Logged | None:
    trainer = log.setting("TRAINER.NAME") or log.message("Loading trainer: (.+)") or layout.trainer
    dataset = log.setting("DATASET.NAME") or log.message("Loading dataset: (.+)") or layout.dataset
    if not trainer or not dataset:
        return None
    zero_shot = trainer.startswith("ZeroshotCLIP")
    model_dir = _normal(log.argument("model_dir"))
    if eval_only := log.argument("eval_only"):
        only_scored = eval_only == "True"
    else:
        only_scored = layout.stage in ("test_base", "test_new", "evaluation") or "epoch [" not in log.text
    # A training log may hold validation results from before a crash; those are not its score.
    after = TEST_START if only_scored or zero_shot else TRAINING_END
    results = log.percentages("accuracy", after)
    task = _task(log, layout, dataset, model_dir if only_scored else None, zero_shot)

    spellings = _spellings(dataset, log.argument("dataset_config_file"))
    if plain(layout.trainer) == plain(trainer) and plain(layout.dataset) in map(plain, spellings):
        experiment = log_paths.in_layout(layout)
    else:
        facts = task["classes"], task["shots"], task["seed"]
        experiment = log_paths.in_any_layout(below_root, trainer, spellings, *facts)
    named_backbone = next((name for stem, name in BACKBONES.items() if stem in experiment.name), "unknown backbone")
    untrained = eval_only == "True" and log.argument("model_dir") == "" and not zero_shot
    row = Row(
        method=METHOD_IDS.get(trainer.lower(), trainer),
        shipped=trainer.lower() in METHOD_IDS,
        recipe="",
        other_recipe=True,
        departures=(("model", "untrained"),) if untrained else (),
        backbone=log.setting("MODEL.BACKBONE.NAME")
        or log.message(r"Loading CLIP \(backbone: (.+)\)")
        or named_backbone,
    )
    on_validation = log.split_of(results[-1] if results else None) == "val"
    run = Run(
        identity=Identity(row=row, split="val" if on_validation else "test", **task),
        folder=log.path.parent,
        started=datetime.datetime.fromtimestamp(log.path.stat().st_mtime, datetime.timezone.utc),
        labels=labels,
        display_name=trainer,
        state="failed" if not results else "damaged" if float(results[-1][1]) > 100 else "done",
        from_log=True,
        zero_shot=zero_shot,
    )
    if run.done:
        run = replace(
            run,
            accuracy=float(results[-1][1]),
            macro_f1=log.percentage("macro_f1", after),
            footnotes=(FROM_LOG, *([SEVERAL_RESULTS] if len({result[1] for result in results}) > 1 else [])),
        )
    output_dir = "" if only_scored else _normal(log.setting("OUTPUT_DIR") or log.argument("output_dir"))
    return Logged(run, experiment, output_dir, model_dir if only_scored else "", log.settings())


def _normal(path: str | None) -> str:
    return posixpath.normpath(path[-1000:].replace("\\", "/")) if path else ""


@cache
def _spellings(dataset: str, config_file: str | None) -> set[str]:
    """How a path may name the data set. `dtd_noisy.yaml` says more than that, so it is not among them."""
    known = dataset_id(dataset)
    file = PurePosixPath(_normal(config_file)).stem
    says_more = plain(known) in plain(file) and plain(known) != plain(file)
    return {dataset, known, papers.DATASETS.get(known, known), *([file] if file and not says_more else [])}


def _number(*candidates: str | None) -> int:
    """The first that is given. Dassl's default, -1, means that the script gave none."""
    return next((int(text) for text in candidates if text and re.fullmatch(r"[0-9]{1,18}", text)), -1)


def _task(log: Log, layout: Layout, name: str, model_dir: str | None, zero_shot: bool) -> dict[str, Any]:
    """The fields of an identity that say what was trained and scored. `model_dir` is None for a training run."""
    # MMRL files its transfer runs under base2new.
    transfer = log.setting("TASK") == "CD" or (layout.stage in _STAGE_CLASSES and "cross_datasets" in layout.config)
    classes = log.setting("DATASET.SUBSAMPLE_CLASSES") or log.message("SUBSAMPLE (BASE|NEW) CLASSES").lower()
    if classes not in ("all", "base", "new"):
        classes = "all" if transfer else _STAGE_CLASSES.get(layout.stage, "all")
    source = dataset = dataset_id(name)
    stated_shots = log.setting("DATASET.NUM_SHOTS")
    if model_dir is None:
        shots = _number(stated_shots or layout.shots)
    else:  # CoOp's scripts give the evaluation of a transfer neither its source nor its shots
        model = read_layout(f"/{model_dir}")
        shots = _number(stated_shots, model.shots, layout.shots)
        transfer |= layout.stage == "evaluation" or dataset in papers.IMAGENET_VARIANTS
        named = (
            dataset
            if model.dataset in _spellings(name, log.argument("dataset_config_file"))
            else dataset_id(model.dataset)
        )
        source = named if named in (*papers.DATASETS, dataset) else log_paths.benchmark_in(model_dir) or named
        if not source or (classes != "all" and source not in papers.DATASETS):
            source = papers.DEFAULT_SOURCE if transfer and classes == "all" else dataset
    seed = _number(log.setting("SEED") or log.argument("seed"), layout.seed)
    return {
        **_transfer(classes, Column(dataset=source), Column(dataset=dataset), transfer),
        "classes": classes,
        "shots": max(shots, 0) if zero_shot else shots,
        "seed": max(seed, 0) if zero_shot else seed,
    }


def _transfer(classes: str, source: Column, column: Column, declared: bool) -> dict[str, Any]:
    protocol = "base2new" if classes != "all" else "transfer" if declared or source != column else "fewshot"
    return {"protocol": protocol, "source": source, "column": column, "is_target": source != column}


def _join_evaluations(logs: Sequence[Logged]) -> None:
    """An evaluation takes its source, shots, seed and experiment from the log that trained its model."""
    trainings = defaultdict(list)
    for logged in logs:
        if logged.output_dir:
            trainings[logged.output_dir].append(logged)
    pairs = [
        (logged, max(found, key=lambda other: len(os.path.commonprefix([other.run.folder, logged.run.folder]))))
        for logged in logs
        if (found := trainings.get(logged.model_dir))
    ]

    def test_of(logged: Logged, training: Logged) -> tuple[object, ...]:
        of = logged.run.identity
        return of.row, training.experiment, training.run.identity.column, of.column, of.classes, of.split

    # One model may be scored in several ways, such as at two epochs. Then each evaluation keeps its own name.
    ways = defaultdict(set)
    for logged, training in pairs:
        ways[test_of(logged, training)].add(logged.experiment.name)
        if training.run.done:
            ways[test_of(training, training)].add(training.experiment.name)
    for logged, training in pairs:
        of, model = logged.run.identity, training.run.identity
        if len(ways[test_of(logged, training)]) == 1:
            logged.experiment = training.experiment
        usual = model.classes == ("all" if of.classes == "all" else "base")
        logged.run = logged.run.with_identity(
            row=of.row if usual else replace(of.row, departures=(("trained", model.classes),)),
            shots=model.shots,
            seed=of.seed if model.seed < 0 else model.seed,
            **_transfer(of.classes, model.column, of.column, of.protocol == "transfer" and not of.is_target),
        )


def _digest_settings(logs: Sequence[Logged]) -> None:
    """Folder names omit most settings, so the printed ones tell the seeds of different experiments apart."""
    done = (logged for logged in logs if logged.run.done)
    for seeds in grouped(done, lambda logged: (replace(logged.run.identity, seed=0), logged.experiment.name)).values():
        digests = settings_digests({logged.settings for logged in seeds}, seeds[0].run.display_name)
        for logged in seeds:
            logged.run = replace(logged.run, digests=replace(NO_DIGESTS, training=digests[logged.settings]))


def _names(logs: Sequence[Logged]) -> list[str]:
    """Trees that hold one experiment each are merged, unless they disagree on the result of some run."""
    results = defaultdict(list)
    trees = defaultdict(set)
    for logged in logs:
        name, tree = logged.experiment
        trees[logged.run.identity.row, name].add(tree)
        if logged.run.done:
            results[logged.run.identity, name].append((tree, (logged.run.accuracy, logged.run.digests.training)))
    shared = {
        (identity.row, name): posixpath.commonpath(f"/{tree}" for tree in trees[identity.row, name])
        for (identity, name), found in results.items()
        if all(len(set(values)) > 1 for values in zip(*found, strict=True))
    }
    names = []
    for logged in logs:
        name, tree = logged.experiment
        if above := shared.get((logged.run.identity.row, name)):
            name = posixpath.normpath(f"{posixpath.relpath(f'/{tree}', above)}/{name}").removeprefix(".")
        names.append(name)
    return names
