"""Finding the text and id columns among a table's or a record's names."""

from collections.abc import Sequence
from typing import NamedTuple

from factorize.errors import FactorizeError


class Column(NamedTuple):
    """A column that is read beside the text, with the flag that has named it."""

    name: str
    flag: str
    is_optional: bool = False  # whether a table may lack it; its cells are then None


class MissingColumnError(FactorizeError):
    """A table or a record has no column of some name."""


def same_name(name: str, wanted: str) -> bool:
    return name.strip().casefold() == wanted.strip().casefold()


def find_column(names: Sequence[str], wanted: str, flag: str | None, where: str) -> int:
    exact = [number for number, name in enumerate(names) if name == wanted]
    found = exact or [number for number, name in enumerate(names) if same_name(name, wanted)]
    if len(found) == 1:
        return found[0]
    listed = ", ".join(repr(name[:40]) for name in names[:20])
    problem = "several columns" if found else "no column"
    cure = f"Choose one with {flag}" if flag and not exact[1:] else "It needs a header with exactly one"
    kind = FactorizeError if found else MissingColumnError
    raise kind(f"{where} has {problem} named {wanted!r}. It has: {listed or 'none'}. {cure}.")


def find_beside(names: Sequence[str], column: Column, where: str) -> int | None:
    """Return the number of a column that is read beside the text, or None for an optional one that is not there."""
    if column.is_optional and not any(same_name(name, column.name) for name in names):
        return None
    return find_column(names, column.name, column.flag, where)


def choose_text_column(
    names: Sequence[str], asked: str | None, where: str, others: Sequence[str] = (), beside: Sequence[Column] = ()
) -> int:
    """Return the number of the column that is asked for; or else of the only one, of `text`, or of one of `others`.

    The columns that are read `beside` the text do not count, so a table of reviews and stars needs no flag.
    """
    named = [at for at, name in enumerate(names) if name.strip() and not any(same_name(name, c.name) for c in beside)]
    if asked is None and len(named) == 1:
        return named[0]
    usual = next((usual for usual in ("text", *others) if any(same_name(name, usual) for name in names)), "text")
    return find_column(names, asked or usual, "--text-column", where)
