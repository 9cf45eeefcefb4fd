"""Integrated gradients: the mean gradient of an output along each layer's path."""

import numpy as np
from scipy.interpolate import CubicSpline

from factorize.progress import Progress, Report
from factorize.questions.attribute.paths import ROUNDING, Batch, Path

_FIRST_POINTS, _MOST_POINTS = np.linspace(0, 1, 5), 257
_NARROWEST = 1e-5  # Where the output jumps, as in a mixture of experts, halving an interval would never end.
_AIM, _AIM_WITHOUT_SIGNS = 0.04, 0.2  # the errors that are allowed, as shares of the change in output
_LEFT = 0.6  # A round leaves intervals as they are, up to this share of the error that is allowed or is there.
_OVER_ROUNDING = 100


class Integral:
    """The mean gradient along the straight path `step`, which goes from the point 0 to the point 1.

    Pass the `wanted` points to `add` until none are left. A cubic spline joins the gradients. The output is known at
    every point, so the spline's error between two points is known too. The worst intervals are halved until the errors
    are a small part of the whole change: both in sum and in absolute value, so that large errors cannot cancel.
    """

    def __init__(self, step: np.ndarray) -> None:
        self._step, self.wanted = step, _FIRST_POINTS
        self._known: dict[float, tuple[float, float, np.ndarray]] = {}  # the output, its slope and its gradient

    @property
    def points(self) -> int:
        return len(self._known)

    @property
    def change(self) -> float:
        return self._known[1][0] - self._known[0][0]

    def _weights(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the points in order, and their weights (intervals, points) in the integral over each interval."""
        points = np.array(sorted(self._known))
        spline = CubicSpline(points, np.eye(len(points)), bc_type="natural")
        return points, np.diff(spline.antiderivative()(points), axis=0)

    def add(self, points: np.ndarray, values: np.ndarray, gradients: np.ndarray) -> None:
        """Take the outputs (points,) at some of the wanted points, and their gradients (points, ...)."""
        for point, value, gradient in zip(points.tolist(), values.tolist(), gradients, strict=True):
            self._known[point] = value, float(np.sum(gradient * self._step, dtype=np.float64)), gradient
        self.wanted = np.setdiff1d(self.wanted, points)
        if not len(self.wanted):
            self.wanted = self._finer_points()

    def _finer_points(self) -> np.ndarray:
        points, weights = self._weights()
        values, slopes = np.array([self._known[point][:2] for point in points]).T
        sizes = np.abs(errors := weights @ slopes - np.diff(values))
        allowed = np.maximum(np.array([_AIM, _AIM_WITHOUT_SIGNS]) * abs(self.change), [ROUNDING / 2, 2 * ROUNDING])
        if (abs(errors.sum()) <= allowed[0] and sizes.sum() <= allowed[1]) or len(points) >= _MOST_POINTS:
            return np.zeros(0)
        order = np.argsort(sizes)
        worst = order[np.cumsum(sizes[order]) > _LEFT * min(allowed[1], sizes.sum())][len(points) - _MOST_POINTS :]
        worst = np.sort(worst[np.diff(points)[worst] > _NARROWEST])
        return np.asarray(points[worst] + points[worst + 1]) / 2

    def near_gradient(self) -> np.ndarray:
        """Return the gradient near the path's end. One swap goes only a short way, so this estimates its effect."""
        return (self._known[0.75][2] + self._known[1][2]) / 2

    def mean_gradient(self) -> np.ndarray:
        points, weights = self._weights()
        return np.asarray(sum(own * self._known[at][2] for own, at in zip(weights.sum(axis=0), points, strict=True)))


def _start_roughly(batch: Batch, paths: dict[int, Path], integrals: dict[int, Integral], first: int) -> set[int]:
    """Return the layers whose paths a model may follow with its 16-bit products, and add their exact starts.

    Those are the paths whose change in output is far over the error that such products make at any path's start.
    """
    if batch.coder.model.dtype == "float32" or not batch.coder.model.runs_in_float32:
        return set()
    starts = {layer: path.states - path.step for layer, path in paths.items()}
    exact, rough = batch.rerun(starts), batch.rerun(starts, gradients=True, rough_from=first)
    least = _OVER_ROUNDING * max(abs(exact[layer].values[0] - rough[layer].values[0]) for layer in paths)
    layers = {layer for layer in paths if abs(batch.outputs[0] - exact[layer].values[0]) > least}
    for layer in layers:
        integrals[layer].add(np.zeros(1), exact[layer].values, rough[layer].gradients)
    return layers


def integrate(batch: Batch, paths: dict[int, Path], report: Report) -> dict[int, Integral]:
    """Integrate along the paths of a batch's one case. In each round, the layers pass through the model together."""
    integrals = {layer: Integral(path.step[0]) for layer, path in paths.items()}
    for layer, gradients in batch.own.gradients(batch.measure).items():
        integrals[layer].add(np.ones(1), batch.outputs, gradients)
    first = int(np.any([path.step[0] for path in paths.values()], axis=(0, 2)).argmax())  # No earlier position moves.
    rough = _start_roughly(batch, paths, integrals, first)
    while wanted := {layer: own.wanted for layer, own in integrals.items() if len(own.wanted)}:
        report(Progress("explain", len(paths) - len(wanted), len(paths), "layers"))
        for is_rough in {layer in rough for layer in wanted}:
            layers = [layer for layer in wanted if (layer in rough) == is_rough]
            states = {at: paths[at].states - (1 - wanted[at][:, None, None]) * paths[at].step for at in layers}
            for layer, found in batch.rerun(states, gradients=True, rough_from=first if is_rough else None).items():
                integrals[layer].add(wanted[layer], found.values, found.gradients)
    return integrals
