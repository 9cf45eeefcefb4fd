import os

import numpy as np
import pytest
import tiny
import torch
from conftest import leading
from exact import exact_codes

import factorize
from factorize import FactorizeError, FactorizeWarning
from factorize.dictionary.dictionary import Dictionary
from factorize.questions.explain.methods import SAMPLES, weigh
from factorize.questions.explain.question import choose_method
from factorize.questions.explain.target import Target

TEXT = "The old king left the city and the queen wrote a letter."


def test_the_derivative_of_a_code_matches_finite_differences():
    random = np.random.default_rng(0)
    atoms, states, step = random.normal(size=(40, 12)), random.normal(size=(30, 12)), 1e-5 * random.normal(size=12)
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    up, down = (factorize.sparse_encode(states + s, atoms, 0.4, tol=1e-10).codes for s in (step, -step))
    dictionary = Dictionary([0], atoms, 0.4, np.zeros((1, 12)), np.ones((1, 12)), np.ones(1))
    for factor in range(40):
        expected = (up - down)[:, [factor]].toarray()[:, 0] / 2
        np.testing.assert_allclose(dictionary.derivative(states, 0, factor)[1] @ step, expected, atol=1e-8)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_the_derivative_through_the_model_matches_finite_differences(runs, family):
    run = runs(family)
    window, token = run._session.coder().find(TEXT, TEXT.index("left"))
    target = Target(run._session.coder(), window.tokens[:, 0], token, leading(run, TEXT, "left", 3), 3)
    presence, differences = np.full((1, len(target.ids)), 0.97), []
    # Where a step passes a kink of a ReLU, or a jump of the code, the other side or the shorter step holds.
    for size in (0.01, 0.002):
        steps = size * np.eye(len(target.ids))
        up, here, down = (target.activations(presence + step) for step in (steps, 0, -steps))
        differences.append(np.array([(up - down) / 2, up - here, here - down]) / size)
    expected = np.concatenate(differences)
    with torch.inference_mode():  # as a caller's own code may be
        slopes = target.slopes(presence)[0]
    assert np.abs(slopes).max() > 0.1
    assert np.abs(slopes - expected).min(axis=0).max() < 0.02 * np.abs(slopes).max()


def direct(run, factor, words):
    state = tiny.direct_states("bert", *tiny.make("bert"), " ".join(words))[2, 3:4]
    return exact_codes(run, (state - run.mean[2]) / run.scale[2], 2)[0][0, factor]


def test_occlusion_equals_direct_calls(either):
    run = either
    words, factor = TEXT.replace(".", " .").split(), run.inspect(TEXT, "left", layer=2)[0].factors[1].factor
    whole = direct(run, factor, words)
    expected = [whole - direct(run, factor, [*words[:at], "[UNK]", *words[at + 1 :]]) for at in range(len(words))]
    found = run.explain(factor, TEXT, "left", layer=2, method="occlusion")
    assert found.activation == pytest.approx(whole, abs=2e-3)
    assert [token.weight for token in found.tokens] == pytest.approx(expected, abs=2e-3)


def test_the_integral_adds_up_for_lasso_codes_which_have_no_jumps(lasso):
    run = lasso
    words, factor = TEXT.replace(".", " .").split(), run.inspect(TEXT, "left", layer=2)[0].factors[1].factor
    whole = direct(run, factor, words)
    weights = [
        token.weight for token in run.explain(factor, TEXT, "left", layer=2, method="gradient", samples=300).tokens
    ]
    alone = direct(run, factor, [word if word == "left" else "[UNK]" for word in words])
    assert abs(whole - alone) > 0.1
    assert sum(weights) - weights[3] == pytest.approx(whole - alone, abs=0.01)


class Planted:
    """An activation that is linear in its tokens."""

    ids, token = np.arange(30), 4
    weights = np.zeros(30)
    weights[[4, 0, 17, 29]] = 5, 3, -2, 1

    def activations(self, presence):
        return 4 + presence @ self.weights

    def baseline(self):
        return *self.activations(self.ids != np.array([[-1], [self.token]])), None

    def slopes(self, presence, readout):
        return np.tile(self.weights, (len(presence), 1))


def test_the_shortlist_corrects_slopes_that_mislead():
    class Misleading(Planted):
        def slopes(self, presence, readout):
            return np.bincount([0, 9, 29], [4, 10, 8], 30)[None]

    weights = weigh(Misleading(), choose_method("shortlist"))[1]
    np.testing.assert_allclose(weights[[0, 9, 29]], [3, 0, 1], atol=0.15)


@pytest.mark.parametrize("method", SAMPLES)
def test_every_method_finds_planted_weights(method):
    activation, weights = weigh(Planted(), choose_method(method))
    assert activation == 11
    np.testing.assert_allclose(weights, Planted.weights, atol=0.08)


@pytest.mark.parametrize("method", SAMPLES)
def test_later_tokens_weigh_nothing_in_a_causal_model(runs, method):
    run = runs("gpt2")
    found = run.explain(leading(run, TEXT, "city", 3), TEXT, "city", layer=3, method=method)
    assert {token.weight for token in found.tokens if token.start >= found.end} == {0}
    assert any(token.weight for token in found.tokens if token.end <= found.start)
    alone = run.explain(leading(run, "a", "a", 3), "a", "a", layer=3, method=method)
    assert len(alone.tokens) == 1


def test_perturbations_are_batched_and_stop_at_the_layer(run):
    model, tokenizer = tiny.make("bert")
    opened, calls = factorize.open_run(run, model=(model, tokenizer)), []
    factor = leading(opened, TEXT, "left", 2)
    opened.explain(factor, TEXT, "left", layer=2)  # the first one also checks that the model's tokens can be faded
    for number, block in enumerate(model.bert.encoder.layer):
        block.register_forward_pre_hook(lambda *_, number=number: calls.append(number))
    opened.explain(factor, TEXT, "left", layer=2, method="lime")
    opened.explain(factor, TEXT, "left", layer=2)
    assert set(calls) == {0, 1} and len(calls) < 30
    assert all(weights.grad is None for weights in model.parameters())


def test_a_factor_that_does_not_fire_gets_a_plain_answer(run):
    def late(word):
        first, last = ({e.factor for e in t.factors} for t in run.inspect(TEXT, word, layer=[0, 3]))
        return last - first

    word = next(filter(late, TEXT.rstrip(".").split()))  # which words have such a factor depends on the CPU
    with pytest.warns(FactorizeWarning, match=r"does not fire.*It does at layer.*3"):
        found = run.explain(min(late(word)), TEXT, word, layer=0)
    assert found.activation == 0 and not any(token.weight for token in found.tokens)
    for changes, message in [({"method": "shap"}, "method must be one of"), ({"samples": 1}, "samples must be from 2")]:
        with pytest.raises(FactorizeError, match=message):
            run.explain(0, TEXT, "left", **changes)


def test_weights_of_top_contexts_are_kept(copy):
    found = copy.top_contexts(5, 2, n=3, explain=True, method="occlusion")
    word = found[0].text[found[0].start : found[0].end]
    occurrence = found[0].text[: found[0].end].lower().replace(".", " .").split().count(word.lower())
    assert (
        found[0].tokens
        == copy.explain(5, found[0].text, word, occurrence=occurrence, layer=2, method="occlusion").tokens
    )
    without_model = factorize.open_run(copy, model="/gone")
    assert without_model.top_contexts(5, 2, n=3, explain=True, method="occlusion") == found
    for changes in ({"n": 4, "method": "occlusion"}, {"n": 3}):
        with pytest.raises(FactorizeError, match="no model folder"):
            without_model.top_contexts(5, 2, explain=True, **changes)


def test_a_read_only_run_keeps_results_in_the_cache(copy, tmp_path, monkeypatch):
    monkeypatch.setattr("factorize.store.cache.user_cache_path", lambda *_, **__: tmp_path / "cache")
    monkeypatch.setattr(os, "access", lambda path, mode: not (path == copy.path and mode == os.W_OK))
    found = copy.top_contexts(5, n=1, explain=True)
    assert factorize.open_run(copy, model="/gone").top_contexts(5, n=1, explain=True) == found
    assert not (copy.path / "results").exists()


def test_the_commands(copy, cli, monkeypatch):
    arguments = ("explain", copy, leading(copy, TEXT, "left", 2), TEXT, "--word", "left", "--layer", 2)
    found = cli(*arguments, "--json").json
    assert "".join(TEXT[t["start"] : t["end"]] for t in found["tokens"]) == TEXT.replace(" ", "")
    assert " [left] " in cli(*arguments).out
    assert cli("top", copy, 5, "--explain", "-n", 2, "--json").json[1]["tokens"]
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[1;4" in cli("top", copy, 5, "--explain", "-n", 2).out.split("lowers")[1]
