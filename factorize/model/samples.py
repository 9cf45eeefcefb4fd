"""Seeded samples of windows, from a run or from a corpus, and their states."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from factorize.config import Settings
from factorize.corpus.framed import Ids
from factorize.corpus.reading import Corpus
from factorize.corpus.sample import SampledWindow, WindowSample
from factorize.corpus.windows import Window
from factorize.dictionary.dictionary import Dictionary
from factorize.model.cutting import Cutting, cutter_for
from factorize.store.arrays import spans
from factorize.store.layout import cut_shards
from factorize.store.reader import Reader
from factorize.store.states import StateStore
from factorize.store.text import read_token_ids, text_shards

if TYPE_CHECKING:
    from factorize.model.state_model import StateModel

LoadModel = Callable[[], "StateModel"]

BATCH_TOKENS = 2048


def _leading(lengths: np.ndarray, tokens: int) -> int:
    """How many windows fit in `tokens`; at least one, if any is wanted."""
    return max(int(np.searchsorted(np.cumsum(lengths), tokens, "right")), min(1, tokens))


@dataclass(frozen=True)
class Sample:
    """The windows are in random order, so its first few are a sample too."""

    ids: list[Ids]
    stored: np.ndarray  # the first windows' positions among the run's stored ones; the others need the model
    store: StateStore | None
    run_layers: list[int]
    load_model: LoadModel
    trained_on: int = 0  # tokens in windows that the run did not hold out

    @property
    def tokens(self) -> int:
        return sum(map(len, self.ids))

    def first(self, tokens: int) -> "Sample":
        count = _leading(np.array([len(ids) for ids in self.ids]), tokens)
        return replace(self, ids=self.ids[:count], stored=self.stored[:count])

    def states(self, layers: list[int]) -> Iterator[tuple[int, np.ndarray]]:
        """Stretch by stretch of its tokens: each layer, with its raw states."""
        lengths = np.array([len(ids) for ids in self.ids], int)
        if self.store:
            for start, end in pairwise(cut_shards(lengths[: len(self.stored)], BATCH_TOKENS)):
                stored_tokens = spans(self.store.window_bounds[self.stored[start:end]], lengths[start:end])
                for layer in layers:
                    yield layer, self.store.read(self.run_layers.index(layer), stored_tokens)
        for start, end in pairwise(len(self.stored) + cut_shards(lengths[len(self.stored) :], BATCH_TOKENS)):
            yield from zip(layers, self.load_model().states(self.ids[start:end], layers), strict=True)

    def ordinary_states(self, dictionary: Dictionary) -> Iterator[tuple[int, np.ndarray, int]]:
        """Give the normalised states at a dictionary's layers, without the outliers, and the number of outliers."""
        for layer, raw in self.states(dictionary.layers):
            states = dictionary.normalize(raw, layer)
            outliers = dictionary.outliers(states, layer)
            yield layer, states[~outliers], int(outliers.sum())


def run_sample(reader: Reader, load_model: LoadModel, among: np.ndarray, tokens: int) -> Sample:
    """Sample from a mask of the run's windows. Windows with stored states, which are a random part, come first."""
    layout = reader.layout
    windows = np.random.default_rng(0).permutation(np.flatnonzero(among))
    windows = windows[np.argsort(~np.isin(windows, layout.stored), kind="stable")]
    windows = windows[: _leading(layout.lengths[windows], tokens)]
    ids = dict(zip(np.sort(windows).tolist(), read_token_ids(reader.folder, layout, np.sort(windows)), strict=True))
    stored = np.searchsorted(layout.stored, windows[np.isin(windows, layout.stored)])
    return Sample([ids[window] for window in windows], stored, reader.states, reader.layers, load_model)


def own_windows(reader: Reader, tokens: int) -> tuple[list[Window], np.ndarray]:
    """Return a seeded sample of a run's windows, with the number of each one's passage."""
    reader.folder.require_part("corpus")
    layout, windows, passages = reader.layout, [], dict[tuple[str | None, int], int]()
    drawn = np.random.default_rng(0).permutation(len(layout.lengths))
    drawn, numbers = np.sort(drawn[: _leading(layout.lengths[drawn], tokens)]), []
    for shard, places in layout.by_shard(drawn):
        text = reader.text_shard(shard)
        for window in drawn[places].tolist():
            [source] = text.sources(window, 1)
            windows.append(text.window(window))
            numbers.append(passages.setdefault((source.file, source.row), len(passages)))
    return windows, np.array(numbers)


def sample_windows(
    corpus: Corpus, reading: Settings, cutter: Cutting, tokens: int, seed: int = 0
) -> tuple[list[SampledWindow], np.ndarray]:
    """Return a sample of windows in the corpus's order, with the document of each."""
    with WindowSample(max(tokens, getattr(cutter, "window", 1)), seed) as found:
        for cut in cutter.passages(corpus.passages(reading)):
            found.add(*cut)
        if not len(documents := found.finish()[1]):
            raise corpus.empty()
        return list(found), documents


def corpus_sample(reader: Reader, load_model: LoadModel, corpus: Corpus, reading: Settings, tokens: int) -> Sample:
    """Cut as the run's own corpus was."""
    corpus.check(reading)
    cutter = cutter_for(reader.folder.settings("collect"), load_model())
    ids = {found.text: found.ids for found in sample_windows(corpus, reading, cutter, tokens)[0]}
    trained_on, layout = 0, reader.layout
    for shard, windows in text_shards(reader.folder, layout) if reader.folder.has("text") else ():
        trained_on += sum(len(ids.get(shard.text(window), ())) for window in windows[~layout.held_out[windows]])
    listed = list(ids.values())
    shuffled = [listed[number] for number in np.random.default_rng(0).permutation(len(listed))]
    return Sample(shuffled, np.zeros(0, int), None, reader.layers, load_model, trained_on)


def given_corpus(paths: Any, texts: Any) -> Corpus | None:
    """Return the corpus that a question was given as files or as strings, or None if it was given neither."""
    return None if paths is None and texts is None else Corpus(paths, texts, takes_chats=True)
