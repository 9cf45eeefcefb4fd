"""The steps of `relate`: choose factors on one half of the units, then test and score them on the other half.

Their score is compared with four baselines: as many words, the whole state, the controls, and a shuffled target.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import CountVectorizer

from factorize.config import Settings
from factorize.corpus.columns import Column, same_name
from factorize.corpus.words import split_words
from factorize.errors import FactorizeError, option
from factorize.progress import Progress, Report
from factorize.questions.describe.rules import describe_by_rules
from factorize.questions.fields import Files
from factorize.questions.relate.coded_table import CodedTable
from factorize.questions.relate.effects import LEVEL
from factorize.questions.relate.findings import confirm_factors
from factorize.questions.relate.halves import METRICS, Halves, is_clearly_better, score
from factorize.questions.relate.outcome import ColumnRoles, UsableRows, usable_rows
from factorize.questions.relate.result import MOST_CONTROLS, Relation, with_names
from factorize.questions.relate.table import FILE, Table, read_files, read_rows
from factorize.questions.relate.units import Split, Units, split_table
from factorize.questions.relate.variables import CellFormat
from factorize.session import Session
from factorize.store.codes import keeps_all_codes

if TYPE_CHECKING:
    from factorize.questions.relate.question import RelateRequest


_SHUFFLES = 3
_UNITS_PER_FACTOR, _FEW_UNITS = 10, 200
_HIGH_SCORE = 0.9  # a held-out score over this shows that a near-perfect fit of the controls is real
_MOST_EXPLAINED = 0.99  # if the controls explain more of the outcome, only the error of their curves is left
_SHALLOW = 6  # blocks: the last layer of such a model costs little more


def _words_of(text: str) -> list[str]:
    return [word.lower() for start, end in split_words(text) if (word := text[start:end].strip())]


def _word_baseline(halves: Halves, table: Table, count: int) -> tuple[list[str], np.ndarray]:
    """Choose words as factors are chosen, and return them with their predictions."""
    counter = CountVectorizer(analyzer=_words_of, dtype=np.float32)
    choosing, scored = ([table.passages[at].text for at in own.texts] for own in (halves.choosing, halves.scored))
    features = counter.fit_transform(choosing).sqrt()
    columns = halves.select(features, count).columns
    predicted = halves.predict(features[:, columns].toarray(), counter.transform(scored).sqrt()[:, columns].toarray())
    return counter.get_feature_names_out()[columns].tolist(), predicted


def _shuffled_score(halves: Halves, choosing: csr_matrix, scored: csr_matrix, count: int, seed: int) -> float:
    """Shuffle the outcome in each part, choose factors for that, and score them. Return the mean of a few tries."""
    random, found = np.random.default_rng(seed), []
    for _ in range(_SHUFFLES):
        outcome, scored_outcome = random.permutation(halves.outcome), random.permutation(halves.scored_outcome)
        columns = halves.select(choosing, count, outcome).columns
        predicted = halves.predict(choosing[:, columns].toarray(), scored[:, columns].toarray(), outcome)
        found.append(score(predicted, scored_outcome, halves.target.kind))
    return float(np.mean(found))


@dataclass(frozen=True)
class SearchOptions:
    layers: list[int]
    count: int  # the number of factors to choose
    seed: int


def _strengths(coded: CodedTable, units: Units, layer: int) -> csr_matrix:
    """Return the root of each text's mean code. The root keeps short texts, whose means are large, from dominating."""
    return coded.pooled(units.texts, layer, "mean").sqrt()


def _is_settled_by_controls(halves: Halves) -> bool:
    outcome = halves.outcome - halves.outcome.mean(axis=0)
    return bool(halves.basis.explained(outcome.T).sum() > _MOST_EXPLAINED * np.square(outcome).sum())


def find_relation(
    table: Table, coded: CodedTable, rows: UsableRows, split: Split, request: SearchOptions, report: Report
) -> Relation:
    """Answer `relate`. `coded` must have the request's layers."""
    steps, target, notes = len(request.layers) + 2, rows.target, [*rows.notes, *split.notes]
    report(Progress("relate", 0, steps, "steps"))
    sizes = np.fromiter(((len(p.text), len(p.text.split())) for p in table.passages), np.dtype((np.int64, 2)))
    halves = Halves(target, split, np.column_stack([coded.lengths(), sizes]))
    count, best = min(request.count, max(1, len(halves.choosing) // _UNITS_PER_FACTOR)), None
    for done, tried in enumerate(request.layers, 1):
        selection = halves.select(strengths := _strengths(coded, halves.choosing, tried), count)
        if best is None or selection.explained > best[1].explained:
            best = tried, selection, strengths
        report(Progress("relate", done, steps, "steps"))
    assert best
    layer, factors, choosing = best[0], best[1].columns, best[2]

    if (score_controls := halves.score(halves.predict_by_controls())) > _HIGH_SCORE and _is_settled_by_controls(halves):
        notes.append(f"Length and the controls alone settle {target.name!r}, so nothing is left to find.")
        factors = []
    elif len(factors) < request.count:
        notes.append(f"The rows were enough to choose {len(factors)} factor(s), not {request.count}.")
    if len(halves.testing) < _FEW_UNITS:
        notes.append("With so few rows, only a very strong effect can be found, and the scores are rough.")
    findings, remarks = confirm_factors(halves, table, coded, layer, factors) if factors else ([], [])
    report(Progress("relate", steps - 1, steps, "steps"))

    scored = _strengths(coded, halves.scored, layer)
    predicted = halves.predict(choosing[:, factors].toarray(), scored[:, factors].toarray())
    by_state = halves.predict(coded.states(halves.choosing.texts, layer), coded.states(halves.scored.texts, layer))
    words, by_words = _word_baseline(halves, table, len(factors))
    is_better = is_clearly_better(predicted, by_words, halves.scored_outcome, halves.scored.clusters, target.kind)
    found = Relation(
        table.name,
        target.name,
        target.kind,
        METRICS[target.kind],
        score=halves.score(predicted),
        score_words=halves.score(by_words),
        score_state=halves.score(by_state),
        score_controls=score_controls,
        score_shuffled=_shuffled_score(halves, choosing, scored, count, request.seed),
        words_do_as_well=not is_better,
        findings=[finding for finding in findings if finding.p < LEVEL],
        unconfirmed=[replace(finding, examples=[]) for finding in findings if finding.p >= LEVEL],
        layer=layer,
        layers_tried=request.layers,
        factors=factors,
        words=words,
        classes=target.classes,
        controls=["length", *dict.fromkeys(control.name for control in split.controls)],
        group=rows.group.name if rows.group else None,
        seed=request.seed,
        rows=int(rows.is_used.sum()),
        choosing=len(halves.choosing),
        testing=len(halves.testing),
        left_out=rows.left_out,
        notes=notes + remarks,
        unit=target.unit,
        blocks=split.blocks,
    )
    report(Progress("relate", steps, steps, "steps"))
    return found


def usual_layers(layers: list[int], depth: int) -> list[int]:
    """Return those of a run's layers that are nearest to a quarter, a half and three quarters of the depth."""
    aims = [depth * quarter / 4 for quarter in range(1, 4 + (depth <= _SHALLOW))]
    return layers if len(layers) <= len(aims) else sorted({min(layers, key=lambda at: abs(at - aim)) for aim in aims})


def _columns(request: "RelateRequest") -> ColumnRoles:
    """Check the columns that a request names, and return them with their roles."""
    target, group, time = request.target, request.group, request.time
    target_option, control_option, group_option = map(option, ("target", "controls", "group"))
    if request.kind == "number" and (request.positive is not None or target is None):
        raise FactorizeError(
            f"{option('kind', 'number')} needs a {target_option}, and cannot go with {option('positive')}, which "
            "names a class."
        )
    if len(controls := [*{name.strip().casefold(): name for name in request.controls or []}.values()]) > MOST_CONTROLS:
        raise FactorizeError(f"Give up to {MOST_CONTROLS} columns as {control_option}; got {len(controls)}.")
    if not all(name.strip() for name in (target, group, time, *controls) if name is not None):
        raise FactorizeError("The name of a column is empty. Give it as the table's header spells it.")
    if target and any(same_name(target, name) for name in (group, time, *controls) if name):
        others = f"{control_option}, {group_option} or {option('time')}"
        raise FactorizeError(f"{target!r} is the target, so it cannot also be {others}.")
    return ColumnRoles(
        FILE if target is None else Column(target, target_option),
        [Column(name, control_option) for name in controls],
        None if group is None else Column(group, group_option),
        request.kind,
        request.positive,
        None if time is None else Column(time, option("time")),
        CellFormat(request.missing or (), request.decimal, request.date_order),
    )


def relate(session: Session, request: "RelateRequest", report: Report) -> Relation:
    (folder := session.folder).require("train")
    asked, layers = (
        _columns(request),
        sorted(request.layers or usual_layers(folder.layers, folder.manifest.model.depth)),
    )
    read = read_files if isinstance(request.table, Files) else read_rows
    table = read(request.table, Settings(**request.reading), asked.columns)
    split = split_table(table, rows := usable_rows(table, asked), request.seed)
    with CodedTable(session, table.passages, layers, request.keep, report) as coded:
        found = find_relation(table, coded, rows, split, SearchOptions(layers, request.n, request.seed), report)
    if found.findings and request.keep and folder.is_finished("encode") and keeps_all_codes(folder):
        live = [own.factor for own in found.findings if session.reader.table.importance[own.factor].any()]
        with suppress(FactorizeError):  # a corpus may be too small to describe factors by
            describe_by_rules(session, live, report)
    return with_names(found, session.reader)
