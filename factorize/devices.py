"""Choosing a torch device, and moving arrays to it and back with as few synchronisations as possible."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from factorize.errors import FactorizeError, first_line, option, setting, warn

if TYPE_CHECKING:
    import torch

Result = TypeVar("Result")

_SHARE_OF_FREE = 0.25  # a batch's share of the free memory, so that the previous and the next batch fit too


def _best_device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def choose_device(name: str) -> str:
    """Return a device's name, after checking that it can be used. `auto` is a GPU if there is one."""
    if name in ("auto", "cpu"):
        return _best_device() if name == "auto" else name
    if name.partition(":")[0] == "mps":
        warn("Apple's GPU (mps) has no float64, which the solvers use. The work runs on the CPU.")
        return "cpu"
    import torch

    try:
        torch.zeros(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise FactorizeError(
            f"The device {name!r} cannot be used ({first_line(error)[:60]}...). "
            f"Set {option('device')} to cpu, cuda or cuda:N."
        ) from None
    return "cpu" if torch.device(name).type == "cpu" else name


def upload(array: Any, device: "str | torch.device") -> "torch.Tensor":
    """Copy a NumPy array to a device, through pinned memory to avoid a synchronisation. A tensor stays as it is."""
    import torch

    if isinstance(array, torch.Tensor):
        return array
    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    if torch.device(device).type == "cuda":
        with torch.cuda.device(device):  # or else pinning in a new thread would take memory on the first GPU
            tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True, copy=True)


def on_host(array: Any) -> np.ndarray:
    """Return an array or a tensor as a NumPy array, which may share its memory."""
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def download(*tensors: "torch.Tensor") -> list[np.ndarray]:
    """Copy several tensors to the host in one transfer."""
    import torch

    joined = torch.cat([tensor.contiguous().flatten().view(torch.uint8) for tensor in tensors]).cpu().numpy()
    parts = np.split(joined, np.cumsum([tensor.nbytes for tensor in tensors[:-1]]))
    return [
        np.require(part.view(str(tensor.dtype).removeprefix("torch.")), requirements="A").reshape(tensor.shape)
        for part, tensor in zip(parts, tensors, strict=True)
    ]


def batch_bytes(device: "str | torch.device") -> int:
    """Return the memory that one batch may take on a device other than the CPU."""
    import torch

    module = torch.get_device_module(device)
    cached = module.memory_reserved(device) - module.memory_allocated(device)
    return int(_SHARE_OF_FREE * (module.mem_get_info(device)[0] + cached))


def even_batches(count: int, most: int) -> list[np.ndarray]:
    """Return the numbers from 0 to `count` in batches of nearly equal sizes, of at most `most`."""
    return np.array_split(np.arange(count), -(-count // most))


def halving(work: Callable[[np.ndarray], Result], batches: Iterable[np.ndarray]) -> Iterator[Result]:
    """Yield `work(batch)` for each batch in turn. One for which a device has too little memory is done in halves."""
    import torch

    for batch in batches:
        try:
            result = work(batch)
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise
        else:
            yield result
            continue
        yield from halving(work, np.array_split(batch, 2))  # here, where the failed pass's tensors have been freed


@contextmanager
def explaining_memory() -> Iterator[None]:
    """Say what to do when a device's memory runs out although the batches cannot be smaller."""
    try:
        yield
    except RuntimeError as error:
        if type(error).__name__ != "OutOfMemoryError":
            raise
        raise FactorizeError(
            "The device has too little memory, even for the smallest batch. Close other programs that use it; or give "
            f"a shorter text or {setting('window')}, {setting('dtype', 'bfloat16')}, {option('device_map', 'auto')} or "
            f"{option('device', 'cpu')}."
        ) from None
