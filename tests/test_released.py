"""The two promises: what was public stays, and a released run folder opens whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import specimen
import tiny
from surface import surface

import factorize
from factorize.store.manifest import FORMAT_VERSION

RELEASED = Path(__file__).parent / "released"


def test_nothing_public_goes_and_nothing_becomes_public_unnoticed():
    pinned, found = set((RELEASED / "surface.txt").read_text("utf-8").splitlines()), set(surface())
    assert not pinned - found, "these were promised"
    assert not found - pinned, "if these are meant to be public, document them and add them to surface.txt"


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


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_released_run_opens_whole(version, tmp_path, monkeypatch):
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


def test_a_run_of_the_first_release_works_with_every_later_command_and_stays_as_it_was(cli, tmp_path):
    folder = shutil.copytree(RELEASED / "format-1", tmp_path / "copy")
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
        (["report", run, "--out", tmp_path / "report.html"], "path"),
    ]:
        assert cli(*command, "--json").json[key], command
    opened, loaded = factorize.open_run(run), tiny.make("bert", width=8)[0].from_pretrained(folder / "model")
    assert opened.pooled(1).matrix.shape == (42, 12) and opened.module(1).atoms.shape == (12, 8)
    with opened.steering(loaded, {3: 1.0}):
        assert (run / "manifest.json").read_bytes() == (RELEASED / "format-1/run/manifest.json").read_bytes()


@pytest.mark.parametrize("stage", ["train", "encode"])
def test_a_released_run_that_was_interrupted_resumes_and_stays_in_its_format(stage, tmp_path):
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
    assert ours["format_version"] == 1 and ours.keys() == theirs.keys()
    for name, expected in theirs["stages"].items():
        assert ours["stages"][name]["settings"] == expected["settings"]
        assert ours["stages"][name]["summary"].keys() == expected["summary"].keys()
