"""A second torch device, `simulated`, for a machine that has no GPU. It computes on the CPU, and keeps a GPU's rules.

An operation on tensors of both devices fails. Each transfer is counted, and so is each time that the host would wait
for a GPU. It says nothing of a GPU's speed or rounding. It stays for as long as the process does.
"""

from collections import Counter
from typing import Any

import torch
from torch import Tensor
from torch.utils import backend_registration
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

NAME = "simulated"
aten = torch.ops.aten

# `waits`, `uploads`, `downloads`, and the bytes of the last two
counts: Counter[str] = Counter()

# The host needs a number from these, such as the size of the result.
_WAITING = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "bincount", "_linalg_check_errors"}
_WAITING |= {"_unique2", "unique_dim", "unique_consecutive", "repeat_interleave", "_cholesky_solve_helper"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


class Memory(backend_registration._DummyBackendModule):
    """What `torch.simulated` answers. It claims to have `free` bytes, and refuses a tensor of over `largest`."""

    free, largest = 8 << 30, 8 << 30

    def mem_get_info(self, device: Any = None) -> tuple[int, int]:
        return Memory.free, Memory.free

    def memory_reserved(self, device: Any = None) -> int:
        return 0

    memory_allocated = memory_reserved

    def get_amp_supported_dtype(self) -> list[torch.dtype]:
        return [torch.float16, torch.bfloat16]


def _transfer(direction: str, tensor: Tensor, waits: bool) -> None:
    counts.update({f"{direction}s": 1, f"{direction} bytes": tensor.nbytes, "waits": int(waits)})


class Simulated(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    numbers: Tensor

    def __new__(cls, numbers: Tensor) -> "Simulated":
        if numbers.untyped_storage().nbytes() > Memory.largest:
            counts["refusals"] += 1
            raise torch.OutOfMemoryError(f"The simulated device has no room for {numbers.nbytes:,} bytes.")
        with torch.inference_mode(numbers.is_inference()):
            self = Tensor._make_wrapper_subclass(
                cls, numbers.shape, numbers.stride(), numbers.storage_offset(), dtype=numbers.dtype, device=f"{NAME}:0"
            )
        self.numbers = numbers
        return self

    def __repr__(self) -> str:
        return f"Simulated({self.numbers})"

    def tolist(self) -> Any:
        return self.cpu().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        if not force:
            raise TypeError("A tensor on the simulated device cannot become a NumPy array. Use .cpu() first.")
        return self.detach().cpu().numpy()

    @classmethod
    def __torch_dispatch__(cls, call: Any, _: Any, arguments: tuple = (), keywords: dict | None = None) -> Any:
        keywords, name = dict(keywords or {}), call.overloadpacket.__name__
        if call.namespace == "aten" and (whole := call.decompose(*arguments, **keywords)) is not NotImplemented:
            return whole
        leaves = torch.device(keywords.pop("device", None) or NAME).type == "cpu"
        if name == "copy_":
            _copy(arguments[1], arguments[0], len(arguments) > 2 and arguments[2])
            return arguments[0]
        if name == "_to_copy" and leaves:
            _transfer("download", arguments[0], waits=True)
        _check(name, arguments, keywords)
        own_arguments, own_keywords = tree_map_only(cls, lambda tensor: tensor.numbers, (arguments, keywords))
        result = call(*own_arguments, **own_keywords)
        if leaves:
            return result
        result = tree_map_only(Tensor, cls, result)
        return return_and_correct_aliasing(call, arguments, keywords, result) if call.namespace == "aten" else result


def _check(name: str, arguments: tuple, keywords: dict) -> None:
    """Refuse mixed devices, but for what a GPU takes from the host too: a scalar, and indices."""
    given = [leaf for leaf in tree_leaves((arguments, keywords)) if isinstance(leaf, Tensor)]
    indices = [index for index in arguments[1] if index is not None] if name in _INDEXING else []
    counts["waits"] += (name in _WAITING) + sum(index.dtype == torch.bool for index in indices)
    for tensor in given:
        if not isinstance(tensor, Simulated):
            if isinstance(arguments[0], Simulated) and any(tensor is index for index in indices):
                _transfer("upload", tensor, waits=True)
            elif tensor.ndim:
                raise RuntimeError(f"{name} got tensors on two devices, {NAME} and cpu.")


def _copy(source: Tensor, target: Tensor, non_blocking: bool = False) -> Tensor:
    if not isinstance(source, Simulated):
        _transfer("upload", source, waits=not non_blocking and source.ndim > 0)
    elif not isinstance(target, Simulated):
        _transfer("download", source, waits=True)
    getattr(target, "numbers", target).copy_(getattr(source, "numbers", source))
    return target


def _made_on_the_host(call: Any) -> Any:
    return lambda *sizes, **options: Simulated(call(*sizes, **options | {"device": "cpu"}))


def install() -> None:
    if hasattr(torch, NAME):
        return
    backend_registration._setup_privateuseone_for_python_backend(NAME, Memory())
    factories = aten.empty.memory_format, aten.empty_strided.default, aten.eye.default
    for call in (*factories, aten.arange.default, aten.arange.start, aten.arange.start_step):
        _LIBRARY.impl(call, _made_on_the_host(call), "PrivateUse1")
    _LIBRARY.impl("_copy_from", _copy, "PrivateUse1")


_LIBRARY = torch.library.Library("aten", "IMPL")
