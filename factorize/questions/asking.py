"""Asking a question: the steps from a checked request to its answer, which is then kept and written to files."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from factorize.config import PathLike
from factorize.display import DisplayedList
from factorize.errors import FactorizeError, already_exists, option, warn
from factorize.progress import Report, silent
from factorize.questions.answers import can_keep, input_contents, input_files, keep_answer, place_of_answer
from factorize.questions.fields import make_request
from factorize.questions.question import Answer, Question
from factorize.session import Session
from factorize.store.disk import require_place
from factorize.store.folder import Folder

Writers = Mapping[str, Callable[[Any, Path], None]]  # by the ending of a file's name


def check_output(
    out: PathLike, endings: Sequence[str], overwrite: bool, folder: Folder, inputs: Sequence[Path] = ()
) -> Path:
    """Refuse a file that cannot or must not be written. Call this before the long work.

    Without `endings`, the file may have any name.
    """
    require_place(path := Path(out).expanduser())
    if path.is_dir() and not endings:
        raise FactorizeError(f"Cannot write {out}, which is a folder. Give the name of a file.")
    if endings and (path.suffix.lower() not in endings or path.is_dir()):
        raise FactorizeError(f"Cannot write {out}. Give {option('out')} as a file ending in {', '.join(endings)}.")
    if path.exists() and any(map(path.samefile, inputs)):
        raise FactorizeError(f"{out} is one of the files that are read. Give another {option('out')}.")
    folder.refuse_own_file(path)
    if path.exists() and not overwrite:
        raise already_exists(out)
    return path


def _reused(question: Question, session: Session, request: Any) -> Any:
    """Return the answer that the run keeps for a request without input files, or None."""
    if not question.reused:
        return None
    session.folder.require("train")
    place = place_of_answer(question, question.reused, session, request, [])
    try:
        kept = place.read().get(0)
    except FactorizeError:  # It is damaged, or another user's.
        return None
    for note in kept.notes if kept else ():
        warn(note)
    return kept and question.renamed(kept, session.reader)


def answer_request(question: Question[Any, Answer], session: Session, request: Any, report: Report) -> Answer:
    if question.needs_tokens:
        session.folder.require_tokens(question.needs_tokens)
    outs, is_kept = getattr(request, "out", None) or [], question.kept and can_keep(request)
    outs = [] if question.writes_out else outs
    writers: Writers = question.views.writers(session, request) if outs else {}
    inputs = input_files(request) if outs else []
    paths = [check_output(out, [*writers], request.overwrite, session.folder, inputs) for out in outs]
    contents = input_contents(request) if is_kept else None  # now, since a file may be edited during the work
    if (answer := _reused(question, session, request) if contents == [] else None) is None:
        answer = question.answer(session, request, report)
        session.folder.refresh()
        if is_kept:
            keep_answer(question, session, request, contents, answer)
    for path in paths:
        try:
            writers[path.suffix.lower()](answer, path)
        except FactorizeError as error:  # the disk has filled meanwhile, and the answer is worth more than its file
            warn(f"{path} is not written. {error}")
    return cast(Answer, DisplayedList(answer)) if isinstance(answer, list) else answer


def ask(
    question: Question[Any, Answer], session: Session, arguments: Mapping[str, Any], report: Report | None = None
) -> Answer:
    """Check a caller's arguments, and answer the question. An argument that is left out has its default."""
    with session.one_run():
        return answer_request(question, session, make_request(question.request, arguments, session), report or silent)
