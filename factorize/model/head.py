"""A model's output head: its logits, and its loss when a layer's states are replaced."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from factorize.corpus.framed import ID, Framed, Ids, kept_ids
from factorize.errors import FactorizeError
from factorize.model.blocks import Hook, in_this_thread
from factorize.model.transformer import Transformer

MASKED_SHARE = 0.15
# What a model does in place of predicting words, by the end of its class's name.
_OTHER_HEADS = {
    "ForSequenceClassification": "it gives a whole text a label",
    "ForTokenClassification": "it gives each token a label",
    "ForQuestionAnswering": "it marks the span of an answer",
    "ForMultipleChoice": "it chooses among several texts",
    "ForConditionalGeneration": "its words come from its decoder, and the states are those of its encoder",
}


def has_head(model: Transformer) -> bool:
    return (model.causal or model.tokenizer.mask is not None) and model.whole is not None


def why_no_head(model: Transformer) -> str:
    """Return, as a clause, why a model has no head that predicts words."""
    cause = next((cause for ending, cause in _OTHER_HEADS.items() if model.kind.endswith(ending)), None)
    if cause and not (model.causal and model.kind.endswith("Generation")):  # multimodal decoders have that name too
        return f"it is a {model.kind}, so {cause}"
    if model.kind.endswith("Model") and "LMHead" not in model.kind:
        how = "saved" if model.origin.saved_as else "loaded"
        return f"it was {how} as a {model.kind}, which has no head and only gives states, as sentence models do"
    if not model.causal and model.tokenizer.mask is None:
        return "it reads a text in both directions, and its tokenizer has no mask token"
    return f"the head of this {model.kind} lacks some of its weights, or needs more than a text's states"


class Head:
    def __init__(self, model: Transformer) -> None:
        if not has_head(model):
            raise FactorizeError(
                f"{model.name} has no output head that predicts words from these states: {why_no_head(model)}. "
                "Use a language model, such as BERT or GPT-2."
            )
        self._model = model

    def logits(
        self, windows: Sequence[Ids], tokens: np.ndarray, hooks: Mapping[int, Hook], outputs: list[Any] | None = None
    ) -> torch.Tensor:
        """Return float32 logits (tokens, vocabulary) at `tokens`, numbered across `windows`, in one batch."""
        inputs, real = self._model.pad(windows)
        with self._model.backbone.hooked(hooks, inputs["input_ids"].shape, self._model.whole, outputs=outputs):
            return self.project(inputs, real[tokens])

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
        hooks = {
            self._model.backbone.end: lambda found: torch.from_numpy(states).to(found)[:, None].expand_as(found).clone()
        }
        return self.logits(windows, np.arange(len(states)), hooks).cpu().numpy()


def pose(model: Transformer, ids: Ids) -> tuple[Framed, np.ndarray, np.ndarray]:
    """Return the model's input for a window, the kept tokens at which it must predict, and the correct tokens.

    Which tokens are masked depends only on the window, and not on its batch or the dictionary.
    """
    window = model.framed(ids)
    kept = window.kept
    if model.causal:
        asked = np.flatnonzero(kept + 1 < len(window.ids))
        return window, asked, window.ids[kept[asked] + 1]
    ordinary = np.flatnonzero(~window.special[kept])
    count = min(max(1, round(MASKED_SHARE * len(ordinary))), len(ordinary))
    draws = np.random.default_rng(window.ids[kept[ordinary]].tolist())
    asked = ordinary[np.sort(draws.choice(len(ordinary), count, replace=False))]
    seen = window.ids.copy()
    seen[kept[asked]] = model.tokenizer.mask
    return window.changed(ID, seen), asked, window.ids[kept[asked]]


class SplicedLoss:
    """Each window's loss in nats, summed over its `predictions`. A splice skips the earlier blocks if it can."""

    def __init__(self, model: Transformer, windows: Sequence[Ids], layers: Sequence[int]) -> None:
        self._seen, asked, answers = zip(*(pose(model, ids) for ids in windows), strict=True)
        firsts = np.cumsum([0, *map(len, windows)])
        self._asked = np.concatenate([first + tokens for first, tokens in zip(firsts, asked, strict=False)])
        self._answers = torch.from_numpy(np.concatenate(answers)).long()
        self._model, self._head, self._real = model, Head(model), model.pad(windows)[1]
        self._outputs: list[Any] = []
        self.ids = np.concatenate([*map(kept_ids, self._seen)])  # (tokens,) as the model sees them
        self.predictions = np.array([len(tokens) for tokens in asked])
        self.states: dict[int, np.ndarray] = {}  # (tokens, width), those of masks included
        self.loss = self._loss({layer: partial(self._keep, layer) for layer in layers}, self._outputs)

    def _keep(self, layer: int, found: torch.Tensor) -> None:
        self.states[layer] = found.flatten(0, 1)[self._real.to(found.device)].float().cpu().numpy()

    def _loss(self, hooks: dict[int, Any], outputs: list[Any] | None) -> np.ndarray:
        logits = self._head.logits(self._seen, self._asked, hooks, outputs)
        answers = self._answers.to(logits.device)
        losses = torch.nn.functional.cross_entropy(logits, answers, reduction="none").cpu().numpy()
        return np.bincount(np.repeat(np.arange(len(self._seen)), self.predictions), losses, len(self._seen))

    def spliced(self, layer: int, states: np.ndarray) -> np.ndarray:
        """Return the loss with `states` in place of `self.states[layer]`. Added special tokens keep their states."""

        def splice(found: torch.Tensor) -> torch.Tensor:
            rows, others = self._real.to(found.device), torch.from_numpy(states).to(found)
            return found.flatten(0, 1).index_copy(0, rows, others).view(found.shape)

        return self._loss({layer: splice}, self._model.reusable(self._outputs, layer))
