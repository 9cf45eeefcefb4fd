"""Write the npz and safetensors exports."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from factorize.formats.selection import Selection


def write_npz(selection: Selection, path: Path) -> None:
    with path.open("wb") as file:
        np.savez(file, **selection.arrays())


def write_safetensors(selection: Selection, path: Path) -> None:
    """Write a safetensors file. The format holds only numbers, so lists of strings go into its metadata as JSON."""
    arrays = {name: np.asarray(values, order="C") for name, values in selection.arrays().items()}
    metadata = {name: json.dumps(arrays.pop(name).tolist()) for name in [*arrays] if arrays[name].dtype.kind == "U"}
    path.write_bytes(save(arrays, {**metadata, "model": selection.reader.folder.manifest.model.name}))
