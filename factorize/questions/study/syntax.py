"""Syntax in the states: the structural probe by layer, the shape of embedded trees, and the factors for each label."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import numpy as np

from factorize.corpus.treebanks import Sentence
from factorize.errors import FactorizeError
from factorize.questions.study.pages import SENSE_FACTORS, Study
from factorize.questions.study.predictors import Predictor, at_best_layers, predictors
from factorize.questions.study.splitting import Split, interval, split_sentences
from factorize.questions.study.structural_probe import batches, probed_points
from factorize.questions.study.subject import Subject, plane
from factorize.questions.study.trees import Parse, Tree, score, score_points, spans_of, trees_of, wholly_seen

_FEWEST_EDGES = 5
_DRAWN_WORDS = 13


@dataclass(frozen=True)
class Parsing:
    uuas: float  # the undirected, unlabelled attachment score
    spearman: float | None


@dataclass(frozen=True)
class SyntaxLayer(Parsing):
    layer: int
    gain_interval: list[float]  # of the gain in `uuas` over the better of the left-to-right chain and layer 0


@dataclass(frozen=True)
class EdgeLength:
    relation: str
    edges: int
    length: float  # the mean squared length, which would be 1 in an exact embedding


@dataclass(frozen=True)
class Drawing:
    """Three embeddings of one sentence's tree, each projected on its two leading principal components."""

    words: list[str]
    heads: list[int]  # indices into `words`; -1 for the root
    probe: list[list[float]]
    pythagorean: list[list[float]]
    random: list[list[float]]  # each edge is a step in a random direction


@dataclass(frozen=True)
class Overlap:
    """The overlap of syntactic and sense factors. Only factors that clearly beat always answering yes count."""

    syntactic: int
    sense: int
    shared: list[int]
    expected: float  # the number that would be shared by chance
    cosine: float  # the mean cosine of a syntactic atom with the nearest other sense atom
    other_cosine: float  # the same mean for all other atoms


class SyntaxStudy(Study):
    sentences: int
    held_out_sentences: int
    too_long: int
    chain: Parsing
    layers: list[SyntaxLayer]
    best_layer: int  # chosen without the held-out sentences; `relations` and `drawing` are from it
    relations: list[EdgeLength]
    drawing: Drawing
    pos_factors: list[Predictor] | None
    relation_factors: list[Predictor] | None
    overlap: Overlap | None


def edge_lengths(parsed: list[tuple[Sentence, Tree]], points: np.ndarray) -> list[EdgeLength]:
    lengths = defaultdict(list)
    for sentence, tree in parsed:
        squares = np.square(points[tree.rows] - points[tree.rows][tree.parents]).sum(axis=1)
        for word, parent, square in zip(sentence.words, tree.parents, squares.tolist(), strict=True):
            if parent >= 0 and word.deprel:
                lengths[word.deprel].append(square)
    found = [EdgeLength(name, len(values), float(np.mean(values))) for name, values in lengths.items()]
    return sorted((entry for entry in found if entry.edges >= _FEWEST_EDGES), key=lambda entry: entry.length)


def _drawing(subject: Subject, parsed: list[tuple[Sentence, Tree]], points: np.ndarray) -> Drawing:
    """Draw the first held-out sentence of a readable length. How well it is parsed plays no part in the choice."""
    from scipy.linalg import orthogonal_procrustes

    sentence, tree = min(parsed, key=lambda pair: abs(len(pair[1]) - _DRAWN_WORDS))
    steps = subject.random(3).standard_normal((len(tree), points.shape[1])) / np.sqrt(points.shape[1])
    exact, others = plane(tree.pythagorean()), map(plane, (points[tree.rows], tree.pythagorean() @ steps))
    probe, random = ((flat @ orthogonal_procrustes(flat, exact)[0]).tolist() for flat in others)
    return Drawing([*map(sentence.form, sentence.words)], tree.parents.tolist(), probe, exact.tolist(), random)


def overlap(atoms: np.ndarray, syntactic: list[int], sense: list[int]) -> Overlap:
    cosines = atoms @ atoms[sense].T
    cosines[sense, range(len(sense))] = 0
    nearest, shared = cosines.max(axis=1), sorted(set(syntactic) & set(sense))
    others = np.delete(nearest, syntactic) if len(syntactic) < len(atoms) else nearest
    expected = len(syntactic) * len(sense) / len(atoms)
    return Overlap(len(syntactic), len(sense), shared, expected, float(nearest[syntactic].mean()), float(others.mean()))


def _overlap(subject: Subject, found: list[Predictor]) -> Overlap | None:
    if subject.reader is None:
        return None
    syntactic = sorted({predictor.factor for predictor in found if predictor.is_telling})
    sense = [f for f in subject.reader.results(SENSE_FACTORS).read().get(0, []) if f < subject.reader.factors]
    if not sense:
        subject.note("The overlap with sense factors is left out. `factorize study senses --run` finds those first.")
    return overlap(subject.reader.dictionary.unit_atoms, syntactic, sense) if sense and syntactic else None


def _layers(split: Split, chain: Parse, parses: dict[int, Parse]) -> list[SyntaxLayer]:
    baseline, groups = max(chain, parses[0], key=lambda parse: parse.uuas), split.groups[split.held_out]
    return [
        SyntaxLayer(parse.uuas, parse.spearman, layer, interval(parse.right - baseline.right, parse.edges, groups))
        for layer, parse in parses.items()
    ]


def study_syntax(subject: Subject, given: list[Sentence], test: list[Sentence], words: int) -> SyntaxStudy:
    """Run the study of syntax. `subject.layers` must include layer 0, which is a baseline."""
    split = split_sentences(subject, given, test, words, partial(wholly_seen, subject))
    sentences, trees, aligned = split.sentences, trees_of(split.sentences), subject.align(spans_of(split.sentences))
    parts = (~split.held_out & ~split.tuning, split.tuning, split.held_out)
    train, tuning, scored = ([trees[number] for number in np.flatnonzero(part)] for part in parts)
    if not any(len(tree) > 1 for tree in scored):
        raise FactorizeError("No held-out sentence has two words, so there is no edge to score. Give longer ones.")
    held_out, in_batches = np.repeat(split.held_out, list(map(len, trees))), (batches(train), batches(tuning))
    all_words = [word for sentence in sentences for word in sentence.words]
    labels = np.array([[w.upos or w.xpos or "" for w in all_words], [w.deprel or "" for w in all_words]], object)
    parses, best, found = {}, (-1.0, 0, np.zeros(0)), (list[Predictor](), list[Predictor]())
    with subject.states("states", aligned.windows, aligned.rows) as kept:
        for layer in subject.each("probe", subject.layers):
            states = kept[layer]
            points = probed_points(states, ~held_out, *in_batches, subject.random(2))
            parses[layer] = score_points(scored, points)
            best = max(best, (score_points(tuning, points).uuas, layer, points), key=lambda entry: entry[0])
            if (codes := subject.codes(states, layer)) is not None:
                for listed, column in zip(found, labels, strict=True):
                    listed += predictors(codes, layer, column, held_out)
    if not any(word.deprel for word in all_words):
        subject.note("The DEPREL column, the eighth, is empty, so nothing is given by relation.")
    chain, (_, best_layer, points) = score(scored, [tree.chain() for tree in scored]), best
    parsed = [(sentences[number], trees[number]) for number in np.flatnonzero(split.held_out)]
    pos_factors, relation_factors = map(at_best_layers, found)
    return SyntaxStudy(
        **subject.heading("syntax"),
        sentences=len(sentences),
        held_out_sentences=len(scored),
        too_long=split.too_long,
        chain=Parsing(chain.uuas, chain.spearman),
        layers=_layers(split, chain, parses),
        best_layer=best_layer,
        relations=edge_lengths(parsed, points),
        drawing=_drawing(subject, parsed, points),
        pos_factors=pos_factors if subject.coder else None,
        relation_factors=relation_factors if subject.coder else None,
        overlap=_overlap(subject, pos_factors + relation_factors),
    )
