"""Judging a trained dictionary on the states that training never saw."""

from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from factorize.coding.normalization import Normalization
from factorize.coding.quality import measure
from factorize.config import Settings
from factorize.errors import warn
from factorize.pipeline.job import Job
from factorize.pipeline.sampling import read_layers
from factorize.sparse.penalty import find_penalty
from factorize.sparse.problem import Solver
from factorize.sparse.solvers import make_solver
from factorize.store.dictionary import Dictionary
from factorize.store.states import StateStore

_STATES = 26_000
_MISS = 0.08  # of the sparsity


def _read(store: StateStore, dictionary: Dictionary) -> list[np.ndarray]:
    return read_layers(store, Normalization.of(dictionary), np.flatnonzero(store.held_out()), _STATES)


def held_out_figures(store: StateStore, dictionary: Dictionary, solver: Solver) -> dict[str, Any]:
    sums = [measure([states], solver, dictionary.penalty, dictionary.atoms)[0] for states in _read(store, dictionary)]
    layers = zip(dictionary.layers, sums, strict=True)
    total = reduce(add, sums)
    return {
        "states": total.states,
        **total.figures(dictionary.penalty),
        "layers": [{"layer": layer, **part.figures(dictionary.penalty)} for layer, part in layers],
    }


def judge(store: StateStore, dictionary: Dictionary, settings: Settings, job: Job) -> tuple[Dictionary, dict[str, Any]]:
    """The dictionary to keep, and its part of the stage's summary.

    On a corpus of a few thousand tokens, a penalty found on training passages can miss the sparsity on new ones.
    Then, and only then, that one number is set from the held-out states, and the run says so.
    """
    solver, sparsity = make_solver(dictionary.atoms, settings.solver, job.model.device), settings.sparsity
    figures = held_out_figures(store, dictionary, solver)
    if sparsity is None or figures["l0"] is None or abs(figures["l0"] / sparsity - 1) <= _MISS:
        return dictionary, {"held_out": figures, "penalty_from_held_out": False}
    penalty = find_penalty(solver, np.concatenate(_read(store, dictionary)), sparsity, dictionary.penalty, 0.02)
    corrected = held_out_figures(store, replace(dictionary, penalty=penalty), solver)
    if abs(corrected["l0"] / sparsity - 1) > _MISS:
        warn(
            f"Held-out codes have {figures['l0']:.1f} non-zeros, and no penalty gives them --sparsity {sparsity:g}. "
            "Lower the sparsity, or train with more text, more --steps or a larger --batch-size."
        )
        return dictionary, {"held_out": figures, "penalty_from_held_out": False}
    warn(
        f"Held-out codes had {figures['l0']:.1f} non-zeros for --sparsity {sparsity:g}, so the penalty was set from "
        f"them, and they now have {corrected['l0']:.1f}. The corpus is small or uneven; more text would help."
    )
    return replace(dictionary, penalty=penalty), {"held_out": corrected, "penalty_from_held_out": True}
