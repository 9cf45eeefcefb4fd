"""A model's answer to some inputs, and that answer again with other states at one layer, with its gradient."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from factorize.errors import FactorizeError
from factorize.model.blocks import Hook
from factorize.model.head import Head, has_head
from factorize.model.transformer import Transformer

NEXT, MASKED, LABEL = "next", "masked", "label"

# It takes logits (rows, classes) and the number of each row's input, and gives one number for each row.
Measure = Callable[[Tensor, Tensor], Tensor]


@contextmanager
def _with_a_pad_token(config: Any) -> Iterator[None]:
    """A causal classifier refuses a batch unless it knows a pad token, though these batches have no padding."""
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
                f"{model.name} has no head that predicts a word or a text's label, so it has no prediction to explain. "
                "Use a language model, such as BERT or GPT-2, or a text classifier."
            )
        self.kind = LABEL if self._classifier is not None else NEXT if model.causal else MASKED
        config = model.backbone.module.config if self._classifier is None else self._classifier.config
        self.labels = [str(config.id2label[at]) for at in range(config.num_labels)] if self.kind == LABEL else []
        # Such a head's outputs do not compete, so they are no shares of one whole.
        self.has_scores = self.kind == LABEL and (
            len(self.labels) == 1 or config.problem_type in ("regression", "multi_label_classification")
        )

    @contextmanager
    def logits(
        self, ids: Tensor, at: Tensor, hooks: Mapping[int, Hook], outputs: list[Any] | None, gradients: bool = False
    ) -> Iterator[Tensor]:
        """Give the logits (rows, classes) for `ids` (rows, positions), read at the positions `at`."""
        backbone, inputs = self.model.backbone, {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        whole = self.model.whole if self._classifier is None else self._classifier
        with backbone.hooked(hooks, ids.shape, whole, gradients, outputs):
            if self._classifier is None:
                yield Head(self.model).project(inputs, torch.arange(len(ids)) * ids.shape[1] + at)
            else:
                with _with_a_pad_token(whole.config):
                    yield whole(**backbone.on_device(inputs))[0].float()

    def rows_at_once(self, length: int) -> int:
        """Return how many inputs of one length go into a batch, which may have to keep what a gradient needs."""
        return 1 if self.model.batching(length) == "none" else max(1, self.model.batch_tokens // (2 * length))


@dataclass(frozen=True)
class Rerun:
    values: np.ndarray  # (rows,)
    gradients: np.ndarray  # (rows, positions, width), if they were asked for
    later: np.ndarray  # (rows, positions, width): the states of a later layer, if one was asked for


class Pass:
    """One pass over some inputs of equal length. `states` has each layer's, as (inputs, positions, width)."""

    def __init__(self, predictor: Predictor, ids: np.ndarray, at: np.ndarray, layers: list[int]) -> None:
        self._predictor, self._ids, self._at = predictor, torch.from_numpy(ids).long(), torch.from_numpy(at).long()
        self._outputs: list[Any] = []
        self.states: dict[int, np.ndarray] = {}
        hooks = {layer: partial(self._keep, layer) for layer in layers}
        with predictor.logits(self._ids, self._at, hooks, self._outputs) as logits:
            self.logits = predictor.model.finite(logits.clamp_min(-1e9), predictor.model.depth).cpu()

    def _keep(self, layer: int, found: Tensor) -> None:
        self.states[layer] = found.float().numpy(force=True).copy()

    def _first_outputs(self, layer: int, inputs: Tensor) -> list[Any] | None:
        """Return the outputs of the blocks before a layer for some of the inputs, if those blocks can be skipped."""
        model = self._predictor.model
        extras = (extra for output in self._outputs if not isinstance(output, Tensor) for extra in output[1:])
        if any(extra is not None for extra in extras) or not model.can_skip(model.depth - 1):
            return None

        def pick(states: Tensor) -> Tensor:
            return states.index_select(int(model.backbone.length_first), inputs.to(states.device))

        with torch.inference_mode():
            return [pick(own) if isinstance(own, Tensor) else (pick(own[0]), *own[1:]) for own in self._outputs[:layer]]

    def _rerun(
        self, layer: int, inputs: Tensor, states: Tensor, measure: Measure, gradients: bool, later: int | None
    ) -> tuple[np.ndarray, ...]:
        read, nothing = list[Tensor](), torch.zeros(len(states), 0)
        given = states.clone().requires_grad_(gradients)
        hooks: dict[int, Hook] = {layer: lambda found: given.to(found).clone()}
        if later is not None:
            hooks[later] = lambda found: read.append(found.detach().float().clone())
        first = self._first_outputs(layer, inputs)
        with self._predictor.logits(self._ids[inputs], self._at[inputs], hooks, first, gradients) as logits:
            values = measure(logits, inputs)
            [slopes] = torch.autograd.grad(values.sum(), given) if gradients else [nothing]
        if not (values.isfinite().all() and slopes.isfinite().all()):
            model = self._predictor.model
            raise FactorizeError(f"{model.name} overflows in {model.dtype} with changed states at layer {layer}.")
        return tuple(part.numpy(force=True) for part in (values, slopes, read[0] if read else nothing))

    def rerun(
        self,
        layer: int,
        inputs: np.ndarray,
        states: np.ndarray,
        measure: Measure,
        gradients: bool = False,
        later: int | None = None,
    ) -> Rerun:
        """Run the rest of the model from `states` (rows, positions, width). `inputs` has each row's input."""
        size = self._predictor.rows_at_once(self._ids.shape[1])
        with torch.inference_mode(False):  # the caller may be in it
            given = torch.tensor(inputs).split(size), torch.tensor(states, dtype=torch.float32).split(size)
            parts = [self._rerun(layer, *part, measure, gradients, later) for part in zip(*given, strict=True)]
        return Rerun(*map(np.concatenate, zip(*parts, strict=True)))
