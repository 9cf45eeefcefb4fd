"""The request of `find`."""

from typing import Any

from factorize.errors import FactorizeError, option
from factorize.progress import Report
from factorize.questions import fields
from factorize.questions.find.result import FoundFactor
from factorize.questions.question import Question
from factorize.session import Session

_MOST_EXAMPLES, _LONGEST_QUERY = 100, 1000


class FindRequest(fields.Request):
    """Find factors by what they mean: from a query in plain words, from example texts, or from both.

    The first query embeds all factors, and the vectors are kept in your cache folder.
    """

    query: str | None = fields.word(None, 'What to look for, such as "giving a reason".', "QUERY", is_argument=True)
    n: int = fields.n(10, "How many factors to give.")
    like: list[str] | None = fields.texts(None, "Texts on which the factors should fire. They need the run's model.")
    unlike: list[str] | None = fields.texts(None, "Texts on which the factors should not fire.")
    embedding_model: Any = fields.declare(
        None,
        "The sentence model that embeds the query and the factors, by its Hub name or folder. By default it is the one "
        "that the environment variable FACTORIZE_EMBEDDING_MODEL names, or else all-MiniLM-L6-v2.",
        lambda value, *_: value,
        str,
        metavar="NAME",
        is_served=False,
        needs="query",
    )

    def __post_init__(self) -> None:
        for name, texts in {"like": self.like or [], "unlike": self.unlike or []}.items():
            if len(texts) > _MOST_EXAMPLES:
                raise FactorizeError(f"{option(name)} takes up to {_MOST_EXAMPLES} texts; got {len(texts):,}.")
            if not all(text.strip() for text in texts):
                raise FactorizeError(f"A text of {option(name)} is empty. Give a sentence that shows what you mean.")
        query, like = (self.query or "").strip(), option("like")
        if not (query or self.like):
            raise FactorizeError(f'Say what to find: a query such as "colours", or a sentence with {like}.')
        if len(query) > _LONGEST_QUERY:
            raise FactorizeError(f"A query may have {_LONGEST_QUERY:,} characters. For a longer example, use {like}.")


def _answer(session: Session, request: FindRequest, report: Report) -> list[FoundFactor]:
    from factorize.questions.find.finder import Contrast, Finder, rank_factors

    session.folder.require("encode")
    examples, query = (request.like or [], request.unlike or []), (request.query or "").strip()
    contrast = Contrast(session.reader, session.any_coder().for_typed_text(), *examples) if any(examples) else None
    by_query = Finder.of(session, request.embedding_model).scores(query, report) if query else None
    return rank_factors(session.reader, by_query, contrast, request.n)


FIND = Question("find", FindRequest, _answer)
