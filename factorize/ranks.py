"""The processes (ranks) that share a job under torchrun. In a single process, the same calls work without torch.

Rank 0 is the leader: it holds the lock, writes the manifest and reports to the user. Every rank must make the same
calls in the same order, even if it has no work left.
"""

import atexit
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from factorize.errors import FactorizeError, first_line

Item = TypeVar("Item")

# A rank may wait for hours while the leader reads a large corpus. A dead rank is noticed sooner, as its socket closes.
_TIMEOUT = timedelta(days=7)


class PeerError(FactorizeError):
    """Another rank failed, and reports the cause itself."""


def launched_rank() -> tuple[int, int]:
    """Return this process's rank and the number of ranks, as torchrun sets them."""
    if not {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= set(os.environ):
        return 0, 1
    return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


_groups: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()  # our groups, for each default group


def _group(tensor: Any = None) -> Any:
    """Return the process group for a tensor's device, or for Python objects. All ranks must call this together.

    We make our own groups. The calling program's group may have only NCCL, which cannot send CPU tensors, and which by
    default ends the job when one rank has waited for ten minutes.
    """
    import torch
    from torch import distributed

    groups = _groups.setdefault(distributed.group.WORLD, {})
    if "cpu" not in groups:
        groups["cpu"] = distributed.new_group(backend="gloo", timeout=_TIMEOUT)
    if tensor is None or not tensor.is_cuda:
        return groups["cpu"]
    if "cuda" not in groups:
        gpus, own = [None] * distributed.get_world_size(), str(torch.cuda.get_device_properties(tensor.device).uuid)
        distributed.all_gather_object(gpus, own, group=groups["cpu"])
        # NCCL refuses two ranks on one GPU. Gloo takes them, and copies through the host.
        is_shared = len(set(gpus)) < len(gpus)
        groups["cuda"] = groups["cpu"] if is_shared else distributed.new_group(backend="nccl", timeout=_TIMEOUT)
    return groups["cuda"]


_failures: list[type] = []  # of this process's jobs


def _leave() -> None:
    """End our process group. After a failure NCCL would wait for ever for ranks that are in a collective call."""
    import torch
    from torch import distributed

    if distributed.is_initialized() and not (_failures and torch.cuda.is_available()):
        distributed.destroy_process_group()


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls) -> "Ranks":
        """Join the ranks that torchrun has launched. If the program has started a process group already, it is kept."""
        ranks = cls(*launched_rank())
        if ranks.size > 1:
            import torch
            from torch import distributed

            # NCCL needs each rank's GPU to be set before its first call. A program may have chosen one already.
            if torch.cuda.is_available() and not (distributed.is_initialized() and torch.cuda.current_device()):
                torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
            if not distributed.is_initialized():
                distributed.init_process_group(
                    "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo", timeout=_TIMEOUT
                )
                atexit.register(_leave)
            _group()
        return ranks

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @contextmanager
    def in_step(self) -> Iterator[None]:
        """Do a job inside this block. If it fails, the other ranks are no longer in step with this one."""
        try:
            yield
        except BaseException as error:
            _failures.extend([type(error)] * (self.size > 1))
            raise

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
            with self._communicating() as distributed:
                distributed.broadcast_object_list(outcome, src=0, group=_group())
        if not outcome[0]:
            raise PeerError("Rank 0 stopped; its output has the cause.")
        return outcome[1]

    def gather(self, item: Item) -> list[Item]:
        """Return every rank's item on the leader, in order of rank. The other ranks get an empty list."""
        if self.size == 1:
            return [item]
        items: list[Any] = [None] * self.size if self.leads else []
        with self._communicating() as distributed:
            distributed.gather_object(item, items or None, dst=0, group=_group())
        return items

    def add_up(self, *arrays: Any) -> None:
        """Replace each NumPy array or tensor with its sum over the ranks."""
        if self.size > 1:
            import torch

            with self._communicating() as distributed:
                for tensor in map(torch.as_tensor, arrays):
                    distributed.all_reduce(tensor, group=_group(tensor))

    def copy_from_leader(self, *arrays: Any) -> None:
        """Overwrite each NumPy array or tensor with the leader's."""
        import torch

        with self._communicating() as distributed:
            for tensor in map(torch.as_tensor, arrays):
                distributed.broadcast(tensor, src=0, group=_group(tensor))

    @contextmanager
    def _communicating(self) -> Iterator[Any]:
        from torch import distributed

        try:
            yield distributed
        except RuntimeError as error:
            raise PeerError(f"Another rank stopped; its output has the cause. ({first_line(error)[-120:]})") from None


ALONE = Ranks()
