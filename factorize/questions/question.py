"""The record of a question, from which its command, its route and its kept answers are made."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Generic, TypeVar

from factorize.progress import Report
from factorize.questions.catalog import BROWSING, QUESTIONS
from factorize.session import Session
from factorize.store.reader import Reader
from factorize.store.results import ResultKind

Request = TypeVar("Request")
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Route:
    """How a question is asked over HTTP, by a POST to its name."""

    gives: Any = None  # the type of the answer, if that is narrower than what `answer` returns
    fixed: dict[str, Any] = field(default_factory=dict)  # arguments that every request gets
    rows: str = ""  # the field that holds a table, which a body gives as `rows`
    page_size: int = 1000  # the default `limit`, if the answer is a list
    needs_model: Callable[[Any], bool] = lambda body: True  # only such a request waits in the model's queue


@dataclass(frozen=True)
class Question(Generic[Request, Answer]):
    """One question. `request` is a subclass of `fields.Request`, whose fields are declared by the functions there.

    The module `views` beside the question is imported only when it is needed. It defines:

    - `print_NAME(screen, session, request, answer)`, which shows the answer in the terminal;
    - if it has any, `remarks(session, request, answer)`, which prints notes on standard error, also beside JSON;
    - if the request has `out`, `writers(session, request)`, which gives a `write(answer, path)` for each file ending;
    - if answers are kept, `title(answer)`, `verdict(answer)` and `answer_page(answer, links)`.
    """

    name: str
    request: type[Request]
    answer: Callable[[Session, Request, Report], Answer]
    route: Route | None = Route()
    uses_model: bool = True  # whether the command has the flags that say how the model is loaded
    writes_out: bool = False  # whether `answer` itself writes the files of `out`, as it goes
    needs_tokens: str = ""  # why a run of sentences or passages cannot answer it, as the start of a sentence
    kept: ResultKind | None = None  # every answer of this kind's type is kept, unless the request has `keep=False`
    # A second kind of kept answer, which is returned for the very same question. Its `notes` are warned of again.
    reused: ResultKind | None = None
    kept_route: str = ""  # a further route that gives all answers of `kept` whole
    depends_on: Callable[[Session, Request], Any] = lambda *_: None  # more for a kept answer's key, such as a model
    renamed: Callable[[Any, Reader], Any] = lambda answer, _: answer  # gives a kept answer its factors' present names
    stores: tuple[ResultKind, ...] = ()  # the other results that the question stores in the run

    @property
    def kinds(self) -> list[ResultKind]:
        return [kind for kind in (self.kept, self.reused) if kind]

    @property
    def views(self) -> Any:
        return import_module("..views", self.request.__module__)


def find_question(name: str) -> Question:
    return getattr(import_module(f"{__package__}.{'browse' if name in BROWSING else name}.question"), name.upper())


def all_questions() -> list[Question]:
    return [*map(find_question, QUESTIONS)]


def stored_kinds() -> list[ResultKind]:
    """Return every kind of result that a run may hold."""
    return [kind for question in all_questions() for kind in (*question.kinds, *question.stores)]
