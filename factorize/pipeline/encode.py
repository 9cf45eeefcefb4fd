"""The stage `encode`: codes of every token at every layer, and from them the top lists and importance.

Top lists need no checkpoint: a resumed run feeds them the shards that are already there. With `--codes top` a
shard first goes to the scratch folder, with only the windows that entered a list, and is cut down to the final
lists' windows at the end.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix

from factorize.coding.normalization import OUTLIER_RATIO, Normalization
from factorize.coding.words import word_around
from factorize.config import Settings
from factorize.errors import warn
from factorize.pipeline import forecast
from factorize.pipeline.job import Job
from factorize.pipeline.settings import asked_of, encode_settings, freeze
from factorize.progress import Progress
from factorize.sparse.solvers import make_solver, report_misses
from factorize.sparse.top_lists import TopLists
from factorize.store.arrays import bounds_of
from factorize.store.codes import code_arrays, read_codes
from factorize.store.dictionary import Dictionary
from factorize.store.factors import FACTORS, FactorTable, TopList
from factorize.store.layout import Layout, layer_name, shard_name
from factorize.store.states import StateStore
from factorize.store.text import read_token_ids, visit_tokens
from factorize.store.writer import SCRATCH, Writer


@dataclass
class Tally:
    """Counts over all of a shard's states, also those whose codes are not kept."""

    fired: np.ndarray  # (layers, factors)
    outliers: np.ndarray  # (layers,)
    missed: np.ndarray  # (layers,) codes over the tolerance
    worst: np.ndarray  # (layers,) violation

    @classmethod
    def empty(cls, layers: int, factors: int) -> "Tally":
        return cls(
            np.zeros((layers, factors), np.int64),
            np.zeros(layers, np.int64),
            np.zeros(layers, np.int64),
            np.zeros(layers),
        )

    def add(self, other: "Tally") -> None:
        self.fired += other.fired
        self.outliers += other.outliers
        self.missed += other.missed
        self.worst = np.maximum(self.worst, other.worst)


def _keep_windows(codes: csr_matrix, lengths: np.ndarray, kept: np.ndarray) -> csr_matrix:
    """The same shape, with the other windows' rows emptied."""
    counts, rows = np.diff(codes.indptr), np.repeat(kept, lengths)
    entries = np.repeat(rows, counts)
    return csr_matrix((codes.data[entries], codes.indices[entries], bounds_of(counts * rows)), codes.shape)


class _Encoder:
    def __init__(self, writer: Writer, layout: Layout, dictionary: Dictionary, settings: Settings, job: Job) -> None:
        self.writer, self.folder, self.layout, self.settings, self.job = (writer, writer.folder, layout, settings, job)
        self.layers, self.factors, self.penalty = dictionary.layers, len(dictionary.atoms), dictionary.penalty
        self.store, self.normalization = StateStore(self.folder, layout), Normalization.of(dictionary)
        self.solver = make_solver(dictionary.atoms, settings.solver, job.model.device)
        assert settings.importance_k
        self.lists = [TopLists(self.factors, settings.contexts, settings.importance_k) for _ in self.layers]
        self.tally = Tally.empty(len(self.layers), self.factors)

    def working_name(self, shard: int) -> str:
        return shard_name(SCRATCH if self.settings.codes == "top" else "codes", shard)

    def _states(self, shard: int) -> Iterator[np.ndarray]:
        """Each layer's normalised states: from the disk where they are stored, and from the model elsewhere."""
        layout, windows = self.layout, self.layout.windows_of(shard)
        first, last = np.searchsorted(layout.stored, [windows[0], windows[-1] + 1])
        slots = np.arange(self.store.window_bounds[first], self.store.window_bounds[last])
        others = np.setdiff1d(windows, layout.stored[first:last])
        if len(others):
            computed = self.job.model.load_for(self.folder).states(
                read_token_ids(self.folder, layout, others), self.layers
            )
            order = np.argsort(layout.tokens_of(np.concatenate([layout.stored[first:last], others])))
        for place in range(len(self.layers)):
            states = self.normalization.unpack(self.store.read(place, slots), place)
            yield (
                np.concatenate([states, self.normalization.apply(computed[place], place)])[order]
                if len(others)
                else states
            )

    def _list(self, shard: int, place: int, codes: csr_matrix) -> np.ndarray:
        lengths = self.layout.lengths[self.layout.windows_of(shard)]
        return self.lists[place].add(codes, bounds_of(lengths), self.layout.first_token(shard))

    def encode(self, shard: int, done: int) -> None:
        lengths = self.layout.lengths[self.layout.windows_of(shard)]
        arrays: dict[str, np.ndarray] = {}
        tally = Tally.empty(len(self.layers), self.factors)
        for place, states in enumerate(self._states(shard)):
            result = self.solver.solve(states, self.penalty, self.settings.tol)
            tally.fired[place] = np.bincount(result.codes.indices, minlength=self.factors)
            tally.outliers[place] = self.normalization.outliers(states, place).sum()
            tally.missed[place] = np.count_nonzero(~(result.violation <= self.settings.tol))
            tally.worst[place] = result.violation.max()
            entered = self._list(shard, place, result.codes)
            kept = _keep_windows(result.codes, lengths, entered) if self.settings.codes == "top" else result.codes
            arrays.update(code_arrays(kept, self.layers[place]))
            self.report(done + len(states) * (place + 1) // len(self.layers))
        self.writer.put(self.working_name(shard), {**arrays, **vars(tally)})
        self.tally.add(tally)

    def report(self, tokens: int) -> None:
        self.job.report(Progress("encode", tokens, self.layout.tokens, "tokens"))

    def _read(self, shard: int) -> tuple[list[csr_matrix], Tally]:
        with self.folder.read(self.working_name(shard)) as file:
            codes = [read_codes(file, layer, self.factors) for layer in self.layers]
            return codes, Tally(*(file[name] for name in vars(self.tally)))

    def replay(self, shard: int) -> None:
        layers, tally = self._read(shard)
        for place, codes in enumerate(layers):
            self._list(shard, place, codes)
        self.tally.add(tally)

    def cut_down(self, tokens: list[np.ndarray]) -> None:
        """Write each shard with only the windows that hold one of each layer's `tokens`."""
        listed = np.zeros((len(self.layers), len(self.layout.lengths)), bool)
        for mask, top in zip(listed, tokens, strict=True):
            mask[self.layout.window_of(top[top >= 0])] = True
        self.writer.wait()
        for shard in range(self.layout.shards):
            (layers, tally), windows = self._read(shard), self.layout.windows_of(shard)
            arrays = dict(vars(tally))
            for layer, codes, mask in zip(self.layers, layers, listed, strict=True):
                arrays.update(code_arrays(_keep_windows(codes, self.layout.lengths[windows], mask[windows]), layer))
            self.writer.put(shard_name("codes", shard), arrays)

    def write_lists(self) -> list[str]:
        """Returns the names of the files."""
        tokens, activations = zip(*(lists.contexts() for lists in self.lists), strict=True)
        if self.settings.codes == "top":
            self.cut_down(list(tokens))
        distinct = np.unique(np.concatenate([np.unique(layer[layer >= 0]) for layer in tokens]))
        words: dict[str, int] = {}
        numbers = np.full(len(distinct) + 1, -1, np.int32)  # the first stands for the padding, -1
        for place, text, window, start, end in visit_tokens(self.folder, self.layout, distinct):
            numbers[place + 1] = words.setdefault(word_around(text.text(window), start, end), len(words))
        names = [layer_name("top", layer) for layer in self.layers]
        for name, layer, values in zip(names, tokens, activations, strict=True):
            self.writer.put(name, TopList(layer, values, numbers[np.searchsorted(distinct, layer, "right")]).arrays())
        importance = np.stack([lists.importance() for lists in self.lists], axis=1)
        self.writer.put(FACTORS, FactorTable(importance, self.tally.fired.T).arrays(list(words)))
        return [*names, FACTORS]


def encode(writer: Writer, job: Job) -> None:
    folder, started = writer.folder, time.perf_counter()
    layout, dictionary = Layout.load(folder), Dictionary.load(folder)
    settings = encode_settings({**asked_of(folder, "encode", job), "factors": len(dictionary.atoms)}, layout)
    if folder.stage("encode")["state"] == "planned":
        nonzeros = folder.stage("train")["summary"]["held_out"]["l0"]
        forecast.check_room(folder.path, forecast.code_bytes(layout, len(folder.layers), settings, nonzeros))
    encoder = _Encoder(writer, layout, dictionary, freeze(writer, "encode", job, settings), job)
    sizes = np.diff(layout.token_bounds[layout.shard_bounds])
    present = [shard for shard in range(layout.shards) if writer.has(encoder.working_name(shard))]
    for shard in present:
        encoder.replay(shard)
    done = int(sizes[present].sum())
    encoder.report(done)
    for shard in sorted(set(range(layout.shards)) - set(present)):
        encoder.encode(shard, done)
        done += int(sizes[shard])
    names = encoder.write_lists()

    tally, states = encoder.tally, layout.tokens * len(folder.layers)
    report_misses(int(tally.missed.sum()), states, tally.worst.max(), encoder.settings.tol)
    if tally.outliers.any():
        job.say(
            "encode",
            f"{tally.outliers.sum():,} of {states:,} states are over {OUTLIER_RATIO:g} times as long as their layer's "
            "median. They have codes, but took no part in training or in the held-out figures.",
        )
    dead = int(np.count_nonzero(tally.fired.sum(axis=0) == 0))
    if dead > encoder.factors / 2:
        warn(f"{dead:,} of {encoder.factors:,} factors never fire. Use more text, fewer factors or a lower penalty.")
    summary = {
        "l0": float(tally.fired.sum() / states),
        "dead": dead,
        "outliers": tally.outliers.tolist(),
        "missed": int(tally.missed.sum()),
        "worst_violation": float(tally.worst.max()),
        "seconds": time.perf_counter() - started,
    }
    writer.finish("encode", [*(shard_name("codes", shard) for shard in range(layout.shards)), *names], summary)
