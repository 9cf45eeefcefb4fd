"""What the page "Your table" asks about a file that a reader gives. Nothing of it stays on the server."""

import os
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path, PurePath
from typing import Any

from factorize.arguments import Files
from factorize.config import Settings, parse_settings
from factorize.errors import FactorizeError, collecting_warnings, warn
from factorize.progress import Report
from factorize.questions.asking import ask
from factorize.questions.flag.question import FLAG
from factorize.questions.relate.question import RELATE
from factorize.questions.topics.question import TOPICS
from factorize.session import Session
from factorize.store.disk import temporary_folder, write_file
from factorize.tables.table import open_rows, read_table

_READING = ("text_column", "encoding", "sheet", "header_line", "quoting")
_ARGUMENTS = {
    "relate": ("target", "positive", "controls", "group", "time", "kind", "missing", "decimal", "date_order"),
    "flag": ("factors", "query", "target", "positive"),
}
_PREVIEW_CHARACTERS = 200
Options = Mapping[str, Any]


def _reading(options: Options) -> dict[str, Any]:
    return parse_settings({name: options[name] for name in _READING if name in options})


def _columns(_: Session, file: Path, options: Options, __: Report) -> dict[str, Any]:
    """Return the table's columns and its first text, so that the reader sees how it is read."""
    with closing(open_rows(Files([file]), Settings(**_reading(options)), [], whole=True)[1]) as rows:  # type: ignore[type-var]
        if (first := next((row for row in rows if row.text.strip()), None)) is None:
            raise FactorizeError(f"There is no text in {file.name}.")
    return {"columns": [*map(str, first.record or ())], "first": first.text[:_PREVIEW_CHARACTERS]}


def _page(views: Any, answer: Any, saved: Path) -> dict[str, Any]:
    return {"page": views.answer_page(answer, True), "name": saved.name, "csv": saved.read_bytes().decode()}


def _topics(session: Session, file: Path, options: Options, report: Report) -> dict[str, Any]:
    from factorize.questions.topics.other_table import topics_in

    found = topics_in(session, read_table(Files([file]), Settings(**_reading(options)), []), report)
    if not found.topics:
        raise FactorizeError(f"No row of {file.name} has any of this run's topics. Make a run of that table.")
    TOPICS.views.writers()[".csv"](found, saved := file.with_name(f"topics of {file.stem}.csv"))
    return _page(TOPICS.views, found, saved)


def _asking(question: Any, result: str) -> Callable[..., dict[str, Any]]:
    def answer(session: Session, file: Path, options: Options, report: Report) -> dict[str, Any]:
        saved = file.with_name(f"{result} of {file.stem}.csv")
        given = {name: options[name] for name in _ARGUMENTS[question.name] if name in options}
        given |= {"table": file, "reading": _reading(options), "out": saved, "keep": False}
        return _page(question.views, ask(question, session, given, report), saved)

    return answer


ACTIONS = {
    "columns": _columns,
    "topics": _topics,
    "relate": _asking(RELATE, "findings"),
    "flag": _asking(FLAG, "flags"),
}


def answer_about(session: Session, action: str, name: str, content: bytes, options: Options, report: Report) -> Any:
    """Answer one of the `ACTIONS` about a file. Messages give its name without the folder that it lay in."""
    if not (name := PurePath(name).name).strip(".") or not name.isprintable():
        raise FactorizeError("The file's name cannot be used. Rename it.")
    with temporary_folder() as folder, collecting_warnings() as notes:
        try:
            write_file(folder / name, content)
            found = ACTIONS[action](session, folder / name, options, report)
        except FactorizeError as error:
            raise type(error)(str(error).replace(f"{folder}{os.sep}", "")) from None
    for note in notes:
        warn(note.replace(f"{folder}{os.sep}", ""))
    return found
