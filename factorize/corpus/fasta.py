"""Read FASTA files. Each sequence is a passage, and the first word of its header is its id."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from factorize.config import Settings
from factorize.corpus.passages import MAX_CHARACTERS, Passage, too_long
from factorize.corpus.streams import read_lines
from factorize.errors import FactorizeError

_NOT_A_RESIDUE = re.compile(r"[^A-Za-z*.-]")


def read_fasta(path: Path, settings: Settings) -> Iterator[Passage]:
    """Yield each sequence in capitals, without its line breaks, and without the `*` that may mark its end."""
    row, start, name, parts, size = 0, 0, "", list[str](), 0
    for number, line in enumerate(chain(read_lines(path, settings.encoding), [">"]), 1):
        if (line := line.strip()).startswith(">"):
            if start:
                yield Passage(
                    "".join(parts).upper().removesuffix("*"), str(path), row, start, name or None, origin="FASTA"
                )
                row += 1
            start, name, parts, size = number, next(iter(line[1:].split()), ""), [], 0
        elif line and not line.startswith((";", "#")):  # those start a comment
            if not start:
                raise FactorizeError(
                    f"{path}, line {number:,} comes before any header. In FASTA, a header starts with >."
                )
            if stray := _NOT_A_RESIDUE.search(residues := "".join(line.split())):
                raise FactorizeError(f"{path}, line {number:,} has {stray[0]!r}, which is no residue of a sequence.")
            if (size := size + len(residues)) > MAX_CHARACTERS:
                raise too_long(f"{path}, from line {start:,},")
            parts.append(residues)
