"""The two promises: what was public stays, and a released run folder opens whole."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import specimen
import tiny
from serving import serving
from surface import surface

import factorize
from factorize.config import ABOUT, STAGES, Settings, names_of
from factorize.store.versions import DEFAULTS, FORMAT_VERSION

RELEASED = Path(__file__).parent / "released"
OTHER_DEFAULTS = {
    **{"model": "other", "revision": "other", "dtype": "bfloat16", "layers": [1], "text_column": "a", "id_column": "b"},
    **{"split": "line", "encoding": "utf-16", "delimiter": ";", "format": "csv", "no_header": True, "header_line": 3},
    **{"quoting": "none", "sheet": "a", "window": 9, "special_tokens": "model", "roles": ["user"], "max_tokens": 99},
    **{"special_states": True, "sample": "passages", "data_seed": 5, "disk_budget": 10**5, "factors": 7, "seed": 5},
    **{"sparsity": 2.0, "penalty": 3.0, "normalize": "none", "weighting": 1.0, "steps": 3, "batch_size": 9},
    **{"encoder": "lasso", "tiers": 3, "center_writing_weights": True, "dictionary": "other", "solver": "fista"},
    **{"tol": 0.5, "codes": "top", "contexts": 2, "importance_k": 2},
}
OF_FORMAT_2 = sorted(OTHER_DEFAULTS)  # a setting that a later format adds is left out of this list
OTHER_DEFAULTS |= {"unit": "sentence", "handles": "skip", "masked_share": 0.2, "layer_rules": "none"}
OTHER_DEFAULTS |= {"site": "mlp", "sink_token": "newline", "states": "stream"}


def test_what_the_manual_shows_is_pinned_and_stays():
    pinned, found = set((RELEASED / "surface.txt").read_text("utf-8").splitlines()), surface()
    assert not pinned - set(found), "these were promised, and are gone"
    assert pinned >= {name for name, is_shown in found.items() if is_shown}, "run tests/surface.py"


def test_the_tables_of_released_formats_are_frozen_and_have_every_setting():
    released = json.dumps([{name: DEFAULTS[version][name] for name in OF_FORMAT_2} for version in (1, 2)])
    assert hashlib.sha256(released.encode()).hexdigest()[:16] == "42eb6a53e7ae076e"
    assert set(DEFAULTS[1]) == set(DEFAULTS[2]) == set(names_of(*STAGES))


@pytest.fixture(params=["today's defaults", "other defaults"])
def defaults(request, monkeypatch):
    """Give every stored setting another default, as a later release may."""
    if request.param == "other defaults":
        assert set(OTHER_DEFAULTS) == set(names_of(*STAGES))
        assert all(value != getattr(Settings, name) for name, value in OTHER_DEFAULTS.items())
        for name, value in OTHER_DEFAULTS.items():
            monkeypatch.setattr(Settings, name, value)
        monkeypatch.setattr(Settings.__init__, "__defaults__", tuple(getattr(Settings, name) for name in ABOUT))


def assert_holds(found, expected, where=""):
    """A later release may add keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value, f"{where}.{key}")
    elif isinstance(expected, list):
        for at, pair in enumerate(zip(found, expected, strict=True)):
            assert_holds(*pair, f"{where}[{at}]")
    else:
        assert found == (pytest.approx(expected, rel=1e-5) if isinstance(expected, float) else expected), where


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_released_run_opens_whole(version, defaults, tmp_path, monkeypatch):
    folder = shutil.copytree(RELEASED / f"format-{version}", tmp_path / "copy")
    monkeypatch.setattr("factorize.questions.browse.atom_map.embed", specimen.refuse_to_compute)
    found = factorize.verify(folder / "run")
    of_stages = [file for file in (folder / "run").rglob("*.h5") if file.parent.name != "results"]
    assert found.files == len(of_stages) and not found.damaged and not found.unfinished
    assert_holds(specimen.contents(folder / "run"), json.loads((folder / "contents.json").read_text("utf-8")))

    # Its model and its corpus are still recognised, and give its codes.
    run = factorize.collect(folder / "corpus.jsonl", folder / "run", model=folder / "model")
    again = run.encode(run.windows()["text"][0].as_py()).codes(3).toarray()
    np.testing.assert_allclose(again, run.codes(3)[: len(again)].toarray(), atol=0.05)


def test_a_released_run_of_passages_opens_whole(defaults, tmp_path):
    folder = shutil.copytree(RELEASED / "format-3", tmp_path / "copy")
    assert not factorize.verify(folder / "passages").damaged
    expected = json.loads((folder / "passages.json").read_text("utf-8"))
    assert_holds(specimen.passage_contents(folder / "passages"), expected)


def test_a_released_detector_still_flags(tmp_path):
    folder = shutil.copytree(RELEASED / "format-3", tmp_path / "copy")
    run, rows = factorize.open_run(folder / "passages", model=folder / "sentence-model"), tiny.topical_rows(100, seed=1)
    assert run.flag(rows, detector=folder / "detector.json", target="subject", positive="money").f1 > 0.9


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_run_works_with_every_later_command_and_stays_as_it_was(version, cli, tmp_path):
    folder = shutil.copytree(RELEASED / f"format-{version}", tmp_path / "copy")
    run, model, text = folder / "run", ["--model", folder / "model"], "The king [MASK] the city."
    pairs = [{"text": f"The {word} [MASK].", "instead": "The bank [MASK]."} for word in tiny.WORDS[20:]]
    for command, key in [
        (["show", run, 3], "factor"),
        (["top", run, 3, "--between", 0.1, 0.9], 0),
        (["describe", run], 0),
        (["find", run, "colours", "--like", "The king.", *model], 0),
        (["relate", run, tiny.write_reviews(tmp_path / "reviews.csv"), "--target", "stars", *model], "factors"),
        (["attribute", run, text, *model], "nodes"),
        (["attribute", run, "--examples", tiny.write_reviews(tmp_path / "pairs.csv", pairs), *model], "curve"),
        (["diff", run, "--other-model", folder / "model", *model], "layers"),
        (["attribute", run, text, "--instead", "The [MASK] left.", *model], "heads"),
        (["flag", run, tmp_path / "reviews.csv", "--factor", 3, *model], "rows"),
        (["flag", run, tmp_path / "reviews.csv", "--query", "money", *model], "rows"),
        (["steer", run, "3,4", text, "--add", 1, *model], "predictions"),
        (["steer", run, 3, "--erase", "--save-model", tmp_path / "erased", *model], "saved"),
        (["answers", run], 0),
        (["report", run, "--with-answers", "--out", tmp_path / "report.html"], "path"),
    ]:
        assert cli(*command, "--json").json[key], command
    opened, loaded = factorize.open_run(run), tiny.make("bert", width=8)[0].from_pretrained(folder / "model")
    assert opened.pooled(1).matrix.shape[1] == 12 and opened.module(1).atoms.shape == (12, 8)
    assert opened.pooled(1).matrix.shape[0] == 42 or version == 2  # That one has a sample of its corpus.
    with serving(factorize.open_run(run, model=folder / "model")) as client:
        assert client.post("/explorer/tokens", text=text, chat=[]).json()["total"] == 6
        assert client.get("/explorer/about").ok and not any(
            "damaged" in own for own in client.get("/explorer/answers").json()
        )
    with opened.steering(loaded, {3: 1.0}):
        assert (run / "manifest.json").read_bytes() == (RELEASED / f"format-{version}/run/manifest.json").read_bytes()


@pytest.mark.parametrize("stage", ["train", "encode"])
def test_a_released_run_that_was_interrupted_resumes_in_the_newest_format(stage, defaults, tmp_path):
    """Release 1.0.0 made each folder with the settings of `format-1`, and was stopped in the middle of `stage`."""
    folder, released = shutil.copytree(RELEASED / f"format-1-in-{stage}", tmp_path / "run"), RELEASED / "format-1"
    reports = []
    run = factorize.create_run(released / "corpus.jsonl", folder, model=released / "model", progress=reports.append)
    whole = factorize.open_run(released / "run")
    np.testing.assert_allclose(run.atoms, whole.atoms, atol=0.02)
    np.testing.assert_allclose(run.importance, whole.importance, atol=0.1)
    assert [point["step"] for point in run.info().curve] == [point["step"] for point in whole.info().curve]
    assert min((report.done for report in reports if report.task == "train" and report.done), default=20) > 10

    ours, theirs = (json.loads((path / "manifest.json").read_text()) for path in (folder, whole.path))
    assert ours["format_version"] == FORMAT_VERSION and ours["defaults"] == DEFAULTS[1]
    for name, expected in theirs["stages"].items():
        assert ours["stages"][name]["settings"] == {n: DEFAULTS[1][n] for n in names_of(name)} | expected["settings"]
        assert ours["stages"][name]["summary"].keys() - {"masked_tokens"} == expected["summary"].keys()


def test_a_new_run_keeps_to_the_defaults_that_it_was_made_with(make_run, tmp_path, monkeypatch):
    collected = make_run(call=factorize.collect)
    monkeypatch.setattr(Settings, "encoder", "lasso")
    monkeypatch.setattr(Settings.__init__, "__defaults__", tuple(getattr(Settings, name) for name in ABOUT))
    for trained in (factorize.train(collected, tmp_path / "branch"), factorize.train(collected)):
        assert trained.info().settings["encoder"] == "refit"
    assert make_run("later").info().settings["encoder"] == "lasso"
