"""What a study was asked, and reading its files."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from factorize.config import Settings
from factorize.corpus.files import format_of
from factorize.corpus.reading import Corpus
from factorize.corpus.sample import SampledWindow
from factorize.corpus.sentences import Sentence, distinct, read_treebanks
from factorize.errors import FactorizeError
from factorize.model.cutting import Cutter
from factorize.model.samples import sample_windows
from factorize.questions.study.parsed import with_trees
from factorize.questions.study.subject import Subject

_PLAIN_TOKENS, _TREEBANK_WORDS = 50_000, 250_000


def names_of(files: list[Path]) -> str:
    return ", ".join(file.name for file in files[:3]) + " and more" * (len(files) > 3) or "text from Python"


@dataclass(frozen=True)
class Request:
    corpus: Corpus
    has_text: bool  # only the study of attention can do without
    test: Corpus | None
    word: str | None
    other_model: Any
    pairs: bool
    sentence: str | None
    heads: str | Iterable[str] | None
    factors: list[int] | None
    layer: int | None  # at which `factors` are traced
    tokens: int | None
    settings: Settings
    load: Callable[[], Subject]  # called once the files are known to be good

    @property
    def plain_tokens(self) -> int:
        return self.tokens or _PLAIN_TOKENS

    @property
    def treebank_words(self) -> int:
        return self.tokens or _TREEBANK_WORDS

    @property
    def is_treebank(self) -> bool:
        return bool(self.corpus.files) and all(
            format_of(file, self.settings.format) == "conllu" for file in self.corpus.files
        )

    def windows(self, subject: Subject) -> tuple[list[SampledWindow], np.ndarray]:
        cutter = Cutter(subject.model, subject.window)
        return sample_windows(self.corpus, self.settings, cutter, self.plain_tokens, subject.seed)

    def sentences(self, corpus: Corpus, column: str, every: bool = False) -> list[Sentence]:
        """Each distinct text once, or else `every` sentence."""
        if not corpus.files:
            raise FactorizeError(f"Plain texts have no {column}. Give a CoNLL-U file that has.")
        found = read_treebanks(corpus.files, self.settings, column)
        return found if every else distinct(found)

    def trees(self, every: bool = False) -> tuple[list[Sentence], list[Sentence], int]:
        """The sentences with one, of the files and of the test; and how many have none."""
        (given, unparsed), (test, more) = (
            with_trees(self.sentences(part, "HEAD column", every), names_of(part.files)) if part else ([], 0)
            for part in (self.corpus, self.test)
        )
        return given, test, unparsed + more


def note_unparsed(subject: Subject, count: int) -> None:
    if count:
        subject.note(f"{count:,} sentence(s) are left out, as their HEAD column is empty.")
