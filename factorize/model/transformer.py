"""A model with its tokenizer, which turns windows of token ids into states."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, TypeVar

import numpy as np
import torch

from factorize.corpus.framed import Framed, Ids, UnitText, frame
from factorize.devices import batch_bytes, halving, upload
from factorize.errors import FactorizeError
from factorize.model.blocks import Backbone
from factorize.model.identity import Hashes, cached_hashes, hash_weights, material_config
from factorize.model.parallel_passes import ParallelPasses
from factorize.model.self_check import TRIAL_LENGTH, Batching, check_model, check_site
from factorize.model.sites import site_modules
from factorize.model.state_model import StateModel
from factorize.model.tokenizer import Tokenizer
from factorize.store.manifest import ModelIdentity

# The suffixes of the class names of models that give a label to a whole text, and to each token.
CLASSIFIER, TAGGER = "ForSequenceClassification", "ForTokenClassification"

_CPU_BATCH_TOKENS = 1536
_FEWEST_BATCH_NUMBERS = 300_000  # tokens times width. With fewer, a pass spends too much of its time in Python.
_GPU_BATCH_TOKENS = (1024, 65_536)  # the least and the most
_BYTES_PER_DIMENSION = 128  # the rough memory of a token in a pass: a block holds some thirty vectors of its width
_CPU_GRADIENT_BYTES = 1 << 30  # for all blocks of a batch together
_BATCH_OVERHEAD = 32  # the cost of one more batch, in tokens: even a short pass reads all the weights

Result = TypeVar("Result")


def plan_batches(lengths: np.ndarray, batch_tokens: int, padded: bool = True) -> list[np.ndarray]:
    """Group window indices into batches, longest first, so that padding and overhead together cost the least."""
    order = np.argsort(-lengths, kind="stable")
    descending, overhead = lengths[order], max(_BATCH_OVERHEAD, batch_tokens // 64)
    limits = np.full(len(order), len(order)) if padded else np.searchsorted(-descending, -descending, "right")
    # For each position in the order: the lowest cost of all later windows, and the end of their first batch.
    costs, ends = np.zeros(len(order) + 1, np.int64), np.zeros(len(order), np.int64)
    for first in reversed(range(len(order))):
        longest = int(descending[first])
        stops = np.arange(min(limits[first], first + max(1, batch_tokens // max(longest, 1))), first, -1)
        choices = overhead + (stops - first) * longest + costs[stops]
        costs[first], ends[first] = choices.min(), stops[choices.argmin()]
    batches, first = [], 0
    while first < len(order):
        batches.append(order[first : ends[first]])
        first = ends[first]
    return batches


@dataclass(frozen=True)
class Origin:
    name: str
    commit: str | None = None
    base: str | None = None  # the model under an adapter, with its commit
    saved_as: str | None = None  # the class that a checkpoint names; None for a model that the user has loaded


def _predicts_words(model: Any, causal: bool) -> bool:
    """Say whether a model's head predicts the next token from causal states, or a masked one from the others."""
    from transformers.models.auto import modeling_auto as known

    if model.config.is_encoder_decoder or model.base_model is model or model.get_output_embeddings() is None:
        return False
    name = type(model).__name__
    # XLNet's head needs a second stream of states. An embedding model may still have the head of its base decoder.
    generating = (known.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, known.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES)
    is_for_next_tokens = any(name in names.values() for names in generating)
    return causal or not is_for_next_tokens or name in known.MODEL_FOR_MASKED_LM_MAPPING_NAMES.values()


class Transformer(StateModel):
    """A model that has passed `check_model`, with its tokenizer.

    `has_head` is false if the weights of its head are random. `files_key` identifies the files that it was loaded from.
    `is_plain` means that it has only transformers' own code and no hooks, so that a copy behaves the same.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        origin: Origin,
        has_head: bool = True,
        files_key: str | None = None,
        is_plain: bool = False,
    ) -> None:
        self.origin, self.name, self._files_key, self._is_plain = origin, origin.name, files_key, is_plain
        self.trials = check_model(model, tokenizer, self.name)
        self.backbone = self.trials.backbone
        tower = self.backbone.tower
        self.depth, self.causal = len(tower.blocks), self.trials.is_causal()
        self.width = self.backbone.states(0, **self.trials.inputs(self.trials.length)).shape[2]
        self._with_head = model if has_head and _predicts_words(model, self.causal) else None
        self.kind: str = origin.saved_as or type(model).__name__  # the name of its class, with its own head
        is_classifier = has_head and type(model).__name__.endswith((CLASSIFIER, TAGGER))
        self.classifier: Any = model if is_classifier else None  # the model with a head that gives labels
        self.tokenizer = Tokenizer(tokenizer, self.causal)
        self.special_tokens = len(self.tokenizer.prefix) + len(self.tokenizer.suffix)
        # An unset `model_max_length` is 1e30.
        self.max_window = int(tower.positions() or min(tokenizer.model_max_length, 1 << 20))
        self.dtype = str(tower.dtype).removeprefix("torch.")
        self.batch_tokens = _CPU_BATCH_TOKENS
        if self.backbone.device.type != "cpu":
            fitting = batch_bytes(self.backbone.device) // (_BYTES_PER_DIMENSION * self.width)
            self.batch_tokens = int(np.clip(fitting, *_GPU_BATCH_TOKENS))
        self._embedded = len(tower.embeddings.weight)
        self._parallel = ParallelPasses(self.backbone, self.width)
        self.can_skip, self._batching = cache(self.trials.can_skip), cache(self.trials.batching)
        self._views: dict[tuple[str, str], Transformer] = {}
        self._identities: list[ModelIdentity] = []  # It has one at most, and all views of the model share it.

    def viewed(self, site: str, sink_token: str) -> "Transformer":
        """Return the same model, with its states read at a site, and with any sink token before each text."""
        if (key := (site, sink_token)) == ("residual", "none"):
            return self
        if key not in self._views:
            view = copy.copy(self)
            view.backbone = replace(self.backbone, site=site_modules(self.backbone.blocks, site, self.name))
            if view.backbone.site:
                check_site(self.trials, view.backbone, site, self.name)
            view.tokenizer = self.tokenizer.with_line_break() if sink_token == "newline" else self.tokenizer
            view.special_tokens = len(view.tokenizer.prefix) + len(view.tokenizer.suffix)
            view._parallel, view._views = ParallelPasses(view.backbone, self.width), {}
            self._views[key] = view
        return self._views[key]

    def reusable(self, outputs: list[Any], layer: int) -> list[Any] | None:
        """Return those of the blocks' cached `outputs` that a pass can use if it changes the states of `layer`."""
        blocks = max(0, layer - bool(self.backbone.site))
        return outputs[:blocks] if self.can_skip(blocks) else None

    def tokens_for(self, gradients: bool) -> int:
        """Return the most tokens in a batch. A pass with gradients keeps the intermediate results of every block."""
        device = self.backbone.device
        memory = _CPU_GRADIENT_BYTES if device.type == "cpu" else batch_bytes(device)
        fitting = memory // (_BYTES_PER_DIMENSION * self.width * self.depth)
        return max(1, min(self.batch_tokens // 2, fitting)) if gradients else self.batch_tokens

    @cached_property
    def runs_in_float32(self) -> bool:
        """Whether a pass can compute in float32 while the weights keep their type. A mixture of experts may not."""
        return self.dtype == "float32" or self.trials.in_float32(self.trials.inputs(self.trials.length)) is not None

    @property
    def identity(self) -> ModelIdentity:
        self._identities += [] if self._identities else [self._find_identity()]
        return self._identities[0]

    def _find_identity(self) -> ModelIdentity:
        tower, origin = self.backbone.tower, self.origin
        compute: Callable[[], Hashes] = partial(hash_weights, tower)
        weights, places = cached_hashes(self._files_key, compute) if self._files_key else compute()
        content = weights, self.tokenizer.fingerprint(), material_config(tower)
        sizes = self.depth, self.width, self.causal
        return ModelIdentity(origin.name, origin.commit, *content, *sizes, places, origin.base)

    @cached_property
    def whole(self) -> Any:
        """Return the model with its output head, or None if no head predicts words from these states alone."""
        return self._with_head if self._with_head is not None and self.trials.runs_in(self._with_head) else None

    def framed(self, window: Ids) -> Framed:
        """Return a window as the model sees it, with its special tokens."""
        assert not isinstance(window, UnitText), "a unit's text needs a `UnitModel`"
        if isinstance(window, Framed):
            return window
        return frame(np.asarray(window)[:, None], self.tokenizer.prefix, self.tokenizer.suffix)

    def sizes(self, windows: Sequence[Ids]) -> np.ndarray:
        """Return each window's count of positions, special tokens included."""
        counts = (len(w.ids) if isinstance(w, Framed) else len(w) + self.special_tokens for w in windows)
        return np.fromiter(counts, np.int64)

    def pad(self, windows: Sequence[Ids]) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
        """Return the model's arguments for a batch, padded on the right, and the flat positions of its kept tokens."""
        sizes = self.sizes(windows)
        # Any id serves as padding: it is masked, and comes after every position that matters.
        (ids, segments), kept = np.zeros((2, len(windows), sizes.max()), np.int64), []
        for row, window in enumerate(map(self.framed, windows)):
            ids[row, : sizes[row]] = window.ids
            segments[row, : sizes[row]] = 0 if window.segments is None else window.segments
            kept.append(row * ids.shape[1] + window.kept)
        if ids.max() >= self._embedded:
            raise FactorizeError(
                f"The tokenizer gives the id {ids.max()}, but {self.name} embeds only {self._embedded} tokens. "
                "Use the model's own tokenizer."
            )
        inputs = {"input_ids": ids, "attention_mask": np.arange(ids.shape[1]) < sizes[:, None]}
        inputs |= {"token_type_ids": segments} if segments.any() else {}
        return {name: torch.from_numpy(own).long() for name, own in inputs.items()}, torch.from_numpy(
            np.concatenate(kept)
        )

    def batching(self, longest: int) -> Batching:
        """Say which windows may share a batch. In some models, padding or other rows affect a token's state.

        That may begin only at some length, so it is tested with a short input and with one as long as the windows.
        """
        found = self._batching(self.trials.length)
        if found == "none" or longest <= 4 * TRIAL_LENGTH:
            return found
        at_length = self._batching(min(max(128, 1 << (longest - 1).bit_length()), self.max_window))
        return found if at_length == "any" else at_length

    def plan(self, sizes: np.ndarray, batch_tokens: int) -> list[np.ndarray]:
        """Group window indices into batches in which each window gets the same states as it does alone."""
        batches = plan_batches(sizes, batch_tokens)
        shared = [int(sizes[batch[0]]) for batch in batches if len(batch) > 1]
        if not shared or (batching := self.batching(max(shared))) == "any":
            return batches
        return plan_batches(sizes, 1 if batching == "none" else batch_tokens, padded=False)

    def in_batches(
        self, sizes: np.ndarray, work: Callable[[list[int]], Result], most: int | None = None
    ) -> Iterator[tuple[list[int], Result]]:
        """Yield each batch of window indices with `work(batch)`. A batch is halved if the device runs out of memory."""

        def attempt(batch: np.ndarray) -> tuple[list[int], Result]:
            try:
                return batch.tolist(), work(batch.tolist())
            except torch.OutOfMemoryError:
                self.batch_tokens = max(1, min(self.batch_tokens, int(sizes[batch].max()) * len(batch) // 2))
                raise

        return halving(attempt, self.plan(sizes, min(self.batch_tokens, most or self.batch_tokens)))

    def rows_in_batches(
        self, sizes: np.ndarray, width: int, work: Callable[[list[int]], torch.Tensor], most: int | None = None
    ) -> np.ndarray:
        """Return the float32 rows (windows, width) that `work` gives for each batch, in the windows' order."""
        out = np.empty((len(sizes), width), np.float32)
        for batch, rows in self.in_batches(sizes, work, most):
            out[batch] = rows.numpy(force=True)
        return out

    def parallel_passes(self) -> int:
        """Return how many passes `read(in_bulk=True)` runs in parallel, or 0 if it runs one at a time."""
        return self._parallel.passes() if self._is_plain else 0

    def parallel_batch_tokens(self, wished: int) -> int:
        """Return the batch size nearest to `wished` that suits one of several parallel passes."""
        return min(self.batch_tokens // 2, max(_FEWEST_BATCH_NUMBERS // self.width, wished))

    def read(
        self,
        windows: Sequence[Ids],
        layers: Sequence[int],
        take: Callable[[int, torch.Tensor, torch.Tensor], object],
        advance: Callable[[int], None] = lambda _: None,
        framed: bool = False,
        in_bulk: bool = False,
    ) -> None:
        """Call `take(layer_index, tokens, states)` for each batch and layer, while the states are in the CPU's cache.

        `tokens` are positions in the concatenated `windows`, which include special tokens if `framed`. The states are
        float32 (tokens, width), and `take` may change them. `in_bulk` allows parallel passes: several threads may then
        call `take` at the same time, and NumPy may do the matrix multiplications, which rounds differently from torch.
        """
        sizes = self.sizes(windows)
        counts = sizes if framed else np.array([len(window) for window in windows], np.int64)
        firsts = np.cumsum(counts) - counts

        def work(
            batch: list[int], backbone: Backbone = self.backbone, products: AbstractContextManager | None = None
        ) -> int:
            inputs, real = self.pad([windows[number] for number in batch])
            tokens = torch.from_numpy(np.concatenate([firsts[number] + np.arange(counts[number]) for number in batch]))
            real = inputs["attention_mask"].flatten().nonzero()[:, 0] if framed else real
            real = upload(real.numpy(), self.backbone.device)
            sums: dict[int, torch.Tensor] = {}

            def deliver(layer_index: int, states: torch.Tensor) -> None:
                rows = states.flatten(0, 1).index_select(0, real.to(states.device)).float()
                if rows.is_cpu:
                    self.finite(rows, layers[layer_index])
                else:  # a check at each layer would synchronise with the device each time
                    sums[layers[layer_index]] = rows.sum().to(real.device)
                take(layer_index, tokens, rows)

            backbone.read(layers, deliver, products, **inputs)
            for layer, total in zip(sums, torch.stack([*sums.values()]).cpu(), strict=True) if sums else ():
                self.finite(total, layer)
            return len(tokens)

        if in_bulk and (passes := self.parallel_passes()):
            # Each pass gets several batches, and the smallest come last, so that all passes finish at about one time.
            batch_tokens = self.parallel_batch_tokens(int(sizes.sum()) // (4 * passes))
            batches = sorted(self.plan(sizes, batch_tokens), key=lambda batch: -sizes[batch].sum())
            finished = self._parallel.run([batch.tolist() for batch in batches], work)
        else:
            finished = (done for _, done in self.in_batches(sizes, work))
        with closing(finished):
            for done in finished:
                advance(done)
