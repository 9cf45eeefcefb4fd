"""Estimate what each head and MLP does for an output, and trace what the leading ones read and write.

An estimate is a component's change from the baseline, times the output's mean gradient with respect to it. That mean is
taken over the half of the path that is nearer to the text. The gradient at the text alone misses a head whose attention
is saturated, and the far half says little about the effect of one swap.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from factorize.devices import even_batches
from factorize.questions.attribute.paths import Path
from factorize.questions.attribute.result import Carried
from factorize.questions.attribute.swapping import Recording, Swapper

OUTPUT = -1  # stands where a column does
_SHARES = np.array([0.55, 0.7, 0.85, 1.0], np.float32)  # of the path. The last is the text itself.
_CARRIED, _LEAST_CARRIED = 3, 0.1  # the most factors to name, and the least share of a component's estimate for one

Crossing = tuple[
    int, int, int, int, int
]  # an edge's source layer and position, and its target's layer, position, factor


def _gradients(of: Tensor, wanted: Mapping[Any, Tensor], outer: Tensor | None = None) -> dict[Any, Tensor]:
    """Return the gradients with respect to those of the `wanted` tensors that `of` depends on."""
    found = torch.autograd.grad(of, [*wanted.values()], outer, retain_graph=True, allow_unused=True)
    return {key: own for key, own in zip(wanted, found, strict=True) if own is not None}


class Tracer:
    """`estimates` is (columns, positions). `carriers` has the column of the head that carries each of `crossings`."""

    def __init__(self, swapper: Swapper, paths: dict[int, Path], crossings: list[Crossing]) -> None:
        self._swapper, self._paths, self._pass = swapper, paths, swapper.batch.own
        self._batches = [_SHARES[rows] for rows in even_batches(len(_SHARES), self._pass.batch_rows(True))]
        self._slopes: list[dict[int, Tensor]] = []  # for each batch: the output's gradient by writer, over all points
        for shares in self._batches:
            with swapper.recording(shares, [*paths], is_cut=False) as seen:
                slopes = _gradients(seen.output, seen.passed)
                self._slopes.append({index: own / len(_SHARES) for index, own in slopes.items()})
                if shares[-1] == 1:
                    self.carriers = {own: self._carrier(seen, *own) for own in crossings}
        self.estimates: np.ndarray = np.sum([*map(self._parts, self._slopes)], axis=0)
        self.positions = np.abs(self.estimates).argmax(axis=1)
        # These are by a column that was traced.
        self.inputs: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(swapper.columns))  # what it takes from each
        self.brought: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(self.estimates.shape[1]))  # by position
        self.attention: dict[int, np.ndarray] = {}
        self._read: dict[int, np.ndarray] = {}  # the gradient through it, with respect to the layer before it
        self.remainders: dict[int, np.ndarray] = {}  # by layer: each column's part (columns, positions) in writing it

    def _parts(self, gradients: dict[int, Tensor]) -> np.ndarray:
        return self._swapper.parts({index: own.sum(dim=0) for index, own in gradients.items()})

    def _from(self, maps: Tensor, position: int, rows: int) -> np.ndarray:
        """Return one token's row of some attention maps, as (rows, heads, positions)."""
        window, place = divmod(int(self._pass.places[position]), length := maps.shape[-1])
        own = maps.detach().unflatten(0, (rows, -1))[:, window, :, place].float().cpu().numpy()
        found = np.zeros((len(self._pass.places), *own.shape[:2]), np.float32)
        np.add.at(found, self._pass.positions[window * length : (window + 1) * length], own.transpose(2, 0, 1))
        return found.transpose(1, 2, 0)

    def _carrier(self, seen: Recording, first: int, source: int, last: int, target: int, factor: int) -> int:
        """Return the head whose attention from `target` to `source` does most for a factor at layer `last`."""
        path, states = self._paths[last], seen.states[last]
        activation = states[-1, target] @ torch.tensor(path.atoms[factor] / path.scale).to(states)
        slopes = _gradients(activation, {block: seen.maps[block] for block in range(first, last)})
        brought = np.zeros((last, self._swapper.per_block))
        for block, own in slopes.items():
            brought[block, :-1] = self._from(own * seen.maps[block], target, len(states))[-1, :, source]
        return int(np.abs(brought).argmax())

    def layer_before(self, column: int) -> int | None:
        return max((layer for layer in self._paths if layer <= column // self._swapper.per_block), default=None)

    def layer_after(self, column: int) -> int | None:
        return min((layer for layer in self._paths if layer > column // self._swapper.per_block), default=None)

    def _trace_one(self, seen: Recording, slopes: dict[int, Tensor], column: int) -> None:
        block, head = divmod(column, self._swapper.per_block)
        index, layer = 2 * block + (is_mlp := head == self._swapper.per_block - 1), self.layer_before(column)
        outer, wanted = slopes[index], dict[Any, Tensor](seen.passed)
        if not is_mlp:
            outer = outer * (
                torch.arange(outer.shape[2]) * self._swapper.components.heads // outer.shape[2] == head
            ).to(outer)
            wanted["maps"] = seen.maps[block]
        found = _gradients(seen.made[index], wanted | ({} if layer is None else {"states": seen.states[layer]}), outer)
        if (maps := found.pop("maps", None)) is not None:
            position, rows = int(self.positions[column]), len(outer)
            self.brought[column] += self._from(maps * seen.maps[block], position, rows)[:, head].sum(axis=0)
            self.attention[column] = self._from(seen.maps[block], position, rows)[-1, head]
        if (states := found.pop("states", None)) is not None:
            self._read[column] = self._read.get(column, 0) + states.sum(dim=0).float().numpy(force=True)
        self.inputs[column] += self._parts(found).sum(axis=1)

    def trace(self, columns: list[int], remainders: dict[int, np.ndarray]) -> None:
        """Find what some columns and the output read. `remainders` has each layer's, as (positions, width)."""
        for shares, slopes in zip(self._batches, self._slopes, strict=True):
            with self._swapper.recording(shares, [*self._paths], is_cut=True) as seen:
                self.inputs[OUTPUT] += self._parts(_gradients(seen.output / len(_SHARES), seen.passed)).sum(axis=1)
                for column in columns:
                    self._trace_one(seen, slopes, column)
                for layer, own in remainders.items() if shares[-1] == 1 else ():
                    along = seen.states[layer][-1] * torch.tensor(own / self._paths[layer].scale ** 2).to(seen.output)
                    self.remainders[layer] = self._parts(_gradients(along.sum(), seen.passed))

    def _leading(self, column: int, layer: int, parts: Iterable[tuple[int, int, float]]) -> list[Carried]:
        """Return those of some (position, factor, estimate) that are a large part of a column's estimate."""
        whole, steps = self.estimates[column].sum(), self._paths[layer].code_step
        large = sorted(
            (own for own in parts if own[2] * whole > _LEAST_CARRIED * whole**2), key=lambda own: -abs(own[2])
        )
        return [Carried(f, "", layer, at, float(steps[at, f]), own) for at, f, own in large[:_CARRIED]]

    def reads(self, column: int) -> list[Carried]:
        """Return the factors, at any token, through which most of a traced column's estimate comes."""
        if (layer := self.layer_before(column)) is None or column not in self._read:
            return []
        found = self._paths[layer].estimates(self._read[column]).tocoo()
        return self._leading(
            column, layer, zip(found.row.tolist(), found.col.tolist(), found.data.tolist(), strict=True)
        )

    def writes(self, column: int, swapped: np.ndarray, gradient: np.ndarray) -> list[Carried]:
        """Return the factors that carry most of a column's estimate on from its main token.

        `swapped` has the states of the layer after it, with it swapped, and `gradient` the output's gradient there.
        Their change is split among the factors that fire in either text, by least squares.
        """
        layer, at = self.layer_after(column), int(self.positions[column])
        assert layer is not None
        path = self._paths[layer]
        factors = path.code_step[at].indices
        change = (path.states[0, at] - swapped[at]) / path.scale
        amounts = np.linalg.lstsq(path.atoms[factors].T, change, rcond=1e-3)[0]
        estimates = amounts * (path.atoms[factors] @ (gradient[at] * path.scale))
        return self._leading(column, layer, zip(repeat(at), factors.tolist(), estimates.tolist(), strict=False))
