"""Read labelled spans of text, from a table with text, start, end and label, or from a column of a treebank."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from factorize.config import Settings
from factorize.corpus.files import TABLES, format_of, refuse_idle_settings
from factorize.corpus.passages import valid_text
from factorize.corpus.tables import parse_integer, read_columns
from factorize.corpus.treebanks import read_sentences, word_spans
from factorize.errors import FactorizeError, option, warn

COLUMNS = ("form", "lemma", "upos", "xpos", "deprel")
MOST_EXAMPLES = 5_000_000


@dataclass(frozen=True, slots=True)
class Example:
    text: str
    start: int
    end: int
    label: str
    file: str
    line: int
    document: int  # the line on which its document starts

    @property
    def where(self) -> str:
        return f"{self.file}, line {self.line:,}"


def _span(text: str, cells: list[str], where: str) -> tuple[int, int]:
    start, end = map(parse_integer, cells)
    if start is None or end is None:
        raise FactorizeError(f"{where}: start and end must be whole numbers; got {cells[0][:20]!r}, {cells[1][:20]!r}.")
    rule = "Offsets count characters from 0, and end is just past the last one."
    if start < 0 or max(start, end) > len(text):
        raise FactorizeError(
            f"{where}: the span {start} to {end} is outside its text of {len(text):,} characters. {rule}"
        )
    if not text[start:end].strip() or end < start:
        raise FactorizeError(f"{where}: the span {start} to {end} is empty or blank. {rule}")
    return start, end


def _from_table(path: Path, settings: Settings) -> Iterator[Example]:
    """Yield a table's spans. Labels that differ only in case or spaces all get the spelling that comes first."""
    spellings: dict[str, str] = {}
    texts: dict[str, tuple[str, int]] = {}
    unlabelled = []
    for line, (cell, *offsets, label) in read_columns(path, settings, ["text", "start", "end", "label"]):
        if not (label := " ".join(label.split())):
            unlabelled.append(line)
            continue
        text, document = texts.setdefault(cell, (valid_text(cell), line))
        span = _span(text, offsets, f"{path}, line {line:,}")
        yield Example(text, *span, spellings.setdefault(label.casefold(), label), str(path), line, document)
    if unlabelled:
        warn(f"{path}: {len(unlabelled):,} row(s) have no label and are skipped, such as line {unlabelled[0]:,}.")


def _annotations(word: Any) -> dict[str, Any]:
    features = {**(word.get("misc") or {}), **(word.get("feats") or {})}
    return {**{key.casefold(): value for key, value in features.items()}, **{key: word.get(key) for key in COLUMNS}}


def _from_treebank(path: Path, settings: Settings, column: str | None) -> Iterator[Example]:
    """Yield each word of a CoNLL-U file that has a value in `column`, with that value as its label."""
    filled: set[str] = set()
    column = column or "upos"
    wanted, document = column.strip().casefold(), 0
    for passage, sentence in read_sentences(path, settings):
        line, (text, spans) = passage.line or 0, word_spans(sentence, passage.text)
        document = document if passage.continues else line
        for word, start, end in spans:
            values = {key: value for key, value in _annotations(word).items() if value not in (None, "", "_")}
            filled.update(values)
            if wanted in values:
                yield Example(text, start, end, values[wanted], str(path), line, document)
    if wanted not in filled:
        listed = ", ".join(sorted(filled)[:40])
        has = f"It has: {listed}. Choose one with {option('column')}." if filled else "It has no words."
        raise FactorizeError(f"No word of {path} has a value for {column!r}. {has}")


def read_examples(paths: list[Path], settings: Settings, column: str | None, word: str | None) -> list[Example]:
    """Return the distinct labelled spans in some files. A `word` keeps only the spans that equal it, in any case."""
    found: dict[tuple[str, int, int, str], Example] = {}
    formats = {format_of(path, settings.format) for path in paths}
    refuse_idle_settings(paths, settings, {"csv" if format == "text" else format for format in formats})
    for path in paths:
        if (format := format_of(path, settings.format)) not in (*TABLES, "text", "conllu"):
            raise FactorizeError(f"Cannot read labelled spans from {path}. Give a CSV, TSV, Excel or CoNLL-U file.")
        if format != "conllu" and column is not None:
            raise FactorizeError(f"{option('column')} is for CoNLL-U. {path} has its labels in the column named label.")
        examples = _from_treebank(path, settings, column) if format == "conllu" else _from_table(path, settings)
        for example in examples:
            if word is None or example.text[example.start : example.end].strip().casefold() == word.strip().casefold():
                found.setdefault((example.text, example.start, example.end, example.label), example)
            if len(found) > MOST_EXAMPLES:
                raise FactorizeError(f"There are over {MOST_EXAMPLES:,} labelled spans. Give a part of them.")
    if not found:
        what = "labelled span" if word is None else f"labelled span that is the word {word!r}"
        raise FactorizeError(f"There is no {what} in {', '.join(map(str, paths[:3]))}.")
    return list(found.values())


def respell(examples: list[Example], like: list[Example]) -> list[Example]:
    """Return the examples with their labels spelled as in `like`, where the two differ only in case."""
    known = {example.label for example in like}
    spellings = {label.casefold(): label for label in sorted(known)}
    return [e if e.label in known else replace(e, label=spellings.get(e.label.casefold(), e.label)) for e in examples]
