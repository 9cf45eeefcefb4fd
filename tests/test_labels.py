import json
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pandas as pd
import pytest
import tiny
from hypothesis import HealthCheck, example, given, settings, strategies as st

import factorize
from factorize import FactorizeError, FactorizeWarning, Label

ODD = '=[b]café, "x"; $1 😀'


def test_a_label_shows_wherever_its_factor_does(copy, cli, tmp_path):
    factor = copy.inspect("She left.", "left", layer=2)[0].factors[0].factor
    assert cli("label", copy, factor, f" {ODD} ", "--json").json == [{"factor": factor, "label": ODD}]
    assert copy.factor(factor).label == ODD  # also in a run that was open before
    for arguments in [
        ("label",),
        ("factors",),
        ("top", factor),
        ("search", "--factor", factor),
        ("neighbors", factor),
        ("inspect", "She left.", "--word", "left", "--layer", 2),
        ("explain", factor, "She left.", "--word", "left", "--layer", 2),
        ("steer", factor, "She [MASK].", "--add", 1),
        ("levels", "--factor", factor),
    ]:
        assert ODD in cli(arguments[0], copy, *arguments[1:]).out
        assert json.dumps(ODD) in cli(arguments[0], copy, *arguments[1:], "--json").out
    assert ODD in copy.plot(factor).axes[0].get_legend().get_texts()[0].get_text()
    assert np.load(copy.export("npz", tmp_path / "a.npz"))["labels"][factor] == ODD
    with h5py.File(copy.export("hdf5", tmp_path / "a.h5")) as file:
        assert file["labels"].asstr()[factor] == ODD
    assert pd.read_csv(copy.export("csv", tmp_path / "csv", n=1) / "factors.csv")["label"][factor] == f"'{ODD}"
    assert json.loads(copy.export("jsonl", tmp_path / "a", factors=factor).read_text())["label"] == ODD


def test_labels_go_with_the_dictionary_and_not_with_the_states(copy, tmp_path):
    copy.label(3, "mine")
    assert (
        factorize.create_run(out=tmp_path / "a", texts=tiny.sentences(9), dictionary=copy.path).factor(3).label
        == "mine"
    )
    assert factorize.train(copy, tmp_path / "b", seed=1).labels() == []


def test_a_lost_label_is_quoted(copy, cli):
    copy.label(3, "first")
    with pytest.warns(FactorizeWarning, match="3 was 'first'"):
        copy.label(3, "second")
    assert "3 was 'second'" in cli("label", copy, 3, "--remove").err
    assert copy.labels() == []


@pytest.mark.filterwarnings("ignore::factorize.FactorizeWarning")
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text("a'\"=-,;\t\n é", min_size=1).filter(str.strip), min_size=1, max_size=3), st.booleans())
@example(["a\n\tb", "c"], True)
def test_any_labels_survive_saving_and_loading(copy, tmp_path, texts, tabs):
    for factor, text in enumerate(texts):
        copy.label(factor, text)
    path = copy.save_labels(tmp_path / ("labels.tsv" if tabs else "labels.csv"), overwrite=True)
    assert copy.load_labels(path)[: len(texts)] == [Label(factor, text.strip()) for factor, text in enumerate(texts)]


@pytest.mark.parametrize(
    "content",
    [
        'factor,label\n3,"a, b"\n9,c\n',
        "\ufeffMy labels\r\n\r\n Factor ;LABEL\r\n3;a, b\r\n;\r\n4;\r\n9.0; c \r\n",
        "note\tlabel\tfactor\nx\ta, b\t3\n\tc\t9\n\tc\t9",
    ],
)
def test_tables_as_people_save_them(copy, tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content.encode())
    assert copy.load_labels(tmp_path / "a.csv") == copy.labels() == [Label(3, "a, b"), Label(9, "c")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"factor,label\n1,new\n64,b", "line 3: There is no factor 64"),
        (b"factor,label\n1,new\nx,b", "line 3: 'x' is not"),
        (b"factor,label\n1,new\n1,b", "another label"),
        (b"factor,label\n1,a, b", "3 cells"),
        (b"factor,label\n1,caf\xe9", "`encoding`"),
        (b"1,new\n2,b", "no column named 'factor'"),
        (b"", "is empty"),
    ],
)
def test_a_bad_table_changes_nothing(copy, tmp_path, content, message):
    copy.label(1, "old")
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(FactorizeError, match=message):
        copy.load_labels(tmp_path / "a.csv")
    assert copy.labels() == [Label(1, "old")]


def test_nothing_is_overwritten(copy):
    copy.label(1, "old")
    with pytest.raises(FactorizeError, match="part of the run"):
        copy.save_labels(copy.path / "labels.json", overwrite=True)
    with pytest.raises(FactorizeError, match="overwrite=True"):
        copy.save_labels(copy.save_labels(copy.path / "a.csv"))
    for content, message in [('{"version": 1, "entr', "damaged"), ('{"version": 2}', "newer")]:
        (copy.path / "labels.json").write_text(content)
        with pytest.raises(FactorizeError, match=message):
            copy.label(2, "new")
        assert (copy.path / "labels.json").read_text() == content


def test_labels_written_at_the_same_time_are_all_kept(copy):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda factor: factorize.open_run(copy).label(factor, f"n{factor}"), range(64)))
    assert copy.labels() == [Label(factor, f"n{factor}") for factor in range(64)]
