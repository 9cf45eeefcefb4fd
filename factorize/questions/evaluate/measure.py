"""How good a dictionary is on text that it has not seen, beside random atoms and PCA with as many non-zeros.

It is judged by its fit to the states, and by the model's loss when a layer's states are replaced with reconstructions.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from scipy.sparse import csr_matrix

from factorize.corpus.framed import Ids, kept_ids
from factorize.dictionary.dictionary import Dictionary
from factorize.dictionary.fit import FitSums, Rebuild, Reconstruction, fit, ratio
from factorize.learning.matching import nearest_cosines
from factorize.learning.penalty import find_penalty, guess_penalty
from factorize.model.samples import Sample
from factorize.model.word_part import WordParts
from factorize.progress import Report, counter
from factorize.questions.evaluate.result import DENSE, DUPLICATE, Evaluation, Figures, LayerEvaluation
from factorize.solvers.choice import make_solver
from factorize.solvers.problem import Solver

if TYPE_CHECKING:
    from factorize.model.transformer import Transformer


# Takes a layer, its normalised states and their token ids, and returns the reconstructions to try, by name.
Estimates = Callable[[int, np.ndarray, np.ndarray], Mapping[str, np.ndarray]]

_BATCH_TOKENS = 640  # a batch is small, since a causal model gives logits for every token
TRAINING_TOKENS = 16_384  # the training tokens to which PCA is fitted
_TRIAL_TOKENS, _TRIAL_STATES = 2048, 384  # the sample on which the controls' sparsity is matched
_TRAINING_STATES = 1024  # the sample on which the dictionary's fit to its own training text is measured

Rebuilds = Mapping[int, Mapping[str, Rebuild]]  # by layer and name
SumsByName = dict[tuple[int, str], FitSums]
Advance = Callable[[int], None]  # is told the number of tokens that were just done


@dataclass(frozen=True)
class RandomAtoms:
    """The lasso on random atoms. The layers share one solver, and each has its own penalty."""

    solver: Solver
    atoms: np.ndarray
    penalty: float
    tol: float

    @classmethod
    def at_sparsity(cls, solver: Solver, atoms: np.ndarray, trial: np.ndarray, sparsity: float, tol: float) -> Self:
        """Make the control with the penalty that gives the `trial` states `sparsity` non-zeros on average."""
        if not sparsity:
            return cls(solver, atoms, 1 + 2 * float(np.linalg.norm(trial, axis=1).max(initial=0)), tol)
        start = guess_penalty(trial, atoms, sparsity)
        return cls(solver, atoms, find_penalty(solver, trial, sparsity, start, 0.01), tol)

    def __call__(self, states: np.ndarray) -> Reconstruction:
        found = self.solver.solve(states, self.penalty, self.tol, residual := np.empty_like(states))
        return Reconstruction.of(states, found, residual, self.atoms)


def random_atoms(factors: int, width: int) -> np.ndarray:
    atoms = np.random.default_rng([0, factors, width]).standard_normal((factors, width), np.float32)
    return atoms / np.linalg.norm(atoms, axis=1, keepdims=True)


class Covariance:
    """The mean and the scatter matrix of states that come in batches."""

    def __init__(self, width: int) -> None:
        self.count, self.mean, self._scatter = 0, np.zeros(width), np.zeros((width, width), np.float32)

    def add(self, states: np.ndarray) -> None:
        if len(states):
            step, share = states.mean(axis=0, dtype=np.float64) - self.mean, len(states) / (self.count + len(states))
            centred = states - (self.mean + step).astype(np.float32)
            self._scatter += centred.T @ centred + self.count * share * np.outer(step, step)
            self.count, self.mean = self.count + len(states), self.mean + share * step

    def components(self) -> np.ndarray:
        """Return the principal components as rows (width, width), the largest first."""
        return np.ascontiguousarray(np.linalg.eigh(self._scatter)[1].T[::-1])


@dataclass(frozen=True)
class SparsePca:
    """PCA as a sparse code: each state keeps its own largest coefficients, which beats any fixed few components.

    It is the lasso on the components and their negatives. They are orthogonal, so it takes `penalty` off the size
    of each coefficient, and refitting gives it back.
    """

    mean: np.ndarray
    components: np.ndarray
    penalty: float

    @classmethod
    def at_sparsity(cls, covariance: Covariance, trial: np.ndarray, sparsity: float) -> "SparsePca":
        mean, components = covariance.mean.astype(np.float32), covariance.components()
        sizes = np.abs((trial - mean) @ components.T)
        cut = float(np.quantile(sizes, max(0, 1 - sparsity / len(mean)))) if len(trial) else 0.0
        # Repeated states put the quantile on a coefficient itself, where rounding would decide if that is kept.
        return cls(mean, components, cut * (1 - 1e-4))

    def __call__(self, states: np.ndarray) -> Reconstruction:
        coefficients = (states - self.mean) @ self.components.T
        codes = np.maximum(np.hstack([coefficients, -coefficients]) - self.penalty, 0)
        shrunk = codes[:, : len(self.mean)] - codes[:, len(self.mean) :]
        plain, refitted = (kept @ self.components + self.mean for kept in (shrunk, coefficients * (shrunk != 0)))
        return Reconstruction(csr_matrix(codes), plain, refitted)


@dataclass(frozen=True)
class Losses:
    """The model's losses. Arrays have a sum for each window, so that dictionaries can be compared window by window."""

    predictions: np.ndarray
    plain: np.ndarray
    rises: dict[tuple[int, str], np.ndarray]  # by layer and estimate

    def per_prediction(self, sums: np.ndarray) -> float:
        return float(sums.sum() / self.predictions.sum())


def spliced_losses(
    model: "Transformer", windows: Sequence[Ids], dictionary: Dictionary, estimates: Estimates, advance: Advance
) -> Losses:
    """Measure the loss with one layer's states replaced at a time. Outliers keep theirs: they count in no measure."""
    from factorize.model.head import SplicedLoss

    losses = Losses(np.zeros(len(windows), int), np.zeros(len(windows)), {})
    lengths = np.array([len(ids) for ids in windows])

    def work(batch: list[int]) -> None:
        batch_loss = SplicedLoss(model, [windows[number] for number in batch], dictionary.layers)
        losses.predictions[batch], losses.plain[batch] = batch_loss.predictions, batch_loss.loss
        for layer in dictionary.layers:
            states = batch_loss.states[layer].copy()
            normalized = dictionary.normalize(states, layer)
            ordinary = ~dictionary.outliers(normalized, layer)
            for name, estimate in estimates(layer, normalized[ordinary], batch_loss.ids[ordinary]).items():
                states[ordinary] = dictionary.denormalize(estimate, layer)
                rises = losses.rises.setdefault((layer, name), np.zeros(len(windows)))
                rises[batch] = batch_loss.spliced(layer, states) - batch_loss.loss
            advance(int(lengths[batch].sum()))

    for _ in model.in_batches(model.sizes(windows), work, _BATCH_TOKENS):
        pass
    return losses


def _add(sums: SumsByName, key: tuple[int, str], states: np.ndarray, rebuilt: Reconstruction) -> None:
    part = FitSums.of(states, rebuilt)
    sums[key] = sums[key] + part if key in sums else part


def sum_sample(
    sample: Sample, dictionary: Dictionary, rebuilds: Rebuilds, advance: Advance = lambda _: None
) -> tuple[SumsByName, Counter[int]]:
    """Return the sums of the fit for each layer and way to rebuild, and each layer's number of outliers."""
    sums: SumsByName = {}
    outliers: Counter[int] = Counter()
    for layer, states, left_out in sample.ordinary_states(dictionary):
        outliers[layer] += left_out
        for name, rebuild in rebuilds[layer].items():
            _add(sums, (layer, name), states, rebuild(states))
        advance(len(states) + left_out)
    return sums, outliers


def sum_with_words(sample: Sample, dictionary: Dictionary, words: WordParts, advance: Advance) -> SumsByName:
    """Return each layer's sums of the fit with the word part, under the name `word`."""
    sums: SumsByName = {}
    ids, done = np.concatenate([*map(kept_ids, sample.ids)]), Counter[int]()
    for layer, raw in sample.states(dictionary.layers):
        ordinary = ~dictionary.outliers(states := dictionary.normalize(raw, layer), layer)
        states, own = states[ordinary], ids[done[layer] : done[layer] + len(raw)][ordinary]
        rebuilt = dictionary.reconstruct(states, layer, refit=False)
        _add(
            sums,
            (layer, "word"),
            states,
            replace(rebuilt, plain=rebuilt.plain + words.of(own, states, rebuilt.codes, layer)),
        )
        done[layer] += len(raw)
        advance(len(raw))
    return sums


def splice_sample(
    model: "Transformer",
    sample: Sample,
    dictionary: Dictionary,
    rebuilds: Rebuilds,
    means: Mapping[int, np.ndarray],
    words: WordParts,
    advance: Advance = lambda _: None,
) -> Losses:
    """Measure the spliced losses. They are named `mean`; `NAME` and `NAME refit` for each way to rebuild; and `word`.

    That last one is of the first way to rebuild, with the word part.
    """

    def estimates(layer: int, states: np.ndarray, ids: np.ndarray) -> dict[str, np.ndarray]:
        found = {"mean": np.broadcast_to(means[layer], states.shape)}
        for name, rebuild in rebuilds[layer].items():
            rebuilt = rebuild(states)
            found |= {name: rebuilt.plain} | ({} if rebuilt.refitted is None else {f"{name} refit": rebuilt.refitted})
            if "word" not in found:
                found["word"] = rebuilt.plain + words.of(ids, states, rebuilt.codes, layer)
        return found

    return spliced_losses(model, sample.ids, dictionary, estimates, advance)


def _read_training(
    training: Sample, dictionary: Dictionary, report: Report
) -> tuple[dict[int, Covariance], SumsByName]:
    covariances = {layer: Covariance(dictionary.atoms.shape[1]) for layer in dictionary.layers}
    sums: SumsByName = {}
    advance, seen = counter(report, "pca", training.tokens, len(covariances)), dict.fromkeys(covariances, 0)
    stride = 1 + training.tokens // _TRAINING_STATES
    for layer, states, left_out in training.ordinary_states(dictionary):
        covariances[layer].add(states)
        sampled = states[-seen[layer] % stride :: stride]
        _add(sums, (layer, "training"), sampled, dictionary.reconstruct(sampled, layer, refit=False))
        seen[layer] += len(states)
        advance(len(states) + left_out)
    return covariances, sums


def _with_controls(sample: Sample, dictionary: Dictionary, covariances: Mapping[int, Covariance]) -> Rebuilds:
    """Return the ways to rebuild states. At each layer, the controls match the dictionary's sparsity on this text."""
    atoms = random_atoms(*dictionary.atoms.shape)
    trials: dict[int, list[np.ndarray]] = {layer: [] for layer in dictionary.layers}
    for layer, states, _ in sample.first(_TRIAL_TOKENS).ordinary_states(dictionary):
        trials[layer].append(states)
    solver = make_solver(atoms, dictionary.solver, dictionary.device)
    rebuilds: dict[int, dict[str, Rebuild]] = {}
    for layer in dictionary.layers:
        trial = np.concatenate(trials.pop(layer))
        trial = trial[:: 1 + len(trial) // _TRIAL_STATES]
        sparsity = dictionary.encode_normalized(trial, layer).nnz / max(len(trial), 1)
        rebuilds[layer] = {
            "ours": partial(dictionary.reconstruct, layer=layer),
            "random": RandomAtoms.at_sparsity(solver, atoms, trial, sparsity, dictionary.tol),
            "pca": SparsePca.at_sparsity(covariances[layer], trial, sparsity),
        }
    return rebuilds


@dataclass(frozen=True)
class _Measurements:
    sums: SumsByName
    outliers: Counter[int]
    repeats: Mapping[str, np.ndarray]  # masks of the atoms that nearly repeat another
    losses: Losses | None

    def _rise(self, layers: list[int], name: str) -> float | None:
        if self.losses is None:
            return None
        return self.losses.per_prediction(np.mean([self.losses.rises[layer, name] for layer in layers], axis=0))

    def _recovered(self, layers: list[int], name: str) -> float | None:
        rise, most = self._rise(layers, name), self._rise(layers, "mean")
        return None if rise is None or most is None else ratio(most - rise, most)

    def figures(self, layers: list[int], name: str) -> Figures:
        sums = [self.sums[layer, name] for layer in layers]
        fired = np.sum([part.fired for part in sums], axis=0)
        return Figures(
            factors=len(fired),
            **fit(sums),
            dead=int(np.count_nonzero(fired == 0)),
            dense=int(np.count_nonzero(fired > DENSE * sum(part.states for part in sums))),
            duplicates=int(np.count_nonzero(fired * self.repeats.get(name, 0))),
            worst_violation=max(part.worst for part in sums),
            loss_rise=self._rise(layers, name),
            loss_rise_refit=self._rise(layers, f"{name} refit"),
            loss_recovered=self._recovered(layers, name),
            loss_recovered_refit=self._recovered(layers, f"{name} refit"),
        )

    def judged(self, layers: list[int]) -> dict[str, Any]:
        training = [(layer, "training") for layer in layers]  # a run without its text has no such sums
        return {
            **vars(self.figures(layers, "ours")),
            "states": sum(self.sums[layer, "ours"].states for layer in layers),
            "outliers": sum(self.outliers[layer] for layer in layers),
            "fvu_training": fit([self.sums[key] for key in training if key in self.sums])["fvu"],
            "fvu_word": fit([self.sums[layer, "word"] for layer in layers if (layer, "word") in self.sums])["fvu"],
            "loss_rise_word": self._rise(layers, "word"),
            "loss_recovered_word": self._recovered(layers, "word"),
            "loss_rise_mean": self._rise(layers, "mean"),
            "random": self.figures(layers, "random"),
            "pca": self.figures(layers, "pca"),
        }


def evaluate(dictionary: Dictionary, sample: Sample, training: Sample, loss_tokens: int, report: Report) -> Evaluation:
    """Evaluate all of a dictionary's layers, leaving `warnings` empty. Only sparsities are fitted to `sample`."""
    model, layers = cast("Transformer", sample.load_model()) if loss_tokens else None, dictionary.layers
    covariances, trained = _read_training(training, dictionary, report)
    rebuilds, losses = _with_controls(sample, dictionary, covariances), None
    sums, outliers = sum_sample(sample, dictionary, rebuilds, counter(report, "fit", sample.tokens, len(layers)))
    if model is not None:
        from factorize.model.head import has_head

        asked, words = sample.first(loss_tokens), WordParts(model, dictionary)
        sums |= sum_with_words(sample, dictionary, words, counter(report, "words", sample.tokens, len(layers)))
        if has_head(model) and max(map(len, asked.ids)) > model.causal:
            means = {layer: covariance.mean.astype(np.float32) for layer, covariance in covariances.items()}
            advance = counter(report, "splice", asked.tokens, len(layers))
            losses = splice_sample(model, asked, dictionary, rebuilds, means, words, advance)
    atoms = {"ours": dictionary.unit_atoms, "random": random_atoms(*dictionary.atoms.shape)}
    repeats = {name: nearest_cosines(rows) >= DUPLICATE for name, rows in atoms.items()}
    measured = _Measurements(sums | trained, outliers, repeats, losses)
    return Evaluation(
        **measured.judged(layers),
        held_out=sample.store is not None,
        tokens=sample.tokens,
        trained_on=sample.trained_on,
        loss=losses.per_prediction(losses.plain) if losses else None,
        predictions=int(losses.predictions.sum()) if losses else 0,
        layers=[LayerEvaluation(**measured.judged([layer]), layer=layer) for layer in layers],
        warnings=[],
    )
