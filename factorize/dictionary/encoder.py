"""The base class of encoders. An encoder is the part of a dictionary that turns normalised states into codes.

To add one, write a subclass with `encode_tensor`, and name it in `config.ENCODERS`. Every stage, question and export
then uses it. Its module must import torch, numba and SciPy only inside methods, because its class attributes are read
by commands that have to start quickly.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from factorize.devices import upload
from factorize.learning.penalty import find_penalty
from factorize.solvers.choice import make_solver
from factorize.solvers.problem import SparseCodes, joined

if TYPE_CHECKING:
    from torch import Tensor

    from factorize.dictionary.dictionary import Dictionary

Parameters = dict[str, np.ndarray]  # an encoder's own float32 arrays, which are stored with the dictionary

_BATCH_ROWS = 1024  # the number of codes that are dense in memory at one time
_DEVICE_NUMBERS = 1 << 27  # the size of one batch of dense codes on a GPU


@dataclass
class Encoder(ABC):
    """The class attributes say what an encoder can do. The fields are copied from the `Dictionary` that owns it."""

    has_unit_atoms: ClassVar[bool] = True
    has_penalty: ClassVar[bool] = True  # if not, its codes depend on neither `penalty` nor `tol`
    is_refitted: ClassVar[bool] = False  # whether its codes are least-squares fits already
    codes_each_tier: ClassVar[bool] = False  # whether each tier codes the whole state, and is learned by itself
    takes_rounded_states: ClassVar[bool] = True  # if not, states are computed anew, as the stored ones are float16
    fit_states: ClassVar[int] = 2048  # how many states `fit` needs

    atoms: np.ndarray
    penalty: float
    solver: str
    tol: float
    device: str
    parameters: Parameters
    _tensors: dict[Any, "Tensor"] = field(default_factory=dict)

    @classmethod
    def initial_parameters(cls, factors: int) -> Parameters:
        """Return the parameters that the learning curve is measured with, before `fit` is called."""
        return {}

    @classmethod
    def fit(
        cls, dictionary: "Dictionary", states: np.ndarray, sparsity: float | None, within: float
    ) -> tuple[float, Parameters]:
        """Return the penalty and the parameters for the dictionary's final atoms, fitted to normalised `states`.

        Codes should have a mean of `sparsity` non-zeros, with a relative error of at most `within`. If `sparsity` is
        None, the user has fixed the penalty. This default finds the lasso's penalty, and has no parameters.
        """
        if sparsity is None:
            return dictionary.penalty, {}
        solver = make_solver(dictionary.atoms, dictionary.solver, dictionary.device)
        return find_penalty(solver, states, sparsity, dictionary.penalty, within), {}

    @abstractmethod
    def encode_tensor(self, states: "Tensor", tol: float) -> "Tensor":
        """Return the non-negative codes (states, factors) of `states` (states, width), with their dtype and device.

        The codes must be differentiable with respect to the states. An iterative encoder stops at the violation `tol`.
        """

    def encode_array(self, states: np.ndarray, tol: float) -> SparseCodes:
        """Return the codes of NumPy states."""
        return self.encode_to_host(upload(states, self.device), tol)

    def encode_to_host(self, states: "Tensor", tol: float) -> SparseCodes:
        """Return sparse codes on the host, for states that are on the encoder's device."""
        from factorize.solvers.padded_codes import PaddedCodes

        rows = _BATCH_ROWS if states.is_cpu else max(_BATCH_ROWS, _DEVICE_NUMBERS // len(self.atoms))
        dense = (self.encode_tensor(part, tol).detach() for part in states.split(rows))
        return joined([PaddedCodes.from_dense(codes).to_host(len(self.atoms)) for codes in dense])

    def tensor_like(self, name: str, like: "Tensor") -> "Tensor":
        """Return a parameter with the dtype and device of `like`. It is copied there only once."""
        import torch

        if (key := (name, like.device, like.dtype)) not in self._tensors:
            with torch.inference_mode(False):  # or else a later call could not take gradients through it
                self._tensors[key] = like.new_tensor(self.atoms if name == "atoms" else self.parameters[name])
        return self._tensors[key]

    def atoms_like(self, like: "Tensor") -> "Tensor":
        return self.tensor_like("atoms", like)
