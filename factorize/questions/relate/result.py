"""What `relate` finds, and how a run keeps it."""

from dataclasses import dataclass, field, replace
from typing import Any

from factorize.display import Displayed
from factorize.factors.descriptions import Description, description_of
from factorize.store.reader import Reader
from factorize.store.results import ResultKind
from factorize.store.text import Source

MOST_CONTROLS = 20
YES_NO, CLASSES, NUMBER = "yes/no", "classes", "number"  # the kinds of a column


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
class Finding(Displayed):
    """One factor that goes with the outcome. It can be used wherever the factor's number can.

    Attributes
    ----------
    factor, layer : int
        The factor, and the layer at which it was read.
    outcome : str or None
        The class that the effect is about. It is None if the target is a number.
    effect : float
        How much higher the outcome is in rows where the factor is present, with the controls and the other chosen
        factors held fixed. It is in the target's units, or is a difference of shares of the class.
    interval, p : list of float, float
        The effect's own 95% interval; and its p-value, corrected for all the chosen factors.
    threshold, share : float
        The factor is present in a row if a token's activation is at least `threshold`, as it is in this share of rows.
    mean_with, mean_without : float
        The plain mean of the outcome where the factor is present, and where it is not.
    words : list of str
        The words of this table on which it fires most.
    label, description : str or None, Description or None
        Its name and its description in the run.
    examples : list
        Rows in which it is present, each with `text`, `marks`, `outcome`, `is_counter` and `source`.

    Examples
    --------
    >>> [(finding.words, finding.effect) for finding in run.relate("reviews.csv", "stars").findings]
    """

    factor: int
    layer: int
    outcome: str | None
    effect: float
    interval: list[float]
    p: float
    threshold: float
    share: float
    mean_with: float
    mean_without: float
    words: list[str]
    examples: list[Example]
    label: str | None = None
    description: Description | None = None

    def __index__(self) -> int:
        return self.factor


@dataclass(frozen=True)
class Relation(Displayed):
    """Which factors go with a column of a table, as `Run.relate` finds them.

    Attributes
    ----------
    table, target, kind, classes : str, str, str, list of str
        What was asked. `kind` is `yes/no`, `classes` or `number`. For `yes/no`, the second class is "yes".
    controls, group, seed : list of str, str or None, int
        What was held fixed, `length` first; the column that kept rows together; and the seed of the split.
    layer, layers_tried : int, list of int
        The layer that was chosen, and those that it was chosen from.
    factors, words : list of int, list of str
        The chosen factors, and the words that were chosen in the same way.
    metric : str
        `auc`, `macro_auc` or `r2`. Every score is from rows that took no part in any choice.
    score, score_words, score_state : float
        How well the outcome is predicted by the factors, by the words, and by the layer's whole mean state.
    score_controls, score_shuffled : float
        The same for the controls alone, and for factors that are chosen after the outcome is shuffled.
    words_do_as_well : bool
        Whether the factors fail to beat the words clearly.
    findings : list of Finding
        The factors whose corrected p-value is under 0.05, the clearest first.
    unconfirmed : list of Finding
        The other chosen factors that could be tested.
    rows, choosing, testing : int
        How many rows were used; and how many distinct ones chose the factors, and tested them.
    left_out : dict
        How many rows were not used, by the cause.
    notes : list of str
        What else a reader of the result should know.

    Examples
    --------
    >>> found = run.relate("reviews.csv", "stars")
    >>> found.score, found.score_words
    """

    _html = "factorize.questions.relate.views:relation_html"

    table: str
    target: str
    kind: str
    metric: str
    score: float
    score_words: float
    score_state: float
    score_controls: float
    score_shuffled: float
    words_do_as_well: bool
    findings: list[Finding]
    unconfirmed: list[Finding]
    layer: int
    layers_tried: list[int]
    factors: list[int]
    words: list[str]
    classes: list[str]
    controls: list[str]
    group: str | None
    seed: int
    rows: int
    choosing: int
    testing: int
    left_out: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def to_pandas(self) -> Any:
        """Convert the findings to a table.

        Returns
        -------
        pandas.DataFrame
            A row for each finding, with the columns of the CSV that `Run.relate` writes.

        Examples
        --------
        >>> run.relate("reviews.csv", "stars").to_pandas()[["factor", "effect", "low", "high"]]
        """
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
