"""The methods of `explain` against LIME, and the time and repeatability of `levels`."""

import shutil
import time
from argparse import Namespace
from collections import Counter

import numpy as np

import factorize
from benchmarks.whole import main_run
from factorize.questions.explain.methods import SAMPLES, weigh
from factorize.questions.explain.question import choose_method
from factorize.questions.explain.target import Target
from factorize.questions.levels.question import LevelsRequest, conclude

_CONTEXTS, _TOKENS, _LEADING = 60, 32, 3
_FACTORS = 100


def later_factors(run: factorize.Run, seed: int) -> list[int]:
    later = [factor.factor for factor in run.factors() if factor.level not in ("low", None)]
    return np.random.default_rng(seed).permutation(later).tolist()


def targets(run: factorize.Run, count: int, seed: int) -> list[Target]:
    """The best top context of each of some random factors that are not low, cut to the tokens round its word."""
    found: list[Target] = []
    for factor in later_factors(run, seed):
        [context] = run.top_contexts(factor, n=1)
        window, token = run._session.reader.token_in_window(context.token)
        first = max(0, min(token - _TOKENS // 2, len(window.tokens) - _TOKENS))
        target = Target(run._session.coder(), window.ids[first : first + _TOKENS], token - first, factor, context.layer)
        if len(target.ids) == _TOKENS and target.activations(np.ones((1, _TOKENS)))[0] >= context.activation / 2:
            found.append(target)
        if len(found) == count:
            break
    return found


def fall(target: Target, weights: np.ndarray) -> float:
    """The share of the activation that goes when the leading context tokens are taken out."""
    order, presence = np.argsort(-weights, kind="stable"), np.ones((2, len(weights)))
    presence[1, order[order != target.token][:_LEADING]] = 0
    whole, without = target.activations(presence)
    return 1 - without / whole


def explain(options: Namespace) -> None:
    chosen, methods = targets(main_run(options), _CONTEXTS, seed=0), [choose_method(name) for name in SAMPLES]
    weigh(chosen[0], choose_method("gradient"))  # the first backward pass sets things up
    falls, seconds = np.zeros((2, len(methods), len(chosen)))
    for column, target in enumerate(chosen):
        for row, method in enumerate(methods):
            started = time.perf_counter()
            _, weights = weigh(target, method)
            seconds[row, column] = time.perf_counter() - started
            falls[row, column] = fall(target, weights)
    lime, draws = list(SAMPLES).index("lime"), np.random.default_rng(0).integers(len(chosen), size=(2000, len(chosen)))
    print(f"\n{len(chosen)} contexts of {_TOKENS} tokens\nmethod     fall  of LIME's (95% interval)  seconds  speed")
    for method, fell, took in zip(methods, falls, seconds, strict=True):
        low, high = np.quantile(fell[draws].sum(axis=1) / falls[lime][draws].sum(axis=1), [0.025, 0.975])
        share = f"{fell.sum() / falls[lime].sum():.0%} ({low:.0%} to {high:.0%})"
        speed = seconds[lime].sum() / took.sum()
        print(f"{method.name:10}{fell.mean():5.0%}  {share:26}{took.mean():5.2f}  {speed:5.1f}x")


def reach(options: Namespace) -> None:
    """Twice the usual contexts are then split in two ways: by turns, and into the stronger and the weaker half."""
    run = main_run(options)
    shutil.rmtree(run.path / "results" / "reach", ignore_errors=True)
    factors, started = later_factors(run, seed=0)[:_FACTORS], time.perf_counter()
    levels = Counter(factor.level for factor in run.levels(factors))
    print(f"\n{len(factors)} factors in {time.perf_counter() - started:.0f} s, with loading the model: {dict(levels)}")
    both = [factor.reaches for factor in run.levels(factors, contexts=2 * LevelsRequest.contexts)]
    splits = {
        "by turns": (slice(0, None, 2), slice(1, None, 2)),
        "by halves": np.s_[: LevelsRequest.contexts, LevelsRequest.contexts :],
    }
    for name, parts in splits.items():
        high = np.array([[conclude(reaches[part], low=False).level == "high" for part in parts] for reaches in both])
        chance = high.mean(axis=0).prod() + (~high).mean(axis=0).prod()
        print(
            f"two sets, {name}, give the same level to {np.mean(high[:, 0] == high[:, 1]):.0%}; by chance {chance:.0%}"
        )
