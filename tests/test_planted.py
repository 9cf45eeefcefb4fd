"""The planted benchmark makes the features that it says, and the benchmarks score rightly."""

import numpy as np
import pytest

from benchmarks.planted_features import Planted
from benchmarks.probing import probe_scores

SMALL = Planted(features=600, width=64, roots=16, depth=2, rarest=0.002)


def test_a_child_fires_only_with_its_parent_and_without_its_siblings():
    fires = SMALL.activations(4000, 0).toarray() > 0
    children = np.flatnonzero(SMALL.parents >= 0)
    assert len(children) == 16 * (4 + 16) and fires[:, children].any(axis=0).mean() > 0.95
    assert not (fires[:, children] & ~fires[:, SMALL.parents[children]]).any()
    assert fires[:, children].reshape(4000, -1, 4).sum(axis=2).max() == 1
    assert fires[:, 0].mean() == pytest.approx(0.4, abs=0.03)


def test_the_true_features_score_one_and_absorbed_parents_score_less():
    truth, atoms = SMALL.activations(4000, 0), SMALL.directions[:80]
    assert SMALL.scores(atoms, truth[:, :80], truth) == pytest.approx(
        {"non-zeros": truth[:, :80].nnz / 4000, "F1": 1, "precision": 1, "recall": 1, "MCC": 1}
    )
    codes = truth[:, :80].toarray()
    codes[:, :16] *= ~codes[:, 16:].reshape(4000, 16, 4).any(axis=2)
    absorbed = SMALL.scores(atoms, type(truth)(codes), truth)
    assert absorbed["precision"] > 0.95 and absorbed["recall"] < 0.85


def test_sparse_probing_finds_a_class_that_two_columns_share_and_nothing_in_noise():
    random = np.random.default_rng(0)
    features = (random.random((2000, 50)) < 0.3).astype(float)
    labels = features[:, [7, 9]].any(axis=1)
    [one], [five] = (probe_scores(features, labels, count) for count in (1, 5))
    assert one == pytest.approx(0.79, abs=0.04) and five == 1
    assert probe_scores(features, random.permutation(labels), 5) == pytest.approx([0.5], abs=0.05)
