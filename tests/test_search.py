import sys
from types import SimpleNamespace

import numpy as np
import pytest

import factorize
from factorize import FactorizeError, FactorizeWarning
from factorize.store import index


def indexed(run, layer):
    tokens = sorted({context.token for factor in range(64) for context in run.top_contexts(factor, layer, 99)})
    codes = run.codes(layer)[tokens].toarray()
    return np.array(tokens), codes / np.linalg.norm(codes, axis=1, keepdims=True)


def test_faiss_finds_the_exact_nearest_from_a_part_of_the_index(run, monkeypatch):
    monkeypatch.setattr(index, "_CANDIDATES", 1)
    tokens, unit = indexed(run, 2)
    assert len(tokens) > 4 * 20 * 5
    text = "She left the river and left a letter."
    for occurrence, row in ((1, 1), (2, 5)):
        code = run.encode(text).codes(2)[row].toarray()[0]
        cosines = unit @ code / np.linalg.norm(code)
        matches = run.search(text, "left", occurrence=occurrence, n=5)
        assert [match.score for match in matches] == pytest.approx(np.sort(cosines)[::-1][:5], abs=1e-5)
        theirs = run.codes(2)[matches[0].token].toarray()[0]
        assert {shared.factor for shared in matches[0].factors} == set(np.flatnonzero(code * theirs))
        assert {match.layer for match in matches} == {2}


def test_a_stored_context_finds_itself(runs):
    run = runs("gpt2")
    context = next(c for f in range(64) for c in run.top_contexts(f, 3) if c.text.lower().count("river") == 1
                   and c.text[c.start : c.end] == " river")  # fmt: skip
    [match] = run.search(context.text, "river", layer=3, n=1)
    assert match.token == context.token and match.score == pytest.approx(1, abs=1e-3)


def test_several_factors_must_all_fire(run):
    tokens, unit = indexed(run, 1)
    pair = np.argsort(unit[0])[-2:].tolist()
    matches = run.search(factors=pair, layer=1, n=10_000)
    assert {match.token for match in matches} == set(tokens[(unit[:, pair] > 0).all(axis=1)])
    assert [match.score for match in matches] == sorted((match.score for match in matches), reverse=True)
    assert run.search(factors=5)[0].layer == run.factor(5).peak_layer


def test_a_word_finds_the_factors_that_have_it_among_their_top_contexts(run):
    def words(factor):
        return {c.text[c.start : c.end].lower() for c in run.top_contexts(factor, run.layers, 99)}

    found = run.factors(word="LEFT")
    assert {factor.factor for factor in found} == {factor for factor in range(64) if "left" in words(factor)}
    assert "left" in map(str.lower, found[0].top_words) and run.factors(word="zebra") == []
    with pytest.warns(FactorizeWarning, match="first part, 'left'"):
        assert run.factors(word="left-hand") == found


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"text": "the king"}, "either a text with `word`"),
        ({"text": "the king", "word": "kin"}, "not in the text"),
        ({"text": "the king", "word": "king", "occurrence": 2}, "occurs 1 time"),
        ({"text": ["the king"], "word": "king"}, "text must be a string"),
        ({"factors": [64]}, "factors 0 to 63"),
        ({"factors": [1], "layer": 4}, "layers 0 to 3"),
    ],
)
def test_bad_queries_are_named(run, query, message):
    with pytest.raises(FactorizeError, match=message):
        run.search(**query)


def test_on_macos_the_same_contexts_are_found_without_faiss_and_mps_falls_back(run, monkeypatch):
    expected = run.search("The king left.", "king")
    monkeypatch.setattr("factorize.store.index.sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.warns(factorize.FactorizeWarning, match="mps.*runs on the CPU"):
        assert factorize.open_run(run.path, device="mps").search("The king left.", "king") == expected


def test_a_band_of_activation_gives_a_seeded_sample_of_just_its_tokens(run, cli):
    factor = int(run.codes(2).getnnz(axis=0).argmax())
    own = run.codes(2)[:, [factor]].toarray()[:, 0] * ~run.outliers(2)
    inside = np.flatnonzero((own >= 0.25 * own.max()) & (own <= 0.5 * own.max()))
    every = run.top_contexts(factor, 2, 10_000, between=(0.25, 0.5))
    assert sorted(context.token for context in every) == inside.tolist() and len(inside) > 40
    assert [context.activation for context in every] == sorted(own[inside].tolist(), reverse=True)
    first, other = (run.top_contexts(factor, 2, 20, between=(0.25, 0.5), seed=seed) for seed in (0, 1))
    assert first != other and len({run._session.reader.layout.shard_of(context.window) for context in first}) > 1
    printed = cli("top", run, factor, "--layer", 2, "-n", 20, "--between", 0.25, 0.5, "--json").json
    assert [context["token"] for context in printed] == [context.token for context in first]
    assert "from 0 to 1" in cli("top", run, factor, "--between", 2, 5).err


def test_a_band_is_not_called_empty_when_an_export_left_the_factors_contexts_out(run, cli, tmp_path):
    kept, left_out = np.argsort(run.codes(2).getnnz(axis=0))[-2:].tolist()
    export = factorize.open_run(run.export("run", tmp_path / "export", factors=[kept], text=True, codes=True))
    ours, theirs = ([c.token for c in each.top_contexts(kept, 2, between=(0.25, 0.5))] for each in (run, export))
    assert ours == theirs and len(ours) == 10
    with pytest.warns(factorize.FactorizeWarning, match=f"without the contexts of factor {left_out}"):
        assert export.top_contexts(left_out, 2, between=(0.25, 0.5)) == []
    assert "No token has" not in cli("top", export, left_out, "--between", 0.25, 0.5).err
    assert "No token has" in cli("top", export, kept, "--between", 0, 1e-12).err
