"""The stage `collect`: states of the stored windows, shard by shard."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from factorize.pipeline.job import Job
from factorize.store.arrays import Arrays, bounds_of
from factorize.store.layout import LAYOUT, Layout, shard_name
from factorize.store.states import LARGEST_EXPONENT
from factorize.store.text import read_token_ids
from factorize.store.writer import Writer

if TYPE_CHECKING:
    from factorize.model.transformer import Transformer


def state_arrays(
    model: "Transformer", ids: list[np.ndarray], layers: list[int], advance: Callable[[int], None]
) -> Arrays:
    import torch

    shape = (len(layers), sum(map(len, ids)))
    halves, exponents = (torch.empty(*shape, model.width, dtype=torch.float16), torch.empty(shape, dtype=torch.int8))
    for tokens, states in model.batches(ids, layers):
        largest = torch.maximum(states.amax(2), -states.amin(2))
        exponent = (torch.frexp(largest).exponent - LARGEST_EXPONENT).clamp_min(-120)
        rows = torch.from_numpy(tokens)
        halves.index_copy_(1, rows, states.mul_(torch.exp2(-exponent.float())[..., None]).half().cpu())
        exponents.index_copy_(1, rows, exponent.to("cpu", torch.int8))
        advance(len(tokens))
    return {"states": halves.numpy(), "exponents": exponents.numpy(), "ids": np.concatenate(ids)}


def collect(writer: Writer, job: Job) -> None:
    folder, started = writer.folder, time.perf_counter()
    layout = Layout.load(folder)
    names = [shard_name("states", shard) for shard in range(layout.state_shards)]
    sizes, waiting = np.diff(bounds_of(layout.lengths[layout.stored])[layout.state_bounds]), writer.missing(names)
    mine, model = job.ranks.portion(waiting), job.model.load_for(folder)
    advance = job.counter("collect", sizes, waiting)
    for shard in mine:
        ids = read_token_ids(folder, layout, layout.stored_in(shard))
        writer.put(names[shard], state_arrays(model, ids, folder.layers, advance))
    writer.meet()
    summary = {
        "stored_tokens": int(sizes.sum()),
        "held_out_tokens": int(layout.lengths[layout.held_out].sum()),
        "seconds": time.perf_counter() - started,
    }
    files = [LAYOUT, *(shard_name("text", shard) for shard in range(layout.shards)), *names]
    writer.lead(lambda: writer.finish("collect", files, summary))
