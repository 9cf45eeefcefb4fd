"""Choose the windows that are held out, and the windows whose states are stored."""

import numpy as np


def _first_reaching(lengths: np.ndarray, target: float) -> int:
    return int(np.searchsorted(np.cumsum(lengths), target)) + 1


def choose_held_out(lengths: np.ndarray, documents: np.ndarray, seed: int) -> np.ndarray:
    """Return a mask of held-out windows: whole documents or, if those are few and huge, contiguous blocks.

    It takes a tenth of a small corpus and a twentieth of a larger one, up to 50,000 tokens. Something is always
    left to train on, so a corpus of one window has none held out.
    """
    total = lengths.sum()
    target = min(total / 10, max(5_000, total / 20), 50_000)
    groups = np.unique(documents, return_inverse=True)[1]
    sizes = np.bincount(groups, lengths)
    largest = min(total / 5, 10 * target)
    if sizes[sizes > largest].sum() > total / 2:
        groups = np.unique((np.cumsum(lengths) - lengths) // max(1, target // 4), return_inverse=True)[1]
        sizes, largest = np.bincount(groups, lengths), total / 2
    order = np.random.default_rng([seed, 0]).permutation(np.flatnonzero(sizes <= largest))
    return np.isin(groups, order[: _first_reaching(sizes[order], target)])


def choose_stored(lengths: np.ndarray, held_out: np.ndarray, tokens: int, seed: int) -> np.ndarray:
    """Return a mask of random windows with at most `tokens` in total. Up to about a tenth are held-out ones."""
    if lengths.sum() <= tokens:
        return np.ones(len(lengths), bool)
    order = np.random.default_rng([seed, 1]).permutation(len(lengths))
    held, training = order[held_out[order]], order[~held_out[order]]
    order = np.concatenate([held[: _first_reaching(lengths[held], tokens / 10)], training])
    stored = np.zeros(len(lengths), bool)
    stored[order[np.cumsum(lengths[order]) <= tokens]] = True
    return stored
