"""Our preset `lasso` against a TopK sparse autoencoder with the same states, factors, non-zeros and wall time.

The autoencoder gets the whole time of our `train` stage for its steps alone, and its tuning is free. It is tuned on
training tokens that are set aside for that, and both are judged on the held-out passages. Run nothing else meanwhile.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from benchmarks import autoencoder
from benchmarks.autoencoder import Autoencoder, Recipe
from benchmarks.judging import Bench, interval, parser, print_row, recurring, rise
from factorize.dictionary.dictionary import Dictionary
from factorize.pipeline.sampling import read_ordinary
from factorize.store.dictionary import load_dictionary
from factorize.store.folder import Folder

_MOST_TOKENS, _TUNING_TOKENS = 200_000, 1000


def climb(start: Recipe, name: str, error: Callable[[Recipe], float]) -> Recipe:
    """Double or halve one setting for as long as that helps, so that the best has a worse one on both sides."""
    best, kind = start, type(getattr(start, name))
    for factor in (2, 0.5):
        while error(tried := replace(best, **{name: kind(getattr(best, name) * factor)})) < error(best):
            best = tried
    return best


class Contest:
    def __init__(self, bench: Bench, factors: int) -> None:
        self.bench, self.factors = bench, factors

    def ours(self, sparsity: int, seed: int = 0) -> tuple[Dictionary, float]:
        """And its seconds."""
        run = self.bench.train_whole(
            f"ours-{sparsity}-{seed}", preset="lasso", factors=self.factors, sparsity=sparsity, seed=seed
        )
        dictionary = load_dictionary(Folder(run.path))
        self.normalization = dictionary.normalization
        return dictionary, run.info().stages["train"]["seconds"]

    @cached_property
    def pools(self) -> list[torch.Tensor]:
        """States to tune on and to train on. They are drawn evenly, as ours are."""
        store = self.bench.reader.states
        stored_tokens = np.random.default_rng(0).permutation(np.flatnonzero(~store.held_out()))[:_MOST_TOKENS]
        return [
            torch.cat(
                [
                    torch.from_numpy(read_ordinary(store, self.normalization, layer_index, np.sort(part))[0]).half()
                    for layer_index in range(len(self.bench.reader.layers))
                ]
            )
            for part in np.split(stored_tokens, [_TUNING_TOKENS])
        ]

    def theirs(self, sparsity: int, recipe: Recipe, seconds: float, seed: int = 0) -> tuple[Autoencoder, float]:
        """And its error on the tuning states."""
        name = f"theirs-{sparsity}-{recipe.optimizer}-{recipe.rate:g}-{recipe.batch}-{seed}"
        weights = self.bench.work / f"{name}.safetensors"

        def train() -> dict[str, float]:
            model, seen = autoencoder.train(self.pools[1], self.factors, sparsity, recipe, seconds, seed)
            save_file(model.state_dict(), weights)
            with torch.no_grad():
                error = float(model(self.pools[0].float()).fvu)
            print(f"{name}: {seen:,} states in {seconds:.0f} s, unexplained {error:.4f}", flush=True)
            return {"error": error, "states": seen}

        error = self.bench.kept(f"{name}-training", train)["error"]
        model = autoencoder.make(self.bench.reader.states.width, self.factors, sparsity)
        model.load_state_dict(load_file(weights))
        return model, error

    def tune(self, sparsity: int, seconds: float, start: Recipe | None) -> Recipe:
        """From nothing: the rate of each optimiser, then the batch and the rate again. From `start`, the rate."""

        def error(recipe: Recipe) -> float:
            return self.theirs(sparsity, recipe, seconds)[1]

        if start is None:
            tuned = [climb(Recipe(name, rate, 512), "rate", error) for name, rate in (("adam", 4e-3), ("signum", 8e-3))]
            start = climb(min(tuned, key=error), "batch", error)
        return climb(start, "rate", error)


def main() -> None:
    arguments = parser("rival", __doc__)
    arguments.add_argument("--factors", type=int, default=2000)
    arguments.add_argument("--sparsity", type=int, nargs="+", default=[48, 16, 96], help="the first gets two seeds")
    arguments.add_argument(
        "--recipe", nargs=3, metavar=("OPTIMIZER", "RATE", "BATCH"), help="start from this, and tune the rate alone"
    )
    options = arguments.parse_args()
    autoencoder.check_gradients()
    bench, rows, notes = Bench(options), [], []
    recipe = options.recipe and Recipe(options.recipe[0], float(options.recipe[1]), int(options.recipe[2]))
    contest = Contest(bench, options.factors)
    for sparsity in options.sparsity:
        dictionary, seconds = contest.ours(sparsity)
        best = contest.tune(sparsity, seconds, recipe)
        recipe, model = recipe or best, contest.theirs(sparsity, best, seconds)[0]
        if sparsity == options.sparsity[0]:
            again = contest.theirs(sparsity, best, seconds, seed=1)[0]
            shares = (
                recurring(dictionary.atoms, contest.ours(sparsity, 1)[0].atoms),
                recurring(model.atoms, again.atoms),
            )
            notes.append("recur between two seeds at {}: ours {:.1%}, theirs {:.1%}".format(sparsity, *shares))
        ours = bench.kept(f"ours-{sparsity}", lambda d=dictionary: bench.measure(d))
        theirs = bench.kept(
            f"theirs-{sparsity}", lambda d=dictionary, m=model: bench.measure(replace(d, atoms=m.atoms), m.rebuild)
        )
        for name, found in (("ours", ours), ("theirs", theirs)):
            losses = rise(found, "rises"), rise(found, "rises_refit")
            figures = [found[key] for key in ("l0", "fvu", "fvu_refit", "dead", "dense")]
            rows.append([sparsity, name, f"{seconds:.0f}", *figures, *losses])
        gap = interval(np.subtract(ours["rises_refit"], theirs["rises"]), ours["predictions"])
        notes.append(
            f"at {sparsity}, with {best}: our refit has {ours['fvu_refit'] / theirs['fvu'] - 1:+.1%} of their "
            f"unexplained variance, and {gap} of their rise in loss"
        )
    print_row(["asked", "", "seconds", "non-zeros", "FVU", "refitted", "dead", "dense", "rise in loss", "refitted"])
    for row in rows:
        print_row(row)
    print(*notes, f"losses are means over layers {bench.spliced}", sep="\n")


if __name__ == "__main__":
    main()
