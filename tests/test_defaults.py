"""What a user gets with no flag: the better recipe, no outliers, whole rows, and a run as private as its corpus."""

import os
import stat

import h5py
import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from scipy.sparse import csr_matrix
from test_imported_encoders import saelens

import factorize
from factorize import FactorizeError

QUICK = {"steps": 2, "layers": 1, "max_tokens": 1500}


def recipe(run):
    return run.info().settings["encoder"], run.info().settings["tiers"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ("refit", [13, 51])),
        ({"preset": "bert"}, ("refit", [13, 51])),
        ({"preset": "lasso"}, ("lasso", None)),
        ({"preset": "paper"}, ("lasso", None)),
        ({"encoder": "lasso"}, ("lasso", None)),
        ({"preset": "best", "encoder": "lasso"}, ("lasso", None)),
        ({"encoder": "lasso", "tiers": "auto"}, ("lasso", [13, 51])),
        ({"tiers": "none"}, ("refit", None)),
    ],
)
def test_a_run_has_tiers_and_refitted_codes_unless_it_asks_otherwise(make_run, settings, expected):
    assert recipe(factorize.train(make_run(call=factorize.collect, **QUICK, **settings))) == expected


def test_a_dictionary_keeps_its_recipe_on_another_corpus_and_in_a_branch_of_that(make_run, tmp_path):
    for name, settings in (("lasso", {"preset": "lasso"}), ("flat", {"tiers": "none"})):
        first = make_run(name, **QUICK, **settings)
        reused = factorize.create_run(texts=tiny.passages(30, 1), out=tmp_path / f"{name}-reused", dictionary=first)
        assert recipe(first) == recipe(reused) == recipe(factorize.train(reused, tmp_path / f"{name}-branch", seed=1))


@pytest.fixture(scope="module")
def with_outliers(corpus, tmp_path_factory):
    network, tokenizer = tiny.make("t5")
    with torch.no_grad():
        network.shared.weight[tokenizer.convert_tokens_to_ids("▁bird")] *= 100
    settings = {"model": (network, tokenizer), "factors": 64, "steps": 10, "layers": 3}
    return factorize.create_run(corpus, tmp_path_factory.mktemp("outliers"), **settings)


def test_an_outliers_row_is_empty_unless_it_is_asked_for(with_outliers):
    run, huge = with_outliers, with_outliers.outliers(3)
    codes, every = run.codes(3), run.codes(3, skip_outliers=False)
    assert every[huge].sum() > every[~huge].sum() and codes[huge].nnz == 0 and (codes[~huge] != every[~huge]).nnz == 0
    assert run.pooled(3, "max").matrix.max() == codes.max() < run.pooled(3, "max", skip_outliers=False).matrix.max()
    encoded = run.encode("The old bird left.")
    assert encoded.outliers(3).sum() == 1 and encoded.codes(3)[encoded.outliers(3)].nnz == 0


@pytest.mark.parametrize("flags", [[], ["--with-outliers"]])
def test_so_it_is_in_every_export(with_outliers, cli, tmp_path, flags):
    run, expected = with_outliers, with_outliers.codes(3, skip_outliers=not flags)
    for name in ("tables.parquet", "arrays.hdf5"):
        assert "holds the text of all" in cli("export", run, "--out", tmp_path / name, "-n", 1, *flags).err
    table = pd.read_parquet(tmp_path / "tables.parquet/codes.parquet")
    assert (csr_matrix((table.activation, (table.token, table.factor)), expected.shape) != expected).nnz == 0
    assert set(table.token[table.outlier]) == set(np.flatnonzero(run.outliers(3)) if flags else ())
    with h5py.File(tmp_path / "arrays.hdf5") as file:
        stored = csr_matrix(
            tuple(file[f"codes/3/{part}"][()] for part in ("data", "indices", "indptr")), expected.shape
        )
    assert (stored != expected).nnz == 0
    assert (
        factorize.open_run(run.export("run", tmp_path / "run", text=True, codes=True)).codes(3)[run.outliers(3)].nnz
        == 0
    )
    assert "--with-outliers goes with" in cli("export", run, "--out", tmp_path / "a.npz", "--with-outliers").err


def test_a_sample_keeps_a_tables_rows_whole_and_takes_a_part_of_a_row_that_is_a_book(make_run, run, tmp_path):
    texts = [*(" ".join(tiny.sentences(12, seed)) for seed in range(80)), " ".join(tiny.sentences(500, 99))]
    table = tiny.write_reviews(tmp_path / "table.csv", [{"text": text} for text in texts])
    pooled, lengths = (
        make_run(corpus=table, **{**QUICK, "max_tokens": 4000}).pooled(1),
        run.encode(texts, 0).pooled(0).tokens,
    )
    rows = np.array([source.row for source in pooled.sources])
    assert len(rows) > 10 and rows[-1] == 80 and lengths.min() > tiny.POSITIONS
    assert (pooled.partial == (rows == 80)).all() and (pooled.tokens == lengths[rows])[:-1].all()


@pytest.mark.filterwarnings("ignore:.*are read as one passage")
def test_a_list_of_sentences_has_a_passage_on_each_line(make_run, tmp_path):
    lines = tiny.sentences(40)
    for name, content, passages in [
        ("list", "\n".join(["", *lines, "", ""]), 40),
        ("dialogue", "\n".join([*lines[:20], "", *lines[20:]]), 2),
        ("wrapped", "\n".join(line.rstrip(".") for line in lines), 1),
    ]:
        (path := tmp_path / f"{name}.txt").write_text(content)
        tokens = make_run(name, factorize.collect, corpus=path).tokens().flatten()
        assert len(set(tokens["source.row"].to_pylist())) == passages


@pytest.mark.skipif(os.name != "posix", reason="needs the permissions of POSIX")
@pytest.mark.parametrize(("mode", "readers"), [(0o600, 0), (0o640, 0o040), (0o644, 0o044)])
def test_a_run_and_its_answers_have_no_more_readers_than_their_input(make_run, copy, tmp_path, mode, readers):
    (table := tiny.write_reviews(tmp_path / "table.csv")).chmod(mode)
    before = os.umask(0o022)
    try:
        made = make_run(call=factorize.collect, corpus=table, **QUICK)
        branch = factorize.train(made, tmp_path / "branch")
        copy.relate(table, "stars", layers=1)
    finally:
        os.umask(before)
    paths = [made.path, branch.path, *copy.path.glob("results/findings/*.json")]
    assert [stat.S_IMODE(path.stat().st_mode) & 0o044 for path in paths] == [readers] * 3


def test_an_import_has_lasso_codes_only_if_they_are_asked_for(saved, tmp_path):
    def encoder(name, path, **settings):
        where = {"out": tmp_path / name, "model": saved("gpt2"), "texts": tiny.passages(30)}
        with pytest.warns(factorize.FactorizeWarning):  # random atoms fit badly
            return factorize.import_dictionary(path, **where, **settings).info().settings["encoder"]

    folder = saelens(tmp_path / "theirs")
    asked = [{}, {"encoder": "lasso"}, {"sparsity": 4}]
    assert [encoder(str(at), folder, **own) for at, own in enumerate(asked)] == ["imported", "lasso", "lasso"]
    assert factorize.import_dictionary(folder, out=tmp_path / "1").info().settings["encoder"] == "lasso"
    with pytest.raises(FactorizeError, match=r'cannot be imported.*encoder="lasso"'):
        factorize.import_dictionary(
            saelens(tmp_path / "odd", architecture="odd"), out=tmp_path / "x", model=saved("gpt2")
        )
