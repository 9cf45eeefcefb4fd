import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch

from factorize import FactorizeError
from factorize.model import products
from factorize.model.blending import blended_slopes
from factorize.model.identity import differences
from factorize.model.loading import adopt_model, load_model
from factorize.model.transformer import plan_batches

LAYERS = list(range(tiny.DEPTH + 1))


def load(path, dtype="float32"):
    return load_model(str(path), None, dtype, "cpu", False)


def ids_of(model, texts):
    return [tokens[:, 0] for tokens in model.tokenizer(texts)]


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_every_family_agrees_with_a_direct_call_whatever_the_batches(saved, family):
    pair, texts = tiny.make(family), tiny.sentences(12)
    expected = np.concatenate([tiny.direct_states(family, *pair, text) for text in texts], axis=1)
    loaded, adopted = load(saved(family)), adopt_model(pair)
    adopted.batch_tokens = 1
    for model in (loaded, adopted):
        np.testing.assert_allclose(model.states(ids_of(model, texts), LAYERS), expected, atol=1e-4)
        assert (model.causal, model.max_window) == (family in ("gpt2", "llama"), tiny.POSITIONS)
    assert differences(loaded.identity, adopted.identity) == []
    longest = np.full(tiny.POSITIONS - loaded.special_tokens, 9)
    assert loaded.states([longest], [1]).shape == (1, len(longest), tiny.WIDTH)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_onednn_gives_the_same_states_and_derivatives(family, monkeypatch):
    model, found, products_made = adopt_model(tiny.make(family)), [], []
    linear, presence = products._linear, np.random.default_rng(0).random((3, 9))
    monkeypatch.setattr(products, "_linear", lambda *given: products_made.append(1) or linear(*given))
    for chosen in (False, True):
        monkeypatch.setattr(products, "_is_quicker", lambda chosen=chosen: chosen)
        slopes = blended_slopes(model, np.arange(5, 14), 8, presence, 3, np.sin)
        found.append(np.append(model.states([np.arange(5, 14)], LAYERS), slopes))
        assert bool(products_made) == chosen
    np.testing.assert_allclose(*found, atol=1e-3)
    with products.packing_weights():
        packed = model.states([np.arange(5, 14)], LAYERS).ravel()
        assert products._PACKED.get()
    np.testing.assert_allclose(packed, found[1][: len(packed)], atol=1e-5)


@pytest.mark.parametrize("broken", [None, lambda given, *_: given])
def test_torchs_private_operator_is_not_used_if_it_is_gone_or_changed(broken, monkeypatch):
    assert products._is_usable() == torch.backends.mkldnn.is_available()
    monkeypatch.setattr(products, "_linear", broken)
    assert not products._is_usable()


def test_the_pass_stops_after_the_last_layer_and_leaves_the_model_as_it_came():
    network, tokenizer = tiny.make("gpt2")
    model, calls = adopt_model((network.train(), tokenizer)), []
    network.transformer.h[2].register_forward_pre_hook(lambda *_: calls.append(1))
    first, second = (model.states(ids_of(model, ["the king"]), [0, 2]) for _ in range(2))
    assert not calls and np.array_equal(first, second)  # so dropout was off
    assert all(part.training for part in network.modules()) and network.config.use_cache
    assert not network.transformer.h[1]._forward_hooks


@pytest.mark.parametrize(("family", "control"), [("bert", "[SEP]"), ("gpt2", "</s>"), ("t5", "</s>")])
def test_a_control_token_in_the_text_stays_text(family, control):
    pair = tiny.make(family)
    assert pair[1].convert_tokens_to_ids(control) not in ids_of(adopt_model(pair), [f"the {control} king"])[0]


def test_batches_are_sorted_and_waste_little():
    lengths = np.random.default_rng(0).integers(5, 128, 300)
    batches = plan_batches(lengths, 1024)
    assert sorted(np.concatenate(batches)) == list(range(300))
    padded = [len(batch) * lengths[batch].max() for batch in batches]
    assert max(padded) <= 1024 and sum(padded) < 1.06 * lengths.sum()


def test_identity_follows_weights_config_and_tokenizer(saved, tmp_path):
    identity = load(saved("bert")).identity
    assert differences(identity, load(shutil.copytree(saved("bert"), tmp_path / "moved")).identity) == []
    assert differences(identity, load(saved("bert", seed=1)).identity) == ["weights"]
    network, tokenizer = tiny.make("bert")
    network.config.hidden_act = "relu"
    tokenizer.backend_tokenizer.normalizer.lowercase = False
    assert differences(identity, adopt_model((network, tokenizer)).identity) == ["tokenizer", "config (hidden_act)"]


def test_a_bfloat16_checkpoint_computes_in_float32_unless_asked(tmp_path):
    network, tokenizer = tiny.make("llama")
    for part in (network.to(torch.bfloat16), tokenizer):
        part.save_pretrained(tmp_path)
    text, found = tiny.sentences(1)[0], {}
    for dtype in ("bfloat16", "float32"):
        model, own = load(tmp_path, dtype), type(network).from_pretrained(tmp_path, dtype=dtype)
        assert model.dtype == dtype
        found[dtype] = model.states(ids_of(model, [text]), LAYERS)
        np.testing.assert_allclose(found[dtype], tiny.direct_states("llama", own, tokenizer, text), atol=1e-5)
    assert load(tmp_path).dtype == "float32" and 1e-3 < np.abs(found["bfloat16"] - found["float32"]).max() < 0.1


def test_what_is_not_a_whole_model_is_refused(saved, tmp_path):
    with pytest.raises(FactorizeError, match="no model folder"):
        load(tmp_path / "nowhere")
    with pytest.raises(FactorizeError, match="no model folder"):
        load("not a/valid/name")
    for file in ("config.json", "model.safetensors"):
        shutil.copy(Path(saved("bert"), file), tmp_path)
    with pytest.raises(FactorizeError, match="tokenizer"):
        load(tmp_path)
    with pytest.raises(FactorizeError, match="Set `device` to cpu"):
        load_model(saved("bert"), None, "float32", "cuda:99", False)
