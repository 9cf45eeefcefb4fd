"""Read conversations from rows in the `messages` format or the ShareGPT format."""

import ast
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from factorize.errors import FactorizeError

CHAT_COLUMNS = ("messages", "conversations", "conversation")
BESIDE_A_CHAT = ("system", "tools")  # the other columns of a row that are passed to the chat template
TEMPLATE_ROLE = "template"  # the role of the tokens that a chat template adds around the messages
MOST_CHAT_CHARACTERS = 2_000_000  # a chat is tokenized whole, at hundreds of bytes for each character

# The fields beside `content` in which an assistant says something.
ASSISTANT_FIELDS = ("reasoning_content", "reasoning", "thinking", "thought", "tool_plan", "tool_calls", "function_call")
_PRINTED_CHAT = re.compile(r"""\s*\[\s*{\s*["'](?:role|content|from|value|tool_calls|reasoning\w*)["']\s*:""", re.I)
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

    @property
    def texts(self) -> list[str]:
        """Return each message's content as one string."""
        contents = (message["content"] for message in self.messages)
        return [said if isinstance(said, str) else "".join(part["text"] for part in said) for said in contents]

    def outline(self, length: int) -> str:
        """Return each message's role and the start of its text, as a preview for the user."""
        return " | ".join(f"{role}: {text[: length // 3]}" for role, text in zip(self.roles, self.texts, strict=True))

    def as_json(self) -> str:
        return json.dumps([self.messages, self.tools], ensure_ascii=False, sort_keys=True, default=str)


def is_chat(value: Any) -> bool:
    """Say whether a cell holds a list of messages. pandas gives such a list as an array."""
    is_list = isinstance(value, list | tuple) or getattr(value, "ndim", None) == 1
    return is_list and all(isinstance(message, Mapping) for message in value)


def looks_like_a_chat(text: str) -> bool:
    """Say whether a string starts as a list of messages does, when it is written as JSON or printed by Python."""
    return _PRINTED_CHAT.match(text) is not None


def parse_cell(text: str, name: str, where: str) -> Any:
    """Return the list that a table's cell holds as a string. pandas writes it as Python prints it, and not as JSON."""
    if len(text) > MOST_CHAT_CHARACTERS:
        raise _too_long(where)
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text.strip())
    raise FactorizeError(
        f"{where}: {name} is a string that is not JSON, or it is cut short. Save it with json.dumps, or save the "
        "table as JSON Lines or Parquet."
    )


def _too_long(where: str) -> FactorizeError:
    return FactorizeError(f"{where} has a chat of over {MOST_CHAT_CHARACTERS:,} characters. Shorten or split it.")


def _as_in_json(value: Any, is_padding: Callable[[str], bool], is_from_pandas: bool = False) -> Any:
    """Return nested data with lists in place of arrays, and without the nulls whose keys `is_padding` accepts.

    Parquet and Arrow give each object the keys of all objects in its column, and fill those that it lacks with null.
    pandas then makes arrays of the lists, and floats of the whole numbers.
    """
    if hasattr(value, "tolist"):
        value, is_from_pandas = value.tolist(), True
    if isinstance(value, Mapping):
        kept = (key for key in value if value[key] is not None or not is_padding(key))
        return {key: _as_in_json(value[key], is_padding, is_from_pandas) for key in kept}
    if isinstance(value, list | tuple):
        return [_as_in_json(item, is_padding, is_from_pandas) for item in value]
    return int(value) if is_from_pandas and isinstance(value, float) and value.is_integer() else value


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


def _message(given: Mapping[str, Any], is_padded: bool, where: str) -> dict[str, Any]:
    given = {str(key).lower(): value for key, value in given.items()}
    # A template would mistake an empty `tool_calls` for a call.
    message = {key: _as_in_json(own, lambda _: is_padded) for key, own in given.items() if own is not None}
    if isinstance(calls := message.get("tool_calls"), str):
        message["tool_calls"] = parse_cell(calls or "[]", "`tool_calls`", where)
    if "role" not in message and isinstance(speaker := message.pop("from", None), str):
        message["role"] = _SHAREGPT_ROLES.get(speaker.lower(), speaker.lower())
        message["content"] = message.pop("value", "")
    elif not {"content", *ASSISTANT_FIELDS} & set(given):
        raise FactorizeError(f"{where} needs `role` and `content`, or ShareGPT's `from` and `value`. It has neither.")
    if not isinstance(message.get("role"), str) or not message["role"].strip():
        raise FactorizeError(f"{where} has no `role`, such as user or assistant. Give it one.")
    if (role := message["role"].strip().lower()) in _USUAL_ROLES:  # Templates know only this spelling.
        message["role"] = role
    return {**message, "content": _content(message.get("content"), where)}


def read_chat(messages: Any, record: Mapping[Any, Any], where: str) -> Chat:
    """Return the chat in a list of messages. Its `record` may add a `system` prompt and `tools`."""
    # Where a table has padded the messages with nulls, it has padded their tool calls too. Other nulls are meant.
    is_padded = any(value is None and key != "content" for message in messages for key, value in message.items())
    found = [_message(message, is_padded, f"{where}: message {number}") for number, message in enumerate(messages, 1)]
    system, tools = map(record.get, BESIDE_A_CHAT)
    if found and isinstance(system, str) and system.strip():
        if found[0]["role"] != "system":
            found.insert(0, {"role": "system", "content": system})
        elif Chat(found[:1]).texts[0].strip() != system.strip():
            raise FactorizeError(f"{where} has one system prompt in `system`, and another in its messages. Keep one.")
    if isinstance(tools, str):  # tables keep them as JSON, since their fields differ from row to row
        tools = parse_cell(tools.strip() or "null", "`tools`", where)
    if isinstance(tools, float):  # pandas' NaN
        tools = None
    if not (tools is None or is_chat(tools)):
        raise FactorizeError(f"{where}: `tools` must be a list of the tools' schemas; got {tools!r:.40}.")
    # In a schema, only a default can be null.
    chat = Chat(found, _as_in_json(tools, lambda key: is_padded or key != "default") or None)
    if len(chat.as_json()) > MOST_CHAT_CHARACTERS:
        raise _too_long(where)
    return chat
