"""A row for each passage, against pooling by hand."""

import shutil

import numpy as np
import pandas as pd
import pytest
import tiny

import factorize
from factorize.store.partial_passages import PARTIAL_PASSAGES

BY_HAND = {"mean": lambda codes: codes.mean(0), "max": lambda codes: codes.max(0), "share": lambda c: (c > 0).mean(0)}
LONG = [" ".join(tiny.sentences(3 + number % 9, seed=number)) for number in range(120)]


def present(run, codes):
    return codes.toarray() * (codes.toarray() >= run.thresholds)


@pytest.mark.parametrize("weak", [False, True])
@pytest.mark.parametrize("pool", BY_HAND)
def test_a_runs_rows_are_its_passages_pooled_by_hand(run, corpus, pool, weak):
    pooled, passages = run.pooled(2, pool, weak=weak), corpus.read_text().split("\n\n")
    assert [source.row for source in pooled.sources] == list(range(len(passages))) and not pooled.partial.any()
    assert (pooled.tokens > tiny.POSITIONS).any(), "some passages have several windows"
    codes = run.codes(2).toarray() if weak else present(run, run.codes(2))
    rows = np.array([source["row"] for source in run.tokens()["source"].to_pylist()])
    expected = [BY_HAND[pool](codes[rows == row]) for row in range(len(passages))]
    np.testing.assert_allclose(pooled.matrix.toarray(), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("pool", BY_HAND)
def test_new_texts_keep_their_rows_and_their_index(run, pool):
    texts = pd.Series([LONG[8], "", "The king left.", None], index=["a", "b", "c", "d"])
    pooled = run.encode(texts).pooled(1, pool)
    for row in (0, 2):
        expected = BY_HAND[pool](present(run, run.encode(texts.iloc[row]).codes(1)))
        np.testing.assert_allclose(pooled.matrix[row].toarray()[0], expected, atol=0.02)
    assert pooled.matrix[[1, 3]].nnz == 0 and pooled.tokens[1:].tolist() == [0, 4, 0]
    frame = pooled.to_pandas()
    assert frame["index"].tolist() == ["a", "b", "c", "d"]
    np.testing.assert_array_equal(frame.filter(like="factor_").to_numpy(), pooled.matrix.toarray())
    assert run.encode("").pooled(1, pool).matrix.shape == (1, 64)


def test_a_repeated_passage_gets_a_row_each_time(make_run):
    pooled = make_run(texts=[*LONG, LONG[8]]).pooled(2)
    assert pooled.matrix.shape[0] == 121 and (pooled.matrix[8] != pooled.matrix[120]).nnz == 0 < pooled.matrix[8].nnz


def test_a_partly_sampled_passage_is_marked_also_in_a_branch_and_an_export(make_run, run, tmp_path):
    sampled = make_run(texts=LONG, max_tokens=4000, sample="windows")
    pooled, lengths = sampled.pooled(2), run.encode(LONG, 0).pooled(0).tokens
    expected = pooled.tokens < lengths[[source.row for source in pooled.sources]]
    assert 10 < expected.sum() < len(expected) - 10 and (pooled.partial == expected).all()
    branch = factorize.encode(factorize.train(sampled, tmp_path / "branch", seed=1))
    exported = factorize.open_run(sampled.export("run", tmp_path / "export", text=True, codes=True))
    assert all((other.pooled(2).partial == expected).all() for other in (branch, exported))

    older = shutil.copytree(sampled.path, tmp_path / "older")
    (older / PARTIAL_PASSAGES).unlink()
    with pytest.warns(factorize.FactorizeWarning, match="did not note which passages"):
        assert factorize.open_run(older).pooled(2).partial[expected].all()
    whole = make_run("whole", texts=LONG, max_tokens=4000).pooled(2)
    assert not whole.partial.any() and (whole.tokens == lengths[[source.row for source in whole.sources]]).all()


def test_outliers_are_left_out_unless_they_are_asked_for(run):
    encoded = run.encode("The king left the city.")
    encoded._outliers[2][:2] = True
    every, rest = present(run, encoded.codes(2, skip_outliers=False)), encoded.pooled(2)
    np.testing.assert_allclose(encoded.pooled(2, skip_outliers=False).matrix.toarray()[0], every.mean(0), rtol=1e-5)
    assert every[:2].any() and encoded.codes(2)[:2].nnz == 0
    np.testing.assert_allclose(rest.matrix.toarray()[0], present(run, encoded.codes(2))[2:].mean(0), rtol=1e-5)
    with pytest.raises(factorize.FactorizeError, match="mean, max, share"):
        run.pooled(2, "sum")
