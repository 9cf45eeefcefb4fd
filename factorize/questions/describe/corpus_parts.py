"""A sample of a run's corpus with its codes, in two parts: one to make descriptions from, and one to score them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.sparse import csc_matrix, csr_matrix, vstack

from factorize.corpus.windows import Window
from factorize.dictionary.presence import where_present
from factorize.errors import FactorizeError
from factorize.factors.drift import drifting
from factorize.model.text_coder import Coder
from factorize.progress import Report, counter
from factorize.questions.describe.rule_search import Firings
from factorize.store.codes import keeps_all_codes, shard_codes
from factorize.store.layout import cut_shards, group
from factorize.store.reader import Reader

_STORED_TOKENS = 300_000
_COMPUTED_TOKENS = 100_000  # where the run has not kept every code, so that the model must run again
_BATCH_TOKENS = 4096
_MOST_SHARDS = 200
_HELD_OUT = 3  # one passage in three is held out
_FEWEST_PASSAGES = 30


@dataclass(frozen=True)
class Part:
    tokens: np.ndarray  # the tokens' numbers in the sample, ascending
    passages: np.ndarray  # the passage of each token

    def firings(self, column: csc_matrix) -> Firings:
        """Return a factor's firings in this part, from its activations on the whole sample (tokens, 1)."""
        places = np.searchsorted(self.tokens, column.indices).clip(max=len(self.tokens) - 1)
        is_own = self.tokens[places] == column.indices
        activations = column.data[is_own].astype(np.float64)
        return Firings(places[is_own], activations / (activations.sum() or 1), self.passages[places[is_own]])


def split_passages(passages: np.ndarray) -> tuple[Part, Part]:
    """Return the searched part and the held-out part, from each token's passage. Passages are numbered from 0."""
    is_held_out = (np.random.default_rng(0).permutation(passages.max() + 1) % _HELD_OUT == 0)[passages]
    searched, held_out = (Part(tokens, passages[tokens]) for tokens in map(np.flatnonzero, (~is_held_out, is_held_out)))
    return searched, held_out


class CorpusParts:
    def __init__(
        self, reader: Reader, load_coder: Callable[[], Coder], report: Report, most: int = _STORED_TOKENS
    ) -> None:
        reader.folder.require_part("corpus")
        self._reader, self._load_coder, self._report = reader, load_coder, report
        layout, self._is_stored = reader.layout, keeps_all_codes(reader.folder)
        shards = range(0, layout.shards, -(-layout.shards // _MOST_SHARDS))
        shuffled = np.random.default_rng(0).permutation(np.concatenate([*map(layout.windows_of, shards)]))
        most = most if self._is_stored else min(most, _COMPUTED_TOKENS)
        self._numbers = np.sort(shuffled[: np.searchsorted(layout.lengths[shuffled].cumsum(), most) + 1])
        if len(self._numbers) < _FEWEST_PASSAGES:
            raise FactorizeError(
                f"{reader.folder.name} has {len(self._numbers)} window(s) of text, and it takes {_FEWEST_PASSAGES} to "
                "make descriptions on some and score them on others. Make a run of more text."
            )
        self.windows: list[Window] = []
        numbered: dict[tuple[str | None, int], int] = {}
        passages = []
        for shard, places in layout.by_shard(self._numbers):
            text = reader.text_shard(shard)
            for window in self._numbers[places].tolist():
                [source] = text.sources(window, 1)
                self.windows.append(text.window(window))
                passages.append(numbered.setdefault((source.file, source.row), len(numbered)))
        if len(numbered) < _FEWEST_PASSAGES:  # a few long passages, such as books, are split by window
            passages = list(range(len(passages)))
        self.lengths = layout.lengths[self._numbers]
        self.searched, self.held_out = split_passages(np.repeat(passages, self.lengths))

    def _stored(self, layer: int, factors: np.ndarray) -> Iterator[csr_matrix]:
        folder, layout = self._reader.folder, self._reader.layout
        for shard, places in layout.by_shard(self._numbers):
            rows = layout.tokens_of(self._numbers[places]) - layout.first_token(shard)
            yield shard_codes(folder, layout, shard, layer)[rows][:, factors]

    def _computed(self, wanted: dict[int, np.ndarray]) -> dict[int, list[csr_matrix]]:
        coder, parts = self._load_coder(), {layer: list[csr_matrix]() for layer in wanted}
        advance = counter(self._report, "encode", int(self.lengths.sum()))
        for start, end in pairwise(cut_shards(self.lengths, _BATCH_TOKENS)):
            for layer, states in coder.normalized_states(self.windows[start:end], list(wanted)):
                codes = coder.dictionary.encode_normalized(states, layer)[:, wanted[layer]]
                parts[layer].append(codes.multiply(~coder.dictionary.outliers(states, layer)[:, None]))
            advance(int(self.lengths[start:end].sum()))
        return parts

    def activations(self, factors: list[int], layers: list[int] | None = None) -> dict[int, csc_matrix]:
        """Return each factor's activations (tokens, 1) where it is present, at its entry of `layers` or its peak.

        They are set to zero on outliers.
        """
        read_at = np.array(layers or [self._reader.peak_layer(factor) for factor in factors], int)
        wanted = {layer: np.array(factors)[places] for layer, places in group(read_at)}
        computed = {} if self._is_stored or not factors else self._computed(wanted)
        found: dict[int, csc_matrix] = {}
        for layer, own in wanted.items():
            codes = vstack(computed.pop(layer, None) or list(self._stored(layer, own)), "csr")
            columns = where_present(codes, self._reader.thresholds[own]).tocsc()
            columns.sort_indices()
            found |= {factor: columns[:, at] for at, factor in enumerate(own.tolist())}
        return found

    def other_layers(self, factors: list[int]) -> dict[int, list[int]]:
        """Return, for those of the factors that drift, the layers where they do, the most important first."""
        layers, own = self._reader.layers, np.array(factors)
        importance = self._reader.table.importance[own]
        computed = {} if self._is_stored else self._computed(dict.fromkeys(layers, own))
        found = drifting(
            importance, lambda at: vstack(computed.get(layers[at]) or [*self._stored(layers[at], own)], "csr")
        )
        return {
            factor: [layers[at] for at in np.argsort(-weights, kind="stable") if mask[at]]
            for factor, weights, mask in zip(factors, importance, found, strict=True)
            if mask.any()
        }
