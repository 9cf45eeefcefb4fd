"""The rows that `relate` can use, with their outcome, controls and groups, each read as yes/no, classes or numbers."""

import re
from dataclasses import dataclass, field, replace

import numpy as np

from factorize.corpus.columns import Column
from factorize.errors import FactorizeError, option
from factorize.questions.relate.result import CLASSES, NUMBER, YES_NO
from factorize.questions.relate.table import FILE, Cells, Table, plain_spelling

# How programs write a missing value. "none" or "unknown" may name a class, so the second set counts only among numbers.
_GAPS = {"", "na", "n/a", "nan", "nat", "null", "#n/a", "<na>"}
_OTHER_GAPS = {"none", "-", "--", "?", ".", "unknown", "missing"}
_YES, _NO = {"yes", "y", "true", "t"}, {"no", "n", "false", "f"}
_POSITIVE = {"positive", "pos", "good", "pass", "correct", "success"}
_LEAST_NUMBERS = 0.9  # a column is read as numbers if this share of its filled cells are numbers
_UNIT = re.compile(r"^([-+]?) ?[$€£¥] ?| ?[$€£¥%]$")
_IN_BRACKETS = re.compile(r"^\((.+)\)$")  # a negative amount, in accounts
_NAME_OF_CODES = re.compile(r"(?i)(?:.*[ _.-])?(?:label|class|category|topic|intent|cluster|type|id|code)s?").fullmatch
_NAME_OF_ID = re.compile(r"(?i:(?:.*[ _.-])?(?:id|idx|index|key|uuid))|.*[a-z]I[dD]").fullmatch
FEWEST_TEXTS = 40
FEWEST_IN_CLASS = 10  # distinct texts: five for choosing, and five for testing
_MOST_CLASSES, _MOST_CONTROL_CLASSES = 1000, 200
_FAR = 10  # a value is far if it is this many times the 10% to 90% range away from the median
_MOSTLY_NUMBERS = 0.5  # if more of the classes look like numbers, a note says how to read them as numbers


@dataclass(frozen=True)
class Variable:
    """A column's `values` (rows,): numbers or indices into `classes`, and NaN if missing. "Yes" is class 1."""

    name: str
    kind: str
    values: np.ndarray
    classes: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # the spellings that were read as missing, except the empty one


def _numbers_with(spellings: list[str], point: str, separator: str) -> np.ndarray:
    """Read numbers that have this decimal point, and this separator or a space between thousands."""
    whole = rf"[1-9]\d{{0,2}}(?:[{separator} ]\d{{3}})+|\d+"
    is_number = re.compile(rf"[-+]?(?:(?:{whole})(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][-+]?\d+)?").fullmatch

    def read(spelling: str) -> float:
        text = _UNIT.sub(r"\1", _IN_BRACKETS.sub(r"-\1", spelling.lstrip("'")).replace("−", "-"))
        return float(text.replace(separator, "").replace(" ", "").replace(point, ".")) if is_number(text) else np.nan

    numbers = np.fromiter(map(read, spellings), float, len(spellings))
    return np.where(np.abs(numbers) < 1e100, numbers, np.nan)


def _numbers(cells: Cells, counts: np.ndarray) -> np.ndarray:
    """Return each spelling as a number or NaN, with the decimal point that fits the most rows."""
    by_point, by_comma = _numbers_with(cells.spellings, ".", ","), _numbers_with(cells.spellings, ",", ".")
    points, commas = (counts[~np.isnan(numbers)].sum() for numbers in (by_point, by_comma))
    unclear = [cells.spellings[at] for at in np.flatnonzero(np.abs(by_point - by_comma) > 0)]
    # Programs write decimals such as 1.508 with a point. But in a column that also has 248, it may mean 1508.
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


def _classes(cells: Cells, values: np.ndarray, classes: list[str]) -> Variable:
    kind = YES_NO if len(classes) == 2 else CLASSES
    return Variable(cells.column.name, kind, values[cells.rows], classes, _gap_spellings(cells, values))


def _as_classes(cells: Cells, names: list[str | None]) -> Variable:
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
    return _classes(cells, values, [f"{number:.15g}" for number in distinct])


def read_names(cells: Cells) -> Variable:
    """Read a column as classes, whatever its cells look like."""
    return _as_classes(cells, [None if text.casefold() in _GAPS else text for text in cells.spellings])


def read_variable(cells: Cells, kind: str | None = None) -> Variable:
    """Read a column as `kind`, or else as what its cells and its name suggest."""
    name, keys = cells.column.name, [text.casefold() for text in cells.spellings]
    counts = np.bincount(cells.rows, minlength=len(cells.spellings))
    is_filled = np.array([key not in _GAPS and key not in _OTHER_GAPS for key in keys])
    filled = {key for key, is_own in zip(keys, is_filled, strict=True) if is_own}
    if filled & (_YES | _NO) and filled <= _YES | _NO | {"0", "1"} and kind != NUMBER:
        firsts = [next((t for t in cells.spellings if t.casefold() in words), None) for words in (_NO, _YES)]
        no, yes = firsts[0] or "no", firsts[1] or "yes"
        return _as_classes(cells, [yes if k in {*_YES, "1"} else no if k in {*_NO, "0"} else None for k in keys])
    numbers = _numbers(cells, counts)
    share = counts[~np.isnan(numbers)].sum() / max(counts[is_filled].sum(), 1)
    if kind == NUMBER and share < 0.5:
        example = next(iter(_gap_spellings(cells, numbers)), "")
        raise FactorizeError(f"Most cells of the column {name!r} are not numbers, such as {example[:40]!r}.")
    if kind != NUMBER and share < (_LEAST_NUMBERS if kind is None else 1):
        return read_names(cells)
    forms = {text.endswith("%"): text for text, own in zip(cells.spellings, numbers, strict=True) if abs(own) > 0}
    if len(forms) == 2:
        raise FactorizeError(
            f"The column {name!r} has both {forms[True]!r} and {forms[False]!r}, which may be on two "
            "scales. Write all of its numbers with a percent sign, or none."
        )
    distinct = np.unique(numbers[~np.isnan(numbers)])
    are_codes = _NAME_OF_CODES(name.strip()) and (distinct == distinct.round()).all()
    if kind == CLASSES or (kind is None and (len(distinct) <= 2 or are_codes)):
        return _numbers_as_classes(cells, numbers)
    return Variable(name, NUMBER, numbers[cells.rows], gaps=_gap_spellings(cells, numbers))


def is_id(variable: Variable, texts: int) -> bool:
    """Say whether a column only identifies the rows. `texts` is the table's number of distinct texts."""
    present = variable.values[~np.isnan(variable.values)]
    distinct, rows = np.unique(present), min(texts, len(present))
    if variable.kind != NUMBER:
        return len(distinct) > max(10, rows / 2)
    if len(distinct) < max(10, 0.98 * rows) or (distinct != distinct.round()).any():
        return False
    return bool(_NAME_OF_ID(variable.name.strip()) or np.ptp(distinct) < 1.5 * len(distinct))


@dataclass(frozen=True)
class ColumnRoles:
    target: Column
    controls: list[Column]
    group: Column | None
    kind: str | None
    positive: str | None

    @property
    def columns(self) -> list[Column]:
        return [self.target, *self.controls, *([self.group] if self.group else [])]


@dataclass(frozen=True)
class UsableRows:
    """The variables of a table, with a value for every row, and a mask `is_used` (rows,) of the rows that count."""

    target: Variable
    controls: list[Variable]
    group: Variable | None  # a row without a value is in no group
    is_used: np.ndarray
    left_out: dict[str, int]  # how many rows, by the cause
    notes: list[str]


def _some(spellings: list[str]) -> str:
    return ", ".join(repr(text[:30]) for text in spellings[:3]) + ", ..." * (len(spellings) > 3)


def _lacking(variable: Variable) -> str:
    cause = f"no {'number' if variable.kind == NUMBER else 'value'} in {variable.name!r}"
    return cause + f" (taken as none: {_some(variable.gaps)})" * bool(variable.gaps)


def _against_rest(target: Variable, positive: str) -> Variable:
    names = [name.casefold() for name in target.classes]
    if (wanted := plain_spelling(positive).casefold()) not in names:
        raise FactorizeError(f"{target.name!r} has no class {positive!r}. It has: {_some(target.classes)}.")
    place = names.index(wanted)
    other = target.classes[1 - place] if len(names) == 2 else "other"
    values = np.where(np.isnan(target.values), np.nan, target.values == place)
    return replace(target, kind=YES_NO, values=values, classes=[other, target.classes[place]])


def _read_target(table: Table, question: ColumnRoles, notes: list[str]) -> Variable:
    cells, kind = table.columns[question.target], question.kind or (None if question.positive is None else CLASSES)
    as_number = f"If it is a quantity, add {option('kind', 'number')}."
    if question.target == FILE:
        target = Variable("file", YES_NO if len(cells.spellings) == 2 else CLASSES, cells.rows * 1.0, cells.spellings)
    else:
        target = read_variable(cells, kind)
    if np.isnan(target.values).all():
        raise FactorizeError(f"The column {target.name!r} has no values, so there is nothing to explain.")
    if question.kind != NUMBER and is_id(target, len(table.passages)):
        problem = "has a different value in most rows, as an id has"
        cure = "" if target.kind == NUMBER else f" Some are not numbers, such as {target.classes[-1][:30]!r}."
        raise FactorizeError(f"The column {target.name!r} {problem}. {as_number}{cure}")
    if question.positive is not None:
        return _against_rest(target, question.positive)
    if kind is None and target.kind == NUMBER and (target.values[~np.isnan(target.values)] % 1 == 0).all():
        as_classes = f"If its numbers only name classes, add {option('kind', 'classes')}."
        notes.append(f"{target.name!r} is read as a quantity. {as_classes}")
    if kind is None and target.kind == CLASSES and np.mean([n[-1].isdigit() for n in target.classes]) > _MOSTLY_NUMBERS:
        notes.append(f"{target.name!r} is read as {len(target.classes):,} classes. {as_number}")
    return target


def _read_control(table: Table, column: Column) -> Variable:
    """Read a control column. If it has classes, a missing value is one more class."""
    control = read_variable(table.columns[column])
    if control.kind == NUMBER:
        return control
    if is_id(control, len(table.passages)) or len(control.classes) > _MOST_CONTROL_CLASSES:
        raise FactorizeError(
            f"The column {column.name!r} has {len(control.classes):,} classes, which is too many for "
            f"{option('controls')}. To keep the rows that share a value together, give it as {option('group')}."
        )
    return replace(control, values=np.nan_to_num(control.values, nan=len(control.classes)))


def _is_total(values: np.ndarray) -> np.ndarray:
    """Return a mask of a last row that is the sum of the others, as a spreadsheet often has."""
    is_total, others = np.zeros(len(values), bool), values[:-1][~np.isnan(values[:-1])]
    is_total[-1] = np.isclose(values[-1], others.sum(), 1e-3, 0) and abs(values[-1]) > np.abs(others).max(initial=0)
    return is_total


def _far_values(variable: Variable, is_used: np.ndarray) -> list[str]:
    """Return a note if a few values lie far outside the others, since those decide a mean."""
    values = variable.values[is_used]
    low, middle, high = np.quantile(values, [0.1, 0.5, 0.9])
    if variable.kind != NUMBER or low == high or not len(far := values[np.abs(values - middle) > _FAR * (high - low)]):
        return []
    return [
        f"{len(far):,} value(s) of {variable.name!r} lie far outside the others, such as {far[0]:g}, where most are "
        f"from {low:g} to {high:g}. They may decide the result. If they stand for a gap, empty their cells."
    ]


def _small_classes(table: Table, target: Variable, is_used: np.ndarray) -> np.ndarray:
    """Return a mask of the classes that have too few distinct texts."""
    pairs = np.unique(target.values[is_used].astype(np.int64) * len(table.passages) + table.texts[is_used])
    return np.bincount(pairs // len(table.passages), minlength=len(target.classes)) < FEWEST_IN_CLASS


def _with_classes(target: Variable, is_kept: np.ndarray) -> Variable:
    classes = [name for name, is_own in zip(target.classes, is_kept, strict=True) if is_own]
    places = np.append(np.where(is_kept, np.cumsum(is_kept) - 1, np.nan), np.nan)
    values = places[np.nan_to_num(target.values, nan=-1).astype(np.int64)]
    return replace(target, kind=YES_NO if len(classes) == 2 else CLASSES, values=values, classes=classes)


def usable_rows(table: Table, question: ColumnRoles) -> UsableRows:
    """Return the rows that can be used. It refuses what cannot be answered, before any text is encoded."""
    notes, left_out = list[str](), {"no text": table.without_text}
    target, is_used = _read_target(table, question, notes), np.ones(len(table.texts), bool)

    def leave_out(cause: str, mask: np.ndarray) -> None:
        left_out[cause] = int((mask & is_used).sum())
        is_used[mask] = False

    leave_out(_lacking(target), np.isnan(target.values))
    if target.kind == NUMBER:
        leave_out(f"the total of {target.name!r}", _is_total(target.values))
    controls = []
    for column in question.controls:
        control = _read_control(table, column)
        if len(np.unique(control.values[is_used])) == 1:
            notes.append(f"The control {column.name!r} is the same in every row, so it changes nothing.")
        else:
            leave_out(_lacking(control), np.isnan(control.values))
            controls.append(control)

    if (texts := len(np.unique(table.texts[is_used]))) < FEWEST_TEXTS:
        causes = "".join(f" {count:,} row(s) have {cause}." for cause, count in left_out.items() if count)
        raise FactorizeError(
            f"{table.name} has {texts} distinct text(s) that can be used, and {FEWEST_TEXTS} are the least that can be "
            f"split in two and tested.{causes}"
        )
    if len(present := np.unique(target.values[is_used])) == 1:
        value = f"{present[0]:g}" if target.kind == NUMBER else repr(target.classes[int(present[0])][:40])
        raise FactorizeError(f"Every row has {value} as its {target.name}, so there is nothing to explain.")
    if target.kind != NUMBER:
        is_small = _small_classes(table, target, is_used)
        names = _some([target.classes[place] for place in np.flatnonzero(is_small)])
        if (~is_small).sum() < 2:
            raise FactorizeError(
                f"{target.name!r} needs two classes with {FEWEST_IN_CLASS} or more distinct texts each. These have "
                f"fewer: {names}."
            )
        if (~is_small).sum() > _MOST_CLASSES:
            raise FactorizeError(
                f"{target.name!r} has over {_MOST_CLASSES:,} classes. Choose one with {option('positive')}."
            )
        target = _with_classes(target, ~is_small)
        leave_out(f"a class of under {FEWEST_IN_CLASS} distinct texts ({names})", np.isnan(target.values))
    notes += [note for variable in (target, *controls) for note in _far_values(variable, is_used)]
    group = read_names(table.columns[question.group]) if question.group else None
    return UsableRows(target, controls, group, is_used, {k: count for k, count in left_out.items() if count}, notes)
