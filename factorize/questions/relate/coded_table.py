"""The codes of a table's texts, kept in the user's cache folder for the next question.

Texts are coded in shards. A shard's file is named by a hash of its texts and of all that their codes depend on. So a
job that was stopped goes on where it was, and a table that has grown needs only its new rows coded.
"""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.sparse import csr_matrix, vstack

from factorize.codes.pooling import reduce_rows, without_rows
from factorize.corpus.passages import Passage
from factorize.corpus.windows import Window
from factorize.errors import FactorizeError
from factorize.model.text_coder import TextCoder
from factorize.progress import Progress, Report
from factorize.store.arrays import ArrayFile, Arrays, Strings, bounds_of, pack, pack_strings, spans
from factorize.store.codes import code_arrays, read_codes
from factorize.store.dictionary import DICTIONARY
from factorize.store.disk import write_file
from factorize.store.folder import Folder
from factorize.store.layout import cut_shards, group

_VERSION = 1
_SHARD_CHARACTERS = 60_000
_STATE_BYTES = 256 << 20  # that are in memory at once
_CODING = ("encoder", "solver", "tol", "center_writing_weights")
_CUTTING = ("window", "special_tokens", "roles", "special_states", "dtype")


@dataclass(frozen=True)
class Firings:
    """The tokens of one text, with some factors' activations on them."""

    windows: list[str]
    tokens: np.ndarray  # (tokens, 3): the number of each one's window, and its start and end there
    codes: np.ndarray  # (tokens, factors)


def _text_arrays(windows: list[list[Window]]) -> Arrays:
    flat = [window for own in windows for window in own]
    numbers = np.repeat(np.arange(len(flat)), [len(window.tokens) for window in flat])
    offsets = np.concatenate([np.zeros((0, 2), np.int32), *(window.tokens[:, 1:] for window in flat)])
    return {
        **pack_strings("windows", (window.text for window in flat)),
        "tokens": np.column_stack([numbers, offsets]).astype(np.int32),
        "token_bounds": bounds_of([sum(len(window.tokens) for window in own) for own in windows]),
    }


def _layer_arrays(
    coder: TextCoder, windows: list[list[Window]], layers: list[int], advance: Callable[[int], None]
) -> list[Arrays]:
    """Return for each layer the tokens' codes and each text's mean state. Outlier tokens are left out of both."""
    model, dictionary = coder.model, coder.dictionary
    ids = [window.ids for own in windows for window in own]
    lengths = np.array([len(window) for window in ids], np.int64)
    owners = np.repeat(np.repeat(np.arange(len(windows)), [len(own) for own in windows]), lengths)
    codes = [[csr_matrix((0, len(dictionary.atoms)), dtype=np.float32)] for _ in layers]
    sums, counts = np.zeros((len(layers), len(windows), model.width), np.float32), np.zeros((len(layers), len(windows)))
    bounds, in_bulk = bounds_of(lengths), dictionary.takes_rounded_states
    for start, end in pairwise(cut_shards(lengths, max(1, _STATE_BYTES // (4 * model.width * len(layers))))):
        states = model.states_on("cpu", ids[start:end], layers, advance=advance, in_bulk=in_bulk).numpy()
        own = owners[bounds[start] : bounds[end]]
        for at, layer in enumerate(layers):
            normalized = dictionary.normalize(states[at], layer)
            outliers = dictionary.outliers(normalized, layer)
            codes[at].append(without_rows(dictionary.encode_normalized(normalized), outliers))
            members = csr_matrix((~outliers, (own, np.arange(len(own)))), (len(windows), len(own)), np.float32)
            sums[at] += members @ normalized
            counts[at] += members.sum(axis=1).A1
    means = (sums / np.maximum(counts, 1)[:, :, None]).astype(np.float32)
    return [{**code_arrays(vstack(codes[at], "csr"), layer), "states": means[at]} for at, layer in enumerate(layers)]


class CodedTable:
    """The codes of a table's texts, in files under `root`. A text is named by its number in `passages`."""

    def __init__(self, folder: Folder, passages: list[Passage], root: Path) -> None:
        self._passages, self._factors, self._width = passages, folder.factors, folder.width
        model, collect, coding = folder.manifest.model, folder.settings("collect"), folder.settings("encode")
        about = [_VERSION, folder.checksum_of("train", DICTIONARY), *(getattr(coding, name) for name in _CODING)]
        about += [model.weights, model.places and model.places.blocks, model.tokenizer, model.config]
        about += [getattr(collect, name) for name in _CUTTING]
        self.path = root / hashlib.sha256(json.dumps(about, sort_keys=True).encode()).hexdigest()[:24]
        self._bounds = cut_shards(np.array([len(passage.text) for passage in passages]), _SHARD_CHARACTERS)
        self.keys = [
            hashlib.sha256(json.dumps([(p.text, bool(p.chat)) for p in passages[start:end]]).encode()).hexdigest()[:24]
            for start, end in pairwise(self._bounds)
        ]

    def _file(self, shard: int, layer: int | None = None) -> Path:
        return self.path / (self.keys[shard] + ("-text.h5" if layer is None else f"-layer-{layer:02}.h5"))

    def _size(self, shard: int) -> int:
        return int(self._bounds[shard + 1] - self._bounds[shard])

    def _is_there(self, shard: int, layer: int | None) -> bool:
        """Say whether a shard's file opens. One that was cut short does not, and is made again."""
        with suppress(FactorizeError), ArrayFile(self._file(shard, layer)):
            return True
        return False

    def code(self, load_coder: Callable[[], TextCoder], layers: list[int], report: Report) -> None:
        """Code what is not kept yet. The model is loaded only if there is any."""
        shards = range(len(self.keys))
        waiting = {shard: [layer for layer in layers if not self._is_there(shard, layer)] for shard in shards}
        waiting = {shard: own for shard, own in waiting.items() if own or not self._is_there(shard, None)}
        if not waiting:
            return
        report(Progress("load", unit="models", message="the model"))
        coder, total, done = load_coder(), sum(map(self._size, waiting)), 0
        report(Progress("load", 1, 1, "models"))
        report(Progress("code", 0, total, "texts"))
        for shard, own in waiting.items():
            passages = self._passages[self._bounds[shard] : self._bounds[shard + 1]]
            windows = [list(cut) for _, cut in coder.cutter.passages(passages)]
            text, passed = _text_arrays(windows), 0

            def advance(count: int, before: int = done, size: int = len(passages), text: Arrays = text) -> None:
                nonlocal passed
                passed += count
                report(Progress("code", before + (size - 1) * passed // len(text["tokens"]), total, "texts"))

            for layer, arrays in zip(own, _layer_arrays(coder, windows, own, advance) if own else [], strict=True):
                write_file(self._file(shard, layer), *pack(arrays))
            write_file(self._file(shard), *pack(text))
            report(Progress("code", done := done + len(passages), total, "texts"))

    def _token_bounds(self, shard: int) -> np.ndarray:
        with ArrayFile(self._file(shard)) as file:
            return file.bounds("token_bounds", self._size(shard), len(file.dataset("tokens", (None, 3))))

    def lengths(self) -> np.ndarray:
        """Return each text's count of tokens."""
        return np.concatenate([np.diff(self._token_bounds(shard)) for shard in range(len(self.keys))])

    def _by_shard(self, texts: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield each shard that holds some of `texts`, their places in `texts`, and their numbers in the shard."""
        for shard, places in group(np.searchsorted(self._bounds, texts, "right") - 1):
            yield shard, places, texts[places] - self._bounds[shard]

    def _codes(self, shard: int, layer: int, tokens: int) -> csr_matrix:
        with ArrayFile(self._file(shard, layer)) as file:
            return read_codes(file, layer, (tokens, self._factors))

    def pooled(self, texts: np.ndarray, layer: int, pool: str, factors: list[int] | None = None) -> csr_matrix:
        """Return the `mean` or the `max` of each text's activations: of all factors, or of some."""
        parts, order = [], []
        for shard, places, own in self._by_shard(texts):
            bounds = self._token_bounds(shard)
            codes, lengths = self._codes(shard, layer, int(bounds[-1])), np.diff(bounds)[own]
            codes = (codes if factors is None else codes[:, factors])[spans(bounds[own], lengths)]
            owners = np.repeat(np.arange(len(own)), lengths)
            parts.append(rows := reduce_rows(codes, owners, len(own), np.maximum if pool == "max" else np.add))
            if pool == "mean":
                rows.data /= np.repeat(lengths, np.diff(rows.indptr))
            order.append(places)
        return vstack(parts, "csr")[np.argsort(np.concatenate(order))]

    def states(self, texts: np.ndarray, layer: int) -> np.ndarray:
        """Return the mean of each text's normalised states."""
        states = np.empty((len(texts), self._width), np.float32)
        for shard, places, own in self._by_shard(texts):
            with ArrayFile(self._file(shard, layer)) as file:
                states[places] = file.array("states", np.float32, (self._size(shard), self._width))[own]
        return states

    def firings(self, texts: np.ndarray, layer: int, factors: list[int]) -> dict[int, Firings]:
        """Return the tokens of some texts, by the text's number."""
        found = {}
        for shard, places, own in self._by_shard(texts):
            bounds = self._token_bounds(shard)
            codes = self._codes(shard, layer, int(bounds[-1]))[:, factors]
            with ArrayFile(self._file(shard)) as file:
                windows = Strings(file, "windows")
                tokens = file.array("tokens", np.int32, (int(bounds[-1]), 3), 0)
            for text, start, end in zip(texts[places].tolist(), bounds[own], bounds[own + 1], strict=True):
                first, last = tokens[start, 0], tokens[end - 1, 0]
                shown = [windows[number] for number in range(first, last + 1)]
                found[text] = Firings(shown, tokens[start:end] - [first, 0, 0], codes[start:end].toarray())
        return found
