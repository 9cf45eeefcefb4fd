"""Read and change the states of any transformer that is a list of blocks.

Layer 0 is the input of the first block, and layer `l` the output of block `l`. Hooks read them there, because
for some families the last of `hidden_states` comes after a final norm. The last hook ends the pass.

At another *site* than that residual stream, layer `l` is what the MLP or the attention of block `l` adds to the stream.
Layer 0 is still the input of the first block, and the stream after the last block gets the number `end`.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from factorize.errors import FactorizeError
from factorize.model.borrowing import borrowed
from factorize.model.products import fast_matmul
from factorize.model.tower import Tower
from factorize.model.widening import InFloat32

# Given a layer's states (windows, positions, width), a hook returns replacements, or None to keep them.
Hook = Callable[[Tensor], Tensor | None]

# Hooks and modes belong to the model object, so all who share one object share its lock.
_LOCKS: WeakKeyDictionary[nn.Module, threading.Lock] = WeakKeyDictionary()
IS_OUR_PASS = ContextVar("is_our_pass", default=False)


class ShapeError(FactorizeError):
    """The blocks did not give one state for each token."""

    def __init__(self, found: str) -> None:
        super().__init__(f"The model's blocks pass on {found}, not one state for each token. Use another model.")
        self.found = found


class _StopPass(Exception):
    """A hook raises this to end the forward pass, once the last requested layer has been read."""


def in_this_thread(hook: Callable[..., Any]) -> Callable[..., Any]:
    """Return a torch hook that does nothing in other threads, where the model's owner may be using it."""
    owner = threading.get_ident()
    return lambda *arguments: hook(*arguments) if threading.get_ident() == owner else None


@contextmanager
def entering(managers: Iterable[AbstractContextManager]) -> Iterator[None]:
    """Enter all the context managers. Pass a generator, so that no hook is registered before this is entered."""
    with ExitStack() as undo:
        for manager in managers:
            undo.enter_context(manager)
        yield


def _edit_output(edit: Hook, _: nn.Module, __: tuple, output: Any) -> Any:
    changed = edit(output if isinstance(output, Tensor) else output[0])
    return changed if changed is None or isinstance(output, Tensor) else (changed, *output[1:])


def editing_output(module: nn.Module, edit: Hook) -> Any:
    """Register a hook that passes a module's output through `edit`, in this thread. Return the hook's handle."""
    return module.register_forward_hook(in_this_thread(partial(_edit_output, edit)), prepend=True)


def _outside_our_passes(hook: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: None if IS_OUR_PASS.get() else hook(*arguments)


@contextmanager
def with_forward(block: nn.Module, replacement: Callable[..., Any]) -> Iterator[None]:
    """In this thread, call `replacement` in place of a block's forward, which it gets as its first argument."""
    run, own = block.forward, vars(block).get("forward")  # accelerate gives a block a forward of its own
    owner = threading.get_ident()

    def forward(*arguments: Any, **keywords: Any) -> Any:
        return (partial(replacement, run) if threading.get_ident() == owner else run)(*arguments, **keywords)

    vars(block)["forward"] = forward
    try:
        yield
    finally:
        del vars(block)["forward"]
        if own is not None:
            vars(block)["forward"] = own


def _cached_forward(
    number: int, outputs: list[Any], run: Callable[..., Any], /, *arguments: Any, **keywords: Any
) -> Any:
    if number == len(outputs):
        outputs.append(run(*arguments, **keywords))
    output = outputs[number]
    # Return copies, since a later block may write into its input.
    return output.clone() if isinstance(output, Tensor) else (output[0].clone(), *output[1:])


@dataclass(frozen=True)
class Backbone:
    """A model without its head or decoder. `self_check` finds the fields with which its states come out right."""

    module: Any  # what is called: the tower itself, or a multimodal model around it
    tower: Tower
    length_first: bool = False  # whether the blocks pass on (positions, windows, width), as XLNet's do
    at_inputs: bool = False  # whether a layer is read as the next block's input, since it changes on the way there
    final_norm: nn.Module | None = None  # if set, the last layer is read as this norm's input, for the same reason
    site: tuple[nn.Module, ...] = ()  # at another site than the residual stream, the module of each block that gives it

    @property
    def end(self) -> int:
        """The layer that stands for the residual stream after the last block."""
        return len(self.blocks) + bool(self.site)

    @property
    def blocks(self) -> nn.ModuleList:
        return self.tower.blocks

    @property
    def device(self) -> torch.device:
        return self.tower.device

    def through_view(self, hook: Hook, shape: Sequence[int] | None, inner: Tensor) -> Tensor | None:
        """Call `hook` on a tensor from inside the model, as (windows, positions, width) for an input of `shape`.

        The model may have added padding of its own on the right, as Longformer does. The hook does not see that.
        Without a shape, as in generation, the hook sees all that there is.
        """
        if inner.ndim == 2 and shape and len(inner) == shape[0] * shape[1]:  # OPT's MLP gets all tokens in one axis.
            flat = self.through_view(hook, shape, inner.view(*shape, -1))
            return None if flat is None else flat.reshape(inner.shape)
        whole = inner.transpose(0, 1) if self.length_first and inner.ndim == 3 else inner
        shape = whole.shape[:2] if shape is None else shape
        if whole.ndim != 3 or len(whole) != shape[0] or whole.shape[1] < shape[1]:
            kind = "several streams, in " if inner.ndim > 3 else ""
            raise ShapeError(f"{kind}the shape {tuple(inner.shape)} for {shape[0]} text(s) of {shape[1]} tokens")
        is_padded = whole.shape[1] > shape[1]
        if (changed := hook(whole[:, : shape[1]] if is_padded else whole)) is None:
            return None
        changed = torch.cat([changed, whole[:, shape[1] :]], dim=1) if is_padded else changed
        return changed.transpose(0, 1).contiguous() if self.length_first else changed

    def _attach(self, layer: int, hook: Hook, guard: Callable[[Any], Any] = in_this_thread) -> Any:
        def before(_: nn.Module, arguments: tuple, keywords: dict) -> Any:
            name = next((name for name in ("hidden_states", "x") if name in keywords), "hidden_states")
            if (changed := hook(arguments[0] if arguments else keywords[name])) is None:
                return None
            return ((changed, *arguments[1:]), keywords) if arguments else ((), {**keywords, name: changed})

        after = partial(_edit_output, hook)
        if self.site and 0 < layer < self.end:
            return self.site[layer - 1].register_forward_hook(guard(after))
        layer = min(layer, len(self.blocks))
        # Our hook runs first, so that other hooks see what the next block sees.
        following = self.blocks[layer] if layer < len(self.blocks) else self.final_norm
        if following is not None and (layer == 0 or self.at_inputs):
            return following.register_forward_pre_hook(guard(before), prepend=True, with_kwargs=True)
        return self.blocks[layer - 1].register_forward_hook(guard(after), prepend=True)

    def attach_for_owner(self, layer: int, hook: Hook) -> AbstractContextManager:
        """Hook the user's own forward passes, in any thread, until the returned context exits. Ours skip the hook."""
        return self._attach(layer, partial(self.through_view, hook, None), _outside_our_passes)

    @contextmanager
    def hooked(
        self,
        hooks: Mapping[int, Hook],
        shape: Sequence[int] | None,
        whole: Any = None,
        gradients: bool = False,
        outputs: list[Any] | None = None,
        in_float32: bool = False,
    ) -> Iterator[None]:
        """Lock the backbone, or the `whole` model around it, and attach `hooks`. The model is restored afterwards.

        `shape` is that of the input ids. `outputs` caches the blocks' outputs for one input: a block whose output is in
        the list is not run, and the outputs of the other blocks are appended. With `in_float32`, a model of a smaller
        type computes in float32.
        """
        lock, waiting = _LOCKS.setdefault(self.blocks, threading.Lock()), set(hooks)

        def call(layer: int, hook: Hook, inner: Tensor) -> Tensor | None:
            waiting.discard(layer)
            return self.through_view(hook, shape, inner)

        with lock, ExitStack() as undo, torch.inference_mode(not gradients), torch.set_grad_enabled(gradients):
            undo.callback(IS_OUR_PASS.reset, IS_OUR_PASS.set(True))
            undo.enter_context(
                borrowed(self.module if whole is None else whole, (self.module.config, self.tower.config))
            )
            for layer, hook in hooks.items():
                undo.enter_context(self._attach(layer, partial(call, layer, hook)))
            if outputs is not None:
                for number, block in enumerate(self.blocks):
                    undo.enter_context(with_forward(block, partial(_cached_forward, number, outputs)))
            with InFloat32() if in_float32 and self.tower.dtype.itemsize < 4 else fast_matmul(self.device):
                yield
        if waiting:
            raise ShapeError(f"nothing at layer {min(waiting)}")

    def on_device(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        device = self.device
        return {name: given.to(device) for name, given in inputs.items()}

    def read(
        self,
        layers: Sequence[int],
        take: Callable[[int, Tensor], None],
        watch: AbstractContextManager | None = None,
        gradients: bool = False,
        /,
        **inputs: Tensor,
    ) -> None:
        """Run a forward pass inside the context `watch`, and call `take(layer_index, states)` for each layer."""

        def deliver(layer_index: int, states: Tensor) -> None:
            take(layer_index, states)
            if layers[layer_index] == max(layers):
                raise _StopPass

        hooks = {layer: partial(deliver, layer_index) for layer_index, layer in enumerate(layers)}
        shape = inputs["input_ids"].shape
        with self.hooked(hooks, shape, gradients=gradients), watch or nullcontext(), suppress(_StopPass):
            self.module(**self.on_device(inputs))

    def states(
        self, layer: int, watch: AbstractContextManager | None = None, gradients: bool = False, /, **inputs: Tensor
    ) -> Tensor:
        """Return one layer's states as float32 (windows, positions, width). The other arguments are those of `read`."""
        found: list[Tensor] = []
        self.read([layer], lambda _, states: found.append(states.float()), watch, gradients, **inputs)
        return found[0]
