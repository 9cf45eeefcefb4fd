"""The answers that a run keeps.

An answer's key is its whole request, the content of its inputs and the release that made it. So only the very same
question replaces an answer.
"""

import hashlib
import json
import os
import uuid
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path, PurePath
from typing import Annotated, Any
from urllib.parse import urlsplit

from factorize.config import Settings
from factorize.corpus.files import find_files
from factorize.display import Displayed, DisplayedList
from factorize.errors import FactorizeError, collecting_warnings, warn
from factorize.model.source import ModelSource
from factorize.questions.fields import REQUIRED, Files, defaults_of, fields_of
from factorize.questions.question import Question, all_questions
from factorize.session import Session
from factorize.store.disk import checksum, readers_of
from factorize.store.results import ResultKind, Results, damaged_keys, delete_damaged, is_damaged, results_of_kind
from factorize.version import __version__


class KeptAnswer(Displayed):
    """An answer that a run keeps. `Run.answers` returns a list of these.

    >>> [(kept.id, kept.title) for kept in run.answers()]
    """

    id: Annotated[str, "The name by which `Run.answer` and `Run.delete_answer` take it."]
    question: Annotated[str, "The command that was asked."]
    title: Annotated[str, "The answer's title."]
    request: Annotated[dict[str, Any], "Every argument of the question. Release 1.1.0 and earlier recorded none."]
    made: Annotated[str, "When the answer was made, in ISO 8601."]


def input_files(request: Any) -> list[Path]:
    """Return the files that a request reads."""
    given = [getattr(request, name) for name, field in fields_of(request).items() if field.is_input]
    with collecting_warnings():  # the question gives them itself, when it reads the files
        return [file for paths in given if isinstance(paths, Files) for file in find_files(paths)]


def _file_content(file: Path) -> str:
    """Return a file's checksum. A pipe cannot be read twice, so it counts as a new content each time."""
    with suppress(OSError):  # the question reports a file that cannot be read
        if file.is_file():
            return checksum(file)
    return uuid.uuid4().hex


def _rows_content(rows: Any) -> str:
    """Return a hash of rows from Python. A generator cannot be read twice, so it counts as a new content each time."""
    if not all(hasattr(rows, method) for method in ("__len__", "__getitem__")):
        return uuid.uuid4().hex
    if hasattr(rows, "tobytes") and rows.dtype != object:  # An array's rows are printed with few digits, and not whole.
        return hashlib.sha256(rows.tobytes()).hexdigest()
    digest = hashlib.sha256(repr([*getattr(rows, "columns", ())]).encode())
    for row in rows.itertuples(name=None) if hasattr(rows, "itertuples") else rows:
        digest.update(ascii(row).encode() + b"\n")
    return digest.hexdigest()


def input_contents(request: Any) -> list[str]:
    """Return a hash of each file, and of each set of rows, that a request reads."""
    given = [getattr(request, name) for name, field in fields_of(request).items() if field.is_input]
    rows = [own for own in given if not isinstance(own, Files | str | None)]
    return [*map(_file_content, input_files(request)), *map(_rows_content, rows)]


def _absolute(name: Any) -> str:
    """Return a file's or a folder's absolute path. A name on the Hub or a glob stays as it is."""
    return str(path.resolve()) if (path := Path(name).expanduser()).exists() else os.fspath(name)


def _request_document(request: Any) -> dict[str, Any]:
    """Return a request as JSON. Rows and models that were passed from Python are named by their type."""
    document: dict[str, Any] = {}
    for name, field in fields_of(request).items():
        value = getattr(request, name)
        if field.settings:
            document |= {setting: getattr(Settings(**value), setting) for setting in field.settings}
        elif isinstance(value, ModelSource):
            document[name] = _absolute(value.given) if isinstance(value.given, str) else "<a loaded model>"
        elif field.is_input and not isinstance(value, str | None):
            document[name] = [*map(_absolute, value)] if isinstance(value, Files) else f"<{type(value).__name__}>"
        elif name == "llm" and value:  # An address may hold a password or a key.
            document[name] = urlsplit(value).netloc.rpartition("@")[2]
        elif field.shapes_answer:
            document[name] = value
    return document


def can_keep(request: Any) -> bool:
    """Say whether a request's answer may be kept. A function in a request cannot be a part of a key."""
    return getattr(request, "keep", True) and not any(map(callable, vars(request).values()))


def place_of_answer(question: Question, kind: ResultKind, session: Session, request: Any, contents: Any) -> Results:
    """Return where a run keeps an answer. `contents` is what `input_contents` gave before the question was answered."""
    asked, coding = _request_document(request), session.folder.settings("encode")
    key = [asked, contents, question.depends_on(session, request), coding.tol, coding.solver, __version__]
    settings = {"question": hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()}
    notes = {"request": asked, "made": datetime.now(UTC).isoformat(timespec="seconds")}
    # An answer quotes its inputs, so only those may read it who can read them. Rows and typed texts count as private.
    is_typed = kind is question.reused or getattr(request, "sentence", None)
    is_private = len(files := input_files(request)) != len(contents) or is_typed
    return Results(session.folder, kind, settings, notes, 0o666 & (0o700 if is_private else readers_of(files)))


def keep_answer(question: Question, session: Session, request: Any, contents: Any, answer: Any) -> None:
    """Keep an answer in the run, if it is of a kind that is kept."""
    for kind in (kind for kind in question.kinds if isinstance(answer, kind.entry)):
        place = place_of_answer(question, kind, session, request, contents)
        if session.folder.is_writable() and is_damaged(session.folder, kind, place.key):
            delete_damaged(session.folder, kind, place.key)
        place.keep({0: answer}, "The answer is")


@dataclass(frozen=True)
class Kept:
    """A kept answer in its file."""

    question: Question
    session: Session
    results: Results

    @property
    def id(self) -> str:
        return f"{self.question.name}-{self.results.key[:8]}"

    def answer(self) -> Any:
        """Return the answer, with the names that its factors have now."""
        return self.question.renamed(self.results.read()[0], self.session.reader)

    def page(self) -> Any:
        """Return the answer's page for the explorer."""
        return self.question.views.answer_page(self.answer(), True)

    def listing(self) -> KeptAnswer:
        request, made = self.results.notes.get("request"), self.results.notes.get("made")
        if not (isinstance(request, dict) and isinstance(made, str)):
            request, made = {}, datetime.fromtimestamp(int(self.results.modified()), UTC).isoformat()
        return KeptAnswer(self.id, self.question.name, self.question.views.title(self.results.read()[0]), request, made)

    def whole(self) -> dict[str, Any]:
        """Return the listing with the answer itself, as JSON shows one answer."""
        return {**vars(self.listing()), "answer": self.answer()}

    def arguments(self, with_folders: bool) -> dict[str, str]:
        """Return the arguments that do not have their defaults, as text."""
        defaults, found = vars(Settings()) | defaults_of(self.question.request), {}
        for name, value in self.listing().request.items():
            if value is not None and value != defaults.get(name, REQUIRED):
                values = [*map(str, value if isinstance(value, list) else [value])]
                shown = (
                    PurePath(own).name if PurePath(own).is_absolute() and not with_folders else own for own in values
                )
                found[name] = ",".join(shown)
        return found


@dataclass(frozen=True)
class Damaged:
    """A kept answer whose file cannot be read. It can only be listed and deleted."""

    question: Question
    kind: ResultKind
    key: str

    @property
    def id(self) -> str:
        return f"{self.question.name}-{self.key[:8]}"

    def listing(self) -> KeptAnswer:
        return KeptAnswer(self.id, self.question.name, f"A damaged answer of {self.question.name}", {}, "")

    def message(self) -> str:
        return f"The answer {self.id} is damaged. Ask its question again, or delete it."


def damaged_answers(session: Session) -> list[Damaged]:
    kinds = ((question, kind) for question in all_questions() for kind in question.kinds)
    return [Damaged(question, kind, key) for question, kind in kinds for key in damaged_keys(session.folder, kind)]


def warn_of_damage(session: Session) -> None:
    for own in damaged_answers(session):
        warn(own.message())


def kept_answers(session: Session) -> list[Kept]:
    """Return all the answers that a run keeps and that can be read, the oldest first."""
    session.folder.require("train")
    found = [
        Kept(question, session, results)
        for question in all_questions()
        for kind in question.kinds
        for results in results_of_kind(session.folder, kind, damaged_keys(session.folder, kind))
        if 0 in results.read()
    ]
    return sorted(found, key=lambda kept: (kept.listing().made, kept.results.modified()))


def list_answers(session: Session) -> list[KeptAnswer]:
    warn_of_damage(session)
    return DisplayedList(kept.listing() for kept in kept_answers(session))


class NoAnswerError(FactorizeError):
    """A run keeps no answer with the id that was given."""


def _find(session: Session, id: str | KeptAnswer) -> Kept | Damaged:
    wanted = id.id if isinstance(id, KeptAnswer) else id
    answers: list[Kept | Damaged] = [*kept_answers(session), *damaged_answers(session)]
    if found := next((kept for kept in answers if kept.id == wanted), None):
        return found
    raise NoAnswerError(f"This run keeps no answer with the id {wanted!r:.60}. `factorize answers` lists the ids.")


def find_answer(session: Session, id: str | KeptAnswer) -> Kept:
    if isinstance(found := _find(session, id), Damaged):
        raise FactorizeError(found.message())
    return found


def delete_answer(session: Session, id: str | KeptAnswer) -> KeptAnswer:
    listing = (found := _find(session, id)).listing()
    if isinstance(found, Damaged):
        delete_damaged(session.folder, found.kind, found.key)
    else:
        found.results.delete()
    return listing


def time_text(made: str) -> str:
    """Return the time of a kept answer as people read it, such as `2026-03-01 14:05 UTC`."""
    return f"{made[:16].replace('T', ' ')} UTC"
