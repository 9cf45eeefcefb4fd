"""The parts of the study, each run where the text supports it. A treebank's sentences pass through the model once."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter

import numpy as np

from factorize.corpus.sentences import Sentence, distinct
from factorize.errors import FactorizeError
from factorize.model.attention import Attention, Input
from factorize.model.head import has_head
from factorize.progress import Progress, counter
from factorize.questions.study.attention import coreference, relations
from factorize.questions.study.attention.habits import Habit, Habits
from factorize.questions.study.attention.inputs import find_words
from factorize.questions.study.attention.links import Links, links_of
from factorize.questions.study.attention.probes import Probes, probing
from factorize.questions.study.attention.writers import Writers, find_writers, why_untraceable
from factorize.questions.study.pages import Study
from factorize.questions.study.parsed import wholly_seen, with_every_word
from factorize.questions.study.splitting import FEWEST_SENTENCES, split_parts, usable_sentences
from factorize.questions.study.subject import Subject

TRACED_FACTORS = 20
_DRAWN_HEADS, _DRAWN_CHARACTERS = 4, 70
_PROBED_LAYERS = (1 / 3, 1 / 2, 2 / 3)  # of the depth: the structural probe gets the best of these
_NO_TREES = "It needs every file to be CoNLL-U, with trees in the HEAD column."


@dataclass(frozen=True)
class Skipped:
    part: str
    reason: str


@dataclass(frozen=True)
class AttentionStudy(Study):
    """A part that is skipped is None."""

    skipped: list[Skipped]
    tokens: int
    pairs: bool
    heads: list[Habit] | None
    distances: list[list[float]] | None  # between `heads`
    sentences: int
    too_long: int
    tested: bool  # whether heads are chosen on other text than they are scored on
    relations: list[relations.Relation] | None
    coreference: list[coreference.Antecedents] | None
    probes: Probes | None
    drawing: Links | None
    factors: list[Writers] | None


@dataclass(frozen=True)
class Question:
    inputs: list[Input]  # for the heads' habits; with none, those are of the treebank's sentences
    pairs: bool
    given: list[Sentence]  # with trees, and in their files' order
    test: list[Sentence]
    words: int  # the most to take of each
    texts: list[str]  # of which one is drawn
    heads: list[tuple[int, int]]
    factors: list[int] | None
    layer: int | None


@dataclass
class _Found:
    skipped: list[Skipped] = field(default_factory=list)
    habits: Habits | None = None
    sentences: int = 0
    too_long: int = 0
    best: list[relations.Relation] | None = None
    probes: Probes | None = None

    def skip(self, part: str, reason: str) -> None:
        self.skipped.append(Skipped(part, reason))


def _read_inputs(subject: Subject, attention: Attention, inputs: list[Input]) -> Habits:
    habits = Habits(subject, attention, inputs)
    advance = counter(subject.report, "maps", sum(len(given.ids) for given in inputs))
    for number, (maps, _) in attention.maps(inputs):
        habits.add(number, maps)
        advance(len(inputs[number].ids))
    return habits


def _read_treebank(subject: Subject, attention: Attention, asked: Question, found: _Found) -> None:
    usable = partial(wholly_seen, subject)
    parts, found.too_long = usable_sentences(subject, distinct(asked.given), distinct(asked.test), asked.words, usable)
    if not parts[0] or (asked.test and not parts[1]):
        raise FactorizeError(f"No sentence {'of --test ' * bool(parts[0])}can be used. {' '.join(subject.notes)}")
    sentences, counted = parts[0] + parts[1], [relations.RelationCounts(), relations.RelationCounts()]
    worded = find_words(subject, [(s.text, [(word.start, word.end) for word in s.words]) for s in sentences])
    inputs, found.sentences = [one.input for one in worded], len(sentences)
    habits = None if found.habits else Habits(subject, attention, inputs)
    middle = replace(subject, layers=sorted({round(share * subject.model.depth) for share in _PROBED_LAYERS}))
    is_enough = sum(len(sentence.words) > 1 for sentence in parts[0]) >= FEWEST_SENTENCES
    split = split_parts(subject, parts, found.too_long) if is_enough else None
    advance = counter(subject.report, "trees", sum(len(given.ids) for given in inputs))
    with probing(middle, split, attention.heads) if split else nullcontext() as prober:
        for number, (maps, states) in attention.maps(inputs, middle.layers):
            one = worded[number]
            between = one.between_words(maps, attention.framed(one.input)[1])
            counted[number >= len(parts[0])].add(sentences[number], between[:, 1:, 1:])
            if habits:
                habits.add(number, maps)
            if prober:
                prober.add(number, between, states[:, one.last if subject.model.causal else one.first])
            advance(len(one.input.ids))
        found.probes = prober.finish() if prober else None
    if not found.probes:
        found.skip("probes", f"They need {FEWEST_SENTENCES} sentences of several words to learn from.")
    elif not found.probes.relation:
        found.skip("the probe of relations", "It needs several relations in the DEPREL column.")
    if any(relations.UNLABELLED in part.right for part in counted):
        subject.note(f"Where the DEPREL column, the eighth, is empty, an edge counts as {relations.UNLABELLED}.")
    found.habits = found.habits or habits
    found.best = relations.best_heads(counted[0], counted[bool(asked.test)], attention.name) or None
    if not found.best:
        found.skip(
            "relations", "No edge is there to score" + ", of a relation that both parts have" * bool(asked.test) + "."
        )


def _coreference(subject: Subject, attention: Attention, asked: Question) -> list[coreference.Antecedents] | None:
    parts, known = list[list[coreference.Stretch]](), {sentence.text for sentence in asked.given}
    for part in filter(None, (asked.given, asked.test)):
        marked = {(sentence.file, sentence.document) for sentence in part if sentence.mentions}
        if parts:  # a document that is wholly among those that choose the head
            marked &= {(sentence.file, sentence.document) for sentence in part if sentence.text not in known}
        sentences = [sentence for sentence in part if (sentence.file, sentence.document) in marked]
        fits = subject.fit([sentence.text for sentence in sentences])
        usable = with_every_word(subject, [sentence for sentence, fit in zip(sentences, fits, strict=True) if fit])
        if not (found := coreference.stretches(subject, usable)):
            return None
        order = subject.random(8).permutation(len(found))
        sizes = np.array([len(found[number].spans) for number in order])
        parts.append([found[number] for number in np.sort(order[np.cumsum(sizes) - sizes < asked.words])])
    if unpaired := sum(sentence.unpaired for sentence in asked.given + asked.test):
        subject.note(f"{unpaired:,} bracket(s) of Entity= are left out, as they have no partner in their sentence.")
    counted = coreference.count_antecedents(subject, attention, parts)
    return coreference.best_heads(counted[0], counted[-1], attention.name)


def _telling_heads(habits: list[Habit] | None, best: list[relations.Relation] | None) -> list[tuple[int, int]]:
    """Those that gain most edges over a fixed offset, or else those with the strongest habits."""
    gaining = sorted(best or [], key=lambda entry: entry.edges * (entry.baseline - entry.accuracy))
    kinds = ("previous", "next", "punctuation", "entropy") if habits else ()
    extreme = [max(habits or [], key=attrgetter(kind)) for kind in kinds]
    listed: Sequence[Habit | relations.Relation] = [*gaining, *extreme]
    return list(dict.fromkeys((entry.layer, entry.head) for entry in listed))[:_DRAWN_HEADS]


def _factors(subject: Subject, asked: Question) -> list[Writers]:
    reader, coder = subject.reader, subject.coder
    assert reader and coder

    def layer_of(factor: int) -> int:
        return reader.peak_layer(factor) if asked.layer is None else asked.layer

    order = asked.factors or subject.random(9).permutation(reader.factors).tolist()
    reasons = {factor: why_untraceable(reader, factor, layer_of(factor)) for factor in order}
    for reason in filter(None, reasons.values() if asked.factors else []):
        subject.note(reason)
    chosen = [factor for factor in order if not reasons[factor]][: len(asked.factors or []) or TRACED_FACTORS]
    found = []
    for done, factor in enumerate(chosen):
        subject.report(Progress("writers", done, len(chosen), "factors"))
        found.append(find_writers(reader, lambda: coder, factor, layer_of(factor)))
    subject.report(Progress("writers", len(chosen), len(chosen), "factors"))
    return found


def study_attention(subject: Subject, attention: Attention, asked: Question) -> AttentionStudy:
    """`subject` must take no longer inputs than `attention` does."""
    found, habits, distances, antecedents, factors = _Found(), None, None, None, None
    drawn = [attention.number(*head) for head in asked.heads]
    text = min(asked.texts, key=lambda text: abs(len(text) - _DRAWN_CHARACTERS), default=None)
    if asked.inputs:
        found.habits = _read_inputs(subject, attention, asked.inputs)
    if asked.given:
        _read_treebank(subject, attention, asked, found)
        if (antecedents := _coreference(subject, attention, asked)) is None:
            found.skip("coreference", "It needs Entity= in the MISC column of each file, with an entity named twice.")
    else:
        for part in ("relations", "coreference", "probes"):
            found.skip(part, _NO_TREES)
    if found.habits:
        distances, gradients = found.habits.distances(), found.habits.gradients() if has_head(subject.model) else None
        habits = found.habits.listed(distances, gradients)
        if gradients is None:
            found.skip("gradients", "They need a loss, and the model has no output head that predicts words.")
    else:
        found.skip("heads", "It needs a corpus.")
    drawn = drawn or [attention.number(*head) for head in _telling_heads(habits, found.best)]
    if text is None or not drawn:
        found.skip("drawing", "It needs --sentence and --head.")
    if not (subject.reader and subject.reader.folder.is_finished("encode")):
        found.skip("factors", "It needs --run, with a run that is encoded.")
    elif asked.factors or found.habits:
        factors = _factors(subject, asked)
    else:
        found.skip("factors", "It needs --factor, or a corpus.")
    return AttentionStudy(
        **subject.heading("attention"),
        skipped=found.skipped,
        tokens=found.habits.tokens if found.habits else 0,
        pairs=asked.pairs,
        heads=habits,
        distances=None if distances is None else distances.round(5).tolist(),
        sentences=found.sentences,
        too_long=found.too_long,
        tested=bool(asked.test),
        relations=found.best,
        coreference=antecedents,
        probes=found.probes,
        drawing=links_of(attention, text, drawn) if text is not None and drawn else None,
        factors=factors,
    )
