"""The settings of the preset `lasso`, changed one at a time, and judged by fit, loss, stability and word senses.

Nothing here is timed, so one process a model, each with OMP_NUM_THREADS=1, makes the best use of few cores.
"""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import factorize
from benchmarks.judging import Bench, interval, parser, print_row, recurring, rise
from benchmarks.senses import always_score, sense_scores
from factorize.dictionary.fit import FitSums
from factorize.learning.engine import Engine, Moments
from factorize.pipeline.sampling import read_ordinary
from factorize.solvers.refit import refit
from factorize.store.dictionary import load_dictionary
from factorize.store.folder import Folder

BASE = "defaults"
REFITTED = "refitted-updates"
VARIANTS: dict[str, dict[str, Any]] = {
    BASE: {},
    "weighting-0.5": {"weighting": 0.5},
    "weighting-1": {"weighting": 1},
    "normalize-standardize": {"normalize": "standardize"},
    "normalize-none": {"normalize": "none"},
    REFITTED: {},
    "sparsity-16": {"sparsity": 16},
    "sparsity-96": {"sparsity": 96},
    "steps-100": {"steps": 100},
    "steps-600": {"steps": 600},
}
_TWO_SEEDS = (BASE, "weighting-0.5", REFITTED, "steps-100")
_REFIT_FROM = 0.8  # of the steps. Starting sooner gains little more fit, and costs much stability.
_RARE = 5  # uses in the training text, under which a token is rare


@dataclass(frozen=True)
class RefittingEngine(Engine):
    """After `first` steps, atoms move towards what refitted codes leave, and not what lasso codes do."""

    first: float = 0
    steps: Iterator[int] = field(default_factory=count)
    latest: list[np.ndarray] = field(default_factory=list)  # the atoms of the last solver

    def solver(self, atoms):
        self.latest[:] = [atoms]
        return super().solver(atoms)

    def moments(self, solver, states, weights, penalty) -> tuple[Moments, np.ndarray]:
        if next(self.steps) < self.first:
            return super().moments(solver, states, weights, penalty)
        lasso, [atoms] = self.encode(solver, states, penalty)[0], self.latest
        codes = refit(states, atoms, lasso)
        residual = states - codes @ atoms
        total, energy = (np.bincount(codes.indices, codes.data**n, len(atoms)).astype(atoms.dtype) for n in (1, 2))
        counts = np.array([len(states), np.diff(lasso.indptr) @ weights, weights.sum()])
        return Moments(codes.T @ residual, total, energy, residual.sum(0), counts), residual


def train(bench: Bench, name: str, seed: int) -> factorize.Run:
    if name != REFITTED:
        return bench.train(f"{name}-{seed}", preset="lasso", seed=seed, **VARIANTS[name])
    steps = Folder(train(bench, BASE, 0).path).stage("train").settings["steps"]
    engine = RefittingEngine(first=_REFIT_FROM * steps)
    with patch("factorize.pipeline.train.make_engine", lambda *_: engine):
        return bench.train_whole(f"{name}-{seed}", preset="lasso", seed=seed)


def judge(bench: Bench, name: str, options: Namespace) -> dict[str, Any]:
    run = train(bench, name, 0)
    dictionary = load_dictionary(Folder(run.path))
    return {
        **bench.measure(dictionary),
        "senses": sense_scores(bench, dictionary, options.senses, options.column),
        "recurring": recurring(run.atoms, train(bench, name, 1).atoms) if name in _TWO_SEEDS else "",
    }


def rare_error(bench: Bench, name: str) -> float:
    """Refitted FVU of the rare held-out tokens alone, which weighting is meant to help. It is on the raw scale."""
    dictionary, store = load_dictionary(Folder(train(bench, name, 0).path)), bench.reader.states
    ids, held_out = store.token_ids(), store.held_out()
    stored_tokens = np.flatnonzero(held_out & (np.bincount(ids, ~held_out)[ids] < _RARE))
    shares = []
    for layer_index, scale in enumerate(dictionary.scale):
        states = read_ordinary(store, dictionary.normalization, layer_index, stored_tokens)[0]
        part = FitSums.of(states, dictionary.reconstruct(states, dictionary.layers[layer_index]))
        shares.append(part.refit_error @ scale**2 / (part.variance @ scale**2))
    return float(np.mean(shares))


def peaks(bench: Bench, name: str) -> dict[str, Any]:
    """Of the factors that another normalisation, or only another seed, also finds."""
    base, other = train(bench, BASE, 0), train(bench, name, int(name == BASE))
    for run in (base, other):
        factorize.encode(run.path)
    pairs = [
        (base.factor(found.factor), other.factor(found.activation_match))
        for found in base.compare(other).matches
        if found.activation_correlation >= 0.7
    ]
    return {
        "pairs": len(pairs),
        "within one layer": np.mean([abs(ours.peak_layer - theirs.peak_layer) <= 1 for ours, theirs in pairs]),
        "mean shift": np.mean([theirs.peak_layer - ours.peak_layer for ours, theirs in pairs]),
        "same level": np.mean([ours.level == theirs.level for ours, theirs in pairs]),
        "low, of all": len(other.factors("low")) / len(other.atoms),
    }


def main() -> None:
    arguments = parser("defaults", __doc__)
    arguments.add_argument("--senses", type=Path, nargs="+", required=True, help="CoNLL-U files with word senses")
    arguments.add_argument("--column", default="Sense")
    arguments.add_argument("--only", nargs="+", choices=VARIANTS, default=VARIANTS)
    options = arguments.parse_args()
    bench = Bench(options)
    base = bench.kept(BASE, partial(judge, bench, BASE, options))
    print_row(["", "non-zeros", "FVU", "refitted", "raw", "standard", "rare", "rise", "refitted", "recur", "senses"])
    for name in options.only:
        found = bench.kept(name, partial(judge, bench, name, options))
        counts = "{:.0f} to {:.0f}".format(*np.quantile(found["l0_by_layer"], [0, 1]))
        fits = [found[key] for key in ("fvu", "fvu_refit", "raw", "standard")]
        fits.append(bench.kept(f"{name}-rare", partial(rare_error, bench, name)))
        gaps = [
            interval(np.subtract(found[key], base[key]), n)
            for key, n in (("rises_refit", base["predictions"]), ("senses", None))
        ]
        rises = rise(found, "rises"), f"{rise(found, 'rises_refit'):.3f}: {gaps[0]}"
        print_row([name, counts, *fits, *rises, found["recurring"], f"{np.mean(found['senses']):.3f}: {gaps[1]}"])
    print(f"Losses are means over layers {bench.spliced}; senses, over {len(base['senses'])} words.")
    dictionary = load_dictionary(Folder(train(bench, BASE, 0).path))
    shuffled = bench.kept("shuffled", partial(sense_scores, bench, dictionary, options.senses, options.column, True))
    print(f"Shuffled senses score {np.mean(shuffled):.3f}, and always the commonest {always_score(bench):.3f}.")
    for name in options.only:
        if name == BASE or "normalize" in VARIANTS[name]:
            print(
                "peaks against",
                "another seed" if name == BASE else name,
                bench.kept(f"{name}-peaks", partial(peaks, bench, name)),
            )


if __name__ == "__main__":
    main()
