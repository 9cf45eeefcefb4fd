"""Sparse codes on a torch device. Every row has the same number of entries, so no shape depends on the data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from factorize.devices import download, upload
from factorize.solvers.problem import SparseCodes, stack_rows


@dataclass(frozen=True)
class PaddedCodes:
    """Codes as lists of factors and activations. An entry with activation zero is padding, and may name any factor."""

    factors: Tensor  # (states, entries) int64
    activations: Tensor  # (states, entries)
    violation: Tensor  # (states,)

    def __getitem__(self, rows: Tensor | slice) -> "PaddedCodes":
        return PaddedCodes(self.factors[rows], self.activations[rows], self.violation[rows])

    @classmethod
    def joined(cls, parts: Sequence["PaddedCodes"]) -> "PaddedCodes":
        entries = max(part.factors.shape[1] for part in parts)

        def stack(tensors: list[Tensor]) -> Tensor:
            return torch.cat([pad(tensor, (0, entries - tensor.shape[1])) for tensor in tensors])

        factors, activations = stack([part.factors for part in parts]), stack([part.activations for part in parts])
        return cls(factors, activations, torch.cat([part.violation for part in parts]))

    @classmethod
    def from_host(cls, found: SparseCodes, device: torch.device) -> "PaddedCodes":
        codes, counts = found.codes, np.diff(found.codes.indptr)
        is_entry = np.arange(counts.max(initial=1)) < counts[:, None]
        factors, activations = np.zeros(is_entry.shape, np.int64), np.zeros(is_entry.shape, codes.dtype)
        factors[is_entry], activations[is_entry] = codes.indices, codes.data
        return cls(*(upload(part, device) for part in (factors, activations, found.violation.astype(codes.dtype))))

    @classmethod
    def from_dense(cls, codes: Tensor) -> "PaddedCodes":
        """Convert dense codes, and give them a violation of zero."""
        activations, factors = codes.topk(int(codes.count_nonzero(1).max()) if len(codes) else 0, sorted=False)
        return cls(factors, activations, codes.new_zeros(len(codes)))

    def to_host(self, factors: int) -> SparseCodes:
        """Copy the codes to the host. It synchronises twice: to count the non-zeros, and for the transfer."""
        ordered, order = self.factors.int().sort(1)
        activations = self.activations.gather(1, order)
        kept = activations.flatten().nonzero()[:, 0]
        parts = (activations != 0).sum(1), ordered.flatten()[kept], activations.flatten()[kept], self.violation
        counts, indices, values, violation = download(*parts)
        return SparseCodes(stack_rows(counts, indices, values, factors), violation.astype(np.float64))

    def narrowed(self, entries: int) -> "PaddedCodes":
        """Return the same codes with less padding. No code may have more than `entries` non-zeros."""
        activations, places = self.activations.topk(min(entries, self.factors.shape[1]), sorted=False)
        return PaddedCodes(self.factors.gather(1, places), activations, self.violation)

    def dense(self, factors: int) -> Tensor:
        return self.activations.new_zeros(len(self.factors), factors).scatter_add_(1, self.factors, self.activations)

    def rebuilt(self, atoms: Tensor) -> Tensor:
        """Return `codes @ atoms`."""
        return embedding_bag(self.factors, atoms, mode="sum", per_sample_weights=self.activations)

    def by_factor(self, factors: int, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return `codes.T @ rows`, and the sums of each factor's activations and of their squares.

        The entries are sorted first, because sums by atomic additions would differ from run to run.
        """
        ordered, order = self.factors.flatten().sort(stable=True)
        starts = torch.searchsorted(ordered, torch.arange(factors, device=ordered.device))
        activations = self.activations.flatten()[order]
        products = embedding_bag(
            order // self.factors.shape[1], rows, starts, mode="sum", per_sample_weights=activations
        )
        powers = torch.stack([activations, activations.square()], 1)
        total, energy = embedding_bag(torch.arange(len(order), device=order.device), powers, starts, mode="sum").T
        return products, total.contiguous(), energy.contiguous()
