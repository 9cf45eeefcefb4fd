"""Finding factors by meaning, with a sentence model in which only "colours" has relatives."""

import os

import numpy as np
import pytest
import sentence_transformers
import tiny

import factorize
from factorize import FactorizeError
from factorize.factors.descriptions import LLM_DESCRIPTIONS, Description
from factorize.model.embedder import Embedder
from factorize.questions.find.evidence import kinds_of
from factorize.store.cache import folder as cache_folder


def share_on(run, factor, words):
    contexts = run.top_contexts(factor, n=12)
    return sum(context.text[context.start : context.end].lower() in words for context in contexts) / 12


def numbers(found):
    return [factor.factor for factor in found]


def test_a_query_finds_a_factor_that_shares_no_word_with_it(run):
    found = run.find("colours", 5)
    best = max(share_on(run, factor, {"red", "green"}) for factor in range(64))
    assert best > 0.3 and share_on(run, found[0], {"red", "green"}) >= best - 0.2
    assert [factor.score for factor in found] == sorted((factor.score for factor in found), reverse=True)


def test_faiss_and_the_plain_search_of_macos_agree(run, monkeypatch):
    expected = run.find("old king", 5)
    monkeypatch.setattr("factorize.store.index.sys", type("sys", (), {"platform": "darwin"}))
    found = factorize.open_run(run.path).find("old king", 5)
    assert numbers(found) == numbers(expected)
    assert [factor.score for factor in found] == pytest.approx([factor.score for factor in expected], rel=1e-3)


def test_a_new_label_or_description_is_found_at_once(copy):
    first, second = sorted(set(range(64)) - set(numbers(copy.find("1984", 30))))[:2]
    copy._session.reader.results(LLM_DESCRIPTIONS).add({first: {"model": Description("1984", 0.9, 0.5, "model", 1)}})
    assert numbers(copy.find("1984", 1)) == [first]
    copy.label(second, "1984")
    assert numbers(copy.find("1984", 2)) == [second, first]


def test_vectors_are_made_once_hold_no_text_and_are_made_again_if_damaged(run, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def find():
        reports = []
        return factorize.open_run(run.path).find("colours", progress=reports.append), bool(reports)

    expected, has_embedded = find()
    assert has_embedded and find() == (expected, False)
    for path in (cache_folder() / "vectors").iterdir():
        assert b"queen" not in path.read_bytes()
        path.write_bytes(path.read_bytes()[:3000])
    assert find() == (expected, True)


def test_examples_find_the_factor_that_tells_them_apart_with_its_span(run):
    like, unlike = (
        ["She saw the queen.", "The queen went to the city."],
        ["She saw the road.", "The bird went to the city."],
    )
    first = run.find(like=like, unlike=unlike)[0]
    assert [span.text[span.start : span.end] for span in first.spans] == ["queen", "queen"]
    largest = [run.encode(text, first.peak_layer).codes(first.peak_layer)[:, first].max() for text in like + unlike]
    assert [span.activation for span in first.spans] == pytest.approx(largest[:2], rel=1e-3)
    assert max(largest[2:]) < min(largest[:2])
    assert run.find(like=like, unlike=like) == run.find(like=like[0], unlike=like[0]) == []


def test_a_query_with_examples_keeps_only_factors_that_suit_both(run):
    text = "She saw the red house."
    both = run.find("colours", 64, like=text)
    assert set(numbers(both)) == set(numbers(run.find("colours", 64))) & set(numbers(run.find(n=64, like=text)))
    first = run.find("colours")[0]
    lowered = {f.factor: f.score for f in run.find("colours", 64, unlike=run.top_contexts(first)[0].text)}
    assert lowered.get(first.factor, 0) < first.score / 10


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Say what to find"),
        (["  "], "Say what to find"),
        (["--unlike", "The king."], "Say what to find"),
        (["--like", " "], "is empty"),
        (["a" * 1001], "may have 1,000 characters"),
        (["king", "--embedding-model", "/no/such/folder"], "hf download"),
    ],
)
def test_a_search_that_cannot_be_made_gets_a_remedy(described, cli, arguments, cause):
    before = described.factors()
    outcome = cli("find", described, *arguments)
    assert outcome.status == 2 and cause in " ".join(outcome.err.split())
    assert described.factors() == before


def test_a_run_without_text_is_searched_by_its_labels_or_by_examples(run, tmp_path):
    small = factorize.open_run(run.export("run", tmp_path / "small", text=False))
    with pytest.raises(FactorizeError, match="no text, labels or descriptions"):
        small.find("colours")
    assert numbers(small.find(like="The queen.")) == numbers(run.find(like="The queen."))
    small.label(9, "red")
    assert numbers(small.find("colours")) == [9]


@pytest.mark.parametrize(
    ("words", "kind", "has_it"),
    [
        ("the cities", "plural nouns", True),
        ("went towards", "plural nouns", False),
        ("the glass", "plural nouns", False),
        ("was also built", "passive voice", True),
        ("has been", "perfect tense", True),
        ("she built", "passive voice", False),
        ("it was", "past tense verbs", True),
        ("and during", "gerunds", False),
        ("in Oslo", "proper nouns", True),
        (". Then", "proper nouns", False),
        (". Then", "start of a sentence", True),
    ],
)
def test_the_kinds_of_a_word(words, kind, has_it):
    assert (kind in kinds_of(*words.split()[::-1])) == has_it


def test_the_end_of_a_long_query_counts():
    embedder = Embedder(os.environ["FACTORIZE_EMBEDDING_MODEL"], "cpu")
    [red] = embedder(["red"])
    assert embedder.of_query("." * 700 + " red" * 70) @ red > embedder.of_query("." * 700) @ red + 0.05


def saved_sentence_model(folder, pooling, *later, **options):
    (network, tokenizer), modules = tiny.make("bert"), sentence_transformers.sentence_transformer.modules
    network.bert.save_pretrained(folder), tokenizer.save_pretrained(folder)
    parts = [modules.Transformer(str(folder)), modules.Pooling(tiny.WIDTH, pooling)]
    model = sentence_transformers.SentenceTransformer(
        modules=[*parts, *(modules.Dense(*own) for own in later)], **options
    )
    model.save(str(folder), create_model_card=False)
    return model, lambda text: network.bert(**tokenizer(text, return_tensors="pt"))[0][0].detach()


def test_a_sentence_model_has_its_own_pooling_dense_layer_and_prompts(tmp_path):
    model, states = saved_sentence_model(tmp_path, "cls", (tiny.WIDTH, 8), prompts={"query": "a ", "passage": "the "})
    embedder, dense = Embedder(str(tmp_path), "cpu"), model[2].linear
    for found, text in ((embedder.of_query("king"), "a king"), (embedder(["king"])[0], "the king")):
        expected = dense(states(text)[0]).tanh().detach()
        np.testing.assert_allclose(found, expected / expected.norm(), atol=1e-5)


def test_e5_gets_its_prompts_and_a_model_that_finds_all_alike_is_stretched(tmp_path):
    _, states = saved_sentence_model(tmp_path / "e5-small-v2", "mean")
    embedder, expected = Embedder(str(tmp_path / "e5-small-v2"), "cpu"), states("query: king").mean(0)
    np.testing.assert_allclose(embedder.of_query("king"), expected / expected.norm(), atol=1e-5)
    cosines = embedder(["stone", "fire", "water", "night", "book"]) @ embedder.of_query("king")
    assert cosines.mean() > 0.7 and embedder.on_usual_scale(cosines).mean() < 0.5
