"""Read a column of a table as yes/no, classes or numbers, and tell its gaps from its values."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from factorize.errors import FactorizeError, option
from factorize.tables.dates import is_date, read_dates
from factorize.tables.kinds import CLASSES, DATE, NUMBER, YES_NO
from factorize.tables.numbers import Numbers
from factorize.tables.table import Cells, plain_spelling

# How programs write a missing value. "none" or "unknown" may name a class, so the second set counts only among numbers.
_GAPS = {"", "na", "n/a", "nan", "nat", "null", "#n/a", "<na>"}
_OTHER_GAPS = {"none", "-", "--", "?", ".", "unknown", "missing", "#div/0!", "0000-00-00"}
_YES, _NO = {"yes", "y", "true", "t"}, {"no", "n", "false", "f"}
_POSITIVE = {"positive", "pos", "good", "pass", "correct", "success"}
_LEAST_NUMBERS, _SOME_NUMBERS = 0.9, 0.5  # the share of numbers that a column of numbers needs: by itself, and if asked
_NAME_OF_CODES = re.compile(r"(?i)(?:.*[ _.-])?(?:label|class|category|topic|intent|cluster|type|id|code)s?").fullmatch
_NAME_OF_ID = re.compile(r"(?i:(?:.*[ _.-])?(?:id|idx|index|key|uuid))|.*[a-z]I[dD]").fullmatch
_CAPITALS = re.compile(r"[A-Z]{2,5}").fullmatch  # NA is a name among others such as EU and APAC
# The numbers that surveys and databases write for a gap; and the dates 0001-01-01, 1899-12-30, 1900-01-01, 9999-12-31.
_CODE = re.compile(r"-?(?:9+|9+[78]|88+|77+)(?:\.9+)?|-[178]").fullmatch
_MOST_NAMED = 5  # values that a message lists
_CODES_OF_DATES = (-719_162, -25_569, -25_567, 2_932_896)


@dataclass(frozen=True)
class CellFormat:
    """What the user has said about how the cells are written."""

    missing: Collection[str] = ()
    decimal: str | None = None
    date_order: str | None = None
    named: str = ""  # a class that the user has named, which is then no gap
    has_class_na: bool = False


@dataclass(frozen=True)
class Variable:
    """A column's `values` (rows,): numbers or indices into `classes`, and NaN if missing. "Yes" is class 1."""

    name: str
    kind: str
    values: np.ndarray
    classes: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # the spellings that were read as missing, except the empty one
    unit: str | None = None
    may_be_numbers: bool = False  # whether these classes could be read as numbers too


def is_yes(name: str) -> bool:
    """Say whether a class's name means yes, as 1 and true do."""
    return name.casefold() in {*_YES, "1"}


def _gap_spellings(cells: Cells, values: np.ndarray) -> list[str]:
    return [cells.spellings[at] for at in np.flatnonzero(np.isnan(values)) if cells.spellings[at]]


def _classes(cells: Cells, values: np.ndarray, classes: list[str]) -> Variable:
    kind = YES_NO if len(classes) == 2 else CLASSES
    return Variable(cells.column.name, kind, values[cells.rows], classes, _gap_spellings(cells, values))


def _as_classes(cells: Cells, names: list[str]) -> Variable:
    """Read `names` as classes, ignoring case. Classes are sorted alphabetically, with "yes" and its like last."""
    shown: dict[str, str] = {}
    for name in filter(None, names):
        shown.setdefault(name.casefold(), name)
    keys = sorted(shown, key=lambda key: (key in _YES | _POSITIVE, key))
    places = {key: place for place, key in enumerate(keys)}
    values = np.array([places[name.casefold()] if name else np.nan for name in names], float)
    return _classes(cells, values, [shown[key] for key in keys])


def _numbers_as_classes(cells: Cells, numbers: np.ndarray) -> Variable:
    distinct = np.unique(numbers[~np.isnan(numbers)])
    values = np.where(np.isnan(numbers), np.nan, np.searchsorted(distinct, numbers))
    return replace(_classes(cells, values, [f"{number:.15g}" for number in distinct]), may_be_numbers=True)


def _without_missing(cells: Cells, format: CellFormat) -> list[str]:
    """Return the spellings, with an empty one for each that the user calls missing. -999 stands for -999.0 too."""

    def key(text: str) -> str:
        return re.sub(r"(?<=\d)[.,]0{1,2}$", "", text.casefold().replace("−", "-"))

    missing = {key(plain_spelling(text)) for text in format.missing}
    return ["" if key(text) in missing else text for text in cells.spellings] if missing else cells.spellings


def read_names(cells: Cells, format: CellFormat) -> Variable:
    """Read a column as classes, whatever its cells look like."""
    spellings, gaps = _without_missing(cells, format), _GAPS - {format.named.casefold()}
    are_capitals = [_CAPITALS(text) is not None for text in spellings if text.casefold() not in _GAPS]
    if format.has_class_na or ("NA" in spellings and 2 * sum(are_capitals) >= max(len(are_capitals), 2)):
        gaps -= {"na"}
    return _as_classes(cells, ["" if text.casefold() in gaps else text for text in spellings])


def _as_yes_no(cells: Cells, keys: list[str]) -> Variable:
    firsts = [next((text for text in cells.spellings if text.casefold() in words), None) for words in (_NO, _YES)]
    no, yes = firsts[0] or "no", firsts[1] or "yes"
    return _as_classes(cells, [yes if key in {*_YES, "1"} else no if key in {*_NO, "0"} else "" for key in keys])


def _refuse_unread(cells: Cells, spellings: list[str], values: np.ndarray) -> None:
    """Refuse a cell such as `10+`. It holds a value, so leaving its row out would bias the answer."""
    if unread := [spellings[at] for at in np.flatnonzero(np.isnan(values)) if re.search(r"\d", spellings[at])]:
        flag = option("missing", unread[0] if len(unread) == 1 else unread) if len(unread) <= _MOST_NAMED else ""
        flag = flag or option("kind", "number") * (cells.column.flag == option("target"))
        cure = f", or leave their rows out with {flag}" if flag else ""
        raise FactorizeError(
            f"The column {cells.column.name!r} has {len(unread):,} value(s) that cannot be read as the others are, "
            f"such as {unread[0][:40]!r}. Write them like the others{cure}."
        )


def read_variable(cells: Cells, kind: str | None = None, format: CellFormat | None = None) -> Variable:
    """Read a column as `kind`, or else as what its cells and its name suggest."""
    name, format = cells.column.name, format or CellFormat()
    counts = np.bincount(cells.rows, minlength=len(cells.spellings))
    spellings = ["" if text.casefold() in _GAPS | _OTHER_GAPS else text for text in _without_missing(cells, format)]
    keys, filled = [text.casefold() for text in spellings], max(counts[[*map(bool, spellings)]].sum(), 1)
    if format.named and format.named.casefold() in _GAPS | _OTHER_GAPS:  # It is a class even among numbers.
        return read_names(cells, format)
    if set(keys) & (_YES | _NO) and set(keys) <= _YES | _NO | {"0", "1", ""} and kind != NUMBER:
        return _as_yes_no(cells, keys)
    numbers, dates = Numbers(name, spellings, counts), counts[[*map(is_date, spellings)]].sum() / filled
    share = 0 if numbers.are_names and kind != NUMBER else counts[numbers.is_number].sum() / filled
    least = _LEAST_NUMBERS if kind is None else _SOME_NUMBERS
    if kind == NUMBER and max(share, dates) < least:
        example = next((text for text, own in zip(spellings, numbers.is_number, strict=True) if text and not own), "")
        raise FactorizeError(f"Most cells of the column {name!r} are not numbers or dates, such as {example[:40]!r}.")
    if kind == CLASSES:
        is_plain = all(re.fullmatch(r"[-+−]?\d*(?:[.,]\d{1,2})?", text) for text in spellings) and not dates
        return _numbers_as_classes(cells, numbers.read(None)[0]) if is_plain and share else read_names(cells, format)
    is_dated = dates >= max(least, share)
    if kind is None and (max(share, dates) < least or (is_dated and len(set(keys) - {""}) <= 2)):
        return replace(read_names(cells, format), may_be_numbers=bool(max(share, dates) >= _SOME_NUMBERS))
    values, unit = (read_dates(name, spellings, format.date_order), DATE) if is_dated else numbers.read(format.decimal)
    distinct = np.unique(values[~np.isnan(values)])
    if kind is None:
        is_coded = _NAME_OF_CODES(name.strip()) and not unit and (distinct == distinct.round()).all()
        if is_coded and share < 1:
            return replace(read_names(cells, format), may_be_numbers=True)
        _refuse_unread(cells, spellings, values)
        if len(distinct) <= 2 or is_coded:
            return _numbers_as_classes(cells, values)
    return Variable(name, NUMBER, values[cells.rows], gaps=_gap_spellings(cells, values), unit=unit)


def refuse_codes(variable: Variable, cells: Cells) -> None:
    """Refuse a number such as -999 that stands apart from all the others, since it most likely marks a gap."""
    distinct, firsts, counts = np.unique(variable.values, return_index=True, return_counts=True)
    is_code = np.array([_CODE(f"{value:g}") is not None for value in distinct])
    is_code = np.isin(np.floor(distinct), _CODES_OF_DATES) if variable.unit == DATE else is_code
    if len(others := distinct[~is_code & ~np.isnan(distinct)]) < 2:
        return
    low, high = others[0], others[-1]
    is_far = np.maximum(low - distinct, distinct - high) >= max((high - low) / 2, 3)
    is_lone_negative = (distinct < 0) & (low > 0 or (low == 0 and high >= 10))  # -1, 0, 1 and 2 may be a scale
    is_likely = (is_far | is_lone_negative) & ((counts > 1) | (np.abs(distinct) > 900))
    if len(codes := np.flatnonzero(is_code & is_likely)):
        spelled = [cells.spellings[cells.rows[firsts[at]]] for at in codes]
        raise FactorizeError(
            f"The column {variable.name!r} has {' and '.join(spelled)} in {counts[codes].sum():,} row(s), apart from "
            "all its other values. If that marks a gap, add "
            f"{option('missing', spelled[0] if len(codes) == 1 else spelled)}. If it is a real value, add "
            f"{option('kind', 'number')}."
        )


def is_id(variable: Variable, texts: int) -> bool:
    """Say whether a column only identifies the rows. `texts` is the table's number of distinct texts."""
    present = variable.values[~np.isnan(variable.values)]
    distinct, rows = np.unique(present), min(texts, len(present))
    if variable.kind != NUMBER:
        return len(distinct) > max(10, rows / 2)
    if variable.unit or len(distinct) < max(10, 0.98 * rows) or (distinct != distinct.round()).any():
        return False
    return bool(_NAME_OF_ID(variable.name.strip()) or np.ptp(distinct) < 1.5 * len(distinct))
