"""Steering that generates: by the command, and around a user's own `generate`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tiny
import torch
from conftest import SMALL, leading
from test_chats import CHATML, chat_model

import factorize

TEXT = "The old king"


def hooks_on(model):
    return sum(len(part._forward_hooks) + len(part._forward_pre_hooks) for part in model.modules())


def greedy(model, tokenizer, text=TEXT, **options):
    ids = torch.tensor([[tokenizer.eos_token_id, *tokenizer(text)["input_ids"]]])
    found = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=20, do_sample=False, **options)
    return found[0, ids.shape[1] :].tolist()


@pytest.mark.parametrize("layer", [0, 2, 3])
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_zero_changes_nothing_and_the_cache_changes_nothing(runs, family, layer):
    run, pair = runs(family), tiny.make(family)
    factor, plain = leading(run, TEXT, "king", layer), greedy(*pair)
    with run.steering(pair[0], {factor: 0}, scale={factor: 1}, layer=layer):
        assert greedy(*pair) == plain
    for change in ({"add": -9.0}, {"scale": -8.0}):
        with run.steering(pair, **{name: {factor: value} for name, value in change.items()}, layer=layer):
            steered = greedy(*pair)
            assert steered == greedy(*pair, use_cache=False) != plain
        found = run.steer(factor, TEXT, **change, layer=layer, generate=20, temperature=0)
        assert (found.generation.plain_ids, found.generation.steered_ids) == (plain, steered)
        assert found.predictions[0].token_id == steered[0]


def test_hooks_act_in_the_owners_threads_alone_and_go_after_an_error(runs):
    model, tokenizer = pair = tiny.make("gpt2")
    run, plain = factorize.open_run(runs("gpt2"), model=pair), greedy(*pair)
    codes, before = run.encode(TEXT).codes(3), hooks_on(model)
    with pytest.raises(ZeroDivisionError), run.steering(model, {3: 9.0, 4: 9.0}, layer=1), ThreadPoolExecutor() as pool:
        assert pool.submit(greedy, model, tokenizer).result() == greedy(*pair) != plain
        assert (run.encode(TEXT).codes(3) != codes).nnz == 0
        raise ZeroDivisionError
    assert hooks_on(model) == before and greedy(*pair) == plain


def test_another_model_is_refused_unless_it_is_meant(runs):
    run, (model, _) = runs("gpt2"), tiny.make("gpt2")
    with run.steering(model, {3: 1.0}), torch.no_grad():
        model.transformer.h[0].mlp.c_fc.weight += 0.01
    with pytest.raises(factorize.FactorizeError, match="differs in its weights"):
        run.steering(model, {3: 1.0})
    with run.steering(model, {3: 1.0}, allow_other_model=True):
        assert hooks_on(model) == 2
    with pytest.raises(factorize.FactorizeError, match="of width 16"):
        run.steering(tiny.make("gpt2", width=16)[0], {3: 1.0}, allow_other_model=True)


def test_a_seed_fixes_both_continuations_and_no_global_state(runs, cli):
    state, asked = torch.get_rng_state(), ["steer", runs("gpt2"), 3, TEXT, "--generate", 15, "--add"]
    first, again, other = (cli(*asked, 0, "--seed", seed, "--json").json["generation"] for seed in (1, 1, 2))
    assert first == again != other and first["plain_ids"] == first["steered_ids"] and len(first["plain_ids"]) == 15
    assert torch.equal(state, torch.get_rng_state())
    assert "Without steering" in cli(*asked, 5).out


def test_a_chat_goes_through_its_template(tmp_path):
    model, tokenizer = pair = chat_model(CHATML + "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}")
    run = factorize.create_run(texts=tiny.passages(60), out=tmp_path, model=pair, **SMALL)
    chat = [{"role": "user", "content": TEXT}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt", return_dict=True)
    with run.steering(pair, {3: 30.0}, layer=1):
        expected = model.generate(**inputs, max_new_tokens=10, do_sample=False)[0, -10:].tolist()
    for text, options in ((chat, {}), (TEXT, {"chat": True})):
        found = run.steer(3, text, add=30, layer=1, generate=10, temperature=0, **options).generation
        assert found.steered_ids == expected != found.plain_ids
    expected = model(**inputs).logits[0, -1].log_softmax(0).max().item()
    assert run.attribute(chat, layers=2).output == pytest.approx(expected, abs=1e-4)


def test_a_sweep_shows_the_factor_rise_where_a_random_direction_does_not(runs, cli):
    run = runs("gpt2")
    factor = leading(run, TEXT, "king", 0)
    found = run.steer(factor, TEXT, add=5, layer=0, generate=24, sweep=True)
    assert [point.add for point in found.sweep] == [0, 1.25, 2.5, 5, 10, 20]
    plain, last = found.sweep[0], found.sweep[-1]
    assert plain.factor == plain.random and plain.factor.example == found.generation.plain
    assert found.sweep[3].factor.example == found.generation.steered
    assert last.factor.effect > 2 * max(plain.factor.effect, last.random.effect) and np.isfinite(last.random.loss)
    assert "random: effect" in cli("steer", run, factor, TEXT, "--add", 5, "--generate", 3, "--sweep").out


@pytest.mark.parametrize(
    ("family", "options", "cause"),
    [
        ("bert", {}, "cannot continue a text"),
        ("gpt2", {"word": "king"}, "cannot go with `word`"),
        ("gpt2", {"generate": 60}, "more, not 60"),
        ("gpt2", {"sweep": True, "generate": None}, "Give `add` and `generate`"),
        ("gpt2", {"temperature": -1}, "at least 0"),
    ],
)
def test_what_cannot_be_generated_is_refused_with_its_cause(runs, family, options, cause):
    with pytest.raises(factorize.FactorizeError, match=cause):
        runs(family).steer(3, TEXT, **{"add": 1, "generate": 5, **options})


@pytest.mark.parametrize(
    "settings",
    [
        {"repetition_penalty": 5.0},
        {"no_repeat_ngram_size": 1},
        {"do_sample": True, "num_return_sequences": 3, "top_k": 2},
        {"num_beams": 3, "forced_eos_token_id": 2, "suppress_tokens": [*range(3, 200)]},
    ],
)
def test_a_checkpoints_generation_settings_do_not_change_the_samples(runs, settings):
    model, _ = pair = tiny.make("gpt2")
    model.generation_config.update(**settings)
    before = model.generation_config.to_dict()
    for temperature in (0, 0.7):
        found = [
            run.steer(3, TEXT, add=5, generate=20, temperature=temperature).generation
            for run in (runs("gpt2"), factorize.open_run(runs("gpt2"), model=pair))
        ]
        assert found[0] == found[1]
    assert model.generation_config.to_dict() == before


@pytest.mark.parametrize("part", ["whole", "forward", "blocks"])
@torch.no_grad()
def test_a_compiled_model_that_has_run_is_steered_and_explained(runs, part):
    (model, tokenizer), run = tiny.make("gpt2"), runs("gpt2")
    inputs = {**tokenizer(TEXT, return_tensors="pt"), "use_cache": False}
    plain = model(**inputs).logits
    with run.steering(model, {3: 8.0}, layer=1):
        expected = model(**inputs).logits
    if part == "whole":
        model = torch.compile(model, backend="eager")
    elif part == "forward":
        model.transformer.forward = torch.compile(model.transformer.forward, backend="eager")
    for block in model.transformer.h if part == "blocks" else ():
        block.compile(backend="eager")
    model(**inputs)
    with run.steering(model, {3: 8.0}, layer=1):
        torch.testing.assert_close(model(**inputs).logits, expected)
    assert factorize.open_run(run, model=(model, tokenizer)).steer(3, TEXT, add=8) == run.steer(3, TEXT, add=8)
    torch.testing.assert_close(model(**inputs).logits, plain)
    assert not torch.allclose(plain, expected, atol=0.01)


def test_steering_that_reached_no_pass_says_so(runs):
    model, copy = tiny.make("gpt2"), tiny.make("gpt2")
    with pytest.warns(factorize.FactorizeWarning, match="Nothing was steered"), runs("gpt2").steering(model, {3: 8.0}):
        greedy(*copy)
