"""The factors behind a kind of prediction. They are ranked on some examples, and really swapped on the others."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import stats

from factorize.devices import even_batches
from factorize.errors import FactorizeError, warn
from factorize.model.predictor import Predictor
from factorize.model.text_coder import TextCoder
from factorize.progress import Progress, Report
from factorize.questions.attribute.cases import Case, Namer
from factorize.questions.attribute.paths import Batch, Path
from factorize.questions.attribute.result import Circuit, CurvePoint, LayerShare, RankedFactor

COUNTS = (1, 2, 5, 10, 20, 50)
_CHOOSING_COUNT, _CHOOSING_CASES = 20, 100  # to choose a layer, this many factors are swapped in this many cases
_POINTS, _POINTS_PER_CASE = 400, (2, 16)  # gradients to take in all; the least and the most for a case
_GOLDEN = (5**0.5 - 1) / 2


@dataclass
class _Sums:
    """Estimates at one layer, summed over tokens and cases."""

    factors: np.ndarray
    dimensions: np.ndarray
    fired: np.ndarray  # whether a factor differs from the baseline anywhere
    change: float = 0

    def add(self, batch: Batch, path: Path, shares: np.ndarray) -> None:
        """Add a batch's estimates. `shares` (points, cases) says where on each case's path to take gradients."""
        states = np.concatenate([path.states - (1 - own[:, None, None]) * path.step for own in shares])
        gradients = batch.rerun({path.layer: states}, gradients=True)[path.layer].gradients
        gradient = gradients.reshape(-1, *path.states.shape).mean(axis=0)
        self.factors += path.estimates(gradient).sum(axis=0).A1
        self.dimensions += (gradient * path.step)[path.is_coded].sum(axis=0)
        self.fired[path.code_step.indices] = True
        self.change += float(np.sum(gradient * path.step))

    def ranked(self, estimates: np.ndarray) -> np.ndarray:
        """Rank by estimate, so that those which push in the direction of the whole change come first."""
        return np.argsort(-estimates * np.sign(self.change), kind="stable")


def _only_factors(path: Path, factors: np.ndarray) -> np.ndarray:
    return path.rebuilt(path.code_step.multiply(np.isin(np.arange(len(path.atoms)), factors)).tocsr())


def _only_drawn(path: Path, draws: np.ndarray) -> np.ndarray:
    """Return the part of the step that is due to each case's own factors, given in `draws` (cases, count)."""
    mask = np.zeros((len(draws), len(path.atoms)), bool)
    np.put_along_axis(mask, draws, True, axis=1)
    step = path.code_step.tocoo()
    step.data = step.data * mask[step.row // path.states.shape[1], step.col]
    return path.rebuilt(step.tocsr())


def _only_dimensions(path: Path, dimensions: np.ndarray) -> np.ndarray:
    return path.step * np.isin(np.arange(path.step.shape[2]), dimensions) * path.is_coded[..., None]


def _effects(batch: Batch, path: Path, steps: list[np.ndarray]) -> np.ndarray:
    """Return how far the output falls (steps, cases) when each of some parts of the path's step is undone."""
    outputs = [batch.rerun({path.layer: path.states - step})[path.layer].values for step in steps]
    return batch.outputs - np.array(outputs)


def _whole_effects(batch: Batch, path: Path) -> np.ndarray:
    """Return the whole change in each case's output. A swap of aligned states would not give all of it."""
    if batch.is_aligned:
        return batch.outputs - batch.other_outputs
    return _effects(batch, path, [path.step])[0]


def _interval(parts: np.ndarray, wholes: np.ndarray) -> list[float]:
    """Return the 95% interval of a ratio of means, by the delta method."""
    share = parts.mean() / wholes.mean()
    margin = stats.t.isf(0.025, len(parts) - 1) * stats.sem(parts - share * wholes) / abs(wholes.mean())
    return [float(share - margin), float(share + margin)]


class CircuitSearch:
    def __init__(self, predictor: Predictor, coder: TextCoder, report: Report) -> None:
        self._predictor, self._coder, self._report = predictor, coder, report

    def _batches(self, task: str, cases: list[Case], layers: list[int]) -> Iterator[Batch]:
        done = 0
        self._report(Progress(task, 0, len(cases), "examples"))
        by_shape = defaultdict(list)
        for number, case in enumerate(cases):
            by_shape[case.input.shape, (case.instead or case.input).shape].append(number)
        for _, numbers in sorted(by_shape.items()):
            most = self._predictor.batch_rows(len(cases[numbers[0]].input.whole.ids))
            for own in (np.array(numbers)[rows] for rows in even_batches(len(numbers), most)):
                yield Batch(self._predictor, self._coder, [cases[number] for number in own], layers)
                self._report(Progress(task, done := done + len(own), len(cases), "examples"))

    def _rank(self, cases: list[Case], layers: list[int]) -> dict[int, _Sums]:
        factors, width = self._coder.dictionary.atoms.shape
        sums = {layer: _Sums(np.zeros(factors), np.zeros(width), np.zeros(factors, bool)) for layer in layers}
        # An output may jump at one place on its path. The same few points in every case would miss that,
        # so each case has its own, and together they cover the path evenly.
        points, done = int(np.clip(_POINTS // len(cases), *_POINTS_PER_CASE)), 0
        for batch in self._batches("rank", cases, layers):
            offsets = np.arange(done, done := done + len(batch.cases)) * _GOLDEN % 1
            for layer in layers:
                sums[layer].add(batch, batch.path(layer), (np.arange(points)[:, None] + offsets) / points)
        return sums

    def _layer_shares(self, cases: list[Case], sums: dict[int, _Sums]) -> list[LayerShare]:
        totals = np.zeros((len(sums), 2))
        for batch in self._batches("choose", cases[:_CHOOSING_CASES], list(sums)):
            for row, (layer, own) in enumerate(sums.items()):
                path, first = batch.path(layer), own.ranked(own.factors)[:_CHOOSING_COUNT]
                totals[row] += (
                    _effects(batch, path, [_only_factors(path, first)]).sum(),
                    _whole_effects(batch, path).sum(),
                )
        shares = [float(part / whole) if whole else 0.0 for part, whole in totals]
        return list(map(LayerShare, sums, shares))

    def _held_out_effects(self, cases: list[Case], layer: int, sums: _Sums, seed: int) -> np.ndarray:
        """Return the effects (choices, cases): of the whole step, of all factors, and then for each count in turn."""
        random, found = np.random.default_rng(seed), []
        factors, dimensions = sums.ranked(sums.factors), sums.ranked(sums.dimensions)
        for batch in self._batches("test", cases, [layer]):
            path = batch.path(layer)
            draws = np.array([random.permutation(np.flatnonzero(sums.fired))[: COUNTS[-1]] for _ in batch.cases])
            steps = [path.rebuilt(path.code_step)]
            for count in COUNTS:
                steps += [_only_factors(path, factors[:count]), _only_dimensions(path, dimensions[:count])]
                steps.append(_only_drawn(path, draws[:, :count]))
            found.append(np.vstack([_whole_effects(batch, path), _effects(batch, path, steps)]))
        return np.hstack(found).astype(np.float64)

    def find(self, ranking: list[Case], held_out: list[Case], layers: list[int], seed: int, name: Namer) -> Circuit:
        sums = self._rank(ranking, layers)
        shares = self._layer_shares(ranking, sums)
        # A share over 1 overshoots, so the best layer is the one whose share is nearest to 1.
        own = sums[layer := min(shares, key=lambda entry: abs(1 - entry.share)).layer]
        whole, everything, *rest = self._held_out_effects(held_out, layer, own, seed)
        if not (whole.mean() and own.change):
            raise FactorizeError("The output does not change in these examples, so there is no effect to share out.")
        if abs(whole.mean()) < 3 * stats.sem(whole):
            warn(
                f"The mean effect, {whole.mean():+.2g}, is not clearly other than zero, so shares of it mean little. "
                "Check that each `target` goes with its `text`, and each `against` with its `instead`."
            )
        curve = []
        for count, (factors, dimensions, drawn) in zip(COUNTS, np.split(np.array(rest), len(COUNTS)), strict=True):
            first, second, third = (float(np.mean(part) / whole.mean()) for part in (factors, dimensions, drawn))
            curve.append(CurvePoint(count, first, second, third, _interval(factors, whole)))
        ranked = [
            RankedFactor(f, layer, name(f), float(own.factors[f] / len(ranking)), float(own.factors[f] / own.change))
            for f in own.ranked(own.factors)[: COUNTS[-1]].tolist()
            if own.fired[f]
        ]
        rebuilt = float(everything.mean() / whole.mean())
        return Circuit("", layer, float(whole.mean()), ranked, curve, rebuilt, shares, len(ranking), len(held_out))
