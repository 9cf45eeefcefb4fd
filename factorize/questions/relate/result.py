"""What `relate` finds, and how a run keeps it."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from factorize.display import Displayed
from factorize.docstrings import documented
from factorize.factors.descriptions import Description, description_of
from factorize.store.reader import Reader
from factorize.store.results import ResultKind
from factorize.store.text import Source

MOST_CONTROLS = 20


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


@dataclass(frozen=True)
class Effect:
    size: float
    interval: list[float]
    p: float  # corrected for all the factors that were chosen


@dataclass(frozen=True)
class Verified:
    """A finding's name as a claim, which a model has judged in the testing rows that share most words with it."""

    by: str
    claim: str
    rows: int  # how many rows were judged
    marked: int  # of how many of those the claim is true
    agreement: float  # the share of the marked rows that have the factor
    effect: Effect | None  # of the claim, with the controls held fixed; None if too few rows have it, or lack it


class Finding(Displayed):
    """One factor that goes with the outcome. It can be used wherever the factor's number can.

    >>> [(finding.name, finding.effect) for finding in run.relate("reviews.csv", "stars").findings]
    """

    factor: Annotated[int, "The factor's number."]
    layer: Annotated[int, "The layer at which it was read."]
    outcome: Annotated[str | None, "The class that the effect is about. It is None if the target is a number."]
    effect: Annotated[
        float,
        "How much higher the outcome is in rows where the factor is present, with the controls and the other chosen "
        "factors held fixed. For a specific finding, those leave out the general ones. It is in the target's units, "
        "or is a difference of shares of the class.",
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
    name: Annotated[str, "Its label; or else the name that holds up on this table; or else its words."] = ""
    naming: Annotated[Description | None, "The name that was made for this table, with its score and control."] = None
    merged: Annotated[list[int], "Other factors that say the same. A row with any of them has the finding."] = field(
        default_factory=list
    )
    is_general: Annotated[bool, "Whether it only restates the outcome, as `the worst` does for a bad review."] = False
    beside_general: Annotated[
        Effect | None, "A specific finding's `size`, `interval` and `p` with the general ones held fixed too."
    ] = None
    verified: Annotated[
        Verified | None, "With `verify`: the `claim`, its `share` of the rows, its `agreement` and its `effect`."
    ] = None

    def __index__(self) -> int:
        return self.factor


class Relation(Displayed):
    """Which factors go with a column of a table, as `Run.relate` finds them.

    >>> found = run.relate("reviews.csv", "stars")
    >>> found.score, found.score_tfidf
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
    words_do_as_well: Annotated[bool, "Whether the factors fail to beat as many words clearly."]
    findings: Annotated[
        list[Finding],
        "Those whose corrected p-value is under 0.05: the specific ones, the clearest first, and then any general.",
    ]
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
    score_tfidf: Annotated[float | None, "How well TF-IDF on all words predicts the outcome."] = None
    within: Annotated[list[str], "The conditions that chose a part of the table."] = field(default_factory=list)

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
    *("name", "is_general", "effect_beside_general", "effect_verified"),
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
    cells["effect_beside_general"] = finding.beside_general and finding.beside_general.size
    cells["effect_verified"] = finding.verified and finding.verified.effect and finding.verified.effect.size
    return {name: cells[name] for name in ROW}


FINDINGS = ResultKind("findings", 1, Relation, quotes="user")


def with_names(found: Relation, reader: Reader) -> Relation:
    labels = reader.labels.read()

    def named(finding: Finding) -> Finding:
        label, own = labels.get(finding.factor), finding.naming and finding.naming.text
        # The words of a token's factor are where it fires. Those of a sentence's would be a name that has failed.
        fallback = (
            " ".join(finding.words) * (reader.folder.unit == "token") or f"factor {finding.factor} (no name fits)"
        )
        return replace(
            finding, label=label, description=description_of(reader, finding.factor), name=label or own or fallback
        )

    return replace(found, findings=[*map(named, found.findings)], unconfirmed=[*map(named, found.unconfirmed)])
