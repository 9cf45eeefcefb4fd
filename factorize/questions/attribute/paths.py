"""The straight path from a baseline's states to a text's, and its split into factors.

With another text as the baseline, the path starts at that text's states. Without one, an ordinary token starts at the
layer's mean, where its code is zero, and a special token starts at the state that it has when the text is removed.
An attention sink then stays as it is.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csr_matrix

from factorize.corpus.framed import KEPT
from factorize.model.predictor import Predictor
from factorize.model.text_coder import TextCoder
from factorize.questions.attribute.cases import Case, measure_of
from factorize.questions.attribute.passes import Pass, Rerun

TOL = 1e-4  # the codes' tolerance is finer than a run's, since two codes are subtracted
ROUNDING = 1e-4  # an error of this size comes from rounding in the model, and not from the integration


@dataclass(frozen=True)
class Path:
    """The paths at one layer of some cases of one shape. Matrices have a row for each position of each case."""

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
    """Cases of one shape that pass through the model together. Either all have an `instead` text, or none has."""

    def __init__(self, predictor: Predictor, coder: TextCoder, cases: list[Case], layers: list[int]) -> None:
        self.predictor, self.coder, self.cases, rows = predictor, coder, cases, torch.arange(len(cases))
        self.own, self.measure = Pass(predictor, [case.input for case in cases], layers), measure_of(predictor, cases)
        self.outputs = self.measure(self.own.logits, rows).numpy(force=True)
        self._special = np.stack([case.input.whole.special for case in cases])
        self._ids = [np.concatenate([case.input.whole.ids for case in cases])]  # at the end of a path, and any start
        self.other: Pass | None = None
        if insteads := [case.instead for case in cases if case.instead is not None]:
            self.other = Pass(predictor, insteads, layers)
            self.other_outputs = self.measure(self.other.logits, rows).numpy(force=True)
            self._special |= self.aligned(np.stack([own.whole.special for own in insteads]))
            self._ids.append(self.aligned(np.stack([own.whole.ids for own in insteads])).ravel())
        elif self._special.any():
            bare = np.concatenate([self._without_text(row, layers) for row in range(len(cases))], axis=1)
            self._bare = dict(zip(layers, bare, strict=True))

    @property
    def is_aligned(self) -> bool:
        """Whether a swap of a layer's states should give the other texts' outputs, and does not for their shapes."""
        return not self.coder.model.backbone.site and any(case.is_aligned for case in self.cases)

    @cached_property
    def _sinks(self) -> np.ndarray:
        """A mask (cases, positions) of the tokens that are outliers at some layer. The model needs them as they are."""
        masks = (self.coder.dictionary.outliers(self._normalized(own, at), at) for at, own in self.own.states.items())
        return np.any([*masks], axis=0).reshape(self._special.shape) & ~self._special

    def aligned(self, others: np.ndarray) -> np.ndarray:
        """Put an array (cases, positions, ...) about the `instead` texts at the positions of the texts."""
        return np.stack([own[case.partners] for own, case in zip(others, self.cases, strict=True)])

    def _without_text(self, row: int, layers: list[int]) -> np.ndarray:
        """Return the states (layers, special tokens, width) that an input's special tokens have without the others."""
        given = self.cases[row].input
        windows = given.windows[:1] if given.shared else given.windows  # An answer's tokens are never special.
        bare = [own.only(own.special).changed(KEPT, np.array(1)) for own in windows if own.special.any()]
        if self.coder.model.causal and bare and given.whole.special[: len(bare[0])].all():
            return np.stack([self.own.states[at][row, : len(bare[0])] for at in layers])  # They come before the text.
        model = self.coder.model
        return model.states(bare, layers) if bare else np.zeros((len(layers), 0, model.width), np.float32)

    def _normalized(self, states: np.ndarray, layer: int) -> np.ndarray:
        return self.coder.dictionary.normalize(states.reshape(-1, states.shape[-1]), layer)

    def _codes(self, normalized: np.ndarray, is_coded: np.ndarray, layer: int) -> csr_matrix:
        rows = np.flatnonzero(is_coded)
        spread = csr_matrix((np.ones(len(rows), np.float32), (rows, np.arange(len(rows)))), (is_coded.size, len(rows)))
        return spread @ self.coder.dictionary.encode_normalized(normalized[rows], layer, TOL)

    def path(self, layer: int) -> Path:
        dictionary, states = self.coder.dictionary, self.own.states[layer]
        index, ends = dictionary.layers.index(layer), [self._normalized(states, layer)]
        if self.other is None:
            start = np.broadcast_to(dictionary.mean[index], states.shape).copy()
            if self._special.any():
                start[self._special] = self._bare[layer]
            start[self._sinks] = states[self._sinks]
        else:
            ends.append(self._normalized(start := self.aligned(self.other.states[layer]), layer))
        outliers = np.any([dictionary.outliers(end, layer) for end in ends], axis=0).reshape(self._special.shape)
        outliers |= self._sinks if self.other is None else False
        codes = [self._codes(end, ~self._special & ~outliers, layer) for end in ends]
        code_step = codes[0] if self.other is None else codes[0] - codes[1]
        masks, scale = (self._special, outliers & ~self._special), dictionary.scale[index]
        return Path(layer, states, states - start, codes[0], code_step, *masks, dictionary.atoms, scale)

    def word_step(self, path: Path) -> np.ndarray:
        """Return how much of a path's step is in the word parts, which are zero at the layer's mean."""
        ends = [(1, path.states, path.codes), (-1, path.states - path.step, path.codes - path.code_step)]
        step, rows = np.zeros_like(path.step), path.is_coded.ravel()
        for ids, (sign, states, codes) in zip(self._ids, ends, strict=False):
            own = self._normalized(states, path.layer)
            step[path.is_coded] += sign * self.coder.word_parts.of(ids[rows], own[rows], codes[rows], path.layer)
        return step * path.scale

    def rerun(
        self,
        states: dict[int, np.ndarray],
        gradients: bool = False,
        later: dict[int, int] | None = None,
        rough_from: int | None = None,
    ) -> dict[int, Rerun]:
        """Run the model on from other states (rows, positions, width) of some layers. Rows cycle through the cases.

        `later` gives, for each of those layers, a later layer whose states are also returned.
        """
        layers, counts = sorted(states), [len(states[layer]) for layer in sorted(states)]
        inputs = np.concatenate([np.arange(count) % len(self.cases) for count in counts])
        wanted = None if later is None else np.repeat([later[layer] for layer in layers], counts)
        given = np.repeat(layers, counts), inputs, np.concatenate([states[layer] for layer in layers])
        found = self.own.rerun(*given, self.measure, gradients, wanted, rough_from)
        parts = (np.split(part, np.cumsum(counts)[:-1]) for part in vars(found).values())
        return dict(zip(layers, map(Rerun, *parts), strict=True))
