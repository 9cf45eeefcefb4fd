"""What `attribute` finds, for one text and for a file of examples."""

from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Annotated, Any

from factorize.display import Displayed, DisplayedList
from factorize.factors.factor import name_with_effect, with_present_names
from factorize.model.prompts import Seen
from factorize.store.reader import Reader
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
    estimated_effect: float | None = None  # from the gradient near the text, for every part

    def __index__(self) -> int:
        return self.factor


@dataclass(frozen=True)
class Unexplained:
    """The part that no factor has, at one layer."""

    layer: int
    kind: str  # `word`; `remainder`, the rest of ordinary tokens' states; `special`; `outliers`; `alignment`; `mean`
    estimate: float
    effect: float
    writers: dict[str, float] = field(default_factory=dict)  # the components that wrote most of a remainder's estimate


@dataclass(frozen=True)
class LayerSum:
    layer: int
    change: float  # of the output, from the baseline's states at this layer to the text's
    factors: float  # the sum of all their estimates
    unexplained: float
    points: int  # at which the gradient was taken
    adds_up: bool = True  # whether the two sums give the change, within 5%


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
    head: str | None = None  # the one that carries it, if it is between two tokens


@dataclass(frozen=True)
class Carried:
    """A factor that a component reads or writes, with its part of that component's estimate."""

    factor: int
    name: str
    layer: int
    position: int
    change: float  # its activation in the text, less that in the baseline
    estimate: float


@dataclass(frozen=True)
class Component:
    """An attention head or an MLP, at all tokens. Only one in the graph has the fields after `effect`."""

    layer: int  # the layer that its block writes, so the first block's is 1
    head: int | None  # from 1
    name: str  # from 0, as papers write it: L9H6, or MLP9
    position: int  # of the token at which it matters most
    estimate: float
    effect: float | None = None  # of really swapping it, if it is a leading one
    source: int | None = None  # the position from which a head brings most to that token
    attention: float | None = None  # the head's weight on that position
    reads: list[Carried] = field(default_factory=list)
    writes: list[Carried] = field(default_factory=list)


@dataclass(frozen=True)
class Group:
    """Components that do one job: they are of one kind and sign, and work at the same tokens."""

    kind: str  # `heads` or `mlps`; `token` for an input; or `output`
    names: list[str]
    position: int
    source: int | None
    effect: float  # of really swapping them all


@dataclass(frozen=True)
class Link:
    """How much of the output is owed to one group's reading directly what another wrote."""

    source: int  # a place in the list of groups
    target: int
    weight: float


@dataclass(frozen=True)
class SharedFactor:
    """A factor that both texts have, with its part in the cosine of their embeddings."""

    factor: int
    name: str
    layer: int
    estimate: float
    effect: float  # the fall of the cosine when the factor is removed from both texts
    spans: list[tuple[int, int]]  # in `text`
    pair_spans: list[tuple[int, int]]  # in `pair`


class Attribution(Displayed):
    """The factors behind one prediction, as `Run.attribute` finds them.

    >>> found = run.attribute("The king [MASK] the city.", "left", against="saw")
    >>> [(part.factor, part.layer, part.estimate, part.effect) for part in found.factors[:3]]
    """

    _table, _html = "factors", "factorize.questions.attribute.views.one_text:attribution_html"

    text: Annotated[str, "The text. A classified pair has both texts here, with the tokens that separate them."]
    instead: Annotated[str | None, "The text that it is compared with. Without one, it is compared with nothing."]
    seen: Annotated[
        Seen, "The model's whole input for the text: its `pieces`, its `ids`, and any `segments` of a pair."
    ]
    kind: Annotated[str, "What is predicted: the `next` token, the `masked` one, a `label`, a `tag` or an `embedding`."]
    target: Annotated[str, "The answer that is explained."]
    against: Annotated[str | None, "Any answer that the target is compared against."]
    measure: Annotated[
        str,
        "The number that is explained: `logit difference`, `log-probability`, `log-probability difference`, `score`, "
        "`cosine`, or your own `output`.",
    ]
    output: Annotated[float, "That number's value on the text."]
    probability: Annotated[float | None, "The model's probability of the target."]
    factors: Annotated[
        list[Part],
        "Every factor's part at every token and layer. Each has `factor`, `layer`, `start`, `end`, `position`, "
        "`activation`, its `estimate` of the whole change, and the `estimated_effect` of taking it alone away. The "
        "leading ones come first, by the `effect` of really doing that.",
    ]
    unexplained: Annotated[
        list[Unexplained],
        "For each `layer`, the `estimate` and `effect` of each `kind`, such as `word` and `remainder`. A remainder "
        "also has the `writers` that wrote most of it.",
    ]
    layers: Annotated[
        list[LayerSum],
        "For each `layer`, the `change` in output, the sums `factors` and `unexplained`, and whether it all `adds_up`.",
    ]
    nodes: Annotated[list[Node], "The graph's leading factors. A node is one factor at one token over some layers."]
    edges: Annotated[list[Edge], "How much of one node's estimate is owed to another, and through which `head`."]
    tokens: Annotated[list[str], "A name for each `position`. A repeated token is numbered, as in `John (2)`."] = field(
        default_factory=list
    )
    heads: Annotated[
        list[Component],
        "Every attention head, with `layer` and `head` from 1, its `name` from 0, and its `estimate`. The leading ones "
        "come first, by their `effect`. One in the graph also has its `source` token, and the factors that it `reads` "
        "and `writes`.",
    ] = field(default_factory=list)
    mlps: Annotated[list[Component], "Every feed-forward block, in the same way."] = field(default_factory=list)
    groups: Annotated[list[Group], "The graph's heads and MLPs, grouped by their job."] = field(default_factory=list)
    links: Annotated[list[Link], "What each group takes directly from another."] = field(default_factory=list)
    faithfulness: Annotated[
        float | None,
        "The share of the change in output that is kept when all heads and MLPs outside the graph are swapped.",
    ] = None
    faithfulness_random: Annotated[float | None, "The same for as many random heads and MLPs: a mean of 8 draws."] = (
        None
    )
    pair: Annotated[str | None, "For a cosine, the second text."] = None
    shared: Annotated[
        list[SharedFactor], "For a cosine, the factors that both texts have, with `spans` and `pair_spans`."
    ] = field(default_factory=list)
    notes: Annotated[list[str], "The warnings that the answer came with."] = field(default_factory=list)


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
GRAPHS = ResultKind("graphs", 1, Attribution, quotes="user")


def with_names(found: Attribution | Circuit, reader: Reader) -> Attribution | Circuit:
    """Give an answer's factors the names that they have now, since one may have got a label."""
    if isinstance(found, Circuit):
        return with_present_names(found, reader)
    name = cache(partial(name_with_effect, reader))

    def named(parts: list[Any]) -> list[Any]:
        return DisplayedList(replace(own, name=name(own.factor)) for own in parts)

    heads, mlps = (
        DisplayedList(replace(own, reads=named(own.reads), writes=named(own.writes)) for own in components)
        for components in (found.heads, found.mlps)
    )
    lists = {"factors": DisplayedList(found.factors), "nodes": named(found.nodes), "shared": named(found.shared)}
    return replace(found, heads=heads, mlps=mlps, **lists)  # type: ignore[arg-type]
