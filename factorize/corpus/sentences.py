"""A treebank's sentences as words with their annotations, and as trees."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from factorize.config import Settings
from factorize.corpus.files import format_of
from factorize.corpus.mentions import Mention, id_field, read_mentions
from factorize.corpus.treebanks import read_sentences, starts_document, word_spans
from factorize.errors import FactorizeError

MOST_WORDS = 5_000_000


@dataclass(frozen=True, slots=True)
class Word:
    """An empty column is None."""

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
    unpaired: int = 0  # brackets of mentions that it does not hold whole

    def form(self, word: Word) -> str:
        return self.text[word.start : word.end]

    def parents(self) -> list[int] | None:
        """Each word's head as its place in `words`, and -1 for the root. None if no word has a head."""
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


def _all_reach_the_root(parents: list[int]) -> bool:
    """By doubling the length of a jump, where the root stays in place."""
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
    """`column` is what the caller is after."""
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
    """The first with each text."""
    firsts: dict[str, Sentence] = {}
    return [sentence for sentence in sentences if firsts.setdefault(sentence.text, sentence) is sentence]
