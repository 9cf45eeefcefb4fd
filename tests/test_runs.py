"""What a finished run holds, checked against independent computations."""

import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest
import tiny
import torch
from conftest import checksums
from exact import assert_close, assert_same_codes, exact_codes
from test_top_lists import brute_force

import factorize
from factorize import FactorizeError
from factorize.pipeline.sampling import TrainingTokens
from factorize.solvers.problem import violation
from factorize.store.folder import Folder
from factorize.store.layout import Layout
from factorize.store.states import StateStore


@pytest.mark.parametrize("family", ["bert", "gpt2"])
@pytest.mark.parametrize("preset", [(), ("lasso",)])
def test_stored_activations_agree_with_transformers_and_outside_solvers(runs, family, preset):
    run, pair = factorize.open_run(runs(family, *preset).path), tiny.make(family)
    windows = run.windows().to_pylist()[::9]
    rows = np.concatenate([window["first_token"] + np.arange(window["tokens"]) for window in windows])
    states = np.concatenate([tiny.direct_states(family, *pair, window["text"]) for window in windows], axis=1)
    for layer in run.layers:
        expected, is_sure = exact_codes(run, (states[layer] - run.mean[layer]) / run.scale[layer], layer)
        assert is_sure.mean() > 0.5
        assert_close(run.codes(layer)[rows].toarray()[is_sure], expected[is_sure])
        error = np.square(run.decode(run.codes(layer)[rows], layer) - states[layer]).sum()
        assert error < 0.8 * np.square(states[layer] - run.mean[layer]).sum()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("preset", [None, "lasso"])
def test_a_run_at_the_shipped_tolerance_has_certified_codes_of_the_models_own_states(
    saved, corpus, tmp_path, dtype, preset
):
    run = factorize.create_run(corpus, tmp_path / "run", model=saved("bert"), factors=64, dtype=dtype, preset=preset)
    (model, tokenizer), windows = tiny.make("bert"), run.windows().to_pylist()[::9]
    rows = np.concatenate([window["first_token"] + np.arange(window["tokens"]) for window in windows])
    model = model.to(getattr(torch, dtype))
    states = np.concatenate([tiny.direct_states("bert", model, tokenizer, w["text"]) for w in windows], axis=1)
    assert run.info().settings["tol"] == 0.01 >= run.info().worst_violation > 0.001
    # The margins are for float16 storage; and in bfloat16, for the rounding by which a batch differs from one text.
    most_violation, most_error = (0.015, 0.02) if dtype == "float32" else (0.15, 0.06)
    for layer in run.layers:
        normalized, codes = (states[layer] - run.mean[layer]) / run.scale[layer], run.codes(layer)[rows]
        expected, is_sure = exact_codes(run, normalized, layer)
        gradients = (normalized - codes @ run.atoms) @ run.atoms.T
        if preset:
            assert violation(normalized, run.atoms, codes, run.penalty).max() < most_violation
        else:  # a least-squares fit has no gradient on its support
            assert np.abs(gradients[codes.nonzero()]).max() / run.penalty < most_violation
            stored = run._session.reader.states.read(layer, rows, run._session.reader.dictionary.normalization)
            of_stored, is_far = exact_codes(run, stored, layer)
            assert ((codes.toarray() > 0) == (of_stored > 0)).all(axis=1)[is_far].mean() > 0.99
            is_sure &= ((codes.toarray() > 0) == (expected > 0)).all(axis=1)
            assert is_sure.mean() > 0.5
        errors = np.linalg.norm((codes.toarray() - expected) @ run.atoms, axis=1) / np.sqrt(tiny.WIDTH)
        assert errors[is_sure].max() < most_error


def test_top_lists_importance_and_levels_equal_brute_force(run):
    windows, factors = run.tokens()["window"].to_numpy(), run.factors()
    codes = np.stack([run.codes(layer).toarray() for layer in run.layers])
    np.testing.assert_allclose(run.importance, np.sort(codes, axis=1)[:, -10:].mean(axis=1).T, rtol=1e-5)
    for factor in factors:
        assert factor.density == pytest.approx(np.mean(codes[:, :, factor.factor] >= factor.threshold))
        assert factor.peak_layer == np.argmax(factor.importance)
        assert factor.level == ("low" if factor.peak_layer <= 1 else "mid-high")
        for layer in run.layers:
            column, found = codes[layer, :, factor.factor], run.top_contexts(factor.factor, layer, n=99)
            assert [(c.token, c.activation) for c in found] == [
                (t, column[t]) for t in brute_force(column, windows, 12)
            ]


def test_every_token_maps_back_to_its_file_line_and_characters(run, corpus):
    lines, tokens = corpus.read_text().split("\n"), run.tokens().to_pylist()
    assert "".join(token["text"] for token in tokens) == "".join("".join(lines).split())
    for token in tokens:
        assert token["source"]["file"] == str(corpus)
        assert lines[token["source"]["line"] - 1][token["start"] : token["end"]] == token["text"]
    for context in run.top_contexts(3):
        assert context.source.offset + context.start == tokens[context.token]["start"]
        assert context.text[context.start : context.end] == tokens[context.token]["text"]


@pytest.mark.parametrize("family", ["bert", "gpt2"])
@pytest.mark.parametrize("preset", [(), ("lasso",)])
def test_held_out_codes_have_the_sparsity_asked_for(runs, family, preset):
    run = runs(family, *preset)
    held = run.tokens()["held_out"].to_numpy()
    l0 = np.mean([run.codes(layer)[held].nnz / held.sum() for layer in run.layers])
    assert l0 == pytest.approx(6, rel=0.1) and run.info().held_out["l0"] == pytest.approx(l0, rel=0.01)
    fvu, refitted = run.info().held_out["fvu"], run.info().held_out["fvu_refit"]
    rules = run._session.reader.dictionary.rules
    is_least_squares = rules and not rules.silent.any()  # Others do not make up for a silent factor.
    assert fvu < run.info().curve[0]["fvu"] and (refitted == pytest.approx(fvu) if is_least_squares else refitted < fvu)


def test_held_out_states_take_no_part_in_training(run, make_run, monkeypatch):
    read = StateStore.read

    def spoiled(self, layer_indexes, tokens, normalization=None):
        states = read(self, layer_indexes, tokens)
        is_held_out = np.isin(tokens, np.flatnonzero(self.held_out()))
        states[is_held_out] *= -1
        ours = read(self, layer_indexes, tokens, normalization)
        theirs = states if normalization is None else normalization.apply(states, layer_indexes)
        return np.where(is_held_out[:, None], theirs, ours)

    monkeypatch.setattr(StateStore, "read", spoiled)
    with pytest.warns(factorize.FactorizeWarning, match="Held-out codes have"):
        other = make_run()
    assert all(np.array_equal(getattr(other, name), getattr(run, name)) for name in ("atoms", "mean", "scale"))
    assert other.penalty == run.penalty and other.info().held_out["fvu"] > 2 * run.info().held_out["fvu"]


def test_tokens_are_drawn_by_the_root_of_their_count(run):
    folder = Folder(run.path)
    store = StateStore(folder, Layout.load(folder))
    slots, _ = TrainingTokens(store, 0.5, 0, reserve=False).draw(np.random.default_rng(0), 200_000)
    expected = np.sqrt(np.bincount(store.token_ids()[~store.held_out()]))
    slots = slots[~np.isin(slots, store.masked_tokens())]
    np.testing.assert_allclose(np.bincount(store.token_ids()[slots]) / len(slots), expected / expected.sum(), atol=2e-3)


def test_new_text_gets_the_stored_codes(either):
    run = either
    windows = run.windows().to_pylist()[:7]
    encoded = run.encode(window["text"] for window in windows)
    assert encoded.tokens()["text"].equals(run.tokens()["text"][: len(encoded.tokens())])
    for layer in run.layers:
        assert_same_codes(run, encoded.codes(layer).toarray(), run.codes(layer)[: len(encoded.tokens())].toarray())


def test_new_text_may_be_long_or_empty(run):
    texts = ["", None, float("nan"), "  " + " ".join(tiny.sentences(20))]
    encoded = run.encode(texts, layers=2)
    tokens = encoded.tokens().to_pylist()
    assert tokens[-1]["window"] > 2 and encoded.codes(2).shape == (len(tokens), 64)
    assert all(texts[token["source"]["row"]][token["start"] : token["end"]] == token["text"] for token in tokens)
    assert run.encode([]).codes(0).shape == (0, 64)


@pytest.mark.parametrize("change", [{"disk_budget": "300kB"}, {"disk_budget": 0}, {"solver": "fista"}])
def test_a_dictionary_gives_the_same_codes_from_recomputed_states_or_another_solver(either, corpus, tmp_path, change):
    run = either
    other = factorize.create_run(corpus, tmp_path, dictionary=run.path, contexts=12, tol=1e-3, **change)
    assert other.penalty == run.penalty and np.array_equal(other.mean, run.mean)
    for layer in run.layers:
        assert_same_codes(run, other.codes(layer).toarray(), run.codes(layer).toarray())
    if "disk_budget" in change:
        assert sum(file.stat().st_size for file in tmp_path.glob("states/*")) <= other.info().settings["disk_budget"]


def test_a_shard_too_large_for_memory_is_coded_in_pieces(either, corpus, tmp_path, monkeypatch):
    run = either
    monkeypatch.setattr("factorize.pipeline.prepare._MOST_SHARDS", 1)
    monkeypatch.setattr("factorize.pipeline.shard_coder.PIECE_BYTES", 100_000)
    monkeypatch.setattr("factorize.pipeline.shard_coder._FEWEST_TOKENS", 1)
    other = factorize.create_run(corpus, tmp_path, dictionary=run.path, disk_budget="1MB")
    assert len(list(tmp_path.glob("codes/*"))) == 1 < len(list(tmp_path.glob("states/*")))
    assert_same_codes(run, other.codes(2).toarray(), run.codes(2).toarray())
    fired = np.mean([other.codes(layer).toarray() >= other.thresholds for layer in other.layers], axis=(0, 1))
    assert [factor.density for factor in other.factors()] == pytest.approx(fired)


def test_a_dictionary_is_refused_for_another_model_unless_that_is_meant(run, saved, tmp_path):
    options = {"out": tmp_path / "new", "texts": tiny.sentences(3), "dictionary": run.path, "layers": [1, 3]}
    with pytest.raises(FactorizeError, match=r"weights.*allow_other_model=True"):
        factorize.create_run(model=saved("bert", seed=1), **options)
    with pytest.raises(FactorizeError, match="width 16"):
        factorize.create_run(model=saved("bert", width=16), allow_other_model=True, **options)
    with pytest.raises(FactorizeError, match="`factors` cannot go with it"):
        factorize.create_run(factors=10, **options)
    other = factorize.create_run(model=saved("bert", seed=1), allow_other_model=True, **options)
    assert np.array_equal(other.scale, run.scale[[1, 3]]) and other.codes(3).nnz


def test_codes_top_gives_the_same_answers_from_fewer_codes(make_run):
    full, top = make_run("all", contexts=2), make_run("top", contexts=2, codes="top")
    assert {name for name, digest in checksums(full).items() if checksums(top)[name] != digest} == {
        name for name in checksums(full) if name.startswith("codes/")
    }
    assert top.info().stages["encode"]["bytes"] < 0.7 * full.info().stages["encode"]["bytes"]
    with pytest.raises(FactorizeError, match='made with `codes="top"`'):
        top.codes(1)


def test_a_sweep_shares_the_states_and_needs_no_model(run, tmp_path, monkeypatch):
    monkeypatch.setattr("factorize.model.loading.load_model", None)
    other = factorize.index(factorize.encode(factorize.train(run.path, tmp_path, penalty=1.0, seed=3)))
    assert (other.path / "states/00000.h5").samefile(run.path / "states/00000.h5")
    assert other.penalty == 1.0 and other.atoms.shape == run.atoms.shape and other.search(factors=0)
    assert other.tokens().equals(run.tokens())


def test_a_sweep_from_a_borrowed_dictionary_carries_over_its_training(run, tmp_path):
    reused = factorize.train(run, tmp_path / "reused", dictionary=run.path)
    assert np.array_equal(factorize.train(reused, tmp_path / "again").atoms, run.atoms)


def test_stages_one_by_one_with_a_loaded_model_give_the_same_run(run, make_run):
    collected = make_run(call=factorize.collect, model=tiny.make("bert"))
    with pytest.raises(FactorizeError, match="`factorize train"):
        collected.top_contexts(0)
    finished = factorize.index(factorize.encode(factorize.train(collected)))
    assert checksums(finished) == checksums(run) and finished.search("the king", "king")
    with pytest.raises(FactorizeError, match="had no name"):
        factorize.open_run(finished.path).encode("the king")


def test_a_moved_model_is_checked(run, saved, tmp_path):
    moved = shutil.copytree(saved("bert"), tmp_path / "moved")
    assert factorize.open_run(run.path, model=moved).encode("the king").codes(1).nnz
    with pytest.raises(FactorizeError, match="differs in its weights"):
        factorize.open_run(run.path, model=saved("bert", seed=1)).encode("the king")


def test_states_beyond_float16_and_rare_huge_ones(make_run, tmp_path):
    network, tokenizer = tiny.make("t5")
    with torch.no_grad():
        network.shared.weight *= 1e5
        network.shared.weight[tokenizer.convert_tokens_to_ids("▁bird")] *= 100
    run = make_run(model=(network, tokenizer), layers="0,3")
    birds = run.tokens()["token_id"].to_pylist().count(tokenizer.convert_tokens_to_ids("▁bird"))
    assert run.info().outliers == [birds, birds] and birds > 0
    huge = np.flatnonzero(run.outliers(3))
    assert run.codes(3, skip_outliers=False)[huge].max() > 10 * run.importance.max()
    assert not {context.token for factor in range(64) for context in run.top_contexts(factor, 3)} & set(huge)
    assert 0.8e5 < run.scale[0, 0] < 1.2e5 and run.info().worst_violation <= 1e-2
    with h5py.File(run.export(out=tmp_path / "a.h5", layers=3)) as file:
        assert np.array_equal(file["codes/3/outliers"], run.outliers(3))


def test_reading_a_moved_run_needs_no_torch_model_or_corpus(run, tmp_path):
    moved = shutil.copytree(run.path, tmp_path / "été 2")
    program = (
        "import sys; sys.modules.update(torch=None, transformers=None, numba=None, sklearn=None)\n"
        "import factorize; run = factorize.open_run(sys.argv[1])\n"
        "assert run.top_contexts(0) and run.factors() and not {'scipy', 'pyarrow', 'faiss'} & set(sys.modules)\n"
        "assert run.codes(1).shape[0] == len(run.tokens()) and run.search(factors=0)"
    )
    before = sorted(moved.rglob("*"))
    subprocess.run([sys.executable, "-c", program, moved], check=True)
    assert sorted(moved.rglob("*")) == before
