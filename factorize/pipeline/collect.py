"""The stage `collect`: states of the stored windows, shard by shard."""

import time
from collections.abc import Callable
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np

from factorize.corpus.framed import Ids, kept_ids
from factorize.pipeline.job import Job
from factorize.store.arrays import Arrays, bounds_of
from factorize.store.layout import LAYOUT, Layout, shard_name
from factorize.store.manifest import CollectSummary
from factorize.store.states import LARGEST_EXPONENT
from factorize.store.text import read_token_ids
from factorize.store.writer import Writer

if TYPE_CHECKING:
    from factorize.model.transformer import Transformer


def state_arrays(
    model: "Transformer", ids: list[Ids], layers: list[int], room: np.ndarray, advance: Callable[[int], None]
) -> Arrays:
    """The states are written into `room`, a float16 buffer of (states, width) that is large enough."""
    import torch

    shape = (len(layers), sum(map(len, ids)))
    halves, exponents = room[: shape[0] * shape[1]].reshape(*shape, -1), np.empty(shape, np.int8)

    def take(layer_index: int, tokens: torch.Tensor, states: torch.Tensor) -> None:
        largest = torch.maximum(states.amax(1), -states.amin(1))
        exponent = (torch.frexp(largest).exponent - LARGEST_EXPONENT).clamp_min(-120)
        states.mul_(torch.exp2(-exponent.float())[:, None])
        halves[layer_index, tokens.numpy()] = states.half().cpu().numpy()
        exponents[layer_index, tokens.numpy()] = exponent.cpu().numpy()

    model.read(ids, layers, take, advance)
    return {"states": halves, "exponents": exponents, "ids": np.concatenate([*map(kept_ids, ids)])}


def collect(writer: Writer, job: Job) -> None:
    folder, started = writer.folder, time.perf_counter()
    layout = Layout.load(folder, as_planned=True)
    names = [shard_name("states", shard) for shard in range(layout.state_shards)]
    sizes, waiting = np.diff(bounds_of(layout.lengths[layout.stored])[layout.state_bounds]), writer.missing(names)
    mine, model = job.ranks.portion(waiting), job.model.load_for(folder)
    advance = job.counter("collect", sizes, waiting)
    # One is filled while the other is written. Fresh memory for each shard would cost a twentieth of the time.
    rooms = np.empty((2, len(folder.layers) * sizes.max(initial=0), model.width), np.float16)
    for shard, room in zip(mine, cycle(rooms)):
        ids = read_token_ids(folder, layout, layout.stored_in(shard))
        writer.put(names[shard], state_arrays(model, ids, folder.layers, room, advance))
    writer.meet()
    held_out = int(layout.lengths[layout.held_out].sum())
    summary = CollectSummary(int(sizes.sum()), held_out, time.perf_counter() - started)
    files = [LAYOUT, *(shard_name("text", shard) for shard in range(layout.shards)), *names]
    writer.lead(lambda: writer.finish("collect", files, summary))
