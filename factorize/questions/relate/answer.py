"""From the request of `relate` to its answer: read the table, code its texts, and name the findings."""

from contextlib import nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from factorize.config import Settings
from factorize.corpus.columns import Column, same_name
from factorize.errors import FactorizeError, option, warn
from factorize.progress import Report
from factorize.questions.describe.rules import describe_by_rules
from factorize.questions.fields import Files
from factorize.questions.relate.coded_table import CodedTable
from factorize.questions.relate.outcome import Question, usable_rows
from factorize.questions.relate.result import MOST_CONTROLS, Relation, with_names
from factorize.questions.relate.steps import Request, find_relation
from factorize.questions.relate.table import FILE, read_files, read_rows
from factorize.questions.relate.units import split_table
from factorize.session import Session
from factorize.store.codes import keeps_all_codes
from factorize.store.disk import require_place
from factorize.store.results import cache_folder

if TYPE_CHECKING:
    from factorize.questions.relate.question import RelateRequest

_SHALLOW = 6  # blocks: the last layer of such a model costs little more


def usual_layers(layers: list[int], depth: int) -> list[int]:
    """Return those of a run's layers that are nearest to a quarter, a half and three quarters of the depth."""
    aims = [depth * quarter / 4 for quarter in range(1, 4 + (depth <= _SHALLOW))]
    return layers if len(layers) <= len(aims) else sorted({min(layers, key=lambda at: abs(at - aim)) for aim in aims})


def _columns(request: "RelateRequest") -> Question:
    """Check the columns that a request names, and return them with their roles."""
    target, group = request.target, request.group
    target_option, control_option, group_option = map(option, ("target", "controls", "group"))
    if request.kind == "number" and (request.positive is not None or target is None):
        raise FactorizeError(
            f"{option('kind', 'number')} needs a {target_option}, and cannot go with {option('positive')}, which "
            "names a class."
        )
    if len(controls := [*{name.strip().casefold(): name for name in request.controls or []}.values()]) > MOST_CONTROLS:
        raise FactorizeError(f"Give up to {MOST_CONTROLS} columns as {control_option}; got {len(controls)}.")
    if not all(name.strip() for name in (target, group, *controls) if name is not None):
        raise FactorizeError("The name of a column is empty. Give it as the table's header spells it.")
    if target and any(same_name(target, name) for name in (group, *controls) if name):
        raise FactorizeError(f"{target!r} is the target, so it cannot also be {control_option} or {group_option}.")
    return Question(
        FILE if target is None else Column(target, target_option),
        [Column(name, control_option) for name in controls],
        None if group is None else Column(group, group_option),
        request.kind,
        request.positive,
    )


def _codes_root(keep: bool) -> Any:
    """Return a context that gives the folder for a table's codes."""
    try:
        if keep:
            require_place(root := cache_folder() / "tables")
            return nullcontext(root)
    except FactorizeError as error:
        warn(f"The table's codes are not kept for the next question. {error}")
    return TemporaryDirectory(prefix="factorize-")


def relate(session: Session, request: "RelateRequest", report: Report) -> Relation:
    (folder := session.folder).require("train")
    asked, layers = (
        _columns(request),
        sorted(request.layers or usual_layers(folder.layers, folder.manifest.model.depth)),
    )
    read = read_files if isinstance(request.table, Files) else read_rows
    table = read(request.table, Settings(**request.reading), asked.columns)
    parts = split_table(table, rows := usable_rows(table, asked), request.seed)
    with _codes_root(request.keep) as root:
        coded = CodedTable(folder, table.passages, Path(root))
        coded.code(session.coder, layers, report)
        found = find_relation(table, coded, rows, parts, Request(layers, request.n, request.seed), report)
    if found.findings and request.keep and folder.is_finished("encode") and keeps_all_codes(folder):
        live = [own.factor for own in found.findings if session.reader.table.importance[own.factor].any()]
        with suppress(FactorizeError):  # a corpus may be too small to describe factors by
            describe_by_rules(session, live, report)
    return with_names(found, session.reader)
