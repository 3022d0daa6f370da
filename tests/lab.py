"""Using the product as people do, on the tiny CLIP and the tiny data."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import a3b2
from a3b2.data import find_dataset
from a3b2.data.manager import DataManager
from a3b2.engine import TrainerX
from a3b2.engine.checkpoint import MODEL_FILE, read_checkpoint
from a3b2.identity import Column
from a3b2.records import read_predictions, read_record
from a3b2.runs.configure import Request
from a3b2.runs.methods import find_methods
from a3b2.runs.run import describe
from a3b2.task import Task
from tests.command import invoke

REPO = Path(__file__).parent.parent
METHODS = [method.id for method in find_methods().methods]
SHIPPED = [method.id for method in find_methods().methods if method.shipped]
WITH_EPOCHS = [method.id for method in find_methods().methods if method.load().trains]
TRAINED = [method.id for method in find_methods().methods if method.id in WITH_EPOCHS and method.serves("base2new")]
ON_FEATURES = ["linear_probe", "tip_adapter", "tip_adapter_f", "taskres", "gda", "clap"]  # in the manual's order
CPU = torch.device("cpu")


def resolve(method, dataset="caltech101", protocol=None, trained_on=None, shots=16, settings=None, **more):
    """The run that a sweep would plan. No data is read. The protocol is base2new, if the method can serve it."""
    method = find_methods().find(method)
    protocol = protocol or ("base2new" if method.serves("base2new") else "fewshot")
    request = Request(
        method=method,
        protocol=protocol,
        dataset=find_dataset(dataset),
        source=Column(dataset=trained_on) if trained_on else None,
        classes="base" if protocol == "base2new" else "all",
        shots=shots,
        overrides=settings or {},
        **more,
    )
    return describe(request)


def every_step(method):
    """The settings with which a method takes its first step too."""
    return {"TRAINER.MMADAPTER.DROP_OVERFLOWS": False} if find_methods().find(method).id == "mma" else {}


def trainer_for(method, classnames, settings=None, dataset="caltech101", seen=True, protocol=None):
    """A method's own trainer for some class names, without images, in fp32 on the CPU unless told otherwise."""
    from a3b2.clip import find_backbone

    settings = {"PRECISION": "fp32", "DEVICE": "cpu", **every_step(method), **(settings or {})}
    run = resolve(method, dataset, protocol, settings=settings)
    info = find_dataset(dataset)
    task = Task(tuple(classnames), info.template, info.benchmark, seen)
    manager = DataManager(run.cfg, find_backbone(run.cfg.MODEL.BACKBONE.NAME), CPU, task)
    return run.method.load()(run.cfg, manager)


def step(trainer, images, labels):
    """One training step. The gradients that the optimiser was given stay on the parameters."""
    trainer.set_model_mode("train")
    figures = trainer.forward_backward({"img": images, "label": torch.as_tensor(labels)})
    return {name: float(value) for name, value in figures.items()}


def in_training(trainer):
    """The tensors that the first step must give a gradient. 2SFS's classifier waits for the second stage."""
    waiting = {"classifier"} if type(trainer).__name__ == "TwoStage" else set()
    return {name: tensor for name, tensor in trainer.model.named_parameters() if name not in waiting}


@torch.no_grad()
def logits_of(trainer, images):
    trainer.set_model_mode("eval")
    return trainer.model_inference(images.to(trainer.device)).cpu()


def randomise(trainer, std=0.1):
    generator = torch.Generator().manual_seed(0)
    tensors = trainer.trainable()
    noise = {name: std * torch.randn(t.shape, generator=generator).to(t.device) for name, t in tensors.items()}
    trainer.set_trainable({name: t.detach() + noise[name] for name, t in tensors.items()}, "noise")


def assert_equal_runs(first, second):
    """The same parameters and predictions, to the last bit."""
    assert read_record(first).digests == read_record(second).digests
    for ours, theirs in zip(read_predictions(first), read_predictions(second), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    if (first / MODEL_FILE).exists():
        torch.testing.assert_close(*(read_checkpoint(f / MODEL_FILE)[0] for f in (first, second)), rtol=0, atol=0)


def assert_equal_outputs(first, second):
    runs = [sorted(p.parent.relative_to(output) for p in output.rglob("result.json")) for output in (first, second)]
    assert runs[0] == runs[1] != []
    for run in runs[0]:
        assert_equal_runs(first / run, second / run)


def copy_checkout(to):
    """Without the data and the runs that a user may keep in it."""
    for folder in ("a3b2", "trainers", "datasets", "configs", "output_parser", "scripts", "results"):
        shutil.copytree(REPO / folder, to / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("train.py", "pyproject.toml", "requirements.txt", "README.md", "LICENSE"):
        shutil.copy(REPO / name, to)
    return to


class Lab:
    def __init__(self, backbone, root, output, settings=None):
        self.backbone, self.root, self.output, self.settings = backbone, root, output, settings or {}
        self.environment = {"DATA": str(root), "OUTPUT": str(output), "PYTHON": sys.executable}

    def elsewhere(self, name="other"):
        return Lab(self.backbone, self.root, self.output.with_name(name), self.settings)

    def run(self, methods="a3b2", datasets="caltech101", settings=None, **options):
        options = {"seeds": 1, "shots": 2, "backbone": self.backbone, "root": self.root, **options}
        return a3b2.run(
            methods,
            datasets,
            output=self.output,
            settings={"OPTIM.MAX_EPOCH": 2, **self.settings, **(settings or {})},
            **options,
        )

    def trainer(self, method, classnames=("cat", "sea_horse", "old grey wolf"), settings=None, **options):
        settings = {"MODEL.BACKBONE.NAME": str(self.backbone), **self.settings, **(settings or {})}
        return trainer_for(method, classnames, settings, **options)

    def cli(self, *arguments, status=0):
        result = invoke(*arguments, env=self.environment)
        assert result.exit_code == status, result.output
        return result.output

    def sweep(self, *arguments, status=0):
        common = ("--backbone", self.backbone, "--datasets", "caltech101", "--seeds", 1, "--shots", 2)
        return self.cli("run", *common, "OPTIM.MAX_EPOCH", 2, *arguments, status=status)

    def train(self, *arguments, status=0):
        common = (
            "--backbone",
            self.backbone,
            "--dataset-config-file",
            REPO / "configs/datasets/caltech101.yaml",
        )
        return self.cli("train", *common, *arguments, status=status)

    def commands(self, checkout, *commands):
        """What each `a3b2` command prints, when one process of a copied checkout is given them in turn."""
        script = (
            "import json, sys; from click.testing import CliRunner; from a3b2.cli import main\n"
            "results = [CliRunner().invoke(main, words, catch_exceptions=False) for words in json.loads(sys.argv[1])]\n"
            "print(json.dumps([result.output for result in results]))"
        )
        given = json.dumps([list(map(str, command)) for command in commands])
        return json.loads(self.process(sys.executable, "-B", "-c", script, given, cwd=checkout).splitlines()[-1])

    def process(self, *command, status=0, cwd=None, **environment):
        done = subprocess.run(
            list(map(str, command)),
            env={**os.environ, **self.environment, **environment},
            cwd=cwd or self.output.parent,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert done.returncode == status, done.stdout
        return done.stdout


@contextlib.contextmanager
def interrupted_at(epoch):
    """The run inside stops before this epoch. It leaves a resume file also on a GPU, which writes them less often."""

    def stop(trainer):
        if trainer.epoch == epoch:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("a3b2.engine.trainer.resume_interval", lambda device: 0)
        patch.setattr(TrainerX, "before_epoch", stop)
        yield


def replace_in(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))
