"""What `flag` gives."""

from dataclasses import dataclass, field
from typing import Annotated

from factorize.display import Displayed


@dataclass(frozen=True)
class FlaggedRow:
    row: int  # its position in the table, from 0
    score: float
    flagged: bool
    start: int | None  # the span of its text that counts most; None if the row is not flagged
    end: int | None
    message: int | None = None  # in a chat, the number of the message that the span is in, from 0


@dataclass(frozen=True)
class UsedFactor:
    factor: int
    layer: int
    threshold: float  # A factor's strength in a row is its largest activation there, divided by this.
    weight: float
    name: str = ""

    def __index__(self) -> int:
        return self.factor


class Flags(Displayed):
    """A score and a flag for each row of a table, as `Run.flag` gives them.

    >>> [row.row for row in run.flag("reviews.csv", factors=7).rows if row.flagged]
    """

    _table = "rows"

    table: Annotated[str, "The table's name."]
    about: Annotated[str, "What the detector looks for."]
    factors: Annotated[list[UsedFactor], "Its factors, each with `factor`, `layer`, `threshold`, `weight` and `name`."]
    phrases: Annotated[dict[str, float], "The phrases of a detector that was fitted to labels, with their weights."]
    cut: Annotated[float, "The score from which a row is flagged."]
    flagged: Annotated[int, "How many rows are flagged."]
    rows: Annotated[
        list[FlaggedRow],
        "Every row in order, with `row`, `score` and `flagged`. A flagged row's `start` and `end` mark the span that "
        "counts most; in a chat they count within its `message`.",
    ]
    examples: Annotated[list[str], "The spans of some flagged rows, drawn at random."]
    precision: Annotated[float | None, "With labels, the share of flagged rows that have the label."] = None
    recall: Annotated[float | None, "With labels, the share of the rows with the label that are flagged."] = None
    f1: Annotated[float | None, "Their harmonic mean. For a fitted detector, all three are from held-out rows."] = None
    f1_factors: Annotated[float | None, "The F1 of a detector that is fitted without phrases."] = None
    notes: Annotated[list[str], "What else a reader of the result should know."] = field(default_factory=list)
