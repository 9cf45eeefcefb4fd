"""`inspect`: any text as sums of factors, by token and layer; and what tells the uses of a word apart."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise, starmap
from typing import Annotated

import numpy as np

from factorize.corpus.framed import kept_ids
from factorize.corpus.windows import Window
from factorize.corpus.words import find_word
from factorize.display import Displayed
from factorize.errors import FactorizeError, option
from factorize.factors.factor import Activation
from factorize.model.text_coder import Coder, TextCoder
from factorize.progress import Report
from factorize.questions import fields
from factorize.questions.question import Question, Route
from factorize.session import Session

MOST_STATES = 100_000  # each takes some 10 kB as Python objects


class InspectedToken(Displayed):
    """One token at one layer as a sum of factors. `Run.inspect` returns a list of these.

    A word that was looked up in several texts also has `similarity` and `distinctive`, which compare its uses.

    >>> [(token.piece, token.unexplained) for token in run.inspect("The king left.", layer=2)]
    """

    row: Annotated[int, "The number of its text, from 0."]
    piece: Annotated[str, "The token."]
    start: Annotated[int, "Where the token starts in that text."]
    end: Annotated[int, "Where the token ends in that text."]
    layer: Annotated[int, "The layer."]
    factors: Annotated[
        list[Activation], "All that fire, strongest first, each with `factor`, `activation` and `label`."
    ]
    unexplained: Annotated[float, "The share of the normalised state's squared length that their sum leaves."]
    unexplained_refit: Annotated[float, "The same share when the activations are refitted."]
    outlier: Annotated[bool, "Whether the state is far longer than the layer's usual ones."]
    word_part: Annotated[
        float | None, "The length of what the token alone accounts for beyond the factors. A sentence has none."
    ]
    unexplained_word: Annotated[float | None, "The share that is left by the factors and the word part."]


@dataclass(frozen=True)
class Difference(Activation):
    other: float  # its largest activation on the word in the other texts


class ComparedToken(InspectedToken):
    """A word that was looked up in several texts."""

    similarity: float  # the cosine between its code and the nearest of the others'
    distinctive: list[Difference]  # the factors that are stronger here than in any other text, by their lead


def _shares(residual: np.ndarray, states: np.ndarray) -> list[float]:
    return (np.square(residual).sum(axis=1) / np.maximum(np.square(states).sum(axis=1), 1e-30)).tolist()


def _spans(row: int, window: Window) -> list[tuple[int, str, int, int]]:
    """Return, for each token of a window, the fields of `InspectedToken` that come before its layer."""
    spans = (window.tokens[:, 1:] + window.offset).tolist()
    return [(row, piece, start, end) for piece, (start, end) in zip(window.pieces(), spans, strict=True)]


def _decompose(
    coder: Coder, ids: np.ndarray, states: np.ndarray, layer: int, labels: Mapping[int, str]
) -> Iterator[tuple]:
    """Yield, for each token id and its normalised state, the fields of `InspectedToken` from its layer on."""
    rebuilt, outliers = coder.dictionary.reconstruct(states, layer), coder.dictionary.outliers(states, layer).tolist()
    left, left_refit = (_shares(states - estimate, states) for estimate in (rebuilt.plain, rebuilt.refitted))
    words: list[tuple] = [(None, None)] * len(states)
    if isinstance(coder, TextCoder):
        parts = coder.word_parts.of(ids, states, rebuilt.codes, layer)
        words = [
            *zip(np.linalg.norm(parts, axis=1).tolist(), _shares(states - rebuilt.plain - parts, states), strict=True)
        ]
    for row, entries in enumerate(starmap(slice, pairwise(rebuilt.codes.indptr))):
        fired = zip(rebuilt.codes.data[entries].tolist(), rebuilt.codes.indices[entries].tolist(), strict=True)
        factors = [Activation(factor, size, labels.get(factor)) for size, factor in sorted(fired, reverse=True)]
        yield layer, factors, left[row], left_refit[row], outliers[row], *words[row]


def inspect_windows(
    coder: Coder, cut: list[tuple[int, Window]], layers: list[int], labels: Mapping[int, str]
) -> list[InspectedToken]:
    """Inspect every token of some windows, each of which comes with its text's number."""
    spans = [span for row, window in cut for span in _spans(row, window)]
    if not spans:
        raise FactorizeError("The text has no tokens. Give one with words in it.")
    if len(spans) * len(layers) > MOST_STATES:
        raise FactorizeError(
            f"{len(spans):,} tokens at {len(layers)} layer(s) are more than the {MOST_STATES:,} states that `inspect` "
            f"takes. Give {option('layer')} or {option('word')}; or use `run.encode`, which has no limit."
        )
    found: dict[int, list[tuple]] = {layer: [] for layer in layers}
    ids = np.concatenate([kept_ids(window.ids) for _, window in cut])
    for layer, states in coder.normalized_states([window for _, window in cut], layers):
        found[layer] += [*_decompose(coder, ids[len(found[layer]) :][: len(states)], states, layer, labels)]
    return [InspectedToken(*span, *found[layer][token]) for token, span in enumerate(spans) for layer in layers]


def inspect_word(
    coder: Coder, texts: list[str], positions: list[int], layers: list[int], labels: Mapping[int, str]
) -> list[InspectedToken]:
    """Inspect the token at one position of each text. With several texts, each is compared with the others."""
    uses = []
    for row, (text, position) in enumerate(zip(texts, positions, strict=True)):
        window, token = coder.find(text, position)
        by_layer = coder.normalized_states([window], layers)
        ids = kept_ids(window.ids)[[token]]
        parts = (next(_decompose(coder, ids, states[[token]], layer, labels)) for layer, states in by_layer)
        uses.append([InspectedToken(*_spans(row, window)[token], *part) for part in parts])
    if len(uses) == 1:
        return uses[0]
    compared = [_compare(tokens, len(coder.dictionary.atoms)) for tokens in zip(*uses, strict=True)]
    return [layer[row] for row in range(len(uses)) for layer in compared]


def _compare(tokens: tuple[InspectedToken, ...], factors: int) -> list[ComparedToken]:
    codes = np.zeros((len(tokens), factors))
    for code, token in zip(codes, tokens, strict=True):
        code[[entry.factor for entry in token.factors]] = [entry.activation for entry in token.factors]
    units = codes / np.maximum(np.linalg.norm(codes, axis=1, keepdims=True), 1e-30)
    compared = []
    for row, token in enumerate(tokens):
        others = np.delete(codes, row, axis=0).max(axis=0)
        stronger = [Difference(**vars(a), other=float(others[a.factor])) for a in token.factors]
        stronger = sorted((d for d in stronger if d.activation > d.other), key=lambda d: d.other - d.activation)
        similarity = min(float(np.delete(units @ units[row], row).max()), 1.0)
        compared.append(ComparedToken(**vars(token), similarity=similarity, distinctive=stronger))
    return compared


class InspectRequest(fields.AtWord):
    """Show any text as sums of factors, token by token and layer by layer."""

    texts: list[str] | None = fields.texts(
        None, "The text, or several. The uses of `word` in several texts are compared.", is_argument=True
    )
    text: str | None = fields.text(None, "One text, in place of `texts`.", flag=None)
    layer: list[int] | None = fields.layers()
    n: int | None = fields.n(None, "How many factors to show for a token. JSON has all.", is_served=False)
    start_token: bool = fields.start_token()


def _answer(session: Session, request: InspectRequest, _: Report) -> list[InspectedToken]:
    if request.texts is not None and request.text is not None:
        raise FactorizeError("Give either `text` or `texts`, not both.")
    if not (texts := request.texts if request.text is None else [request.text]):
        raise FactorizeError("Give at least one text.")
    layers, labels, word = session.layers(request.layer), session.reader.labels.read(), request.word
    positions = [] if word is None else [find_word(text, word, request.occurrence) for text in texts]
    coder = session.any_coder().for_typed_text(request.start_token)
    if positions:
        return inspect_word(coder, texts, positions, layers, labels)
    cut = [(row, window) for row, text in enumerate(texts) for window in coder.windows_of(text)]
    return inspect_windows(coder, cut, layers, labels)


INSPECT = Question("inspect", InspectRequest, _answer, Route(page_size=2000))
