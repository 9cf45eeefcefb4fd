"""Compute a model's prediction, and recompute it and its gradient with one layer's states replaced."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from factorize.corpus.framed import Framed
from factorize.errors import FactorizeError
from factorize.model.blocks import Backbone, Hook, entering, with_forward
from factorize.model.head import Head, has_head, why_no_head
from factorize.model.self_check import distance
from factorize.model.transformer import Transformer

NEXT, MASKED, LABEL = "next", "masked", "label"
_SCORING_PROBLEMS = ("regression", "multi_label_classification")

# A function of logits (rows, classes) and the index of each row's input. It returns one number for each row.
Measure = Callable[[Tensor, Tensor], Tensor]


@contextmanager
def _with_a_pad_token(config: Any) -> Iterator[None]:
    """Set a dummy pad token for a while. A causal classifier refuses a batch without one, even with no padding."""
    is_lacking = getattr(config, "pad_token_id", 0) is None
    vars(config).update({"pad_token_id": -1} if is_lacking else {})
    try:
        yield
    finally:
        vars(config).update({"pad_token_id": None} if is_lacking else {})


class Predictor:
    """A model with its head. `kind` says whether it predicts the next token, a masked one, or a label."""

    def __init__(self, model: Transformer) -> None:
        self.model, self._classifier = model, model.classifier
        if self._classifier is None and not has_head(model):
            raise FactorizeError(
                f"{model.name} has no head that predicts a word or a text's label: {why_no_head(model)}. To explain a "
                "prediction, use a language model, such as BERT or GPT-2, or a text classifier."
            )
        self.kind = LABEL if self._classifier is not None else NEXT if model.causal else MASKED
        config = model.backbone.module.config if self._classifier is None else self._classifier.config
        self.labels = [str(config.id2label[at]) for at in range(config.num_labels)] if self.kind == LABEL else []
        # Such a head's outputs are independent scores, not probabilities that sum to 1.
        self.has_scores = self.kind == LABEL and (len(self.labels) == 1 or config.problem_type in _SCORING_PROBLEMS)

    @contextmanager
    def logits(
        self,
        inputs: Mapping[str, Tensor],
        at: Tensor,
        hooks: Mapping[int, Hook],
        outputs: list[Any] | None = None,
        gradients: bool = False,
        watch: AbstractContextManager | None = None,
    ) -> Iterator[Tensor]:
        """Yield the logits (rows, classes) for a batch without padding, at `at`. The pass runs inside `watch`."""
        backbone, ids = self.model.backbone, inputs["input_ids"]
        whole = self.model.whole if self._classifier is None else self._classifier
        with backbone.hooked(hooks, ids.shape, whole, gradients, outputs), watch or nullcontext():
            if self._classifier is None:
                yield Head(self.model).project(inputs, torch.arange(len(ids)) * ids.shape[1] + at)
            else:
                with _with_a_pad_token(whole.config):
                    yield whole(**backbone.on_device(inputs))[0].float()

    def batch_rows(self, length: int) -> int:
        """Return the batch size for inputs of one length, leaving memory for a backward pass."""
        return 1 if self.model.batching(length) == "none" else max(1, self.model.batch_tokens // (2 * length))


def _first_rows(given: Any, rows: int, count: int) -> Any:
    """Cut a block's argument to the first `count` of the batch's `rows`, in each tensor that has a batch axis."""
    if isinstance(given, tuple):
        return tuple(_first_rows(part, rows, count) for part in given)
    return given[:count] if isinstance(given, Tensor) and given.ndim > 1 and len(given) == rows else given


def _on_first_rows(count: int, extras: tuple | None, run: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Run a block on the first `count` rows only. `extras` is what it returns after its states, or None."""
    states = arguments[0] if arguments else keywords["hidden_states"]
    if count == len(states):
        return run(*arguments, **keywords)
    if count:
        first = partial(_first_rows, rows=len(states), count=count)
        found = run(*first(arguments), **{name: first(value) for name, value in keywords.items()})
        states = torch.cat([found if extras is None else found[0], states[count:]])
    return states if extras is None else (states, *extras)


def starting_at(backbone: Backbone, layers: np.ndarray, extras: list[tuple | None]) -> AbstractContextManager:
    """Make each row of a batch start at its own layer. `layers` (rows,) is ascending.

    A block then computes only the rows that have started. One pass thus serves all layers and reads the weights once,
    which takes most of the time for short texts. The numbers of rows and of positions must differ, or the two axes
    cannot be told apart.
    """
    counts = np.searchsorted(layers, range(len(backbone.blocks)), "right").tolist()
    forwards = (partial(_on_first_rows, count, extras[number]) for number, count in enumerate(counts))
    return entering(map(with_forward, backbone.blocks, forwards))


@dataclass(frozen=True)
class Rerun:
    values: np.ndarray  # (rows,)
    gradients: np.ndarray  # (rows, positions, width), if they were asked for
    later: np.ndarray  # the same shape: each row's states at a later layer, if those were asked for


class Pass:
    """One pass over some inputs of equal length. `states` has each layer's, as (inputs, positions, width)."""

    def __init__(self, predictor: Predictor, windows: list[Framed], at: np.ndarray, layers: list[int]) -> None:
        self._predictor, self._at = predictor, torch.from_numpy(at).long()
        self._inputs, self._length = predictor.model.pad(windows)[0], len(windows[0].ids)
        self.states: dict[int, np.ndarray] = {}
        hooks, outputs = {layer: partial(self._keep, layer) for layer in layers}, list[Any]()
        with predictor.logits(self._inputs, self._at, hooks, outputs) as logits:
            self.logits = predictor.model.finite(logits.clamp_min(-1e9), predictor.model.depth).cpu()
        self._extras = [None if isinstance(output, Tensor) else tuple(output[1:]) for output in outputs]

    def _keep(self, layer: int, found: Tensor) -> None:
        self.states[layer] = found.float().numpy(force=True).copy()

    @cached_property
    def _can_skip(self) -> bool:
        """Say whether blocks can skip the rows that start later. Some models' blocks pass on more than states."""
        model, known = self._predictor.model, sorted(self.states)
        if model.backbone.length_first or any(extra is not None for own in self._extras for extra in own or ()):
            return False
        layers = np.array([known[0], known[len(known) // 2], *[known[-1]] * (1 + (self._length == 3))])
        states = torch.tensor(np.stack([self.states[layer][0] for layer in layers]))
        try:
            found = self._rerun(layers, torch.zeros(len(layers), dtype=torch.long), states, lambda logits, _: logits)
        except (LookupError, TypeError, AttributeError, ValueError, RuntimeError):
            return False
        return distance(torch.from_numpy(found[0]).clamp_min(-1e9), self.logits[:1]) <= 10 * model.trials.rounding

    def _rerun(
        self,
        layers: np.ndarray,
        inputs: Tensor,
        states: Tensor,
        measure: Measure,
        gradients: bool = False,
        later: np.ndarray | None = None,
        skips: bool = True,
    ) -> tuple[np.ndarray, ...]:
        given, nothing = states.clone().requires_grad_(gradients), torch.zeros(len(states), 0)
        read, model = nothing if later is None else torch.zeros_like(states), self._predictor.model

        def splice(layer: int, found: Tensor) -> Tensor:
            if later is not None:
                read[later == layer] = found.detach().float().cpu()[later == layer]
            start, end = np.searchsorted(layers, [layer, layer + 1]).tolist()
            return torch.cat([found[:start], given[start:end].to(found), found[end:].detach()])

        hooked = layers if later is None else np.concatenate([layers, later])
        hooks = {layer: partial(splice, layer) for layer in set(hooked.tolist())}
        watch = starting_at(model.backbone, layers, self._extras) if skips else None
        batch = {name: own[inputs] for name, own in self._inputs.items()}
        with self._predictor.logits(batch, self._at[inputs], hooks, None, gradients, watch) as logits:
            values = measure(logits, inputs)
            [slopes] = torch.autograd.grad(values.sum(), given) if gradients else [nothing]
        return tuple(part.numpy(force=True) for part in (values, slopes, read))

    def _batches(self, layers: np.ndarray) -> Iterator[slice]:
        """Yield the rows of each batch. A row that starts at a late layer takes less memory, so more of them fit."""
        depth, length = self._predictor.model.depth, self._length
        costs = np.maximum(depth - layers, depth / 4) if self._can_skip else np.full(len(layers), depth)
        most, first = self._predictor.batch_rows(length), 0
        while first < len(layers):
            count = 1 if most == 1 else max(1, int(np.searchsorted(np.cumsum(costs[first:]), most * depth, "right")))
            yield slice(first, first := first + count - (count == length > 1))

    def rerun(
        self,
        layers: np.ndarray,
        inputs: np.ndarray,
        states: np.ndarray,
        measure: Measure,
        gradients: bool = False,
        later: np.ndarray | None = None,
    ) -> Rerun:
        """Run the rest of the model from `states` (rows, positions, width).

        For each row, `layers` (ascending) gives its layer, `inputs` its input, and `later` a layer to read, if any.
        """
        parts, model = [], self._predictor.model
        with torch.inference_mode(False):  # The caller may be in inference mode.
            for rows in self._batches(layers):
                given = layers[rows], torch.tensor(inputs[rows]), torch.tensor(states[rows], dtype=torch.float32)
                wanted = None if later is None else later[rows]
                parts.append(self._rerun(*given, measure, gradients, wanted, self._can_skip))
        found = Rerun(*map(np.concatenate, zip(*parts, strict=True)))
        if not (np.isfinite(found.values).all() and np.isfinite(found.gradients).all()):
            raise FactorizeError(f"{model.name} overflows in {model.dtype} when its states are changed.")
        return found
