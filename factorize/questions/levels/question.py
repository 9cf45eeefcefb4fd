"""`levels`: measuring and storing the reach of many factors, which gives each its level."""

import statistics

import numpy as np

from factorize.errors import warn
from factorize.factors.factor import MID_REACH, REACH, RETURNED_SHARE, Factor, Reach, describe_factor, is_low
from factorize.model.text_coder import TextCoder
from factorize.progress import Progress, Report
from factorize.questions import fields
from factorize.questions.question import Question
from factorize.session import Session
from factorize.store.layout import group
from factorize.store.reader import Reader

FEWEST_CONTEXTS = 5
_BATCH_CONTEXTS = 128  # enough to fill the model's batches, and little to lose in a crash


class MeasuredFactor(Factor):
    reaches: list[int]  # of its top contexts at its peak layer, best first


def _stored(reader: Reader, factor: int) -> list[int]:
    found = reader.results(REACH).read().get(factor)
    return list(found.reaches) if found else []


def _measure(reader: Reader, coder: TextCoder, layer: int, missing: dict[int, range]) -> None:
    reaches = {factor: _stored(reader, factor)[: ranks.start] for factor, ranks in missing.items()}
    entries = [(factor, rank) for factor, ranks in missing.items() for rank in ranks]
    for (factor, _), reach in zip(entries, context_reaches(reader, coder, layer, entries), strict=True):
        reaches[factor].append(reach)
    concluded = {factor: conclude(found, is_low(reader, factor)) for factor, found in reaches.items()}
    reader.results(REACH).keep(concluded, "The reaches are")


class LevelsRequest(fields.Request):
    """Measure how much context the later factors need, which makes each mid or high. The run keeps the result."""

    factors: list[int] | None = fields.factors("The factors to measure. By default, all that are not low.")
    contexts: int = fields.whole(15, "On how many top contexts each factor is measured; 5 or more.", FEWEST_CONTEXTS)


def measure_levels(session: Session, request: LevelsRequest, report: Report) -> list[MeasuredFactor]:
    """Measure some factors, or else all that are not low. What is stored already is not measured again."""
    factors, contexts = request.factors, session.contexts(request.contexts)
    reader = session.reader
    if factors is None:
        factors = [f for f in np.flatnonzero(reader.table.importance.any(axis=1)).tolist() if not is_low(reader, f)]
    missing = {}
    for factor in factors:
        listed = np.count_nonzero(reader.top_list(reader.peak_layer(factor)).tokens[factor, :contexts] >= 0)
        if listed >= FEWEST_CONTEXTS and (ranks := range(len(_stored(reader, factor)), listed)):
            missing[factor] = ranks
    waiting, done = np.array(list(missing), int), len(factors) - len(missing)
    if missing:
        coder, step = session.coder(), max(1, _BATCH_CONTEXTS // contexts)
        report(Progress("levels", done, len(factors), "factors"))
        for layer, places in group(np.array([reader.peak_layer(factor) for factor in missing])):
            for part in np.array_split(waiting[places], -(-len(places) // step)):
                _measure(reader, coder, layer, {factor: missing[factor] for factor in part.tolist()})
                done += len(part)
                report(Progress("levels", done, len(factors), "factors"))
    measured = [MeasuredFactor(**vars(describe_factor(reader, f)), reaches=_stored(reader, f)) for f in factors]
    if few := [factor.factor for factor in measured if factor.reach is None]:
        warn(
            f"{len(few):,} factor(s), such as {few[0]}, have fewer than {FEWEST_CONTEXTS} top contexts, which is too "
            "few to measure reach. Their level stays as it was."
        )
    return measured


def context_reaches(reader: Reader, coder: TextCoder, layer: int, entries: list[tuple[int, int]]) -> list[int]:
    """Return the reach of each context, which is given as a (factor, rank) of the layer's top lists."""
    from factorize.model.spans import Span

    top, (factors, ranks) = reader.top_list(layer), np.array(entries).T
    windows = [reader.token_in_window(token) for token in top.tokens[factors, ranks].tolist()]
    sides = np.array([(token, 0 if coder.model.causal else len(w.tokens) - 1 - token) for w, token in windows])
    reaches, radius = sides.max(axis=1), 0
    while len(waiting := np.flatnonzero(reaches > radius)):
        spans = []
        for number in waiting.tolist():
            (window, token), (left, right) = windows[number], np.minimum(sides[number], radius).tolist()
            spans.append(Span(window.ids, token, token - left, token + right + 1))
        codes = coder.dictionary.encode(coder.spans.states(spans, layer), layer)
        found = np.asarray(codes[np.arange(len(waiting)), factors[waiting]]).ravel()
        reaches[waiting[found >= RETURNED_SHARE * top.activations[factors, ranks][waiting]]] = radius
        radius = max(1, 2 * radius)
    return reaches.tolist()


def conclude(reaches: list[int], low: bool) -> Reach:
    reach = float(statistics.median(reaches))
    return Reach(reaches, reach, "low" if low else "mid" if reach <= MID_REACH else "high")


LEVELS = Question(
    "levels",
    LevelsRequest,
    measure_levels,
    route=None,
    stores=(REACH,),
    needs_tokens="`levels` measures how much context a token needs",
)
