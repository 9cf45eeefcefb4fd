"""The steps of `relate`: choose factors on one half of the units, then test and score them on the other half.

Their score is compared with baselines: all words, as many words, the whole state, the controls, and a shuffled target.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_matrix

from factorize.config import Settings
from factorize.corpus.columns import Column, same_name
from factorize.dictionary import presence
from factorize.errors import FactorizeError, option
from factorize.names import model_name
from factorize.progress import Progress, Report
from factorize.questions.describe.llm_descriptions import name_by_llm
from factorize.questions.describe.llm_server import LlmSettings
from factorize.questions.relate.baselines import WordBaselines, shuffled_score
from factorize.questions.relate.effects import LEVEL
from factorize.questions.relate.findings import Testing
from factorize.questions.relate.groups import Group, Grouping, fit_thresholds
from factorize.questions.relate.halves import FEWEST_CLUSTERS, METRICS, Halves, is_clearly_better
from factorize.questions.relate.outcome import ColumnRoles, UsableRows, usable_rows
from factorize.questions.relate.result import MOST_CONTROLS, Finding, Relation, with_names
from factorize.questions.relate.table_names import TableNames
from factorize.questions.relate.units import Split, Units, split_table
from factorize.questions.relate.verifying import Entailment, verify
from factorize.session import Session
from factorize.tables.coded_table import CodedTable, usual_layers
from factorize.tables.table import FILE, Table, read_table
from factorize.tables.variables import CellFormat
from factorize.tables.within import parse_conditions, rows_within

if TYPE_CHECKING:
    from factorize.questions.relate.question import RelateRequest


_UNITS_PER_FACTOR, _FEW_UNITS = 10, 200
_OF_TOKENS, _OF_UNITS = 20, 40  # the factors that are chosen. Those of sentences are narrower, so more are needed.
_FOR_SENTENCES = (
    "This run's factors are about tokens. For findings about whole sentences, such as “the staff was rude”, make a run "
    "of the table itself: `factorize run TABLE --preset topics --out OTHER`."
)
_HIGH_SCORE = 0.9  # a held-out score over this shows that a near-perfect fit of the controls is real
_MOST_EXPLAINED = 0.99  # if the controls explain more of the outcome, only the error of their curves is left


@dataclass(frozen=True)
class SearchOptions:
    layers: list[int]
    count: int  # the number of factors to choose
    seed: int
    llm: LlmSettings | None = None  # the server that names the findings
    verify: Callable[[list[Finding], Testing], list[Finding]] | None = None
    by_presence: bool = False  # whether the choice goes by presence alone, as for a classifier's errors


_APART_FROM_LABEL = 0.7  # the share of its variance that a general factor must have beyond the controls
_SMALLEST_TIER = 8  # A factor of a smaller tier of sentences joins several reasons, and would hide them.


def _strengths(coded: CodedTable, units: Units, layer: int) -> csr_matrix:
    """Return the root of each text's mean code. The root keeps short texts, whose means are large, from dominating."""
    return coded.pooled(units.texts, layer, "mean").sqrt()


def _is_settled_by_controls(halves: Halves) -> bool:
    outcome = halves.outcome - halves.outcome.mean(axis=0)
    return bool(halves.basis.explained(outcome.T).sum() > _MOST_EXPLAINED * np.square(outcome).sum())


def _least_presence(coded: CodedTable, strongest: csr_matrix) -> np.ndarray:
    """Return the factors' thresholds. An older run that is not encoded yet has none, and goes by the table."""
    reader = coded.session.reader
    if reader.folder.is_finished("encode") or reader.dictionary.thresholds is not None:
        return reader.thresholds.copy()
    return presence.fit_thresholds(strongest, reader.folder.unit)


def _to_choose_by(halves: Halves, coded: CodedTable, layer: int, request: SearchOptions) -> csr_matrix:
    if not request.by_presence:
        return _strengths(coded, halves.choosing, layer)
    strongest = coded.pooled(halves.choosing.texts, layer, "max")
    present = presence.where_present(strongest, _least_presence(coded, strongest)).sign()
    is_used, hierarchy = np.ones(present.shape[1]), coded.session.reader.hierarchy
    # A general factor that tells the true label may join a shortcut with the real signs of that label.
    for factor in np.flatnonzero(hierarchy.tiers == 0) if hierarchy else ():
        column = present[:, factor].toarray()[:, 0].astype(np.float64)
        is_used[factor] = halves.basis.residual(column).var() > _APART_FROM_LABEL * column.var()
    return present.multiply(is_used).tocsr()


def _choose_layer(halves: Halves, coded: CodedTable, count: int, request: SearchOptions, report: Report) -> int:
    explained, layers = {}, request.layers
    for done, layer in enumerate(layers if len(layers) > 1 else (), 1):
        explained[layer] = halves.select(_to_choose_by(halves, coded, layer, request), count).explained
        report(Progress("relate", done, len(layers) + 2, "steps"))
    return max(layers, key=lambda layer: explained.get(layer, 0))


def _choose_groups(
    halves: Halves, coded: CodedTable, layer: int, count: int, request: SearchOptions
) -> tuple[list[Group], TableNames]:
    texts, atoms = halves.choosing.texts, coded.session.reader.dictionary.unit_atoms
    thresholds = _least_presence(coded, strongest := coded.pooled(texts, layer, "max"))
    if are_tokens := coded.session.folder.unit == "token":
        # The weak firings of tokens help to choose and to predict. A finding counts only the strong ones.
        is_strong = presence.strengths_of(strongest, thresholds).getnnz(axis=0) >= FEWEST_CLUSTERS
        factors = halves.select(_to_choose_by(halves, coded, layer, request).multiply(is_strong).tocsr(), count).columns
        thresholds[factors] = fit_thresholds(halves, strongest[:, factors].toarray(), thresholds[factors])
    elif hierarchy := coded.session.reader.hierarchy:
        sizes = np.bincount(hierarchy.tiers)
        thresholds[sizes[hierarchy.tiers] < min(_SMALLEST_TIER, sizes.max())] = np.inf
    names = TableNames(halves, coded, layer, thresholds)
    grouping = Grouping(halves, strongest, coded.states(texts, layer), thresholds, atoms, names.namer)
    return grouping.merge(factors, count) if are_tokens else grouping.choose(count), names


def _findings(
    halves: Halves, table: Table, coded: CodedTable, layer: int, count: int, request: SearchOptions, report: Report
) -> tuple[list[Group], list[Finding], list[str]]:
    """Return the groups that were chosen, a finding for each that could be tested, and notes for the reader."""
    (groups, names), notes = _choose_groups(halves, coded, layer, count, request), list[str]()
    if count < request.count or not groups:
        notes.append(f"The rows were enough to choose {len(groups)} factor(s), not {request.count}.")
    if not groups:
        return [], [], notes
    testing = Testing(halves, coded, layer, groups)
    if len(testing.units) < len(halves.testing):
        notes.append(f"To save memory, effects use {len(testing.units):,} of the {len(halves.testing):,} testing rows.")
    by_factor, findings = {group.factors[0]: group for group in groups}, []
    for own in testing.findings(table, coded.session.folder.unit == "token"):
        findings.append(replace(own, naming=names.name(by_factor[own.factor], own.effect)))
    if coded.session.folder.unit != "token":  # Without a name, such a finding has only its examples to say.
        findings.sort(key=lambda own: (own.is_general, not (own.naming and own.naming.text)))
    if untested := len(groups) - len(findings):
        notes.append(f"{untested} chosen factor(s) could not be tested: too few testing rows have them, or lack them.")
    confirmed, others = [own for own in findings if own.p < LEVEL], [own for own in findings if own.p >= LEVEL]
    if request.llm and confirmed:
        written = name_by_llm(names.pile, [own.factor for own in confirmed], layer, request.llm, report)
        better = {factor: own for factor, own in written.items() if own.holds_up}
        confirmed = [replace(own, naming=better.get(own.factor, own.naming)) for own in confirmed]
        if worse := len(written) - len(better):
            notes.append(f"{worse} name(s) by {request.llm.model} did not pick out their rows, so they are not shown.")
    if request.verify:
        confirmed = request.verify(confirmed, testing)
    return groups, [*confirmed, *(replace(own, examples=[]) for own in others)], notes


def find_relation(
    table: Table, coded: CodedTable, rows: UsableRows, split: Split, request: SearchOptions, report: Report
) -> Relation:
    """Answer `relate`. `coded` must have the request's layers."""
    steps, target, notes = len(request.layers) + 2, rows.target, [*rows.notes, *split.notes]
    report(Progress("relate", 0, steps, "steps"))
    sizes = np.fromiter(((len(p.text), len(p.text.split())) for p in table.passages), np.dtype((np.int64, 2)))
    halves = Halves(target, split, np.column_stack([coded.lengths(), sizes]))
    count = min(request.count, max(1, len(halves.choosing) // _UNITS_PER_FACTOR))
    layer, groups, findings = (_choose_layer(halves, coded, count, request, report), list[Group](), list[Finding]())
    if len(halves.testing) < _FEW_UNITS:
        notes.append("With so few rows, only a very strong effect can be found, and the scores are rough.")
    if (score_controls := halves.score(halves.predict_by_controls())) > _HIGH_SCORE and _is_settled_by_controls(halves):
        notes.append(f"Length and the controls alone settle {target.name!r}, so nothing is left to find.")
    else:
        groups, findings, remarks = _findings(halves, table, coded, layer, count, request, report)
        notes += remarks
    report(Progress("relate", steps - 1, steps, "steps"))

    factors, baselines = [factor for group in groups for factor in group.factors], WordBaselines(halves, table)
    choosing, scored = (_strengths(coded, units, layer) for units in (halves.choosing, halves.scored))
    predicted = halves.predict(choosing[:, factors].toarray(), scored[:, factors].toarray())
    by_state = halves.predict(coded.states(halves.choosing.texts, layer), coded.states(halves.scored.texts, layer))
    words, by_words = baselines.few_words(len(factors))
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
        score_shuffled=shuffled_score(halves, choosing, scored, count, request.seed),
        words_do_as_well=not is_better,
        findings=[finding for finding in findings if finding.p < LEVEL],
        unconfirmed=[finding for finding in findings if finding.p >= LEVEL],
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
        notes=notes,
        unit=target.unit,
        blocks=split.blocks,
        score_tfidf=halves.score(baselines.all_words()),
    )
    report(Progress("relate", steps, steps, "steps"))
    return found


def _columns(request: "RelateRequest") -> ColumnRoles:
    """Check the columns that a request names, and return them with their roles."""
    target, group, time = request.target, request.group, request.time
    target_option, control_option, group_option = map(option, ("target", "controls", "group"))
    if request.kind == "number" and (request.positive is not None or target is None):
        raise FactorizeError(
            f"{option('kind', 'number')} needs a {target_option}, and cannot go with {option('positive')}, which "
            "names a class."
        )
    if request.errors and (request.kind or request.positive is not None):
        raise FactorizeError(
            f"With {option('errors')} the model's errors are explained, so no class or kind is chosen."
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


def _judge(session: Session, request: "RelateRequest") -> Entailment | LlmSettings | None:
    """Return what judges rows for `verify`. A model is loaded now, so that a wrong name shows before the long work."""
    if request.verify is None:
        return None
    if (server := request.llm_settings) and request.verify.strip().lower() in ("llm", server.model.lower()):
        return server
    if request.verify.strip().lower() == "llm":
        raise FactorizeError(f"{option('verify', 'llm')} needs {option('llm')} and {option('llm_model')}.")
    return Entailment(request.verify, session.source.device)


def relate(session: Session, request: "RelateRequest", report: Report) -> Relation:
    (folder := session.folder).require("train")
    asked, layers = (
        _columns(request),
        sorted(request.layers or usual_layers(folder.layers, folder.manifest.model.depth)),
    )
    conditions = parse_conditions(request.within or [])
    table = read_table(request.table, Settings(**request.reading), [*asked.columns, *conditions], request.embeddings)
    table = rows_within(table, conditions)
    notes = [_FOR_SENTENCES] * (folder.unit == "token")
    if request.errors:
        from factorize.questions.relate.mistakes import with_errors

        table, asked, note = with_errors(session.coder_with_head(request.other_model), table, asked, report)
        # Late layers hold the model's own answer, which goes with its errors and does not explain them.
        layers, notes = layers if request.layers else sorted({folder.layers[0], layers[0]}), [note]
    split = split_table(table, rows := usable_rows(table, asked), request.seed)
    options = SearchOptions(
        layers, request.n or (_OF_TOKENS if folder.unit == "token" else _OF_UNITS), request.seed, request.llm_settings
    )
    # A finding about errors is there to be erased, and an erasure goes by presence.
    options = replace(options, by_presence=request.errors)
    if judge := _judge(session, request):
        by = judge.model if isinstance(judge, LlmSettings) else model_name(request.verify or "")
        options = replace(
            options, verify=partial(verify, table=table, judge=judge, by=by, count=request.verify_rows, report=report)
        )
    with CodedTable(session, table.passages, layers, request.keep, report) as coded:
        found = find_relation(table, coded, rows, split, options, report)
    if request.errors and (cause := next((own for own in found.findings if own.effect > 0), None)):
        notes.append(
            f"To test a repair: `factorize steer RUN {cause.factor} --erase --layer {found.layer} --examples TABLE`."
        )
    return with_names(replace(found, notes=[*found.notes, *notes], within=request.within or []), session.reader)
