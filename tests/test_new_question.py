"""A new question is one folder and one line in the catalog. It then has its command, its route and its kept answers."""

import sys

import pytest
from serving import serving

import factorize.questions
from factorize.questions.catalog import QUESTIONS, READ

QUESTION = """
from dataclasses import dataclass

from factorize.questions import fields
from factorize.questions.question import Question
from factorize.store.results import ResultKind


class CountRequest(fields.Request):
    "Count the tokens on which a factor fires."

    factor: int = fields.factor()
    least: int = fields.whole(1, "Count a layer only if the factor fires on so many of its tokens.", most=99)


@dataclass(frozen=True)
class Count:
    factor: int
    tokens: int


def _answer(session, request, report) -> Count:
    fired = session.reader.table.fired[request.factor]
    return Count(request.factor, int(fired[fired >= request.least].sum()))


COUNT = Question("count", CountRequest, _answer, kept=ResultKind("count", 1, Count, quotes="nobody"))
"""
VIEWS = """
from factorize.render.elements import element

def title(found): return f"Factor {found.factor}"
def verdict(found): return f"It fires on {found.tokens} tokens."
def answer_page(found, links): return element("p", verdict(found))
def print_count(screen, session, request, found): screen.print(verdict(found))
"""


@pytest.fixture
def count(tmp_path, monkeypatch):
    (folder := tmp_path / "questions/count").mkdir(parents=True)
    (folder / "question.py").write_text(QUESTION)
    (folder / "views.py").write_text(VIEWS)
    monkeypatch.setattr(factorize.questions, "__path__", [*factorize.questions.__path__, str(folder.parent)])
    monkeypatch.setitem(QUESTIONS, "count", (READ, "Count a factor's tokens."))
    yield
    for name in [name for name in sys.modules if name.startswith("factorize.questions.count")]:
        del sys.modules[name]


def test_a_question_of_under_sixty_lines_gets_its_command_its_route_and_its_kept_answers(count, copy, cli):
    assert (QUESTION + VIEWS).count("\n") < 60
    expected = {"factor": 3, "tokens": sum(copy.codes(layer)[~copy.outliers(layer), 3].nnz for layer in copy.layers)}
    assert "Count a factor's tokens." in cli("--help").out and "--least" in cli("count", "--help").out
    assert cli("count", copy, 3, "--json").json == expected
    assert f"It fires on {expected['tokens']} tokens." in cli("count", copy, 3).out
    assert "--least must be from 1 to 99; got 0" in cli("count", copy, 3, "--least", 0).err
    with serving(copy) as client:
        assert client.post("count", factor=3).json() == expected
        assert client.post("count", factor=3, least=100).status_code == 422
        assert client.post("count", factor=4, least=2).status_code == 200
        assert [card["title"] for card in client.get("/explorer/answers").json()] == ["Factor 4", "Factor 3"]
    assert [kept.request for kept in copy.answers()] == [{"factor": 3, "least": 1}, {"factor": 4, "least": 2}]
    assert vars(copy.answer(copy.answers()[0])) == expected
