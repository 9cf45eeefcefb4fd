"""The statistics of `relate`, in simulations whose truth is known."""

import numpy as np
import pytest
import tiny
from scipy import stats
from scipy.sparse import csr_matrix
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score

from factorize.questions.relate.basis import Basis
from factorize.questions.relate.effects import estimate_effects, holm
from factorize.questions.relate.halves import is_clearly_better, score, select
from factorize.threads import serial_blas


@pytest.fixture(autouse=True)
def quickly():
    """Threads only slow such small products down."""
    with serial_blas():
        yield


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([0.01, 0.04, 0.03, 0.005], [0.03, 0.06, 0.06, 0.02]),
        ([0.6, 0.02, 0.02, 0.9], [1, 0.08, 0.08, 1]),
        ([0.2], [0.2]),
        ([], []),
    ],
)
def test_holms_correction_multiplies_by_the_rank_from_the_end_and_keeps_the_order(given, expected):
    assert holm(given).tolist() == pytest.approx(expected)


def is_rare_enough(count, tries):
    return stats.binomtest(count, tries, 0.05, alternative="greater").pvalue > 0.01


def effects(present, outcome, clusters=None, control=None):
    controls = np.column_stack([np.ones(len(outcome)), *([] if control is None else [control])])
    clusters = np.arange(len(outcome)) if clusters is None else clusters
    return estimate_effects(
        present,
        outcome[:, None] * 1.0,
        np.zeros(present.shape[1], int),
        Basis.of(controls),
        clusters,
        outcome.dtype == bool,
    )


def rare_class(random):
    return random.random((600, 10)) < 0.04, random.random(600) < 0.02


def heavy_tails(random):
    return random.random((600, 10)) < 0.04, random.lognormal(0, 2, 600)


def pure_groups(random):
    clusters = np.repeat(np.arange(80), 10)
    return (random.random((80, 10)) < 0.12)[clusters], (random.random(80) < 0.1)[clusters], clusters


def class_of_one_stratum(random):
    """The factors and the class both occur only where a control is on, and are unrelated there."""
    control = random.random(1000) < 0.1
    return (random.random((1000, 3)) < 0.18) & control[:, None], control & (random.random(1000) < 0.2), None, control


@pytest.mark.parametrize("world", [rare_class, heavy_tails, pure_groups, class_of_one_stratum])
def test_chance_gives_a_finding_at_most_once_in_twenty(world):
    random = np.random.default_rng(0)
    assert is_rare_enough(sum(any(e and e.p < 0.05 for e in effects(*world(random))) for _ in range(200)), 200)


@pytest.mark.parametrize("size", [1, 8])
def test_intervals_cover_a_planted_effect_nineteen_times_in_twenty(size):
    random, clusters, covered = np.random.default_rng(0), np.arange(800) // size, []
    for _ in range(400):
        control = random.normal(size=800)
        present = (random.normal(size=(800, 3))[clusters] + control[:, None]) > 1
        noise = random.normal(size=800)[clusters] + random.normal(size=800) * (1 + present[:, 0])
        low, high = effects(present, 1.5 * present[:, 0] + 3 * control + noise, clusters, control)[0].interval
        covered.append(low < 1.5 < high)
    assert 0.925 <= np.mean(covered) <= 0.975


@pytest.mark.parametrize(("spread", "times", "sign"), [(1, 3, 1), (1.5, 3, 1), (2, 3, 1), (2, 0.3, 1), (1.5, 3, -1)])
def test_intervals_cover_an_effect_on_a_target_with_a_long_tail(spread, times, sign):
    random, size, covered = np.random.default_rng(0), sign * (times - 1) * np.exp(spread**2 / 2), []
    for _ in range(300):
        present = random.random((600, 3)) < 0.08
        found = effects(present, sign * random.lognormal(0, spread, 600) * np.where(present[:, 0], times, 1))[0]
        covered.append(found.interval[0] < size < found.interval[1])
        assert found.p >= 0.05 or np.prod(found.interval) > 0
    assert np.mean(covered) >= 0.92


def test_a_share_never_differs_by_over_a_hundred_points():
    present = np.arange(200)[:, None] < 20
    found = effects(present, present[:, 0] ^ (np.arange(200) % 100 == 0))[0]
    assert found.size < found.interval[1] == 1


def test_a_control_of_many_classes_is_held_fixed_as_its_columns_would_be():
    random = np.random.default_rng(0)
    classes, (control, values) = random.integers(0, 50, 300), random.normal(size=(2, 300, 1))
    sparse, dense = Basis.of(control, classes), Basis.of(np.column_stack([control, np.eye(50)[classes]]))
    np.testing.assert_allclose(sparse.residual(values), dense.residual(values), atol=1e-9)
    assert sparse.size == dense.size and sparse.explained(values.T) == pytest.approx(dense.explained(values.T))


def test_a_factor_that_a_control_fixes_or_that_is_too_rare_is_not_tested():
    random = np.random.default_rng(0)
    control, free = random.random((2, 200)) < 0.5
    present = np.column_stack([control, np.arange(200) < 4, free, free])
    found = effects(present, control + free + random.normal(size=200), control=control)
    assert [effect is not None for effect in found] == [False, False, True, False]


def test_selection_is_the_greedy_one_and_passes_over_a_repeat():
    random = np.random.default_rng(0)
    features, control = random.random((300, 12)) * (random.random((300, 12)) < 0.3), random.normal(size=300)
    outcome = features @ random.normal(size=12) + 5 * control
    expected = []
    for _ in range(5):
        tried = {at: np.column_stack([control, features[:, [*expected, at]]]) for at in {*range(12)} - {*expected}}
        expected.append(max(tried, key=lambda at: LinearRegression().fit(tried[at], outcome).score(tried[at], outcome)))
    basis = Basis.of(np.column_stack([np.ones(300), control]))
    assert select(csr_matrix(features), outcome[:, None], basis, np.arange(300), 5).columns == expected
    twin = features[:, expected[0]] * random.uniform(0.9, 1.1, 300)
    found = select(csr_matrix(np.column_stack([features, twin])), outcome[:, None], basis, np.arange(300), 13).columns
    assert len(found) == 12 and not {12, expected[0]} <= set(found)


def test_the_auc_is_scikit_learns_also_for_shares_and_ties():
    random = np.random.default_rng(0)
    predicted, shares = random.integers(0, 9, (200, 1)), random.integers(0, 3, (200, 1)) / 2
    expected = roc_auc_score(
        [1] * 200 + [0] * 200, [*predicted[:, 0]] * 2, sample_weight=[*shares[:, 0], *1 - shares[:, 0]]
    )
    assert score(predicted, shares, "yes/no") == pytest.approx(expected)
    classes, predicted = np.eye(4)[random.integers(0, 4, 200)], random.random((200, 4))
    assert score(predicted, classes, "classes") == pytest.approx(roc_auc_score(classes, predicted))


def test_only_a_clear_lead_counts_as_better():
    def leads(noise):
        tries = np.random.default_rng(0).normal(size=(40, 3, 500, 1))
        return sum(is_clearly_better(y + noise * a, y + b, y, np.arange(500), "number") for y, a, b in tries)

    assert leads(0.5) == 40 and is_rare_enough(leads(1), 40)


TEXTS = tiny.sentences(300)


def shuffled(random):
    return [{"text": text, "y": random.random() < 0.3} for text in TEXTS]


def by_length(random):
    limit, noise = random.integers(35, 55), random.choice([0, 0.1])
    return [{"text": text, "y": (len(text) > limit) ^ (random.random() < noise)} for text in TEXTS]


def duplicated(random):
    rows = [{"text": text, "y": random.normal()} for text in TEXTS]
    return [{**row, "text": row["text"] + "!" * copy} for at, row in enumerate(rows) for copy in range(1 + at % 5)] * 2


def by_author(random):
    """Each author has a pet word and a level of their own, so a split by rows would find the words."""
    levels = random.normal(size=40)
    rows = enumerate(TEXTS)
    return [{"text": f"{text} {tiny.WORDS[at % 40]}", "y": levels[at % 40], "by": at % 40} for at, text in rows]


@pytest.mark.parametrize("table", [shuffled, by_length, duplicated, by_author])
def test_a_target_that_owes_nothing_to_the_words_gives_no_finding(copy, table):
    """`python -m benchmarks.relating` does the same 200 times, on real text."""
    random, group = np.random.default_rng(0), "by" if table is by_author else None
    found = [copy.relate(table(random), "y", group=group, layers=0, n=8, seed=seed) for seed in range(20)]
    assert is_rare_enough(sum(bool(each.findings) for each in found), 20)
    assert sum(len(each.unconfirmed) for each in found) > 40
