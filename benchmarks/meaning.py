"""Whether factors mean one thing, wherever they fire, and what that costs in fit. One table has all the measures.

Each argument is an encoded run of one model, or an autoencoder that `benchmarks.recipes` has trained on the first run's
states. All are measured on the first run's corpus, or on the given files. Each file is used by halves: tune on
`--half 0`, and report `--half 1`. The probing tasks are 20 tables of the package `sae-probes` (Kantamneni et al. 2025,
arXiv 2502.16681), and each half has its own. `pip download --no-deps sae-probes` gets its wheel, which is enough.
"""

from argparse import ArgumentParser, Namespace
from functools import cache
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import pandas
import pyarrow
from scipy.sparse import csr_matrix, vstack

import factorize
from benchmarks.concepts import concept_scores, labelled_states
from benchmarks.judging import load_dictionaries, print_row, recurring
from benchmarks.probing import COUNTS, mean_codes, probe_scores
from factorize.config import DEFAULT_WINDOW
from factorize.dictionary.dictionary import Dictionary
from factorize.dictionary.presence import where_present
from factorize.factors.drift import drifting
from factorize.model.cutting import Cutter
from factorize.model.word_part import WordParts
from factorize.questions.evaluate.measure import spliced_losses
from factorize.store.codes import shard_codes, without_rows
from factorize.store.folder import Folder
from factorize.store.reader import Reader

Figures = dict[str, float]
_TASKS, _TASK_TEXTS, _LONGEST = 20, 400, 200  # the last is the median characters of a task's texts
_WINDOW = 100


def corpus_figures(reader: Reader, dictionary: Dictionary, path: str, layer: int) -> Figures:
    """*Weak mass* is the share of all activation at a layer that is under a quarter of its factor's largest."""

    @cache
    def codes_at(at: int) -> csr_matrix:
        if not path.endswith(".npz"):
            own = Reader(Folder(path))
            return vstack(
                [shard_codes(own.folder, own.layout, s, own.layers[at]) for s in range(own.layout.shards)], "csr"
            )
        parts, tokens = [], np.arange(reader.states.window_bounds[-1])
        for some in np.array_split(tokens, -(-len(tokens) // 10_000)):
            states, layer = reader.states.read(at, some, dictionary.normalization), reader.layers[at]
            parts.append(without_rows(dictionary.encode_normalized(states, layer), dictionary.outliers(states, layer)))
        return vstack(parts, "csr")

    def importance(codes: csr_matrix) -> list[float]:
        columns, count = codes.tocsc(), reader.folder.settings("encode").importance_k
        return [np.sort(own)[-count:].sum() / count for own in np.split(columns.data, columns.indptr[1:-1])]

    every, codes = [*map(codes_at, range(len(reader.layers)))], codes_at(reader.layers.index(layer))
    is_weak = codes.data < codes.max(axis=0).toarray()[0, codes.indices] / 4
    present = sum(where_present(own, dictionary.thresholds).sum() for own in every) / sum(own.sum() for own in every)
    return {
        "non-zeros": np.mean([own.nnz / own.shape[0] for own in every]),
        f"weak mass, layer {layer}": codes.data[is_weak].sum() / codes.data.sum(),
        "factors that drift": drifting(np.transpose([*map(importance, every)]), codes_at).any(axis=1).mean(),
        "activation that is present": present,
    }


def rises(model: Any, dictionary: Dictionary, text: Path, options: Namespace) -> Figures:
    """The rise of the loss on the first 100 tokens of some paragraphs, in the mean over the spliced layers."""
    paragraphs = np.array_split(np.array(text.read_text().split("\n\n"), object), 2)[options.half]
    cutter, dictionary = Cutter(model, DEFAULT_WINDOW), dictionary.at_layers(options.spliced)
    drawn = (cutter.texts([own[:2000]]) for own in np.random.default_rng(0).permutation(paragraphs)[:1000])
    windows = [own[0][1].ids[:_WINDOW] for own in drawn if own and len(own[0][1].ids) >= _WINDOW][: options.windows]
    words = WordParts(model, dictionary)

    def estimates(layer: int, states: np.ndarray, ids: np.ndarray) -> dict[str, np.ndarray]:
        found = dictionary.reconstruct(states, layer, refit=False)
        return {"": found.plain, ", with the word part": found.plain + words.of(ids, states, found.codes, layer)}

    losses = spliced_losses(model, windows, dictionary, estimates, lambda _: None)
    return {
        f"rise on {text.stem}{name}": np.mean([losses.per_prediction(losses.rises[at, name]) for at in options.spliced])
        for name in ("", ", with the word part")
    }


def probing_tasks(wheel: Path, half: int) -> list[pandas.DataFrame]:
    """Return tasks with two classes and short texts, evenly spread over the package's list."""
    with ZipFile(wheel) as archive:
        names = sorted(name for name in archive.namelist() if "/cleaned_data/" in name and name.endswith(".csv.zst"))
        streams = (pyarrow.input_stream(pyarrow.py_buffer(archive.read(name)), "zstd") for name in names)
        tables = [own.reindex(columns=["prompt", "target"]).dropna() for own in map(pandas.read_csv, streams)]
    usable = [own for own in tables if own.target.nunique() == 2 and own.prompt.str.len().median() <= _LONGEST]
    chosen = np.linspace(0, len(usable) - 1, 2 * _TASKS).round().astype(int)[half::2]
    return [usable[at].sample(min(_TASK_TEXTS, len(usable[at])), random_state=0) for at in chosen]


def probing(model: Any, dictionaries: dict[str, Dictionary], options: Namespace) -> dict[str, Figures]:
    scores = {name: {count: [] for count in COUNTS} for name in dictionaries}
    for task in probing_tasks(options.probes, options.half):
        means = mean_codes(model, dictionaries, task.prompt.tolist(), options.layers[-1])
        for name, count in ((name, count) for name in dictionaries for count in COUNTS):
            scores[name][count] += probe_scores(means[name], task.target.to_numpy(), count)
    return {name: {f"probing, {k} factor(s)": np.mean(own[k]) for k in COUNTS} for name, own in scores.items()}


def main() -> None:
    arguments = ArgumentParser("python -m benchmarks.meaning", description=__doc__)
    arguments.add_argument("runs", nargs="+")
    arguments.add_argument("--again", nargs="*", default=[], help="for each in turn, the same under another seed")
    arguments.add_argument("--text", type=Path, nargs="*", default=[], help="files of paragraphs, for the loss")
    arguments.add_argument("--treebank", type=Path, nargs="*", default=[], help="CoNLL-U files, for concepts")
    arguments.add_argument("--probes", type=Path, help="the wheel of sae-probes")
    arguments.add_argument("--half", type=int, choices=[0, 1], default=1)
    arguments.add_argument("--windows", type=int, default=48, help="of each text")
    arguments.add_argument("--spliced", type=int, nargs="+", default=[2, 6, 10])
    arguments.add_argument("--layers", type=int, nargs="+", default=[4, 8], help="of concepts; weak mass, and probing")
    arguments.add_argument("--describe", action="store_true", help="also score the runs' descriptions")
    options = arguments.parse_args()
    (model, dictionaries), reader = load_dictionaries(options.runs), Reader(Folder(options.runs[0]))
    treebanks = {path.stem: labelled_states(model, path, options.layers) for path in options.treebank}
    table = probing(model, dictionaries, options) if options.probes else {name: {} for name in dictionaries}
    again = iter(load_dictionaries([options.runs[0], own])[1][Path(own).name] for own in options.again)
    for path, (name, dictionary) in zip(options.runs, dictionaries.items(), strict=True):
        figures = corpus_figures(reader, dictionary, path, options.layers[0])
        for text in options.text:
            figures |= rises(model, dictionary, text, options)
        for stem, words in treebanks.items():
            codes = map(dictionary.encode, words["states"], options.layers)
            figures[f"concepts of {stem}"] = np.mean(
                [concept_scores(own, words["truth"], words["scored"]) for own in codes]
            )
        if other := next(again, None):
            figures["factors that recur"] = recurring(dictionary.unit_atoms, other.unit_atoms)
        if options.describe and not path.endswith(".npz"):
            found = [own.description for own in factorize.open_run(path).describe()]
            figures["descriptions at an F1 of 0.6"] = np.mean(
                [bool(own and own.text and own.score >= 0.6) for own in found]
            )
        table[name] = figures | table[name]
    print_row(["", *table])
    for measure in dict.fromkeys(measure for own in table.values() for measure in own):
        print_row([measure, *(float(own[measure]) if measure in own else "" for own in table.values())])


if __name__ == "__main__":
    main()
