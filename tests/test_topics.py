"""Names of sentences' factors, and `topics`."""

import csv
import json
import random
import re
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import tiny
from llm_stand_in import completion, is_writing, standing_in
from scipy.sparse import csc_matrix

import factorize
from factorize import FactorizeError
from factorize.questions.describe.naming import Namer, Pile
from factorize.questions.describe.phrases import is_verdict

ROWS = tiny.topical_rows()
OTHERS = ["The staff was friendly.", "We waited an hour.", "Prices are fair here.", "Parking is easy to find."]


def named(having, others=OTHERS, agreeing=None):
    """Name a factor that is present in some texts. Those and the others each stand 30 times."""
    texts = [*having, *others] * 30
    present = np.array([[1.0 * (text in having), 1.0 * (text == others[0])] for text in texts])
    held_out = np.arange(len(texts)) >= len(texts) * 2 // 3
    mask = None if agreeing is None else np.array([text in agreeing for text in texts])
    return Namer(Pile(texts, csc_matrix(present), held_out), [1, 1]).name(0, mask)


def test_a_name_has_a_key_phrase_a_typical_sentence_and_a_score_beside_its_control():
    found = named(
        ["The chicken was very dry.", "My steak was dry and tough.", "It was not dry.", "The rice was too dry."]
    )
    assert (found.phrase, found.by, found.score) == ("dry", "phrase", 1) and found.control < 0.5
    assert "not" not in found.sentence and found.text == f"dry: “{found.sentence}”"


def test_a_phrase_keeps_the_negation_that_most_texts_have():
    found = named(["We will never come back.", "I would never come back here.", "They never come back.", "Come back!"])
    assert found.phrase == "never come back" and "never" in found.sentence


def test_the_sentence_of_a_finding_is_from_a_row_that_agrees():
    having = ["The battery life is great.", "The battery life is far too short for one day."]
    assert named(having).sentence == having[0] and named(having, agreeing=having[1:]).sentence == having[1]


def test_a_language_without_spaces_gets_a_phrase():
    assert named(
        ["服务员态度很差。", "这里的服务员不理人。", "服务员太慢了。"], ["菜很好吃。", "价格便宜。", "环境不错。"]
    ).phrase.startswith("服务员")


def test_factors_of_random_texts_get_no_name():
    rng, texts = np.random.default_rng(0), tiny.sentences(900)
    namer = Namer(Pile(texts, csc_matrix(1.0 * (rng.random((900, 60)) < 0.08)), np.arange(900) % 3 == 0), [1] * 60)
    assert sum(namer.name(factor).text is not None for factor in range(60)) <= 2


@pytest.mark.parametrize(
    ("phrase", "judges"),
    [
        ("worst, ever", True),
        ("never come back", True),
        ("highly recommend", True),
        ("worst service", False),
        ("place", False),
    ],
)
def test_a_bare_verdict_is_told_from_a_reason(phrase, judges):
    assert is_verdict(phrase) == judges


def subject_of(topic):
    return next((name for name, words in tiny.SUBJECTS.items() if re.match(r"\w*", topic.name)[0] in words), None)


def test_each_subject_is_a_broad_topic_with_its_rows_and_examples(topical):
    found, counts = topical.topics(), Counter(row["subject"] for row in ROWS)
    broad = [topic for topic in found.topics if topic.parent is None]
    assert (
        found.rows == 600
        and found.covered > 0.95
        and [own.rows for own in broad] == sorted((own.rows for own in broad), reverse=True)
    )
    for subject, count in counts.items():
        topic = max((own for own in broad if subject_of(own) == subject), key=lambda own: own.naming.score)
        assert abs(topic.rows - count) <= 0.15 * count and topic.share == topic.rows / 600
        assert (
            all(ROWS[own.source.row]["text"] == own.text for own in topic.examples)
            and subject in topic.examples[0].text.lower()
        )
    by_factor = {topic.factor: topic for topic in found.topics}
    narrow = [topic for topic in found.topics if topic.parent is not None]
    assert narrow and all(
        by_factor[own.parent].rows >= own.rows and by_factor[own.parent].parent is None for own in narrow
    )
    assert [own.rows for own in topical.topics(n=3).topics] == sorted((own.rows for own in found.topics), reverse=True)[
        :3
    ]


def test_rows_are_counted_with_their_repeats_and_once_however_many_sentences_have_a_topic(sentence_model, tmp_path):
    rows = tiny.topical_rows(300, sentences=3)
    rows += [next(row for row in rows if row["subject"] == "money")] * 40
    run = factorize.create_run(out=tmp_path / "run", texts=rows, unit="sentence", model=sentence_model)
    present = run.pooled(1, "max").matrix.toarray() >= run.thresholds
    found = run.topics("shop", table=pd.DataFrame(rows))
    assert found.rows == 340 == sum(found.group_rows)
    assert [topic.rows for topic in found.topics] == [present[:, topic].sum() for topic in found.topics]
    with pytest.raises(FactorizeError, match=r"was not a file\. Give it as `table`"):
        run.topics("shop")


def test_groups_are_compared(cli, topical):
    found = topical.topics("shop")
    river = next(topic for topic in found.topics if subject_of(topic) == "river")
    for group, share, count in zip(found.groups, river.shares, found.group_rows, strict=True):
        own = [row["subject"] == "river" for row in ROWS if row["shop"] == group]
        assert count == len(own) and abs(share - np.mean(own)) < 0.05
    assert re.search(r"north: (river|water|bird)", cli("topics", topical, "--by", "Shop").out)


@pytest.mark.parametrize(
    ("cell", "first", "count"),
    [
        (lambda at: f"2024-03-{1 + at % 20:02}", "2024-03-01", 20),
        (lambda at: f"{1 + at % 28}.{1 + at % 5}.2024", "2024-01-01", 22),
        (lambda at: f"{2020 + at % 3}-{1 + at % 11:02}-15", "2020-01", 35),
        (lambda at: f"2024-03-01 {at % 24:02}:30", "2024-03-01 00:00", 24),
        (lambda at: 1 + at % 5, "1", 5),
        (lambda at: at / 2, "0 to 37", 8),
        (lambda at: f"name {chr(97 + at % 26)}{'x' * (at % 26 == 0)}", "name ax", 24),
    ],
    ids=["days", "weeks", "months", "hours", "stars", "ranges", "many classes"],
)
def test_dates_give_periods_and_numbers_ranges(cell, first, count, topical):
    found = topical.topics("x", table=[{"text": row["text"], "x": cell(at)} for at, row in enumerate(ROWS)])
    assert (found.groups[0], len(found.groups), sum(found.group_rows)) == (first, count, 600)


def test_the_table_is_found_from_another_folder_and_refused_if_it_has_changed(sentence_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [{**ROWS[0], "text": ""}, *ROWS[:300], {**ROWS[300], "shop": ""}]
    tiny.write_reviews(tmp_path / "t.csv", rows)
    run = factorize.create_run("t.csv", "run", preset="topics", model=sentence_model)
    monkeypatch.chdir(run.path)
    found = run.topics("shop")
    assert sum(found.group_rows) == 300 and "1 row(s) have no value in 'shop'" in found.notes[-1]
    tiny.write_reviews(tmp_path / "t.csv", random.Random(0).sample(rows, len(rows)))
    with pytest.raises(FactorizeError, match="has changed since the run was made"):
        run.topics("shop")


def test_the_files_keep_text_as_text_and_a_label_wins(cli, topical, tmp_path):
    run = factorize.open_run(shutil.copytree(topical.path, tmp_path / "run"))
    first = run.topics().topics[0]
    run.label(first, "=<b>$x^{$")
    outs = [part for name in ("t.html", "t.csv", "t.png") for part in ("--out", tmp_path / name)]
    for by in ([], ["--by", "shop"], ["--by", "day"]):
        shown = cli("topics", run, *by, *outs, "--overwrite", "--json").json["topics"][0]
        assert {"factor", "name", "tier", "rows", "examples"} <= set(shown) and shown["name"] == "=<b>$x^{$"
        assert "=&lt;b&gt;$x^{$" in (tmp_path / "t.html").read_text()
        assert next(csv.DictReader((tmp_path / "t.csv").open()))["name"] == "'=<b>$x^{$"
        assert "=<b>$x^{$" in cli("topics", run, *by).out
    assert run.answer(run.answers()[-1]).by == "day" and "&lt;b&gt;" in run.topics()._repr_html_()


def test_no_number_is_cut_short_in_a_narrow_terminal(cli, topical, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for by in ("shop", "day", "subject"):
        assert not re.search(r"[\d%▁-█]…", cli("topics", topical, "--by", by).out)


def test_a_run_of_tokens_is_pointed_to_the_preset(run):
    with pytest.raises(FactorizeError, match='preset="topics"'):
        run.topics()


def by_commonest_word(request, _):
    """Name whole texts by their commonest subject word. The stand-in's own detection then looks for that."""
    if is_writing(request):
        examples = request["messages"][1]["content"].partition("The other texts")[0].lower()
        word = Counter(re.findall("|".join(tiny.SUBJECTS), examples)).most_common(1)[0][0]
        return completion(json.dumps({"description": f"words: {word}"}))


def test_a_language_model_names_topics_and_a_name_that_fails_is_not_shown(topical, tmp_path):
    run = factorize.open_run(shutil.copytree(topical.path, tmp_path / "run"))
    offline = [topic.name for topic in run.topics(n=4).topics]
    with standing_in(lambda request, _: completion("Nothing at all.") if is_writing(request) else None) as server:
        assert [topic.name for topic in run.topics(n=4, llm=server.url, llm_model="poor").topics] == offline
    with standing_in(by_commonest_word) as server:
        found = run.topics(n=4, llm=server.url.replace("//", "//me:secret@"), llm_model="good").topics
    assert found[0].name == "words: river" and found[0].naming.score > 0.9 and found[0].naming.by == "good"
    assert "secret" not in repr([kept.request for kept in run.answers()])
