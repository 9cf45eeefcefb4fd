"""A pass in which each row of the batch starts at a layer of its own.

A block then works only on the rows that have started. So one pass serves all layers, and reads the weights once, which
is what takes the time when texts are short.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from factorize.model.blocks import Backbone, with_forward


def _first_rows(given: Any, rows: int, count: int) -> Any:
    """Return a block's argument with the first `count` of the batch's `rows`, wherever it has them."""
    if isinstance(given, tuple):
        return tuple(_first_rows(part, rows, count) for part in given)
    return given[:count] if isinstance(given, Tensor) and given.ndim > 1 and len(given) == rows else given


def _on_first_rows(count: int, extras: tuple | None, run: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """`extras` is what the block returns after its states, or None if it returns those alone."""
    states = arguments[0] if arguments else keywords["hidden_states"]
    if count == len(states):
        return run(*arguments, **keywords)
    if count:
        first = partial(_first_rows, rows=len(states), count=count)
        found = run(*first(arguments), **{name: first(value) for name, value in keywords.items()})
        states = torch.cat([found if extras is None else found[0], states[count:]])
    return states if extras is None else (states, *extras)


@contextmanager
def starting_at(backbone: Backbone, layers: np.ndarray, extras: list[tuple | None]) -> Iterator[None]:
    """`layers` (rows,) is ascending. The rows must not be as many as the positions, or the two cannot be told apart."""
    with ExitStack() as undo:
        for number, block in enumerate(backbone.blocks):
            count = int(np.searchsorted(layers, number, "right"))
            undo.enter_context(with_forward(block, partial(_on_first_rows, count, extras[number])))
        yield
