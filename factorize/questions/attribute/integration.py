"""Integrated gradients: the mean gradient of an output along a straight path.

The output is known at the ends of every stretch of the path, so the error of Simpson's rule on a stretch is known too.
The worst stretches are halved until the errors are a small part of the whole change: in sum, and also without their
signs, so that large ones cannot hide each other.
"""

import numpy as np

_FIRST_POINTS, _MOST_POINTS = 5, 257
_AIM, _AIM_WITHOUT_SIGNS = 0.04, 0.1  # of the change in output
ROUNDING = 1e-4  # an error in an output that is no error of the rule


class Integral:
    """`step` leads from the path's start to its end. Give `add` the points that are `wanted`, until none are."""

    def __init__(self, step: np.ndarray) -> None:
        self._step, self.wanted = step, np.linspace(0, 1, _FIRST_POINTS)  # as shares of the way
        self._known: dict[float, tuple[float, float, np.ndarray]] = {}  # the output, its slope and its gradient

    @property
    def points(self) -> int:
        return len(self._known)

    @property
    def change(self) -> float:
        return self._known[1][0] - self._known[0][0]

    def add(self, values: np.ndarray, gradients: np.ndarray) -> None:
        """Take the outputs (points,) at the wanted points, and their gradients (points, ...)."""
        for point, value, gradient in zip(self.wanted.tolist(), values.tolist(), gradients, strict=True):
            self._known[point] = value, float(np.sum(gradient * self._step, dtype=np.float64)), gradient
        points = np.array(sorted(self._known))
        firsts, middles, lasts = points[:-1:2], points[1::2], points[2::2]
        value, slope = np.array([self._known[point][:2] for point in points]).T
        errors = (lasts - firsts) * (slope[:-1:2] + 4 * slope[1::2] + slope[2::2]) / 6 - np.diff(value[::2])
        allowed, sizes = np.array([_AIM, _AIM_WITHOUT_SIGNS]) * abs(self.change) + ROUNDING, np.abs(errors)
        if (abs(errors.sum()) <= allowed[0] and sizes.sum() <= allowed[1]) or len(points) >= _MOST_POINTS:
            self.wanted = np.zeros(0)
            return
        # Halving a stretch takes away most of its error, so the best ones may keep what is allowed.
        order = np.argsort(sizes)
        worst = order[np.cumsum(sizes[order]) > allowed[0]][-max(1, (_MOST_POINTS - len(points)) // 2) :]
        self.wanted = np.concatenate([firsts[worst] + middles[worst], middles[worst] + lasts[worst]]) / 2

    def mean_gradient(self) -> np.ndarray:
        points = np.array(sorted(self._known))
        weights, widths = np.zeros(len(points)), np.diff(points[::2]) / 6
        weights[:-1:2] += widths
        weights[1::2] += 4 * widths
        weights[2::2] += widths
        return np.asarray(sum(weight * self._known[at][2] for weight, at in zip(weights, points, strict=True)))
