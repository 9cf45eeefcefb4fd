"""The stage `index`, which stores for each layer the codes of the tokens in its top lists."""

import time

import numpy as np
from scipy.sparse import csr_matrix, vstack

from factorize.config import Settings
from factorize.pipeline.job import Job
from factorize.pipeline.settings import freeze
from factorize.progress import Progress
from factorize.store.codes import shard_codes
from factorize.store.factors import TopList
from factorize.store.index import PROJECTION, index_arrays, projection_arrays
from factorize.store.layout import Layout, layer_name
from factorize.store.manifest import IndexSummary
from factorize.store.writer import Writer


def index(writer: Writer, job: Job) -> None:
    """Build the index on the leader alone, because it only copies a small part of the codes."""
    writer.lead(lambda: _index(writer, job))


def _index(writer: Writer, job: Job) -> None:
    folder, started = writer.folder, time.perf_counter()
    freeze(writer, "index", job, Settings())
    layout, factors = Layout.load(folder), folder.factors
    names, contexts = [layer_name("index", layer) for layer in folder.layers], []
    for done, (layer, name) in enumerate(zip(folder.layers, names, strict=True)):
        job.report(Progress("index", done, len(names), "layers"))
        tokens = np.unique(TopList.load(folder, layer).tokens)
        tokens = tokens[tokens >= 0]
        contexts.append(len(tokens))
        if writer.has(name):
            continue
        parts = [csr_matrix((0, factors), dtype=np.float32)]
        for shard, rows in layout.by_shard(layout.window_of(tokens)):
            parts.append(shard_codes(folder, layout, shard, layer)[tokens[rows] - layout.first_token(shard)])
        writer.put(name, index_arrays(tokens, vstack(parts, format="csr"), layer))
    writer.put(PROJECTION, projection_arrays(factors))
    writer.finish("index", [*names, PROJECTION], IndexSummary(contexts, time.perf_counter() - started))
    job.report(Progress("index", len(names), len(names), "layers"))
