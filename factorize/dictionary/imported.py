"""The encoder of an imported autoencoder: an affine map followed by ReLU, JumpReLU or TopK.

Its `parameters` are `weights` (factors, width), `bias` and `threshold` (factors,), and `k`, which is 0 for no limit.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from factorize.dictionary.encoder import Encoder
from factorize.errors import FactorizeError

if TYPE_CHECKING:
    from torch import Tensor


@dataclass
class ImportedEncoder(Encoder):
    # Its atoms and activations must stay exactly those of the autoencoder.
    has_unit_atoms = has_penalty = takes_rounded_states = False

    def __post_init__(self) -> None:
        factors, shapes = len(self.atoms), {name: array.shape for name, array in self.parameters.items()}
        expected = {"weights": self.atoms.shape, "bias": (factors,), "threshold": (factors,), "k": ()}
        if shapes != expected or not 0 <= self.parameters["k"] <= factors:
            raise FactorizeError("The imported encoder's weights do not fit its atoms. Import the autoencoder again.")

    def encode_tensor(self, states: "Tensor", tol: float) -> "Tensor":
        import torch

        weights, bias, threshold = (self.tensor_like(name, states) for name in ("weights", "bias", "threshold"))
        inputs = torch.nn.functional.linear(states, weights, bias)
        fires = inputs > threshold.clamp_min(0)
        if k := int(self.parameters["k"]):
            fires &= torch.zeros_like(fires).scatter_(1, inputs.topk(k, sorted=False).indices, True)
        return torch.where(fires, inputs, 0)
