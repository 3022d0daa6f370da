"""What training reads from the device and writes to disk between steps."""

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from a3b2.engine import checkpoint, trainer
from a3b2.engine.monitor import Monitor, read_numbers


def test_figures_of_any_kind_are_read_exactly():
    values = [torch.tensor(0.1), 3, torch.tensor([0.1], dtype=torch.float64), torch.tensor(257), torch.tensor(2.5)]
    values += [torch.tensor(0.3, dtype=torch.bfloat16), torch.tensor(True)]
    assert read_numbers(values) == [float(value) for value in values]
    assert read_numbers([torch.ones(1, requires_grad=True) * 2]) == [2]


def test_a_report_reads_the_device_once_and_reaches_tensorboard(tmp_path, monkeypatch):
    reads = []
    for name in ("tolist", "item", "__float__"):
        read = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda tensor, read=read: reads.append(1) or read(tensor))
    monitor = Monitor(tmp_path)
    with monitor.training(0, 1, 10):
        for step in range(10):
            monitor.step({"loss": torch.tensor(2.0 * step), "ce": torch.tensor(1.0 * step)})
        monitor.report(0, 10, 0.5)
    monitor.close()
    assert len(reads) == 1
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    found = {tag: [(event.step, event.value) for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}
    assert found == {"train/loss": [(10, 9.0)], "train/ce": [(10, 4.5)], "train/lr": [(10, 0.5)]}


@pytest.mark.parametrize(("seconds", "written"), [(0, 3), (1e9, 0)])
def test_resume_files_are_spaced_out_but_numbered_checkpoints_are_not(lab, monkeypatch, seconds, written):
    monkeypatch.setattr(trainer, "resume_interval", lambda device: seconds)
    files = []
    monkeypatch.setattr(checkpoint, "write_resume", lambda path, state: files.append(state))
    folder, _ = lab.run("clip_adapter", settings={"OPTIM.MAX_EPOCH": 4, "TRAIN.CHECKPOINT_FREQ": 2})
    assert len(files) == written
    assert [path.name for path in sorted(folder.glob("model-*"))] == ["model-2.safetensors", "model-4.safetensors"]
