"""The exports as arrays: npz, safetensors, and HDF5, which streams a run's text and codes into one file."""

import io
import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from safetensors.numpy import save

from factorize.formats.selection import Selection
from factorize.names import model_name
from factorize.progress import Progress
from factorize.signals import uninterrupted
from factorize.store.text import text_shards

_CHUNK = 1 << 16


def write_npz(selection: Selection, path: Path) -> None:
    with path.open("wb") as file:
        np.savez(file, **selection.arrays())


def write_safetensors(selection: Selection, path: Path) -> None:
    """Write a safetensors file. The format holds only numbers, so lists of strings go into its metadata as JSON."""
    arrays = {name: np.asarray(values, order="C") for name, values in selection.arrays().items()}
    metadata = {name: json.dumps(arrays.pop(name).tolist()) for name in [*arrays] if arrays[name].dtype.kind == "U"}
    path.write_bytes(save(arrays, {**metadata, "model": model_name(selection.reader.folder.manifest.model.name)}))


class _UnfailingFile(io.FileIO):
    """A file whose writes never fail, because HDF5 crashes the process after a failed write.

    From the first failure on, writes go to memory, where HDF5 can read them back until it has closed the file.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path, "w+")
        self.failure: OSError | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def write(self, content: Any) -> int:
        start, rest = self.tell(), memoryview(content).cast("B")
        size = len(rest)
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        if self.failure:
            self._unwritten.append((start, bytes(content)))
            self.seek(start + size)
        return size

    def readinto(self, buffer: Any) -> int:
        start, into = self.tell(), memoryview(buffer).cast("B")
        count = super().readinto(into) or 0
        into[count:] = bytes(len(into) - count)
        for at, content in self._unwritten:
            if (first := max(at, start)) < (end := min(at + len(content), start + len(into))):
                into[first - start : end - start] = content[first - at : end - at]
        return len(into)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return size or 0


class _Export:
    """An HDF5 file that is written in steps. A full disk or Ctrl-C is raised after a step, never inside HDF5."""

    def __init__(self, stream: _UnfailingFile) -> None:
        self._stream = stream
        with uninterrupted():
            self._file = h5py.File(stream, "w")

    @contextmanager
    def step(self) -> Iterator[h5py.File]:
        with uninterrupted():
            yield self._file
        if self._stream.failure:
            raise self._stream.failure

    def put(self, name: str, values: Any) -> None:
        with self.step() as file:
            file[name] = values.astype(h5py.string_dtype()) if np.asarray(values).dtype.kind == "U" else values

    def append(self, name: str, values: np.ndarray) -> None:
        with self.step() as file:
            if name not in file:
                chunks = (min(max(len(values), 64), _CHUNK),)
                file.create_dataset(name, (0,), values.dtype, maxshape=(None,), chunks=chunks)
            file[name].resize((len(file[name]) + len(values),))
            file[name][len(file[name]) - len(values) :] = values

    def append_strings(self, name: str, strings: list[str]) -> None:
        """Append strings, with each NUL replaced by U+FFFD. HDF5 ends a string at a NUL, and offsets must stay."""
        self.append(name, np.array([string.replace("\0", "\ufffd") for string in strings], h5py.string_dtype()))

    def close(self) -> None:
        with self.step() as file:
            file.close()


def _write_text(selection: Selection, export: _Export) -> None:
    folder, layout = selection.reader.folder, selection.reader.layout
    for shard, windows in text_shards(folder, layout):
        export.append_strings("windows/text", [*map(shard.text, windows)])
        export.append_strings("windows/sources", [json.dumps(shard.sources(w), default=vars) for w in windows])
        export.append("tokens/window", np.repeat(windows, layout.lengths[windows]))
        for name, column in zip(("token_id", "start", "end"), shard.tokens.T, strict=True):
            export.append(f"tokens/{name}", column)
        if selection.reader.has_roles:
            export.append_strings("tokens/role", [role or "" for w in windows for role in shard.window(w).roles()])


def _write_codes(selection: Selection, export: _Export, layer: int) -> None:
    group, entries = f"codes/{layer}", np.int64(0)
    export.append(f"{group}/indptr", np.zeros(1, np.int64))
    for codes, outliers in selection.codes(layer):
        export.append(f"{group}/outliers", outliers)
        export.append(f"{group}/indptr", entries + codes.indptr[1:])
        export.append(f"{group}/indices", codes.indices.astype(np.int32))
        export.append(f"{group}/data", codes.data)
        entries += codes.nnz
    with export.step() as file:
        file[group].attrs["shape"] = (selection.reader.layout.tokens, len(selection.factors))


def _write_all(selection: Selection, export: _Export) -> None:
    reader = selection.reader
    with export.step() as file:
        file.attrs["model"] = model_name(reader.folder.manifest.model.name)
    for name, values in selection.arrays().items():
        export.put(name, values)
    for name in ("tokens", "activations"):
        lists = (getattr(reader.top_list(layer), name) for layer in selection.layers)
        export.put(f"top/{name}", np.stack([top[selection.factors, : selection.contexts] for top in lists], axis=1))
    if selection.has_corpus():
        _write_text(selection, export)
    for done, layer in enumerate(selection.layers if selection.has_codes() else [], 1):
        _write_codes(selection, export, layer)
        selection.report(Progress("export", done, len(selection.layers), "layers"))


def write_hdf5(selection: Selection, path: Path) -> None:
    with _UnfailingFile(path) as stream, closing(_Export(stream)) as export:
        _write_all(selection, export)
