"""Records, as JSON, Parquet, Arrow and Python give them: which field is the text, and which is the id."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from factorize.config import Settings
from factorize.corpus.chats import CHAT_COLUMNS
from factorize.corpus.columns import Column, MissingColumnError, choose_text_column, find_column, same_name
from factorize.corpus.passages import Passage, plain_value, valid_text
from factorize.errors import FactorizeError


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
            raise FactorizeError(f"{where}: what {wanted!r} looks for {item!r} in is a {type(value).__name__}. {cure}")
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
    text = field_of(record, settings.text_column, "--text-column", where)
    if isinstance(text, Mapping):
        inner = next((name for name, value in text.items() if isinstance(value, str)), "FIELD")
        cure = f"Choose one, as in --text-column {settings.text_column}.{inner!s:.40}."
        if all(str(name).isdigit() for name in text):
            cure = 'If pandas wrote it, save it again with orient="records".'
        raise FactorizeError(f"{where}: {settings.text_column!r} holds fields of its own, not a string. {cure}")
    if settings.id_column:
        passage = replace(passage, id=as_key(field_of(record, settings.id_column, "--id-column", where)))
    if beside:
        passage = replace(passage, cells=tuple(_cell_of(record, column, where) for column in beside))
    return passage.holding(text, record)
