"""Continue a text with a causal model, using our own random seed."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from factorize.corpus.framed import frame
from factorize.model.blocks import Hook
from factorize.model.head import Head
from factorize.model.load_errors import quietly
from factorize.model.transformer import Transformer
from factorize.store.arrays import spans


@dataclass(frozen=True)
class Sampling:
    tokens: int
    temperature: float
    seed: int


def generate(
    model: Transformer,
    prompts: Sequence[np.ndarray],
    draws: Sequence[int],
    sampling: Sampling,
    hooks: Mapping[int, Hook],
    watch: AbstractContextManager,
) -> list[np.ndarray]:
    """Return the new token ids of one continuation for each prompt, without the end-of-text token.

    Sampling takes the likeliest token after adding Gumbel noise. Rows with the same number in `draws` get the same
    noise, so they differ only where the hooks make them differ. The model runs inside the context `watch`.
    """
    from transformers import GenerationConfig, LogitsProcessorList

    randoms = {draw: np.random.default_rng([sampling.seed, draw]) for draw in set(draws)}

    def with_noise(_: Tensor, logits: Tensor) -> Tensor:
        noise = {draw: logits.new_tensor(random.gumbel(size=logits.shape[1])) for draw, random in randoms.items()}
        return logits + sampling.temperature * torch.stack([noise[draw] for draw in draws])

    longest, end_ids = max(map(len, prompts)), model.whole.generation_config.eos_token_id
    stops = [] if end_ids is None else np.atleast_1d(end_ids).tolist()
    ids = torch.tensor(np.stack([np.pad(own, (longest - len(own), 0), "edge") for own in prompts])).long()
    mask = torch.arange(longest) >= torch.tensor([[longest - len(own)] for own in prompts])
    inputs = model.backbone.on_device({"input_ids": ids, "attention_mask": mask.long()})
    # `generate` takes what it is not given from the model's own settings, such as a penalty on repeats. So it is called
    # on a shallow copy of the model, which has the same modules and only these settings.
    plain = copy.copy(model.whole)
    plain.generation_config = settings = GenerationConfig(
        max_new_tokens=sampling.tokens, eos_token_id=end_ids, pad_token_id=next(iter(stops), 0), use_cache=True
    )
    with quietly(), model.backbone.hooked(hooks, None, model.whole), watch:
        found = plain.generate(**inputs, generation_config=settings, logits_processor=LogitsProcessorList([with_noise]))
    return [row[: np.append(np.isin(row, stops), True).argmax()] for row in found[:, longest:].cpu().numpy()]


def mean_losses(model: Transformer, prompts: Sequence[np.ndarray], continuations: Sequence[np.ndarray]) -> np.ndarray:
    """Return the unchanged model's loss on each continuation, in nats a token. None of them may be empty."""
    windows = [frame(np.concatenate(own)[:, None], [], []) for own in zip(prompts, continuations, strict=True)]

    def work(batch: list[int]) -> Tensor:
        ends, sizes = np.cumsum([len(windows[row]) for row in batch]), [len(continuations[row]) for row in batch]
        logits = Head(model).logits([windows[row] for row in batch], spans(ends - sizes - 1, np.array(sizes)), {})
        answers = torch.from_numpy(np.concatenate([continuations[row] for row in batch])).long().to(logits.device)
        losses = torch.nn.functional.cross_entropy(logits, answers, reduction="none")
        return torch.stack([own.mean(0, keepdim=True) for own in losses.split(sizes)])

    return model.rows_in_batches(model.sizes(windows), 1, work)[:, 0]
