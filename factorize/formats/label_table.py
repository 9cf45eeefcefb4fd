"""Labels as a CSV table with the columns factor and label."""

import csv
from collections.abc import Callable
from pathlib import Path

from factorize.config import PathLike, Settings, parse_settings
from factorize.corpus.files import TABLES, format_of
from factorize.corpus.tables import parse_integer, read_columns
from factorize.errors import FactorizeError, option
from factorize.factors.labels import clean_label, list_labels
from factorize.formats.text_formats import label_cell, label_of
from factorize.store.disk import replacing
from factorize.store.reader import Reader


def read_labels(check_factor: Callable[[int], int], given: PathLike, encoding: str) -> dict[int, str]:
    """Read labels from a table. A row without one is skipped, so that a partly filled table of factors will do."""
    path, labels = Path(given).expanduser(), dict[int, str]()
    if format_of(path) not in (*TABLES, "text"):
        raise FactorizeError(f"Labels are read from CSV, TSV or Excel, and {path} is none of those.")
    settings = Settings(**parse_settings({"encoding": encoding}))
    for line, (cell, text) in read_columns(path, settings, ["factor", "label"]):
        try:
            if (number := parse_integer(cell)) is None:
                raise FactorizeError(f"{cell[:40]!r} is not a factor's number.")
            factor, label = check_factor(number), clean_label(label_of(text.strip()))
            if label and labels.setdefault(factor, label) != label:
                raise FactorizeError(f"Factor {factor} has another label further up. Keep one of them.")
        except FactorizeError as error:
            raise FactorizeError(f"{path}, line {line:,}: {error} No label was changed.") from None
    return labels


def write_labels(reader: Reader, out: PathLike, overwrite: bool) -> Path:
    path, labels = Path(out).expanduser(), list_labels(reader)
    reader.folder.refuse_own_file(path)
    if path.is_dir():
        raise FactorizeError(f"{out} is a folder. Give a file, such as labels.csv.")
    if path.exists() and not overwrite:
        raise FactorizeError(f"{out} exists. Give another file, or add {option('overwrite', True)}.")
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        if path.suffix.lower() == ".tsv":  # quotes in the header tell a reader that those in a label are syntax
            table = csv.writer(file, delimiter="\t", quoting=csv.QUOTE_NONNUMERIC)
        else:
            table = csv.writer(file)
        table.writerows([("factor", "label"), *((entry.factor, label_cell(entry.label)) for entry in labels)])
    return path
