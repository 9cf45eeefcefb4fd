"""What `Run.apply_rule` returns."""

from dataclasses import dataclass

from factorize.display import Displayed


@dataclass(frozen=True)
class RuleMatch(Displayed):
    """A token of a new text of which a factor's rule is true. `Run.apply_rule` returns a list of these.

    Attributes
    ----------
    row : int
        The text's position among those that were given.
    start, end, piece : int, int, str
        The token's span in that text, in code points, and the text of that span.

    Examples
    --------
    >>> best = max(run.describe(), key=lambda factor: factor.description.score)
    >>> [(match.start, match.end) for match in run.apply_rule(best, "The king left the city.")]
    """

    row: int
    start: int
    end: int
    piece: str
