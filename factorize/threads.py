"""Running blocks of work on a pool of threads, and overlapping one step with the next.

numba's own `parallel=True` changes torch's thread count and aborts after a fork. So our kernels release the GIL and
are called from ordinary threads. Each thread does the matrix multiplications of its own block, with BLAS limited to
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
    """Return `OMP_NUM_THREADS`, which torch and BLAS also obey, or else the number of cores this process may use."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdigit() and int(asked) > 0:
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _on_temporary_thread(change: Callable[[], Result]) -> Result:
    """Run `change` on a temporary thread.

    Once a thread has set OpenBLAS's limit, threadpoolctl silently ignores all other threads for as long as it lives.
    """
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
    limit = _on_temporary_thread(lambda: _blas().limit(limits=1))
    try:
        yield
    finally:
        _on_temporary_thread(limit.restore_original_limits)


serial_blas = SharedSetting(_one_blas_thread).held


def prefetched(items: Iterator[Result]) -> Iterator[Result]:
    """Yield the items, and compute each one on another thread while the caller works on the one before."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(list, islice(items, 1))
        while found := coming.result():
            coming = pool.submit(list, islice(items, 1))
            yield found[0]


def consume_in_background(work: Callable[..., object], items: Iterator[tuple]) -> None:
    """Call `work(*item)` for each item on another thread, while this one makes the next item."""
    with ThreadPoolExecutor(1) as pool:
        done: Future = pool.submit(lambda: None)
        for item in items:
            done.result()
            done = pool.submit(work, *item)
        done.result()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Return the thread pool of a process. A forked process inherits no threads, so it gets its own pool.

    The threads are kept, because a learning step would spend a tenth of its time on starting new ones.
    """
    return ThreadPoolExecutor(_MOST_THREADS, "factorize")


def map_blocks(work: Callable[[slice], Result], length: int, block: int, threads: int | None) -> list[Result]:
    """Call `work` in parallel on slices of `range(length)` of size `block`, and return the results in order.

    The calling thread is one of the workers.
    """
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
        helping = [_pool(os.getpid()).submit(take_blocks) for _ in range(others)]
        try:
            take_blocks()
        finally:
            wait(begun := [future for future in helping if not future.cancel()])
    for future in begun:
        future.result()
    return [results[start] for start in sorted(results)]
