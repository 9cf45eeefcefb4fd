"""Blocks of work on a pool of threads.

numba's own `parallel=True` changes torch's thread count and aborts after a fork, so kernels release the GIL
and are called from ordinary threads. Each thread takes the matrix products of its own block, with BLAS held to
one thread, so that a result does not depend on the number of threads.
"""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from itertools import islice
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from factorize.signals import interruptible

Result = TypeVar("Result")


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


def map_blocks(work: Callable[[slice], Result], length: int, block: int, threads: int | None) -> list[Result]:
    """`work` on each `block` of `range(length)`, with the results in order."""
    blocks = [slice(start, min(start + block, length)) for start in range(0, length, block)]
    threads = min(threads or default_threads(), len(blocks))
    with serial_blas(), interruptible():
        if threads <= 1:
            return [work(rows) for rows in blocks]
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(work, blocks))
