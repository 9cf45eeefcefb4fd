import io
import json
import signal
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import schemathesis
from conftest import leading
from hypothesis import HealthCheck, given, settings, strategies
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance
from serving import Client, serving

import factorize

TEXT = "She left the old house and turned left."


@pytest.fixture(scope="module")
def client(run):
    with serving(run) as client:
        yield client


def test_routes_answer_as_the_commands_do(client, run, cli):
    factor, masked = leading(run, TEXT, "house", 2), "She left the [MASK] house."
    at = {"factor": factor, "layer": 2}
    pairs = [
        (client.get("run"), ["info", run]),
        (client.get("factors"), ["factors", run]),
        (client.get("factors", level="low", word="the"), ["factors", run, "--level", "low", "--word", "the"]),
        (client.get(f"factors/{factor}/contexts", layer=2), ["top", run, factor, "--layer", 2]),
        (client.get(f"factors/{factor}/neighbors", vocabulary=True), ["neighbors", run, factor]),
        (
            client.post("search", text=TEXT, word="left", occurrence=2),
            ["search", run, TEXT, "--word", "left", "--occurrence", 2],
        ),
        (client.post("search", factors=[factor]), ["search", run, "--factor", factor]),
        (client.post("find", query="colours"), ["find", run, "colours"]),
        (
            client.post("find", like=[TEXT], unlike=["The king."]),
            ["find", run, "--like", TEXT, "--unlike", "The king."],
        ),
        (client.post("inspect", text=TEXT), ["inspect", run, TEXT]),
        (
            client.post("inspect", texts=[TEXT, "He left."], word="left"),
            ["inspect", run, TEXT, "He left.", "--word", "left"],
        ),
        (
            client.post("explain", text=TEXT, word="house", **at),
            ["explain", run, factor, TEXT, "--word", "house", "--layer", 2],
        ),
        (client.post("steer", text=masked, add=3, **at), ["steer", run, factor, masked, "--add", 3, "--layer", 2]),
    ]
    for response, command in pairs:
        expected, found = cli(*command, "--json").json, response.json()
        assert expected
        assert (found["items"] if isinstance(expected, list) else found) == expected, command


def test_tiers_families_and_bands_answer_as_the_commands_do(tiered, cli):
    with serving(tiered) as client:
        assert client.get("factors/2/family").json() == cli("show", tiered, 2, "--json").json
        assert client.get("factors", tier=1).json()["items"] == cli("factors", tiered, "--tier", 1, "--json").json
        sample = client.get("factors/2/contexts", between=[0.2, 0.6], seed=3).json()["items"]
        assert sample == cli("top", tiered, 2, "--between", 0.2, 0.6, "--seed", 3, "--json").json != []
        assert "two shares" in client.get("factors/2/contexts", between=0.2).json()["detail"]
        assert "no pages" in client.get("factors/2/contexts", between=[0, 1], offset=5).json()["detail"]


def test_a_position_stands_for_a_word(client):
    by_word = client.post("search", text=TEXT, word="left", occurrence=2).json()
    assert client.post("search", text=TEXT, position=TEXT.rindex("left") + 1).json() == by_word
    assert client.post("search", text=TEXT, position=TEXT.index("left")).json() != by_word
    assert "past the end" in client.post("search", text=TEXT, position=len(TEXT)).json()["detail"]
    assert "either `word`" in client.post("search", text=TEXT, word="left", position=0).json()["detail"]


@pytest.mark.parametrize("path", ["factors", "factors?level=low", "factors/3/contexts"])
def test_pages_join_up_to_the_whole_list(client, path):
    whole = client.get(path, limit=1000).json()
    pages = [client.get(path, offset=offset, limit=5).json() for offset in range(0, whole["total"] + 5, 5)]
    assert [item for page in pages for item in page["items"]] == whole["items"]
    assert {page["total"] for page in pages} == {len(whole["items"])} and len(pages) > 2


def test_shading_is_the_stored_codes(client, run):
    factor = int((run.codes(2).toarray() >= run.thresholds).sum(axis=0).argmax())
    codes, windows = run.codes(2)[:, factor].toarray()[:, 0], run.tokens()["window"].to_numpy()
    contexts = client.get(f"factors/{factor}/contexts", layer=2, shaded=True).json()["items"]
    assert max(len(context["fired"]) for context in contexts) > 1
    for context in contexts:
        assert [at["activation"] for at in context["fired"]] == codes[
            (windows == context["window"]) & (codes >= run.thresholds[factor])
        ].tolist()
        assert {key: context[key] for key in ("start", "end", "activation")} in context["fired"]


def test_the_histogram_and_its_samples_are_the_stored_codes(client, run):
    codes = run.codes(2)[:, 3].toarray()[:, 0]
    found = client.get("/explorer/distribution", factor=3, layer=2).json()
    assert found["counts"] == np.histogram(codes[codes > 0], 32, (0, codes.max()))[0].tolist()
    for band in found["bands"]:
        assert len(band["contexts"]) == min(4, band["count"])
        for context in band["contexts"]:
            assert band["low"] <= context["activation"] == codes[context["token"]] <= band["high"]


def test_exports_are_those_of_the_command_and_leave_nothing_behind(run, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with serving(run) as client:
        assert np.array_equal(np.load(io.BytesIO(client.get("export", format="npz").content))["atoms"], run.atoms)
        zipped = zipfile.ZipFile(io.BytesIO(client.get("export", format="csv", factor=[1, 2], n=3).content))
        assert client.get("export", format="jsonl", factor=999).status_code == 422
    direct = run.export("csv", tmp_path / "direct", factors=[1, 2], n=3)
    assert {name: zipped.read(name) for name in zipped.namelist()} == {p.name: p.read_bytes() for p in direct.iterdir()}
    assert not list(scratch.iterdir())


def test_mistakes_name_their_cause(client):
    for response, status, cause in [
        (client.get("factors/64"), 404, "0 to 63"),
        (client.get("factors/-1"), 404, "0 to 63"),
        (client.get("factors/3/contexts", layer=9), 422, "no layer 9"),
        (client.get("factors", limit=10**6), 422, "limit"),
        (client.get("factors/3/contexts", n=1), 422, "no parameter 'n'. It has: layer, offset, limit, shaded"),
        (client.send("POST", "inspect", data="{}"), 422, "application/json"),
        (client.post("inspect", text="a" * 10_001), 422, "at most 10000"),
        (client.post("inspect", texts=["a" * 6000] * 2), 422, "10,000 characters in all"),
        (client.post("inspect", text="\ud83d"), 422, "text"),
        (client.post("inspect", text=TEXT, model="other"), 422, "body.model"),
        (client.post("explain", factor=1, text=TEXT, word="zebra"), 422, "'zebra' is not in the text"),
    ]:
        assert (response.status_code, cause in response.json()["detail"]) == (status, True), response.text


def test_a_large_body_is_refused_with_or_without_a_length(client):
    body, headers = json.dumps({"text": "a" * 300_000}).encode(), {"Content-Type": "application/json"}
    for data in (body, iter([body])):
        assert client.send("POST", "inspect", data=data, headers=headers).status_code == 413


def test_a_warning_comes_with_its_own_answer(client, run):
    silent = next(f for f in range(64) if f not in [a.factor for a in run.inspect(TEXT, "house", layer=2)[0].factors])
    response = client.post("explain", factor=silent, text=TEXT, word="house", layer=2)
    assert "does not fire" in json.loads(response.headers["Factorize-Warnings"])[0]
    assert "Factorize-Warnings" not in client.post("inspect", text=TEXT).headers


def test_browsing_needs_no_model(run, tmp_path):
    with serving(factorize.open_run(run.path, model=tmp_path / "gone")) as client:
        for path in ("run", "factors", "factors/3/contexts?shaded=true", "factors/3/neighbors", "/explorer/overview"):
            assert client.get(path).status_code == 200
        response = client.post("inspect", text=TEXT)
        assert response.status_code == 503 and "gone" in response.json()["detail"]
        assert not client.get("health").json()["model_loaded"]


def test_a_full_queue_turns_model_work_away_and_browsing_goes_on(run, monkeypatch):
    release = threading.Event()
    with serving(run) as client, ThreadPoolExecutor(16) as pool:
        monkeypatch.setattr("factorize.web.questions.ask", lambda *_: [release.wait(60)])
        waiting = [pool.submit(client.post, "inspect", text=TEXT) for _ in range(16)]
        while client.get("health").json()["queued"] < 16 and not any(job.done() for job in waiting):
            time.sleep(0.01)
        refused = client.post("steer", factor=1, text="[MASK]", add=1)
        browsed = [client.get(path).status_code for path in ("factors/3/contexts", "export?format=npz")]
        release.set()
        assert (refused.status_code, refused.headers["Retry-After"], browsed) == (429, "2", [200, 200])
        assert [job.result().json()["items"] for job in waiting] == [[True]] * 16
        assert client.get("health").json()["queued"] == 0


def test_labels_from_the_service_and_the_command_at_once_are_all_kept(copy):
    script = (
        "import sys; from contextlib import suppress; from factorize.cli.app import main\n"
        "for n in range(32):\n"
        "    with suppress(SystemExit): main(['label', sys.argv[1], str(n), f'label {n}', '--json'])"
    )
    with serving(copy) as client, ThreadPoolExecutor(8) as pool:
        with subprocess.Popen([sys.executable, "-u", "-c", script, copy.path], stdout=subprocess.PIPE) as command:
            # Each label of the command's sets one of the service's going.
            sent = [pool.submit(client.label, n, f"label {n}") for n, _ in enumerate(command.stdout, 32)]
        assert [job.result().status_code for job in sent] == [200] * 32
        assert client.get("labels").json()["items"] == [{"factor": n, "label": f"label {n}"} for n in range(64)]
        assert "label 5" in client.send("DELETE", "factors/5/label").headers["Factorize-Warnings"]
    assert copy.factor(5).label is None


def test_read_only_leaves_the_folder_as_it_is(copy, tmp_path, monkeypatch):
    monkeypatch.setattr("factorize.store.cache.user_cache_path", lambda *_, **__: tmp_path / "cache")
    before = sorted(copy.path.rglob("*"))
    with serving(copy, read_only=True) as client:
        assert client.label(1, "mine").status_code == client.send("DELETE", "factors/1/label").status_code == 403
        assert (
            client.get("/explorer/map").json() and client.post("/explorer/weights", factor=1, layer=2, token=5).json()
        )
    assert sorted(copy.path.rglob("*")) == before


def test_the_command_serves_with_a_new_token_until_it_is_interrupted(run, monkeypatch):
    monkeypatch.delenv("FACTORIZE_TOKEN", raising=False)
    command = [sys.executable, "-m", "factorize", "serve", run.path, "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = json.loads(process.stdout.readline())
            url, _, token = said["url"].partition("/#token=")
            assert url.startswith("http://127.0.0.1:") and token == said["token"] and len(token) >= 32
            client, signed = Client(url, None), {"Authorization": f"Bearer {token}"}
            assert client.send("GET", "health", headers=signed).json()["status"] == "ok"
            assert client.get("export", format="npz").status_code == client.label(1, "theirs").status_code == 401
        finally:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 0


def test_serve_says_what_keeps_it_from_starting(run, cli, client, make_run, monkeypatch):
    monkeypatch.delenv("FACTORIZE_TOKEN", raising=False)
    for arguments, cause in [
        ([run, "--host", "0.0.0.0", "--no-token"], "needs a token"),
        ([run, "--host", "", "--no-token"], "needs a token"),
        ([run, "--token", "a", "--no-token"], "not both"),
        ([run, "--token", ""], "A token is"),
        ([run, "--port", client.url.rsplit(":")[-1]], "another --port"),
        ([run, "--root-path", "https://hub/x"], "--root-path must be a path"),
        ([make_run(call=factorize.collect)], "'train' of"),
    ]:
        outcome = cli("serve", *arguments)
        assert outcome.status == 2 and cause in outcome.err


def test_generated_requests_get_the_documented_answers(copy):
    checks = [not_a_server_error, status_code_conformance, response_schema_conformance]

    @settings(max_examples=12, suppress_health_check=list(HealthCheck))
    @given(data=strategies.data())
    def fuzz(operation, mode, data):
        data.draw(operation.as_strategy(generation_mode=mode)).call_and_validate(checks=checks)

    with serving(copy) as client:
        document = schemathesis.openapi.from_url(f"{client.url}/api/v1/openapi.json")
        operations = [found.ok() for found in document.get_all_operations()]
        assert len(operations) == 26
        for operation in operations:
            fuzz(operation, GenerationMode.POSITIVE)
            if operation.body or operation.query:
                fuzz(operation, GenerationMode.NEGATIVE)
