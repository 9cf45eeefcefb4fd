"""Handling of Ctrl-C, SIGTERM and SIGHUP, for the places where Python's default handling would do harm."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_STOPS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _Stopped(BaseException):
    """A signal has asked the process to end."""


@contextmanager
def _handling(numbers: list[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Install `handler` for some signals inside the block. Only the main thread runs handlers, so others do nothing."""
    with ExitStack() as undo:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            if (before := signal.getsignal(number)) not in (None, signal.SIG_IGN):
                undo.callback(signal.signal, number, before)
                signal.signal(number, handler)
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Delay Ctrl-C, SIGTERM and SIGHUP until the block has ended."""
    held: list[int] = []
    try:
        with _handling([signal.SIGINT, *_STOPS], lambda number, _: held.append(number)):
            yield
    finally:
        if held:
            signal.raise_signal(held[0])


@contextmanager
def cleanup_on_stop() -> Iterator[None]:
    """Run the block's `finally` clauses before SIGTERM or SIGHUP ends the process."""
    received: list[int] = []

    def stop(number: int, _: Any) -> None:
        received.append(number)
        if len(received) == 1:
            raise _Stopped

    try:
        with _handling([number for number in _STOPS if signal.getsignal(number) == signal.SIG_DFL], stop):
            yield
    finally:
        if received:
            os.kill(os.getpid(), received[0])


@contextmanager
def interruptible() -> Iterator[None]:
    """Unwrap a KeyboardInterrupt, which becomes a SystemError if it arrives while a numba kernel returns."""
    try:
        yield
    except SystemError as error:
        cause: BaseException | None = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__ or cause.__context__
        if isinstance(cause, KeyboardInterrupt | _Stopped):
            raise cause from None
        raise
