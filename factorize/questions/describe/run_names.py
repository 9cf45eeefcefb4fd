"""Naming the factors of a run of sentences or passages from its own corpus."""

import numpy as np
from scipy.sparse import csc_matrix, hstack

from factorize.dictionary.presence import strengths_of
from factorize.factors.descriptions import NAMES, rule_description
from factorize.progress import Progress, Report
from factorize.questions.describe.corpus_parts import CorpusParts
from factorize.questions.describe.naming import MOST_TEXTS, Namer, Pile
from factorize.session import Session


def run_pile(session: Session, report: Report) -> Pile:
    """Return a sample of a run's units, with each factor's strengths at its peak layer."""
    reader = session.reader
    parts = CorpusParts(reader, session.any_coder, report, MOST_TEXTS)
    activations = parts.activations([*range(reader.factors)])
    codes = hstack([activations[factor] for factor in range(reader.factors)])
    is_held_out = np.isin(np.arange(len(parts.windows)), parts.held_out.tokens)
    strengths = csc_matrix(strengths_of(codes, reader.thresholds))
    return Pile([window.text for window in parts.windows], strengths, is_held_out)


def describe_by_phrases(session: Session, factors: list[int], report: Report) -> None:
    """Store a name for each of the factors that has none yet."""
    reader, made = session.reader, {}
    if missing := [factor for factor in factors if rule_description(reader, factor) is None]:
        report(Progress("name", 0, len(missing), "factors"))
        namer = Namer(run_pile(session, report), [*map(reader.peak_layer, range(reader.factors))])
        for done, factor in enumerate(missing, 1):
            made[factor] = namer.name(factor)
            report(Progress("name", done, len(missing), "factors"))
        reader.results(NAMES).keep(made, "The names are")
