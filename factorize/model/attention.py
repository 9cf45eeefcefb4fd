"""Read and change the attention maps of a model of any family.

With eager attention, a block's maps are the first softmax in it over (windows, heads, positions, positions). They are
intercepted before they multiply the values, so changes to them and gradients with respect to them are exact.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from math import isqrt
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from factorize.corpus.framed import Ids
from factorize.errors import FactorizeError
from factorize.model.blocks import in_this_thread
from factorize.model.head import Head
from factorize.model.transformer import Transformer

# A function of a block's index and its maps. It returns replacement maps, or None to keep them.
OnMaps = Callable[[int, Tensor], Tensor | None]

_SOFTMAXES = (torch.nn.functional.softmax, torch.softmax, Tensor.softmax)
_BATCH_ENTRIES, _MOST_ENTRIES = 1 << 25, 1 << 28  # limits on the size of all maps, for a batch and for an input


@dataclass(frozen=True)
class Input:
    """One passage, or two passages with the special tokens that separate them."""

    ids: Ids  # without the special tokens around them
    between: range = range(0)  # the positions in `ids` of the separating tokens


class _Interceptor(TorchFunctionMode):
    def __init__(self, on_maps: OnMaps) -> None:
        super().__init__()
        self._on_maps = on_maps
        self.block: int | None = None  # the current block, until its maps have been seen

    def __torch_function__(self, call: Callable, _: Any, arguments: tuple = (), keywords: dict | None = None) -> Any:
        result = call(*arguments, **(keywords or {}))
        if call not in _SOFTMAXES or self.block is None or result.ndim != 4 or result.shape[2] != result.shape[3]:
            return result
        block, self.block = self.block, None
        return result if (changed := self._on_maps(block, result)) is None else changed


class Attention:
    """Access to a model's attention maps. Heads are numbered across the whole model, block by block."""

    def __init__(self, model: Transformer) -> None:
        self.model = model
        shapes: list[torch.Size] = []
        inputs = self.tensors([Input(np.full(5, model.tokenizer.blank))])
        watch = self.watching(lambda _, maps: shapes.append(maps.shape))
        model.backbone.read([model.backbone.end], lambda *_: None, watch, **inputs)
        if len(shapes) != model.depth or len(set(shapes)) > 1 or shapes[0][2] != inputs["input_ids"].shape[1]:
            raise FactorizeError(
                f"{model.name} gives no attention maps: not every block of it has heads that weigh all tokens by a "
                "softmax. Use a model like BERT, GPT-2 or Llama."
            )
        self.per_block = shapes[0][1]
        self.heads = self.per_block * model.depth
        self.longest = min(model.max_window, isqrt(_MOST_ENTRIES // self.heads))

    def name(self, head: int) -> tuple[int, int]:
        """Return a head's layer and its number in that layer, both from 1."""
        return int(head) // self.per_block + 1, int(head) % self.per_block + 1

    def number(self, layer: int, head: int) -> int:
        if not (1 <= layer <= self.model.depth and 1 <= head <= self.per_block):
            raise FactorizeError(
                f"There is no head {layer}-{head}: this model has 1-1 to {self.model.depth}-{self.per_block}."
            )
        return (layer - 1) * self.per_block + head - 1

    def framed(self, given: Input) -> tuple[np.ndarray, np.ndarray]:
        """Return the token id at each position of an input's maps, and a mask of the special tokens."""
        window = self.model.framed(given.ids)
        special = window.special
        special[window.kept[given.between]] = True
        return window.ids.astype(np.int64), special

    def tensors(self, inputs: Sequence[Input]) -> dict[str, Tensor]:
        """Return the model's keyword arguments for a batch of inputs, padded on the right."""
        tokenizer, config = self.model.tokenizer, self.model.backbone.tower.config
        found, _ = self.model.pad([given.ids for given in inputs])
        ids = found["input_ids"]
        if any(given.between for given in inputs) and 0 < tokenizer.second_type < getattr(config, "type_vocab_size", 0):
            starts = [len(tokenizer.prefix) + one.between.stop if one.between else ids.shape[1] for one in inputs]
            is_second = torch.arange(ids.shape[1]) >= torch.tensor(starts)[:, None]
            found["token_type_ids"] = tokenizer.second_type * is_second
        return self.model.backbone.on_device(found)

    @contextmanager
    def watching(self, on_maps: OnMaps) -> Iterator[None]:
        """Call `on_maps` in each block, and restore the model afterwards. Use it inside `Backbone.hooked`."""
        module, interceptor = self.model.backbone.tower.module, _Interceptor(on_maps)
        with ExitStack() as undo:
            if (usual := module.config._attn_implementation) != "eager":
                module.set_attn_implementation("eager")
                undo.callback(module.set_attn_implementation, usual)
            for number, block in enumerate(self.model.backbone.blocks):
                enter = in_this_thread(lambda *_, at=number: setattr(interceptor, "block", at))
                undo.enter_context(block.register_forward_pre_hook(enter))
            with interceptor:
                yield

    def _batches(
        self, inputs: Sequence[Input], work: Callable[[list[Input]], list], gradients: bool = False
    ) -> Iterator[Any]:
        """Run `work` on batches, and yield each input's index with its result."""
        lengths = np.array([len(given.ids) for given in inputs], int)
        entries = _BATCH_ENTRIES // (3 if gradients else 1)
        budget = min(self.model.tokens_for(gradients), entries // (self.heads * lengths.max(initial=1)))
        sizes = self.model.sizes([given.ids for given in inputs])
        for batch, found in self.model.in_batches(sizes, lambda at: work([inputs[n] for n in at]), budget + 1):
            yield from zip(batch, found, strict=True)

    def maps(
        self, inputs: Sequence[Input], layers: Sequence[int] = ()
    ) -> Iterator[tuple[int, tuple[np.ndarray, np.ndarray]]]:
        """Yield each input's index, with its maps (heads, from, to) and its states (`layers`, positions, width)."""
        model, read = self.model, sorted({*layers, self.model.backbone.end})

        def work(batch: list[Input]) -> list[tuple[np.ndarray, np.ndarray]]:
            given = self.tensors(batch)
            size = given["input_ids"].shape[1]
            maps = np.empty((len(batch), model.depth, self.per_block, size, size), np.float32)
            states = np.empty((len(batch), len(read), size, model.width), np.float32)

            def keep(into: np.ndarray, layer_index: int, found: Tensor) -> None:
                into[:, layer_index] = found.float().cpu().numpy()

            def take(layer_index: int, found: Tensor) -> None:
                keep(states, layer_index, model.finite(found.float(), read[layer_index]))

            model.backbone.read(read, take, self.watching(lambda block, found: keep(maps, block, found)), **given)
            flat, layer_indexes = maps.reshape(len(batch), self.heads, size, size), [*map(read.index, layers)]
            ends = given["attention_mask"].sum(dim=1).tolist()
            return [(flat[row, :, :end, :end], states[row, layer_indexes, :end]) for row, end in enumerate(ends)]

        return self._batches(inputs, work)

    def loss_gradients(
        self, inputs: Sequence[Input], pose: Callable[[Input], tuple[Input, np.ndarray, np.ndarray]]
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each input's index, with the gradient of its summed loss with respect to its maps (heads, from, to).

        `pose` returns the model's actual input, the positions to predict, and the correct tokens.
        """
        model, head = self.model, Head(self.model)

        @torch.inference_mode(False)
        def work(batch: list[Input]) -> list[np.ndarray]:
            seen, asked, answers = zip(*map(pose, batch), strict=True)
            given, maps = self.tensors(seen), list[Tensor]()
            shape, places = given["input_ids"].shape, [model.framed(one.ids).kept for one in seen]
            wanted = torch.from_numpy(np.concatenate([n * shape[1] + places[n][at] for n, at in enumerate(asked)]))
            with model.backbone.hooked({}, shape, model.whole, gradients=True):
                # The maps need a gradient even if the model's weights are frozen.
                with self.watching(lambda _, found: maps.append(found.requires_grad_())):
                    logits = head.project(given, wanted)
                right = torch.from_numpy(np.concatenate(answers)).long().to(logits.device)
                loss = torch.nn.functional.cross_entropy(logits, right, reduction="sum")
                slopes = torch.cat(torch.autograd.grad(loss, maps), dim=1).float().cpu().numpy()
            return [slopes[row, :, :end, :end] for row, end in enumerate(given["attention_mask"].sum(dim=1).tolist())]

        return self._batches(inputs, work, gradients=True)
