"""The errors and warnings that users see, and how their messages name an argument."""

import shlex
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)
# While a command runs, this holds those of its flags that are not spelled like their arguments. In Python it is None.
_flags: ContextVar[Mapping[str, str] | None] = ContextVar("flags", default=None)


class FactorizeError(ValueError):
    """A mistake that the user can correct. The message gives the cause and the remedy.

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
    """Collect the warnings of this thread in a list. `warnings.catch_warnings` would catch those of all threads."""
    collected: list[str] = []
    before = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(before)


def first_line(error: BaseException) -> str:
    """Return the first line of a library's error, to quote in a message of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


@contextmanager
def naming_flags(flags: Mapping[str, str] | None) -> Iterator[None]:
    """Make messages name flags. `flags` has the irregular ones, such as `--layer` for `layers`. None undoes this."""
    before = _flags.set(flags)
    try:
        yield
    finally:
        _flags.reset(before)


def flag(name: str) -> str:
    """Return the regular flag of an argument, such as `--max-tokens` for `max_tokens`."""
    return "--" + name.replace("_", "-")


def _spelled(name: str, value: object, flags: Mapping[str, str] | None) -> str:
    if flags is None:
        return f"`{name}`" if value is None else f"`{name}={value!r}`".replace("'", '"')
    if value is False:
        return flags.get(f"no_{name}", flags.get(name, flag(f"no_{name}")))
    if isinstance(value, list):
        return " ".join(_spelled(name, item, flags) for item in value)
    return flags.get(name, flag(name)) + ("" if value is None or value is True else f" {shlex.quote(str(value))}")


def option(name: str, value: object = None) -> str:
    """Name an argument of the current call in a message, as its user would type it.

    `option("kind", "number")` is `--kind number` in the terminal, and `kind="number"` in Python and over HTTP.
    """
    return _spelled(name, value, _flags.get())


def setting(name: str, value: object = None) -> str:
    """Name a setting of a run in a message, as `option` does. The current command need not take that setting."""
    return _spelled(name, value, None if _flags.get() is None else {})


def wrong_value(name: str, allowed: str, value: object) -> FactorizeError:
    """Return the error for a value that is not allowed, such as "n must be at least 1; got 0"."""
    return FactorizeError(f"{option(name).strip('`')} must be {allowed}; got {value!r:.60}.")


def already_exists(path: object) -> FactorizeError:
    return FactorizeError(f"{path} exists. Give another {option('out')}, or add {option('overwrite', True)}.")
