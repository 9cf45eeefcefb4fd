"""Read CoNLL-U treebanks: sentences, the spans and annotations of their words, trees and coreference."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import conllu
from conllu.exceptions import ParseException

from factorize.config import Settings
from factorize.corpus.files import format_of
from factorize.corpus.passages import Passage
from factorize.corpus.streams import blocks_of, read_lines
from factorize.errors import FactorizeError, first_line

MOST_WORDS = 5_000_000
_BRACKET = re.compile(r"\(([^()]+)(\))?|(?<![^()])([^()]++)\)")
_LATER_PART = re.compile(r"\[(?!1/)\d+/\d+]")
MOST_LINES = 100_000  # in one sentence


@dataclass(frozen=True, slots=True)
class Mention:
    entity: str  # its name in its document
    first: int  # the IDs of its words
    last: int


def id_field(sentence: conllu.TokenList, before: int) -> int:
    """Return which field of an `Entity=` bracket is the entity's id. `# global.Entity` sets it from there on."""
    names = (sentence.metadata.get("global.Entity") or "").split("-")
    return next((place for place, name in enumerate(names) if name in ("eid", "GRP")), before)


def read_mentions(sentence: conllu.TokenList, field: int) -> tuple[list[Mention], int]:
    """Return a sentence's coreference mentions, and the number of brackets that have no partner in it.

    They are read from `Entity=` in the MISC column, as GUM and CorefUD write it. Of a discontinuous mention, only the
    first part is returned.
    """
    mentions, unpaired = [], 0
    opened: dict[str, list[int]] = {}
    for token in sentence:
        number, misc = token["id"], token.get("misc") or {}
        # An empty node, such as 8.1, stands between two words.
        first, last = (number, number) if isinstance(number, int) else (number[0] + 1, number[0])
        brackets = next((value for key, value in misc.items() if key.casefold() == "entity"), None) or ""
        for opening, closes_here, closing in _BRACKET.findall(brackets):
            fields = (opening or closing).split("-")
            name = fields[field if field < len(fields) else 0]
            if opening:
                opened.setdefault(name, []).append(first)
            if closing or closes_here:
                if not opened.get(name):
                    unpaired += 1
                elif (start := opened[name].pop()) <= last and not _LATER_PART.search(name):
                    mentions.append(Mention(name.partition("[")[0], start, last))
    return mentions, unpaired + sum(map(len, opened.values()))


@dataclass(frozen=True, slots=True)
class Word:
    """A word of a treebank. An empty column is None."""

    number: int  # its ID
    start: int
    end: int
    lemma: str | None
    upos: str | None
    xpos: str | None
    head: int | None  # an ID, or 0 for the root
    deprel: str | None
    sense: str | None

    @property
    def is_punctuation(self) -> bool:
        return self.upos == "PUNCT" or self.deprel == "punct"


@dataclass(frozen=True, slots=True)
class Sentence:
    text: str
    words: list[Word]  # without multiword tokens' own lines, and without empty nodes
    file: str
    line: int
    document: int  # the line on which its document starts; 0 without `# newdoc`
    mentions: Sequence[Mention] = ()
    unpaired: int = 0  # the number of mention brackets that have no partner in this sentence

    def form(self, word: Word) -> str:
        return self.text[word.start : word.end]

    def parents(self) -> list[int] | None:
        """Return the index in `words` of each word's head, with -1 for the root. Return None if no word has one."""
        if all(word.head is None for word in self.words):
            return None
        places = {None: -2, 0: -1} | {word.number: place for place, word in enumerate(self.words)}
        parents = [places.get(word.head, -2) for word in self.words]
        if -2 in parents:
            fault = f"word {self.words[parents.index(-2)].number} has no head among the sentence's words"
        elif parents.count(-1) != 1:
            fault = f"it has {parents.count(-1)} roots"
        elif not _all_reach_the_root(parents):
            fault = "it has a cycle"
        else:
            return parents
        raise FactorizeError(
            f"{self.file}, the sentence at line {self.line:,}: its HEAD column is not a tree: {fault}."
        )


def _surface(sentence: conllu.TokenList) -> list[tuple[conllu.Token, list[conllu.Token]]]:
    """Return each written token with its words. A multiword token has several, and empty nodes are left out."""
    written: list[tuple[conllu.Token, list[conllu.Token]]] = []
    covered = 0
    for token in sentence:
        number = token["id"]
        if isinstance(number, tuple) and number[1] == "-":
            covered = number[2]
            written.append((token, []))
        elif isinstance(number, int) and number > covered:
            written.append((token, [token]))
        elif isinstance(number, int) and written:
            written[-1][1].append(token)
    return written


def _join_forms(sentence: conllu.TokenList) -> str:
    parts = []
    for token, _ in _surface(sentence):
        parts += [token["form"], "" if (token.get("misc") or {}).get("SpaceAfter") == "No" else " "]
    return "".join(parts[:-1])


def _letters(text: str) -> str:
    return "".join(text.split())


def word_spans(sentence: conllu.TokenList, text: str) -> tuple[str, list[tuple[conllu.Token, int, int]]]:
    """Return a sentence's text, and each word with its start and end. A text that does not match is rebuilt.

    The rebuilt text is the joined forms. Words that do not spell their multiword token, as `de le` does not spell `du`,
    each span the whole token.
    """
    surface = _surface(sentence)
    if _letters(text) != "".join(_letters(token["form"]) for token, _ in surface):
        text = _join_forms(sentence)
    places, first, spans = [at for at, letter in enumerate(text) if not letter.isspace()], 0, []
    for token, words in surface:
        whole, start = _letters(token["form"]), first
        spells = "".join(_letters(word["form"]) for word in words).lower() == whole.lower()
        for word in words:
            if length := len(_letters(word["form"]) if spells else whole):
                spans.append((word, places[start], places[min(start + length, len(places)) - 1] + 1))
            start += length * spells
        first += len(whole)
    return text, spans


def starts_document(sentence: conllu.TokenList) -> bool:
    return any(key.startswith("newdoc") for key in sentence.metadata)


def read_sentences(path: Path, settings: Settings) -> Iterator[tuple[Passage, conllu.TokenList]]:
    """Yield each sentence with its passage, which has its `# text` and `# sent_id`. `# newdoc` starts a document."""
    row, in_document, new_document = 0, False, False
    for line, block in blocks_of(read_lines(path, settings.encoding), path):
        if block.count("\n") >= MOST_LINES:
            raise FactorizeError(
                f"{path}, the sentence at line {line:,} has over {MOST_LINES:,} lines. A blank line ends a sentence."
            )
        try:
            sentence = conllu.parse_token_and_metadata(block)
        except ParseException as error:
            raise FactorizeError(f"{path}, the sentence at line {line:,} is not CoNLL-U: {first_line(error)}") from None
        new_document |= starts_document(sentence)
        if not sentence:
            continue
        if new_document:  # its comment may have stood apart, above a blank line
            sentence.metadata.setdefault("newdoc", None)
        text, continues = sentence.metadata.get("text") or _join_forms(sentence), in_document and not new_document
        key = sentence.metadata.get("sent_id")
        yield Passage(text, str(path), row, line, key, continues, origin="CoNLL-U, a passage a sentence"), sentence
        row, in_document, new_document = row + 1, in_document or new_document, False


def _all_reach_the_root(parents: list[int]) -> bool:
    """Say whether every word leads to the root. Each step doubles the distance, and the root stays in place."""
    above = [place if parent < 0 else parent for place, parent in enumerate(parents)]
    for _ in range(len(parents).bit_length()):
        above = [above[place] for place in above]
    return all(parents[place] < 0 for place in above)


def _word(token: Any, start: int, end: int) -> Word:
    misc = {key.casefold(): value for key, value in (token.get("misc") or {}).items()}
    cells = [*map(token.get, ("lemma", "upos", "xpos", "head", "deprel")), misc.get("sense")]
    return Word(token["id"], start, end, *(None if cell in ("", "_") else cell for cell in cells))


def _read(path: Path, settings: Settings) -> Iterator[Sentence]:
    document, field = 0, 0
    for passage, sentence in read_sentences(path, settings):
        line, (text, spans) = passage.line or 0, word_spans(sentence, passage.text)
        document = line if starts_document(sentence) else document
        field = id_field(sentence, field)
        if spans:
            words = [_word(*span) for span in spans]
            yield Sentence(text, words, str(path), line, document, *read_mentions(sentence, field))


def read_treebanks(paths: list[Path], settings: Settings, column: str) -> list[Sentence]:
    """Return the sentences of some CoNLL-U files. `column` names what the caller needs, for the error message."""
    found, words = [], 0
    for path in paths:
        if format_of(path, settings.format) != "conllu":
            raise FactorizeError(f"{path} is not a .conllu file, so it has no {column}. Give a CoNLL-U file that has.")
        for sentence in _read(path, settings):
            found.append(sentence)
            if (words := words + len(sentence.words)) > MOST_WORDS:
                raise FactorizeError(f"The treebank has over {MOST_WORDS:,} words. Give a part of it.")
    return found


def distinct(sentences: list[Sentence]) -> list[Sentence]:
    """Return the first sentence with each distinct text."""
    firsts: dict[str, Sentence] = {}
    return [sentence for sentence in sentences if firsts.setdefault(sentence.text, sentence) is sentence]
