"""The encoder `refit` gives the codes that its definition says, on every path."""

import numpy as np
import pytest
import torch
from exact import by_definition
from hypothesis import given, strategies
from scipy.optimize import nnls
from scipy.sparse import csr_matrix

import factorize
from factorize import FactorizeError
from factorize.learning.learner import unit_rows
from factorize.solvers import fista, refit_solver
from factorize.solvers.choice import make_refit_solver
from factorize.solvers.refit import refit

TEXT = "The king left the old city."


@given(strategies.integers(0, 10**6), strategies.integers(1, 20))
def test_refitting_reaches_the_least_error_also_on_a_singular_support(seed, size):
    random = np.random.default_rng(seed)
    atoms, states = unit_rows(random.standard_normal((size, 12))), random.standard_normal((3, 12))
    atoms[-1] = atoms[0]
    fitted = refit(states, atoms, csr_matrix(random.random((3, size))))
    errors = np.square(states - fitted @ atoms).sum(axis=1)
    assert (fitted.data > 0).all() and errors == pytest.approx([nnls(atoms.T, s)[1] ** 2 for s in states], abs=1e-4)


@pytest.mark.parametrize("solver", ["active-set", "fista"])
@pytest.mark.parametrize("table_factors", [0, 60])
def test_codes_follow_the_definition_with_a_penalty_for_each_factor(solver, table_factors, monkeypatch):
    for module in (fista, refit_solver):
        monkeypatch.setattr(module, "_MOST_TABLE_FACTORS", table_factors)
    random = np.random.default_rng(0)
    atoms, weights = unit_rows(random.standard_normal((60, 24))), random.uniform(0.3, 1.5, 60)
    states, residual = random.standard_normal((80, 24)), np.empty((80, 24))
    found = make_refit_solver(atoms, weights, solver, "cpu", 0.9).solve(states, 0.6, 1e-8, residual)
    expected, _ = by_definition(states, atoms, 0.6 * weights, 0.9)
    assert found.violation.max() <= 1e-8 and 3 < np.count_nonzero(expected) / 80 < 15
    np.testing.assert_allclose(found.codes.toarray(), expected, atol=1e-7)
    np.testing.assert_allclose(residual, states - expected @ atoms, atol=1e-7)


@pytest.mark.parametrize("solver", ["active-set", "fista"])
@given(strategies.integers(1, 150), strategies.integers(1, 70), strategies.sampled_from([0.01, 0.3, 9.0]))
def test_a_refitted_code_is_a_least_squares_fit_over_its_floor_also_with_repeated_atoms(
    solver, factors, width, penalty
):
    random = np.random.default_rng(factors)
    atoms, states = (random.standard_normal((rows, width), np.float32) for rows in (factors, 4))
    atoms, residual = unit_rows(atoms[np.arange(factors) % max(1, factors - 2)]), np.empty_like(states)
    codes = make_refit_solver(atoms, None, solver, "cpu", 0.7).solve(states, penalty, 1e-2, residual).codes
    np.testing.assert_allclose(residual, states - codes @ atoms, atol=1e-3)
    assert (codes.data > 0.69 * penalty).all() and np.abs((residual @ atoms.T)[codes.nonzero()]).max(initial=0) < 5e-3


@pytest.fixture(scope="module")
def refitted(lasso, tmp_path_factory):
    return factorize.index(factorize.encode(factorize.train(lasso, tmp_path_factory.mktemp("refit"), encoder="refit")))


def test_a_refitted_run_has_the_same_atoms_and_sparsity_and_a_better_fit(refitted, lasso):
    ours, theirs = refitted.info().held_out, lasso.info().held_out
    assert np.array_equal(refitted.atoms, lasso.atoms) and ours["l0"] == pytest.approx(6, rel=0.1)
    assert ours["fvu"] == pytest.approx(ours["fvu_refit"], abs=1e-5) and ours["fvu"] < 0.9 * theirs["fvu"]


def test_an_export_holds_all_that_gives_the_codes_and_every_path_gives_them(refitted, tmp_path):
    stored, states = (
        np.load(refitted.export("npz", tmp_path / "a.npz")),
        refitted._session.reader.states.read(2, np.arange(150)),
    )
    normalized = (states - stored["mean"][2]) / stored["scale"][2]
    penalties = stored["penalty"] * stored["encoder_penalty_weights"]
    expected, margins = by_definition(normalized, stored["atoms"].astype(float), penalties, stored["encoder_cut"])
    clear, module = margins > 0.005, refitted.module(2)  # an activation at the cut may fall on either side of it
    assert clear.mean() > 0.6 and np.ptp(penalties) > 0.2 * stored["penalty"]
    np.testing.assert_allclose(refitted.codes(2)[:150].toarray()[clear], expected[clear], atol=1e-3)
    np.testing.assert_allclose(module.encode(torch.tensor(states))[clear], expected[clear], atol=1e-3)
    assert torch.autograd.gradcheck(module, torch.tensor(states[clear][:2]).double().requires_grad_())
    [(_, window)] = refitted._session.coder().cutter.texts([TEXT])
    [(_, normalized)] = refitted._session.coder().normalized_states([window], [2])
    expected, margins = by_definition(normalized, stored["atoms"].astype(float), penalties, stored["encoder_cut"])
    token = refitted.inspect(TEXT, layer=2)[margins.argmax()]  # the one that is furthest from such a choice
    first = token.factors[0]
    explained = refitted.explain(first, TEXT, position=token.start, layer=2)
    assert [first.activation, explained.activation] == pytest.approx([expected[margins.argmax()].max()] * 2, abs=1e-3)


@pytest.mark.filterwarnings("ignore::factorize.FactorizeWarning")
def test_an_import_keeps_the_thresholds_or_fits_those_of_the_encoder_that_is_asked_for(
    refitted, lasso, corpus, saved, tmp_path
):
    def imported(name, source, **settings):
        path = source.export("safetensors", tmp_path / f"{name}.safetensors")
        return factorize.import_dictionary(path, corpus, tmp_path / name, model=saved("bert"), tol=1e-3, **settings)

    assert (imported("same", refitted).codes(2) != refitted.codes(2)).nnz == 0
    for name, source, like in (("lasso", refitted, lasso), ("refit", lasso, refitted)):
        found = imported(name, source, encoder=name, sparsity=6).info()
        assert found.held_out["fvu"] == pytest.approx(like.info().held_out["fvu"], rel=0.05)


def test_thresholds_that_do_not_fit_the_atoms_are_refused(refitted, corpus, saved, tmp_path):
    arrays = dict(np.load(refitted.export("npz", tmp_path / "a.npz")))
    np.savez(tmp_path / "b.npz", **{**arrays, "encoder_penalty_weights": 0 * arrays["encoder_penalty_weights"]})
    with pytest.raises(FactorizeError, match="do not fit its atoms"):
        factorize.import_dictionary(tmp_path / "b.npz", corpus, tmp_path / "b", model=saved("bert"))
