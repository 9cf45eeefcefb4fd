"""The factors and layers of a run that go into an export, as arrays and as table columns."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from factorize.dictionary.dictionary import PARAMETER, encoder_class
from factorize.errors import setting, warn
from factorize.factors.contexts import Context, top_contexts
from factorize.factors.descriptions import shown_descriptions
from factorize.factors.factor import Factor, describe_factor, shared_factor
from factorize.learning.hierarchy import Hierarchy
from factorize.progress import Progress, Report
from factorize.store.codes import keeps_all_codes, shard_outliers, stored_codes
from factorize.store.reader import Reader

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

    from factorize.model.transformer import Transformer


_BATCH_CONTEXTS = 100_000
DESCRIPTION_COLUMNS = ["description", "description_score", "description_control", "description_by"]


def _strings(texts: Iterable[str | None]) -> np.ndarray:
    """Return an array of strings with U+FFFD for each NUL, which neither NumPy's strings nor HDF5's keep."""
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
    skip_outliers: bool = True
    with_text: bool | None = None  # for the format `run`: all the text, none, or by default the contexts' windows
    with_codes: bool = False

    @property
    def has_all_factors(self) -> bool:
        return self.factors == list(range(self.reader.factors))

    @property
    def layer_indexes(self) -> list[int]:
        return [self.reader.layers.index(layer) for layer in self.layers]

    def arrays(self) -> dict[str, Any]:
        dictionary = self.reader.dictionary.at_layers(self.layers)
        about = [*map(self.describe, self.factors)]
        return {
            "factors": self.factors,
            "layers": self.layers,
            "atoms": dictionary.atoms[self.factors],
            "importance": self.reader.table.importance[self.factors][:, self.layer_indexes],
            "mean": dictionary.mean,
            "scale": dictionary.scale,
            "penalty": dictionary.penalty,
            "thresholds": self.reader.thresholds[self.factors],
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
        """Return the arrays besides atoms, mean and scale that give the run's codes. The lasso needs none."""
        dictionary = self.reader.dictionary
        arrays: dict[str, Any] = {"center_writing_weights": True} if dictionary.is_centred else {}
        if (unit := self.reader.folder.unit) != "token":
            arrays[f"for_{unit}s"] = True
        if (site := self.reader.folder.settings("collect").site) != "residual":
            arrays[f"for_site_{site}"] = True
        if rules := dictionary.rules and dictionary.rules.at(self.layer_indexes):
            arrays |= replace(rules, silent=rules.silent[:, self.factors]).arrays()
        if encoder_class(dictionary.encoder).codes_each_tier:  # Its parameters are by tier, and not by factor.
            return arrays | {PARAMETER + name: own for name, own in dictionary.parameters.items()}
        if dictionary.parameters.get("k") and len(self.factors) < self.reader.factors:
            warn("A TopK encoder chooses among all its factors, so an export of some has their atoms and no encoder.")
            return arrays
        parameters = dictionary.parameters.items()
        return arrays | {PARAMETER + name: own[self.factors] if own.ndim else own for name, own in parameters}

    def _hierarchy_arrays(self) -> dict[str, np.ndarray]:
        """Return the factors' tiers, and their parent and child links. Links use the run's factor numbers."""
        if (found := self.reader.hierarchy) is None:
            return {}
        is_own = np.isin(found.family, self.factors).any(axis=1)
        return Hierarchy(found.tiers[self.factors], found.family[is_own], found.family_share[is_own]).arrays()

    def context_windows(self) -> np.ndarray:
        """Return a mask of the windows that hold one of the selected contexts."""
        shown = np.zeros(len(self.reader.layout.lengths), bool)
        for layer in self.layers:
            tokens = self.reader.top_list(layer).tokens[self.factors, : self.contexts]
            shown[self.reader.layout.window_of(tokens[tokens >= 0])] = True
        return shown

    def has_text(self) -> bool:
        """Say whether the run has the text of its contexts, and warn if it does not."""
        if not (folder := self.reader.folder).has("text"):
            warn(f"{folder.name} was exported without its text, so this export has no contexts or tokens either.")
        return folder.has("text")

    def has_corpus(self) -> bool:
        """Say whether the run has all its text, and warn if it does not."""
        if self.has_text() and not (folder := self.reader.folder).has("corpus"):
            warn(f"{folder.name} was exported without its whole text, so this export has no tokens or windows.")
        return self.reader.folder.has("corpus")

    def has_codes(self) -> bool:
        """Say whether the run has every token's code, and warn if it does not."""
        if not (kept := keeps_all_codes(folder := self.reader.folder)):
            cause = f"made with {setting('codes', 'top')}" if folder.has("codes") else "exported without its codes"
            warn(f"{folder.name} was {cause}, so the export has all but the codes.")
        return kept

    def codes(self, layer: int) -> Iterator[tuple["csr_matrix", np.ndarray]]:
        """Yield each shard's codes, with a column for each selected factor, and the shard's mask of outliers."""
        folder, layout = self.reader.folder, self.reader.layout
        for shard, codes in enumerate(stored_codes(folder, layout, layer, self.skip_outliers)):
            chosen = codes if self.has_all_factors else codes[:, self.factors]
            yield chosen, shard_outliers(folder, layout, shard, layer)

    def describe(self, factor: int) -> Factor:
        found = shared_factor(describe_factor(self.reader, factor))
        return replace(found, importance=[found.importance[layer_index] for layer_index in self.layer_indexes])

    def entries(self) -> Iterator[tuple[Factor, list[Context]]]:
        """Yield each selected factor with its top contexts, ordered by layer and then strongest first."""
        self.has_text()
        step = max(1, _BATCH_CONTEXTS // (len(self.layers) * self.contexts))
        for start in range(0, len(self.factors), step):
            block: dict[int, list[Context]] = {factor: [] for factor in self.factors[start : start + step]}
            pairs = [(factor, layer) for factor in block for layer in self.layers]
            for context in top_contexts(self.reader, pairs, self.contexts):
                block[context.factor].append(context)
            yield from ((self.describe(factor), contexts) for factor, contexts in block.items())
            self.report(Progress("export", start + len(block), len(self.factors), "factors"))


def text_note(subject: str, reader: Reader, windows: int, how: str = "the text of") -> str:
    """Return a sentence that says how much of the corpus a shared file holds. `subject` names that file."""
    if not windows:
        return f"{subject} holds no text of the corpus."
    total = len(reader.layout.lengths)
    share = (
        f"all {total:,} windows of the corpus" if windows == total else f"{windows:,} of the corpus's {total:,} windows"
    )
    words = ", and the words that descriptions list" if shown_descriptions(reader) else ""
    return f"{subject} holds {how} {share}{words}."


def optional_columns(reader: Reader) -> list[str]:
    """Return the columns that only some runs have. They come last in a table, so the others keep their positions."""
    of_tiers = ["tier", "parents", "children"] * bool(reader.hierarchy)
    return of_tiers + DESCRIPTION_COLUMNS * bool(shown_descriptions(reader))


def optional_values(factor: Factor) -> dict[str, object]:
    found = factor.description
    described = (found.text, found.score, found.control, found.by) if found else [None] * len(DESCRIPTION_COLUMNS)
    family = {"tier": factor.tier, "parents": factor.parents, "children": factor.children}
    return family | dict(zip(DESCRIPTION_COLUMNS, described, strict=True))


def optional_cells(factor: Factor, columns: list[str]) -> list[object]:
    """Return a factor's optional columns as the cells of a text table. A list is joined by spaces."""
    values = map(optional_values(factor).get, columns)
    return [" ".join(map(str, cell)) if isinstance(cell, list) else "" if cell is None else cell for cell in values]
