"""The CUDA path against the CPU's. These skip without a GPU."""

import numpy as np
import pytest
import torch
from test_learner import planted, recovered
from test_runs import assert_close
from test_solvers import problem

import factorize
from factorize.solvers.problem import violation

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("factors", [60, 600])
def test_fista_is_certified(factors):
    states, atoms = problem(3000, factors)
    result = factorize.sparse_encode(states, atoms, 0.8, device="cuda")
    assert violation(states, atoms, result.codes, 0.8).max() <= 1e-2


def test_the_certificate_is_true_when_the_caller_has_tf32_on(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    states, atoms = problem(3000, 600, 256, shared=0.1)
    result = factorize.sparse_encode(states, atoms, 1.7, tol=1e-4, device="cuda")
    assert violation(states, atoms, result.codes, 1.7).max() <= 1e-4 and torch.backends.cuda.matmul.allow_tf32


def test_a_batch_is_coded_with_few_waits():
    states, atoms = problem(3000, 600, 256, shared=0.1)
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with pytest.warns(UserWarning, match="synchroniz") as waits:
            factorize.sparse_encode(states, atoms, 1.7, device="cuda")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(waits) <= 20


def test_the_learner_recovers_a_planted_dictionary():
    states, atoms = planted()
    learner = factorize.DictionaryLearner(64, alpha=0.2, max_steps=100, device="cuda", random_state=0).fit(states)
    assert recovered(atoms, learner.components_) >= 0.95


def test_the_best_recipe_fits_as_well_as_on_the_cpu(make_run):
    ours, theirs = (make_run(device, preset="best", device=device).info().held_out for device in ("cuda", "cpu"))
    assert ours["fvu"] == pytest.approx(theirs["fvu"], rel=0.15) and ours["l0"] == pytest.approx(theirs["l0"], rel=0.05)


def test_a_run_agrees_with_the_cpu(make_run, corpus, tmp_path):
    ours = make_run(device="cuda", disk_budget="1MB")
    theirs = factorize.create_run(corpus, tmp_path / "cpu", dictionary=ours.path, device="cpu")
    assert ours.info().held_out["l0"] == pytest.approx(6, rel=0.1)
    np.testing.assert_allclose(ours.importance, theirs.importance, atol=0.05)
    for layer in ours.layers:
        assert_close(ours.codes(layer).toarray(), theirs.codes(layer).toarray())
