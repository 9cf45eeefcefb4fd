"""Put a model into the state that our passes need, and leave it as it was afterwards. It may be the user's own."""

import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn


class _Uncompiled:
    """A context in which compiled code runs as it was written. Compiled code misses a hook that is added later.

    torch has one such switch for the whole process, so it is set by the first who enters, and reset by the last.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users and "torch._dynamo" in sys.modules:  # without that module, nothing is compiled
                self._undo.enter_context(torch.compiler.set_stance("force_eager"))
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


UNCOMPILED = _Uncompiled()


def _put_back(place: dict[str, Any], entries: dict[str, Any]) -> None:
    for name in place.keys() - entries.keys():
        del place[name]
    place.update(entries)


def _keep(undo: ExitStack, part: nn.Module) -> None:
    """Arrange to undo what a pass leaves in a module.

    Only a module without weights is put back whole. One with weights may change them, and keep a note of that.
    """
    state = vars(part)
    if "Rotary" in type(part).__name__ and not part._parameters:  # a long input changes its frequencies
        undo.callback(_put_back, state, dict(state))
        undo.callback(_put_back, part._buffers, dict(part._buffers))
        part._buffers.update({name: own.clone() for name, own in part._buffers.items() if own is not None})
    if "rope_deltas" in state:  # Qwen's multimodal models note these for the next step of a generation
        undo.callback(state.__setitem__, "rope_deltas", state["rope_deltas"])
    if state.get("attention_type") == "block_sparse":  # BigBird replaces its attention for good on a short input
        undo.callback(state.__setitem__, "attention_type", "block_sparse")
        undo.callback(part._modules.update, dict(part._modules))
        undo.enter_context(torch.random.fork_rng(devices=[]))
    if part.training:
        part.training = False
        undo.callback(setattr, part, "training", True)


@contextmanager
def borrowed(model: nn.Module, configs: Iterable[Any]) -> Iterator[None]:
    """Run a model uncompiled, and without dropout, a key-value cache or the caller's autocast."""
    with UNCOMPILED, ExitStack() as undo:
        for part in model.modules():
            _keep(undo, part)
        for config in configs:
            if getattr(config, "use_cache", False):
                config.use_cache = False
                undo.callback(setattr, config, "use_cache", True)
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            undo.enter_context(torch.autocast(device, enabled=False))
        yield
