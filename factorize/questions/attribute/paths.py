"""The straight path from a baseline's states to a text's, split into factors and what they leave out.

With another text as the baseline, the path starts at that text's states. From *nothing*, an ordinary token starts at
the layer's mean, where its code is zero, and a special token at the state that it has when the text is taken away.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_matrix

from factorize.corpus.framed import frame
from factorize.model.predictor import Pass, Predictor, Rerun
from factorize.model.text_coder import TextCoder
from factorize.questions.attribute.cases import Case, measure_of, with_answer

TOL = 1e-4  # of codes: finer than a run's, since two codes are subtracted


@dataclass(frozen=True)
class Path:
    """At one layer, for some cases of equal length. A row of a matrix is a position of a case, case by case."""

    layer: int
    states: np.ndarray  # (cases, positions, width), where the path ends
    step: np.ndarray  # the same shape: the end less the start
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
    """Some cases of equal length, which all have a text to compare with, or all have none."""

    def __init__(self, predictor: Predictor, coder: TextCoder, cases: list[Case], layers: list[int]) -> None:
        self._coder, at = coder, np.array([case.at for case in cases])
        ids = np.stack([case.window.ids for case in cases])
        self._pass = Pass(predictor, ids, at, layers)
        self.logits = self._pass.logits
        self.cases = [with_answer(predictor, case, logits) for case, logits in zip(cases, self.logits, strict=True)]
        self._measure = measure_of(predictor, self.cases)
        self.outputs = self._measure(self.logits, torch.arange(len(cases))).numpy()
        self._special = np.stack([case.window.special for case in cases]) & (ids != coder.model.tokenizer.mask)
        self._other: dict[int, np.ndarray] | None = None
        if insteads := [case.instead for case in cases if case.instead is not None]:
            self._other = Pass(predictor, np.stack([window.ids for window in insteads]), at, layers).states
            self._special |= np.stack([own.special & (own.ids != coder.model.tokenizer.mask) for own in insteads])
        elif self._special.any():
            bare = [frame(row[own][:, None], [], []) for row, own in zip(ids, self._special, strict=True) if own.any()]
            self._bare = dict(zip(layers, coder.model.states(bare, layers), strict=True))

    def _normalized(self, states: np.ndarray, layer: int) -> np.ndarray:
        return self._coder.dictionary.normalize(states.reshape(-1, states.shape[-1]), layer)

    def _codes(self, normalized: np.ndarray, is_coded: np.ndarray) -> csr_matrix:
        rows = np.flatnonzero(is_coded)
        spread = csr_matrix((np.ones(len(rows), np.float32), (rows, np.arange(len(rows)))), (is_coded.size, len(rows)))
        return spread @ self._coder.dictionary.encode_normalized(normalized[rows], TOL)

    def path(self, layer: int) -> Path:
        dictionary, states = self._coder.dictionary, self._pass.states[layer]
        index, ends = dictionary.layers.index(layer), [self._normalized(states, layer)]
        if self._other is None:
            start = np.broadcast_to(dictionary.mean[index], states.shape).copy()
            if self._special.any():
                start[self._special] = self._bare[layer]
        else:
            ends.append(self._normalized(start := self._other[layer], layer))
        outliers = np.any([dictionary.outliers(end, layer) for end in ends], axis=0).reshape(self._special.shape)
        codes = [self._codes(end, ~self._special & ~outliers) for end in ends]
        code_step = codes[0] if self._other is None else codes[0] - codes[1]
        masks = self._special, outliers & ~self._special
        return Path(
            layer, states, states - start, codes[0], code_step, *masks, dictionary.atoms, dictionary.scale[index]
        )

    def rerun(
        self, states: dict[int, np.ndarray], gradients: bool = False, later: dict[int, int] | None = None
    ) -> dict[int, Rerun]:
        """Follow the output from other states (rows, positions, width) of some layers. Rows cycle through the cases.

        `later` has for each of the layers the one at which the states are read.
        """
        layers, counts = sorted(states), [len(states[layer]) for layer in sorted(states)]
        inputs = np.concatenate([np.arange(count) % len(self.cases) for count in counts])
        wanted = None if later is None else np.repeat([later[layer] for layer in layers], counts)
        given = np.repeat(layers, counts), inputs, np.concatenate([states[layer] for layer in layers])
        found = self._pass.rerun(*given, self._measure, gradients, wanted)
        parts = (np.split(part, np.cumsum(counts)[:-1]) for part in vars(found).values())
        return dict(zip(layers, map(Rerun, *parts), strict=True))
