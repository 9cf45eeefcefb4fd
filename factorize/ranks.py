"""The processes that share a job under torchrun. In a single process every call here does the obvious nothing.

Rank 0 leads: it holds the lock, writes the manifest and speaks to the user. Every rank must make the same calls
in the same order, also one that has no work left.
"""

import atexit
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from factorize.errors import FactorizeError, first_line

Item = TypeVar("Item")

# A rank may wait for hours while the leader reads a large corpus. One that dies is noticed at once, by its socket.
_PATIENCE = timedelta(days=7)


class PeerError(FactorizeError):
    """Another rank failed, and reports the cause itself."""


def launched_rank() -> tuple[int, int]:
    """This process's rank and the number of ranks, as torchrun sets them."""
    if not {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= set(os.environ):
        return 0, 1
    return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls) -> "Ranks":
        """The launcher's ranks. A process group that the program has started itself is used as it is."""
        ranks = cls(*launched_rank())
        if ranks.size > 1:
            import torch
            from torch import distributed

            if not distributed.is_initialized():
                if torch.cuda.is_available():
                    torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
                distributed.init_process_group(
                    "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo", timeout=_PATIENCE
                )
                atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())
        return ranks

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def portion(self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.rank :: self.size]

    def lead(self, work: Callable[[], Item]) -> Item:
        """Run `work` on the leader, while the others wait for its result."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [False, None]
        try:
            if self.leads:
                outcome = [True, work()]
        finally:
            with self._talking() as distributed:
                distributed.broadcast_object_list(outcome, src=0)
        if not outcome[0]:
            raise PeerError("Rank 0 stopped; its output has the cause.")
        return outcome[1]

    def gather(self, item: Item) -> list[Item]:
        """Every rank's item, in order of rank, on the leader. The others get an empty list."""
        if self.size == 1:
            return [item]
        items: list[Any] = [None] * self.size if self.leads else []
        with self._talking() as distributed:
            distributed.gather_object(item, items or None, dst=0)
        return items

    def add_up(self, *arrays: Any) -> None:
        """Replace each NumPy array or tensor with its sum over the ranks."""
        if self.size > 1:
            import torch

            with self._talking() as distributed:
                for array in arrays:
                    distributed.all_reduce(torch.as_tensor(array))

    @contextmanager
    def _talking(self) -> Iterator[Any]:
        from torch import distributed

        try:
            yield distributed
        except RuntimeError as error:
            raise PeerError(f"Another rank stopped; its output has the cause. ({first_line(error)[-120:]})") from None


ALONE = Ranks()
