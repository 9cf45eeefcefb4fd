"""What the page "Try a text" asks about a text or a chat.

Every function cuts it into the same windows, so a token's number means the same token in all of them.
"""

from dataclasses import replace
from typing import Any

from factorize.arguments import check_count, check_text
from factorize.corpus.framed import frame
from factorize.corpus.windows import Window
from factorize.errors import FactorizeError, collecting_warnings
from factorize.model.prompts import Prompt
from factorize.questions.asking import ask
from factorize.questions.inspect.question import inspect_windows
from factorize.questions.search.question import Match, near_code
from factorize.questions.steer.question import STEER
from factorize.questions.study.attention.inputs import MOST_TOKENS, links_of
from factorize.session import Session

Turns = list[dict[str, str]]  # a chat's messages. If there are any, they take the place of the text.

_NEAREST, _PREDICTIONS, _MOST_STATES = 8, 6, 10_000
_GENERATED, _REPLY_TOKENS, _TEMPERATURE = 40, 80, 0.7


def _windows(session: Session, text: str, chat: Turns) -> list[Window]:
    if not chat:
        return session.any_coder().for_typed_text().windows_of(check_text(text, "text"))
    cutter = replace(session.coder().for_typed_text().cutter, roles=None)  # The page shows the tokens of all roles.
    return [window for _, window in cutter.texts([chat])]


def _window_of(session: Session, text: str, chat: Turns, token: int) -> tuple[Window, int]:
    """Return the window that holds a token, and the token's number in it."""
    rest = check_count(token, "token", 0)
    with collecting_warnings():  # `tokens` has given them.
        windows = _windows(session, text, chat)
    for window in windows:
        if rest < len(window.tokens):
            return window, rest
        rest -= len(window.tokens)
    raise FactorizeError(f"The text has no token {token}.")


def abilities(session: Session) -> dict[str, Any]:
    """Say what the model predicts, if anything; how it spells its mask; and whether it takes chats."""
    from factorize.model.head import has_head
    from factorize.model.predictor import Predictor

    if session.folder.unit != "token":
        return {"predicts": None, "mask": None, "chat": False}
    model = session.coder().model
    kind = Predictor(model).kind if model.classifier is not None or has_head(model) else None
    return {"predicts": kind, "mask": model.tokenizer.mask_text, "chat": model.tokenizer.template.exists}


def tokens(session: Session, text: str, chat: Turns) -> dict[str, Any]:
    """Return the first tokens, each with its role and its code at every layer; and how many there are in all."""
    windows, layers = _windows(session, text, chat), session.reader.layers
    coder, roles = session.any_coder().for_typed_text(), [role for window in windows for role in window.roles()]
    found = inspect_windows(coder, [(0, window) for window in windows], layers, {})
    rows = range(min(len(roles), _MOST_STATES // len(layers)))
    has_special = session.folder.unit == "token" and session.coder().model.tokenizer.special_in(text)
    return {
        "tokens": [{"role": roles[row], "layers": found[row * len(layers) : (row + 1) * len(layers)]} for row in rows],
        "total": len(roles),
        "has_special": bool(has_special),
    }


def nearest(session: Session, text: str, chat: Turns, token: int, layer: int) -> list[Match]:
    """Return the corpus's contexts that are nearest to a token."""
    session.folder.require("index")
    layer, coder = session.layer(layer), session.any_coder().for_typed_text()
    return near_code(session.reader, coder.code_of(*_window_of(session, text, chat, token), layer), layer, _NEAREST)


def attention(session: Session, text: str, chat: Turns, token: int, layer: int) -> dict[str, Any]:
    """Return the attention of a layer's heads in the window of a token.

    `places` has the position of each of that window's tokens, of which the first has the number `first`.
    """
    heads, tokenizer = session.coder().attention, session.coder().model.tokenizer
    window, number = _window_of(session, text, chat, token)
    framed = frame(window.tokens, tokenizer.prefix, tokenizer.suffix) if window.framed is None else window.framed
    if (count := len(framed.ids)) > (most := min(MOST_TOKENS, heads.longest)):
        raise FactorizeError(f"Attention is drawn for up to {most} tokens, and the model reads {count:,} here.")
    first = heads.number(layer, 1)
    links = links_of(heads, window.text, framed, range(first, first + heads.per_block))
    return {**vars(links), "first": token - number, "places": framed.kept.tolist()}


def steer(
    session: Session, text: str, chat: Turns, factor: int, layer: int, change: dict[str, float], seed: int | None
) -> Any:
    """Steer a prediction. With a `seed`, also generate. `change` has a `scale` and an `add`, or `erase`."""
    given: dict[str, Any] = {name: change[name] for name in ("scale", "add") if name in change}
    given |= {"erase": True} if change.get("erase") else {}
    given |= {"position": int(change["position"])} if "position" in change else {}
    given |= {} if seed is None else {"generate": _GENERATED, "seed": seed}
    return ask(STEER, session, {"text": chat or text, "factor": factor, "layer": layer, "n": _PREDICTIONS, **given})


def reply(session: Session, chat: Turns, seed: int) -> dict[str, str]:
    """Return the start of the unchanged model's reply to a chat."""
    from factorize.model.generating import Sampling
    from factorize.questions.steer.writing import Order, Writer

    coder = session.coder_with_head(None).for_typed_text()
    writer = Writer(coder, Sampling(_REPLY_TOKENS, _TEMPERATURE, check_count(seed, "seed", 0)))
    prompt = writer.ids_of(Prompt.of(coder.cutter, chat))
    return {"text": writer.text_of(prompt, *writer.continuations([Order(prompt, 0)], {}))}
