"""`relate`, from a user's table to its findings and their files."""

import csv
import json
import re

import pandas as pd
import pytest
import tiny
from serving import serving

import factorize
from factorize.config import Settings
from factorize.corpus.columns import Column
from factorize.model.source import ModelSource
from factorize.tables.table import read_table

ROWS = tiny.reviews()
NASTY = '=1+1 <script>alert("x")</script> $a$ \x1b[31m'


def changed(**columns):
    """The reviews with more or other columns, each made from a row's number and the row."""
    return [{**row, **{name: make(at, row) for name, make in columns.items()}} for at, row in enumerate(ROWS)]


def figures(found):
    return [found.score, found.score_words, *(value for f in found.findings for value in (f.factor, f.effect, f.p))]


@pytest.fixture(scope="module")
def found(described):
    return described.relate(ROWS, "stars", keep=False)


def test_a_planted_word_is_found_with_its_size_and_its_tokens(found, described):
    first = found.findings[0]
    assert first.words[0] == "money" and first.p < 1e-4
    others = [described.relate(tiny.reviews(seed=seed), "stars", keep=False).findings[0] for seed in range(1, 11)]
    assert sum(own.interval[0] < 2 < own.interval[1] for own in (first, *others)) >= 9
    assert first.description is not None and len(found.findings) <= 2
    assert first.mean_with - first.mean_without == pytest.approx(2, abs=0.4)
    orders = {tuple(example.is_counter for example in own.examples[:4]) for own in (first, *others)}
    assert orders - {(False,) * 3} == {(False, False, False, True)}
    for example in first.examples:
        assert example.text == ROWS[example.source.row]["text"]
        assert float(example.outcome) == ROWS[example.source.row]["stars"]
        assert "money" in [example.text[mark.start : mark.end] for mark in example.marks]
    assert found.metric == "r2" and found.score > 0.05 > max(found.score_shuffled, found.score_controls)
    assert described.relate(tiny.reviews(800), "stars", keep=False).score > 0.25  # the word explains 0.46
    assert found.words[0] == "money" and "Plain words do as well" in found._repr_html_()
    assert found.rows == found.choosing + found.testing == 400


def test_a_control_takes_away_what_it_explains(copy):
    rows = changed(shop=lambda _, row: "bank" if "money" in row["text"] else "farm", same=lambda *_: 1)
    found = copy.relate(rows, "stars", controls=["Shop", "same"])
    assert not found.findings and found.score_controls > 0.3 and found.controls == ["length", "Shop"]
    assert any("'same' is the same in every row" in note for note in found.notes)


def test_classes_and_files_are_compared(copy, tmp_path):
    def topic(_, row):
        return next((word for word in ("money", "king") if word in row["text"].lower()), "rest")

    found = copy.relate(rows := changed(topic=topic), "topic")
    assert found.metric == "macro_auc" and found.classes == ["king", "money", "rest"]
    assert any(f.outcome == f.words[0] == "money" and f.effect > 0.6 for f in found.findings)
    against_rest = copy.relate(rows, "topic", positive="MONEY")
    assert against_rest.classes == ["other", "money"] and against_rest.findings[0].effect > 0.6

    for name, has in (("plain.txt", False), ("rich.txt", True)):
        (tmp_path / name).write_text("\n".join(row["text"] for row in ROWS if ("money" in row["text"]) == has))
    for files in ([tmp_path / "plain.txt", tmp_path / "rich.txt"], tmp_path / "*.txt"):
        first = copy.relate(files, split="line").findings[0]
        assert (first.outcome, first.words[0]) == ("rich.txt", "money") and first.effect > 0.6


def test_every_form_of_a_table_gives_the_same_answer(described, found, tmp_path):
    frame = pd.DataFrame(ROWS)
    frame.to_parquet(tmp_path / "a.parquet"), frame.to_excel(tmp_path / "a.xlsx", index=False)
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    german = frame.set_axis(["Review", " STARS"], axis=1).to_csv(sep=";", decimal=",")
    (tmp_path / "a.csv").write_text("Reviews of 2024\n\n" + german + ";;\n")
    for table in (*tmp_path.glob("a.*"), frame, ROWS * 3, ROWS[::-1]):
        assert figures(described.relate(table, "stars", keep=False)) == pytest.approx(figures(found), rel=0.02), table


def test_cells_that_look_alike_are_one_value():
    topic, stars = Column("topic", "--target"), Column("stars", "--control")
    cells = [("café", "12.5"), ("cafe\u0301", "\uff11\uff12\uff0e\uff15"), ("\uff43\uff41\uff46é", "10²")]
    rows = [{"text": "The king left.", "topic": name, "stars": number} for name, number in cells]
    columns = read_table(rows, Settings(), [topic, stars]).columns
    assert columns[topic].spellings == ["café"] and columns[stars].spellings == ["12.5", "10²"]


def test_the_next_question_needs_no_model_and_a_grown_table_only_its_new_rows(copy, monkeypatch):
    monkeypatch.setattr("factorize.tables.coded_table._SHARD_CHARACTERS", 4000)
    rows, reports = tiny.reviews(seed=5), []
    first = copy.relate(rows, "stars")
    with monkeypatch.context() as patch:
        patch.setattr(ModelSource, "load", None)
        assert figures(copy.relate(rows, "stars")) == figures(first)
        other = [{**row, "stars": "" if at % 9 == 0 else at % 2} for at, row in enumerate(rows)]
        assert copy.relate(other, "stars").left_out == {"no value in 'stars'": 45}
    copy.relate(rows + tiny.reviews(50, seed=6), "stars", progress=reports.append)
    assert 50 <= next(report.total for report in reports if report.task == "code") < 150


def test_a_damaged_or_unwritable_cache_costs_only_time(copy, found, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    copy.relate(ROWS, "stars", keep=False)
    assert not list(tmp_path.rglob("tables")) and not (copy.path / "results").exists()
    copy.relate(ROWS, "stars")
    for file in (tmp_path / "cache").rglob("*-layer-*"):
        file.write_bytes(file.read_bytes()[:3000])
    assert figures(copy.relate(ROWS, "stars")) == pytest.approx(figures(found))
    monkeypatch.setenv("XDG_CACHE_HOME", str(copy.path / "manifest.json"))
    with pytest.warns(factorize.FactorizeWarning, match="not kept for the next question"):
        assert figures(copy.relate(ROWS, "stars")) == pytest.approx(figures(found))


def test_a_totals_row_is_left_out_and_far_values_are_pointed_at(described, found):
    total = described.relate(
        [*ROWS, {"text": "Total", "stars": sum(row["stars"] for row in ROWS)}], "stars", keep=False
    )
    assert total.left_out == {"the total of 'stars'": 1} and figures(total) == pytest.approx(figures(found), rel=0.02)
    coded = described.relate(changed(stars=lambda at, row: row["stars"] if at % 15 else -543), "stars", keep=False)
    assert any("27 value(s) of 'stars' lie far outside the others, such as -543" in note for note in coded.notes)
    assert described.factor(found.findings[0]).factor == found.findings[0].factor


def test_what_is_left_out_is_counted(copy):
    rows = changed(kind=lambda at, _: "tiny" if at < 3 else " N/A" if at < 10 else ["Big", "big ", "none"][at % 3])
    rows += [{"text": " ", "kind": "big"}, {"text": "", "kind": ""}, {"text": "A bird."}]
    found = copy.relate(rows, "kind")
    assert found.kind == "yes/no" and found.classes == ["big", "none"] and found.rows == 390
    assert found.left_out == {
        "no text": 1,
        "no value in 'kind' (taken as none: 'N/A')": 8,
        "a class of under 10 distinct texts ('tiny')": 3,
    }


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (changed(y=lambda *_: 5), {}, "Every row has '5'"),
        (changed(y=lambda *_: None), {}, "has no values"),
        (changed(y=lambda at, _: at + 1000), {}, "as an id has. If it is a quantity"),
        (changed(y=lambda at, _: f"r-{at}"), {}, "as an id has"),
        (changed(y=lambda at, _: at < 3), {}, "needs two classes with 10"),
        (changed(y=lambda at, _: f"{1 + at % 5},200"), {}, "may be a decimal point"),
        (changed(y=lambda at, _: ["1.508", "248", "528"][at % 3]), {}, "may stand between thousands"),
        (changed(y=lambda at, _: ["35%", "0.35", "0.2"][at % 3]), {}, "may be on two scales"),
        (changed(y=lambda at, _: [at]), {}, "holds a list"),
        (changed(y=lambda at, _: "ab"[at % 2]), {"kind": "number"}, "not numbers or dates"),
        (changed(y=lambda at, _: "ab"[at % 2]), {"positive": "c"}, "no class 'c'"),
        (changed(y=lambda at, _: at % 2)[:30] * 5, {}, "30 distinct text"),
        (
            changed(y=lambda at, _: at % 2, g=lambda at, _: at % 7),
            {"group": "g"},
            "group(s) of texts that belong together",
        ),
        (changed(y=lambda at, _: at % 2, c=lambda at, _: f"u{at}"), {"controls": "c"}, "give it as `group`"),
        (changed(y=lambda at, _: at % 2), {"controls": "Y"}, "is the target"),
        (ROWS, {}, "no column named 'y'. It has: 'text', 'stars'"),
        (ROWS, {"out": "findings.docx"}, "ending in .html"),
    ],
)
def test_a_question_without_an_answer_is_refused_before_the_model_loads(run, rows, options, cause, monkeypatch):
    monkeypatch.setattr(ModelSource, "load", None)
    with pytest.raises(factorize.FactorizeError, match=re.escape(cause)):
        run.relate(rows, "y", **options)


def test_the_command_writes_files_in_which_text_stays_text(copy, cli, tmp_path):
    rows = changed(
        text=lambda _, row: f"{NASTY[:20]} {row['text']}", y=lambda _, row: NASTY if row["stars"] > 2.6 else "!"
    )
    table, outs = (
        tiny.write_reviews(tmp_path / "t.csv", rows),
        [tmp_path / f"f.{end}" for end in ("html", "csv", "png")],
    )
    asked = ["relate", copy, table, "--target", "y"]
    shown = cli(*asked, *(part for out in outs for part in ("--out", out)))
    assert shown.status == 0 and "\x1b" not in shown.out and "[money]" in shown.out and "not show that" in shown.out
    page = outs[0].read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and ">money</mark>" in page and "Counter-examples" in page
    [first, *_] = csv.DictReader(outs[1].open(newline=""))
    assert first["outcome"] == f"'{NASTY}" and first["example"].startswith(("'=", "[")) and float(first["low"]) > 0
    assert outs[2].read_bytes().startswith(b"\x89PNG")
    assert "add --overwrite" in cli(*asked, "--out", outs[0]).err
    assert "one of the files that are read" in cli(*asked, "--out", table, "--overwrite").err

    answer = cli(*asked, "--json").json
    assert answer["findings"][0]["examples"][0]["source"]["line"] > 1
    html = copy.relate(table, "y")._repr_html_()
    assert "<script" not in html and "money" in html
    with serving(copy) as client:
        assert client.get("findings").json()["items"] == [answer]
        posted = client.post("relate", rows=rows, target="y").json()
        assert (
            posted["score"] == pytest.approx(answer["score"], abs=0.01) and client.get("findings").json()["total"] == 1
        )
    exported = copy.export("run", tmp_path / "shared")
    assert "alert" not in json.dumps([file.read_text() for file in exported.rglob("*.json")])
