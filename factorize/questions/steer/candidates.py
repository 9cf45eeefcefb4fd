"""The directions that may bring a behaviour about, from the places where the run's corpus shows it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from factorize.corpus.framed import Ids
from factorize.model.head import Head
from factorize.model.text_coder import TextCoder
from factorize.questions.steer.concepts import sample_of, sampled_windows
from factorize.store.reader import Reader
from factorize.store.text import read_token_ids

_TOKENS = 3000  # in the sampled windows that have the behaviour, and in those that lack it
_SHORTLIST = 24  # the factors whose activation rises most with the behaviour


@dataclass(frozen=True)
class Direction:
    layer: int
    vector: np.ndarray  # what a strength of 1 adds to a raw state
    factors: tuple[int, ...] = ()
    add: float = 0  # the activation of each factor in `vector`


def _slopes(coder: TextCoder, window: Ids, marks: np.ndarray, layers: list[int]) -> np.ndarray:
    """Return the gradient (layers, width) of the marked tokens' log-probability, for a shift of all tokens' states."""
    model, shifts = coder.model, torch.zeros(len(layers), coder.model.width, requires_grad=True)
    inputs, kept = model.pad([window])
    asked, is_steered = kept[marks][kept[marks] > 0], torch.tensor(~model.framed(window).special)[:, None]

    def shift(index: int, states: Tensor) -> Tensor:
        return states + (is_steered * shifts[index]).to(states)

    hooks = {layer: lambda states, at=index: shift(at, states) for index, layer in enumerate(layers)}
    with model.backbone.hooked(hooks, inputs["input_ids"].shape, model.whole, gradients=True):
        logits = Head(model).project(inputs, asked - 1)
        loss = torch.nn.functional.cross_entropy(
            logits, inputs["input_ids"][0, asked].to(logits.device), reduction="sum"
        )
        return -torch.autograd.grad(loss, shifts)[0].numpy()


class Evidence:
    """A sample of the corpus: windows with some `tokens` that show a behaviour, and windows without any."""

    def __init__(self, coder: TextCoder, reader: Reader, tokens: np.ndarray, layers: list[int]) -> None:
        self._coder, self._layers, layout, dictionary = coder, layers, reader.layout, coder.dictionary
        having = np.unique(layout.window_of(tokens))
        lacking = np.setdiff1d(sampled_windows(reader), having)
        numbers = np.sort(np.concatenate([sample_of(reader, own, _TOKENS, 0) for own in (having, lacking)]))
        self._windows, every = read_token_ids(reader.folder, layout, numbers), layout.tokens_of(numbers)
        self._is_shown, self._is_near = np.isin(every, tokens), np.isin(layout.window_of(every), having)
        raw = coder.model.states(self._windows, layers)
        self._states = {layer: dictionary.normalize(own, layer) for layer, own in zip(layers, raw, strict=True)}
        self._is_usual = ~np.any([dictionary.outliers(own, layer) for layer, own in self._states.items()], axis=0)
        self._lengths = {layer: float(np.median(np.linalg.norm(own, axis=1))) for layer, own in self._states.items()}
        self.has_both = bool((self._is_shown & self._is_usual).any() and not self._is_near.all())

    def _direction(self, layer: int, vector: np.ndarray, factors: tuple[int, ...] = ()) -> Direction:
        """Return a direction as long as a typical state, on the normalised scale."""
        size, dictionary = self._lengths[layer] / max(float(np.linalg.norm(vector)), 1e-30), self._coder.dictionary
        return Direction(layer, size * vector * dictionary.scale[dictionary.layers.index(layer)], factors, size)

    def of_factors(self, factors: tuple[int, ...], layer: int) -> Direction:
        return self._direction(layer, self._coder.dictionary.atoms[[*factors]].sum(axis=0), factors)

    def _differences(self, rows: Any) -> list[np.ndarray]:
        """Return how the mean row differs from the other windows': in the behaviour's windows, and at its tokens."""
        means = [
            np.asarray(rows[own & self._is_usual].mean(axis=0)).ravel()
            for own in (~self._is_near, self._is_near, self._is_shown)
        ]
        return [own - means[0] for own in means[1:]]

    def mean_differences(self) -> list[Direction]:
        return [
            self._direction(layer, own) for layer, states in self._states.items() for own in self._differences(states)
        ]

    def factor_candidates(self) -> list[Direction]:
        """Return, for each layer, the factors that go with the behaviour and most make the model write it."""
        dictionary, marks = self._coder.dictionary, np.split(self._is_shown, np.cumsum([*map(len, self._windows)])[:-1])
        with torch.inference_mode(False):
            slopes = sum(
                _slopes(self._coder, *own, self._layers)
                for own in zip(self._windows, marks, strict=True)
                if own[1].any()
            )
        found = []
        for layer, slope in zip(self._layers, np.asarray(slopes), strict=True):
            near, shown = self._differences(dictionary.encode_normalized(self._states[layer], layer))
            rise = np.maximum(near / max(near.max(), 1e-30) + shown / max(shown.max(), 1e-30), 0)
            writing = dictionary.unit_atoms @ (slope * dictionary.scale[dictionary.layers.index(layer)])
            shortlist = np.argsort(-rise, kind="stable")[:_SHORTLIST]
            best = shortlist[np.argsort(-(writing * np.sqrt(rise))[shortlist], kind="stable")].tolist()
            found += [self.of_factors(tuple(own), layer) for own in (best[:1], best[1:2], best[:3], best[:6])]
        return found
