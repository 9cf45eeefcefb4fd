"""What `attribute` finds, for one text and for a file of examples."""

from dataclasses import dataclass, field

from factorize.display import Displayed
from factorize.store.results import ResultKind


@dataclass(frozen=True)
class Part:
    """One factor's part in a prediction, at one token and one layer."""

    factor: int
    layer: int
    start: int
    end: int
    position: int  # of the token, among all that the model sees
    activation: float
    estimate: float
    effect: float | None = None  # of really removing or swapping it, if it is a leading one

    def __index__(self) -> int:
        return self.factor


@dataclass(frozen=True)
class Unexplained:
    """The part that no factor has, at one layer."""

    layer: int
    kind: str  # `remainder`, which the dictionary leaves out of the tokens' states; `special`; or `outliers`
    estimate: float
    effect: float


@dataclass(frozen=True)
class LayerSum:
    layer: int
    change: float  # of the output, from the baseline's states at this layer to the text's
    factors: float  # the sum of all their estimates
    unexplained: float
    points: int  # at which the gradient was taken


@dataclass(frozen=True)
class Node:
    """One factor at one token, over some neighbouring layers."""

    factor: int
    start: int
    end: int
    position: int
    name: str
    layers: list[int]
    estimates: list[float]  # at each of those
    effects: list[float]


@dataclass(frozen=True)
class Edge:
    """How much of one node's estimate at `target_layer` is lost when another is taken away at `source_layer`."""

    source: int  # a place in the list of nodes
    target: int
    source_layer: int
    target_layer: int
    weight: float


@dataclass(frozen=True)
class Attribution(Displayed):
    """The factors behind one prediction, as `Run.attribute` finds them.

    Attributes
    ----------
    text, instead : str, str or None
        The text, and the one that it is compared with. Without that, it is compared with nothing.
    kind, target, against : str, str, str or None
        What is predicted (the `next` token, the `masked` one or a `label`), and the answers that are followed.
    measure, output : str, float
        The number that is explained (`logit difference`, `log-probability` or `score`), and its value on the text.
    probability : float or None
        The model's probability of the target.
    factors : list
        Every factor's part at every token and layer, the largest first. Each has `factor`, `layer`, `start`, `end`,
        `position`, `activation`, `estimate`, and for the leading ones the `effect` of really taking it away.
    unexplained : list
        For each `layer`, the `estimate` and `effect` of each `kind`: the `remainder`, `special` tokens, `outliers`.
    layers : list
        For each `layer`, the `change` in output, and the sums `factors` and `unexplained`, which add up to it.
    nodes, edges : list
        The graph of the leading factors. A node is one factor at one token over neighbouring layers.

    Examples
    --------
    >>> found = run.attribute("The king [MASK] the city.", "left", against="saw")
    >>> [(part.factor, part.layer, part.estimate, part.effect) for part in found.factors[:3]]
    """

    _table, _html = "factors", "factorize.questions.attribute.views.one_text:attribution_html"

    text: str
    instead: str | None
    kind: str
    target: str
    against: str | None
    measure: str
    output: float
    probability: float | None
    factors: list[Part]
    unexplained: list[Unexplained]
    layers: list[LayerSum]
    nodes: list[Node]
    edges: list[Edge]


@dataclass(frozen=True)
class RankedFactor:
    factor: int
    layer: int
    name: str
    estimate: float  # its mean over the ranking examples, summed over the tokens
    share: float  # of the mean change in output there

    def __index__(self) -> int:
        return self.factor


@dataclass(frozen=True)
class CurvePoint:
    """The share of the effect that the first `k` carry, on the held-out examples."""

    k: int
    factors: float
    dimensions: float
    random: float
    interval: list[float]  # of `factors`, at 95%


@dataclass(frozen=True)
class LayerShare:
    layer: int
    share: float  # that its first 20 factors carry, on the ranking examples


@dataclass(frozen=True)
class Circuit(Displayed):
    """The factors behind a kind of prediction, as `Run.attribute_examples` finds them.

    Attributes
    ----------
    examples : str
        The name of the file.
    layer, layers : int, list
        The chosen layer; and for each `layer` tried, the `share` that 20 factors carry on the ranking examples.
    effect : float
        The mean change in output on the held-out examples, when all states are swapped or removed.
    factors : list
        The leading factors, each with `factor`, `layer`, `name`, `estimate` and `share`.
    curve : list
        For each `k`, the share of the effect that is carried by the first k `factors`, with its `interval`; by k
        `dimensions` that are chosen in the same way; and by k `random` factors.
    all_factors : float
        The share that all factors together carry. The rest is in what the dictionary leaves out, or in special tokens.
    ranking, held_out : int
        How many examples ranked the factors, and how many others gave the curve.
    left_out : dict
        How many examples were not used, by the cause.

    Examples
    --------
    >>> [(point.k, point.factors, point.dimensions) for point in run.attribute_examples("pairs.csv").curve]
    """

    _table = "factors"

    examples: str
    layer: int
    effect: float
    factors: list[RankedFactor]
    curve: list[CurvePoint]
    all_factors: float
    layers: list[LayerShare]
    ranking: int
    held_out: int
    left_out: dict[str, int] = field(default_factory=dict)


CIRCUITS = ResultKind("attributions", 1, Circuit, quotes="user")
