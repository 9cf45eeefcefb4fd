"""The solver for any torch device: FISTA on working sets.

Each round multiplies the residuals with all atoms once, which gives each row's gradient and violation. A row that
misses the tolerance gets a working set, made of its support and the atoms of largest gradient, and some iterations on
that set. The host synchronises with the device once a round, to learn how many rows remain and how large a set must be.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from factorize.devices import batch_bytes, download, upload
from factorize.solvers.padded_codes import PaddedCodes
from factorize.solvers.pivoting import finish_misses
from factorize.solvers.precision import full_precision
from factorize.solvers.problem import SparseCodes, joined

_USUAL_SET = 96
_ITERATIONS = (7, 16, 16, 20, 30, 45, 70, 100, 150, *[200] * 10)  # per round, for a dictionary of the usual size
_USUAL_NUMBERS = 2000 * 768
_MOST_TABLE_FACTORS = 8192  # at this size, the full Gram matrix takes 256 MiB
_CPU_ROWS, _CPU_SET_BYTES = 1024, 8 << 20  # so that the sets' Gram matrices stay in the cache
_MOST_ROWS = 1 << 17
_FIRST_STEP, _LONGEST_STEP = 0.2, 64.0
_SAFETY = 0.8  # the share of `1 / curvature` that a row takes as its next step
_GROWTH = 2.0  # the most that a step grows in one iteration
_OVERSHOOT = 1.7  # the largest `step * curvature` that is accepted; above 2, a move would raise the objective
_ROUGH_ROUNDS = 2  # Hardly a row is done so early. So these products only choose atoms, and no row ends on one.


def _has_tensor_cores(atoms: Tensor) -> bool:
    return atoms.is_cuda and atoms.dtype == torch.float32 and torch.cuda.get_device_capability(atoms.device) >= (8, 0)


class FistaSolver:
    def __init__(self, atoms: Tensor) -> None:
        self.atoms, self.products = atoms, 0  # how many vectors have been multiplied with all atoms so far
        norms = atoms.norm(dim=1)
        self._norms = torch.where(norms > 0, norms, 1)
        # The more a multiplication with all atoms costs, the more iterations are worth taking to save one.
        effort = min(max(atoms.numel() / _USUAL_NUMBERS, 1) ** (2 / 3), 6)
        self._iterations = [min(round(effort * count), _ITERATIONS[-1]) for count in _ITERATIONS]
        self._rough_atoms: Any = atoms.bfloat16() if _has_tensor_cores(atoms) else None
        self._is_on_host = atoms.device.type == "cpu"
        self._batch_rows, self.set_bytes = _CPU_ROWS, _CPU_SET_BYTES
        if not self._is_on_host:
            memory, (factors, width) = batch_bytes(atoms.device), atoms.shape
            self.set_bytes = memory // 2
            self._batch_rows = min(max(1, memory // 2 // (atoms.itemsize * (3 * factors + 4 * width))), _MOST_ROWS)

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
        """Encode states on the device, in batches as large as its memory allows. `residual` may be `states` itself."""
        parts: list[PaddedCodes] = []
        start = 0
        with full_precision(states.device), torch.no_grad():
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
        """Encode one batch. The codes are padded to the size of the largest support."""
        codes, residual, numbers = _zero_codes(states), states, torch.arange(len(states), device=states.device)
        step, finished, finished_numbers = states.new_full((len(states),), _FIRST_STEP), [], []
        for number, iterations in enumerate((*self._iterations, 0)):
            if is_rough := self._rough_atoms is not None and number < _ROUGH_ROUNDS:
                correlations = (residual.bfloat16() @ self._rough_atoms.T).float()
            else:
                correlations = residual @ self.atoms.T
            self.products += len(residual)
            own, is_active = correlations.gather(1, codes.factors), codes.activations > 0
            maxima = self._group_maxima(correlations.scatter_(1, codes.factors, -math.inf))
            inside = torch.where(is_active, (own - penalty).abs(), own - penalty).amax(1)
            violation = torch.maximum(inside, maxima.amax(1) - penalty).relu() / penalty
            codes = PaddedCodes(codes.factors, codes.activations, violation)
            # The margin keeps a row within `tol` when its violation is computed again in another precision.
            is_done, supports = (violation <= 0.9 * tol) & (not is_rough), is_active.sum(1)
            sums = torch.stack([torch.ones_like(supports), supports, (maxima > penalty).sum(1)]) * ~is_done
            remaining, support, violators, largest = torch.cat([sums.sum(1), supports.amax(0, True)]).tolist()
            if remaining < len(numbers):
                order = is_done.to(torch.uint8).argsort(stable=True)
                finished.append(codes[order[remaining:]].narrowed(max(largest, 1)))
                finished_numbers.append(numbers[order[remaining:]])
                kept = order[:remaining]
                codes, numbers, states, step = codes[kept], numbers[kept], states[kept], step[kept]
                correlations, maxima, own = correlations[kept], maxima[kept], own[kept]
            if not remaining or not iterations:
                break
            size = self._set_size(support / remaining, violators / remaining, largest)
            codes, own = _working_sets(codes, own, correlations, maxima, size)
            del correlations
            self._improve(codes, own - penalty, step, iterations)
            residual = states - codes.rebuilt(self.atoms)
        if remaining:
            finished.append(self._finished_on_host(codes, states, penalty, tol))
            finished_numbers.append(numbers)
        return PaddedCodes.joined(finished)[torch.cat(finished_numbers).argsort()]

    def _group_maxima(self, correlations: Tensor) -> Tensor:
        """Return the largest correlation in each group of atoms. The top k atoms are always in the top k groups."""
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
        """Yield batches of rows, with the Gram matrix of each row's `factors`, scaled to atoms of unit length."""
        (rows, size), (count, width) = factors.shape, self.atoms.shape
        has_table = count <= _MOST_TABLE_FACTORS and count**2 <= 16 * rows * size**2
        row_bytes = self.atoms.itemsize * size * (size if self._is_on_host else 4 * size + width * (not has_table))
        batch_rows = max(1, self.set_bytes // row_bytes)
        for start in range(0, rows, batch_rows):
            own = factors[start : start + batch_rows]
            if has_table:
                gram = self._table[own[:, :, None], own[:, None, :]]
            else:
                parts = own.split(max(1, (1 << 20) // (size * width))) if self._is_on_host else [own]
                gram = torch.cat([chosen @ chosen.mT for chosen in (torch.embedding(self.atoms, p) for p in parts)])
                gram /= self._norms[own][:, :, None] * self._norms[own][:, None, :]
            yield slice(start, start + batch_rows), gram

    def _improve(self, codes: PaddedCodes, gradient: Tensor, step: Tensor, iterations: int) -> None:
        """Run FISTA on the working sets. It changes the activations of `codes`, and each row's `step`, in place."""
        for rows, gram in self.set_grams(codes.factors):
            norms = self._norms[codes.factors[rows]]
            code, step[rows] = _take_steps(
                gram, codes.activations[rows] * norms, gradient[rows] / norms, step[rows], iterations
            )
            codes.activations[rows] = code / norms

    def _finished_on_host(self, codes: PaddedCodes, states: Tensor, penalty: float, tol: float) -> PaddedCodes:
        """Solve the rows on which FISTA has given up, exactly and on the host."""
        given, atoms = download(states, self.atoms)
        found = finish_misses(codes.to_host(len(self.atoms)), given, atoms, penalty, tol, None)
        return PaddedCodes.from_host(found, states.device)


def _zero_codes(states: Tensor) -> PaddedCodes:
    zeros = states.new_zeros(len(states), 1)
    return PaddedCodes(zeros.long(), zeros, zeros[:, 0])


def _working_sets(
    codes: PaddedCodes, own: Tensor, correlations: Tensor, maxima: Tensor, size: int
) -> tuple[PaddedCodes, Tensor]:
    """Return the codes on new working sets of `size` atoms, and the correlations of those atoms.

    `own` has the correlations of the codes' current entries. In `correlations`, those entries are minus infinity.
    """
    groups = maxima.shape[1]
    leading = maxima.topk(min(size, groups), sorted=False).indices
    others = (leading[:, None] + torch.arange(0, correlations.shape[1], groups, device=maxima.device)[:, None]).flatten(
        1
    )
    theirs = correlations.gather(1, others)
    ranked = torch.cat([own.masked_fill(codes.activations > 0, math.inf), theirs], 1)
    chosen = ranked.topk(size, sorted=False).indices
    # With sorted factors, a set's Gram matrix is read from the full one four times as fast.
    factors, order = torch.cat([codes.factors, others], 1).gather(1, chosen).sort(1)
    chosen = chosen.gather(1, order)
    activations = torch.cat([codes.activations, torch.zeros_like(theirs)], 1).gather(1, chosen)
    return PaddedCodes(factors, activations, codes.violation), torch.cat([own, theirs], 1).gather(1, chosen)


def _dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(2, keepdim=True)


def _take_steps(gram: Tensor, code: Tensor, gradient: Tensor, step: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
    """Run FISTA on a batch of small problems, without synchronising. Return better codes and each row's next step.

    `gram` is (rows, size, size), for atoms of unit length. `code` and its downhill `gradient` are (rows, size).

    The textbook step `1 / L` is safe for all of a row's atoms, but a row moves only on its support, which is far better
    conditioned. So each row fits its step to the curvature along its last move, and rejects a move that overshoots.
    The gradient is affine in the code, so the gradient at the extrapolated point follows from two known ones.
    """
    now = last = torch.stack([code, gradient], 1)
    step, tiny = step[:, None, None], torch.finfo(code.dtype).tiny
    age = torch.zeros_like(step)  # accepted moves since the last restart
    for _ in range(iterations):
        ahead = torch.lerp(now, last, -age / (age + 4))
        move = torch.maximum(step * ahead[:, 1:], -ahead[:, :1])
        change = move @ gram
        curvature = (_dot(move, change) / _dot(move, move).clamp_min(tiny)).clamp_min(tiny)
        ahead[:, :1] += move
        ahead[:, 1:] -= change
        accepted = step * curvature <= _OVERSHOOT
        downhill = _dot(move, ahead[:, :1] - now[:, :1]) >= 0
        # After a rejected move the row tries again from where it is, with a shorter step and no momentum.
        last, now = now, torch.where(accepted, ahead, now)
        age = (age + 1) * (accepted & downhill)
        step = torch.minimum(_SAFETY / curvature, (_GROWTH * step).clamp_max(_LONGEST_STEP))
    return now[:, 0], step[:, 0, 0]
