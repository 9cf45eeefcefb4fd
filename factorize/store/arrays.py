"""Write and read a run's HDF5 files, which hold named arrays at the root, contiguous and uncompressed."""

import io
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from factorize.errors import FactorizeError, first_line

Arrays = Mapping[str, Any]
Shape = tuple[int | None, ...]


def pack(arrays: Arrays) -> list[bytes | memoryview]:
    """Return an HDF5 file's bytes, in pieces. It is built in memory, because HDF5 cannot recover from a full disk.

    The largest array is not copied: HDF5 only reserves space for it, and the array itself is one of the pieces.
    """
    *others, (last, largest) = sorted(((n, np.asarray(a)) for n, a in arrays.items()), key=lambda item: item[1].nbytes)
    buffer, early = io.BytesIO(), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    early.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    with h5py.File(buffer, "w") as file:
        for name, array in others:
            file.create_dataset(name, data=array, track_times=False)
        options = {"dcpl": early, "fill_time": "never", "track_times": False}
        place = file.create_dataset(last, largest.shape, largest.dtype, **options)
        if (start := place.id.get_offset()) is None:  # No space is reserved for a scalar or an empty array
            place[()] = largest
    rest = buffer.getvalue()
    if start is None:
        return [rest]
    return [rest[:start].ljust(start, b"\0"), largest.ravel().view(np.uint8).data, rest[start + largest.nbytes :]]


def pack_strings(name: str, strings: Iterable[str]) -> dict[str, np.ndarray]:
    """Return strings as an array of UTF-8 bytes and an array of bounds, since HDF5's strings cannot hold NUL."""
    encoded = [string.encode() for string in strings]
    return {name: np.frombuffer(b"".join(encoded), np.uint8), f"{name}_bounds": bounds_of([len(e) for e in encoded])}


def bounds_of(lengths: Any) -> np.ndarray:
    """Return the bounds of consecutive items with these lengths. Item `i` spans `bounds[i]` to `bounds[i + 1]`."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the ranges `start, ..., start + length - 1`, concatenated."""
    bounds = bounds_of(lengths)
    return np.repeat(starts - bounds[:-1], lengths) + np.arange(bounds[-1])


class Strings:
    """A list of strings that `pack_strings` stored. Each is decoded when it is requested."""

    def __init__(self, file: "ArrayFile", name: str, count: int | None = None) -> None:
        self._content = file.array(name, np.uint8, (None,)).tobytes()
        self._bounds = file.bounds(f"{name}_bounds", count, len(self._content)).tolist()

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def holds(self, part: str) -> bool:
        return part.encode() in self._content

    def __getitem__(self, number: int) -> str:
        return self._content[self._bounds[number] : self._bounds[number + 1]].decode(errors="replace")


class ArrayFile(AbstractContextManager["ArrayFile"]):
    """A reader of a run's HDF5 file. It refuses HDF5 features that open other files or expand past the file's size.

    A checksum shows only that a file is the one that its manifest names. Both may be untrusted, and compiled loops use
    the arrays as indexes, so the shape and range of every array are checked.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._file = h5py.File(path, "r", locking=False)
        except OSError as error:
            raise FactorizeError(f"Cannot read {path}: {first_line(error)}") from None

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def names(self) -> list[str]:
        return [name for name in self._file if isinstance(name, str)]

    def fault(self, what: str) -> FactorizeError:
        return FactorizeError(f"{self._path} {what}, so factorize did not write it.")

    def array(
        self, name: str, dtype: Any, shape: Shape | None, least: float = -np.inf, most: float = np.inf
    ) -> np.ndarray:
        """Read an array, which must have `shape` (None is any length) and finite values from `least` to `most`."""
        found = self.dataset(name, shape)
        if (found.dtype.kind == "f") != (np.dtype(dtype).kind == "f"):
            raise self.fault(f"has {name!r} as {found.dtype}")
        values = found[()]
        limits = np.finfo(dtype) if found.dtype.kind == "f" else np.iinfo(np.uint8 if dtype is bool else dtype)
        least, most = max(least, float(limits.min)), min(most, float(limits.max))
        if values.size and not least <= values.min().item() <= values.max().item() <= most:
            raise self.fault(f"has numbers out of range in {name!r}")
        return values.astype(dtype, copy=False)

    def bounds(self, name: str, items: int | None, total: int, step: int = 0) -> np.ndarray:
        """Read the bounds of `items` items, which must have `total` entries together and at least `step` each."""
        found = self.array(name, np.int64, (None if items is None else items + 1,), 0, total)
        if len(found) == 0 or found[0] != 0 or found[-1] != total or (np.diff(found) < step).any():
            raise self.fault(f"has bounds out of order in {name!r}")
        return found

    def extent(self, name: str) -> tuple[np.dtype, int, int]:
        """Return an array's dtype, its number of elements, and its offset in the file."""
        found = self.dataset(name)
        return found.dtype, found.size, found.id.get_offset() or 0

    def dataset(self, name: str, shape: Shape | None = None) -> h5py.Dataset:
        """Return a checked HDF5 dataset without reading it, so that the caller can read a part."""
        try:
            found: Any = self._file[name] if isinstance(self._file.get(name, getlink=True), h5py.HardLink) else None
            is_plain = (
                isinstance(found, h5py.Dataset)
                and found.dtype.kind in "fiu"
                and found.shape is not None
                and found.id.get_create_plist().get_layout() == h5py.h5d.CONTIGUOUS
                and found.external is None
                and found.nbytes == found.id.get_storage_size()
                and found.nbytes + (found.id.get_offset() or 0) <= self._file.id.get_filesize()
            )
        except (OSError, KeyError, RuntimeError, TypeError, ValueError):  # h5py's ways to report a malformed file
            is_plain = False
        if not is_plain:
            raise self.fault(f"has no plain array {name!r}")
        sizes = zip(shape or (), found.shape, strict=False)
        if shape is not None and (found.ndim != len(shape) or any(own not in (None, size) for own, size in sizes)):
            raise self.fault(f"has {name!r} in the shape {found.shape}, where the run needs {shape}")
        return found
