"""CUDA graphs: real ones where there is a GPU, and otherwise a stand-in that replays operators on the CPU."""

from contextlib import nullcontext

import pytest
import torch

from a3b2.engine import ClipTrainer
from a3b2.engine.checkpoint import MODEL_FILE, read_checkpoint
from a3b2.records import read_record
from benchmarks.operators import Operators
from tests.fake_gpu import graphs_on_the_cpu
from tests.lab import SHIPPED, WITH_EPOCHS, interrupted_at
from tests.plugin import write_plugin

GPU = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not GPU, reason="no GPU")
EVERY_CASE = [(method, precision) for method in WITH_EPOCHS for precision in ("bf16", "fp16")]
SOME_CASES = [("prograd", "fp16"), *((method, "fp32") for method in ("a3b2", "mma", "two_stage", "clip_lora", "clap"))]
GAIN = "self.options.GAIN * self.shift"
STATIC = ("    model_class = Shifted", "    model_class = Shifted\n    static_step = True")
COUNTER = [("import torch", "import itertools, torch\nSTEPS = itertools.count(1)"), (GAIN, "next(STEPS) * self.shift")]
NOISY = [  # torch's random numbers and a buffer, both of which a graph handles
    ("    def build(self):", "    def build(self):\n        self.norm = torch.nn.BatchNorm1d(self.clip.embed_dim)"),
    (f"self.frozen_text + {GAIN}", "torch.dropout(self.norm(self.frozen_text + self.shift), 0.5, self.training)"),
]


@pytest.fixture
def graphs():
    with nullcontext() if GPU else graphs_on_the_cpu():
        yield


@pytest.fixture
def steps(monkeypatch):
    """The trainer and the operators of each forward and backward pass."""
    seen, gradients = [], ClipTrainer._gradients

    def recorded(trainer, *inputs):
        with Operators() as operators:
            figures = gradients(trainer, *inputs)
        seen.append((trainer, operators.calls))
        return figures

    monkeypatch.setenv("A3B2_CACHE_GB", "0")
    monkeypatch.setattr(ClipTrainer, "_gradients", recorded)
    return seen


def train(lab, method, settings, **options):
    settings = {"DATALOADER.TRAIN_X.BATCH_SIZE": 2, **settings}
    return lab.run(method, settings=settings, protocol="fewshot", shots=1, **options)[0]


def log_of(folder):
    return (folder / "log.txt").read_text()


def assert_same_training(first, second):
    torch.testing.assert_close(*(read_checkpoint(f / MODEL_FILE)[0] for f in (first, second)), rtol=0, atol=1e-6)
    for name, curve in read_record(first).curves.items():
        assert curve == pytest.approx(read_record(second).curves[name], rel=1e-5), name


@pytest.mark.parametrize("method", WITH_EPOCHS)
def test_a_shipped_step_repeats_its_operators_shapes_and_constants(shallow_lab, steps, method):
    one_stage = {"TRAINER.TWOSTAGE.ALPHA": 1} if method == "two_stage" else {}  # each stage has its own graph
    train(shallow_lab, method, {"DEVICE": "cpu", **one_stage})
    (trainer, _), (_, second), *later = steps  # the first also makes what is made once
    if not vars(type(trainer)).get("static_step", trainer.as_shipped):
        assert "static_step" in vars(type(trainer)) or method not in SHIPPED
        pytest.skip("it is not given a graph")
    assert len(later) >= 2
    assert all(calls == second for _, calls in later)


def test_a_plug_in_with_a_counter_does_not_repeat_itself_and_is_not_taken_for_shipped(lab, steps, tmp_path):
    train(lab, "Shift", {"DEVICE": "cpu"}, plugins=[write_plugin(tmp_path, *COUNTER)])
    assert steps[1][1] != steps[2][1]
    assert not steps[0][0].as_shipped


@pytest.mark.usefixtures("graphs")
@pytest.mark.parametrize(("method", "precision"), EVERY_CASE if GPU else SOME_CASES)
def test_a_graph_trains_as_plain_steps_do(shallow_lab, method, precision):
    lab = shallow_lab
    settings = {"PRECISION": precision, "OPTIM.MAX_EPOCH": 7}  # the rate changes, and fp16 drops its first steps
    settings |= {"TRAINER.MMADAPTER.DROP_OVERFLOWS": True} if method == "mma" else {}
    graphed = train(lab, method, {**settings, "TRAIN.CUDA_GRAPH": True})
    plain = train(lab.elsewhere(), method, {**settings, "TRAIN.CUDA_GRAPH": False})
    assert "replayed from a CUDA graph" in log_of(graphed)
    assert "replayed" not in log_of(plain)
    assert graphed.relative_to(lab.output) == plain.relative_to(lab.elsewhere().output)
    assert_same_training(graphed, plain)


@pytest.mark.usefixtures("graphs")
@pytest.mark.parametrize("method", ["a3b2", "maple"] if GPU else ["coop"])
def test_a_graphed_run_resumes(shallow_lab, method):
    lab = shallow_lab
    settings = {"PRECISION": "fp16", "OPTIM.MAX_EPOCH": 7, "TRAIN.CHECKPOINT_FREQ": 1, "TRAIN.CUDA_GRAPH": True}

    with interrupted_at(5):
        train(lab, method, settings)
    resumed = train(lab, method, settings)
    assert "Resuming after epoch 5" in log_of(resumed)
    assert_same_training(resumed, train(lab.elsewhere(), method, {**settings, "TRAIN.CUDA_GRAPH": False}))


@pytest.mark.usefixtures("graphs")
@pytest.mark.filterwarnings("ignore:Shift trains without")
@pytest.mark.parametrize(
    ("edits", "line"),
    [
        (COUNTER, "does not say static_step = True"),
        ([STATIC, *COUNTER], "a replay gives other gradients"),
        pytest.param([STATIC, (GAIN, "float(self.shift.sum() + 1) * self.shift")], "reads a value", marks=needs_gpu),
        pytest.param([STATIC, (GAIN, "torch.ones(1).cuda() * self.shift")], "reads a value", marks=needs_gpu),
    ],
)
def test_a_plug_in_that_is_not_static_is_never_graphed(lab, tmp_path, edits, line):
    folder = train(lab, "Shift", {"TRAIN.CUDA_GRAPH": True}, plugins=[write_plugin(tmp_path, *edits)])
    assert line in log_of(folder)
    assert "replayed" not in log_of(folder)


@pytest.mark.usefixtures("graphs")
def test_the_check_at_capture_changes_neither_buffers_nor_random_numbers(lab, tmp_path):
    plugins = [write_plugin(tmp_path, STATIC, *NOISY)]
    graphed = train(lab, "Shift", {"TRAIN.CUDA_GRAPH": True}, plugins=plugins)
    assert "replayed" in log_of(graphed)
    assert_same_training(graphed, train(lab.elsewhere(), "Shift", {"TRAIN.CUDA_GRAPH": False}, plugins=plugins))
