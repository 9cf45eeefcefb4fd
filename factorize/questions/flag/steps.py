"""The steps of `flag`. A table is read, scored and written part by part, unless its labels are needed."""

import random
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from factorize.config import Settings
from factorize.corpus.columns import Column
from factorize.corpus.passages import Passage, valid_text
from factorize.errors import FactorizeError, option
from factorize.progress import Progress, Report, silent
from factorize.questions.answers import input_files
from factorize.questions.asking import check_output
from factorize.questions.flag.detector import (
    Detector,
    factor_name,
    for_factors,
    for_query,
    load_detector,
    save_detector,
)
from factorize.questions.flag.output import ENDINGS, Write, writing
from factorize.questions.flag.result import FlaggedRow, Flags
from factorize.questions.flag.scoring import find_spans, score_texts
from factorize.session import Session
from factorize.tables.coded_table import CodedTable, usual_layers
from factorize.tables.table import collect_table, open_rows
from factorize.tables.table_states import TableStates
from factorize.tables.variables import CellFormat

if TYPE_CHECKING:
    from factorize.questions.flag.question import FlagRequest

_PART_ROWS, _PART_CHARACTERS = 5000, 2_000_000
_EXAMPLES, _LONGEST_EXAMPLE = 8, 300


def _parts(passages: Iterator[Passage]) -> Iterator[list[Passage]]:
    part, size = [], 0
    for passage in passages:
        part.append(passage)
        if (size := size + len(passage.text)) >= _PART_CHARACTERS or len(part) == _PART_ROWS:
            yield part
            part, size = [], 0
    yield from [part] * bool(part)


def _distinct(passages: list[Passage]) -> tuple[list[Passage], np.ndarray]:
    """Return the distinct texts of some rows, as they are, and each row's number among them. A blank row has -1."""
    numbers, distinct, of_rows = dict[Any, int](), list[Passage](), np.full(len(passages), -1)
    for row, passage in enumerate(passages):
        if passage.text.strip():
            key = passage.text, None if passage.vector is None else passage.vector.tobytes()
            of_rows[row] = numbers.setdefault(key, len(numbers))
            if len(distinct) < len(numbers):
                distinct.append(replace(passage, text=valid_text(passage.text)))
    return distinct, of_rows


class _Flagging:
    """Gathers the results of a table's parts, and passes their rows on to `write`."""

    def __init__(self, write: Write) -> None:
        self.rows, self.examples, self.flagged, self.blank = list[FlaggedRow](), list[str](), 0, 0
        self._write, self._random = write, random.Random(0)

    def _sample(self, text: str) -> None:
        self.flagged += 1
        if (at := self._random.randrange(self.flagged) if self.flagged > _EXAMPLES else self.flagged - 1) < _EXAMPLES:
            self.examples[at : at + 1] = [text[:_LONGEST_EXAMPLE]]

    def add(self, detector: Detector, coded: CodedTable, passages: list[Passage], texts: np.ndarray) -> None:
        """Flag some rows. `texts` has each one's number in `coded`."""
        scores = np.append(score_texts(detector, coded) if coded.passages else [], 0.0)
        spans, added = find_spans(detector, coded, np.flatnonzero(scores[:-1] >= detector.cut)), []
        for passage, text in zip(passages, texts.tolist(), strict=True):
            span = spans.get(text)
            place = (span.start, span.end, span.message) if span else (None, None, None)
            self.rows.append(row := FlaggedRow(len(self.rows), round(float(scores[text]), 6), text in spans, *place))
            new = {"score": row.score, "flagged": row.flagged, "start": row.start, "end": row.end}
            added.append(new | ({"message": row.message} if passage.chat else {}) | {"span": span and span.text})
            self.blank += text < 0
            if row.flagged:
                is_word = span and coded.session.folder.unit == "token" and not passage.chat
                self._sample(
                    _around(passage.text, span.start, span.end) if span and is_word else span.text if span else ""
                )
        self._write([_record(passage) for passage in passages], added)


def _around(text: str, start: int, end: int) -> str:
    return f"{text[max(0, start - 50) : start]}[{text[start:end]}]{text[end : end + 40]}"


def _record(passage: Passage) -> Any:
    if passage.record is not None:
        return passage.record
    return {"messages": passage.chat.messages} if passage.chat else {"text": passage.text}


def _chosen_detector(session: Session, request: "FlagRequest", report: Report) -> tuple[Detector | None, list[str]]:
    """Return the detector, unless one is to be fitted, and notes on it."""
    if request.detector:
        return load_detector(session, Path(request.detector[0]).expanduser()), []
    if request.factors:
        return for_factors(session, request.factors, f"factor {' or '.join(map(str, request.factors))}"), []
    return for_query(session, request.query.strip(), request.embedding_model, report) if request.query else (None, [])


def _with_labels(
    session: Session,
    request: "FlagRequest",
    name: str,
    passages: list[Passage],
    column: Column,
    detector: Detector | None,
    flagging: _Flagging,
    report: Report,
) -> tuple[Detector, dict[str, Any]]:
    """Flag a labelled table, with the given detector or one that is fitted now. Return that, and its quality."""
    from factorize.questions.flag.fitting import MOST_TEXTS, fit_detector, quality, read_labels

    (distinct, texts), folder = _distinct(passages), session.folder
    cells = collect_table(name, passages, [column]).columns[column]  # It has the rows that are not blank.
    labels, about = read_labels(cells, request.positive, CellFormat())
    layers = detector.layers if detector else usual_layers(folder.layers, folder.manifest.model.depth)
    measured, is_labelled = dict[str, Any](), ~np.isnan(labels)
    with CodedTable(session, distinct, layers, request.keep, report) as coded:
        if detector is None:
            report(Progress("fit", unit="detectors", message="the detector"))
            detector, measured = fit_detector(coded, texts[texts >= 0], labels, about, layers)
            report(Progress("fit", 1, 1, "detectors"))
        flagging.add(detector, coded, passages, texts)
    if not measured:
        flags = np.array([row.flagged for row in flagging.rows])[texts >= 0]
        notes = ["The saved detector is scored on this table. That flatters it if it was fitted to these very rows."]
        return detector, {**quality(labels[is_labelled] == 1, flags[is_labelled]), "notes": notes}
    unlabelled = f"{(~is_labelled).sum():,} row(s) have no value in {column.name!r}, so they are only scored."
    sampled = f"The detector was fitted to a sample of {MOST_TEXTS:,} of the labelled rows."
    return detector, measured | {
        "notes": [unlabelled] * (not is_labelled.all()) + [sampled] * bool(is_labelled.sum() > MOST_TEXTS)
    }


def flag(session: Session, request: "FlagRequest", report: Report) -> Flags:
    (folder := session.folder).require("encode")
    outs, saves = (
        [check_output(path, endings, request.overwrite, folder, input_files(request)) for path in paths or ()]
        for paths, endings in ((request.out, ENDINGS), (request.save, ()))
    )
    columns = [] if request.target is None else [Column(request.target, option("target"))]
    name, passages = open_rows(
        request.table, Settings(**request.reading), columns, request.embeddings, whole=bool(outs)
    )
    (detector, notes), more = _chosen_detector(session, request, report), dict[str, Any]()
    with writing(outs) as write:
        flagging, source = _Flagging(write), TableStates(session, report)
        if columns:
            detector, more = _with_labels(session, request, name, [*passages], columns[0], detector, flagging, report)
        assert detector
        for part in _parts(passages):
            distinct, texts = _distinct(part)
            with CodedTable(session, distinct, detector.layers, False, silent, source) as coded:
                flagging.add(detector, coded, part, texts)
            report(Progress("flag", len(flagging.rows), None, "rows"))
        if flagging.blank == len(flagging.rows):
            raise FactorizeError(f"There is no text in {name}. Check {option('text_column')}.")
    report(Progress("flag", len(flagging.rows), len(flagging.rows), "rows"))
    for path in saves:
        save_detector(detector, path)
    blank = [f"{flagging.blank:,} row(s) have no text, and so a score of 0."] * bool(flagging.blank)
    factors = [replace(own, name=factor_name(session.reader, own.factor)) for own in detector.factors]
    more["notes"] = [*notes, *more.get("notes", ()), *blank]
    found = flagging.flagged, flagging.rows, flagging.examples
    return Flags(name, detector.about, factors, detector.phrases, detector.cut, *found, **more)
