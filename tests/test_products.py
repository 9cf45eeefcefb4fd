"""Matrix multiplication by NumPy gives what torch gives, in one layer and in a whole model."""

import warnings

import numpy as np
import pytest
import tiny
import torch
import transformers as hf

from factorize.model import parallel_passes
from factorize.model.loading import load_model
from factorize.model.products import NumpyProducts
from factorize.model.self_check import distance

LAYERS = [0, 1, 2]


def test_numpys_products_take_any_layout_and_stay_silent_on_overflow():
    torch.manual_seed(0)
    layer, given = torch.nn.Linear(6, 4), torch.randn(5, 3, 6).transpose(0, 1)
    with torch.inference_mode(), warnings.catch_warnings(action="error"):
        with NumpyProducts():
            found, none, overflown = (
                layer(given),
                layer(given[:0]),
                torch.addmm(layer.bias, given[0] * 1e30, layer.weight.T * 1e30),
            )
        torch.testing.assert_close(found, layer(given))
    assert none.shape == (0, 5, 4) and not overflown.isfinite().any()


def wide_model(folder, kind):
    tokenizer = tiny.wordpiece()
    sizes = {"vocab_size": len(tokenizer), "hidden_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
    torch.manual_seed(0)
    network = hf.AutoModel.from_config(hf.AutoConfig.for_model(kind, intermediate_size=512, **sizes))
    for part in (network, tokenizer):
        part.save_pretrained(folder)
    model = load_model(str(folder), None, "float32", "cpu", False)
    return model, [np.random.default_rng(seed).choice(model.trials.ordinary, 20 + 5 * seed) for seed in range(16)]


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize("kind", ["bert", "gpt2", "llama"])
def test_states_of_parallel_passes_are_the_models_own_with_any_number_of_threads(
    tmp_path, set_threads, monkeypatch, kind
):
    monkeypatch.setattr(parallel_passes, "is_mkl_on_amd", lambda capability: capability == "AVX2")
    model, windows = wide_model(tmp_path, kind)
    exact, found, calls = model.states_on("cpu", windows, LAYERS), [], []
    multiply = np.matmul
    monkeypatch.setattr(np, "matmul", lambda *given, **more: calls.append(1) or multiply(*given, **more))
    for threads in (1, 3):
        set_threads(threads)
        found.append(model.states_on("cpu", windows, LAYERS, in_bulk=True))
        assert model.parallel_passes() == threads
    assert distance(found[0], exact) < 5e-5 and torch.equal(*found)
    assert calls
