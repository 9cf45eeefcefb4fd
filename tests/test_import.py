import json
import pickle
import shlex

import numpy as np
import pytest
import tiny
import torch
from conftest import checksums, flip_a_bit
from safetensors.torch import save_file
from sklearn.decomposition import sparse_encode

import factorize
from factorize import FactorizeError, FactorizeWarning
from factorize.formats.atom_files import read_atoms

ATOMS = np.random.default_rng(0).standard_normal((40, tiny.WIDTH)).astype(np.float32)
UNIT = ATOMS / np.linalg.norm(ATOMS, axis=1, keepdims=True)
BIAS = np.linspace(-0.2, 0.2, tiny.WIDTH, dtype=np.float32)


def read(path, tensor=None, atoms_in=None, layers=None):
    return read_atoms(path, tensor, atoms_in, layers, lambda: tiny.WIDTH)


def tensors(path, dtype=torch.float32, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file({name: torch.tensor(np.ascontiguousarray(array), dtype=dtype) for name, array in arrays.items()}, path)
    return path


def autoencoder(folder, weights, config):
    tensors(folder / weights, W_dec=ATOMS, W_enc=ATOMS.T, b_dec=BIAS)
    (folder / "cfg.json").write_text(json.dumps(config))
    return folder


@pytest.fixture
def bring(saved, tmp_path):
    def call(path, **changes):
        settings = {"out": tmp_path / "run", "model": saved("bert"), "texts": tiny.passages(120), "tol": 1e-3}
        return factorize.import_dictionary(path, **{**settings, **changes})

    return call


def test_atoms_are_found_in_rows_or_columns_of_any_file(tmp_path):
    np.save(tmp_path / "rows.npy", ATOMS.astype(np.float64))
    np.save(tmp_path / "é paper.npy", ATOMS.T)
    np.savez(tmp_path / "params.npz", W_dec=ATOMS, W_enc=-ATOMS.T)
    tensors(tmp_path / "HALF.SAFETENSORS", torch.bfloat16, anything=ATOMS, bias=BIAS)
    tensors(tmp_path / "linear.safetensors", **{"decoder.weight": ATOMS.T, "encoder.weight": -ATOMS})
    for path in tmp_path.iterdir():
        np.testing.assert_allclose(read(path).atoms, UNIT, atol=3e-3)


def test_an_ambiguous_file_names_the_flag_that_settles_it(tmp_path):
    np.save(tmp_path / "square.npy", ATOMS[:32])
    with pytest.raises(FactorizeError, match=r"square.*`atoms_in`"):
        read(tmp_path / "square.npy")
    np.testing.assert_allclose(read(tmp_path / "square.npy", atoms_in="rows").atoms, UNIT[:32], atol=1e-6)
    two = tensors(tmp_path / "two.safetensors", a=-ATOMS, b=ATOMS)
    with pytest.raises(FactorizeError, match=r"'a' \(40, 32\), 'b'.*`tensor`"):
        read(two)
    np.testing.assert_allclose(read(two, "b").atoms, UNIT, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "weights", "config", "layer"),
    [
        ("a", "sae_weights.safetensors", {"metadata": {"hook_name": "blocks.1.hook_resid_post"}}, 2),
        ("a", "sae_weights.safetensors", {"hook_name": "blocks.1.hook_resid_pre"}, 1),
        ("a", "sae_weights.safetensors", {"metadata": {"hook_name": "model.layers.0"}}, 1),
        ("layers.2", "sae.safetensors", {"k": 5}, 3),
        ("a", "sae_weights.safetensors", {"metadata": {"hook_name": "blocks.1.hook_mlp_out"}}, 2),
        ("layers.2.mlp", "sae.safetensors", {"k": 5}, 3),
        ("a", "sae_weights.safetensors", {"metadata": {"hook_name": "blocks.1.attn.hook_z"}}, None),
        ("layers.2.mlp.act", "sae.safetensors", {"k": 5}, None),
        ("layers.2", "sae.safetensors", {"transcode": True}, None),
    ],
)
def test_an_autoencoders_folder_gives_its_layer_and_bias(tmp_path, name, weights, config, layer):
    folder = autoencoder(tmp_path / name, weights, config)
    if layer is None:
        with pytest.raises(FactorizeError, match=r"between blocks.*`layers`"):
            read(folder)
        assert read(folder, layers=[1]).mean is None
    else:
        found = read(tmp_path)
        assert (found.layers, found.sparsity) == ([layer], config.get("k")) and np.array_equal(found.mean, [BIAS])


def write_hollow_npy(path):
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**9, 32)})


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.pt", lambda path: path.write_bytes(pickle.dumps(ATOMS)), "pickle"),
        ("a.npy", lambda path: np.save(path, ATOMS.astype(object)), "Cannot read atoms"),
        ("a.npy", lambda path: np.save(path, ATOMS * np.nan), "finite numbers"),
        ("a.npy", lambda path: np.save(path, BIAS), "a matrix"),
        ("a.npy", lambda path: np.save(path, ATOMS * 0), "not all zero"),
        ("a.npy", lambda path: np.save(path, ATOMS[:, :31]), "width 31, and the model's states 32"),
        ("a.npy", write_hollow_npy, "Cannot read atoms"),
        ("a.npz", lambda path: np.savez_compressed(path, np.zeros((10**6, 32), "f4")), "unpacks to over"),
        ("a.safetensors", lambda path: path.write_bytes(b"\xff" * 64), "Cannot read atoms"),
        ("a", lambda path: path.mkdir(), "holds no dictionary"),
    ],
)
def test_a_bad_file_is_refused_and_leaves_no_run(bring, tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(FactorizeError, match=message):
        bring(tmp_path / name)
    assert not (tmp_path / "run").exists()


def test_the_codes_are_lasso_codes_on_their_atoms_and_the_command_says_so(cli, saved, corpus, tmp_path):
    folder = autoencoder(tmp_path / "layers.1", "sae.safetensors", {"k": 5})
    made = cli("import", folder, corpus, "--model", saved("bert"), "--tol", "1e-4", "--out", tmp_path / "run")
    assert made.status == 0 and "factorize's own" in made.err and "not their encoder's" in made.out
    assert "worse than their mean alone" in made.err  # as random atoms round a made-up bias do
    run = factorize.open_run(tmp_path / "run")
    assert run.layers == [2] and np.array_equal(run.mean, [BIAS]) and run.info().imported == str(folder)
    assert run.codes(2).getnnz(1).mean() == pytest.approx(5, rel=0.05)
    states = tiny.direct_states("bert", *tiny.make("bert"), run.windows()["text"][0].as_py())[2]
    scaled = ((states - BIAS) / run.scale[0]).astype(float)
    exact = sparse_encode(scaled, UNIT.astype(float), algorithm="lasso_cd", alpha=run.penalty, positive=True)
    np.testing.assert_allclose(run.codes(2)[: len(states)].toarray(), exact, atol=0.01)
    assert run.search("The king left.", "king") and run.evaluate(loss_tokens=0).l0 == pytest.approx(5, rel=0.1)

    before = checksums(run)
    flip_a_bit(run.path / "dictionary.h5")
    assert "takes its dictionary from elsewhere" in cli("train", run).err
    assert cli(*shlex.split(factorize.verify(run).commands[0])[1:]).status == 0
    assert checksums(run) == before and factorize.verify(run).damaged == []


@pytest.mark.parametrize("format", ["npz", "safetensors"])
def test_an_export_of_ours_comes_back_whole(bring, copy, corpus, tmp_path, format):
    copy.label(7, "seven")
    back = bring(copy.export(format, tmp_path / f"a.{format}"), corpus=corpus, texts=None)
    for name in ("atoms", "mean", "scale", "penalty", "importance"):
        assert np.array_equal(getattr(back, name), getattr(copy, name))
    assert back.labels() == copy.labels()


def test_a_zero_atom_is_dead_and_other_atoms_or_training_flags_are_refused(bring, copy, tmp_path):
    np.save(tmp_path / "a.npy", np.vstack([ATOMS, 0 * BIAS]))
    with pytest.warns(FactorizeWarning, match="1 of the atoms"):
        made = bring(tmp_path / "a.npy", sparsity=4, layers="1,2")
    assert made.factor(40).level is None and np.isfinite(made.importance).all()
    assert np.isfinite(copy.compare(made, max_tokens=200).recurring) and made.neighbors(40, vocabulary=False)
    np.save(tmp_path / "b.npy", ATOMS)
    for changes, message in [({}, "other atoms"), ({"steps": 5}, "not trained"), ({"model": None}, "`model`")]:
        with pytest.raises(FactorizeError, match=message):
            bring(tmp_path / "b.npy", **changes, **({"out": tmp_path / "other"} if changes else {}))


def test_without_a_corpus_it_says_which_text_it_takes_and_warns_of_another_model(bring, tmp_path):
    said = []
    folder = autoencoder(tmp_path / "a", "sae_weights.safetensors", {"model_name": "gpt2-small"})
    with pytest.warns(FactorizeWarning, match="said to be for gpt2-small"):
        made = bring(folder, texts=None, max_tokens=2000, progress=lambda event: said.append(event.message))
    assert "language reference" in " ".join(said) and made.top_contexts(0)
