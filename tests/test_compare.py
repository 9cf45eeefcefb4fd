from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_matrix

import factorize
from factorize.learning.matching import Correlations, match


@given(st.integers(1, 40), st.integers(1, 40), st.integers(0, 99))
def test_matching_is_one_to_one_and_as_good_as_the_hungarian_method(rows, columns, seed):
    scores = np.random.default_rng(seed).uniform(-1, 1, (rows, columns))
    partners, found = match(scores.__getitem__, rows, columns)
    paired = np.flatnonzero(partners >= 0)
    assert len(set(partners[paired])) == len(paired) and (scores[paired, partners[paired]] == found[paired]).all()
    assert found.sum() == pytest.approx(scores.clip(0)[linear_sum_assignment(scores.clip(0), maximize=True)].sum())


def test_correlations_are_pearsons_and_zero_for_a_constant():
    ours, theirs = np.random.default_rng(0).standard_normal((2, 80, 5)).clip(0)
    ours[:, 3], theirs[:, 4] = 0, 2
    with np.errstate(invalid="ignore"):
        expected = np.nan_to_num(np.corrcoef(ours.T, theirs.T)[:5, 5:])
    found, partners = Correlations(csr_matrix(ours), csr_matrix(theirs)), np.array([2, 0, 4, 1, 3])
    np.testing.assert_allclose(found(slice(0, 5)), expected, atol=1e-9)
    np.testing.assert_allclose(found.between(partners), expected[range(5), partners], atol=1e-9)


def test_two_seeds_by_hand_and_each_factor_keeps_its_best_match(cli, copy, tmp_path):
    other = factorize.encode(factorize.train(copy, tmp_path / "other", seed=1, factors=48))
    assert copy.factor(0).best_match is None
    found = copy.compare(other, max_tokens="1M", out=tmp_path / "a.png")
    cosines = copy.atoms @ other.atoms.T
    assert found.recurring == np.sum(cosines[linear_sum_assignment(cosines.clip(0), maximize=True)] >= 0.7) / 64 > 0
    ours, theirs = (np.vstack([run.codes(layer).toarray() for layer in run.layers]) for run in (copy, other))
    correlations = np.corrcoef(ours.T, theirs.T)[:64, 64:]
    best = correlations[linear_sum_assignment(correlations.clip(0), maximize=True)]
    assert found.recurring_by_activations == np.sum(best >= 0.7) / 64 >= found.recurring_by_both > 0
    pairs = [pair for pair in found.matches if pair.match is not None]
    for pair in pairs:
        assert pair.correlation == pytest.approx(correlations[pair.factor, pair.match], abs=1e-3)
        kept, mirrored = copy.factor(pair.factor).best_match, other.factor(pair.match).best_match
        assert (kept.factor, mirrored.factor, kept.cosine) == (pair.match, pair.factor, mirrored.cosine)

    worse = factorize.train(copy, tmp_path / "worse", seed=2, steps=1)
    again = cli("compare", copy, worse, "--max-tokens", 500, "--json").json["matches"]
    stability = pd.read_csv(copy.export("csv", tmp_path / "table", n=1) / "factors.csv")["stability"].fillna(0)
    assert list(stability) == pytest.approx(
        [max(a.cosine, b["cosine"]) for a, b in zip(found.matches, again, strict=True)]
    )
    assert f"stability {pairs[0].cosine:.2f}" in cli("top", other, pairs[0].match).out
    assert "by activations" in cli("compare", worse, other, "--max-tokens", 500).out


def test_the_same_factors_recur_in_another_order_and_normalisation(copy):
    twin, order = factorize.open_run(copy.path), np.random.default_rng(0).permutation(64)
    stretch, own = np.geomspace(0.3, 3, 32, dtype=np.float32), copy._session.reader.dictionary
    atoms = own.atoms[order] / stretch
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    twin._session.reader.dictionary = replace(own, atoms=atoms, scale=own.scale * stretch)
    found = copy.compare(twin, texts=["She left the old house."], threshold=0.999)
    assert found.recurring == 1 and [pair.match for pair in found.matches] == np.argsort(order).tolist()
    assert found.tokens == 6 and found.silent > 0 and asdict(found)["layers"] == [0, 1, 2, 3]


def test_a_run_beside_itself_is_no_evidence(copy):
    with pytest.warns(factorize.FactorizeWarning, match="very same atoms"):
        assert copy.compare(copy.path, max_tokens=500).recurring == 1
    assert copy.factor(0).best_match is None


def test_runs_that_cannot_be_compared(cli, run, runs, make_run, saved):
    small = {"max_tokens": 2000, "steps": 1, "layers": [1], "call": factorize.collect}
    twin = factorize.train(make_run("twin", model=saved("bert", seed=1), **small))
    for other in (runs("gpt2"), twin):
        outcome = cli("compare", run, other)
        assert outcome.status == 2 and "different models" in outcome.err and "weights" in outcome.err
    with pytest.raises(factorize.FactorizeError, match="one in common"):
        twin.compare(factorize.train(make_run("deep", model=saved("bert", seed=1), **small | {"layers": [2]})))
    assert "up to 1" in cli("compare", run, run, "--threshold", 70).err
