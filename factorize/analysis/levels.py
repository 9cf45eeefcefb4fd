"""Measuring and storing the reach of many factors, which gives each its level."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from factorize.analysis.factors import Factor, describe_factor, is_low
from factorize.analysis.reach import REACH, conclude, context_reaches
from factorize.analysis.text_coder import TextCoder
from factorize.errors import warn
from factorize.progress import Progress, Report
from factorize.store.layout import group
from factorize.store.reader import Reader

FEWEST_CONTEXTS = 5
DEFAULT_CONTEXTS = 15
_CONTEXTS_AT_ONCE = 128  # enough to fill the model's batches, and little to lose in a crash


@dataclass(frozen=True)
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


def measure_levels(
    reader: Reader, load_coder: Callable[[], TextCoder], factors: list[int] | None, contexts: int, report: Report
) -> list[MeasuredFactor]:
    """By default of all factors that are not low. What is stored already is not measured again."""
    if factors is None:
        factors = [f for f in np.flatnonzero(reader.table.importance.any(axis=1)).tolist() if not is_low(reader, f)]
    missing = {}
    for factor in factors:
        listed = np.count_nonzero(reader.top_list(reader.peak_layer(factor)).tokens[factor, :contexts] >= 0)
        if listed >= FEWEST_CONTEXTS and (ranks := range(len(_stored(reader, factor)), listed)):
            missing[factor] = ranks
    waiting, done = np.array(list(missing), int), len(factors) - len(missing)
    if missing:
        coder, step = load_coder(), max(1, _CONTEXTS_AT_ONCE // contexts)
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
