"""The result of `find`."""

from dataclasses import dataclass

from factorize.factors.factor import Factor


@dataclass(frozen=True)
class Span:
    """The token of an example text on which a factor fires most, at the factor's peak layer."""

    text: str
    start: int
    end: int
    activation: float


class FoundFactor(Factor):
    """A factor that `Run.find` has found."""

    _html = "factorize.questions.find.views:found_html"

    score: float  # higher is better; it compares the factors of one search
    spans: list[Span]  # one for each `like` text in which it fires
