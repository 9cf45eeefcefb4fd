"""The kinds of a column."""

import numpy as np

YES_NO, CLASSES, NUMBER = "yes/no", "classes", "number"
DATE = "date"  # the unit of a column of dates, whose values are days since 1970


def number_text(value: float, unit: str | None) -> str:
    """Return a value of a column of numbers as its reader would write it."""
    return str(np.datetime64(int(value // 1), "D")) if unit == DATE else f"{value:.6g}"
