"""From the arguments of the study of attention to its question."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, islice

from factorize.corpus.sentences import Sentence
from factorize.errors import FactorizeError
from factorize.model.attention import Attention, Input
from factorize.questions.study.attention.inputs import sample_pairs
from factorize.questions.study.attention.links import MOST_TOKENS, drawable_window
from factorize.questions.study.attention.study import AttentionStudy, Question, study_attention
from factorize.questions.study.inputs import Request, note_unparsed
from factorize.questions.study.subject import Subject

_MOST_DRAWN = 48
_LOOKED_AT = 1000  # texts, for a sentence to draw
_HEAD = re.compile(r"\s*(\d{1,4})\s*[-.]\s*(\d{1,4})\s*")


def parse_heads(given: str | Iterable[str] | None) -> list[tuple[int, int]]:
    listed = [] if given is None else given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    heads = [_HEAD.fullmatch(name) for names in listed for name in str(names).split(",")]
    if not all(heads) or len(heads) > _MOST_DRAWN:
        raise FactorizeError(f"--head takes up to {_MOST_DRAWN} heads as layer-head, as in 8-10; got {given!r:.60}.")
    return list(dict.fromkeys((int(head[1]), int(head[2])) for head in heads if head))


def _trees(request: Request) -> tuple[list[Sentence], list[Sentence], int]:
    """Those of the files and of the test, and how many sentences have none. Other text has none at all."""
    if request.test:
        return request.trees(every=True)
    read = request.sentences(request.corpus, "HEAD column", every=True) if request.is_treebank else []
    parsed = [sentence for sentence in read if sentence.parents() is not None]
    return parsed, [], len(read) - len(parsed) if parsed else 0


def _drawable(subject: Subject, texts: list[str]) -> list[str]:
    fits = replace(subject, limit=min(subject.limit, MOST_TOKENS)).fit(texts)
    return [text for text, fit in zip(texts, fits, strict=True) if fit and any(map(str.isalnum, text))]


def conduct_attention(request: Request) -> AttentionStudy:
    heads, sentence = parse_heads(request.heads), request.sentence
    if not (request.has_text or request.factors or (sentence is not None and heads)):
        raise FactorizeError("Give files to study; or --sentence with --head, or --run with --factor.")
    given, test, unparsed = _trees(request)
    subject = request.load()
    attention = subject.coder.attention if subject.coder else Attention(subject.model)
    subject = replace(subject, limit=attention.longest, window=min(subject.window, attention.longest))
    note_unparsed(subject, unparsed)
    if sentence is not None:
        drawable_window(attention, sentence)  # a sentence that cannot be drawn is refused before the long work
        if (mask := subject.model.tokenizer.mask_text) and mask in sentence:
            subject.note(f"{mask} in --sentence is read as ordinary text, as it is in a corpus.")
    inputs, texts = list[Input](), [one.text for one in given[:_LOOKED_AT]]
    if request.has_text and request.pairs:
        passages = request.corpus.passages(request.settings)
        opening = list(islice(passages, _LOOKED_AT))
        inputs, texts = sample_pairs(subject, chain(opening, passages), request.plain_tokens), [p.text for p in opening]
    elif request.has_text and not given:
        windows = request.windows(subject)[0]
        inputs, texts = [Input(window.tokens[:, 0]) for window in windows], [window.text for window in windows]
    texts = _drawable(subject, [re.split(r"(?<=[.!?])\s", text[:400])[0] for text in texts])
    question = Question(
        inputs=inputs,
        pairs=request.pairs,
        given=given,
        test=test,
        words=request.treebank_words,
        texts=texts if sentence is None else [sentence],
        heads=heads,
        factors=request.factors,
        layer=request.layer,
    )
    return study_attention(subject, attention, question)
