"""One `Dictionary` turns states into codes, so a new encoder or another solver reaches every part of the product."""

import json
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import tiny
import torch

import factorize
from factorize import FactorizeError, FactorizeWarning
from factorize.config import ENCODERS
from factorize.dictionary.encoder import Encoder
from factorize.solvers.active_set import ActiveSetSolver
from factorize.solvers.fista import FistaSolver
from factorize.store.versions import DEFAULTS

TEXT = "The king left the old city."


class TopThree(Encoder):
    """A code is a state's three largest projections on the atoms, halved."""

    def encode_tensor(self, states, tol):
        projections = (states @ self.atoms_like(states).T).relu() / 2
        values, factors = projections.topk(3)
        return torch.zeros_like(projections).scatter(1, factors, values)


class ScaledTopThree(TopThree):
    """`fit` finds the scale at which the mean activation is 1."""

    @classmethod
    def initial_parameters(cls, factors):
        return {"scale": np.array(1, np.float32)}

    @classmethod
    def fit(cls, dictionary, states, sparsity, within):
        largest = np.sort(states @ dictionary.atoms.T)[:, -3:] / 2
        return dictionary.penalty, {"scale": np.array(1 / largest.mean(), np.float32)}

    def encode_tensor(self, states, tol):
        return super().encode_tensor(states, tol) * self.tensor_like("scale", states)


def by_hand(run, text, layer):
    """The raw states of a text by transformers alone, and their codes by `TopThree`'s rule in NumPy."""
    states = tiny.direct_states("bert", *tiny.make("bert"), text)[layer]
    projections = np.maximum((states - run.mean[layer]) / run.scale[layer] @ run.atoms.T, 0) / 2
    return states, np.where(projections >= np.sort(projections)[:, [-3]], projections, 0)


@pytest.fixture
def third(make_run, monkeypatch):
    monkeypatch.setitem(ENCODERS, "top-three", f"{__name__}:TopThree")
    with pytest.warns(FactorizeWarning, match="Held-out codes have 3.0 non-zeros"):
        return make_run(encoder="top-three", preset="lasso")


def test_a_third_encoder_gives_the_stored_codes_and_those_of_new_text(third):
    _, stored = by_hand(third, third.windows()["text"][0].as_py(), 2)
    np.testing.assert_allclose(third.codes(2)[: len(stored)].toarray(), stored, atol=5e-3)

    states, codes = by_hand(third, TEXT, 2)
    run = factorize.open_run(third.path)
    for token, code in zip(run.inspect(TEXT, layer=2), codes, strict=True):
        assert {entry.factor: pytest.approx(entry.activation, abs=1e-4) for entry in token.factors} == {
            factor: code[factor] for factor in code.nonzero()[0]
        }
    np.testing.assert_allclose(run.encode(TEXT).codes(2).toarray(), codes, atol=1e-4)
    np.testing.assert_allclose(run.module(2).encode(torch.tensor(states)), codes, atol=1e-4)
    assert torch.autograd.gradcheck(run.module(2), torch.tensor(states[:2]).double().requires_grad_())
    assert run.explain(codes[2].argmax(), TEXT, "left", layer=2).activation == pytest.approx(codes[2].max(), abs=1e-4)


@pytest.mark.filterwarnings("ignore::factorize.FactorizeWarning")
def test_a_third_encoder_is_what_evaluate_compare_studies_and_exports_measure(
    third, lasso, corpus, tmp_path, monkeypatch
):
    assert np.array_equal(third.atoms, lasso.atoms)
    found = third.evaluate(loss_tokens=0)
    assert found.l0 == 3 and found.random.l0 == pytest.approx(3, abs=0.3)

    ours, theirs = (np.vstack([each.codes(layer).toarray() for layer in each.layers]) for each in (third, lasso))
    expected = np.corrcoef(ours[:, 5], theirs[:, 5])[0, 1]
    assert expected < 0.99 and third.compare(lasso).matches[5].correlation == pytest.approx(expected, abs=0.002)

    with pytest.warns(FactorizeWarning, match="non-zeros against our 3.0"):
        third.export("npy", tmp_path / "atoms.npy")

    monkeypatch.setattr(ActiveSetSolver, "solve", None)
    assert factorize.study("positions", corpus, run=third, max_tokens=2000).factors is not None


def test_a_run_with_another_encoder_keeps_it_and_an_older_release_refuses_it(third, run, make_run, monkeypatch):
    def manifest(made):
        return json.loads((made.path / "manifest.json").read_text())

    reused = make_run("reused", dictionary=third, **dict.fromkeys(("factors", "sparsity", "steps")))
    assert [manifest(made)["format_version"] for made in (run, third, reused)] == [3, 3, 3]
    assert run.info().settings["encoder"] == "refit"
    assert (reused.codes(1) != third.codes(1)).nnz == 0
    monkeypatch.delitem(DEFAULTS, 3)
    with pytest.raises(FactorizeError, match="has format version 3"):
        factorize.open_run(third.path)


@pytest.mark.filterwarnings("ignore::factorize.FactorizeWarning")
def test_every_question_uses_the_runs_solver(make_run, corpus, tmp_path, monkeypatch):
    run, calls, code_batch = make_run(solver="fista", max_tokens=2000, layers="1,3"), Counter(), FistaSolver.code_batch
    monkeypatch.setattr(ActiveSetSolver, "solve", None)
    questions = {
        "inspect": lambda: run.inspect(TEXT),
        "explain": lambda: run.explain(3, TEXT, "left"),
        "evaluate": lambda: run.evaluate(loss_tokens=0),
        "compare": lambda: run.compare(run),
        "export": lambda: run.export("saelens", tmp_path / "sae"),
        "study": lambda: factorize.study("positions", corpus, run=run, max_tokens=2000),
        "module": lambda: run.module(1)(torch.ones(32)),
    }
    for name, ask in questions.items():
        monkeypatch.setattr(
            FistaSolver, "code_batch", lambda *given, name=name: calls.update([name]) or code_batch(*given)
        )
        ask()
    assert set(calls) == set(questions)


def test_a_run_that_spams_coded_answers_without_spams(copy, monkeypatch):
    expected, path = copy.encode(TEXT).codes(2), copy.path / "manifest.json"
    path.write_text(path.read_text().replace('"solver": "auto"', '"solver": "spams"'))
    monkeypatch.setattr("factorize.store.reader.find_spec", lambda _: None)
    with pytest.warns(FactorizeWarning, match="SPAMS, which is not installed"):
        assert (factorize.open_run(copy.path).encode(TEXT).codes(2) != expected).nnz == 0


def test_the_parameters_that_an_encoder_fits_are_stored_and_used(make_run, monkeypatch):
    monkeypatch.setitem(ENCODERS, "scaled", f"{__name__}:ScaledTopThree")
    run = factorize.open_run(make_run(encoder="scaled", sparsity=3).path)
    assert np.concatenate([run.codes(layer).data for layer in run.layers]).mean() == pytest.approx(1, rel=0.05)


def test_the_attributes_of_the_encoders_can_be_read_without_a_heavy_library():
    program = """
import sys
from factorize.dictionary.dictionary import ENCODERS, encoder_class
assert [name for name in ENCODERS if not encoder_class(name).has_penalty] == ["imported"]
assert not {"torch", "numba", "scipy", "pyarrow"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
