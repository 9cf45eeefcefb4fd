"""What goes into an export."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from factorize.analysis.contexts import Context, top_contexts
from factorize.analysis.factors import Factor, describe_factor
from factorize.analysis.reader import Reader
from factorize.progress import Progress, Report

_CONTEXTS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Selection:
    reader: Reader
    factors: list[int]
    layers: list[int]
    contexts: int  # for each factor and layer
    report: Report

    @property
    def places(self) -> list[int]:
        return [self.reader.layers.index(layer) for layer in self.layers]

    def arrays(self) -> dict[str, Any]:
        dictionary = self.reader.dictionary.at_layers(self.layers)
        about = [describe_factor(self.reader, factor) for factor in self.factors]
        return {
            "factors": self.factors,
            "layers": self.layers,
            "atoms": dictionary.atoms[self.factors],
            "importance": self.reader.table.importance[self.factors][:, self.places],
            "mean": dictionary.mean,
            "scale": dictionary.scale,
            "penalty": dictionary.penalty,
            # Neither NumPy's strings nor HDF5's keep a NUL.
            "labels": np.array([(factor.label or "").replace("\0", "\ufffd") for factor in about]),
            "levels": np.array([factor.level or "" for factor in about]),
            "positional": np.array([factor.positional for factor in about], bool),
            "reach": np.array([factor.reach for factor in about], np.float32),
            "stability": np.array([factor.best_match and factor.best_match.cosine for factor in about], np.float32),
        }

    def entries(self) -> Iterator[tuple[Factor, list[Context]]]:
        """Each factor with its contexts, layer by layer and best first."""
        step = max(1, _CONTEXTS_AT_ONCE // (len(self.layers) * self.contexts))
        for start in range(0, len(self.factors), step):
            block: dict[int, list[Context]] = {factor: [] for factor in self.factors[start : start + step]}
            pairs = [(factor, layer) for factor in block for layer in self.layers]
            for context in top_contexts(self.reader, pairs, self.contexts):
                block[context.factor].append(context)
            for factor, contexts in block.items():
                found = describe_factor(self.reader, factor)
                yield replace(found, importance=[found.importance[place] for place in self.places]), contexts
            self.report(Progress("export", start + len(block), len(self.factors), "factors"))
