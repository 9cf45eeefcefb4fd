"""Reading states from any transformer that is a list of blocks.

Layer 0 is the input of the first block, and layer `l` the output of block `l`. Hooks read them there, because
for some families the last of `hidden_states` comes after a final norm. The last hook ends the pass.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import Tensor, nn

from factorize.errors import FactorizeError


class _Enough(Exception):
    """Raised from a hook once the last layer wanted has been read."""


class Trunk:
    """A model without its head or decoder."""

    def __init__(self, model: Any) -> None:
        module = model.get_encoder() if hasattr(model, "decoder") and model.config.is_encoder_decoder else model
        self.module: Any = getattr(module, "base_model", module)
        depth = getattr(model.config, "num_hidden_layers", None)
        lists = [part for part in self.module.modules() if isinstance(part, nn.ModuleList) and len(part) == depth]
        if not lists or self.module.main_input_name != "input_ids":
            raise FactorizeError(
                f"{type(model).__name__} is not a text model with one block for each layer, so its states cannot "
                "be read. Use one like BERT, RoBERTa, GPT-2, Llama or T5."
            )
        self.blocks = max(lists, key=lambda blocks: sum(weights.numel() for weights in blocks.parameters()))
        # Hooks belong to the module, not to the thread that added them.
        self._lock = threading.Lock()

    @property
    def device(self) -> torch.device:
        return next(self.module.parameters()).device

    def read(self, ids: Tensor, mask: Tensor, layers: Sequence[int], take: Callable[[int, Tensor], None]) -> None:
        """Call `take(place in layers, states)` for each layer, with states of shape (windows, positions, width)."""

        def deliver(layer: int, states: Tensor) -> None:
            take(layers.index(layer), states)
            if layer == max(layers):
                raise _Enough

        def before(_: nn.Module, arguments: tuple, keywords: dict) -> None:
            deliver(0, arguments[0] if arguments else keywords["hidden_states"])

        def after(layer: int) -> Callable[..., None]:
            return lambda _, __, output: deliver(layer, output if isinstance(output, Tensor) else output[0])

        with self._lock, ExitStack() as undo, torch.inference_mode(), suppress(_Enough):
            # A model that was handed to us is left as it came.
            for part in self.module.modules():
                if part.training:
                    part.training = False
                    undo.callback(setattr, part, "training", True)
            if getattr(self.module.config, "use_cache", False):
                self.module.config.use_cache = False
                undo.callback(setattr, self.module.config, "use_cache", True)
            for layer in layers:
                if layer == 0:
                    undo.enter_context(self.blocks[0].register_forward_pre_hook(before, with_kwargs=True))
                else:
                    undo.enter_context(self.blocks[layer - 1].register_forward_hook(after(layer)))
            self.module(input_ids=ids.to(self.device), attention_mask=mask.to(self.device))

    def probe(self) -> tuple[int, bool]:
        """The width of a state, and whether the model is causal: whether its first state ignores later tokens."""
        rows = self.module.get_input_embeddings().weight.shape[0]
        firsts: list[Tensor] = []
        for later in (rows // 3, rows // 2):
            ids = torch.tensor([[rows - 1, later, later]])
            self.read(ids, torch.ones_like(ids), [1], lambda _, states: firsts.append(states[0, 0].float()))
        return len(firsts[0]), bool((firsts[0] - firsts[1]).norm() <= 1e-6 * firsts[0].norm())

    def positions(self) -> int | None:
        """The longest input, if the model states one. Some run past it without complaint."""
        for name, part in self.module.named_modules():
            if name.endswith("position_embeddings") and isinstance(part, nn.Embedding) and part.padding_idx is not None:
                return part.num_embeddings - part.padding_idx - 1  # RoBERTa counts from its padding index
        config = self.module.config
        return getattr(config, "max_position_embeddings", None) or getattr(config, "n_positions", None)
