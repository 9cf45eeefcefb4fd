"""Several passes of a small model at once on a CPU, each with its share of the threads.

One pass makes all threads meet after each of its thousands of small steps, and two passes wait less. Where a
processor has quicker products for one thread, each thread has a pass of its own. A module may keep state during a
pass, so each pass has modules of its own. Only the weights are shared.
"""

import copy
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager
from functools import cached_property
from queue import SimpleQueue
from typing import TypeVar

import torch

from factorize.model.blocks import Backbone
from factorize.model.products import SMALLEST_SIDE, one_thread_products
from factorize.model.self_check import Trials
from factorize.threads import serial_blas

Result = TypeVar("Result")

_MOST_PARAMETERS = 400_000_000  # a larger model's steps are long, and Ctrl-C has to wait for a whole batch
_MOST_PASSES = 16  # a shard has too few batches for more


def _take_threads(count: int) -> None:
    torch.get_num_threads()  # a thread's first call sets torch's default, which would undo the next line later
    torch.set_num_threads(count)


class SideBySide:
    """The passes of one model. It must be plain, so that a copy of it does just the same."""

    def __init__(self, trials: Trials, width: int) -> None:
        self._trials, self._width, self._backbones = trials, width, [trials.backbone]

    @cached_property
    def _suited_products(self) -> Callable[[], AbstractContextManager] | None:
        is_possible = self._trials.backbone.tower.dtype == torch.float32 and self._width >= SMALLEST_SIDE
        products = one_thread_products() if is_possible else None
        with serial_blas():
            return products if products and self._trials.agrees_under(products()) else None

    def _own_products(self) -> Callable[[], AbstractContextManager] | None:
        return self._suited_products if torch.get_num_threads() <= _MOST_PASSES else None

    def passes(self) -> int:
        """Return how many passes `run` makes at once, or 0 if this model should have its passes one by one.

        The threads must divide evenly, so that a batch's states do not depend on which pass takes it.
        """
        backbone, threads = self._trials.backbone, torch.get_num_threads()
        if backbone.device.type != "cpu" or sum(map(torch.numel, backbone.module.parameters())) > _MOST_PARAMETERS:
            return 0
        return threads if self._own_products() else 0 if threads % 2 else 2

    def _copies(self, count: int) -> list[Backbone]:
        """Return the model's backbone, and as many copies as make up `count`. They are kept for the next call."""
        first = self._backbones[0]
        with first.hooked({}, ()):  # so that no other thread's hooks are copied
            while len(self._backbones) < count:
                shared = {id(weight): weight for weight in first.module.parameters()}
                self._backbones.append(copy.deepcopy(first, shared))
        return self._backbones[:count]

    def run(
        self, batches: list[list[int]], work: Callable[[list[int], Backbone, AbstractContextManager | None], Result]
    ) -> Generator[Result, None, None]:
        """Yield the results of `work` on each batch, as they come. It also gets a backbone, and its products."""
        idle, threads = SimpleQueue[Backbone](), torch.get_num_threads()
        passes, products = self.passes(), self._own_products()
        for backbone in self._copies(passes):
            idle.put(backbone)

        def run_batch(batch: list[int]) -> Result:
            own = idle.get()
            try:
                return work(batch, own, products() if products else None)
            finally:
                idle.put(own)

        pool = ThreadPoolExecutor(passes, initializer=_take_threads, initargs=(threads // passes,))
        try:
            with serial_blas():
                for finished in as_completed([pool.submit(run_batch, batch) for batch in batches]):
                    yield finished.result()
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(threads)  # the passes have also changed the default for threads that start later
