"""Which heads and feed-forward blocks write a factor. Gradients on half of its top contexts choose the leaders, and
ablation on the other half confirms them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from factorize.corpus.framed import frame
from factorize.errors import FactorizeError
from factorize.factors.contexts import top_contexts
from factorize.model.text_coder import TextCoder
from factorize.questions.study.attention.inputs import framed_pieces
from factorize.store.factors import FACTORS
from factorize.store.folder import Folder
from factorize.store.reader import Reader
from factorize.store.results import ResultKind, Results

if TYPE_CHECKING:
    from factorize.model.gates import Gates, Spot
    from factorize.questions.explain.target import FactorActivation

LEADERS = 3
_CONTEXTS, _DRAWS, _READS = 16, 2, 5
_LEAST_READ = 0.02
_RADIUS, _KEPT_SHARE = 16, 0.75  # a context is cut to so many tokens each way, if that keeps so much of the activation


@dataclass(frozen=True)
class Read:
    piece: str
    share: float  # of all that raises the factor through this head


@dataclass(frozen=True)
class Writer:
    """A head or a block that writes a factor. Both figures are the share of the activation that is lost without it."""

    layer: int
    estimate: float  # by the gradient
    ablation: float


@dataclass(frozen=True)
class WritingHead(Writer):
    head: int
    reads: list[Read]
    offset: int | None  # from the token, where most of what it writes is read at one distance


@dataclass(frozen=True)
class Writers:
    factor: int
    layer: int
    contexts: int
    heads: list[WritingHead]
    feed_forward: list[Writer]
    leading: float  # the share of the activation that is lost without all of `heads`
    random: float  # and without as many others


WRITERS = ResultKind("writers", 1, Writers, "corpus", lambda folder: {"top": folder.checksum_of("encode", FACTORS)})


def stored_writers(folder: Folder, layer: int) -> Results[Writers]:
    return Results(folder, WRITERS, {"layer": layer})


@dataclass(frozen=True)
class _Context:
    spot: "Spot"
    pieces: list[str]  # of each position, special ones included
    position: int


def _contexts(reader: Reader, coder: TextCoder, activation_of: "FactorActivation", gates: "Gates") -> list[_Context]:
    from factorize.model.gates import Spot

    found, tokenizer = (
        top_contexts(reader, [(activation_of.factor, activation_of.layer)], _CONTEXTS),
        coder.model.tokenizer,
    )

    def cut(radius: int) -> list[_Context]:
        contexts = []
        for context in found:
            window, token = reader.token_in_window(context.token)
            whole = window.framed or frame(window.tokens, tokenizer.prefix, tokenizer.suffix)
            part, token = whole[max(0, token - radius) : token + radius + 1], min(token, radius)
            pieces = framed_pieces(tokenizer, context.text, part)
            contexts.append(_Context(Spot(part, token), pieces, int(part.kept[token])))
        return contexts

    short, whole = cut(_RADIUS), cut(coder.cutter.window)
    kept = activation_of(gates.states([context.spot for context in short], np.ones((len(short), gates.count))))
    enough = kept >= _KEPT_SHARE * np.array([context.activation for context in found])
    return [(short if is_enough else whole)[at] for at, is_enough in enumerate(enough)]


def _reading(contexts: list[_Context], links: list[np.ndarray]) -> tuple[list[Read], int | None]:
    """Return the tokens that a head reads, and any usual offset. `links` has what each position of a context adds."""
    pieces, offsets = Counter[str](), Counter[int]()
    for context, added in zip(contexts, links, strict=True):
        for position in np.flatnonzero(added > 0).tolist():
            pieces[context.pieces[position]] += added[position].item()
            # Where a special token stands depends only on how the context is cut.
            is_ordinary = 0 <= position - context.position + context.spot.token < len(context.spot.ids)
            offsets[position - context.position] += added[position].item() * is_ordinary
    total = pieces.total()
    reads = [
        Read(piece, amount / total) for piece, amount in pieces.most_common(_READS) if amount >= _LEAST_READ * total
    ]
    return reads, next((offset for offset, amount in offsets.items() if 2 * amount > total), None)


def _falls(
    activation_of: "FactorActivation", gates: "Gates", spots: list["Spot"], closed: list[np.ndarray]
) -> list[float]:
    """Return the share of the activation that each trial loses. A trial lists the gates (spots, any) that it closes."""
    opened = np.ones((1 + len(closed), len(spots), gates.count))
    for trial, numbers in zip(opened[1:], closed, strict=True):
        np.put_along_axis(trial, np.broadcast_to(numbers, (len(spots), numbers.shape[-1])), 0, axis=1)
    left = activation_of(gates.states(spots * len(opened), opened.reshape(-1, gates.count)))
    whole, *others = left.reshape(len(opened), -1).sum(axis=1).tolist()
    return [1 - other / whole if whole else 0.0 for other in others]


def _trace(reader: Reader, coder: TextCoder, factor: int, layer: int) -> Writers:
    from factorize.model.gates import Gates
    from factorize.questions.explain.target import FactorActivation

    activation_of, gates = FactorActivation(coder.dictionary, factor, layer), Gates(coder.attention, layer)
    contexts = _contexts(reader, coder, activation_of, gates)
    choosing, confirming = contexts[::2], [context.spot for context in contexts[1::2] or contexts]
    activations: list[np.ndarray] = []

    def gradients(states: np.ndarray) -> np.ndarray:
        found, slopes = activation_of.with_gradients(states)
        activations.append(found)
        return slopes

    slopes = sorted(gates.slopes([context.spot for context in choosing], gradients), key=lambda found: found[0])
    summed = np.sum([np.concatenate([links.sum(axis=1), feeds]) for _, links, feeds in slopes], axis=0)
    estimates = summed / (np.concatenate(activations).sum() or 1)
    order = np.argsort(-estimates, kind="stable")
    heads, others = np.split(order[order < gates.heads], [max(1, min(LEADERS, gates.heads // 2))])
    leaders = np.concatenate([heads, order[order >= gates.heads][:LEADERS]])
    random = np.random.default_rng([factor, layer])
    drawn = random.permuted(np.tile(np.sort(others), (_DRAWS, len(confirming), 1)), axis=2)[..., : len(heads)]
    falls = _falls(activation_of, gates, confirming, [*leaders[:, None], heads, *drawn])
    figures = {gate: (float(estimates[gate]), fall) for gate, fall in zip(leaders.tolist(), falls, strict=False)}
    writing = []
    for head in heads.tolist():
        block, number = coder.attention.name(head)
        reading = _reading(choosing, [links[head] for _, links, _ in slopes])
        writing.append(WritingHead(block, *figures[head], number, *reading))
    blocks = [Writer(gate - gates.heads + 1, *both) for gate, both in figures.items() if gate >= gates.heads]
    return Writers(factor, layer, len(contexts), writing, blocks, falls[len(leaders)], float(np.mean(falls[-_DRAWS:])))


def why_untraceable(reader: Reader, factor: int, layer: int) -> str | None:
    if layer == 0:
        return f"No block comes before layer 0, so factor {factor} is the embedding's there. Choose a later layer."
    if not reader.table.importance[factor, reader.layers.index(layer)]:
        return f"Factor {factor} does not fire at layer {layer}, so nothing writes it there."
    if reader.top_list(layer).tokens[factor, 0] < 0:
        return f"{reader.folder.name} was exported without the contexts of factor {factor}, on which it is traced."
    return None


def find_writers(reader: Reader, load_coder: Callable[[], TextCoder], factor: int, layer: int) -> Writers:
    """Return a factor's writers at a layer. They are stored, and the model is loaded only if they are not yet."""
    if reason := why_untraceable(reader, factor, layer):
        raise FactorizeError(reason)
    stored = stored_writers(reader.folder, layer)
    if (found := stored.read().get(factor)) is None:
        found = _trace(reader, load_coder(), factor, layer)
        stored.keep({factor: found}, "The factor's writers are")
    return found
