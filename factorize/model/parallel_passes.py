"""Several forward passes of a small model in parallel on a CPU, each with its share of the threads.

A single pass synchronises all threads after each of its thousands of small operations, and two passes wait less.
Where NumPy multiplies faster than torch, each thread runs a pass of its own. A module may keep state during a pass,
so each pass has its own copy of the modules. Only the weights are shared.
"""

import copy
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager
from contextvars import copy_context
from queue import SimpleQueue
from typing import TypeVar

import torch

from factorize.model.blocks import Backbone
from factorize.model.products import NumpyProducts, is_mkl_on_amd
from factorize.threads import serial_blas

Result = TypeVar("Result")

_MOST_PARAMETERS = 400_000_000  # a larger model's operations are long, and Ctrl-C would wait for a whole batch
_MOST_PASSES = 16  # a shard has too few batches for more
_SMALLEST_WIDTH = 256  # for a narrower model, calling NumPy costs more than it saves


def _set_threads(count: int) -> None:
    torch.get_num_threads()  # a thread's first call sets torch's default, which would undo the next line later
    torch.set_num_threads(count)


class ParallelPasses:
    """Runs passes of one model in parallel. A copy of the model must behave exactly as the original does."""

    def __init__(self, backbone: Backbone, width: int) -> None:
        self._backbones = [backbone]
        self._suits_numpy = backbone.tower.dtype == torch.float32 and width >= _SMALLEST_WIDTH

    def _uses_numpy(self) -> bool:
        return self._suits_numpy and torch.get_num_threads() <= _MOST_PASSES and is_mkl_on_amd("AVX2")

    def passes(self) -> int:
        """Return how many passes `run` makes in parallel, or 0 if this model should run one pass at a time.

        The threads must divide evenly, so that a batch's states do not depend on which pass takes it.
        """
        backbone, threads = self._backbones[0], torch.get_num_threads()
        if backbone.device.type != "cpu" or sum(map(torch.numel, backbone.module.parameters())) > _MOST_PARAMETERS:
            return 0
        return threads if self._uses_numpy() else 0 if threads % 2 else 2

    def _copies(self, count: int) -> list[Backbone]:
        """Return `count` backbones: the model's own, and copies of it, which are kept for the next call."""
        first = self._backbones[0]
        with first.hooked({}, ()):  # so that no other thread's hooks are copied
            while len(self._backbones) < count:
                shared = {id(weight): weight for weight in first.module.parameters()}
                self._backbones.append(copy.deepcopy(first, shared))
        return self._backbones[:count]

    def run(
        self, batches: list[list[int]], work: Callable[[list[int], Backbone, AbstractContextManager | None], Result]
    ) -> Generator[Result, None, None]:
        """Yield `work(batch, backbone, context for matrix multiplication)` for each batch, as each one finishes."""
        idle, threads = SimpleQueue[Backbone](), torch.get_num_threads()
        passes, uses_numpy = self.passes(), self._uses_numpy()
        for backbone in self._copies(passes):
            idle.put(backbone)

        def run_batch(batch: list[int]) -> Result:
            own = idle.get()
            try:
                return work(batch, own, NumpyProducts() if uses_numpy else None)
            finally:
                idle.put(own)

        pool = ThreadPoolExecutor(passes, initializer=_set_threads, initargs=(threads // passes,))
        try:
            with serial_blas():
                # With the caller's context, an error message knows whether to name a flag or an argument.
                for finished in as_completed([pool.submit(copy_context().run, run_batch, batch) for batch in batches]):
                    yield finished.result()
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(threads)  # the passes have also changed the default for threads that start later
