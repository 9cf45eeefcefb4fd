"""The derivative of a code with respect to its state, for codes that solve a linear system on their support.

On its support `S`, a lasso code is `inv(atoms[S] @ atoms[S].T) @ (atoms[S] @ state - penalty)`. That is linear in the
state for as long as the support stays the same, and off the support an activation stays zero.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# Duplicate atoms make a support's Gram matrix singular. With this ridge they share the derivative equally.
_RIDGE = 1e-10
_BATCH_NUMBERS = 1 << 22  # the size of all supports' atoms in one batch


class CodesOnSupport(torch.autograd.Function):
    """The forward pass calls a solver, and the backward pass needs only the support that the solver found."""

    @staticmethod
    def forward(context: Any, states: Tensor, atoms: Tensor, solve: Callable[[Tensor], Tensor]) -> Tensor:
        codes = solve(states)
        context.save_for_backward(atoms, codes > 0)  # not the codes, so that the caller may edit them in place
        return codes

    @staticmethod
    def backward(context: Any, *by_codes: Tensor) -> tuple[Tensor, None, None]:
        atoms, active = context.saved_tensors
        outer = torch.where(active, by_codes[0], 0)
        by_states = outer.new_zeros(len(outer), atoms.shape[1])
        # Rows go in order of their support's size, so that padding a batch to its largest support wastes little.
        sizes, order = (active.sum(1) * outer.any(1)).sort(descending=True)
        while len(order) and (size := int(sizes[0])):
            count = max(1, _BATCH_NUMBERS // (size * atoms.shape[1]))
            rows, order, sizes = order[:count], order[count:], sizes[count:]
            is_real, support = active[rows].to(atoms.dtype).topk(size)
            chosen = (atoms[support] * is_real[..., None]).double()
            gram = chosen @ chosen.mT + _RIDGE * torch.eye(size, dtype=chosen.dtype, device=chosen.device)
            wanted = outer[rows].gather(1, support).double()[..., None]
            by_states[rows] = (torch.cholesky_solve(wanted, torch.linalg.cholesky(gram)) * chosen).sum(1).to(outer)
        return by_states, None, None
