"""The study of attention. Each part runs if the text allows it, and a treebank's sentences pass the model once."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from operator import attrgetter
from tempfile import TemporaryFile

import numpy as np

from factorize.corpus.treebanks import Sentence, distinct
from factorize.errors import FactorizeError, option, wrong_value
from factorize.model.attention import Attention, Input
from factorize.model.head import has_head
from factorize.questions.study.attention import single_heads
from factorize.questions.study.attention.habits import Habit, Habits
from factorize.questions.study.attention.inputs import (
    MOST_TOKENS,
    Links,
    drawable_window,
    find_words,
    links_of,
    read_maps,
    sample_pairs,
)
from factorize.questions.study.attention.probes import Prober, Probes
from factorize.questions.study.attention.single_heads import UNLABELLED, Antecedents, Relation, RelationCounts, Stretch
from factorize.questions.study.attention.writers import Writers, find_writers, why_untraceable
from factorize.questions.study.inputs import StudyInputs, note_unparsed
from factorize.questions.study.pages import Study
from factorize.questions.study.splitting import FEWEST_SENTENCES, split_parts, usable_sentences
from factorize.questions.study.subject import Subject
from factorize.questions.study.trees import wholly_seen, with_every_word

TRACED_FACTORS = 20
_DRAWN_HEADS, _DRAWN_CHARACTERS = 4, 70
_PROBED_LAYERS = (1 / 3, 1 / 2, 2 / 3)  # as shares of the depth; the structural probe uses the best of these layers
_MOST_DRAWN = 48
_LOOKED_AT = 1000  # texts, for a sentence to draw
_HEAD = re.compile(r"\s*(\d{1,4})\s*[-.]\s*(\d{1,4})\s*")


@dataclass(frozen=True)
class Skipped:
    part: str
    reason: str


class AttentionStudy(Study):
    """The result of the study of attention. A part that was skipped is None, and `skipped` says why."""

    _table = "heads"

    skipped: list[Skipped] = field(default_factory=list)
    tokens: int = 0
    pairs: bool = False
    heads: list[Habit] | None = None
    distances: list[list[float]] | None = None  # between `heads`
    sentences: int = 0
    too_long: int = 0
    tested: bool = False  # whether heads are chosen on other text than they are scored on
    relations: list[Relation] | None = None
    coreference: list[Antecedents] | None = None
    probes: Probes | None = None
    drawing: Links | None = None
    factors: list[Writers] | None = None

    def _skip(self, part: str, reason: str) -> None:
        self.skipped.append(Skipped(part, reason))


@dataclass(frozen=True)
class AttentionInputs:
    inputs: list[Input]  # the inputs for the heads' habits; if empty, the treebank's sentences are used
    pairs: bool
    given: list[Sentence]  # sentences with trees, in their files' order
    test: list[Sentence]
    words: int  # the most words to take from `given`, and from `test`
    texts: list[str]  # the candidates for the one sentence that is drawn
    heads: list[tuple[int, int]]
    factors: list[int] | None
    layer: int | None


def _study_trees(
    subject: Subject, attention: Attention, asked: AttentionInputs, found: AttentionStudy, habits: Habits | None
) -> tuple[AttentionStudy, Habits]:
    """Add the relations and the probes to `found`. Without `habits`, those are measured in the same pass."""
    usable = partial(wholly_seen, subject)
    parts, too_long = usable_sentences(subject, distinct(asked.given), distinct(asked.test), asked.words, usable)
    if not parts[0] or (asked.test and not parts[1]):
        which = f"of {option('test')} " * bool(parts[0])
        raise FactorizeError(f"No sentence {which}can be used. {' '.join(subject.notes)}")
    sentences, counted = parts[0] + parts[1], [RelationCounts(), RelationCounts()]
    worded = find_words(subject, [(s.text, [(word.start, word.end) for word in s.words]) for s in sentences])
    inputs, has_habits = [one.input for one in worded], habits is not None
    habits = habits or Habits(subject, attention, inputs)
    middle = replace(subject, layers=sorted({round(share * subject.model.depth) for share in _PROBED_LAYERS}))
    is_enough = sum(len(sentence.words) > 1 for sentence in parts[0]) >= FEWEST_SENTENCES
    split = split_parts(subject, parts, too_long) if is_enough else None
    with TemporaryFile() as maps_file, TemporaryFile() as states_file:
        prober = Prober(middle, split, attention.heads, (maps_file, states_file)) if split else None
        for number, maps, states in read_maps(subject, attention, "trees", inputs, middle.layers):
            one = worded[number]
            between = one.between_words(maps, attention.framed(one.input)[1])
            counted[number >= len(parts[0])].add(sentences[number], between[:, 1:, 1:])
            if not has_habits:
                habits.add(number, maps)
            if prober:
                prober.add(number, between, states[:, one.last if subject.model.causal else one.first])
        probes = prober.finish() if prober else None
    if not probes:
        found._skip("probes", f"They need {FEWEST_SENTENCES} sentences of several words to learn from.")
    elif not probes.relation:
        found._skip("the probe of relations", "It needs several relations in the DEPREL column.")
    if any(UNLABELLED in part.right for part in counted):
        subject.note(f"Where the DEPREL column, the eighth, is empty, an edge counts as {UNLABELLED}.")
    if not (best := single_heads.relation_heads(counted[0], counted[bool(asked.test)], attention.name)):
        shared = ", of a relation that both parts have" * bool(asked.test)
        found._skip("relations", f"No edge is there to score{shared}.")
    return replace(found, sentences=len(sentences), too_long=too_long, relations=best or None, probes=probes), habits


def _coreference(subject: Subject, attention: Attention, asked: AttentionInputs) -> list[Antecedents] | None:
    parts, known = list[list[Stretch]](), {sentence.text for sentence in asked.given}
    for part in filter(None, (asked.given, asked.test)):
        marked = {(sentence.file, sentence.document) for sentence in part if sentence.mentions}
        if parts:  # leave out a test document whose sentences all took part in choosing the head
            marked &= {(sentence.file, sentence.document) for sentence in part if sentence.text not in known}
        sentences = [sentence for sentence in part if (sentence.file, sentence.document) in marked]
        fits = subject.fit([sentence.text for sentence in sentences])
        usable = with_every_word(subject, [sentence for sentence, fit in zip(sentences, fits, strict=True) if fit])
        if not (found := single_heads.stretches(subject, usable)):
            return None
        order = subject.random(8).permutation(len(found))
        sizes = np.array([len(found[number].spans) for number in order])
        parts.append([found[number] for number in np.sort(order[np.cumsum(sizes) - sizes < asked.words])])
    if unpaired := sum(sentence.unpaired for sentence in asked.given + asked.test):
        subject.note(f"{unpaired:,} bracket(s) of Entity= are left out, as they have no partner in their sentence.")
    counted = single_heads.count_antecedents(subject, attention, parts)
    return single_heads.antecedent_heads(counted[0], counted[-1], attention.name)


def _heads_to_draw(habits: list[Habit] | None, best: list[Relation] | None) -> list[tuple[int, int]]:
    """Return the heads that gain most edges over a fixed offset, or else those with the strongest habits."""
    gaining = sorted(best or [], key=lambda entry: entry.edges * (entry.baseline - entry.accuracy))
    kinds = ("previous", "next", "punctuation", "entropy") if habits else ()
    extreme = [max(habits or [], key=attrgetter(kind)) for kind in kinds]
    listed: Sequence[Habit | Relation] = [*gaining, *extreme]
    return list(dict.fromkeys((entry.layer, entry.head) for entry in listed))[:_DRAWN_HEADS]


def _factors(subject: Subject, asked: AttentionInputs) -> list[Writers]:
    reader, coder = subject.reader, subject.coder
    assert reader and coder

    def layer_of(factor: int) -> int:
        return reader.peak_layer(factor) if asked.layer is None else asked.layer

    order = asked.factors or subject.random(9).permutation(reader.factors).tolist()
    reasons = {factor: why_untraceable(reader, factor, layer_of(factor)) for factor in order}
    for reason in filter(None, reasons.values() if asked.factors else []):
        subject.note(reason)
    chosen = [factor for factor in order if not reasons[factor]][: len(asked.factors or []) or TRACED_FACTORS]
    each_factor = subject.each("writers", chosen, "factors")
    return [find_writers(reader, lambda: coder, factor, layer_of(factor)) for factor in each_factor]


def study_attention(subject: Subject, attention: Attention, asked: AttentionInputs) -> AttentionStudy:
    """Run the study of attention. `subject` must allow no longer inputs than `attention` does."""
    found = AttentionStudy(**subject.heading("attention"), pairs=asked.pairs, tested=bool(asked.test))
    drawn, habits = [attention.number(*head) for head in asked.heads], None
    if asked.inputs:
        habits = Habits(subject, attention, asked.inputs)
        for number, maps, _ in read_maps(subject, attention, "maps", asked.inputs):
            habits.add(number, maps)
    if asked.given:
        found, habits = _study_trees(subject, attention, asked, found, habits)
        found = replace(found, coreference=_coreference(subject, attention, asked))
        if found.coreference is None:
            found._skip("coreference", "It needs Entity= in the MISC column of each file, with an entity named twice.")
    else:
        for part in ("relations", "coreference", "probes"):
            found._skip(part, "It needs every file to be CoNLL-U, with trees in the HEAD column.")
    if habits:
        distances, gradients = habits.distances(), habits.gradients() if has_head(subject.model) else None
        heads = habits.listed(distances, gradients)
        found = replace(found, tokens=habits.tokens, heads=heads, distances=distances.round(5).tolist())
        if gradients is None:
            found._skip("gradients", "They need a loss, and the model has no output head that predicts words.")
    else:
        found._skip("heads", "It needs a corpus.")
    drawn = drawn or [attention.number(*head) for head in _heads_to_draw(found.heads, found.relations)]
    if asked.texts and drawn:
        text = min(asked.texts, key=lambda text: abs(len(text) - _DRAWN_CHARACTERS))
        found = replace(found, drawing=links_of(attention, text, drawable_window(attention, text), drawn))
    else:
        found._skip("drawing", f"It needs {option('sentence')} and {option('heads')}.")
    if not (subject.reader and subject.reader.folder.is_finished("encode")):
        found._skip("factors", f"It needs {option('run')}, with a run that is encoded.")
    elif asked.factors or habits:
        found = replace(found, factors=_factors(subject, asked))
    else:
        found._skip("factors", f"It needs {option('factors')}, or a corpus.")
    return found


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
    question = AttentionInputs(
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
