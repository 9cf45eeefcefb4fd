"""Whether one topic matches each label of a table, beside k-means and BERTopic on the very same embeddings.

python -m benchmarks.topics RUN TABLE --target COLUMN [--skip LABEL]

RUN must have been made from TABLE, with one unit for each row. No method sees a label. For each label, the best topic
and its threshold are chosen on half of the labelled rows, and its F1 is measured on the others. BERTopic comes with the
extra `rival`.
"""

import time
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.sparse import csc_matrix
from sklearn.cluster import KMeans

import factorize
from factorize.arguments import Files
from factorize.config import Settings
from factorize.corpus.columns import Column
from factorize.progress import silent
from factorize.tables.coded_table import CodedTable
from factorize.tables.table import read_table

_SPLITS = 5


def best_topic_f1(scores: csc_matrix, labels: np.ndarray, seed: int) -> float:
    """`scores` is (rows, topics), and `labels` a mask (rows, labels)."""
    chooses = np.random.default_rng(seed).random(len(labels)) < 0.5
    best, held_out = np.zeros((2, labels.shape[1]))
    for topic in range(scores.shape[1]):
        rows, values = (column := scores[:, topic]).indices, column.data
        order = np.argsort(-values[chooses[rows]])
        if not len(ranked := values[chooses[rows]][order]):
            continue
        hits = np.cumsum(labels[rows[chooses[rows]][order]], axis=0)
        f1 = 2 * hits / (np.arange(1, len(ranked) + 1)[:, None] + labels[chooses].sum(axis=0))
        f1[:-1][ranked[:-1] == ranked[1:]] = 0  # No threshold lies between equal scores.
        for label in np.flatnonzero(f1.max(axis=0) > best):
            taken = rows[~chooses[rows] & (values >= ranked[f1[:, label].argmax()])]
            best[label] = f1[:, label].max()
            held_out[label] = 2 * labels[taken, label].sum() / (len(taken) + labels[~chooses, label].sum())
    return float(held_out.mean())


def _membership(clusters: np.ndarray, strengths: np.ndarray) -> csc_matrix:
    """A clustering gets a threshold too: each row has its cluster's strength. A cluster of -1 is none."""
    rows = np.flatnonzero(clusters >= 0)
    return csc_matrix((strengths[rows] + 1e-6, (rows, clusters[rows])), (len(clusters), clusters.max() + 1))


def ours(texts: list[str], vectors: np.ndarray, seed: int) -> csc_matrix:
    """Learn, code and name, as `run` and `topics` do."""
    with TemporaryDirectory() as folder:
        run = factorize.create_run(out=Path(folder, "run"), texts=texts, embeddings=vectors, seed=seed)
        run.topics()
        return run.pooled(run.layers[0], "max", weak=True).matrix.tocsc()


def k_means(*sizes: int) -> Callable:
    def fit(_: list[str], vectors: np.ndarray, seed: int) -> csc_matrix:
        found = [KMeans(size, random_state=seed).fit(vectors) for size in sizes]
        cosines = [(vectors * own.cluster_centers_[own.labels_]).sum(axis=1) for own in found]
        return csc_matrix(
            np.hstack([_membership(own.labels_, c).toarray() for own, c in zip(found, cosines, strict=True)])
        )

    return fit


def bertopic(texts: list[str], vectors: np.ndarray, _: int) -> csc_matrix:
    """BERTopic at its defaults. A seed would hold its UMAP to one core, so it has none."""
    from bertopic import BERTopic

    clusters, probabilities = BERTopic().fit_transform(texts, vectors)
    return _membership(np.array(clusters), np.array(probabilities))


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("table")
    parser.add_argument("--target", required=True)
    parser.add_argument("--skip", nargs="*", default=[], help="labels that count as none")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    run, column = factorize.open_run(options.run), Column(options.target, "--target")
    table, layer = read_table(Files([options.table]), Settings(), [column]), run.layers[-1]
    with CodedTable(run._session, table.passages, [layer], False, silent) as coded:
        vectors = coded.states(np.arange(len(table.passages)), layer) * run.scale[-1] + run.mean[-1]
    texts, cells = [passage.text for passage in table.passages], table.columns[column]
    kept = [at for at, name in enumerate(cells.spellings) if name and name not in options.skip]
    is_labelled = np.isin(cells.rows, kept)
    labels, rows = cells.rows[is_labelled, None] == kept, table.texts[is_labelled]
    print(f"{len(kept)} labels on {len(rows):,} rows. Times are after embedding, and leave out a first try.")
    methods = {"factorize": ours, **{f"k-means, {size}": k_means(size) for size in (16, 64, 128, 256)}}
    for name, method in (
        methods | {"k-means, 8 to 128 together": k_means(8, 16, 32, 64, 128), "BERTopic": bertopic}
    ).items():
        method(texts[:5000], vectors[:5000], 0)  # which imports and compiles
        started = time.perf_counter()
        found = [method(texts, vectors, seed)[rows] for seed in range(options.seeds)]
        seconds = (time.perf_counter() - started) / options.seeds
        f1 = [np.mean([best_topic_f1(own, labels, split) for split in range(_SPLITS)]) for own in found]
        print(f"{name:28} F1 {np.mean(f1):.3f} ({min(f1):.3f} to {max(f1):.3f})  {seconds:5.1f} s", flush=True)
