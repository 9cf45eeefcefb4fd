"""Explain the cosine of two texts' embeddings by the factors that both have.

Each text is explained with the other's embedding held fixed. A factor's estimate is the mean of its parts on the two
sides, and its effect is from really removing it from both.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from factorize.corpus.words import split_words
from factorize.errors import FactorizeError, option
from factorize.model.embedder import Embedder
from factorize.model.predictor import EMBEDDING, Pooling, Predictor
from factorize.model.prompts import Seen
from factorize.model.text_coder import Coder, TextCoder
from factorize.model.unit_models import SentenceEmbeddings, UnitModel
from factorize.progress import Report
from factorize.questions.attribute.cases import Asked, make_case
from factorize.questions.attribute.integration import integrate
from factorize.questions.attribute.one_text import parts_of
from factorize.questions.attribute.passes import Pass
from factorize.questions.attribute.paths import TOL, Batch
from factorize.questions.attribute.result import Attribution, LayerSum, Part, SharedFactor, Unexplained
from factorize.questions.explain.whole_texts import without_each_word

_SAME = 0.999  # the least cosine of our embedding and the sentence model's own
_MOST_SPANS, _LEAST_SPAN = 3, 0.4  # A span has at least this share of the strongest one's weight.


def _spans(text: str, weights: dict[tuple[int, int], float]) -> list[tuple[int, int]]:
    """Return the words of a text's leading spans, in their order. Neighbouring words make one span."""
    leading = [
        own
        for own in sorted(weights, key=weights.__getitem__)[::-1]
        if weights[own] > _LEAST_SPAN * max(weights.values())
    ]
    spans: list[tuple[int, int]] = []
    for start, end in split_words(text):
        if any(first < end and start < last for first, last in leading[:_MOST_SPANS]):
            spans.append((spans.pop()[0] if spans and not text[spans[-1][1] : start].strip() else start, end))
    return spans


def _pooling(embedder: Embedder | None) -> Pooling:
    """Return a sentence model's own pooling and dense layers. Any other model gets the mean of its last states."""

    def pool(states: Tensor, mask: Tensor) -> Tensor:
        features = {"token_embeddings": states, "attention_mask": mask}
        for module in [*embedder.model][1:] if embedder else ():
            features = module(features)
        return features["sentence_embedding"] if embedder else states.mean(dim=1)

    return pool


class TokenMatch:
    """Two texts in a run of tokens. Each gets the prompt that the sentence model puts before a query or a passage."""

    def __init__(self, coder: TextCoder, embedder: Embedder | None, asked: Asked) -> None:
        if not isinstance(asked.text, str) or not isinstance(asked.instead, str | None):
            raise FactorizeError("An embedding is of a plain text, and not of a chat.")
        self.predictor, self._coder = Predictor(coder.model, _pooling(embedder)), coder
        prompts = embedder.prompts if embedder else {"query": "", "document": ""}
        given = {"query": asked.text} | ({} if asked.pair is None else {"document": asked.pair})
        sides = [Asked(prompts[task] + text, output=torch.sum) for task, text in given.items()]
        cases = [make_case(self.predictor, coder.cutter, own) for own in sides]
        vectors = [Pass(self.predictor, [case.input], []).logits[0, 0].numpy().copy() for case in cases]
        for (task, text), ours in zip(given.items(), vectors, strict=True):
            if embedder and ours @ embedder.vectors([text], task)[0] < min(_SAME, 1 - coder.model.trials.rounding):
                raise FactorizeError(
                    f"{coder.model.name} embeds this text otherwise than by pooling the states of all its tokens. If "
                    f"it has over {embedder.model.max_seq_length} tokens, give a shorter one."
                )
        outputs = [lambda own, other=other: own @ own.new_tensor(other) for other in vectors[::-1]]
        self._cases = [replace(case, output=own) for case, own in zip(cases, outputs, strict=True)]
        instead = asked.instead and prompts["query"] + asked.instead
        first = replace(asked, text=sides[0].text, instead=instead, pair=None, output=asked.output or outputs[0])
        self.case = make_case(self.predictor, coder.cutter, first)

    def with_shared(self, found: Attribution, thresholds: np.ndarray, report: Report) -> Attribution:
        """Add the factors that the texts share, at the layer where removing them lowers the cosine most."""
        layers, sides = [own.layer for own in found.layers], list[list[Part]]()
        batches = [Batch(self.predictor, self._coder, [case], layers) for case in self._cases]
        paths = [{layer: batch.path(layer) for layer in layers} for batch in batches]
        for batch, own in zip(batches, paths, strict=True):
            if batch is batches[0] and found.instead is None:
                sides.append(found.factors)
                continue
            integrals = integrate(batch, own, report)
            sides.append([part for at in layers for part in parts_of(batch.cases[0], own[at], integrals[at])])
        estimates, largest = np.zeros((2, 2, len(layers), len(thresholds)))
        for side, part in ((side, part) for side, parts in enumerate(sides) for part in parts):
            at = side, layers.index(part.layer), part.factor
            estimates[at], largest[at] = estimates[at] + part.estimate, max(largest[at], part.activation)
        totals = estimates.mean(axis=0) * (largest >= thresholds).all(axis=0)

        def fall(layer: int, factors: np.ndarray) -> float:
            """Return how far the cosine falls when the factors of a mask are removed from both texts."""
            vectors = []
            for batch, path in zip(batches, (own[layer] for own in paths), strict=True):
                states = path.states - path.rebuilt(path.codes.multiply(factors).tocsr())
                vectors += [*batch.own.rerun(np.array([layer]), np.zeros(1, int), states, lambda v, _: v[:, 0]).values]
            return found.output - float(vectors[0] @ vectors[1])

        layer, shared = layers[index := int(np.argmax([*map(fall, layers, totals != 0)]))], []
        for factor in np.flatnonzero(totals[index]).tolist():
            firings = (
                {(p.start, p.end): p.activation for p in own if (p.factor, p.layer) == (factor, layer)} for own in sides
            )
            spans = map(_spans, (case.text for case in self._cases), firings)
            effect = fall(layer, np.arange(len(thresholds)) == factor)
            shared.append(SharedFactor(factor, "", layer, float(totals[index, factor]), effect, *spans))
        shared.sort(key=lambda own: -own.effect)
        return replace(found, measure="cosine", pair=self._cases[1].text, shared=shared)


def _embedding_of(model: UnitModel, layer: int) -> list[Callable[[list[str]], np.ndarray]]:
    """Return the functions that give the states of queries, and of passages."""

    def of_passages(texts: list[str]) -> np.ndarray:
        return model.states_of(texts, [layer])[0].numpy()

    if isinstance(model, SentenceEmbeddings):
        return [lambda texts: model.embedder.vectors(texts, "query"), of_passages]
    return [of_passages] * 2


def match_units(coder: Coder, text: str, pair: str, layer: int) -> Attribution:
    """Explain a cosine in a run of sentences or passages. An embedding is a sum, so the split is exact."""
    if not (text.strip() and pair.strip()):
        raise FactorizeError(f"The text and {option('pair')} must both have words.")
    dictionary, model = coder.dictionary, coder.cutter.model
    assert isinstance(model, UnitModel)
    embed, texts, at = _embedding_of(model, layer), (text, pair), dictionary.layers.index(layer)
    rests = [without_each_word(own) for own in texts]
    states = [
        own([whole, *(rest or whole for rest in rests[side][1])])
        for side, (own, whole) in enumerate(zip(embed, texts, strict=True))
    ]
    codes = [dictionary.encode(own, layer, TOL).toarray() for own in states]
    vectors, activations = np.stack([own[0] for own in states]), np.stack([own[0] for own in codes])
    directions, lengths = dictionary.atoms * dictionary.scale[at], np.linalg.norm(vectors, axis=1).prod()

    def cosine(pair: np.ndarray) -> float:
        return float(pair[0] @ pair[1] / max(np.linalg.norm(pair, axis=1).prod(), 1e-30))

    def figures(steps: np.ndarray) -> tuple[float, float]:
        """Return the estimate and the effect of a part of both embeddings."""
        return float(np.sum(steps * vectors[::-1]) / lengths / 2), cosine(vectors) - cosine(vectors - steps)

    parts, shared = [], []
    for factor in np.flatnonzero(activations.any(axis=0)).tolist():
        steps = np.outer(activations[:, factor], directions[factor])
        if activations[0, factor]:
            estimate, effect = figures(steps * [[1], [0]])
            parts.append(Part(factor, layer, 0, len(text), 0, float(activations[0, factor]), 2 * estimate, effect))
        if activations[:, factor].all():  # A text has so few factors that even a weak one mostly means something.
            lost = [
                dict(zip(rest[0], own[0, factor] - own[1:, factor], strict=True))
                for rest, own in zip(rests, codes, strict=True)
            ]
            shared.append(SharedFactor(factor, "", layer, *figures(steps), *map(_spans, texts, lost)))
    others = {"mean": dictionary.mean[at], "remainder": vectors[0] - activations[0] @ directions - dictionary.mean[at]}
    rows = {kind: figures(np.stack([own, 0 * own])) for kind, own in others.items()}
    unexplained = [Unexplained(layer, kind, 2 * estimate, effect) for kind, (estimate, effect) in rows.items()]
    sums = [sum(own.estimate for own in listed) for listed in (parts, unexplained)]
    parts.sort(key=lambda own: -abs(own.effect or 0))
    shared.sort(key=lambda own: -own.effect)
    about = text, None, Seen([], [], None), EMBEDDING, "", None, "cosine", cosine(vectors), None
    layers = [LayerSum(layer, cosine(vectors), sums[0], sums[1], 0)]
    return Attribution(*about, parts, unexplained, layers, [], [], pair=pair, shared=shared)
