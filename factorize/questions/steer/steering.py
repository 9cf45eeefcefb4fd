"""Changing some factors, and what that does to the model's prediction.

The change in activation, times the atom, is added to the true state. So the other factors and the unexplained
remainder stay as they were.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import log_softmax

from factorize.corpus.framed import ROLE, Framed
from factorize.errors import FactorizeError, option, warn
from factorize.model.predictor import MASKED, TAG, Predictor
from factorize.model.prompts import Prompt, Seen
from factorize.model.text_coder import TextCoder, token_at
from factorize.questions.steer.result import Prediction, SteeredToken, Steering

_MOST_TOKENS = 4096  # of a prompt, unless the run's window is larger


@dataclass(frozen=True)
class Change:
    """An activation becomes `scale * activation + add`, at the token at `position` or else at all."""

    factors: list[int]
    layer: int
    scale: float
    add: float
    position: int | None
    erasing: Callable[[], AbstractContextManager] = nullcontext  # gives the context in which any erasure holds


def _fit(coder: TextCoder, window: Framed, target: int) -> tuple[Framed, int]:
    """Cut a prompt that is too long for the model to the tokens that are nearest the prediction."""
    most = max(coder.cutter.window, min(coder.model.max_window, _MOST_TOKENS))
    if len(window) > (room := most - len(window.ids) + len(window)):
        warn(f"The text has {len(window):,} tokens. The model sees only the {room:,} nearest the prediction.")
    first = max(0, min(target - room // 2, len(window) - room))
    return window[first : first + room], target - first


def _predictions(predictor: Predictor, logits: np.ndarray, count: int) -> tuple[list[Prediction], float]:
    """Return the likeliest answers and their divergence, from the logits (2, answers) before and after."""
    logs = log_softmax(logits.astype(np.float64), axis=1)
    shown = logits if predictor.has_scores else np.exp(logs)
    ids = np.unique(np.argsort(-logs, axis=1, kind="stable")[:, :count])
    ids = ids[np.argsort(-logs[1, ids], kind="stable")].tolist()
    predictions = [Prediction(predictor.spell(id), id, *shown[:, id].tolist()) for id in ids]
    return predictions, 0.0 if predictor.has_scores else max(float(shown[0] @ (logs[0] - logs[1])), 0.0)


def _logits(predictor: Predictor, window: Framed, token: int, layer: int, shifts: np.ndarray) -> np.ndarray:
    """Return the logits at a kept token, with `shifts` (tokens, width) added to the states of `layer`."""
    inputs, kept = predictor.model.pad([window])
    framed = torch.zeros(len(window.ids), shifts.shape[1], dtype=torch.float64).index_copy(
        0, kept, torch.tensor(shifts).double()
    )
    with predictor.logits(inputs, kept[[token]], {layer: lambda found: found + framed.to(found)}) as logits:
        return logits[0].cpu().numpy()


def steer(coder: TextCoder, prompt: Prompt, change: Change, label: str | None, count: int) -> Steering:
    predictor, text, factors, layer = Predictor(model := coder.model), prompt.text, change.factors, change.layer
    window, target = prompt.window(is_masked=predictor.kind == MASKED)
    if not predictor.predicts_words and len(window.ids) > model.max_window:
        raise FactorizeError(f"The text has {len(window.ids):,} tokens, and {model.name} takes {model.max_window:,}.")
    window, target = _fit(coder, window, target) if predictor.predicts_words else (window, target)
    table, chosen = window.table[window.kept, :ROLE], slice(None)
    if change.position is not None:
        if (token := token_at(text, table, change.position)) is None:
            raise FactorizeError("That word is not among the tokens that the model sees. Choose another one.")
        chosen, target = slice(token, token + 1), token if predictor.kind == TAG else target
    elif predictor.kind == TAG:
        raise FactorizeError(f"{model.name} gives each token a label. Choose one with {option('word')}.")

    def activations() -> np.ndarray:
        return coder.dictionary.encode(model.states([window], [layer])[0], layer)[:, factors].toarray()

    after = (before := activations()).copy()
    after[chosen] = change.scale * before[chosen] + change.add
    untouched = window.special[window.kept] & (not coder.cutter.special_states)  # the dictionary is not made for them
    before[untouched] = after[untouched] = 0
    shifts = (after - before) @ np.stack([coder.dictionary.direction(factor, layer) for factor in factors])
    plain = _logits(predictor, window, target, layer, np.zeros_like(shifts))
    with change.erasing():
        steered = _logits(predictor, window, target, layer, shifts)
        if change.erasing is not nullcontext:
            after = activations() * ~untouched[:, None]
        elif not (change.add or before[chosen].any()):
            cause = f"Factor {' or '.join(map(str, factors))} does not fire there at layer {layer}"
            warn(f"{cause}, so scaling it changes nothing. {option('add')} puts it in.")
    # A norm whose sum of squares overflows gives zeros, so the logits may be finite and still mean nothing.
    if not np.isfinite(steered).all() or np.square(shifts, dtype=float).sum(axis=1).max() > np.finfo(np.float32).max:
        raise FactorizeError("So large a change makes the model's numbers overflow. Give a smaller one.")
    rows = zip(*table[:, 1:].T.tolist(), before.sum(axis=1).tolist(), after.sum(axis=1).tolist(), strict=True)
    moved = *_predictions(predictor, np.stack([plain, steered]), count), float(np.abs(steered - plain).max())
    kind, tokens = "score" if predictor.has_scores else predictor.kind, [SteeredToken(*row) for row in rows]
    return Steering(factors[0], label, layer, text, kind, tokens, *moved, Seen.of(model, window), factors=factors)
