"""The `fit` hook, and the six methods on frozen features, on the tiny CLIP."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import a3b2
from a3b2.data import load_dataset
from a3b2.data.batches import encode
from a3b2.engine import Labelled, Shots, unit
from a3b2.engine.checkpoint import MODEL_FILE, read_checkpoint
from a3b2.errors import UserError
from a3b2.records import RESULT_FILE, read_predictions, read_record
from a3b2.runs.methods import find_methods
from a3b2.task import Task
from tests.lab import ON_FEATURES, REPO, assert_equal_runs, interrupted_at, resolve
from tests.tiny import write_family

PROTOTYPES = """
import torch
from torch import nn
from a3b2.engine import TRAINER_REGISTRY, Classifier, ClipTrainer

class Model(Classifier):
    per_class = ("prototypes",)

    def build(self):
        self.prototypes = nn.Buffer(torch.zeros_like(self.frozen_text))
        self.count = nn.Buffer(torch.tensor(0))

    def fit(self, shots):
        self.prototypes = shots.class_means(shots.features)
        self.count += len(shots.labels)

    def text_features(self):
        return self.prototypes

@TRAINER_REGISTRY.register()
class Prototypes(ClipTrainer):
    model_class = Model
    trains = False
"""


@pytest.fixture
def lab(lab, three_blocks):
    """These methods use only the towers' features."""
    lab.backbone = three_blocks
    return lab


def plugin(folder, *edits):
    text = PROTOTYPES
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    (folder / "prototypes.py").write_text(text)
    return folder / "prototypes.py"


def clusters(counts, views=1, width=24, seed=0, spread=0.3):
    """Seeded features around one centre for each class."""
    centres = torch.randn(len(counts), width, generator=torch.Generator().manual_seed(0))
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    noise = torch.randn(views, len(labels), width, generator=torch.Generator().manual_seed(seed + 1))
    return centres[labels] + spread * noise, labels


def held_out(counts, **options):
    features, labels = clusters(counts, seed=1, **options)
    return Labelled(features[0], labels)


def few_views(method):
    node = find_methods().find(method).node
    return {f"TRAINER.{node}.VIEWS": 2} if method not in ("linear_probe", "taskres") else {}


class TestTheHook:
    def test_it_gets_every_shot_and_its_state_is_saved_and_loaded(self, lab, tmp_path):
        file, batch = plugin(tmp_path), {"DATALOADER.TRAIN_X.BATCH_SIZE": 4}
        (folder,) = lab.run("prototypes", "dtd", batch, protocol="fewshot", shots=3, plugins=file)
        assert read_checkpoint(folder / MODEL_FILE)[0]["count"] == 18
        assert "+MAX_EPOCH" not in folder.parent.name  # it has no epochs, so their settings make no variant

        images = [item.impath for item in load_dataset(self.config_of(lab, "dtd")).scored]
        predicted = a3b2.load_run(folder, plugin=file).probabilities(images).argmax(1)
        assert predicted.tolist() == read_predictions(folder).prediction.tolist()

    @staticmethod
    def config_of(lab, dataset, method="zsclip", **settings):
        settings = {"MODEL.BACKBONE.NAME": str(lab.backbone), "DEVICE": "cpu", **settings}
        return resolve(method, dataset, "fewshot", shots=3, settings=settings, root=lab.root).cfg

    def test_views_are_the_crops_of_trainings_epochs(self, lab):
        cfg = self.config_of(lab, "dtd", "clip_adapter", **{"DATALOADER.TRAIN_X.BATCH_SIZE": 4})
        trainer = find_methods().find("clip_adapter").load()(cfg)
        views = encode(trainer.dm.dataset.train_x, cfg, trainer.clip, 2)
        assert views.shape == (2, 18, 24)
        assert not torch.equal(*views)
        for epoch, view in enumerate(views):
            trainer.dm.set_epoch(epoch)
            for batch in trainer.train_loader_x:
                assert torch.equal(trainer.clip.image_features(batch["img"]), view[batch["index"]])

    @pytest.mark.parametrize(
        ("method", "drop", "seen"), [("zsclip", True, 18), ("coop", True, 16), ("coop", False, 18)]
    )
    def test_only_training_drops_a_short_batch(self, lab, method, drop, seen):
        cfg = self.config_of(lab, "dtd", method)
        cfg.DATALOADER.TRAIN_X.update(BATCH_SIZE=4, DROP_LAST=drop)
        assert sum(len(batch["label"]) for batch in find_methods().find(method).load()(cfg).train_loader_x) == seen

    @pytest.mark.parametrize(
        ("edit", "reason"),
        [
            (("= False", "= False\n    def before_epoch(self): ..."), "before_epoch would never run"),
            (("= False", "= False\n    def fit(self, shots): ..."), "Move it to the trainer's model_class"),
            (("self.count += len(shots.labels)", "self.means = self.prototypes"), "fit() set means"),
            (("nn.Buffer(torch.tensor(0))", "torch.tensor(0)"), "fit() set count"),
            (("nn.Buffer(torch.tensor(0))", "nn.Parameter(torch.tensor(0), False)"), "fit() set count"),
            (("self.count += len(shots.labels)", "self.late = nn.Buffer(shots.labels)"), "fit() set late"),
            (("self.count += len(shots.labels)", "self.count = shots.labels"), "let build() make it 0"),
            (('("prototypes",)', '("protos",)'), "per_class names protos"),
            (("zeros_like(self.frozen_text)", "zeros_like(self.frozen_text).T"), "with a row for each class"),
        ],
    )  # fmt: skip
    def test_what_would_be_lost_is_refused(self, lab, tmp_path, edit, reason):
        options = ("--plugin", plugin(tmp_path, edit), "--methods", "prototypes", "--protocol", "fewshot")
        assert reason in lab.sweep(*options, status=1)
        assert not list(lab.output.rglob(RESULT_FILE))

    @pytest.mark.parametrize("frozen_images", [True, False])
    @pytest.mark.parametrize(
        ("made", "change", "used"),
        [
            ("pass", "self.frozen_text = -self.frozen_text", "self.frozen_text"),
            ("self.best = {'alpha': 0}", "self.best['alpha'] = 1", "self.best['alpha'] * self.frozen_text"),
            ("self.best = torch.zeros(1).numpy()", "self.best[0] = 1", "self.best.item() * self.frozen_text"),
            ("self.best = [0]", "self.best[0] = 1", "self.best[0] * self.frozen_text"),
        ],
    )
    def test_what_would_be_lost_inside_an_attribute_is_refused(self, lab, tmp_path, made, change, used, frozen_images):
        edits = (
            ("self.count = nn.Buffer(torch.tensor(0))", made),
            ("self.count += len(shots.labels)", change),
            ("return self.prototypes", f"return self.prototypes + {used}"),
            ("= False", f"= False\n    frozen_images = {frozen_images}"),
        )
        with pytest.raises(UserError, match="changed something that is not saved"):
            lab.run("prototypes", protocol="fewshot", plugins=plugin(tmp_path, *edits))
        assert not list(lab.output.rglob(RESULT_FILE))

    def test_a_list_that_grows_is_refused_although_the_training_classes_logits_stay(self, lab, tmp_path):
        edits = (
            ("self.count = nn.Buffer(torch.tensor(0))", "self.kept = []"),
            ("self.count += len(shots.labels)", "self.kept.append(shots.features)"),
        )
        with pytest.raises(UserError, match=r"fit\(\) set kept"):
            lab.run("prototypes", protocol="fewshot", plugins=plugin(tmp_path, *edits))

    def test_random_numbers_in_build_and_in_evaluation_are_not_taken_for_a_loss(self, lab, tmp_path):
        edits = (
            ("def build(self):", "def build(self):\n        self.noise = torch.randn_like(self.frozen_text)"),
            ("return self.prototypes", "return self.prototypes + self.noise * torch.rand(())"),
        )
        (folder,) = lab.run("prototypes", protocol="fewshot", plugins=plugin(tmp_path, *edits))
        assert read_checkpoint(folder / MODEL_FILE)[0].keys() == {"prototypes", "count"}

    def test_fitted_tensors_serve_no_other_classes_unless_the_method_says_so(self, lab, tmp_path):
        file = plugin(tmp_path, ('per_class = ("prototypes",)', ""))
        assert "Use the fewshot protocol" in lab.sweep("--plugin", file, "--methods", "prototypes", status=1)
        assert "in per_class" in lab.sweep(
            "--plugin", file, "--methods", "prototypes", "--protocol", "domaingen", status=1
        )
        (folder,) = lab.run("prototypes", protocol="fewshot", plugins=file)
        with pytest.raises(UserError, match="cannot serve other classes"):
            a3b2.load_run(folder, list("abcdef"), plugin=file)

    @pytest.mark.parametrize("place", ["count", "unsaved"])
    def test_what_before_train_learns_reaches_a_transfer_or_the_transfer_is_refused(self, lab, tmp_path, place):
        hook = f"= False\n    def before_train(self): self.model.{place} = torch.tensor(7)"
        edits = ("def fit(", "def unused("), ('per_class = ("prototypes",)', ""), ("= False", hook)
        options = {"protocol": "domaingen", "plugins": plugin(tmp_path, *edits)}
        if place == "unsaved":
            with pytest.raises(UserError, match="holds nothing of what Prototypes.before_train did"):
                lab.run("prototypes", "imagenetv2", **options)
        else:
            source, target = map(read_record, lab.run("prototypes", "imagenetv2", **options))
            assert target.digests.checkpoint == source.digests.checkpoint != ""

    @pytest.mark.parametrize("count", [1, 3])
    def test_other_batches_than_the_schedule_counts_on_are_refused(self, lab, count):
        trainer = lab.trainer("taskres", settings={"DATALOADER.TRAIN_X.BATCH_SIZE": 3})
        trainer.batches = lambda: [next(iter(trainer.train_loader_x))] * count
        with pytest.raises(UserError, match=f"had {count} batches.*counts on 2"):
            trainer.train_on(Shots(*clusters([2, 2, 2])))

    def test_a_class_without_a_shot_is_named(self, lab):
        with pytest.raises(UserError, match="no training image of sea_horse"):
            lab.trainer("gda").train_on(Shots(*clusters([2, 0, 2])))


@given(st.lists(st.sampled_from("abcdefgh"), min_size=1, max_size=8), st.data())
def test_a_class_finds_its_own_label_or_none(trained, data):
    kept = data.draw(st.lists(st.sampled_from(range(len(trained))), min_size=1, unique=True))
    names = tuple(trained[label] for label in kept)
    assert Task(names, parent_labels=tuple(kept)).labels_among(trained) == kept
    by_name = [label if trained.count(trained[label]) == 1 else None for label in kept]
    assert Task((*names, "z")).labels_among(trained) == [*by_name, None]


@pytest.mark.parametrize("method", ON_FEATURES)
def test_imagenets_variants_take_their_rows_even_where_two_classes_share_a_name(lab, method):
    source, target = lab.run(method, "imagenet_a", few_views(method), protocol="domaingen")
    record = read_record(source)
    assert record.cost.validation_labels == 0
    assert method in ("taskres", "clap") or any("test" in note for note in record.footnotes)

    images = sorted((lab.root / "imagenet-adversarial/imagenet-a").rglob("*.jpg"))
    among_all = torch.from_numpy(a3b2.load_run(source).probabilities(images)).double()[:, [1, 2, 3, 5]]
    expected = among_all / among_all.sum(1, keepdim=True)
    assert read_predictions(target).confidence == pytest.approx(expected.amax(1).numpy(), abs=1e-4)
    assert read_predictions(target).prediction.tolist() == expected.argmax(1).tolist()

    assert a3b2.load_run(source, ["eel", "ant"]).probabilities(images).shape == (len(images), 2)
    for classes in (["ant", "okapi"], ["ant", "crane"]):
        with pytest.raises(UserError, match=f"cannot serve other classes.*{classes[1]}"):
            a3b2.load_run(source, classes)


@pytest.mark.parametrize("protocol", ["base2new", "xdataset"])
def test_other_classes_are_refused_before_any_work_and_all_passes_over_them(lab, protocol):
    unable = [method for method in ON_FEATURES if (method, protocol) != ("gda", "base2new")]
    output = lab.sweep("--methods", ",".join(unable), "--protocol", protocol, status=1)
    assert all(f"{method} trains tensors for each class" in output for method in unable)
    assert not lab.output.exists()
    chosen = {name: {method.id for method in find_methods().select(["all"], name)} for name in (protocol, "domaingen")}
    assert chosen["domaingen"] - chosen[protocol] == set(unable)


def test_all_passes_over_the_methods_that_a_resnet_cannot_run_and_names_them(lab, tmp_path, caplog):
    write_family(tmp_path / "resnet", "resnet")
    lab.backbone = tmp_path / "resnet"
    plan = lab.sweep("--methods", "all", "--protocol", "fewshot", "--dry-run", "TRAINER.TCP.BLOCK", 2)
    assert "0 cannot start" in plan and all(f"to do {method} " in plan for method in ("coop", *ON_FEATURES))
    assert "to do a3b2" not in plan and "under fewshot on resnet: a3b2, a3b2_plus, clip_lora," in caplog.text


def test_records_and_tables_count_validation_labels_and_the_scored_split_chooses_nothing(lab):
    methods, settings = ["linear_probe", "gda", "clap"], few_views("gda") | few_views("clap")
    folders = lab.run(methods, "dtd", settings, protocol="fewshot", shots=1)
    assert [read_record(folder).cost.validation_labels for folder in folders] == [6, 12, 0]
    table = lab.cli("table", lab.output)
    assert "6 on DTD" in table and "12 on DTD" in table and "too high" not in table

    other = lab.elsewhere()
    on_val = other.run(methods, "dtd", settings, protocol="fewshot", shots=1, split="val", eval_sample=3)
    assert [read_record(f).digests.checkpoint for f in on_val] == [read_record(f).digests.checkpoint for f in folders]
    assert "too high" in other.cli("table", other.output)


@pytest.mark.parametrize("method", ["tip_adapter_f", "clap"])
def test_an_interrupted_run_and_a_saved_model_end_as_a_plain_run(lab, monkeypatch, method):
    settings = few_views(method) | {"OPTIM.MAX_EPOCH": 3, "DATALOADER.TRAIN_X.BATCH_SIZE": 5}
    (plain,) = lab.elsewhere().run(method, "dtd", settings, protocol="fewshot")
    with interrupted_at(2):
        lab.run(method, "dtd", settings, protocol="fewshot")
    (resumed,) = lab.run(method, "dtd", settings, protocol="fewshot")
    assert "Resuming after epoch 2" in (resumed / "log.txt").read_text()
    assert_equal_runs(plain, resumed)

    (resumed / RESULT_FILE).unlink()
    monkeypatch.setattr(find_methods().find(method).load().model_class, "fit", None)
    lab.run(method, "dtd", settings, protocol="fewshot")
    assert_equal_runs(plain, resumed)
    costs = [read_record(folder).cost for folder in (plain, resumed)]
    assert len({(cost.trainable, cost.validation_labels, cost.train_images) for cost in costs}) == 1


def test_gda_serves_novel_classes_from_its_base_samples(lab):
    base, novel = lab.run("gda", "dtd", few_views("gda"))
    assert read_checkpoint(base / MODEL_FILE)[0]["samples"].shape == (2 * 2 * 3, 24)
    assert read_record(novel).cost.validation_labels == read_record(base).cost.validation_labels == 6


@pytest.mark.parametrize("counts", [(9, 1, 4), (3, 7)], ids=str)
@pytest.mark.parametrize("method", ON_FEATURES)
def test_it_learns_from_given_features_with_unequal_shots(lab, method, counts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {"OPTIM.MAX_EPOCH": 30, **({"OPTIM.LR": 0.2} if method == "taskres" else {})}
    if method.startswith("tip"):
        settings["TRAINER.TIPADAPTER.MAX_ALPHA"] = 500  # the tiny CLIP's zero-shot logits are noise to outweigh
    names, validation = ("cat", "dog", "eel")[: len(counts)], held_out([5] * len(counts))
    trainer = lab.trainer(method, names, settings, protocol="fewshot")
    trainer.train_on(Shots(*clusters(counts, views=3), validation))
    assert validation.count_correct(trainer.score(validation.features)) == len(validation.labels)
    assert not list(tmp_path.iterdir())

    if not trainer.trains:  # what it chose, given as options, makes the same model without validation images
        again = lab.trainer(method, names, settings | trainer.chosen(), protocol="fewshot")
        again.train_on(Shots(*clusters(counts, views=3)))
        torch.testing.assert_close(
            again.score(validation.features), trainer.score(validation.features), atol=1e-2, rtol=0
        )
        assert trainer.chosen() and not again.chosen()


def test_tip_adapters_search_counts_what_its_logits_give(lab, monkeypatch):
    monkeypatch.setattr("a3b2.trainers.tip_adapter.CPU_CHUNK", 100)
    trainer, validation = lab.trainer("tip_adapter"), held_out([20, 20, 20], spread=2.0)
    trainer.train_on(Shots(*clusters([5, 2, 3], spread=2.0)))
    betas, alphas, expected = torch.tensor([0.1, 2.0, 9.0]), torch.tensor([0.1, 3.0, 10.0, 90.0]), []
    for beta, alpha in torch.cartesian_prod(betas, alphas):
        trainer.model.beta, trainer.model.alpha = beta, alpha
        expected.append(validation.count_correct(trainer.score(validation.features)))
    assert trainer.model.count_correct(validation, betas, alphas).flatten().tolist() == expected
    assert len(set(expected)) > 4


def test_tip_adapter_f_keeps_the_best_epoch_on_validation_or_else_the_last(lab, monkeypatch):
    features, labels = clusters([4, 4, 4], spread=2.0)
    wrong = Labelled(features[0], (labels + 1) % 3)  # so that training only makes it worse
    settings = {"OPTIM.MAX_EPOCH": 4, "OPTIM.LR": 0.1}
    selecting, plain = (lab.trainer("tip_adapter_f", settings=settings) for _ in range(2))
    keys = []
    monkeypatch.setattr(plain, "after_epoch", lambda: keys.append(plain.model.keys.detach().clone()))
    plain.train_on(Shots(features, labels))
    selecting.train_on(Shots(features, labels, wrong))
    best = torch.tensor(selecting.history.curves["val_accuracy"]).argmax()
    assert best < 3
    assert torch.equal(selecting.model.keys, keys[best])
    assert torch.equal(plain.model.keys, keys[-1])
    assert not torch.allclose(keys[-1], unit(keys[-1]))


@pytest.mark.parametrize(("method", "name"), [("taskres", "text_feature_residuals"), ("clap", "prototypes")])
def test_the_authors_checkpoints_load(lab, tmp_path, method, name):
    trainer, trained = lab.trainer(method), clusters([3])[0][0]
    state = {name: trained, "base_text_features": torch.zeros_like(trained)}
    torch.save({"state_dict": state, "epoch": 1}, tmp_path / "model.pth.tar-1")
    trainer.load_model(tmp_path)
    assert torch.equal(*trainer.model.parameters(), trained)


def test_the_manuals_table_is_true():
    section = (REPO / "docs/methods.md").read_text().partition("## Methods on frozen features")[2].partition("\n## ")[0]
    rows = [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in section.splitlines() if line[:3] == "| `"]
    assert [row[0] for row in rows] == ON_FEATURES
    for method, name, _, _, views, budget, validation in rows:
        run = resolve(method, protocol="fewshot")
        trainer, options = run.method.load(), run.cfg.TRAINER[run.method.node]
        assert trainer.__name__ == name
        assert budget == f"{run.cfg.OPTIM.MAX_EPOCH}, {run.cfg.DATALOADER.TRAIN_X.BATCH_SIZE}" * trainer.trains
        assert not options.get("VIEWS") or views.startswith(str(options.VIEWS))
        assert validation.replace("up to 4 a class", "shots") == options.get("VALIDATION", "none")
        assert all(f"`{option}`" in section for option in trainer.options)
