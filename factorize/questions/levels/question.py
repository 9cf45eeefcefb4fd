"""The request of `levels`."""

from dataclasses import dataclass

from factorize.display import DisplayedList
from factorize.factors.reach import REACH
from factorize.progress import Report
from factorize.questions import fields
from factorize.questions.levels.measure import FEWEST_CONTEXTS, MeasuredFactor, measure_levels
from factorize.questions.question import Question
from factorize.session import Session


@dataclass(frozen=True, kw_only=True)
class LevelsRequest:
    """Measure how much context the later factors need, which makes each mid or high. The run keeps the result."""

    factors: list[int] | None = fields.factors("The factors to measure. By default, all that are not low.")
    contexts: int = fields.whole(15, "On how many top contexts each factor is measured; 5 or more.", FEWEST_CONTEXTS)


def _answer(session: Session, request: LevelsRequest, report: Report) -> list[MeasuredFactor]:
    return DisplayedList(measure_levels(session, request.factors, session.contexts(request.contexts), report))


LEVELS = Question("levels", LevelsRequest, _answer, route=None, stores=(REACH,))
