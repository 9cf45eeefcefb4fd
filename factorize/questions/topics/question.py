"""The request of `topics`."""

from typing import Any

from factorize.progress import Report
from factorize.questions import fields
from factorize.questions.cell_fields import WithCellFormat
from factorize.questions.describe.llm_fields import WithLlm
from factorize.questions.question import Question, Route
from factorize.questions.topics.result import TOPIC_LISTS, Topics, with_labels
from factorize.session import Session


class TopicsRequest(WithLlm, WithCellFormat):
    """Show what the corpus is about: broad topics with the narrow ones under them, each with a name and examples.

    It needs a run of sentences or passages, such as the preset `topics` makes. The run keeps the answer.
    """

    by: str | None = fields.word(
        None,
        "A column of the run's table. Its groups are compared, or topics are drawn over its dates.",
        "COLUMN",
        is_served=False,
    )
    table: Any = fields.table(None, "Where the run's table is, if it has moved or was not a file.", needs="by")
    n: int | None = fields.n(None, "How many topics to give, the largest first. By default, all that have a name.")
    out: fields.Files | None = fields.out("Also write a page (.html), a table (.csv) or a plot (.png, .svg, .pdf).")
    overwrite: bool = fields.overwrite()


def _answer(session: Session, request: TopicsRequest, report: Report) -> Topics:
    from factorize.questions.topics.tree import find_topics

    return with_labels(find_topics(session, request, report), session.reader)


TOPICS = Question("topics", TopicsRequest, _answer, Route(), uses_model=False, kept=TOPIC_LISTS, renamed=with_labels)
