"""Presence, the rules of layers, masks and what a factor says: all that keeps a factor to one meaning."""

import shutil

import numpy as np
import pytest
import tiny
import torch
from exact import by_definition
from scipy.sparse import csr_matrix
from tokenizers.decoders import ByteLevel

import factorize
from factorize.dictionary.presence import KEPT_MASS, fit_thresholds
from factorize.factors.drift import drifting
from factorize.learning.meanings import LayerAgreement, find_silent
from factorize.model.word_part import WordParts


def test_a_threshold_follows_its_factors_scale_and_most_activation_is_present():
    random = np.random.default_rng(0)
    codes = random.exponential(size=(20_000, 3)) ** 1.5 * (random.random((20_000, 3)) < 0.2) * [1, 10, 0]
    thresholds = fit_thresholds(csr_matrix(codes), "token")
    assert thresholds[1] == pytest.approx(10 * thresholds[0], rel=0.1) and thresholds[2] > 0
    assert codes[codes >= thresholds].sum() / codes.sum() == pytest.approx(KEPT_MASS, abs=0.005)


def test_presence_keeps_half_of_a_runs_activation_and_weak_activations_stay_in_the_codes(either):
    codes = np.concatenate([either.codes(layer).toarray() for layer in either.layers])
    assert 0.5 < codes[codes >= either.thresholds].sum() / codes.sum() < 0.9


def planted_layers():
    """Factor 0 has one meaning. Factor 1 has another, and is strongest, at layer 0. Factor 2 is only noise there."""
    random = np.random.default_rng(0)
    one, other = (random.random((2, 4000)) < 0.02) * random.uniform(1, 2, (2, 4000))
    return [csr_matrix(np.c_[one, 1.3 * other, other / 10]), *[csr_matrix(np.c_[one, one, one])] * 3]


def test_a_factor_is_silenced_where_it_is_strong_and_unlike_its_home_unless_the_model_needs_it_there():
    layers = planted_layers()
    agreement = LayerAgreement([[own[:1000] for own in layers], [own[1000:] for own in layers]], 4, 3)
    assert np.argwhere(find_silent(agreement, np.full((4, 1), 768))).tolist() == [[0, 1]]
    assert not find_silent(agreement, np.full((4, 1), 10)).any()


def test_drift_is_counted_from_the_peak_layer():
    importance = np.array([[2, 2, 2, 2], [4, 3, 3, 2], [0.2, 2, 2, 2]])
    assert np.argwhere(drifting(importance, planted_layers().__getitem__)).tolist() == [[1, 1], [1, 2]]


def test_an_export_with_layer_rules_has_all_that_gives_the_codes(runs, corpus, saved, tmp_path):
    run = runs("gpt2")
    stored = np.load(path := run.export("npz", tmp_path / "a.npz"))
    at = int(stored["silent"].sum(axis=1).argmax())
    states, is_silent = run._session.reader.states.read(at, np.arange(150)), stored["silent"][at] > 0
    penalties = stored["penalty"] * stored["layer_weights"][at] * stored["encoder_penalty_weights"]
    normalized = (states - stored["mean"][at]) / stored["scale"][at]
    expected, margins = by_definition(normalized, stored["atoms"].astype(float), penalties, stored["encoder_cut"])
    clear = (margins > 0.005) & ~run.outliers(at)[:150]
    assert clear.mean() > 0.5 and expected[clear][:, is_silent].any() and np.ptp(stored["layer_weights"]) > 0.01

    (module := run.module(at - 1 if at else 1)).load_state_dict(run.module(at).state_dict())
    imported = factorize.import_dictionary(path, corpus, tmp_path / "again", model=saved("gpt2"), tol=1e-3)
    for codes in (
        run.codes(at)[:150].toarray(),
        imported.codes(at)[:150].toarray(),
        module.encode(torch.tensor(states)),
    ):
        np.testing.assert_allclose(codes[clear], (expected * ~is_silent)[clear], atol=2e-3)
    np.testing.assert_allclose(imported.thresholds, run.thresholds, rtol=0.1)


def test_a_factor_with_two_meanings_says_so_by_layer(runs, tmp_path, cli):
    """Without layer rules, some factors of this model drift."""
    run = factorize.encode(factorize.train(runs("gpt2"), tmp_path / "run", layer_rules="none"))
    found = drifting(run.importance, run.codes)
    assert found.any(axis=1).sum() > drifting(runs("gpt2").importance, runs("gpt2").codes).any(axis=1).sum()
    for factor in run.describe():
        assert factor.description.other_layers == np.flatnonzero(found[factor.factor]).tolist()
    factor = run.factor(int(found.any(axis=1).argmax()))
    shown = " ".join(cli("describe", run, "--factor", factor.factor).out.split())
    assert f"at layer {factor.description.other_layers[0]}" in shown


def test_a_masked_models_dictionary_learns_the_states_of_masks(run, runs, make_run):
    store = run._session.reader.states
    assert 0.015 < len(store.masked_tokens()) / run.info().tokens <= 0.03
    assert len(runs("gpt2")._session.reader.states.masked_tokens()) == 0

    texts = [sentence.replace(sentence.split()[2], "[MASK]", 1) for sentence in tiny.sentences(30, seed=5)]
    ours, without = (
        np.mean([token.unexplained for token in own.inspect(texts, layer=0) if token.piece == "[MASK]"])
        for own in (run, make_run(masked_share=0))
    )
    assert ours < 0.5 * without


def test_what_a_factor_says_is_measured_through_the_later_blocks(tmp_path):
    """Dimension 0 is on at "king". Only a later block turns it into dimension 1, which the head reads as five words."""
    model, tokenizer = tiny.make("llama")
    words, tokenizer.backend_tokenizer.decoder = ["left", "right", "city", "road", "bird"], ByteLevel()
    king, *said = tokenizer.convert_tokens_to_ids([f"Ġ{word}" for word in ("king", *words)])
    with torch.no_grad():
        (table := model.model.embed_tokens.weight).normal_()[:, :2] = 0
        for weights in (own for name, own in model.named_parameters() if "proj" in name or "lm_head" in name):
            weights *= 0.02
        table[king, 0], mlp = 6, model.model.layers[2].mlp
        mlp.gate_proj.weight[0, 0], mlp.up_proj.weight[0, 0], mlp.down_proj.weight[1, 0] = 1, 1, 0.5
        model.lm_head.weight[said, 1] = 2
    np.save(tmp_path / "atoms.npy", np.eye(32, dtype=np.float32)[[0, *range(2, 32)]])
    settings = {"texts": tiny.passages(100), "model": (model, tokenizer), "penalty": 0.05, "layers": [0, 1]}
    planted, other = factorize.import_dictionary(tmp_path / "atoms.npy", out=tmp_path / "run", **settings).describe(
        [0, 5]
    )
    assert sorted(planted.description.says) == sorted(words) and other.description.says == []


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_the_word_part_is_the_best_multiple_of_the_own_state_outside_the_codes_span(runs, family):
    run, pair, layer, text = runs(family), tiny.make(family), 2, "The old king left the city."
    tokens, coder = run.inspect(text, layer=layer), run._session.coder()
    states = (tiny.direct_states(family, *pair, text)[layer] - run.mean[layer]) / run.scale[layer]
    ordinary = coder.model.tokenizer.ordinary()
    common = coder.model.states([np.array([id]) for id in ordinary[:: -(-len(ordinary) // 128)]], [layer])[0].mean(0)
    for token, state in list(zip(tokens, states, strict=True))[1:]:
        atoms = run.atoms[[own.factor for own in token.factors]]
        residual = state - [own.activation for own in token.factors] @ atoms
        own = (tiny.direct_states(family, *pair, token.piece)[layer, 0] - common) / run.scale[layer]
        own = own - np.linalg.lstsq(atoms.T, own)[0] @ atoms
        part = own * (own @ residual) / (own @ own)
        assert token.word_part == pytest.approx(np.linalg.norm(part), abs=0.01)
        assert token.unexplained_word == pytest.approx(np.sum((residual - part) ** 2) / (state @ state), abs=1e-3)
    assert max(token.word_part for token in tokens) > 0.2


def test_evaluate_and_attribute_have_the_word_part_beside_the_factors(run, tmp_path, cli):
    run = factorize.open_run(shutil.copytree(run.path, tmp_path / "run"))
    found = run.evaluate(layers=0)
    assert found.fvu_word < 0.9 * found.fvu and found.loss_rise_word != found.loss_rise
    assert run.evaluate(layers=0, loss_tokens=0).fvu_word is None, "The word part needs the model."
    answer = run.attribute("The old king [MASK] the city.", layers=[1])
    rests = {rest.kind: rest.estimate for rest in answer.unexplained}
    assert rests["word"] != 0 and answer.layers[0].factors + sum(rests.values()) == pytest.approx(
        answer.layers[0].change, rel=0.05, abs=0.01
    )
    assert "word part" in cli("inspect", run, "The old king left.", "--word", "king", "--layer", 1).out


def test_the_word_part_is_not_taken_from_a_huge_first_state(runs, monkeypatch):
    coder = runs("gpt2")._session.coder()
    read, ids = coder.model.states, np.array(tiny.make("gpt2")[1](" old king left")["input_ids"])

    def with_a_sink(windows, layers):
        states = read(windows, layers)
        states[:, np.cumsum([0, *map(len, windows[:-1])])] = 1000
        return states

    states = coder.dictionary.normalize(read([ids], [0])[0], 0)
    codes = coder.dictionary.encode_normalized(states, 0)
    monkeypatch.setattr(coder.model, "states", with_a_sink)
    assert np.linalg.norm(WordParts(coder.model, coder.dictionary).of(ids, states, codes, 0), axis=1).max() > 0.2
