"""What the served explorer's pages need of a run, beyond the public questions."""

from factorize.arguments import check_count, check_texts
from factorize.errors import FactorizeError
from factorize.factors.contexts import contexts_at
from factorize.factors.factor import describe_factor
from factorize.progress import silent
from factorize.questions.explain.explanation import TokenWeight, explain_contexts
from factorize.questions.explain.question import choose_method
from factorize.questions.search.matches import Match, near_code
from factorize.questions.study.attention.links import Links, links_of
from factorize.session import Session

_WARMED_SHARDS = 64
_NEAREST = 8


def warm_up(session: Session) -> bool:
    """Check and read the files that the first pages need. Return whether no look-up will have to check a file."""
    reader, folder = session.reader, session.folder
    describe_factor(reader, 0)
    for layer in reader.layers:
        reader.top_list(layer)
    for shard in range(min(reader.layout.shards, _WARMED_SHARDS)):
        if folder.has("text"):
            reader.text_shard(shard)
        if folder.has("codes"):
            reader.activations.outliers(reader.layers[0], shard)
    return reader.layout.shards <= _WARMED_SHARDS


def weights(session: Session, factor: int, layer: int, token: int) -> list[TokenWeight]:
    """Weigh the context of any token of the corpus. The weights are stored, as those of top contexts are."""
    token = check_count(token, "token", 0, session.reader.layout.tokens - 1)
    contexts = contexts_at(session.reader, [(token, *session.at(factor, layer), 0)])
    return explain_contexts(session, contexts, choose_method(), silent)[0].tokens


def abilities(session: Session) -> dict[str, bool]:
    """Say whether the model can be steered, and whether it takes chats."""
    from factorize.model.head import has_head

    return {"steer": has_head(model := session.coder().model), "chat": model.tokenizer.template.exists}


def nearest(session: Session, text: str, token: int, layer: int) -> list[Match]:
    """Return the contexts nearest a token of a text. The token is given by number, as tokens may share a character."""
    session.folder.require("index")
    layer, rest, coder = session.layer(layer), check_count(token, "token", 0), session.coder()
    for _, window in coder.cutter.texts(check_texts(text)):
        if rest < len(window.tokens):
            return near_code(session.reader, coder.code_of(window, rest, layer), layer, _NEAREST)
        rest -= len(window.tokens)
    raise FactorizeError(f"The text has no token {token}.")


def attention(session: Session, text: str, layer: int) -> Links:
    """Return a text's attention in all heads of a layer."""
    heads = (coder := session.coder()).attention
    first = heads.number(layer, 1)
    return links_of(heads, check_texts(text)[0], range(first, first + heads.per_block), coder.cutter)
