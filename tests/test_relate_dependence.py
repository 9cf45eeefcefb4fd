"""Rows that depend on each other confirm nothing false: near-duplicates, time order and numbered groups."""

import random

import numpy as np
import pandas as pd
import pytest
import tiny
from test_relate import ROWS, changed, figures
from test_relate_statistics import is_rare_enough, quickly  # noqa: F401

from factorize import FactorizeError
from factorize.questions.relate.near_duplicates import find_families

STORY = "the council has voted to close the old harbour bridge after three years of repairs"
DRAW = random.Random(0)
OTHERS = [" ".join(f"w{DRAW.randrange(3000)}" for _ in range(DRAW.randint(5, 15))) for _ in range(600)]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("RT @ann: too bad", "RT @bob_2: Too bad! https://t.co/x1"),
        ("Order 1234 is late", "Order 98 is late"),
        (STORY, f"Fwd: wow, {STORY} #news"),
        (STORY, STORY.replace("harbour", "harbor")),
        (STORY, STORY[:62] + "…"),
        ("市议会投票决定关闭旧港口大桥", "快讯市议会投票决定关闭旧港口大桥"),
    ],
)
def test_texts_that_are_nearly_the_same_are_one_family(first, second):
    small, large = find_families([first, *OTHERS, "the council has met again", second])
    assert small[0] == small[-1] and len(set(small)) == len(OTHERS) + 2 and not large.any()


def test_a_signature_does_not_join_texts_and_does_not_hide_their_copies():
    signed = [f"{text} {STORY} and {STORY[::-1]}" for text in [*OTHERS[:300], OTHERS[0] + " again"]]
    small, large = find_families([*signed, *OTHERS[300:]])
    assert small[0] == small[300] and len(set(small)) == 600
    assert set(large[:301]) == {1} and set(large[301:]) == {0}


def test_a_chain_of_texts_is_taken_apart_and_keeps_its_copies_together():
    words = " ".join(OTHERS).split()
    chain = [" ".join(words[at : at + 16]) for at in range(0, 1200, 4)]
    small, templates = find_families([*chain, f"RT @ann: {chain[100]}"])
    assert np.bincount(small).max() <= 30 and small[100] == small[-1] and not templates.any()


def about_subjects(subjects, random):
    """Each subject has three words of its own, and its texts have two of them."""
    words = [random.choice(tiny.WORDS[8:], 3, replace=False) for _ in range(subjects.max() + 1)]
    return [f"{text} {' '.join(random.permutation(words[own])[:2])}" for text, own in zip(TEXTS, subjects, strict=True)]


TEXTS = tiny.sentences(600, seed=1)
IN_RUNS = about_subjects(np.arange(600) // 40, np.random.default_rng(0))
RETWEETS = [f"RT @{'abcde'[copy]}: {text}" for text in TEXTS[:120] for copy in range(5)]
SHUFFLED = np.random.default_rng(0).permutation(600)
IN_TWOS = about_subjects(np.arange(600) // 2, np.random.default_rng(0))


def retweeted(random):
    return pd.DataFrame({"text": RETWEETS, "y": random.integers(0, 2, 120).repeat(5)}).iloc[SHUFFLED], {}


def in_time_order(random):
    return pd.DataFrame({"text": IN_RUNS, "y": random.normal(size=600).cumsum()}), {}


def with_dates(random):
    return in_time_order(random)[0].assign(day=pd.date_range("2020", periods=600)).iloc[SHUFFLED], {"time": "day"}


def numbered_teams(random, texts=IN_RUNS, size=40):
    teams = random.permutation(600 // size).repeat(size)
    table = pd.DataFrame(
        {"text": texts, "y": 3 * random.normal(size=600)[teams] + random.normal(size=600), "team": teams}
    )
    return table.iloc[SHUFFLED], {"controls": "team"}


def many_small_teams(random):
    return numbered_teams(random, IN_TWOS, 2)


@pytest.mark.parametrize("world", [retweeted, in_time_order, with_dates, numbered_teams, many_small_teams])
def test_a_target_that_owes_nothing_to_the_words_gives_no_finding(copy, world):
    """`python -m benchmarks.relating --only dependent` does the same 200 times, on real text."""
    tables = [world(np.random.default_rng(seed)) for seed in range(15)]
    found = [copy.relate(table, "y", layers=0, n=8, seed=seed, **more) for seed, (table, more) in enumerate(tables)]
    assert is_rare_enough(sum(bool(each.findings) for each in found), 15)
    assert sum(len(each.unconfirmed) for each in found) > 30
    assert world is not many_small_teams or np.mean([each.score_controls for each in found]) > 0.15


def test_a_real_effect_is_still_found_in_a_table_that_drifts(copy):
    drift = np.random.default_rng(0).normal(0, 0.3, 400).cumsum()
    found = copy.relate(changed(stars=lambda at, row: row["stars"] + drift[at]), "stars")
    first = found.findings[0]
    assert first.words[0] == "money" and first.interval[0] < 2 < first.interval[1]
    assert found.blocks == 40 and "Neighbouring rows have like values of 'stars'" in " ".join(found.notes)


def test_a_sample_of_a_large_table_comes_from_all_of_its_blocks(copy, monkeypatch):
    monkeypatch.setattr("factorize.questions.relate.halves.MOST_UNITS", 240)
    rows = [{**row, "day": at} for at, row in enumerate(tiny.reviews(4000))]
    assert copy.relate(rows, "stars", time="day", layers=0).findings[0].words[0] == "money"


def test_a_table_that_is_sorted_by_its_target_is_not_in_time_order(copy):
    found = copy.relate(sorted(ROWS, key=lambda row: row["stars"]), "stars")
    assert figures(found) == pytest.approx(figures(copy.relate(ROWS, "stars"))) and not found.blocks


def test_a_few_periods_are_held_fixed_and_rows_without_a_time_are_counted(copy):
    rows = changed(year=lambda at, row: "" if at < 7 else 2020 + at % 2 + 2 * ("money" in row["text"]))
    found = copy.relate(rows, "stars", time="year")
    assert not found.findings and found.controls == ["length", "year"] and found.left_out == {"no number in 'year'": 7}


def test_rows_without_a_group_are_counted(copy):
    found = copy.relate(changed(by=lambda at, _: "" if at < 30 else f"a{at % 50}"), "stars", group="by", layers=0)
    assert any(note.startswith("30 row(s) have no value in 'by', so each is a group") for note in found.notes)
    with pytest.raises(FactorizeError, match="'by' has no values"):
        copy.relate(changed(by=lambda *_: None), "stars", group="by")
