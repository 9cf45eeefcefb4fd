"""Steering that is judged by what the model writes."""

import re

import numpy as np
import pytest
import tiny
import torch
from conftest import SMALL
from tokenizers.decoders import ByteLevel

import factorize
from factorize.model.generating import Sampling
from factorize.questions.steer.writing import Order, Writer, Written, fluency

PROMPTS = [{"text": f"The {' '.join(tiny.WORDS[at : at + 1 + at % 3])}"} for at in range(24, 36)]


@pytest.fixture(scope="module")
def storyteller(tmp_path_factory):
    """A run of a model that has learned to stay with one subject."""
    (model, tokenizer), texts = tiny.make("gpt2"), [row["text"][:-1].lower() for row in tiny.topical_rows(640)]
    tokenizer.backend_tokenizer.decoder = ByteLevel()
    ids = torch.tensor([[2, *tokenizer(f" {text}")["input_ids"]] for text in texts])
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for batch in (batch for _ in range(5) for batch in torch.randperm(len(ids)).split(32)):
        model(ids[batch], labels=ids[batch]).loss.backward()
        optimizer.step(), optimizer.zero_grad()
    corpus = [f"The {text}" for text in texts]
    return factorize.create_run(
        texts=corpus, out=tmp_path_factory.mktemp("run"), model=(model, tokenizer), layers="1,2", **SMALL
    )


def test_factors_are_chosen_that_make_the_model_write_a_behaviour(storyteller):
    found = storyteller.steer_examples(PROMPTS, pattern=r"\bMONEY|bank", instruction="money", generate=4)
    methods = {own.method: own for own in found.methods}
    assert [*methods] == ["none", "factors", "difference of means", "instruction"]
    assert (found.tuning, len(found.prompts)) == (4, 8) and methods["factors"].success > methods["none"].success + 0.3
    for own in found.methods:
        assert own.found == np.mean([bool(re.search("money|bank", text)) for text in own.texts])
        assert own.interval[0] <= own.success <= min(own.found, own.fluent, own.interval[1])
    first = storyteller.steer(found.factors, found.prompts[0], add=found.add, layer=found.layer, generate=4).generation
    assert (first.plain, first.steered) == (methods["none"].texts[0], methods["factors"].texts[0])

    broken = storyteller.steer_examples(
        PROMPTS, found.factors, pattern="money|bank", add=50 * found.add, layer=found.layer, generate=8
    )
    assert broken.methods[1].found > 0.25 and broken.methods[1].success == 0, "a text that falls apart is no success"


def test_a_saved_detector_judges_the_texts(storyteller, tmp_path):
    rows = [
        {"text": f"The {row['text'].lower()}", "is": int(row["subject"] == "money")} for row in tiny.topical_rows(300)
    ]
    storyteller.flag(rows, target="is", save=tmp_path / "detector.json")
    found = storyteller.steer_examples(PROMPTS, detector=tmp_path / "detector.json", generate=6)
    for own in found.methods:
        flags = storyteller.flag([{"text": text.strip()} for text in own.texts], detector=tmp_path / "detector.json")
        assert own.found == flags.flagged / len(own.texts)
    assert found.methods[1].found > found.methods[0].found


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_prompts_of_unequal_lengths_write_together_what_they_write_alone(runs, family):
    writer = Writer(runs(family)._session.coder(), Sampling(8, 0.7, 0))
    orders = [
        Order(np.array([2, *range(40, 41 + 3 * at)]), at, {at: np.full(32, 0.1 * at) * np.arange(32) / 32})
        for at in range(3)
    ]
    for together, order in zip(writer.write(orders), orders, strict=True):
        [alone] = writer.write([order])
        assert together.ids.tolist() == alone.ids.tolist() and together.loss == pytest.approx(alone.loss, abs=1e-4)


def test_a_text_is_not_fluent_if_it_is_empty_unlikely_or_repetitive():
    is_fluent = fluency([Written(np.ones(3), "", 2.0, 0.05), Written(np.ones(0), "", np.nan, 0)])
    figures = [(2.5, 0.1), (np.nan, 0), (4, 0), (0.5, 0.8)]
    assert [is_fluent(Written(np.ones(3), "", *own)) for own in figures] == [True, False, False, False]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"pattern": "("}, "not a regular expression"),
        ({"pattern": "a|"}, "matches an empty text"),
        ({"pattern": "zebra"}, "no factor can be chosen"),
        ({"pattern": "a", "add": 3}, "Name the factors"),
        ({"pattern": "a", "examples": PROMPTS[:3] * 3}, "3 distinct prompt"),
    ],
)
def test_what_cannot_be_judged_is_refused_with_its_cause(storyteller, options, cause):
    with pytest.raises(factorize.FactorizeError, match=cause):
        storyteller.steer_examples(**{"examples": PROMPTS, **options})
