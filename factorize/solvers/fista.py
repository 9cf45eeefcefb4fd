"""The solver for any torch device: FISTA on working sets.

A round takes one full product, of the residuals with all atoms. It gives each row's gradient, and so its certificate.
A row that fails gets a working set, of its support and the atoms of largest gradient, and some iterations on those
alone. The host waits for the device once a round, to learn how many rows go on and how large their sets must be.
"""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from factorize.solvers.fista_steps import FIRST_STEP, take_steps
from factorize.solvers.padded_codes import PaddedCodes
from factorize.solvers.pivoting import finish_misses
from factorize.solvers.precision import true_products
from factorize.solvers.problem import SparseCodes, joined
from factorize.transfers import batch_bytes, download, upload

_USUAL_SET = 96
_ITERATIONS = (7, 16, 16, 20, 30, 45, 70, 100, 150, *[200] * 10)  # in each round, with a dictionary of the usual size
_USUAL_NUMBERS = 2000 * 768
_MOST_TABLE_FACTORS = 8192  # whose Gram matrix takes 256 MiB
_CPU_ROWS, _CPU_SET_BYTES = 1024, 8 << 20  # so that the sets' Gram matrices stay in the cache
_MOST_ROWS = 1 << 17


class FistaSolver:
    def __init__(self, atoms: Tensor) -> None:
        self.atoms, self.products = atoms, 0  # the number of full products, of one state each, so far
        norms = atoms.norm(dim=1)
        self._norms = torch.where(norms > 0, norms, 1)
        # The dearer a full product is, the more iterations are worth taking to save one.
        effort = min(max(atoms.numel() / _USUAL_NUMBERS, 1) ** (2 / 3), 6)
        self._iterations = [min(round(effort * count), _ITERATIONS[-1]) for count in _ITERATIONS]
        self._is_on_host = atoms.device.type == "cpu"
        self._batch_rows, self.set_bytes = _CPU_ROWS, _CPU_SET_BYTES
        if not self._is_on_host:
            room, (factors, width) = batch_bytes(atoms.device), atoms.shape
            self.set_bytes = room // 2
            self._batch_rows = min(max(1, room // 2 // (atoms.itemsize * (3 * factors + 4 * width))), _MOST_ROWS)

    def solve(self, states: np.ndarray, penalty: float, tol: float, residual: np.ndarray | None = None) -> SparseCodes:
        parts = []
        for start in range(0, max(len(states), 1), self._batch_rows):
            rows = slice(start, start + self._batch_rows)
            given = upload(states[rows], self.atoms.device).to(self.atoms.dtype)
            found = self.code(given, penalty, tol, None if residual is None else given)
            parts.append(found.to_host(len(self.atoms)))
            if residual is not None:
                residual[rows] = given.cpu().numpy()
        return joined(parts)

    def code(self, states: Tensor, penalty: float, tol: float, residual: Tensor | None = None) -> PaddedCodes:
        """Code states on the device, in batches as large as its memory allows. `residual` may be `states` itself."""
        parts: list[PaddedCodes] = []
        start = 0
        with true_products(states.device), torch.no_grad():
            while start < len(states):
                rows = slice(start, min(start + self._batch_rows, len(states)))
                try:
                    found = self.code_batch(states[rows], penalty, tol)
                    if residual is not None:
                        residual[rows] = states[rows] - found.rebuilt(self.atoms)
                except torch.OutOfMemoryError:
                    if rows.stop - start == 1:
                        raise
                    self._batch_rows, self.set_bytes = (rows.stop - start) // 2, self.set_bytes // 2
                    continue
                parts.append(found)
                start = rows.stop
        return PaddedCodes.joined(parts or [_zero_codes(states)])

    def code_batch(self, states: Tensor, penalty: float, tol: float) -> PaddedCodes:
        """Return codes that have no more entries than the largest of their supports."""
        codes, residual, numbers = _zero_codes(states), states, torch.arange(len(states), device=states.device)
        step, finished, finished_numbers = states.new_full((len(states),), FIRST_STEP), [], []
        for iterations in (*self._iterations, 0):
            correlations = residual @ self.atoms.T
            self.products += len(residual)
            own, is_active = correlations.gather(1, codes.factors), codes.activations > 0
            tops = self._group_tops(correlations.scatter_(1, codes.factors, -math.inf))
            inside = torch.where(is_active, (own - penalty).abs(), own - penalty).amax(1)
            violation = torch.maximum(inside, tops.amax(1) - penalty).relu() / penalty
            codes = PaddedCodes(codes.factors, codes.activations, violation)
            # The margin keeps a row within `tol` when its violation is computed again in another precision.
            is_done, supports = violation <= 0.9 * tol, is_active.sum(1)
            sums = torch.stack([torch.ones_like(supports), supports, (tops > penalty).sum(1)]) * ~is_done
            going, support, violators, largest = torch.cat([sums.sum(1), supports.amax(0, True)]).tolist()
            if going < len(numbers):
                order = is_done.to(torch.uint8).argsort(stable=True)
                finished.append(codes[order[going:]].narrowed(max(largest, 1)))
                finished_numbers.append(numbers[order[going:]])
                kept = order[:going]
                codes, numbers, states, step = codes[kept], numbers[kept], states[kept], step[kept]
                correlations, tops, own = correlations[kept], tops[kept], own[kept]
            if not going or not iterations:
                break
            size = self._set_size(support / going, violators / going, largest)
            codes, own = _working_sets(codes, own, correlations, tops, size)
            del correlations
            self._improve(codes, own - penalty, step, iterations)
            residual = states - codes.rebuilt(self.atoms)
        if going:
            finished.append(self._finished_on_host(codes, states, penalty, tol))
            finished_numbers.append(numbers)
        return PaddedCodes.joined(finished)[torch.cat(finished_numbers).argsort()]

    def _group_tops(self, correlations: Tensor) -> Tensor:
        """Return the largest correlation of each group of atoms. The largest of all are in the groups that lead."""
        factors = len(self.atoms)
        size = math.gcd(factors, 1 << max(0, (factors // _USUAL_SET).bit_length() // 2))
        return correlations.view(-1, size, factors // size).amax(1)

    def _set_size(self, support: float, violators: float, largest_support: int) -> int:
        """Return the size of the next working sets, from the rows' mean support and mean number of violators."""
        wanted = support + min(32 + 2 * violators, max(support, _USUAL_SET - support))
        return min(16 * math.ceil(max(wanted, largest_support + 8) / 16), len(self.atoms))

    @cached_property
    def _table(self) -> Tensor:
        units = self.atoms / self._norms[:, None]
        return units @ units.T

    def set_grams(self, factors: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Yield the Gram matrices of the rows' sets of atoms, as if those had unit length, for some rows at a time."""
        (rows, size), (count, width) = factors.shape, self.atoms.shape
        has_table = count <= _MOST_TABLE_FACTORS and count**2 <= 16 * rows * size**2
        row_bytes = self.atoms.itemsize * size * (size if self._is_on_host else 4 * size + width * (not has_table))
        at_once = max(1, self.set_bytes // row_bytes)
        for start in range(0, rows, at_once):
            own = factors[start : start + at_once]
            if has_table:
                gram = self._table[own[:, :, None], own[:, None, :]]
            else:
                parts = own.split(max(1, (1 << 20) // (size * width))) if self._is_on_host else [own]
                gram = torch.cat([chosen @ chosen.mT for chosen in (torch.embedding(self.atoms, p) for p in parts)])
                gram /= self._norms[own][:, :, None] * self._norms[own][:, None, :]
            yield slice(start, start + at_once), gram

    def _improve(self, codes: PaddedCodes, gradient: Tensor, step: Tensor, iterations: int) -> None:
        """Change the activations of `codes`, and each row's `step`, in place."""
        for rows, gram in self.set_grams(codes.factors):
            norms = self._norms[codes.factors[rows]]
            code, step[rows] = take_steps(
                gram, codes.activations[rows] * norms, gradient[rows] / norms, step[rows], iterations
            )
            codes.activations[rows] = code / norms

    def _finished_on_host(self, codes: PaddedCodes, states: Tensor, penalty: float, tol: float) -> PaddedCodes:
        """Return the codes of rows on which FISTA has given up, solved exactly."""
        given, atoms = download(states, self.atoms)
        found = finish_misses(codes.to_host(len(self.atoms)), given, atoms, penalty, tol, None)
        return PaddedCodes.from_host(found, states.device)


def _zero_codes(states: Tensor) -> PaddedCodes:
    zeros = states.new_zeros(len(states), 1)
    return PaddedCodes(zeros.long(), zeros, zeros[:, 0])


def _working_sets(
    codes: PaddedCodes, own: Tensor, correlations: Tensor, tops: Tensor, size: int
) -> tuple[PaddedCodes, Tensor]:
    """Return the codes on new sets of atoms, and those atoms' correlations.

    `own` has the correlations of the codes' present entries, which are minus infinity among the others.
    """
    groups = tops.shape[1]
    leading = tops.topk(min(size, groups), sorted=False).indices
    others = (leading[:, None] + torch.arange(0, correlations.shape[1], groups, device=tops.device)[:, None]).flatten(1)
    theirs = correlations.gather(1, others)
    ranked = torch.cat([own.masked_fill(codes.activations > 0, math.inf), theirs], 1)
    chosen = ranked.topk(size, sorted=False).indices
    # In rising order, a set's Gram matrix is read from the whole one four times as fast.
    factors, order = torch.cat([codes.factors, others], 1).gather(1, chosen).sort(1)
    chosen = chosen.gather(1, order)
    activations = torch.cat([codes.activations, torch.zeros_like(theirs)], 1).gather(1, chosen)
    return PaddedCodes(factors, activations, codes.violation), torch.cat([own, theirs], 1).gather(1, chosen)
