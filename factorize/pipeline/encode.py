"""The stage `encode`, which computes the codes of every token at every layer, and from them top lists and importance.

Top lists need no checkpoint, because a resumed run adds the finished shards to them again. With the setting
`codes="top"`, a shard is first written to the scratch folder with only the windows that entered a list. At the end it
is reduced to the windows that are in the final lists.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from factorize.config import Settings
from factorize.errors import warn
from factorize.learning.outliers import OUTLIER_RATIO
from factorize.pipeline import forecast
from factorize.pipeline.job import Job
from factorize.pipeline.listing import CodeCounts, Listing, keep_windows
from factorize.pipeline.on_device import in_groups
from factorize.pipeline.settings import encode_settings, freeze
from factorize.pipeline.shard_coder import ShardCoder
from factorize.ranks import Ranks
from factorize.solvers.problem import report_misses
from factorize.store.codes import CodeShard
from factorize.store.layout import Layout, shard_name
from factorize.store.manifest import EncodeSummary
from factorize.store.parts import SCRATCH
from factorize.store.writer import Writer
from factorize.threads import consume_in_background


def _start(writer: Writer, layout: Layout, job: Job) -> Settings:
    folder = writer.folder
    settings = encode_settings(folder, job, layout)
    folder.require_part("corpus")
    if folder.stage("encode").state == "planned":
        forecast.check_list_memory(len(folder.layers), settings)
        trained = folder.manifest.stages.train.summary
        needed = forecast.code_bytes(layout, len(folder.layers), settings, trained.held_out.l0 if trained else None)
        forecast.check_disk_space(folder.path, needed, "move the run to a larger disk")
    return freeze(writer, "encode", job, settings)


def _code_shards(writer: Writer, layout: Layout, settings: Settings, job: Job) -> Listing:
    folder, layers, keeps_all = writer.folder, len(writer.folder.layers), settings.codes == "all"
    assert settings.importance_k
    forecast.check_list_memory(layers, replace(settings, factors=folder.factors))
    listing = Listing(layout, layers, folder.factors, settings.contexts, settings.importance_k)
    names = [shard_name("codes" if keeps_all else SCRATCH, number) for number in range(layout.shards)]
    waiting, coder = writer.missing(names), ShardCoder(folder, layout, job.model)
    for number in job.ranks.portion(sorted(set(range(layout.shards)) - set(waiting))):
        listing.add(number, CodeShard.load(folder, names[number], layout.tokens_in(number)))
    sizes = np.diff(layout.token_bounds[layout.shard_bounds])
    advance = job.counter("encode", sizes, waiting, folder.unit, layers)

    def keep(numbers: Sequence[int], shards: list[Callable[[], CodeShard]]) -> None:
        for number, assemble in zip(numbers, shards, strict=True):
            entered = listing.add(number, shard := assemble())
            if not keeps_all:
                shard = keep_windows(shard, layout.lengths[layout.windows_of(number)], entered)
            writer.put(names[number], shard.arrays(folder.layers))

    groups = in_groups(job.ranks.portion(waiting), sizes, coder.group_tokens, lambda some: coder.encode(some, advance))
    consume_in_background(keep, groups)
    writer.meet()
    listing.merge(job.ranks)
    return listing


def _keep_listed_windows(writer: Writer, layout: Layout, listed: np.ndarray, ranks: Ranks) -> None:
    for number in ranks.portion(range(layout.shards)):
        shard = CodeShard.load(writer.folder, shard_name(SCRATCH, number), layout.tokens_in(number))
        windows = layout.windows_of(number)
        kept = keep_windows(shard, layout.lengths[windows], listed[:, windows])
        writer.put(shard_name("codes", number), kept.arrays(writer.folder.layers))
    writer.meet()


def _summarize(totals: CodeCounts, states: int, tol: float, job: Job, seconds: float) -> EncodeSummary:
    report_misses(totals.missed, states, totals.worst, tol)
    if totals.outliers.any():
        job.say(
            "encode",
            f"{totals.outliers.sum():,} of {states:,} states are outliers, over {OUTLIER_RATIO:g} times as long as "
            "their layer's median. They are left out of training, top contexts, importance and exported codes.",
        )
    factors = totals.fired.shape[1]
    dead = int(np.count_nonzero(totals.fired.sum(axis=0) == 0))
    if dead > factors / 2:
        warn(f"{dead:,} of {factors:,} factors never fire. Use more text, fewer factors or a lower penalty.")
    return EncodeSummary(
        float(totals.fired.sum() / states), dead, totals.outliers.tolist(), totals.missed, totals.worst, seconds
    )


def encode(writer: Writer, job: Job) -> None:
    started, layout = time.perf_counter(), Layout.load(writer.folder)
    settings = writer.lead(lambda: _start(writer, layout, job))
    listing = _code_shards(writer, layout, settings, job)
    if settings.codes == "top":
        _keep_listed_windows(writer, layout, job.ranks.lead(listing.listed_windows), job.ranks)

    def finish() -> None:
        names = [*(shard_name("codes", number) for number in range(layout.shards)), *listing.write(writer)]
        states, seconds = layout.tokens * len(listing.lists), time.perf_counter() - started
        writer.finish("encode", names, _summarize(listing.totals, states, settings.tol, job, seconds))

    writer.lead(finish)
