"""Maps, gradients and gates, against direct calls to the model."""

import copy

import numpy as np
import pytest
import tiny
import torch
import transformers as hf

import factorize
from factorize.model.attention import Attention, Input
from factorize.model.gates import Gates, Spot
from factorize.model.head import pose
from factorize.model.loading import adopt_model

TEXTS = tiny.sentences(4)


def inputs_of(model, texts=TEXTS):
    return [Input(table[:, 0]) for table in model.tokenizer(texts)]


def eager(model):
    model = copy.deepcopy(model)
    model.set_attn_implementation("eager")
    return model


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_padded_batch_gives_the_maps_of_a_direct_call_and_leaves_the_model_as_it_came(family):
    whole, tokenizer = tiny.make(family)
    model = adopt_model((whole, tokenizer))
    attention, inputs, direct = Attention(model), inputs_of(model), eager(model.backbone.module)
    assert (attention.heads, attention.name(3), attention.number(2, 2)) == (6, (2, 2), 3)
    for number, (maps, states) in attention.maps(inputs, [1]):
        ids = torch.tensor(attention.framed(inputs[number])[0])[None]
        expected = direct(input_ids=ids, output_attentions=True, output_hidden_states=True)
        np.testing.assert_allclose(maps, torch.cat(expected.attentions, 1)[0].detach(), atol=1e-5)
        np.testing.assert_allclose(states, expected.hidden_states[1].detach(), atol=1e-4)
    assert model.backbone.module.config._attn_implementation == "sdpa"


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert"])
def test_a_pair_is_framed_as_the_tokenizer_frames_it(family):
    whole, tokenizer = tiny.make(family)
    model, framed = adopt_model((whole, tokenizer)), tokenizer(*TEXTS[:2], return_token_type_ids=family == "bert")
    (first, second), between = (given.ids for given in inputs_of(model)[:2]), model.tokenizer.between
    pair = Input(np.concatenate([first, between, second]), range(len(first), len(first) + len(between)))
    attention = Attention(model)
    ids, special = attention.framed(pair)
    assert ids.tolist() == framed["input_ids"]
    assert special.tolist() == [id in tokenizer.all_special_ids for id in ids]
    expected = eager(whole)(**{key: torch.tensor([value]) for key, value in framed.items()}, output_attentions=True)
    maps = dict(attention.maps([pair, Input(first)]))[0][0]
    np.testing.assert_allclose(maps, torch.cat(expected.attentions, 1)[0].detach(), atol=1e-5)


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_the_loss_gradient_is_that_of_a_direct_call_also_with_frozen_weights(family):
    whole, tokenizer = tiny.make(family)
    direct, model = eager(whole), adopt_model((whole.requires_grad_(False), tokenizer))
    attention, inputs = Attention(model), inputs_of(model)

    def posed(given):
        seen, *question = pose(model, given.ids)
        return Input(seen), *question

    for number, slopes in attention.loss_gradients(inputs, posed):
        seen, asked, answers = posed(inputs[number])
        output = direct(torch.tensor(attention.framed(seen)[0])[None], output_attentions=True)
        loss = torch.nn.functional.cross_entropy(
            output.logits[0, asked + 1], torch.tensor(answers).long(), reduction="sum"
        )
        np.testing.assert_allclose(slopes, torch.cat(torch.autograd.grad(loss, output.attentions), 1)[0], atol=1e-4)


def test_a_model_without_attention_says_so():
    tokenizer = tiny.wordpiece()
    model = hf.MambaModel(hf.MambaConfig(vocab_size=len(tokenizer), hidden_size=16, num_hidden_layers=2, state_size=4))
    with pytest.raises(factorize.FactorizeError, match="gives no attention maps"):
        factorize.study("attention", texts=TEXTS, model=(model, tokenizer))


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_slopes_by_gates_match_finite_differences(family):
    model = adopt_model(tiny.make(family))
    gates, spots = Gates(Attention(model), 2), [Spot(given.ids, 3) for given in inputs_of(model)[:2]]
    direction = np.random.default_rng(0).standard_normal(tiny.WIDTH).astype(np.float32)
    assert gates.count == 6
    for number, links, feeds in gates.slopes(spots, lambda states: np.tile(direction, (len(states), 1))):
        up, down = (gates.states([spots[number]] * 6, 1 + step * np.eye(6)) @ direction for step in (1e-3, -1e-3))
        np.testing.assert_allclose([*links.sum(axis=1), *feeds], (up - down) / 2e-3, rtol=0.02, atol=0.01)


def test_a_closed_gate_takes_out_one_head_or_feed_forward_block_at_one_token():
    whole, tokenizer = tiny.make("bert")
    model = adopt_model((whole, tokenizer))
    [given], blocks = inputs_of(model, TEXTS[:1]), whole.bert.encoder.layer
    found = Gates(Attention(model), 3).states([Spot(given.ids, 2)], np.array([[1, 0, 1, 1, 1, 1, 1, 0, 1]]))

    def without_the_second_head(_, heads):
        heads[0][0, 3, tiny.WIDTH // 2 :] = 0

    def without_output(_, __, output):
        output[0, 3] = 0

    blocks[0].attention.output.dense.register_forward_pre_hook(without_the_second_head)
    blocks[1].output.dense.register_forward_hook(without_output)
    np.testing.assert_allclose(found[0], tiny.direct_states("bert", whole, tokenizer, TEXTS[0])[3, 2], atol=1e-5)
