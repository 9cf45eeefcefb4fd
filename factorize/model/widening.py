"""Compute in float32 with a model whose weights have 16 bits, and keep no float32 copy of the weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from factorize.model.products import product_in_float32

_SLICE_NUMBERS = 1 << 20  # of the weights are widened at a time, so that they stay in the cache


def _exact_product(rows: Tensor, weight: Tensor) -> Tensor:
    count = max(1, _SLICE_NUMBERS // weight.shape[1]) if weight.is_cpu else len(weight)
    return torch.cat([product_in_float32(rows, own.float()) for own in weight.split(count)], dim=-1)


def _rough_product(rows: Tensor, weight: Tensor) -> Tensor:
    """Multiply in the weights' own type, which is about twice as fast. The result may have that type too."""
    if weight.dtype == torch.bfloat16:
        return rows.bfloat16() @ weight.T
    sizes = rows.abs().amax(dim=-1, keepdim=True).clamp_min(1e-30)  # The range of float16 is narrow.
    return ((rows / sizes).to(weight.dtype) @ weight.T) * sizes


def _once_for_equal_rows(product: Callable[[Tensor], Tensor], given: Tensor) -> Tensor:
    """Apply `product` to the states in `given`, but on a CPU only once for each distinct state.

    The rows of a batch of swaps differ only after the block and the token at which each is changed. So about half of
    their states are repeats. On another device, finding those would make the host wait.
    """
    if not given.is_cpu:
        return product(given)
    rows = given.reshape(-1, given.shape[-1])
    bits = rows.numpy(force=True).view(np.int32)
    sums = bits.sum(axis=1, dtype=np.int32)
    _, firsts, inverse = np.unique(sums, return_index=True, return_inverse=True)
    repeats = np.flatnonzero(firsts[inverse] != np.arange(len(bits)))
    if not len(repeats) or not np.array_equal(bits[firsts[inverse[repeats]]], bits[repeats]):
        return product(given)
    found = product(rows.index_select(0, torch.from_numpy(firsts)))
    return torch.embedding(found, torch.from_numpy(inverse).view(given.shape[:-1]))


class _WidenedLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, given: Tensor, weight: Tensor, product: Callable[..., Tensor], first: int) -> Tensor:
        context.weight, context.first = weight, first
        return _once_for_equal_rows(partial(product, weight=weight), given).float()

    @staticmethod
    def backward(context: Any, *outer: Tensor) -> tuple[Tensor, None, None, None]:
        """A gradient only makes estimates, so the weights' own type is exact enough."""
        if not (first := context.first):
            return _rough_product(outer[0], context.weight.T).float(), None, None, None
        found = outer[0].new_empty(*outer[0].shape[:-1], context.weight.shape[1])
        found[:, :first], found[:, first:] = 0, _rough_product(outer[0][:, first:], context.weight.T)
        return found, None, None, None


class InFloat32(TorchFunctionMode):
    """Makes a model of 16-bit weights compute in float32. The other operations widen their types by themselves.

    If `is_rough`, the linear layers multiply in 16 bits, and only the residual stream and the rest stay in float32.
    `wanted` are the last positions of a causal model's input, if only their gradients are wanted.
    """

    def __init__(self, is_rough: bool = False, wanted: range = range(0)) -> None:
        super().__init__()
        self._wanted = wanted
        self._product = _rough_product if is_rough else _exact_product

    def __torch_function__(self, call: Callable, _: Any, arguments: tuple = (), keywords: dict | None = None) -> Any:
        if call in (functional.linear, torch.addmm) and len(arguments) == 3 and not keywords:
            given, weight, bias = (arguments[1], arguments[2].T, arguments[0]) if call is torch.addmm else arguments
            if type(weight) in (Tensor, torch.nn.Parameter) and weight.ndim == 2:
                first = self._wanted.start if given.shape[1:-1] == (self._wanted.stop,) else 0
                product = _WidenedLinear.apply(given.float(), weight.detach(), self._product, first)
                return product if bias is None else product + bias
        if call in (functional.layer_norm, functional.scaled_dot_product_attention, torch.matmul):
            arguments, keywords = tuple(map(_widened, arguments)), {k: _widened(v) for k, v in (keywords or {}).items()}
        found = call(*arguments, **(keywords or {}))
        return found.float() if call is functional.embedding else found


def _widened(given: Any) -> Any:
    return given.float() if isinstance(given, Tensor) and given.is_floating_point() else given
