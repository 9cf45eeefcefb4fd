"""npz, safetensors and HDF5."""

import json
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from safetensors.numpy import save

from factorize.formats.selection import Selection
from factorize.progress import Progress
from factorize.store.text import text_shards

_CHUNK = 1 << 16


def write_npz(selection: Selection, path: Path) -> None:
    with path.open("wb") as file:
        np.savez(file, **selection.arrays())


def write_safetensors(selection: Selection, path: Path) -> None:
    """It holds only numbers, so the lists of strings go into its metadata, as JSON."""
    arrays = {name: np.asarray(values, order="C") for name, values in selection.arrays().items()}
    metadata = {name: json.dumps(arrays.pop(name).tolist()) for name in ("labels", "levels")}
    path.write_bytes(save(arrays, {**metadata, "model": selection.reader.folder.manifest.model.name}))


def _append(file: h5py.File, name: str, values: Any) -> None:
    if name not in file:
        file.create_dataset(name, (0,), values.dtype, maxshape=(None,), chunks=(min(max(len(values), 64), _CHUNK),))
    file[name].resize((len(file[name]) + len(values),))
    file[name][len(file[name]) - len(values) :] = values


def _write_text(selection: Selection, file: h5py.File) -> None:
    folder, layout = selection.reader.folder, selection.reader.layout
    for shard, windows in text_shards(folder, layout):
        # HDF5's strings end at a NUL. U+FFFD in its place keeps every offset.
        texts = [shard.text(window).replace("\0", "\ufffd") for window in windows]
        sources = [json.dumps(shard.sources(window), default=vars) for window in windows]
        _append(file, "windows/text", np.array(texts, h5py.string_dtype()))
        _append(file, "windows/sources", np.array(sources, h5py.string_dtype()))
        _append(file, "tokens/window", np.repeat(windows, layout.lengths[windows]))
        for name, column in zip(("token_id", "start", "end"), shard.tokens.T, strict=True):
            _append(file, f"tokens/{name}", column)
        if selection.reader.has_roles:
            roles = [
                (role or "").replace("\0", "\ufffd") for window in windows for role in shard.window(window).roles()
            ]
            _append(file, "tokens/role", np.array(roles, h5py.string_dtype()))


def _write_codes(selection: Selection, file: h5py.File, layer: int) -> None:
    reader, group = selection.reader, f"codes/{layer}"
    _append(file, f"{group}/indptr", np.zeros(1, np.int64))
    for codes, outliers in selection.codes(layer):
        _append(file, f"{group}/outliers", outliers)
        _append(file, f"{group}/indptr", file[f"{group}/indptr"][-1] + codes.indptr[1:])
        _append(file, f"{group}/indices", codes.indices.astype(np.int32))
        _append(file, f"{group}/data", codes.data)
    file[group].attrs["shape"] = (reader.layout.tokens, len(selection.factors))


def write_hdf5(selection: Selection, path: Path) -> None:
    reader = selection.reader
    with path.open("w+b") as stream, h5py.File(stream, "w") as file:
        file.attrs["model"] = reader.folder.manifest.model.name
        for name, values in selection.arrays().items():
            file[name] = values.astype(h5py.string_dtype()) if np.asarray(values).dtype.kind == "U" else values
        for name in ("tokens", "activations"):
            lists = [
                getattr(reader.top_list(layer), name)[selection.factors, : selection.contexts]
                for layer in selection.layers
            ]
            file[f"top/{name}"] = np.stack(lists, axis=1)
        if selection.has_text():
            _write_text(selection, file)
        for done, layer in enumerate(selection.layers if selection.has_codes() else [], 1):
            _write_codes(selection, file, layer)
            selection.report(Progress("export", done, len(selection.layers), "layers"))
