"""Finding the text and id columns among a table's or a record's names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

from factorize.config import Settings
from factorize.corpus.chats import CHAT_COLUMNS
from factorize.corpus.passages import Passage, plain_value, valid_text
from factorize.errors import FactorizeError, option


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
    return find_column(names, asked or usual, option("text_column"), where)


def as_key(value: Any) -> str | int | None:
    """Return an id or an index as a source keeps it."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    return None if value is None else valid_text(str(value))


def split_field(names: Sequence[str], wanted: str, flag: str, where: str) -> tuple[int, str]:
    """Return the number of the name that a field such as `post.body` starts with, and the rest of the field.

    A name may itself hold dots, so the longest that fits is taken.
    """
    ends = [len(wanted), *(at for at in range(len(wanted) - 1, 0, -1) if wanted[at] == ".")]
    end = next((end for end in ends if any(same_name(name, wanted[:end]) for name in names)), len(wanted))
    return find_column(names, wanted[:end], flag, where), wanted[end + 1 :]


def field_of(record: Mapping[Any, Any], wanted: str, flag: str, where: str) -> Any:
    """Return a field's value. A number in it counts through a list, from 0. What lies under a null is None."""
    if wanted in record:
        return record[wanted]
    value, rest = record, wanted
    while rest and value is not None:
        item, _, after = rest.partition(".")
        if isinstance(value, Mapping):
            number, rest = split_field([*map(str, value)], rest, flag, where)
            value = list(value.values())[number]
        elif isinstance(value, list | tuple) and item.isascii() and item.isdigit():
            value, rest = value[int(item)] if int(item) < len(value) else None, after
        else:
            cure = "Choose one of its items by number, as in 0." if isinstance(value, list) else f"Check {flag}."
            raise FactorizeError(f"{where}: {wanted!r} looks for {item!r} inside a {type(value).__name__}. {cure}")
    return value


def with_text_column(settings: Settings, names: Sequence[str], where: str, beside: Sequence[Column] = ()) -> Settings:
    """Return the settings with the column that the text is in, if none was asked for."""
    if settings.text_column is not None:
        return settings
    return replace(settings, text_column=names[choose_text_column(names, None, where, CHAT_COLUMNS, beside)])


def _cell_of(record: Mapping[Any, Any], column: Column, where: str) -> Any:
    """A record may leave out a field that has no value. The cell is then the error to raise if all records do."""
    try:
        return plain_value(field_of(record, column.name, column.flag, where))
    except MissingColumnError as error:
        return MissingColumnError(*error.args)  # without its traceback, which would keep the record in memory


def from_record(
    passage: Passage, record: Mapping[Any, Any], settings: Settings, beside: Sequence[Column] = ()
) -> Passage:
    """Return `passage` with a record's text, its id and its cells `beside` those. `settings` has a text column."""
    assert settings.text_column is not None
    where = passage.place
    text = field_of(record, settings.text_column, option("text_column"), where)
    if isinstance(text, Mapping):
        inner = next((name for name, value in text.items() if isinstance(value, str)), "FIELD")
        cure = "Choose one, as in " + option("text_column", f"{settings.text_column}.{inner!s:.40}") + "."
        if all(str(name).isdigit() for name in text):
            cure = 'If pandas wrote it, save it again with orient="records".'
        raise FactorizeError(f"{where}: {settings.text_column!r} holds fields of its own, not a string. {cure}")
    if settings.id_column:
        passage = replace(passage, id=as_key(field_of(record, settings.id_column, option("id_column"), where)))
    if beside:
        passage = replace(passage, cells=tuple(_cell_of(record, column, where) for column in beside))
    return passage.holding(text, record)
