"""From a request to a study's result: what each study reads, and what it leaves in the run."""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from factorize.errors import FactorizeError, option, warn
from factorize.factors.factor import POSITIONAL_FACTORS
from factorize.model.source import ModelSource
from factorize.progress import Report
from factorize.questions.answers import input_contents, keep_answer
from factorize.questions.question import Question
from factorize.questions.study.attention.study import conduct_attention
from factorize.questions.study.inputs import StudyInputs, names_of, note_unparsed
from factorize.questions.study.outliers import study_outliers
from factorize.questions.study.pages import SENSE_FACTORS, Study
from factorize.questions.study.positions import study_positions, table_of
from factorize.questions.study.senses import study_senses
from factorize.questions.study.splitting import split_sentences
from factorize.questions.study.syntax import study_syntax
from factorize.questions.study.views import check_folder, write_folder
from factorize.questions.study.views.parts import Draft
from factorize.questions.study.word_map import map_word
from factorize.render.tables import namer
from factorize.session import Session

if TYPE_CHECKING:
    from factorize.questions.study.question import StudyRequest

_SENSE = "Sense= in the MISC column, the tenth"


def _outliers(inputs: StudyInputs) -> Study:
    subject = inputs.subject
    return study_outliers(subject, inputs.windows(subject)[0], inputs.word)


def _positions(inputs: StudyInputs) -> Study:
    subject, source = inputs.subject, inputs.request.other_model
    other = source.load("", None, inputs.settings.dtype) if source else None
    found = study_positions(subject, *inputs.windows(subject), other)
    if subject.reader:
        marked = sorted(entry.factor for entry in found.factors or [])
        subject.reader.results(POSITIONAL_FACTORS).keep({0: marked}, "The marks on positional factors are")
    return found


def _senses(inputs: StudyInputs) -> Study:
    corpus, word, is_treebank = inputs.corpus, inputs.word, inputs.is_treebank
    given = inputs.sentences(corpus, _SENSE) if is_treebank or word is None or inputs.test else []
    test = inputs.sentences(inputs.test, _SENSE) if inputs.test else []
    tagged = [[s for s in part if any(w.sense for w in s.words)] for part in (given, test)]
    for part, source in zip(tagged, (corpus, inputs.test), strict=True):
        if source and not part and (word is None or inputs.test):
            raise FactorizeError(
                f"No word of {names_of(source.files)} has {_SENSE}. Give a file that has, or only {option('word')}."
            )
    subject, mapped = inputs.subject, None
    if word is not None and is_treebank:
        fits = subject.fit([sentence.text for sentence in given])
        texts = [(s.text, {w.start: w.sense for w in s.words if w.sense}) for s in compress(given, fits)]
        if not all(fits):
            subject.note(f"The map leaves out {fits.count(False):,} sentence(s) that are too long for the model.")
        mapped = map_word(subject, texts, word, subject.longest)
    elif word is not None:
        passages = corpus.passages(inputs.settings)
        mapped = map_word(subject, ((passage.text, {}) for passage in passages), word, subject.window)
    split = split_sentences(subject, tagged[0], tagged[1], inputs.treebank_words) if tagged[0] else None
    found = study_senses(subject, split, mapped)
    if subject.reader and found.factors is not None:
        telling = sorted({entry.factor for entry in found.factors if entry.is_telling})
        subject.reader.results(SENSE_FACTORS).keep({0: telling}, "The sense factors are")
    return found


def _syntax(inputs: StudyInputs) -> Study:
    given, test, unparsed = inputs.trees()
    subject = inputs.subject
    note_unparsed(subject, unparsed)
    subject = replace(subject, layers=sorted({0, *subject.layers}))  # layer 0 is a baseline
    return study_syntax(subject, given, test, inputs.treebank_words)


_STUDIES: dict[str, Callable[[StudyInputs], Any]] = {
    "outliers": _outliers,
    "positions": _positions,
    "senses": _senses,
    "syntax": _syntax,
    "attention": conduct_attention,
}


def conduct(
    question: Question, session: Session | None, source: ModelSource, request: "StudyRequest", report: Report
) -> tuple[Study, Draft]:
    """Conduct a study, keep its page in any run, and write any folder. Return its result, and its tables."""
    inputs, name = StudyInputs(request, session, source, report), request.name
    folder = None if request.out is None else check_folder(request.out, request.overwrite)
    if session:
        session.folder.require("train")
    inputs.corpus.check(inputs.settings)
    contents = input_contents(request) if session else None
    found = _STUDIES[name](inputs)
    table = [table_of(inputs.subject.model)] if name == "positions" else []
    views = import_module(f"{__package__}.views.{name}")
    draft: Draft = views.draft(found, namer(session) if session else lambda _: None, *table)
    if session or folder:
        files = inputs.corpus.files + (inputs.test.files if inputs.test else [])
        about = Path(found.model).name + f" on {names_of(files)}" * inputs.has_text + ", in pairs" * request.pairs
        page = draft.page(found, about + f", with the word “{inputs.word}”" * bool(inputs.word))
        if session:
            keep_answer(question, session, request, contents, page)
        if folder:
            try:
                write_folder(folder, page, found)
            except FactorizeError as error:  # the disk has filled meanwhile
                warn(f"The study's files are not kept. {error}")
    return found, draft
