"""Read the bytes or the lines of a file, which may be compressed or a pipe."""

import bz2
import gzip
import io
import lzma
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from factorize.corpus.passages import MAX_CHARACTERS, too_long
from factorize.errors import FactorizeError, first_line, option

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# A file is refused once its decompressed size exceeds both FREE_BYTES and MOST_INFLATION times the bytes read.
# Real text decompresses to 3 to 30 times its size.
FREE_BYTES, MOST_INFLATION = 100_000_000, 200
_CHECKED_LINES, _CHECKED_CHARACTERS = 5, 4096  # The start of the first lines is checked for NUL characters.
_LONG_WINDOWS: dict[Any, int] = {zstd.DecompressionParameter.window_log_max: 31}  # as `zstd --long=31` writes

UNPACKERS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".gzip": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda packed: zstd.open(packed, options=_LONG_WINDOWS),
}


def check_inflation(unpacked: int, packed: int, path: Path) -> None:
    if unpacked > max(FREE_BYTES, MOST_INFLATION * packed):
        raise FactorizeError(
            f"{path} unpacks to over {FREE_BYTES // 10**6} MB and over {MOST_INFLATION} times its size, which real "
            "text does not. If it is what you mean to read, unpack it first."
        )


class _Counted(io.RawIOBase):
    """A stream that counts the bytes read from it, and calls `check` with the total after each read."""

    def __init__(self, stream: Any, check: Callable[[int], None] = lambda _: None) -> None:
        self._stream, self._check, self.count = stream, check, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self.count += (size := self._stream.readinto(buffer))
        self._check(self.count)
        return size


@contextmanager
def _unpacking(packed: _Counted, unpack: Callable[[Any], Any], path: Path) -> Iterator[IO[bytes]]:
    with unpack(packed) as stream:
        yield io.BufferedReader(_Counted(stream, lambda count: check_inflation(count, packed.count, path)))


@contextmanager
def _open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Open a file, and decompress it if its name says so. A failure to read it becomes a `FactorizeError`."""
    unpack = UNPACKERS.get(path.suffix.lower())
    try:
        with path.open("rb") as file:
            # pandas' documentation names a Parquet file df.parquet.gzip or .gz for the compression inside it.
            if unpack is None or file.peek(4).startswith(b"PAR1"):
                yield file
                return
            if path.is_file():  # Decompress the start in advance, so that a refusal comes before any text is used.
                with _unpacking(packed := _Counted(file), unpack, path) as stream:
                    while packed.count <= FREE_BYTES // MOST_INFLATION and stream.read(1 << 20):
                        pass
                file.seek(0)
            with _unpacking(_Counted(file), unpack, path) as stream:
                yield stream
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise FactorizeError(f"Cannot read {path}: {first_line(error)}") from None


@contextmanager
def open_seekable(path: Path) -> Iterator[IO[bytes]]:
    """Open a file for a format that needs seeking. A pipe or a compressed file is copied to a temporary file."""
    with _open_bytes(path) as stream:
        if stream.seekable():
            yield stream
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)
            copy.seek(0)
            yield copy


def read_parts(path: Path, encoding: str) -> Iterator[str]:
    """Yield a file's lines, with every line ending as a line feed. A line over `MAX_CHARACTERS` comes in parts."""
    try:
        with _open_bytes(path) as content, io.TextIOWrapper(content, encoding) as stream:
            parts = iter(partial(stream.readline, MAX_CHARACTERS + 1), "")
            head = [next(parts, "").removeprefix("\ufeff"), *islice(parts, _CHECKED_LINES - 1)]
            # UTF-16 can be valid UTF-8, with a NUL beside every space and line ending. A stray NUL is allowed.
            start = "".join(line[:_CHECKED_CHARACTERS] for line in head)
            if len(re.findall("\0+", start)) > (start.count(" ") + start.count("\n")) / 2:
                raise UnicodeError("it is full of NUL characters")
            yield from filter(None, chain(head, parts))
    except UnicodeError as error:
        raise FactorizeError(
            f"{path} is not {encoding} text ({getattr(error, 'reason', error)}). Set {option('encoding')} to the right "
            f"one, such as cp1252, utf-16 or utf-16-le. If it is not text, give its {option('format')}."
        ) from None


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    for line in read_parts(path, encoding):
        if len(line) > MAX_CHARACTERS:
            raise too_long(str(path))
        yield line


def blocks_of(lines: Iterator[str], path: Path) -> Iterator[tuple[int, str]]:
    """Yield each block of a file's lines between blank lines, with the number of its first line."""
    block: list[str] = []
    first = size = 0
    for number, line in enumerate(chain(lines, ["\n"]), 1):
        if not line.isspace():
            first, size = (first, size + len(line)) if block else (number, len(line))
            if size > MAX_CHARACTERS:
                raise too_long(f"{path}, from line {first:,},")
            block.append(line)
        elif block:
            yield first, "".join(block).removesuffix("\n")
            block = []
