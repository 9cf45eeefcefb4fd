"""What a column's cells mean: yes or no, one of several classes, or a number."""

import re
from dataclasses import dataclass, field

import numpy as np

from factorize.errors import FactorizeError
from factorize.questions.relate.result import CLASSES, NUMBER, YES_NO
from factorize.questions.relate.table import Cells

# How programs write a gap. Among classes, "none" or "unknown" may be one of them, so those count only among numbers.
_GAPS = {"", "na", "n/a", "nan", "nat", "null", "#n/a", "<na>"}
_OTHER_GAPS = {"none", "-", "--", "?", ".", "unknown", "missing"}
_YES, _NO = {"yes", "y", "true", "t"}, {"no", "n", "false", "f"}
_POSITIVE = {"positive", "pos", "good", "pass", "correct", "success"}
_LEAST_NUMBERS = 0.9  # the share of a column's filled cells that makes it one of numbers
_UNIT = re.compile(r"^([-+]?) ?[$€£¥] ?| ?[$€£¥%]$")
_IN_BRACKETS = re.compile(r"^\((.+)\)$")  # a negative amount, in accounts
_NAME_OF_CODES = re.compile(
    r"(?:.*[ _.-])?(?:label|class|category|topic|intent|cluster|type|id|code)s?", re.I
).fullmatch
_NAME_OF_ID = re.compile(r"(?i:(?:.*[ _.-])?(?:id|idx|index|key|uuid))|.*[a-z]I[dD]").fullmatch


@dataclass(frozen=True)
class Variable:
    """`values` (rows,) are numbers, or places in `classes`. For yes/no, "yes" is the second class. NaN is a gap."""

    name: str
    kind: str
    values: np.ndarray
    classes: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # the spellings that were taken for a gap, but for the empty one


def _numbers_with(spellings: list[str], point: str, separator: str) -> np.ndarray:
    """Read numbers that have this decimal point, and this separator or a space between thousands."""
    whole = rf"[1-9]\d{{0,2}}(?:[{separator} ]\d{{3}})+|\d+"
    is_number = re.compile(rf"[-+]?(?:(?:{whole})(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][-+]?\d+)?").fullmatch
    bare = (
        _UNIT.sub(r"\1", _IN_BRACKETS.sub(r"-\1", spelling.lstrip("'")).replace("−", "-")) for spelling in spellings
    )
    plain = (
        text.replace(separator, "").replace(" ", "").replace(point, ".") if is_number(text) else "nan" for text in bare
    )
    numbers = np.fromiter(map(float, plain), float, len(spellings))
    return np.where(np.abs(numbers) < 1e100, numbers, np.nan)


def _numbers(cells: Cells, counts: np.ndarray) -> np.ndarray:
    """Return each spelling as a number or NaN, with the decimal point that fits the most rows."""
    by_point, by_comma = _numbers_with(cells.spellings, ".", ","), _numbers_with(cells.spellings, ",", ".")
    points, commas = (counts[~np.isnan(numbers)].sum() for numbers in (by_point, by_comma))
    unclear = [cells.spellings[at] for at in np.flatnonzero(np.abs(by_point - by_comma) > 0)]
    # Programs write 1.508 with a point. But beside 248, it may be a whole number too.
    is_unclear = unclear and ("," in "".join(unclear) or len(unclear) < np.count_nonzero(~np.isnan(by_point)))
    if points == commas > counts.sum() / 2 and is_unclear:
        raise FactorizeError(
            f"The column {cells.column.name!r} has numbers such as {unclear[0]!r}, where the mark may be a decimal "
            "point or may stand between thousands. Save the column with no mark between thousands, or with another "
            "count of decimals."
        )
    return by_comma if commas > points else by_point


def _gap_spellings(cells: Cells, values: np.ndarray) -> list[str]:
    return [cells.spellings[at] for at in np.flatnonzero(np.isnan(values)) if cells.spellings[at]]


def _as_classes(cells: Cells, names: list[str | None]) -> Variable:
    """Names that differ only in case are one class. Classes are in alphabetical order, whatever that of the rows."""
    shown: dict[str, str] = {}
    for name in filter(None, names):
        shown.setdefault(name.casefold(), name)
    keys = sorted(shown, key=lambda key: (key in _YES | _POSITIVE, key))
    places = {key: place for place, key in enumerate(keys)}
    values = np.array([places[name.casefold()] if name else np.nan for name in names], float)
    kind = YES_NO if len(keys) == 2 else CLASSES
    return Variable(
        cells.column.name, kind, values[cells.rows], [*map(shown.__getitem__, keys)], _gap_spellings(cells, values)
    )


def _numbers_as_classes(cells: Cells, numbers: np.ndarray) -> Variable:
    distinct = np.unique(numbers[~np.isnan(numbers)])
    values = np.where(np.isnan(numbers), np.nan, np.searchsorted(distinct, numbers))
    kind, names = YES_NO if len(distinct) == 2 else CLASSES, [f"{number:.15g}" for number in distinct]
    return Variable(cells.column.name, kind, values[cells.rows], names, _gap_spellings(cells, values))


def read_names(cells: Cells) -> Variable:
    """Read a column as classes, whatever its cells look like."""
    return _as_classes(cells, [None if text.casefold() in _GAPS else text for text in cells.spellings])


def read_variable(cells: Cells, kind: str | None = None) -> Variable:
    """Read a column as `kind`, or else as what its cells and its name suggest."""
    keys, counts = (
        [text.casefold() for text in cells.spellings],
        np.bincount(cells.rows, minlength=len(cells.spellings)),
    )
    is_filled = np.array([key not in _GAPS and key not in _OTHER_GAPS for key in keys])
    filled = {key for key, is_own in zip(keys, is_filled, strict=True) if is_own}
    if filled & (_YES | _NO) and filled <= _YES | _NO | {"0", "1"} and kind != NUMBER:
        firsts = [next((t for t in cells.spellings if t.casefold() in words), None) for words in (_NO, _YES)]
        no, yes = firsts[0] or "no", firsts[1] or "yes"
        return _as_classes(cells, [yes if k in {*_YES, "1"} else no if k in {*_NO, "0"} else None for k in keys])
    numbers = _numbers(cells, counts)
    share = counts[~np.isnan(numbers)].sum() / max(counts[is_filled].sum(), 1)
    if kind == NUMBER and share < 0.5:
        example = next((text for text in _gap_spellings(cells, numbers)), "")
        raise FactorizeError(
            f"Most cells of the column {cells.column.name!r} are not numbers, such as {example[:40]!r}."
        )
    if kind != NUMBER and share < (_LEAST_NUMBERS if kind is None else 1):
        return read_names(cells)
    forms = {text.endswith("%"): text for text, own in zip(cells.spellings, numbers, strict=True) if abs(own) > 0}
    if len(forms) == 2:
        raise FactorizeError(
            f"The column {cells.column.name!r} has both {forms[True]!r} and {forms[False]!r}, which may be on two "
            "scales. Write all of its numbers with a percent sign, or none."
        )
    distinct = np.unique(numbers[~np.isnan(numbers)])
    are_codes = _NAME_OF_CODES(cells.column.name.strip()) and (distinct == distinct.round()).all()
    if kind == CLASSES or (kind is None and (len(distinct) <= 2 or are_codes)):
        return _numbers_as_classes(cells, numbers)
    return Variable(cells.column.name, NUMBER, numbers[cells.rows], gaps=_gap_spellings(cells, numbers))


def is_id(variable: Variable, texts: int) -> bool:
    """Say whether a column only names the rows, in a table with so many distinct texts."""
    present = variable.values[~np.isnan(variable.values)]
    distinct, rows = np.unique(present), min(texts, len(present))
    if variable.kind != NUMBER:
        return len(distinct) > max(10, rows / 2)
    if len(distinct) < max(10, 0.98 * rows) or (distinct != distinct.round()).any():
        return False
    return bool(_NAME_OF_ID(variable.name.strip()) or np.ptp(distinct) < 1.5 * len(distinct))
