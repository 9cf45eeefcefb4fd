"""Write the .npy dictionary of Yun et al.'s code: (width, factors), for raw states. It cannot hold a normalisation."""

from pathlib import Path

import numpy as np
from scipy.sparse import csr_matrix, diags

from factorize.dictionary.dictionary import encoder_class
from factorize.errors import warn
from factorize.formats.difference import Coded, coded_states, describe_difference
from factorize.formats.selection import Selection
from factorize.learning.learner import unit_rows
from factorize.solvers.choice import make_solver


def write_npy(selection: Selection, path: Path) -> None:
    dictionary = selection.reader.dictionary.at_layers(selection.layers)
    own = dictionary.atoms[selection.factors]
    atoms = unit_rows(own * np.exp(np.log(dictionary.scale).mean(axis=0)))
    with path.open("wb") as file:
        np.save(file, np.ascontiguousarray(atoms.T))
    if not encoder_class(dictionary.encoder).has_unit_atoms:
        warn("A .npy holds unit atoms and no encoder, so it gives other codes. An npz or safetensors export is exact.")
        return
    is_raw = not (dictionary.is_centred or dictionary.mean.any()) and (dictionary.scale == 1).all()
    if is_raw and selection.has_all_factors and dictionary.encoder == "lasso":
        return
    solver = make_solver(atoms)

    def encode(coded: Coded) -> tuple[csr_matrix, np.ndarray]:
        penalty = dictionary.penalty * float(np.sqrt(np.square(coded.scale).mean()))
        codes = solver.solve(coded.raw, penalty, dictionary.tol).codes
        return csr_matrix(codes @ diags(np.linalg.norm(atoms / coded.scale, axis=1))), codes @ atoms

    lacking = "encoder" if is_raw and selection.has_all_factors else "other atoms" if is_raw else "normalisation"
    cause = f"atoms without the run's {lacking}"
    warn(
        f"A .npy holds {cause}, so coding raw states with it does not give this run's codes, even with the penalty "
        f"scaled to them. {describe_difference(selection, list(coded_states(selection)), encode)} "
        "An npz or safetensors export of all factors is exact."
    )
