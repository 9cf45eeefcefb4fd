"""The Python calls as people try them in a notebook."""

import dataclasses
import pickle
import random
import shutil

import numpy as np
import pytest
import tiny
import torch
from test_studies import treebank

import factorize
from factorize import DictionaryLearner, FactorizeError, FactorizeWarning
from factorize.questions.study.question import STUDIES

TEXT = "The king left the old city."
STATES = torch.randn(300, 16, generator=torch.Generator().manual_seed(0)).bfloat16()


@pytest.mark.parametrize("solver", ["active-set", "fista"])
@pytest.mark.parametrize(
    "given",
    [STATES, STATES.float().requires_grad_(), STATES.float().flip(0, 1).numpy()[::-1, ::-1]],
    ids=["bfloat16", "with gradients", "reversed view"],
)
def test_tensors_and_views_give_what_the_same_numbers_in_an_array_give(given, solver):
    def fitted(states):
        return DictionaryLearner(24, sparsity=3, max_steps=3, solver=solver, device="auto", random_state=0).fit(states)

    plain = STATES.float().numpy()
    ours, expected = fitted(given), fitted(plain)
    codes, atoms = expected.transform(plain), expected.components_
    assert np.array_equal(ours.components_, atoms) and codes.any()
    np.testing.assert_allclose(ours.transform(given), codes, atol=1e-5)
    np.testing.assert_allclose(ours.inverse_transform(torch.tensor(codes)), codes @ atoms, atol=1e-6)
    found = factorize.sparse_encode(given, atoms[::-1], ours.alpha_, solver, device="auto").codes
    np.testing.assert_allclose(found.toarray()[:, ::-1], codes, atol=0.05)
    ours.partial_fit(given), expected.partial_fit(plain)
    np.testing.assert_allclose(ours.components_, expected.components_, atol=1e-5)


@pytest.mark.parametrize(
    "wrong",
    [{"n_components": 0}, {"n_components": 2.5}, {"alpha": -1}, {"tol": None}, {"solver": "x"}, {"device": "x"}],
)
def test_a_wrong_parameter_of_the_learner_is_refused_by_name(wrong):
    with pytest.raises(FactorizeError, match=next(iter(wrong))):
        DictionaryLearner(**wrong).fit(STATES)


def test_a_run_pickles_without_the_model_that_it_has_loaded(run, make_run, tmp_path, monkeypatch):
    codes = run.encode(TEXT).codes(2)
    pickled, adopted = pickle.dumps(run), make_run(model=tiny.make("bert"))
    monkeypatch.chdir(tmp_path)
    assert len(pickled) < 2000
    for twin in (pickle.loads(pickled), pickle.loads(pickle.dumps(adopted))):
        assert twin.factor(3).top_words == run.factor(3).top_words and (twin.encode(TEXT).codes(2) != codes).nnz == 0


@pytest.mark.filterwarnings("ignore::factorize.FactorizeWarning")
def test_a_factor_stands_for_its_number(copy, corpus, tmp_path):
    fired = copy.inspect(TEXT, "left", layer=2)[0].factors[0]
    factor = copy.factor(fired)
    questions = [
        lambda f: copy.top_contexts(f),
        lambda f: copy.search(factors=f),
        lambda f: copy.search(factors=[f]),
        lambda f: copy.explain(f, TEXT, "left", layer=2),
        lambda f: copy.levels(f, contexts=5),
        lambda f: copy.neighbors(f),
        lambda f: copy.steer(f, "The king [MASK].", add=3),
        lambda f: copy.label(f, "a name"),
        lambda f: [line.get_label() for line in copy.plot([f]).axes[0].lines],
        lambda f: np.load(copy.export("npz", tmp_path / "f.npz", factors=f, overwrite=True))["factors"].tolist(),
        lambda f: factorize.study("attention", run=copy, factors=f, layers=2).factors,
        lambda f: (copy.atoms[f].tolist(), copy.codes(2)[:, f].sum()),
    ]
    for ask in questions:
        assert ask(factor) == ask(fired.factor)
    with pytest.raises(FactorizeError, match="layer must be a whole number; got Factor"):
        copy.top_contexts(3, copy.factor(1))


def test_asking_for_more_contexts_than_were_kept_says_so(copy, tmp_path, recwarn):
    assert len(copy.top_contexts(3, n=12)) == 12 and not recwarn.list
    for ask in (
        lambda: copy.top_contexts(3, n=13),
        lambda: copy.export("jsonl", tmp_path / "all.jsonl", factors=3, n=13),
        lambda: copy.levels(3, contexts=13),
        lambda: copy.report(tmp_path / "report.html", n=13),
    ):
        with pytest.warns(FactorizeWarning, match="keeps 12 contexts for each factor and layer, not 13"):
            ask()


def global_random_states():
    return pickle.dumps([random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()])


@pytest.fixture(scope="module")
def results(saved, corpus, tmp_path_factory):
    """The results of all public calls; and the global random states before and after them."""
    folder, model = tmp_path_factory.mktemp("results"), saved("bert")  # whose pooler is drawn when it is loaded
    tagged, long = treebank(folder / "tagged.conllu"), " ".join(tiny.sentences(30))
    before = global_random_states()
    with pytest.warns(FactorizeWarning):
        run = factorize.create_run(corpus, folder / "run", model=model, factors=64, steps=5, max_tokens=3000)
        other = factorize.train(run, folder / "other", seed=1, solver="fista")
        found = [run, run.info(), run.factors(), run.top_contexts(3, run.layers, 51), run.search(long, "left", n=50)]
        found += [run.inspect(long), run.explain(3, long, "left", method="lime", samples=20), run.levels(3)]
        found += [run.neighbors(3, n=50), run.steer(3, f"{long} [MASK]", add=1), run.evaluate(loss_tokens=200)]
        found += [run.compare(other), run.probe(tagged, column="upos"), run.encode(long), run.module(1)]
        found += [run.report(folder / "report.html"), factorize.verify(run), factorize.prune(other, dry_run=True)]
        for name, word in zip(STUDIES, ("bank", None, "bank", None, None), strict=True):
            found.append(factorize.study(name, tagged, run=run, word=word, max_tokens=1500))
        found.append(DictionaryLearner(8, max_steps=2).fit(STATES))
    shutil.rmtree(folder)
    return found, before, global_random_states()


def test_no_call_changes_a_global_random_state(results):
    assert results[1] == results[2]


def test_without_a_seed_the_learner_follows_numpys_and_each_fit_differs():
    def atoms(random_state=None):
        return DictionaryLearner(8, max_steps=2, random_state=random_state).fit(STATES).components_

    np.random.seed(7)
    first, second = atoms(), atoms()
    assert np.array_equal(first, atoms(np.random.RandomState(7))) and not np.allclose(first, second)


def with_parts(result):
    """A result, the results that are its attributes, and the first of each of its lists."""
    yield result
    for part in vars(result).values() if dataclasses.is_dataclass(result) else [result] * isinstance(result, list):
        for inner in part[:1] if isinstance(part, list) else [part]:
            yield from with_parts(inner) if dataclasses.is_dataclass(inner) else ()


def test_every_result_fits_a_screen(results):
    for result in (part for whole in results[0] for part in with_parts(whole)):
        assert sum(1 + len(line) // 120 for line in repr(result).splitlines()) <= 24, type(result)
    factors = results[0][2]
    assert "factor=4," in repr(factors) and "and 59 more" in repr(factors) and "description=None)" in repr(factors[0])


def test_probes_and_other_results_become_data_frames(results):
    factors, probes = results[0][2], results[0][12]
    table = probes.to_pandas().set_index(["label", "layer"])
    assert len(table) == 4 * len(probes) > 4 and not any(isinstance(cell, dict) for cell in table.iloc[0])
    row, probe = table.loc[probes[1].label, 2], probes[1]
    assert (row.f1, row.logistic_f1, row.always_f1) == (
        probe.layers[2].f1,
        probe.layers[2].logistic.f1,
        probe.always.f1,
    )
    assert probe.to_pandas()["factor"].tolist() == [layer.factor for layer in probe.layers]
    assert factors.to_pandas()["density"].tolist() == [factor.density for factor in factors]
