"""Which factors recur in another run: pairs by their atoms, and pairs by their activations on the same states."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.sparse import csr_matrix, vstack

from factorize.dictionary.dictionary import Dictionary
from factorize.display import Displayed, DisplayedList
from factorize.errors import FactorizeError, option, warn
from factorize.factors.factor import BestMatch, keep_better_matches
from factorize.learning.learner import unit_rows
from factorize.learning.matching import Correlations, match
from factorize.model.samples import Sample
from factorize.progress import Report, counter
from factorize.store.reader import Reader

MOST_STATES = 5_000_000  # whose codes are in memory


@dataclass(frozen=True)
class Pairing:
    factor: int
    match: int | None  # its partner by atoms; None if it is left alone
    cosine: float
    correlation: float  # of its activations with that partner's
    activation_match: int | None  # its partner by activations
    activation_correlation: float


class Comparison(Displayed):
    """Which factors of one run recur in another, as `Run.compare` finds.

    >>> run.compare("runs/again").matches[7].cosine
    """

    _table = "matches"

    run: Annotated[str, "This run's name."]
    other: Annotated[str, "The other run's name."]
    factors: Annotated[int, "The size of this run's dictionary."]
    other_factors: Annotated[int, "The size of the other run's dictionary."]
    layers: Annotated[list[int], "The layers at which the activations were compared."]
    tokens: Annotated[int, "The number of tokens on which they were compared."]
    threshold: Annotated[float, "The cosine or correlation from which a factor counts as recurring."]
    recurring: Annotated[float, "The share of this run's factors that recur by their atoms."]
    recurring_by_activations: Annotated[float, "The share that recur by their activations."]
    recurring_by_both: Annotated[float, "The share that recur by both, with the same match."]
    silent: Annotated[int, "The number of factors that do not fire on these tokens, and so have no correlation."]
    matches: Annotated[
        list[Pairing],
        "For each `factor`: its `match` by atoms, with their `cosine` and `correlation`; and its `activation_match`, "
        "with their `activation_correlation`.",
    ]


def shared_layers(ours: Reader, theirs: Reader) -> list[int]:
    """Return the layers that two runs share, and refuse runs that cannot be compared."""
    from factorize.model.identity import differences

    names, models = (ours.folder.name, theirs.folder.name), [run.folder.manifest.model for run in (ours, theirs)]
    if different := differences(*models):
        raise FactorizeError(
            f"{names[0]} and {names[1]} are runs on different models, {models[0].name} and {models[1].name}, "
            f"which differ in their {' and '.join(different)}. Atoms can be compared only within one model."
        )
    if not (layers := [layer for layer in ours.dictionary.layers if layer in theirs.dictionary.layers]):
        raise FactorizeError(
            f"{names[0]} has the layers {ours.layers} and {names[1]} has {theirs.layers}. They need one in common."
        )
    return layers


def _in_our_space(ours: Dictionary, theirs: Dictionary) -> np.ndarray:
    """Return their atoms in our scaling. Each dimension is stretched by the geometric mean of its scales' ratios."""
    return unit_rows(theirs.unit_atoms * np.exp(np.log(theirs.scale / ours.scale).mean(axis=0)))


def _codes(sample: Sample, dictionaries: list[Dictionary], layers: list[int], report: Report) -> list[csr_matrix]:
    """Return each dictionary's codes of all the states that neither takes for an outlier."""
    parts, advance = [], counter(report, "compare", sample.tokens, len(layers))
    for layer, raw in sample.states(layers):
        outliers = np.any([each.outliers(each.normalize(raw, layer), layer) for each in dictionaries], axis=0)
        parts.append([each.encode(raw[~outliers], layer) for each in dictionaries])
        advance(len(raw))
    return [vstack(found, format="csr") for found in zip(*parts, strict=True)]


def _keep(ours: Reader, theirs: Reader, pairs: list[Pairing]) -> None:
    if np.array_equal(ours.dictionary.atoms, theirs.dictionary.atoms):
        warn("The two runs have the very same atoms, which says nothing of their stability, so no match is kept.")
        return
    found = [(pair.factor, pair.match, pair.cosine, pair.correlation) for pair in pairs if pair.match is not None]
    keep_better_matches(ours, {own: BestMatch(theirs.folder.name, other, *rest) for own, other, *rest in found})
    keep_better_matches(theirs, {other: BestMatch(ours.folder.name, own, *rest) for own, other, *rest in found})


def compare(
    ours: Reader, theirs: Reader, sample: Sample, layers: list[int], threshold: float, device: str, report: Report
) -> Comparison:
    """Pair the factors of two runs by atoms and by activations. Both runs keep the pairs by atoms."""
    if sample.tokens * len(layers) > MOST_STATES:
        raise FactorizeError(
            f"{sample.tokens:,} tokens at {len(layers)} layer(s) are over {MOST_STATES:,} states. "
            f"Lower {option('max_tokens')}."
        )
    atoms = ours.dictionary.unit_atoms
    others = _in_our_space(ours.dictionary.at_layers(layers), theirs.dictionary.at_layers(layers))
    by_atoms, cosines = match(lambda rows: atoms[rows] @ others.T, len(atoms), len(others))
    codes = _codes(sample, [ours.dictionary_on(device), theirs.dictionary_on(device)], layers, report)
    correlations = Correlations(*codes)
    by_activations, best = match(correlations, len(atoms), len(others))
    paired = np.where(by_atoms >= 0, correlations.between(by_atoms), 0)
    rows = zip(*(column.tolist() for column in (by_atoms, cosines, paired, by_activations, best)), strict=True)
    pairs = [
        Pairing(factor, None if near < 0 else near, cosine, correlation, None if alike < 0 else alike, likeness)
        for factor, (near, cosine, correlation, alike, likeness) in enumerate(rows)
    ]
    _keep(ours, theirs, pairs)
    return Comparison(
        run=ours.folder.name,
        other=theirs.folder.name,
        factors=len(atoms),
        other_factors=len(others),
        layers=layers,
        tokens=sample.tokens,
        threshold=threshold,
        recurring=float(np.mean(cosines >= threshold)),
        recurring_by_activations=float(np.mean(best >= threshold)),
        recurring_by_both=float(np.mean(np.minimum(cosines, paired) >= threshold)),
        silent=int(np.count_nonzero(codes[0].getnnz(axis=0) == 0)),
        matches=DisplayedList(pairs),
    )
