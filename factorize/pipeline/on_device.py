"""The stages' work with states on a GPU. States are transferred in 16 bits, in batches that fit its memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from factorize.devices import batch_bytes, upload
from factorize.dictionary.normalization import Normalization, less_own_mean

if TYPE_CHECKING:
    from torch import Tensor

Result = TypeVar("Result")

_MOST_TOKENS = 1 << 17  # per group of shards. This keeps any GPU busy, and a crash loses little.


def group_tokens(device: str, token_bytes: int) -> int:
    """Return how many tokens of `token_bytes` fit in one batch on a device. A CPU gets 0, which means one shard."""
    return 0 if device == "cpu" else max(1, min(batch_bytes(device) // token_bytes, _MOST_TOKENS))


def in_groups(
    shards: Sequence[int], sizes: np.ndarray, tokens: int, work: Callable[[Sequence[int]], Result]
) -> Iterator[tuple[Sequence[int], Result]]:
    """Yield groups of shards of up to `tokens` tokens, each with `work(group)`. Halve them if memory runs out."""
    while shards:
        count = max(1, int(np.cumsum(sizes[list(shards[: tokens + 1])]).searchsorted(tokens, "right")))
        try:
            result = work(shards[:count])
        except RuntimeError as error:
            import torch

            if count == 1 or not isinstance(error, torch.OutOfMemoryError):
                raise
            tokens = int(sizes[list(shards[:count])].sum()) // 2
            continue
        yield shards[:count], result
        shards = shards[count:]


class DeviceNormalization:
    """A `Normalization` whose arrays are on a device. Any thread may use it."""

    def __init__(self, normalization: Normalization, device: str) -> None:
        parts = normalization.mean, normalization.scale, normalization.outlier_norm
        self._mean, self._scale, self._outlier_norm = (upload(part, device) for part in parts)
        # Each thread has its own current GPU, so in a new thread the name `cuda` would mean the first GPU.
        self._is_centred, self.device = normalization.is_centred, self._mean.device

    def upload(self, array: np.ndarray) -> "Tensor":
        return upload(array, self.device)

    def unpack(self, halves: np.ndarray, exponents: np.ndarray) -> "Tensor":
        """Return stored states on the device, raw and in float32."""
        return self.upload(halves).float().mul_(self.upload(exponents).float().exp2()[:, None])

    def apply(self, states: "Tensor", layer_indexes: np.ndarray) -> tuple["Tensor", "Tensor"]:
        """Return raw `states` normalised, each for its own layer, and the mask of the outliers among them."""
        states, rows = less_own_mean(states) if self._is_centred else states, self.upload(layer_indexes)
        normalized = (states - self._mean[rows]).div_(self._scale[rows])
        return normalized, normalized.norm(dim=1) > self._outlier_norm[rows]
