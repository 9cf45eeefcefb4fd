"""A model and its tokenizer: windows of token ids in, states out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch

from factorize.corpus.passages import valid_text
from factorize.corpus.reading import read_strings
from factorize.corpus.windows import Window, cut_passages
from factorize.errors import FactorizeError
from factorize.model.blocks import Backbone
from factorize.model.identity import hash_weights, material_config
from factorize.model.tokenizer import Tokenizer
from factorize.store.manifest import ModelIdentity

_CPU_BATCH_TOKENS = 1536
_GPU_BATCH_TOKENS = 16_384
_BATCH_OVERHEAD = 48  # what another batch costs, in tokens: a pass reads all the weights, however short it is

Result = TypeVar("Result")


def plan_batches(lengths: np.ndarray, batch_tokens: int) -> list[np.ndarray]:
    """Numbers of windows, longest first. A batch ends when it is full, or its padding outweighs another batch."""
    order = np.argsort(-lengths, kind="stable")
    batches, first, padding = [], 0, 0
    for at in range(1, len(order)):
        longest = lengths[order[first]]
        padding += longest - lengths[order[at]]
        if (at - first + 1) * longest > batch_tokens or padding > max(_BATCH_OVERHEAD, batch_tokens // 32):
            batches.append(order[first:at])
            first, padding = at, 0
    return [*batches, order[first:]] if len(order) else []


class Transformer:
    """`whole` gives the model with its output head, or None if it has none. It is called only if one is needed."""

    def __init__(
        self, model: Any, tokenizer: Any, name: str, commit: str | None, whole: Callable[["Transformer"], Any]
    ) -> None:
        self._whole = whole
        self.name = name or f"<a loaded {type(model).__name__}>"
        self.commit = commit
        self.backbone = Backbone(model)
        self.depth = len(self.backbone.blocks)
        self.width, self.causal = self.backbone.probe()
        self.tokenizer = Tokenizer(tokenizer, self.causal)
        self.special_tokens = len(self.tokenizer.prefix) + len(self.tokenizer.suffix)
        # An unset `model_max_length` is 1e30.
        self.max_window = int(self.backbone.positions() or min(tokenizer.model_max_length, 1 << 20))
        self.dtype = str(next(self.backbone.module.parameters()).dtype).removeprefix("torch.")
        self.batch_tokens = _CPU_BATCH_TOKENS if self.backbone.device.type == "cpu" else _GPU_BATCH_TOKENS
        self._embedded = self.backbone.module.get_input_embeddings().weight.shape[0]

    @cached_property
    def identity(self) -> ModelIdentity:
        module = self.backbone.module
        content = hash_weights(module), self.tokenizer.fingerprint(), material_config(module.config)
        return ModelIdentity(self.name, self.commit, *content, self.depth, self.width, self.causal)

    @cached_property
    def whole(self) -> Any:
        return self._whole(self)

    def cut(self, texts: Iterable[str], window: int) -> list[tuple[int, Window]]:
        """Return the texts' windows of up to `window` tokens, special ones included, each with its text's number."""
        passages = (replace(passage, text=valid_text(passage.text)) for passage in read_strings(texts))
        cut = cut_passages(passages, self.tokenizer, window - self.special_tokens)
        return [(passage.row, part) for passage, parts in cut for part in parts]

    def pad(self, windows: Sequence[np.ndarray]) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Framed ids padded on the right, their mask, and the flat positions of the real tokens."""
        prefix, suffix = self.tokenizer.prefix, self.tokenizer.suffix
        lengths = np.array([len(window) for window in windows])[:, None]
        positions = np.arange(lengths.max() + self.special_tokens)
        # Any id serves as padding: it is masked, and comes after every position that matters.
        ids = np.zeros((len(windows), len(positions)), np.int64)
        for row, window in zip(ids, windows, strict=True):
            row[: len(window) + self.special_tokens] = np.concatenate([prefix, window, suffix])
        if ids.max() >= self._embedded:
            raise FactorizeError(
                f"The tokenizer gives the id {ids.max()}, but {self.name} embeds only {self._embedded} tokens. "
                "Use the model's own tokenizer."
            )
        mask = positions < lengths + self.special_tokens
        real = (positions >= len(prefix)) & (positions < len(prefix) + lengths)
        return torch.from_numpy(ids), torch.from_numpy(mask).long(), torch.from_numpy(np.flatnonzero(real))

    def in_batches(
        self, lengths: np.ndarray, work: Callable[[list[int]], Result], most: int | None = None
    ) -> Iterator[tuple[list[int], Result]]:
        """`work` on batches of numbers of windows, which are halved when the device's memory runs out."""
        waiting = plan_batches(lengths + self.special_tokens, min(self.batch_tokens, most or self.batch_tokens))[::-1]
        while waiting:
            batch = waiting.pop()
            try:
                result = work(batch.tolist())
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                self.batch_tokens = max(1, self.batch_tokens // 2)
                waiting += np.array_split(batch, 2)
                continue
            yield batch.tolist(), result

    def rows_in_batches(
        self, lengths: np.ndarray, width: int, work: Callable[[list[int]], torch.Tensor], most: int | None = None
    ) -> np.ndarray:
        """Return the float32 rows (windows, width) that `work` gives for each batch, in the windows' order."""
        out = np.empty((len(lengths), width), np.float32)
        for batch, rows in self.in_batches(lengths, work, most):
            out[batch] = rows.numpy(force=True)
        return out

    def read(
        self,
        windows: Sequence[np.ndarray],
        layers: Sequence[int],
        take: Callable[[int, torch.Tensor, torch.Tensor], object],
        advance: Callable[[int], None] = lambda _: None,
        framed: bool = False,
    ) -> None:
        """Call `take(layer_index, tokens, states)` for each batch and layer, while the states are in the cache.

        Tokens count through `windows`; if `framed`, with the special ones round each. The states are float32
        (tokens, width), and the callee's to change.
        """
        lengths = np.array([len(window) for window in windows], np.int64)
        counts = lengths + framed * self.special_tokens
        firsts = np.cumsum(counts) - counts

        def work(batch: list[int]) -> int:
            ids, mask, real = self.pad([windows[number] for number in batch])
            tokens = torch.from_numpy(np.concatenate([firsts[number] + np.arange(counts[number]) for number in batch]))
            real = (mask.flatten().nonzero()[:, 0] if framed else real).to(self.backbone.device)

            def deliver(layer_index: int, states: torch.Tensor) -> None:
                rows = states.flatten(0, 1).index_select(0, real).float()
                take(layer_index, tokens, self.finite(rows, layers[layer_index]))

            self.backbone.read(layers, deliver, input_ids=ids, attention_mask=mask)
            return len(tokens)

        for _, done in self.in_batches(lengths, work):
            advance(done)

    def states(self, windows: Sequence[np.ndarray], layers: Sequence[int]) -> np.ndarray:
        """float32 (layers, tokens, width), for the windows' tokens in order."""
        out = torch.empty(len(layers), sum(map(len, windows)), self.width, dtype=torch.float32)
        self.read(
            windows, layers, lambda layer_index, tokens, states: out[layer_index].index_copy_(0, tokens, states.cpu())
        )
        return out.numpy()

    def finite(self, states: torch.Tensor, layer: int) -> torch.Tensor:
        if not states.sum().isfinite():  # a sum is finite only if all its terms are
            cure = "Check its weights." if self.dtype == "float32" else "Use --dtype float32."
            raise FactorizeError(f"{self.name} gives NaN or infinite states at layer {layer} in {self.dtype}. {cure}")
        return states
