"""The study of attention, from files to pages, and the heads that write a factor."""

import json

import numpy as np
import pytest
import tiny
import torch
from conftest import SMALL
from test_studies import Tags, row, short_training, treebank  # noqa: F401

import factorize
from factorize.model import transformer

pytestmark = pytest.mark.filterwarnings("ignore::factorize.FactorizeWarning")


def with_mentions(path, count=40, seed=0):
    """The first and the last word of each sentence are one entity."""
    lines = treebank(path, count, seed).read_text().split("\n")
    marked = (line.rpartition("\t")[0] + "\tEntity=(1-x)" if line[:2] in ("1\t", "7\t") else line for line in lines)
    path.write_text("\n".join(marked).replace("\t1\tdep\t", "\t1\tdet\t"))
    return path


def skipped(found):
    return [entry.part for entry in found.skipped]


def numbers(found):
    listed = []
    json.loads(json.dumps(found, default=vars), parse_float=lambda text: listed.append(float(text)))
    return listed


def test_every_part_from_the_command_line(copy, tmp_path, cli):
    files, text = [with_mentions(tmp_path / f"{seed}.conllu", seed=seed) for seed in (0, 1)], "the <b>$\\bad{$ 😀 king"
    flags = ["--run", copy, "--test", files[1], "--sentence", text, "--head", "3-2,1-1", "--out", tmp_path / "out"]
    found = cli("study", "attention", files[0], *flags, "--json").json
    assert found["skipped"] == [] and found["tested"] and len(found["heads"]) == len(found["distances"]) == 6
    rows = [[entry[key] for key in ("relation", "edges", "offset", "baseline")] for entry in found["relations"]]
    assert rows == [["dep", 200, -1, 1], ["det", 40, -1, 1]] and found["probes"]["relation"]["pairs"] == 240
    assert found["coreference"][0]["mentions"] > 40 and found["coreference"][0]["nearest"] == 1
    assert found["probes"]["held_out_sentences"] == 40 and found["probes"]["parser"]["chain_uuas"] == 1
    assert [(head["layer"], head["head"]) for head in found["drawing"]["heads"]] == [(3, 2), (1, 1)]
    assert found["drawing"]["pieces"][-3:] == ["😀", "king", "[SEP]"] and len(found["factors"]) == 20
    page = Tags(tmp_path / "out" / "index.html")
    assert "b" not in page.tags and "scored on --test" in page.text
    assert len(list((tmp_path / "out").glob("*.png"))) == 5


def test_without_a_test_the_table_says_so_and_a_few_sentences_are_enough(saved, tmp_path, cli):
    shown = " ".join(
        cli("study", "attention", treebank(tmp_path / "a.conllu", 3), "--model", saved("gpt2")).out.split()
    )
    assert "scored on the same data" in shown and "They need 10 sentences" in shown and "It needs Entity=" in shown


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_plain_text_gives_the_habits_and_names_what_is_skipped(family, corpus):
    has_loss = family not in ("t5", "roberta")  # the tiny RoBERTa has no mask token
    found = factorize.study("attention", corpus, model=tiny.make(family), max_tokens=300, pairs=family != "distilbert")
    assert skipped(found) == ["relations", "coreference", "probes", *["gradients"] * (not has_loss), "factors"]
    assert 200 < found.tokens <= 350 and len(found.drawing.heads) >= 1
    for head in found.heads:
        is_causal = family in ("gpt2", "llama")
        assert (head.next == 0) == (head.separator is None) == (head.first_entropy is None) == is_causal
        assert not has_loss or head.gradients.other > 0


@pytest.mark.parametrize("family", ["roberta", "llama"])
def test_results_depend_on_neither_batches_nor_padding(family, tmp_path, monkeypatch):
    path = with_mentions(tmp_path / "a.conllu", 8)
    path.write_text(path.read_text() + "\n".join([row(1, "the", 2, "det"), row(2, "king", 0, "root")]) + "\n")
    together = factorize.study("attention", path, model=tiny.make(family))
    monkeypatch.setattr(transformer, "_CPU_BATCH_TOKENS", 1)
    alone = factorize.study("attention", path, model=tiny.make(family))
    assert alone.relations == together.relations and alone.coreference == together.coreference
    np.testing.assert_allclose(numbers(alone), numbers(together), atol=2e-4)


def test_the_head_that_is_planted_to_write_a_factor_is_found(tmp_path):
    """All that head 2-2 reads of the word `bird` goes along one direction, and nothing else writes there."""
    model, tokenizer = tiny.make("bert")
    with torch.no_grad():
        for table in (model.bert.embeddings.word_embeddings, model.bert.embeddings.position_embeddings):
            table.weight[:, [0, 9]] = 0
        model.bert.embeddings.word_embeddings.weight[tokenizer.convert_tokens_to_ids("bird"), 0] = 5
        attention = model.bert.encoder.layer[1].attention
        for matrix in (attention.self.query, attention.self.key, attention.self.value):
            matrix.weight[16:] = 0
        attention.self.query.bias[16], attention.self.key.weight[16, 0], attention.self.value.weight[16, 0] = 8, 1, 1
        attention.output.dense.weight[9, 16] = 3
    run = factorize.create_run(texts=tiny.sentences(400), out=tmp_path, model=(model, tokenizer), **SMALL)
    factor = int(np.argmax(run.atoms[:, 9] * (run.importance[:, 2] > run.importance[:, 1])))
    [found] = factorize.study("attention", run=run, factors=factor, layers=2).factors
    best = found.heads[0]
    assert (best.layer, best.head, best.reads[0].piece.lower()) == (2, 2, "bird")
    assert min(best.ablation, found.leading) > 0.9 and abs(found.random) < 0.2
    assert factorize.study("attention", run=run, factors=factor, layers=2).factors == [found]  # as it was stored


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give files to study"),
        (["--sentence", "the king", "--head", "4-1"], "no head 4-1: this model has 1-1 to 3-2"),
        (["--sentence", "the king", "--head", "one"], "as in 8-10"),
        (["--sentence", "king " * 60, "--head", "1-1"], "1 to 46 tokens"),
        (["--factor", 64], "no factor 64"),
        (["--factor", 1, "--layer", "1,2"], "traced at one layer"),
        (["CORPUS", "--test", "CORPUS"], "HEAD column"),
    ],
)
def test_mistakes_are_named(run, corpus, cli, arguments, message):
    outcome = cli("study", "attention", "--run", run, *(corpus if part == "CORPUS" else part for part in arguments))
    assert outcome.status == 2 and message in " ".join(outcome.err.split())


def test_a_factor_that_cannot_be_traced_gets_a_note(copy):
    found = factorize.study("attention", run=copy, factors=3, layers=0)
    assert found.factors == [] and "embedding's" in found.notes[0]


def test_a_file_without_newdoc_is_one_document(tmp_path):
    path, model = with_mentions(tmp_path / "a.conllu", 4), tiny.make("bert")
    marked = factorize.study("attention", path, model=model).coreference
    path.write_text(path.read_text().replace("# newdoc\n", ""))
    assert factorize.study("attention", path, model=model).coreference == marked and marked[0].mentions == 7


def test_missing_relations_and_edges_are_named_and_not_scored(tmp_path):
    labelled, bare, model = (
        treebank(tmp_path / "a.conllu", 12),
        treebank(tmp_path / "b.conllu", 12, 1),
        tiny.make("bert"),
    )
    bare.write_text(bare.read_text().replace("\tdep\t", "\t_\t"))
    found = factorize.study("attention", labelled, test=bare, model=model)
    assert found.relations is None and "relations" in skipped(found) and "DEPREL" in " ".join(found.notes)
    bare.write_text("".join(f"{row(1, word, 0, 'root')}\n\n" for word in tiny.WORDS))
    assert {"relations", "probes"} <= set(skipped(factorize.study("attention", bare, model=model)))
    with pytest.raises(factorize.FactorizeError, match="no edge to score"):
        factorize.study("syntax", bare, model=model)
