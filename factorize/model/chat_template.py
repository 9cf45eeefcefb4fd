"""Render a chat with the model's own template, and find each message in the rendered text.

Templates say nothing of where they put a message. So the chat is rendered a second time, with a mark at the end of
each message. Marks at the start would not do, since some templates drop the reasoning that a message begins with.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any

from factorize.corpus.chats import Chat
from factorize.corpus.passages import valid_text
from factorize.errors import FactorizeError, first_line

_MARK = "QZJ{}XKV"  # only letters and digits, so that no template filter changes it
_WORD = re.compile(r"\w+")
_MARKS = re.compile(_MARK.format(r"(\d+)"))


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


class ChatTemplate:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer

    @property
    def exists(self) -> bool:
        return bool(getattr(self._tokenizer, "chat_template", None))

    def prompt(self, chat: Chat) -> str:
        """Render a chat up to where the assistant starts its reply, or continues it if the last message is its own."""
        messages = [{**message, "content": _as_string(message["content"])} for message in chat.messages]
        goes_on = chat.roles[-1] == "assistant"
        options = {"add_generation_prompt": not goes_on, "continue_final_message": goes_on}
        try:
            return valid_text(self._tokenizer.apply_chat_template(messages, tokenize=False, **options))
        except Exception as error:  # a template may raise anything
            raise FactorizeError(f"The model's chat template refuses this chat: {first_line(error)}") from None

    def _apply(self, chat: Chat, contents: list[Any]) -> str:
        messages = [{**message, "content": content} for message, content in zip(chat.messages, contents, strict=True)]
        return self._tokenizer.apply_chat_template(messages, tools=chat.tools, tokenize=False)

    def _render(self, chat: Chat, form: Callable[[Any], Any]) -> Rendered:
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
        text, parts = self._apply(chat, contents), _MARKS.split(self._apply(chat, with_marks))
        if any(isinstance(content, list) and content and str(content) in text for content in contents):
            raise TypeError("the template prints a list of parts as Python does")
        spans, found, end, is_changed = [], set(), 0, False
        for before, number in zip(parts[::2], parts[1::2], strict=False) if "".join(parts[::2]) == text else ():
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

    def render(self, chat: Chat, where: str) -> Rendered:
        """Render a chat in the form that the template accepts: some take only strings, some only lists of parts."""
        results, errors = [], []
        for form in (lambda content: content, _as_string, _as_parts):
            try:
                results.append(self._render(chat, form))
            except Exception as error:  # a template may raise anything
                errors.append(error)
            if results and not results[-1].lost:
                break
        if not results:
            raise FactorizeError(
                f"The model's chat template refuses {where}: {first_line(errors[1])} Fix that chat, or leave it out."
            )
        return min(results, key=lambda rendered: len(rendered.lost))
