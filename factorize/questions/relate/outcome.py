"""The rows that `relate` can use, with their outcome, controls, groups and times."""

from dataclasses import dataclass, field, replace

import numpy as np

from factorize.corpus.columns import Column
from factorize.errors import FactorizeError, option
from factorize.tables.kinds import CLASSES, NUMBER, YES_NO, number_text
from factorize.tables.table import FILE, Table, plain_spelling
from factorize.tables.variables import CellFormat, Variable, is_id, read_names, read_variable, refuse_codes

FEWEST_TEXTS = 40
FEWEST_IN_CLASS = 10  # distinct texts: five for choosing, and five for testing
_MOST_CLASSES = 1000
_FAR = 10  # a value is far if it is this many times the 10% to 90% range away from the median


@dataclass(frozen=True)
class ColumnRoles:
    target: Column
    controls: list[Column]
    group: Column | None
    kind: str | None
    positive: str | None
    time: Column | None = None
    format: CellFormat = field(default_factory=CellFormat)

    @property
    def columns(self) -> list[Column]:
        return [self.target, *self.controls, *filter(None, (self.group, self.time))]


@dataclass(frozen=True)
class UsableRows:
    """The variables of a table, with a value for every row, and a mask `is_used` (rows,) of the rows that count."""

    target: Variable
    controls: list[Variable]
    group: Variable | None  # a row without a value is in no group
    time: Variable | None
    is_used: np.ndarray
    left_out: dict[str, int]  # how many rows, by the cause
    notes: list[str]


def _some(spellings: list[str]) -> str:
    return ", ".join(repr(text[:30]) for text in spellings[:3]) + ", ..." * (len(spellings) > 3)


def _lacking(variable: Variable) -> str:
    cause = f"no {'number' if variable.kind == NUMBER else 'value'} in {variable.name!r}"
    return cause + f" (taken as none: {_some(variable.gaps)})" * bool(variable.gaps)


def against_rest(target: Variable, positive: str) -> Variable:
    names = [name.casefold() for name in target.classes]
    if (wanted := plain_spelling(positive).casefold()) not in names:
        raise FactorizeError(f"{target.name!r} has no class {positive!r}. It has: {_some(target.classes)}.")
    place = names.index(wanted)
    other = target.classes[1 - place] if len(names) == 2 else "other"
    values = np.where(np.isnan(target.values), np.nan, target.values == place)
    return replace(target, kind=YES_NO, values=values, classes=[other, target.classes[place]])


def _read_target(table: Table, question: ColumnRoles, notes: list[str]) -> Variable:
    cells, kind = table.columns[question.target], question.kind or (None if question.positive is None else CLASSES)
    as_number = f" If it is a quantity, add {option('kind', 'number')}."
    if question.target == FILE:
        target = Variable("file", YES_NO if len(cells.spellings) == 2 else CLASSES, cells.rows * 1.0, cells.spellings)
    else:
        named, has_class_na = plain_spelling(question.positive or ""), question.kind == CLASSES
        target = read_variable(cells, kind, replace(question.format, named=named, has_class_na=has_class_na))
    if np.isnan(target.values).all():
        raise FactorizeError(f"The column {target.name!r} has no values, so there is nothing to explain.")
    if question.kind != NUMBER and is_id(target, len(table.passages)):
        cure = as_number if target.may_be_numbers or target.kind == NUMBER else " Choose another column."
        raise FactorizeError(f"The column {target.name!r} has a different value in most rows, as an id has.{cure}")
    if question.positive is not None:
        return against_rest(target, question.positive)
    if kind is None and target.kind == NUMBER:
        refuse_codes(target, cells)
        if not target.unit and (target.values[~np.isnan(target.values)] % 1 == 0).all():
            as_classes = f"If its numbers only name classes, add {option('kind', 'classes')}."
            notes.append(f"{target.name!r} is read as a quantity. {as_classes}")
    if kind is None and target.kind == CLASSES and target.may_be_numbers:
        notes.append(f"{target.name!r} is read as {len(target.classes):,} classes.{as_number}")
    if kind is None and target.kind != NUMBER and not target.may_be_numbers and "NA" in target.gaps:
        notes.append(f"'NA' in {target.name!r} is read as a gap. If it names a class, add {option('kind', 'classes')}.")
    if kind is None and "NA" in target.classes:
        notes.append(f"'NA' in {target.name!r} is read as a class. If it marks a gap, add {option('missing', 'NA')}.")
    return target


def _read_control(table: Table, column: Column, format: CellFormat) -> Variable:
    """Read a control column. If it has classes, a missing value is one more class."""
    control = read_variable(table.columns[column], None, format)
    if control.kind == NUMBER:
        return control
    if is_id(control, len(table.passages)):
        raise FactorizeError(
            f"The column {column.name!r} has {len(control.classes):,} classes, which is too many for "
            f"{option('controls')}. To keep the rows that share a value together, give it as {option('group')}."
        )
    return replace(control, values=np.nan_to_num(control.values, nan=len(control.classes)))


def _read_group(table: Table, column: Column, format: CellFormat, is_used: np.ndarray, notes: list[str]) -> Variable:
    group = read_names(table.columns[column], format)
    if (empty := int(np.isnan(group.values[is_used]).sum())) == is_used.sum():
        raise FactorizeError(f"The column {group.name!r} has no values, so it cannot be the {option('group')}.")
    if empty:
        notes.append(
            f"{empty:,} row(s) have {_lacking(group)}, so each is a group of its own. If an empty cell means the "
            "value above it, fill it in."
        )
    return group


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
    low, high, first = (number_text(value, variable.unit) for value in (low, high, far[0]))
    return [
        f"{len(far):,} value(s) of {variable.name!r} lie far outside the others, such as {first}, where most are "
        f"from {low} to {high}. They may decide the result. If they stand for a gap, name them with "
        f"{option('missing')}."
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
        control = _read_control(table, column, question.format)
        if len(np.unique(control.values[is_used])) == 1:
            notes.append(f"The control {column.name!r} is the same in every row, so it changes nothing.")
        else:
            leave_out(_lacking(control), np.isnan(control.values))
            controls.append(control)

    time = read_variable(table.columns[question.time], NUMBER, question.format) if question.time else None
    if time:
        leave_out(_lacking(time), np.isnan(time.values))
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
    group = _read_group(table, question.group, question.format, is_used, notes) if question.group else None
    return UsableRows(
        target, controls, group, time, is_used, {k: count for k, count in left_out.items() if count}, notes
    )
