"""The request of `neighbors`."""

from dataclasses import dataclass

from factorize.progress import Report
from factorize.questions import fields
from factorize.questions.neighbors.nearest import Neighbors, find_neighbors
from factorize.questions.question import Question
from factorize.session import Session


@dataclass(frozen=True, kw_only=True)
class NeighborsRequest:
    """List the factors near a factor in direction, those that fire with it, and the words that it promotes."""

    factor: int = fields.factor()
    layer: int | None = fields.layer()
    n: int = fields.n(10, "How many to give of each kind.")
    vocabulary: bool = fields.switch(True, "Find the words that the factor promotes. Only they need the model.")


def _answer(session: Session, request: NeighborsRequest, _: Report) -> Neighbors:
    return find_neighbors(session, *session.at(request.factor, request.layer), request.n, request.vocabulary)


NEIGHBORS = Question("neighbors", NeighborsRequest, _answer, route=None)  # its route is `factors/{id}/neighbors`
