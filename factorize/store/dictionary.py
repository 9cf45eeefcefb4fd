"""Reading a run's dictionary."""

from dataclasses import replace

import numpy as np

from factorize.dictionary.dictionary import PARAMETER, Dictionary, encoder_class
from factorize.dictionary.layer_rules import LayerRules
from factorize.learning.hierarchy import Hierarchy
from factorize.store.folder import Folder

DICTIONARY = "dictionary.h5"
_TINY = 1e-30
_WEIGHTS = (0.01, 100)  # of a layer's penalty; fitted ones lie far inside these limits


def load_dictionary(folder: Folder, device: str = "cpu") -> Dictionary:
    """Return the dictionary with the encoder, solver and tolerance that the run's own codes have, or will have."""
    factors, shape, settings = folder.factors, (len(folder.layers), folder.width), folder.settings("train", "encode")
    encoder = encoder_class(settings.encoder)
    longest, least_penalty = 1.01 if encoder.has_unit_atoms else np.inf, _TINY if encoder.has_penalty else 0.0
    with folder.read(DICTIONARY) as file:
        if file.array("layers", np.int64, shape[:1]).tolist() != folder.layers:
            raise file.fault("has other layers than its run")
        atoms = file.array("atoms", np.float32, (factors, folder.width), -longest, longest)
        penalty = float(file.array("penalty", np.float64, (), least_penalty))
        mean, scale = file.array("mean", np.float32, shape), file.array("scale", np.float32, shape, _TINY)
        outlier_norm = file.array("outlier_norm", np.float32, shape[:1], 0)
        names = [name for name in file.names() if name.startswith(PARAMETER)]
        own = {name.removeprefix(PARAMETER): np.asarray(file.array(name, np.float32, None)) for name in names}
        rules = None
        if "layer_weights" in file.names():
            weights = file.array("layer_weights", np.float32, shape[:1], *_WEIGHTS)
            rules = LayerRules(weights, file.array("silent", bool, (shape[0], factors)))
    encoder(atoms, penalty, settings.solver, settings.tol, device, own)  # which refuses parameters that do not fit
    is_centred = settings.center_writing_weights
    dictionary = Dictionary(list(folder.layers), atoms, penalty, mean, scale, outlier_norm, is_centred, parameters=own)
    dictionary = replace(dictionary, hierarchy=load_hierarchy(folder), rules=rules, thresholds=load_thresholds(folder))
    return dictionary.set_up(settings, device)


def load_thresholds(folder: Folder) -> np.ndarray | None:
    """Return the thresholds of presence, if the dictionary has them, without reading its atoms."""
    folder.require("train")
    with folder.read(DICTIONARY) as file:
        return file.array("thresholds", np.float32, (folder.factors,), _TINY) if "thresholds" in file.names() else None


def load_hierarchy(folder: Folder) -> Hierarchy | None:
    """Return the tiers and families, if the dictionary has them, without reading its atoms."""
    folder.require("train")
    if folder.settings("train").tiers is None:
        return None
    with folder.read(DICTIONARY) as file:
        tiers = file.array("tiers", np.int64, (folder.factors,), 0, folder.factors)
        family = file.array("family", np.int64, (None, 2), 0, folder.factors - 1)
        return Hierarchy(tiers, family, file.array("family_share", np.float32, family.shape[:1], 0, 1))
