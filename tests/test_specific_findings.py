"""`relate` on factors of sentences: names, merging, general findings, parts of a table, and verifying."""

import random

import numpy as np
import pytest
import tiny
import torch
import transformers as hf
from llm_stand_in import standing_in
from test_topics import by_commonest_word

import factorize
from factorize import FactorizeError
from factorize.questions.relate import verifying

ROWS = tiny.topical_rows()


def test_a_reason_is_found_once_with_a_name_and_its_true_size(topical, shops, monkeypatch):
    monkeypatch.setattr("factorize.session.Session.any_coder", None)  # The run has these texts' states.
    found = topical.relate(shops, "stars", keep=False)
    [money] = found.findings
    assert money.name.startswith("money") and money.naming.score > 0.7 > 0.3 > money.naming.control
    assert money.interval[0] < 2 < money.interval[1] and "money" in money.words and not money.is_general
    assert all("money" in example.text.lower() for example in money.examples[:2])
    assert abs(found.score_tfidf - found.score) < 0.12 and found.score_tfidf > 0.15
    assert not any("--preset topics" in note for note in found.notes)


def test_a_shuffled_target_gives_nothing(topical):
    def shuffled(seed):
        stars = random.Random(seed).sample([row["stars"] for row in ROWS], len(ROWS))
        return [{"text": row["text"], "stars": own} for row, own in zip(ROWS, stars, strict=True)]

    assert sum(bool(topical.relate(shuffled(seed), "stars", keep=False).findings) for seed in range(20)) <= 2


def test_general_findings_stand_apart_and_specific_ones_are_given_both_ways(cli, tmp_path):
    """Rudeness costs one star itself, and makes "the worst" likely, which costs two more."""
    rng, rows = np.random.default_rng(0), []
    said = ["The staff was rude", "It is the worst ever", *(f"We had {word}" for word in tiny.WORDS[10:40])]
    atoms, vectors = rng.normal(size=(len(said), 48)), []
    for number in range(2000):
        has = rng.random(len(said)) < 0.06
        has[0] = rng.random() < 0.12
        has[1] = rng.random() < (0.6 if has[0] else 0.1)
        words = " ".join(map("".join, rng.choice([*"bdfgklmnprstaeiou"], (10, 5))))
        text = ". ".join([*(own for own, is_said in zip(said, has, strict=True) if is_said), f"{words} {number}"])
        rows.append({"text": text, "stars": round(4 - has[0] - 2 * has[1] + rng.normal(0, 0.5), 2)})
        vectors.append(has @ atoms + rng.normal(0, 0.4, 48))
    table = tiny.write_reviews(tmp_path / "t.csv", rows)
    run = factorize.create_run(table, tmp_path / "run", embeddings=np.array(vectors))
    found = run.relate(table, "stars").findings
    assert [own.is_general for own in found] == sorted(own.is_general for own in found)
    assert any(own.is_general and "worst" in own.name for own in found)
    rude = next(own for own in found if "rude" in own.name)
    assert not rude.is_general and rude.effect < rude.beside_general.size - 0.5
    assert rude.beside_general.interval[0] < -1 < rude.beside_general.interval[1]
    assert sum(own.name.startswith(("staff was rude", "rude")) for own in found) == 1
    shown = cli("relate", run, table, "--target", "stars", "--out", tmp_path / "f.html").out
    assert shown.index("Specific findings") < shown.index("General findings") and "held" in shown


def test_within_asks_inside_a_part(topical):
    rows = [
        {**row, "stars": row["stars"] if row["shop"] == "north" else at % 5, "floor": float(at % 2)}
        for at, row in enumerate(ROWS)
    ]
    north = [row for row in rows if row["shop"] == "north"]
    found, alone = (
        topical.relate(rows, "stars", within="Shop = NORTH", keep=False),
        topical.relate(north, "stars", keep=False),
    )
    assert (
        found.rows == len(north)
        and [own.effect for own in found.findings] == [own.effect for own in alone.findings] != []
    )
    assert topical.relate(rows, "stars", within=["shop=north", "shop=south", "floor=1"], keep=False).rows == 300
    for condition, message in {
        "shop=east": "No row has 'east'",
        "shop": "as in stars=1",
        "stars>=2": "as in stars=1",
        "x=1": "no column",
    }.items():
        with pytest.raises(FactorizeError, match=message):
            topical.relate(rows, "stars", within=condition)


def test_a_run_of_tokens_counts_only_strong_firings_and_points_to_the_preset(run):
    found = run.relate(tiny.reviews(), "stars", keep=False)
    assert found.findings and "--preset topics" in found.notes[-1]
    assert all(
        own.name and own.threshold >= 0.999 * run.thresholds[own.factor]
        for own in (*found.findings, *found.unconfirmed)
    )


def test_a_language_model_names_the_findings_and_marks_the_rows(topical, shops):
    with standing_in(by_commonest_word) as server:
        [money] = topical.relate(shops, "stars", llm=server.url, llm_model="m", verify="llm", keep=False).findings
    verified = money.verified
    assert money.name == verified.claim == "words: money" and verified.rows == 200 and verified.agreement > 0.9
    assert verified.effect.interval[0] < 2 < verified.effect.interval[1] and verified.effect.p < 0.001


def test_a_name_that_is_not_the_reason_fails_its_test(topical, shops, monkeypatch):
    monkeypatch.setattr(verifying, "_claim", lambda _: ("she", "words: she"))
    with standing_in(by_commonest_word) as server:
        [money] = topical.relate(shops, "stars", llm=server.url, llm_model="m", verify="m", keep=False).findings
    assert money.verified.marked > 20 and money.verified.effect.p > 0.05 and money.verified.agreement < 0.3


def entailment_model(folder, labels):
    tokenizer = tiny.wordpiece()
    torch.manual_seed(0)
    size = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    config = hf.BertConfig(
        vocab_size=len(tokenizer),
        max_position_embeddings=64,
        initializer_range=1.0,
        id2label=dict(enumerate(labels)),
        **size,
    )
    model = hf.BertForSequenceClassification(config).eval()
    model.save_pretrained(folder), tokenizer.save_pretrained(folder)
    return model, tokenizer


def test_an_entailment_model_judges_each_pair_and_every_part_of_a_long_text(topical, shops, tmp_path):
    model, tokenizer = entailment_model(tmp_path, ["neutral", "ENTAILMENT"])
    judge, texts = verifying.Entailment(str(tmp_path), "cpu"), tiny.sentences(40)
    expected = [model(**tokenizer(text, "a king", return_tensors="pt")).logits.argmax().item() == 1 for text in texts]
    assert judge("a king", texts).tolist() == expected and 0 < sum(expected) < 40
    filler, entailed = (
        next(word for word in tiny.WORDS if not judge("a king", [f"{word} " * 59])[0]),
        texts[expected.index(True)],
    )
    assert judge("a king", [f"{filler} " * 59 + entailed])[0]
    [money] = topical.relate(shops, "stars", verify=str(tmp_path), verify_rows=40, keep=False).findings
    assert money.verified.rows == 40 and money.verified.claim.startswith('The topic is "money')


def test_a_model_without_entailment_is_refused(topical, shops, tmp_path):
    entailment_model(tmp_path, ["negative", "positive"])
    for model, message in {
        str(tmp_path): "no label `entailment`",
        "llm": "needs `llm`",
        str(tmp_path / "x"): "cannot be loaded",
    }.items():
        with pytest.raises(FactorizeError, match=message):
            topical.relate(shops, "stars", verify=model)
