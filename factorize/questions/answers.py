"""The answers that a run keeps, as the explorer and the report list and show them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from factorize.factors.factor import short_name
from factorize.questions.attribute.result import CIRCUITS
from factorize.questions.attribute.views import circuit
from factorize.questions.diff import views as difference
from factorize.questions.diff.result import DIFFERENCES
from factorize.questions.relate.result import FINDINGS, with_names
from factorize.questions.relate.views import wording
from factorize.questions.relate.views.page import relation_page
from factorize.render.elements import Element
from factorize.store.reader import Reader
from factorize.store.results import stored_answers


@dataclass(frozen=True)
class Answer:
    name: str
    title: str
    about: str
    finding: str
    page: Callable[..., Element]  # it takes `links`

    def listing(self) -> dict[str, str]:
        return {"name": self.name, "title": self.title, "about": self.about, "finding": self.finding}


def _renamed(found: Any, reader: Reader) -> Any:
    """A factor may have got a label since the answer was made."""
    factors = [replace(own, name=short_name(reader, own.factor)) if own.name else own for own in found.factors]
    return replace(found, factors=factors)


def _answers(reader: Reader) -> Iterator[Answer]:
    for name, relation in stored_answers(reader.folder, FINDINGS).items():
        page = partial(relation_page, with_names(relation, reader))
        yield Answer(
            name, wording.title(relation), f"a data set of {relation.rows:,} rows", wording.verdict(relation), page
        )
    for name, found in stored_answers(reader.folder, CIRCUITS).items():
        page = partial(circuit.circuit_page, _renamed(found, reader))
        yield Answer(name, circuit.title(found), "a kind of prediction", circuit.verdict(found), page)
    for name, models in stored_answers(reader.folder, DIFFERENCES).items():
        page = partial(difference.difference_page, _renamed(models, reader))
        yield Answer(name, difference.title(models), f"two models on {models.corpus}", difference.verdict(models), page)


def kept_answers(reader: Reader) -> list[Answer]:
    return sorted(_answers(reader), key=lambda answer: answer.title)
