"""Encoding the same texts through two models with one dictionary, and finding the factors that differ.

Passages are divided into folds. Every interval comes from leaving out one fold at a time, since the tokens of a passage
are not independent.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from scipy import stats
from scipy.sparse import csr_matrix

from factorize.corpus.windows import Window
from factorize.corpus.words import trim
from factorize.dictionary.fit import FitSums, fit
from factorize.errors import FactorizeError, option, warn
from factorize.model.text_coder import TextCoder
from factorize.progress import Report, counter
from factorize.questions.diff.result import ChangedContext, ChangedFactor, LayerFit
from factorize.store.arrays import bounds_of, spans
from factorize.store.layout import cut_shards, group

if TYPE_CHECKING:
    from factorize.model.transformer import Transformer

_FOLDS, _FEWEST_FOLDS, _BATCH_TOKENS = 20, 8, 2048
_FEWEST_FIRING = 5  # a factor is tested only if it fires in this many folds, in either model
_LEAST_CHANGE = 0.4  # the least relative change that counts: a growth by half, or a fall by a third
_MOST_CORRELATION = 0.5  # a factor has moved if its activations in the two models correlate less than this
_LEAST_EXPLAINED = 0.6  # the least explained variance in the other model, as a share of that in the run's model
_MOST_NON_ZEROS = 2  # the most non-zeros in the other model's codes, as a multiple of those in the run's model
_FALSE_DISCOVERIES = 0.05
_CONTEXTS, _MARGIN = 3, 100


class _Moments:
    """Sums of two models' activations for each fold of one layer, and the tokens on which they differ most."""

    def __init__(self, folds: int, factors: int) -> None:
        self.tokens, self.sums = np.zeros(folds), np.zeros((folds, 5, factors))  # a, b, a * a, b * b and a * b
        # For the largest rise and the largest fall: the token, and its activation in each model.
        self.extreme_tokens, self.extremes = np.zeros((2, folds, factors), int), np.zeros((2, folds, factors, 2), "f4")
        self.fits: list[FitSums] = []

    def add(self, fold: int, tokens: np.ndarray, ours: csr_matrix, theirs: csr_matrix) -> None:
        a, b = ours.astype(np.float64), theirs.astype(np.float64)
        self.tokens[fold] += len(tokens)
        self.sums[fold] += [part.sum(axis=0).A1 for part in (a, b, a.multiply(a), b.multiply(b), a.multiply(b))]
        step = (theirs - ours).tocoo()
        for side, sign in enumerate((1, -1) if step.nnz else ()):
            order = np.lexsort([-sign * step.data, step.col])
            best = order[np.diff(step.col[order], prepend=-1) > 0]
            known = self.extremes[side, fold, step.col[best]]
            best = best[sign * step.data[best] > sign * (known[:, 1] - known[:, 0])]
            rows, factors = step.row[best], step.col[best]
            self.extreme_tokens[side, fold, factors] = tokens[rows]
            for model, codes in enumerate((ours, theirs) if len(best) else ()):
                self.extremes[side, fold, factors, model] = codes[rows, factors].A1


def _change_and_correlation(tokens: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Return the change and the correlation (2, ..., factors), from counts (...) and sums (..., 5, factors).

    Both are zero for a factor that never fires.
    """
    a, b, aa, bb, ab = np.moveaxis(sums, -2, 0).clip(0) / np.maximum(tokens, 1)[..., None]
    with np.errstate(all="ignore"):
        found = [2 * (b - a) / (a + b), (ab - a * b) / np.sqrt((aa - a * a) * (bb - b * b))]
    return np.nan_to_num(found, posinf=0, neginf=0).clip([[[-2]], [[-1]]], [[[2]], [[1]]])


def _jackknife(moments: _Moments) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the change and the correlation, the margins of their 95% intervals, and their p-values, each (2, factors).

    The null hypotheses are no change, and a correlation of at least `_MOST_CORRELATION`.
    """
    folds, tokens, sums = len(moments.tokens), moments.tokens.sum(), moments.sums.sum(axis=0)
    values = _change_and_correlation(np.array([tokens]), sums[None])[:, 0]
    without = _change_and_correlation(tokens - moments.tokens, sums - moments.sums)
    errors, student = np.sqrt((folds - 1) * without.var(axis=1)) + 1e-12, stats.t(folds - 1)
    p = [2 * student.sf(np.abs(values[0]) / errors[0]), student.sf((_MOST_CORRELATION - values[1]) / errors[1])]
    return values, student.isf(0.025) * errors, np.array(p)


def _changed_factors(moments: _Moments, layer: int, is_reliable: bool) -> tuple[list[ChangedFactor], float]:
    """Return the changed factors, and the median change. Keeping pace with the median does not count as a change."""
    values, margins, p = _jackknife(moments)
    if not len(tested := np.flatnonzero((moments.sums[:, :2] > 0).sum(axis=0).max(axis=0) >= _FEWEST_FIRING)):
        return [], 0.0
    is_clear = stats.false_discovery_control(p[:, tested], axis=1) < _FALSE_DISCOVERIES
    typical = float(np.median(changes := values[0, tested]))
    is_large = (changes >= max(typical, 0) + _LEAST_CHANGE) | (changes <= min(typical, 0) - _LEAST_CHANGE)
    has_resized = is_clear[0] & is_large
    means, changed = moments.sums[:, :2].sum(axis=0) / moments.tokens.sum(), []
    for at in np.flatnonzero(has_resized | is_clear[1]):
        (change, correlation), margin = values[:, factor := tested[at]].tolist(), margins[:, factor]
        interval = np.clip([change - margin[0], change + margin[0]], -2, 2).tolist()
        around = np.clip([correlation - margin[1], correlation + margin[1]], -1, 1).tolist()
        kind = "moved" if not has_resized[at] else "grew" if change > 0 else "shrank"
        mean, other_mean = means[:, factor].tolist()
        figures = change, interval, correlation, around, mean, other_mean
        changed.append(ChangedFactor(int(factor), layer, kind, *figures, is_reliable))
    return changed, typical


class ModelComparison:
    """The work of `diff` on some windows. `passages` (windows,) has the number of each window's passage."""

    def __init__(self, coder: TextCoder, other: "Transformer", windows: list[Window], passages: np.ndarray) -> None:
        if len(windows) < _FEWEST_FOLDS:
            cure = f"Give more text, or raise {option('max_tokens')}."
            raise FactorizeError(f"The text has {len(windows)} window(s), and intervals need {_FEWEST_FOLDS}. {cure}")
        self._coder, self._other, self._windows = coder, other, windows
        self._bounds = bounds_of([len(window.tokens) for window in windows])
        self.tokens, numbers = int(self._bounds[-1]), np.unique(passages, return_inverse=True)[1]
        # If there are only a few long passages, such as books, their windows are divided among the folds.
        self._folds = (numbers if numbers.max() >= _FOLDS else np.arange(len(windows))) % _FOLDS

    def _read(self, layers: list[int], report: Report) -> dict[int, _Moments]:
        dictionary, advance = self._coder.dictionary, counter(report, "diff", self.tokens)
        moments = {layer: _Moments(self._folds.max() + 1, len(dictionary.atoms)) for layer in layers}
        for fold, numbers in group(self._folds):
            lengths = np.diff(self._bounds)[numbers]
            for start, end in pairwise(cut_shards(lengths, _BATCH_TOKENS)):
                ids = [self._windows[number].ids for number in numbers[start:end]]
                tokens = spans(self._bounds[numbers[start:end]], lengths[start:end])
                both = [model.states(ids, layers) for model in (self._coder.model, self._other)]
                for index, (layer, own) in enumerate(moments.items()):
                    states = [dictionary.normalize(raw[index], layer) for raw in both]
                    # The other model's outliers stay in: if it has many more, that must show as a bad fit.
                    is_kept = ~dictionary.outliers(states[0], layer)
                    rebuilt = [dictionary.reconstruct(part[is_kept], layer, refit=False) for part in states]
                    fits = [FitSums.of(part[is_kept], found) for part, found in zip(states, rebuilt, strict=True)]
                    own.fits = [known + new for known, new in zip(own.fits, fits, strict=True)] if own.fits else fits
                    own.add(fold, tokens[is_kept], rebuilt[0].codes, rebuilt[1].codes)
                advance(len(tokens))
        return moments

    def _contexts(self, moments: _Moments, changed: ChangedFactor) -> list[ChangedContext]:
        sides = {"grew": [0], "shrank": [1], "moved": [0, 1]}[changed.kind]
        pairs = moments.extremes[sides, :, changed.factor].reshape(-1, 2)
        tokens, contexts = moments.extreme_tokens[sides, :, changed.factor].ravel(), []
        gaps = np.ptp(pairs, axis=1)
        for at in np.argsort(-gaps, kind="stable")[: min(_CONTEXTS, np.count_nonzero(gaps))]:
            window = self._windows[number := int(self._bounds.searchsorted(tokens[at], "right")) - 1]
            start, end = trim(window.text, *window.tokens[tokens[at] - self._bounds[number], 1:].tolist())
            first = max(0, start - _MARGIN)
            text = window.text[first : end + _MARGIN]
            contexts.append(ChangedContext(text, start - first, end - first, *pairs[at].tolist()))
        return contexts

    def compare(
        self, layers: list[int], count: int, name: Callable[[int], str], report: Report
    ) -> tuple[list[LayerFit], list[ChangedFactor]]:
        """Return each layer's fit, and the changed factors. The first `count` of each kind get contexts."""
        moments, fits, changed = self._read(layers, report), [], list[ChangedFactor]()
        for layer, own in moments.items():
            ours, theirs = (fit([sums]) for sums in own.fits)
            explained = [0 if found["fvu"] is None else 1 - found["fvu"] for found in (ours, theirs)]
            is_reliable = explained[1] >= _LEAST_EXPLAINED * explained[0] > 0
            # A lasso fits any state if it may use enough atoms, so needing far more atoms is also a bad fit.
            is_reliable &= (theirs["l0"] or 0) <= _MOST_NON_ZEROS * (ours["l0"] or 0)
            found, typical = _changed_factors(own, layer, is_reliable)
            changed += found
            measures = ours["fvu"], theirs["fvu"], ours["l0"], theirs["l0"]
            fits.append(LayerFit(layer, *measures, is_reliable, len(found), typical))
        if poor := [str(own.layer) for own in fits if not own.is_reliable]:
            warn(
                f"At layer {', '.join(poor)}, the dictionary fits {self._other.name} too badly to tell which factors "
                "have changed. Its states there are unlike the training states. Train a dictionary on that model."
            )

        def size(entry: ChangedFactor) -> float:
            moved = (entry.mean + entry.other_mean) / 2 * (1 - entry.correlation)
            return moved if entry.kind == "moved" else abs(entry.other_mean - entry.mean)

        changed.sort(key=lambda entry: (not entry.is_reliable, -size(entry)))
        named: dict[str, set[int]] = {}
        for at, entry in enumerate(changed):
            if len(seen := named.setdefault(entry.kind, set())) < count and entry.factor not in seen:
                seen.add(entry.factor)
                changed[at] = replace(entry, contexts=self._contexts(moments[entry.layer], entry))
        names = {factor: name(factor) for factor in {entry.factor for entry in changed}}
        return fits, [replace(entry, name=names[entry.factor]) for entry in changed]
