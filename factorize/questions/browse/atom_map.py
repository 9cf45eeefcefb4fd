"""The atoms in two dimensions, by t-SNE. Neighbours on the map are alike; larger distances mean little."""

from dataclasses import dataclass

import numpy as np

from factorize.store.reader import Reader
from factorize.store.results import ResultKind

_MOST_POINTS = 20_000
_PERPLEXITY = 20
# Above this many points, t-SNE takes half its usual steps, and approximates far points more roughly.
_MANY_POINTS, _QUICKER = 5000, {"max_iter": 500, "angle": 0.8}
MAP = ResultKind("map", 1, tuple[float, float], "nobody", lambda _: {"perplexity": _PERPLEXITY})


@dataclass(frozen=True)
class Point:
    factor: int
    x: float  # both from 0 to 1
    y: float


def embed(atoms: np.ndarray) -> np.ndarray:
    """Return a t-SNE map (atoms, 2), from 0 to 1. Atoms have unit length, so distances rank as cosines do."""
    from sklearn.manifold import TSNE

    if len(atoms) < 4 or atoms.shape[1] < 2:
        points = np.stack([np.arange(len(atoms)), np.zeros(len(atoms))], axis=1)
    else:
        effort = _QUICKER if len(atoms) > _MANY_POINTS else {}
        points = TSNE(perplexity=min(_PERPLEXITY, (len(atoms) - 1) / 3), random_state=0, **effort).fit_transform(atoms)
    low, high = points.min(axis=0, initial=0), points.max(axis=0, initial=0)
    return 0.5 + (points - (low + high) / 2) / np.maximum(high - low, 1e-30)


def atom_map(reader: Reader) -> list[Point]:
    """Return the map of the factors that fire. If there are very many, it has only the most important."""
    peaks = reader.table.importance.max(axis=1)
    factors = np.sort(np.argsort(-peaks, kind="stable")[: min(np.count_nonzero(peaks), _MOST_POINTS)]).tolist()
    stored = reader.results(MAP)
    if sorted(points := dict(stored.read())) != factors:
        places = embed(reader.dictionary.unit_atoms[factors]).astype(float).round(4)
        points = dict(zip(factors, places.tolist(), strict=True))
        stored.keep(points, "The map is")
    return [Point(factor, *points[factor]) for factor in factors]
