"""The codes of a table's texts, kept in the user's cache folder for the next question.

Texts are coded in shards. A shard has a file for each layer, and one with its texts and their hashes. A text is found
by its hash, in whichever shard has it. So a job that was stopped goes on where it was, and a table that was sorted,
filtered or extended needs only its new texts coded.
"""

import hashlib
import json
from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_matrix, vstack

from factorize.codes.pooling import reduce_rows
from factorize.corpus.passages import Passage
from factorize.corpus.sentences import split_sentences
from factorize.corpus.windows import Window
from factorize.progress import Progress, Report, silent
from factorize.session import Session
from factorize.store.arrays import Arrays, bounds_of, spans
from factorize.store.codes import CODE_PARTS, code_arrays, without_rows
from factorize.store.dictionary import DICTIONARY
from factorize.store.folder import Folder
from factorize.store.layout import cut_shards, group
from factorize.tables.shard_files import ShardFiles
from factorize.tables.table_states import TableStates

_VERSION = 3
_TEXT = -1  # stands where a layer does, for the file of a shard's texts
_SHARD_CHARACTERS = 60_000
_STATE_BYTES = 256 << 20  # that are in memory at once
_SHALLOW = 6  # blocks: the last layer of such a model costs little more
_CODING = ("encoder", "solver", "tol", "center_writing_weights")
_CUTTING = ("unit", "handles", "window", "special_tokens", "roles", "special_states", "dtype", "site", "sink_token")


@dataclass(frozen=True)
class Firings:
    """The tokens of one text, with some factors' activations on them."""

    windows: list[str]
    offsets: list[int]  # where each window starts in the text
    tokens: np.ndarray  # (tokens, 3): the number of each one's window, and its start and end there
    codes: np.ndarray  # (tokens, factors)


def _text_arrays(windows: list[list[Window]]) -> Arrays:
    flat = [window for own in windows for window in own]
    numbers = np.repeat(np.arange(len(flat)), [len(window.tokens) for window in flat])
    offsets = np.concatenate([np.zeros((0, 2), np.int32), *(window.tokens[:, 1:] for window in flat)])
    return {
        "windows": np.frombuffer(json.dumps([window.text for window in flat]).encode(), np.uint8),
        "offsets": np.array([window.offset for window in flat], np.int64),
        "tokens": np.column_stack([numbers, offsets]).astype(np.int32),
        "token_bounds": bounds_of([sum(len(window.tokens) for window in own) for own in windows]),
    }


def _layer_arrays(
    source: TableStates,
    passages: list[Passage],
    windows: list[list[Window]],
    layers: list[int],
    advance: Callable[[int], None],
) -> list[Arrays]:
    """Return for each layer the tokens' codes and each text's mean state. Outlier tokens are left out of both."""
    dictionary, flat = source.dictionary, [window for own in windows for window in own]
    width, lengths = dictionary.atoms.shape[1], np.array([len(window.tokens) for window in flat], np.int64)
    owners = np.repeat(texts := np.repeat(np.arange(len(windows)), [len(own) for own in windows]), lengths)
    codes = [[csr_matrix((0, len(dictionary.atoms)), dtype=np.float32)] for _ in layers]
    sums, counts = np.zeros((len(layers), len(windows), width), np.float32), np.zeros((len(layers), len(windows)))
    bounds = bounds_of(lengths)
    for start, end in pairwise(cut_shards(lengths, max(1, _STATE_BYTES // (4 * width * len(layers))))):
        states = source.states(flat[start:end], [passages[at] for at in texts[start:end]], layers, advance)
        own = owners[bounds[start] : bounds[end]]
        for at, layer in enumerate(layers):
            normalized = dictionary.normalize(states[at], layer)
            outliers = dictionary.outliers(normalized, layer)
            codes[at].append(without_rows(dictionary.encode_normalized(normalized, layer), outliers))
            members = csr_matrix((~outliers, (own, np.arange(len(own)))), (len(windows), len(own)), np.float32)
            sums[at] += members @ normalized
            counts[at] += members.sum(axis=1).A1
    means = (sums / np.maximum(counts, 1)[:, :, None]).astype(np.float32)
    return [{**code_arrays(vstack(codes[at], "csr"), layer), "states": means[at]} for at, layer in enumerate(layers)]


def _text_hashes(passages: list[Passage]) -> np.ndarray:
    hashes = (hashlib.sha256(bytes([bool(own.chat)]) + own.text.encode()).digest()[:16] for own in passages)
    return np.frombuffer(b"".join(hashes), "S16")


def _coding_key(folder: Folder) -> str:
    """Return a hash of all that a text's codes depend on, apart from the text."""
    model, collect, coding = folder.manifest.model, folder.settings("collect"), folder.settings("encode")
    about = [_VERSION, folder.checksum_of("train", DICTIONARY), *(getattr(coding, name) for name in _CODING)]
    about += [model.weights, model.places and model.places.blocks, model.tokenizer, model.config, model.states]
    about += [getattr(collect, name) for name in _CUTTING]
    return hashlib.sha256(json.dumps(about, sort_keys=True).encode()).hexdigest()[:24]


class CodedTable(AbstractContextManager["CodedTable"]):
    """The codes of a table's distinct texts at some layers. A text is named by its number in `passages`.

    The model is loaded only if a text has no codes in the cache. With `keep=False`, the cache is not used.
    """

    def __init__(
        self,
        session: Session,
        passages: list[Passage],
        layers: list[int],
        keep: bool,
        report: Report,
        source: TableStates | None = None,
    ) -> None:
        self.session, self.passages, self._layers, self._report = session, passages, layers, report
        self._source = source or TableStates(session, report)
        # The cache knows a text by its words alone, which do not tell a given embedding.
        is_given = session.folder.manifest.model.states == "given"
        self._files = ShardFiles(f"tables/{_coding_key(session.folder)}", keep and not is_given)
        self._hashes, self._shards = _text_hashes(passages), list[str]()
        # For each layer and text, this has the index of a shard in `_shards` (or -1), and the text's row in that shard.
        self._places = {layer: np.full((len(passages), 2), -1) for layer in layers}
        self._lengths = np.zeros(len(passages), np.int64)

    def __enter__(self) -> "CodedTable":
        with ExitStack() as undo:
            undo.enter_context(self._files)
            self._find_cached()
            self._code_missing()
            undo.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._files.__exit__(*error)

    def for_others(self, passages: list[Passage]) -> "CodedTable":
        """Return a table of other texts, at the same layers. It does not use the cache, and reports no progress."""
        return CodedTable(self.session, passages, self._layers, False, silent, self._source)

    def _name(self, shard: str, layer: int) -> str:
        return f"{shard}-text" if layer == _TEXT else f"{shard}-layer-{layer:02}"

    def _add_shard(self, shard: str, layers: list[int], texts: np.ndarray, rows: np.ndarray, text: Arrays) -> None:
        for layer in layers:
            self._places[layer][texts] = np.column_stack([np.full(len(rows), len(self._shards)), rows])
        self._lengths[texts] = np.diff(text["token_bounds"])[rows]
        self._shards.append(shard)

    def _find_cached(self) -> None:
        names, order = self._files.cached_names(), np.argsort(self._hashes)
        ordered = self._hashes[order]
        for shard in sorted(name.removesuffix("-text") for name in names if name.endswith("-text")):
            layers = [layer for layer in self._layers if self._name(shard, layer) in names]
            if layers and (text := self._files.read(self._name(shard, _TEXT))):
                hashes = text["hashes"].view("S16")
                at = ordered.searchsorted(hashes).clip(max=len(ordered) - 1)
                rows = np.flatnonzero(ordered[at] == hashes)
                self._add_shard(shard, layers, order[at[rows]], rows, text)

    def _code_missing(self, in_cache: bool = True) -> None:
        """Code the texts that have no place at some layer."""
        is_missing = np.stack([self._places[layer][:, 0] < 0 for layer in self._layers])
        if not len(missing := np.flatnonzero(is_missing.any(axis=0))):
            return
        sizes = np.array([len(self.passages[number].text) for number in missing])
        for start, end in pairwise(cut_shards(sizes, _SHARD_CHARACTERS).tolist()):
            texts = missing[start:end]
            layers = [layer for layer, own in zip(self._layers, is_missing, strict=True) if own[texts].any()]

            def advance(share: float, start: int = start, end: int = end) -> None:
                self._report(Progress("code", start + int((end - start - 1) * share), len(missing), "texts"))

            self._code_shard(texts, layers, in_cache, advance)
            self._report(Progress("code", end, len(missing), "texts"))

    def _code_shard(
        self, texts: np.ndarray, layers: list[int], in_cache: bool, advance: Callable[[float], None]
    ) -> None:
        windows = self._source.cut(passages := [self.passages[number] for number in texts])
        text, passed = {**_text_arrays(windows), "hashes": self._hashes[texts].view(np.uint8)}, 0
        shard = hashlib.sha256(text["hashes"]).hexdigest()[:24] + f"-{texts[0]}" * (passages[0].vector is not None)

        def count_tokens(count: int) -> None:
            nonlocal passed
            advance((passed := passed + count) / len(text["tokens"]))

        for layer, arrays in zip(
            layers, _layer_arrays(self._source, passages, windows, layers, count_tokens), strict=True
        ):
            self._files.write(self._name(shard, layer), {**arrays, "token_bounds": text["token_bounds"]}, in_cache)
        self._files.write(self._name(shard, _TEXT), text, in_cache)
        self._add_shard(shard, layers, texts, np.arange(len(texts)), text)

    def _by_shard(
        self, texts: np.ndarray, layer: int, with_text: bool = False, attempt: int = 0
    ) -> Iterator[tuple[Arrays, np.ndarray, np.ndarray]]:
        """Yield the arrays of each shard that holds some of `texts`, their indexes in `texts`, and their rows there.

        If a shard's file is damaged or gone, its texts are coded again. If that happens twice, they avoid the cache.
        """
        places = self._places[layer]
        for index, own in group(places[texts, 0]):
            parts = [self._files.read(self._name(self._shards[index], at)) for at in [layer, *[_TEXT] * with_text]]
            if all(parts):
                yield ChainMap(*filter(None, parts)), own, places[texts[own], 1]
                continue
            places[places[:, 0] == index] = -1
            self._code_missing(in_cache=not attempt)
            for arrays, again, rows in self._by_shard(texts[own], layer, with_text, attempt + 1):
                yield arrays, own[again], rows

    def lengths(self) -> np.ndarray:
        """Return each text's count of tokens."""
        return self._lengths

    def _codes(self, arrays: Arrays, layer: int) -> csr_matrix:
        bounds, factors, activations = (arrays[f"layer{layer}_{part}"] for part in CODE_PARTS)
        return csr_matrix((activations, factors, bounds), (len(bounds) - 1, self.session.folder.factors))

    def pooled(self, texts: np.ndarray, layer: int, pool: str, factors: list[int] | None = None) -> csr_matrix:
        """Return the `mean` or the `max` of each text's activations: of all factors, or of some."""
        parts, order = [], []
        for arrays, places, own in self._by_shard(texts, layer):
            codes, lengths = self._codes(arrays, layer), self._lengths[texts[places]]
            codes = (codes if factors is None else codes[:, factors])[spans(arrays["token_bounds"][own], lengths)]
            owners = np.repeat(np.arange(len(own)), lengths)
            parts.append(rows := reduce_rows(codes, owners, len(own), np.maximum if pool == "max" else np.add))
            if pool == "mean":
                rows.data /= np.repeat(lengths, np.diff(rows.indptr))
            order.append(places)
        return vstack(parts, "csr")[np.argsort(np.concatenate(order))]

    def states(self, texts: np.ndarray, layer: int) -> np.ndarray:
        """Return the mean of each text's normalised states."""
        states = np.empty((len(texts), self.session.folder.width), np.float32)
        for arrays, places, own in self._by_shard(texts, layer):
            states[places] = arrays["states"][own]
        return states

    def firings(self, texts: np.ndarray, layer: int, factors: list[int]) -> dict[int, Firings]:
        """Return the tokens of some texts, by the text's number."""
        found = {}
        for arrays, places, own in self._by_shard(texts, layer, with_text=True):
            codes, windows = self._codes(arrays, layer)[:, factors], json.loads(arrays["windows"].tobytes())
            bounds, tokens = arrays["token_bounds"], arrays["tokens"]
            for text, start, end in zip(texts[places].tolist(), bounds[own], bounds[own + 1], strict=True):
                first, last = (tokens[start, 0], tokens[end - 1, 0]) if start < end else (0, -1)
                offsets = arrays["offsets"][first : last + 1].tolist()
                found[text] = Firings(
                    windows[first : last + 1], offsets, tokens[start:end] - [first, 0, 0], codes[start:end].toarray()
                )
        return found

    def sentences(self, texts: np.ndarray, layer: int) -> tuple[list[str], csr_matrix, np.ndarray]:
        """Return the units of some texts, their codes, and the index in `texts` of each one's text.

        In a run of tokens they are sentences, with the largest activations of their tokens.
        """
        found, parts, owners = list[str](), [], list[int]()
        for arrays, places, own in self._by_shard(texts, layer, with_text=True):
            windows, lengths = json.loads(arrays["windows"].tobytes()), self._lengths[texts[places]]
            rows = spans(arrays["token_bounds"][own], lengths)
            tokens, of_text, units, before = arrays["tokens"][rows], np.repeat(places, lengths), [], len(found)
            for start, stop in pairwise([*np.flatnonzero(np.diff(tokens[:, 0], prepend=-1)), len(tokens)]):
                text = windows[tokens[start, 0]]
                cut = split_sentences(text) if self.session.folder.unit == "token" else []
                cut = cut or [(0, len(text))]
                ends = [end for _, end in cut[:-1]]
                units += (
                    len(found) - before + np.searchsorted(ends, np.maximum.accumulate(tokens[start:stop, 2]))
                ).tolist()
                found += [text[first:last] for first, last in cut]
                owners += [of_text[start]] * len(cut)
            codes = self._codes(arrays, layer)[rows]
            parts.append(reduce_rows(codes, np.array(units, int), len(found) - before, np.maximum))
        return found, vstack(parts, "csr"), np.array(owners, int)


def usual_layers(layers: list[int], depth: int) -> list[int]:
    """Return those of a run's layers that are nearest to a quarter, a half and three quarters of the depth."""
    aims = [depth * quarter / 4 for quarter in range(1, 4 + (depth <= _SHALLOW))]
    return layers if len(layers) <= len(aims) else sorted({min(layers, key=lambda at: abs(at - aim)) for aim in aims})
