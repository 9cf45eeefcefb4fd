"""Two passes of a small model at once on a CPU, each with half of the threads.

One pass makes all threads meet after each of its thousands of small steps, and two passes wait less. A module may keep
state during a pass, so the second has modules of its own. Only the weights are shared.
"""

import copy
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor, as_completed
from queue import SimpleQueue
from typing import TypeVar

import torch

from factorize.model.blocks import Backbone

Result = TypeVar("Result")

_MOST_PARAMETERS = 400_000_000  # a larger model's steps are long, and Ctrl-C has to wait for a whole batch


def can_run_side_by_side(backbone: Backbone) -> bool:
    """The threads must halve evenly, so that a batch's states do not depend on which pass takes it."""
    is_small = sum(weight.numel() for weight in backbone.module.parameters()) <= _MOST_PARAMETERS
    return is_small and backbone.device.type == "cpu" and torch.get_num_threads() % 2 == 0


def _take_threads(count: int) -> None:
    torch.get_num_threads()  # a thread's first call sets torch's default, which would undo the next line later
    torch.set_num_threads(count)


def side_by_side(
    backbone: Backbone, batches: list[list[int]], work: Callable[[list[int], Backbone], Result]
) -> Generator[Result, None, None]:
    """Yield the results of `work` on each batch, as they come."""
    idle, threads = SimpleQueue[Backbone](), torch.get_num_threads()
    idle.put(backbone)
    idle.put(copy.deepcopy(backbone, {id(weight): weight for weight in backbone.module.parameters()}))

    def run(batch: list[int]) -> Result:
        own = idle.get()
        try:
            return work(batch, own)
        finally:
            idle.put(own)

    pool = ThreadPoolExecutor(2, initializer=_take_threads, initargs=(threads // 2,))
    try:
        for finished in as_completed([pool.submit(run, batch) for batch in batches]):
            yield finished.result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # the passes have also changed the default for threads that start later
