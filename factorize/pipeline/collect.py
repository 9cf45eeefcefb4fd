"""The stage `collect`, which runs the model and stores the states of the chosen windows, shard by shard."""

import time
from collections.abc import Callable, Sequence
from itertools import cycle, pairwise
from typing import TYPE_CHECKING

import numpy as np

from factorize.corpus.framed import Ids, kept_ids
from factorize.devices import upload
from factorize.pipeline.job import Job
from factorize.pipeline.masking import masked_windows
from factorize.pipeline.on_device import group_tokens, in_groups
from factorize.store.arrays import Arrays, bounds_of
from factorize.store.layout import LAYOUT, Layout, shard_name
from factorize.store.manifest import CollectSummary
from factorize.store.states import LARGEST_EXPONENT, MASKED_STATES, bytes_per_token
from factorize.store.text import read_token_ids
from factorize.store.writer import Writer
from factorize.threads import consume_in_background

if TYPE_CHECKING:
    from torch import Tensor

    from factorize.model.state_model import StateModel

_HOST_BYTES = 2 << 30  # the largest group of shards on the host. One is written while the next is computed.


def state_arrays(
    model: "StateModel", ids: list[Ids], layers: list[int], buffer: "Tensor", advance: Callable[[int], None]
) -> Arrays:
    """Return the arrays that a shard stores for some windows. `buffer` is float16 (states, width).

    The states are packed into `buffer` on its device, and then copied to the host in one transfer.
    """
    import torch

    shape = (len(layers), sum(map(len, ids)))
    halves, exponents = buffer[: shape[0] * shape[1]].view(*shape, -1), buffer.new_empty(shape, dtype=torch.int8)

    def take(layer_index: int, tokens: "Tensor", states: "Tensor") -> None:
        states, places = states.to(buffer.device), upload(tokens.numpy(), buffer.device)
        largest = torch.maximum(states.amax(1), -states.amin(1))
        exponent = (torch.frexp(largest).exponent - LARGEST_EXPONENT).clamp_min(-120)
        halves[layer_index].index_copy_(0, places, states.mul_(torch.exp2(-exponent.float())[:, None]).half())
        exponents[layer_index].index_copy_(0, places, exponent.to(torch.int8))

    model.read(ids, layers, take, advance, in_bulk=True)
    kept = np.concatenate([*map(kept_ids, ids)])
    return {"states": halves.cpu().numpy(), "exponents": exponents.cpu().numpy(), "ids": kept}


def collect(writer: Writer, job: Job) -> None:
    import torch

    from factorize.model.products import packing_weights

    folder, started = writer.folder, time.perf_counter()
    layout = Layout.load(folder, as_planned=True)
    names = [shard_name("states", shard) for shard in range(layout.state_shards)]
    sizes, waiting = np.diff(bounds_of(layout.lengths[layout.stored])[layout.state_bounds]), writer.missing(names)
    mine, model = job.ranks.portion(waiting), job.model.load_states_for(folder)
    advance = job.counter("collect", sizes, waiting, folder.unit)
    layers, device = folder.layers, job.model.device

    def new_buffer(tokens: int) -> "Tensor":
        return torch.empty(len(layers) * tokens, model.width, dtype=torch.float16, device=device)

    # On a CPU, two buffers are used in turn, because new memory for each shard would cost a twentieth of the time.
    buffers = cycle([new_buffer(sizes.max(initial=0)) for _ in range(2)]) if device == "cpu" else None

    def read(shards: Sequence[int]) -> Arrays:
        ids = read_token_ids(folder, layout, np.concatenate([*map(layout.stored_in, shards)]))
        return state_arrays(model, ids, layers, next(buffers) if buffers else new_buffer(sum(map(len, ids))), advance)

    def write(shards: Sequence[int], arrays: Arrays) -> None:
        for shard, (start, stop) in zip(shards, pairwise(bounds_of(sizes[list(shards)])), strict=True):
            own = {name: array[:, start:stop] for name, array in arrays.items() if name != "ids"}
            writer.put(names[shard], {**own, "ids": arrays["ids"][start:stop]})
        writer.wait()

    token_bytes = bytes_per_token(len(layers), model.width)
    most = min(group_tokens(device, token_bytes), _HOST_BYTES // token_bytes)
    with packing_weights():
        consume_in_background(write, in_groups(mine, sizes, most, read))
    masked = masked_windows(folder, layout, model, layout.stored)
    if masked and job.ranks.portion(writer.missing([MASKED_STATES])):
        buffer = new_buffer(sum(map(len, masked)))
        writer.put(MASKED_STATES, state_arrays(model, masked, layers, buffer, lambda _: None))
    writer.meet()
    held_out = int(layout.lengths[layout.held_out].sum())
    summary = CollectSummary(int(sizes.sum()), held_out, time.perf_counter() - started, sum(map(len, masked)))
    files = [LAYOUT, *(shard_name("text", shard) for shard in range(layout.shards)), *names]
    files += [MASKED_STATES] * bool(masked)
    writer.lead(lambda: writer.finish("collect", files, summary))
