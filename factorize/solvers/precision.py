"""Matrix multiplication in full float32 precision, whatever precision the caller has set in torch.

TF32 keeps 10 bits of each number, and bfloat16 keeps 7. A violation that is computed with them could be wrong by
more than the tolerance.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from factorize.threads import SharedSetting


def _switches() -> list[Any]:
    """Return torch's precision switches for single backends. Before version 2.9, it has only one global switch."""
    backends = torch.backends.cuda.matmul, getattr(torch.backends.mkldnn, "matmul", None)
    return [backend for backend in backends if hasattr(backend, "fp32_precision")]


def rounds_to_tf32(device: torch.device) -> bool:
    """Say whether float32 matrix multiplications on a device are currently rounded to TF32."""
    matmul = torch.backends.cuda.matmul
    return device.type == "cuda" and (matmul.fp32_precision == "tf32" if _switches() else matmul.allow_tf32)


def _restore(switch: Any, value: str) -> None:
    """Set a switch back to `value`. If it had inherited that value from its parent switch, let it inherit again."""
    switch.fp32_precision = "none"
    if switch.fp32_precision != value:
        switch.fp32_precision = value


@contextmanager
def _highest_precision() -> Iterator[None]:
    global_precision = "highest"
    with suppress(RuntimeError):  # torch refuses to read the global switch if a backend's disagrees with it
        global_precision = torch.get_float32_matmul_precision()
    with ExitStack() as stack:
        lowered = [switch for switch in _switches() if switch.fp32_precision not in ("none", "ieee")]
        for switch in _switches() if global_precision != "highest" else lowered:
            stack.callback(_restore, switch, switch.fp32_precision)
        if global_precision != "highest":
            stack.callback(torch.set_float32_matmul_precision, global_precision)
            torch.set_float32_matmul_precision("highest")
        for switch in lowered:
            switch.fp32_precision = "ieee"
        yield


_HIGHEST = SharedSetting(_highest_precision)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Turn off TF32, bfloat16 multiplication and autocast inside the block, and restore them afterwards."""
    with _HIGHEST.held(), torch.autocast(device.type, enabled=False):
        yield
