"""A measure of meaning: how well one factor stands for each grammatical concept of a treebank."""

from argparse import ArgumentParser
from collections import Counter
from itertools import compress
from pathlib import Path

import numpy as np
from scipy.sparse import csr_matrix

from benchmarks.judging import load_dictionaries, print_row
from factorize.config import DEFAULT_WINDOW, Settings
from factorize.corpus.treebanks import read_sentences, word_spans
from factorize.model.alignment import PIECES, align
from factorize.model.transformer import Transformer
from factorize.questions.probe.scores import best_factors

FEWEST_USES = 150


def labelled_states(model: Transformer, treebank: Path, layers: list[int], fine: bool = False) -> dict[str, np.ndarray]:
    """Return each word's raw states, its concepts, and whether it is in the half that is scored.

    The concepts are parts of speech, relations and features. A word is its first piece, or in a causal model its last.
    With `fine`, the treebank's own finer parts of speech count too, relations lose their subtypes, and only words of
    one piece are taken.
    """
    spans, labels, halves = [], [], []
    for passage, sentence in read_sentences(treebank, Settings()):
        text, words = word_spans(sentence, passage.text)
        for word, start, end in words:
            features = (f"{name}={value}" for name, value in (word["feats"] or {}).items())
            spans.append((text, start, end))
            tags = (f"xpos={word['xpos']}", word["deprel"].partition(":")[0]) if fine else (word["deprel"],)
            labels.append({word["upos"], *tags, *features})
            halves.append(text)
    aligned = align(model, DEFAULT_WINDOW, spans, "last" if model.causal else "first")
    has_token = aligned.window >= 0
    if fine:
        first, last = (align(model, DEFAULT_WINDOW, spans, piece).token for piece in PIECES)
        has_token &= first == last
    counts = Counter(name for own in compress(labels, has_token) for name in own)
    names = sorted(name for name, uses in counts.items() if uses >= FEWEST_USES)
    texts = np.unique(halves, return_inverse=True)[1]  # so that a sentence that occurs twice is in one half
    return {
        "states": aligned.states(model, layers, lambda _: None)[:, has_token],
        "names": np.array(names),
        "truth": np.array([[name in own for own in labels] for name in names])[:, has_token],
        "scored": (np.random.default_rng(0).random(texts.max() + 1) < 0.5)[texts][has_token],
    }


def concept_scores(codes: csr_matrix, truth: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """Return each concept's F1 on the scored words, by the factor and the threshold that are best on the others."""
    cuts, test = best_factors(codes[~scored], truth[:, ~scored]), codes[scored]
    answers = np.array([cut.answers(test) if cut else np.zeros(test.shape[0], bool) for cut in cuts])
    return (
        2 * (answers & truth[:, scored]).sum(axis=1) / np.maximum(answers.sum(axis=1) + truth[:, scored].sum(axis=1), 1)
    )


def main() -> None:
    arguments = ArgumentParser("python -m benchmarks.concepts", description=__doc__)
    arguments.add_argument("treebank", type=Path, help="a CoNLL-U file")
    arguments.add_argument("runs", nargs="+", help="trained runs of one model, or rivals from benchmarks.recipes")
    arguments.add_argument("--layers", type=int, nargs="+", default=[4, 8])
    arguments.add_argument("--fine", action="store_true", help="another set of labels, on words of one piece")
    options = arguments.parse_args()
    model, dictionaries = load_dictionaries(options.runs)
    words = labelled_states(model, options.treebank, options.layers, options.fine)
    print_row([f"{len(words['names'])} concepts", *(f"layer {layer}" for layer in options.layers), "mean F1"])
    for name, dictionary in dictionaries.items():
        codes = map(dictionary.encode, words["states"], options.layers)
        scores = [float(concept_scores(own, words["truth"], words["scored"]).mean()) for own in codes]
        print_row([name, *scores, float(np.mean(scores))])


if __name__ == "__main__":
    main()
