"""Checking the request of the study of attention, and choosing the texts that it reads."""

import re
from dataclasses import replace
from itertools import chain, islice

from factorize.corpus.sentences import Sentence
from factorize.errors import FactorizeError, option, wrong_value
from factorize.model.attention import Attention, Input
from factorize.questions.study.attention.inputs import sample_pairs
from factorize.questions.study.attention.links import MOST_TOKENS, drawable_window
from factorize.questions.study.attention.study import AttentionStudy, Question, study_attention
from factorize.questions.study.inputs import StudyInputs, note_unparsed
from factorize.questions.study.subject import Subject

_MOST_DRAWN = 48
_LOOKED_AT = 1000  # texts, for a sentence to draw
_HEAD = re.compile(r"\s*(\d{1,4})\s*[-.]\s*(\d{1,4})\s*")


def parse_heads(given: list[str] | None) -> list[tuple[int, int]]:
    heads = [_HEAD.fullmatch(name) for names in given or [] for name in names.split(",")]
    if not all(heads) or len(heads) > _MOST_DRAWN:
        raise wrong_value("heads", f"up to {_MOST_DRAWN} heads as layer-head, as in 8-10", given)
    return list(dict.fromkeys((int(head[1]), int(head[2])) for head in heads if head))


def _trees(inputs: StudyInputs) -> tuple[list[Sentence], list[Sentence], int]:
    """Return the sentences with a tree, of the files and of the test, and how many have none. Plain text gives none."""
    if inputs.test:
        return inputs.trees(every=True)
    read = inputs.sentences(inputs.corpus, "HEAD column", every=True) if inputs.is_treebank else []
    parsed = [sentence for sentence in read if sentence.parents() is not None]
    return parsed, [], len(read) - len(parsed) if parsed else 0


def _drawable(subject: Subject, texts: list[str]) -> list[str]:
    fits = replace(subject, limit=min(subject.limit, MOST_TOKENS)).fit(texts)
    return [text for text, fit in zip(texts, fits, strict=True) if fit and any(map(str.isalnum, text))]


def _traced_layer(inputs: StudyInputs) -> int | None:
    """Return the layer at which factors are traced, if one is given."""
    session, layers = inputs.session, inputs.request.layers or []
    if layers and session is None:
        raise FactorizeError(f"{option('layers')} says where to trace factors, so it needs {option('run')}.")
    if len(layers) > 1:
        raise FactorizeError("Factors are traced at one layer. The heads of all layers are studied in any case.")
    if session and (layers or inputs.request.factors):
        session.folder.require("encode")
    return session.layer(layers[0]) if session and layers else None


def conduct_attention(inputs: StudyInputs) -> AttentionStudy:
    heads, sentence = parse_heads(inputs.request.heads), inputs.request.sentence
    if not (inputs.has_text or inputs.request.factors or (sentence is not None and heads)):
        drawn, traced = f"{option('sentence')} with {option('heads')}", f"{option('run')} with {option('factors')}"
        raise FactorizeError(f"Give files to study; or {drawn}, or {traced}.")
    layer = _traced_layer(inputs)
    given, test, unparsed = _trees(inputs)
    subject = inputs.subject
    attention = subject.coder.attention if subject.coder else Attention(subject.model)
    subject = replace(subject, limit=attention.longest, window=min(subject.window, attention.longest))
    note_unparsed(subject, unparsed)
    if sentence is not None:
        drawable_window(attention, sentence)  # a sentence that cannot be drawn is refused before the long work
        if (mask := subject.model.tokenizer.mask_text) and mask in sentence:
            subject.note(f"{mask} in {option('sentence')} is read as ordinary text, as it is in a corpus.")
    attended, texts = list[Input](), [one.text for one in given[:_LOOKED_AT]]
    if inputs.has_text and inputs.request.pairs:
        passages = inputs.corpus.passages(inputs.settings)
        opening = list(islice(passages, _LOOKED_AT))
        attended, texts = (
            sample_pairs(subject, chain(opening, passages), inputs.plain_tokens),
            [p.text for p in opening],
        )
    elif inputs.has_text and not given:
        windows = inputs.windows(subject)[0]
        attended, texts = [Input(window.tokens[:, 0]) for window in windows], [window.text for window in windows]
    texts = _drawable(subject, [re.split(r"(?<=[.!?])\s", text[:400])[0] for text in texts])
    question = Question(
        inputs=attended,
        pairs=inputs.request.pairs,
        given=given,
        test=test,
        words=inputs.treebank_words,
        texts=texts if sentence is None else [sentence],
        heads=heads,
        factors=inputs.request.factors,
        layer=layer,
    )
    return study_attention(subject, attention, question)
