"""How a model represents position: linear probes on its table and its states, and the factors that follow position."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix

from factorize.corpus.sample import SampledWindow
from factorize.display import Displayed
from factorize.errors import FactorizeError
from factorize.learning.learner import unit_rows
from factorize.model.transformer import Transformer
from factorize.questions.browse.atom_map import embed
from factorize.questions.study.pages import Study
from factorize.questions.study.splitting import grouping, hold_out
from factorize.questions.study.subject import Subject, plane, standardized

_PERIODS = 5
_PADDING = 8  # the Fourier transform is this many times as long as the table, so that a period need not divide it
_MOST_POSITIONS = 4096
NEAR = 16  # the largest distance between the two tokens of a pair
_MOST_PAIRS = 50_000
POSITIONAL = 0.3  # a factor is positional if position alone explains this share of its variance at a layer
_FEWEST_WINDOWS = 8
_FEWEST_FIRINGS = 20  # on held-out tokens; with fewer, a factor's R² is luck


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


@dataclass(frozen=True)
class Reading:
    """A probe's scores on held-out rows. The control is the same probe, fitted to shuffled targets."""

    r2: float
    error: float  # the mean absolute error, in positions
    shuffled_r2: float
    shuffled_error: float


def read_out(
    vectors: np.ndarray, targets: np.ndarray, parts: np.ndarray, random: np.random.Generator
) -> Reading | None:
    """Fit a ridge regression on part 0, choose its penalty on part 1 and score it on part 2. None if rows are few."""
    (train, tuning, scored), truth = (np.flatnonzero(parts == part) for part in range(3)), targets[parts == 2]
    if min(len(train), len(tuning), len(scored)) < 2 or not truth.var():
        return None
    centre, mean = vectors[train].mean(axis=0), targets[train].mean()
    given = vectors[train] - centre
    wanted = np.stack([targets[train], random.permutation(targets[train])], axis=1) - mean
    variances, axes = np.linalg.eigh((given.T @ given).astype(float))
    along = axes.T @ (given.T @ wanted.astype(np.float32))
    # The weights are (penalties, width, 2). The penalties run from almost none to one that leaves only the mean.
    weights = axes @ (along / (np.abs(variances)[:, None] + len(train) * np.logspace(-4, 4, 9)[:, None, None]))
    missed = np.square((vectors[tuning] - centre) @ weights + mean - targets[tuning, None]).sum(axis=1)
    errors = (vectors[scored] - centre) @ weights[missed.argmin(axis=0), :, [0, 1]].T + mean - truth[:, None]
    r2, error = (1 - np.square(errors).mean(axis=0) / truth.var()).tolist(), np.abs(errors).mean(axis=0).tolist()
    return Reading(r2[0], error[0], r2[1], error[1])


def three_parts(groups: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Assign whole groups of rows to part 0 (training), 1 (tuning) or 2 (scoring)."""
    parts = 2 * hold_out(groups, random).astype(int)
    parts[parts == 0] = hold_out(groups[parts == 0], random, 0.2)
    return parts


def probe_both(
    vectors: np.ndarray, positions: np.ndarray, windows: np.ndarray, parts: np.ndarray, random: np.random.Generator
) -> tuple[Reading | None, Reading | None]:
    """Probe for a vector's position, and for the signed distance of two near tokens from their vectors' difference.

    Rows must be in order of window and position. Both tokens of a pair are in the same window and the same part.
    """
    vectors = standardized(vectors, parts == 0)
    first = random.integers(len(vectors), size=min(2 * NEAR * len(vectors), _MOST_PAIRS))
    second = np.clip(first + random.integers(-NEAR, NEAR + 1, len(first)), 0, len(vectors) - 1)
    is_pair = (first != second) & (windows[first] == windows[second]) & (parts[first] == parts[second])
    first, second = first[is_pair], second[is_pair]
    return (
        read_out(vectors, positions, parts, random),
        read_out(vectors[second] - vectors[first], positions[second] - positions[first], parts[first], random),
    )


def explained_by_position(
    codes: csr_matrix, positions: np.ndarray, held_out: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Predict each factor by its mean at each position. Return the held-out R², and the means (positions, factors)."""
    at = csr_matrix((np.ones(len(positions)), (positions, np.arange(len(positions)))))
    (sums, counts), (test_sums, test_counts) = (
        ((at[:, part] @ codes[part]).toarray(), at[:, part].sum(axis=1).A) for part in (~held_out, held_out)
    )
    means = sums / np.maximum(counts, 1)
    squares = np.bincount(codes[held_out].indices, codes[held_out].data.astype(float) ** 2, codes.shape[1])
    left = squares - (2 * means * test_sums - test_counts * means**2).sum(axis=0)
    variance = squares - test_sums.sum(axis=0) ** 2 / max(test_counts.sum(), 1)
    return np.where(variance > 1e-9, 1 - left / np.maximum(variance, 1e-9), 0), means


class PositionTable(Displayed):
    positions: int
    norms: list[float]
    spectrum: list[float]  # each principal component's share of the variance
    components: int  # the number that hold 90% of the variance
    periods: list[Period]
    pca: list[list[float]]
    tsne: list[list[float]]
    position: Reading | None  # on held-out positions
    distance: Reading | None


@dataclass(frozen=True)
class PositionLayer:
    layer: int
    position: Reading | None
    distance: Reading | None


@dataclass(frozen=True)
class PositionFactor:
    factor: int
    layer: int  # the layer at which position explains most of its variance
    r2: float
    shuffled_r2: float
    position: int  # the position at which it is strongest
    means: list[float]  # its mean activation at each position, from 0


class PositionStudy(Study):
    tokens: int
    held_out_tokens: int
    table: PositionTable | None
    layers: list[PositionLayer]
    other: OtherModel | None
    factors: list[PositionFactor] | None


def _describe_table(table: np.ndarray, random: np.random.Generator) -> PositionTable:
    norms, variances = np.linalg.norm(table, axis=1), np.square(np.linalg.svdvals(table - table.mean(axis=0)))
    spectrum, rows = variances / (variances.sum() or 1), np.arange(len(table))
    components = int(np.searchsorted(np.cumsum(spectrum), 0.9)) + 1
    maps = plane(table).tolist(), embed(table).tolist()
    readings = probe_both(table, rows, np.zeros_like(rows), three_parts(rows, random), random)
    return PositionTable(len(table), norms.tolist(), spectrum.tolist(), components, periods(table), *maps, *readings)


def _positional(
    subject: Subject, states: np.ndarray, layer: int, positions: np.ndarray, held_out: np.ndarray
) -> list[PositionFactor]:
    if (codes := subject.codes(states, layer)) is None:
        return []
    r2, means = explained_by_position(codes, positions, held_out)
    shuffled, _ = explained_by_position(codes, subject.random(3).permutation(positions), held_out)
    chosen = np.flatnonzero((r2 >= POSITIONAL) & (codes[held_out].getnnz(axis=0) >= _FEWEST_FIRINGS)).tolist()
    peaks, curves = means.argmax(axis=0).tolist(), means.T.round(3)
    return [PositionFactor(f, layer, float(r2[f]), float(shuffled[f]), peaks[f], curves[f].tolist()) for f in chosen]


def study_positions(
    subject: Subject, windows: list[SampledWindow], documents: np.ndarray, other: Transformer | None
) -> PositionStudy:
    if len(windows) < _FEWEST_WINDOWS:
        raise FactorizeError(f"The text makes {len(windows)} window(s), and probes need {_FEWEST_WINDOWS}. Give more.")
    for model in filter(None, (subject.model, other)):
        if table_of(model) is None:
            subject.note(f"{model.name} has no table of learned positions to look at: they are relative or rotary.")
    ids = [window.tokens[:, 0] for window in windows]
    numbers = np.repeat(np.arange(len(ids)), list(map(len, ids)))
    positions = np.concatenate([np.arange(len(row)) for row in ids]) + len(subject.model.tokenizer.prefix)
    parts = three_parts(grouping(subject, documents, "windows"), subject.random(1))[numbers]
    held_out, layers, found = parts == 2, [], []
    with subject.states("states", ids) as kept:
        for layer in subject.each("probe", subject.layers):
            states = kept[layer]
            layers.append(PositionLayer(layer, *probe_both(states, positions, numbers, parts, subject.random(2))))
            found += _positional(subject, states, layer, positions, held_out)
    best = {entry.factor: entry for entry in sorted(found, key=lambda entry: entry.r2)}
    table = table_of(subject.model)
    return PositionStudy(
        **subject.heading("positions"),
        tokens=len(positions),
        held_out_tokens=int(held_out.sum()),
        table=None if table is None else _describe_table(table, subject.random(4)),
        layers=layers,
        other=None if other is None else compare_models(subject.model, other, windows, subject.random(5)),
        factors=sorted(best.values(), key=lambda entry: -entry.r2) if subject.coder else None,
    )
