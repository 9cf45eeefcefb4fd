"""Write the Embedding Projector's files. Its TSV has no quoting, so a cell cannot hold a tab or a line break."""

from pathlib import Path

import numpy as np

from factorize.formats.selection import Selection, optional_cells, optional_columns
from factorize.formats.text_formats import spreadsheet_cell

_CONFIG = 'embeddings {\n  tensor_name: "atoms"\n  tensor_path: "vectors.tsv"\n  metadata_path: "metadata.tsv"\n}\n'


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
