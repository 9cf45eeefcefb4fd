"""CoNLL-U: a passage a sentence."""

from collections.abc import Iterator
from pathlib import Path

import conllu
from conllu.exceptions import ParseException

from factorize.config import Settings
from factorize.corpus.files import read_blocks
from factorize.corpus.passages import Passage
from factorize.errors import FactorizeError, first_line


def _join_forms(sentence: conllu.TokenList) -> str:
    """The surface text: a multiword token stands for its words, and an empty node is not written."""
    parts, covered = [], 0
    for token in sentence:
        number = token["id"]
        if isinstance(number, tuple) and number[1] == "-":
            covered = number[2]
        elif not isinstance(number, int) or number <= covered:
            continue
        parts += [token["form"], "" if (token.get("misc") or {}).get("SpaceAfter") == "No" else " "]
    return "".join(parts[:-1])


def read_conllu(path: Path, settings: Settings) -> Iterator[Passage]:
    """A sentence's text is its `# text`, and its id its `# sent_id`. Documents start at `# newdoc`."""
    row, in_document, new_document = 0, False, False
    for line, block in read_blocks(path, settings.encoding):
        try:
            sentence = conllu.parse_token_and_metadata(block)
        except ParseException as error:
            raise FactorizeError(f"{path}, the sentence at line {line:,} is not CoNLL-U: {first_line(error)}") from None
        new_document |= any(key.startswith("newdoc") for key in sentence.metadata)
        if not sentence:
            continue
        text = sentence.metadata.get("text") or _join_forms(sentence)
        yield Passage(text, str(path), row, line, sentence.metadata.get("sent_id"), in_document and not new_document)
        row, in_document, new_document = row + 1, in_document or new_document, False
