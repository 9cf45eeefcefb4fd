"""A token's state as the other tokens of its window fade to the blank one, and its derivative by their presence.

A token's *presence* is 1 where it has its own embedding, 0 where it has the blank token's, and linear between.
"""

from collections.abc import Callable

import numpy as np
import torch

from factorize.model.transformer import Transformer


def _states(model: Transformer, ids: np.ndarray, token: int, presence: torch.Tensor, layer: int) -> torch.Tensor:
    framed, mask, _ = model.pad([ids, np.full_like(ids, model.tokenizer.blank)])
    with torch.no_grad():
        real, blank = model.trunk.module.get_input_embeddings()(framed.to(model.trunk.device))
    before, after = len(model.tokenizer.prefix), len(model.tokenizer.suffix)
    share = torch.nn.functional.pad(presence, (before, after), value=1).to(real)[..., None]
    inputs = {"inputs_embeds": torch.lerp(blank, real, share), "attention_mask": mask[:1].expand(len(presence), -1)}
    return model.trunk.states(layer, **inputs)[:, before + token]


def faded_states(model: Transformer, ids: np.ndarray, token: int, presence: np.ndarray, layer: int) -> np.ndarray:
    """(rows, width), for `presence` (rows, tokens)."""

    def work(batch: list[int]) -> np.ndarray:
        return _states(model, ids, token, torch.tensor(presence[batch], dtype=torch.float32), layer).cpu().numpy()

    out = np.empty((len(presence), model.width), np.float32)
    for batch, states in model.in_batches(np.full(len(presence), len(ids)), work):
        out[batch] = states
    return out


def faded_slopes(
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
    def work(batch: list[int]) -> np.ndarray:
        given = torch.tensor(presence[batch], dtype=torch.float32, requires_grad=True)
        states = _states(model, ids, token, given, layer)
        outer = torch.from_numpy(gradients(states.detach().cpu().numpy())).to(states)
        return torch.autograd.grad(states, given, outer)[0].numpy()

    out = np.empty(presence.shape, np.float32)
    # Smaller batches, since the way back needs what every block has computed.
    for batch, slopes in model.in_batches(np.full(len(presence), len(ids)), work, model.batch_tokens // 2):
        out[batch] = slopes
    return out
