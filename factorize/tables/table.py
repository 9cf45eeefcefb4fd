"""A table of texts with some of its other columns, from files or from Python."""

import os
import unicodedata
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np

from factorize.arguments import Files
from factorize.config import PathLike, Settings
from factorize.corpus.columns import Column, MissingColumnError
from factorize.corpus.embeddings import Embeddings
from factorize.corpus.files import named_files, refuse_idle_settings
from factorize.corpus.passages import Passage, valid_text
from factorize.corpus.reading import read_file, read_strings
from factorize.errors import FactorizeError, option
from factorize.store.text import Source

MOST_ROWS = 5_000_000
FILE = Column("file", "the files")  # stands for the target where each row's file is its class
# NFKC would narrow these full-width letters and digits too, but it would also turn 10² into 102.
_NARROW = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
Rows = tuple[str, Iterator[Passage]]


@dataclass(frozen=True)
class Cells:
    """The cells of one column. Each distinct spelling is stored once."""

    column: Column
    spellings: list[str]
    rows: np.ndarray  # (rows,) the number of each row's spelling


@dataclass(frozen=True)
class Table:
    """The rows that have a text. Each distinct text is kept once, as the first passage that has it."""

    name: str
    passages: list[Passage]
    texts: np.ndarray  # (rows,) the number of each row's passage
    columns: dict[Column, Cells]
    without_text: int  # the number of further rows, which have other cells but no text

    def source(self, text: int) -> Source:
        """Return the first place where the table has a text."""
        passage = self.passages[text]
        return Source(passage.file, passage.line, passage.row, 0, passage.id, passage.index)


def plain_spelling(text: str) -> str:
    """Return one spelling for all the ways to type a text that look alike."""
    return " ".join(unicodedata.normalize("NFC", valid_text(text)).translate(_NARROW).split())


def cell_spelling(value: Any, column: Column, passage: Passage) -> str:
    if isinstance(value, str):
        return plain_spelling(value)
    if isinstance(value, list | tuple | Mapping | np.ndarray):
        raise FactorizeError(
            f"{passage.place}: {column.name!r} holds a {type(value).__name__}, and {column.flag} needs one value for "
            f"each row. Choose a part of it, as in {column.name}.0, or make a yes/no column for each label."
        )
    if value is None or isinstance(value, MissingColumnError):
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    # The point of a real number is never a mark between thousands, and a further zero shows that.
    return str(value) + "0" * (isinstance(value, Number) and str(value)[-4:-3] == ".")


def collect_table(name: str, passages: Iterable[Passage], columns: Sequence[Column]) -> Table:
    numbers: dict[str, int] = {}
    spellings: list[dict[str, int]] = [{} for _ in columns]
    firsts, texts, cells, without_text = list[Passage](), array("q"), [array("q") for _ in columns], 0
    for passage in passages:
        if len(passage.cells) != len(columns):  # it is a bare text among records
            passage = replace(passage, cells=(None,) * len(columns))
        own = [cell_spelling(value, column, passage) for value, column in zip(passage.cells, columns, strict=True)]
        if not (text := valid_text(passage.text).strip()):
            without_text += any(own) and FILE not in columns
            continue
        if len(texts) == MOST_ROWS:
            raise FactorizeError(f"{name} has over {MOST_ROWS:,} rows. Give a sample of them.")
        texts.append(number := numbers.setdefault(text, len(numbers)))
        if number == len(firsts):
            firsts.append(replace(passage, text=text, cells=(), origin="", record=None))
        for spelling, known, rows in zip(own, spellings, cells, strict=True):
            rows.append(known.setdefault(spelling, len(known)))
    if not texts:
        raise FactorizeError(f"There is no text in {name}. Check {option('text_column')}.")
    found = map(Cells, columns, map(list, spellings), map(np.array, cells))
    return Table(name, firsts, np.array(texts), dict(zip(columns, found, strict=True)), without_text)


def _with_all_columns(passages: Iterator[Passage], columns: Sequence[Column], where: str) -> Iterator[Passage]:
    """Yield the passages. At the end, refuse a column that none of them has, since its name must be mistyped."""
    errors: dict[int, Exception] = {}
    seen: set[int] = set()
    has_rows = False
    for passage in passages:
        has_rows = True
        for at, cell in enumerate(passage.cells if len(seen) < len(columns) else ()):
            if isinstance(cell, MissingColumnError):
                errors.setdefault(at, cell)
            else:
                seen.add(at)
        yield passage
    for at, column in enumerate(columns):
        if has_rows and at not in seen:
            raise errors.get(at, FactorizeError(f"{where} holds bare texts, so it has no column for {column.flag}."))


def _short_names(paths: list[str]) -> list[str]:
    """Return the paths' file names, with only as many of their last folders as it takes to tell them apart."""
    parts = [Path(os.path.abspath(path)).parts for path in paths]  # noqa: PTH100 (a link keeps the name that was typed)
    for count in range(1, max(map(len, parts))):
        names = ["/".join(own[-count:]) for own in parts]
        if len({name.casefold() for name in names}) == len(names):
            return names
    return paths


def _file_passages(paths: list[PathLike], settings: Settings, columns: Sequence[Column], whole: bool) -> Rows:
    """Read files as one table. The column `FILE`, if it is asked for, must be the first.

    It names each row's file. Where several paths are given, a folder or a glob among them counts as one file.
    """
    files, beside = named_files(paths), [column for column in columns if column != FILE]
    refuse_idle_settings([*files], settings)
    parts = [(str(path), named_files([path])) for path in paths]
    if len(parts) == 1:
        parts = [(name, {file: name}) for file, name in files.items()]
    if FILE in columns and len(parts) < 2:
        raise FactorizeError(f"Say what to explain: give a column as {option('target')}, or several files to compare.")
    if sum(len(own) for _, own in parts) > len(files):
        raise FactorizeError("Two of the paths lead to the same file. Give each file once.")
    labels = _short_names([path for path, _ in parts])

    def passages() -> Iterator[Passage]:
        for label, (_, own) in zip(labels, parts, strict=True):
            for file, name in own.items():
                for passage in _with_all_columns(read_file(file, settings, beside, whole), beside, name):
                    cells = (label, *passage.cells) if FILE in columns else passage.cells
                    yield replace(passage, file=name, cells=cells)

    name = ", ".join(labels[:3]) + f" and {len(labels) - 3:,} more" * (len(labels) > 3)
    return name + f", sheet {settings.sheet}" * bool(settings.sheet), passages()


def _python_passages(rows: Any, settings: Settings, columns: Sequence[Column], whole: bool) -> Rows:
    """Read a pandas frame, or any iterable of dicts, such as a Hugging Face data set."""
    import pandas

    if FILE in columns:
        raise FactorizeError("Say what to explain: give the name of a column as the target.")
    refuse_idle_settings([], settings)
    if isinstance(rows, Mapping):
        raise FactorizeError("The table is a dict. Give one split of it, or a pandas.DataFrame that is made of it.")
    if isinstance(rows, pandas.DataFrame):
        names = [str(name) for name in rows.columns]
        if len(set(names)) < len(names):
            raise FactorizeError("Several columns of the DataFrame have the same name. Rename them.")
        rows = pandas.Series([dict(zip(names, row, strict=True)) for row in rows.itertuples(False, None)], rows.index)
    return "the table", _with_all_columns(read_strings(rows, settings, columns, whole), columns, "The table")


def open_rows(
    table: Any, settings: Settings, columns: Sequence[Column], embeddings: Any = None, whole: bool = False
) -> Rows:
    """Return a table's name and all its rows. `table` is `Files`, or rows from Python."""
    given = None if embeddings is None else Embeddings.of(embeddings)
    read = _file_passages if isinstance(table, Files) else _python_passages
    name, passages = read(table, settings, [*columns, *(given.columns if given else ())], whole)
    return name, given.attach(passages) if given else passages


def read_table(table: Any, settings: Settings, columns: Sequence[Column], embeddings: Any = None) -> Table:
    return collect_table(*open_rows(table, settings, columns, embeddings), columns)
