"""Hand-built attention maps give the hand-computed figures."""

import conllu
import numpy as np
import pytest
import tiny
from scipy.spatial.distance import jensenshannon
from test_studies import row

from factorize.config import Settings
from factorize.corpus.treebanks import Mention, id_field, read_mentions, read_treebanks
from factorize.model.attention import Attention, Input
from factorize.model.loading import adopt_model
from factorize.progress import silent
from factorize.questions.study.attention import single_heads
from factorize.questions.study.attention.habits import Habits, jensen_shannon
from factorize.questions.study.attention.inputs import Worded, find_words, most_attended
from factorize.questions.study.attention.probes import fit_parser, pair_probe, scores
from factorize.questions.study.subject import Subject


@pytest.fixture(scope="module")
def subject():
    return Subject(adopt_model(tiny.make("bert")), [0], tiny.POSITIONS, 0, silent)


def read(tmp_path, *sentences):
    """Each word is (form, head, relation, and perhaps misc and part of speech)."""
    blocks = ("\n".join(row(number, *word) for number, word in enumerate(words, 1)) for words in sentences)
    (tmp_path / "a.conllu").write_text("# newdoc\n" + "\n\n".join(blocks) + "\n")
    return read_treebanks([tmp_path / "a.conllu"], Settings(), "HEAD")


def pointing(*heads):
    """For each head, the one word to which each word attends."""
    return np.eye(len(heads[0]), dtype=np.float32)[list(heads)]


def name(head):
    return 1, head + 1


def test_habits_by_hand(subject):
    given = Input(subject.model.tokenizer(["the king , left"])[0][:, 0])
    # Positions: [CLS] the king , left [SEP]
    maps = pointing([0, 0, 1, 2, 3, 4], [1, 2, 3, 4, 5, 5], [5] * 6, [0] * 6, [3] * 6, [0] * 6)
    maps[5] = 1 / 6
    habits = Habits(subject, Attention(subject.model), [given])
    habits.add(0, maps)
    distances = habits.distances()
    found = habits.listed(distances, None)
    assert [(at.previous, at.same, at.next, at.first, at.separator, at.punctuation) for at in found[:5]] == [
        (1, 0, 0, 0.25, 0, 0.25),
        (0, 0, 1, 0, 0.25, 0.25),
        (0, 0, 0.25, 0, 1, 0),
        (0.25, 0, 0, 1, 0, 0),
        (0.25, 0.25, 0.25, 0, 0, 1),
    ]
    assert [at.entropy for at in found] == [at.first_entropy for at in found] == pytest.approx([0] * 5 + [np.log(6)])
    assert distances[2, 3] ** 2 == pytest.approx(np.log(2)) and distances[1, 2] ** 2 == pytest.approx(0.75 * np.log(2))
    assert [(at.layer, at.head) for at in found[1:3]] == [(1, 2), (2, 1)]


def test_distances_agree_with_scipy():
    rows = np.random.default_rng(0).dirichlet(np.full(30, 0.3), (4, 50)).astype(np.float32)
    expected = [[np.sqrt(np.mean(jensenshannon(a, b, axis=1) ** 2)) for b in rows] for a in rows]
    np.testing.assert_allclose(jensen_shannon(rows.reshape(4, -1), 50), expected, atol=1e-4)


def test_a_word_gets_the_sum_of_its_pieces_and_gives_their_mean():
    maps = np.array([[[1, 0, 0, 0], [0, 0.2, 0.2, 0.6], [0.4, 0, 0.4, 0.2], [0.1, 0.3, 0.4, 0.2]]], np.float32)
    worded = Worded(Input(np.zeros(3)), np.array([1, 3]), np.array([2, 3]))
    found = worded.between_words(maps, np.array([True, False, False, False]))
    np.testing.assert_allclose(found[0], [[1, 0, 0], [0.2, 0.4, 0.4], [0.1, 0.7, 0.2]], atol=1e-6)


def test_a_shared_piece_is_the_earlier_words_unless_the_later_has_no_other(subject):
    [found] = find_words(subject, [("king's bank", [(0, 3), (3, 6), (7, 9), (9, 11)])])  # king ' s bank
    assert (found.first.tolist(), found.last.tolist()) == ([1, 2, 4, 4], [1, 3, 4, 4])


def test_a_word_that_sees_no_other_predicts_nothing():
    causal = np.array([[[1, 0, 0], [0.1, 0.9, 0], [0.2, 0.3, 0.5]]])
    assert most_attended(causal, ~np.eye(3, dtype=bool)).tolist() == [[-1, 0, 1]]


def test_relations_by_hand_in_both_directions_and_on_other_data(tmp_path):
    long, short = read(
        tmp_path,
        [("the", 3, "det"), ("old", 3, "amod"), ("king", 0, "root")],
        [("a", 2, "det"), ("king", 3, "nsubj"), ("left", 0, "root")],
    )
    choosing, scoring = single_heads.RelationCounts(), single_heads.RelationCounts()
    for _ in range(2):
        choosing.add(long, pointing([2, 0, 2], [1, 0, 1]))
    choosing.add(short, pointing([1, 2, 1], [2, 0, 0]))
    assert single_heads.relation_heads(choosing, choosing, name) == [
        single_heads.Relation("det", 3, 1, 1, "dependent", 1, 2, 2 / 3),
        single_heads.Relation("amod", 2, 1, 2, "parent", 1, 1, 1),
        single_heads.Relation("nsubj", 1, 1, 1, "dependent", 1, 1, 1),
    ]
    scoring.add(short, pointing([2, 2, 0], [1, 0, 0]))
    assert single_heads.relation_heads(choosing, scoring, name)[0] == single_heads.Relation(
        "det", 1, 1, 1, "dependent", 0, 2, 0
    )


@pytest.mark.parametrize(
    ("comment", "cells", "mentions", "unpaired"),
    [
        ("", {1: "(1-person-new(2-place)", 3: "1)"}, [("2", 1, 1), ("1", 1, 3)], 0),
        ("", {1: "(e1-x(e1-x", 2: "e1)", 3: "e1)"}, [("e1", 1, 2), ("e1", 1, 3)], 0),
        ("", {1: "(e5[1/2]-x)", 3: "(e5[2/2]-x)"}, [("e5", 1, 1)], 0),
        ("", {"1.1": "(e1-x(e2-x)", 3: "e1)"}, [("e1", 2, 3)], 0),
        ("", {1: "7)", 2: "(8-x"}, [], 2),
        (
            "# global.Entity = entity-GRP\n",
            {1: "(person-1", 2: "person-1)", 3: "(person-2)"},
            [("1", 1, 2), ("2", 3, 3)],
            0,
        ),
    ],
)
def test_mentions_are_read_as_the_format_says(comment, cells, mentions, unpaired):
    lines = (row(at, "w", misc=f"Entity={cells[at]}" if at in cells else "_") for at in (1, "1.1", 2, 3))
    [sentence] = conllu.parse(comment + "\n".join(lines))
    assert read_mentions(sentence, id_field(sentence, 0)) == ([Mention(*entry) for entry in mentions], unpaired)


def test_antecedents_by_hand(subject, tmp_path):
    sentences = read(
        tmp_path,
        [
            ("the", 2, "det", "Entity=(1-x"),
            ("king", 3, "_", "Entity=1)"),
            ("saw", 0, "_"),
            ("water", 3, "_", "Entity=(2-x)"),
        ],
        [("he", 2, "_", "Entity=(1-x)", "PRON"), ("left", 0, "_"), ("water", 2, "_", "Entity=(2-x)")],
    )
    [stretch], tally = single_heads.stretches(subject, sentences), single_heads.AntecedentCounts(2)
    assert list(stretch.anaphors()) == [(4, [1, 3], [1]), (6, [1, 3, 4], [3])]
    # The first head prefers the verb to the antecedents, and the second gets only the pronoun right.
    maps = pointing([0, 0, 0, 0, 1, 0, 3], [0, 0, 0, 0, 1, 0, 4])
    maps[0, :, 5] = 2
    tally.add(stretch, maps)
    choice = single_heads.Choice
    assert single_heads.antecedent_heads(tally, tally, name) == [
        single_heads.Antecedents("all", 2, choice(1, 1, 1, [1, 0.5]), choice(1, 2, 0.5, [0, 0.5]), 0, 0.5),
        single_heads.Antecedents("pronoun", 1, choice(1, 1, 1, [1, 1]), choice(1, 2, 1, [0, 1]), 0, 0),
        single_heads.Antecedents("nominal", 1, choice(1, 1, 1, [1, 0]), choice(1, 2, 0, [0, 0]), 0, 1),
    ]


def test_the_parser_finds_a_head_that_points_from_parent_to_dependent():
    rng = np.random.default_rng(0)
    parents = np.stack([np.full(60, -1), *(rng.integers(word, size=60) for word in range(1, 7))], axis=1)
    maps = 0.3 * rng.random((60, 8, 8, 5))
    maps[np.arange(60)[:, None], parents + 1, np.arange(1, 8), 3] += 0.5
    weights = fit_parser([(maps[:40], parents[:40])])
    assert np.array_equal(scores(maps[40:], weights).argmax(dim=2) - 1, parents[40:])
    assert weights[:, 1].argmax() == 3


def test_a_pair_probe_beside_its_baselines():
    rng, held_out = np.random.default_rng(0), np.arange(400) >= 300
    labels, features = np.arange(400) % 4 == 0, rng.standard_normal((400, 3))
    offsets = np.arange(400) % 8 == 0  # it tells half of the pairs that have the label
    assert pair_probe(features, offsets, labels, held_out).accuracy < 0.8
    features[:, 1] += 20 * labels
    found = pair_probe(features, offsets, labels, held_out)
    assert (found.pairs, found.accuracy, found.baseline, found.always) == (100, 1, 0.87, 0.75)
    assert pair_probe(features, offsets, np.zeros(400), held_out) is None
