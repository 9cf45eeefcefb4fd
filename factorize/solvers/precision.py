"""Matrix products in true float32, whatever the caller has asked of torch for its own.

TF32 keeps 10 bits of each number, and bfloat16 keeps 7. A certificate from such products could be wrong by more than
the tolerance.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from factorize.threads import SharedSetting


def _switches() -> list[Any]:
    """Return the switches that torch has had for each backend since version 2.9, beside its older one for all."""
    backends = torch.backends.cuda.matmul, getattr(torch.backends.mkldnn, "matmul", None)
    return [backend for backend in backends if hasattr(backend, "fp32_precision")]


def rounds_to_tf32(device: torch.device) -> bool:
    """Say whether float32 products on a device are rounded to TF32 now."""
    matmul = torch.backends.cuda.matmul
    return device.type == "cuda" and (matmul.fp32_precision == "tf32" if _switches() else matmul.allow_tf32)


def _put_back(switch: Any, value: str) -> None:
    """A switch reads as its parent does until it is set, and then it must go on following its parent."""
    switch.fp32_precision = "none"
    if switch.fp32_precision != value:
        switch.fp32_precision = value


@contextmanager
def _highest_precision() -> Iterator[None]:
    older = "highest"
    with suppress(RuntimeError):  # torch refuses to read the older switch once the newer ones disagree with it
        older = torch.get_float32_matmul_precision()
    with ExitStack() as stack:
        rough = [switch for switch in _switches() if switch.fp32_precision not in ("none", "ieee")]
        for switch in _switches() if older != "highest" else rough:
            stack.callback(_put_back, switch, switch.fp32_precision)
        if older != "highest":
            stack.callback(torch.set_float32_matmul_precision, older)
            torch.set_float32_matmul_precision("highest")
        for switch in rough:
            switch.fp32_precision = "ieee"
        yield


_HIGHEST = SharedSetting(_highest_precision)


@contextmanager
def true_products(device: torch.device) -> Iterator[None]:
    """Turn off TF32, bfloat16 products and autocast, and then leave them as they were."""
    with _HIGHEST.held(), torch.autocast(device.type, enabled=False):
        yield
