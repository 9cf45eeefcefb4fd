"""The methods of `Run` that pool codes by passage, and relate them to a column of a table."""

import os
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from factorize.api.arguments import Paths, check_reading, check_strings, listed_paths, output_paths
from factorize.api.numbers import Numbers, check_count
from factorize.codes.pooling import Pooled, check_pool, pool_run
from factorize.config import READING
from factorize.errors import FactorizeError, warn
from factorize.progress import Report, silent
from factorize.store.codes import keeps_all_codes
from factorize.store.disk import require_place
from factorize.store.results import cache_folder, keep_answer

if TYPE_CHECKING:
    from factorize.api.run import Run
    from factorize.questions.relate.outcome import Question
    from factorize.questions.relate.result import Relation

_MOST_FACTORS, _MOST_CONTROLS = 200, 20
_SHALLOW = 6  # blocks: the last layer of such a model costs little more


def pooled(self: "Run", layer: int, pool: str = "mean", *, skip_outliers: bool = False) -> Pooled:
    """Pool the codes of each passage of the corpus into one row. For other texts, use `run.encode(texts).pooled`.

    Parameters
    ----------
    layer : int
        The layer.
    pool : str
        `mean` or `max` of the activations, or the `share` of tokens on which a factor fires.
    skip_outliers : bool
        Whether tokens whose states are far longer than usual are left out.

    Returns
    -------
    Pooled
        A sparse row for each passage that the run has any of, in the corpus's order, with its source.

    Examples
    --------
    >>> run.pooled(2).matrix.shape
    """
    return pool_run(self._reader, self._layer(layer), check_pool(pool), bool(skip_outliers))


def usual_layers(layers: list[int], depth: int) -> list[int]:
    """Return those of a run's layers that are nearest to a quarter, a half and three quarters of the depth."""
    aims = [depth * quarter / 4 for quarter in range(1, 4 + (depth <= _SHALLOW))]
    return layers if len(layers) <= len(aims) else sorted({min(layers, key=lambda at: abs(at - aim)) for aim in aims})


def _question(target: Any, controls: Any, group: Any, kind: Any, positive: Any) -> "Question":
    from factorize.corpus.columns import Column, same_name
    from factorize.questions.relate.outcome import Question
    from factorize.questions.relate.table import FILE

    listed = [] if controls is None else [controls] if isinstance(controls, str) else list(controls)
    check_strings(target=target, group=group, kind=kind, **{f"control {at + 1}": c for at, c in enumerate(listed)})
    if (kind := kind and kind.lower()) not in (None, "classes", "number"):
        raise FactorizeError(f"--kind must be classes or number; got {kind!r:.40}. Two classes are yes and no.")
    if kind == "number" and (positive is not None or target is None):
        raise FactorizeError("--kind number needs a --target, and cannot go with --positive, which names a class.")
    if len(names := list({name.strip().casefold(): name for name in listed}.values())) > _MOST_CONTROLS:
        raise FactorizeError(f"Give up to {_MOST_CONTROLS} columns as --control; got {len(names)}.")
    if not all(name.strip() for name in (target, group, *names) if name is not None):
        raise FactorizeError("The name of a column is empty. Give it as the table's header spells it.")
    if target and any(same_name(target, name) for name in (group, *names) if name):
        raise FactorizeError(f"{target!r} is the target, so it cannot also be a --control or the --group.")
    asked = FILE if target is None else Column(target, "--target")
    grouping = None if group is None else Column(group, "--group")
    wanted = None if positive is None else str(positive)
    return Question(asked, [Column(name, "--control") for name in names], grouping, kind, wanted)


def _codes_root(keep: bool) -> Any:
    """Return a context that gives the folder for a table's codes."""
    try:
        if keep:
            require_place(root := cache_folder() / "tables")
            return nullcontext(root)
    except FactorizeError as error:
        warn(f"The table's codes are not kept for the next question. {error}")
    return TemporaryDirectory(prefix="factorize-")


def relate(
    self: "Run",
    table: Any,
    target: str | None = None,
    *,
    controls: str | Iterable[str] | None = None,
    group: str | None = None,
    layers: Numbers | None = None,
    n: int = 20,
    kind: str | None = None,
    positive: str | None = None,
    seed: int = 0,
    out: Paths | None = None,
    overwrite: bool = False,
    keep: bool = True,
    progress: Report | None = None,
    **reading: Any,
) -> "Relation":
    """Find which factors go with a column of a table. Half of the rows choose factors, and the others test them.

    The texts' codes are kept in your cache folder, so the next question about the table is quick.

    Parameters
    ----------
    table : path, list of paths, pandas.DataFrame or iterable of dict
        The rows. Without a `target` it must be several files, and each row's file is then its class.
    target : str, optional
        The column to explain: yes or no, several classes, or numbers.
    controls : str or list of str, optional
        Columns to hold fixed. A text's length always is.
    group : str, optional
        A column such as the author. Rows that share a value stay in one half, and count as dependent.
    layers : int or list of int, optional
        The layers to choose one from. By default, those at a quarter, a half and three quarters of the depth.
    n : int
        How many factors to choose and test.
    kind : str, optional
        `classes` or `number`, if the target should not be read as its cells suggest.
    positive : str, optional
        One class of the target, which is then compared with all the others.
    seed : int
        It fixes the split.
    out : path or list of paths, optional
        Files to write: a page (`.html`), a table (`.csv`) or a forest plot (`.png`, `.svg`, `.pdf`).
    overwrite : bool
        Whether those may replace existing files.
    keep : bool
        Whether the codes are kept, and the run keeps the findings for the explorer. Both quote the table.
    progress : callable, optional
        It is called with a `Progress` as the work goes on.
    **reading
        How files are read, such as `text_column`, `id_column` or `encoding`.

    Returns
    -------
    Relation
        The findings, and the factors' score beside its baselines.

    Examples
    --------
    >>> found = run.relate("reviews.csv", "stars", out="findings.html", overwrite=True)
    >>> [(finding.factor, finding.effect, finding.p) for finding in found.findings]
    """
    from factorize.corpus.files import find_files
    from factorize.questions.outputs import check_outputs, write_outputs
    from factorize.questions.relate.coded_table import CodedTable
    from factorize.questions.relate.outcome import usable_rows
    from factorize.questions.relate.result import FINDINGS, with_names
    from factorize.questions.relate.steps import Request, find_relation
    from factorize.questions.relate.table import read_files, read_rows
    from factorize.questions.relate.units import split_table
    from factorize.questions.relate.views.files import WRITERS

    self._folder.require("train")
    settings = check_reading(reading, (*READING, "id_column"))
    question = _question(target, controls, group, kind, positive)
    tried = usual_layers(self.layers, self._folder.manifest.model.depth) if layers is None else self._layers(layers)
    request = Request(sorted(tried), check_count(n, "-n", 1, _MOST_FACTORS), check_count(seed, "--seed", 0))
    is_path = isinstance(table, str | os.PathLike)
    is_files = is_path or (isinstance(table, list | tuple) and all(isinstance(p, str | os.PathLike) for p in table))
    paths, report = listed_paths(table, "the table") if is_files else [], progress or silent
    files = find_files(paths)
    outputs = check_outputs(output_paths(out), WRITERS, overwrite, self._folder, files)

    read = read_files(paths, settings, question.columns) if is_files else read_rows(table, settings, question.columns)
    parts = split_table(read, rows := usable_rows(read, question), request.seed)
    with _codes_root(keep) as root:
        coded = CodedTable(self._folder, read.passages, Path(root))
        coded.code(lambda: self._coder, request.layers, report)
        found = find_relation(read, coded, rows, parts, request, report)
    if found.findings and keep and self._folder.is_finished("encode") and keeps_all_codes(self._folder):
        with suppress(FactorizeError):  # a corpus may be too small to describe factors by
            self.describe([finding.factor for finding in found.findings], progress=report)
    found = with_names(found, self._reader)
    if keep:
        about = [found.target, found.classes, found.controls, found.group, found.layers_tried]
        keep_answer(self._folder, FINDINGS, [[str(file.resolve()) for file in files] or coded.keys, *about], found)
    write_outputs(outputs, WRITERS, found)
    return found
