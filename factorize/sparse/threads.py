"""Blocks of work on a pool of threads.

numba's own `parallel=True` changes torch's thread count and aborts after a fork, so kernels release the GIL
and are called from ordinary threads. Each thread takes the matrix products of its own block, with BLAS held to
one thread, so that a result does not depend on the number of threads.
"""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import islice
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from factorize.signals import interruptible

Result = TypeVar("Result")

_lock = threading.Lock()
_holders = 0
_limit: Any = None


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


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread. The limit is the whole process's, so the last holder to leave lifts it."""
    global _holders, _limit
    with _lock:
        if _holders == 0:
            _limit = _on_a_passing_thread(lambda: _blas().limit(limits=1))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _on_a_passing_thread(_limit.restore_original_limits)


def one_ahead(items: Iterator[Result]) -> Iterator[Result]:
    """The same items, each made on another thread while the caller works on the one before."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(list, islice(items, 1))
        while found := coming.result():
            coming = pool.submit(list, islice(items, 1))
            yield found[0]


def map_blocks(work: Callable[[slice], Result], length: int, block: int, threads: int | None) -> list[Result]:
    """`work` on each `block` of `range(length)`, with the results in order."""
    blocks = [slice(start, min(start + block, length)) for start in range(0, length, block)]
    threads = min(threads or default_threads(), len(blocks))
    with serial_blas(), interruptible():
        if threads <= 1:
            return [work(rows) for rows in blocks]
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(work, blocks))
