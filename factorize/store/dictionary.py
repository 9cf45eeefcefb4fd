"""A dictionary with all that it takes to apply it."""

from dataclasses import dataclass, fields, replace

import numpy as np

from factorize.store.arrays import Arrays
from factorize.store.folder import Folder

DICTIONARY = "dictionary.h5"


@dataclass(frozen=True)
class Dictionary:
    layers: list[int]
    atoms: np.ndarray  # (factors, width), unit rows
    penalty: float
    mean: np.ndarray  # (layers, width)
    scale: np.ndarray  # (layers, width)
    outlier_norm: np.ndarray  # (layers,) a normalised state that is longer than this is an outlier

    @classmethod
    def load(cls, folder: Folder) -> "Dictionary":
        folder.require("train")
        with folder.read(DICTIONARY) as file:
            found = cls(**{field.name: file[field.name] for field in fields(cls)})  # type: ignore[arg-type]
        return replace(found, layers=[int(layer) for layer in found.layers], penalty=float(found.penalty))

    def arrays(self) -> Arrays:
        return {field.name: np.asarray(getattr(self, field.name)) for field in fields(self)}

    def at_layers(self, layers: list[int]) -> "Dictionary":
        places = [self.layers.index(layer) for layer in layers]
        return Dictionary(
            layers, self.atoms, self.penalty, self.mean[places], self.scale[places], self.outlier_norm[places]
        )
