"""The request of `relate`."""

from typing import Any

from factorize.config import READING
from factorize.model.source import ModelSource
from factorize.progress import Report
from factorize.questions import fields
from factorize.questions.cell_fields import WithCellFormat
from factorize.questions.describe.llm_fields import WithLlm
from factorize.questions.question import Question, Route
from factorize.questions.relate.result import FINDINGS, MOST_CONTROLS, Relation, with_names
from factorize.session import Session


class RelateRequest(WithLlm, WithCellFormat):
    """Find which factors go with a column of a table. Half of the rows choose factors, and the others test them.

    The texts' codes are kept in your cache folder, so the next question about the table is quick.
    """

    table: Any = fields.table(
        fields.REQUIRED,
        "The table's files. Without a `target` there must be several, and each row's file is its class.",
        is_argument=True,
    )
    target: str | None = fields.word(None, "The column to explain: yes or no, several classes, or numbers.", "COLUMN")
    errors: bool = fields.switch(
        False,
        "Find the factors that go with a classifier's errors. `target` is then the column of the true labels.",
        needs="target",
    )
    other_model: ModelSource | None = fields.other_model(
        None, "A classifier that was fine-tuned from the run's model, if that is not one itself.", needs="errors"
    )
    controls: list[str] | None = fields.texts(
        None, "Columns to hold fixed. A text's length always is.", MOST_CONTROLS, metavar="COLUMN", flag="--control"
    )
    group: str | None = fields.word(
        None, "A column such as the author. Rows that share a value stay in one half, and count as dependent.", "COLUMN"
    )
    time: str | None = fields.word(
        None, "A column of dates or numbers that orders the rows. They are then split and compared in blocks.", "COLUMN"
    )
    within: list[str] | None = fields.texts(
        None, "Ask only inside the rows that have this value in this column.", metavar="COLUMN=VALUE"
    )
    layers: list[int] | None = fields.layers(
        "The layers to choose one from. By default, those at a quarter, a half and three quarters of the depth. "
        "For `errors`, the first layer and that at a quarter."
    )
    n: int | None = fields.n(
        None, "How many factors to choose and test: 20 by default, and 40 in a run of sentences or passages.", 200, 200
    )
    kind: str | None = fields.choice(None, ("classes", "number"), "How to read the target. By default, as it looks.")
    positive: str | None = fields.declare(
        None, "One class of the target, to compare with all the others.", lambda v, *_: str(v), str, metavar="CLASS"
    )
    verify: str | None = fields.word(
        None,
        "Test each name itself. An entailment model, such as facebook/bart-large-mnli, marks the testing rows of which "
        "the name is true, and the effect is estimated from those marks. The value llm asks the server of `llm`.",
        "MODEL",
        is_served=False,
    )
    verify_rows: int = fields.whole(
        200, "How many rows are judged for each name.", 20, 100_000, needs="verify", is_served=False
    )
    embeddings: Any = fields.embeddings()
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
    depends_on=lambda session, request: session.model_version(request.other_model) if request.errors else None,
    renamed=with_names,
)
