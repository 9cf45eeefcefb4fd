"""The request of `probe`."""

from typing import TYPE_CHECKING, Any

from factorize.config import TABLE_READING, Settings
from factorize.corpus.files import find_files
from factorize.model.alignment import PIECES
from factorize.progress import Report
from factorize.questions import fields
from factorize.questions.question import Question
from factorize.session import Session

if TYPE_CHECKING:
    from factorize.questions.probe.measure import Probe


class ProbeRequest(fields.Request):
    """Find the factor that best predicts a label at each layer, and score it on examples that did not choose it."""

    examples: fields.Files = fields.files(
        fields.REQUIRED, "Tables with the columns text, start, end and label; or CoNLL-U files.", is_argument=True
    )
    labels: list[str] | None = fields.names(
        "The labels to predict. By default, all with enough examples.", "L", "--label"
    )
    column: str | None = fields.word(
        None, "The labels' column. In CoNLL-U: upos (the default), xpos, deprel, lemma, or a key of FEATS or MISC.", "C"
    )
    word: str | None = fields.word(None, "Use only the examples of this word.")
    test: fields.Files | None = fields.files(None, "The examples to score on. By default, half choose and half score.")
    layers: list[int] | None = fields.layers()
    piece: str = fields.choice("first", PIECES, "Which token stands for a span of several.")
    max_examples: int = fields.count(10_000, "Of more examples than this, a seeded sample is taken.", 20)
    seed: int = fields.seed("The seed of the sample and of the split.")
    out: fields.Files | None = fields.out("Also draw the result, to a .png, .svg or .pdf file.")
    overwrite: bool = fields.overwrite()
    reading: dict[str, Any] = fields.reading(TABLE_READING)


def _answer(session: Session, request: ProbeRequest, report: Report) -> list["Probe"]:
    from factorize.corpus.examples import read_examples
    from factorize.questions.probe.measure import probe

    session.folder.require("train")
    choosing, scoring = (
        read_examples(find_files(paths), Settings(**request.reading), request.column, request.word) if paths else []
        for paths in (request.examples, request.test)
    )
    return probe(session, choosing, scoring, request, report)


PROBE = Question(
    "probe",
    ProbeRequest,
    _answer,
    route=None,
    needs_tokens="`probe` predicts the labels of words (`relate` and `flag` take those of rows)",
)
