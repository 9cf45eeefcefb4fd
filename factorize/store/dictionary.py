"""Reading a run's dictionary."""

import numpy as np

from factorize.dictionary.dictionary import Dictionary
from factorize.store.folder import Folder

DICTIONARY = "dictionary.h5"
_TINY = 1e-30


def load_dictionary(folder: Folder, device: str = "cpu") -> Dictionary:
    """Return the dictionary with the encoder, solver and tolerance that the run's own codes have, or will have."""
    factors, shape = folder.factors, (len(folder.layers), folder.width)
    with folder.read(DICTIONARY) as file:
        if file.array("layers", np.int64, shape[:1]).tolist() != folder.layers:
            raise file.fault("has other layers than its run")
        atoms = file.array("atoms", np.float32, (factors, folder.width), -1.01, 1.01)
        penalty = float(file.array("penalty", np.float64, (), _TINY))
        mean, scale = file.array("mean", np.float32, shape), file.array("scale", np.float32, shape, _TINY)
        outlier_norm = file.array("outlier_norm", np.float32, shape[:1], 0)
    dictionary = Dictionary(list(folder.layers), atoms, penalty, mean, scale, outlier_norm)
    return dictionary.set_up(folder.settings("train", "encode"), device)
