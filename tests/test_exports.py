import json

import h5py
import numpy as np
import pandas as pd
import pytest
import tiny
from scipy.sparse import csr_matrix

import factorize
from factorize import FactorizeError, FactorizeWarning
from factorize.formats import selection


def all_contexts(run):
    return [context for factor in range(64) for context in run.top_contexts(factor, run.layers, 99)]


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
    monkeypatch.setattr(selection, "_CONTEXTS_AT_ONCE", 500)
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
    with pytest.raises(FactorizeError, match="--overwrite"):
        run.export(out=tmp_path / "a.jsonl")
    with pytest.raises(FactorizeError, match="part of the run"):
        run.export("hdf5", run.path / "dictionary.h5", overwrite=True)
    with pytest.raises(FactorizeError, match="npz, hdf5, csv, jsonl"):
        run.export("xlsx", tmp_path / "b")

    def fail(_):
        raise OSError(28, "No space left on device")

    with pytest.raises(FactorizeError, match="No space"):
        run.export(out=tmp_path / "a.jsonl", overwrite=True, progress=fail)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert run.export(out=tmp_path / "a.jsonl", overwrite=True).read_text().startswith('{"factor": 0')
