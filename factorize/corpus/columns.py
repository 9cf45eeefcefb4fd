"""Find the text, the id and other columns in a table, or in a record from JSON, Parquet, Arrow or Python."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

from factorize.config import Settings
from factorize.corpus.chats import CHAT_COLUMNS
from factorize.corpus.passages import Passage, plain_value, valid_text
from factorize.errors import FactorizeError, option


class Column(NamedTuple):
    """An extra column that is read with the text. `flag` is the option that named it, spelled for messages."""

    name: str
    flag: str
    is_optional: bool = False  # whether a table may lack it; its cells are then None


class MissingColumnError(FactorizeError):
    """A table or a record has no column with the requested name."""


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
    """Return the position of an extra column among `names`, or None if it is optional and missing."""
    if column.is_optional and not any(same_name(name, column.name) for name in names):
        return None
    return find_column(names, column.name, column.flag, where)


def choose_text_column(
    names: Sequence[str], asked: str | None, where: str, others: Sequence[str] = (), beside: Sequence[Column] = ()
) -> int:
    """Return the position of the text column: the one `asked` for, the only one, `text`, or one of `others`.

    The extra columns `beside` the text do not count, so a table of reviews and stars needs no option.
    """
    named = [at for at, name in enumerate(names) if name.strip() and not any(same_name(name, c.name) for c in beside)]
    if asked is None and len(named) == 1:
        return named[0]
    usual = next((usual for usual in ("text", *others) if any(same_name(name, usual) for name in names)), "text")
    return find_column(names, asked or usual, option("text_column"), where)


def as_key(value: Any) -> str | int | None:
    """Convert an id or a pandas index label to the type that a `Source` stores."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    return None if value is None else valid_text(str(value))


def split_field(names: Sequence[str], wanted: str, flag: str, where: str) -> tuple[int, str]:
    """Return the position of the name that a nested field such as `post.body` starts with, and the rest of the field.

    A name may itself contain dots, so the longest name that matches is taken.
    """
    ends = [len(wanted), *(at for at in range(len(wanted) - 1, 0, -1) if wanted[at] == ".")]
    end = next((end for end in ends if any(same_name(name, wanted[:end]) for name in names)), len(wanted))
    return find_column(names, wanted[:end], flag, where), wanted[end + 1 :]


def field_of(record: Mapping[Any, Any], wanted: str, flag: str, where: str) -> Any:
    """Return the value of a nested field. A number in it indexes a list from 0. A field under a null is None."""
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
    """Return the settings with `text_column` filled in, if the user did not choose one."""
    if settings.text_column is not None:
        return settings
    return replace(settings, text_column=names[choose_text_column(names, None, where, CHAT_COLUMNS, beside)])


def refuse_columns(item: Any, settings: Settings, where: str) -> None:
    """Refuse a column that the user has named, for an item that is a bare text or chat."""
    for name in ("text_column", "id_column"):
        if getattr(settings, name) and plain_value(item) is not None:
            raise FactorizeError(f"{where} is not an object, so it has no {option(name)}.")


def _cell_of(record: Mapping[Any, Any], column: Column, where: str) -> Any:
    """Return a record's value in a column. If it is missing, return the error to raise should all records lack it."""
    try:
        return plain_value(field_of(record, column.name, column.flag, where))
    except MissingColumnError as error:
        return MissingColumnError(*error.args)  # without its traceback, which would keep the record in memory


def from_record(
    passage: Passage, record: Mapping[Any, Any], settings: Settings, beside: Sequence[Column] = (), whole: bool = False
) -> Passage:
    """Return `passage` with a record's text, id and extra cells. `settings.text_column` must be set."""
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
    passage = replace(passage, record=record) if whole else passage
    return passage.holding(text, record, settings.text_column)
