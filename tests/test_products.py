"""Products that leave torch agree with float64, and a model uses them only where its states stay right."""

import warnings

import numpy as np
import pytest
import tiny
import torch
import transformers as hf
from hypothesis import given, strategies as st

from factorize.model import side_by_side
from factorize.model.loading import load_model
from factorize.model.products import AmxProducts, NumpyProducts
from factorize.model.self_check import distance
from factorize.solvers.kernels import split_products
from factorize.solvers.kernels.amx import has_amx

NEEDS_AMX = pytest.mark.skipif(not has_amx(), reason="this processor lacks AMX")

LAYERS = [0, 1, 2]


@NEEDS_AMX
@given(
    st.sampled_from([0, 1, 31, 32, 70]), st.sampled_from([32, 96, 768, 800, 1600]), st.sampled_from([32, 192, 416]),
    st.sampled_from("CF"), st.sampled_from([1e-12, 1.0, 1e12]),
)  # fmt: skip
def test_a_split_product_keeps_its_error_bound(rows, width, columns, order, scale):
    rng = np.random.default_rng(rows)
    given = (scale * rng.standard_normal((rows, width)) * np.exp(3 * rng.standard_normal(width))).astype(np.float32)
    weight = np.asarray(rng.standard_normal((columns, width), np.float32), order=order)
    bias = np.float32(scale) * rng.standard_normal(columns, np.float32)
    found = split_products.linear(given, weight, bias)
    bound = 3 * 2.0**-16 * (np.abs(given) @ np.abs(weight).T + np.abs(bias))
    assert found.shape == (rows, columns) and (np.abs(found - (given.astype(float) @ weight.T + bias)) <= bound).all()
    assert (split_products.linear(given[3:5], weight, bias) == found[3:5]).all()


@NEEDS_AMX
@pytest.mark.parametrize("bits", [0x7FC00000, 0x7FFFFFFF, 0xFFFFFFFF, 0x7F800001, 0x7F800000])
def test_nan_and_infinity_are_never_rounded_to_a_number(bits):
    weight = np.ones((32, 32), np.float32)
    weight.view(np.uint32)[5, 7] = bits
    found = split_products.linear(np.ones((2, 32), np.float32), weight, np.zeros(32, np.float32))
    assert np.isfinite(found).all(axis=0).tolist() == [column != 5 for column in range(32)]


@NEEDS_AMX
@pytest.mark.parametrize(("shape", "is_split"), [((256, 288), True), ((256, 270), False), ((64, 256), False)])
def test_only_large_weights_of_whole_strips_leave_torch(shape, is_split):
    torch.manual_seed(0)
    layer, given = torch.nn.Linear(*shape, bias=False), torch.randn(5, 3, shape[0]).transpose(0, 1)
    with torch.inference_mode():
        with AmxProducts():
            found = layer(given)
        assert distance(found, layer(given)) < 2e-5 and torch.equal(found, layer(given)) != is_split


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


def wide_model(folder, kind, sharpness=1):
    tokenizer = tiny.wordpiece()
    sizes = {"vocab_size": len(tokenizer), "hidden_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
    torch.manual_seed(0)
    network = hf.AutoModel.from_config(hf.AutoConfig.for_model(kind, intermediate_size=512, **sizes))
    for name, weight in network.named_parameters():
        weight.data *= sharpness if "attention.self" in name else 1
    for part in (network, tokenizer):
        part.save_pretrained(folder)
    model = load_model(str(folder), None, "float32", "cpu", False)
    return model, [np.random.default_rng(seed).choice(model.trials.ordinary, 20 + 5 * seed) for seed in range(16)]


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize("products", [NumpyProducts, pytest.param(AmxProducts, marks=NEEDS_AMX)])
@pytest.mark.parametrize("kind", ["bert", "gpt2", "llama"])
def test_states_in_bulk_are_the_models_own_with_any_number_of_threads(
    tmp_path, set_threads, monkeypatch, kind, products
):
    monkeypatch.setattr(side_by_side, "one_thread_products", lambda: products)
    model, windows = wide_model(tmp_path, kind)
    exact, found, calls = model.states_on("cpu", windows, LAYERS), [], []
    library, name = (np, "matmul") if products is NumpyProducts else (split_products, "linear")
    multiply = getattr(library, name)
    model.passes_in_bulk()  # the model's trial, which is not to be counted
    monkeypatch.setattr(library, name, lambda *given, **more: calls.append(1) or multiply(*given, **more))
    for threads in (1, 3):
        set_threads(threads)
        found.append(model.states_on("cpu", windows, LAYERS, in_bulk=True))
        assert model.passes_in_bulk() == threads
    assert distance(found[0], exact) < 5e-5 and torch.equal(*found)
    assert calls


@NEEDS_AMX
def test_a_model_that_magnifies_rounding_keeps_its_float32_products(tmp_path, set_threads):
    set_threads(3)
    model, windows = wide_model(tmp_path, "bert", sharpness=40)
    assert model.passes_in_bulk() == 0
    assert torch.equal(model.states_on("cpu", windows, LAYERS, in_bulk=True), model.states_on("cpu", windows, LAYERS))
