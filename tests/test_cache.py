"""The cache is private, checked and bounded, and no temporary file outlives SIGTERM."""

import errno
import json
import os
import random
import re
import signal
import stat

import pytest
import tiny
from forking import fork, needs_linux
from test_relate import ROWS, figures

import factorize
from factorize.store import cache
from factorize.tables import coded_table


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def coded(monkeypatch):
    """The texts that have gone through the model."""
    texts, code = [], coded_table._layer_arrays
    monkeypatch.setattr(coded_table, "_layer_arrays", lambda *given: (texts.extend(given[1]), code(*given))[1])
    return texts


def files():
    return sorted(path for path in cache.folder().rglob("*") if path.is_file() and path.suffix != ".lock")


def zero_a_part(path):
    content = bytearray(path.read_bytes())
    middle = slice(len(content) // 2, len(content) // 2 + len(content) // 8)
    content[middle] = bytes(len(content[middle]))
    path.write_bytes(content)


@pytest.mark.skipif(os.name != "posix", reason="needs the permissions of POSIX")
def test_only_its_owner_can_read_it_also_if_it_was_open_before(copy, monkeypatch):
    cache.folder().mkdir(0o755, parents=True)
    monkeypatch.setattr(os, "access", lambda path, _: path != copy.path)  # so that the answer goes there too
    copy.relate([{**row, "text": f"{row['text']} zebra"} for row in ROWS], "stars")
    assert {path.parts[-3] for path in files() if b"zebra" in path.read_bytes()} == {"tables", "results"}
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [cache.folder(), *files()]} == {0}


def test_a_damaged_file_is_made_again_and_changes_no_answer(copy, coded):
    def ask():
        opened = factorize.open_run(copy.path)
        return figures(opened.relate(ROWS, "stars", layers=[1, 2])), [
            (f.factor, f.score) for f in opened.find("colours")
        ]

    ask()  # it also stores descriptions, which `find` then reads
    expected, sound = ask(), {path: path.read_bytes() for path in files()}
    assert {"tables", "vectors"} <= set(factorize.cache().parts)
    for path in (path for path in sound if path.parent.name != "weights"):
        zero_a_part(path)
        assert ask() == expected and path.read_bytes() == sound[path], path
    coded.clear()
    assert ask() == expected and not coded
    [weights] = cache.folder().glob("weights/*")
    weights.write_bytes(re.sub(rb'"[0-9a-f]{64}"', b'"' + b"0" * 64 + b'"', sound[weights]))
    assert factorize.open_run(copy.path).inspect("The king.") and weights.read_bytes() == sound[weights]


def test_a_changed_result_of_a_read_only_run_is_computed_again(copy, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, _: path != copy.path)
    expected = copy.top_contexts(5, n=1, explain=True)
    [path] = cache.folder().glob("results/weights/*.json")
    document = json.loads(path.read_text())
    next(iter(document["entries"].values()))[0] += 1
    path.write_text(json.dumps(document))
    assert factorize.open_run(copy.path).top_contexts(5, n=1, explain=True) == expected
    zero_a_part(path)
    assert factorize.open_run(copy.path).top_contexts(5, n=1, explain=True) == expected


def test_a_table_that_is_cut_sorted_or_extended_has_only_its_new_texts_coded(copy, coded):
    copy.relate(ROWS, "stars")
    changed = [*random.Random(0).sample(ROWS, 300), {"text": "A new text of money.", "stars": 4}]
    coded.clear()
    found = copy.relate(changed, "stars")
    assert len(coded) == 1 and figures(found) == pytest.approx(
        figures(copy.relate(changed, "stars", keep=False)), abs=1e-3
    )
    assert all(example.text == changed[example.source.row]["text"] for example in found.findings[0].examples)


def test_files_that_vanish_during_a_question_cost_only_time(copy, monkeypatch):
    expected, read = figures(copy.relate(ROWS, "stars", layers=1)), cache.read
    monkeypatch.setattr(cache, "read", lambda name: (read(name), factorize.cache(clear=True))[0])
    assert figures(copy.relate(ROWS, "stars", layers=1)) == expected


@pytest.mark.parametrize("is_temporary_folder_full", [False, True])
def test_a_full_disk_does_not_stop_a_question(copy, monkeypatch, is_temporary_folder_full):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    expected, sync = figures(copy.relate(ROWS, "stars", keep=False)), factorize.store.disk.sync
    monkeypatch.setattr(
        "factorize.store.disk.sync", lambda path: (full if cache.folder() in path.parents else sync)(path)
    )
    if is_temporary_folder_full:
        monkeypatch.setattr("factorize.tables.shard_files.TemporaryFile", full)
    with pytest.warns(factorize.FactorizeWarning, match="not kept for the next question.*No space left"):
        assert figures(copy.relate(ROWS, "stars")) == expected
    assert copy.find("colours") and not list(cache.folder().glob("tables/*/*"))


def test_the_files_that_were_used_longest_ago_go_first_and_results_last(monkeypatch):
    for age, name in enumerate(["tables/new", "tables/old", "vectors/used", "results/oldest"]):
        cache.write(name, bytes(1000))
        os.utime(cache.folder() / name, (1e9 - age, 1e9 - age))
    assert cache.read("vectors/used")
    monkeypatch.setenv("FACTORIZE_CACHE_SIZE", "3.5kB")
    cache.evict()
    assert [path.name for path in files()] == ["oldest", "new", "used"]


def test_a_table_that_is_larger_than_the_limit_is_answered_and_leaves_the_cache_within_it(copy, cli, monkeypatch):
    expected = figures(copy.relate(ROWS, "stars"))
    before = cli("cache", "--json").json
    assert before["limit"] == 10**10 and before["bytes"] == sum(path.stat().st_size for path in files()) > 0
    assert "tables" in cli("cache").out and cli("cache", "--clear", "--json").json["freed"] == before["bytes"]
    assert not files()
    monkeypatch.setenv("FACTORIZE_CACHE_SIZE", str(before["bytes"] // 2))
    assert figures(copy.relate(ROWS, "stars")) == expected and 0 < factorize.cache().bytes <= before["bytes"] // 2
    monkeypatch.setenv("FACTORIZE_CACHE_SIZE", "much")
    assert "FACTORIZE_CACHE_SIZE must be a size" in cli("cache").err


STOPPED_QUESTION = """
import os, signal
from factorize.cli.app import main
from factorize.questions.relate import steps
steps.find_relation = lambda *_: os.kill(os.getpid(), signal.SIGTERM)
main()
"""
STOPPED_DOWNLOAD = """
import os, signal, sys, threading, time, requests, factorize
from factorize.formats import parquet
def slow_codes(selection):
    assert os.listdir(os.environ["TMPDIR"])
    os.kill(os.getpid(), signal.SIGTERM)
    while True:
        time.sleep(0.05)
        selection.report(factorize.Progress("codes"))
def download(ready):
    url, _, token = ready.message.partition("#token=")
    asking = {"headers": {"Authorization": f"Bearer {token}"}, "proxies": {"http": ""}}
    threading.Thread(target=requests.get, args=[f"{url}api/v1/export?format=parquet"], kwargs=asking).start()
parquet._codes = slow_codes
factorize.serve(sys.argv[1], port=0, progress=download)
"""


@needs_linux
@pytest.mark.parametrize("program", [STOPPED_QUESTION, STOPPED_DOWNLOAD], ids=["relate", "serve"])
def test_sigterm_leaves_no_text_in_the_temporary_folder(run, tmp_path, program):
    (scratch := tmp_path / "scratch").mkdir()
    relate = ["relate", run.path, tiny.write_reviews(tmp_path / "table.csv"), "--target", "stars", "--no-keep"]
    arguments = relate if program is STOPPED_QUESTION else [run.path]
    program = "import tempfile; tempfile.tempdir = None" + program
    status = fork(tmp_path / "log", program, arguments, [{"TMPDIR": str(scratch)}])
    assert status == -signal.SIGTERM, (tmp_path / "log").read_text()
    assert not [path for path in scratch.rglob("*") if path.is_file()]
