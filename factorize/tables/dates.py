"""Read a column's cells as dates. A date's value is its number of days since 1970, with any time as a fraction."""

import re

import numpy as np

from factorize.errors import FactorizeError, option

_YEAR, _MONTH = r"((?:19|20)\d\d)", r"(0?[1-9]|1[0-2])"
_MONTH_NAME = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# Spellings that pandas would not read as people mean them, each with the spelling that it gets in their place.
_RESPELLED = [
    (re.compile(rf"{_MONTH}[./-]{_YEAR}"), r"\2-\1-01"),
    (re.compile(rf"{_YEAR}[-/]{_MONTH}"), r"\1-\2-01"),
    (re.compile(rf"{_YEAR}\.(0[1-9]|1[0-2])"), r"\1-\2-01"),
    (re.compile(rf"{_YEAR}(0[1-9]|1[0-2])([0-3]\d)"), r"\1-\2-\3"),
    (re.compile(rf"({_MONTH_NAME})-(\d\d)"), r"1 \1 \2"),
    (re.compile(rf"Q([1-4])[ /-]{_YEAR}"), r"\2Q\1"),
    (re.compile(rf"{_YEAR}[ -]?Q([1-4])"), r"\1Q\2"),
]
_YEAR_LAST = re.compile(r"(\d\d?)([./-])(\d\d?)\2(\d{4}|\d\d)(,? .*)?").fullmatch
_IS_CLEAR = re.compile(
    rf"\d{{4}}([./-])\d\d?\1\d\d?([ T].*)?|(?=.*\b{_MONTH_NAME}\b).*\b\d{{4}}\b.*|\d\d?[ -]{_MONTH_NAME}[ -]\d\d"
).fullmatch
_LONGEST = 50  # characters


def _plain(cell: str) -> str | None:
    """Return a spelling that pandas reads rightly, or None if the cell is no date. Day and month keep their order."""
    if len(cell) > _LONGEST:
        return None
    respelled = (found.expand(spelling) for pattern, spelling in _RESPELLED if (found := pattern.fullmatch(cell)))
    return next(respelled, cell if _YEAR_LAST(cell) or _IS_CLEAR(cell) else None)


def is_date(cell: str) -> bool:
    return _plain(cell) is not None


def _is_day_first(name: str, dates: list[re.Match]) -> bool:
    """Say whether the dates that end in their year start with their day. Those with dots always do."""
    by_day, by_month = ([date[0] for date in dates if int(date[part]) > 12] for part in (1, 3))
    if by_day and by_month:
        raise FactorizeError(
            f"The column {name!r} has both {by_day[0]!r} and {by_month[0]!r}, so its dates have no single order of day "
            "and month. Write them all with the year first, as in 2024-03-31."
        )
    if not (by_day or by_month) and (unclear := [date[0] for date in dates if date[2] != "." and date[1] != date[3]]):
        raise FactorizeError(
            f"The column {name!r} has dates such as {unclear[0]!r}, which may start with the day or with the month. "
            f"Say which: {option('date_order', 'dmy')} or {option('date_order', 'mdy')}."
        )
    return not by_month


def read_dates(name: str, spellings: list[str], order: str | None) -> np.ndarray:
    """Return each spelling as a number of days, or NaN. `order` is `dmy` or `mdy`, if the user has said which."""
    import pandas

    plain = [*map(_plain, spellings)]
    dates = {at: date for at, cell in enumerate(plain) if (date := _YEAR_LAST(cell or ""))}
    is_day_first = order == "dmy" if order else _is_day_first(name, [*dates.values()])
    for at, date in dates.items():
        day, month = (date[1], date[3]) if is_day_first else (date[3], date[1])
        plain[at] = f"{month}/{day}/{date[4]}{date[5] or ''}" if int(month) <= 12 else None
    times = pandas.to_datetime(plain, errors="coerce", format="mixed", utc=True)
    return np.asarray((times - pandas.Timestamp(0, unit="s", tz="UTC")) / pandas.Timedelta(days=1), float)
