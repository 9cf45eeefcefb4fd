"""Applying a detector to some rows: each one's score, and in a flagged one the span that counts most."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from factorize.corpus.passages import MESSAGE_GAP, Passage
from factorize.corpus.sentences import split_sentences
from factorize.corpus.words import trim, word_around
from factorize.questions.flag.detector import Detector
from factorize.tables.coded_table import CodedTable, Firings

_AROUND = (40, 10, 0)  # the characters around a token by which it is found again in a chat's messages
_TEXTS_AT_ONCE = 1000


@dataclass(frozen=True)
class Span:
    start: int
    end: int
    message: int | None
    text: str


def _columns(detector: Detector, layer: int) -> list[int]:
    return [at for at, own in enumerate(detector.factors) if own.layer == layer]


def score_texts(detector: Detector, coded: CodedTable) -> np.ndarray:
    """Return the score of each text of a table."""
    scores, thresholds = np.zeros(len(coded.passages)), np.array([own.threshold for own in detector.factors])
    for texts in np.array_split(np.arange(len(scores)), -(-len(scores) // (20 * _TEXTS_AT_ONCE))):
        largest = np.zeros((len(texts), len(thresholds)))
        for layer in detector.layers:
            factors = [detector.factors[at].factor for at in _columns(detector, layer)]
            largest[:, _columns(detector, layer)] = coded.pooled(texts, layer, "max", factors).toarray()
        scores[texts] = detector.scores(largest / thresholds, [coded.passages[text].words for text in texts])
    return scores


def _strongest(detector: Detector, coded: CodedTable, texts: np.ndarray) -> list[tuple[Firings, int, float]]:
    """Return for each text its tokens or units, the one that adds most to its score (or else -1), and how much."""
    by_layer = {
        layer: coded.firings(texts, layer, [detector.factors[at].factor for at in _columns(detector, layer)])
        for layer in detector.layers
    }
    found = []
    for text in texts.tolist():
        firings = by_layer[detector.layers[0]][text]
        codes = np.zeros((len(firings.tokens), len(detector.factors)))
        for layer, own in by_layer.items():
            codes[:, _columns(detector, layer)] = own[text].codes
        added = detector.by_factors(codes / [own.threshold for own in detector.factors])
        added += detector.by_phrases(firings.windows) if coded.session.folder.unit != "token" else 0
        found.append((firings, int(added.argmax()), float(added.max())) if len(added) else (firings, -1, 0.0))
    return found


def _in_passage(passage: Passage, start: int, end: int) -> Span:
    """Return a span of `passage.words`. In a chat, it is given within its message."""
    text = passage.words[start:end]
    for number, message in enumerate(passage.chat.texts if passage.chat else ()):
        if start < len(message):
            return Span(start, min(end, len(message)), number, text)
        start, end = (own - len(message) - len(MESSAGE_GAP) for own in (start, end))
    return Span(start, end, None, text)


def _span_of(passage: Passage, firings: Firings, token: int, are_tokens: bool) -> Span | None:
    if token < 0:
        return None
    number, start, end = firings.tokens[token].tolist()
    window, offset = firings.windows[number], firings.offsets[number]
    if are_tokens:
        (word, piece), start = word_around(window, start, end), trim(window, start, end)[0]
        start = window.find(word, max(0, start + len(piece) - len(word))) if piece else start
        end = start + len(word)
    if not (are_tokens and passage.chat):
        return _in_passage(passage, offset + start, offset + end)
    # The window is a part of the text that the chat template made, so the word is sought in the messages.
    for before, after in ((min(start, own), other) for own in _AROUND for other in _AROUND):
        if (at := passage.words.find(window[start - before : end + after])) >= 0 and start < end:
            return _in_passage(passage, at + before, at + before + end - start)
    return None


def _by_phrases(detector: Detector, passage: Passage, least: float) -> Span | None:
    """Return the sentence whose phrases add most to a passage's score, if that is over `least`."""
    words = passage.words
    spans = split_sentences(words)
    added = detector.by_phrases([words[start:end] for start, end in spans])
    return _in_passage(passage, *spans[added.argmax()]) if added.max(initial=-np.inf) > least else None


def _best_sentences(detector: Detector, coded: CodedTable, found: dict[int, tuple[int, str]]) -> dict[int, Span]:
    """Return the best sentence of some passages, each given by its offset and its text, if it has several."""
    parts = [
        (at, offset + start, text[start:end])
        for at, (offset, text) in found.items()
        for start, end in split_sentences(text)
    ]
    counts = Counter(at for at, _, _ in parts)
    if not (parts := [part for part in parts if counts[part[0]] > 1]):
        return {}
    numbers = {text: number for number, text in enumerate(dict.fromkeys(text for _, _, text in parts))}
    with coded.for_others([Passage(text, None, 0) for text in numbers]) as sentences:
        scores = score_texts(detector, sentences)
    spans, ascending = {}, sorted(parts, key=lambda part: scores[numbers[part[2]]])
    for at, start, text in (part for part in ascending if scores[numbers[part[2]]] >= detector.cut):
        spans[at] = _in_passage(coded.passages[at], start, start + len(text))
    return spans


def find_spans(detector: Detector, coded: CodedTable, texts: np.ndarray) -> dict[int, Span | None]:
    """Return the span of some texts: a word in a run of tokens, and otherwise a sentence.

    In a run of passages it is the whole passage, unless one of its sentences would be flagged by itself.
    """
    folder, spans = coded.session.folder, dict[int, Span | None]()
    for some in np.array_split(texts, -(-len(texts) // _TEXTS_AT_ONCE)) if len(texts) else ():
        strongest, whole = _strongest(detector, coded, some), {}
        for text, (firings, token, added) in zip(some.tolist(), strongest, strict=True):
            spans[text] = _span_of(coded.passages[text], firings, token, folder.unit == "token")
            if detector.phrases and folder.unit == "token":
                spans[text] = _by_phrases(detector, coded.passages[text], added) or spans[text]
            if token >= 0:
                whole[text] = firings.offsets[firings.tokens[token, 0]], firings.windows[firings.tokens[token, 0]]
        if folder.unit == "passage" and folder.manifest.model.states != "given":
            spans |= _best_sentences(detector, coded, whole)
    return spans
