"""The steps of `Run.evaluate`, `Run.compare` and `Run.probe`: check what was passed, find the text, and measure."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from factorize.api.arguments import Paths, check_reading, check_strings, listed_paths
from factorize.api.numbers import check_count, check_number
from factorize.config import READING, TABLE_READING, PathLike, Settings, parse_count, parse_settings
from factorize.corpus.examples import Example, read_examples
from factorize.corpus.files import find_files
from factorize.corpus.reading import Corpus
from factorize.errors import FactorizeError, flag, warn
from factorize.model.alignment import PIECES
from factorize.model.samples import LoadModel, Sample, corpus_sample, run_sample
from factorize.model.source import ModelSource
from factorize.progress import Report
from factorize.questions.compare import comparison
from factorize.questions.evaluate import measure
from factorize.questions.evaluate.advice import advise
from factorize.questions.evaluate.result import EVALUATION, Evaluation
from factorize.questions.probe import measure as probing
from factorize.store.reader import Reader
from factorize.store.results import Results


@dataclass(frozen=True)
class Text:
    """What to measure on: a corpus, or else some of the run's own."""

    paths: Paths | None
    texts: Iterable[str] | None
    max_tokens: int | str
    reading: dict[str, Any]

    def sample(self, reader: Reader, load_model: LoadModel, own: np.ndarray) -> tuple[Sample, dict[str, Any]]:
        """And what tells it from any other sample. `own` is a mask of the run's windows."""
        if unknown := sorted(set(self.reading) - set(READING)):
            raise FactorizeError(f"There is no argument {unknown[0]!r}. A corpus is read with: {', '.join(READING)}.")
        tokens, reading = parse_count(self.max_tokens, "--max-tokens", 1), parse_settings(self.reading)
        if self.paths is not None or self.texts is not None:
            corpus = Corpus(self.paths, self.texts, takes_chats=True)
            sample = corpus_sample(reader, load_model, corpus, Settings(**reading), tokens)
            return sample, {"text": corpus.fingerprint(), "tokens": sample.tokens}
        if reading:
            raise FactorizeError(f"{flag(next(iter(reading)))} says how to read a corpus, and none is given.")
        if not own.any():
            raise FactorizeError(f"{reader.folder.name} is too small to have held-out text. Give a corpus to use.")
        sample = run_sample(reader, load_model, own, tokens)
        return sample, {"text": None, "tokens": sample.tokens}


def drawing(out: PathLike | None) -> Callable[[Callable[[Any], Any]], None]:
    """Checks `out` now, before the long work. Call the result with what makes a figure from their module."""
    if out is None:
        return lambda _: None
    from factorize.questions.evaluate import figure as evidence_figures
    from factorize.render import figures as saving

    path = saving.figure_path(out)

    def draw(make: Callable[[Any], Any]) -> None:
        try:
            saving.save_figure(make(evidence_figures), path)
        except FactorizeError as error:  # the disk has filled meanwhile, and the result is worth more than its figure
            warn(f"The figure is not kept. {error}")

    return draw


def _has_head_now(load_model: LoadModel) -> bool:
    """An evaluation has no loss if the model then lacked its head, as one that was passed loaded may."""
    from factorize.model.head import has_head

    try:
        return has_head(load_model())
    except FactorizeError as error:
        warn(f"The stored evaluation has no loss, and the model is needed to find one. {error}")
        return False


def evaluate(
    reader: Reader, model: ModelSource, text: Text, layers: list[int], loss_tokens: int | str, report: Report
) -> Evaluation:
    load_model = cache(partial(model.load_for, reader.folder))
    tol, held_out = reader.dictionary.tol, reader.layout.held_out
    asked = parse_count(loss_tokens, "--loss-tokens", 0)
    sample, key = text.sample(reader, load_model, held_out)
    key |= {"layers": layers, "loss_tokens": sample.first(asked).tokens, "tol": tol}
    stored = Results(reader.folder, EVALUATION, key)
    found = stored.read().get(0)
    if found is None or (asked and found.loss is None and _has_head_now(load_model)):
        training = run_sample(reader, load_model, ~held_out, measure.TRAINING_TOKENS * reader.folder.has("text"))
        found = measure.evaluate(reader.dictionary_on(model.device).at_layers(layers), sample, training, asked, report)
        stored.keep({0: found}, "The evaluation is")
    return replace(found, warnings=advise(found, tol))


def compare(
    ours: Reader, theirs: Reader, model: ModelSource, text: Text, threshold: float, report: Report
) -> comparison.Comparison:
    if not 0 < check_number(threshold, "--threshold") <= 1:
        raise FactorizeError(f"--threshold is a cosine or a correlation, over 0 and up to 1; got {threshold}.")
    layers = comparison.shared_layers(ours, theirs)
    sample, _ = text.sample(ours, cache(partial(model.load_for, ours.folder)), np.ones_like(ours.layout.held_out))
    found = comparison.compare(ours, theirs, sample, layers, float(threshold), model.device, report)
    theirs.folder.refresh()
    return found


def examples_in(paths: Paths, column: str | None, word: str | None, reading: dict[str, Any]) -> list[Example]:
    check_strings(column=column, word=word)
    settings = check_reading(reading, TABLE_READING)
    return read_examples(find_files(listed_paths(paths, "labelled spans")), settings, column, word)


def probe_request(
    labels: str | Iterable[str] | None, layers: list[int], piece: str, most: int | str, seed: int
) -> probing.Request:
    if str(piece).lower() not in PIECES:
        raise FactorizeError(f"--piece must be one of {', '.join(PIECES)}; got {piece!r}.")
    listed = labels if isinstance(labels, Iterable) and not isinstance(labels, str) else [labels]
    asked = None if labels is None else [str(label) for label in listed] or None
    return probing.Request(
        asked, layers, piece.lower(), parse_count(most, "--max-examples", 20), check_count(seed, "--seed", 0)
    )
