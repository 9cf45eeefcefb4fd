"""The request of `flag`."""

from typing import Any

from factorize.config import READING
from factorize.errors import FactorizeError, option
from factorize.progress import Report
from factorize.questions import fields
from factorize.questions.flag.result import Flags
from factorize.questions.question import Question, Route
from factorize.session import Session


class FlagRequest(fields.Request):
    """Score and flag each row of a table: by factors, by a query in words, or by a detector that is fitted to labels.

    The rows come back in their order, with the span that counts most in each flagged one. Chats may be rows too.
    """

    table: Any = fields.table(fields.REQUIRED, "The table's files.", is_argument=True)
    factors: list[int] | None = fields.factors("Flag the rows in which any of these factors is present.")
    query: str | None = fields.word(None, 'Flag by the factors that are about this, such as "lost luggage".', "TEXT")
    target: str | None = fields.word(
        None,
        "Fit a detector to this column, and give its precision and recall on held-out rows. Rows with an empty cell "
        "are only scored. Beside `detector`, the column only tests that one.",
        "COLUMN",
    )
    positive: str | None = fields.declare(
        None,
        "The value to flag, unless that is 1, yes or true.",
        lambda v, *_: str(v),
        str,
        metavar="CLASS",
        needs="target",
    )
    detector: fields.Files | None = fields.files(None, "Apply a detector that `save` wrote.")
    save: fields.Files | None = fields.out("Write the detector to this file, as JSON, for the next table.")
    embeddings: Any = fields.embeddings()
    embedding_model: str | None = fields.word(
        None, "Match the query by this sentence model, as `find` does.", "NAME", is_served=False, needs="query"
    )
    out: fields.Files | None = fields.out("Write the rows with their columns and flags (.csv, .tsv, .jsonl, .parquet).")
    overwrite: bool = fields.overwrite()
    keep: bool = fields.switch(True, "With `target`, cache the table's codes for the next question.", is_served=False)
    reading: dict[str, Any] = fields.reading((*READING, "id_column"), served=("text_column",))

    def __post_init__(self) -> None:
        ways = [name for name in ("factors", "query", "detector", "target") if getattr(self, name) is not None]
        if len(ways) != 1 and ways != ["detector", "target"]:
            listed = f"{option('factors')}, {option('query')}, {option('target')} or {option('detector')}"
            raise FactorizeError(f"Say what to flag, with exactly one of {listed}.")
        if any(text is not None and not text.strip() for text in (self.query, self.target)):
            raise FactorizeError(f"{option(ways[-1])} is empty. Say what to flag.")
        if len(self.detector or ()) > 1:
            raise FactorizeError(f"Give one {option('detector')}.")


def _answer(session: Session, request: FlagRequest, report: Report) -> Flags:
    from factorize.questions.flag.steps import flag

    return flag(session, request, report)


FLAG = Question("flag", FlagRequest, _answer, Route(fixed={"keep": False}, rows="table"), writes_out=True)
