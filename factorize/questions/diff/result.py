"""What `diff` finds: how a dictionary fits two models, and which factors differ between them."""

from dataclasses import dataclass, field
from typing import Annotated

from factorize.display import Displayed
from factorize.store.results import ResultKind


@dataclass(frozen=True)
class LayerFit:
    layer: int
    fvu: float | None
    other_fvu: float | None
    l0: float | None
    other_l0: float | None
    is_reliable: bool  # whether the dictionary fits the other model well enough to tell what has changed
    changed: int  # factors
    typical_change: float  # the median factor's, which is not zero if the states have grown or shrunk as a whole


@dataclass(frozen=True)
class ChangedContext:
    """A token on which a factor differs most. The text is the part of its window round it."""

    text: str
    start: int
    end: int
    activation: float
    other_activation: float


@dataclass(frozen=True)
class ChangedFactor:
    factor: int
    layer: int
    kind: str  # `grew`, `shrank`, or `moved` to other tokens
    change: float  # in its mean activation, as a share of the mean of the two: from -2, for gone, to 2, for new
    interval: list[float]
    correlation: float  # between its activations in the two models, token by token
    correlation_interval: list[float]
    mean: float
    other_mean: float
    is_reliable: bool  # that of its layer
    name: str = ""
    contexts: list[ChangedContext] = field(default_factory=list)

    def __index__(self) -> int:
        return self.factor


class ModelDifference(Displayed):
    """How the factors differ between a run's model and a relative of it, as `Run.diff` finds.

    >>> run.diff((model, tokenizer), max_tokens=1000).layers
    """

    _table = "factors"

    model: Annotated[str, "The run's model."]
    other_model: Annotated[str, "The model that it is compared with."]
    corpus: Annotated[str, "The text that both have read."]
    tokens: Annotated[int, "The size of that text."]
    layers: Annotated[
        list[LayerFit],
        "For each `layer`: the fit `fvu` and `other_fvu`, the non-zeros `l0` and `other_l0`, whether the dictionary "
        "`is_reliable` for the other model there, how many factors have `changed`, and the `typical_change` of one.",
    ]
    factors: Annotated[
        list[ChangedFactor],
        "Each factor that has changed at a layer, with `factor`, `layer`, `kind`, `change` and its `interval`, "
        "`correlation` and its `correlation_interval`, `mean`, `other_mean`, `is_reliable` and `name`. Those of "
        "reliable layers come first, and then the largest changes in activation. The leading ones have `contexts`.",
    ]


DIFFERENCES = ResultKind("differences", 1, ModelDifference, quotes="user")
