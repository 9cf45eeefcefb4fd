"""Every kind of output that `attribute` explains equals a direct call of the model, as do its heads' effects."""

import numpy as np
import pytest
import tiny
import torch
import transformers as hf
from conftest import SMALL
from hypothesis import given, strategies as st

import factorize
from factorize.corpus.framed import frame
from factorize.questions.attribute.aligning import align
from factorize.questions.attribute.passes import Input

QUICK = {"layers": [1, 3], "keep": False}


def adds_up(found):
    sums = [(own.factors + own.unexplained, own.change) for own in found.layers]
    return all(own.adds_up for own in found.layers) and np.allclose(*zip(*sums, strict=True), rtol=0.05, atol=2e-4)


@torch.no_grad()
def log_probability(pair, text, answer):
    """A masked model has a mask for each of the answer's tokens."""
    model, tokenizer = pair
    answer = tokenizer(f" {answer}", add_special_tokens=False)["input_ids"]
    if "[MASK]" in text:
        ids = tokenizer(text.replace("[MASK]", "[MASK]" * len(answer)))["input_ids"]
        first = ids.index(tokenizer.mask_token_id)
    else:
        first = len(ids := [tokenizer.eos_token_id, *tokenizer(text)["input_ids"]]) - 1
        ids += answer
    logs = model(torch.tensor([ids])).logits[0].log_softmax(1)
    return sum(logs[first + at, id].item() for at, id in enumerate(answer))


@pytest.mark.parametrize(
    ("family", "against"),
    [
        ("gpt2", None),
        ("gpt2", "saw"),
        ("gpt2", "went to a river"),
        ("llama", "saw it"),
        ("bert", "saw it"),
        ("bert", "saw a bird"),
    ],
)
def test_answers_of_several_tokens_on_texts_of_unequal_lengths(runs, family, against):
    pair, end = tiny.make(family), " [MASK] ." * (family == "bert")
    texts = f"The old king{end}", f"The large red bird{end}"
    found = runs(family).attribute(texts[0], "left the city", against=against, instead=texts[1], **QUICK)
    own, other = (
        log_probability(pair, text, "left the city") - (log_probability(pair, text, against) if against else 0)
        for text in texts
    )
    assert found.output == pytest.approx(own, abs=1e-4) and found.target.replace("Ġ", " ").split() == [
        "left",
        "the",
        "city",
    ]
    assert found.probability == pytest.approx(np.exp(log_probability(pair, texts[0], "left the city")), rel=1e-3)
    assert adds_up(found) and [layer.change for layer in found.layers] == pytest.approx([own - other] * 2, abs=1e-4)
    assert [part.effect for part in found.unexplained if part.kind == "alignment"][-1] == pytest.approx(0, abs=1e-4)
    assert adds_up(runs(family).attribute(texts[0], "left the city", against=against, **QUICK))


def as_input(ids):
    return Input.of(frame(np.array(ids)[:, None], [0], []), len(ids))


@given(*[st.lists(st.integers(1, 4), min_size=1, max_size=9)] * 2)
def test_alignment_keeps_the_order_and_matches_the_places_of_the_prediction(first, second):
    partners = align(as_input(first), as_input(second))
    assert (np.diff(partners) >= 0).all() and partners[-1] == len(second) and partners[0] == 0 and partners[1:].all()


def test_alignment_matches_equal_tokens_and_the_ends_of_changed_words():
    assert align(as_input([1, 7, 8, 2, 3, 4]), as_input([1, 9, 2, 5, 6, 3, 4])).tolist() == [0, 1, 2, 2, 3, 6, 7]


WRITERS = {
    "gpt2": ("transformer.h.{}.attn.c_proj", "transformer.h.{}.mlp"),
    "llama": ("model.layers.{}.self_attn.o_proj", "model.layers.{}.mlp"),
    "bert": ("bert.encoder.layer.{}.attention.output.dense", "bert.encoder.layer.{}.output.dense"),
}


def with_swaps(family, text, instead, swapped):
    """The log-probability of "left", with some (layer, head) given their values in the other text."""
    (model, _), values = (pair := tiny.make(family)), {}

    def swap(own, layer, head):
        columns = slice(None) if head is None else slice(16 * head - 16, 16 * head)
        (own := own.clone())[..., columns] = values.setdefault((layer, head), own[..., columns].clone())
        return own

    for layer, head in swapped:
        part = model.get_submodule(WRITERS[family][head is None].format(layer - 1))
        if head is None:
            part.register_forward_hook(lambda _, __, own, layer=layer: swap(own, layer, None))
        else:
            part.register_forward_pre_hook(lambda _, own, at=(layer, head): swap(own[0], *at))
    log_probability(pair, instead, "left")
    return log_probability(pair, text, "left")


@pytest.mark.parametrize("family", WRITERS)
def test_effects_and_faithfulness_are_those_of_plain_hooks(runs, family):
    text, instead = (f"The {word} saw the" + " [MASK] ." * (family == "bert") for word in ("king", "river"))
    found = runs(family).attribute(text, "left", instead=instead, nodes=4, **QUICK)
    components, change = [*found.heads, *found.mlps], found.layers[0].change
    assert len(components) == 9 and [own.effect for own in components].count(None) == 1
    for own in (found.heads[0], found.heads[1], found.mlps[0]):
        expected = found.output - with_swaps(family, text, instead, [(own.layer, own.head)])
        assert own.effect == pytest.approx(expected, abs=1e-5)
    drawn = [name for group in found.groups for name in group.names]
    kept = with_swaps(family, text, instead, [(own.layer, own.head) for own in components if own.name not in drawn])
    assert len(drawn) == 4 and found.faithfulness == pytest.approx(1 - (found.output - kept) / change, abs=1e-3)
    first = next(own for own in found.unexplained if own.kind == "remainder")
    assert {*first.writers} <= {"embeddings", "L0H0", "L0H1", "MLP0"} and len(first.writers) == 3


def test_a_repeated_token_is_numbered(run):
    assert run.attribute("the king the [MASK]", **QUICK).tokens == [
        "[CLS]",
        "the (1)",
        "king",
        "the (2)",
        "[MASK]",
        "[SEP]",
    ]


def test_a_function_of_the_users_is_explained_and_never_kept(copy):
    text, tokenizer = "The old king [MASK] the city.", tiny.wordpiece()
    left, saw = tokenizer.convert_tokens_to_ids(["left", "saw"])
    own = copy.attribute(text, output=lambda logits: logits[left] - logits[saw], layers=2)
    named = copy.attribute(text, "left", against="saw", layers=2, keep=False)
    assert not copy.answers() and own.output == pytest.approx(named.output, abs=1e-5)
    assert own.factors[0].effect == pytest.approx(named.factors[0].effect, abs=1e-5)
    for output, cause in [
        (lambda logits: logits[:2], r"got \(2,\)"),
        (lambda logits: logits[0].item(), "got float"),
        (lambda logits: logits.argmax(), "with a gradient"),
        (lambda logits: logits[:, 0], "raised IndexError"),
        (lambda logits: logits[0] / 0, "finite"),
        (3, "must be a function"),
    ]:
        with pytest.raises(factorize.FactorizeError, match=cause):
            copy.attribute(text, output=output, layers=2)


def test_a_tokens_label_is_explained_and_steered(run, saved, tmp_path):
    torch.manual_seed(0)
    model = hf.AutoModelForTokenClassification.from_pretrained(
        saved("bert"), id2label=dict(enumerate(["O", "PER", "LOC"]))
    )
    for part in (model.eval(), tokenizer := tiny.wordpiece()):
        part.save_pretrained(tmp_path)
    texts, asked = (
        ("A king saw the king go", "A king saw the kingdom go"),
        {"word": "king", "occurrence": 2, "other_model": tmp_path},
    )
    own, other = (model(**tokenizer(text, return_tensors="pt")).logits[0, 5].log_softmax(0)[1].item() for text in texts)
    found = run.attribute(texts[0], "per", instead=texts[1], **asked, **QUICK)
    assert (found.kind, found.target) == ("tag", "PER") and adds_up(found)
    assert (found.output, found.layers[0].change) == pytest.approx((own, own - other), abs=1e-5)
    steered = {each.piece: each for each in run.steer(3, texts[0], add=9, layer=1, **asked).predictions}["PER"]
    assert steered.before == pytest.approx(np.exp(own), abs=1e-5) != steered.after
    with pytest.raises(factorize.FactorizeError, match="Choose one with `word`"):
        run.attribute(texts[0], other_model=tmp_path)


def test_a_cosine_in_a_run_of_tokens_is_the_sentence_models_own(saved, tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense

    torch.manual_seed(0)
    model = SentenceTransformer(saved("bert"), device="cpu", prompts={"query": "read ", "document": "book "})
    model.append(Dense(32, 12)).save(str(tmp_path / "model"), create_model_card=False)
    run = factorize.create_run(
        texts=tiny.passages(60), out=tmp_path / "run", model=tmp_path / "model", unit="token", **SMALL
    )
    query, passage = "the money of the bank", "she saw the money in a house"
    found = run.attribute(query, pair=passage, layers=0)
    assert found.output == pytest.approx(
        model.similarity(model.encode_query(query), model.encode_document(passage)).item(), abs=1e-5
    )
    assert found.measure == "cosine" and adds_up(found) and found.heads
    spans = [(found.text[slice(*own.spans[0])], found.pair[slice(*own.pair_spans[0])]) for own in found.shared]
    assert any("money" in first and "money" in second for first, second in spans)
    with pytest.raises(factorize.FactorizeError, match="give a second text as `pair`"):
        run.attribute(query)


def test_a_cosine_in_a_run_of_passages_is_split_exactly(topical, sentence_model, cli):
    from sentence_transformers import SentenceTransformer

    query, passage = "She money bank", "The river and the old money"
    found = topical.attribute(query, pair=passage, keep=False)
    first, second = SentenceTransformer(sentence_model).encode([query, passage], normalize_embeddings=True)
    assert found.output == pytest.approx(first @ second, abs=1e-5)
    assert sum(own.estimate for own in (*found.factors, *found.unexplained)) == pytest.approx(found.output, abs=1e-5)
    best = found.shared[0]
    assert (
        "money" in query[slice(*best.spans[0])] and "money" in passage[slice(*best.pair_spans[-1])] and best.effect > 0
    )
    assert "that both texts have" in cli("attribute", topical, query, "--pair", passage, "--no-keep").out
    with pytest.raises(factorize.FactorizeError, match="unless it is the cosine"):
        topical.attribute(query, "left", pair=passage)


@pytest.mark.filterwarnings("ignore::factorize.FactorizeWarning")
def test_tables_with_other_column_names_and_pairs_of_sentences(runs, tmp_path):
    run, words = runs("gpt2"), tiny.WORDS[20:28]
    rows = [[f"The {word} king", f"A {word} old bird", "left it", "saw"] for word in words]

    def circuit(header, rows, **columns):
        file = tiny.write_reviews(tmp_path / "t.csv", [dict(zip(header.split(), row, strict=True)) for row in rows])
        return run.attribute_examples(file, layers=3, keep=False, **columns)

    usual = circuit("text instead target against", rows)
    assert not usual.left_out and usual == circuit("Clean_prefix patch_prefix clean_answer patch_answer", rows)
    assert usual == circuit("a b c d", rows, text_column="a", instead="b", target="c", against="d")
    with pytest.raises(factorize.FactorizeError, match="no column named 'x'"):
        circuit("text instead target against", rows, instead="x")
    sentences = [[f"The {word} left the city", f"The {word} saw a red road"] for word in words]
    split = circuit("text target against", [[f"The {word}", "left the city", "saw a red road"] for word in words])
    blimp = circuit("sentence_good sentence_bad", sentences)
    assert blimp.effect == pytest.approx(split.effect, abs=1e-4) and blimp == circuit(
        "text b", sentences, bad_sentence="b"
    )
