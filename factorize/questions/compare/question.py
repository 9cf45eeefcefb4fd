"""The request of `compare`."""

from typing import TYPE_CHECKING

import numpy as np

from factorize.errors import wrong_value
from factorize.factors.factor import MATCHES
from factorize.progress import Report
from factorize.questions import fields
from factorize.questions.evaluate.question import MeasuredText
from factorize.questions.question import Question
from factorize.session import Session

if TYPE_CHECKING:
    from factorize.questions.compare.measure import Comparison


class _Other(fields.Request):
    """The other run is in a base class, so that it comes before the corpus on the command line."""

    other: Session = fields.declare(
        fields.REQUIRED, "A run on the same model.", lambda v, *_: Session.of(v), str, metavar="OTHER", is_argument=True
    )


class CompareRequest(MeasuredText, _Other):
    """Match the factors of two runs one to one, and give the share that recurs. Both runs keep each best match."""

    threshold: float = fields.number(0.7, "The cosine or correlation from which a factor counts as recurring.")
    n: int = fields.n(11, "How many pairs to show. JSON has all.")


def _answer(session: Session, request: CompareRequest, report: Report) -> "Comparison":
    from factorize.questions.compare.measure import compare, shared_layers

    if not 0 < request.threshold <= 1:
        raise wrong_value("threshold", "a cosine or a correlation, over 0 and up to 1", request.threshold)
    with request.other.one_run():
        ours, theirs = session.reader, request.other.reader
        layers = shared_layers(ours, theirs)
        sample, _ = request.sample(session, np.ones_like(ours.layout.held_out))
        return compare(ours, theirs, sample, layers, request.threshold, session.source.device, report)


COMPARE = Question("compare", CompareRequest, _answer, route=None, stores=(MATCHES,))
