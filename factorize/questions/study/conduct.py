"""From a request to a study's result: what each study reads, and what it leaves in the run."""

from collections.abc import Callable
from dataclasses import replace
from itertools import compress

from factorize.errors import FactorizeError
from factorize.factors.factor import POSITIONAL_FACTORS
from factorize.model.source import ModelSource
from factorize.questions.study.attention.conduct import conduct_attention
from factorize.questions.study.inputs import Request, names_of, note_unparsed
from factorize.questions.study.outliers import study_outliers
from factorize.questions.study.positions import study_positions
from factorize.questions.study.senses import SENSE_FACTORS, study_senses
from factorize.questions.study.splitting import split_sentences
from factorize.questions.study.subject import Study
from factorize.questions.study.syntax import study_syntax
from factorize.questions.study.word_map import map_word

_SENSE = "Sense= in the MISC column, the tenth"


def _outliers(request: Request) -> Study:
    subject = request.load()
    return study_outliers(subject, request.windows(subject)[0], request.word)


def _positions(request: Request) -> Study:
    subject, other, settings = request.load(), None, request.settings
    if request.other_model is not None:
        other = ModelSource(request.other_model, "cpu", settings.trust_remote_code).load("", None, settings.dtype)
    found = study_positions(subject, *request.windows(subject), other)
    if subject.reader:
        marked = sorted(entry.factor for entry in found.factors or [])
        subject.reader.results(POSITIONAL_FACTORS).keep({0: marked}, "The marks on positional factors are")
    return found


def _senses(request: Request) -> Study:
    corpus, word, is_treebank = request.corpus, request.word, request.is_treebank
    given = request.sentences(corpus, _SENSE) if is_treebank or word is None or request.test else []
    test = request.sentences(request.test, _SENSE) if request.test else []
    tagged = [[s for s in part if any(w.sense for w in s.words)] for part in (given, test)]
    for part, source in zip(tagged, (corpus, request.test), strict=True):
        if source and not part and (word is None or request.test):
            raise FactorizeError(
                f"No word of {names_of(source.files)} has {_SENSE}. Give a file that has, or only --word."
            )
    subject, mapped = request.load(), None
    if word is not None and is_treebank:
        fits = subject.fit([sentence.text for sentence in given])
        texts = [(s.text, {w.start: w.sense for w in s.words if w.sense}) for s in compress(given, fits)]
        if not all(fits):
            subject.note(f"The map leaves out {fits.count(False):,} sentence(s) that are too long for the model.")
        mapped = map_word(subject, texts, word, subject.longest)
    elif word is not None:
        passages = corpus.passages(request.settings)
        mapped = map_word(subject, ((passage.text, {}) for passage in passages), word, subject.window)
    split = split_sentences(subject, tagged[0], tagged[1], request.treebank_words) if tagged[0] else None
    found = study_senses(subject, split, mapped)
    if subject.reader and found.factors is not None:
        telling = sorted({entry.factor for entry in found.factors if entry.is_telling})
        subject.reader.results(SENSE_FACTORS).keep({0: telling}, "The sense factors are")
    return found


def _syntax(request: Request) -> Study:
    given, test, unparsed = request.trees()
    subject = request.load()
    note_unparsed(subject, unparsed)
    subject = replace(subject, layers=sorted({0, *subject.layers}))  # layer 0 is a baseline
    return study_syntax(subject, given, test, request.treebank_words)


# Each study is listed with the arguments that it takes, of those that not all studies take.
STUDIES: dict[str, tuple[Callable[[Request], Study], set[str]]] = {
    "outliers": (_outliers, {"word"}),
    "positions": (_positions, {"other_model"}),
    "senses": (_senses, {"word", "test"}),
    "syntax": (_syntax, {"test"}),
    "attention": (conduct_attention, {"test", "pairs", "sentence", "head", "factor"}),
}
