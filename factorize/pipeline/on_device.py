"""The stages' work with states on a GPU. They travel in 16 bits, and batches are sized by the device's memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from factorize.dictionary.normalization import Normalization, less_own_mean

if TYPE_CHECKING:
    from torch import Tensor

Result = TypeVar("Result")

_MOST_TOKENS = 1 << 17  # in a group. So many keep any GPU busy, and a crash loses little.


def group_tokens(device: str, token_bytes: int) -> int:
    """Return how many tokens to take at once, if each needs so much of the device's memory. A CPU takes one shard."""
    if device == "cpu":
        return 0
    from factorize.transfers import batch_bytes

    return max(1, min(batch_bytes(device) // token_bytes, _MOST_TOKENS))


def in_groups(
    shards: Sequence[int], sizes: np.ndarray, tokens: int, work: Callable[[Sequence[int]], Result]
) -> Iterator[tuple[Sequence[int], Result]]:
    """Yield groups of shards of up to `tokens`, with the result of `work` on each. They halve if memory runs out."""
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
        from factorize.transfers import upload

        parts = normalization.mean, normalization.scale, normalization.outlier_norm
        self._mean, self._scale, self._outlier_norm = (upload(part, device) for part in parts)
        # A thread has a current GPU of its own, so the bare name `cuda` would mean the first one there.
        self._is_centred, self.device = normalization.is_centred, self._mean.device

    def upload(self, array: np.ndarray) -> "Tensor":
        from factorize.transfers import upload

        return upload(array, self.device)

    def unpack(self, halves: np.ndarray, exponents: np.ndarray) -> "Tensor":
        """Return stored states on the device, raw and in float32."""
        return self.upload(halves).float().mul_(self.upload(exponents).float().exp2()[:, None])

    def apply(self, states: "Tensor", layer_indexes: np.ndarray) -> tuple["Tensor", "Tensor"]:
        """Return raw `states` normalised, each for its own layer, and the mask of the outliers among them."""
        rows = self.upload(layer_indexes)
        normalized = ((less_own_mean(states) if self._is_centred else states) - self._mean[rows]).div_(
            self._scale[rows]
        )
        return normalized, normalized.norm(dim=1) > self._outlier_norm[rows]
