"""Compute a model's logits for masked or next tokens, optionally with changed states."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from factorize.corpus.framed import Ids
from factorize.errors import FactorizeError
from factorize.model.blocks import Hook, in_this_thread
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
        self, windows: Sequence[Ids], tokens: np.ndarray, hooks: Mapping[int, Hook], outputs: list[Any] | None = None
    ) -> torch.Tensor:
        """Return float32 logits (tokens, vocabulary) at `tokens`, numbered across `windows`, in one batch."""
        ids, mask, real = self._model.pad(windows)
        with self._model.backbone.hooked(hooks, ids.shape, self._model.whole, outputs=outputs):
            return self.project({"input_ids": ids, "attention_mask": mask}, real[tokens])

    def project(self, inputs: Mapping[str, torch.Tensor], wanted: torch.Tensor) -> torch.Tensor:
        """Return the logits at the flat positions `wanted`. Call this inside `Backbone.hooked`."""
        whole, shape, selected = self._model.whole, inputs["input_ids"].shape, []

        def pick(found: torch.Tensor) -> torch.Tensor:
            return found[:, : shape[1]].flatten(0, 1)[wanted.to(found.device)]

        def select(_: Any, given: tuple) -> torch.Tensor | None:
            if given[0].shape[:-1] != shape:
                return None
            selected.append(True)
            return pick(given[0])[None]

        # The projection to the vocabulary costs as much as several blocks, so it gets only the states wanted.
        # Some heads use its weights without calling it, as MobileBERT's does, and then all logits are made.
        with whole.get_output_embeddings().register_forward_pre_hook(in_this_thread(select)):
            logits = whole(**self._model.backbone.on_device(inputs))[0]
        return (logits[0] if selected else pick(logits)).float()

    def logits_of(self, states: np.ndarray) -> np.ndarray:
        """Return the logits (states, vocabulary) that the model gives if these are its last layer's states."""
        windows = [np.array([self._model.tokenizer.blank])] * len(states)
        hooks = {self._model.depth: lambda found: torch.from_numpy(states).to(found)[:, None].expand_as(found).clone()}
        return self.logits(windows, np.arange(len(states)), hooks).cpu().numpy()

    def logits_shifted(self, ids: Ids, token: int, layer: int, shifts: np.ndarray) -> np.ndarray:
        """Return one token's logits (vocabulary,), with `shifts` (tokens, width) added to the states of `layer`."""
        window = self._model.framed(ids)
        framed = torch.zeros(len(window.ids), shifts.shape[1], dtype=torch.float64)
        framed[window.kept] = torch.from_numpy(shifts).double()
        return self.logits([ids], np.array([token]), {layer: lambda found: found + framed.to(found)})[0].cpu().numpy()
