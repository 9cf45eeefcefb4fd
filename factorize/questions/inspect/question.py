"""The request of `inspect`."""

from dataclasses import dataclass
from itertools import pairwise

from factorize.corpus.words import find_word
from factorize.display import DisplayedList
from factorize.errors import FactorizeError, warn
from factorize.model.cutting import Cutter
from factorize.progress import Report
from factorize.questions import fields
from factorize.questions.fields import AtWord
from factorize.questions.inspect.inspection import InspectedToken, inspect_texts, inspect_word
from factorize.questions.question import Question, Route
from factorize.session import Session


@dataclass(frozen=True, kw_only=True)
class InspectRequest(AtWord):
    """Show any text as sums of factors, token by token and layer by layer."""

    texts: list[str] | None = fields.texts(
        None, "The text, or several. The uses of `word` in several texts are compared.", is_argument=True
    )
    text: str | None = fields.text(None, "One text, in place of `texts`.", flag=None)
    layer: list[int] | None = fields.layers()
    n: int | None = fields.n(None, "How many factors to show for a token. JSON has all.", is_served=False)


def _warn_if_cut(cutter: Cutter, texts: list[str]) -> None:
    """Warn if one of the texts is too long for the model to see whole."""
    if later := [window for (before, _), (row, window) in pairwise(cutter.texts(texts)) if row == before]:
        starts = ", ".join(f"“{window.text[:20]}…”" for window in later[:3])
        warn(
            f"The text is longer than this run's window of {cutter.window} tokens, so it is cut into parts, and "
            f"a token sees only its own. There are {len(later)} more, which begin {starts}."
        )


def _answer(session: Session, request: InspectRequest, _: Report) -> list[InspectedToken]:
    if request.texts is not None and request.text is not None:
        raise FactorizeError("Give either `text` or `texts`, not both.")
    if not (texts := request.texts if request.text is None else [request.text]):
        raise FactorizeError("Give at least one text.")
    layers, labels, word = session.layers(request.layer), session.reader.labels.read(), request.word
    if word is None:
        found = inspect_texts(coder := session.coder(), texts, layers, labels)
    else:
        positions = [find_word(text, word, request.occurrence) for text in texts]
        found = inspect_word(coder := session.coder(), texts, positions, layers, labels)
    _warn_if_cut(coder.cutter, texts)
    return DisplayedList(found)


INSPECT = Question("inspect", InspectRequest, _answer, Route(page_size=2000))
