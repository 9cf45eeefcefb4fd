"""How well `DictionaryLearner` finds features that were planted in a hierarchy."""

import json
import time
from argparse import ArgumentParser
from dataclasses import fields

import numpy as np
from scipy.sparse import csr_matrix, vstack

import factorize
from benchmarks.judging import print_row
from benchmarks.planted_features import Planted
from factorize.config import gather_settings

_SCORED_STATES = 50_000


def main() -> None:
    arguments = ArgumentParser("python -m benchmarks.planted", description=__doc__)
    for field in fields(Planted):
        arguments.add_argument(f"--{field.name}", type=type(field.default), default=field.default)
    arguments.add_argument("--states", type=int, default=800_000, help="to learn from; each takes 3 kB")
    arguments.add_argument("--factors", type=int, default=4096)
    arguments.add_argument("--sparsity", type=float, default=25)
    arguments.add_argument("--preset", choices=["best", "lasso"], default="best", help="the recipe")
    arguments.add_argument("--learner", type=json.loads, default={}, help="further arguments of the learner, as JSON")
    options = arguments.parse_args()
    planted = Planted(**{field.name: getattr(options, field.name) for field in fields(Planted)})

    states = planted.states(planted.activations(options.states, sample=0))
    states -= (mean := states.mean(axis=0, dtype=np.float64).astype(np.float32))  # as a run centres its states
    recipe = {"random_state": 0, **gather_settings(options.preset, None, {}), **options.learner}
    learner = factorize.DictionaryLearner(options.factors, sparsity=options.sparsity, **recipe)
    started = time.perf_counter()
    learner.fit(states)
    seconds, truth = time.perf_counter() - started, planted.activations(_SCORED_STATES, sample=1)
    codes = vstack([csr_matrix(learner.transform(part)) for part in np.array_split(planted.states(truth) - mean, 20)])
    scores = planted.scores(learner.components_, codes, truth)
    print_row(["seconds", *scores])
    print_row([f"{seconds:.0f}", *scores.values()])


if __name__ == "__main__":
    main()
