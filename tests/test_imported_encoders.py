"""An imported autoencoder keeps its own activations, at its own layer. The release's tests ask SAELens itself."""

import json
import warnings

import numpy as np
import pytest
import tiny
import torch
from conftest import checksums, flip_a_bit
from safetensors.numpy import save_file

import factorize
from factorize import FactorizeError, FactorizeWarning
from factorize.api.importing import _check_model
from factorize.formats.atom_files import ImportOptions, read_atoms

FACTORS, TEXTS = 40, tiny.passages(60)
_DRAWS = np.random.default_rng(0)
ENCODER, DECODER = (
    _DRAWS.normal(0, 0.3, shape).astype("f4") for shape in ((tiny.WIDTH, FACTORS), (FACTORS, tiny.WIDTH))
)
BIAS, THRESHOLD, GAIN = (_DRAWS.uniform(low, 0.4, FACTORS).astype("f4") for low in (-0.8, 0, -0.4))
CENTRE = np.linspace(-0.3, 0.4, tiny.WIDTH, dtype="f4")
WEIGHTS = {"W_enc": ENCODER, "W_dec": DECODER, "b_enc": BIAS, "b_dec": CENTRE}
LENGTHS = np.linalg.norm(DECODER, axis=1)
SITE = {"hook_name": "blocks.1.hook_resid_post"}  # layer 2


def saelens(folder, more=(), **config):
    folder.mkdir(parents=True)
    save_file({**WEIGHTS, **dict(more)}, folder / "sae_weights.safetensors")
    (folder / "cfg.json").write_text(json.dumps({"metadata": SITE, **config}))
    return folder


def sparsify(folder, name="layers.1", **config):
    (folder := folder / name).mkdir(parents=True)
    weights = {"encoder.weight": ENCODER.T.copy(), "encoder.bias": BIAS, "W_dec": DECODER, "b_dec": CENTRE}
    save_file(weights, folder / "sae.safetensors")
    (folder / "cfg.json").write_text(json.dumps({"k": 5, **config}))
    return folder


def gemma_scope(folder, release="gemma-scope-2b-pt-res"):
    (folder := folder / release / "layer_1/width_16k/average_l0_7").mkdir(parents=True)
    np.savez(folder / "params.npz", **WEIGHTS, threshold=THRESHOLD)
    return folder


def gemma_scope_2(folder):
    folder.mkdir()
    weights = {name.lower(): array for name, array in WEIGHTS.items()}
    save_file({**weights, "threshold": THRESHOLD}, folder / "params.safetensors")
    config = {"architecture": "jump_relu", "hf_hook_point_in": "model.layers.1.output"}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def llama_scope(folder):
    (folder := folder / "Llama3_1-8B-Base-L1R-8x/checkpoints").mkdir(parents=True)
    weights = {"encoder.weight": ENCODER.T.copy(), "encoder.bias": BIAS, "decoder.weight": DECODER.T.copy()}
    save_file({**weights, "decoder.bias": CENTRE}, folder / "final.safetensors")
    config = {"hook_point_in": SITE["hook_name"], "d_model": tiny.WIDTH, "jump_relu_threshold": 0.2}
    config["dataset_average_activation_norm"] = {"in": tiny.WIDTH**0.5 / 3}
    folder.with_name("hyperparams.json").write_text(json.dumps(config))
    return folder.parent


def inputs(states, centre=CENTRE):
    return (states - centre) @ ENCODER + BIAS


def relu(values):
    return np.maximum(values, 0)


def jump(values):
    return values * (values > THRESHOLD)


def top(values, k=5):
    return relu(values) * (values >= np.sort(values)[:, [-k]])


def centred(states):
    return states - states.mean(1, keepdims=True)


def gated(states):
    along = (states - CENTRE) @ ENCODER
    return (along + BIAS > 0) * relu(along * np.exp(GAIN) + THRESHOLD)


_CENTRING = {**SITE, "model_from_pretrained_kwargs": {"center_writing_weights": True}}
_SCALING = {"normalize_activations": "expected_average_only_in"}
_EARLY_TOPK = {"activation_fn_str": "topk", "activation_fn_kwargs": {"k": 5}, "apply_b_dec_to_input": False}
# How each is saved, its activations, what its decoder's rows are divided by, and any further arguments.
KINDS = {
    "relu": (lambda at: saelens(at, {"b_dec": CENTRE[None]}), lambda x: relu(inputs(x)), 1, {}),
    "jumprelu": (
        lambda at: saelens(at, {"threshold": THRESHOLD}, architecture="jumprelu"), lambda x: jump(inputs(x)), 1, {},
    ),
    "topk": (lambda at: saelens(at, architecture="topk", k=5), lambda x: top(inputs(x)), 1, {}),
    "early topk": (lambda at: saelens(at, **_EARLY_TOPK), lambda x: top(inputs(x, 0)), 1, {}),
    "rescaled topk": (
        lambda at: saelens(at, architecture="topk", k=5, rescale_acts_by_decoder_norm=True),
        lambda x: top(inputs(x) * LENGTHS), LENGTHS[:, None], {},
    ),
    "gated": (
        lambda at: saelens(at, {"b_gate": BIAS, "b_mag": THRESHOLD, "r_mag": GAIN}, architecture="gated"), gated, 1, {},
    ),
    "centred": (lambda at: saelens(at, metadata=_CENTRING), lambda x: relu(inputs(centred(x))), 1, {}),
    "centred by flag": (saelens, lambda x: relu(inputs(centred(x))), 1, {"center_writing_weights": True}),
    "scaled": (lambda at: saelens(at, **_SCALING), lambda x: relu(inputs(3 * x)), 3, {"norm_scaling_factor": 3}),
    "sparsify": (sparsify, lambda x: top(inputs(x)), 1, {}),
    "llama scope": (llama_scope, lambda x: (found := inputs(3 * x, 0)) * (found * LENGTHS > 0.6), 3, {}),
    "gemma scope": (gemma_scope, lambda x: jump(inputs(x, 0)), 1, {}),
    "gemma scope 2": (gemma_scope_2, lambda x: jump(inputs(x, 0)), 1, {}),
}  # fmt: skip


@pytest.fixture
def bring(saved, tmp_path):
    def call(path, out="run", **changes):
        settings = {"out": tmp_path / out, "model": saved("gpt2"), "texts": TEXTS, "encoder": "imported"}
        return factorize.import_dictionary(path, **{**settings, **changes})

    return call


def true_states(run, family="gpt2", windows=20):
    pair, texts = tiny.make(family), run.windows()["text"].to_pylist()[:windows]
    return np.concatenate([tiny.direct_states(family, *pair, text)[2] for text in texts])


@pytest.mark.parametrize("kind", KINDS)
def test_stored_new_and_module_codes_are_the_autoencoders_own_activations(bring, tmp_path, kind):
    save, encode, divisor, arguments = KINDS[kind]
    run = bring(save(tmp_path / "theirs"), **arguments)
    expected = encode(states := true_states(run))
    assert run.layers == [2] and 0.02 < np.mean(expected > 0) < 0.8
    np.testing.assert_allclose(run.codes(2)[: len(states)].toarray(), expected, atol=1e-4)
    reopened = factorize.open_run(run.path)
    np.testing.assert_allclose(
        reopened.encode(run.windows()["text"][:20].to_pylist()).codes(2).toarray(), expected, atol=1e-4
    )
    np.testing.assert_allclose(reopened.module(2).encode(torch.tensor(states)), expected, atol=1e-4)
    rebuilt = expected @ (DECODER / divisor) + CENTRE / (divisor if kind in ("scaled", "llama scope") else 1)
    np.testing.assert_allclose(run.decode(expected, 2), rebuilt, atol=1e-4)


def test_every_command_works_on_an_imported_encoder_and_says_whose_the_codes_are(bring, cli, corpus, saved, tmp_path):
    folder, out = saelens(tmp_path / "theirs", metadata=_CENTRING, architecture="topk", k=5), tmp_path / "run"
    made = cli("import", folder, corpus, "--model", saved("gpt2"), "--out", out)
    assert made.status == 0 and "with their encoder" in " ".join(made.out.split()) and "penalty" not in made.out
    run, text = factorize.open_run(out), "The king left the old city."
    strongest = run.inspect(text, "king")[0].factors[0]
    assert run.explain(strongest.factor, text, "king").activation == pytest.approx(strongest.activation, abs=1e-4)
    assert run.evaluate(loss_tokens=200).l0 <= 5 and run.search(text, "king") and run.steer(0, text, add=1).divergence
    unit = DECODER / LENGTHS[:, None]
    assert run.neighbors(0, vocabulary=False).direction[0].cosine == pytest.approx(
        np.sort(unit @ unit[0])[-2], abs=1e-5
    )

    for format in ("npz", "safetensors", "run", "saelens"):
        exported = run.export(format, tmp_path / f"again.{format}")
        back = factorize.open_run(exported) if format == "run" else bring(exported, format, encoder=None)
        np.testing.assert_array_equal(back.encode(text).codes(2).toarray(), run.encode(text).codes(2).toarray())
    reused = factorize.create_run(texts=[text], out=tmp_path / "reused", dictionary=out)
    np.testing.assert_allclose(reused.codes(2).toarray(), run.encode(text).codes(2).toarray(), atol=1e-5)
    before = checksums(run)
    flip_a_bit(out / "dictionary.h5")
    assert cli("import", folder, "--out", out).status == 0 and checksums(run) == before
    assert not factorize.verify(run).damaged
    trained = factorize.train(run, tmp_path / "trained", factors=20, sparsity=3, steps=3).info().settings
    assert (trained["encoder"], trained["center_writing_weights"]) == ("refit", False)


def test_lasso_codes_too_are_of_centred_and_scaled_states(bring, tmp_path):
    with pytest.warns(FactorizeWarning, match="factor is only estimated"):
        run = bring(saelens(tmp_path / "a", metadata=_CENTRING, **_SCALING), encoder=None, sparsity=4, tol=1e-4)
    states = true_states(run, windows=None)
    factor = np.sqrt(tiny.WIDTH) / np.linalg.norm(centred(states), axis=1).mean()
    np.testing.assert_allclose(run.mean[0], CENTRE / factor, rtol=0.02)
    shifted = run.module(2).encode(torch.tensor(states + 5))
    np.testing.assert_allclose(run.codes(2).toarray(), shifted, atol=0.03)


def test_a_model_with_rms_norms_is_not_centred_as_in_transformer_lens(bring, saved, tmp_path):
    run = bring(saelens(tmp_path / "a", metadata=_CENTRING), model=saved("llama"))
    expected = relu(inputs(true_states(run, "llama")))
    np.testing.assert_allclose(run.codes(2)[: len(expected)].toarray(), expected, atol=1e-4)


def read(path, layers=None, encoder=None):
    return read_atoms(path, None, None, layers, lambda: tiny.WIDTH, ImportOptions(encoder))


@pytest.mark.parametrize(
    ("hook", "layers", "site"),
    [
        ("blocks.1.hook_out", [2], "residual"),
        ("blocks.1.hook_in", [1], "residual"),
        ("transformer.h.0", [1], "residual"),
        ("blocks.1.mlp.hook_out", [2], "mlp"),
        ("blocks.1.hook_attn_out", [2], "attention"),
        ("blocks.1.mlp.hook_post", None, None),
    ],
)
def test_a_hooks_name_gives_its_layer_and_site(tmp_path, hook, layers, site):
    found = read(saelens(tmp_path / "a", metadata={"hook_name": hook}), [0], "lasso")
    assert (found.layers, found.site) == (layers, site)


def test_what_the_files_leave_open_is_said(tmp_path):
    with pytest.warns(FactorizeWarning, match="which is layer 2 here"):
        read(gemma_scope(tmp_path), [1])
    with pytest.warns(FactorizeWarning, match="taken to be one of the residual stream"):
        assert read(gemma_scope(tmp_path, "downloads") / "params.npz").layers == [2]
    assert read(saelens(tmp_path / "a", metadata={}, hook_point="blocks.1.hook_resid_pre")).is_centred
    scaled = saelens(tmp_path / "b", **_SCALING)
    (scaled / "activation_scaler.json").write_text('{"scaling_factor": 4.0}')
    np.testing.assert_allclose(read(scaled, encoder="imported").mean, [CENTRE / 4])


@pytest.mark.parametrize(
    ("save", "changes", "message"),
    [
        (lambda at: saelens(at, architecture="matching_pursuit"), {}, "of the kind 'matching_pursuit'"),
        (lambda at: saelens(at, activation_fn_str="tanh-relu"), {}, "of the kind 'tanh-relu'"),
        (lambda at: saelens(at, architecture="transcoder"), {"layers": 2}, "a transcoder"),
        (lambda at: saelens(at, normalize_activations="layer_norm"), {}, "normalize_activations is 'layer_norm'"),
        (lambda at: saelens(at, **_SCALING), {}, "expected_average_only_in.*`norm_scaling_factor`"),
        (lambda at: saelens(at, architecture="jumprelu"), {}, "has no threshold"),
        (lambda at: sparsify(at, activation="groupmax"), {}, "of the kind 'groupmax'"),
        (lambda at: sparsify(at, "layers.1.mlp.act"), {"layers": 2}, "it is for 'layers.1.mlp.act'"),
        (lambda at: sparsify(at, "renamed"), {}, "does not say which layer"),
        (lambda at: gemma_scope(at, "gemma-scope-2b-pt-att"), {}, "it is for 'blocks.1.att'"),
        (gemma_scope, {"layers": 1}, "is for layer 2"),
        (saelens, {"sparsity": 4}, "`sparsity` cannot go with it"),
        (saelens, {"norm_scaling_factor": "big"}, "a positive number or `estimate`"),
    ],
)
def test_what_cannot_be_mapped_is_refused_by_name(bring, tmp_path, save, changes, message):
    with pytest.raises(FactorizeError, match=message):
        bring(save(tmp_path / "theirs"), **changes)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("setting", [{"encoder": "imported"}, {"center_writing_weights": True}])
def test_training_refuses_the_settings_of_an_import(make_run, setting):
    with pytest.raises(FactorizeError, match="`factorize import` alone"):
        make_run(**setting)


def fitting(folder, states, factor=1.0, **config):
    """Save an autoencoder that rebuilds `states` times `factor` well, and nothing that is shifted or scaled."""
    axes = np.linalg.svd(states - states.mean(0), full_matrices=False)[2][:20].astype("f4")
    atoms, centre = np.vstack([axes, -axes]), (factor * states.mean(0)).astype("f4")
    bias = np.full(FACTORS, -0.3 * factor * states.std(0).mean(), "f4")
    saelens(folder, {"W_enc": atoms.T.copy(), "W_dec": atoms, "b_enc": bias, "b_dec": centre}, **config)
    return lambda given: relu((factor * given - centre) @ atoms.T + bias)


@pytest.mark.parametrize(
    ("config", "is_centred", "is_scaled", "options"),
    [
        ({"sae_lens_training_version": "3.12.0"}, True, False, {}),
        ({"sae_lens_training_version": "3.12.0"}, False, False, {}),
        ({}, True, False, {}),
        ({"sae_lens_training_version": "5.4.0", **_SCALING}, False, False, {}),
        ({"sae_lens_training_version": "5.4.0", **_SCALING}, False, False, {"norm_scaling_factor": "estimate"}),
        (_SCALING, False, False, {}),
        (_SCALING, False, True, {}),
    ],
)
def test_the_reconstruction_tells_how_an_old_config_is_meant(bring, tmp_path, config, is_centred, is_scaled, options):
    network, tokenizer = pair = tiny.make("gpt2")
    # Real states have a large mean over tokens, and each has a mean of its own.
    network.transformer.wte.weight.data += torch.randn(len(tokenizer), 1) * 0.5 + 2 * torch.randn(tiny.WIDTH)
    states = np.concatenate([tiny.direct_states("gpt2", *pair, text)[2] for text in tiny.sentences(100)])
    seen = centred if is_centred else np.asarray
    factor = tiny.WIDTH**0.5 / np.linalg.norm(states, axis=1).mean() if is_scaled else 1
    activations = fitting(tmp_path / "theirs", seen(states), factor, **config)
    run, text = bring(tmp_path / "theirs", model=pair, **options), "The king left the old city."
    expected = activations(seen(tiny.direct_states("gpt2", *pair, text)[2]))
    np.testing.assert_allclose(run.encode(text).codes(2).toarray(), expected, atol=0.15 if is_scaled else 1e-4)


def test_the_version_gives_the_reading_where_the_reconstruction_cannot(tmp_path):
    for version, is_centred, is_scaled in (("3.1.0", True, True), ("3.19.1", True, False), ("5.11.0", False, False)):
        found = read(saelens(tmp_path / version, sae_lens_training_version=version, **_SCALING))
        assert (found.is_centred, found.lacks_norm_factor) == (is_centred, is_scaled)


def test_gemma_scope_2_without_a_config_is_known_by_its_folders(tmp_path):
    def without_config(site):
        (parent := tmp_path / "gemma-scope-2-1b-pt" / site).mkdir(parents=True)
        ((folder := gemma_scope_2(parent / "layer_1_width_16k_l0_small")) / "config.json").unlink()
        return folder

    found = read(without_config("resid_post_all"))
    assert (found.layers, found.model) == ([2], "gemma-3-1b-pt")
    assert read(without_config("mlp_out")).site == "mlp"
    for site, cause in (("transcoder_all", "transcoder"), ("attn_out", "hook_z")):
        with pytest.raises(FactorizeError, match=cause):
            read(without_config(site))
    with warnings.catch_warnings(action="error"):
        _check_model("gemma-v3-270m-pt", "google/gemma-3-270m")
    with pytest.warns(FactorizeWarning, match="said to be for"):
        _check_model("gemma-v3-270m-it", "google/gemma-3-270m")
