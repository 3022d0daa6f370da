"""Hooks either do what their name says or refuse."""

import dataclasses

import open_clip
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from a3b2.clip import find_backbone, load_clip, towers
from a3b2.clip.block import PROJECTIONS
from a3b2.engine.layers import Copies
from a3b2.errors import UserError
from tests.lab import CPU
from tests.tiny import open_clip_model, write_tiny_clip

IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
TEXTS = ["a photo of a cat.", "a photo of a big old dog.", "a photo of rain"]
BLOCK = "transformer.resblocks.1."


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return find_backbone(str(write_tiny_clip(tmp_path_factory.mktemp("weights") / "shallow", depth=3)))


@pytest.fixture(scope="module")
def clip(backbone):
    return load_clip(backbone, CPU, torch.float32)


def trained_after(tower, inputs, depth):
    """The tensors that get a gradient if it is stopped after that many blocks."""
    tuned = tower.tuned({name: tensor.clone().requires_grad_() for name, tensor in tower.tensors.items()})
    tokens = tuned.advance(tuned.embed(inputs), depth)
    tuned.encode(dataclasses.replace(tokens, x=tokens.x.detach())).sum().backward()
    return [name for name, tensor in tuned.tensors.items() if tensor.grad is not None]


def test_every_tensor_of_both_towers_can_be_tuned_even_after_the_tower_was_used(clip):
    plain = open_clip_model(depth=3)[1]
    for tensor in plain.parameters():
        tensor.data += 0.01 * torch.randn_like(tensor)
    (plain.encode_image(IMAGES) @ plain.encode_text(open_clip.tokenize(TEXTS)).T).sum().backward()
    clip.image_features(IMAGES)

    def tuned(tower, model):
        return tower.tuned({name: model.get_parameter(name).detach().requires_grad_() for name in tower.tensors})

    image, text = tuned(clip.image, plain.visual), tuned(clip.text, plain)
    (image.encode(image.embed(IMAGES)) @ text.encode(text.embed(TEXTS)).T).sum().backward()
    for tower, model in ((image, plain.visual), (text, plain)):
        for name, tensor in tower.tensors.items():
            torch.testing.assert_close(tensor.grad, model.get_parameter(name).grad, rtol=1e-3, atol=2e-3, msg=name)


def test_unknown_names_and_other_shapes_are_refused(clip):
    with pytest.raises(UserError, match="Unknown tensor 'visual.proj'"):
        clip.image.tuned({"visual.proj": clip.image.projection})
    with pytest.raises(UserError, match="Unknown tensor 'logit_scale'"):
        clip.text.tuned({"logit_scale": torch.zeros(())})
    with pytest.raises(UserError, match=r"ln_pre.bias is \(48,\), and the tensor to tune it is \(1,\)"):
        clip.image.tuned({"ln_pre.bias": torch.zeros(1)})
    with pytest.raises(UserError, match="Unknown projection .*attn.q'. Did you mean"):
        clip.image.beside_projections({f"{BLOCK}attn.q": abs})
    with pytest.raises(UserError, match="Unknown tensor 'visual.proj'"):
        Copies(clip.image.tensors, ["visual.proj"])
    for outputs in (1, 2):
        tower = clip.image.beside_projections({f"{BLOCK}attn.key": lambda x, outputs=outputs: x[..., :outputs]})
        with pytest.raises(UserError, match=rf"attn.key gives \(2, 17, 48\), .* gives \(2, 17, {outputs}\)"):
            tower.encode(tower.embed(IMAGES))


def test_a_second_change_of_one_name_is_refused(clip):
    term, tensor = {f"{BLOCK}attn.key": abs}, {"proj": clip.image.projection.clone()}
    view = clip.image.beside_projections(term).tuned(tensor)
    for change, again in ((view.beside_projections, term), (view.tuned, tensor)):
        with pytest.raises(UserError, match="would replace the first"):
            change(again)


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_tokens_of_the_frozen_tower_are_refused_exactly_where_a_tuned_tensor_would_get_no_gradient(clip, family, depth):
    siglip = family("siglip").clip()
    for tower, inputs in ((clip.image, IMAGES), (clip.text, TEXTS), (siglip.image, IMAGES), (siglip.text, TEXTS)):
        frozen, trained = tower.advance(tower.embed(inputs), depth), trained_after(tower, inputs, depth)
        for name, tensor in tower.tensors.items():
            view = tower.tuned({name: tensor.clone()})
            if name in trained:
                assert view.advance(frozen, depth) is frozen
            else:
                with pytest.raises(UserError, match=f"^{name} would never train"):
                    view.encode(frozen)


def test_a_term_in_a_block_that_the_tokens_have_passed_is_refused(clip):
    view = clip.image.beside_projections({f"{BLOCK}attn.key": abs})
    with pytest.raises(UserError, match="attn.key would never train"):
        view.encode(clip.image.advance(view.embed(IMAGES), 2))


def test_a_small_update_of_a_weight_is_not_rounded_away_in_bf16(backbone):
    tower, name = load_clip(backbone, CPU, torch.bfloat16).image, f"{BLOCK}attn.out_proj.weight"
    update = 1e-4 * torch.randn(tower.tensors[name].shape, generator=torch.Generator().manual_seed(0))
    tuned, x = tower.tuned({name: tower.tensors[name] + update}), torch.randn(1, 9, tower.width).bfloat16()
    found = tuned._blocks[1]._linear("mix", x).float() - tower._blocks[1]._linear("mix", x).float()
    expected = x.float() @ update.T
    assert (found - expected).norm() < 0.01 * expected.norm()


@pytest.mark.parametrize("projection", PROJECTIONS)
@pytest.mark.parametrize("index", [1, 2], ids=["inner", "last"])
def test_a_linear_term_beside_a_projection_equals_that_change_of_its_weight(clip, projection, index):
    block, third = f"transformer.resblocks.{index}.", PROJECTIONS.index(projection)
    name = block + ("attn.in_proj_weight" if third < 3 else f"{projection}.weight")
    weight, width = clip.text.tensors[name], clip.text.width
    change = (0.1 * torch.randn(width if third < 3 else len(weight), weight.shape[1])).requires_grad_()
    whole = F.pad(change, (0, 0, third * width, (2 - third) * width)) if third < 3 else change
    beside = clip.text.beside_projections({block + projection: lambda x: x @ change.T})
    found, expected = (t.encode(t.embed(TEXTS)) for t in (beside, clip.text.tuned({name: weight + whole})))
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)
    gradients = [torch.autograd.grad(features.square().sum(), change) for features in (found, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


def test_a_recomputed_block_draws_the_same_dropout(clip, monkeypatch):
    def gradient():
        torch.manual_seed(0)
        gain = torch.ones(clip.image.width, requires_grad=True)
        terms = {f"transformer.resblocks.{n}.attn.value": lambda x: F.dropout(x, 0.5) * gain for n in range(3)}
        tower = clip.image.beside_projections(terms)
        return torch.autograd.grad(tower.encode(tower.embed(IMAGES)).square().sum(), gain)

    kept = gradient()
    monkeypatch.setattr(towers, "_activation_budget", lambda device: 0)
    torch.testing.assert_close(gradient(), kept)


@given(st.integers(-12, 12), st.integers(1, 4), st.sampled_from(["shared", "variants", "each"]))
def test_an_edit_lands_in_every_prompt_where_it_would_in_a_list_or_is_refused(clip, start, count, kind):
    tokens, width = clip.text.embed(TEXTS), clip.text.width
    rows = torch.randn(*{"shared": (), "variants": (2,), "each": (len(TEXTS),)}[kind], count, width)
    edit = tokens.replace_each if kind == "each" else tokens.replace
    prompts = [clip.text.embeddings(clip.text.tokenize(text)) for text in TEXTS]
    if any(len(prompt[start:][:count]) < count or start < -len(prompt) for prompt in prompts):
        with pytest.raises(UserError, match="do not fit into prompt"):
            edit(start, rows)
        return
    edited = edit(start, rows).unshared()
    for variant, x in enumerate(edited.x):
        for number, (found, prompt) in enumerate(zip(x.split(edited.layout.lengths), prompts, strict=True)):
            prompt[start:][:count] = rows if kind == "shared" else rows[number if kind == "each" else variant]
            assert torch.equal(found, prompt)


def test_other_edits_that_cannot_be_done_are_refused(clip, family):
    rows, siglip = torch.zeros(2, clip.text.width), family("siglip").clip()
    edits = {
        "do not fit into an image": lambda: clip.image.embed(IMAGES).replace(-1, torch.zeros(2, clip.image.width)),
        "leading tokens that all prompts share": lambda: clip.text.embed(TEXTS).insert(-1, rows),
        "positions 1 to 64": lambda: siglip.text.embed(TEXTS).replace(0, rows),
        "reads the class token": lambda: siglip.image.outputs(siglip.image.embed(IMAGES)),
        "replaced and not inserted": lambda: siglip.text.embed(TEXTS).insert(1, rows),
        "not of this backbone's tokenizer": lambda: siglip.text.embed([clip.text.tokenize("a cat")]),
    }
    for message, edit in edits.items():
        with pytest.raises(UserError, match=message):
            edit()


def test_the_words_that_all_prompts_start_with_can_be_read_on_every_backbone(clip, family):
    for tower in (clip.text, family("siglip").clip().text):
        expected = tower.embeddings(tower.leading_ids("a photo of", 3))
        assert torch.equal(tower.embed(TEXTS).at(1, 3)[0], expected)
        with pytest.raises(UserError, match="that all prompts share"):
            tower.embed(TEXTS).at(1, 4)


def test_the_tensors_after_a_block_are_those_that_get_a_gradient_from_there(clip, family):
    siglip = family("siglip").clip()
    for tower, inputs in ((clip.image, IMAGES), (clip.text, TEXTS), (siglip.image, IMAGES), (siglip.text, TEXTS)):
        assert tower.names_after(2) == trained_after(tower, inputs, 2)


def test_attention_maps_are_open_clips_and_follow_the_patches_past_inserted_tokens(clip):
    plain, inputs = open_clip_model(depth=3)[1].visual, []
    last = plain.transformer.resblocks[-1]
    last.ln_1.register_forward_hook(lambda layer, x, y: inputs.append(y))
    plain(IMAGES)
    layer = torch.nn.MultiheadAttention(clip.image.width, 3, batch_first=True)
    layer.load_state_dict(last.attn.state_dict())
    with clip.image.watching() as maps:
        clip.image_features(IMAGES)
    torch.testing.assert_close(maps, [layer(*inputs * 3)[1][:, 0, 1:].view(2, 4, 4)])

    rows, tokens = torch.randn(2, clip.image.width), clip.image.embed(IMAGES)
    with clip.image.watching() as maps:
        clip.image.encode(tokens.insert(1, rows))
        clip.image.encode(tokens.append(rows))
    torch.testing.assert_close(*maps)
