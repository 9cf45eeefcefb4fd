"""Whole studies of tiny models, from files to pages."""

import json
import random
from html.parser import HTMLParser

import numpy as np
import pytest
import tiny
import torch

import factorize
from factorize.config import Settings
from factorize.corpus.treebanks import read_treebanks
from factorize.model.source import ModelSource
from factorize.progress import silent
from factorize.questions.study import structural_probe
from factorize.questions.study.subject import Subject

pytestmark = pytest.mark.filterwarnings("ignore::factorize.FactorizeWarning")


@pytest.fixture(autouse=True)
def short_training(monkeypatch):
    monkeypatch.setattr(structural_probe, "_STEPS", 60)


def row(number, form, head="_", relation="_", misc="_", upos="_"):
    return "\t".join(map(str, [number, form, "_", upos, "_", "_", head, relation, "_", misc]))


def treebank(path, count=160, seed=0, extra=""):
    """Each word depends on the one before. Two words have one sense at a sentence's start, and another later."""
    rng, lines = random.Random(seed), []
    for number in range(count):
        words = rng.choices([word for word in tiny.WORDS if word not in ("bank", "bird")], k=7)
        is_late = rng.random() < 0.4
        tagged = words[5 * is_late] = "bank" if number % 5 else "bird"
        lines += ["# newdoc"] * (number % 4 == 0)
        for at, word in enumerate(words):
            sense = f"Sense={'<b>late</b>' if is_late else 'early'}" if word == tagged else "_"
            lines.append(row(at + 1, word, at, "dep" if at else "root", sense, "NOUN" if word == tagged else "X"))
        lines.append("")
    path.write_text("\n".join(lines) + "\n" + extra)
    return path


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    return treebank(tmp_path_factory.mktemp("treebank") / "tagged.conllu")


class Tags(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, _):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def planted_gpt2():
    """Dimension 11 is large everywhere, and dimension 5 is huge at the first position."""
    model, tokenizer = tiny.make("gpt2")
    with torch.no_grad():
        model.transformer.wpe.weight[:, 11] += 8
        model.transformer.wpe.weight[0, 5] = 900
    return model, tokenizer


def test_outliers_finds_what_is_planted_in_a_model(corpus, tmp_path):
    found = factorize.study("outliers", corpus, model=planted_gpt2(), word="King", out=tmp_path, max_tokens=1500)
    assert found.dimensions[0].dimension == 11 and found.normalize == "center"
    for layer in found.layers:
        assert (layer.dimensions[0].dimension, layer.huge_share) == (11, 0) and layer.first_position > 50
        assert [(at.special, at.position, at.dimension) for at in layer.huge] == [(True, 0, 5)]
    assert found.word.layers == [0, 3] and np.argmax(found.word.states[0]) == 11
    names = {"index.html", "outliers.json", *(f"outliers-{name}.png" for name in ("dimensions", "similarity", "word"))}
    assert {path.name for path in tmp_path.iterdir()} == names
    with pytest.raises(factorize.FactorizeError, match="overwrite=True"):
        factorize.study("outliers", corpus, model="never loaded", out=tmp_path)


def test_collect_warns_of_outliers_that_will_harm(make_run):
    with pytest.warns(factorize.FactorizeWarning, match='Train with `normalize="center"`'):
        make_run(model=planted_gpt2(), normalize="none", steps=1)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_every_family_has_its_table_of_positions_or_a_note(family, saved, corpus):
    found = factorize.study("positions", corpus, model=saved(family), layers=0, max_tokens=3000)
    [layer] = found.layers
    if family in ("llama", "t5"):
        assert found.table is None and "relative or rotary" in found.notes[0] and layer.position.r2 < 0.3
        return
    model = tiny.make(family)[0].base_model
    weights = (model.wpe if family == "gpt2" else model.embeddings.position_embeddings).weight
    assert found.table.norms == pytest.approx(weights[2 * (family == "roberta") :].norm(dim=1).tolist(), rel=1e-5)
    assert layer.position.r2 > 0.2 > abs(layer.position.shuffled_r2)


def test_positions_marks_its_factors_wherever_they_are_listed(copy, corpus, cli, saved, tmp_path):
    arguments = ["study", "positions", corpus, "--run", copy, "--layer", 0, "--other-model", saved("bert")]
    found = cli(*arguments, "--out", tmp_path / "out", "--json").json
    assert found["other"]["cka"] == pytest.approx(1) and {at["drift"] for at in found["other"]["drift"]} == {0}
    marked = {at["factor"] for at in found["factors"]}
    assert 0 < len(marked) < 64 and marked == {factor.factor for factor in copy.factors() if factor.positional}
    assert cli("factors", copy).out.count("(position)") == len(marked)
    assert set(np.flatnonzero(np.load(copy.export("npz", tmp_path / "all.npz"))["positional"])) == marked


def test_senses_then_syntax_with_a_run(copy, tagged, cli, tmp_path):
    found = factorize.study("senses", tagged, run=copy, word="bank", layers=[0, 2], out=tmp_path / "senses")
    assert found.baseline < 0.8 and found.layers[0].accuracy == found.layers[0].codes == 1
    assert found.word.layers[0].agreement == 1 and found.pairs == 2
    assert {(at.label, at.f1) for at in found.factors} == {("early", 1), ("<b>late</b>", 1)}
    page = Tags(tmp_path / "senses" / "index.html")
    assert (
        "<b>late</b>" in page.text
        and "[bank]" in page.text
        and "circle" in page.tags
        and not page.tags & {"b", "script"}
    )

    outcome = cli("study", "syntax", tagged, "--run", copy, "--layer", 2, "--out", tmp_path / "syntax")
    found = json.loads((tmp_path / "syntax" / "syntax.json").read_text())
    assert found["chain"] == {"uuas": 1, "spearman": pytest.approx(1)} and [at["layer"] for at in found["layers"]] == [
        0,
        2,
    ]
    assert found["overlap"]["sense"] == 2 and {at["label"] for at in found["pos_factors"]} == {"NOUN", "X"}
    assert "The structural probe" in outcome.out and "Overlap with sense factors" in outcome.out


def test_senses_that_the_states_cannot_know_gain_nothing(saved, tmp_path):
    rng, path = random.Random(1), treebank(tmp_path / "shuffled.conllu", 400)
    parts = path.read_text().replace("<b>late</b>", "early").split("early")
    path.write_text("".join(part + rng.choice("ab") for part in parts[:-1]) + parts[-1])
    [layer] = factorize.study("senses", path, model=saved("gpt2"), layers=2).layers
    assert layer.gain_interval[0] < 0 < layer.gain_interval[1] and layer.accuracy < 0.65


def test_a_word_is_mapped_in_plain_text_even_where_all_its_states_are_equal(saved, corpus, cli):
    word = cli("study", "senses", corpus, "--model", saved("llama"), "--word", "bird", "--layer", "0,2", "--json").json[
        "word"
    ]
    assert {use["text"][use["start"] : use["end"]].lower() for use in word["uses"]} == {"bird"}
    assert len(set(word["layers"][1]["clusters"])) > 1


def test_long_sentences_are_counted_and_a_test_file_is_all_that_is_scored(saved, tagged, tmp_path):
    long = "\n".join(row(n + 1, "house", n, "dep") for n in range(60)) + "\n\n" + row(1, "unparsed") + "\n"
    test = treebank(tmp_path / "test.conllu", 12, seed=5, extra=long)
    found = factorize.study("syntax", tagged, model=saved("roberta"), test=test, layers=0)
    assert (found.too_long, found.held_out_sentences, found.sentences) == (1, 12, 172)
    assert ["HEAD column is empty" in found.notes[0], "48 tokens" in found.notes[1]] == [True, True]


def test_multiword_tokens_and_empty_nodes_are_read_as_the_format_says(tmp_path):
    lines = ["# text = She won't go.", row(1, "She", 4), row("2-3", "won't"), row(2, "wo", 4), row(3, "n't", 4)]
    lines += [row(4, "go", 0, misc="SpaceAfter=No"), row("4.1", "gone"), row(5, ".", 4)]
    (path := tmp_path / "one.conllu").write_text("\n".join(lines))
    [sentence] = read_treebanks([path], Settings(), "HEAD")
    assert ([*map(sentence.form, sentence.words)], sentence.parents()) == (
        ["She", "wo", "n't", "go", "."],
        [3, 3, 3, -1, 3],
    )


@pytest.mark.parametrize(("family", "piece"), [("bert", 2), ("gpt2", 6)])
def test_a_word_is_its_first_piece_or_in_a_causal_model_its_last(family, piece, saved):
    subject = Subject(ModelSource(saved(family)).load("", None, "float32"), [2], 48, 0, silent)
    text = "the old zq" + "z" * (family == "bert") + " house"
    aligned = subject.align([("a king", 2, 6), (text, 8, len(text) - 6), ("a king", 2, 6)])
    with subject.states("states", aligned.windows, aligned.rows) as states:
        found = states[2]
    np.testing.assert_allclose(found[1], tiny.direct_states(family, *tiny.make(family), text)[2, piece], atol=1e-4)
    assert np.array_equal(found[0], found[2])


def test_mistakes_name_their_cause_before_the_model_is_loaded(corpus, tagged, tmp_path, cli):
    def conllu(name, *heads):
        (path := tmp_path / f"{name}.conllu").write_text("\n".join(row(n, "a", h) for n, h in enumerate(heads, 1)))
        return path

    for arguments, cause in [
        (["syntax", corpus], "HEAD column"),
        (["syntax", conllu("bare", "_", "_")], "HEAD column, the seventh, is empty"),
        (["syntax", conllu("cycle", 0, 3, 2)], "line 1: its HEAD column is not a tree: it has a cycle"),
        (["syntax", conllu("roots", 0, 0)], "2 roots"),
        (["syntax", conllu("astray", 0, 9)], "word 2 has no head"),
        (["senses", corpus], "Sense= in the MISC column"),
        (["senses", conllu("untagged", 0)], "Sense= in the MISC column"),
        (["senses", tagged, "--word", " "], "--word is empty"),
        (["outliers", corpus, "--out", corpus], "as a folder"),
    ]:
        outcome = cli("study", *arguments, "--model", "/no/such/model")
        assert outcome.status == 2 and cause in outcome.err, outcome.err
    assert "--model, or --run" in cli("study", "outliers", corpus).err
    with pytest.raises(factorize.FactorizeError, match="takes no `word`"):
        factorize.study("syntax", tagged, word="bank", model="/no/such/model")
