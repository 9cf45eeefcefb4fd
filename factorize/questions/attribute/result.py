"""What `attribute` finds, for one text and for a file of examples."""

from dataclasses import dataclass, field
from typing import Annotated

from factorize.display import Displayed
from factorize.model.prompts import Seen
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
    kind: str  # `word`, the word part; `remainder`, the rest of ordinary tokens' states; `special`; or `outliers`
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


class Attribution(Displayed):
    """The factors behind one prediction, as `Run.attribute` finds them.

    >>> found = run.attribute("The king [MASK] the city.", "left", against="saw")
    >>> [(part.factor, part.layer, part.estimate, part.effect) for part in found.factors[:3]]
    """

    _table, _html = "factors", "factorize.questions.attribute.views.one_text:attribution_html"

    text: Annotated[str, "The text. That of a pair has both, with the tokens that separate them."]
    instead: Annotated[str | None, "The text that it is compared with. Without one, it is compared with nothing."]
    seen: Annotated[
        Seen, "The model's whole input for the text: its `pieces`, its `ids`, and any `segments` of a pair."
    ]
    kind: Annotated[str, "What is predicted: the `next` token, the `masked` one or a `label`."]
    target: Annotated[str, "The answer that is explained."]
    against: Annotated[str | None, "Any answer that the target is compared against."]
    measure: Annotated[str, "The number that is explained: `logit difference`, `log-probability` or `score`."]
    output: Annotated[float, "That number's value on the text."]
    probability: Annotated[float | None, "The model's probability of the target."]
    factors: Annotated[
        list[Part],
        "Every factor's part at every token and layer, the largest first. Each has `factor`, `layer`, `start`, `end`, "
        "`position`, `activation`, `estimate`, and for the leading ones the `effect` of really taking it away.",
    ]
    unexplained: Annotated[
        list[Unexplained],
        "For each `layer`, the `estimate` and `effect` of each `kind`: `word`, `remainder`, `special` or `outliers`.",
    ]
    layers: Annotated[
        list[LayerSum],
        "For each `layer`, the `change` in output, and the sums `factors` and `unexplained`, which add up to it.",
    ]
    nodes: Annotated[list[Node], "The graph's leading factors. A node is one factor at one token over some layers."]
    edges: Annotated[list[Edge], "How much of one node's estimate is owed to another node."]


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


class Circuit(Displayed):
    """The factors behind a kind of prediction, as `Run.attribute_examples` finds them.

    >>> [(point.k, point.factors, point.dimensions) for point in run.attribute_examples("pairs.csv").curve]
    """

    _table = "factors"

    examples: Annotated[str, "The name of the file."]
    layer: Annotated[int, "The chosen layer."]
    effect: Annotated[float, "The mean change in output on the held-out examples, when all states are changed."]
    factors: Annotated[list[RankedFactor], "The leading ones, with `factor`, `layer`, `name`, `estimate` and `share`."]
    curve: Annotated[
        list[CurvePoint],
        "For each `k`, the share of the effect that is carried by the first k `factors`, with its `interval`; by k "
        "`dimensions` that are chosen in the same way; and by k `random` factors.",
    ]
    all_factors: Annotated[
        float, "The share that all factors carry. The rest is in the remainder, or in special tokens."
    ]
    layers: Annotated[list[LayerShare], "For each `layer` tried, the `share` of 20 factors on the ranking examples."]
    ranking: Annotated[int, "How many examples ranked the factors."]
    held_out: Annotated[int, "How many other examples gave the curve."]
    left_out: Annotated[dict[str, int], "How many examples were not used, by the cause."] = field(default_factory=dict)


CIRCUITS = ResultKind("attributions", 1, Circuit, quotes="user")
