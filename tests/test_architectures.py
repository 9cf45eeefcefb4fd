"""Every architecture gives the model's own states, or is refused. None is wrong in silence."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import architectures
import numpy as np
import pytest
import tiny
import torch

from factorize import FactorizeError
from factorize.model.attention import Attention
from factorize.model.blending import blended_states, check_blending
from factorize.model.components import Components
from factorize.model.head import SplicedLoss, has_head, pose
from factorize.model.loading import adopt_model, load_model
from factorize.model.spans import SpanReader

READ = " ".join(architectures.READ.values()).split()
WITHOUT_HEADS = "mobilebert convbert fnet xlnet longformer led longt5 mamba rwkv gpt_oss".split()
LENGTHS = (3, 9, 9, 14, 16, 21, 50)


def windows_for(model):
    return [np.random.default_rng(seed).choice(model.trials.ordinary, length) for seed, length in enumerate(LENGTHS)]


def check_states(network, model):
    windows, layers = windows_for(model), list(range(model.depth + 1))
    found, first = model.states(windows, layers), 0
    for window in windows:
        framed = model.framed(window)
        expected, has_input = architectures.own_states(network, framed.ids)
        ours = found[(not has_input) :, first : first + len(window)]
        np.testing.assert_allclose(ours, expected[:, framed.kept], atol=1e-4 * max(1, np.abs(expected).max()))
        first += len(window)


def check_two_passes(model):
    windows, layers = windows_for(model), list(range(model.depth + 1))
    expected = model.states(windows, layers)
    found, threads = np.full_like(expected, np.nan), set()

    def take(layer_index, tokens, states):
        found[layer_index, tokens] = states.numpy()
        threads.add(threading.current_thread())

    model.read(windows, layers, take, in_bulk=True)
    np.testing.assert_allclose(found, expected, atol=1e-4 * max(1, np.abs(expected).max()))
    assert threading.current_thread() not in threads


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def check_loss(network, model):
    """The loss is the model's own, and putting a layer's states back leaves it so."""
    window = windows_for(model)[4]
    loss, (seen, asked, answers) = SplicedLoss(model, [window], range(model.depth + 1)), pose(model, window)
    with torch.no_grad():
        ids = torch.tensor(seen.ids[None]).long()
        logits = network(input_ids=ids, attention_mask=torch.ones_like(ids)).logits[0, seen.kept[asked]]
    expected = torch.nn.functional.cross_entropy(logits, torch.tensor(answers).long(), reduction="sum")
    np.testing.assert_allclose(loss.loss, [expected], rtol=1e-4)
    for layer, states in loss.states.items():
        np.testing.assert_allclose(loss.spliced(layer, states), loss.loss, rtol=1e-5)
        assert loss.spliced(layer, states[::-1].copy()) != loss.loss


@pytest.mark.parametrize("kind", READ)
def test_an_architecture_gives_its_own_states_and_loss_when_adopted_and_when_loaded(kind, tmp_path, two_threads):
    network, tokenizer = architectures.make(kind)
    for part in (network, tokenizer):
        part.save_pretrained(tmp_path)
    adopted, loaded = adopt_model((network, tokenizer)), load_model(str(tmp_path), None, "float32", "cpu", False)
    assert adopted.depth == architectures.DEPTH and has_head(adopted) == has_head(loaded)
    assert (loaded.identity.weights, loaded.causal) == (adopted.identity.weights, adopted.causal)
    for model in (adopted, loaded):
        check_states(network, model)
    if has_head(loaded):
        check_loss(network, loaded)
    check_blending(loaded)
    check_two_passes(loaded)
    with pytest.raises(FactorizeError) if kind in WITHOUT_HEADS else nullcontext():
        assert Components(Attention(loaded)).heads == 2


def test_a_pass_that_fails_beside_another_raises_its_error_and_leaves_the_threads_as_they_were(tmp_path, two_threads):
    for part in architectures.make("bert"):
        part.save_pretrained(tmp_path)
    model = load_model(str(tmp_path), None, "float32", "cpu", False)
    with pytest.raises(ZeroDivisionError):
        model.read(windows_for(model), [1], lambda *_: 1 / 0, in_bulk=True)
    with ThreadPoolExecutor(1) as later:
        assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 2


def test_a_users_own_model_is_never_copied_for_a_second_pass(two_threads):
    model, threads = adopt_model(architectures.make("bert")), set()
    model.read(windows_for(model), [1], lambda *_: threads.add(threading.current_thread()), in_bulk=True)
    assert threads == {threading.current_thread()}


@pytest.mark.parametrize(("kind", "cause"), architectures.REFUSED.items())
def test_an_architecture_that_cannot_be_read_is_refused_with_the_cause(kind, cause):
    with pytest.raises(FactorizeError, match=cause):
        adopt_model(architectures.make(kind))


def test_the_docs_list_the_architectures_of_this_test():
    page = (Path(__file__).parents[1] / "docs/models.md").read_text()
    rows = {
        kind: set(re.findall(r"`(.+?)`", names)) for kind, names in re.findall(r"^\| (.+?) \| (.+) \|$", page, re.M)
    }
    expected = {kind: set(names.split()) for kind, names in architectures.READ.items()}
    assert {kind: rows.get(kind) for kind in expected} == expected and rows["refused"] == set(architectures.REFUSED)
    assert len(READ) >= 25


@pytest.mark.parametrize(
    ("kind", "batching"), [("bert", "any"), ("convbert", "equal lengths"), ("fnet", "equal lengths")]
)
def test_windows_share_a_batch_only_where_padding_changes_nothing(kind, batching):
    network, tokenizer = architectures.make(kind)
    for dtype in (torch.float32, torch.bfloat16)[: 1 if kind == "fnet" else 2]:  # torch has no FFT in bfloat16
        assert adopt_model((network.to(dtype), tokenizer)).batching(20) == batching


def test_a_model_whose_rows_reach_each_other_on_long_inputs_gets_one_at_a_time():
    network, tokenizer = architectures.make("llama")
    network.model.layers[1].mlp.register_forward_hook(lambda _, __, out: out + out.mean(0) * (out.shape[1] > 40))
    model = adopt_model((network, tokenizer))
    assert (model.batching(20), model.batching(60)) == ("any", "none")
    windows = [np.arange(5, 55), np.arange(10, 60)]
    expected = [architectures.own_states(network, model.framed(window).ids)[0][:, 1:] for window in windows]
    np.testing.assert_allclose(model.states(windows, [0, 1, 2, 3, 4]), np.concatenate(expected, axis=1), atol=1e-5)


def test_a_model_with_a_second_stream_or_with_noise_is_refused():
    network, tokenizer = tiny.make("llama")
    kept = []
    network.model.layers[1].register_forward_hook(lambda _, __, out: kept.append(out.clone()))
    network.model.norm.register_forward_pre_hook(lambda _, given: given[0] + kept[-1])
    with pytest.raises(FactorizeError, match="other streams"):
        adopt_model((network, tokenizer))
    network, tokenizer = tiny.make("llama")
    network.model.layers[1].mlp.register_forward_hook(lambda _, __, out: out + torch.rand_like(out))
    with pytest.raises(FactorizeError, match="two passes"):
        adopt_model((network, tokenizer))


@pytest.mark.parametrize("kind", ["esm", "gemma4_text", "xlnet", "longformer"])
def test_a_faded_token_is_the_blank_one_where_embeddings_are_not_all_that_ids_give(kind):
    model = adopt_model(architectures.make(kind))
    ids, presence = np.arange(10, 17), np.array([[1.0] * 7, [1, 0, 1, 0, 1, 1, 1]])
    expected = [model.states([np.where(row, ids, model.tokenizer.blank)], [3])[0, 5] for row in presence]
    np.testing.assert_allclose(blended_states(model, ids, 5, presence, 3), expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["xlnet", "paligemma", "blip"])
def test_a_head_that_needs_more_than_the_states_of_a_text_is_not_used(kind):
    assert not has_head(adopt_model(architectures.make(kind)))


def test_a_model_that_sees_masked_tokens_is_not_shown_spans():
    with pytest.raises(FactorizeError, match="masked out still reach"):
        SpanReader(adopt_model(architectures.make("fnet")))


@pytest.mark.parametrize("kind", ["gemma4_text", "longformer", "gemma3"])
def test_a_whole_run_is_evaluated_with_its_loss(kind, make_run):
    run = make_run(model=architectures.make(kind), max_tokens=1500)
    found = run.evaluate(loss_tokens=100)
    assert found.loss > 0 and all(np.isfinite(layer.loss_rise) for layer in found.layers)
