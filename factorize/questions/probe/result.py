"""The result of `probe`."""

from dataclasses import dataclass

from factorize.display import Displayed
from factorize.questions.probe.scores import Score


@dataclass(frozen=True)
class DimensionScore(Score):
    dimension: int | None  # None if all are constant
    threshold: float | None
    sign: int | None  # 1 if it answers yes above the threshold, and -1 if below


@dataclass(frozen=True)
class LayerProbe(Score):
    """A label's scores at one layer. Its own are those of the factor, which answers yes above the threshold."""

    layer: int
    factor: int | None  # None if none fires on the label's examples
    threshold: float | None
    train_f1: float
    dimension: DimensionScore
    logistic: Score


@dataclass(frozen=True)
class Probe(Displayed):
    """How well one factor predicts one label against all others. `Run.probe` returns a list of these.

    A score has `precision`, `recall` and `f1`, each with its `_interval`, and `accuracy`.

    Attributes
    ----------
    label : str
        The label.
    train, test, train_positives, test_positives : int
        The examples that chose the factor and those that scored it, and how many of each have the label.
    best_layer : int
        The layer that did best on the `train` examples.
    majority, always : score
        The scores of the answer that is right for most `train` examples, and of always answering yes.
    layers : list
        For each `layer`: its `factor`, `threshold`, `train_f1` and score; and the scores of one `dimension` and of a
        `logistic` probe.

    Examples
    --------
    >>> run.probe("senses.csv", "verb")[0].to_pandas()
    """

    label: str
    train: int
    test: int
    train_positives: int
    test_positives: int
    best_layer: int
    majority: Score
    always: Score
    layers: list[LayerProbe]
