"""Read named arrays from .npy, .npz and safetensors files, which may be untrusted."""

import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from factorize.errors import FactorizeError, first_line

_MOST_NUMBERS = 1 << 31  # enough for the largest allowed dictionary at width 8,192
_MOST_INFLATION = 100  # weights hardly compress
_UNREADABLE = (OSError, ValueError, TypeError, LookupError, EOFError, RecursionError, MemoryError)
_UNREADABLE_PACKING = (SafetensorError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Tensors:
    shapes: dict[str, tuple[int, ...]]
    read: Callable[[str], np.ndarray]
    metadata: dict[str, str]

    def numbers(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """Return an array as float32. Raise ValueError unless it has `shape` and is finite."""
        if self.shapes[name] != shape or np.prod(shape, dtype=float) > _MOST_NUMBERS:
            raise ValueError(f"{name!r:.40} has the shape {self.shapes[name]}, which is wrong or too large")
        values = self.read(name)
        with np.errstate(over="ignore"):
            if values.dtype.kind not in "fiu" or not np.isfinite(values := np.array(values, np.float32)).all():
                raise ValueError(f"{name or 'it'} holds something other than finite numbers")
        return values


@contextmanager
def _open_npz(path: Path) -> Iterator[Tensors]:
    with zipfile.ZipFile(path) as archive, np.load(path) as file:
        if sum(entry.file_size for entry in archive.infolist()) > max(_MOST_INFLATION * path.stat().st_size, 10**8):
            raise ValueError(f"it unpacks to over {_MOST_INFLATION} times its size")
        shapes = {}
        for name in file.files:
            with archive.open(f"{name}.npy") as stream:
                is_first = np.lib.format.read_magic(stream) == (1, 0)
                header = np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
                shapes[name] = header(stream)[0]
        yield Tensors(shapes, file.__getitem__, {})


@contextmanager
def _open_npy(path: Path) -> Iterator[Tensors]:
    array = np.lib.format.open_memmap(path, "r")
    yield Tensors({"": array.shape}, lambda _: array, {})


@contextmanager
def _open_safetensors(path: Path) -> Iterator[Tensors]:
    def read(name: str) -> np.ndarray:
        tensor = file.get_tensor(name)
        return (tensor.float() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor).numpy()

    with safe_open(path, "pt") as file:  # NumPy has no bfloat16
        names = file.keys()
        yield Tensors({name: tuple(file.get_slice(name).get_shape()) for name in names}, read, file.metadata() or {})


OPENERS = {".npy": _open_npy, ".npz": _open_npz, ".safetensors": _open_safetensors}


@contextmanager
def open_tensors(path: Path) -> Iterator[Tensors]:
    """Open a file of arrays. A failure to read it, also inside the `with` block, becomes a `FactorizeError`."""
    try:
        with OPENERS[path.suffix.lower()](path) as tensors:
            yield tensors
    except FactorizeError:
        raise
    except _UNREADABLE + _UNREADABLE_PACKING as error:
        raise FactorizeError(f"Cannot read atoms from {path}: {first_line(error)[:200]}") from None
