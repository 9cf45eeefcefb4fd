import json
import time

import numpy as np
import pytest
from llm_stand_in import careful_answer, completion, is_writing, marked, standing_in
from scipy.sparse import csc_matrix

import factorize
from factorize.progress import silent
from factorize.questions.describe.corpus_parts import CorpusParts
from factorize.questions.describe.llm_server import LlmSettings
from factorize.questions.describe.llm_tasks import Excerpts

FACTORS = [3, 8, 13, 21, 34, 55]
AT_ONCE = {"retry-after-ms": 1}


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "FACTORIZE_LLM_KEY"):
        monkeypatch.delenv(name, raising=False)


def describe(run, server, factors=FACTORS, **options):
    found = run.describe(factors, **{"llm": server.url, "llm_model": "careful", **options})
    return [factor.description for factor in found]


def stored(run):
    return {path: path.read_bytes() for path in run.path.rglob("*.json")}


def test_a_careful_model_beats_its_control_and_a_lazy_one_gets_a_half(copy):
    def lazy(request, _):
        all_yes = [1] * request["messages"][1]["content"].count("Example ")
        return None if is_writing(request) else completion(str(all_yes))

    with standing_in() as server:
        careful = describe(copy, server, range(16))
    assert np.mean([found.measures["fuzzing"] for found in careful]) > 0.6
    assert np.mean([found.control for found in careful]) == pytest.approx(0.5, abs=0.1)
    with standing_in(lazy) as server:
        assert {(found.score, found.control) for found in describe(copy, server, llm_model="lazy")} == {(0.5, 0.5)}
        assert describe(copy, server, range(16)) == careful  # the other model's are still there
    best = int(np.argmax([found.score - found.control for found in careful]))
    assert factorize.open_run(copy.path).factor(best).description == careful[best]


def test_a_description_that_is_no_better_than_guessing_does_not_hide_a_rule(copy):
    factor = max(copy.describe(), key=lambda each: each.description.score)
    with standing_in(lambda request, _: completion("things") if is_writing(request) else None) as server:
        [found] = describe(copy, server, [factor])
    assert (found.text, found.by) == ("things", "careful")
    assert copy.factor(factor).description == factor.description


def test_excerpts_mark_what_fires_and_come_from_their_own_part(run):
    parts = CorpusParts(run._session.reader, None, silent)
    pieces = np.array([piece.lower() for window in parts.windows for piece in window.pieces()])
    column = csc_matrix((pieces == "king")[:, None] * 2.0)
    firing, silent_ones = Excerpts(parts, parts.held_out).draw(column, 10, 0)
    assert len(firing) == len(silent_ones) == 10
    assert all(set(marked(each.marked)) == {"king"} and each.fires for each in firing)
    assert all(marked(each.marked) and "king" not in each.plain.lower() and not each.fires for each in silent_ones)
    owners = np.repeat(np.arange(len(parts.windows)), parts.lengths)[parts.held_out.tokens]
    for each in firing + silent_ones:
        assert each.marked.replace("<<", "").replace(">>", "") == each.plain
        assert any(each.plain in parts.windows[window].text for window in set(owners))


def test_the_command_says_where_text_goes_and_keeps_the_key_to_itself(copy, cli, monkeypatch):
    monkeypatch.setenv("FACTORIZE_LLM_KEY", key := "sk-very-secret")
    with standing_in(lambda request, n: completion(f"[red]<b>\x1b[2J {request['key']}") if n == 0 else None) as server:
        flags = "--llm", server.url, "--llm-model", "careful", "--llm-concurrency", 1
        said = cli("describe", copy, "--factor", "3,8,13,21", *flags)
    assert said.status == 0 and {request["key"] for request in server.requests} == {f"Bearer {key}"}
    assert f"go to {server.url[:-3]}," in said.err and f"about {len(server.requests)} requests" in said.err
    assert "[red]<b>" in said.out and "\x1b" not in said.out
    assert key not in said.out + said.err and not any(key.encode() in content for content in stored(copy).values())


def test_retry_after_is_obeyed_and_concurrency_is_limited(copy):
    with standing_in(lambda _, n: (429, {"Retry-After": 1}, {}) if n == 0 else time.sleep(0.01)) as server:
        assert all(describe(copy, server, llm_concurrency=2))
    first, again = (request for request in server.requests if request["messages"] == server.requests[0]["messages"])
    assert again["time"] - first["time"] >= 1
    assert server.most_busy == 2


@pytest.mark.parametrize("writing", [True, False])
@pytest.mark.parametrize(
    "reply",
    [
        completion(""),
        completion(None),
        completion("words: the", "length"),
        completion('{"description": "cut'),
        completion('{"description": 5, "answers": [1, 0]}'),
        completion("[2] " * 200),
        (200, {}, b"<html>"),
        (200, {}, {"choices": []}),
        (400, {}, {"error": "too long"}),
        (503, AT_ONCE, {}),
    ],
)
def test_a_bad_reply_costs_its_factor_alone_and_the_next_call_mends_it(copy, reply, writing):
    spoiled = []

    def fault(request, _):
        if is_writing(request) == writing and not spoiled:
            spoiled.append(request["messages"])
        return reply if request["messages"] in spoiled else None

    with standing_in(fault) as server, pytest.warns(factorize.FactorizeWarning, match="1 factor.s. were not described"):
        found = describe(copy, server, FACTORS[:4], llm_concurrency=1)
    assert [each is None for each in found] == [True, False, False, False]
    with standing_in() as server:
        assert describe(copy, server, FACTORS[:4])[1:] == found[1:]
    assert len(server.requests) == 8 + writing


def test_a_request_that_takes_too_long_is_made_again(copy):
    with standing_in(lambda _, number: time.sleep(1.5) if number == 0 else None) as server:
        assert all(describe(copy, server, llm_timeout=1))
    assert [request["messages"] for request in server.requests].count(server.requests[0]["messages"]) == 2


def test_a_stopped_job_goes_on_where_it_was(copy):
    def stop(event):
        if (event.task, event.done) == ("score", 3):
            raise KeyboardInterrupt

    with standing_in() as server, pytest.raises(KeyboardInterrupt):
        describe(copy, server, progress=stop, llm_concurrency=1)
    with standing_in() as server:
        assert all(describe(factorize.open_run(copy.path), server))
    assert len(server.requests) == 3 * 8


def test_a_server_without_schemas_and_a_talkative_model_work_too(copy):
    def plain(request, _):
        if "response_format" in request:
            return 400, {}, {"error": "unknown option"}
        [answer] = json.loads(careful_answer(request)[2]["choices"][0]["message"]["content"]).values()
        return completion(f"<think>[1, 2]</think>{answer}" if is_writing(request) else f"Here are my 10: {answer}.")

    with standing_in(plain) as server:
        found = describe(copy, server, llm_model="plain")
    with standing_in() as server:
        assert [(each.text, each.score) for each in found] == [(e.text, e.score) for e in describe(copy, server)]


def test_another_server_gets_nothing_that_is_meant_for_openai_and_no_proxy_sees_loopback(copy, monkeypatch):
    for name in ("API_KEY", "ORG_ID", "PROJECT_ID", "ADMIN_KEY"):
        monkeypatch.setenv(f"OPENAI_{name}", "sk-very-secret")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer sk-very-secret\nX-Own: sk-very-secret")
    with standing_in() as server, standing_in() as proxy:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url.removesuffix("/v1"))
        describe(copy, server)
        assert server.requests and "secret" not in repr(server.requests) and not proxy.requests
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        describe(copy, server, llm_model="other")
        assert server.requests[-1]["key"] == "Bearer sk-very-secret" and not proxy.requests


@pytest.mark.parametrize(
    ("url", "is_openai", "is_local"),
    [
        ("https://api.openai.com/v1", True, False),
        ("https://EU.api.openai.com:443/v1", True, False),
        ("http://api.openai.com/v1", False, False),
        ("https://api.openai.com.other.example/v1", False, False),
        ("https://api.openai.com@other.example/v1", False, False),
        ("https://notapi.openai.com/v1", False, False),
        ("http://localhost.other.example/v1", False, False),
        *((f"http://{host}:1/v1", False, True) for host in ("localhost", "127.0.0.2", "[::1]", "0.0.0.0")),
    ],
)
def test_an_address_decides_the_key_and_the_proxy(url, is_openai, is_local):
    """No request is made."""
    settings = LlmSettings(url, "model", 1, 1)
    assert (settings.key_variable == "OPENAI_API_KEY", settings.is_local) == (is_openai, is_local)


def test_a_server_that_cannot_serve_gets_a_remedy_and_changes_nothing(copy, monkeypatch):
    copy.describe()
    before = stored(copy)
    monkeypatch.setenv("FACTORIZE_LLM_KEY", "sk-very-secret")
    with standing_in() as elsewhere:
        replies = {
            "Put its key into the variable FACTORIZE_LLM_KEY": (401, {}, {"error": "sk-very-secret is wrong"}),
            "Check `llm_model`": (404, {}, {}),
            "answered 307": (307, {"Location": f"{elsewhere.url}/chat/completions"}, {}),
            "The job has stopped": (500, AT_ONCE, {}),
            "No factor was described": completion(""),
        }
        for remedy, reply in replies.items():
            with standing_in(lambda *_, r=reply: r) as server, pytest.raises(factorize.FactorizeError) as raised:
                describe(copy, server)
            assert remedy in str(raised.value) and "secret" not in str(raised.value)
    assert not elsewhere.requests
    monkeypatch.setattr("factorize.questions.describe.llm_server._RETRIES", 0)
    with pytest.raises(factorize.FactorizeError, match=r"cannot be reached\. Start it"):
        describe(copy, elsewhere)
    assert stored(copy) == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"llm": "http://127.0.0.1:1/v1"}, "both `llm`"),
        ({"llm_model": "m"}, "both `llm`"),
        ({"llm": "127.0.0.1:1", "llm_model": "m"}, "http:// or https://"),
        ({"llm": "http://127.0.0.1:port", "llm_model": "m"}, "http:// or https://"),
        ({"llm": "http://127.0.0.1:1", "llm_model": "m", "llm_concurrency": 0}, "llm_concurrency must be"),
    ],
)
def test_wrong_options_are_refused(run, options, cause):
    with pytest.raises(factorize.FactorizeError, match=cause):
        run.describe(**options)


def reasons_at_length(request, _):
    return completion("", "length") if request.get("max_tokens", 0) < 3000 else None


def takes_no_system_message(request, _):
    if request["messages"][0]["role"] == "system":
        return 400, {}, {"error": {"message": "System role not supported"}}
    parts = request["messages"][0]["content"].split("\n\n", 1)
    return careful_answer({"messages": [{"content": part} for part in parts]})


def answers_in_parts(request, _):
    text = careful_answer(request)[2]["choices"][0]["message"]["content"]
    parts = [{"type": "text", "text": part} for part in (text[:5], text[5:])]
    return completion([{"type": "thinking", "thinking": [{"type": "text", "text": "[0]"}]}, *parts])


@pytest.mark.parametrize("habit", [reasons_at_length, takes_no_system_message, answers_in_parts])
def test_servers_with_other_habits_give_the_same_descriptions(copy, habit):
    with standing_in() as plain, standing_in(habit) as other:
        expected = describe(copy, plain, FACTORS[:2], llm_model="plain")
        found = describe(copy, other, FACTORS[:2], llm_concurrency=1)
    assert [(own.text, own.score) for own in found] == [(own.text, own.score) for own in expected]
    assert len(other.requests) <= len(plain.requests) + 1


def test_an_address_keeps_its_query(copy):
    with standing_in() as server:
        assert all(describe(copy, server, FACTORS[:1], llm=f"{server.url}/chat/completions?api-version=2025-01"))
    assert {request["path"] for request in server.requests} == {"/v1/chat/completions?api-version=2025-01"}
