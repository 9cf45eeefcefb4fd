"""What `relate` finds, and how a run keeps it."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np

from factorize.display import Displayed
from factorize.docstrings import documented
from factorize.factors.descriptions import Description, description_of
from factorize.store.reader import Reader
from factorize.store.results import ResultKind
from factorize.store.text import Source

MOST_CONTROLS = 20
YES_NO, CLASSES, NUMBER = "yes/no", "classes", "number"  # the kinds of a column
DATE = "date"  # the unit of a column of dates, whose values are days since 1970


def number_text(value: float, unit: str | None) -> str:
    """Return a value of a column of numbers as its reader would write it."""
    return str(np.datetime64(int(value // 1), "D")) if unit == DATE else f"{value:.6g}"


@dataclass(frozen=True)
class Mark:
    """A token on which a factor fires."""

    start: int
    end: int
    activation: float


@dataclass(frozen=True)
class Example:
    """A row in which a factor is present. A long text is cut to the part round the factor's strongest token."""

    text: str
    marks: list[Mark]
    outcome: str
    is_counter: bool  # whether its outcome goes against the finding
    source: Source


class Finding(Displayed):
    """One factor that goes with the outcome. It can be used wherever the factor's number can.

    >>> [(finding.words, finding.effect) for finding in run.relate("reviews.csv", "stars").findings]
    """

    factor: Annotated[int, "The factor's number."]
    layer: Annotated[int, "The layer at which it was read."]
    outcome: Annotated[str | None, "The class that the effect is about. It is None if the target is a number."]
    effect: Annotated[
        float,
        "How much higher the outcome is in rows where the factor is present, with the controls and the other chosen "
        "factors held fixed. It is in the target's units, or is a difference of shares of the class.",
    ]
    interval: Annotated[list[float], "The effect's own 95% interval."]
    p: Annotated[float, "The effect's p-value, corrected for all the chosen factors."]
    threshold: Annotated[float, "The factor is present in a row if a token's activation is at least this."]
    share: Annotated[float, "The share of rows in which it is present."]
    mean_with: Annotated[float, "The plain mean of the outcome where the factor is present."]
    mean_without: Annotated[float, "The plain mean of the outcome where it is not."]
    words: Annotated[list[str], "The words of this table on which it fires most."]
    examples: Annotated[list[Example], "Rows that have it, with `text`, `marks`, `outcome`, `is_counter` and `source`."]
    label: Annotated[str | None, "The factor's name in the run."] = None
    description: Annotated[Description | None, "The factor's description in the run."] = None

    def __index__(self) -> int:
        return self.factor


class Relation(Displayed):
    """Which factors go with a column of a table, as `Run.relate` finds them.

    >>> found = run.relate("reviews.csv", "stars")
    >>> found.score, found.score_words
    """

    _html = "factorize.questions.relate.views:relation_html"

    table: Annotated[str, "The table's name."]
    target: Annotated[str, "The column that is explained."]
    kind: Annotated[str, "The target's kind: `yes/no`, `classes` or `number`."]
    metric: Annotated[str, "`auc`, `macro_auc` or `r2`. Every score is from rows that took no part in any choice."]
    score: Annotated[float, "How well the factors predict the outcome."]
    score_words: Annotated[float, "How well as many words predict it."]
    score_state: Annotated[float, "How well the layer's whole mean state predicts it."]
    score_controls: Annotated[float, "How well the controls alone predict it."]
    score_shuffled: Annotated[float, "The score of factors that are chosen after the outcome is shuffled."]
    words_do_as_well: Annotated[bool, "Whether the factors fail to beat the words clearly."]
    findings: Annotated[list[Finding], "The factors whose corrected p-value is under 0.05, the clearest first."]
    unconfirmed: Annotated[list[Finding], "The other chosen factors that could be tested."]
    layer: Annotated[int, "The layer that was chosen."]
    layers_tried: Annotated[list[int], "The layers that it was chosen from."]
    factors: Annotated[list[int], "The chosen factors."]
    words: Annotated[list[str], "The words that were chosen in the same way."]
    classes: Annotated[list[str], "The target's classes. For `yes/no`, the second is yes."]
    controls: Annotated[list[str], "What was held fixed, `length` first."]
    group: Annotated[str | None, "The column that kept rows together."]
    seed: Annotated[int, "The seed of the split."]
    rows: Annotated[int, "How many rows were used."]
    choosing: Annotated[int, "How many distinct rows chose the factors."]
    testing: Annotated[int, "How many distinct rows tested them."]
    left_out: Annotated[dict[str, int], "How many rows were not used, by the cause."] = field(default_factory=dict)
    notes: Annotated[list[str], "What else a reader of the result should know."] = field(default_factory=list)
    unit: Annotated[str | None, "The unit in the target's cells. For `date`, values are days since 1970."] = None
    blocks: Annotated[
        int, "The number of blocks of time, or of neighbouring rows, within which rows were compared."
    ] = 0

    @documented(
        "A row for each finding, with the columns of the CSV that `Run.relate` writes.",
        'run.relate("reviews.csv", "stars").to_pandas()[["factor", "effect", "low", "high"]]',
    )
    def to_pandas(self) -> Any:
        """Convert the findings to a table."""
        import pandas

        return pandas.DataFrame([as_row(finding) for finding in self.findings], columns=ROW)


ROW = [
    *("factor", "layer", "outcome", "effect", "low", "high", "p", "share", "mean_with", "mean_without", "threshold"),
    *("words", "label", "description", "example", "counter_example"),
]


def bracketed(example: Example) -> str:
    """Return an example's text with square brackets round the tokens that fire."""
    parts, done = [], 0
    for mark in example.marks:
        parts += [example.text[done : mark.start], "[", example.text[mark.start : mark.end], "]"]
        done = mark.end
    return "".join([*parts, example.text[done:]])


def as_row(finding: Finding) -> dict[str, Any]:
    def first(is_counter: bool) -> str | None:
        return next((bracketed(example) for example in finding.examples if example.is_counter == is_counter), None)

    cells = {**vars(finding), **dict(zip(("low", "high"), finding.interval, strict=True))}
    cells |= {"words": " ".join(finding.words), "description": finding.description and finding.description.text}
    cells |= {"example": first(False), "counter_example": first(True)}
    return {name: cells[name] for name in ROW}


FINDINGS = ResultKind("findings", 1, Relation, quotes="user")


def with_names(found: Relation, reader: Reader) -> Relation:
    labels = reader.labels.read()

    def named(finding: Finding) -> Finding:
        return replace(finding, label=labels.get(finding.factor), description=description_of(reader, finding.factor))

    return replace(found, findings=[*map(named, found.findings)], unconfirmed=[*map(named, found.unconfirmed)])
