"""Cut passages into a model's windows. A passage is plain text, text with special tokens in it, or a chat.

Plain text is cut as text, by `corpus.windows`. The other two are tokenized whole and cut between tokens, so that
their ids are exactly those of the model's own tokenizer and chat template.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from factorize.config import Settings
from factorize.corpus.chats import MOST_CHAT_CHARACTERS, TEMPLATE_ROLE
from factorize.corpus.framed import END, ID, KEPT, ROLE, SPECIAL, START, Framed, frame
from factorize.corpus.passages import Passage, valid_text
from factorize.corpus.units import cut_units
from factorize.corpus.windows import Window, cut_passages, end_of_window
from factorize.errors import FactorizeError, setting, warn

if TYPE_CHECKING:
    from factorize.model.state_model import StateModel
    from factorize.model.transformer import Transformer
    from factorize.model.unit_models import UnitModel

_MOST_UNKNOWN, _FEW_UNKNOWN = 0.1, 5  # the share and the count of unknown tokens from which a warning is given

_SAMPLE_GROWTH = 10  # Ever fewer texts are checked for their language: some 4,500 of a million.
Cut = Iterator[tuple[Passage, Iterable[Window]]]


class Cutting(ABC):
    """A way to cut passages. A `Cutter` makes windows of tokens, and a `UnitCutter` sentences or passages."""

    model: "StateModel"

    @abstractmethod
    def passages(self, passages: Iterable[Passage]) -> Cut:
        """Yield each passage with its windows."""

    def texts(self, texts: Iterable[Any]) -> list[tuple[int, Window]]:
        """Return the windows of strings or chats, each with its text's number."""
        from factorize.corpus.reading import read_strings  # only here, so that `top` does not wait for the readers

        passages = (replace(passage, text=valid_text(passage.text)) for passage in read_strings(texts))
        return [(passage.row, window) for passage, windows in self.passages(passages) for window in windows]


def cutter_for(settings: Settings, model: Any) -> Cutting:
    """Return the cutter of a run with these settings. The `model` must give that run's kind of states."""
    return Cutter.under(settings, model) if settings.unit == "token" else UnitCutter(model, settings)


@dataclass(frozen=True)
class UnitCutter(Cutting):
    """Cuts text into sentences, or leaves it whole. Each message of a chat is cut by itself, with no template."""

    model: "UnitModel"
    settings: Settings

    def passages(self, passages: Iterable[Passage]) -> Cut:
        sample: list[str] = []
        for number, passage in enumerate(passages):
            if units := [*cut_units(passage, self.settings, self.model.reads_text)]:
                self.model.note(units[0].text, passage)
                sample += [units[0].text] * (number % (1 + len(sample) // _SAMPLE_GROWTH) == 0)
            yield passage, units
        self.model.check_language(sample)


@dataclass(frozen=True)
class Cutter(Cutting):
    model: "Transformer"
    window: int  # the most tokens in one window, special ones included
    obeys_special: bool = False  # whether a special token's name in a text is read as that token
    roles: list[str] | None = None  # the roles whose tokens are kept in a chat; by default all
    special_states: bool = False
    is_typed: bool = False  # whether the text is that of a question, and not of a corpus
    start_token: bool = True

    @classmethod
    def under(cls, settings: Settings, model: "Transformer") -> "Cutter":
        assert settings.window
        return cls(model, settings.window, settings.special_tokens == "model", settings.roles, settings.special_states)

    def for_typed_text(self, start_token: bool = True) -> "Cutter":
        """Return a cutter that reads a text as the model's own tokenizer does.

        Special tokens are those tokens, a separator makes a pair, and no space is stripped. A mask stands for a word.
        """
        return replace(self, obeys_special=True, is_typed=True, start_token=start_token)

    @property
    def room(self) -> int:
        return self.window - self.model.special_tokens

    def passages(self, passages: Iterable[Passage]) -> Cut:
        """Yield each passage with its windows. A window that keeps no token is left out."""
        tokenizer, counts = self.model.tokenizer, np.zeros(2, int)

        def counted(window: Window) -> Window:
            is_unknown = window.tokens[:, ID] == tokenizer.unknown
            if window.framed is not None:  # it may be the end-of-text token too
                is_unknown &= ~window.framed.special[window.framed.kept]
            counts[:] += np.count_nonzero(is_unknown), len(is_unknown)
            return window

        for passage, windows in self._cut(passages):
            yield passage, map(counted, windows)
        if counts[0] >= max(_FEW_UNKNOWN, _MOST_UNKNOWN * counts[1]):
            warn(
                f"{counts[0] / counts[1]:.0%} of the tokens are unknown to the tokenizer of {self.model.name}, so the "
                f"model does not see that text. Use a model of its language, and check {setting('encoding')}."
            )

    def _cut(self, passages: Iterable[Passage]) -> Cut:
        for is_plain, group in groupby(passages, self._is_plain):
            if is_plain:
                for passage, windows in cut_passages(group, self.model.tokenizer, self.room):
                    yield passage, map(self._with_special_states, windows) if self.special_states else windows
            else:
                for passage in group:
                    yield passage, (window for window in self._exact_windows(passage) if len(window.tokens))

    def tokens(self, text: str) -> np.ndarray:
        """Return the table (tokens, 3) of a whole text, however long it is."""
        return self.model.tokenizer([text], self.obeys_special)[0]

    def whole(self, text: str, table: np.ndarray) -> Framed:
        """Return a table of a text's tokens as one framed window, which keeps all of them, even special ones."""
        return self._framed(self.marked(text, table).table, *self.model.tokenizer.frame_for(table))

    def _framed(self, table: np.ndarray, prefix: list[int], suffix: list[int]) -> Framed:
        window, tokenizer = frame(table, prefix if self.start_token else [], suffix), self.model.tokenizer
        if not self.is_typed or (second := tokenizer.second_start(window.ids)) is None:
            return window
        return replace(window, segments=tokenizer.segments(len(window.ids), second))

    def _is_plain(self, passage: Passage) -> bool:
        text = passage.text
        if self.is_typed and text.strip() and (text != text.strip() or not self.start_token):
            return False
        return not passage.chat and not (self.obeys_special and self.model.tokenizer.special_in(text))

    def _with_special_states(self, window: Window) -> Window:
        framed = frame(window.tokens, self.model.tokenizer.prefix, self.model.tokenizer.suffix)
        return self._window(window.text, window.offset, framed)

    def _window(self, text: str, offset: int, framed: Framed) -> Window:
        """Build a window: choose the tokens to keep, and name the special tokens that are not in the text."""
        table = framed.table
        kept = ~framed.special | self.special_states
        if self.roles and framed.roles:
            kept &= np.isin(table[:, ROLE], [at for at, role in enumerate(framed.roles) if role in self.roles])
        added = table[framed.special & (table[:, START] == table[:, END]), ID].tolist()
        names = {id: self.model.tokenizer.piece(id) for id in added}
        return Window.of(text, offset, replace(framed.changed(KEPT, kept), added=names))

    def marked(self, text: str, table: np.ndarray) -> Framed:
        """Return a table of a text's tokens with its special ones marked, and with nothing around it."""
        is_word = self.is_typed & (table[:, ID] == self.model.tokenizer.mask)
        return frame(table, [], []).changed(SPECIAL, self.model.tokenizer.are_special(text, table) & ~is_word)

    def _exact_windows(self, passage: Passage) -> Iterator[Window]:
        tokenizer, text = self.model.tokenizer, passage.text
        if passage.chat:
            yield from self._slices(*self._chat(passage), is_chat=True)
        elif len(text) <= MOST_CHAT_CHARACTERS:
            yield from self._slices(text, self.marked(text, self.tokens(text)), is_chat=False)
        else:  # too long to be tokenized whole
            for part in next(cut_passages([passage], partial(tokenizer, obeying=True), self.room))[1]:
                yield self._window(part.text, part.offset, self.whole(part.text, part.tokens))

    def _chat(self, passage: Passage) -> tuple[str, Framed]:
        """Return a chat's text, and its tokens with their roles."""
        tokenizer, name = self.model.tokenizer, self.model.name
        assert passage.chat
        if not tokenizer.template.exists:
            raise FactorizeError(
                f"{passage.place} is a chat, and {name} has no chat template. Use a chat model (its name often ends in "
                f"Instruct or it), or choose a column of plain text with {setting('text_column')}."
            )
        rendered = tokenizer.template.render(passage.chat, passage.place)
        if rendered.lost and not rendered.spans:
            raise FactorizeError(
                f"The messages of {passage.place} are not in the text that the chat template of {name} makes of them. "
                f"Check that the template knows their roles: {', '.join(dict.fromkeys(rendered.lost))}."
            )
        for role in dict.fromkeys(rendered.lost):
            warn(
                f"The chat template of {name} leaves out some messages of the role {role!r}. The model never sees them."
            )
        if rendered.is_changed:
            warn(f"The chat template of {name} rewrites some messages. What it has changed gets the role `template`.")
        tokens = self.marked(rendered.text, tokenizer([rendered.text], obeying=True)[0])
        names = tuple(dict.fromkeys([TEMPLATE_ROLE, *(role for _, _, role in sorted(rendered.spans))]))
        starts, ends = (np.maximum.accumulate(tokens.table[:, column]) for column in (START, END))
        roles = np.zeros(len(starts), int)
        for start, end, role in rendered.spans:
            roles[np.searchsorted(ends, start, "right") : np.searchsorted(starts, end)] = names.index(role)
        if any(tokenizer.special_in(text) for text in passage.chat.texts):
            warn("Some messages spell a special token. The model reads it as that token, as it does in a real chat.")
        return rendered.text, replace(tokens.changed(ROLE, roles), roles=names)

    def _slices(self, text: str, tokens: Framed, is_chat: bool) -> Iterator[Window]:
        """Cut tokens into windows. A chat's first window has only its template's special tokens before it."""
        tokenizer, table, first = self.model.tokenizer, tokens.table, 0
        while first < len(table):
            rest = table[first:]
            prefix, suffix = ([], []) if is_chat and not first else tokenizer.frame_for(rest, is_start=not first)
            count = len(rest)
            if len(prefix) + count + len(suffix) > self.window:
                count, suffix = end_of_window(text, rest, self.room), tokenizer.suffix
                if is_chat:
                    warn(
                        f"Some chats have more than {self.window:,} tokens, and are cut into windows. In a later "
                        f"window the model does not see how the chat began; a larger {setting('window')} avoids that."
                    )
            part = rest[:count].copy()
            start, end = int(part[:, START].min()) if first else 0, int(part[:, END].max())
            part[:, [START, END]] -= start
            yield self._window(text[start:end], start, replace(self._framed(part, prefix, suffix), roles=tokens.roles))
            first += count
