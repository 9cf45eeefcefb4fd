"""The errors and warnings that users see."""

import warnings


class FactorizeError(ValueError):
    """Something the user can mend. The message gives the cause and the cure."""


class FactorizeWarning(UserWarning):
    """The work went on, but its result deserves a second look."""


def warn(message: str) -> None:
    warnings.warn(message, FactorizeWarning, stacklevel=3)


def first_line(error: BaseException) -> str:
    """The headline of a library's error, for quoting in one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
