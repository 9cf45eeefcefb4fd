"""Run a model with some of its heads and MLPs swapped for a baseline's, or with gradients for all of them.

The baseline is the pass over the `instead` text. Without one, it is a pass in which each word's embedding is the mean
of many words'. A *column* is one thing that can be swapped: the heads and then the MLP of each block in turn, and after
those the embedding at each position.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from factorize.corpus.framed import ID, KEPT, Framed
from factorize.devices import even_batches, halving
from factorize.model.blocks import entering
from factorize.model.components import Edit
from factorize.model.predictor import NEXT
from factorize.questions.attribute.passes import Pass
from factorize.questions.attribute.paths import Batch

EMBEDDINGS = -1  # stands where a writer's index does
_WORDS_IN_A_MEAN = 16


@dataclass(frozen=True)
class Recording:
    """The tensors of a pass with gradients. All but `output` have the axes (rows, positions, ...)."""

    output: Tensor  # summed over the rows
    made: dict[int, Tensor]  # what each writer computed
    passed: dict[int, Tensor]  # what went on from there
    states: dict[int, Tensor]  # by layer
    maps: dict[int, Tensor]  # by block, (rows * windows, heads, from, to)


class Swapper:
    """Passes over a batch's one case. `steps` has each writer's change from the baseline to the text."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.components, [case] = batch, batch.coder.components, batch.cases
        self.per_block = self.components.heads + 1
        self.count = self.per_block * batch.coder.model.depth  # of heads and MLPs
        self.columns = self.count + len(case.input.whole.ids)
        self._own = self._values(batch.own)
        if batch.other:
            self._base = {index: own[case.partners] for index, own in self._values(batch.other).items()}
        else:
            start = torch.from_numpy(case.input.joined([*map(self._mean_embeddings, case.input.windows)]))
            self._base = self._values(batch.own, start)
        self.steps = {index: self._own[index] - own for index, own in self._base.items()}

    def _mean_embeddings(self, window: Framed) -> np.ndarray:
        model, window = self.batch.coder.model, window.changed(KEPT, np.array(1))
        words = np.random.default_rng(0).choice(model.trials.ordinary, (_WORDS_IN_A_MEAN, len(window.ids)))
        stays = window.special | (window.ids == model.tokenizer.mask)
        if self.batch.predictor.kind == NEXT:  # The answer's own tokens are given, and are no part of the text.
            stays[self.batch.cases[0].input.reads[0] + 1 :] = True
        states = model.states([window.changed(ID, np.where(stays, window.ids, own)) for own in words], [0])
        return states.reshape(*words.shape, -1).mean(axis=0)

    @contextmanager
    def _running(
        self, which: Pass, rows: int, edit: Edit, states: dict[int, Tensor], maps: dict[int, Tensor] | None = None
    ) -> Iterator[Tensor]:
        """Yield the outputs (rows,). The pass fills the layers that `states` names. With `maps`, it has gradients."""

        def at_layer(layer: int, found: Tensor) -> Tensor:
            if layer == 0 and (changed := edit(EMBEDDINGS, found)) is not None:
                found = changed
            states.update({layer: found} if layer in states else {})
            return found

        watches = [self.components.editing(lambda index, inner: which.by_position(partial(edit, index), inner))]
        watches += [] if maps is None else [self.components.attention.watching(maps.__setitem__)]
        hooks, inputs = {layer: partial(at_layer, layer) for layer in {0, *states}}, torch.zeros(rows, dtype=torch.long)
        with which.running(inputs, hooks, maps is not None, entering(watches)) as logits:
            yield self.batch.measure(logits, inputs)

    def _values(self, which: Pass, start: Tensor | None = None) -> dict[int, Tensor]:
        values = {}

        def keep(index: int, found: Tensor) -> Tensor:
            found = start[None].to(found) if index == EMBEDDINGS and start is not None else found
            values[index] = found[0].to("cpu", torch.float32, copy=True)
            return found

        with self._running(which, 1, keep, {}):
            return values

    def columns_of(self, index: int) -> slice:
        """Return the columns of one writer, or those of the embeddings."""
        first, is_mlp = index // 2 * self.per_block, index % 2
        if index == EMBEDDINGS:
            return slice(self.count, self.columns)
        return slice(first + is_mlp * (self.per_block - 1), first + self.per_block - 1 + is_mlp)

    def parts(self, gradients: dict[int, Tensor]) -> np.ndarray:
        """Return each column's part (columns, positions) of a change, from gradients (positions, width) by writer."""
        found = np.zeros((self.columns, self.columns - self.count))
        for index, gradient in gradients.items():
            products, own = gradient.float().cpu() * self.steps[index], found[self.columns_of(index)]
            is_embedding = index == EMBEDDINGS
            own[:] = products.sum(dim=1).diag() if is_embedding else products.unflatten(1, (len(own), -1)).sum(dim=2).T
        return found

    def swapped(
        self, masks: np.ndarray, layers: Sequence[int | None] = ()
    ) -> tuple[np.ndarray, list[np.ndarray | None]]:
        """Swap the columns of each row of `masks`. Return the outputs, and each row's states at its layer, if any."""

        def work(rows: np.ndarray) -> tuple[np.ndarray, list[np.ndarray | None]]:
            def swap(index: int, found: Tensor) -> Tensor | None:
                if not (chosen := torch.tensor(masks[rows, self.columns_of(index)])).any():
                    return None
                widened = chosen[:, None].repeat_interleave(found.shape[2] // chosen.shape[1], dim=2)
                chosen = chosen[..., None] if index == EMBEDDINGS else widened
                return torch.where(chosen.to(found.device), self._base[index].to(found), found)

            wanted, model = layers[rows[0] : rows[-1] + 1], self.batch.coder.model
            read = {layer: torch.zeros(0) for layer in wanted if layer is not None}
            with self._running(self.batch.own, len(rows), swap, read) as values:
                outputs = model.finite(values, model.depth).numpy(force=True)
            return outputs, [
                None if at is None else read[at][row].float().numpy(force=True).copy() for row, at in enumerate(wanted)
            ]

        outputs, states = zip(*halving(work, even_batches(len(masks), self.batch.own.batch_rows(False))), strict=True)
        return np.concatenate(outputs), [*chain(*states)]

    @contextmanager
    def recording(self, shares: np.ndarray, layers: Sequence[int], is_cut: bool) -> Iterator[Recording]:
        """Run the model from embeddings that lie at `shares` of the way from the baseline's to the text's.

        If `is_cut`, no gradient passes through a head or an MLP. One then reaches an earlier writer only directly,
        along the residual stream and through its norms, wherever a model has those.
        """
        made, passed, maps = dict[int, Tensor](), dict[int, Tensor](), dict[int, Tensor]()
        states = dict.fromkeys(layers, torch.zeros(0))

        def record(index: int, found: Tensor) -> Tensor:
            if index == EMBEDDINGS:
                found = (self._base[index] + torch.tensor(shares)[:, None, None] * self.steps[index]).to(found)
            made[index] = found
            passed[index] = found.detach().requires_grad_() if is_cut or index == EMBEDDINGS else found
            return passed[index].clone()  # The model may change it in place.

        with torch.inference_mode(False), self._running(self.batch.own, len(shares), record, states, maps) as values:
            yield Recording(values.sum(), made, passed, states, maps)
