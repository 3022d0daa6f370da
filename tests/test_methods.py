"""Being registered means being tested. What the reference cases do not reach is here too."""

import open_clip
import pytest
import torch
import torch.nn.functional as F

from a3b2.clip import tokenize
from a3b2.engine import Shots
from a3b2.engine.checkpoint import MODEL_FILE, read_checkpoint
from a3b2.records import read_record
from a3b2.runs.methods import find_methods
from benchmarks.subjects import without_dropout
from tests.cases import shipped_case
from tests.lab import TRAINED, WITH_EPOCHS, in_training, logits_of, randomise, step, trainer_for
from tests.tiny import open_clip_model

IMAGES = torch.randn(6, 3, 32, 32, generator=torch.Generator().manual_seed(0))
LABELS = [0, 1, 2, 0, 1, 2]
# Of a bf16 gradient, relative to fp32's. It is about 0.03, but more where rounding flips the inputs of several ReLUs.
GRADIENT_ERROR, GRADIENT_ERRORS = 0.08, {"mma": 0.2}
TENSOR_ERROR = 0.8  # a small tensor's is larger. One that is lost, doubled or reversed has 1 or more
DEVICES = [
    ("cpu", "bf16"),
    ("cpu", "fp16"),
    *(
        pytest.param("cuda", p, marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))
        for p in ("bf16", "fp16")
    ),
]


@pytest.mark.parametrize("method", TRAINED)
def test_it_lowers_its_loss_saves_reloads_and_serves_novel_classes(lab, method, tmp_path):
    trainer = lab.trainer(method, settings={"OPTIM.NAME": "adam", "OPTIM.LR": 1e-3, "OPTIM.WARMUP_EPOCH": 0})
    stale = logits_of(trainer, IMAGES)
    losses = [step(trainer, IMAGES, LABELS)["loss"] for _ in range(6)]
    assert losses[-1] < losses[0]
    assert all(tensor.grad is not None for tensor in in_training(trainer).values())

    trainer.save_checkpoint(tmp_path / MODEL_FILE)
    again, novel = lab.trainer(method), lab.trainer(method, ("okapi", "windsor_chair"), seen=False)
    untrained = logits_of(novel, IMAGES)
    again.load_model(tmp_path)
    novel.load_model(tmp_path)
    # Equal to a model that was never evaluated before: no text feature outlives further training.
    assert torch.equal(logits_of(trainer, IMAGES), logits_of(again, IMAGES))
    assert not torch.equal(logits_of(trainer, IMAGES), stale)
    assert logits_of(novel, IMAGES).shape == (6, 2)
    assert not torch.equal(logits_of(novel, IMAGES), untrained)


@pytest.mark.parametrize(("device", "precision"), DEVICES)
@pytest.mark.parametrize("method", WITH_EPOCHS)
def test_half_precision_follows_fp32_and_keeps_parameters_in_fp32(lab, shallow_lab, method, device, precision):
    lab = lab if precision == "bf16" else shallow_lab  # the limits on a gradient's error are for deep towers
    exact, half = (
        lab.trainer(method),
        lab.trainer(method, settings={"DEVICE": device, "PRECISION": precision}),
    )
    losses, labels = [], torch.tensor(LABELS)
    for trainer in (exact, half):
        if trainer.fits():
            trainer._fit(Shots(trainer.clip.image_features(IMAGES.to(trainer.device))[None], labels.to(trainer.device)))
        randomise(trainer, std=0.02)
        without_dropout(trainer.model)
        losses.append(step(trainer, IMAGES, LABELS)["loss"])
    assert losses[1] == pytest.approx(losses[0], rel=0.05)
    assert {tensor.dtype for tensor in half.trainable().values()} == {torch.float32}
    if precision == "bf16":  # fp16's first steps overflow, until its loss scale has fallen
        expected, found = ([tensor.grad.cpu() for tensor in in_training(each).values()] for each in (exact, half))
        errors = torch.stack([(ours - theirs).norm() for ours, theirs in zip(found, expected, strict=True)])
        norms = torch.stack([gradient.norm() for gradient in expected])
        assert 0 < errors.norm() / norms.norm() < GRADIENT_ERRORS.get(method, GRADIENT_ERROR)
        assert (errors <= TENSOR_ERROR * norms).all()


@pytest.mark.parametrize("method", [method.id for method in find_methods().select(["all"], "xdataset")])
def test_it_runs_under_every_protocol(shallow_lab, method):
    lab, quick = shallow_lab, {"OPTIM.MAX_EPOCH": 1} | ({"TRAINER.MMRL.REP_DIM": 8} if method == "mmrl" else {})
    folders = [
        *lab.run(method, "dtd", quick, shots=1),
        *lab.run(method, "dtd", quick, shots=1, protocol="fewshot"),
        *lab.run(method, "dtd", quick, shots=1, protocol="xdataset"),
        *lab.run(method, "imagenet_a", quick, shots=1, protocol="domaingen"),
    ]
    scored = [(record.identity.column.dataset, len(record.scores.classnames)) for record in map(read_record, folders)]
    assert scored == [
        ("dtd", 3),
        ("dtd", 3),
        ("dtd", 6),
        ("imagenet", 6),
        ("dtd", 6),
        ("imagenet", 6),
        ("imagenet_a", 4),
    ]
    assert folders[3] == folders[5]  # one source run serves both transfers


def test_clipfit_leaves_the_shared_clip_unchanged(lab, monkeypatch):
    monkeypatch.setenv("A3B2_CACHE_GB", "0")
    before = logits_of(lab.trainer("zsclip"), IMAGES)
    clipfit = lab.trainer("clipfit", settings={"OPTIM.LR": 0.1, "OPTIM.WARMUP_EPOCH": 0})
    torch.testing.assert_close(logits_of(clipfit, IMAGES), before)
    step(clipfit, IMAGES, LABELS)
    assert not torch.allclose(logits_of(clipfit, IMAGES), before)
    zero_shot = lab.trainer("zsclip")
    assert zero_shot.clip is clipfit.clip
    assert torch.equal(logits_of(zero_shot, IMAGES), before)


@pytest.mark.parametrize("class_specific", [False, True])
@pytest.mark.parametrize("position", ["end", "middle", "front"])
def test_coop_positions_and_class_specific_context_equal_a_padded_forward(lab, position, class_specific):
    options = {"CTX_INIT": "", "N_CTX": 5, "CSC": class_specific, "CLASS_TOKEN_POSITION": position}
    model = lab.trainer("coop", settings={f"TRAINER.COOP.{k}": v for k, v in options.items()}, protocol="fewshot").model
    plain, lead = open_clip_model()[1], {"end": 5, "middle": 2, "front": 0}[position]
    expected = []
    for label, name in enumerate(("cat", "sea horse", "old grey wolf")):
        words, context = (
            plain.token_embedding(torch.tensor(tokenize(f"{name}."))),
            model.ctx[label] if class_specific else model.ctx,
        )
        x = torch.cat([words[:1], context[:lead], words[1:-2], context[lead:], words[-2:]])
        x = plain.transformer((x + plain.positional_embedding[: len(x)])[None], plain.attn_mask[: len(x), : len(x)])
        expected.append(plain.ln_final(x[0, -1]) @ plain.text_projection)
    torch.testing.assert_close(model.text_features(), torch.stack(expected), rtol=0, atol=2e-5)


@pytest.mark.parametrize(
    ("dataset", "own"), [("imagenet", []), ("dtd", ["{} texture."]), ("imagenet_a", ["a photo of a {}."])]
)
def test_the_ensemble_adds_a_data_sets_own_template_and_no_other(lab, dataset, own):
    from a3b2.trainers.zsclip_ensemble import TEMPLATES

    plain = open_clip_model()[1]
    texts = open_clip.tokenize([template.format("cat") for template in (*TEMPLATES, *own)])
    assert len(TEMPLATES) == 7
    features = lab.trainer("zsclip_ensemble", ("cat", "dog"), dataset=dataset).model.text_features()
    torch.testing.assert_close(features[0], F.normalize(plain.encode_text(texts)).mean(0))


def test_promptsrc_tests_the_gaussian_average_of_its_epochs(lab):
    reference = shipped_case("promptsrc")["extra"]
    assert lab.trainer("promptsrc").epoch_weights() == pytest.approx(reference["epoch_average_weights"], abs=1e-8)

    def trained(mean, std):
        settings = {"OPTIM.MAX_EPOCH": 3, "TRAIN.CHECKPOINT_FREQ": 1, "TRAINER.PROMPTSRC.GPA_MEAN": mean}
        return lab.run("promptsrc", settings={**settings, "TRAINER.PROMPTSRC.GPA_STD": std})[0]

    last = trained(3, 0.01)  # all weight on the last epoch, so its files are the plain trajectory
    epochs = [read_checkpoint(last / f"model-{epoch}.safetensors")[0] for epoch in (1, 2, 3)]
    weights = torch.tensor([-0.5, 0.0, -0.5]).softmax(0)
    for name, tensor in read_checkpoint(trained(2, 1) / MODEL_FILE)[0].items():
        torch.testing.assert_close(
            tensor, sum(weight * epoch[name] for weight, epoch in zip(weights, epochs, strict=True))
        )


def test_cocoop_encodes_a_bounded_number_of_prompts_at_a_time(lab, monkeypatch):
    trainer, sizes = lab.trainer("cocoop", [f"thing {number}" for number in range(200)]), []
    encode = trainer.clip.text.encode
    monkeypatch.setattr(
        trainer.clip.text, "encode", lambda tokens: sizes.append(tokens.x.shape[:2].numel()) or encode(tokens)
    )
    together = logits_of(trainer, IMAGES)
    assert len(sizes) > 1
    assert max(sizes) <= 2048
    torch.testing.assert_close(together[4:5], logits_of(trainer, IMAGES[4:5]), rtol=0, atol=1e-4)


@pytest.mark.parametrize(("device", "precision"), [("cpu", "fp32"), *DEVICES])
def test_mma_drops_overflowing_steps_whole_and_then_steps_as_usual(lab, device, precision):
    settings = {"DEVICE": device, "PRECISION": precision}
    dropping = lab.trainer("mma", settings=settings | {"TRAINER.MMADAPTER.DROP_OVERFLOWS": True})
    plain = lab.trainer("mma", settings=settings)
    assert next(number for number in range(30) if not step(dropping, IMAGES, LABELS)["dropped"]) > 0
    for _ in range(30):  # fp16 drops steps too
        step(plain, IMAGES, LABELS)
        if any(state["momentum_buffer"].any() for state in plain.optim.state.values()):
            break
    # Scaling by a power of two is exact, unless small gradients underflow in fp16.
    tolerance = {"rtol": 0, "atol": 0} if device == "cpu" and precision != "fp16" else {"rtol": 0, "atol": 1e-4}
    torch.testing.assert_close(dropping.trainable(), plain.trainable(), **tolerance)


@pytest.mark.parametrize(
    ("count", "gradient", "fits"), [(1, 65.5, True), (1, 65.6, False), (3, 196, True), (3, -197, False)]
)
def test_mma_overflows_where_one_prompts_thousandfold_gradient_leaves_fp16(lab, count, gradient, fits):
    model = lab.trainer("mma", settings={"TRAINER.MMADAPTER.DROP_OVERFLOWS": True}).model
    update = model._beside(model.text)(5, torch.ones(1, 1, model.clip.text.width), torch.tensor([count]))
    update.backward(torch.full_like(update, gradient))
    assert model.text["5"].up.bias.grad.isfinite().all() == fits


def test_mma_fails_rather_than_score_a_model_that_took_no_step(lab):
    assert "DROP_OVERFLOWS False" in lab.sweep("--methods", "mma", "--shots", 16, "OPTIM.MAX_EPOCH", 1, status=1)
    assert not list(lab.output.rglob("result.json"))


def test_tcp_uses_its_own_adam_epsilon(lab):
    optimizer = lab.trainer("tcp").optim
    assert (type(optimizer).__name__, optimizer.defaults["eps"]) == ("Adam", 1e-3)


@pytest.mark.parametrize("method", ["maple", "promptsrc", "tcp", "mma", "mmrl", "mmrlpp"])
def test_a_backbone_with_too_few_blocks_is_refused_before_any_work(lab, three_blocks, method):
    lab.backbone = three_blocks
    assert "have blocks 1 to 3" in lab.sweep("--methods", method, status=1)
    assert not lab.output.exists()


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (("coop", "TRAINER.COOP.CSC", "True", "TRAINER.COOP.CTX_INIT", ""), "cannot serve other classes"),
        (
            ("coop", "--protocol", "fewshot", "TRAINER.COOP.CSC", "True", "TRAINER.COOP.CTX_INIT", "a"),
            "starts from noise",
        ),
        (("coop", "TRAINER.COOP.N_CTX", "16"), "N_CTX is 16 but CTX_INIT has 4 words"),
        (("prograd", "TRAINER.PROGRAD.N_CTX", "3"), "at least 4"),
        (("maple", "TRAINER.MAPLE.N_CTX", "5"), "is 5 but CTX_INIT has 4 words"),
    ],
)
def test_conflicting_settings_are_refused_before_any_work(lab, arguments, reason):
    assert reason in lab.sweep("--methods", *arguments, status=1)
    assert not lab.output.exists()


class TestInitialisation:
    """At ViT-B/16's sizes, where the statistics are tight."""

    @staticmethod
    def model(method, **options):
        return trainer_for(method, ("cat", "dog"), **options).model

    @staticmethod
    def words(model, phrase):
        return model.clip.text.embeddings(tokenize(phrase)[1:-1])

    @staticmethod
    def assert_normal(tensor, std):
        assert tensor.std().item() == pytest.approx(std, rel=0.1)
        assert abs(tensor.mean()) < 0.1 * std
        assert tensor.abs().max() > 2.5 * std

    @staticmethod
    def assert_uniform(tensor, bound):
        assert 0.95 * bound < tensor.abs().max() <= bound

    @pytest.mark.parametrize(
        ("method", "phrase"),
        [
            *((method, "a photo of a") for method in ("coop", "cocoop", "kgcoop", "promptsrc")),
            ("maple", "a photo"),
        ],
    )
    def test_contexts_from_words(self, method, phrase):
        model = self.model(method)
        assert torch.equal(model.ctx, self.words(model, phrase))

    def test_contexts_from_noise(self):
        coop, tcp = self.model("coop", protocol="fewshot"), self.model("tcp")
        assert (len(coop.ctx), len(tcp.ctx)) == (16, 4)
        for tensor in (
            coop.ctx,
            tcp.ctx,
            *self.model("promptsrc").deep_image.values(),
            self.model("mmrl").shared,
        ):
            self.assert_normal(tensor, 0.02)

    def test_prograd_pads_its_phrase_with_zeros_and_counts_words(self):
        model = self.model("prograd", dataset="oxford_pets")
        assert not model.ctx[:8].any()
        assert torch.equal(model.ctx[8:], self.words(model, "a type of pet, a photo of"))
        assert torch.equal(model.prompted().at(17, 1)[0], self.words(model, "a"))

    def test_maps_start_as_copies(self):
        for maps in (self.model("maple").maps, self.model("mmrl").to_image):
            self.assert_uniform(maps[0].weight, 512**-0.5)
            assert all(
                torch.equal(layer.weight, maps[0].weight) and torch.equal(layer.bias, maps[0].bias) for layer in maps
            )

    def test_rpo_starts_a_tenth_away_from_the_special_tokens(self):
        model = self.model("rpo")
        starts = model.clip.text.embeddings([49407]), model.clip.image.tensors["class_embedding"]
        for prompt, start in zip((model.text_prompt, model.img_prompt), starts, strict=True):
            torch.testing.assert_close((prompt - start).norm(dim=1), torch.full((24,), 0.1))

    def test_mma(self):
        for layer in self.model("mma").modules():
            if isinstance(layer, torch.nn.Linear):
                self.assert_normal(layer.weight, (2 / layer.out_features) ** 0.5)
                assert not layer.bias.any()

    def test_mmrl_projections(self):
        self.assert_normal(self.model("mmrl").proj_rep, 768**-0.5)
        model = self.model("mmrlpp")
        corrections = model.to_text.srra
        self.assert_uniform(model.A, 0.125)
        self.assert_uniform(corrections[0].A, 0.5)
        assert not model.B.any()
        assert all(not each.B.any() and torch.equal(each.bias, corrections[0].bias) for each in corrections)
