"""The text that `evaluate` and `compare` measure on: a corpus that is given, or else some of the run's own."""

from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from factorize.config import READING, Settings
from factorize.errors import FactorizeError
from factorize.questions import fields
from factorize.session import Session

if TYPE_CHECKING:
    from factorize.model.samples import Sample


@dataclass(frozen=True, kw_only=True)
class MeasuredText:
    """The fields of a request that say what text to measure on, and where its figure goes."""

    corpus: fields.Files | None = fields.corpus("By default, some of the run's own text is used.")
    texts: Any = fields.corpus_texts()
    max_tokens: int = fields.count(10_000, "The size of the seeded sample of the text.")
    out: fields.Files | None = fields.out("Also draw the result, to a .png, .svg or .pdf file.")
    overwrite: bool = fields.overwrite()
    reading: dict[str, Any] = fields.reading(READING)

    def sample(self, session: Session, own: np.ndarray) -> tuple["Sample", str | None]:
        """Return the sample, and the fingerprint of a given corpus. `own` is a mask of the run's windows to use."""
        from factorize.model.samples import corpus_sample, given_corpus, run_sample

        reader, load_model = session.reader, cache(partial(session.source.load_for, session.folder))
        if corpus := given_corpus(self.corpus, self.texts):
            sample = corpus_sample(reader, load_model, corpus, Settings(**self.reading), self.max_tokens)
            return sample, corpus.fingerprint()
        fields.require_corpus_for(self.reading)
        if not own.any():
            raise FactorizeError(f"{session.folder.name} is too small to have held-out text. Give a corpus to use.")
        return run_sample(reader, load_model, own, self.max_tokens), None
