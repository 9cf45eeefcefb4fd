"""The rows that a question can use, with their outcome, their controls and their groups."""

from dataclasses import dataclass, replace

import numpy as np

from factorize.corpus.columns import Column
from factorize.errors import FactorizeError
from factorize.questions.relate.result import CLASSES, NUMBER, YES_NO
from factorize.questions.relate.table import FILE, Table, plain_spelling
from factorize.questions.relate.variables import Variable, is_id, read_names, read_variable

FEWEST_TEXTS = 40
FEWEST_IN_CLASS = 10  # distinct texts: five to choose by, and five to estimate on
_MOST_CLASSES, _MOST_CONTROL_CLASSES = 1000, 200
_FAR = 10  # from the median, in ranges of the middle four fifths
_MOSTLY_NUMBERS = 0.5  # the share of classes that are numbers, from which a note says how to read them as such


@dataclass(frozen=True)
class Question:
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
    """The variables have values for all rows of the table, and `is_used` (rows,) tells which of them count."""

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


def _read_target(table: Table, question: Question, notes: list[str]) -> Variable:
    cells, kind = table.columns[question.target], question.kind or (None if question.positive is None else CLASSES)
    if question.target == FILE:
        target = Variable("file", YES_NO if len(cells.spellings) == 2 else CLASSES, cells.rows * 1.0, cells.spellings)
    else:
        target = read_variable(cells, kind)
    if np.isnan(target.values).all():
        raise FactorizeError(f"The column {target.name!r} has no values, so there is nothing to explain.")
    if question.kind != NUMBER and is_id(target, len(table.passages)):
        problem = "has a different value in most rows, as an id has"
        cure = "" if target.kind == NUMBER else f" Some are not numbers, such as {target.classes[-1][:30]!r}."
        raise FactorizeError(f"The column {target.name!r} {problem}. If it is a quantity, add --kind number.{cure}")
    if question.positive is not None:
        return _against_rest(target, question.positive)
    if kind is None and target.kind == NUMBER and (target.values[~np.isnan(target.values)] % 1 == 0).all():
        notes.append(f"{target.name!r} is read as a quantity. If its numbers only name classes, add --kind classes.")
    if kind is None and target.kind == CLASSES and np.mean([n[-1].isdigit() for n in target.classes]) > _MOSTLY_NUMBERS:
        notes.append(
            f"{target.name!r} is read as {len(target.classes):,} classes. If it is a quantity, add --kind number."
        )
    return target


def _read_control(table: Table, column: Column) -> Variable:
    """Among classes, a gap is one more class."""
    control = read_variable(table.columns[column])
    if control.kind == NUMBER:
        return control
    if is_id(control, len(table.passages)) or len(control.classes) > _MOST_CONTROL_CLASSES:
        raise FactorizeError(
            f"The column {column.name!r} has {len(control.classes):,} classes, which is too many for --control. To "
            "keep the rows that share a value together, give it as --group."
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


def usable_rows(table: Table, question: Question) -> UsableRows:
    """Refuse a question that cannot be answered, before any text is coded."""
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
            raise FactorizeError(f"{target.name!r} has over {_MOST_CLASSES:,} classes. Choose one with --positive.")
        target = _with_classes(target, ~is_small)
        leave_out(f"a class of under {FEWEST_IN_CLASS} distinct texts ({names})", np.isnan(target.values))
    notes += [note for variable in (target, *controls) for note in _far_values(variable, is_used)]
    group = read_names(table.columns[question.group]) if question.group else None
    return UsableRows(target, controls, group, is_used, {k: count for k, count in left_out.items() if count}, notes)
