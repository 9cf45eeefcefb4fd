"""`neighbors`: the atoms near a factor in direction, the factors that fire with it, and the words that it promotes."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from factorize.display import Displayed
from factorize.errors import FactorizeError, setting, warn
from factorize.factors.factor import Factor, describe_factor
from factorize.progress import Report
from factorize.questions import fields
from factorize.questions.question import Question
from factorize.session import Session
from factorize.store.codes import keeps_all_codes, shard_codes, shard_outliers
from factorize.store.reader import Reader

if TYPE_CHECKING:
    from factorize.model.transformer import Transformer


class NearFactor(Factor):
    cosine: float  # between the two atoms


class CompanionFactor(Factor):
    correlation: float  # between the two factors' activations, over tokens
    share: float  # of the tokens on which the given factor fires, those on which this one does


@dataclass(frozen=True)
class Promoted:
    piece: str
    token_id: int
    logit: float  # its rise, beyond the mean rise of all


class Neighbors(Displayed):
    """What lies near a factor, as `Run.neighbors` finds.

    >>> [other.factor for other in run.neighbors(7).together]
    """

    factor: Annotated[int, "The factor's number."]
    label: Annotated[str | None, "The factor's name, if it has one."]
    layer: Annotated[int, "The layer at which `together` is counted."]
    tokens: Annotated[int, "The number of tokens over which it is counted."]
    direction: Annotated[list[NearFactor], "The factors with the nearest atoms, each with its `cosine`."]
    together: Annotated[
        list[CompanionFactor],
        "The factors that fire with it, each with its `correlation`, and the `share` of this factor's tokens that it "
        "fires on.",
    ]
    vocabulary: Annotated[
        list[Promoted] | None,
        "The tokens that it promotes, each with `piece`, `token_id` and `logit`. None if the model cannot give them, "
        "or was not asked.",
    ]

    def _rows(self) -> list[Any]:
        return [{"kind": kind, **asdict(own)} for kind in ("direction", "together") for own in getattr(self, kind)]


def _best(scores: np.ndarray, but: int, count: int) -> list[int]:
    order = np.argsort(-scores, kind="stable")
    return order[(order != but) & (scores[order] > 0)][:count].tolist()


def _near(reader: Reader, factor: int, count: int) -> list[NearFactor]:
    cosines = np.minimum(reader.dictionary.unit_atoms @ reader.dictionary.unit_atoms[factor], 1)
    return [
        NearFactor(**vars(describe_factor(reader, other)), cosine=float(cosines[other]))
        for other in _best(cosines, factor, count)
    ]


def _together(reader: Reader, factor: int, layer: int, count: int) -> tuple[list[CompanionFactor], int]:
    """Return the factors that fire with a factor, and the tokens counted: evenly spread shards, without outliers."""
    folder, layout, keeps_all = reader.folder, reader.layout, keeps_all_codes(reader.folder)
    if not folder.has("codes"):
        warn(f"{folder.name} was exported without its codes, so the factors that fire together are left out.")
        return [], 0
    if not keeps_all:
        cause = f"{folder.name} was made with {setting('codes', 'top')}"
        warn(f"{cause}, so factors are correlated over top contexts' windows alone.")
    tokens, (sums, squares, products, both) = 0, np.zeros((4, reader.factors))
    for shard in layout.spread_shards():
        codes, counted = shard_codes(folder, layout, shard, layer), ~shard_outliers(folder, layout, shard, layer)
        codes = codes[counted & (keeps_all | (codes.getnnz(axis=1) > 0))].astype(np.float64)
        own = codes[:, [factor]].toarray()[:, 0]
        tokens += len(own)
        sums += np.bincount(codes.indices, codes.data, reader.factors)
        squares += np.bincount(codes.indices, codes.data**2, reader.factors)
        products += own @ codes
        both += codes[own > 0].getnnz(axis=0)
    deviations = np.sqrt(np.maximum(tokens * squares - sums**2, 0))
    correlations = (tokens * products - sums * sums[factor]) / np.maximum(deviations * deviations[factor], 1e-30)
    correlations, shares = np.minimum(correlations, 1).tolist(), (both / (both[factor] or 1)).tolist()
    best = (describe_factor(reader, other) for other in _best(np.array(correlations), factor, count))
    return [CompanionFactor(**vars(f), correlation=correlations[f], share=shares[f]) for f in best], tokens


def _promoted(reader: Reader, model: "Transformer", factor: int, count: int) -> list[Promoted]:
    """Return the tokens whose logits rise most if the atom, at its peak strength, is added to the last mean state."""
    from factorize.model.head import Head

    dictionary, strength = reader.dictionary, max(float(reader.table.importance[factor].max()), 1.0)
    mean, step = dictionary.mean[-1], strength * dictionary.direction(factor, dictionary.layers[-1])
    if model.backbone.site:  # The run has no mean of the residual stream, so some tokens' own states give one.
        mean = np.median(
            model.states([*model.trials.inputs(model.trials.length)["input_ids"].numpy()], [model.backbone.end])[0],
            axis=0,
        )
    plain, raised = Head(model).logits_of(np.stack([mean, mean + step]))
    ids = model.tokenizer.ordinary()
    ids = ids[ids < len(plain)]
    rises = (raised - plain)[ids]
    best = np.argsort(-rises, kind="stable")[:count]
    return [Promoted(model.tokenizer.piece(ids[at]), int(ids[at]), float(rises[at] - rises.mean())) for at in best]


class NeighborsRequest(fields.Request):
    """List the factors near a factor in direction, those that fire with it, and the words that it promotes."""

    factor: int = fields.factor()
    layer: int | None = fields.layer()
    n: int = fields.n(10, "How many to give of each kind.")
    vocabulary: bool = fields.switch(True, "Find the words that the factor promotes. Only they need the model.")


def find_neighbors(session: Session, request: NeighborsRequest, _: Report) -> Neighbors:
    reader, count, (factor, layer) = session.reader, request.n, session.at(request.factor, request.layer)
    (together, tokens), vocabulary = _together(reader, factor, layer, count), None
    if request.vocabulary and session.folder.unit == "token":  # A model predicts from the states of tokens alone.
        try:
            vocabulary = _promoted(reader, session.coder().model, factor, count)
        except FactorizeError as error:
            warn(f"The words that the factor promotes are left out. {error}")
    label = reader.labels.read().get(factor)
    return Neighbors(factor, label, layer, tokens, _near(reader, factor, count), together, vocabulary)


NEIGHBORS = Question("neighbors", NeighborsRequest, find_neighbors, route=None)  # its route is `factors/{id}/neighbors`
