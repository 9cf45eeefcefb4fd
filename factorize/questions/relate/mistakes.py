"""A classifier's errors as the target of `relate`."""

from dataclasses import replace

import numpy as np

from factorize.corpus.columns import Column
from factorize.errors import FactorizeError
from factorize.model.text_coder import TextCoder
from factorize.progress import Report
from factorize.questions.relate.outcome import FEWEST_IN_CLASS, ColumnRoles
from factorize.tables.classifying import NO_LABEL, Classifying
from factorize.tables.table import Cells, Table


def with_errors(coder: TextCoder, table: Table, roles: ColumnRoles, report: Report) -> tuple[Table, ColumnRoles, str]:
    """Add a column that says whether the model is wrong, and make it the target. Also return a note on the errors.

    The true label becomes a control. Otherwise every factor of a label that is hard for the model would be found.
    """
    classifying = Classifying(coder, table, roles.target)
    labels, answers, names = classifying.labels, classifying.answers(report), classifying.predictor.labels
    is_wrong, count = (answers != labels) & (labels != NO_LABEL), np.count_nonzero(labels != NO_LABEL)
    if is_wrong.sum() < FEWEST_IN_CLASS:
        raise FactorizeError(f"The model is wrong on {is_wrong.sum()} of {count:,} rows, which is too few to explain.")
    kinds, counts = np.unique(np.column_stack([labels, answers])[is_wrong], axis=0, return_counts=True)
    label, answer = kinds[counts.argmax()]
    note = (
        f"The model is wrong on {is_wrong.sum():,} of {count:,} rows. Most often, {counts.max():,} times, it answers "
        f"{names[answer]!r} where the label is {names[label]!r}."
    )
    wrong = Column("the model's error", roles.target.flag)
    truth = Cells(roles.target, [*(f"label {number}" for number in range(len(names))), ""], labels % (len(names) + 1))
    columns = {wrong: Cells(wrong, ["no", "yes", ""], np.where(labels == NO_LABEL, 2, is_wrong)), roles.target: truth}
    roles = replace(roles, target=wrong, controls=[roles.target, *roles.controls])
    return replace(table, columns=table.columns | columns), roles, note
