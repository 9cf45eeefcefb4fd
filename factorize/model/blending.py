"""Compute a token's state and its gradient when the tokens of its window are blended with the blank token.

A token's *presence* is 1 where it has its own embedding, 0 where it has the blank token's, and linear between.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from factorize.corpus.framed import ID, Ids
from factorize.errors import FactorizeError
from factorize.model.blocks import ShapeError, entering, in_this_thread
from factorize.model.self_check import distance
from factorize.model.transformer import Transformer


def _token_tables(model: Transformer) -> list[nn.Module]:
    """Return the modules that embed token ids. Gemma 4 has a second one, and T5 two that share their weights."""
    tower = model.backbone.tower
    main, inside = tower.embeddings, set(tower.embeddings.modules())
    others = (
        part
        for name, part in tower.module.named_modules()
        if isinstance(part, nn.Embedding) and part not in inside and name.rpartition(".")[2].startswith("embed_tokens")
    )
    return [main, *others]


def _states(model: Transformer, ids: Ids, token: int, presence: Tensor, layer: int) -> Tensor:
    """Return a token's state for each row of `presence`. Hooks are used, as `inputs_embeds` can differ from ids."""
    backbone, window = model.backbone, model.framed(ids)
    given, kept = model.pad([window])
    shape = (len(presence), len(window.ids))
    shares = torch.ones(shape, dtype=presence.dtype).index_copy(1, kept, presence)[..., None]

    def blend(table: nn.Module, arguments: tuple, embedded: Tensor) -> Tensor | None:
        if arguments[0].numel() < shape[0] * shape[1]:  # LED embeds its own padding separately
            return None
        blank = table.forward(arguments[0].new_full((1, 1), model.tokenizer.blank)).detach()
        return backbone.through_view(lambda real: torch.lerp(blank, real.detach(), shares.to(real)), shape, embedded)

    blending = entering(table.register_forward_hook(in_this_thread(blend)) for table in _token_tables(model))
    inputs = {name: own.repeat(len(presence), 1) for name, own in given.items()}
    return backbone.states(layer, blending, presence.requires_grad, **inputs)[:, int(kept[token])]


def check_blending(model: Transformer) -> None:
    """Refuse a model in which a token with a presence of 0 is not the same as the blank token."""
    window = model.framed(model.trials.ordinary[-min(4, model.max_window - model.special_tokens) :])
    blanked, presence = window.ids.copy(), (np.arange(len(window)) > 0)[None]
    blanked[window.kept[0]] = model.tokenizer.blank
    expected = torch.from_numpy(model.states([window.changed(ID, blanked)], [model.depth])[0, -1])
    try:
        found = torch.from_numpy(blended_states(model, window, len(window) - 1, presence, model.depth)[0])
    except (AttributeError, TypeError, RuntimeError, ShapeError):
        found = -expected
    if distance(found, expected) > model.trials.rounding:
        raise FactorizeError(
            f"{model.name} uses its tokens' ids for more than their embeddings, so a token cannot be faded out to find "
            "its weight. Use a model like BERT, GPT-2 or Llama for this."
        )


def blended_states(model: Transformer, ids: Ids, token: int, presence: np.ndarray, layer: int) -> np.ndarray:
    """Return a token's states (rows, width), one for each row of `presence` (rows, tokens)."""

    def work(batch: list[int]) -> Tensor:
        return _states(model, ids, token, torch.tensor(presence[batch], dtype=torch.float32), layer)

    sizes = model.sizes([ids]).repeat(len(presence))
    return model.rows_in_batches(sizes, model.width, work)


def blended_slopes(
    model: Transformer,
    ids: Ids,
    token: int,
    presence: np.ndarray,
    layer: int,
    gradients: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """Return the gradient (rows, tokens) of a function of a token's state with respect to `presence`.

    `gradients` takes states, and returns the function's gradient with respect to them.
    """

    @torch.inference_mode(False)
    @torch.enable_grad()
    def work(batch: list[int]) -> Tensor:
        given = torch.tensor(presence[batch], dtype=torch.float32, requires_grad=True)
        states = _states(model, ids, token, given, layer)
        outer = torch.from_numpy(gradients(states.detach().cpu().numpy())).to(states)
        return torch.autograd.grad(states, given, outer)[0]

    sizes = model.sizes([ids]).repeat(len(presence))
    return model.rows_in_batches(sizes, len(ids), work, model.tokens_for(gradients=True))
