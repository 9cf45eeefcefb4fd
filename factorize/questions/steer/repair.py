"""What an erasure does: to its factors, to a language model's loss, and to a classifier's accuracy on a table."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from factorize.config import Settings
from factorize.corpus.columns import Column
from factorize.corpus.passages import Passage
from factorize.errors import FactorizeError, option, warn
from factorize.factors.factor import short_name
from factorize.model.head import SplicedLoss
from factorize.model.predictor import Predictor
from factorize.model.source import locate_model
from factorize.model.text_coder import TextCoder
from factorize.progress import Report
from factorize.questions.steer.concepts import Concept, Mark, find_concept, random_concept, sample_of, sampled_windows
from factorize.questions.steer.erasing import Eraser
from factorize.questions.steer.result import Accuracy, ErasedFactor, Erasure
from factorize.session import Session
from factorize.store.disk import require_place
from factorize.store.reader import Reader
from factorize.store.text import read_token_ids
from factorize.tables.classifying import NO_LABEL, Classifying
from factorize.tables.coded_table import CodedTable
from factorize.tables.table import Table, read_table

if TYPE_CHECKING:
    from factorize.questions.steer.question import SteerRequest

_CHECKED_TOKENS, _MOST_GROUPS, _MOST_REMAINING = 2000, 100, 0.5


def _remaining(coder: TextCoder, reader: Reader, concept: Concept, eraser: Eraser) -> float:
    """Return the share of the factors' activation on their own tokens that the edited model still has."""
    numbers = np.sort(sample_of(reader, np.unique(reader.layout.window_of(concept.all_tokens)), _CHECKED_TOKENS, 1))
    windows, tokens = read_token_ids(reader.folder, reader.layout, numbers), reader.layout.tokens_of(numbers)
    layers, sums = sorted({layer for _, layer in concept.tokens}), [0.0, 0.0]
    for at, is_erased in enumerate((False, True)):
        with eraser.erasing() if is_erased else nullcontext():
            states = dict(zip(layers, coder.model.states(windows, layers), strict=True))
        for (factor, layer), own in concept.tokens.items():
            sums[at] += float(coder.dictionary.encode(states[layer][np.isin(tokens, own)], layer)[:, factor].sum())
    return sums[1] / sums[0] if sums[0] else 0.0


def _losses(coder: TextCoder, reader: Reader, eraser: Eraser) -> list[float]:
    numbers = np.sort(sample_of(reader, sampled_windows(reader), _CHECKED_TOKENS, 1))
    windows, losses = read_token_ids(reader.folder, reader.layout, numbers), []
    for context in (nullcontext(), eraser.erasing()):
        with context:
            found = [SplicedLoss(coder.model, [window], []) for window in windows]
        losses.append(float(sum(own.loss[0] for own in found) / max(sum(own.predictions[0] for own in found), 1)))
    return losses


def _has_concept(session: Session, passages: list[Passage], marks: list[Mark], report: Report) -> np.ndarray:
    """Return a mask of the texts in which any of some factors is present."""
    with CodedTable(session, passages, sorted({layer for _, layer in marks}), False, report) as coded:
        largest = [coded.pooled(np.arange(len(passages)), layer, "max", [factor]) for factor, layer in marks]
    thresholds = session.reader.thresholds[[factor for factor, _ in marks]]
    return np.asarray((np.hstack([own.toarray() for own in largest]) >= thresholds).any(axis=1))


def _named_groups(table: Table, column: Column) -> dict[str, np.ndarray]:
    """Return a mask of the rows for each value of a column, in any letter case."""
    cells, groups = table.columns[column], dict[str, list[int]]()
    for number, spelling in enumerate(cells.spellings):
        groups.setdefault(spelling.casefold(), []).append(number)
    if len(groups) > _MOST_GROUPS:
        raise FactorizeError(f"{column.name!r} has over {_MOST_GROUPS} values, which is too many for {column.flag}.")
    named = {f"{column.name} = {cells.spellings[own[0]] or '(empty)'}": own for _, own in sorted(groups.items())}
    return {name: np.isin(cells.rows, own) for name, own in named.items()}


def _groups_by_label(labels: np.ndarray, names: Sequence[str], has_concept: np.ndarray) -> dict[str, np.ndarray]:
    """Return a mask of all rows, and for each label, masks of its rows with the concept and without it."""
    groups = {"all": np.ones(len(labels), bool)}
    for number, name in enumerate(names):
        groups[f"{name}, with the concept"] = (labels == number) & has_concept
        groups[f"{name}, without it"] = (labels == number) & ~has_concept
    return groups


def _accuracies(
    classifying: Classifying, groups: dict[str, np.ndarray], eraser: Eraser, random: Eraser, report: Report
) -> list[Accuracy]:
    """Return the accuracy on each group's labelled rows: before the erasure, after it, and after a random one."""
    is_right = []
    for name, context in (("before", nullcontext()), ("after", eraser.erasing()), ("random", random.erasing())):
        with context:
            is_right.append(classifying.answers(report, name) == classifying.labels)
    labelled = {name: rows & (classifying.labels != NO_LABEL) for name, rows in groups.items()}
    return [
        Accuracy(name, int(rows.sum()), *(float(own[rows].mean()) for own in is_right))
        for name, rows in labelled.items()
        if rows.any()
    ]


def _check_folder(session: Session, request: "SteerRequest", coder: TextCoder) -> Path:
    folder, flag = Path((request.save_model or [""])[0]).expanduser(), option("save_model")
    require_place(folder)
    session.folder.refuse_own_file(folder)
    runs_model = session.source.given, locate_model(session.folder.manifest.model)  # It may not be the edited one.
    needed = [Path(own).expanduser() for own in (coder.model.name, *runs_model) if isinstance(own, str)]
    if folder.is_file() or folder.resolve() in [own.resolve() for own in (*needed, session.folder.path)]:
        raise FactorizeError(f"{folder} is a file, the run or the model itself. Give a new folder as {flag}.")
    if folder.is_dir() and any(folder.iterdir()) and not request.overwrite:
        raise FactorizeError(f"{folder} is not empty. Give another {flag}, or add {option('overwrite', True)}.")
    return folder


def erase(session: Session, request: "SteerRequest", coder: TextCoder, report: Report) -> tuple[Erasure, Eraser]:
    reader, predictor, accuracy = session.reader, Predictor(coder.model), []
    session.folder.require_part("corpus")
    folder = _check_folder(session, request, coder) if request.save_model else None
    if request.examples is not None:
        label = Column(request.target or "label", option("target"))
        columns = [label, *([Column(request.group, option("group"))] if request.group else ())]
        classifying = Classifying(
            coder, table := read_table(request.examples, Settings(**request.reading), columns), label
        )
        named = _named_groups(table, columns[1]) if request.group else {}
    commonest = np.array(reader.layers)[reader.table.present.argmax(axis=1)].tolist()
    marks = [(own, commonest[own] if request.layer is None else request.layer) for own in request.factor or ()]
    concept = find_concept(reader, marks)
    eraser = Eraser(coder.model, reader, concept, report)
    if request.examples is not None:
        random = Eraser(coder.model, reader, random_concept(reader, concept, request.seed), report)
        if lacking := np.count_nonzero(classifying.labels == NO_LABEL):
            warn(f"Left out {lacking:,} row(s) with no value in {label.name!r}.")
        has_concept = _has_concept(session, table.passages, marks, report)[table.texts]
        groups = _groups_by_label(classifying.labels, predictor.labels, has_concept) | named
        accuracy = _accuracies(classifying, groups, eraser, random, report)
    factors = [
        ErasedFactor(factor, short_name(reader, factor), layer, len(own), (factor, layer) not in marks)
        for (factor, layer), own in (concept.tokens | concept.alike).items()
    ]
    loss = _losses(coder, reader, eraser) if predictor.predicts_words else None
    if (remaining := _remaining(coder, reader, concept, eraser)) > _MOST_REMAINING:
        warn(
            f"The erasure leaves {remaining:.0%} of the factors' activation. It cannot take out a factor that is "
            "present on most tokens, or one that marks a position."
        )
    if folder:
        eraser.save(predictor, folder)
    return Erasure(factors, remaining, loss, accuracy, str(folder) if folder else None), eraser
