"""What is measured on a sample of the training states, once a dictionary has its atoms and its penalty.

That is where each factor is silent, from which activation it is present, and which factors are its family. All of
these belong to the dictionary, and go with it to another corpus.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_matrix, vstack

from factorize.dictionary.dictionary import Dictionary
from factorize.dictionary.layer_rules import LayerRules
from factorize.dictionary.normalization import Normalization
from factorize.dictionary.presence import fit_thresholds
from factorize.learning.hierarchy import find_hierarchy, sample_size
from factorize.learning.meanings import LayerAgreement, find_silent
from factorize.learning.outliers import OUTLIER_RATIO
from factorize.learning.penalty import find_penalty
from factorize.pipeline.sampling import read_ordinary
from factorize.solvers.problem import SparseCodes
from factorize.store.states import StateStore

_BATCH_STATES = 20_000
_STRONGEST = 3  # the tokens of each factor that are coded at all layers
_FEWEST_TOKENS, _WORD_TOKENS = 2000, 4096
_FOR_THE_WORD = 2  # A layer whose states hold nothing but the word has a weight that is this much larger.


def layer_weights(store: StateStore, normalization: Normalization, tokens: np.ndarray) -> np.ndarray:
    """Return the weight of each layer's penalty. It grows with the share of a state that its token's other uses have.

    Where a state is mostly its word, a low penalty spends factors on spelling that word, which the word part does.
    """
    tokens = np.random.default_rng(0).permutation(tokens)[:_WORD_TOKENS]
    ids = store.token_ids()[tokens]
    order = np.argsort(ids, kind="stable")
    is_pair, shares = np.diff(ids[order]) == 0, []
    for at in range(len(normalization.mean)):
        states = store.read(at, tokens[order], normalization)
        states[normalization.outliers(states, at)] = 0
        first, second = states[:-1][is_pair], states[1:][is_pair]
        shares.append(np.vdot(first, second) / max(np.linalg.norm(first) * np.linalg.norm(second), 1e-30))
    weights = 1 + _FOR_THE_WORD * np.clip(shares, 0, 1)
    return (weights / weights.mean()).astype(np.float32)


@dataclass(frozen=True)
class _Sample:
    tokens: np.ndarray
    layer_indexes: np.ndarray
    codes: csr_matrix

    @classmethod
    def draw(cls, dictionary: Dictionary, store: StateStore, tokens: np.ndarray) -> "_Sample":
        """Code some of the tokens' states. Each token comes once before any comes twice, so few words are missed."""
        layers, random = len(dictionary.layers), np.random.default_rng(0)
        count = min(sample_size(len(dictionary.atoms)), len(tokens) * layers)
        rounds, places = np.divmod(np.arange(count), len(tokens))
        drawn, indexes = random.permutation(tokens)[places], (places + rounds) % layers
        parts = []
        for some in np.array_split(np.argsort(drawn, kind="stable"), -(-count // _BATCH_STATES)):
            states, is_kept = read_ordinary(store, dictionary.normalization, indexes[some], drawn[some])
            parts.append((kept := some[is_kept], dictionary.certified_codes(states, indexes[kept]).codes))
        kept = np.concatenate([own for own, _ in parts])
        return cls(drawn[kept], indexes[kept], vstack([codes for _, codes in parts], "csr"))

    def telling_tokens(self) -> np.ndarray:
        """Return each factor's strongest tokens, and some others. In an even sample, a rare factor is only noise."""
        entries = self.codes.tocoo()
        order = np.lexsort([-entries.data, entries.col])
        ranks = np.arange(len(order)) - np.searchsorted(entries.col[order], entries.col[order])
        others = np.random.default_rng(0).permutation(self.tokens)[:_FEWEST_TOKENS]
        return np.union1d(self.tokens[entries.row[order[ranks < _STRONGEST]]], others)


def _agreement(dictionary: Dictionary, store: StateStore, tokens: np.ndarray) -> LayerAgreement:
    layers = len(dictionary.layers)

    def codes_of(some: np.ndarray) -> list[csr_matrix]:
        indexes = np.tile(np.arange(layers), len(some))
        states = store.read(indexes, some.repeat(layers), dictionary.normalization)
        states[dictionary.normalization.outliers(states, indexes)] = 0
        codes = dictionary.certified_codes(states, indexes).codes
        return [codes[at::layers] for at in range(layers)]

    batches = np.array_split(tokens, min(-(-len(tokens) * layers // _BATCH_STATES), len(tokens)))
    return LayerAgreement(map(codes_of, batches), layers, len(dictionary.atoms))


@dataclass(frozen=True)
class _AtAnyPenalty:
    """A dictionary as a solver, for states whose layers are known."""

    dictionary: Dictionary
    layer_indexes: np.ndarray

    def solve(self, states: np.ndarray, penalty: float, tol: float, residual: np.ndarray | None = None) -> SparseCodes:
        return replace(self.dictionary, penalty=penalty).certified_codes(states, self.layer_indexes)


def at_sparsity(dictionary: Dictionary, layers: list[np.ndarray], sparsity: float) -> Dictionary:
    """Return the dictionary with the penalty that gives each layer's normalised states `sparsity` in the mean."""
    solver = _AtAnyPenalty(dictionary, np.repeat(np.arange(len(layers)), [*map(len, layers)]))
    return replace(dictionary, penalty=find_penalty(solver, np.concatenate(layers), sparsity, dictionary.penalty))


def surveyed(
    dictionary: Dictionary, store: StateStore, unit: str, sizes: list[int] | None = None, silences: bool = False
) -> Dictionary:
    """Return the dictionary with its thresholds, and its families if it has tiers of these `sizes`.

    If it `silences`, it must have rules for its layers, and they get the silent factors. Held-out states are not used.
    """
    tokens = np.append(np.flatnonzero(~store.held_out()), store.masked_tokens())
    sample, rules = _Sample.draw(dictionary, store, tokens), dictionary.rules
    if rules and silences:
        squares = np.square(dictionary.outlier_norm / OUTLIER_RATIO)[:, None]  # of a typical state's length
        rules = LayerRules(rules.weights, find_silent(_agreement(dictionary, store, sample.telling_tokens()), squares))
        LayerRules(np.ones_like(rules.weights), rules.silent).restore_sparse(sample.codes, sample.layer_indexes)
    hierarchy = find_hierarchy(sizes, sample.codes) if sizes else None
    return replace(dictionary, rules=rules, thresholds=fit_thresholds(sample.codes, unit), hierarchy=hierarchy)
