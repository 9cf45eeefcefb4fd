"""A model's predictions of masked or next tokens, with states changed on the way."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from factorize.errors import FactorizeError
from factorize.model.blocks import Hook
from factorize.model.transformer import Transformer


def has_head(model: Transformer) -> bool:
    return (model.causal or model.tokenizer.mask is not None) and model.whole is not None


class Head:
    def __init__(self, model: Transformer) -> None:
        if not has_head(model):
            raise FactorizeError(
                f"{model.name} has no output head that predicts words from these states, as those of BERT and GPT-2 do."
            )
        self._model = model

    def logits(
        self,
        windows: Sequence[np.ndarray],
        tokens: np.ndarray,
        hooks: Mapping[int, Hook],
        outputs: list[Any] | None = None,
    ) -> torch.Tensor:
        """float32 (tokens, vocabulary), at `tokens`, which count through `windows`. All windows are one batch."""
        ids, mask, real = self._model.pad(windows)
        with self._model.backbone.hooked(hooks, self._model.whole, outputs=outputs):
            return self.project({"input_ids": ids, "attention_mask": mask}, real[tokens])

    def project(self, inputs: Mapping[str, torch.Tensor], wanted: torch.Tensor) -> torch.Tensor:
        """The same at the flat positions `wanted`, for a caller that has sole use of the model."""
        whole, device = self._model.whole, self._model.backbone.device
        # The projection to the vocabulary costs as much as several blocks, so it gets only the states wanted.
        projection, wanted = whole.get_output_embeddings(), wanted.to(device)
        with projection.register_forward_pre_hook(lambda _, given: given[0].flatten(0, 1)[None, wanted]):
            return whole(**{name: given.to(device) for name, given in inputs.items()})[0][0].float()

    def logits_of(self, states: np.ndarray) -> np.ndarray:
        """(states, vocabulary): what the head makes of these, were they states of the last layer."""
        windows = [np.array([self._model.tokenizer.blank])] * len(states)
        hooks = {self._model.depth: lambda found: torch.from_numpy(states).to(found)[:, None].expand_as(found).clone()}
        return self.logits(windows, np.arange(len(states)), hooks).cpu().numpy()

    def logits_shifted(self, ids: np.ndarray, token: int, layer: int, shifts: np.ndarray) -> np.ndarray:
        """(vocabulary,) at one token of a window, with `shifts` (tokens, width) added to the states of `layer`."""
        frame = (len(self._model.tokenizer.prefix), len(self._model.tokenizer.suffix))
        framed = torch.from_numpy(np.pad(shifts, (frame, (0, 0))))
        return self.logits([ids], np.array([token]), {layer: lambda found: found + framed.to(found)})[0].cpu().numpy()
