"""Kept answers: no other question replaces one, and they can be listed, read and deleted."""

import json
import os
import shutil
from datetime import UTC, datetime

import pandas
import pytest
import tiny
from serving import serving
from test_no_text import SECRET, tells

import factorize
from factorize import FactorizeError
from factorize.explorer.report import snapshot
from factorize.questions.answers import kept_answers
from factorize.store.cache import folder as cache_folder

pytestmark = pytest.mark.filterwarnings("ignore::factorize.FactorizeWarning")
PAIRS = [{"text": f"The {word} [MASK].", "instead": "The bank [MASK].", "target": "left"} for word in tiny.WORDS[20:]]


def reviews(seed=0):
    """Return rows with two columns of text."""
    return [{**row, "title": row["text"][:40]} for row in tiny.reviews(120, seed)]


@pytest.fixture
def table(tmp_path):
    return tiny.write_reviews(tmp_path / "reviews.csv", reviews())


def test_another_argument_or_input_of_relate_gives_another_answer_and_the_same_replaces_its_own(copy, table, tmp_path):
    def count_after(table=table, **changes):
        copy.relate(table, "stars", **{"layers": 1, "n": 2, **changes})
        return len(copy.answers())

    assert [count_after(), count_after(), count_after(str(table), out=tmp_path / "a.html")] == [1, 1, 1]
    assert [count_after(text_column="title"), count_after(n=3), count_after(seed=1)] == [2, 3, 4]
    (tmp_path / "other").mkdir()
    assert count_after(tiny.write_reviews(tmp_path / "other/reviews.csv", reviews(1))) == 5
    assert count_after(tiny.write_reviews(table, reviews(2))) == 6
    assert count_after(keep=False, seed=9) == 6
    with pandas.ExcelWriter(book := tmp_path / "book.xlsx") as writer:
        for seed, sheet in enumerate("ab"):
            pandas.DataFrame(reviews(seed)).to_excel(writer, sheet_name=sheet, index=False)
    assert [count_after(book, sheet="a"), count_after(book, sheet="b")] == [7, 8]
    frame = pandas.DataFrame(reviews())
    assert [count_after(frame), count_after(frame.copy()), count_after(frame.assign(stars=-frame.stars))] == [9, 9, 10]
    assert [count_after(iter(reviews(seed))) for seed in (0, 1)] == [11, 12]


def test_another_argument_or_model_of_diff_study_or_attribute_gives_another_answer(copy, table, saved, tmp_path):
    other, pairs = shutil.copytree(saved("bert"), tmp_path / "tuned"), tiny.write_reviews(tmp_path / "pairs.csv", PAIRS)
    questions = [
        lambda **changes: copy.diff(other, table, layers=1, max_tokens=300, **changes),
        lambda **changes: factorize.study("outliers", table, run=copy, layers=1, max_tokens=300, **changes),
        lambda **changes: copy.attribute_examples(pairs, layers=1, other_model=other, **changes),
    ]
    others = [
        ({"text_column": "title"}, {"n": 2}),
        ({"text_column": "title"}, {"seed": 1}),
        ({"seed": 1}, {"max_examples": 9}),
    ]
    for done, (ask, changes) in enumerate(zip(questions, others, strict=True), 1):
        for changed in ({}, {}, *changes):
            ask(**changed)
        assert len(copy.answers()) == 3 * done

    model, _ = tiny.make("bert")
    model.get_output_embeddings().bias.data[5] += 1  # only the head differs
    model.save_pretrained(other)
    questions[2]()
    assert [kept.question for kept in copy.answers()] == ["diff"] * 3 + ["study"] * 3 + ["attribute"] * 4


def test_answers_are_listed_shown_and_deleted_by_the_command_in_python_and_over_http(copy, table, cli):
    started = datetime.now(UTC).replace(microsecond=0)
    assert "no answers yet" in cli("answers", copy).err
    made = [cli("relate", copy, table, "--target", "stars", "--seed", seed, "--json").json for seed in range(3)]
    listed = cli("answers", copy, "--json").json
    assert listed == [vars(kept) for kept in copy.answers()]
    assert [*listed[0]] == ["id", "question", "title", "request", "made"]
    assert [(kept["request"]["table"], kept["request"]["seed"]) for kept in listed] == [
        ([str(table)], n) for n in range(3)
    ]
    assert started <= datetime.fromisoformat(listed[0]["made"]) <= datetime.now(UTC)
    ids, shown = [kept["id"] for kept in listed], cli("answers", copy).out
    assert all(id in shown for id in ids) and "target=stars, seed=2" in shown and "encoding" not in shown
    assert cli("answers", copy, ids[1], "--json").json == {**listed[1], "answer": made[1]}
    assert "What goes with stars" in cli("answers", copy, ids[1]).out and copy.answer(ids[2]).seed == 2

    with serving(copy, read_only=True) as client:
        assert client.get("answers").json()["items"] == listed
        assert client.get(f"answers/{ids[0]}").json()["answer"] == made[0]
        assert client.send("DELETE", f"answers/{ids[0]}").status_code == 403
        assert len({str(card["arguments"]) for card in client.get("/explorer/answers").json()}) == 3
    with serving(copy) as client:
        assert [client.send("DELETE", f"answers/{ids[0]}").status_code for _ in range(2)] == [200, 404]
    assert cli("answers", copy, "--delete").status == 2 and cli("answers", copy, ids[1], "--delete").status == 0
    assert copy.delete_answer(copy.answers()[0]).id == ids[2] and copy.answers() == []
    with pytest.raises(FactorizeError, match="no answer with the id"):
        copy.delete_answer("../labels")


def test_a_read_only_run_keeps_new_answers_in_the_cache_and_its_own_cannot_be_deleted(
    copy, table, monkeypatch, tmp_path
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    copy.relate(table, "stars")
    monkeypatch.setattr(os, "access", lambda path, _: path != copy.path)
    copy.relate(table, "stars", seed=1)
    own, cached = sorted(copy.answers(), key=lambda kept: kept.request["seed"])
    with pytest.raises(FactorizeError, match="read-only"):
        copy.delete_answer(own)
    assert copy.delete_answer(cached) == cached and copy.answers() == [own]


def test_an_export_has_no_answer_about_a_users_text_and_keeps_its_own_without_the_corpus(make_run, saved, tmp_path):
    run = make_run(texts=[text.replace(SECRET, "king").replace(SECRET.title(), "King") for text in tiny.passages(200)])
    (folder := tmp_path / "acme").mkdir()
    table = tiny.write_reviews(folder / "a.csv", [{**row, "text": f"{SECRET} {row['text']}"} for row in reviews()])
    run.relate(table, "stars"), run.diff(saved("bert", 1), table, max_tokens=300)
    factorize.study("outliers", table, run=run, word=SECRET, max_tokens=300)
    assert tells(run.path / "results") and not tells(run.export("run", tmp_path / "with-text"))
    assert "acme" not in json.dumps(snapshot(run._session, 1, kept_answers(run._session), lambda _: None), default=vars)

    small = factorize.open_run(run.export("run", tmp_path / "small", text=False))
    small.relate(table, "stars")
    assert [kept.question for kept in small.answers()] == ["relate"]


def test_the_codes_of_a_table_are_not_shared_by_runs_with_other_tolerances(run, table, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name, tol in (("fine", 1e-3), ("rough", 0.3), ("again", 0.3)):
        factorize.encode(factorize.train(run, tmp_path / name), tol=tol).relate(table, "stars", layers=1)
    assert len(list((cache_folder() / "tables").iterdir())) == 2


@pytest.mark.parametrize(
    ("call", "command", "argument", "flag"),
    [
        (
            lambda run: run.top_contexts(1, n=0),
            ["top", 1, "-n", 0],
            "n must be at least 1; got 0",
            "-n must be at least 1",
        ),
        (lambda run: run.steer(1, "a"), ["steer", 1, "a"], "`scale`", "--scale"),
        (lambda run: run.search(), ["search"], "`factors`", "--factor."),
        (lambda run: run.diff("x", sheet="a"), ["diff", "--other-model", "x", "--sheet", "a"], "`sheet`", "--sheet"),
        (lambda run: run.factors(tier=0), ["factors", "--tier", 0], '`preset="best"`', "--preset best"),
    ],
)
def test_a_message_names_the_argument_in_python_and_the_flag_in_the_terminal(call, command, argument, flag, lasso, cli):
    with pytest.raises(FactorizeError) as error:
        call(run := lasso)
    assert argument in str(error.value) and "--" not in str(error.value)
    assert flag in cli(command[0], run, *command[1:]).err


def test_each_result_gives_its_main_table(copy, saved, tmp_path):
    text, pairs = "The king [MASK] the city.", tiny.write_reviews(tmp_path / "pairs.csv", PAIRS)
    for found, rows, columns in [
        (copy.attribute(text), "factors", {"factor", "layer", "estimate", "effect"}),
        (copy.attribute_examples(pairs, layers=1), "factors", {"factor", "name", "share"}),
        (copy.diff(saved("bert", 1), max_tokens=500), "factors", {"factor", "kind", "change"}),
        (copy.diff(saved("bert"), max_tokens=500), "factors", {"factor", "kind", "change"}),
        (copy.compare(copy), "matches", {"factor", "match", "cosine"}),
        (copy.steer(3, text, add=1), "predictions", {"piece", "before", "after"}),
        (copy.explain(3, text, "king"), "tokens", {"piece", "weight"}),
        (copy.evaluate(loss_tokens=0), "layers", {"layer", "fvu", "pca_fvu"}),
    ]:
        frame = found.to_pandas()
        assert len(frame) == len(getattr(found, rows)) and columns <= set(frame.columns), type(found)
    near = copy.neighbors(3, n=2).to_pandas()
    assert list(near.kind) == ["direction"] * 2 + ["together"] * 2 and near.cosine[:2].notna().all()
    family = copy.family(3)
    relatives = [
        *(["parent", own.factor] for own in family.parents),
        *(["child", own.factor] for own in family.children),
    ]
    assert sorted(family.to_pandas()[["role", "factor"]].values.tolist()) == sorted([["factor", 3], *relatives])


def test_no_figure_replaces_a_file_unasked(copy, tmp_path):
    (taken := tmp_path / "taken.png").write_text("mine")
    for draw in (copy.plot, lambda **out: copy.evaluate(loss_tokens=0, **out), lambda **out: copy.compare(copy, **out)):
        with pytest.raises(FactorizeError, match="overwrite=True"):
            draw(out=taken)
    assert taken.read_text() == "mine"
    copy.plot(out=taken, overwrite=True)
    assert taken.read_bytes().startswith(b"\x89PNG")
