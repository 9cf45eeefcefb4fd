"""Reading a run's dictionary."""

import numpy as np

from factorize.dictionary.dictionary import PARAMETER, Dictionary
from factorize.store.folder import Folder

DICTIONARY = "dictionary.h5"
_TINY = 1e-30


def load_dictionary(folder: Folder, device: str = "cpu") -> Dictionary:
    """Return the dictionary with the encoder, solver and tolerance that the run's own codes have, or will have."""
    factors, shape, settings = folder.factors, (len(folder.layers), folder.width), folder.settings("train", "encode")
    longest, least_penalty = (np.inf, 0.0) if settings.encoder == "imported" else (1.01, _TINY)
    with folder.read(DICTIONARY) as file:
        if file.array("layers", np.int64, shape[:1]).tolist() != folder.layers:
            raise file.fault("has other layers than its run")
        atoms = file.array("atoms", np.float32, (factors, folder.width), -longest, longest)
        penalty = float(file.array("penalty", np.float64, (), least_penalty))
        mean, scale = file.array("mean", np.float32, shape), file.array("scale", np.float32, shape, _TINY)
        outlier_norm = file.array("outlier_norm", np.float32, shape[:1], 0)
        names = [name for name in file.names() if name.startswith(PARAMETER)]
        own = {name.removeprefix(PARAMETER): np.asarray(file.array(name, np.float32, None)) for name in names}
    is_centred = settings.center_writing_weights
    dictionary = Dictionary(list(folder.layers), atoms, penalty, mean, scale, outlier_norm, is_centred, parameters=own)
    return dictionary.set_up(settings, device)
