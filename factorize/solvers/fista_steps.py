"""FISTA on a batch of small problems, each with its own Gram matrix, step and restart. Nothing here waits for a device.

The textbook step `1 / L` suits all of a row's atoms, but a row moves only on its support, which is far better
conditioned. So each row fits its step to the curvature along its last move, and rejects a move that overshoots.
The gradient is affine in the code, so the one at the extrapolated point is a blend of two that are known.
"""

import torch
from torch import Tensor

FIRST_STEP = 0.2

_SAFETY = 0.8  # the share of `1 / curvature` that a row takes as its next step
_GROWTH = 2.0  # the most that a step grows in one iteration
_LONGEST_STEP = 64.0
_OVERSHOOT = 1.7  # of `step * curvature`; descent along the move ends at 2


def _dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(2, keepdim=True)


def take_steps(gram: Tensor, code: Tensor, gradient: Tensor, step: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
    """Return better codes, and each row's next step.

    `gram` is (rows, size, size), of atoms of unit length. `code` and its downhill `gradient` are (rows, size).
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
