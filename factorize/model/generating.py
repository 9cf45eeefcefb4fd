"""Continue a text with a causal model, using our own random seed."""

import copy
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from factorize.model.blocks import Hook
from factorize.model.head import Head
from factorize.model.loading import quietly
from factorize.model.transformer import Transformer


@dataclass(frozen=True)
class Sampling:
    tokens: int
    temperature: float
    seed: int


def generate(
    model: Transformer,
    prompt: np.ndarray,
    draws: np.ndarray,
    sampling: Sampling,
    hooks: Mapping[int, Hook],
    watch: AbstractContextManager,
) -> list[np.ndarray]:
    """Return the new token ids of one continuation for each of `draws`, without the end-of-text token.

    Sampling takes the likeliest token after adding Gumbel noise. Rows with the same number in `draws` get the same
    noise, so they differ only where the hooks make them differ. The model runs inside the context `watch`.
    """
    from transformers import GenerationConfig, LogitsProcessorList

    randoms = {draw: np.random.default_rng([sampling.seed, draw]) for draw in np.unique(draws).tolist()}

    def with_noise(_: Tensor, logits: Tensor) -> Tensor:
        noise = {draw: random.gumbel(size=logits.shape[1]) for draw, random in randoms.items()}
        return logits + sampling.temperature * logits.new_tensor(np.stack([noise[draw] for draw in draws.tolist()]))

    ids, end_ids = torch.from_numpy(prompt).long().repeat(len(draws), 1), model.whole.generation_config.eos_token_id
    stops = [] if end_ids is None else np.atleast_1d(end_ids).tolist()
    inputs = model.backbone.on_device({"input_ids": ids, "attention_mask": torch.ones_like(ids)})
    # `generate` takes what it is not given from the model's own settings, such as a penalty on repeats. So it is called
    # on a shallow copy of the model, which has the same modules and only these settings.
    plain = copy.copy(model.whole)
    plain.generation_config = settings = GenerationConfig(
        max_new_tokens=sampling.tokens, eos_token_id=end_ids, pad_token_id=next(iter(stops), 0), use_cache=True
    )
    with quietly(), model.backbone.hooked(hooks, None, model.whole), watch:
        found = plain.generate(**inputs, generation_config=settings, logits_processor=LogitsProcessorList([with_noise]))
    rows = found[:, len(prompt) :].cpu().numpy()
    return [row[: np.append(np.isin(row, stops), True).argmax()] for row in rows]


def surprise(model: Transformer, prompt: np.ndarray, continuation: np.ndarray) -> float:
    """Return the unchanged model's loss on a continuation, in nats, summed over its tokens."""
    ids = torch.from_numpy(np.concatenate([prompt, continuation])).long()[None]
    with model.backbone.hooked({}, ids.shape, model.whole):
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        logits = Head(model).project(inputs, torch.arange(len(prompt) - 1, ids.shape[1] - 1))
        return float(torch.nn.functional.cross_entropy(logits.cpu(), ids[0, len(prompt) :], reduction="sum"))
