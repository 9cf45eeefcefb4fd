"""A token's state when its window's tokens are blended with the blank token, and its derivative by their presence.

A token's *presence* is 1 where it has its own embedding, 0 where it has the blank token's, and linear between.
"""

from collections.abc import Callable

import numpy as np
import torch

from factorize.model.transformer import Transformer


def _states(model: Transformer, ids: np.ndarray, token: int, presence: torch.Tensor, layer: int) -> torch.Tensor:
    framed, mask, _ = model.pad([ids, np.full_like(ids, model.tokenizer.blank)])
    with torch.no_grad():
        real, blank = model.backbone.module.get_input_embeddings()(framed.to(model.backbone.device))
    before, after = len(model.tokenizer.prefix), len(model.tokenizer.suffix)
    share = torch.nn.functional.pad(presence, (before, after), value=1).to(real)[..., None]
    inputs = {"inputs_embeds": torch.lerp(blank, real, share), "attention_mask": mask[:1].expand(len(presence), -1)}
    return model.backbone.states(layer, **inputs)[:, before + token]


def blended_states(model: Transformer, ids: np.ndarray, token: int, presence: np.ndarray, layer: int) -> np.ndarray:
    """(rows, width), for `presence` (rows, tokens)."""

    def work(batch: list[int]) -> torch.Tensor:
        return _states(model, ids, token, torch.tensor(presence[batch], dtype=torch.float32), layer)

    return model.rows_in_batches(np.full(len(presence), len(ids)), model.width, work)


def blended_slopes(
    model: Transformer,
    ids: np.ndarray,
    token: int,
    presence: np.ndarray,
    layer: int,
    gradients: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """(rows, tokens): the derivative by presence of a function of the state, whose `gradients` are given."""

    @torch.inference_mode(False)
    @torch.enable_grad()
    def work(batch: list[int]) -> torch.Tensor:
        given = torch.tensor(presence[batch], dtype=torch.float32, requires_grad=True)
        states = _states(model, ids, token, given, layer)
        outer = torch.from_numpy(gradients(states.detach().cpu().numpy())).to(states)
        return torch.autograd.grad(states, given, outer)[0]

    # Smaller batches, since the way back needs what every block has computed.
    return model.rows_in_batches(np.full(len(presence), len(ids)), len(ids), work, model.batch_tokens // 2)
