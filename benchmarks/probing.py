"""Sparse probing: how well one factor, or five, tell a text's class (after Karvonen et al. 2025, arXiv 2503.09532).

A text is the mean of its tokens' codes at one layer. For each class against the rest, half of the texts choose the
factors whose means differ most, and fit a logistic regression on them. The other half gives its balanced accuracy.
"""

from argparse import ArgumentParser
from pathlib import Path

import numpy as np
import pandas
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.judging import load_dictionaries, print_row
from factorize.config import DEFAULT_WINDOW
from factorize.dictionary.dictionary import Dictionary
from factorize.model.cutting import Cutter
from factorize.model.transformer import Transformer

COUNTS = (1, 5)
_FEWEST_TEXTS = 10  # of a class, in each half
_TEXTS_AT_ONCE = 64


def probe_scores(features: np.ndarray, labels: np.ndarray, count: int) -> list[float]:
    """Return each class's balanced accuracy on the odd rows of `features`, by `count` columns that the even choose."""
    classes, scores = np.unique(labels), []
    for label in classes[: 1 if len(classes) == 2 else None]:
        (train, test), (truth, answers) = (features[::2], features[1::2]), (labels[::2] == label, labels[1::2] == label)
        if min(truth.sum(), answers.sum()) >= _FEWEST_TEXTS:
            chosen = np.argsort(-np.abs(train[truth].mean(axis=0) - train[~truth].mean(axis=0)))[:count]
            probe = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced"))
            scores.append(balanced_accuracy_score(answers, probe.fit(train[:, chosen], truth).predict(test[:, chosen])))
    return scores


def mean_codes(
    model: Transformer, dictionaries: dict[str, Dictionary], texts: list[str], layer: int
) -> dict[str, np.ndarray]:
    """Return (texts, factors) for each dictionary, from each text's first window, less its outliers."""
    cutter, means = Cutter(model, DEFAULT_WINDOW), {name: [] for name in ["raw dimensions", *dictionaries]}
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        windows = [next(iter(cutter.texts([text])))[1].ids for text in texts[start : start + _TEXTS_AT_ONCE]]
        [states], first = model.states(windows, [layer]), next(iter(dictionaries.values()))
        is_own = np.repeat(np.eye(len(windows)), [len(window) for window in windows], axis=1)
        is_own *= ~first.outliers(first.normalize(states, layer), layer)
        shares, kept = is_own / np.maximum(is_own.sum(axis=1, keepdims=True), 1), is_own.any(axis=0)
        means["raw dimensions"].append(shares @ states)
        for name, dictionary in dictionaries.items():
            means[name].append(shares[:, kept] @ dictionary.encode(states[kept], layer))
    return {name: np.concatenate(parts) for name, parts in means.items()}


def main() -> None:
    arguments = ArgumentParser("python -m benchmarks.probing", description=__doc__)
    arguments.add_argument("runs", nargs="+", help="trained runs of one model, or rivals from benchmarks.recipes")
    arguments.add_argument(
        "--task", nargs=2, action="append", required=True, metavar=("FILE", "COLUMN"), help="CSV, TSV or JSON Lines"
    )
    arguments.add_argument("--layer", type=int, default=8)
    arguments.add_argument("--texts", type=int, default=3000, help="the most that are sampled from a task")
    options = arguments.parse_args()
    (model, dictionaries), columns = load_dictionaries(options.runs), {}
    for file, column in options.task:
        is_json, separator = file.endswith(".jsonl"), "\t" if file.endswith(".tsv") else ","
        table = pandas.read_json(file, lines=True) if is_json else pandas.read_csv(file, sep=separator)
        table = table.sample(min(len(table), options.texts), random_state=0)
        means = mean_codes(model, dictionaries, table["text"].tolist(), options.layer)
        for count in COUNTS:
            scores = {name: probe_scores(own, table[column].to_numpy(), count) for name, own in means.items()}
            heading = f"{Path(file).stem}, {count} ({len(scores['raw dimensions'])} probes)"
            columns[heading] = {name: float(np.mean(own)) for name, own in scores.items()}
    print_row(["", *columns])
    for name in means:
        print_row([name, *(column[name] for column in columns.values())])


if __name__ == "__main__":
    main()
