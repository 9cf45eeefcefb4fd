"""Neighbours and steering."""

import numpy as np
import pytest
import tiny
import torch
from conftest import leading

import factorize
from factorize import FactorizeError, FactorizeWarning
from factorize.model.head import Head
from factorize.model.loading import load_model

TEXT = "The old king left the"
HEADED = ["bert", "distilbert", "gpt2", "llama"]


def prompt(family):
    return TEXT if family in ("gpt2", "llama") else f"{TEXT} [MASK] and went."


@pytest.mark.parametrize("family", HEADED)
def test_a_scale_of_one_leaves_the_models_own_logits(runs, family):
    run, (model, tokenizer) = runs(family), tiny.make(family)
    ids = [tokenizer.eos_token_id] * (family in ("gpt2", "llama")) + tokenizer(prompt(family))["input_ids"]
    with torch.no_grad():
        expected = model(torch.tensor([ids])).logits[0, ids.index(4) if "bert" in family else -1].softmax(0)
    for layer in run.layers:
        found = run.steer(leading(run, prompt(family), "left", layer), prompt(family), scale=1, layer=layer)
        assert found.logit_change == found.divergence == 0 and any(token.before for token in found.tokens)
        assert [word.token_id for word in found.predictions] == expected.topk(10).indices.tolist()
        assert [word.after for word in found.predictions] == pytest.approx(expected.topk(10).values.tolist(), 1e-4)


@pytest.mark.parametrize("layer", [0, 2])
@pytest.mark.parametrize("change", [{"scale": 0}, {"scale": 3, "word": "left"}, {"add": 4}])
def test_steering_equals_an_edit_by_hand(runs, layer, change):
    run, (model, tokenizer) = runs("gpt2"), tiny.make("gpt2")
    factor = leading(run, TEXT, "left", layer)
    before = run.encode(TEXT).codes(layer)[:, [factor]].toarray()[:, 0]
    rise = (change.get("scale", 1) - 1) * before + change.get("add", 0)
    if "word" in change:
        rise[np.arange(len(rise)) != len(rise) - 2] = 0
    shift = torch.tensor(np.outer(np.r_[0, rise], run.atoms[factor] * run.scale[layer]), dtype=torch.float32)
    model.transformer.h[layer].register_forward_pre_hook(lambda _, given: (given[0] + shift, *given[1:]))
    with torch.no_grad():
        expected = model(torch.tensor([[2, *tokenizer(TEXT)["input_ids"]]])).logits[0, -1].softmax(0)
    found = run.steer(factor, TEXT, layer=layer, **change)
    assert found.divergence > 0
    for word in found.predictions:
        assert word.after == pytest.approx(expected[word.token_id].item(), rel=1e-3)


def test_the_head_shares_the_loaded_backbone(saved):
    model = load_model(saved("roberta"), None, "float32", "cpu", False)
    assert model.whole.base_model is model.backbone.module
    assert model.whole.get_output_embeddings().weight is model.backbone.module.get_input_embeddings().weight


def test_a_model_without_a_head_gets_a_plain_answer(run, runs, tmp_path):
    model, tokenizer = tiny.make("bert")
    for part in (model.bert, tokenizer):
        part.save_pretrained(tmp_path)
    for bare in (
        factorize.open_run(run, model=tmp_path),
        factorize.open_run(run, model=(model.bert, tokenizer)),
        runs("t5"),
    ):
        with pytest.raises(FactorizeError, match="no head that predicts"):
            bare.steer(0, prompt("bert"), scale=2)
        with pytest.warns(FactorizeWarning, match="no output head"):
            found = bare.neighbors(0)
        assert found.vocabulary is None and found.direction


def test_steering_that_cannot_be_done(run):
    silent = min(set(range(64)) - {entry.factor for entry in run.inspect(TEXT, "left", layer=0)[0].factors})
    with pytest.warns(FactorizeWarning, match="does not fire"):
        assert run.steer(silent, prompt("bert"), "left", scale=5, layer=0).logit_change == 0
    for text, change, message in [
        (TEXT, {"scale": 2}, r"needs one \[MASK]"),
        (prompt("bert"), {}, "`scale`"),
        (prompt("bert"), {"add": np.nan}, "finite"),
        (prompt("bert"), {"add": 1e37}, "overflow"),
    ]:
        with pytest.raises(FactorizeError, match=message):
            run.steer(0, text, **change)


def test_a_long_text_is_steered_round_its_prediction(run):
    text = "a " * 200 + "[mask] left"
    with pytest.warns(FactorizeWarning, match="202 tokens"):
        found = run.steer(0, text, add=1)
    assert [text[t.start : t.end] for t in found.tokens] == ["a"] * 44 + ["[mask]", "left"]


def test_neighbors_equal_brute_force(run):
    found, codes = run.neighbors(7, layer=2, n=5), run.codes(2).toarray()
    cosines, correlations = run.atoms @ run.atoms[7], np.nan_to_num(np.corrcoef(codes.T)[7])
    assert [near.factor for near in found.direction] == np.argsort(-cosines)[1:6].tolist()
    assert [other.factor for other in found.together] == np.argsort(-correlations)[1:6].tolist()
    for other in found.together:
        assert other.correlation == pytest.approx(correlations[other.factor])
        assert other.share == pytest.approx(np.mean(codes[codes[:, 7] > 0, other.factor] > 0))


def test_the_vocabulary_is_what_the_head_makes_of_the_atom(runs):
    run, (model, _) = runs("gpt2"), tiny.make("gpt2")
    states = np.stack([run.mean[3], run.mean[3] + run.importance[7].max() * run.atoms[7] * run.scale[3]])
    with torch.no_grad():
        logits = model.lm_head(model.transformer.ln_f(torch.tensor(states))).numpy()
    np.testing.assert_allclose(Head(run._session.coder().model).logits_of(states), logits, atol=1e-4)
    expected = [id for id in np.argsort(logits[0] - logits[1]) if id != 2][:10]
    assert [word.token_id for word in run.neighbors(7).vocabulary] == expected


def test_the_commands(run, cli):
    assert cli("neighbors", run, 7, "--no-vocabulary", "--model", "/gone", "--json").json["vocabulary"] is None
    assert all(title in cli("neighbors", run, 7).out for title in ("Near in direction", "Firing with", "promotes"))
    arguments = ("steer", run, leading(run, prompt("bert"), "left", 1), prompt("bert"), "--layer", 1)
    assert cli(*arguments, "--remove", "--json").json == cli(*arguments, "--scale", 0, "--json").json
    assert "left 0.0" not in (shown := cli(*arguments, "--add", -2).out) and "masked token" in shown
    assert cli(*arguments, "--remove", "--scale", 2).status == 2
