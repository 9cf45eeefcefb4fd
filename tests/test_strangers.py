"""A run folder may come from anyone, with checksums that fit whatever it holds."""

import hashlib
import json
import shutil
from contextlib import suppress

import h5py
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import factorize
from factorize import FactorizeError
from factorize.render.tables import info_table
from factorize.store.results import ResultKind, Results

pytestmark = pytest.mark.filterwarnings("ignore::factorize.FactorizeWarning")


def edit_manifest(path, change):
    manifest = json.loads((path / "manifest.json").read_text())
    change(manifest)
    (path / "manifest.json").write_text(json.dumps(manifest))


def vouch_for(path, name):
    content = (path / name).read_bytes()
    entry = {"bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    edit_manifest(
        path, lambda m: [s["files"].update({name: entry}) for s in m["stages"].values() if name in s["files"]]
    )


def read_all(path):
    """Each way of reading, which may refuse but must not fail otherwise. Returns how many refused."""
    calls = [
        lambda run: info_table(run.info()),
        lambda run: run.factor(5),
        lambda run: run.top_contexts(5, 1),
        lambda run: run.codes(1).sum(),
        lambda run: run.search(factors=5, layer=1),
        lambda run: run.neighbors(5, layer=1, vocabulary=False),
        lambda run: run.decode(np.zeros(len(run.atoms)), 1),
        lambda run: run.windows(),
    ]
    refused = len(calls)
    for call in calls:
        with suppress(FactorizeError):
            call(factorize.open_run(path))
            refused -= 1
    return refused


def places(value, path=()):
    """Of a long list, or a stage's files, only the first entry."""
    items = value.items() if isinstance(value, dict) else enumerate(value[:1]) if isinstance(value, list) else []
    for key, item in list(items)[: 1 if path[-1:] in (("files",), ("config",)) else None]:
        yield (*path, key)
        yield from places(item, (*path, key))


GONE = object()
ODD = [GONE, None, True, -1, 0, 3, 2**40, 10**30, 1.5, "", "../../x", "finished", [], [10**9], ["text"], {}, {"a": 1}]


def test_any_change_to_a_manifest_is_read_or_refused(run, copy):
    original = (run.path / "manifest.json").read_text()
    assert read_all(copy.path) == 0

    @settings(max_examples=80)
    @given(st.sampled_from(list(places(json.loads(original)))), st.sampled_from(ODD))
    def check(place, value):
        part = manifest = json.loads(original)
        for key in place[:-1]:
            part = part[key]
        part.pop(place[-1]) if value is GONE else part.__setitem__(place[-1], value)
        (copy.path / "manifest.json").write_text(json.dumps(manifest))
        outcomes.add(read_all(copy.path) > 0)

    outcomes = set()
    check()
    assert outcomes == {True, False}


CHANGES = {
    "short": lambda array: array[:-1] if array.ndim else array[None],
    "huge": lambda array: np.full(array.shape, np.inf if array.dtype.kind == "f" else 2**40),
    "negative": lambda array: np.full(array.shape, -7, np.float32 if array.dtype.kind == "f" else np.int64),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(
    "name", ["windows.h5", "text/00000.h5", "dictionary.h5", "codes/00000.h5", "top/layer-01.h5", "index/layer-01.h5"]
)
def test_arrays_of_the_wrong_size_or_range_are_refused(run, copy, name, change):
    with h5py.File(run.path / name) as file:
        arrays = {key: file[key][()] for key in file}
    unread = (
        "fired",
        "present",
        "missed",
        "worst",
        "layer0",
        "layer2",
        "layer3",
    )  # only by `encode`, or at other layers
    for key in (key for key in arrays if not key.startswith(unread)):
        with h5py.File(copy.path / name, "w") as file:
            file.update({**arrays, key: CHANGES[change](np.asarray(arrays[key]))})
        vouch_for(copy.path, name)
        assert read_all(copy.path) or (key, change) == ("mean", "negative"), key


@pytest.mark.parametrize("name", ["dictionary.h5", "text", "labels.json", "manifest.json"])
def test_a_link_is_not_followed_out_of_the_run(copy, tmp_path, name):
    copy.label(5, "secret")
    (copy.path / name).symlink_to(shutil.move(copy.path / name, tmp_path / "outside"))
    assert read_all(copy.path)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        (".labels.lock", lambda run: run.label(1, "a")),
        ("results", lambda run: run.levels([3], contexts=5)),
        (".lock", factorize.prune),
        ("states", factorize.prune),
        ("scratch", factorize.index),
    ],
)
def test_nothing_is_written_or_deleted_through_a_link(copy, tmp_path, name, write):
    (outside := tmp_path / "outside").mkdir()
    (outside / "00000.h5").write_text("mine")
    shutil.rmtree(copy.path / name, ignore_errors=True)
    (copy.path / name).unlink(missing_ok=True)
    (copy.path / name).symlink_to(outside / "00000.h5" if name.endswith("lock") else outside)
    # A result that cannot be stored is still given, with a warning.
    expecting, kind = (
        (pytest.warns, factorize.FactorizeWarning) if name == "results" else (pytest.raises, FactorizeError)
    )
    with expecting(kind, match="outside its folder"):
        write(copy)
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"00000.h5": "mine"}


SOUND = {"bytes": 0, "sha256": "0" * 64}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m["stages"]["index"]["files"].update({"index/../../x.h5": SOUND}), "is no file of the stage"),
        (lambda m: m["stages"]["collect"]["asked"].update(trust_remote_code=True), "trust_remote_code"),
        (lambda m: m["stages"]["train"]["settings"].update(factors=10**9), "factors"),
        (lambda m: m.update(format_version=9, made_by="7.1.0", stages=None), "version 9, from factorize 7.1.0"),
    ],
)
def test_a_manifest_cannot_name_other_files_trust_code_or_be_newer(copy, change, message):
    edit_manifest(copy.path, change)
    with pytest.raises(FactorizeError, match=message):
        factorize.open_run(copy.path)


def test_a_run_cannot_make_its_user_read_another_run(run, copy):
    planned = {"state": "planned", "asked": {"dictionary": str(run.path)}, "settings": {}, "summary": {}, "files": {}}
    edit_manifest(copy.path, lambda manifest: manifest["stages"].update(train=planned))
    with pytest.raises(FactorizeError, match="takes its dictionary from elsewhere"):
        factorize.train(copy.path)


def test_code_that_comes_with_the_runs_model_does_not_run(copy, saved, tmp_path):
    model = shutil.copytree(saved("bert"), copy.path / "model")
    (model / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (model / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    edit_manifest(copy.path, lambda manifest: manifest["model"].update(name=str(model)))
    with pytest.raises(FactorizeError, match="`trust_remote_code=True`"):
        factorize.open_run(copy.path).inspect("The king left.")
    assert not (tmp_path / "ran").exists()


def test_top_lists_that_would_not_fit_in_memory_are_refused(make_run, monkeypatch):
    trained = factorize.train(make_run(call=factorize.collect))
    monkeypatch.setattr("factorize.pipeline.forecast.total_memory", lambda: 10**6)
    with pytest.raises(FactorizeError, match="Lower `contexts`"):
        factorize.encode(trained, contexts=1000)
    assert factorize.encode(trained, contexts=5).top_contexts(0)


def test_a_setting_that_a_manifest_lacks_takes_its_default(copy):
    expected = copy.info().settings
    for stage, setting in (("collect", "split"), ("train", "weighting"), ("train", "solver"), ("encode", "codes")):
        edit_manifest(copy.path, lambda m, stage=stage, setting=setting: m["stages"][stage]["settings"].pop(setting))
    assert read_all(copy.path) == 0 and factorize.open_run(copy.path).info().settings == expected
    edit_manifest(copy.path, lambda manifest: manifest["stages"]["collect"]["settings"].pop("window"))
    with pytest.raises(FactorizeError, match="lacks window"):  # it was worked out, so no default can stand for it
        factorize.open_run(copy.path)


def test_a_file_name_that_is_not_unicode_survives_the_manifest(copy):
    edit_manifest(copy.path, lambda manifest: manifest["corpus"].update(files=["caf\udce9.txt"]))
    factorize.prune(copy.path)
    assert json.loads((copy.path / "manifest.json").read_text())["corpus"]["files"] == ["caf\udce9.txt"]


def test_each_stored_result_has_its_own_version_and_an_export_keeps_it(copy, tmp_path, monkeypatch):
    first, second = ResultKind("trial", 1, int, "nobody"), ResultKind("trial", 2, list[int], "nobody")
    monkeypatch.setattr("factorize.formats.small_run.stored_kinds", lambda: [first, second])
    Results(copy._session.folder, first).add({0: 5})
    assert not Results(copy._session.folder, second).read()
    Results(copy._session.folder, second).add({0: [6]})
    exported = factorize.open_run(copy.export("run", tmp_path / "export"))._session.folder
    assert [Results(exported, kind).read()[0] for kind in (first, second)] == [5, [6]]
