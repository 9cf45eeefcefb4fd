"""What `steer` finds: for one text, for an erasure, and for a behaviour over many prompts."""

from dataclasses import dataclass, field
from typing import Annotated

from factorize.display import Displayed
from factorize.model.prompts import Seen


@dataclass(frozen=True)
class ErasedFactor:
    factor: int
    name: str
    layer: int  # at which its presence marks the concept's tokens
    tokens: int  # how many those are, in the corpus's sample
    stands_in: bool  # whether it was added, because it is present only on or beside the tokens of those given

    def __index__(self) -> int:
        return self.factor


@dataclass(frozen=True)
class Accuracy:
    group: str
    rows: int
    before: float
    after: float
    random: float  # after erasing as many random factors


class Erasure(Displayed):
    """A concept that is taken out of a model at every layer, as `Run.erase` finds it.

    >>> run.erase([7]).remaining
    """

    _table = "accuracy"

    factors: Annotated[list[ErasedFactor], "The given factors, and any that `stands_in` for them."]
    remaining: Annotated[
        float, "The share of their activation on the concept's tokens that is left in the edited model."
    ]
    loss: Annotated[
        list[float] | None, "For a language model, its loss on some of the corpus before and after, in nats a token."
    ] = None
    accuracy: Annotated[
        list[Accuracy],
        "For each `group` of a table's `rows`, the accuracy `before`, `after`, and after a `random` erasure.",
    ] = field(default_factory=list)
    saved: Annotated[str | None, "The folder that the edited model was written to."] = None


@dataclass(frozen=True)
class SteeredToken:
    start: int
    end: int
    before: float  # the sum of the factors' activations
    after: float


@dataclass(frozen=True)
class Prediction:
    piece: str
    token_id: int
    before: float  # its probability, or a score where the model gives none
    after: float


@dataclass(frozen=True)
class Generation:
    """Two continuations of a text, drawn with the same random numbers."""

    plain: str
    steered: str
    plain_ids: list[int]
    steered_ids: list[int]
    temperature: float
    seed: int


@dataclass(frozen=True)
class SweepScore:
    """Some steered continuations, as the unchanged model reads them."""

    effect: float  # the factors' mean activation on their tokens, where a text that is not fluent counts as zero
    loss: float | None  # in nats a token; None if all were empty
    repeats: float | None  # the share of pairs of tokens that a continuation has had before
    example: str
    fluent: float  # the share of them that are fluent


@dataclass(frozen=True)
class SweepPoint:
    add: float
    factor: SweepScore
    random: SweepScore  # for random directions of the same length


class Steering(Displayed):
    """What a change to some factors does to the model's prediction, as `Run.steer` finds.

    >>> run.steer(7, "The king [MASK] the city.", add=5).divergence
    """

    _table = "predictions"

    factor: Annotated[int, "The first factor's number."]
    label: Annotated[str | None, "That factor's name, if it has one."]
    layer: Annotated[int, "The layer."]
    text: Annotated[str, "The text."]
    target: Annotated[str, "What is predicted: the `masked` token, the `next` one, a `label`, a `tag` or a `score`."]
    tokens: Annotated[list[SteeredToken], "Each token's `start`, `end`, and the activation `before` and `after`."]
    predictions: Annotated[
        list[Prediction],
        "The likeliest tokens or labels, each with `piece`, `token_id`, and the probability `before` and `after`.",
    ]
    divergence: Annotated[float, "KL(before || after) over the vocabulary, in nats."]
    logit_change: Annotated[float, "The largest change of any logit."]
    seen: Annotated[Seen, "The model's whole input: its `pieces`, its `ids`, and any `segments` of a pair."]
    generation: Annotated[
        Generation | None,
        "Any continuations, `plain` and `steered`, with `plain_ids`, `steered_ids`, the `temperature` and the `seed`.",
    ] = None
    sweep: Annotated[
        list[SweepPoint],
        "If strengths were swept: for each `add`, a score of the `factor` and of `random` directions. A score has the "
        "`effect`, the `loss`, the shares `repeats` and `fluent`, and an `example`.",
    ] = field(default_factory=list)
    factors: Annotated[list[int], "All the factors that were changed."] = field(default_factory=list)
    erasure: Annotated[Erasure | None, "With `erase`, what was taken out."] = None


@dataclass(frozen=True)
class Method:
    """One way to bring a behaviour about, with its shares of the held-out prompts."""

    method: str  # `none`, `factors`, `difference of means` or `instruction`
    success: float  # The text has the behaviour, and is fluent.
    interval: list[float]  # of `success`, at 95%
    found: float  # The text has the behaviour.
    fluent: float
    loss: float | None
    texts: list[str]  # one for each prompt
    example: str
    layer: int | None = None
    strength: float | None = None  # the length of what is added, as a share of a typical state's


class Behaviour(Displayed):
    """How often steering brings a behaviour about in fluent text, as `Run.steer_examples` finds.

    >>> found = factorize.open_run("runs/gpt2").steer_examples("prompts.txt", pattern="river", generate=8)
    >>> [(own.method, own.success) for own in found.methods]
    """

    _table = "methods"

    behaviour: Annotated[str, "The pattern, or what the detector is about."]
    factors: Annotated[list[int], "The factors that were given, or else chosen."]
    names: Annotated[list[str], "Their names."]
    layer: Annotated[int, "The layer at which they are added."]
    add: Annotated[float, "The activation that is added to each."]
    methods: Annotated[
        list[Method],
        "For each `method`: the share of `success` with its `interval`, the shares `found` and `fluent`, the `loss`, "
        "and the `texts`.",
    ]
    prompts: Annotated[list[str], "The held-out prompts."]
    tuning: Annotated[int, "How many other prompts chose the factors, the layers and the strengths."]
