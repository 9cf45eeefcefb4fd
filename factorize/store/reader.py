"""A run folder with its small parts kept in memory, for answering many questions quickly."""

from dataclasses import replace
from functools import cache, cached_property, lru_cache, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from factorize.corpus.windows import Window
from factorize.dictionary.dictionary import Dictionary
from factorize.dictionary.presence import estimated_thresholds
from factorize.errors import warn
from factorize.learning.hierarchy import Hierarchy
from factorize.store.arrays import Strings
from factorize.store.codes import Activations
from factorize.store.dictionary import load_dictionary, load_hierarchy, load_thresholds
from factorize.store.factors import FactorTable, TopList, read_words
from factorize.store.folder import Folder
from factorize.store.layout import Layout
from factorize.store.results import Labels, Results
from factorize.store.text import TextShard, visit_tokens

if TYPE_CHECKING:
    from factorize.store.index import ContextIndex
    from factorize.store.states import StateStore

_CACHED_SHARDS = 256  # of text, at up to 300 kB each
_CACHED_WINDOWS = 20_000
_OTHER_SOURCES = 20


class Reader:
    def __init__(self, folder: Folder) -> None:
        self.folder, self.layers = folder, folder.layers
        self.manifest = folder.manifest  # the one that all which is kept here was read under
        self.top_list, self.index = cache(partial(TopList.load, folder)), cache(self._index)  # each of one layer
        self.text_shard = lru_cache(_CACHED_SHARDS)(lambda shard: TextShard(folder, self.layout, shard))
        self.results = cache(partial(Results, folder))  # of a kind that has no settings of its own
        self.window = lru_cache(_CACHED_WINDOWS)(self._window)

    @cached_property
    def layout(self) -> Layout:
        self.folder.require("collect")
        return Layout.load(self.folder)

    @cached_property
    def dictionary(self) -> Dictionary:
        return load_dictionary(self.folder)

    @cached_property
    def hierarchy(self) -> Hierarchy | None:
        return load_hierarchy(self.folder)

    @cached_property
    def table(self) -> FactorTable:
        return FactorTable.load(self.folder)

    @cached_property
    def thresholds(self) -> np.ndarray:
        """The activation from which each factor is present (factors,)."""
        stored = load_thresholds(self.folder)
        return estimated_thresholds(self.table.importance) if stored is None else stored

    @cached_property
    def words(self) -> Strings:
        return read_words(self.folder, "words")

    @cached_property
    def pieces(self) -> Strings:
        return read_words(self.folder, "pieces")

    @cached_property
    def activations(self) -> Activations:
        return Activations(self.folder, self.layout)

    @cached_property
    def labels(self) -> Labels:
        return Labels(self.folder)

    @cached_property
    def states(self) -> "StateStore":
        from factorize.store.states import StateStore

        return StateStore(self.folder, self.layout)

    def dictionary_on(self, device: str) -> Dictionary:
        """Return the dictionary for coding new states on a device, by the run's own solver if that is installed."""
        if self.dictionary.solver == "spams" and find_spec("spams") is None:
            warn(f"{self.folder.name} was coded by SPAMS, which is not installed. Another solver finds the same codes.")
            return replace(self.dictionary, solver="auto", device=device)
        return replace(self.dictionary, device=device)

    @property
    def factors(self) -> int:
        return self.folder.factors

    def _index(self, layer: int) -> "ContextIndex":
        from factorize.store.index import ContextIndex

        return ContextIndex(self.folder, layer)

    def _window(self, window: int) -> dict[str, Any]:
        """Return the fields that all contexts in a window share."""
        shard = self.text_shard(self.layout.shard_of(window))
        source, *others = shard.sources(window, 1 + _OTHER_SOURCES)
        found = {"text": shard.text(window), "window": window, "source": source, "other_sources": others}
        return {**found, "occurrences": shard.occurrences(window)}

    def token_in_window(self, token: int) -> tuple[Window, int]:
        """Return a token's window with all the words that the model saw, and the token's number among them."""
        [(_, shard, window, _, _)] = visit_tokens(self.text_shard, self.layout, np.array([token]))
        if not shard.text(window):  # an export has left this window out
            self.folder.require_part("corpus")
        return shard.window(window).around(token - int(self.layout.token_bounds[window]))

    @property
    def has_roles(self) -> bool:
        """Whether the run may hold chats. Only then do its tables have a column of roles."""
        return self.folder.stage("collect").settings["special_tokens"] == "model"

    @property
    def middle_layer(self) -> int:
        return self.layers[len(self.layers) // 2]

    def peak_layer(self, factor: int) -> int:
        """Return the layer at which a factor is most important, or the first layer if it never fires."""
        return self.layers[int(np.argmax(self.table.importance[factor]))]
