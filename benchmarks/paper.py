"""Yun et al. 2021, repeated: the shapes of importance curves, the levels, and one sense of a word by one factor.

No dictionary sees the labelled examples, and every one that is tried is reported.
"""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import factorize
from benchmarks.judging import Bench, parser, print_row
from benchmarks.paper_figure import draw_senses, draw_shapes
from factorize.config import DEFAULT_WINDOW, Settings
from factorize.corpus.examples import read_examples
from factorize.model.alignment import align
from factorize.model.cutting import Cutter
from factorize.model.text_coder import TextCoder
from factorize.store.dictionary import load_dictionary
from factorize.store.folder import Folder

LAYERS = [0, 2, 4]
SPLITS = 10
# Each but the first has the steps of a small run, to be compared with `short`.
VARIANTS: dict[str, dict[str, Any]] = {
    "defaults": {},
    "short": {"steps": 300},
    "seed-1": {"steps": 300, "seed": 1},
    "weighting-0.5": {"steps": 300, "weighting": 0.5},
    "weighting-1": {"steps": 300, "weighting": 1},
    "factors-1000": {"steps": 300, "factors": 1000, "batch_size": 4000},
    "factors-8000": {"steps": 300, "factors": 8000, "batch_size": 4000},
    "paper-preset": {"steps": 300, "preset": "paper"},
}


def probe(path: Path, examples: Path, label: str) -> dict[str, Any]:
    """F1 at each layer, for each of several splits into the half that chooses and the half that scores."""
    run = factorize.open_run(path, device="cpu")
    probes = [run.probe(examples, label, layers=LAYERS, seed=seed)[0] for seed in range(SPLITS)]
    return {
        "factors": [[layer.factor for layer in found.layers] for found in probes],
        "f1": [[layer.f1 for layer in found.layers] for found in probes],
        "dimension": [[layer.dimension.f1 for layer in found.layers] for found in probes],
        "logistic": [[layer.logistic.f1 for layer in found.layers] for found in probes],
        "always": [[found.always.f1] * len(LAYERS) for found in probes],
    }


def print_scores(name: str, scores: list[list[float]]) -> None:
    print_row([name, *(f"{np.mean(f1):.3f} ({min(f1):.2f} to {max(f1):.2f})" for f1 in zip(*scores, strict=True))])


def activations(bench: Bench, run: factorize.Run, factor: int, path: Path, label: str) -> tuple[np.ndarray, np.ndarray]:
    """(layers, examples), and a mask of the examples with the label."""
    examples = read_examples([path], Settings(), None, None)
    coder = TextCoder(Cutter(bench.model, DEFAULT_WINDOW), load_dictionary(Folder(run.path)))
    aligned = align(
        coder.model, coder.cutter.window, [(example.text, example.start, example.end) for example in examples], "first"
    )
    states = zip(aligned.states(bench.model, LAYERS, lambda _: None), LAYERS, strict=True)
    found = [coder.dictionary.encode(*pair)[:, factor].toarray()[:, 0] for pair in states]
    return np.array(found), np.array([example.label == label for example in examples])


def main() -> None:
    arguments = parser("paper", __doc__)
    arguments.add_argument("--examples", type=Path, required=True, help="uses of one word, as `probe` reads them")
    arguments.add_argument("--label", default="verb")
    arguments.add_argument("--only", nargs="+", choices=VARIANTS, default=VARIANTS)
    arguments.add_argument("--figure", help="also encode the corpus, measure the levels, and draw both here")
    options = arguments.parse_args()
    bench = Bench(options)

    def scores(name: str) -> dict[str, Any]:
        path = bench.train(name, **{"preset": "lasso", **VARIANTS[name]}).path
        return bench.kept(name, partial(probe, path, options.examples, options.label))

    print_row([f"mean F1 of {SPLITS} splits", *(f"layer {layer}" for layer in LAYERS)])
    for control in ("always", "dimension", "logistic"):
        print_scores(control, scores("defaults")[control])
    for name in options.only:
        print_scores(name, scores(name)["f1"])
    if not options.figure:
        return

    run = factorize.encode(bench.train("defaults", preset="lasso").path)
    run.levels()
    factors = run.factors()
    [(factor, splits)] = Counter(chosen[-1] for chosen in scores("defaults")["factors"]).most_common(1)
    print("levels:", dict(Counter(found.level for found in factors)))
    print("peak layers:", sorted(Counter(found.peak_layer for found in factors if found.level).items()))
    print(f"at layer {LAYERS[-1]}, {splits} splits choose factor {factor}:", *factors[factor].top_words)
    figure = Figure((13, 3.8), layout="constrained")
    shapes, peaks, senses = figure.subplots(1, 3)
    draw_shapes(shapes, peaks, factors, run.layers)
    draw_senses(
        senses, factor, LAYERS, options.label, *activations(bench, run, factor, options.examples, options.label)
    )
    figure.savefig(options.figure, dpi=100)


if __name__ == "__main__":
    main()
