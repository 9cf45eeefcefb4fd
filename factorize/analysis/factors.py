"""Factors as a table: where each matters, how often it fires, and on which words."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from factorize.analysis.reader import Reader
from factorize.errors import FactorizeError

LEVELS = ("low", "mid-high")
_TOP_WORDS = 5


@dataclass(frozen=True)
class Factor:
    factor: int
    level: str | None  # None if it never fires
    peak_layer: int | None
    importance: list[float]  # one for each of the run's layers
    density: float  # the share of states on which it fires
    top_words: list[str]  # of its top contexts at its peak layer, by summed activation
    label: str | None


@dataclass(frozen=True)
class WordFactor(Factor):
    """A factor with a given word among its top contexts."""

    word_layer: int  # the layer at which the word weighs most
    word_share: float  # the word's share of the top contexts' activation there


def top_words(reader: Reader, factor: int, layer: int) -> list[str]:
    """Forms that differ only in case count as one, spelt as in the strongest context."""
    top = reader.top_list(layer)
    weights: Counter[str] = Counter()
    spelling: dict[str, str] = {}
    for number, activation in zip(top.words[factor].tolist(), top.activations[factor].tolist(), strict=True):
        if number >= 0:
            word = reader.words[number]
            weights[spelling.setdefault(word.casefold(), word)] += activation
    return [word for word, _ in weights.most_common(_TOP_WORDS)]


def describe_factor(reader: Reader, factor: int) -> Factor:
    importance, fired = reader.table.importance[factor].tolist(), int(reader.table.fired[factor].sum())
    if fired == 0:
        return Factor(factor, None, None, importance, 0.0, [], None)
    peak = reader.peak_layer(factor)
    level = "low" if 2 * peak <= reader.folder.manifest["model"]["depth"] else "mid-high"
    density = fired / (reader.layout.tokens * len(reader.layers))
    return Factor(factor, level, peak, importance, density, top_words(reader, factor, peak), None)


def word_factors(reader: Reader, word: str) -> list[WordFactor]:
    """Strongest first, by the word's summed activation among the top contexts of one layer."""
    wanted = word.strip().casefold()
    numbers = [number for number in range(len(reader.words)) if reader.words[number].casefold() == wanted]
    lists = [reader.top_list(layer) for layer in reader.layers]
    weights = np.stack([(top.activations * np.isin(top.words, numbers)).sum(axis=1) for top in lists], axis=1)
    found = []
    for factor in np.argsort(-weights.max(axis=1), kind="stable")[: np.count_nonzero(weights.any(axis=1))].tolist():
        place = int(weights[factor].argmax())
        share = float(weights[factor, place] / lists[place].activations[factor].sum())
        found.append(
            WordFactor(**vars(describe_factor(reader, factor)), word_layer=reader.layers[place], word_share=share)
        )
    return found


def list_factors(reader: Reader, level: str | None, word: str | None) -> list[Factor]:
    if level is not None and level.lower() not in LEVELS:
        raise FactorizeError(f"There is no level {level!r}. Choose one of: {', '.join(LEVELS)}.")
    factors: Iterable[Factor] = (describe_factor(reader, factor) for factor in range(reader.factors))
    if word is not None:
        factors = word_factors(reader, word)
    return [factor for factor in factors if level is None or factor.level == level.lower()]


def highlights(reader: Reader, count: int) -> list[int]:
    """Some strong factors to look at first: in turn the strongest of those that peak at each layer."""
    importance = reader.table.importance
    order = np.argsort(-importance.max(axis=1), kind="stable")[: np.count_nonzero(importance.any(axis=1))]
    peaks = importance.argmax(axis=1)
    ranks = np.zeros(len(order), int)
    for place in range(len(reader.layers)):
        ranks[peaks[order] == place] = np.arange(np.count_nonzero(peaks[order] == place))
    return sorted(order[np.argsort(ranks, kind="stable")[:count]].tolist(), key=lambda factor: peaks[factor])
