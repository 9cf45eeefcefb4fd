"""Measures of a table of learned position embeddings, and the comparison of two models' tables and tokenizers."""

from dataclasses import dataclass

import numpy as np

from factorize.corpus.sample import SampledWindow
from factorize.display import Displayed
from factorize.learning.learner import unit_rows
from factorize.model.transformer import Transformer

_PERIODS = 5
_PADDING = 8  # the Fourier transform is this many times as long as the table, so that a period need not divide it
_MOST_POSITIONS = 4096


@dataclass(frozen=True)
class Period:
    period: float  # in positions
    power: float  # as a share of the strongest period's power


@dataclass(frozen=True)
class Drift:
    position: int
    windows: int  # the number of windows that reach this position
    drift: float  # the mean position of the same character under the other tokenizer, minus `position`
    low: float  # the 10th percentile
    high: float  # the 90th percentile
    same: float  # the share of windows with no drift


@dataclass(frozen=True)
class OtherModel(Displayed):
    model: str
    positions: int | None  # the number that both tables have; None unless both models have a table
    cka: float | None
    shuffled_cka: float | None
    correlation: float | None  # between the two similarity matrices
    drift: list[Drift]


def table_of(model: Transformer) -> np.ndarray | None:
    table = model.backbone.tower.position_table()
    return None if table is None else table[: min(model.max_window, _MOST_POSITIONS)].numpy()


def similarities(table: np.ndarray) -> np.ndarray:
    return unit_rows(table) @ unit_rows(table).T


def power_spectrum(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the frequencies, in cycles per position, and the power at each, summed over dimensions."""
    tapered, length = (table - table.mean(axis=0)) * np.hanning(len(table))[:, None], _PADDING * len(table)
    return np.fft.rfftfreq(length), np.square(np.abs(np.fft.rfft(tapered, length, 0))).sum(axis=1)


def periods(table: np.ndarray) -> list[Period]:
    """Return the strongest periods. A peak that does not fit into the table twice is a trend, and is left out."""
    from scipy.signal import find_peaks

    frequencies, power = power_spectrum(table)
    peaks = find_peaks(np.append(power, 0), distance=2 * _PADDING)[0]
    peaks = sorted(peaks[frequencies[peaks] >= 2 / len(table)], key=lambda peak: -power[peak])[:_PERIODS]
    return [Period(float(1 / frequencies[peak]), float(power[peak] / power[peaks[0]])) for peak in peaks]


def cka(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Linear centred kernel alignment (Kornblith et al. 2019): 1 for tables that are equal up to rotation and scale."""
    grams = [centred @ centred.T for centred in (table - table.mean(axis=0, dtype=float) for table in (ours, theirs))]
    return float(np.vdot(*grams) / max(np.linalg.norm(grams[0]) * np.linalg.norm(grams[1]), 1e-30))


def drift(model: Transformer, other: Transformer, windows: list[SampledWindow]) -> list[Drift]:
    """Compare where two tokenizers put the same text. Tokens pair by last character, as a first may be a space."""
    found: dict[int, list[int]] = {}
    for window, theirs in zip(windows, other.tokenizer([window.text for window in windows]), strict=True):
        ours, ends = np.maximum.accumulate(window.tokens[:, 2]), np.maximum.accumulate(theirs[:, 2])
        first, after = np.searchsorted(ends, ours), np.searchsorted(ends, ours, "right")
        # The bytes of one character share its span, and are paired in their order.
        byte = np.arange(len(ours)) - np.searchsorted(ours, ours)
        places = len(other.tokenizer.prefix) + first + np.minimum(byte, np.maximum(after - first - 1, 0))
        for position, place in enumerate(places.tolist(), len(model.tokenizer.prefix)):
            found.setdefault(position, []).append(place - position)
    drifts = []
    for position, gaps in found.items():
        low, high = np.quantile(gaps, [0.1, 0.9]).tolist()
        drifts.append(Drift(position, len(gaps), float(np.mean(gaps)), low, high, gaps.count(0) / len(gaps)))
    return drifts


def compare_models(
    model: Transformer, other: Transformer, windows: list[SampledWindow], random: np.random.Generator
) -> OtherModel:
    ours, theirs, drifts = table_of(model), table_of(other), drift(model, other, windows)
    if ours is None or theirs is None:
        return OtherModel(other.name, None, None, None, None, drifts)
    count = min(len(ours), len(theirs))
    ours, theirs, pairs = ours[:count], theirs[:count], np.triu_indices(count, 1)
    correlation = float(np.nan_to_num(np.corrcoef(similarities(ours)[pairs], similarities(theirs)[pairs])[0, 1]))
    return OtherModel(other.name, count, cka(ours, theirs), cka(ours, random.permutation(theirs)), correlation, drifts)
