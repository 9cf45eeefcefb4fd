"""SAELens itself, in an environment of its own, since it needs an older transformers."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tiny
from test_exports import held_out_states, stated_cosine

import factorize

PACKAGES = ("torch==2.13.0", "sae-lens", "eai-sparsify")
LOAD = """
import numpy as np, torch
from sae_lens import SAE, TopKSAE, TopKSAEConfig
sae, given = SAE.load_from_disk("ours"), {name: torch.tensor(array) for name, array in np.load("given.npz").items()}
theirs = TopKSAE(TopKSAEConfig(d_in=32, d_sae=48, k=4))
theirs.cfg.metadata.hook_name = "blocks.0.hook_resid_post"
theirs.save_model("theirs")
with torch.no_grad():
    np.savez("found.npz", codes=sae.encode(given["states"]), decoded=sae.decode(given["codes"]), atoms=theirs.W_dec)
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    if given := os.environ.get("SAELENS_PYTHON"):
        return given
    subprocess.run([sys.executable, "-m", "venv", folder := tmp_path_factory.mktemp("saelens")], check=True)
    subprocess.run([folder / "bin/pip", "install", "-q", "--no-compile", *PACKAGES], check=True)
    return folder / "bin/python"


def test_it_loads_our_export_with_the_stated_difference_and_we_import_its_own(python, run, corpus, saved, tmp_path):
    with pytest.warns(factorize.FactorizeWarning) as warnings:
        run.export("saelens", tmp_path / "ours", layers=2)
    states, ours = held_out_states(run, 2)
    np.savez(tmp_path / "given.npz", states=states, codes=ours * run.scale[2, 0])
    subprocess.run([python, "-c", LOAD], cwd=tmp_path, check=True)
    found = np.load(tmp_path / "found.npz")
    np.testing.assert_allclose(found["decoded"], run.decode(ours, 2), atol=1e-4)
    cosines = (ours * found["codes"]).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(found["codes"], axis=1)
    assert stated_cosine(warnings) == pytest.approx(cosines.mean(), abs=0.01)

    imported = factorize.import_dictionary(
        tmp_path / "theirs", corpus, tmp_path / "run", model=saved("bert"), encoder="lasso"
    )
    np.testing.assert_allclose(imported.atoms, found["atoms"] / np.linalg.norm(found["atoms"], axis=1)[:, None], 1e-5)
    assert imported.layers == [1] and imported.info().settings["sparsity"] == 4


THEIRS = """
import json, numpy as np, torch, sae_lens as s, sparsify
states, found, size = torch.tensor(np.load("states.npy")), {}, {"d_in": 32, "d_sae": 48}
torch.manual_seed(0)
kinds = {
    "relu": s.StandardSAE(s.StandardSAEConfig(**size)),
    "no-bias": s.StandardSAE(s.StandardSAEConfig(**size, apply_b_dec_to_input=False)),
    "jumprelu": s.JumpReLUSAE(s.JumpReLUSAEConfig(**size)),
    "topk": s.TopKSAE(s.TopKSAEConfig(**size, k=4)),
    "rescaled": s.TopKSAE(s.TopKSAEConfig(**size, k=4, rescale_acts_by_decoder_norm=True)),
    "gated": s.GatedSAE(s.GatedSAEConfig(**size)),
    "scaled": s.StandardSAE(s.StandardSAEConfig(**size, normalize_activations="expected_average_only_in")),
    "centred": s.StandardSAE(s.StandardSAEConfig(**size)),
    "layers.1": sparsify.SparseCoder(32, sparsify.SparseCoderConfig(num_latents=48, k=4)),
}
torch.set_grad_enabled(False)
for name, sae in kinds.items():
    for weights in sae.parameters():
        weights.normal_(0, 0.3)
    if name == "layers.1":
        sae.save_to_disk(name)
        top = sae.encode(states)
        found[name] = codes = torch.zeros(len(states), 48).scatter(1, top.top_indices, top.top_acts)
        found[f"{name} decoded"] = codes @ sae.W_dec + sae.b_dec
        continue
    sae.cfg.metadata.hook_name = "blocks.1.hook_resid_post"
    sae.cfg.metadata.model_from_pretrained_kwargs = {"center_writing_weights": name == "centred"}
    sae.save_model(name)
    sae = s.SAE.load_from_disk(name)
    if name == "scaled":
        sae.fold_activation_norm_scaling_factor(2.5)
    found[name] = sae.encode(states - states.mean(1, keepdim=True) * (name == "centred"))
    found[f"{name} decoded"] = sae.decode(found[name])
np.savez("found.npz", **found)
"""


AGAIN = """
import numpy as np, torch, sae_lens
states, found = torch.tensor(np.load("states.npy")), np.load("found.npz")
for name in ("relu", "no-bias", "rescaled", "gated", "layers.1"):
    codes = sae_lens.SAE.load_from_disk(f"again-{name}").encode(states).detach()
    np.testing.assert_allclose(codes, found[name], atol=1e-4)
"""


def test_imported_activations_are_those_of_saelens_and_sparsify(python, saved, tmp_path):
    texts, pair = list(dict.fromkeys(tiny.sentences(60))), tiny.make("gpt2")
    np.save(tmp_path / "states.npy", np.concatenate([tiny.direct_states("gpt2", *pair, text)[2] for text in texts]))
    subprocess.run([python, "-c", THEIRS], cwd=tmp_path, check=True)
    found = np.load(tmp_path / "found.npz")
    for name in (name for name in found if " " not in name):
        options = {"model": saved("gpt2"), "encoder": "imported", "norm_scaling_factor": {"scaled": 2.5}.get(name)}
        run = factorize.import_dictionary(tmp_path / name, out=tmp_path / f"run-{name}", texts=texts, **options)
        np.testing.assert_allclose(run.codes(2).toarray(), found[name], atol=1e-4, rtol=0)
        np.testing.assert_allclose(run.decode(found[name], 2), found[f"{name} decoded"], atol=1e-4)
        run.export("saelens", tmp_path / f"again-{name}")
    subprocess.run([python, "-c", AGAIN], cwd=tmp_path, check=True)
