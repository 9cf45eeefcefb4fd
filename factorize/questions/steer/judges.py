"""What says whether a text has a behaviour: a pattern, or a detector that `flag` has saved."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from factorize.corpus.reading import read_strings
from factorize.errors import FactorizeError, option
from factorize.progress import silent
from factorize.questions.flag.detector import load_detector
from factorize.questions.flag.scoring import score_texts
from factorize.questions.steer.concepts import firings, sampled_windows
from factorize.session import Session
from factorize.store.reader import Reader
from factorize.tables.coded_table import CodedTable


class Pattern:
    def __init__(self, pattern: str) -> None:
        try:
            self.about, self._pattern = pattern, re.compile(pattern, re.IGNORECASE | re.MULTILINE)
        except re.error as error:
            raise FactorizeError(f"{option('pattern')} is not a regular expression: {error}.") from None
        if self._pattern.search(""):
            raise FactorizeError(f"{option('pattern')} matches an empty text, so it would find every text.")

    def finds(self, prompts: list[Any], texts: list[str]) -> list[bool]:
        return [bool(self._pattern.search(text)) for text in texts]

    def corpus_tokens(self, reader: Reader) -> np.ndarray:
        """Return the numbers of the tokens that show the behaviour, in an even sample of the corpus."""
        found = [np.zeros(0, np.int64)]
        for number in sampled_windows(reader).tolist():
            shard = reader.text_shard(reader.layout.shard_of(number))
            for match in self._pattern.finditer(shard.text(number)):
                _, starts, ends = shard.window(number).tokens.T
                found.append(
                    reader.layout.token_bounds[number] + np.flatnonzero((starts < match.end()) & (ends > match.start()))
                )
        return np.concatenate(found)


class SavedDetector:
    """A detector reads a continuation alone, except that in a run of chats it reads a reply after its prompt."""

    def __init__(self, session: Session, path: Path) -> None:
        self._session, self._detector = session, load_detector(session, path)
        self.about = self._detector.about

    def finds(self, prompts: list[Any], texts: list[str]) -> list[bool]:
        rows, found = [at for at, text in enumerate(texts) if text.strip()], np.zeros(len(texts), bool)
        given = [
            [*prompts[at], {"role": "assistant", "content": texts[at]}]
            if self._session.reader.has_roles and not isinstance(prompts[at], str)
            else texts[at].strip()
            for at in rows
        ]
        if rows:
            with CodedTable(self._session, [*read_strings(given)], self._detector.layers, False, silent) as coded:
                found[rows] = score_texts(self._detector, coded) >= self._detector.cut
        return found.tolist()

    def corpus_tokens(self, reader: Reader) -> np.ndarray:
        """Return the tokens that speak most for the behaviour, in the windows that the detector flags."""
        detector, layout, windows = self._detector, reader.layout, sampled_windows(reader)
        strengths, weights = np.zeros((len(windows), len(detector.factors))), np.zeros(layout.tokens, np.float32)
        for column, own in enumerate(detector.factors):
            tokens, _, activations = firings(reader, np.array([own.factor]), own.layer)
            np.maximum.at(
                strengths[:, column], windows.searchsorted(layout.window_of(tokens)), activations / own.threshold
            )
            weights[tokens] += own.weight * activations / own.threshold
        texts = [reader.text_shard(layout.shard_of(number)).text(number) for number in windows.tolist()]
        found = [np.zeros(0, np.int64)]
        for tokens in (
            layout.tokens_of(own) for own in windows[detector.scores(strengths, texts) >= detector.cut, None]
        ):
            found.append(tokens[weights[tokens] > max(weights[tokens].max(), 0) / 2])
        return np.concatenate(found)
