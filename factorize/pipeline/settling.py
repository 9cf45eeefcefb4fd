"""What a dictionary gets once its atoms are final: its encoder's penalty and thresholds, and its factors' families."""

from dataclasses import replace

import numpy as np

from factorize.dictionary.dictionary import Dictionary
from factorize.learning.encoder_fitting import fit_encoder
from factorize.learning.hierarchy import family_states, find_hierarchy
from factorize.learning.penalty import guess_penalty
from factorize.pipeline.sampling import read_layers
from factorize.store.states import StateStore

_STATES_AT_ONCE = 20_000


def settled(dictionary: Dictionary, states: np.ndarray, sparsity: float | None, within: float = 0.005) -> Dictionary:
    """Return the dictionary with an encoder that is fitted to normalised `states`.

    With a `sparsity`, its penalty is only where the search starts, and may be 0 for want of a guess.
    """
    atoms, start = dictionary.atoms, dictionary.penalty or guess_penalty(states, dictionary.atoms, sparsity or 1)
    found = fit_encoder(
        dictionary.encoder, atoms, states, sparsity, start, dictionary.solver, dictionary.device, within
    )
    return replace(dictionary, penalty=found.penalty, parameters=found.parameters())


def with_hierarchy(dictionary: Dictionary, sizes: list[int] | None, store: StateStore) -> Dictionary:
    """Return a dictionary in tiers of these `sizes` with its families, counted on states that are not held out."""
    if sizes is None:
        return dictionary
    wanted, tokens = family_states(len(dictionary.atoms)), np.flatnonzero(~store.held_out())
    parts = min(-(-wanted // _STATES_AT_ONCE), len(tokens))
    samples = (read_layers(store, dictionary.normalization, tokens[at::parts], wanted // parts) for at in range(parts))
    codes = (dictionary.encode_normalized(np.concatenate(layers)) for layers in samples)
    return replace(dictionary, hierarchy=find_hierarchy(sizes, codes))
