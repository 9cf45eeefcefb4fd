"""Cut a passage into *units*: the sentences or the whole texts that get one code each."""

import re
from collections.abc import Iterable, Iterator

from factorize.config import Settings
from factorize.corpus.passages import MESSAGE_GAP, Passage, valid_text
from factorize.corpus.sentences import split_sentences
from factorize.corpus.windows import Window
from factorize.corpus.words import trim

_HANDLES = re.compile(r"(?:\.|RT )?(?:@\w+[:,]?\s+)+").match
_LINKS = re.compile(r"(?:\s+https?://\S+)+\Z").search
_LINK_CHARACTERS = 300  # at the end of a text, in which links are sought


def _without_handles(text: str, start: int, end: int) -> tuple[int, int]:
    start = found.end() if (found := _HANDLES(text, start, end)) else start
    return start, found.start() if (found := _LINKS(text, max(start, end - _LINK_CHARACTERS), end)) else end


def cut_units(passage: Passage, settings: Settings, by_message: bool = True) -> Iterator[Window]:
    """Yield the units of a passage, with their offsets in `passage.words`.

    Each message of a chat is cut by itself, if it has one of the run's roles. Without `by_message`, a chat is one text.
    """
    parts: Iterable[tuple[str | None, str]] = [(None, passage.words)]
    if passage.chat and by_message:
        parts = zip(passage.chat.roles, passage.chat.texts, strict=True)
    offset, roles = 0, settings.roles
    for role, part in parts:
        if (text := valid_text(part)).strip() and not (role and roles and role not in roles):
            for start, end in split_sentences(text) if settings.unit == "sentence" else [trim(text, 0, len(text))]:
                start, end = _without_handles(text, start, end) if settings.handles == "skip" else (start, end)
                yield Window.of_unit(text[start:end], offset + start, role)
        offset += len(text) + len(MESSAGE_GAP)
