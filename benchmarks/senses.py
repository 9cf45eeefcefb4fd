"""A measure of meaning to choose settings by: how well one factor picks out the commonest sense of a word."""

from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from benchmarks.judging import Bench
from factorize.config import DEFAULT_WINDOW, Settings
from factorize.corpus.examples import Example, read_examples
from factorize.dictionary.dictionary import Dictionary
from factorize.model.alignment import align
from factorize.model.cutting import Cutter
from factorize.model.text_coder import TextCoder
from factorize.questions.probe.measure import make_trial, sample_examples
from factorize.questions.probe.scores import best_factors
from factorize.store.disk import replacing

_WORDS, _EXAMPLES, _FEWEST = 40, 80, 50
_NEVER = "left"  # the paper's word is the test, so it has no say in any choice


def _words(files: list[Path], column: str) -> list[list[Example]]:
    """The commonest words that have no one overwhelming sense."""
    uses = defaultdict(list)
    for example in read_examples(files, Settings(), column, None):
        uses[example.text[example.start : example.end].lower()].append(example)
    uses.pop(_NEVER, None)
    chosen = []
    for examples in sorted(uses.values(), key=len, reverse=True):
        [(_, most)] = Counter(example.label for example in examples).most_common(1)
        if len(examples) >= _FEWEST and 0.35 <= most / len(examples) <= 0.7:
            chosen.append(sample_examples(examples, _EXAMPLES, seed=0))
    return chosen[:_WORDS]


def _prepare(bench: Bench, dictionary: Dictionary, files: list[Path], column: str) -> dict[str, np.ndarray]:
    coder, parts = TextCoder(Cutter(bench.model, DEFAULT_WINDOW), dictionary), defaultdict(list)
    for word, examples in enumerate(_words(files, column)):
        aligned = align(
            coder.model,
            coder.cutter.window,
            [(example.text, example.start, example.end) for example in examples],
            "first",
        )
        [(sense, _)] = Counter(example.label for example in examples).most_common(1)
        try:
            trial = make_trial(examples, aligned.window, [sense], 0, seed=0, insist=True)
        except ValueError:  # nearly all uses of one kind are in one document
            continue
        parts["states"].append(aligned.states(bench.model, dictionary.layers, lambda _: None).swapaxes(0, 1))
        parts["word"].append(np.full(len(examples), word))
        parts["truth"].append(trial.truth[0])
        parts["scored"].append(trial.scored)
    return {name: np.concatenate(arrays) for name, arrays in parts.items()}


def sense_scores(
    bench: Bench, dictionary: Dictionary, files: list[Path], column: str, shuffle: bool = False
) -> list[float]:
    """Each word's F1, as the mean over layers of what `probe` finds, with each half scoring the other in turn."""
    if not (path := bench.work / "senses.npz").exists():
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez(file, **_prepare(bench, dictionary, files, column))
    with np.load(path) as file:
        states, words, truth, scored = (file[name] for name in ("states", "word", "truth", "scored"))
    if shuffle:  # within each word
        truth = truth[np.lexsort((np.random.default_rng(0).random(len(words)), words))]
    scores = defaultdict(list)
    for layer_index, layer in enumerate(dictionary.layers):
        codes = dictionary.encode(states[:, layer_index], layer)
        for word in np.unique(words):
            for test in (scored, ~scored):
                train, test = (words == word) & ~test, (words == word) & test
                [cut] = best_factors(codes[train], truth[None, train])
                answers = cut.answers(codes[test]) if cut else np.zeros(test.sum(), bool)
                scores[word].append(2 * (answers & truth[test]).sum() / (answers.sum() + truth[test].sum()))
    return [float(np.mean(found)) for found in scores.values()]


def always_score(bench: Bench) -> float:
    """The mean F1 of always answering with the commonest sense."""
    with np.load(bench.work / "senses.npz") as file:
        shares = np.array([file["truth"][file["word"] == word].mean() for word in np.unique(file["word"])])
    return float(np.mean(2 * shares / (1 + shares)))
