"""A dictionary at one layer as a `torch.nn.Module`, for use in one's own hooks."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from factorize.devices import choose_device
from factorize.dictionary.dictionary import Dictionary
from factorize.docstrings import documented
from factorize.errors import FactorizeError

_BUFFERS = ("atoms", "mean", "scale", "penalty", "outlier_norm")
_RULE_BUFFERS = {"layer_weight": "weights", "silent": "silent"}  # with their names in `LayerRules`

_ROUNDING = 1e-6  # Under this share of its squared length, an own state lies within the span.

# It takes token ids and a layer, and returns the tokens' own states, as `WordParts.directions` does. It returns None
# if the module is called by a hook while the model computes those, where the module must leave the states alone.
OwnStates = Callable[[list[int], int], np.ndarray | None]


def _word_parts(own: Tensor, atoms: Tensor, codes: Tensor, residual: Tensor) -> Tensor:
    """Return what `WordParts.of` returns, on the device of the tensors."""
    activations, factors = codes.detach().topk(max(1, int((codes > 0).sum(dim=1).max())))
    used = atoms[factors] * (activations > 0)[..., None]
    gram = used @ used.mT + torch.diag_embed((activations <= 0) + _ROUNDING)
    outside = own - (torch.linalg.solve(gram, used @ own[..., None]).mT @ used)[:, 0]
    squares, fits = outside.square().sum(dim=1), (outside * residual).sum(dim=1)
    return outside * (fits / squares.clamp_min(1e-30) * (squares > _ROUNDING * own.square().sum(dim=1)))[:, None]


class FactorModule(torch.nn.Module):
    """A torch module that turns one layer's states into codes and back. `Run.module` makes it.

    Every method takes a tensor of any leading shape, works on that tensor's device, and returns that tensor's type.
    The work itself is in float32, also for bfloat16 or float16 tensors and under autocast. In float64, codes are solved
    to the last digits. Gradients flow through the codes to the states. The module has no parameters to train.

    Attributes
    ----------
    layer : int
        The layer whose states it takes. Layer 0 is the input of the first block, and layer `l` is block `l`'s output.
    atoms, mean, scale, penalty, outlier_norm : torch.Tensor
        Buffers, which follow `.to(...)`. `atoms` is (factors, width), and `mean` and `scale` are (width,). A change
        that you make to one takes effect in this module, and leaves the run as it is.
    layer_weight, silent : torch.Tensor
        Buffers too, if the run has layer rules. The first multiplies the penalty at this layer. The second is
        (factors,), and is 1 for a factor that never fires at this layer.

    Examples
    --------
    >>> module = run.module(layer=2)
    >>> def remove_factor(block, inputs, states):
    ...     codes = module.encode(states)
    ...     return states - codes[..., 7:8] * module.atoms[7] * module.scale
    >>> with model.bert.encoder.layer[1].register_forward_hook(remove_factor):
    ...     logits = model(**tokenizer("The king left.", return_tensors="pt")).logits
    """

    def __init__(self, dictionary: Dictionary, layer: int, own_states: OwnStates | None = None) -> None:
        super().__init__()
        self._own_states = own_states
        self.layer, self._dictionary = layer, dictionary.at_layers([layer])
        self._names = (*_BUFFERS, *(_RULE_BUFFERS if dictionary.rules else ()))
        for name in self._names:
            array = np.asarray(self._array(name), np.float32)
            self.register_buffer(name, torch.tensor(array if name == "atoms" or not array.ndim else array[0]))
            self.register_buffer(f"_known_{name}", self.get_buffer(name).clone(), persistent=False)

    def __repr__(self) -> str:
        factors, width = self._dictionary.atoms.shape
        return (
            f"FactorModule(layer={self.layer}, width={width}, factors={factors}, encoder={self._dictionary.encoder!r})"
        )

    @documented(
        "Dense, non-negative codes, of shape (..., factors).",
        "strongest = run.module(2).encode(states).topk(3).indices",
        states="The model's own states at this layer, of shape (..., width).",
    )
    def encode(self, states: Tensor) -> Tensor:
        """Find the codes of some states."""
        return self._on_rows(states, "states", lambda dictionary, rows: dictionary.encode(rows, self.layer))

    @documented(
        "States in the model's own units, of shape (..., width).",
        "module = run.module(2)",
        "unexplained = states - module.decode(module.encode(states))",
        codes="Of shape (..., factors).",
    )
    def decode(self, codes: Tensor) -> Tensor:
        """Find the states that some codes stand for."""
        return self._on_rows(codes, "codes", lambda dictionary, rows: dictionary.decode(rows, self.layer))

    @documented(
        "The rebuilt states, of the same shape.",
        "rebuilt = run.module(2)(states)",
        states="The model's own states at this layer, of shape (..., width).",
        token_ids="Their tokens, of shape (...). With these, the word part is added, for which the model is loaded.",
    )
    def forward(self, states: Tensor, token_ids: Tensor | None = None) -> Tensor:
        """Rebuild some states from their codes. Calling the module calls this."""
        if token_ids is not None and (not isinstance(token_ids, Tensor) or token_ids.shape != states.shape[:-1]):
            raise FactorizeError("token_ids must be a tensor with one id for each state.")

        def rebuild(dictionary: Dictionary, rows: Tensor) -> Tensor:
            rebuilt = dictionary.decode(codes := dictionary.encode(rows, self.layer), self.layer)
            if token_ids is None or not len(rows):
                return rebuilt
            assert self._own_states
            ids, places = token_ids.flatten().unique(return_inverse=True)
            if (own := self._own_states(ids.tolist(), self.layer)) is None:
                return rows
            atoms, scale = rows.new_tensor(dictionary.atoms), rows.new_tensor(dictionary.scale[0])
            residual = dictionary.normalize(rows, self.layer) - codes @ atoms
            return rebuilt + scale * _word_parts(rows.new_tensor(own)[places.to(rows.device)], atoms, codes, residual)

        return self._on_rows(states, "states", rebuild)

    @documented(
        "A boolean mask, of shape (...).",
        "module = run.module(2)",
        "codes = module.encode(states[~module.outliers(states)])",
        states="The model's own states at this layer, of shape (..., width).",
    )
    def outliers(self, states: Tensor) -> Tensor:
        """Find the states that are far longer than this layer's usual ones, such as a causal model's first.

        The dictionary was not trained on such states. Their codes are dense, slow to find, and mean little.
        """

        def find(dictionary: Dictionary, rows: Tensor) -> Tensor:
            return dictionary.outliers(dictionary.normalize(rows, self.layer), self.layer)[:, None]

        return self._on_rows(states, "states", find)[..., 0].bool()

    def _array(self, name: str) -> Any:
        """Return what the dictionary has for a buffer."""
        dictionary = self._dictionary
        return getattr(dictionary.rules, _RULE_BUFFERS[name]) if name in _RULE_BUFFERS else getattr(dictionary, name)

    def _current_dictionary(self) -> Dictionary:
        """Return the dictionary, with any change that the user has made to the buffers since the last call.

        A cast changes a buffer and its `_known_` copy in the same way, so the dictionary keeps its float32 values.
        """
        for name in self._names:
            if not torch.equal(now := self.get_buffer(name), self.get_buffer(f"_known_{name}")):
                with torch.inference_mode(False):
                    setattr(self, f"_known_{name}", now.detach().clone())
                array = np.array(now.float().numpy(force=True)).reshape(np.shape(self._array(name)))
                change: dict[str, Any] = {name: array if array.ndim else array.item()}
                if (rules := self._dictionary.rules) and name in _RULE_BUFFERS:
                    change = {_RULE_BUFFERS[name]: array.astype(self._array(name).dtype)}
                    change = {"rules": replace(rules, **change)}
                self._dictionary = replace(self._dictionary, **change)
        return self._dictionary

    def _on_rows(self, given: Tensor, name: str, work: Callable[[Dictionary, Tensor], Tensor]) -> Tensor:
        """Call `work` on `given` as a float32 or float64 matrix, and restore the leading shape and dtype afterwards."""
        size = self._dictionary.atoms.shape[name == "states"]
        if not isinstance(given, Tensor):
            hint = " A block that returns a tuple has the states first in it." * isinstance(given, tuple)
            raise FactorizeError(f"{name} must be a tensor; got {type(given).__name__}.{hint}")
        if given.shape[-1:] != (size,) or not given.is_floating_point():
            raise FactorizeError(
                f"{name} must be floating-point numbers of shape (..., {size}); got {given.dtype} of shape "
                f"{tuple(given.shape)}."
            )
        if name == "states" and not given.isfinite().all():
            raise FactorizeError("The states hold NaN or infinity, so they have no codes. Run the model in float32.")
        device = torch.device(choose_device("mps")) if given.device.type == "mps" else given.device
        with torch.autocast(device.type, enabled=False):
            rows = given.reshape(-1, size).to(device, torch.promote_types(given.dtype, torch.float32))
            result = work(self._current_dictionary(), rows)
        return result.to(given).reshape(*given.shape[:-1], result.shape[-1])
