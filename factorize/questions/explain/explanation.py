"""Token weights for a word in any text, and for a run's top contexts."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from factorize.corpus.windows import Window
from factorize.corpus.words import word_around
from factorize.display import Displayed
from factorize.errors import FactorizeError, warn
from factorize.factors.contexts import Context
from factorize.model.prompts import Seen
from factorize.model.text_coder import Coder, TextCoder
from factorize.progress import Progress, Report
from factorize.questions.explain.methods import Method, weigh
from factorize.session import Session
from factorize.store.reader import Reader
from factorize.store.results import ResultKind, Results

WEIGHTS = ResultKind("weights", 1, list[float], quotes="corpus")  # there is a weight for each token of a window


@dataclass(frozen=True)
class TokenWeight:
    start: int
    end: int
    weight: float


class Explanation(Displayed):
    """How much of one activation is owed to each token, as `Run.explain` finds.

    >>> found = run.explain(7, "The king left the city.", "left")
    >>> max(found.tokens, key=lambda token: token.weight)
    """

    _html = "factorize.questions.explain.views:explanation_html"

    factor: Annotated[int, "The factor's number."]
    label: Annotated[str | None, "The factor's name, if it has one."]
    layer: Annotated[int, "The layer."]
    method: Annotated[str, "How the tokens were weighed."]
    text: Annotated[str, "The text."]
    start: Annotated[int, "Where the token that is explained starts in the text."]
    end: Annotated[int, "Where that token ends."]
    activation: Annotated[float, "The factor's activation on that token."]
    tokens: Annotated[
        list[TokenWeight],
        "The tokens of its window, each with `start`, `end` and `weight`. A positive weight raises the activation.",
    ]
    seen: Annotated[Seen, "The model's whole input: its `pieces`, its `ids`, and any `segments` of a pair."]

    def _rows(self) -> list[Any]:
        return [{"piece": self.text[token.start : token.end], **vars(token)} for token in self.tokens]


class ExplainedContext(Context):
    _html = "factorize.questions.explain.views:contexts_html"

    method: str
    tokens: list[TokenWeight]


def _weights(
    coder: TextCoder, window: Window, token: int, factor: int, layer: int, method: Method
) -> tuple[float, list[float]]:
    from factorize.questions.explain.target import Target

    # Tokens that cannot reach the state are left out, so that they weigh exactly nothing and cost nothing.
    ids = window.ids[: token + 1 if coder.model.causal else None]
    if layer == 0:
        method = Method("occlusion", None)
    activation, weights = weigh(Target(coder, ids, token, factor, layer), method)
    return activation, [*weights.tolist(), *[0.0] * (len(window.tokens) - len(ids))]


def _tokens(table: np.ndarray, offset: int, weights: list[float]) -> list[TokenWeight]:
    spans = (table[:, 1:] + offset).tolist()
    return [TokenWeight(start, end, weight) for (start, end), weight in zip(spans, weights, strict=True)]


def explain_word(
    reader: Reader, coder: TextCoder, factor: int, layer: int, text: str, position: int, method: Method
) -> Explanation:
    window, token = Window.around(*coder.find(text, position))
    activation, weights = _weights(coder, window, token, factor, layer, method)
    if activation == 0:
        fires = [str(at) for at, codes in coder.encode([window], reader.layers).items() if codes[token, factor]]
        hint = f"It does at layer(s) {', '.join(fires)}." if fires else "`inspect` shows the factors that do."
        whole, piece = word_around(window.text, *window.tokens[token, 1:].tolist())
        if whole != piece and whole.startswith(piece):
            hint += f" Only the piece {piece!r} was tried; brackets choose another, as in 'Nish[ap]ur'."
        warn(f"Factor {factor} does not fire on that word at layer {layer}, so there is nothing to explain. {hint}")
    tokens, label = _tokens(window.tokens, window.offset, weights), reader.labels.read().get(factor)
    start, end = tokens[token].start, tokens[token].end
    return Explanation(
        factor, label, layer, method.name, text, start, end, activation, tokens, Seen.of(coder.model, window.ids)
    )


def explain_unit(
    reader: Reader, coder: Coder, factor: int, layer: int, text: str, position: int | None, method: Method
) -> Explanation:
    """Explain the sentence or passage at a `position` of a text, or else the one on which the factor is strongest."""
    from factorize.questions.explain.whole_texts import weigh_words, word_spans

    if not (windows := coder.windows_of(text) if position is None else [coder.find(text, position)[0]]):
        raise FactorizeError("The text is empty. Give one with words in it.")
    window = windows[coder.encode(windows, [layer])[layer][:, factor].toarray().argmax()]
    activation, weights = weigh_words(coder, window.text, factor, layer, method)
    if activation == 0:
        warn(
            f"Factor {factor} does not fire there, so there is nothing to explain. `inspect` shows the factors that do."
        )
    tokens, label = _tokens(word_spans(window.text), window.offset, weights), reader.labels.read().get(factor)
    span = window.offset, window.offset + len(window.text)
    return Explanation(
        factor, label, layer, "occlusion", text, *span, activation, tokens, Seen([window.text], [], None)
    )


def explain_contexts(
    session: Session, contexts: list[Context], method: Method, report: Report
) -> list[ExplainedContext]:
    """Weigh the tokens of some contexts, and store the weights. If all are stored, the model is not loaded."""
    from factorize.questions.explain.whole_texts import weigh_words, word_spans

    reader, explained = session.reader, []
    for done, context in enumerate(contexts):
        settings = {"factor": context.factor, "layer": context.layer, **vars(method)}
        stored = Results(reader.folder, WEIGHTS, settings)
        window, token = reader.token_in_window(context.token)
        table = word_spans(window.text) if window.is_unit else window.tokens
        if len(weights := stored.read().get(context.token, [])) != len(table):
            coder, at = session.any_coder(), (context.factor, context.layer, method)
            report(Progress("explain", done, len(contexts), "contexts"))
            _, weights = (
                _weights(coder, window, token, *at)
                if isinstance(coder, TextCoder)
                else weigh_words(coder, window.text, *at)
            )
            stored.keep({context.token: weights}, "The weights are")
            report(Progress("explain", done + 1, len(contexts), "contexts"))
        name = "occlusion" if window.is_unit else method.name
        explained.append(ExplainedContext(**vars(context), method=name, tokens=_tokens(table, 0, weights)))
    return explained
