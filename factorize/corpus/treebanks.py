"""CoNLL-U: a passage a sentence, and where its words stand in its text."""

from collections.abc import Iterator
from pathlib import Path

import conllu
from conllu.exceptions import ParseException

from factorize.config import Settings
from factorize.corpus.passages import Passage
from factorize.corpus.streams import read_blocks
from factorize.errors import FactorizeError, first_line

MOST_LINES = 100_000  # of a sentence


def _surface(sentence: conllu.TokenList) -> list[tuple[conllu.Token, list[conllu.Token]]]:
    """The tokens as written, each with its words: a multiword token has several, and an empty node is not written."""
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
    """The text, or the joined forms where it is not made of those; and each word with its start and end in it.

    Words that do not spell their multiword token, as `de le` does not spell `du`, each span all of it.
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
    """A sentence's text is its `# text`, and its id its `# sent_id`. Documents start at `# newdoc`."""
    row, in_document, new_document = 0, False, False
    for line, block in read_blocks(path, settings.encoding):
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
