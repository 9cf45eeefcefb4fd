"""Two trials of a model on a few sentences: whether its own type is exact enough, and where its attention sink is."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from factorize.learning.outliers import OUTLIER_RATIO

if TYPE_CHECKING:
    from factorize.model.transformer import Transformer

_SENTENCES = [
    "The old bridge was closed after the flood, so the buses took a longer road.",
    "Yesterday we asked why prices had risen by 12 percent, and nobody knew.",
    "She opened the file, changed two lines, and ran the tests again.",
]
_MOST_ERROR = 0.05  # of a typical state, relative to its distance from the mean. That adds 0.0025 to the FVU.
_INSTRUCTIONS = {"bfloat16": ("avx512_bf16", "amx_bf16"), "float16": ("amx_fp16",)}


def own_dtype(config: Any, device: str) -> str:
    """Return the checkpoint's own type if the device multiplies it faster than float32, and else float32."""
    own = str(getattr(config, "dtype", None)).removeprefix("torch.")
    if own not in _INSTRUCTIONS:
        return "float32"
    if torch.device(device).type == "cuda":
        return own if own == "float16" or torch.cuda.get_device_capability(device) >= (8, 0) else "float32"
    has = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    is_allowed = torch.backends.cpu.get_cpu_capability() == "AVX512"  # The user may hold torch to older instructions.
    return own if device == "cpu" and is_allowed and any(map(has.get, _INSTRUCTIONS[own])) else "float32"


def _windows(model: "Transformer") -> list[np.ndarray]:
    windows = [table[: model.max_window - model.special_tokens - 1, 0] for table in model.tokenizer(_SENTENCES)]
    return [own for own in windows if len(own) > 2] or [model.trials.ordinary[: model.trials.length // 2]]


def rounding_error(model: "Transformer") -> float:
    """Return how far a model's type moves a typical state from that of float32, at the worst layer."""
    inputs, kept = model.pad(_windows(model))
    if (exact := model.trials.in_float32(inputs)) is None:
        return np.inf
    errors = []
    for pair in zip(model.trials.states(inputs), exact, strict=True):
        own, right = (states.flatten(0, 1).float().cpu()[kept] for states in pair)
        spread = (right - right.median(dim=0).values).norm(dim=1).median().clamp_min(1e-30)
        errors.append(float(((own - right).norm(dim=1).median() / spread).nan_to_num(np.inf)))
    return max(errors)


def magnifies_rounding(model: "Transformer") -> bool:
    return rounding_error(model) > _MOST_ERROR


def _has_sink_on_first_word(model: "Transformer") -> bool:
    windows, layers = _windows(model), range(1, model.depth + 1)
    norms = np.linalg.norm(model.states(windows, layers), axis=2)
    firsts = norms[:, np.cumsum([0, *map(len, windows[:-1])])]
    return bool((np.median(firsts, axis=1) > OUTLIER_RATIO * np.median(norms, axis=1)).any())


def choose_sink_token(model: "Transformer") -> str:
    """Return `newline` if a causal model makes its first word an attention sink, and a line break can take that role.

    A sink has a huge state, which says nothing of its word. Most models put it on their start token.
    """
    if not (model.causal and len(model.tokenizer(["\n"])[0]) and _has_sink_on_first_word(model)):
        return "none"
    return "none" if _has_sink_on_first_word(model.viewed("residual", "newline")) else "newline"
