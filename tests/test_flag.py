"""`flag`: by factors, by a query, by labels and by a saved detector; and the rows that it gives back."""

import csv
import json
import random
import re

import numpy as np
import pandas as pd
import pytest
import tiny
from conftest import leading

import factorize
from factorize import FactorizeError
from factorize.questions.flag import steps

NEW = tiny.topical_rows(200, seed=5)
IS_MONEY = [row["subject"] == "money" for row in NEW]


@pytest.fixture(scope="module")
def money(topical):
    return next(topic.factor for topic in topical.topics().topics if topic.name.startswith("money"))


def agreement(found, truth=IS_MONEY):
    return np.mean(np.equal([row.flagged for row in found.rows], truth))


def test_a_factor_flags_the_rows_in_which_it_is_present(topical, money):
    found = topical.flag(NEW, factors=money)
    expected = (
        topical.encode([row["text"] for row in NEW]).codes(1)[:, money].toarray()[:, 0] / found.factors[0].threshold
    )
    np.testing.assert_allclose([row.score for row in found.rows], expected, atol=0.02)
    assert [row.row for row in found.rows] == [*range(200)] and agreement(found) > 0.95 and found.precision is None
    assert all(row.flagged == (row.score >= 1) == (row.start is not None) for row in found.rows)


def test_a_query_finds_its_factors_or_says_that_there_are_none(topical):
    found = topical.flag(NEW, query="money")
    assert {IS_MONEY[row.row] for row in found.rows if row.flagged} == {True}
    assert found.rows == topical.flag(NEW, factors=found.factors).rows
    broader = int(re.search(r"nearly as well: (\d+)", found.notes[0])[1])
    assert agreement(topical.flag(NEW, factors=broader)) > 0.98 > agreement(found)
    with pytest.raises(FactorizeError, match=r"No factor of .* is about 'a'"):
        topical.flag(NEW, query="a")


@pytest.mark.parametrize("unit", ["sentence", "passage"])
def test_the_span_is_the_sentence_that_counts(unit, topical, money, tmp_path):
    run = factorize.create_run(out=tmp_path / "run", texts=NEW, dictionary=topical.path, unit=unit)
    text = "  😀 The old road turned left. Money to the bank money letter. "
    [row] = run.flag([{"text": text}], factors=money).rows
    assert text[row.start : row.end] == "Money to the bank money letter."


def test_a_run_of_tokens_marks_the_word(run):
    factor, texts = leading(run, "The king saw money", "money", 0), ["", " The king saw money.", "The king saw it."]
    reader = run._session.reader
    strengths = (
        run.encode(texts[1]).codes(reader.peak_layer(factor))[:, factor].toarray()[:, 0] / run.thresholds[factor]
    )
    blank, row, _ = run.flag([{"text": text} for text in texts], factors=factor).rows
    assert row.score == pytest.approx(strengths.max(), abs=0.02) and not blank.flagged
    assert row.flagged and texts[1][row.start : row.end] == "money"


def test_a_detector_is_fitted_scored_on_held_out_rows_and_saved(topical, cli, tmp_path):
    rows = [
        {"text": row["text"], "spam": ["no", "yes"][row["subject"] in ("money", "king")]} for row in tiny.topical_rows()
    ]
    rows[3]["spam"] = ""
    table, saved = tiny.write_reviews(tmp_path / "t.csv", rows), tmp_path / "spam.json"
    found = cli("flag", topical, table, "--target", "spam", "--save", saved, "--json").json
    assert min(found["precision"], found["recall"], found["f1_factors"]) > 0.95 and len(found["rows"]) == 600
    assert (
        "1 row(s) have no value in 'spam'" in found["notes"][0]
        and json.loads(saved.read_text())["about"] == "spam = yes"
    )
    again = cli("flag", topical, table, "--detector", saved, "--json").json["rows"]
    assert [row["flagged"] for row in again] == [row["flagged"] for row in found["rows"]]
    labelled = [{"text": row["text"], "y": row["subject"] in ("money", "king")} for row in NEW]
    tested = topical.flag(labelled, detector=saved, target="y")
    assert tested.f1 > 0.95 and agreement(tested, [row["y"] for row in labelled]) > 0.95
    assert "On held-out rows: precision" in cli("flag", topical, table, "--target", "spam").out


def test_held_out_figures_are_not_flattered_by_near_duplicates(topical):
    rng = random.Random(0)
    stories = [(" ".join(rng.choices(tiny.WORDS, k=14)), rng.random() < 0.4) for _ in range(80)]
    rows = [{"text": f"RT @u{copy}: {text}", "y": label} for text, label in stories for copy in range(4)]
    found = topical.flag(rows, target="y", keep=False)
    labels = [row["y"] for row in rows]
    flagged = [label for row, label in zip(found.rows, labels, strict=True) if row.flagged]
    assert found.precision < np.mean(labels) + 0.15 < np.mean(flagged)  # The last is the precision on the fitted rows.


def test_wording_counts_where_factors_cannot_tell(topical):
    """The tiny sentence model is blind to the order of words."""
    rows = [{"text": f"{row['text']} {['Red green', 'Green red'][at % 2]}.", "y": at % 2} for at, row in enumerate(NEW)]
    found = topical.flag(rows, target="y", keep=False)
    assert found.f1 > 0.98 and found.f1_factors < 0.75 and next(iter(found.phrases)) == "green red"


def test_chats_are_flagged_with_the_message_and_the_span(sentence_model, tmp_path):
    def chat(row, other):
        said = [
            {"role": "user", "content": other["text"]},
            {"role": "assistant", "content": f"The old road. {row['text']}"},
        ]
        return {"messages": said, "money": int(row["subject"] == "money")}

    said = tiny.topical_rows(400, 5)
    chats = [*map(chat, said, [row for row in tiny.topical_rows(800, 6) if row["subject"] != "money"])]
    (path := tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, chats)))
    run = factorize.create_run(path, tmp_path / "run", preset="topics", model=sentence_model)
    found = run.flag(path, target="money", out=[tmp_path / "out.jsonl", tmp_path / "out.csv"])
    assert found.f1 > 0.9 and {context.role for context in run.top_contexts(found.factors[0].factor)} == {"assistant"}
    for given, row, line in zip(chats, said, (tmp_path / "out.jsonl").read_text().splitlines(), strict=True):
        written = json.loads(line)
        assert written["messages"] == given["messages"]
        if written["flagged"] and given["money"]:
            assert (
                given["messages"][written["message"]]["content"][written["start"] : written["end"]]
                == row["text"]
                == written["span"]
            )
    assert json.loads(pd.read_csv(tmp_path / "out.csv").messages[0]) == chats[0]["messages"]


@pytest.mark.parametrize("source", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("ending", ["csv", "tsv", "jsonl", "parquet"])
def test_the_rows_come_back_in_order_with_their_columns(source, ending, topical, money, tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "_PART_ROWS", 16)
    frame = pd.DataFrame(NEW[:40]).assign(score="-3", id=[f"{at:03}" for at in range(40)])
    frame.loc[[0, 17], "text"], frame.loc[5, "text"] = "", '@shop "money",\nmoney\tbank'
    given, out = tmp_path / f"in.{source}", tmp_path / f"out.{ending}"
    {"csv": lambda: frame.to_csv(given, index=False), "parquet": lambda: frame.to_parquet(given)}.get(
        source, lambda: frame.to_json(given, orient="records", lines=True)
    )()
    found = topical.flag(given, factors=money, out=out)
    read = {"jsonl": lambda: pd.read_json(out, lines=True, dtype=False), "parquet": lambda: pd.read_parquet(out)}
    back = read.get(
        ending, lambda: pd.read_csv(out, sep={"csv": ",", "tsv": "\t"}[ending], dtype=str, keep_default_na=False)
    )()
    assert [*back] == [*frame, "flag_score", "flag_flagged", "flag_start", "flag_end", "flag_span"]
    assert (
        back[["text", "score", "id", "shop"]].values.tolist() == frame[["text", "score", "id", "shop"]].values.tolist()
    )
    assert [str(flag) for flag in back.flag_flagged] == [str(row.flagged) for row in found.rows] and found.rows[
        5
    ].flagged
    assert "2 row(s) have no text" in found.notes[0]


def test_a_formula_stays_text_in_a_spreadsheet(topical, money, tmp_path):
    texts = ["=1+1", "+cmd|' /C calc'!A0", "@SUM(1)", '@a HYPERLINK("x")', "-money"]
    topical.flag([{"text": text} for text in texts], factors=money, out=tmp_path / "out.csv")
    assert [row["text"] for row in csv.DictReader((tmp_path / "out.csv").open())] == [f"'{text}" for text in texts]


def test_a_table_is_read_part_by_part(topical, money, monkeypatch):
    monkeypatch.setattr(steps, "_PART_ROWS", 20)
    read, seen = [], []
    rows = (read.append(row) or row for row in NEW)
    topical.flag(rows, factors=money, progress=lambda now: now.task == "flag" and seen.append(len(read) - now.done))
    assert len(seen) > 10 and max(seen) == 0


def test_a_failure_leaves_no_file_and_the_input_is_never_replaced(topical, money, tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "_PART_ROWS", 20)
    (path := tmp_path / "in.jsonl").write_text("\n".join([*map(json.dumps, NEW), "{broken"]))
    with pytest.raises(FactorizeError, match="line 201 is not JSON"):
        topical.flag(path, factors=money, out=tmp_path / "out.csv")
    with pytest.raises(FactorizeError, match="one of the files that are read"):
        topical.flag(path, factors=money, out=path, overwrite=True)
    assert [*tmp_path.iterdir()] == [path]


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({}, "exactly one of"),
        ({"factors": 1, "query": "money"}, "exactly one of"),
        ({"query": " "}, "is empty"),
        ({"target": "shop"}, "Say which value to flag"),
        ({"target": "subject", "positive": "queen"}, "has no class 'queen'"),
        ({"target": "day", "positive": "2024-03-01", "table": NEW[:100]}, "It takes 10 of each"),
        ({"factors": 1, "positive": "x"}, "does nothing without `target`"),
        ({"factors": 1, "table": [{"text": " "}]}, "There is no text"),
        ({"factors": 1, "out": "out.xlsx"}, "ending in .csv"),
        ({"detector": __file__}, "is not a detector"),
    ],
)
def test_mistakes_are_named(asked, message, topical):
    with pytest.raises(FactorizeError, match=message):
        topical.flag(**{"table": NEW, **asked})


def test_a_detector_is_refused_by_another_dictionary(topical, money, tmp_path):
    topical.flag(NEW, factors=money, save=tmp_path / "d.json")
    other = factorize.encode(factorize.train(topical, tmp_path / "other", seed=1))
    with pytest.raises(FactorizeError, match="another dictionary"):
        other.flag(NEW, detector=tmp_path / "d.json")
