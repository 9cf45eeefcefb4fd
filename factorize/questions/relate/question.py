"""The request of `relate`."""

import os
from typing import Any

from factorize.config import READING
from factorize.progress import Report
from factorize.questions import fields
from factorize.questions.question import Question, Route
from factorize.questions.relate.result import FINDINGS, MOST_CONTROLS, Relation, with_names
from factorize.session import Session


def _check_table(table: Any, *_: Any) -> Any:
    """Return paths as `Files`, and rows as they are."""
    paths = table if isinstance(table, list | tuple) else [table]
    return fields.Files(paths) if paths and all(isinstance(path, str | os.PathLike) for path in paths) else table


class RelateRequest(fields.Request):
    """Find which factors go with a column of a table. Half of the rows choose factors, and the others test them.

    The texts' codes are kept in your cache folder, so the next question about the table is quick.
    """

    table: Any = fields.declare(
        fields.REQUIRED,
        "The table's files. Without a `target` there must be several, and each row's file is its class. In Python it "
        "may be a DataFrame or any iterable of dicts.",
        _check_table,
        list[str],
        metavar="FILE",
        is_argument=True,
        is_served=False,
        is_input=True,
    )
    target: str | None = fields.word(None, "The column to explain: yes or no, several classes, or numbers.", "COLUMN")
    controls: list[str] | None = fields.texts(
        None, "Columns to hold fixed. A text's length always is.", MOST_CONTROLS, metavar="COLUMN", flag="--control"
    )
    group: str | None = fields.word(
        None, "A column such as the author. Rows that share a value stay in one half, and count as dependent.", "COLUMN"
    )
    time: str | None = fields.word(
        None, "A column of dates or numbers that orders the rows. They are then split and compared in blocks.", "COLUMN"
    )
    layers: list[int] | None = fields.layers(
        "The layers to choose one from. By default, those at a quarter, a half and three quarters of the depth."
    )
    n: int = fields.n(20, "How many factors to choose and test.", 200, 200)
    kind: str | None = fields.choice(None, ("classes", "number"), "How to read the target. By default, as it looks.")
    positive: str | None = fields.declare(
        None, "One class of the target, to compare with all the others.", lambda v, *_: str(v), str, metavar="CLASS"
    )
    missing: list[str] | None = fields.names(
        "A value that marks a gap in a column, such as -999.", "VALUE", "--missing"
    )
    decimal: str | None = fields.choice(
        None, ("point", "comma"), "The mark before decimals, if the cells do not show it."
    )
    date_order: str | None = fields.choice(
        None, ("dmy", "mdy"), "Whether dates start with the day or the month, if the cells do not show it."
    )
    seed: int = fields.seed("The seed of the split of the rows.")
    out: fields.Files | None = fields.out(
        "Also write a page (.html), a table (.csv) or a forest plot (.png, .svg, .pdf)."
    )
    overwrite: bool = fields.overwrite()
    keep: bool = fields.switch(
        True, "Cache the codes, and keep the answer in the run.", is_served=False, shapes_answer=False
    )
    reading: dict[str, Any] = fields.reading((*READING, "id_column"), served=("text_column",))


def _answer(session: Session, request: RelateRequest, report: Report) -> Relation:
    from factorize.questions.relate.steps import relate

    return relate(session, request, report)


RELATE = Question(
    "relate",
    RelateRequest,
    _answer,
    Route(fixed={"keep": False}, rows="table"),  # a client's table leaves nothing on the server
    kept=FINDINGS,
    kept_route="findings",
    renamed=with_names,
)
