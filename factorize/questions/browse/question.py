"""The requests that look a run up. They load no model and no heavy library, but for `top` with `explain`."""

from typing import Any

from factorize.arguments import check_number
from factorize.errors import warn, wrong_value
from factorize.factors.contexts import Context, top_contexts
from factorize.factors.factor import LEVELS, Factor, list_factors
from factorize.factors.family import Family, find_family
from factorize.factors.info import RunInfo, describe_run
from factorize.progress import Report
from factorize.questions import fields
from factorize.questions.browse.atom_map import MAP
from factorize.questions.browse.distribution import contexts_between
from factorize.questions.explain.explanation import explain_contexts
from factorize.questions.explain.question import choose_method, method_field
from factorize.questions.question import Question
from factorize.session import Session


class InfoRequest(fields.Request):
    """Show a run's model, corpus, quality and stages."""


def _info(session: Session, *_: Any) -> RunInfo:
    return describe_run(session.folder)


class FactorsRequest(fields.Request):
    """List factors with their importance by layer and their top words."""

    level: str | None = fields.choice(None, LEVELS, "List only the factors of this level.")
    word: str | None = fields.word(None, "List only the factors that have this word among their top contexts.")
    tier: int | None = fields.whole(None, "List only the factors of this tier; 0 is the most general.", least=0)
    n: int | None = fields.n(None, "How many factors to list. By default 40 on a terminal, and otherwise all.")


def _factors(session: Session, request: FactorsRequest, _: Report) -> list[Factor]:
    return list_factors(session.reader, request.level, request.word, request.tier)[: request.n]


class ShowRequest(fields.Request):
    """Show a factor with its top contexts, the general factors that it fires under, and the specific ones under it."""

    factor: int = fields.factor()
    n: int = fields.n(8, "How many contexts, parents and children to show.")


def _show(session: Session, request: ShowRequest, _: Report) -> Family:
    return find_family(session.reader, request.factor)


def _check_band(band: Any, name: str, _: Session) -> tuple[float, ...]:
    shares = tuple(check_number(share, name) for share in band) if isinstance(band, tuple | list) else ()
    if len(shares) != 2 or not 0 <= shares[0] < shares[1] <= 1:
        raise wrong_value(name, "two shares of the largest activation, from 0 to 1, such as 0.25 and 0.5", band)
    return shares


class TopRequest(fields.Request):
    """Show the contexts that fire a factor most, at its peak layer or at several side by side."""

    factor: int = fields.factor()
    layer: list[int] | None = fields.layers("The layers. By default, the one at which the factor is most important.")
    n: int = fields.n(10, "How many contexts to give for each layer.")
    between: tuple[float, float] | None = fields.declare(
        None,
        "Two shares of the factor's largest activation at the layer, such as 0.25 and 0.5. The contexts are then a "
        "random sample of those in that band, since the top ones alone flatter a factor.",
        _check_band,
        tuple[float, float],
        metavar="LOW HIGH",
    )
    seed: int = fields.seed("The seed of the sample that `between` draws.", needs="between")
    explain: bool = fields.switch(False, "Weigh every token of each context. This needs the model the first time.")
    method: str = method_field(needs="explain")


def _top(session: Session, request: TopRequest, report: Report) -> list[Context]:
    reader, factor, band = session.reader, request.factor, request.between
    layers = request.layer or [reader.peak_layer(factor)]
    if band is None:
        contexts = top_contexts(reader, [(factor, layer) for layer in layers], session.contexts(request.n))
    else:
        contexts = [
            c for layer in layers for c in contexts_between(reader, factor, layer, band, request.n, request.seed)
        ]
    has_top_list = any(reader.top_list(layer).tokens[factor, 0] >= 0 for layer in layers)
    if not has_top_list and any(reader.table.importance[factor, reader.layers.index(layer)] for layer in layers):
        lacking = f"the contexts of factor {factor}" if session.folder.has("text") else "its text"
        warn(f"{session.folder.name} was exported without {lacking}.")
    if request.explain:
        return [*explain_contexts(session, contexts, choose_method(request.method), report)]
    return contexts


# The service has routes of its own for these, such as `factors/{id}/contexts`.
INFO = Question("info", InfoRequest, _info, route=None, uses_model=False)
FACTORS = Question("factors", FactorsRequest, _factors, route=None, uses_model=False, stores=(MAP,))
SHOW = Question("show", ShowRequest, _show, route=None, uses_model=False)
TOP = Question("top", TopRequest, _top, route=None)
