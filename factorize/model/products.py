"""Faster float32 matrix multiplication for a model on a CPU. torch itself uses Intel's MKL.

On AMD processors with AVX-512, MKL runs at half speed, so oneDNN is used. On those with AVX2 alone, both run at three
quarters of the speed of NumPy's OpenBLAS, so that is used for single-threaded passes. The choice depends on the
processor and never on a timing, so that a resumed run rounds as it did before.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_MOST_PACKED_BYTES = 500 << 20  # BERT-base fits. A larger model would pay too much memory for its gain.
_PACKED_ROWS = 512  # the usual number of tokens in a batch, by which oneDNN chooses a layout
_PACKED: ContextVar[dict[tuple, Tensor] | None] = ContextVar("packed", default=None)


@contextmanager
def packing_weights() -> Iterator[None]:
    """Keep copies of weights in oneDNN's own layout, which saves a tenth of a pass. No weight may change meanwhile."""
    token = _PACKED.set({})
    try:
        yield
    finally:
        _PACKED.reset(token)


def _packed(weight: Tensor) -> Tensor:
    """Return a weight's packed copy, or else the weight. One that a pass has computed anew is never packed."""
    kept, owner = _PACKED.get(), weight if weight._base is None else weight._base
    if kept is None or weight.ndim != 2 or not isinstance(owner, torch.nn.Parameter) or torch.is_grad_enabled():
        return weight
    if (key := (weight.data_ptr(), weight.shape, weight.stride())) not in kept:
        if weight.nbytes + 4 * sum(shape.numel() for _, shape, _ in [*kept]) > _MOST_PACKED_BYTES:
            return weight
        kept[key] = torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), _PACKED_ROWS)
    return kept[key]


def _linear(given: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(given, weight, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    """oneDNN's linear layer. It has a gradient for its input only, and none for its weights."""

    @staticmethod
    def forward(context: Any, given: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.weight = weight
        return _linear(given, weight, bias).detach()  # A view could not be changed in place, as Longformer does.

    @staticmethod
    def backward(context: Any, *outer: Tensor) -> tuple[Tensor, None, None]:
        return _linear(outer[0], context.weight.T, None), None, None


class _OtherProducts(TorchFunctionMode, ABC):
    """Intercepts the matrix multiplications that `nn.Linear` and GPT-2's `Conv1D` make in this thread."""

    @abstractmethod
    def _product(self, given: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Return what `torch.nn.functional.linear` returns."""

    def __torch_function__(self, call: Callable, _: Any, arguments: tuple = (), keywords: dict | None = None) -> Any:
        if call in (torch.nn.functional.linear, torch.addmm) and len(arguments) == 3 and not keywords:
            given, weight, bias = (arguments[1], arguments[2].T, arguments[0]) if call is torch.addmm else arguments
            is_plain = type(weight) in (Tensor, torch.nn.Parameter) and (bias is None or bias.shape == weight.shape[:1])
            if is_plain and given.is_cpu and given.dtype == weight.dtype == torch.float32:
                return self._product(given, weight, bias)
        return call(*arguments, **(keywords or {}))


class OneDnnProducts(_OtherProducts):
    def __init__(self) -> None:
        super().__init__()
        # Two caches keep a kernel for each shape of batch. At their usual 1,024 entries they take hundreds of MB.
        for cache_size in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
            os.environ.setdefault(cache_size, "64")

    def _product(self, given: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return _Linear.apply(given, _packed(weight), bias)


def product_in_float32(given: Tensor, weight: Tensor) -> Tensor:
    """Return `given @ weight.T` for float32 tensors, without a gradient."""
    return _linear(given, weight, None) if given.is_cpu and _is_quicker() else given @ weight.T


class NumpyProducts(_OtherProducts):
    """Multiplies with NumPy, for a single-threaded pass without gradients. The caller limits BLAS to one thread."""

    def _product(self, given: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if weight.ndim != 2 or given.shape[-1] != weight.shape[1]:
            return torch.nn.functional.linear(given, weight, bias)
        out = given.new_empty(*given.shape[:-1], len(weight))
        rows, own = given.reshape(-1, weight.shape[1]).numpy(force=True), out.view(-1, len(weight)).numpy()
        with np.errstate(all="ignore"):  # states that are not finite get their own error later
            np.matmul(rows, weight.numpy(force=True).T, out=own)
        return out if bias is None else out.add_(bias)


def is_mkl_on_amd(capability: str) -> bool:
    """Say whether torch uses MKL on an AMD processor whose best instruction set is `capability`."""
    processor = torch.cpu.get_capabilities()["cpu_name"] if hasattr(torch.cpu, "get_capabilities") else ""
    is_that_kind = "AMD" in processor and torch.backends.cpu.get_cpu_capability() == capability
    return is_that_kind and torch.backends.mkl.is_available()


@cache
def _is_quicker() -> bool:
    return is_mkl_on_amd("AVX512") and _is_usable()


def _is_usable() -> bool:
    """Say whether oneDNN's operators work. They are private to torch, so a release may remove or change them."""
    given, weight, bias = torch.arange(12, dtype=torch.float32, device="cpu").view(3, 2, 2)
    try:
        forms = weight, torch.ops.mkldnn._reorder_linear_weight(weight, _PACKED_ROWS)
        expected = torch.nn.functional.linear(given, weight, bias[0])
        return all(torch.equal(_linear(given, own, bias[0]), expected) for own in forms)
    except (AttributeError, RuntimeError, TypeError):
        return False


def fast_matmul(device: torch.device) -> AbstractContextManager:
    """Return a context in which a model multiplies with oneDNN, if that is faster on this device."""
    return OneDnnProducts() if device.type == "cpu" and _is_quicker() else nullcontext()
