import tracemalloc

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import factorize
from factorize import DictionaryLearner, FactorizeError
from factorize.learning.learner import Learner, LearnerState, make_engine, unit_rows
from factorize.learning.matching import nearest_cosines
from factorize.threads import default_threads


def planted(factors=64, width=32, active=3, rows=8000, seed=0):
    rng = np.random.default_rng(seed)
    atoms, codes = unit_rows(rng.standard_normal((factors, width))), np.zeros((rows, factors))
    chosen = np.argsort(rng.random(codes.shape))[:, :active]
    np.put_along_axis(codes, chosen, rng.uniform(0.5, 1.5, chosen.shape), 1)
    return (codes @ atoms + 0.01 * rng.standard_normal((rows, width))).astype(np.float32), atoms


def recovered(atoms, learned):
    return np.mean((atoms @ learned.T).max(axis=1) >= 0.95)


@pytest.mark.parametrize("target", [{"alpha": 0.1}, {"alpha": 0.3}, {"sparsity": 4}])
@pytest.mark.parametrize("seed", [0, 1])
def test_a_planted_dictionary_is_recovered(target, seed):
    states, atoms = planted(seed=seed)
    learner = DictionaryLearner(64, max_steps=100, random_state=seed, **target).fit(states)
    assert recovered(atoms, learner.components_) >= 0.95
    np.testing.assert_allclose(np.linalg.norm(learner.components_, axis=1), 1, atol=1e-5)


def test_partial_fit_recovers_it_too():
    states, atoms = planted()
    learner = DictionaryLearner(64, alpha=0.2, random_state=0)
    for batch in np.split(states, 16) * 10:
        learner.partial_fit(batch)
    assert recovered(atoms, learner.components_) >= 0.95
    assert np.square(learner.inverse_transform(learner.transform(states)) - states).sum() < 0.1 * (states**2).sum()


@pytest.mark.parametrize("sparsity", [3, 16])
def test_new_states_have_the_sparsity_asked_for_after_few_steps(sparsity):
    states, _ = planted(active=12)
    learner = DictionaryLearner(100, sparsity=sparsity, max_steps=5, random_state=0).fit(states[:6000])
    assert np.count_nonzero(learner.transform(states[6000:])) / 2000 == pytest.approx(sparsity, rel=0.05)


@pytest.mark.parametrize("solver", ["active-set", "fista"])
def test_unused_and_duplicate_atoms_are_revived(solver):
    states, atoms = planted()
    states = np.pad(states, ((0, 0), (0, 1)))
    start = np.pad(atoms, ((0, 0), (0, 1))).astype(np.float32)
    start[0], start[1] = np.eye(33)[32], start[2]  # no state has a part along the first
    learner = Learner(LearnerState(start, np.zeros(64, "f4"), np.zeros(64, "f4"), 0.2), None, make_engine(solver))
    for batch in np.split(states, 16) * 5:
        learner.learn(batch, 80)
    assert learner.snapshot().revived >= 1 and recovered(atoms, learner.snapshot().atoms[:, :32]) == 1


def test_the_torch_engine_learns_what_the_numpy_engine_learns():
    states, _ = planted(active=8, rows=2000)
    options = {"sparsity": 4, "max_steps": 15, "random_state": 0}
    sparse, dense = (DictionaryLearner(64, solver=name, **options).fit(states) for name in ("active-set", "fista"))
    assert np.median((sparse.components_ * dense.components_).sum(axis=1)) > 0.99
    assert dense.alpha_ == pytest.approx(sparse.alpha_, rel=0.05)


def test_the_seed_fixes_the_result():
    states, _ = planted(rows=600)
    one, same, other = (DictionaryLearner(20, alpha=0.2, max_steps=5, random_state=s).fit(states) for s in (0, 0, 1))
    assert np.array_equal(one.components_, same.components_)
    assert not np.allclose(one.components_, other.components_)


@pytest.mark.parametrize("states", [np.zeros((30, 8)), np.ones((3, 8))])
def test_degenerate_states_give_unit_atoms(states):
    learner = DictionaryLearner(12, sparsity=2, max_steps=25, random_state=0).fit(states)
    np.testing.assert_allclose(np.linalg.norm(learner.components_, axis=1), 1, atol=1e-5)


def test_contradictory_or_unreachable_targets_are_refused():
    states, _ = planted(rows=100)
    with pytest.raises(FactorizeError, match="not both"):
        DictionaryLearner(alpha=1, sparsity=3).fit(states)
    with pytest.raises(FactorizeError, match="cannot be reached"):
        DictionaryLearner(64, sparsity=40).fit(states)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_it_is_a_scikit_learn_estimator():
    results = check_estimator(DictionaryLearner(5, alpha=0.5, max_steps=3))
    assert sum(result["status"] == "passed" for result in results) > 30


def test_it_works_in_a_pipeline_and_a_grid_search():
    rng = np.random.default_rng(0)
    kinds = rng.integers(4, size=240)
    states = 3 * np.eye(12)[kinds] + 0.3 * rng.standard_normal((240, 12))
    learner = DictionaryLearner(8, max_steps=10, random_state=0)
    pipeline = make_pipeline(StandardScaler(with_std=False), learner, LogisticRegression())
    search = GridSearchCV(pipeline, {"dictionarylearner__alpha": [100.0, 0.5]}, cv=2, error_score="raise")
    assert search.fit(states, kinds).best_params_ == {"dictionarylearner__alpha": 0.5} and search.best_score_ > 0.9
    alone = GridSearchCV(learner.set_params(alpha=0.5), {"n_components": [1, 8]}, cv=2).fit(states)
    assert alone.best_params_ == {"n_components": 8} and 0.7 < alone.best_score_ < 1


def test_a_few_huge_rows_are_left_out():
    random = np.random.default_rng(0)
    atoms = random.standard_normal((32, 24))
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    states = (random.uniform(0.5, 1.5, (8000, 32)) * (random.random((8000, 32)) < 0.1)) @ atoms
    states[::1000] = 200 * random.standard_normal((8, 24))

    def recovered(**options):
        learner = factorize.DictionaryLearner(40, sparsity=3, random_state=0, **options).fit(states)
        return np.count_nonzero((atoms @ learner.components_.T).max(axis=1) > 0.95)

    assert recovered() >= 31 and recovered(drop_outliers=False) < 24


def test_duplicates_are_found_across_blocks_in_little_memory():
    atoms = np.random.default_rng(0).standard_normal((20_000, 64), np.float32)
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    atoms[[19_999, 4097]] = atoms[[3, 4096]]
    tracemalloc.start()
    repeats = np.flatnonzero(nearest_cosines(atoms) > 0.99)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert repeats.tolist() == [3, 4096, 4097, 19_999] and peak < 10e6 * default_threads()
