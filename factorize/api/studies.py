"""`study`: check what was passed, read the files, load the model, and put the result where it was asked for."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from factorize.analysis.reader import check_count
from factorize.analysis.samples import sample_windows
from factorize.api.arguments import Numbers, Paths, check_strings
from factorize.api.run import Run, open_run
from factorize.coding.model_source import ModelSource
from factorize.config import READING, PathLike, Settings, flag, parse_count, parse_settings
from factorize.corpus.files import kind
from factorize.corpus.reading import Corpus
from factorize.corpus.sentences import Sentence, read_treebanks
from factorize.errors import FactorizeError
from factorize.pipeline.settings import collect_settings
from factorize.progress import Progress, Report, silent
from factorize.store.studies import Page, PositionalFactors, SenseFactors, StoredStudy
from factorize.studies.outliers import study_outliers
from factorize.studies.position_tables import table_of
from factorize.studies.positions import study_positions
from factorize.studies.senses import study_senses
from factorize.studies.splitting import split_sentences
from factorize.studies.subject import Study, Subject
from factorize.studies.syntax import study_syntax, with_trees
from factorize.studies.word_map import map_word
from factorize.views import study_files
from factorize.views.studies import outliers, positions, senses, syntax
from factorize.views.studies.parts import Draft, Namer

_PLAIN_TOKENS, _TREEBANK_WORDS = 50_000, 250_000
_SETTINGS = (*READING, "window", "revision", "dtype", "device", "trust_remote_code")
_SENSE = "Sense= in the MISC column, the tenth"


@dataclass(frozen=True)
class _Request:
    corpus: Corpus
    test: Corpus | None
    word: str | None
    other_model: Any
    tokens: int | None
    settings: Settings
    load: Callable[[], Subject]  # called once the files are known to be good

    def windows(self, subject: Subject) -> tuple:
        tokens = self.tokens or _PLAIN_TOKENS
        return sample_windows(self.corpus, self.settings, subject.model, subject.window, tokens, subject.seed)

    def sentences(self, corpus: Corpus, column: str) -> list[Sentence]:
        if not corpus.files:
            raise FactorizeError(f"Plain texts have no {column}. Give a CoNLL-U file that has.")
        return read_treebanks(corpus.files, self.settings, column)


def _names(files: list[Path]) -> str:
    return ", ".join(file.name for file in files[:3]) + " and more" * (len(files) > 3) or "text from Python"


def _outliers(request: _Request, name: Namer) -> tuple[Study, Draft]:
    subject = request.load()
    found = study_outliers(subject, request.windows(subject)[0], request.word)
    return found, outliers.draft(found, name)


def _positions(request: _Request, name: Namer) -> tuple[Study, Draft]:
    subject, other, settings = request.load(), None, request.settings
    if request.other_model is not None:
        other = ModelSource(request.other_model, "cpu", settings.trust_remote_code).load("", None, settings.dtype)
    windows, documents = request.windows(subject)
    found = study_positions(subject, windows, documents, other)
    if subject.reader:
        marked = sorted(entry.factor for entry in found.factors or [])
        PositionalFactors(subject.reader.folder).keep({0: marked}, "The marks on positional factors are")
    return found, positions.draft(found, name, table_of(subject.model))


def _senses(request: _Request, name: Namer) -> tuple[Study, Draft]:
    corpus, word = request.corpus, request.word
    is_treebank = bool(corpus.files) and all(kind(file) == "conllu" for file in corpus.files)
    given = request.sentences(corpus, _SENSE) if is_treebank or word is None or request.test else []
    test = request.sentences(request.test, _SENSE) if request.test else []
    tagged = [[s for s in part if any(w.sense for w in s.words)] for part in (given, test)]
    for part, source in zip(tagged, (corpus, request.test), strict=True):
        if source and not part and (word is None or request.test):
            raise FactorizeError(
                f"No word of {_names(source.files)} has {_SENSE}. Give a file that has, or only --word."
            )
    subject, mapped = request.load(), None
    if word is not None and is_treebank:
        fits = subject.fit([sentence.text for sentence in given])
        texts = [
            (s.text, {w.start: w.sense for w in s.words if w.sense}) for s, fit in zip(given, fits, strict=True) if fit
        ]
        if not all(fits):
            subject.note(f"The map leaves out {fits.count(False):,} sentence(s) that are too long for the model.")
        mapped = map_word(subject, texts, word, subject.longest)
    elif word is not None:
        mapped = map_word(
            subject, ((passage.text, {}) for passage in corpus.passages(request.settings)), word, subject.window
        )
    split = split_sentences(subject, tagged[0], tagged[1], request.tokens or _TREEBANK_WORDS) if tagged[0] else None
    found = study_senses(subject, split, mapped)
    if subject.reader and found.factors is not None:
        telling = sorted({entry.factor for entry in found.factors if entry.is_telling})
        SenseFactors(subject.reader.folder).keep({0: telling}, "The sense factors are")
    return found, senses.draft(found, name)


def _syntax(request: _Request, name: Namer) -> tuple[Study, Draft]:
    (given, unparsed), (test, more) = (
        with_trees(request.sentences(part, "HEAD column"), _names(part.files)) if part else ([], 0)
        for part in (request.corpus, request.test)
    )
    subject = request.load()
    if unparsed + more:
        subject.note(f"{unparsed + more:,} sentence(s) are left out, as their HEAD column is empty.")
    subject = replace(subject, layers=sorted({0, *subject.layers}))  # layer 0 is a baseline
    found = study_syntax(subject, given, test, request.tokens or _TREEBANK_WORDS)
    return found, syntax.draft(found, name)


# Each with the arguments that not all studies take.
_STUDIES = {
    "outliers": (_outliers, {"word"}),
    "positions": (_positions, {"other_model"}),
    "senses": (_senses, {"word", "test"}),
    "syntax": (_syntax, {"test"}),
}


def _subject(run: Run | None, model: Any, asked: dict[str, Any], seed: int, report: Report) -> Subject:
    settings = Settings(**asked)
    report(Progress("load", unit="models", message="the model"))
    if run is None:
        source = ModelSource(model, settings.device, settings.trust_remote_code)
        loaded, reader, coder = source.load("", settings.revision, settings.dtype), None, None
    else:
        loaded, reader, coder = run._coder.model, run._reader, run._coder
        asked = {"window": coder.window, **asked, "layers": run._layers(settings.layers)}
    report(Progress("load", 1, 1, "models"))
    settings = collect_settings(asked, loaded)
    assert settings.layers and settings.window
    return Subject(loaded, settings.layers, settings.window, seed, report, reader, coder)


def _open(run: PathLike | None, model: Any, asked: dict[str, Any]) -> Run | None:
    if run is None:
        if model is None:
            raise FactorizeError("Say what to study: --model NAME, or --run RUN for a run's model and its factors.")
        return None
    if fixed := sorted({"revision", "dtype"} & set(asked)):
        raise FactorizeError(f"A run fixes its model, so {flag(fixed[0])} cannot go with --run.")
    process = {name: asked[name] for name in ("device", "trust_remote_code") if name in asked}
    opened = run if isinstance(run, Run) and model is None and not process else open_run(run, model=model, **process)
    opened._folder.require("train")
    return opened


def conduct(
    name: str,
    corpus: Paths | None = None,
    *,
    texts: Iterable[str] | None = None,
    model: Any = None,
    run: PathLike | None = None,
    out: PathLike | None = None,
    test: Paths | None = None,
    word: str | None = None,
    other_model: Any = None,
    layers: Numbers | None = None,
    max_tokens: int | str | None = None,
    seed: int = 0,
    overwrite: bool = False,
    progress: Report | None = None,
    **settings: Any,
) -> tuple[Study, Draft]:
    """`study`, with the tables that the command prints."""
    check_strings(name=name or "", word=word)
    if (name := (name or "").lower()) not in _STUDIES:
        raise FactorizeError(f"There is no study {name!r}. Choose one of: {', '.join(_STUDIES)}.")
    (work, takes), given = _STUDIES[name], {"word": word, "test": test, "other_model": other_model}
    if idle := sorted(
        {key for key, value in given.items() if value is not None} - takes | set(settings) - set(_SETTINGS)
    ):
        raise FactorizeError(f"The study {name!r} takes no {flag(idle[0])}.")
    if word is not None and not (word := word.strip()):
        raise FactorizeError("--word is empty. Give a word of the text.")
    asked, seed = parse_settings({**settings, "layers": layers}), check_count(seed, "--seed", 0, 2**32)
    opened, folder = _open(run, model, asked), None if out is None else study_files.check_folder(out, overwrite)
    request = _Request(
        corpus=Corpus(corpus, texts),
        test=None if test is None else Corpus(test, None),
        word=word,
        other_model=other_model,
        tokens=None if max_tokens is None else parse_count(max_tokens, "--max-tokens", 1),
        settings=Settings(**asked),
        load=lambda: _subject(opened, model, asked, seed, progress or silent),
    )
    request.corpus.check(request.settings)
    found, draft = work(request, opened.factor if opened and opened._folder.is_finished("encode") else lambda _: None)
    files = request.corpus.files + (request.test.files if request.test else [])
    if opened or folder:
        page = draft.page(
            found, f"{Path(found.model).name} on {_names(files)}" + f", with the word “{word}”" * bool(word)
        )
        if opened:
            _keep(opened, page, found)
        if folder:
            study_files.write_folder(folder, page, found)
    return found, draft


def _keep(run: Run, page: Page, found: Study) -> None:
    """A study of the same files and word, at the same layers, replaces the earlier one."""
    layers = [entry.layer for entry in getattr(found, "layers", [])]
    key = {
        "study": page.study,
        "about": hashlib.sha256(page.about.encode(errors="replace")).hexdigest(),
        "layers": layers,
    }
    StoredStudy(run._folder, key).keep({0: page}, "The study's page is")


def study(name: str, corpus: Paths | None = None, **options: Any) -> Study:
    """Study a model's `outliers`, `positions`, `senses` or `syntax`, on files or on `texts=`.

    Give `model=`, or `run=` to find the factors too. `out=` is a folder for the figures and the page. The other
    keywords are named as the command's flags are.
    """
    return conduct(name, corpus, **options)[0]
