"""The request of `evaluate`."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from factorize.config import READING, Settings
from factorize.errors import FactorizeError, warn
from factorize.progress import Report
from factorize.questions import fields
from factorize.questions.evaluate.result import EVALUATION, Evaluation, advice_for
from factorize.questions.question import Question
from factorize.session import Session
from factorize.store.results import Results

if TYPE_CHECKING:
    from factorize.model.samples import Sample


class MeasuredText(fields.Request):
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

        reader, load_model = session.reader, cache(partial(session.source.load_states_for, session.folder))
        if corpus := given_corpus(self.corpus, self.texts):
            sample = corpus_sample(reader, load_model, corpus, Settings(**self.reading), self.max_tokens)
            return sample, corpus.fingerprint()
        fields.require_corpus_for(self.reading)
        if not session.folder.has("corpus"):
            raise FactorizeError(f"{session.folder.name} was exported without its whole text. Give a corpus to use.")
        if not own.any():
            raise FactorizeError(f"{session.folder.name} is too small to have held-out text. Give a corpus to use.")
        return run_sample(reader, load_model, own, self.max_tokens), None


class EvaluateRequest(MeasuredText):
    """Measure the dictionary at each layer, beside random atoms and PCA at the same sparsity, and say what to change.

    Without a corpus, it is measured on the run's held-out passages. The run keeps the result.
    """

    layers: list[int] | None = fields.layers()
    loss_tokens: int = fields.count(
        2000,
        "On how many of the tokens the loss is measured. That is slow. With 0, it and the word part are left out.",
        0,
    )


def _has_head_now(load_model: Callable[[], Any]) -> bool:
    """Say whether the model has its head. A stored evaluation has no loss if the model lacked its head then."""
    from factorize.model.head import has_head

    try:
        return has_head(load_model())
    except FactorizeError as error:
        warn(f"The stored evaluation has no loss, and the model is needed to find one. {error}")
        return False


def _answer(session: Session, request: EvaluateRequest, report: Report) -> Evaluation:
    from factorize.model.samples import run_sample
    from factorize.questions.evaluate.measure import TRAINING_TOKENS, evaluate

    reader, layers, asked = session.reader, sorted(session.layers(request.layers)), request.loss_tokens
    if session.folder.unit != "token":  # No pass of the model can go on from the state of a whole text.
        if asked not in (0, EvaluateRequest.loss_tokens):
            session.folder.require_tokens("The model's loss is measured with other states for its tokens")
        asked = 0
    tol, held_out = reader.dictionary.tol, reader.layout.held_out
    sample, text = request.sample(session, held_out)
    key = {"text": text, "tokens": sample.tokens, "layers": layers, "loss_tokens": sample.first(asked).tokens}
    stored = Results(session.folder, EVALUATION, key | {"tol": tol, "word": True})
    found = stored.read().get(0)
    if found is None or (asked and found.loss is None and _has_head_now(sample.load_model)):
        training = run_sample(reader, sample.load_model, ~held_out, TRAINING_TOKENS * session.folder.has("corpus"))
        found = evaluate(reader.dictionary_on(session.source.device).at_layers(layers), sample, training, asked, report)
        stored.keep({0: found}, "The evaluation is")
    return replace(found, warnings=advice_for(found, session.folder))


EVALUATE = Question("evaluate", EvaluateRequest, _answer, route=None, stores=(EVALUATION,))
