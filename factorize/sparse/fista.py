"""Batched FISTA in PyTorch, for any device, with a step and a restart for each row.

The textbook step `1 / L` suits the whole dictionary, but a row moves only on its support, which is far better
conditioned. So each row fits its step to the curvature along its last move, and rejects a move that overshoots.
The gradient is affine in the code, so the one at the extrapolated point is a blend of two already known: an
iteration takes one gradient, at the new code, and that is also the row's certificate.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np
import torch
from scipy.sparse import csr_matrix
from torch import Tensor

from factorize.sparse.pivoting import finish_misses
from factorize.sparse.problem import SparseCodes, checked_codes, stack_rows

_SAFETY = 0.8  # the share of `1 / curvature` that a row takes as its next step
_GROWTH = 2.0  # the most that a step grows in one iteration
_OVERSHOOT = 1.7  # of `step * curvature`; descent along the move ends at 2
_MAX_ITERATIONS = 2000
_CPU_ROWS = 256  # so that a batch's arrays stay in cache
_LIVE_ARRAYS = 16  # of a batch's size, at the peak of an iteration


@dataclass
class _Rows:
    """The rows still being solved. Codes and gradients are (rows, factors), scalars (rows, 1)."""

    number: Tensor
    given: Tensor  # what the gradient is taken from: the states, or in the Gram form the gradient at zero
    code: Tensor
    gradient: Tensor
    last_code: Tensor
    last_gradient: Tensor
    step: Tensor
    age: Tensor  # accepted moves since the last restart
    violation: Tensor
    iterations: Tensor

    def select(self, rows: Tensor) -> "_Rows":
        return _Rows(*(getattr(self, field.name)[rows] for field in fields(self)))


@dataclass(frozen=True)
class DenseCodes:
    codes: Tensor  # (states, factors)
    violation: Tensor  # (states,)
    iterations: Tensor  # (states,)


class FistaSolver:
    def __init__(self, atoms: Tensor) -> None:
        self.atoms = atoms
        factors, width = atoms.shape
        # A gradient costs `factors ** 2` by the Gram matrix, and `2 * factors * width` through the residual.
        self._gram = atoms @ atoms.T if factors < 2 * width else None
        self._first_step = 0.2 / (float(atoms.square().sum(1).max()) or 1)
        # Dropping finished rows makes the host wait for the device, so a GPU does it less often.
        self.burst = 1 if atoms.device.type == "cpu" else 4
        self._batch_rows = _CPU_ROWS
        if atoms.is_cuda:
            cached = torch.cuda.memory_reserved(atoms.device) - torch.cuda.memory_allocated(atoms.device)
            free = torch.cuda.mem_get_info(atoms.device)[0] + cached
            self._batch_rows = max(1, free // (2 * _LIVE_ARRAYS * factors * atoms.element_size()))

    def solve(self, states: np.ndarray, penalty: float, tol: float, residual: np.ndarray | None = None) -> SparseCodes:
        parts = []
        for rows, found in self.batches(torch.tensor(np.ascontiguousarray(states)), penalty, tol):
            if residual is not None:
                residual[rows] = states[rows] - (found.codes @ self.atoms).cpu().numpy()
            at, factors = found.codes.nonzero(as_tuple=True)
            sparse = (found.codes.count_nonzero(1), factors.int(), found.codes[at, factors], found.violation.double())
            parts.append([part.cpu().numpy() for part in sparse])
        counts, indices, activations, violation = (np.concatenate(part) for part in zip(*parts, strict=True))
        result = SparseCodes(stack_rows(counts, indices, activations, len(self.atoms)), violation)
        if (violation <= tol).all():
            return result
        return finish_misses(result, states, self.atoms.cpu().numpy(), penalty, tol, residual)

    def solve_tensor(self, states: Tensor, penalty: float, tol: float, warn_above: float) -> Tensor:
        """Return dense codes on the device. Only the rows that miss `tol` go to the host, to be solved exactly."""
        parts = [(found.codes, found.violation) for _, found in self.batches(states, penalty, tol)]
        codes, violation = map(torch.cat, zip(*parts, strict=True))
        if (missed := ~(violation <= tol)).any():
            start, worst, rows = (part[missed].numpy(force=True) for part in (codes, violation, states))
            exact = finish_misses(
                SparseCodes(csr_matrix(start), worst), rows, self.atoms.numpy(force=True), penalty, tol, None
            )
            codes[missed] = codes.new_tensor(checked_codes(exact, warn_above).toarray())
        return codes

    def batches(self, states: Tensor, penalty: float, tol: float) -> Iterator[tuple[slice, DenseCodes]]:
        """At least one batch, each as large as memory allows."""
        start = 0
        while True:
            rows = slice(start, min(start + self._batch_rows, len(states)))
            try:
                found = self.iterate(states[rows].to(self.atoms), penalty, tol)
            except torch.OutOfMemoryError:
                if rows.stop - start <= 1:
                    raise
                self._batch_rows = (rows.stop - start) // 2
                continue
            yield rows, found
            if (start := rows.stop) == len(states):
                return

    def iterate(self, states: Tensor, penalty: float, tol: float) -> DenseCodes:
        """Code one batch on the device."""
        at_zero = states @ self.atoms.T - penalty
        column = at_zero.new_zeros(len(states), 1)
        rows = _Rows(
            number=torch.arange(len(states), device=states.device),
            given=states if self._gram is None else at_zero,
            code=torch.zeros_like(at_zero),
            gradient=at_zero,
            last_code=torch.zeros_like(at_zero),
            last_gradient=at_zero,
            step=column + self._first_step,
            age=column,
            violation=at_zero.amax(1, keepdim=True).relu() / penalty,
            iterations=column.long(),
        )
        found = DenseCodes(torch.zeros_like(at_zero), column[:, 0].clone(), column[:, 0].long())
        # The margin keeps a row within `tol` when its violation is computed again in another precision.
        goal = 0.9 * tol
        for done in range(self.burst, _MAX_ITERATIONS + 1, self.burst):
            for _ in range(self.burst):
                self._advance(rows, penalty, goal)
            going = (rows.violation[:, 0] > goal) & (done < _MAX_ITERATIONS)
            if not going.all():
                number = rows.number[~going]
                found.codes[number] = rows.code[~going]
                found.violation[number] = rows.violation[~going, 0]
                found.iterations[number] = rows.iterations[~going, 0]
                rows = rows.select(going)
            if len(rows.number) == 0:
                break
        return found

    def _gradient(self, given: Tensor, code: Tensor, penalty: float) -> Tensor:
        if self._gram is not None:
            return torch.addmm(given, code, self._gram, alpha=-1)
        return (torch.addmm(given, code, self.atoms, alpha=-1) @ self.atoms.T).sub_(penalty)

    def _advance(self, rows: _Rows, penalty: float, goal: float) -> None:
        """One iteration, with no host sync. A row that has reached `goal` stays as it is."""
        momentum = rows.age / (rows.age + 4)
        ahead = torch.lerp(rows.code, rows.last_code, -momentum)
        ahead_gradient = torch.lerp(rows.gradient, rows.last_gradient, -momentum)
        code = torch.addcmul(ahead, rows.step, ahead_gradient).relu_()
        gradient = self._gradient(rows.given, code, penalty)

        move = ahead.sub_(code)  # points backwards, as does the change in the gradient below
        tiny = torch.finfo(move.dtype).tiny
        curvature = (_dot(move, gradient - ahead_gradient) / _dot(move, move).clamp_min(tiny)).clamp_min(tiny)
        going = rows.violation > goal
        accepted = going & (rows.step * curvature <= _OVERSHOOT)
        uphill = _dot(move, code - rows.code) > 0
        # Off the support `-gradient * sign(code)` is zero, so only a positive gradient counts there.
        violation = torch.maximum(gradient.amax(1, True), -(gradient * code.sign()).amin(1, True)) / penalty

        rows.last_code = torch.where(accepted, rows.code, rows.last_code)
        rows.last_gradient = torch.where(accepted, rows.gradient, rows.last_gradient)
        rows.code = torch.where(accepted, code, rows.code)
        rows.gradient = torch.where(accepted, gradient, rows.gradient)
        rows.violation = torch.where(accepted, violation.relu(), rows.violation)
        rows.age = torch.where(accepted, (rows.age + 1) * ~uphill, rows.age)
        rows.step = torch.minimum(_SAFETY / curvature, _GROWTH * rows.step)
        rows.iterations = rows.iterations + going


def _dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(1, keepdim=True)
