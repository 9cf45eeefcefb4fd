"""Checking a new run's passages for text that its settings would read differently than the user probably means."""

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from factorize.config import Settings
from factorize.corpus.chats import TEMPLATE_ROLE
from factorize.corpus.passages import Passage
from factorize.errors import FactorizeError, setting, warn

if TYPE_CHECKING:
    from factorize.model.tokenizer import Tokenizer


_PRINTED_CHAT = re.compile(r"""\s*\[\s*{\s*["'](?:role|content|from|value)["']\s*:""")


def _check_roles(asked: list[str], found: set[str]) -> None:
    if absent := [role for role in asked if role not in found]:
        roles = ", ".join(sorted(found))
        message = f"{setting('roles')} names {absent[0]!r}, and no message has that role. The roles are: {roles}."
        if len(absent) == len(asked):
            raise FactorizeError(message)
        warn(message)


def screen(passages: Iterable[Passage], settings: Settings, tokenizer: "Tokenizer") -> Iterator[Passage]:
    roles, is_hinted = {TEMPLATE_ROLE}, settings.special_tokens == "model"
    has_seen_printed_chat = False
    for passage in passages:
        if passage.chat:
            if settings.special_tokens != "model":
                raise FactorizeError(f"{passage.place} is a chat, which needs {setting('special_tokens', 'model')}.")
            roles.update(passage.chat.roles)
            yield passage
            continue
        if not has_seen_printed_chat and _PRINTED_CHAT.match(passage.text):
            has_seen_printed_chat = True
            warn(
                f"{passage.place} looks like a chat that was saved as a string, and it is read as plain text. Save the "
                "messages as a list, in JSON Lines or Parquet, so that they go through the model's chat template."
            )
        if settings.roles:
            raise FactorizeError(
                f"{setting('roles')} chooses among the messages of chats, and {passage.place} is plain text. Give rows "
                f"with `messages`, or leave {setting('roles')} out."
            )
        if not is_hinted and (token := tokenizer.special_in(passage.text)):
            is_hinted = True
            warn(
                f"{passage.place} holds {token}, one of the model's special tokens, and it is read as ordinary "
                "characters. If the model should see it as that token, as in a chat, add "
                f"{setting('special_tokens', 'model')}."
            )
        yield passage
    if len(roles) > 1:
        _check_roles(settings.roles or [], roles)
