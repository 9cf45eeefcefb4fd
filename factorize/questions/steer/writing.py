"""Continuing many prompts, each with its own change to the states, and judging whether the texts are fluent."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from factorize.devices import halving
from factorize.errors import FactorizeError
from factorize.model.blocks import entering
from factorize.model.generating import Sampling, generate, mean_losses
from factorize.model.prompts import Prompt
from factorize.model.text_coder import TextCoder
from factorize.questions.steer.hook import SteeringHook

# A text is fluent if its loss and its repeats are at most this much over the means of the unsteered texts.
_MORE_LOSS, _MORE_REPEATS = 1.25, 0.25
_TOKENS_PER_BATCH = 6  # as a multiple of the usual batch. A step is of one token, so a large batch pays.


@dataclass(frozen=True)
class Order:
    """One continuation to write. Orders with the same `draw` get the same random numbers."""

    prompt: np.ndarray
    draw: int
    shifts: Mapping[int, np.ndarray] = field(default_factory=dict)  # by layer, what is added to every state


@dataclass(frozen=True)
class Written:
    ids: np.ndarray
    text: str
    loss: float  # as the unchanged model reads it, in nats a token; NaN if it is empty
    repeats: float  # the share of its pairs of tokens that it has had before


def fluency(plain: Sequence[Written]) -> Callable[[Written], bool]:
    """Return the test of fluency for steered texts, given some unsteered ones."""
    figures = [(own.loss, own.repeats) for own in plain if len(own.ids)]
    loss, repeats = np.mean(figures, axis=0) if figures else (np.inf, 0)
    return lambda own: bool(own.loss <= loss + _MORE_LOSS and own.repeats <= repeats + _MORE_REPEATS)


class Writer:
    def __init__(self, coder: TextCoder, sampling: Sampling) -> None:
        self.coder, self.sampling, model = coder, sampling, coder.model
        if model.classifier is not None or not model.causal:
            what = "gives labels" if model.classifier else "fills in masks"
            raise FactorizeError(f"{model.name} {what}, and cannot continue a text. Use a model such as GPT-2.")

    def ids_of(self, prompt: Prompt) -> np.ndarray:
        ids, model, count = prompt.window(is_masked=False)[0].ids, self.coder.model, self.sampling.tokens
        if len(ids) + count > model.max_window:
            raise FactorizeError(
                f"{model.name} takes {model.max_window:,} tokens, and the text has {len(ids):,}. So it can "
                f"generate {max(model.max_window - len(ids), 0):,} more, not {count:,}."
            )
        return ids

    def continuations(self, orders: Sequence[Order], scales: Mapping[int, Mapping[int, float]]) -> list[np.ndarray]:
        """Return the new tokens of one batch. `scales` has, by layer, what some factors are multiplied by."""
        coder, model, hooks = self.coder, self.coder.model, {}
        special = [] if coder.cutter.special_states else model.tokenizer.special_ids
        for layer in {layer for order in orders for layer in order.shifts}:
            shifts = np.stack([order.shifts.get(layer, np.zeros(model.width)) for order in orders])[:, None]
            hooks[layer] = SteeringHook(coder.dictionary, layer, shifts, scales.get(layer, {}), special)
        watch = entering(hook.watching(model.backbone) for hook in hooks.values())
        return generate(
            model, [own.prompt for own in orders], [own.draw for own in orders], self.sampling, hooks, watch
        )

    def text_of(self, prompt: np.ndarray, new: np.ndarray) -> str:
        """Decode new tokens after the prompt's end, since some tokenizers drop the space before a first word."""
        decode, end = self.coder.model.tokenizer.text_of, prompt[-8:]
        whole, before = decode([*end.tolist(), *new.tolist()]), decode(end.tolist())
        return whole[len(before) :] if whole.startswith(before) else decode(new.tolist())

    def write(self, orders: Sequence[Order], advance: Callable[[int], None] = lambda _: None) -> list[Written]:
        """Write each order's continuation, and let the unchanged model read it."""
        model, new = self.coder.model, dict[int, np.ndarray]()
        sizes = np.array([len(order.prompt) + self.sampling.tokens for order in orders])

        def work(batch: np.ndarray) -> dict[int, np.ndarray]:
            return dict(zip(batch.tolist(), self.continuations([orders[row] for row in batch], {}), strict=True))

        for part in halving(work, model.plan(sizes, _TOKENS_PER_BATCH * model.batch_tokens)):
            new |= part
            advance(len(part))
        said, losses = [row for row in new if len(new[row])], np.full(len(orders), np.nan)
        losses[said] = mean_losses(model, [orders[row].prompt for row in said], [new[row] for row in said])
        found = []
        for row, (order, loss) in enumerate(zip(orders, losses.tolist(), strict=True)):
            pairs = [*pairwise(new[row].tolist())]
            found.append(
                Written(
                    new[row], self.text_of(order.prompt, new[row]), loss, 1 - len({*pairs}) / len(pairs) if pairs else 0
                )
            )
        return found
