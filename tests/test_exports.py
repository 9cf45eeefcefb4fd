import json
import re

import h5py
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import tiny
from conftest import all_contexts
from safetensors import safe_open
from safetensors.numpy import load_file
from scipy.sparse import csr_matrix

import factorize
from factorize import FactorizeError, FactorizeWarning
from factorize.config import EXPORT_FORMATS
from factorize.formats import parquet, selection


def test_npz(run, tmp_path):
    arrays = np.load(run.export("npz", tmp_path / "no ending"))
    for name in ("atoms", "importance", "layers", "mean", "scale", "penalty"):
        assert np.array_equal(arrays[name], getattr(run, name))


@pytest.mark.parametrize("factors", [list(range(64)), [9, 2]])
def test_hdf5(run, tmp_path, factors):
    with h5py.File(run.export(out=tmp_path / "a.h5", factors=factors, layers=[3, 1])) as file:
        group = file["codes/1"]
        codes = csr_matrix((group["data"], group["indices"], group["indptr"]), tuple(group.attrs["shape"]))
        assert (codes != run.codes(1)[:, factors]).nnz == 0
        assert np.array_equal(file["importance"], run.importance[factors][:, [3, 1]])
        best, token = run.top_contexts(factors[1], 3)[0], file["top/tokens"][1, 0, 0]
        assert file["windows/text"].asstr()[file["tokens/window"][token]] == best.text
        assert (file["tokens/start"][token], file["top/activations"][1, 0, 0]) == (best.start, best.activation)


def test_csv(run, tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "_BATCH_CONTEXTS", 500)
    run.export("csv", tmp_path)
    factors, contexts = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("factors", "contexts"))
    np.testing.assert_allclose(factors.filter(like="importance_"), run.importance)
    found = contexts[["factor", "layer", "text", "start", "line"]].to_numpy().tolist()
    assert found == [[c.factor, c.layer, c.text, c.start, c.source.line] for c in all_contexts(run)]


def test_jsonl(run, tmp_path):
    records = [json.loads(line) for line in run.export("jsonl", tmp_path / "a").read_text().splitlines()]
    assert [record["top_words"] for record in records] == [factor.top_words for factor in run.factors()]
    found = [(context["token"], context["activation"]) for record in records for context in record["contexts"]]
    assert found == [(context.token, context.activation) for context in all_contexts(run)]


def test_formulas_stay_text_and_ids_and_duplicates_join_back(run, tmp_path):
    texts = ["=1+1 the king", "@bank\0 😀", "-left", "+a", "=1+1 the king"]
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"text": t, "key": 10 + n}) for n, t in enumerate(texts)))
    odd = factorize.create_run(tmp_path / "a.jsonl", tmp_path / "run", dictionary=run.path, id_column="key")
    cells = (odd.export("csv", tmp_path / "csv") / "contexts.csv").read_text("utf-8")
    assert all(f",'{text}," in cells and f",{text}," not in cells for text in texts)
    assert [[source["id"] for source in window] for window in odd.windows()["sources"].to_pylist()][:2] == [
        [10, 14],
        [11],
    ]
    twice = next(context for context in all_contexts(odd) if context.window == 0)
    assert (twice.source.id, twice.occurrences, twice.other_sources[0].row) == (10, 2, 4)
    with h5py.File(odd.export(out=tmp_path / "a.hdf5")) as file:
        assert file["windows/text"].asstr()[1] == "@bank\ufffd 😀"
    dead = [factor for factor in odd.factors() if factor.level is None]
    assert dead and odd.top_contexts(dead[0].factor) == [] and odd.search(factors=dead[0].factor) == []


def test_a_run_without_all_codes_says_so(make_run, tmp_path):
    run = make_run(texts=tiny.passages(200), codes="top")
    with (
        pytest.warns(FactorizeWarning, match="all but the codes"),
        h5py.File(run.export(out=tmp_path / "a.h5")) as file,
    ):
        assert "atoms" in file and "codes" not in file


def test_nothing_is_overwritten_unasked_or_left_half_written(run, tmp_path, monkeypatch):
    (tmp_path / "a.jsonl").write_text("mine")
    with pytest.raises(FactorizeError, match="overwrite=True"):
        run.export(out=tmp_path / "a.jsonl")
    with pytest.raises(FactorizeError, match="part of the run"):
        run.export("hdf5", run.path / "dictionary.h5", overwrite=True)
    with pytest.raises(FactorizeError, match="npz, safetensors, npy, hdf5"):
        run.export("xlsx", tmp_path / "b")

    def fail(_):
        raise OSError(28, "No space left on device")

    with pytest.raises(FactorizeError, match="No space"):
        run.export(out=tmp_path / "a.jsonl", overwrite=True, progress=fail)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert run.export(out=tmp_path / "a.jsonl", overwrite=True).read_text().startswith('{"factor": 0')


def test_safetensors(copy, tmp_path):
    copy.label(9, "näme\U0001f600")
    path = copy.export(out=tmp_path / "a.SAFETENSORS", factors=[9, 2], layers=[3, 1])
    arrays = load_file(path)
    assert np.array_equal(arrays["atoms"], copy.atoms[[9, 2]]) and arrays["penalty"] == copy.penalty
    assert np.array_equal(arrays["importance"], copy.importance[[9, 2]][:, [3, 1]])
    assert np.array_equal(arrays["mean"], copy.mean[[3, 1]]) and arrays["layers"].tolist() == [3, 1]
    with safe_open(path, "np") as file:
        assert json.loads(file.metadata()["labels"]) == ["näme\U0001f600", ""]


@pytest.mark.parametrize("factors", [list(range(64)), [9, 2]])
def test_parquet(run, tmp_path, monkeypatch, factors):
    monkeypatch.setattr(parquet, "_GROUP_ROWS", 500)
    run.export("parquet", tmp_path, factors=factors, layers=[3, 1], n=5)
    table, contexts, codes = (
        pd.read_parquet(tmp_path / f"{name}.parquet") for name in ("factors", "contexts", "codes")
    )
    assert np.array_equal(np.stack(table.atom), run.atoms[factors])
    assert np.array_equal(np.stack(table.importance), run.importance[factors][:, [3, 1]])
    expected = [c for factor in factors for c in run.top_contexts(factor, [3, 1], 5)]
    found = contexts[["factor", "layer", "token", "activation", "text"]].to_numpy().tolist()
    assert found == [[c.factor, c.layer, c.token, c.activation, c.text] for c in expected]
    assert contexts.source.tolist() == [vars(c.source) for c in expected]
    for layer, part in codes.groupby("layer"):
        matrix = csr_matrix((part.activation, (part.token, part.factor)), run.codes(layer).shape)
        assert (matrix[:, factors] != run.codes(layer)[:, factors]).nnz == 0 and set(part.factor) <= set(factors)
    assert set(codes.layer) == {1, 3}
    for name in ("tokens", "windows"):
        assert pq.read_table(tmp_path / f"{name}.parquet").to_pylist() == getattr(run, name)().to_pylist()


def test_parquet_tokens_join_to_the_users_table(run, tmp_path):
    mine = pd.DataFrame({"key": range(500, 560), "text": tiny.passages(60, seed=3)})
    mine.to_parquet(tmp_path / "mine.parquet")
    applied = factorize.create_run(tmp_path / "mine.parquet", tmp_path / "run", dictionary=run.path, id_column="key")
    tokens = pq.read_table(applied.export("parquet", tmp_path / "out") / "tokens.parquet").flatten().to_pandas()
    joined = tokens.merge(mine, left_on="source.id", right_on="key", suffixes=("", "_whole"))
    assert len(joined) == applied.info().tokens and (joined["source.row"] == joined.key - 500).all()
    assert all(row.text_whole[row.start : row.end] == row.text for row in joined.itertuples())


def test_the_projector_gets_one_line_a_factor_whatever_its_label(copy, tmp_path):
    copy.label(1, '=a\tb\u2028"c')
    copy.export("projector", tmp_path)
    assert np.array_equal(np.loadtxt(tmp_path / "vectors.tsv", np.float32, delimiter="\t"), copy.atoms)
    header, *rows = (line.split("\t") for line in (tmp_path / "metadata.tsv").read_text("utf-8").splitlines())
    assert [row[1] for row in rows] == [*map(str, range(64))] and {len(row) for row in rows} == {len(header)}
    assert rows[1][header.index("label")] == "'=a b \"c"


def stated_cosine(warnings):
    return float(re.search(r"mean cosine of ([\d.]+) with", str(warnings[0].message))[1])


def held_out_states(run, layer):
    """By transformers alone, with the run's codes of them."""
    windows, (model, tokenizer) = run.windows().to_pandas().query("held_out"), tiny.make("bert")
    states = np.concatenate([tiny.direct_states("bert", model, tokenizer, text)[layer] for text in windows.text])
    return states, run.codes(layer)[run.tokens()["held_out"].to_numpy()].toarray()


def test_the_papers_npy_states_the_difference_that_its_user_would_find(run, tmp_path):
    with pytest.warns(FactorizeWarning, match="without the run's normalisation") as warnings:
        columns = np.load(run.export(out=tmp_path / "a.npy", layers=2))
    np.testing.assert_allclose(columns.T, run.atoms, atol=1e-6)
    states, ours = held_out_states(run, 2)
    theirs = factorize.sparse_encode(states, columns.T, run.penalty * run.scale[2, 0]).codes.toarray()
    cosine = np.mean((ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1))
    assert cosine < 0.95 and stated_cosine(warnings) == pytest.approx(cosine, abs=0.01)


@pytest.mark.filterwarnings("error:A .npy")
def test_the_papers_npy_of_raw_states_is_exact(make_run, tmp_path):
    raw = make_run(preset="lasso", normalize="none", layers="2")
    states, ours = held_out_states(raw, 2)
    found = factorize.sparse_encode(states, np.load(raw.export(out=tmp_path / "a.npy")).T, raw.penalty, tol=1e-3)
    np.testing.assert_allclose(found.codes.toarray(), ours, atol=0.05)


def test_saelens_gets_the_middle_layer_or_a_folder_for_each(run, tmp_path):
    with pytest.warns(FactorizeWarning, match="cannot give this run's codes exactly") as warnings:
        run.export("saelens", tmp_path)
    assert 0 < stated_cosine(warnings) < 1
    config, weights = json.loads((tmp_path / "cfg.json").read_text()), load_file(tmp_path / "sae_weights.safetensors")
    layer = int(config["metadata"]["hook_name"].split(".")[1]) + 1
    codes = run.codes(layer)[:50]
    rebuilt = codes * run.scale[layer, 0] @ weights["W_dec"] + weights["b_dec"]
    np.testing.assert_allclose(rebuilt, run.decode(codes, layer), atol=1e-5)
    with pytest.warns(FactorizeWarning):
        run.export("saelens", tmp_path, layers=[0, 3], overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["layer-00", "layer-03"]


@pytest.mark.filterwarnings("ignore::factorize.FactorizeWarning")
@pytest.mark.parametrize("format", EXPORT_FORMATS)
def test_every_format_leaves_nothing_when_it_fails_and_replaces_only_when_asked(run, tmp_path, monkeypatch, format):
    def export(**more):
        return run.export(format, tmp_path / "é out", factors=[3, 4], layers=1, n=2, **more)

    def full(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(FactorizeError, match="No space"):
        patch.setattr("os.fsync", full)
        export()
    assert list(tmp_path.iterdir()) == []
    names = sorted(export().rglob("*"))
    with pytest.raises(FactorizeError, match="overwrite=True"):
        export()
    assert sorted(export(overwrite=True).rglob("*")) == names
