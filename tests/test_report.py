import base64
import gzip
import json
import re

import numpy as np
import pytest

import factorize
from factorize.explorer.report import packed_contexts
from factorize.factors.contexts import top_contexts
from factorize.questions.browse.atom_map import embed
from factorize.questions.browse.distribution import distribution, shade


def assert_packed_as_asked_one_by_one(run, count=5, off_peak=3):
    """The explorer asks for one factor at a time, and a report gathers all at once."""
    reader = run._session.reader
    snapshot = packed_contexts(reader, count, lambda _: None)
    before, after = snapshot["margins"]

    def assert_same(packed, contexts):
        assert len(packed) == len(contexts)
        for (window, start, end, activation, flat, *about), context in zip(packed, contexts, strict=True):
            assert (window, start, end) == (context.window, context.start, context.end)
            assert activation == pytest.approx(context.activation, abs=0.00501)
            assert (about or [None, None]) == [context.role, context.added_token]
            first, last = max(0, start - before), end + after
            shown = [at for at in context.fired if at.end > first and at.start < last]
            expected = [number for at in shown for number in (at.start - start, at.end - at.start, at.activation)]
            assert flat == pytest.approx(expected, abs=0.00501)
            excerpt, offset, length, place = snapshot["windows"][window]
            assert excerpt[first - offset : last - offset] == context.text[first:last]
            assert (length, place) == (len(context.text), context.source.place)

    for factor, details in enumerate(snapshot["details"]):
        peak = reader.peak_layer(factor)
        for layer in reader.layers:
            wanted = count if layer == peak else off_peak
            assert_same(details["contexts"][layer], shade(reader, top_contexts(reader, [(factor, layer)], wanted)))
        alone = distribution(reader, factor, peak, 2)
        assert {**details["distribution"], "bands": None} == {**vars(alone), "bands": None}
        for packed, band in zip(details["distribution"]["bands"], alone.bands, strict=True):
            assert {**packed, "contexts": None} == {**vars(band), "contexts": None}
            assert_same(packed["contexts"], band.contexts)
    assert len(snapshot["details"]) == reader.factors and snapshot["windows"]


def test_a_report_has_the_contexts_that_the_explorer_has(run, make_run):
    assert_packed_as_asked_one_by_one(run)
    assert_packed_as_asked_one_by_one(make_run(codes="top"))


def test_a_report_has_the_stored_evaluation_and_no_path(copy, tmp_path):
    copy.evaluate(texts=["She left the old house."], loss_tokens=0)
    held_out = copy.evaluate(loss_tokens=0)
    copy.compare(factorize.train(copy, tmp_path / "other", seed=1))
    [packed] = re.findall('id="snapshot">([^<]*)', copy.report(tmp_path / "report.html").read_text("utf-8"))
    content = gzip.decompress(base64.b64decode(packed)).decode()
    assert json.loads(content)["overview"]["evaluation"]["fvu"] == held_out.fvu
    assert json.loads(content)["factors"][0]["best_match"]["run"] == "other"
    assert str(tmp_path.parent) not in content


def test_a_report_of_very_many_factors_keeps_one_context_at_each_other_layer(run, monkeypatch):
    monkeypatch.setattr("factorize.explorer.report._MANY_FACTORS", run.info().factors - 1)
    assert_packed_as_asked_one_by_one(run, off_peak=1)


def test_a_report_that_no_browser_could_open_is_refused(run, tmp_path, monkeypatch):
    monkeypatch.setattr("factorize.explorer.report._MOST_CHARACTERS", 1000)
    with pytest.raises(factorize.FactorizeError, match="too large for a browser"):
        run.report(tmp_path / "report.html")
    assert not (tmp_path / "report.html").exists()


def test_a_report_replaces_nothing_unasked(copy, tmp_path):
    (path := tmp_path / "mine.html").write_text("mine")
    for out, cause in ((path, "overwrite=True"), (copy.path / "manifest.json", "ending in .html")):
        with pytest.raises(factorize.FactorizeError, match=cause):
            copy.report(out)
    assert path.read_text() == "mine"
    assert copy.report(path, n=1, overwrite=True).read_text("utf-8").startswith("<!doctype html>")


def test_the_map_keeps_alike_atoms_together():
    rng, groups = np.random.default_rng(0), np.arange(60) % 3
    points = embed(rng.normal(size=(3, 16))[groups] + 0.1 * rng.normal(size=(60, 16)))
    nearest = np.linalg.norm(points[:, None] - points, axis=2).argsort(axis=1)[:, 1]
    assert (groups[nearest] == groups).all()


@pytest.mark.parametrize("count", [0, 1, 3, 4])
def test_a_few_atoms_make_a_map_too(count):
    points = embed(np.eye(8)[:count])
    assert points.shape == (count, 2) and (np.abs(points - 0.5) <= 0.5 + 1e-6).all()


def test_results_display_themselves(run, make_run):
    contexts, factor = run.top_contexts(3, n=12), run.highlights()[0]
    assert f"<b>{factor.factor}</b>" in run._repr_html_() and factor.top_words[0] in factor._repr_html_()
    assert contexts[:2]._repr_html_().count("stories.txt") == 2 and contexts == list(contexts)
    assert "The first 50 of 64" in run.factors()._repr_html_()
    assert "cosine" in run.search(factors=3)._repr_html_()
    assert contexts[:0]._repr_html_() is None
    assert make_run(call=factorize.collect)._repr_html_().count("not finished") == 3
