"""Integrated gradients: the mean gradient of an output along a straight path.

The output is known at the ends of every stretch of the path, so the error of Simpson's rule on a stretch is known too.
The worst stretches are halved until the errors, added without their signs, are a small part of the whole change.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_FIRST_POINTS, _MOST_POINTS = 9, 257
_AIM = 0.03  # of the change in output
ROUNDING = 1e-4  # an error in an output that is no error of the rule

# For some shares of the way, it gives the outputs (points,) and their gradients (points, ...).
Evaluate = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Integral:
    gradient: np.ndarray  # the mean along the path
    start: float  # the output at the path's ends
    end: float
    points: int


def integrate(evaluate: Evaluate, step: np.ndarray) -> Integral:
    """`step` leads from the path's start to its end, and has the shape of a gradient."""
    values: dict[float, float] = {}
    gradients: dict[float, np.ndarray] = {}
    slopes: dict[float, float] = {}
    new = np.linspace(0, 1, _FIRST_POINTS)
    while True:
        for point, value, gradient in zip(new.tolist(), *evaluate(new), strict=True):
            values[point], gradients[point] = float(value), gradient
            slopes[point] = float(np.sum(gradient * step, dtype=np.float64))
        points = np.array(sorted(values))
        firsts, middles, lasts = points[:-1:2], points[1::2], points[2::2]
        slope, value = (np.array([known[point] for point in points]) for known in (slopes, values))
        errors = np.abs((lasts - firsts) * (slope[:-1:2] + 4 * slope[1::2] + slope[2::2]) / 6 - np.diff(value[::2]))
        allowed = _AIM * abs(value[-1] - value[0]) + ROUNDING
        if errors.sum() <= allowed or len(points) >= _MOST_POINTS:
            break
        # Halving a stretch takes away most of its error, so the best ones may keep half of what is allowed.
        order = np.argsort(errors)
        worst = order[np.cumsum(errors[order]) > allowed / 2][-max(1, (_MOST_POINTS - len(points)) // 2) :]
        new = np.concatenate([firsts[worst] + middles[worst], middles[worst] + lasts[worst]]) / 2
    weights, widths = np.zeros(len(points)), (lasts - firsts) / 6
    weights[:-1:2] += widths
    weights[1::2] += 4 * widths
    weights[2::2] += widths
    mean = sum(weight * gradients[point] for weight, point in zip(weights, points, strict=True))
    return Integral(np.asarray(mean), value[0], value[-1], len(points))
