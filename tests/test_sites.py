"""States at the outputs of attention and of MLPs."""

import json
import shutil
from functools import cache, partial

import architectures
import numpy as np
import pytest
import tiny
import torch
from conftest import SMALL
from safetensors.numpy import save_file

import factorize
from factorize.model.loading import adopt_model

TEXT = "The old king saw the"
MODULES = {"mlp": "transformer.h.{}.mlp", "attention": "transformer.h.{}.attn.c_proj"}


@pytest.fixture(scope="module")
def at(saved, corpus, tmp_path_factory):
    return cache(
        lambda site: factorize.create_run(
            corpus, tmp_path_factory.mktemp(site), model=saved("gpt2"), site=site, **SMALL
        )
    )


def direct(site, layer, change=lambda own: None):
    """The site's states and the log-probabilities of the next token, by a plain hook."""
    (model, tokenizer), seen = tiny.make("gpt2"), []
    model.get_submodule(MODULES[site].format(layer - 1)).register_forward_hook(
        lambda _, __, own: seen.append(own[0, 1:]) or change(own)
    )
    with torch.no_grad():
        logits = model(torch.tensor([[2, *tokenizer(TEXT)["input_ids"]]])).logits[0, -1]
    return seen[0], logits.log_softmax(0)


@pytest.mark.parametrize("site", MODULES)
def test_codes_steering_and_effects_are_those_of_a_plain_hook(at, site):
    run = at(site)
    assert run.layers == [1, 2, 3]
    codes = run.module(2).encode(direct(site, 2)[0])
    np.testing.assert_allclose(run.encode(TEXT).codes(2).toarray(), codes, atol=0.02)
    found = run.attribute(TEXT, layers=2, keep=False)
    part, target = found.factors[0], int(direct(site, 2)[1].argmax())
    step = torch.zeros(1, len(found.tokens), tiny.WIDTH)
    step[0, part.position] = torch.tensor(part.activation * run.atoms[part.factor] * run.scale[1])
    assert part.effect == pytest.approx(
        found.output - direct(site, 2, lambda own: own - step)[1][target].item(), abs=1e-4
    )
    assert found.layers[0].adds_up and found.heads

    shift = torch.tensor(5 * run.atoms[3] * run.scale[1]) * (torch.arange(len(found.tokens)) > 0)[:, None]
    expected, (model, tokenizer) = direct(site, 2, lambda own: own + shift)[1].exp(), tiny.make("gpt2")
    best = run.steer(3, TEXT, add=5, layer=2).predictions[0]
    with run.steering((model, tokenizer), {3: 5.0}, layer=2):
        own = model(torch.tensor([found.seen.ids])).logits[0, -1].softmax(0)[best.token_id].item()
    assert best.after == pytest.approx(expected[best.token_id].item(), abs=1e-5) == own


@pytest.mark.filterwarnings("ignore::factorize.FactorizeWarning")
def test_every_command_works_at_a_site(at, saved, corpus, cli, tmp_path):
    run, table = (
        shutil.copytree(at("mlp").path, tmp_path / "run"),
        tiny.write_reviews(tmp_path / "t.csv", tiny.reviews(120)),
    )
    factor = factorize.open_run(run).factors(word="king")[0].factor
    for command in [
        ["describe", run, "--factor", factor], ["neighbors", run, factor],
        ["explain", run, factor, TEXT, "--word", "king"],
        ["levels", run, "--factor", factor], ["inspect", run, TEXT], ["search", run, TEXT, "--word", "king"],
        ["steer", run, factor, TEXT, "--erase"], ["steer", run, factor, TEXT, "--add", 3, "--generate", 3],
        ["relate", run, table, "--target", "stars"], ["diff", run, "--other-model", saved("gpt2"), "--max-tokens", 500],
        ["study", "outliers", corpus, "--run", run, "--max-tokens", 500],
    ]:  # fmt: skip
        assert (outcome := cli(*command)).status == 0, (command, outcome.err)
    assert "at each block's MLP" in cli("info", run).out
    rises = [own.loss_rise for own in factorize.open_run(run).evaluate(max_tokens=500, loss_tokens=300).layers]
    assert all(rises), "a splice at the site reaches the loss"


@pytest.mark.parametrize("format", ["npz", "saelens"])
def test_an_export_says_its_site_and_is_imported_there(at, saved, corpus, tmp_path, format):
    at("attention").export(format, out := tmp_path / f"atoms.{format}", layers=2)
    again = factorize.import_dictionary(
        out, corpus, tmp_path / "run", model=saved("gpt2"), encoder="lasso", max_tokens=500
    )
    assert (again.info().settings["site"], again.layers) == ("attention", [2])
    with pytest.raises(factorize.FactorizeError, match="for the site attention, and not mlp"):
        factorize.import_dictionary(out, corpus, tmp_path / "other", model=saved("gpt2"), site="mlp")


def test_an_autoencoder_of_an_mlp_keeps_its_own_activations(saved, corpus, tmp_path):
    random, config = np.random.default_rng(0), {"architecture": "standard", "apply_b_dec_to_input": False}
    weights = {"W_enc": random.standard_normal((32, 40), np.float32), "b_enc": np.zeros(40, np.float32)}
    save_file(
        weights | {"W_dec": weights["W_enc"].T / np.float32(32), "b_dec": np.zeros(32, np.float32)},
        tmp_path / "sae_weights.safetensors",
    )
    (tmp_path / "cfg.json").write_text(json.dumps(config | {"metadata": {"hook_name": "blocks.1.hook_mlp_out"}}))
    run = factorize.import_dictionary(tmp_path, corpus, tmp_path / "run", model=saved("gpt2"), max_tokens=500)
    expected = np.maximum(direct("mlp", 2)[0].numpy() @ weights["W_enc"], 0)
    np.testing.assert_allclose(run.encode(TEXT).codes(2).toarray(), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "module", "site"),
    [
        ("llama", "mlp", "mlp"),
        ("gpt_neox", "attention", "attention"),
        ("gemma2", "mlp", None),
        ("bert", "attention", None),
        ("bloom", "mlp", None),
        ("llama", "attn", None),
    ],
)
def test_atoms_for_a_modules_output_are_taken_only_where_that_is_the_site(corpus, tmp_path, kind, module, site):
    pair, folder = architectures.make(kind), tmp_path / f"layers.1.{module}"
    folder.mkdir(), (folder / "cfg.json").write_text('{"k": 5}')
    atoms = np.eye(pair[0].config.hidden_size, dtype=np.float32)
    weights = {"encoder.weight": atoms, "encoder.bias": 0 * atoms[0], "W_dec": atoms, "b_dec": 0 * atoms[0]}
    save_file(weights, folder / "sae.safetensors")
    bring = partial(factorize.import_dictionary, folder, corpus, tmp_path / "run", model=pair, max_tokens=500)
    if site:
        assert bring().info().settings["site"] == site
    else:
        with pytest.raises(factorize.FactorizeError, match="not what the block adds"):
            bring()


@pytest.mark.parametrize("kind", ["llama", "gpt_neox", "opt", "bloom", "gemma2", "olmo2", "mixtral", "t5"])
def test_the_two_sites_add_up_to_what_a_block_adds(kind):
    model = adopt_model(architectures.make(kind))
    windows, layers = [model.trials.ordinary[-7:], model.trials.ordinary[-12:-9]], range(1, model.depth + 1)
    added = sum(model.viewed(site, "none").states(windows, layers) for site in MODULES)
    np.testing.assert_allclose(added, np.diff(model.states(windows, range(model.depth + 1)), axis=0), atol=1e-4)


def test_a_site_that_is_not_there_is_refused(at, make_run):
    with pytest.raises(factorize.FactorizeError, match="layers 1 to 3 at the site mlp"):
        make_run(site="mlp", layers="0,1")
    with pytest.raises(factorize.FactorizeError, match="exactly one layer of attention"):
        make_run(site="attention", model=architectures.make("mamba"))
    with pytest.raises(factorize.FactorizeError, match="is for the site mlp"):
        factorize.create_run(
            texts=[TEXT], out=at("mlp").path.with_name("other"), dictionary=at("mlp").path, site="residual"
        )
