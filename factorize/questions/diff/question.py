"""The request of `diff`."""

from functools import partial
from pathlib import Path
from typing import Any

from factorize.config import READING, Settings
from factorize.display import DisplayedList
from factorize.factors.factor import short_name, with_present_names
from factorize.model.source import ModelSource
from factorize.progress import Report
from factorize.questions import fields
from factorize.questions.diff.result import DIFFERENCES, ModelDifference
from factorize.questions.question import Question
from factorize.session import Session


class DiffRequest(fields.Request):
    """Code the same text through a fine-tuned model, and find the factors that grew, shrank or moved.

    The run keeps the answer.
    """

    other_model: ModelSource = fields.other_model(
        fields.REQUIRED, "A model that was fine-tuned from the run's, with the same tokenizer, width and depth."
    )
    corpus: fields.Files | None = fields.corpus(
        "By default, the run's own. Texts like those of the fine-tuning show the most."
    )
    texts: Any = fields.corpus_texts()
    layers: list[int] | None = fields.layers()
    max_tokens: int = fields.count(20_000, "The size of the seeded sample of the text.")
    n: int = fields.n(5, "How many factors of each kind get contexts and are shown. JSON lists all.")
    out: fields.Files | None = fields.out("Also write a page, as a .html file.")
    overwrite: bool = fields.overwrite()
    reading: dict[str, Any] = fields.reading(READING)


def _answer(session: Session, request: DiffRequest, report: Report) -> ModelDifference:
    from factorize.model.samples import given_corpus, own_windows, sample_windows
    from factorize.questions.diff.measure import ModelComparison

    if corpus := given_corpus(request.corpus, request.texts):
        corpus.check(settings := Settings(**request.reading))
    else:
        fields.require_corpus_for(request.reading)
    other, coder = request.other_model.load_relative(session.folder), session.coder()
    windows: list[Any]
    if corpus:
        windows, passages = sample_windows(corpus, settings, coder.cutter, request.max_tokens)
        about = ", ".join(Path(name).name for name in [*corpus.names.values()][:3]) or "texts from Python"
    else:
        (windows, passages), about = own_windows(session.reader, request.max_tokens), "the run's corpus"
    both, layers = ModelComparison(coder, other, [*windows], passages), sorted(session.layers(request.layers))
    fits, changed = both.compare(layers, request.n, partial(short_name, session.reader), report)
    return ModelDifference(session.model_name, Path(other.name).name, about, both.tokens, fits, DisplayedList(changed))


DIFF = Question(
    "diff",
    DiffRequest,
    _answer,
    route=None,
    kept=DIFFERENCES,
    kept_route="differences",
    depends_on=lambda _, request: request.other_model.fingerprint(),
    renamed=with_present_names,
    needs_tokens="`diff` compares two models token by token",
)
