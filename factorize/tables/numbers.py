"""Read a column's cells as numbers, as people write them: `$1,200.50`, `4,5`, `2.6K`, `12 min` or `1h 30m`."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from factorize.errors import FactorizeError, option

_CURRENCY = r"[A-Z]{0,2}[$€£¥₹₩₽₺₪]|USD|EUR|GBP|JPY|CHF|CNY|INR|CAD|AUD|BRL|MXN|SEK|NOK|DKK|PLN"
_AMOUNT = re.compile(rf"([-+]?) ?({_CURRENCY})? ?([-+]?[.,]?\d(?:[\d.,'’ ]*\d)?[.,]?(?:[eE][-+]?\d+)?)(.*)").fullmatch
_IN_BRACKETS = re.compile(r"^\((.+)\)$")  # a negative amount, in accounts
_MULTIPLES = {
    "k": 1e3,
    "K": 1e3,
    "thousand": 1e3,
    "M": 1e6,
    "mn": 1e6,
    "million": 1e6,
    "B": 1e9,
    "bn": 1e9,
    "billion": 1e9,
}
_UNIT = re.compile(r"[%°★]\w?|[^\W\d_]{2,}(?:[ /][^\W\d_]+)?|(?:/ ?|out of )\d+").fullmatch
_SAME_UNITS = {"usd": "$", "us$": "$", "eur": "€", "euro": "€", "gbp": "£", "percent": "%"}
# The units that can be converted into each other, with their sizes. The first name of each is the one that is shown.
_SECONDS = {"ms": 1e-3, "s sec second": 1, "min m minute": 60, "h hr hour": 3600, "day d": 86_400, "week wk w": 604_800}
_MEASURES = [_SECONDS, {"mm": 1e-3, "cm": 1e-2, "m": 1, "km": 1e3}, {"mg": 1e-3, "g": 1, "kg": 1e3}]
_SIZES = [{name: size for names, size in own.items() for name in names.split()} for own in _MEASURES]
_PART_OF_DURATION = r"(\d+) ?(d|h|m|s)[a-z]*,? ?"
_DURATION, _CLOCK = (
    re.compile(f"(?:{_PART_OF_DURATION}){{2,4}}").fullmatch,
    re.compile(r"\d+(?::[0-5]\d){1,2}").fullmatch,
)
_CLOCK_UNIT = "seconds, or minutes if 1:30 is an hour and a half"


@dataclass(frozen=True)
class Amount:
    """A cell that is taken apart. The meaning of the marks in `digits` depends on the rest of the column."""

    digits: str
    multiple: float = 1
    unit: str = ""


def _amount(cell: str, m_is_million: bool) -> Amount | None:
    if _CLOCK(cell):
        seconds = sum(int(part) * 60**at for at, part in enumerate(cell.split(":")[::-1]))
        return Amount(str(seconds), unit=_CLOCK_UNIT)
    if _DURATION(cell):
        parts = re.findall(_PART_OF_DURATION, cell)
        return Amount("1", sum(int(count) * _SIZES[0][unit] for count, unit in parts) / 60, "min")
    if not (found := _AMOUNT(_IN_BRACKETS.sub(r"-\1", cell.lstrip("'")).replace("−", "-"))):
        return None
    sign, currency, digits, rest = found.groups("")
    first, _, after = rest.strip().partition(" ")
    multiple = 1e6 if first == "m" and m_is_million else _MULTIPLES.get(first)
    unit = " ".join(filter(None, (currency, after if multiple else rest.strip()))).removesuffix(".")
    if unit and not (re.fullmatch(_CURRENCY, unit) or _UNIT(unit) or any(unit in sizes for sizes in _SIZES)):
        return None
    unit = unit.casefold().replace("out of ", "/").replace("/ ", "/")
    unit = unit.removesuffix("s") if len(unit) > 2 else unit
    return Amount(sign + digits, multiple or 1, _SAME_UNITS.get(unit, unit))


def _values(amounts: list[Amount | None], point: str, separator: str) -> np.ndarray:
    """Read amounts that have this decimal point. The separator, a space or an apostrophe may mark thousands."""
    whole = rf"[1-9]\d{{0,2}}(?:[{separator} '’]\d{{3}})+|[1-9]\d?(?:[{separator}]\d\d)+[{separator}]\d{{3}}|\d+"
    is_number = re.compile(rf"[-+]?(?:(?:{whole})(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][-+]?\d+)?").fullmatch
    plain = str.maketrans(point, ".", f"{separator} '’")
    values = np.array(
        [float(a.digits.translate(plain)) * a.multiple if a and is_number(a.digits) else np.nan for a in amounts]
    )
    return np.where(np.abs(values) < 1e100, values, np.nan)


class Numbers:
    """A column's distinct `spellings` as numbers. `counts` says how many rows have each."""

    def __init__(self, name: str, spellings: list[str], counts: np.ndarray) -> None:
        self._name, self._spellings, self._counts = name, spellings, counts
        m_is_million = any(re.search(rf"\d ?[kK]$|{_CURRENCY}", text) for text in spellings)
        self._amounts = [_amount(text, m_is_million) for text in spellings]
        self._by_point, self._by_comma = _values(self._amounts, ".", ","), _values(self._amounts, ",", ".")
        self.is_number = ~(np.isnan(self._by_point) & np.isnan(self._by_comma))
        self._rows_by_unit, self._examples = Counter[str](), dict[str, str]()
        for at in np.flatnonzero(self.is_number & (self._by_point != 0)):  # zero is the same in any unit
            unit = (self._amounts[at] or Amount("")).unit
            self._rows_by_unit[unit] += counts[at]
            self._examples.setdefault(unit, spellings[at])

    @property
    def are_names(self) -> bool:
        """Whether the cells only start with numbers, as 1st, 2nd and 3rd do: they have several unknown units."""
        units = set(self._rows_by_unit) - {""}
        is_known = any(not unit.isalpha() or re.fullmatch(_CURRENCY, unit.upper()) for unit in units)
        return len(units) > 1 and not is_known and not any(units & set(sizes) for sizes in _SIZES)

    def _with_decimal(self, decimal: str | None) -> np.ndarray:
        """Return the values. The cells that can be read in only one way show what the marks mean in the others."""
        by_point, by_comma = self._by_point, self._by_comma
        if decimal:
            return by_point if decimal == "point" else by_comma
        if len(unclear := np.flatnonzero(np.abs(by_point - by_comma) > 0)):
            has_point, has_comma = (np.any(self.is_number & np.isnan(other)) for other in (by_comma, by_point))
            if has_point == has_comma:
                raise FactorizeError(
                    f"The column {self._name!r} has numbers such as {self._spellings[unclear[0]]!r}, where the mark "
                    "may be a decimal point or may stand between thousands. Say which mark comes before decimals: "
                    f"{option('decimal', 'point')} or {option('decimal', 'comma')}."
                )
            return by_point if has_point else by_comma
        return np.where(np.isnan(by_point), by_comma, by_point)

    def read(self, decimal: str | None) -> tuple[np.ndarray, str | None]:
        """Return each spelling's value or NaN, and their unit. Several units are converted to the most common one."""
        values, units = self._with_decimal(decimal), [unit for unit, _ in self._rows_by_unit.most_common()]
        named = [unit for unit in units if unit]
        if len(units) <= 1 or (len(named) == 1 and named != ["%"]):
            return values, next(iter(named), None)
        if not (sizes := next((sizes for sizes in _SIZES if set(units) <= set(sizes)), None)):
            first, second = (self._examples[unit] for unit in (named if named[1:] else units)[:2])
            raise FactorizeError(
                f"The column {self._name!r} has both {first!r} and {second!r}, which may be on two scales. Write all "
                "of its numbers in one unit."
            )
        factors = [sizes.get(amount.unit, 1) / sizes[units[0]] if amount else 1 for amount in self._amounts]
        return values * factors, units[0]
