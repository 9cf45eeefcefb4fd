"""What an encoder is: the part of a dictionary that turns normalised states into codes.

To add an encoder, write a subclass with `encode_tensor`, and name it in `config.ENCODERS`. Every stage, analysis,
study and export then uses it, and so does the torch module.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from factorize.solvers.problem import SparseCodes, joined

if TYPE_CHECKING:
    from torch import Tensor

_ROWS_AT_ONCE = 1024  # whose codes are dense in memory
_DEVICE_NUMBERS = 1 << 27  # of dense codes on a GPU


@dataclass
class Encoder(ABC):
    """The fields are those of the `Dictionary` that owns the encoder."""

    atoms: np.ndarray
    penalty: float
    solver: str
    tol: float
    device: str
    parameters: dict[str, np.ndarray]
    _tensors: dict[Any, "Tensor"] = field(default_factory=dict)

    @abstractmethod
    def encode_tensor(self, states: "Tensor", tol: float) -> "Tensor":
        """Return the non-negative codes (states, factors) of `states` (states, width), in their type and device.

        The codes must be differentiable by the states. An encoder that iterates stops at the violation `tol`.
        """

    def encode_array(self, states: np.ndarray, tol: float, residual: np.ndarray | None = None) -> SparseCodes:
        """Return the same codes as a sparse matrix. If `residual` is given, it receives `states - codes @ atoms`."""
        from factorize.transfers import upload

        found = self.encode_to_host(upload(states, self.device), tol)
        if residual is not None:
            residual[:] = states - found.codes @ self.atoms
        return found

    def encode_to_host(self, states: "Tensor", tol: float) -> SparseCodes:
        """Return the same for states that are on the encoder's device already."""
        from factorize.solvers.padded_codes import PaddedCodes

        rows = _ROWS_AT_ONCE if states.is_cpu else max(_ROWS_AT_ONCE, _DEVICE_NUMBERS // len(self.atoms))
        dense = (self.encode_tensor(part, tol).detach() for part in states.split(rows))
        return joined([PaddedCodes.from_dense(codes).to_host(len(self.atoms)) for codes in dense])

    def tensor_like(self, name: str, like: "Tensor") -> "Tensor":
        """Return a parameter in the type and on the device of `like`. It is copied there only once."""
        import torch

        if (key := (name, like.device, like.dtype)) not in self._tensors:
            with torch.inference_mode(False):  # or else a later call could not take gradients through it
                self._tensors[key] = like.new_tensor(self.atoms if name == "atoms" else self.parameters[name])
        return self._tensors[key]

    def atoms_like(self, like: "Tensor") -> "Tensor":
        return self.tensor_like("atoms", like)
