"""What the stages add to the work that they cannot avoid."""

import shutil
import tempfile
from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import torch

import factorize
from benchmarks.timing import alternate, run_command, spread, timed
from benchmarks.whole import main_run
from factorize.model.products import fast_matmul
from factorize.model.source import ModelSource
from factorize.model.transformer import Transformer, plan_batches
from factorize.store.dictionary import load_dictionary
from factorize.store.folder import Folder
from factorize.store.layout import Layout
from factorize.store.states import StateStore
from factorize.store.text import read_token_ids

_COLLECTED_TOKENS = 20_000
_LARGE = 4096


def _forward_seconds(model: Transformer, folder: Folder, products: AbstractContextManager) -> float:
    """Of transformers' own call, on the batches that `collect` makes, with nothing kept."""
    layout, seconds = Layout.load(folder), 0.0
    for shard in range(layout.state_shards):
        windows = layout.stored_in(shard)
        ids = read_token_ids(folder, layout, windows)
        for batch in plan_batches(layout.lengths[windows] + model.special_tokens, model.batch_tokens):
            given = model.backbone.on_device(model.pad([ids[number] for number in batch])[0])
            with torch.inference_mode(), products:
                seconds += timed(lambda: model.backbone.module(**given)[0][0, 0, 0].item())  # noqa: B023
    return seconds


def _solver_seconds(folder: Folder, device: str) -> float:
    """Of the solver alone, on normalised states that are already in memory."""
    layout, dictionary, seconds = Layout.load(folder), load_dictionary(folder, device), 0.0
    store = StateStore(folder, layout)
    dictionary.certified_codes(dictionary.atoms[:1], 0)  # prepares the solver
    for shard in range(layout.shards):
        stored_tokens = layout.tokens_of(layout.windows_of(shard))
        for layer_index in range(len(folder.layers)):
            states = store.read(layer_index, stored_tokens, dictionary.normalization)
            seconds += timed(lambda: dictionary.certified_codes(states, 0))  # noqa: B023
    return seconds


def stages(options: Namespace) -> None:
    """A stage's time is the one in its manifest: from its first batch until its last file is safe on disk."""
    run = main_run(options)
    folder, tokens = Folder(run.path), run.info().tokens
    model = ModelSource(device=options.device).load_for(folder)
    settings = {"model": run.info().model, "device": options.device, "max_tokens": min(_COLLECTED_TOKENS, tokens)}

    def collect(out: str) -> factorize.Run:
        return factorize.collect(options.input, out, **settings)

    def collect_seconds() -> float:
        with tempfile.TemporaryDirectory(dir=options.work) as out:
            info = collect(out).info()
            return info.stages["collect"]["seconds"] / info.tokens

    def encode_seconds() -> float:
        with tempfile.TemporaryDirectory(dir=options.work) as out:
            other = factorize.train(run, out, dictionary=run.path)
            return factorize.encode(other).info().stages["encode"]["seconds"] / tokens

    with tempfile.TemporaryDirectory(dir=options.work) as out:
        collected = collect(out).info().tokens
        rivals = {
            "collect": collect_seconds,
            "forward": lambda: _forward_seconds(model, Folder(out), fast_matmul(model.backbone.device)) / collected,
            "plain": lambda: _forward_seconds(model, Folder(out), nullcontext()) / collected,
            "solver": lambda: _solver_seconds(folder, options.device) / tokens,
            "encode": encode_seconds,
        }
        seconds = alternate(rivals, options.rounds)
    print(f"\ncollect and forward on {collected:,} tokens; solver and encode on {tokens:,} at {len(run.layers)} layers")
    print("forward has the matrix products of a single pass, and plain has torch's own; collect may have quicker ones")
    for name, figures in seconds.items():
        print(f"{name:8} {spread(1 / figures)} tokens a second")
    for ours, bare in (("collect", "forward"), ("collect", "plain"), ("encode", "solver"), ("solver", "forward")):
        print(f"{ours} takes {spread(seconds[ours] / seconds[bare])} of the time of {bare}")


def share(options: Namespace) -> None:
    """`collect` beside one large product in the model's type. Only the blocks' matrices and stored tokens count."""
    shutil.rmtree(out := Path(options.work, "share"), ignore_errors=True)
    flags = "--max-tokens", options.tokens, "--masked-share", 0, *options.flags.split()
    run_command("collect", options.input, "--out", out, "--device", "cpu", *flags)
    info, model = factorize.open_run(out).info(), ModelSource(device="cpu").load_for(Folder(out))
    weights = [own for block in model.backbone.blocks for own in block.parameters() if own.ndim == 2]
    ours = 2 * sum(map(torch.numel, weights)) * info.tokens / info.stages["collect"]["seconds"]
    matrix = torch.randn(_LARGE, _LARGE).to(weights[0].dtype)
    with torch.inference_mode(), fast_matmul(matrix.device):
        rate = 2 * _LARGE**3 / min(timed(lambda: torch.nn.functional.linear(matrix, matrix, None)) for _ in range(8))
    print(f"{matrix.dtype}: collect {ours / 1e9:.0f} GFLOP/s; one product {rate / 1e9:.0f}; share {ours / rate:.2f}")
