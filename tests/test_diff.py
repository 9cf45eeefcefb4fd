"""The factors that differ between a model and a relative whose change is known."""

import numpy as np
import pytest
import tiny
import torch
from serving import serving

import factorize


def with_embedding(word, like):
    """Return the shared run's model, except that it takes one word for another."""
    model, tokenizer = tiny.make("bert")
    table, (ours, theirs) = model.get_input_embeddings().weight.data, tokenizer.convert_tokens_to_ids([word, like])
    table[ours] = table[theirs].clone()
    return model, tokenizer


def test_a_model_against_itself_has_no_changed_factor(copy, saved, cli):
    found = cli("diff", copy, "--other-model", saved("bert"), "--json").json
    assert found["factors"] == [] and [layer["layer"] for layer in found["layers"]] == copy.layers
    assert all(0 < layer["fvu"] == layer["other_fvu"] < 1 and layer["is_reliable"] for layer in found["layers"])
    assert "No factor is seen to have changed" in cli("diff", copy, "--other-model", saved("bert")).out


def test_a_word_that_is_taken_for_another_shrinks_one_factor_and_grows_the_other(copy, tmp_path):
    texts, other = tiny.passages(300, seed=1), with_embedding("the", like="king")
    found = copy.diff(other, texts=texts, layers=0, out=tmp_path / "diff.html")
    first = {kind: next(entry for entry in found.factors if entry.kind == kind) for kind in ("shrank", "grew")}
    for kind, word in (("shrank", "the"), ("grew", "king")):
        entry = first[kind]
        assert entry.factor in [own.factor for own in copy.inspect(f"The {word}.", word, layer=0)[0].factors[:2]]
        assert {context.text[context.start : context.end].lower() for context in entry.contexts} == {"the"}
        assert all((c.other_activation > c.activation) == (kind == "grew") for c in entry.contexts)

    ours = copy.encode(texts, 0).codes(0)[:, [entry.factor]].toarray()[:, 0]
    theirs = copy.encode([text.lower().replace("the", "king") for text in texts], 0).codes(0)[:, [entry.factor]]
    theirs = theirs.toarray()[:, 0]
    assert entry.change == pytest.approx(2 * (theirs.mean() - ours.mean()) / (theirs.mean() + ours.mean()), abs=0.02)
    assert entry.correlation == pytest.approx(np.corrcoef(ours, theirs)[0, 1], abs=0.02)
    assert 0 < entry.interval[0] < entry.change < entry.interval[1] < entry.change + 0.3
    assert ">the</mark>" in (tmp_path / "diff.html").read_text().lower()
    with serving(copy) as client:
        assert len(client.get("differences").json()["items"][0]["factors"]) == len(found.factors)
        [listed] = client.get("/explorer/answers").json()
        assert f"#/factors/{entry.factor}?layers=0" in client.get("/explorer/answer", name=listed["name"]).text


def test_two_words_that_change_places_move_their_factors(copy):
    model, tokenizer = tiny.make("bert")
    table, ids = model.get_input_embeddings().weight.data, tokenizer.convert_tokens_to_ids(["left", "right"])
    table[ids] = table[ids[::-1]]
    kinds = {entry.factor: entry.kind for entry in copy.diff((model, tokenizer), layers=0).factors}
    assert [kinds.get(copy.factors(word=word)[0].factor) for word in ("left", "right")] == ["moved", "moved"]


def test_a_layer_that_the_dictionary_no_longer_fits_is_warned_of(copy):
    model, tokenizer = tiny.make("bert")
    with torch.no_grad():
        model.bert.encoder.layer[2].output.LayerNorm.weight *= 0.05
    with pytest.warns(factorize.FactorizeWarning, match="At layer 3, the dictionary fits .* too badly"):
        found = copy.diff((model, tokenizer))
    assert [layer.is_reliable for layer in found.layers] == [True, True, True, False]
    assert {(entry.layer, entry.is_reliable) for entry in found.factors} == {(3, False)}


def test_a_model_that_is_no_relative_and_too_little_text_are_refused(run):
    for other, options, cause in [
        (tiny.make("bert", width=16), {}, "of width 16"),
        (tiny.make("roberta"), {}, "another tokenizer"),
        (tiny.make("bert"), {"texts": ["The king left."]}, "Give more text"),
    ]:
        with pytest.raises(factorize.FactorizeError, match=cause):
            run.diff(other, **options)


def test_states_that_grow_as_a_whole_do_not_make_every_factor_one_that_grew(copy):
    model, tokenizer = tiny.make("bert")
    with torch.no_grad():
        model.bert.embeddings.LayerNorm.weight *= 1.4
    found = copy.diff((model, tokenizer), layers=0)
    assert found.layers[0].typical_change > 0.4 and len(found.factors) < 20
