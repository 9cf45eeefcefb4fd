"""The steps from a coded table to an answer: choose on one part of the units, then test and score on the other."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_matrix

from factorize.progress import Progress, Report
from factorize.questions.relate import baselines
from factorize.questions.relate.coded_table import CodedTable
from factorize.questions.relate.effects import LEVEL
from factorize.questions.relate.findings import confirm_factors
from factorize.questions.relate.halves import Halves
from factorize.questions.relate.outcome import UsableRows
from factorize.questions.relate.result import Relation
from factorize.questions.relate.scores import METRICS, is_clearly_better
from factorize.questions.relate.table import Table
from factorize.questions.relate.units import Units

_UNITS_A_FACTOR, _FEW_UNITS = 10, 200
_HIGH_SCORE = 0.9  # which shows that a near-perfect fit of the controls holds on other rows too
_MOST_EXPLAINED = 0.99  # by the controls, beyond which only the error of their curves is left


@dataclass(frozen=True)
class Request:
    layers: list[int]
    count: int  # of factors to choose
    seed: int


def _strengths(coded: CodedTable, units: Units, layer: int) -> csr_matrix:
    """The root keeps a few short texts, whose means are large, from deciding a regression."""
    return coded.pooled(units.texts, layer, "mean").sqrt()


def _is_settled_by_controls(halves: Halves) -> bool:
    outcome = halves.outcome - halves.outcome.mean(axis=0)
    return bool(np.square(halves.basis.T @ outcome).sum() > _MOST_EXPLAINED * np.square(outcome).sum())


def find_relation(
    table: Table, coded: CodedTable, rows: UsableRows, parts: tuple[Units, Units], request: Request, report: Report
) -> Relation:
    """`coded` must have the codes of the request's layers. `parts` are the units that choose, and those that test."""
    steps, target, notes = len(request.layers) + 2, rows.target, list(rows.notes)
    report(Progress("relate", 0, steps, "steps"))
    sizes = np.fromiter(((len(p.text), len(p.text.split())) for p in table.passages), np.dtype((np.int64, 2)))
    halves = Halves(rows, *parts, np.column_stack([coded.lengths(), sizes]))
    count, best = min(request.count, max(1, len(halves.choosing) // _UNITS_A_FACTOR)), None
    for done, tried in enumerate(request.layers, 1):
        selection = halves.select(strengths := _strengths(coded, halves.choosing, tried), count)
        if best is None or selection.explained > best[1].explained:
            best = tried, selection, strengths
        report(Progress("relate", done, steps, "steps"))
    assert best
    layer, factors, choosing = best[0], best[1].columns, best[2]

    if (score_controls := baselines.controls_score(halves)) > _HIGH_SCORE and _is_settled_by_controls(halves):
        notes.append(f"Length and the controls alone settle {target.name!r}, so nothing is left to find.")
        factors = []
    elif len(factors) < request.count:
        notes.append(f"The rows were enough to choose {len(factors)} factor(s), not {request.count}.")
    if len(halves.testing) < _FEW_UNITS:
        notes.append("With so few rows, only a very strong effect can be found, and the scores are rough.")
    findings, remarks = confirm_factors(halves, table, coded, layer, factors) if factors else ([], [])
    report(Progress("relate", steps - 1, steps, "steps"))

    predicted = halves.predict(choosing, scored := _strengths(coded, halves.scored, layer), factors)
    words, by_words = baselines.by_words(halves, table, len(factors))
    is_better = is_clearly_better(predicted, by_words, halves.scored_outcome, halves.scored.clusters, target.kind)
    found = Relation(
        table.name,
        target.name,
        target.kind,
        METRICS[target.kind],
        score=halves.score(predicted),
        score_words=halves.score(by_words),
        score_state=baselines.state_score(halves, coded, layer),
        score_controls=score_controls,
        score_shuffled=baselines.shuffled_score(halves, choosing, scored, count, request.seed),
        words_do_as_well=not is_better,
        findings=[finding for finding in findings if finding.p < LEVEL],
        unconfirmed=[replace(finding, examples=[]) for finding in findings if finding.p >= LEVEL],
        layer=layer,
        layers_tried=request.layers,
        factors=factors,
        words=words,
        classes=target.classes,
        controls=["length", *(control.name for control in rows.controls)],
        group=rows.group.name if rows.group else None,
        seed=request.seed,
        rows=int(rows.is_used.sum()),
        choosing=len(halves.choosing),
        testing=len(halves.testing),
        left_out=rows.left_out,
        notes=notes + remarks,
    )
    report(Progress("relate", steps, steps, "steps"))
    return found
