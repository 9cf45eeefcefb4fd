"""Reading states from any transformer that is a list of blocks.

Layer 0 is the input of the first block, and layer `l` the output of block `l`. Hooks read them there, because
for some families the last of `hidden_states` comes after a final norm. The last hook ends the pass.
"""

import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from factorize.errors import FactorizeError
from factorize.model.products import quick_products

# Given a layer's states (windows, positions, width), it returns others to go on with, or None to leave them.
Hook = Callable[[Tensor], Tensor | None]

_POSITION_TABLE = re.compile(r"(?:^|\.)(?:wpe|position_embeddings?|positions_embed|embed_positions)$")


class _Enough(Exception):
    """Raised from a hook once the last layer wanted has been read."""


@contextmanager
def _remembering(block: nn.Module, number: int, outputs: list[Any]) -> Iterator[None]:
    run, own = block.forward, vars(block).get("forward")  # accelerate gives a block a forward of its own

    def forward(*arguments: Any, **keywords: Any) -> Any:
        if number == len(outputs):
            outputs.append(run(*arguments, **keywords))
        output = outputs[number]
        # Copies, since a later block may write into its input.
        return output.clone() if isinstance(output, Tensor) else (output[0].clone(), *output[1:])

    vars(block)["forward"] = forward
    try:
        yield
    finally:
        del vars(block)["forward"]
        if own is not None:
            vars(block)["forward"] = own


class Backbone:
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

    def _attach(self, layer: int, hook: Hook) -> Any:
        def before(_: nn.Module, arguments: tuple, keywords: dict) -> Any:
            if (changed := hook(arguments[0] if arguments else keywords["hidden_states"])) is None:
                return None
            return ((changed, *arguments[1:]), keywords) if arguments else ((), {**keywords, "hidden_states": changed})

        def after(_: nn.Module, __: tuple, output: Any) -> Any:
            changed = hook(output if isinstance(output, Tensor) else output[0])
            return changed if changed is None or isinstance(output, Tensor) else (changed, *output[1:])

        # Ahead of any other hook, so that those see what the next block sees.
        if layer == 0:
            return self.blocks[0].register_forward_pre_hook(before, prepend=True, with_kwargs=True)
        return self.blocks[layer - 1].register_forward_hook(after, prepend=True)

    @contextmanager
    def hooked(
        self, hooks: Mapping[int, Hook], whole: Any = None, gradients: bool = False, outputs: list[Any] | None = None
    ) -> Iterator[None]:
        """Sole use of the backbone, or of the `whole` model round it, which is then left as it came.

        `outputs` has those of the first blocks for the same input, which are then not run. The others' are added.
        """
        with self._lock, ExitStack() as undo, torch.inference_mode(not gradients), torch.set_grad_enabled(gradients):
            for part in (self.module if whole is None else whole).modules():
                if part.training:
                    part.training = False
                    undo.callback(setattr, part, "training", True)
            if getattr(self.module.config, "use_cache", False):
                self.module.config.use_cache = False
                undo.callback(setattr, self.module.config, "use_cache", True)
            for layer, hook in hooks.items():
                undo.enter_context(self._attach(layer, hook))
            if outputs is not None:
                for number, block in enumerate(self.blocks):
                    undo.enter_context(_remembering(block, number, outputs))
            with quick_products(self.device):
                yield

    def read(
        self,
        layers: Sequence[int],
        take: Callable[[int, Tensor], None],
        watch: AbstractContextManager | None = None,
        gradients: bool = False,
        /,
        **inputs: Tensor,
    ) -> None:
        """Call `take(layer_index, states)` for each layer, in a pass that runs inside `watch`.

        Gradients are also kept if an input asks for them.
        """

        def deliver(layer_index: int, states: Tensor) -> None:
            take(layer_index, states)
            if layers[layer_index] == max(layers):
                raise _Enough

        hooks = {layer: partial(deliver, layer_index) for layer_index, layer in enumerate(layers)}
        gradients = gradients or any(given.requires_grad for given in inputs.values())
        with self.hooked(hooks, gradients=gradients), watch or nullcontext(), suppress(_Enough):
            self.module(**{name: given.to(self.device) for name, given in inputs.items()})

    def states(self, layer: int, **inputs: Tensor) -> Tensor:
        """float32 (windows, positions, width)"""
        found: list[Tensor] = []
        self.read([layer], lambda _, states: found.append(states.float()), **inputs)
        return found[0]

    def probe(self) -> tuple[int, bool]:
        """The width of a state, and whether the model is causal: whether its first state ignores later tokens."""
        rows = self.module.get_input_embeddings().weight.shape[0]
        firsts: list[Tensor] = []
        for later in (rows // 3, rows // 2):
            ids = torch.tensor([[rows - 1, later, later]])
            firsts.append(self.states(1, input_ids=ids, attention_mask=torch.ones_like(ids))[0, 0])
        return len(firsts[0]), bool((firsts[0] - firsts[1]).norm() <= 1e-6 * firsts[0].norm())

    def first_position(self) -> int:
        """The number of the first position: RoBERTa counts from its padding index."""
        for name, part in self.module.named_modules():
            if name.endswith("position_embeddings") and isinstance(part, nn.Embedding) and part.padding_idx is not None:
                return part.padding_idx + 1
        return 0

    def position_table(self) -> Tensor | None:
        """(positions, width), from the first that is used. None where positions are relative or rotary."""
        for name, part in self.module.named_modules():
            if isinstance(part, nn.Embedding) and _POSITION_TABLE.search(name):
                first = getattr(part, "offset", 0) + self.first_position()  # BART and OPT state an offset
                return part.weight.detach()[first:].float().cpu()
        return None

    def positions(self) -> int | None:
        """The longest input, if the model states one. Some run past it without complaint."""
        config = self.module.config
        stated = getattr(config, "max_position_embeddings", None) or getattr(config, "n_positions", None)
        return stated and stated - self.first_position()
