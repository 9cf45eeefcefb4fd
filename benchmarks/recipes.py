"""The default recipe and the preset `lasso`, beside a TopK and a Matryoshka autoencoder: fit, recurrence and senses.

Each autoencoder gets at least the time of the slower of our two `train` stages, on the same states. Its rate is tuned
for free. The runs and the autoencoders stay in --work, for the benchmarks `concepts` and `probing`. Run nothing else
meanwhile.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import autoencoder, matryoshka
from benchmarks.autoencoder import Recipe
from benchmarks.judging import Bench, interval, load_rival, parser, print_row, recurring, rise, save_rival
from benchmarks.rival import Contest, climb
from benchmarks.senses import sense_scores
from factorize.config import DEFAULT_SPARSITY
from factorize.dictionary.dictionary import Dictionary
from factorize.store.dictionary import load_dictionary
from factorize.store.folder import Folder

_PRESETS = {"lasso": "lasso", "default": "best"}
_MATRYOSHKA_TIME = 1.5  # its products are dense, so it needs longer to see as many states as the TopK one


def _as_dictionary(model: Any, ours: Dictionary, k: int, threshold: float) -> Dictionary:
    """Return an autoencoder of our normalised states as a dictionary with its own encoder."""
    weights, bias, atoms, centre = (
        part.numpy(force=True) for part in (model.encoder.weight, model.encoder.bias, model.W_dec, model.b_dec)
    )
    own = {"weights": weights, "bias": bias, "threshold": np.full_like(bias, threshold), "k": np.array(k, np.float32)}
    return replace(ours, atoms=atoms, mean=ours.mean + centre * ours.scale, encoder="imported", parameters=own)


def _rival(contest: Contest, ours: Dictionary, kind: str, seconds: float, seed: int, recipe: Recipe) -> float:
    """Train one autoencoder, unless that is done, and return its error on the tuning states."""
    name, (tuning, pool), k = f"{kind}-{recipe.rate:g}-{seed}", contest.pools, DEFAULT_SPARSITY

    def train() -> float:
        if kind == "topk":
            model, seen = autoencoder.train(pool, contest.factors, k, recipe, seconds, seed)
            found = _as_dictionary(model, ours, k, 0)
        else:
            model, seen = matryoshka.train(pool, contest.factors, k, recipe.rate, seconds, seed)
            with torch.no_grad():
                found = _as_dictionary(model, ours, 0, float(model.threshold(model.inputs(tuning.float()))))
        save_rival(found, contest.bench.work / f"{name}.npz")
        states = tuning.float().numpy() - model.b_dec.numpy(force=True)
        error = float(np.square(states - found.reconstruct(states, ours.layers[0], refit=False).plain).mean())
        print(f"{name}: {seen:,} states in {seconds:.0f} s, squared error {error:.4f}", flush=True)
        return error

    return contest.bench.kept(f"{name}-training", train)


def main() -> None:
    arguments = parser("recipes", __doc__)
    arguments.add_argument("--factors", type=int, default=2000)
    arguments.add_argument("--senses", type=Path, nargs="+", help="CoNLL-U files with Sense= in MISC")
    arguments.add_argument("--rivals", nargs="*", choices=["topk", "matryoshka"], default=["topk", "matryoshka"])
    arguments.add_argument("--topk-rate", type=float, help="take this rate, which benchmarks.rival finds, untuned")
    options = arguments.parse_args()
    bench, pairs, seconds = Bench(options), {}, {}
    for name, preset in _PRESETS.items():
        runs = [bench.train_whole(f"{name}-{s}", factors=options.factors, preset=preset, seed=s) for s in (0, 1)]
        pairs[name] = [load_dictionary(Folder(run.path)) for run in runs]
        seconds[name] = runs[0].info().stages["train"]["seconds"]
    contest, ours, ours_seconds = Contest(bench, options.factors), pairs["lasso"][0], max(seconds.values())
    contest.normalization = ours.normalization
    for kind in options.rivals:
        seconds[kind] = ours_seconds * (1 if kind == "topk" else _MATRYOSHKA_TIME)
        error, given = partial(_rival, contest, ours, kind, seconds[kind]), kind == "topk" and options.topk_rate
        recipe = Recipe("adam", given, 512) if given else climb(Recipe("adam", 2e-3, 512), "rate", partial(error, 0))
        pairs[kind] = []
        for seed in (0, 1):
            error(seed, recipe)
            pairs[kind].append(load_rival(bench.work / f"{kind}-{recipe.rate:g}-{seed}.npz"))
        save_rival(pairs[kind][0], bench.work / f"{kind}.npz")

    print_row(["", "seconds", "non-zeros", "FVU", "dead", "dense", "rise in loss", "recur", "senses", "over lasso"])
    senses = {}
    for name, (first, second) in pairs.items():
        found = bench.kept(name, partial(bench.measure, first))
        row = [name, f"{seconds[name]:.0f}", *(found[key] for key in ("l0", "fvu", "dead", "dense"))]
        row += [rise(found, "rises"), recurring(first.unit_atoms, second.unit_atoms)]
        if options.senses:
            senses[name] = bench.kept(f"{name}-senses", partial(sense_scores, bench, first, options.senses, "Sense"))
            row += [float(np.mean(senses[name])), interval(np.subtract(senses[name], senses["lasso"]))]
        print_row(row)


if __name__ == "__main__":
    main()
