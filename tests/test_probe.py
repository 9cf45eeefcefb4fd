import csv
import random
import re
from dataclasses import asdict

import conllu
import numpy as np
import pytest
import tiny
from hypothesis import given, strategies as st
from scipy.sparse import csr_matrix
from sklearn.metrics import precision_recall_curve, precision_recall_fscore_support

import factorize
from factorize.config import Settings
from factorize.corpus.examples import Example, read_examples
from factorize.corpus.treebanks import word_spans
from factorize.model.alignment import align
from factorize.questions.probe.measure import make_trial
from factorize.questions.probe.scores import Scorer, best_dimensions, best_factors

HEADER = ("text", "start", "end", "label")


def rows(count=60, seed=7):
    words = ((text, word) for text in tiny.sentences(count, seed) for word in re.finditer(r"\w+", text))
    return [(text, *word.span(), "the" if word[0].lower() == "the" else "other") for text, word in words]


def write(path, table, header=HEADER, **dialect):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows([header, *table])
    return path


def best_f1(values, truth):
    """Of any threshold that answers no to the lowest value."""
    precision, recall, _ = precision_recall_curve(truth, values)
    return max((2 * precision * recall / np.maximum(precision + recall, 1e-30))[1:])


@given(st.integers(0, 999))
def test_the_best_cut_is_that_of_brute_force_ties_included(seed):
    rng = np.random.default_rng(seed)
    values, truth = rng.integers(-3, 4, (30, 3)).astype(np.float32), rng.permutation(30) < 12
    codes = csr_matrix(values.clip(0))
    [factor], [dimension] = best_factors(codes, truth[None]), best_dimensions(values, truth[None])
    assert factor.f1 == pytest.approx(max(best_f1(column, truth) for column in values.clip(0).T))
    assert dimension.f1 == pytest.approx(max(best_f1(column, truth) for column in np.hstack([values, -values]).T))
    for cut, given_values in ((factor, codes), (dimension, values)):
        answers = cut.answers(given_values)
        assert 2 * (answers & truth).sum() / (answers.sum() + 12) == pytest.approx(cut.f1)


def test_scores_are_scikit_learns_and_intervals_cover_the_truth():
    rng, score, covered = np.random.default_rng(0), Scorer(np.arange(100)), []
    for _ in range(200):
        truth = rng.random(100) < 0.5
        answers = truth ^ (rng.random(100) < 0.2)
        found = score(answers, truth)
        covered.append(found.f1_interval[0] <= 0.8 <= found.f1_interval[1])
    assert 0.9 <= np.mean(covered) <= 0.99
    expected = precision_recall_fscore_support(truth, answers, average="binary")[:3]
    assert [found.precision, found.recall, found.f1] == pytest.approx(expected)
    copies = Scorer(np.tile(np.arange(100), 9))(np.tile(answers, 9), np.tile(truth, 9))
    assert copies.f1_interval == pytest.approx(found.f1_interval, abs=0.01)  # copies in one text are no more evidence
    assert score(truth, truth).f1_interval[0] < 1


@pytest.mark.parametrize("documents", [3, 30])
def test_the_parts_share_no_document_or_window_and_both_have_the_rare_label(documents):
    windows = np.arange(600) // 5
    examples = [Example(f"{n // 5}", 0, 1, "ab"[n % 23 == 0], "f", n, n * documents // 600) for n in range(600)]
    trial = make_trial(examples, windows, ["a", "b"], 0, seed=0, insist=True)
    units = windows if documents == 3 else np.array([example.document for example in examples])
    assert not set(units[trial.scored]) & set(units[~trial.scored])
    assert 250 <= trial.scored.sum() <= 350 and 12 <= trial.truth[1, trial.scored].sum() <= 15


def test_the_scores_are_those_of_the_stated_factor_and_threshold_on_the_other_file(run, tmp_path):
    train, test = write(tmp_path / "a.csv", rows()), rows(30, seed=8)
    [found] = run.probe(train, "THE", test=write(tmp_path / "b.csv", test), layers=[0, 2])
    texts, truth = list(dict.fromkeys(row[0] for row in test)), np.array([row[3] == "the" for row in test])
    encoded = run.encode(texts)
    tokens = {(texts[t["source"]["row"]], t["start"]): t["token"] for t in encoded.tokens().to_pylist()}
    for at in found.layers:
        answers = encoded.codes(at.layer).toarray()[[tokens[row[:2]] for row in test], at.factor] > at.threshold
        expected = precision_recall_fscore_support(truth, answers, average="binary")[:3]
        assert [at.precision, at.recall, at.f1] == pytest.approx(expected)
        assert min(at.f1, at.logistic.f1) > 0.7 and at.dimension.f1 > found.always.f1
    assert (found.test, found.test_positives, found.majority.f1) == (len(test), truth.sum(), 0)
    assert found.majority.accuracy == 1 - truth.mean() and found.always.precision == pytest.approx(truth.mean())


def test_shuffled_labels_score_at_chance(run, tmp_path):
    rng, table = random.Random(0), rows(120)
    [found] = run.probe(write(tmp_path / "a.csv", [(*row[:3], rng.choice("ab")) for row in table]), "a", layers=[1, 3])
    for score in (score for at in found.layers for score in (at, at.dimension, at.logistic)):
        assert score.accuracy == pytest.approx(0.5, abs=0.07) and score.f1 <= found.always.f1 + 0.02


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_a_span_takes_its_first_or_last_token_in_a_text_of_many_windows(runs, family):
    coder, text = runs(family)._session.coder(), " ".join(tiny.sentences(20)) + " She saw xyz birds."
    start, spell = text.index("xyz"), lambda found: coder.model.tokenizer.piece(found.windows[0][found.token[0]])
    first, last = (
        align(coder.model, coder.cutter.window, [(text, start - 1, start + 3)], piece) for piece in ("first", "last")
    )
    assert len(first.windows) == 1 and (spell(first)[-1], spell(last)[-1]) == ("x", "z")
    assert (first.states(coder.model, [2], print)[0, 0] == coder.model.states(first.windows, [2])[0, first.token]).all()


def test_a_table_reads_the_same_however_it_was_saved(tmp_path):
    def read(path):
        return [(e.text, e.start, e.end, e.label) for e in read_examples([path], Settings(), None, None)]

    table = rows(3)
    untidy = [
        (f" {label.upper() if n > 9 else label} ", f"{a}.0", f"{b:E}", text)
        for n, (text, a, b, label) in enumerate(table)
    ]
    path = write(tmp_path / "b.CSV", [(), *untidy, untidy[0]], ("Label", "START", " end", "Text"), delimiter=";")
    path.write_text("\ufeffMy labels\n\n" + path.read_text("utf-8"), "utf-8")
    assert read(path) == read(write(tmp_path / "a.csv", table)) == table


def treebank(*sentences):
    def line(number, form, upos="_", feats="_", misc="_"):
        return "\t".join([str(number), form, "_", upos, "_", feats, "_", "_", "_", misc])

    return "".join("\n".join(line(*word) for word in sentence) + "\n\n" for sentence in sentences)


def test_words_are_found_in_their_sentence():
    words = [
        ("1-2", "Don't"),
        (1, "Do"),
        (2, "n't"),
        ("2.1", "x"),
        ("3-4", "du"),
        (3, "de"),
        (4, "le"),
        (5, "New York"),
    ]
    [sentence] = conllu.parse(treebank(words))
    for stated, place in (("Don't  du NewYork", "NewYork"), ("Something else", "New York")):
        text, spans = word_spans(sentence, stated)
        assert [text[start:end] for _, start, end in spans] == ["Do", "n't", "du", "du", place]


def test_a_column_of_a_treebank_from_the_command_line(cli, run, tmp_path):
    tags, path = {"the": "DET", "a": "DET", "of": "[red]$\\x$"}, tmp_path / "a.conllu"
    sentences = [enumerate(text.lower()[:-1].split(), 1) for text in tiny.sentences(80)]
    path.write_text(treebank(*([(n, w, tags.get(w, "X"), "_", f"Side={n < 3}") for n, w in s] for s in sentences)))
    found = cli("probe", run, path, "--layer", 1, "--json").json
    assert found == [asdict(probe) for probe in run.probe(path, layers=1)] and len(found) == 3
    assert "[red]" in cli("probe", run, path, "--layer", 1, "--out", tmp_path / "a.png").out
    outcome = cli("probe", run, path, "--column", "side", "--word", "The", "--layer", 0, "--max-examples", 60)
    assert "majority answer" in outcome.out and "Taking 60 of" in outcome.err
    assert "form, side, upos" in cli("probe", run, path, "--column", "sense").err


@pytest.mark.parametrize(
    ("table", "arguments", "message"),
    [
        (rows()[:12], {}, "too few examples"),
        ([(*row[:3], "x") for row in rows()], {}, "only one class"),
        ([*rows(), ("She left.", 4, 10, "the")], {}, r"line \d+: the span 4 to 10 is outside its text of 9"),
        ([("She left.", -1, 3, "a")], {}, "outside its text"),
        ([("She left.", 3, 4, "a")], {}, "empty or blank"),
        ([("She left.", "4.5", 8, "a")], {}, "whole numbers"),
        ([*rows(), ("a \x01 b", 2, 3, "the")], {}, "tokenizer drops"),
        ([("a " * 40, 2 * n, 2 * n + 1, "ab"[n % 2]) for n in range(40)], {}, "share no text"),
        (rows(), {"labels": "verb"}, "No example has the label 'verb'.*'other'"),
        (rows(), {"word": "zebra"}, "no labelled span that is the word"),
        (rows(), {"column": "upos"}, "is for CoNLL-U"),
        (rows(), {"test": "SAME"}, "Every text of `test`"),
        ([], {}, "no labelled span"),
    ],
)
def test_what_cannot_be_probed_is_named(run, tmp_path, table, arguments, message):
    path = write(tmp_path / "a.csv", table)
    with pytest.raises(factorize.FactorizeError, match=message):
        run.probe(path, **{name: path if value == "SAME" else value for name, value in arguments.items()})
