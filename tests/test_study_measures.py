"""Each measure, on planted structure with a known right answer."""

from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import shortest_path
from scipy.stats import ortho_group, spearmanr

from factorize.learning.learner import unit_rows
from factorize.pipeline.dominance import harm
from factorize.questions.study import outliers, positions as position_tables, structural_probe, syntax
from factorize.questions.study.positions import explained_by_position, probe_both, three_parts
from factorize.questions.study.predictors import predictors
from factorize.questions.study.senses import Lexicon, Pairs, leanings
from factorize.questions.study.splitting import hold_out
from factorize.questions.study.trees import Tree, score, score_points
from factorize.questions.study.word_map import cluster


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def noise(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def test_an_outlier_dimension_its_exempt_token_and_a_huge_one_are_found(rng):
    states, kinds = noise(rng, 4000, 64), np.arange(4000) % 20
    states[kinds != 3, 17] -= 24
    states[kinds == 0, 40] = 1000
    tokens = outliers.Tokens(kinds, list("abcdefghijklmnopqrst"), kinds > 0, kinds)
    found, _ = outliers.measure_layer(1, states, tokens, 50)
    first, with_it = found.dimensions[0], 18 / 19
    assert (found.outlier_dimensions, first.dimension, first.exempt_tokens) == ([17], 17, ["d"])
    assert first.share == pytest.approx((with_it * 576 + 1) / (with_it * 576 + 64), abs=0.01)
    assert (first.leads, first.exempt, first.cosine_share) == pytest.approx((with_it, 1 / 19, 1), abs=0.01)
    assert found.similarity["raw"].random > 0.75 and abs(found.similarity["removed"].random) < 0.01
    assert [(at.piece, at.special, at.position, at.dimension, at.count) for at in found.huge] == [
        ("a", True, 0, 40, 200)
    ]


def test_mean_cosines_are_those_of_all_pairs(rng):
    directions, kinds = unit_rows(noise(rng, 30, 5) + 1), rng.integers(4, size=30)
    cosines = {True: [], False: []}
    for a, b in permutations(range(30), 2):
        cosines[kinds[a] == kinds[b]].append(directions[a] @ directions[b])
    different, same = outliers.cosine_parts(directions, kinds)
    assert (different.sum(), same) == pytest.approx((np.mean(cosines[False]), np.mean(cosines[True])), abs=1e-5)


def test_a_warning_names_the_normalisation_that_cures(rng):
    plain, is_first = noise(rng, 3, 200, 64), np.arange(64) == 0
    shifted, stretched = plain + 30 * is_first, plain * (1 + 30 * is_first)
    assert harm(plain, "none") is harm(shifted, "center") is harm(stretched, "standardize") is None
    assert 'Train with `normalize="center"`' in harm(shifted, "none")
    assert 'Train with `normalize="standardize"`' in harm(stretched, "center")


def test_planted_periods_and_rotated_tables(rng):
    angles = 2 * np.pi * np.arange(256)[:, None] / [20, 7]
    table = np.hstack([np.sin(angles) * [2, 1], np.cos(angles) * [2, 1]])
    first, second, *_ = position_tables.periods(table)
    assert (first.period, second.period, second.power) == pytest.approx((20, 7, 0.25), rel=0.02)
    assert position_tables.cka(table, 3 * table @ ortho_group.rvs(4, random_state=0)) == pytest.approx(1)
    assert position_tables.cka(table, rng.permutation(table)) < 0.1


def test_position_is_read_where_it_is_planted_and_not_where_only_training_windows_have_it(rng):
    positions, windows = np.tile(np.arange(40), 80), np.repeat(np.arange(80), 40)
    parts, signal = three_parts(windows, rng), np.outer(positions, noise(rng, 16)).astype(np.float32)
    assert all(len(set(parts[windows == window])) == 1 for window in range(80))
    for reading in probe_both(noise(rng, 3200, 16) + signal, positions, windows, parts, rng):
        assert reading.r2 > 0.98 and reading.error < 1 and abs(reading.shuffled_r2) < 0.2
    hidden = noise(rng, 3200, 16) + signal * (parts < 2)[:, None]
    assert all(reading.r2 < 0.1 for reading in probe_both(hidden, positions, windows, parts, rng))


def test_a_factor_that_follows_position_is_told_from_one_that_does_not(rng):
    positions = np.tile(np.arange(20), 400)
    own, other = 2.0 * (positions == 7), 2.0 * (rng.random(8000) < 0.05)
    codes = csr_matrix(np.stack([own, other, own + other, 0 * own], axis=1))
    r2, means = explained_by_position(codes, positions, np.arange(8000) >= 4000)
    assert r2 == pytest.approx([1, 0, 0.5, 0], abs=0.05) and means[:, 0].argmax() == 7


def test_drift_counts_the_other_tokenizers_extra_pieces():
    ours = SimpleNamespace(text="ab c d", tokens=np.array([[0, 0, 2], [0, 3, 4], [0, 5, 6]]))

    class Theirs:
        prefix = (1,)

        def __call__(self, _):
            return [np.array([[0, 0, 1], [0, 1, 2], [0, 2, 4], [0, 4, 6]])]

    model = SimpleNamespace(tokenizer=Theirs())
    assert [(at.position, at.drift) for at in position_tables.drift(model, model, [ours])] == [(1, 1), (2, 1), (3, 1)]


def test_the_nearest_centroid_is_among_the_words_own_learned_senses():
    vectors = np.array([[1, 0], [1, 0.2], [0, 1], [0.1, 1], [0.1, 1], [1, 0], [0, 1], [1, 1]], np.float32)
    lexicon = Lexicon(np.array([0, 0, 1, 3, 1, 2, 3, 4]), np.array([0, 0, 0, 1, 2]), np.arange(8) < 4)
    rows = np.arange(4, 8)
    assert (
        lexicon.answers(rows, vectors).tolist() == lexicon.answers(rows, csr_matrix(vectors)).tolist() == [1, 0, 3, -1]
    )
    assert lexicon.answers(rows).tolist() == lexicon.answers(rows, 0 * vectors).tolist() == [0, 0, 3, -1]


def test_a_planted_subspace_of_senses_is_learned_under_louder_noise(rng):
    senses, vectors = np.arange(2400) % 80, 5 * noise(rng, 2400, 24)
    vectors[:, :3] = unit_rows(noise(rng, 80, 3))[senses] * 4 + 0.3 * noise(rng, 2400, 3)
    vectors = (vectors @ ortho_group.rvs(24, random_state=0)).astype(np.float32)
    lexicon, rows = Lexicon(senses, np.arange(80) // 2, np.arange(2400) < 480), np.arange(480, 2400)
    assert lexicon.right(rows, vectors).mean() < 0.7
    assert lexicon.right(rows, vectors @ lexicon.sense_directions(vectors)[:, :3]).mean() > 0.95


def test_joining_is_measured_against_the_two_centroids():
    states = np.array([[1, 0], [0, 1], [3, 1], [1, 3]], np.float32)
    tagged = SimpleNamespace(lexicon=Lexicon(np.array([0, 1, 0, 1]), np.array([0, 0]), np.arange(4) < 2))
    found = leanings(tagged, Pairs(np.array([2, 3]), []), states, np.array([[1, 2], [2, 1], [2, 1], [1, 2]], float))
    assert [(at.ratio, at.wrong) for at in (found.alone, found.opposing, found.random)] == [
        (pytest.approx(3), 0),
        (pytest.approx(0.5), 1),
        (pytest.approx(2), 0),
    ]


def test_planted_clusters_are_counted_and_numbered_by_size(rng):
    planted = np.repeat([2, 0, 1], [10, 30, 20])
    assert cluster(unit_rows(noise(rng, 3, 16)[planted] + 0.1 * noise(rng, 60, 16)))[0].tolist() == planted.tolist()


def test_a_factor_is_chosen_on_one_part_and_scored_on_the_other():
    labels, held_out = np.array(["noun", "verb", "", "verb"] * 30, object), np.arange(120) >= 80
    codes = csr_matrix(np.stack([labels == "verb", (labels == "noun") & ~held_out], axis=1).astype(np.float32))
    found = [(at.label, at.factor, at.train_f1, at.f1, at.always) for at in predictors(codes, 2, labels, held_out)]
    assert found == [("verb", 0, 1, 1, pytest.approx(2 / 3)), ("noun", 1, 1, 0, pytest.approx(0.4))]


@given(st.lists(st.integers(0, 9), min_size=2).filter(lambda groups: len(set(groups)) > 1))
def test_held_out_groups_are_whole_and_leave_some_on_each_side(groups):
    groups = np.array(groups)
    held = hold_out(groups, np.random.default_rng(0))
    assert held.any() and not held.all() and not set(groups[held]) & set(groups[~held])


def random_tree(rng, words, first=0):
    order, parents = rng.permutation(words), np.full(words, -1)
    parents[order[1:]] = order[[rng.integers(at) for at in range(1, words)]]
    return Tree(first, parents, np.ones(words, bool))


@given(st.integers(1, 30))
def test_tree_distances_are_path_lengths(words):
    tree = random_tree(np.random.default_rng(words), words)
    edges = np.eye(words)[tree.parents] * (tree.parents >= 0)[:, None]
    assert np.array_equal(tree.distances, shortest_path(edges, directed=False, unweighted=True))


def test_a_chain_is_scored_by_hand():
    # "The old cat sat down ." has the edges 0-2, 1-2, 2-3 and 3-4, besides that of its full stop.
    tree = Tree(0, np.array([2, 2, 3, -1, 3, 3]), np.arange(6) < 5)
    found = score([tree], [tree.chain()])
    assert (found.uuas, score([tree], [tree.distances]).uuas) == (3 / 4, 1)
    assert found.spearman == pytest.approx(
        np.mean([spearmanr(*rows)[0] for rows in zip(tree.distances, tree.chain(), strict=True)])
    )


def test_the_probe_finds_trees_that_are_planted_under_louder_noise(rng):
    planted = [random_tree(rng, 8, 8 * number) for number in range(230)]
    vectors = np.hstack([np.vstack([tree.pythagorean() for tree in planted]), noise(rng, 1840, 16)])
    vectors = (vectors @ ortho_group.rvs(24, random_state=0)).astype(np.float32)
    probe = structural_probe.fit_probe(vectors, *map(structural_probe.batches, (planted[:170], planted[170:190])), rng)
    assert score_points(planted[190:], vectors).uuas < 0.5
    assert score_points(planted[190:], vectors @ probe).uuas > 0.95


def test_edge_lengths_and_overlap_by_hand():
    words = [SimpleNamespace(deprel=name) for name in ("det", "root", "obj")]
    parsed = [(SimpleNamespace(words=words), Tree(0, np.array([1, -1, 1]), np.ones(3, bool)))] * 5
    found = syntax.edge_lengths(parsed, np.array([[1.0, 0], [0, 0], [0, 3]]))
    assert [(at.relation, at.edges, at.length) for at in found] == [("det", 5, 1), ("obj", 5, 9)]
    shared = syntax.overlap(np.array([[1, 0, 0], [0.6, 0.8, 0], [0, 0, 1.0], [0, 1, 0]]), [0, 1], [1, 2])
    assert (shared.shared, shared.expected, shared.cosine, shared.other_cosine) == ([1], 1, 0.3, 0.4)
