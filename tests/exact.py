"""A run's codes by their definition, from outside solvers, and what it means for two sets of codes to agree."""

import numpy as np
from scipy.optimize import nnls
from test_solvers import oracle


def by_definition(states, atoms, penalties, cut):
    """The lasso by SciPy's NNLS on its dual form, then least squares and the cut in turn.

    Also return each code's distance from a choice that could go either way.
    """
    codes, margins = np.zeros((len(states), len(atoms))), []
    for code, state in zip(codes, states.astype(float), strict=True):
        system = np.vstack([-atoms.T, atoms @ state - penalties])
        scaled = nnls(system, np.append(np.zeros(len(state)), 1.0), maxiter=10_000)[0]
        lasso = scaled / (1 - system[-1] @ scaled)
        kept, fitted = lasso > 1e-10, None
        margin = np.where(kept, lasso, penalties - atoms @ (state - lasso @ atoms)).min()
        while not np.array_equal(kept, fitted):
            fitted, code[:] = kept, 0
            code[fitted] = np.linalg.lstsq(atoms[fitted].T, state)[0]
            kept, margin = code > cut * penalties, min(margin, np.abs(code - cut * penalties).min())
        margins.append(margin)
    return codes, np.array(margins)


def exact_codes(run, normalized, layer):
    """Return the codes of normalised states, and a mask of those that rounding cannot move over a refit's threshold."""
    dictionary = run._session.reader.dictionary
    own, rules, at = dictionary.parameters, dictionary.rules, run.layers.index(layer)
    if not own:
        return oracle(normalized, run.atoms, run.penalty), np.ones(len(normalized), bool)
    penalty = run.penalty * (rules.weights[at] if rules else 1)
    codes, margins = by_definition(normalized, run.atoms.astype(float), penalty * own["penalty_weights"], own["cut"])
    return codes * (~rules.silent[at] if rules else 1), margins > 0.02 * penalty


def assert_close(ours, theirs):
    """99.9% of the activations that either has are within 2% or 0.05."""
    active = (ours > 0) | (theirs > 0)
    assert np.mean(np.abs(ours - theirs)[active] <= np.maximum(0.02 * theirs[active], 0.05)) >= 0.999


def assert_same_codes(run, ours, theirs):
    """A refitted code jumps where a factor crosses a threshold. So a few may differ, and then in their factors.

    A silent factor that crosses its threshold is in neither code, and shows only in the others' activations.
    """
    is_same = ((ours > 0) == (theirs > 0)).all(axis=1) | (run.info().settings["encoder"] == "lasso")
    if (rules := run._session.reader.dictionary.rules) and rules.silent.any():
        is_same &= (np.abs(ours - theirs) <= 0.03).all(axis=1)
    assert is_same.mean() > 0.95
    assert_close(ours[is_same], theirs[is_same])
