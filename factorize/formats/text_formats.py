"""The exports as text: CSV, JSON Lines, and the Embedding Projector's TSV, whose cells can hold no tab or newline."""

import csv
import json
import re
from pathlib import Path

import numpy as np

from factorize.codes.tables import run_key_types
from factorize.factors.contexts import piece_of
from factorize.formats.selection import Selection, optional_cells, optional_columns
from factorize.render.text import spreadsheet_cell

_FACTOR_COLUMNS = ["factor", "level", "peak_layer", "density", "top_words", "label", "reach", "stability", "positional"]
_CONTEXT_COLUMNS = ["factor", "layer", "activation", "piece", "text", "start", "end", "token", "window"]
_SOURCE_COLUMNS = ["file", "line", "row", "offset", "id"]
_ESCAPED = re.compile("'+[=+@-]")
_CONFIG = 'embeddings {\n  tensor_name: "atoms"\n  tensor_path: "vectors.tsv"\n  metadata_path: "metadata.tsv"\n}\n'


def label_cell(label: str | None) -> str | None:
    """Escape a label so that `label_of` restores it. A label that already looks escaped gets an apostrophe too."""
    return f"'{label}" if label and _ESCAPED.match(label) else spreadsheet_cell(label)


def label_of(cell: str) -> str:
    return cell[1:] if _ESCAPED.match(cell) else cell


def write_csv(selection: Selection, folder: Path) -> None:
    folder.mkdir()
    with (
        (folder / "factors.csv").open("w", encoding="utf-8", newline="") as factor_file,
        (folder / "contexts.csv").open("w", encoding="utf-8", newline="") as context_file,
    ):
        factors, contexts = csv.writer(factor_file), csv.writer(context_file)
        curve, optional = [f"importance_{layer}" for layer in selection.layers], optional_columns(selection.reader)
        factors.writerow([*_FACTOR_COLUMNS, *curve, *optional])
        has_index = selection.reader.folder.has("text") and "index" in run_key_types(selection.reader)
        columns = [*_CONTEXT_COLUMNS, *_SOURCE_COLUMNS, *["index"] * has_index, *["role"] * selection.reader.has_roles]
        contexts.writerow(columns)
        for factor, found in selection.entries():
            words, label = spreadsheet_cell(" ".join(factor.top_words)), label_cell(factor.label)
            row = [factor.factor, factor.level, factor.peak_layer, factor.density, words, label, factor.reach]
            row += [factor.best_match and factor.best_match.cosine, factor.positional, *factor.importance]
            factors.writerow([*row, *map(spreadsheet_cell, optional_cells(factor, optional))])
            for context in found:
                cells = {**vars(context), **vars(context.source), "piece": piece_of(context)}
                contexts.writerow([spreadsheet_cell(cells[column]) for column in columns])


def write_jsonl(selection: Selection, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for factor, contexts in selection.entries():
            record = {**vars(factor), "layers": selection.layers, "contexts": contexts}
            file.write(json.dumps(record, default=vars) + "\n")


def write_projector(selection: Selection, folder: Path) -> None:
    folder.mkdir()
    np.savetxt(folder / "vectors.tsv", selection.reader.dictionary.atoms[selection.factors], "%.9g", "\t")
    with (folder / "metadata.tsv").open("w", encoding="utf-8", newline="") as file:
        columns = ["name", "factor", "level", "peak_layer", "density", "top_words", "label"]
        file.write("\t".join(columns + (optional := optional_columns(selection.reader))) + "\n")
        for factor in map(selection.describe, selection.factors):
            words = " ".join(factor.top_words)
            described = factor.description and factor.description.text
            name = f"{factor.factor} {factor.label or described or words}"  # the Projector shows the first column
            peak = "" if factor.peak_layer is None else factor.peak_layer
            cells = [name, factor.factor, factor.level or "dead", peak, factor.density, words, factor.label or ""]
            cells += optional_cells(factor, optional)
            file.write("\t".join(spreadsheet_cell(" ".join(str(cell).split())) for cell in cells) + "\n")
    (folder / "projector_config.pbtxt").write_text(_CONFIG)
