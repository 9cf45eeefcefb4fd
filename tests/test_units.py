"""Runs whose rows are sentences or passages: their states, their tiers, and every command on them."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from conftest import checksums, flip_a_bit
from sentence_transformers import SentenceTransformer
from serving import serving
from test_find import saved_sentence_model

import factorize
from factorize import FactorizeError, FactorizeWarning
from factorize.solvers.problem import violation

ROWS = tiny.topical_rows()
TEXTS = [row["text"] for row in ROWS]


def stored_states(run, layer_index=0):
    return run._session.reader.states.read(layer_index, np.arange(run.info().tokens))


def texts_of(run):
    return run.windows()["text"].to_pylist()


@pytest.fixture(scope="module")
def vectors(sentence_model):
    return SentenceTransformer(sentence_model, device="cpu").encode(TEXTS)


def test_a_sentence_model_gives_its_own_embedding_with_pooling_dense_layer_and_prompt(tmp_path):
    model, _ = saved_sentence_model(tmp_path / "m", "cls", (tiny.WIDTH, 8), prompts={"query": "a ", "document": "the "})
    texts = [row["text"] for row in tiny.topical_rows(30, sentences=3)]
    run = factorize.collect(out=tmp_path / "run", texts=texts, model=tmp_path / "m", unit="sentence")
    assert run.layers == [tiny.DEPTH] and run.info().width == 8
    assert texts_of(run) == [*dict.fromkeys(own.strip() + "." for text in texts for own in text.split(".")[:-1])]
    expected = model.encode_document(texts_of(run), normalize_embeddings=True)
    np.testing.assert_allclose(stored_states(run), expected, atol=1e-3)
    loaded = factorize.collect(out=tmp_path / "loaded", texts=texts, model=model, unit="sentence")
    np.testing.assert_allclose(stored_states(loaded), expected, atol=1e-3)


@pytest.mark.parametrize("family", ["bert", "gpt2", "t5"])
def test_any_other_model_gives_the_mean_state_at_each_layer(family, saved, tmp_path):
    texts = tiny.sentences(40)
    run = factorize.collect(out=tmp_path / "run", texts=texts, model=saved(family), unit="passage")
    expected = np.stack([tiny.direct_states(family, *tiny.make(family), text).mean(axis=1) for text in texts[:5]], 1)
    for layer in range(tiny.DEPTH + 1):
        np.testing.assert_allclose(stored_states(run, layer)[:5], expected[layer], atol=2e-3 * np.abs(expected).max())


def test_a_run_of_mean_states_answers_at_all_its_layers(saved, shops, tmp_path):
    run = factorize.create_run(shops, tmp_path / "run", model=saved("bert"), unit="sentence", steps=30)
    for layer in run.layers:
        np.testing.assert_allclose(
            run.encode(texts_of(run)).codes(layer).toarray(), run.codes(layer).toarray(), atol=0.05
        )
    assert len({topic.layer for topic in run.topics().topics}) > 1
    assert run.relate(shops, "stars").layers_tried == run.layers


@pytest.mark.parametrize("kind", ["sentence model", "bert"])
def test_the_end_of_a_very_long_passage_counts(kind, sentence_model, saved, tmp_path):
    texts = [*TEXTS[:40], "the a " * 2000, "the a " * 2000 + "money " * 2000]
    model = saved("bert") if kind == "bert" else sentence_model
    short, long = stored_states(factorize.collect(out=tmp_path / "run", texts=texts, model=model, unit="passage"))[-2:]
    assert short @ long < 0.98 * np.linalg.norm(short) * np.linalg.norm(long)


def test_the_table_decides_the_unit_and_the_size(topical, sentence_model, tmp_path):
    settings = topical.info().settings
    assert (settings["unit"], settings["encoder"], settings["tiers"]) == ("passage", "per-tier", [4, 8, 16, 32])
    long = [row["text"] for row in tiny.topical_rows(20, sentences=4)]
    run = factorize.create_run(out=tmp_path / "run", texts=long, preset="topics", model=sentence_model)
    assert (run.info().settings["unit"], run.info().tokens, len(run.atoms)) == ("sentence", 80, 28)
    assert checksums(
        factorize.create_run(out=run.path, texts=long, preset="topics", model=sentence_model)
    ) == checksums(run)


def test_each_tier_has_a_certified_lasso_code_of_the_whole_state(topical):
    dictionary, codes = topical._session.reader.dictionary, topical.codes(1)
    states = (stored_states(topical) - topical.mean) / topical.scale
    for tier, weight in zip(
        (slice(0, 4), slice(4, 12), slice(12, 28), slice(28, 60)), dictionary.parameters["tier_weights"], strict=True
    ):
        assert violation(states, topical.atoms[tier], 4 * codes[:, tier], topical.penalty * weight).max() < 0.011
        assert 0.9 < codes[:, tier].nnz / len(states) < 3.6
    as_tensor = dictionary.encode_normalized(torch.tensor(states), 1)
    np.testing.assert_allclose(as_tensor.numpy(), codes.toarray(), atol=0.05)


def test_each_subject_gets_a_factor(topical):
    present = topical.pooled(1, "max").matrix.toarray() >= topical.thresholds
    for subject in tiny.SUBJECTS:
        truth = np.array([row["subject"] == subject for row in ROWS])
        assert (2 * (truth @ (1.0 * present)) / (truth.sum() + present.sum(axis=0))).max() > 0.85


@pytest.mark.parametrize("way", ["npy", "array", "parquet", "json text", "numpy text"])
def test_given_embeddings_do_as_well_as_the_model(way, topical, vectors, shops, tmp_path, monkeypatch):
    table, given, frame = shops, "vector", pd.DataFrame(ROWS).assign(vector=list(vectors))
    if way in ("npy", "array"):
        np.save(tmp_path / "e.npy", vectors)
        given = tmp_path / "e.npy" if way == "npy" else vectors
    elif way == "parquet":
        frame.to_parquet(table := tmp_path / "t.parquet")
    else:
        spelled = [json.dumps(own.tolist()) for own in vectors] if way == "json text" else frame.vector
        frame.assign(vector=spelled).to_csv(table := tmp_path / "t.csv", index=False)
    monkeypatch.setattr("factorize.model.embedder._load", None)
    run = factorize.create_run(table, tmp_path / "run", embeddings=given, preset="topics")
    np.testing.assert_allclose(stored_states(run), stored_states(topical), atol=1e-3)
    assert {"money", "river", "king"} <= {topic.name.split(":")[0].split(",")[0] for topic in run.topics().topics}
    assert "money" in run.relate(table, "stars").findings[0].name
    assert checksums(factorize.create_run(table, run.path, embeddings=given, preset="topics")) == checksums(run)


def test_new_rows_need_their_embeddings_in_a_run_that_has_no_model(vectors, topical, tmp_path):
    run = factorize.create_run(out=tmp_path / "run", texts=TEXTS[:400], embeddings=vectors[:400])
    money = next(topic for topic in run.topics().topics if topic.name.startswith("money"))
    with pytest.raises(FactorizeError, match="no model that could embed"):
        run.flag(ROWS[400:], factors=money)
    flags = [row.flagged for row in run.flag(ROWS[400:], factors=money, embeddings=vectors[400:]).rows]
    assert np.mean(np.equal(flags, [row["subject"] == "money" for row in ROWS[400:]])) > 0.9
    with pytest.raises(FactorizeError, match="has 5 numbers, and the run's have 128"):
        run.flag(ROWS[400:], factors=money, embeddings=vectors[400:, :5])
    with pytest.raises(FactorizeError, match="has its own model"):
        topical.flag(ROWS, factors=0, embeddings=vectors)
    factorize.prune(run)
    with pytest.raises(FactorizeError, match=r"no model that could embed its text"):
        factorize.collect(out=run.path)
    assert not factorize.collect(out=run.path, texts=TEXTS[:400], embeddings=vectors[:400]).info().omitted


def test_an_empty_row_keeps_its_place_among_the_embeddings(vectors, tmp_path):
    given = np.insert(vectors[:50], 3, np.nan, axis=0)
    run = factorize.collect(out=tmp_path / "run", texts=[*TEXTS[:3], "", *TEXTS[3:50]], embeddings=given)
    expected = vectors[:50] / np.linalg.norm(vectors[:50], axis=1, keepdims=True)
    np.testing.assert_allclose(stored_states(run), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda own: {"embeddings": own[:-1]}, "has 600 rows, and `embeddings` has 599"),
        (lambda own: {"embeddings": np.vstack([own, own[:1]])}, "has 600 rows, and `embeddings` has 601"),
        (lambda own: {"embeddings": own * (np.arange(600) != 7)[:, None]}, "line 9: the embedding is all zeros"),
        (lambda own: {"embeddings": own[0]}, "a row for each row"),
        (lambda own: {"embeddings": "shop"}, "must be a list of numbers"),
        (lambda own: {"embeddings": "nothing"}, "no column named 'nothing'"),
        (lambda own: {"embeddings": "nothing.npy"}, "Cannot read"),
        (lambda own: {"embeddings": own, "unit": "sentence"}, "must be passage"),
        (lambda own: {"embeddings": own, "model": "some/model"}, "need no model"),
        (lambda own: {"embeddings": own, "layers": 3}, "does nothing for given embeddings"),
        (lambda own: {"handles": "skip"}, "for sentences and passages"),
    ],
)
def test_wrong_embeddings_and_settings_are_refused(change, message, vectors, shops, tmp_path):
    with pytest.raises(FactorizeError, match=message):
        factorize.create_run(shops, tmp_path / "run", **change(vectors))
    assert not (tmp_path / "run").exists()


def test_an_embedding_that_numpy_has_abridged_is_refused(tmp_path):
    pd.DataFrame({"text": TEXTS[:40], "e": list(np.ones((40, 1536)))}).to_csv(tmp_path / "t.csv")
    with pytest.raises(FactorizeError, match=r"saved with '\.\.\.'"):
        factorize.create_run(tmp_path / "t.csv", tmp_path / "run", embeddings="e")


def test_small_and_foreign_tables_get_a_result_or_the_cause(sentence_model, tmp_path):
    def make(name, texts):
        return factorize.create_run(out=tmp_path / name, texts=texts, preset="topics", model=sentence_model)

    with pytest.raises(FactorizeError, match="29 distinct passage"):
        make("tiny", TEXTS[:29] * 3)
    assert make("fifty", [*TEXTS[:48], "", "Money", None, "!"]).topics().rows == 50
    with pytest.warns(FactorizeWarning, match="language that .* does not know"):
        make("foreign", [f"{'Geldanlage'[: 4 + at % 6]} über Flüsse und Könige {at}" for at in range(60)])


def test_a_dictionary_goes_only_to_its_own_kind_of_states(topical, run, saved, shops, tmp_path):
    other = factorize.create_run(out=tmp_path / "other", texts=TEXTS[:50], dictionary=topical.path)
    assert other.info().settings["unit"] == "passage"
    np.testing.assert_allclose(other.codes(1).toarray(), topical.codes(1)[:50].toarray(), atol=0.02)
    with pytest.raises(FactorizeError, match="is for tokens' states, and this run would have mean states"):
        factorize.create_run(shops, tmp_path / "wrong", dictionary=run.path, unit="sentence")
    topical.export("npz", tmp_path / "atoms.npz", factors=[0, 30])
    with pytest.raises(FactorizeError, match="cannot be imported"):
        factorize.import_dictionary(tmp_path / "atoms.npz", shops, tmp_path / "imported", model=saved("bert"))


def test_a_damaged_run_is_rebuilt_as_it_was(topical, shops, tmp_path):
    path = shutil.copytree(topical.path, tmp_path / "run")
    for name in ("states/00000.h5", "dictionary.h5", "factors.h5"):
        flip_a_bit(path / name)
    assert checksums(factorize.create_run(shops, path)) == checksums(topical)


def test_the_commands_that_make_sense_work(cli, topical, shops, tmp_path):
    text = "The king and the queen. Money to the bank."
    [money] = [own.factor for own in topical.inspect("Money to the bank letter money.")[0].factors[:1]]
    assert "money" in topical.factor(money).top_words and money in [own.factor for own in topical.factors(word="money")]
    assert all("money" in own.text.lower() for own in topical.top_contexts(money, n=5))
    assert all("money" in own.text.lower() for own in topical.search("money bank money", n=3))
    assert "money" in topical.find("money", n=1)[0].top_words + topical.find(like="money bank money")[0].top_words
    explained = topical.explain(money, "The money of a bird.")
    leading = max(explained.tokens, key=lambda token: token.weight)
    assert explained.text[leading.start : leading.end] == "money"
    again = factorize.encode(factorize.train(topical, tmp_path / "again", seed=1))
    assert topical.compare(again).recurring > 0.5 and topical.evaluate().loss is None
    for command in (
        ["info"], ["factors"], ["describe"], ["show", money], ["top", money, "--explain"], ["neighbors", money],
        ["search", text], ["inspect", text], ["explain", money, text], ["evaluate", shops], ["verify"],
        ["plot", "--out", tmp_path / "plot.png"], ["report", "--out", tmp_path / "report.html"],
        *(["export", "--format", kind, "--out", tmp_path / kind] for kind in ("parquet", "projector", "run")),
        *(["export", "--out", tmp_path / f"e.{kind}"] for kind in ("safetensors", "csv", "jsonl", "h5")),
    ):  # fmt: skip
        outcome = cli(command[0], topical, *command[1:])
        assert outcome.status == 0, (command, outcome.err)
    assert cli("flag", tmp_path / "run", shops, "--factor", money, "--json").json["flagged"] > 50


def test_the_other_commands_say_why_not(cli, topical, shops, saved, tmp_path):
    for command in (
        ["levels"], ["attribute", "The king"], ["steer", 0, "The king", "--add", 1], ["probe", shops],
        ["diff", "--other-model", saved("bert")], ["describe", "--factor", 0, "--on", "The king"],
        ["export", "--format", "saelens", "--out", tmp_path / "sae"], ["evaluate", "--loss-tokens", 50],
    ):  # fmt: skip
        outcome = cli(command[0], topical, *command[1:])
        assert outcome.status == 2 and "has one code for a whole passage" in outcome.err, (command, outcome.err)
    assert "whole passage" in cli("study", "outliers", shops, "--run", topical).err


def test_the_service_answers_topics_and_flags_but_reads_no_file(topical):
    with serving(topical.path) as client:
        assert client.send("POST", "/api/v1/topics", json={"n": 3}).json()["topics"][0]["rows"] > 50
        rows = client.send("POST", "/api/v1/flag", json={"rows": ROWS[:90], "query": "money"}).json()["rows"]
        assert {ROWS[row["row"]]["subject"] for row in rows if row["flagged"]} == {"money"}
        for name, body in {"topics": {"by": "shop"}, "relate": {"rows": ROWS, "llm": "http://127.0.0.1:1"}}.items():
            assert client.send("POST", f"/api/v1/{name}", json=body).status_code == 422
