"""The stage `collect`: states of the stored windows, shard by shard."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from factorize.pipeline.job import Job
from factorize.progress import Progress
from factorize.store.arrays import Arrays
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
    waiting = [shard for shard, name in enumerate(names) if not writer.has(name)]
    total = int(layout.lengths[layout.stored].sum())
    done = total - sum(int(layout.lengths[layout.stored_in(shard)].sum()) for shard in waiting)

    def advance(tokens: int) -> None:
        nonlocal done
        done += tokens
        job.report(Progress("collect", done, total, "tokens"))

    model = job.model.load_for(folder)
    advance(0)
    for shard in waiting:
        ids = read_token_ids(folder, layout, layout.stored_in(shard))
        writer.put(names[shard], state_arrays(model, ids, folder.layers, advance))
    summary = {
        "stored_tokens": total,
        "held_out_tokens": int(layout.lengths[layout.held_out].sum()),
        "seconds": time.perf_counter() - started,
    }
    writer.finish("collect", [LAYOUT, *(shard_name("text", shard) for shard in range(layout.shards)), *names], summary)
