import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from exact import exact_codes
from scipy.sparse import csr_matrix

import factorize
from factorize import FactorizeError
from factorize.dictionary.module import FactorModule
from factorize.solvers.problem import violation

LAYER = 2


@pytest.fixture(scope="module")
def states(run):
    """Those of the run's first window, by transformers alone."""
    return torch.tensor(tiny.direct_states("bert", *tiny.make("bert"), run.windows()["text"][0].as_py())[LAYER])


@pytest.fixture(params=["active-set", "fista"])
def module(request, run):
    """FISTA takes the path that a GPU does."""
    return FactorModule(replace(run._session.reader.dictionary, solver=request.param), LAYER)


def test_its_codes_are_the_stored_ones_and_those_of_the_definition(run, module, states):
    expected, is_sure = exact_codes(run, (states.numpy() - run.mean[LAYER]) / run.scale[LAYER], LAYER)
    for other in (expected, run.codes(LAYER)[: len(states)].toarray()):
        np.testing.assert_allclose(module.encode(states)[is_sure], other[is_sure], atol=0.03)
    assert is_sure.mean() > 0.5 and torch.equal(module(states), module.decode(module.encode(states)))


@pytest.mark.parametrize("solver", ["active-set", "fista"])
def test_its_lasso_codes_are_the_stored_ones_and_have_a_certificate(lasso, solver, states):
    run, module = lasso, FactorModule(replace(lasso._session.reader.dictionary, solver=solver), LAYER)
    codes, stored = module.encode(states), run.codes(LAYER)[: len(states)]
    np.testing.assert_allclose(codes, stored.toarray(), atol=0.03)
    normalized = (states.numpy() - run.mean[LAYER]) / run.scale[LAYER]
    assert violation(normalized, run.atoms, type(stored)(codes.numpy()), run.penalty).max() <= 1.01e-3
    np.testing.assert_allclose(module.decode(codes), run.decode(codes, LAYER), atol=1e-5)
    assert torch.equal(module(states), module.decode(codes))


@pytest.mark.parametrize("method", ["encode", "forward"])
def test_gradcheck(module, states, method):
    given = states[:2].double().requires_grad_()
    assert torch.autograd.gradcheck(
        getattr(module.double(), method), given, fast_mode=module._dictionary.solver == "fista"
    )
    assert torch.autograd.gradcheck(module.decode, torch.ones(1, 64, dtype=torch.float64, requires_grad=True))


def test_rows_with_supports_of_any_size_get_their_own_gradients(run, states, monkeypatch):
    monkeypatch.setattr("factorize.dictionary.derivative._BATCH_NUMBERS", 600)
    module = run.module(LAYER)
    given = torch.cat([states, module.mean[None], module.mean + 30 * (states[:1] - module.mean)]).requires_grad_()
    codes, outer = module.encode(given), torch.randn(len(given), 64, generator=torch.Generator().manual_seed(0))
    for code, weights, found in zip(codes, outer, torch.autograd.grad(codes, given, outer)[0], strict=True):
        expected = np.linalg.pinv(run.atoms[code > 0]) @ weights[code > 0].numpy() / run.scale[LAYER]
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)
    assert not codes[-2].any() and module.outliers(given).tolist() == [False] * (len(given) - 1) + [True]


@pytest.mark.parametrize("shape", [(), (0,), (6,), (2, 3), (1, 2, 3)])
def test_any_leading_shape(module, states, shape):
    rows = states[: int(np.prod(shape))]
    codes = module.encode(rows.reshape(*shape, 32))
    assert codes.shape == (*shape, 64) and module.decode(codes).shape == (*shape, 32)
    torch.testing.assert_close(codes.reshape(-1, 64), module.encode(states)[: len(rows)], atol=0.02, rtol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_only_that_of_the_input_and_the_output(run, states, dtype):
    rounded = states.to(dtype)
    expected = run.module(LAYER).encode(rounded.float())
    assert torch.equal(run.module(LAYER).to(dtype).encode(rounded), expected.to(dtype))
    assert torch.equal(run.module(LAYER)(rounded), run.module(LAYER)(rounded.float()).to(dtype))
    with torch.autocast("cpu", dtype):
        inside = run.module(LAYER)(states)
    assert torch.equal(inside, run.module(LAYER)(states))


def test_it_works_in_a_hook_after_inference_mode_with_codes_edited_in_place(run):
    (model, tokenizer), module = tiny.make("bert"), run.module(LAYER)
    inputs = tokenizer(["The king left.", "She saw a red bird."], padding=True, return_tensors="pt")

    def splice(block, given, output):
        codes = module.encode(output)
        codes[..., :8] = 0
        return module.decode(codes)

    with model.bert.encoder.layer[LAYER - 1].register_forward_hook(splice):
        with torch.inference_mode():
            first = model(**inputs).logits
        (second := model(**inputs).logits).square().sum().backward()
    assert torch.allclose(first, second, atol=1e-5) and not torch.allclose(first, model(**inputs).logits, atol=1e-2)
    assert model.bert.encoder.layer[0].output.dense.weight.grad.abs().max() > 0


def test_it_follows_to_and_its_buffers_are_what_it_computes_with(run, states):
    assert {buffer.device.type for buffer in run.module(LAYER).to("meta").buffers()} == {"meta"}
    module, other = run.module(LAYER), run.module(1)
    codes = module.encode(states)
    for twin in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert torch.equal(twin.encode(states), codes)
    other.load_state_dict(module.state_dict())
    assert torch.equal(other.encode(states), codes)
    module.atoms[(busiest := int(codes.sum(0).argmax()))] = 0
    assert not module.encode(states)[:, busiest].any() and run.atoms[busiest].any()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((torch.ones(32),), "tuple has the states first"),
        (torch.ones(3, 31), r"shape \(..., 32\)"),
        (torch.ones(32).long(), "torch.int64"),
        (torch.full((32,), torch.nan), "NaN"),
    ],
)
def test_what_is_no_state_is_refused(run, given, message):
    with pytest.raises(FactorizeError, match=message):
        run.module(LAYER)(given)


def test_token_ids_add_the_word_part_also_in_a_hook_on_the_runs_own_model(runs):
    model, tokenizer = pair = tiny.make("bert")
    run, ids, seen = (
        factorize.open_run(runs("bert"), model=pair),
        torch.tensor([tokenizer("the old king left")["input_ids"]]),
        [],
    )
    module = run.module(1)

    def rebuild(_, __, states):
        own = ids if states.shape[:2] == ids.shape else torch.zeros(states.shape[:2], dtype=torch.long)
        seen.append((states, module(states, token_ids=own)))

    with model.bert.encoder.layer[0].register_forward_hook(rebuild), torch.no_grad():
        model(ids)
    (states, rebuilt), coder = seen[-1], run._session.coder()
    normalized = coder.dictionary.normalize(states[0].numpy(), 1)
    codes = csr_matrix(module.encode(states[0]).numpy())
    expected = coder.word_parts.of(ids[0].numpy(), normalized, codes, 1) * run.scale[1]
    np.testing.assert_allclose((rebuilt - module(states))[0], expected, atol=1e-4)
    assert (rebuilt - states).norm() < (module(states) - states).norm()
