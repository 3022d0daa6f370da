"""`a3b2 inspect`, and the predictions of each image from Python."""

import html
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import a3b2
from a3b2.engine import unit
from a3b2.engine.checkpoint import MODEL_FILE
from a3b2.engine.evaluator import Evaluator
from a3b2.inspection import figures, report, summary
from a3b2.inspection.probing import Probe, Whereabouts
from a3b2.inspection.scored import read_scored
from a3b2.records import read_record
from tests.lab import REPO, SHIPPED, Lab, resolve
from tests.plugin import write_plugin
from tests.tiny import write_family
from tests.trees import write_image

NAMES = ("<script>alert(1)", "=1+1 $\\x$ 5%", "猫", "_dog")
FIGURES = ("confusion", "mistakes", "reliability", "tsne", "attention")


@pytest.fixture(scope="module")
def trained(tiny_clip, trees, tmp_path_factory):
    """A lab, and its folders of base and novel classes."""
    lab = Lab(tiny_clip, trees, tmp_path_factory.mktemp("inspected") / "output")
    return lab, *lab.run("maple")


@pytest.fixture
def drawn(monkeypatch):
    """The figures by name, in place of their files, which are slow to write."""
    kept = {}
    monkeypatch.setattr(report, "save", lambda figure, to, stem: kept.update({stem: figure}) or b"")
    return kept


def probe_of(lab, folder, **where):
    scored = read_scored(folder, lab.root, None, None)
    return scored, Probe(scored, Whereabouts(**where))


def assert_is_the_runs_model(scored, probe):
    with torch.no_grad():
        confidence, prediction = probe.model(torch.cat(list(probe._chunks(scored.items)))).float().softmax(1).max(1)
    assert prediction.tolist() == scored.predictions.prediction.tolist()
    np.testing.assert_allclose(confidence, scored.predictions.confidence, rtol=1e-4)


def test_the_page_of_own_images_keeps_their_names_as_text(lab, tmp_path):
    photos = tmp_path / "a&b <photos>"
    for label, name in enumerate(NAMES):
        for number in range(6):
            write_image(photos / name / f"{number}.png", label, number)
    (run,) = lab.run("clip_adapter", photos, protocol="fewshot")
    assert "--dataset" in lab.cli("inspect", run, status=1)
    lab.cli("inspect", lab.output, "--dataset", photos)

    page, frame = (run / "inspect/index.html").read_text(), a3b2.predictions_frame(run, dataset=photos)
    assert "<script" not in page and "<photos" not in page and not re.search(r'(src|href)="(?!data:)', page)
    assert all(html.escape(path) in page for path in frame.path[~frame.correct]) and not frame.correct.all()
    assert "font lacks some letters" in page and "The attention maps of CLIP-Adapter are zero-shot CLIP" in page
    assert {file.stem for file in (run / "inspect").glob("*.pdf")} == set(FIGURES)
    assert f"'{NAMES[1]}" in set(pd.read_csv(run / "inspect/predictions.csv")["class"])

    write_image(Path(frame.path[0]), 5, 99)
    assert "are not those that the run was scored on" in lab.cli("inspect", run, "--dataset", photos, status=1)


def test_each_prediction_has_its_own_image(trained):
    lab, base, novel = trained
    frame = a3b2.predictions_frame(base, root=lab.root)
    again = a3b2.load_run(base).predict(list(frame.path))
    assert list(again["class"]) == list(frame.predicted_class)
    np.testing.assert_allclose(again.probability, frame.confidence, rtol=1e-4)
    frame = a3b2.predictions_frame(novel, root=lab.root)
    assert [path.split("/")[-2] for path in frame.path] == list(frame["class"])
    assert frame.correct.sum() == read_record(novel).scores.correct


def test_a_changed_split_or_a_lost_image_is_refused(trained, tmp_path):
    lab, base, _ = trained
    folder = shutil.copytree(lab.root / "caltech-101", tmp_path / "caltech-101")
    frame = a3b2.predictions_frame(base, root=tmp_path)
    Path(frame.path[0]).unlink()
    with pytest.raises(a3b2.UserError, match=re.escape(frame.path[0])):
        a3b2.predictions_frame(base, root=tmp_path)
    (file,) = folder.glob("*.json")
    split = json.loads(file.read_text())
    split["test"][:2] = split["test"][1::-1]  # two images of one class, so the labels stay as they were
    file.write_text(json.dumps(split))
    with pytest.raises(a3b2.UserError, match="not those that the run was scored on"):
        a3b2.predictions_frame(base, root=tmp_path)


def test_a_novel_run_finds_its_model_and_shows_it_beside_clip(trained, tmp_path, drawn):
    lab, _, novel = trained
    scored, probe = probe_of(lab, novel)
    assert_is_the_runs_model(scored, probe)
    images = torch.cat(list(probe._chunks(scored.items)))
    np.testing.assert_allclose(probe.features(scored.items)[0], unit(probe.clip.encode_images(images)), atol=0.02)

    chosen = ("--classes", "Daisy,eagle", "--image", scored.items[0].impath, "--image", scored.items[-1].key)
    lab.cli("inspect", novel, "--to", tmp_path, *chosen)
    assert [axes.get_title() for axes in drawn["tsne"].axes] == ["Zero-shot CLIP", "MaPLe"]
    assert [text.get_text() for text in drawn["tsne"].legends[0].texts] == ["daisy", "eagle"]
    assert [axes.get_ylabel() for axes in drawn["attention"].axes[::2]] == ["Image", "Zero-shot CLIP", "MaPLe"]


def test_without_its_checkpoint_a_run_shows_the_rest_and_says_so(trained, tmp_path, drawn):
    lab, base, novel = trained
    moved = shutil.copytree(novel, tmp_path / "moved")
    assert "no t-SNE and no attention map" in a3b2.inspect_run(moved, root=lab.root).read_text()
    assert set(drawn) == set(FIGURES[:3])
    assert "--model-dir" in probe_of(lab, moved, backbone=lab.backbone)[1].lacking
    assert_is_the_runs_model(*probe_of(lab, moved, model_dir=base))
    with pytest.raises(a3b2.UserError, match="not the checkpoint that the run has scored"):
        probe_of(lab, moved, model_dir=REPO / "tests/format1" / MODEL_FILE)


def test_a_transfer_finds_its_source_and_tells_two_classes_of_one_name_apart(lab):
    *_, target = lab.run("tip_adapter", "imagenet_a", protocol="domaingen")
    scored, probe = probe_of(lab, target)
    assert_is_the_runs_model(scored, probe)
    assert probe.features(scored.items)[1] is None
    assert summary.distinct_names(scored.record.scores.classnames) == ["bee", "crane (1)", "old dog", "crane (3)"]


def test_an_authors_checkpoint_is_found_once_it_is_imported(lab, tmp_path):
    file = tmp_path / "model.pth.tar-5"
    torch.save({"state_dict": {"ctx": torch.linspace(-1, 1, 4 * 32).view(4, 32)}}, file)
    novel = ("DATASET.SUBSAMPLE_CLASSES", "new", "TRAINER.COOP.N_CTX", 4, "TRAINER.COOP.CTX_INIT", "")
    lab.train("--trainer", "coop", "--eval-only", "--model-dir", file, "--output-dir", lab.output, *novel)
    assert_is_the_runs_model(*probe_of(lab, lab.output))
    assert_is_the_runs_model(*probe_of(lab, lab.output, model_dir=file, backbone=lab.backbone))


def test_a_plugins_code_runs_only_when_it_is_given_and_unchanged(lab, tmp_path):
    plugin = write_plugin(tmp_path)
    (run,) = lab.run("mine", plugins=plugin, protocol="fewshot")
    assert "Give its --plugin again" in probe_of(lab, run)[1].lacking
    assert_is_the_runs_model(*probe_of(lab, run, plugin=plugin))
    write_plugin(tmp_path, ("self.frozen_text +", "self.frozen_text -"))
    assert "--allow-edited" in probe_of(lab, run, plugin=plugin)[1].lacking
    assert probe_of(lab, run, plugin=plugin, allow_edited=True)[1].model


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--classes", "aple"), "Did you mean 'apple'"),
        (("--image", "other.jpg"), "has not scored other.jpg"),
        (("--sample", 10**6), "between 0 and 10,000"),
        (("--device", "gpu7"), "gpu7"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(trained, options, message):
    lab, base, _ = trained
    assert message in lab.cli("inspect", base, *options, status=1)
    assert "holds several runs" in lab.cli("inspect", lab.output, status=1)
    assert not (base / "inspect").exists()


@given(st.integers(0, 1000), st.integers(2, 9), st.integers(1, 200))
def test_the_figures_numbers_are_the_records(seed, classes, images):
    generator, evaluator = torch.Generator().manual_seed(seed), Evaluator(list("abcdefghi"[:classes]))
    logits = torch.randn(images, classes, generator=generator) * 10 ** (seed % 3)
    evaluator.process(logits, torch.randint(classes, [images], generator=generator))
    predictions, scores = evaluator.predictions(), evaluator.scores()

    bins = summary.reliability_of(predictions)
    error = 100 * (bins.images * abs(bins.accuracy - bins.confidence)).sum() / images
    assert error == pytest.approx(scores.calibration_error, abs=1e-4)
    confusion, mistakes = summary.confusion_of(predictions), summary.mistakes_of(predictions)
    assert [confusion[label, label] for label in range(classes)] == scores.class_correct
    assert len(set(mistakes)) == images - scores.correct
    pairs = summary.confused_pairs(confusion)
    assert {(predictions.label[i], predictions.prediction[i]) for i in mistakes[: len(pairs)]} == set(pairs)


def test_a_matrix_has_true_classes_in_its_rows_and_stays_small():
    confusion = summary.Confusion({(0, 0): 3, (0, 1): 1, (1, 1): 2})
    cells = figures.named_confusion(confusion, [0, 1], "ab", [4, 2]).axes[0].collections[0].get_array()
    assert cells.tolist() == [[75, 25], [0, 100]]
    cells = figures.whole_confusion(confusion + summary.Confusion({(0, 49_999): 2}), 50_000).axes[0].images[0]
    assert cells.get_array().shape == (500, 500) and cells.get_array()[0, -1] == 25


@pytest.mark.slow
@pytest.mark.parametrize("method", SHIPPED)
def test_every_method(lab, method, drawn):
    protocol = resolve(method).request.protocol
    keeps_attention = resolve(method).method.load().takes_features()
    for folder in lab.run(method, protocol=protocol, settings={"OPTIM.LR": 0.02, "OPTIM.WARMUP_EPOCH": 0}):
        scored, probe = probe_of(lab, folder)
        assert_is_the_runs_model(scored, probe)
        assert (probe.attention(scored.items)[2] is None) == bool(keeps_attention)
    assert 'class="warning"' not in a3b2.inspect_run(folder, root=lab.root).read_text()
    assert set(drawn) == set(FIGURES) - ({"mistakes"} if scored.correct.all() else set())


@pytest.mark.slow
@pytest.mark.parametrize("family", ["resnet", "siglip", "convnext"])
def test_attention_maps_need_a_vision_transformer(lab, tmp_path, family, drawn):
    write_family(tmp_path / family, family)
    *_, novel = lab.run("zsclip", backbone=tmp_path / family)
    page = a3b2.inspect_run(novel, root=lab.root).read_text()
    assert "tsne" in drawn and ("attention" in drawn) == (family == "siglip") == ("no attention maps" not in page)


@pytest.mark.slow
def test_a_dassl_trainer_on_its_own_data_set(lab, drawn):
    checkout = REPO / "tests/dassl_repository"
    (run,) = lab.run("dassl_repository:CoOp", "Shapes", plugins=checkout, protocol="fewshot")
    assert "give that --plugin" in lab.cli("inspect", run, status=1)
    assert "gives only logits" in a3b2.inspect_run(run, root=lab.root, plugin=checkout).read_text()
    assert [axes.get_title() for axes in drawn["tsne"].axes] == ["Zero-shot CLIP"]
