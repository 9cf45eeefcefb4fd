"""What an encoder is: the part of a dictionary that turns normalised states into codes.

To add an encoder, write a subclass with `encode_tensor`, and name it in `config.ENCODERS`. Every stage, analysis,
study and export then uses it, and so does the torch module.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_matrix, vstack

from factorize.sparse.problem import SparseCodes

if TYPE_CHECKING:
    from torch import Tensor

_ROWS_AT_ONCE = 1024  # whose codes are dense in memory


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
        import torch

        parts = torch.tensor(np.ascontiguousarray(states)).split(_ROWS_AT_ONCE)
        dense = (self.encode_tensor(part.to(self.device), tol).numpy(force=True) for part in parts)
        codes = vstack([csr_matrix(part) for part in dense], format="csr")
        if residual is not None:
            residual[:] = states - codes @ self.atoms
        return SparseCodes(codes, np.zeros(len(states)))

    def tensor_like(self, name: str, like: "Tensor") -> "Tensor":
        """Return a parameter in the type and on the device of `like`. It is copied there only once."""
        import torch

        if (key := (name, like.device, like.dtype)) not in self._tensors:
            with torch.inference_mode(False):  # or else a later call could not take gradients through it
                self._tensors[key] = like.new_tensor(self.atoms if name == "atoms" else self.parameters[name])
        return self._tensors[key]

    def atoms_like(self, like: "Tensor") -> "Tensor":
        return self.tensor_like("atoms", like)
