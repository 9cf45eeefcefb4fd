"""`export --format run`, opened from disk and from a Hub."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
import tiny
from conftest import all_contexts
from exact import assert_same_codes
from huggingface_hub import ModelCard

import factorize
from factorize import FactorizeError, FactorizeWarning


def export(run, path, **options):
    opened = factorize.open_run(run.export("run", path, **options))
    assert factorize.verify(opened).damaged == []
    return opened


def content(path):
    return b"".join(file.read_bytes() for file in path.rglob("*") if file.is_file())


def test_it_answers_as_its_run_does_without_the_states_or_the_corpus_path(copy, corpus, tmp_path):
    copy.label(3, "a | <b>name</b>")
    copy.levels([3], contexts=5)
    small = export(copy, tmp_path / "small")
    assert small.factors() == copy.factors() and small.factor(3).reach is not None
    assert all_contexts(small) == [replace(c, source=replace(c.source, file=corpus.name)) for c in all_contexts(copy)]
    assert [m.token for m in small.search("The king left.", "king")] == [
        m.token for m in copy.search("The king left.", "king")
    ]
    assert small.info().omitted == ["corpus", "states", "codes"] and str(corpus.parent).encode() not in content(
        small.path
    )
    assert len(content(small.path)) < len(content(copy.path)) / 3
    card = ModelCard.load(small.path / "README.md")
    assert card.data.library_name == "factorize" and "64 of width 32" in card.text and "<b>" not in card.text
    assert small.report(tmp_path / "report.html").exists()
    whole = export(copy, tmp_path / "whole", text=True)
    with pytest.raises(FactorizeError, match=r"no stored codes.*factorize encode"):
        whole.codes(1)
    assert_same_codes(copy, factorize.encode(whole).codes(1).toarray(), copy.codes(1).toarray())


def test_it_can_be_limited_and_keep_codes(run, tmp_path):
    small = export(run, tmp_path / "small", factors=[5, 9], layers=[3, 1], n=4, text=True, codes=True)
    assert small.layers == [1, 3] and np.array_equal(small.importance, run.importance[:, [1, 3]])
    assert np.array_equal(small.mean, run.mean[[1, 3]]) and (small.codes(3) != run.codes(3)).nnz == 0
    assert [c.token for c in small.top_contexts(9, 1, 50)] == [c.token for c in run.top_contexts(9, 1, 4)]
    assert {m.token for m in small.search(factors=9, layer=1, n=50)} >= {c.token for c in small.top_contexts(9, 1)}
    assert {*small.factor(9).top_pieces} <= {c.text[c.start : c.end] for c in small.top_contexts(9)}
    with pytest.warns(FactorizeWarning, match="without the contexts of factor 6"):
        assert small.top_contexts(6) == []


def test_without_text_no_word_of_the_corpus_is_left_and_the_dictionary_still_works(copy, corpus, tmp_path):
    copy.top_contexts(0, explain=True)
    small = export(copy, tmp_path / "small", text=False)
    assert not any(word.encode() in content(small.path) for word in ("queen", "river", corpus.name))
    assert not (small.path / "results/weights").exists() and np.array_equal(small.importance, copy.importance)
    assert small.inspect("The king left.", "king") == copy.inspect("The king left.", "king")
    assert small.evaluate(texts=tiny.passages(20, seed=5), loss_tokens=0).fvu < 1
    assert small.report(tmp_path / "report.html").exists()
    for call in (factorize.Run.tokens, factorize.encode, factorize.index, lambda run: run.factors(word="king")):
        with pytest.raises(FactorizeError, match="without its text"):
            call(small)
    assert factorize.open_run(small.path).info() == small.info()
    with pytest.warns(FactorizeWarning):
        assert [path.name for path in small.export("parquet", tmp_path / "tables").iterdir()] == ["factors.parquet"]
    assert factorize.create_run(texts=tiny.passages(20), out=tmp_path / "mine", dictionary=small.path).top_contexts(0)


def test_overwrite_replaces_an_export_whole_and_nothing_else(run, copy, tmp_path):
    export(run, tmp_path / "small").label(2, "only here")
    (tmp_path / "small/.gitattributes").write_text("mine")
    with pytest.warns(FactorizeWarning, match="2 was 'only here'"):
        export(run, tmp_path / "small", text=False, overwrite=True)
    assert not (tmp_path / "small/text").exists() and (tmp_path / "small/.gitattributes").exists()
    (tmp_path / "text").mkdir()
    for other in (copy.path, tmp_path):
        with pytest.raises(FactorizeError, match="more than an earlier export"):
            run.export("run", other, overwrite=True)
    with pytest.raises(FactorizeError, match="part of the run itself"):
        copy.export("run", copy.path, overwrite=True)


COMMIT = "c0ffee" * 6 + "c0de"


def hub_of(folder, asked, kind="models"):
    """As much of the Hub's protocol as a download takes, for the one repository someone/factors."""
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    files["big/other.bin"] = b"no part of the run"

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(path := unquote(urlsplit(self.path).path))
            path = path.removeprefix(f"/{kind}")
            body = files.get(path.split("/", 5)[-1]) if path.startswith("/someone/factors/resolve/") else None
            if path.startswith(f"/api/{kind}/someone/factors/tree/"):
                entries = [{"type": "file", "path": n, "size": len(c), "oid": etag(c)} for n, c in files.items()]
                body = json.dumps(entries).encode()
            elif path.startswith(f"/api/{kind}/someone/factors"):
                about = {"id": "someone/factors", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
                body = json.dumps(about).encode()
            self.send_response(404 if body is None else 200)
            for header in (
                ("X-Repo-Commit", COMMIT),
                ("ETag", etag(body or b"")),
                ("Content-Length", len(body or b"")),
            ):
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body if body and self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    def etag(body):
        return hashlib.sha1(body).hexdigest()

    return ThreadingHTTPServer(("127.0.0.1", 0), Hub)


def test_it_opens_by_its_hub_name(copy, tmp_path):
    copy.label(3, "named")
    asked = []
    with hub_of(copy.export("run", tmp_path / "small"), asked) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        place = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "cache")}
        environment = {**{k: v for k, v in os.environ.items() if not k.startswith("HF_")}, **place}

        def call(*arguments):
            program = [sys.executable, "-m", "factorize", *arguments]
            return subprocess.run(program, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=100)

        top = call("top", "someone/factors", "3", "--json")
        assert top.returncode == 0, top.stderr
        assert [(c["token"], c["label"]) for c in json.loads(top.stdout)] == [
            (c.token, "named") for c in copy.top_contexts(3)
        ]
        assert not any("other.bin" in path for path in asked)
        assert "read-only" in call("label", "someone/factors", "3", "mine").stderr
        assert "the Hub gives none" in call("info", "someone/else").stderr
        before = len(asked)
        assert "no such folder" in call("info", "small/typo").stderr and len(asked) == before
        hub.shutdown()
