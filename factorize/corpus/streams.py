"""From a file, which may be compressed or a pipe, to its bytes and its lines."""

import bz2
import gzip
import io
import lzma
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from factorize.corpus.passages import MAX_CHARACTERS, too_long
from factorize.errors import FactorizeError, first_line

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# A file is refused once it has unpacked to over this size, and to over so many times what was read of it.
# Real text unpacks to 3 to 30 times its size.
FREE_BYTES, MOST_INFLATION = 100_000_000, 200
_SAMPLE_CHARACTERS = 4096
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
    """A stream that counts its bytes, and shows the count to `check`."""

    def __init__(self, stream: Any, check: Callable[[int], None] = lambda _: None) -> None:
        self._stream, self._check, self.count = stream, check, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self.count += (size := self._stream.readinto(buffer))
        self._check(self.count)
        return size


@contextmanager
def _unpacking(path: Path, unpack: Callable[[Any], Any]) -> Iterator[tuple[IO[bytes], _Counted]]:
    with path.open("rb") as file, unpack(packed := _Counted(file)) as stream:
        yield io.BufferedReader(_Counted(stream, lambda count: check_inflation(count, packed.count, path))), packed


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    if (unpack := UNPACKERS.get(path.suffix.lower())) is None:
        with path.open("rb") as file:
            yield file
        return
    if path.is_file():  # its start is unpacked ahead, so that a refusal does not wait for all that text to be read
        with _unpacking(path, unpack) as (stream, packed):
            while packed.count <= FREE_BYTES // MOST_INFLATION and stream.read(1 << 20):
                pass
    with _unpacking(path, unpack) as (stream, _):
        yield stream


def _starts_with(path: Path, mark: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(mark)) == mark


@contextmanager
def open_seekable(path: Path) -> Iterator[IO[bytes]]:
    """For formats that are read from their end. A pipe or a compressed file is first copied to a temporary one."""
    # pandas' own docs call a Parquet file df.parquet.gzip or .gz for the compression inside it.
    with path.open("rb") if path.is_file() and _starts_with(path, b"PAR1") else open_bytes(path) as stream:
        if stream.seekable():
            yield stream
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)
            copy.seek(0)
            yield copy


@contextmanager
def reading(path: Path, encoding: str) -> Iterator[None]:
    """Turns what goes wrong in reading a user's file into a message."""
    try:
        yield
    except UnicodeError as error:
        examples = "utf-16-le, if it has no byte-order mark" if encoding == "utf-16" else "cp1252 or utf-16"
        raise FactorizeError(
            f"{path} is not {encoding} text ({getattr(error, 'reason', error)}). Name its encoding with --encoding, "
            f"such as {examples}. If it is no text file, name its --format."
        ) from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise FactorizeError(f"Cannot read {path}: {first_line(error)}") from None


def _refuse_wide_characters(start: str, path: Path) -> None:
    """UTF-16 without its mark is valid UTF-8, with a NUL beside each space and line end at the least."""
    runs = sum(1 for part in start.split("\0")[1:] if part)
    if runs >= max(3, 0.9 * (start.count(" ") + start.count("\n"))):
        encoding = "utf-16-be" if start.encode(errors="replace")[::2].count(0) > start.count("\0") / 2 else "utf-16-le"
        raise FactorizeError(
            f"{path} is full of NUL characters, as UTF-16 is when it is read as another encoding. Add --encoding "
            f"{encoding}. If it is no text file, name its --format."
        )


def read_parts(path: Path, encoding: str, size: int) -> Iterator[str]:
    """Yield the file's lines, each kind of line end read as a line feed. A line of over `size` comes in parts."""
    with open_bytes(path) as content, io.TextIOWrapper(content, encoding) as stream:
        head, length = [], 0
        while length < _SAMPLE_CHARACTERS and (line := stream.readline(size)):
            head.append(line if length else line.removeprefix("\ufeff"))
            length += len(line)
        _refuse_wide_characters("".join(line[:_SAMPLE_CHARACTERS] for line in head), path)
        yield from filter(None, head)
        while line := stream.readline(size):
            yield line


def whole_lines(parts: Iterator[str], path: Path) -> Iterator[str]:
    line: list[str] = []
    length = 0
    for part in parts:
        line.append(part)
        if (length := length + len(part)) > MAX_CHARACTERS:
            raise too_long(str(path))
        if part.endswith("\n"):
            yield "".join(line)
            line, length = [], 0
    if line:
        yield "".join(line)


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    return whole_lines(read_parts(path, encoding, 1 << 20), path)


def read_blocks(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    """The runs of lines between blank ones, each with the number of its first line."""
    block: list[str] = []
    first = size = 0
    for number, line in enumerate(read_lines(path, encoding), 1):
        if not line.isspace():
            first, size = (first, size + len(line)) if block else (number, len(line))
            if size > MAX_CHARACTERS:
                raise too_long(f"{path}, from line {first:,},")
            block.append(line)
        elif block:
            yield first, "".join(block).removesuffix("\n")
            block = []
    if block:
        yield first, "".join(block).removesuffix("\n")
