"""How soon our learner has the held-out objective that `spams.trainDL` reaches in a given time."""

from argparse import Namespace
from functools import partial

import numpy as np

from benchmarks.timing import settle, spread, timed
from benchmarks.whole import make_run
from factorize import DictionaryLearner, sparse_encode
from factorize.pipeline.sampling import read_layers
from factorize.store.dictionary import load_dictionary
from factorize.store.folder import Folder
from factorize.store.layout import Layout
from factorize.store.states import StateStore

_TRAINING_STATES = 400_000
_HELD_OUT_STATES = 8192


def _objective(states: np.ndarray, atoms: np.ndarray, penalty: float) -> float:
    codes = sparse_encode(states, atoms, penalty).codes
    return float(np.square(states - codes @ atoms).sum(dtype=float) / 2 + penalty * codes.sum()) / len(states)


def learning(options: Namespace) -> None:
    """Both get the same states in memory and the run's penalty. Each of our attempts starts from nothing."""
    import spams

    run = make_run(options, "lasso", "--preset", "lasso", "--max-tokens", options.tokens)
    folder, factors = Folder(run.path), len(run.atoms)
    store, normalization = StateStore(folder, Layout.load(folder)), load_dictionary(folder).normalization
    training, held_out = (
        np.random.default_rng(0).permutation(np.concatenate(read_layers(store, normalization, np.flatnonzero(mask), n)))
        for mask, n in ((~store.held_out(), _TRAINING_STATES), (store.held_out(), _HELD_OUT_STATES))
    )
    objective, found = partial(_objective, held_out, penalty=run.penalty), []
    settings = {"K": factors, "lambda1": run.penalty, "posAlpha": True, "mode": 2, "numThreads": options.threads}
    theirs = timed(lambda: found.append(spams.trainDL(training.T, iter=-options.seconds, verbose=False, **settings)))
    target = objective(found[0].T)
    print(f"\nspams.trainDL, {len(training):,} states, {factors:,} factors: objective {target:.1f} in {theirs:.0f} s")

    ours = []
    for seed in range(options.rounds):
        for steps in np.unique(np.geomspace(4, 1000, 26).astype(int)):
            learner = DictionaryLearner(factors, alpha=run.penalty, max_steps=steps, random_state=seed)
            settle()
            seconds = timed(partial(learner.fit, training))
            if (reached := objective(learner.components_)) <= target:
                break
        else:
            raise SystemExit("Our learner did not reach that objective in 1,000 steps.")
        print(f"ours, seed {seed}: objective {reached:.1f} in {seconds:.1f} s, {steps} steps")
        ours.append(seconds)
    print(f"sooner by {spread(theirs / np.array(ours))}")
