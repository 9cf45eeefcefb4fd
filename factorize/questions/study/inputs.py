"""Reading a study's files, and loading its model."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from factorize.config import Settings
from factorize.corpus.files import format_of
from factorize.corpus.reading import Corpus
from factorize.corpus.sample import SampledWindow
from factorize.corpus.treebanks import Sentence, distinct, read_treebanks
from factorize.errors import FactorizeError
from factorize.model.cutting import Cutter
from factorize.model.samples import sample_windows
from factorize.model.source import ModelSource
from factorize.pipeline.settings import collect_settings
from factorize.progress import Progress, Report
from factorize.questions.study.subject import Subject
from factorize.questions.study.trees import with_trees
from factorize.session import Session

if TYPE_CHECKING:
    from factorize.questions.study.question import StudyRequest

_PLAIN_TOKENS, _TREEBANK_WORDS = 50_000, 250_000


def names_of(files: list[Path]) -> str:
    return ", ".join(file.name for file in files[:3]) + " and more" * (len(files) > 3) or "text from Python"


@dataclass(frozen=True)
class StudyInputs:
    """A study's request, with its files and its model."""

    request: "StudyRequest"
    session: Session | None
    source: ModelSource
    report: Report

    @cached_property
    def settings(self) -> Settings:
        return Settings(**self.request.settings)

    @property
    def has_text(self) -> bool:
        """Whether there is text to study. Only the study of attention can do without."""
        return self.request.name != "attention" or self.request.corpus is not None or self.request.texts is not None

    @property
    def word(self) -> str | None:
        return self.request.word and self.request.word.strip()

    @cached_property
    def corpus(self) -> Corpus:
        return Corpus(self.request.corpus, self.request.texts if self.has_text else [])

    @cached_property
    def test(self) -> Corpus | None:
        return None if self.request.test is None else Corpus(self.request.test, None)

    @cached_property
    def subject(self) -> Subject:
        """The loaded model, and any run. Use it only once the files are known to be good, since loading is slow."""
        session, asked = self.session, {**self.request.settings, "layers": self.request.layers}
        if session:
            session.folder.require_tokens("A study is about the states and the attention of tokens")
        self.report(Progress("load", unit="models", message="the model"))
        coder = session.coder() if session else None
        if session and coder:
            asked = {"window": coder.cutter.window, **asked, "layers": session.layers(self.request.layers)}
        model = coder.model if coder else self.source.load("", self.settings.revision, self.settings.dtype)
        self.report(Progress("load", 1, 1, "models"))
        settings = collect_settings(asked, model)
        assert settings.layers and settings.window
        reader = session.reader if session else None
        return Subject(model, settings.layers, settings.window, self.request.seed, self.report, reader, coder)

    @property
    def plain_tokens(self) -> int:
        return self.request.max_tokens or _PLAIN_TOKENS

    @property
    def treebank_words(self) -> int:
        return self.request.max_tokens or _TREEBANK_WORDS

    @property
    def is_treebank(self) -> bool:
        return bool(self.corpus.files) and all(
            format_of(file, self.settings.format) == "conllu" for file in self.corpus.files
        )

    def windows(self, subject: Subject) -> tuple[list[SampledWindow], np.ndarray]:
        cutter = Cutter(subject.model, subject.window)
        return sample_windows(self.corpus, self.settings, cutter, self.plain_tokens, subject.seed)

    def sentences(self, corpus: Corpus, column: str, every: bool = False) -> list[Sentence]:
        """Read a treebank's sentences: each distinct text once, or else `every` sentence."""
        if not corpus.files:
            raise FactorizeError(f"Plain texts have no {column}. Give a CoNLL-U file that has.")
        found = read_treebanks(corpus.files, self.settings, column)
        return found if every else distinct(found)

    def trees(self, every: bool = False) -> tuple[list[Sentence], list[Sentence], int]:
        """Return the sentences with a tree, of the files and of the test, and how many sentences have none."""
        (given, unparsed), (test, more) = (
            with_trees(self.sentences(part, "HEAD column", every), names_of(part.files)) if part else ([], 0)
            for part in (self.corpus, self.test)
        )
        return given, test, unparsed + more


def note_unparsed(subject: Subject, count: int) -> None:
    if count:
        subject.note(f"{count:,} sentence(s) are left out, as their HEAD column is empty.")
