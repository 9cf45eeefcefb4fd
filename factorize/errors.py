"""The errors and warnings that users see."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


class FactorizeError(ValueError):
    """A mistake that the user can mend. The message gives the cause and the remedy.

    Examples
    --------
    >>> with contextlib.suppress(factorize.FactorizeError):
    ...     factorize.open_run("no-such-folder")
    """


class ModelError(FactorizeError):
    """A run's model cannot be loaded, so no question that needs it has an answer."""


class RunChangedError(FactorizeError):
    """The folder of an open run holds another run now, or none."""


class FactorizeWarning(UserWarning):
    """The work went on, but its result deserves a second look.

    Examples
    --------
    >>> warnings.simplefilter("error", factorize.FactorizeWarning)
    """


def warn(message: str) -> None:
    if (collected := _collected.get()) is None:
        warnings.warn(message, FactorizeWarning, stacklevel=3)
    elif message not in collected:
        collected.append(message)


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Those of this thread alone, which `warnings.catch_warnings` cannot promise."""
    collected: list[str] = []
    before = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(before)


def first_line(error: BaseException) -> str:
    """The headline of a library's error, for quoting in one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
