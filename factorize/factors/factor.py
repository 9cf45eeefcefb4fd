"""Factors as a table: where each matters, how often it fires, and on which words."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import total_ordering
from pathlib import PurePath
from typing import Annotated, Any, Literal, SupportsIndex

import numpy as np

from factorize.corpus.words import word_around
from factorize.display import Displayed
from factorize.errors import FactorizeError, setting, warn
from factorize.factors.descriptions import Description, description_of
from factorize.names import model_name
from factorize.store.factors import FACTORS
from factorize.store.folder import Folder
from factorize.store.reader import Reader
from factorize.store.results import ResultKind, with_all_layers

RETURNED_SHARE = 0.5  # of the activation in the whole window, at which it has come back
MID_REACH = 8  # tokens on each side: with the token itself, about a clause or a short sentence
LEVELS = ("low", "mid-high", "mid", "high")
_TOP_WORDS = 5
_CONSIDERED = 30

# Its one entry, number 0, lists the factors that the latest study of positions has marked.
POSITIONAL_FACTORS = ResultKind("positional", 1, list[int], quotes="nobody")


@dataclass(frozen=True)
class Reach:
    """How much context a factor needs. A top context is cut to 0, 1, 2, 4, ... tokens on each side of its token.

    Its reach is the first of these radii at which the activation has come back, or else that of the whole window.
    """

    reaches: list[int]  # one for each top context, best first
    reach: float  # their median
    level: Literal["low", "mid", "high"]


def _rule(folder: Folder) -> dict[str, Any]:
    return {"returned_share": RETURNED_SHARE, "mid_reach": MID_REACH, "peaks": folder.checksum_of("encode", FACTORS)}


REACH = ResultKind("reach", 1, Reach, "nobody", _rule)


@dataclass(frozen=True)
class BestMatch:
    run: str  # as it was named in the comparison
    factor: int  # its number there
    cosine: float  # between the two atoms
    correlation: float  # between the two factors' activations


def without_folders(match: BestMatch) -> BestMatch:
    """Return a match that names the other run by its last name alone, as is right for sharing."""
    return replace(match, run=PurePath(match.run).name)


MATCHES = ResultKind(
    "matches", 1, BestMatch, "nobody", for_export=lambda match, *runs: with_all_layers(without_folders(match), *runs)
)


def keep_better_matches(reader: Reader, found: dict[int, BestMatch]) -> None:
    """Store each match that is at least as close as the one that its factor has."""
    kept = dict(reader.results(MATCHES).read())
    better = {n: match for n, match in found.items() if n not in kept or match.cosine >= kept[n].cosine}
    reader.results(MATCHES).keep(better, "The factors' best matches are")


@total_ordering
class Factor(Displayed):
    """One factor, as `Run.factor` and `Run.factors` describe it. It can be used wherever a factor's number can.

    >>> factor = run.highlights()[0]
    >>> run.top_contexts(factor), run.atoms[factor]
    """

    _html, _is_row = "factorize.render.notebook:factors_html", True

    factor: Annotated[int, "The factor's number."]
    level: Annotated[str | None, "`low`, `mid-high`, `mid` or `high`. It is None if the factor never fires."]
    peak_layer: Annotated[int | None, "The layer of its highest importance, if it ever fires."]
    importance: Annotated[list[float], "The mean of its K largest activations, for each of the run's layers."]
    density: Annotated[float, "The share of states in which it is present."]
    top_words: Annotated[list[str], "The words of its top contexts at its peak layer, by summed activation."]
    top_pieces: Annotated[list[str], "The piece of each of those words on which it fires."]
    label: Annotated[str | None, "The factor's name, if it has one."]
    reach: Annotated[float | None, "The tokens that it needs on each side, once `Run.levels` has measured that."]
    best_match: Annotated[
        BestMatch | None,
        "Its nearest factor in another run, once `Run.compare` has found one: `run`, `factor`, `cosine`, "
        "`correlation`.",
    ]
    positional: Annotated[bool, "Whether the study of positions has found that it encodes position."]
    _: KW_ONLY
    threshold: Annotated[float, "The activation from which it is present, and means what its name says."] = 0.0
    tier: Annotated[int | None, "With tiers, 0 for the most general factors and higher for more specific ones."] = None
    parents: Annotated[list[int], "The factors of earlier tiers that it fires under, the closest first."] = field(
        default_factory=list
    )
    children: Annotated[list[int], "The factors of later tiers that fire under it, the closest first."] = field(
        default_factory=list
    )
    description: Annotated[Description | None, "What it responds to, with a score, after `Run.describe`."] = None

    def __index__(self) -> int:
        """A factor stands for its number, as in `run.atoms[factor]`."""
        return self.factor

    def __lt__(self, other: SupportsIndex) -> bool:
        """SciPy compares an index with its matrix's size, as in `run.codes(4)[:, factor]`."""
        return self.factor < other.__index__()


@dataclass(frozen=True)
class Activation:
    factor: int
    activation: float
    label: str | None

    def __index__(self) -> int:
        return self.factor


class WordFactor(Factor):
    """A factor with a given word among its top contexts."""

    word_layer: int  # the layer at which the word weighs most
    word_share: float  # the word's share of the top contexts' activation there


def top_words(reader: Reader, factor: int, layer: int) -> tuple[list[str], list[str]]:
    """Return the top words and their pieces. A word is spelled as in its strongest context, and case is ignored."""
    top = reader.top_list(layer)
    weights: dict[int, float] = {}
    firsts: dict[str, int] = {}
    for number, activation in zip(top.words[factor].tolist(), top.activations[factor].tolist(), strict=True):
        if number >= 0:
            first = firsts.setdefault(reader.words[number].casefold(), number)
            weights[first] = weights.get(first, 0) + activation
    best = sorted(weights, key=weights.__getitem__, reverse=True)[:_TOP_WORDS]
    return [reader.words[number] for number in best], [reader.pieces[number] for number in best]


def is_low(reader: Reader, factor: int) -> bool:
    return 2 * reader.peak_layer(factor) <= reader.folder.manifest.model.depth


def _place_in_hierarchy(reader: Reader, factor: int) -> dict[str, Any]:
    if (found := reader.hierarchy) is None:
        return {}
    return {
        "tier": int(found.tiers[factor]),
        "parents": [*found.parents(factor)],
        "children": [*found.children(factor)],
    }


def short_name(reader: Reader, factor: int) -> str:
    """Return a factor's label, or else its top words. It is empty in a run that is not encoded yet."""
    if (label := reader.labels.read().get(factor)) or not reader.folder.is_finished("encode"):
        return label or ""
    words, pieces = top_words(reader, factor, reader.peak_layer(factor))
    shown = (
        word if word == piece else word.replace(piece, f"[{piece}]", 1)
        for word, piece in zip(words, pieces, strict=True)
    )
    return " ".join(word if word.strip() else repr(word) for word in shown)


def name_with_effect(reader: Reader, factor: int) -> str:
    """Return `short_name`, with what the factor makes the model say if that has been measured."""
    found = None if factor in reader.labels.read() else description_of(reader, factor)
    return short_name(reader, factor) + (f" → {' '.join(found.says[:3])}" if found and found.says else "")


def describe_factor(reader: Reader, factor: int) -> Factor:
    importance, present = reader.table.importance[factor].tolist(), int(reader.table.present[factor].sum())
    density = present / (reader.layout.tokens * len(reader.layers))
    label, match = reader.labels.read().get(factor), reader.results(MATCHES).read().get(factor)
    marks = match, factor in reader.results(POSITIONAL_FACTORS).read().get(0, ())
    more = {**_place_in_hierarchy(reader, factor), "description": description_of(reader, factor)}
    more["threshold"] = float(reader.thresholds[factor])
    if not any(importance):
        return Factor(factor, None, None, importance, density, [], [], label, None, *marks, **more)
    peak, measured = reader.peak_layer(factor), reader.results(REACH).read().get(factor)
    level = "low" if is_low(reader, factor) else measured.level if measured else "mid-high"
    reach = measured.reach if measured else None
    words = top_words(reader, factor, peak)
    return Factor(factor, level, peak, importance, density, *words, label, reach, *marks, **more)


def shared_factor(factor: Factor) -> Factor:
    """Return a factor without the folders that the name of another run or of a language model may hold."""
    match, description = factor.best_match, factor.description
    description = description and replace(description, by=model_name(description.by))
    return replace(factor, best_match=match and without_folders(match), description=description)


def word_factors(reader: Reader, word: str) -> list[WordFactor]:
    """Strongest first, by the word's summed activation among the top contexts of one layer."""
    reader.folder.require_part("text")
    first, _ = word_around(word.strip(), 0, 1)
    if word.strip()[:1].isalnum() and first != word.strip():
        warn(f"Top contexts are listed by single words, so {word!r} is looked up by its first part, {first!r}.")
        word = first
    wanted = word.strip().casefold()
    numbers = [number for number in range(len(reader.words)) if reader.words[number].casefold() == wanted]
    return factors_with(reader, [np.isin(reader.top_list(layer).words, numbers) for layer in reader.layers])


def factors_with(reader: Reader, masks: list[np.ndarray]) -> list[WordFactor]:
    """Return the factors that have some top contexts, strongest first. A layer's mask is (factors, contexts)."""
    lists = [reader.top_list(layer) for layer in reader.layers]
    weights = np.stack([(top.activations * mask).sum(axis=1) for top, mask in zip(lists, masks, strict=True)], axis=1)
    found = []
    for factor in np.argsort(-weights.max(axis=1), kind="stable")[: np.count_nonzero(weights.any(axis=1))].tolist():
        layer_index = int(weights[factor].argmax())
        share = float(weights[factor, layer_index] / lists[layer_index].activations[factor].sum())
        found.append(
            WordFactor(**vars(describe_factor(reader, factor)), word_layer=reader.layers[layer_index], word_share=share)
        )
    return found


def _check_tier(reader: Reader, tier: int) -> None:
    if (sizes := reader.folder.settings("train").tiers) is None:
        raise FactorizeError(f"{reader.folder.name} has no tiers. Train another with {setting('preset', 'best')}.")
    if tier >= len(sizes):
        raise FactorizeError(f"There is no tier {tier}: this run has 0 to {len(sizes) - 1}.")


def list_factors(reader: Reader, level: str | None, word: str | None, tier: int | None = None) -> list[Factor]:
    if tier is not None:
        _check_tier(reader, tier)
    factors: Iterable[Factor] = (describe_factor(reader, factor) for factor in range(reader.factors))
    if word is not None:
        factors = word_factors(reader, word)
    return [f for f in factors if level in (None, f.level) and tier in (None, f.tier)]


def highlights(reader: Reader, count: int) -> list[Factor]:
    """Return a strong factor from each of `count` depths. Factors that fire on many whole words are preferred.

    The very strongest tend to be pieces of the corpus's pet words, or positions, which say little at first sight.
    """
    importance = reader.table.importance
    peaks = importance.argmax(axis=1)
    left = np.argsort(-importance.max(axis=1), kind="stable")[: np.count_nonzero(importance.any(axis=1))]
    chosen = []
    for depth in np.linspace(0, len(reader.layers) - 1, count + 2)[1 : len(left) + 1][:count]:
        distance = np.abs(peaks[left] - depth)
        near = [describe_factor(reader, factor) for factor in left[distance == distance.min()][:_CONSIDERED].tolist()]
        chosen.append(max(near, key=lambda factor: _range_of_words(reader, factor)))
        left = left[left != chosen[-1].factor]
    return chosen


def _range_of_words(reader: Reader, factor: Factor) -> tuple[bool, int]:
    """Return whether a factor's top contexts have few words, and how many of its top words are whole and long."""
    listed = reader.top_list(reader.peak_layer(factor.factor)).words[factor.factor]
    pairs = zip(factor.top_words, factor.top_pieces, strict=True)
    whole = {word[:4].casefold() for word, piece in pairs if word == piece and len(word) > 3 and word.isalpha()}
    return 2 * len(np.unique(listed)) <= len(listed), len(whole)


def with_present_names(answer: Any, reader: Reader) -> Any:
    """Give the `factors` of a kept answer their present names, since one may have got a label since."""
    names = {factor: name_with_effect(reader, factor) for factor in {own.factor for own in answer.factors}}
    factors = [replace(own, name=names[own.factor]) for own in answer.factors]
    return replace(answer, factors=factors)
