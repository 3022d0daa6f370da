"""Reads the output trees of CoOp and its descendants, which hold nothing but logs."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from a3b2.errors import UserError
from a3b2.files import digest
from a3b2.output_parser.names import BASELINES
from a3b2.output_parser.reading.run import NO_DIGESTS, Run, join_tags, without_tags
from a3b2.records import Identity

LOG_NAME = re.compile(r"log\.txt(-[\d-]+)?")  # a rerun's log has a time stamp, so the newest sorts last
TRAINING_END = re.compile(r"Finish(?:ed)? training[ \t]*$", re.MULTILINE)
TEST_START = re.compile(r"=> result[ \t]*$", re.MULTILINE)
FROM_LOG = "Read from Dassl logs, whose accuracies are rounded."

_DATASET, _TRAINER = r"(?P<dataset>[^/]+)", r"(?P<trainer>[^/]+)"
_CONFIG_SHOTS = r"(?P<config>[^/]+)_(?P<shots>-?\d{1,9})shots(?:/(?P<extra>[^/]+))?"
_SEED = r"seed(?P<seed>-?\d{1,18})"
LAYOUTS = [
    re.compile(f"/{layout}$")
    for layout in (
        rf"(?P<stage>train_base|test_base|test_new|few_shot)/{_DATASET}/shots_(?P<shots>-?\d{{1,9}})"
        rf"(?:_(?P<extra>[^/]+))?/{_TRAINER}(?:/(?P<config>.+))?/{_SEED}",
        rf"(?P<stage>evaluation)/{_TRAINER}/{_CONFIG_SHOTS}/{_DATASET}/{_SEED}",
        rf"{_DATASET}/{_TRAINER}/{_CONFIG_SHOTS}/{_SEED}",
        rf"(?P<trainer>ZeroshotCLIP2?)/(?P<config>[^/]+)/{_DATASET}",
    )
]
METHOD_IDS = {
    **{method: method for method in BASELINES},
    "a3b2": "a3b2",
    "zeroshotclip": "zsclip",
    "zeroshotclip2": "zsclip_ensemble",
    "multimodaladapter": "mma",
}
BACKBONES = {"vit_b16": "ViT-B/16", "vit_b32": "ViT-B/32", "rn50": "RN50", "rn101": "RN101"}


class Log(NamedTuple):
    path: Path
    text: str

    def percentage(self, keyword: str, after: re.Pattern[str]) -> float | None:
        """The last `* keyword: 12.3%` that follows the line `after`."""
        start = after.search(self.text)
        if not start:
            return None
        line = re.compile(rf"\* {re.escape(keyword)}: (\d{{1,3}}(?:\.\d+)?(?:[eE][+-]?\d{{1,2}})?)%")
        found = line.findall(self.text, start.start())
        return float(found[-1]) if found else None

    def value(self, pattern: str) -> str:
        """The first group of the first match, such as an entry of the printed arguments or config."""
        found = re.search(pattern, self.text)
        return found[1].strip() if found else ""


def logs_newest_first(folder: Path, files: Iterable[str]) -> list[Log]:
    paths = [folder / name for name in sorted(files, reverse=True) if LOG_NAME.fullmatch(name)]
    return [Log(path, path.read_text(encoding="utf-8", errors="replace")) for path in paths]


def read_logged_run(folder: Path, files: Iterable[str]) -> Run:
    """The run in a folder of logs. The newest log that reached a result counts."""
    place = _match_layout(folder.absolute().as_posix())
    if not place:
        raise UserError(f"{folder} holds a log, but its path names no method, data set, shots and seed.")
    logs = logs_newest_first(folder, files)
    for log in logs:
        run = _run_of(log, place)
        if run.done:
            if log is logs[0]:
                return run
            note = f"The rerun {logs[0].path} has no result, so {log.path.name} was read."
            return msgspec.structs.replace(run, footnotes=(*run.footnotes, note))
    return _run_of(logs[0], place)


def with_transfer_sources(runs: list[Run]) -> list[Run]:
    """CoOp keeps the source run of a transfer among the few-shot runs. It belongs to both protocols."""

    def model(run: Run) -> tuple[object, ...]:
        of = run.identity
        return of.method, of.backbone, without_tags(of.variant, "source"), of.trained_on, of.shots

    variants = {model(run): run.identity.variant for run in runs if run.identity.protocol == "transfer"}
    sources = [run for run in runs if run.identity.protocol == "fewshot" and model(run) in variants]
    return runs + [run.renamed(protocol="transfer", variant=variants[model(run)]) for run in sources]


def _match_layout(path: str) -> dict[str, str]:
    for layout in LAYOUTS:
        if found := layout.search(path):
            return {"stage": "", "config": "", "extra": "", "shots": "0", "seed": "0"} | {
                key: value for key, value in found.groupdict().items() if value
            }
    return {}


def _run_of(log: Log, place: dict[str, str]) -> Run:
    identity = _identity(log, place)
    zero_shot = place["trainer"].startswith("ZeroshotCLIP")
    only_tested = (
        place["stage"] in ("test_base", "test_new", "evaluation") or zero_shot or "eval_only: True" in log.text
    )
    # A training log may hold validation results from before a crash; those are not its score.
    after = TEST_START if only_tested else TRAINING_END
    accuracy = log.percentage("accuracy", after)
    if accuracy is None or accuracy > 100:
        state = "failed" if accuracy is None else "damaged"
        return Run(identity=identity, folder=log.path.parent, name=place["trainer"], state=state)
    # Folder names omit most settings, so the printed ones tell seeds of different experiments apart.
    settings = [log.value(rf"\n{section}:\n((?:  .*\n)*)") for section in ("OPTIM", "TRAINER")]
    return Run(
        identity=identity,
        folder=log.path.parent,
        name=place["trainer"],
        accuracy=accuracy,
        macro_f1=log.percentage("macro_f1", after),
        zero_shot=zero_shot,
        footnotes=(FROM_LOG,),
        digests=msgspec.structs.replace(NO_DIGESTS, training=digest(settings)),
    )


def _identity(log: Log, place: dict[str, str]) -> Identity:
    stage, dataset = place["stage"], place["dataset"]
    task: dict[str, Any] = {"protocol": "fewshot", "classes": "all", "trained_on": dataset}
    if stage in ("train_base", "test_base", "test_new"):
        # MMRL files its transfer runs under base2new.
        if log.value(r"\nTASK: (.*)") == "CD" or "cross_datasets" in place["config"]:
            task["protocol"] = "transfer"
        else:
            task |= {"protocol": "base2new", "classes": stage.partition("_")[2]}
    if stage == "evaluation" or (stage == "test_new" and task["protocol"] == "transfer"):
        model = _match_layout("/" + log.value(r"model_dir: (.*)")[-1000:].rstrip("/"))
        task |= {"protocol": "transfer", "trained_on": model.get("dataset", "imagenet")}
    recipe = "/".join(part for part in (place["config"], place["extra"]) if part)
    named_backbone = next((name for stem, name in BACKBONES.items() if stem in recipe), "unknown backbone")
    on_validation = log.text.rfind("on the *val* set") > log.text.rfind("on the *test* set")
    source = task["trained_on"] if task["protocol"] == "transfer" else "imagenet"
    return Identity(
        method=METHOD_IDS.get(place["trainer"].lower(), place["trainer"]),
        backbone=log.value(r"  BACKBONE:\n    NAME: (.*)") or named_backbone,
        recipe=recipe,
        variant=join_tags(
            f"recipe={recipe or 'unnamed'}",
            "split=val" if on_validation else "",
            f"source={source}" if source != "imagenet" else "",
        ),
        dataset=dataset,
        shots=int(place["shots"]),
        seed=int(place["seed"]),
        **task,
    )
