"""What goes into an export."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from factorize.dictionary.dictionary import PARAMETER
from factorize.errors import setting, warn
from factorize.factors.contexts import Context, top_contexts
from factorize.factors.descriptions import shown_descriptions
from factorize.factors.factor import Factor, describe_factor
from factorize.learning.hierarchy import Hierarchy
from factorize.progress import Progress, Report
from factorize.store.codes import keeps_all_codes, shard_outliers, stored_codes
from factorize.store.reader import Reader

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

    from factorize.model.transformer import Transformer

_CONTEXTS_AT_ONCE = 100_000
DESCRIPTION_COLUMNS = ["description", "description_score", "description_control", "description_by"]


def _strings(texts: Iterable[str | None]) -> np.ndarray:
    """Neither NumPy's strings nor HDF5's keep a NUL."""
    return np.array([(text or "").replace("\0", "\ufffd") for text in texts])


def _description_arrays(factors: list[Factor]) -> dict[str, np.ndarray]:
    if not any(found := [factor.description for factor in factors]):
        return {}
    return {
        "descriptions": _strings(own.text if own else None for own in found),
        "description_score": np.array([own and own.score for own in found], np.float32),
        "description_control": np.array([own and own.control for own in found], np.float32),
        "description_by": _strings(own.by if own else None for own in found),
    }


@dataclass(frozen=True)
class Selection:
    reader: Reader
    factors: list[int]
    layers: list[int]
    contexts: int  # for each factor and layer
    report: Report
    load_model: Callable[[], "Transformer"]  # for measuring a format's difference, where no states are stored
    with_text: bool = True  # these two are for the format `run`
    with_codes: bool = False

    @property
    def has_all_factors(self) -> bool:
        return self.factors == list(range(self.reader.factors))

    @property
    def layer_indexes(self) -> list[int]:
        return [self.reader.layers.index(layer) for layer in self.layers]

    def arrays(self) -> dict[str, Any]:
        dictionary = self.reader.dictionary.at_layers(self.layers)
        about = [describe_factor(self.reader, factor) for factor in self.factors]
        return {
            "factors": self.factors,
            "layers": self.layers,
            "atoms": dictionary.atoms[self.factors],
            "importance": self.reader.table.importance[self.factors][:, self.layer_indexes],
            "mean": dictionary.mean,
            "scale": dictionary.scale,
            "penalty": dictionary.penalty,
            **self._encoder_arrays(),
            **self._hierarchy_arrays(),
            **_description_arrays(about),
            "labels": _strings(factor.label for factor in about),
            "levels": np.array([factor.level or "" for factor in about]),
            "positional": np.array([factor.positional for factor in about], bool),
            "reach": np.array([factor.reach for factor in about], np.float32),
            "stability": np.array([factor.best_match and factor.best_match.cosine for factor in about], np.float32),
        }

    def _encoder_arrays(self) -> dict[str, Any]:
        """Return what it takes beside atoms, mean and scale to get the run's codes. The lasso needs nothing."""
        dictionary = self.reader.dictionary
        arrays = {"center_writing_weights": True} if dictionary.is_centred else {}
        if dictionary.parameters.get("k") and len(self.factors) < self.reader.factors:
            warn("A TopK encoder chooses among all its factors, so an export of some has their atoms and no encoder.")
            return arrays
        parameters = dictionary.parameters.items()
        return arrays | {PARAMETER + name: own[self.factors] if own.ndim else own for name, own in parameters}

    def _hierarchy_arrays(self) -> dict[str, np.ndarray]:
        """Return the factors' tiers, and each link that one of them has. A link holds the run's numbers of factors."""
        if (found := self.reader.hierarchy) is None:
            return {}
        is_own = np.isin(found.family, self.factors).any(axis=1)
        return Hierarchy(found.tiers[self.factors], found.family[is_own], found.family_share[is_own]).arrays()

    def has_text(self) -> bool:
        """Warns if not."""
        if not (folder := self.reader.folder).has("text"):
            warn(f"{folder.name} was exported without its text, so this export has no contexts or tokens either.")
        return folder.has("text")

    def has_codes(self) -> bool:
        """Warns if not."""
        if not (kept := keeps_all_codes(folder := self.reader.folder)):
            cause = f"made with {setting('codes', 'top')}" if folder.has("codes") else "exported without its codes"
            warn(f"{folder.name} was {cause}, so the export has all but the codes.")
        return kept

    def codes(self, layer: int) -> Iterator[tuple["csr_matrix", np.ndarray]]:
        """A shard at a time, with a column for each of `factors`; and its mask of outliers."""
        folder, layout = self.reader.folder, self.reader.layout
        for shard, codes in enumerate(stored_codes(folder, layout, layer)):
            chosen = codes if self.has_all_factors else codes[:, self.factors]
            yield chosen, shard_outliers(folder, layout, shard, layer)

    def describe(self, factor: int) -> Factor:
        found = describe_factor(self.reader, factor)
        return replace(found, importance=[found.importance[layer_index] for layer_index in self.layer_indexes])

    def entries(self) -> Iterator[tuple[Factor, list[Context]]]:
        """Each factor with its contexts, layer by layer and best first."""
        self.has_text()
        step = max(1, _CONTEXTS_AT_ONCE // (len(self.layers) * self.contexts))
        for start in range(0, len(self.factors), step):
            block: dict[int, list[Context]] = {factor: [] for factor in self.factors[start : start + step]}
            pairs = [(factor, layer) for factor in block for layer in self.layers]
            for context in top_contexts(self.reader, pairs, self.contexts):
                block[context.factor].append(context)
            yield from ((self.describe(factor), contexts) for factor, contexts in block.items())
            self.report(Progress("export", start + len(block), len(self.factors), "factors"))


def optional_columns(reader: Reader) -> list[str]:
    of_tiers = ["tier", "parents", "children"] * bool(reader.hierarchy)
    return of_tiers + DESCRIPTION_COLUMNS * bool(shown_descriptions(reader))


def optional_values(factor: Factor) -> dict[str, object]:
    found = factor.description
    described = (found.text, found.score, found.control, found.by) if found else [None] * len(DESCRIPTION_COLUMNS)
    family = {"tier": factor.tier, "parents": factor.parents, "children": factor.children}
    return family | dict(zip(DESCRIPTION_COLUMNS, described, strict=True))


def optional_cells(factor: Factor, columns: list[str]) -> list[object]:
    """Return the cells of a text table, in which a list is joined by spaces."""
    values = map(optional_values(factor).get, columns)
    return [" ".join(map(str, cell)) if isinstance(cell, list) else "" if cell is None else cell for cell in values]
