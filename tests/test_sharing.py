"""With no flag, an exported run and a report hold only the text that they show, and none of the user's folders."""

import shutil

import numpy as np
import pytest
import tiny
from conftest import SMALL
from test_no_text import contents

import factorize
from factorize import FactorizeError, FactorizeWarning
from factorize.explorer.report import _excerpts
from factorize.factors.descriptions import LLM_DESCRIPTIONS, Description

FOLDER, IN_CORPUS, IN_TABLE = "acmecorporation", "zebracrossing", "okapisanctuary"


def holds(path, secret):
    return any(secret.encode() in content for content in contents(path))


@pytest.fixture(scope="module")
def private(saved, tmp_path_factory):
    """A run whose corpus, model, table and rival lie in a secret folder, which most of them name by relative paths."""
    root = tmp_path_factory.mktemp("sharing")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        model, texts = shutil.copytree(saved("bert"), root / FOLDER / "model"), tiny.passages(200)
        texts[7] += f" {IN_CORPUS}"
        for name, part in (("a", texts[:100]), ("b", texts[100:])):
            (root / FOLDER / name).mkdir()
            (root / FOLDER / name / "c.txt").write_text("\n\n".join(part))
        run = factorize.create_run([f"{FOLDER}/a/c.txt", f"{FOLDER}/b/c.txt"], f"{FOLDER}/run", model=model, **SMALL)
        rows = [{**row, "text": f"{row['text']} {IN_TABLE}"} for row in tiny.reviews()]
        run.relate(tiny.write_reviews(root / FOLDER / "table.csv", rows), "stars")
        run.relate([f"{FOLDER}/a/c.txt", f"{FOLDER}/b/c.txt"])
        run.describe(), run.compare(factorize.train(run, f"{FOLDER}/rival", seed=1)), run.diff(model, layers=0)
        factorize.study("outliers", f"{FOLDER}/table.csv", run=run, word=IN_TABLE, max_tokens=1000)
        written = Description("a word", 0.9, 0.5, f"/{FOLDER}/model.gguf", run.factor(3).peak_layer)
        run._session.reader.results(LLM_DESCRIPTIONS).add({3: {written.by: written}})
    assert all(holds(run.path, secret) for secret in (FOLDER, IN_CORPUS, IN_TABLE))
    return run


def test_an_export_holds_the_windows_of_its_contexts_and_says_so(private, cli, tmp_path):
    contexts = {factor: private.top_contexts(factor, private.layers, 2) for factor in range(64)}
    chosen = [factor for factor, own in contexts.items() if not any(IN_CORPUS in context.text for context in own)]
    said = cli(
        "export",
        private,
        "--format",
        "run",
        "--out",
        tmp_path / "small",
        "--factor",
        ",".join(map(str, chosen)),
        "-n",
        2,
    )
    shown = {context.text for factor in chosen for context in contexts[factor]}
    assert f"holds the text of {len(shown)} of the corpus's" in said.err
    assert not any(holds(tmp_path / "small", secret) for secret in (FOLDER, IN_CORPUS, IN_TABLE))
    reader = (small := factorize.open_run(tmp_path / "small"))._session.reader
    windows = [reader.text_shard(reader.layout.shard_of(at)).window(at) for at in range(small.info().windows)]
    assert {window.text for window in windows if window.text or window.tokens.any()} == shown
    assert [c.text for c in small.top_contexts(chosen[0], small.layers, 2)] == [c.text for c in contexts[chosen[0]]]
    assert all((small.factor(factor).description is not None) == (factor in chosen) for factor in range(64))
    assert {c.source.file for factor in chosen for c in small.top_contexts(factor, n=2)} == {"c.txt", "c.txt (2)"}


def test_the_whole_corpus_comes_only_with_the_flag_and_still_without_folders(private, cli, tmp_path):
    arguments = "export", private, "--format", "run", "--out", tmp_path / "whole", "--factor", 3, "-n", 1
    assert "--with-codes needs --with-text" in cli(*arguments, "--with-codes").err
    assert "holds the text of all" in cli(*arguments, "--with-text", "--with-codes").err
    assert [holds(tmp_path / "whole", secret) for secret in (FOLDER, IN_CORPUS, IN_TABLE)] == [False, True, False]
    assert (factorize.open_run(tmp_path / "whole").pooled(1).matrix != private.pooled(1).matrix).nnz == 0


def test_what_needs_the_whole_corpus_is_refused_on_an_export_and_the_rest_works(private, tmp_path):
    small = factorize.open_run(private.export("run", tmp_path / "small", factors=3, n=2))
    for call in (
        *(small.tokens, small.windows, small.evaluate, small.describe),
        *(lambda stage=stage: stage(small) for stage in (factorize.encode, lambda run: factorize.collect(out=run))),
        lambda: small.pooled(1),
        lambda: small.diff(tiny.make("bert")),
        lambda: small.compare(private),
        lambda: factorize.train(small, tmp_path / "branch"),
        lambda: small.export("run", tmp_path / "whole", text=True),
    ):
        with pytest.raises(FactorizeError, match="without its whole text"):
            call()
    assert small.top_contexts(3, n=1, explain=True)[0].tokens and small.search(factors=3) and small.find("colours")
    assert (
        small.evaluate(texts=tiny.passages(20, seed=5), loss_tokens=0).fvu < 1 and not factorize.verify(small).damaged
    )
    with pytest.warns(FactorizeWarning):
        tables = small.export("parquet", tmp_path / "tables")
    assert {path.stem for path in tables.iterdir()} == {"factors", "contexts"}
    again = factorize.open_run(small.export("run", tmp_path / "again"))
    assert again.top_contexts(3, n=2) == small.top_contexts(3, n=2)


def test_an_export_finds_its_local_model_for_its_maker_and_tells_others_to_give_it(private, tmp_path, monkeypatch):
    small, expected = private.export("run", tmp_path / "small"), private.inspect("The king left.", "king")
    assert factorize.open_run(small).inspect("The king left.", "king") == expected
    assert factorize.create_run(texts=tiny.passages(20), out=tmp_path / "mine", dictionary=small).top_contexts(0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another user"))
    with pytest.raises(FactorizeError, match=r"no model folder \./model.*`model`"):
        factorize.open_run(small).inspect("The king left.", "king")
    assert factorize.open_run(small, model=private.info().model).inspect("The king left.", "king") == expected


@pytest.mark.filterwarnings("ignore:SAELens cannot")
@pytest.mark.parametrize("format", ["npz", "safetensors", "saelens", "projector"])
def test_an_export_of_atoms_names_no_folder(private, tmp_path, format):
    path = private.export(format, tmp_path / "atoms")
    assert not holds(path, FOLDER) and not holds(path, FOLDER.encode("utf-32-le").decode())


def test_a_report_has_answers_only_with_the_flag_and_never_a_folder(private, cli, tmp_path):
    said = cli("report", private, "--out", tmp_path / "plain.html").err
    assert "holds excerpts of" in said and "4 kept answer(s) are left out; --with-answers" in said
    assert "also holds 4 kept" in cli("report", private, "--out", tmp_path / "full.html", "--with-answers").err
    assert [holds(tmp_path / f"{name}.html", IN_TABLE) for name in ("plain", "full")] == [False, True]
    assert not any(holds(tmp_path / f"{name}.html", FOLDER) for name in ("plain", "full"))


def test_a_report_leaves_out_what_lies_between_two_excerpts_of_a_window(private, monkeypatch):
    for margin in ("_BEFORE", "_AFTER"):
        monkeypatch.setattr(f"factorize.explorer.report.{margin}", 5)
    reader = private._session.reader
    window = int(np.argmax(reader.layout.lengths[reader.layout.windows_of(0)]))
    first, last = reader.layout.token_bounds[window : window + 2] - [0, 1]
    [(_, (excerpt, offset, *_))], text = (
        _excerpts(reader, 0, np.array([first, last])),
        reader.text_shard(0).text(window),
    )
    assert (offset, len(excerpt), excerpt[:6], excerpt[-6:]) == (0, len(text), text[:6], text[-6:])
    assert excerpt[20:-20].isspace()
