"""Outlier dimensions, tokens of huge norm, and what both do to similarity.

Every measure of a dimension is over the *ordinary* states: those of real tokens that are not outliers themselves.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_matrix

from factorize.corpus.sample import SampledWindow
from factorize.corpus.words import word_starts
from factorize.display import Displayed
from factorize.errors import FactorizeError, option
from factorize.learning.learner import unit_rows
from factorize.learning.outliers import OUTLIER_RATIO, ordinary_mask
from factorize.pipeline.dominance import dominance, energies, outlying, recommend
from factorize.questions.study.pages import Study
from factorize.questions.study.subject import Subject, standardized

_LISTED = 5
_EXEMPT = 0.25  # a state is exempt from a dimension if its value there is under this share of the median
_FEWEST_USES = 5


@dataclass(frozen=True)
class Dimension:
    dimension: int
    share: float  # its share of the layer's energy
    outlier: bool
    mean: float
    leads: float  # the share of states in which it is the largest dimension
    cosine_share: float | None  # its share of the mean cosine between random tokens; None if that is about 0
    exempt: float  # the share of states that are exempt from it
    exempt_tokens: list[str]  # the tokens that are exempt in most of their uses, special ones included


@dataclass(frozen=True)
class Similarity:
    random: float  # the mean cosine between two different tokens
    same: float | None  # the mean cosine between two uses of one token


@dataclass(frozen=True)
class HugeToken:
    piece: str
    special: bool
    position: int | None  # its position in the model's input, from 0; None if that varies
    count: int
    ratio: float  # its norm over the median norm
    dimension: int  # its largest dimension


class OutlierLayer(Displayed):
    layer: int
    norm: float  # the median norm
    dimensions: list[Dimension]  # the dimensions with the most energy, largest first
    outlier_dimensions: list[int]
    energy: float  # the share of the energy that the outlier dimensions hold
    centered_energy: float  # the share that the outlier dimensions hold after the states are centred
    similarity: dict[str, Similarity]  # raw, centered, standardized, and with the outlier dimensions removed
    huge: list[HugeToken]
    huge_share: float  # the share of real tokens that have a huge norm
    first_position: float  # the norm of a real token that is put first, with no special one, over the median


@dataclass(frozen=True)
class Carrier:
    factor: int
    share: float  # the share of its atom's squared length that lies in the dimension


@dataclass(frozen=True)
class OutlierDimension:
    dimension: int
    layers: list[int]  # the layers at which it is an outlier
    share: float  # its mean share of the energy, over all layers
    factors: list[Carrier] | None


class WordState(Displayed):
    word: str
    text: str
    start: int
    layers: list[int]  # the first and the last layer of the study
    states: list[list[float]]


class OutlierStudy(Study):
    tokens: int
    dimensions: list[OutlierDimension]
    layers: list[OutlierLayer]
    normalize: str  # the normalisation that is recommended for training
    word: WordState | None


@dataclass(frozen=True)
class Tokens:
    """The token of each state, special tokens included."""

    kinds: np.ndarray  # indices into `pieces`
    pieces: list[str]
    real: np.ndarray
    positions: np.ndarray


def _tokens(subject: Subject, windows: list[SampledWindow]) -> Tokens:
    """List the tokens of all windows. A special token is a kind of its own, even if it has the id of a real one."""
    tokenizer, names = subject.model.tokenizer, dict[int, str]()
    before, after = ([-1 - id for id in ids] for ids in (tokenizer.prefix, tokenizer.suffix))
    for window in windows:
        for id, start, end in window.tokens.tolist():
            names.setdefault(id, window.text[start:end].strip() or window.text[start:end])
    framed = [np.array([*before, *window.tokens[:, 0], *after]) for window in windows]
    ids, kinds = np.unique(np.concatenate(framed), return_inverse=True)
    pieces = [tokenizer.piece(-1 - id) if id < 0 else names[id] for id in ids.tolist()]
    return Tokens(kinds, pieces, ids[kinds] >= 0, np.concatenate([np.arange(len(row)) for row in framed]))


def cosine_parts(directions: np.ndarray, kinds: np.ndarray) -> tuple[np.ndarray, float | None]:
    """Return each dimension's part of the mean cosine between different kinds, and the mean cosine within a kind.

    Both are exact means over all pairs of unit vectors: the dot products of a set's pairs sum to the square of its sum.
    """
    members = csr_matrix((np.ones(len(kinds), np.float32), (kinds, np.arange(len(kinds)))))
    sums, counts = (members @ directions).astype(np.float64), np.bincount(kinds).astype(np.float64)
    within, pairs = np.square(sums).sum(axis=0), counts @ counts
    different = (np.square(sums.sum(axis=0)) - within) / max(len(kinds) ** 2 - pairs, 1)
    own = np.count_nonzero(directions.any(axis=1))
    return different, float((within.sum() - own) / (pairs - len(kinds))) if pairs > len(kinds) else None


def _exempt(values: np.ndarray, ordinary: np.ndarray, tokens: Tokens) -> tuple[float, list[str]]:
    typical = np.median(values[ordinary])
    is_exempt = values * np.sign(typical) < _EXEMPT * abs(typical)
    uses, exempt = np.bincount(tokens.kinds), np.bincount(tokens.kinds, is_exempt)
    kinds = np.flatnonzero((uses >= _FEWEST_USES) & (exempt > uses / 2))
    listed = kinds[np.argsort(-exempt[kinds], kind="stable")][:_LISTED]
    return float(is_exempt[ordinary].mean()), [tokens.pieces[kind] for kind in listed]


def _huge(states: np.ndarray, is_huge: np.ndarray, norm: float, tokens: Tokens) -> list[HugeToken]:
    found = []
    for kind, count in Counter(tokens.kinds[is_huge].tolist()).most_common(_LISTED):
        rows = np.flatnonzero(is_huge & (tokens.kinds == kind))
        position = int(tokens.positions[rows[0]]) if np.ptp(tokens.positions[rows]) == 0 else None
        ratio, largest = np.median(np.linalg.norm(states[rows], axis=1)) / norm, energies(states[rows]).argmax()
        is_special = not tokens.real[rows[0]]
        found.append(HugeToken(tokens.pieces[kind], is_special, position, count, float(ratio), int(largest)))
    return found


def measure_layer(layer: int, states: np.ndarray, tokens: Tokens, first_norm: float) -> tuple[OutlierLayer, np.ndarray]:
    """Return the measures of one layer, and every dimension's share of its energy."""
    is_ordinary, norms = tokens.real.copy(), np.linalg.norm(states, axis=1)
    is_ordinary[tokens.real] = ordinary_mask(states[tokens.real])
    ordinary, kinds, norm = states[is_ordinary], tokens.kinds[is_ordinary], float(np.median(norms[is_ordinary])) or 1.0
    shares = energies(ordinary)
    outliers, leaders = outlying(shares), np.bincount(np.abs(ordinary).argmax(axis=1), minlength=len(shares))
    forms = {
        "raw": lambda: ordinary,
        "centered": lambda: ordinary - ordinary.mean(axis=0),
        "standardized": lambda: standardized(ordinary),
        "removed": lambda: np.delete(ordinary, outliers, axis=1),
    }
    cosines = {name: cosine_parts(unit_rows(form()), kinds) for name, form in forms.items()}
    parts = cosines["raw"][0]
    dimensions = [
        Dimension(
            dimension,
            float(shares[dimension]),
            bool(dimension in outliers),
            float(ordinary[:, dimension].mean()),
            float(leaders[dimension] / len(ordinary)),
            float(parts[dimension] / parts.sum()) if parts.sum() > 0.01 else None,
            *_exempt(states[:, dimension], is_ordinary, tokens),
        )
        for dimension in np.argsort(-shares, kind="stable")[:_LISTED].tolist()
    ]
    is_huge = np.where(tokens.real, ~is_ordinary, norms > OUTLIER_RATIO * norm)
    return OutlierLayer(
        layer=layer,
        norm=norm,
        dimensions=dimensions,
        outlier_dimensions=outliers.tolist(),
        energy=float(shares[outliers].sum()),
        centered_energy=dominance(ordinary, "center"),
        similarity={name: Similarity(float(different.sum()), same) for name, (different, same) in cosines.items()},
        huge=_huge(states, is_huge, norm, tokens),
        huge_share=float(is_huge[tokens.real].mean()),
        first_position=first_norm / norm,
    ), shares


def _first_norms(subject: Subject, windows: list[SampledWindow]) -> dict[int, float]:
    """Return each layer's norm of a real token at position 0. It tells a huge position from a huge special token."""
    longest = sorted((window.tokens[:16, 0] for window in windows[:: max(1, len(windows) // 64)]), key=len)[-32:]
    ids, norms = torch.from_numpy(np.stack([row[: len(longest[0])] for row in longest])).long(), {}

    def take(layer_index: int, states: torch.Tensor) -> None:
        norms[subject.layers[layer_index]] = float(states[:, 0].float().norm(dim=1).median())

    subject.model.backbone.read(subject.layers, take, input_ids=ids, attention_mask=torch.ones_like(ids))
    return norms


def _overall(subject: Subject, layers: list[OutlierLayer], shares: np.ndarray) -> list[OutlierDimension]:
    """Return the dimensions that are outliers at some layer, in order of their mean share of the energy."""
    found = []
    for dimension in sorted({d for layer in layers for d in layer.outlier_dimensions}, key=lambda d: (-shares[d], d)):
        carriers = None
        if subject.coder:
            parts = np.square(subject.coder.dictionary.unit_atoms[:, dimension])
            carriers = [Carrier(f, float(parts[f])) for f in np.argsort(-parts, kind="stable")[:3].tolist()]
        where = [layer.layer for layer in layers if dimension in layer.outlier_dimensions]
        found.append(OutlierDimension(dimension, where, float(shares[dimension]), carriers))
    return found


def _word_state(subject: Subject, windows: list[SampledWindow], word: str) -> WordState:
    uses = ((window.text, start) for window in windows for start in word_starts(window.text, word))
    text, start = next(uses, (word, 0))
    if text == word:
        subject.note(f"The word {word!r} is not in the sampled text, so its state is that of the word on its own.")
    aligned, layers = subject.align([(text, start, start + len(word))]), sorted({subject.layers[0], subject.layers[-1]})
    if aligned.window[0] < 0:
        raise FactorizeError(f"The tokenizer drops that word, so it has no state. Choose another {option('word')}.")
    return WordState(word, text, start, layers, aligned.states(subject.model, layers, lambda _: None)[:, 0].tolist())


def study_outliers(subject: Subject, windows: list[SampledWindow], word: str | None) -> OutlierStudy:
    state = None if word is None else _word_state(subject, windows, word)
    tokens, firsts = _tokens(subject, windows), _first_norms(subject, windows)
    with subject.states("states", [window.tokens[:, 0] for window in windows], framed=True) as states:
        each_layer = subject.each("measure", subject.layers)
        measured = [measure_layer(layer, states[layer], tokens, firsts[layer]) for layer in each_layer]
    layers = [layer for layer, _ in measured]
    return OutlierStudy(
        **subject.heading("outliers"),
        tokens=int(tokens.real.sum()),
        dimensions=_overall(subject, layers, np.mean([shares for _, shares in measured], axis=0)),
        layers=layers,
        normalize=recommend([layer.centered_energy for layer in layers]),
        word=state,
    )
