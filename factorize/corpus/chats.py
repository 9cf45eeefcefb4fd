"""Read conversations from rows in the `messages` format or the ShareGPT format."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from factorize.errors import FactorizeError

CHAT_COLUMNS = ("messages", "conversations", "conversation")
BESIDE_A_CHAT = ("system", "tools")  # the other columns of a row that are passed to the chat template
TEMPLATE_ROLE = "template"  # the role of the tokens that a chat template adds around the messages
MOST_CHAT_CHARACTERS = 2_000_000  # a chat is tokenized whole, at hundreds of bytes for each character

_USUAL_ROLES = ("system", "user", "assistant", "tool")
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bot": "assistant"}


@dataclass(frozen=True)
class Chat:
    """A conversation. Each message has a `role`, and a `content` that is a string or a list of text parts."""

    messages: list[dict[str, Any]]
    tools: list | None = None

    @property
    def roles(self) -> list[str]:
        """Return each message's role, spelled as in the `roles` setting."""
        return [message["role"].strip().lower() for message in self.messages]

    def outline(self, length: int) -> str:
        """Return each message's role and the start of its text, as a preview for the user."""
        contents = (message["content"] for message in self.messages)
        texts = (said if isinstance(said, str) else "".join(part["text"] for part in said) for said in contents)
        return " | ".join(f"{role}: {text[: length // 3]}" for role, text in zip(self.roles, texts, strict=True))

    def as_json(self) -> str:
        return json.dumps([self.messages, self.tools], ensure_ascii=False, sort_keys=True, default=str)


def is_chat(value: Any) -> bool:
    """Say whether a cell holds a list of messages. pandas gives such a list as an array."""
    is_list = isinstance(value, list | tuple) or getattr(value, "ndim", None) == 1
    return is_list and all(isinstance(message, Mapping) for message in value)


def _is_text(part: Mapping[str, Any]) -> bool:
    if part.get("type") is None:
        return isinstance(part.get("text"), str)
    return "text" in str(part["type"]) and isinstance(part.get("text"), str | None)


def _content(content: Any, where: str) -> str | list[dict[str, str]]:
    if isinstance(content, str | None):
        return content or ""
    if not is_chat(content):
        raise FactorizeError(f"{where} has content of type {type(content).__name__}. Give a string or a list of parts.")
    if others := [part.get("type") for part in content if not _is_text(part)]:
        raise FactorizeError(
            f"{where} has a part of the type {others[0]!r}, and only text can be read. The states of the text would "
            "not be right without that part, so leave such chats out."
        )
    return [{"type": "text", "text": part.get("text") or ""} for part in content]


def _message(given: Mapping[str, Any], where: str) -> dict[str, Any]:
    # Parquet gives each message the keys of all messages, and a template mistakes an empty `tool_calls` for a call.
    given = {str(key).lower(): value for key, value in given.items()}
    message = {key: value for key, value in given.items() if value is not None}
    if "role" not in message and isinstance(speaker := message.pop("from", None), str):
        message["role"] = _SHAREGPT_ROLES.get(speaker.lower(), speaker.lower())
        message["content"] = message.pop("value", "")
    elif not {"content", "tool_calls"} & set(given):
        raise FactorizeError(f"{where} needs `role` and `content`, or ShareGPT's `from` and `value`. It has neither.")
    if not isinstance(message.get("role"), str) or not message["role"].strip():
        raise FactorizeError(f"{where} has no `role`, such as user or assistant. Give it one.")
    if (role := message["role"].strip().lower()) in _USUAL_ROLES:  # Templates know only this spelling.
        message["role"] = role
    return {**message, "content": _content(message.get("content"), where)}


def read_chat(messages: Any, record: Mapping[Any, Any], where: str) -> Chat:
    """Return the chat in a list of messages. Its `record` may add a `system` prompt and `tools`."""
    found = [_message(message, f"{where}: message {number}") for number, message in enumerate(messages, 1)]
    system, tools = map(record.get, BESIDE_A_CHAT)
    if found and isinstance(system, str) and system and found[0]["role"] != "system":
        found.insert(0, {"role": "system", "content": system})
    if isinstance(tools, str):  # tables keep them as JSON, since their fields differ from row to row
        try:
            tools = json.loads(tools or "null")
        except (ValueError, RecursionError):
            raise FactorizeError(f"{where}: `tools` is not JSON. Give a list of the tools' schemas.") from None
    chat = Chat(found, [*tools] or None if tools is not None and is_chat(tools) else None)
    if len(chat.as_json()) > MOST_CHAT_CHARACTERS:
        raise FactorizeError(f"{where} has a chat of over {MOST_CHAT_CHARACTERS:,} characters. Shorten or split it.")
    return chat
