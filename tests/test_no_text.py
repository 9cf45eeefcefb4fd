"""What is shared without the text holds no word of it."""

import base64
import gzip
import re
import shutil

import pytest
import tiny
from conftest import SMALL

import factorize
from factorize.questions.browse.atom_map import atom_map
from factorize.questions.study.attention.writers import find_writers

SECRET = "queen"  # one token of the tiny model, so that it would show whole wherever tokens do


def contents(path):
    """Each file's bytes, and those of a report's packed snapshot."""
    for file in [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]:
        yield (content := file.read_bytes().lower())
        if packed := re.search(rb'id="snapshot">([^<]+)<', file.read_bytes()):
            yield gzip.decompress(base64.b64decode(packed[1])).lower()
        assert content or file.name.endswith(".lock")


def tells(path):
    return any(SECRET.encode() in content for content in contents(path))


@pytest.fixture(scope="module")
def studied(saved, tmp_path_factory):
    """A run with the secret in its text, its ids and its file's name, and with a stored result of every kind."""
    folder = tmp_path_factory.mktemp("secret")
    rows = [f"{SECRET}{n},{SECRET} {text.replace(' the ', f' {SECRET} ')}" for n, text in enumerate(tiny.passages(150))]
    (corpus := folder / f"{SECRET}.csv").write_text("\n".join(["id,text", *rows]))
    run = factorize.create_run(corpus, folder / "run", model=saved("bert"), id_column="id", **SMALL)
    session, factors = run._session, [factor.factor for factor in run.factors(word=SECRET)[:3]]
    for factor in factors:
        find_writers(session.reader, session.coder, factor, 2)
        run.top_contexts(factor, 2, 1, explain=True)
    (
        run.describe(),
        run.levels(factors),
        run.evaluate(),
        atom_map(session.reader),
        run.compare(factorize.train(run, folder / "b", seed=1)),
    )
    factorize.study("outliers", corpus, run=run, word=SECRET, max_tokens=1000)
    assert tells(run.path / "results/descriptions")
    assert tells(run.path / "results/writers") and tells(run.report(folder / "full.html"))
    return run


def test_no_file_of_an_export_or_a_report_without_the_text_holds_a_planted_word(studied, cli, tmp_path):
    small = factorize.open_run(studied.export("run", tmp_path / "small", text=False))
    assert small.factors() and list(small.path.glob("results/*/*.json")) and not tells(small.path)
    assert not tells(small.report(tmp_path / "of-export.html"))
    assert cli("report", studied, "--no-text", "--out", tmp_path / "direct.html").status == 0
    assert not tells(tmp_path / "direct.html")


def test_results_that_an_earlier_export_has_kept_stay_out_of_its_report(studied, tmp_path):
    small = studied.export("run", tmp_path / "small", text=False)
    shutil.copytree(studied.path / "results/study", small / "results/study")
    assert tells(small) and not tells(factorize.open_run(small).report(tmp_path / "a.html"))
