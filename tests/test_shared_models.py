"""A model object that its owner goes on using and changing, and that several runs share."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import architectures
import numpy as np
import pytest
import tiny
import torch
from conftest import leading

import factorize
from factorize import FactorizeError
from factorize.model.alignment import align
from factorize.model.identity import differences
from factorize.model.loading import adopt_model

TEXT = "The king left the old city."


def swap_blocks(network):
    blocks = network.bert.encoder.layer
    blocks[0], blocks[1] = blocks[1], blocks[0]


def swap_keys_and_queries(network):
    attention = network.bert.encoder.layer[1].attention.self
    attention.key, attention.query = attention.query, attention.key


def swap_two_embeddings(network):
    table = network.bert.embeddings.word_embeddings.weight.data
    table[[20, 21]] = table[[21, 20]]


CHANGES = [
    (swap_blocks, "order of blocks"),
    (swap_keys_and_queries, "weights"),
    (swap_two_embeddings, "weights"),
    (lambda network: network.bert.encoder.layer[0].output.dense.weight.data.neg_(), "weights"),
    (lambda network: network.bert.encoder.layer[2].output.dense.weight.data[3, 4].add_(1e-6), "weights"),
    (lambda network: setattr(network.config, "layer_norm_eps", 0.1), r"config \(layer_norm_eps\)"),
]


@pytest.mark.parametrize(("change", "difference"), CHANGES)
def test_a_model_that_is_changed_after_its_first_use_is_refused_until_it_is_changed_back(run, change, difference):
    network, tokenizer = tiny.make("bert")
    opened, weights = factorize.open_run(run.path, model=(network, tokenizer)), tiny.make("bert")[0].state_dict()
    before = opened.inspect(TEXT)
    change(network)
    for question in (lambda: opened.inspect(TEXT), lambda: opened.evaluate(texts=[TEXT], loss_tokens=0)):
        with pytest.raises(FactorizeError, match=f"differs in its {difference}"):
            question()
    network.load_state_dict(weights)
    network.config.layer_norm_eps = 1e-12
    assert opened.inspect(TEXT) == before


def test_an_identity_from_before_places_were_kept_or_with_other_names_is_compared_by_values():
    stored, found = (adopt_model(tiny.make("bert")).identity for _ in range(2))
    stored.places.names = stored.places.by_name = "0" * 64
    assert differences(stored, found) == []
    stored.places = None
    assert differences(stored, found) == []


def test_runs_and_the_owner_can_use_one_model_from_several_threads(runs):
    network, tokenizer = pair = tiny.make("gpt2")
    first, second = (factorize.open_run(runs("gpt2").path, model=pair) for _ in range(2))
    factor, ids = leading(first, TEXT, "king", 1), tokenizer(TEXT, return_tensors="pt")["input_ids"]
    questions = [
        lambda: first.encode(TEXT, 3).codes(3).toarray(),
        lambda: second.steer(factor, "She saw a bird by the", add=20, layer=1).divergence,
        lambda: [token.weight for token in second.explain(factor, TEXT, "king", layer=1).tokens],
        lambda: network(ids).logits.detach().numpy(),
    ]
    expected = [question() for question in questions]
    # Every block waits a moment, so that the threads are sure to meet inside the model.
    for block in network.transformer.h:
        block.register_forward_pre_hook(lambda *_: threading.Event().wait(0.001) or None)
    with ThreadPoolExecutor(4) as pool:
        for found, right in zip(pool.map(lambda question: question(), questions * 8), expected * 8, strict=True):
            np.testing.assert_allclose(found, right, atol=1e-5)


def test_the_check_leaves_no_hook_on_a_model_and_its_own_hidden_states_still_work():
    network, tokenizer = tiny.make("llama")
    adopt_model((network, tokenizer))
    assert not any(part._forward_hooks for part in network.modules()) and pickle.dumps(network)
    assert len(network(torch.tensor([[5, 6]]), output_hidden_states=True).hidden_states) == tiny.DEPTH + 1


def test_an_evaluation_without_the_head_is_not_served_once_the_head_is_there(copy):
    network, tokenizer = tiny.make("bert")
    assert factorize.open_run(copy.path, model=(network.bert, tokenizer)).evaluate(loss_tokens=200).loss is None
    assert copy.evaluate(loss_tokens=200).loss > 0
    assert factorize.open_run(copy.path, model=(network.bert, tokenizer)).evaluate(loss_tokens=200).loss > 0


@pytest.mark.parametrize("text", ["Xyz left.", "The Xyz left."])
def test_a_word_is_its_first_letters_and_not_the_lone_mark_of_the_space_before_them(runs, text):
    from tokenizers import pre_tokenizers

    network, tokenizer = tiny.make("t5")
    steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]  # as in T5's own tokenizer
    tokenizer.backend_tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    found = align(adopt_model((network, tokenizer)), 40, [(text, text.index("X"), text.index("z") + 1)], "first")
    assert tokenizer.convert_ids_to_tokens(int(found.windows[0][found.token[0]])) == "X"
    window, token = runs("t5")._session.coder().find(text, text.index("X"))
    assert tokenizer.convert_ids_to_tokens(int(window.tokens[token, 0])) == "X"


def whole_state(network):
    """Every attribute, buffer and child of every module, and every weight's values, in a form that can be compared."""

    def shown(value):
        if isinstance(value, torch.Tensor):
            return id(value), value.sum().item(), value.grad, value.requires_grad
        return id(value) if isinstance(value, torch.nn.Module) else repr(value)

    tables = (
        (name, table)
        for name, p in network.named_modules()
        for table in (vars(p), p._buffers, p._parameters, p._modules)
    )
    return {(name, key): shown(value) for name, table in tables for key, value in table.items() if key[:2] != "_m"}


@pytest.mark.parametrize("kind", ["bert", "esm", "big_bird", "llama", "qwen2_vl"])
def test_a_users_model_is_the_same_after_our_passes(kind, monkeypatch, tmp_path):
    growing = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 8, "long_factor": [2.0] * 8}
    growing |= {"factor": 4.0, "original_max_position_embeddings": 16}
    monkeypatch.setitem(architectures._CHANGES, "llama", {"rope_parameters": growing})
    network, tokenizer = architectures.make(kind)
    before, random = whole_state(network.train()), torch.random.get_rng_state()
    settings = {"factors": 32, "sparsity": 4, "steps": 2, "layers": 1, "window": 40}
    run = factorize.create_run(texts=tiny.passages(20), out=tmp_path, model=(network, tokenizer), **settings)
    if kind in ("llama", "qwen2_vl"):
        run.steer(3, TEXT, add=1, generate=20)
    run.attribute(f"{TEXT} {TEXT} {TEXT}" + " [MASK]" * (kind not in ("llama", "qwen2_vl")), n=1)
    assert whole_state(network) == before and torch.equal(random, torch.random.get_rng_state())


def test_the_callers_autocast_does_not_reach_our_passes():
    model, window = adopt_model(tiny.make("bert")), [np.arange(5, 15)]
    expected = model.states(window, [2])
    with torch.autocast("cpu"):
        np.testing.assert_array_equal(model.states(window, [2]), expected)
