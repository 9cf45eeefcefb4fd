"""The answers that a run keeps, as the explorer and the report list and show them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from factorize.relating.naming import with_names
from factorize.relating.result import stored_relations
from factorize.store.reader import Reader
from factorize.views.elements import Element
from factorize.views.findings import wording
from factorize.views.findings.page import relation_page


@dataclass(frozen=True)
class Answer:
    name: str
    title: str
    about: str
    finding: str
    page: Callable[[], Element]

    def listing(self) -> dict[str, str]:
        return {"name": self.name, "title": self.title, "about": self.about, "finding": self.finding}


def kept_answers(reader: Reader) -> list[Answer]:
    return [
        Answer(
            f"relate-{key}",
            wording.title(found),
            f"{found.rows:,} rows",
            wording.verdict(found),
            partial(relation_page, with_names(found, reader), links=True),
        )
        for key, found in stored_relations(reader.folder).items()
    ]
