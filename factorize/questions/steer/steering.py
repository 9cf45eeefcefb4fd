"""Changing one factor at one layer, and what that does to the model's prediction.

The change in activation, times the atom, is added to the true state. So the other factors and the unexplained
remainder stay as they were.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

import numpy as np

from factorize.corpus.framed import ROLE, Framed
from factorize.display import Displayed
from factorize.errors import FactorizeError, option, warn
from factorize.model.prompts import Prompt, Seen
from factorize.model.text_coder import TextCoder, token_at

if TYPE_CHECKING:
    from factorize.model.transformer import Transformer

_MOST_TOKENS = 4096  # of a prompt, unless the run's window is larger


@dataclass(frozen=True)
class SteeredToken:
    start: int
    end: int
    before: float  # the factor's activation
    after: float


@dataclass(frozen=True)
class Prediction:
    piece: str
    token_id: int
    before: float  # its probability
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

    effect: float  # the factor's mean activation on their tokens
    loss: float | None  # in nats a token; None if all were empty
    repeats: float | None  # the share of pairs of tokens that a continuation has had before
    example: str


@dataclass(frozen=True)
class SweepPoint:
    add: float
    factor: SweepScore
    random: SweepScore  # for random directions of the same length


class Steering(Displayed):
    """What a change to one factor does to the model's prediction, as `Run.steer` finds.

    >>> run.steer(7, "The king [MASK] the city.", add=5).divergence
    """

    _table = "predictions"

    factor: Annotated[int, "The factor's number."]
    label: Annotated[str | None, "The factor's name, if it has one."]
    layer: Annotated[int, "The layer."]
    text: Annotated[str, "The text."]
    target: Annotated[str, "What is predicted: the `masked` token or the `next` one."]
    tokens: Annotated[list[SteeredToken], "Each token's `start`, `end`, and the activation `before` and `after`."]
    predictions: Annotated[
        list[Prediction],
        "The likeliest tokens, each with `piece`, `token_id`, and the probability `before` and `after`.",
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
        "`effect`, the `loss`, the share of `repeats` and an `example`.",
    ] = field(default_factory=list)


def _fit(coder: TextCoder, window: Framed, target: int) -> tuple[Framed, int]:
    """Cut a prompt that is too long for the model to the tokens that are nearest the prediction."""
    most = max(coder.cutter.window, min(coder.model.max_window, _MOST_TOKENS))
    if len(window) > (room := most - len(window.ids) + len(window)):
        warn(f"The text has {len(window):,} tokens. The model sees only the {room:,} nearest the prediction.")
    first = max(0, min(target - room // 2, len(window) - room))
    return window[first : first + room], target - first


def _predictions(
    model: "Transformer", before: np.ndarray, after: np.ndarray, count: int
) -> tuple[list[Prediction], float]:
    from scipy.special import log_softmax

    logs = log_softmax(np.stack([before, after]).astype(np.float64), axis=1)
    chances = np.exp(logs)
    ids = np.unique(np.argsort(-logs, axis=1, kind="stable")[:, :count])
    ids = ids[np.argsort(-logs[1, ids], kind="stable")].tolist()
    predictions = [Prediction(model.tokenizer.piece(id), id, *chances[:, id].tolist()) for id in ids]
    return predictions, max(float(chances[0] @ (logs[0] - logs[1])), 0.0)


@dataclass(frozen=True)
class Change:
    """An activation becomes `scale * activation + add`, at the token at `position` or else at all."""

    factor: int
    layer: int
    scale: float
    add: float
    position: int | None


def steer(coder: TextCoder, prompt: Prompt, change: Change, label: str | None, count: int) -> Steering:
    from factorize.model.head import Head

    model, text, factor, layer = coder.model, prompt.text, change.factor, change.layer
    head = Head(model)
    ids, target = _fit(coder, *prompt.window(is_masked=not model.causal))
    table, chosen = ids.table[ids.kept, :ROLE], slice(None)
    if change.position is not None:
        if (token := token_at(text, table, change.position)) is None:
            raise FactorizeError("That word is not among the tokens that the model sees. Choose another one.")
        chosen = slice(token, token + 1)
    before = coder.dictionary.encode(model.states([ids], [layer])[0], layer)[:, [factor]].toarray()[:, 0]
    after = before.copy()
    after[chosen] = change.scale * before[chosen] + change.add
    if not coder.cutter.special_states:  # the dictionary is not made for them
        untouched = ids.special[ids.kept]
        before[untouched] = after[untouched] = 0
    if not (change.add or before[chosen].any()):
        cause = f"Factor {factor} does not fire there at layer {layer}"
        warn(f"{cause}, so scaling it changes nothing. {option('add')} puts it in.")
    shifts = np.outer(after - before, coder.dictionary.direction(factor, layer))
    plain, steered = (head.logits_shifted(ids, target, layer, shift) for shift in (np.zeros_like(shifts), shifts))
    # A norm whose sum of squares overflows gives zeros, so the logits may be finite and still mean nothing.
    if not np.isfinite(steered).all() or np.square(shifts, dtype=float).sum(axis=1).max() > np.finfo(np.float32).max:
        raise FactorizeError("So large a change makes the model's numbers overflow. Give a smaller one.")
    tokens = [SteeredToken(*row) for row in zip(*table[:, 1:].T.tolist(), before.tolist(), after.tolist(), strict=True)]
    predictions, divergence = _predictions(model, plain, steered, count)
    kind, largest = "next" if model.causal else "masked", float(np.abs(steered - plain).max())
    return Steering(factor, label, layer, text, kind, tokens, predictions, divergence, largest, Seen.of(model, ids))
