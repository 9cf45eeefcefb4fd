"""Changing one factor at one layer, and what that does to the model's prediction.

The change in activation, times the atom, is added to the true state. So the other factors and the unexplained
remainder stay as they were.
"""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from factorize.analysis.text_coder import TextCoder, token_at
from factorize.display import Displayed
from factorize.errors import FactorizeError, warn
from factorize.model.cutting import Cutter

if TYPE_CHECKING:
    from factorize.model.transformer import Transformer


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
class Steering(Displayed):
    """What a change to one factor does to the model's prediction, as `Run.steer` finds.

    Attributes
    ----------
    factor, label : int, str or None
        The factor's number and its name.
    layer, text : int, str
        The layer and the text.
    target : str
        What is predicted: the `masked` token or the `next` one.
    tokens : list
        The tokens that the model saw, each with `start`, `end`, and the activation `before` and `after`.
    predictions : list
        The likeliest tokens, each with `piece`, `token_id`, and the probability `before` and `after`.
    divergence, logit_change : float
        KL(before || after) over the vocabulary in nats, and the largest change of any logit.

    Examples
    --------
    >>> run.steer(7, "The king [MASK] the city.", add=5).divergence
    """

    factor: int
    label: str | None
    layer: int
    text: str
    target: str
    tokens: list[SteeredToken]
    predictions: list[Prediction]
    divergence: float
    logit_change: float


def _tokenize(cutter: Cutter, text: str) -> tuple[np.ndarray, int]:
    """The table (tokens, 3) of a text, and the row at which the prediction is read."""
    model, tokenizer = cutter.model, cutter.model.tokenizer
    if model.causal:
        if not len(table := cutter.tokens(text)):
            raise FactorizeError("The text has no tokens. Give the words that come before the one to predict.")
        return table, len(table) - 1
    marks = list(re.finditer(rf"\[MASK]|{re.escape(tokenizer.mask_text or '[MASK]')}", text, re.IGNORECASE))
    if len(marks) != 1:
        raise FactorizeError(
            f"{model.name} predicts a masked word, so the text needs one [MASK], as in 'She [MASK] early.' "
            f"It has {len(marks)}."
        )
    start, end = marks[0].span()
    left, right = map(cutter.tokens, (text[:start].rstrip(), text[end:]))  # the space before belongs to the mask
    return np.concatenate([left, [[tokenizer.mask, start, end]], right + np.array([0, end, end])]), len(left)


def _fit(table: np.ndarray, target: int, room: int) -> tuple[np.ndarray, int]:
    if len(table) > room:
        warn(f"The text has {len(table):,} tokens. The model sees the {room} nearest the prediction, as in the run.")
    first = max(0, min(target - room // 2, len(table) - room))
    return table[first : first + room], target - first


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


def steer(coder: TextCoder, text: str, change: Change, label: str | None, count: int) -> Steering:
    from factorize.model.head import Head

    model, factor, layer = coder.model, change.factor, change.layer
    head = Head(model)
    table, target = _fit(*_tokenize(coder.cutter, text), coder.cutter.room)
    ids, chosen = coder.cutter.whole(text, table), slice(None)
    if change.position is not None:
        if (token := token_at(text, table, change.position)) is None:
            raise FactorizeError("That word is not among the tokens that the model sees. Choose another --word.")
        chosen = slice(token, token + 1)
    before = coder.dictionary.encode(model.states([ids], [layer])[0], layer)[:, [factor]].toarray()[:, 0]
    after = before.copy()
    after[chosen] = change.scale * before[chosen] + change.add
    if not coder.cutter.special_states:  # the dictionary is not made for them, but a mask stands for a word
        untouched = ids.special[ids.kept] & (table[:, 0] != model.tokenizer.mask)
        before[untouched] = after[untouched] = 0
    if not (change.add or before[chosen].any()):
        warn(f"Factor {factor} does not fire there at layer {layer}, so scaling it changes nothing. --add puts it in.")
    shifts = np.outer(after - before, coder.dictionary.direction(factor, layer))
    plain, steered = (head.logits_shifted(ids, target, layer, shift) for shift in (np.zeros_like(shifts), shifts))
    if not np.isfinite(steered).all():
        raise FactorizeError("So large a change makes the model's numbers overflow. Give a smaller one.")
    tokens = [SteeredToken(*row) for row in zip(*table[:, 1:].T.tolist(), before.tolist(), after.tolist(), strict=True)]
    predictions, divergence = _predictions(model, plain, steered, count)
    kind, largest = "next" if model.causal else "masked", float(np.abs(steered - plain).max())
    return Steering(factor, label, layer, text, kind, tokens, predictions, divergence, largest)
