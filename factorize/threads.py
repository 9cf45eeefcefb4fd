"""Blocks of work on a pool of threads.

numba's own `parallel=True` changes torch's thread count and aborts after a fork, so kernels release the GIL
and are called from ordinary threads. Each thread takes the matrix products of its own block, with BLAS held to
one thread, so that a result does not depend on the number of threads.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from itertools import islice
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from factorize.signals import interruptible

Result = TypeVar("Result")

_MOST_THREADS = 1024


def default_threads() -> int:
    """`OMP_NUM_THREADS`, which torch and BLAS obey too, or else the cores that this process may use."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdigit() and int(asked) > 0:
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _on_a_passing_thread(change: Callable[[], Result]) -> Result:
    """threadpoolctl lets only one thread set OpenBLAS's limit while it lives, and silently ignores the others."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(change).result()


class SharedSetting:
    """A change to a setting of the whole process. The first holder makes it, and the last one to leave undoes it."""

    def __init__(self, change: Callable[[], AbstractContextManager]) -> None:
        self._change, self._lock, self._holders, self._undo = change, threading.Lock(), 0, ExitStack()

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if self._holders == 0:
                self._undo.enter_context(self._change())
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if self._holders == 0:
                    self._undo.close()


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    limit = _on_a_passing_thread(lambda: _blas().limit(limits=1))
    try:
        yield
    finally:
        _on_a_passing_thread(limit.restore_original_limits)


serial_blas = SharedSetting(_one_blas_thread).held


def one_ahead(items: Iterator[Result]) -> Iterator[Result]:
    """The same items, each made on another thread while the caller works on the one before."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(list, islice(items, 1))
        while found := coming.result():
            coming = pool.submit(list, islice(items, 1))
            yield found[0]


def one_behind(work: Callable[..., object], items: Iterator[tuple]) -> None:
    """Call `work(*item)` for each item on another thread, while this one makes the next item."""
    with ThreadPoolExecutor(1) as pool:
        done: Future = pool.submit(lambda: None)
        for item in items:
            done.result()
            done = pool.submit(work, *item)
        done.result()


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """Threads start as they are needed, and stay: a step of learning would spend a tenth of its time on new ones.

    A forked process has none of its parent's threads, and so gets a pool of its own.
    """
    return ThreadPoolExecutor(_MOST_THREADS, "factorize")


def map_blocks(work: Callable[[slice], Result], length: int, block: int, threads: int | None) -> list[Result]:
    """`work` on each `block` of `range(length)`, with the results in order. The calling thread takes part."""
    waiting, results = deque(range(0, length, block)), {}

    def take_blocks() -> None:
        try:
            while True:
                try:
                    start = waiting.popleft()
                except IndexError:
                    return
                results[start] = work(slice(start, min(start + block, length)))
        finally:
            waiting.clear()  # after an error, the other threads take no more

    others = min(threads or default_threads(), len(waiting)) - 1
    with serial_blas(), interruptible():
        helping = [_helpers(os.getpid()).submit(take_blocks) for _ in range(others)]
        try:
            take_blocks()
        finally:
            wait(begun := [future for future in helping if not future.cancel()])
    for future in begun:
        future.result()
    return [results[start] for start in sorted(results)]
