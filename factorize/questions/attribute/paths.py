"""The straight path from a baseline's states to a text's, its split into factors, and the mean gradient along it.

With another text as the baseline, the path starts at that text's states. Without one, an ordinary token starts at the
layer's mean, where its code is zero, and a special token starts at the state that it has when the text is removed.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_matrix

from factorize.corpus.framed import KEPT
from factorize.model.predictor import Pass, Predictor, Rerun
from factorize.model.text_coder import TextCoder
from factorize.questions.attribute.cases import Case, measure_of, with_answer

TOL = 1e-4  # the codes' tolerance is finer than a run's, since two codes are subtracted
_FIRST_POINTS, _MOST_POINTS = 5, 257
_NARROWEST = 1e-5  # Where the output jumps, as in a mixture of experts, halving an interval would never end.
_AIM, _AIM_WITHOUT_SIGNS = 0.04, 0.1  # the errors that are allowed, as shares of the change in output
ROUNDING = 1e-4  # an error of this size comes from rounding in the model, and not from the integration


@dataclass(frozen=True)
class Path:
    """The paths at one layer of some cases of equal length. Matrices have a row for each position of each case."""

    layer: int
    states: np.ndarray  # (cases, positions, width), where the path ends
    step: np.ndarray  # the same shape: the end minus the start
    codes: csr_matrix  # (cases * positions, factors), at the end
    code_step: csr_matrix
    special: np.ndarray  # (cases, positions) masks of the tokens that have no code
    outliers: np.ndarray
    atoms: np.ndarray
    scale: np.ndarray

    @property
    def is_coded(self) -> np.ndarray:
        return ~self.special & ~self.outliers

    def rebuilt(self, codes: csr_matrix) -> np.ndarray:
        """Return what some rows of activations add to the states, as (rows of cases, positions, width)."""
        return (codes @ self.atoms * self.scale).reshape(-1, *self.states.shape[1:])

    def estimates(self, gradients: np.ndarray) -> csr_matrix:
        """Return each factor's part of the change at each position, given the mean gradient along the path."""
        used = np.unique(self.code_step.indices)
        slopes = (gradients.reshape(-1, gradients.shape[-1]) * self.scale) @ self.atoms[used].T
        found = self.code_step.astype(np.float64)
        rows = np.repeat(np.arange(found.shape[0]), np.diff(found.indptr))
        found.data *= slopes[rows, np.searchsorted(used, found.indices)]
        return found


class Batch:
    """Cases of equal length that pass through the model together. Either all have an `instead` text, or none has."""

    def __init__(self, predictor: Predictor, coder: TextCoder, cases: list[Case], layers: list[int]) -> None:
        self.coder, at = coder, np.array([case.at for case in cases])
        self._pass = Pass(predictor, windows := [case.window for case in cases], at, layers)
        self.logits = self._pass.logits
        self.cases = [with_answer(predictor, case, logits) for case, logits in zip(cases, self.logits, strict=True)]
        self._measure = measure_of(predictor, self.cases)
        self.outputs = self._measure(self.logits, torch.arange(len(cases))).numpy()
        self._special = np.stack([window.special for window in windows])
        self._other: dict[int, np.ndarray] | None = None
        if insteads := [case.instead for case in cases if case.instead is not None]:
            self._other = Pass(predictor, insteads, at, layers).states
            self._special |= np.stack([own.special for own in insteads])
        elif self._special.any():
            bare = [own.only(own.special).changed(KEPT, np.array(1)) for own in windows if own.special.any()]
            self._bare = dict(zip(layers, coder.model.states(bare, layers), strict=True))

    def _normalized(self, states: np.ndarray, layer: int) -> np.ndarray:
        return self.coder.dictionary.normalize(states.reshape(-1, states.shape[-1]), layer)

    def _codes(self, normalized: np.ndarray, is_coded: np.ndarray, layer: int) -> csr_matrix:
        rows = np.flatnonzero(is_coded)
        spread = csr_matrix((np.ones(len(rows), np.float32), (rows, np.arange(len(rows)))), (is_coded.size, len(rows)))
        return spread @ self.coder.dictionary.encode_normalized(normalized[rows], layer, TOL)

    def path(self, layer: int) -> Path:
        dictionary, states = self.coder.dictionary, self._pass.states[layer]
        index, ends = dictionary.layers.index(layer), [self._normalized(states, layer)]
        if self._other is None:
            start = np.broadcast_to(dictionary.mean[index], states.shape).copy()
            if self._special.any():
                start[self._special] = self._bare[layer]
        else:
            ends.append(self._normalized(start := self._other[layer], layer))
        outliers = np.any([dictionary.outliers(end, layer) for end in ends], axis=0).reshape(self._special.shape)
        codes = [self._codes(end, ~self._special & ~outliers, layer) for end in ends]
        code_step = codes[0] if self._other is None else codes[0] - codes[1]
        masks, scale = (self._special, outliers & ~self._special), dictionary.scale[index]
        return Path(layer, states, states - start, codes[0], code_step, *masks, dictionary.atoms, scale)

    def word_step(self, path: Path) -> np.ndarray:
        """Return how much of a path's step is in the word parts, which are zero at the layer's mean."""
        ends = [(path.states, path.codes, [case.window for case in self.cases])]
        if self._other is not None:
            insteads = [case.instead for case in self.cases if case.instead is not None]
            ends.append((self._other[path.layer], path.codes - path.code_step, insteads))
        step, rows = np.zeros_like(path.step), path.is_coded.ravel()
        for sign, (states, codes, windows) in zip((1, -1), ends, strict=False):
            ids, own = np.concatenate([window.ids for window in windows]), self._normalized(states, path.layer)
            step[path.is_coded] += sign * self.coder.word_parts.of(ids[rows], own[rows], codes[rows], path.layer)
        return step * path.scale

    def rerun(
        self, states: dict[int, np.ndarray], gradients: bool = False, later: dict[int, int] | None = None
    ) -> dict[int, Rerun]:
        """Run the model on from other states (rows, positions, width) of some layers. Rows cycle through the cases.

        `later` gives, for each of those layers, a later layer whose states are also returned.
        """
        layers, counts = sorted(states), [len(states[layer]) for layer in sorted(states)]
        inputs = np.concatenate([np.arange(count) % len(self.cases) for count in counts])
        wanted = None if later is None else np.repeat([later[layer] for layer in layers], counts)
        given = np.repeat(layers, counts), inputs, np.concatenate([states[layer] for layer in layers])
        found = self._pass.rerun(*given, self._measure, gradients, wanted)
        parts = (np.split(part, np.cumsum(counts)[:-1]) for part in vars(found).values())
        return dict(zip(layers, map(Rerun, *parts), strict=True))


class Integral:
    """Integrated gradients: the mean gradient of an output along the straight path `step`.

    Pass the `wanted` points to `add` until none are left. The output is known at both ends of every interval, so the
    error of Simpson's rule on an interval is known too. The worst intervals are halved until the errors are a small
    part of the whole change: both in sum and in absolute value, so that large errors cannot cancel each other.
    """

    def __init__(self, step: np.ndarray) -> None:
        self._step, self.wanted = step, np.linspace(0, 1, _FIRST_POINTS)  # from 0 at the start to 1 at the end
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
        # Halving an interval removes most of its error, so the best intervals may use up the whole allowance.
        order = np.argsort(sizes)
        worst = order[np.cumsum(sizes[order]) > allowed[0]][-max(1, (_MOST_POINTS - len(points)) // 2) :]
        worst = worst[(lasts - firsts)[worst] > _NARROWEST]
        self.wanted = np.concatenate([firsts[worst] + middles[worst], middles[worst] + lasts[worst]]) / 2

    def mean_gradient(self) -> np.ndarray:
        points = np.array(sorted(self._known))
        weights, widths = np.zeros(len(points)), np.diff(points[::2]) / 6
        weights[:-1:2] += widths
        weights[1::2] += 4 * widths
        weights[2::2] += widths
        return np.asarray(sum(weight * self._known[at][2] for weight, at in zip(weights, points, strict=True)))
