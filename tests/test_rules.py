"""The search for rules, on made-up text and factors whose rules are known."""

import random
import re

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.sparse import csc_matrix

from factorize.corpus.windows import Window
from factorize.progress import silent
from factorize.questions.describe.corpus_parts import split_passages
from factorize.questions.describe.rules import RuleMaker, other_factor, rule_text
from factorize.questions.describe.traits import token_traits

MONTHS = ["January", "March", "June", "July", "October", "December"]
COLOURS = ["red", "green", "blue"]
FILLERS = [f"w{a}{b}" for a in "abcdfghjkl" for b in "abcfhjk"]
OTHERS = ["the", "of", "in", "Paris", "Rome", "Oslo", ",", ";", "walking", "singing", "reading", "buying"]


def window(text):
    """A token for each word, but two for a word that ends in -ing."""
    spans = [match.span() for match in re.finditer(r"\w+?(?=ing\b)|\w+|\S", text)]
    return Window(text, 0, np.array([(0, *span) for span in spans], np.int32).reshape(-1, 3))


class Corpus:
    def __init__(self):
        rng = random.Random(0)

        def word():
            kind = rng.choices([FILLERS, OTHERS, MONTHS, COLOURS, None], [8, 4, 2, 1, 3])[0]
            return rng.choice(kind) if kind else str(rng.randint(1, 2000))

        def text():
            words = [word() for _ in range(rng.randint(8, 30))]
            if rng.random() < 0.15:
                words.insert(rng.randrange(len(words)), rng.choice(["bishop", "chapel"]))
            return " ".join(words)

        self.windows = [window(text()) for _ in range(1500)]
        self.passages = np.repeat(np.arange(len(self.windows)), [len(each.tokens) for each in self.windows])
        self.maker = RuleMaker(token_traits(self.windows), *split_passages(self.passages))

    def truth(self, test):
        pieces = [each.pieces() for each in self.windows]
        return np.array([bool(test(own, at)) for own in pieces for at in range(len(own))])

    def describe(self, masks):
        random = np.random.default_rng(0)
        columns = {n: csc_matrix((mask * random.uniform(0.2, 5, len(mask)))[:, None]) for n, mask in enumerate(masks)}
        rules = self.maker.search(columns, silent)
        return [self.maker.description(columns[n], rules[n], rules.get(n - 1), 0) for n in columns]


@pytest.fixture(scope="module")
def made_up():
    return Corpus()


PLANTED = {
    "words": (lambda p, at: p[at] in COLOURS, {"word": {"is:red", "is:green", "is:blue"}}),
    "piece": (lambda p, at: p[at] == "ing", {"piece": {"later:ing"}}),
    "shape": (lambda p, at: re.fullmatch(r"\d{3}", p[at]), {"word": {"shape:three-digits"}}),
    "before": (lambda p, at: p[: at - (p[at] == "ing")][-1:] == ["of"], {"before": {"is:of"}}),
    "after": (lambda p, at: [piece for piece in p[at + 1 :] if piece != "ing"][:1] == [","], {"after": {"is:,"}}),
    "position": (lambda p, at: 4 <= at < 8, {"position": {"at:5-8"}}),
    "topic": (
        lambda p, at: {"bishop", "chapel"} & {*p[max(0, at - 10) : at + 11]},
        {"nearby": {"is:bishop", "is:chapel"}},
    ),
    "pair": (
        lambda p, at: at and p[at].isdigit() and p[at - 1] in MONTHS,
        {"word": {"shape:number"}, "before": {"class:month"}},
    ),
}


@pytest.mark.parametrize("noise", [0, 0.2])
@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_rule_is_recovered(made_up, name, noise):
    """With noise, the factor misses some of its tokens, and fires on as many others at random."""
    test, expected = PLANTED[name]
    truth, random = made_up.truth(test), np.random.default_rng(1)
    lots = random.random(len(truth))
    [found] = made_up.describe([np.where(truth, lots >= noise, lots < noise * truth.mean())])
    # In this text, the only later piece of a word is its last, "ing". So three traits are the same one.
    same = {"part:later": "later:ing", "part:last": "later:ing"}
    assert {slot: {same.get(trait, trait) for trait in own} for slot, own in found.rule.items()} == expected
    assert found.score == pytest.approx(1 - noise, abs=0.08)


def test_random_activations_get_no_rule(made_up):
    random, passages = np.random.default_rng(2), made_up.passages
    by_token = [random.random(len(passages)) < density for density in (0.001, 0.01, 0.05, 0.3, 0.9) for _ in range(8)]
    by_passage = [(random.random(1500) < density)[passages] for density in (0.01, 0.05, 0.3) for _ in range(8)]
    found = made_up.describe([*by_token, *by_passage, np.ones(len(passages), bool), np.zeros(len(passages), bool)])
    assert [each.text for each in found if each.text or each.rule] == []


def test_a_rule_is_scored_on_passages_that_its_search_did_not_see(made_up):
    searched, held_out = split_passages(made_up.passages)
    assert not set(searched.passages) & set(held_out.passages)
    is_searched = np.isin(np.arange(len(made_up.passages)), searched.tokens)
    red, blue = (made_up.truth(lambda p, at, word=word: p[at] == word) for word in ("red", "blue"))
    [found] = made_up.describe([np.where(is_searched, red, blue)])
    assert (found.text, found.score) == (None, 0)


def test_the_score_by_hand_and_a_rule_that_loses_to_its_control(made_up):
    held_out = split_passages(made_up.passages)[1].tokens
    red, blue, green = (made_up.truth(lambda p, at, word=word: p[at] == word) for word in ("red", "blue", "green"))
    column = csc_matrix((3.0 * red + blue)[:, None])
    reds, blues, greens = (mask[held_out].sum() for mask in (red, blue, green))
    found = made_up.maker.description(column, {"word": ["is:red", "is:green"]}, {"word": ["is:blue"]}, 0)
    precision, recall = reds / (reds + greens), 3 * reds / (3 * reds + blues)
    assert found.measures == pytest.approx({"precision": precision, "recall": recall}, abs=1e-3)
    assert found.score == pytest.approx(2 / (1 / precision + 1 / recall), abs=1e-3)
    assert found.control == pytest.approx(2 / (1 + 1 / (1 - recall)), abs=1e-3)
    assert found.text == "“red” or “green”"
    assert made_up.maker.description(column, {"word": ["is:blue"]}, {"word": ["is:red"]}, 0).text is None


@pytest.mark.parametrize(
    ("rule", "text"),
    [
        ({"word": ["shape:number"], "before": ["class:month"]}, "a number after a month"),
        ({"after": ["is:of", "edge:"]}, "any token before “of” or the end of the text"),
        ({"position": ["at:5-8", "at:9-9", "at:1-1"]}, "any token at position 1 or 5 to 9"),
        ({"piece": ["later:s"], "word": ["shape:capitalised"]}, "“-s”, in a capitalised word"),
        (
            {"word": ["ending:ion", "ending:ment"], "piece": ["part:last"]},
            "a word ending in -ion/-ment (its last piece)",
        ),
        ({"word": [f"is:{letter}" for letter in "abcdefgh"]}, "“a”, “b”, “c”, “d”, “e” or 3 others"),
        ({"word": ["is:a", "is:b"], "nearby": ["is:war"]}, "“a” or “b”, near “war”"),
    ],
)
def test_a_rule_reads_as_plain_english(rule, text):
    assert rule_text(rule) == text


def test_no_trait_crosses_from_one_window_into_the_next():
    traits = token_traits([window("chapel of"), window("Paris walking")])
    assert traits.matches({"before": ["is:of"]}).tolist() == [False] * 5
    assert traits.matches({"before": ["edge:"]}).tolist() == [True, False, True, False, False]
    assert traits.matches({"nearby": ["is:chapel"]}).tolist() == [False, True, False, False, False]
    assert traits.matches({"word": ["ending:ing"], "piece": ["part:first"]}).tolist() == [0, 0, 0, 1, 0]


@given(st.lists(st.text(min_size=1, max_size=12), max_size=3), st.randoms())
def test_any_text_in_any_tokens_has_traits_that_can_be_put_into_words(texts, rng):
    windows = []
    for text in texts:
        cuts = sorted(rng.choices(range(len(text) + 1), k=4))
        windows.append(Window(text, 0, np.array([(0, *cuts[at : at + 2]) for at in range(3)])))
    for name, slot in token_traits(windows).slots.items():
        assert slot.holders.shape[0] == 3 * len(texts)
        assert all(rule_text({name: [trait]}) for trait in slot.traits)


@given(st.integers(0, 20), st.sets(st.integers(0, 20), max_size=5))
def test_the_control_is_never_the_factor_itself(factor, among):
    assert other_factor(factor, np.array(sorted(among), int)) in (among - {factor} or {-1})


def test_a_motif_with_a_gap_is_found_in_proteins():
    random = np.random.default_rng(0)
    proteins = ["".join(random.choice([*"ACDEGHKL"], 60)) for _ in range(300)]
    windows = [Window(own, 0, np.array([(0, at, at + 1) for at in range(60)], np.int32)) for own in proteins]
    fires = [at >= 3 and own[at] == own[at - 3] == "C" for own in proteins for at in range(60)]
    maker = RuleMaker(token_traits(windows), *split_passages(np.arange(300).repeat(60)))
    column = csc_matrix(np.array(fires, float)[:, None])
    found = maker.description(column, maker.search({0: column}, silent)[0], None, 0)
    assert found.score > 0.95 and found.rule["-3"] == ["is:c"] and "with “c” 3 tokens earlier" in found.text


def test_a_weak_rule_does_not_stand_as_a_name(made_up):
    """The factor fires on the colours far more often than by chance, but on few of them, and mostly elsewhere."""
    colours, lots = (
        made_up.truth(lambda p, at: p[at] in COLOURS),
        np.random.default_rng(0).random(len(made_up.passages)),
    )
    [found] = made_up.describe([lots < np.where(colours, 0.2, 0.035)])
    assert 0.15 < found.score < 0.3 and found.text is None and found.rule is None
