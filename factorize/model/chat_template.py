"""Render a chat with the model's own template, and find each message in the rendered text.

Templates say nothing of where they put a message. So the chat is rendered a second time, with a mark at the end of
each message. Marks at the start would not do, since some templates drop the reasoning that a message begins with.

An assistant's reasoning and tool calls may be in fields beside its content, which each template prints in its own way.
To find them, the chat is rendered once more with other values in those fields. What then differs is the assistant's.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from os.path import commonprefix
from typing import Any

from factorize.corpus.chats import ASSISTANT_FIELDS, Chat
from factorize.corpus.passages import valid_text
from factorize.errors import FactorizeError, first_line

_MARK = "QZJ{}XKV"  # only letters and digits, so that no template filter changes it
_WORD = re.compile(r"\w+")
_MARKS = re.compile(_MARK.format(r"(\d+)"))
_UNITS = re.compile(r"<[^<>\s]*>|\w+|.", re.DOTALL)  # two renderings are compared by whole tags and words
_STAND_IN = "QZJV"
# Some templates print today's date. They get Llama's default one, so that a chat's tokens are the same on every day.
_TODAY = datetime(2024, 7, 26)
_FIELDS = "".join(f"|replace('%-{field}', '{_TODAY.strftime('%' + field).lstrip('0')}')" for field in "dm")
_FIELDS += "".join(f"|replace('%{field}', '{_TODAY.strftime('%' + field)}')" for field in "aAbBdFHIjmMpSyYzZ")
_FIXED_CLOCK = "{%- macro strftime_now(format) -%}{{ format" + _FIELDS + " }}{%- endmacro %}\n"


@dataclass(frozen=True)
class Rendered:
    text: str
    spans: list[tuple[int, int, str]]  # start, end and role of each text of a message that was found
    lost: list[str]  # the roles of the messages that were not found
    is_changed: bool  # whether the template has rewritten a message, so that a part of it is in no span


def _texts(content: str | list[dict[str, str]]) -> list[str]:
    return [content] if isinstance(content, str) else [part["text"] for part in content]


def _as_string(content: Any) -> str:
    return "".join(_texts(content))


def _as_parts(content: Any) -> list[dict[str, str]]:
    return [{"type": "text", "text": text} for text in _texts(content)]


def _start_in(before: str, content: str) -> int | None:
    """Return how far from the end of `before` a message starts. The template may have escaped or respaced it.

    Return None if `before` has only the end of the message.
    """
    for form in (content, json.dumps(content, ensure_ascii=False)[1:-1], json.dumps(content)[1:-1]):
        if before.endswith(form):
            return len(form)
    letters = "".join(content.split())
    places = [at for at, letter in enumerate(before) if not letter.isspace()][-len(letters) :]
    return len(before) - places[0] if "".join(before[at] for at in places) == letters else None


def _stand_in(key: str, value: Any) -> Any:
    """Return a value of the same form that says something else. Templates check a call's id and type, so those stay."""
    if key == "arguments":
        return json.dumps({_STAND_IN: _STAND_IN}) if isinstance(value, str) else {_STAND_IN: _STAND_IN}
    if isinstance(value, dict):
        return {inner: _stand_in(inner, own) for inner, own in value.items()}
    if isinstance(value, list):
        return [_stand_in(key, own) for own in value]
    return _STAND_IN if isinstance(value, str) and value.strip() and key not in ("id", "type") else value


def _differing(text: str, other: str) -> tuple[int, int]:
    """Return the span of `text` that is left when the start and the end that it shares with `other` are taken off."""
    ours, theirs = _UNITS.findall(text), _UNITS.findall(other)
    start = commonprefix([ours, theirs])  # noqa: RUF071 (these are no paths)
    end = commonprefix([ours[len(start) :][::-1], theirs[len(start) :][::-1]])  # noqa: RUF071
    return sum(map(len, start)), len(text) - sum(map(len, end))


def _changed_spans(parts: list[str], others: list[str]) -> list[tuple[int, int, str]]:
    """Return the spans in which two renderings differ. Each is given as its parts between the marks."""
    spans, offset = [], 0
    for part, other in zip(parts, others, strict=False):
        start, end = _differing(part, other) if part != other else (0, 0)
        spans += [(offset + start, offset + end, "assistant")] * (start < end)
        offset += len(part)
    return spans


class ChatTemplate:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer

    @property
    def exists(self) -> bool:
        return bool(getattr(self._tokenizer, "chat_template", None))

    def _apply(self, chat: Chat, contents: list[Any], is_prompt: bool, stands_in: bool = False) -> str:
        messages = [{**message, "content": content} for message, content in zip(chat.messages, contents, strict=True)]
        for message in messages if stands_in else ():
            message |= {key: _stand_in(key, message[key]) for key in ASSISTANT_FIELDS if key in message}
        goes_on = chat.roles[-1] == "assistant"
        options = {"add_generation_prompt": not goes_on, "continue_final_message": goes_on} if is_prompt else {}
        template = self._tokenizer.get_chat_template(tools=chat.tools)
        template = _FIXED_CLOCK + template if "strftime_now" in template else template
        return self._tokenizer.apply_chat_template(
            messages, chat.tools, chat_template=template, tokenize=False, **options
        )

    def _render(self, chat: Chat, form: Callable[[Any], Any], is_prompt: bool) -> Rendered:
        contents, said = [form(message["content"]) for message in chat.messages], list[tuple[str, str]]()

        def marked(text: str, role: str) -> str:
            """Add a mark to a message's text. It goes before any trailing space, which a template may trim."""
            if not text.strip():
                return text
            said.append((text.strip(), role))
            return text.rstrip() + _MARK.format(len(said) - 1) + text[len(text.rstrip()) :]

        with_marks = [
            marked(content, role)
            if isinstance(content, str)
            else [{**part, "text": marked(part["text"], role)} for part in content]
            for content, role in zip(contents, chat.roles, strict=True)
        ]
        text, parts = self._apply(chat, contents, is_prompt), _MARKS.split(self._apply(chat, with_marks, is_prompt))
        if any(isinstance(content, list) and content and str(content) in text for content in contents):
            raise TypeError("the template prints a list of parts as Python does")
        spans, found, end, is_changed = [], set(), 0, False
        parts = parts if "".join(parts[::2]) == text else []  # the marks must change nothing else
        if any(key in message for message in chat.messages for key in ASSISTANT_FIELDS):
            try:
                others = _MARKS.split(self._apply(chat, with_marks, is_prompt, stands_in=True))
                spans += _changed_spans(parts[::2], others[::2])
            except Exception:  # the template checks those fields' values, and may raise anything
                is_changed = True
        for before, number in zip(parts[::2], parts[1::2], strict=False):
            (content, role), end = said[int(number)], end + len(before)
            if (length := _start_in(before, content)) is None:
                length = len(commonprefix([before[::-1], content[::-1]]))  # noqa: RUF071 (the ending that they share)
                # If the template only dropped the start, such as an earlier turn's reasoning, no role is wrong.
                missing = set(_WORD.findall(content[: len(content) - length])) - {"think", role}
                is_changed |= len(missing & set(_WORD.findall(before[: len(before) - length]))) > len(missing) / 2
            spans.append((end - length, end, role))
            found.add(int(number))
        lost = [role for number, (_, role) in enumerate(said) if number not in found]
        return Rendered(valid_text(text), spans, lost, is_changed)

    def render(self, chat: Chat, where: str, is_prompt: bool = False) -> Rendered:
        """Render a chat in the form that the template accepts: some take only strings, some only lists of parts.

        A prompt ends where the assistant starts its reply, or inside the last message if that is the assistant's.
        """
        results, errors = [], []
        for form in (lambda content: content, _as_string, _as_parts):
            try:
                results.append(self._render(chat, form, is_prompt))
            except Exception as error:  # a template may raise anything
                errors.append(error)
            if results and not results[-1].lost:
                break
        if not results:
            cure = "" if is_prompt else " Fix that chat, or leave it out."
            raise FactorizeError(f"The model's chat template refuses {where}: {first_line(errors[1])}{cure}")
        return min(results, key=lambda rendered: len(rendered.lost))
