"""What the stages and the coder need of a model: the states of some windows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from factorize.corpus.framed import Ids
from factorize.devices import upload
from factorize.errors import FactorizeError, setting
from factorize.store.manifest import ModelIdentity


class StateModel(ABC):
    """A `Transformer` gives a state for each token of a window, and a `UnitModel` one for the whole window."""

    name: str
    dtype: str
    depth: int
    width: int
    special_tokens: int  # how many stand around a window
    max_window: int

    @property
    @abstractmethod
    def identity(self) -> ModelIdentity:
        """What tells this model and its kind of states from any other."""

    @abstractmethod
    def read(
        self,
        windows: Sequence[Ids],
        layers: Sequence[int],
        take: Callable[[int, torch.Tensor, torch.Tensor], object],
        advance: Callable[[int], None] = lambda _: None,
        *,
        in_bulk: bool = False,
    ) -> None:
        """Call `take(layer_index, tokens, states)` for each batch and layer, and `advance` with each batch's size."""

    def states(self, windows: Sequence[Ids], layers: Sequence[int]) -> np.ndarray:
        """Return the float32 states (layers, tokens, width) of the windows' tokens, in order."""
        return self.states_on("cpu", windows, layers).numpy()

    def states_on(
        self, device: str | torch.device, windows: Sequence[Ids], layers: Sequence[int], **options: Any
    ) -> torch.Tensor:
        """Return the states (layers, tokens, width) as a tensor on a device. `options` are passed to `read`."""
        out = torch.empty(len(layers), sum(map(len, windows)), self.width, dtype=torch.float32, device=device)

        def take(layer_index: int, tokens: torch.Tensor, states: torch.Tensor) -> None:
            out[layer_index].index_copy_(0, upload(tokens.numpy(), device), states.to(device))

        self.read(windows, layers, take, **options)
        return out

    def finite(self, states: torch.Tensor, layer: int) -> torch.Tensor:
        if not states.sum().isfinite():  # a sum is finite only if all its terms are
            remedy = "Check its weights." if self.dtype == "float32" else f"Use {setting('dtype', 'float32')}."
            raise FactorizeError(f"{self.name} gives NaN or infinite states at layer {layer} in {self.dtype}. {remedy}")
        return states
