"""`study`: check what was passed, read the files, load the model, and put the result where it was asked for."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from factorize.analysis.reader import check_count
from factorize.api.arguments import Numbers, Paths, check_strings, distinct_numbers
from factorize.api.attention import conduct_attention
from factorize.api.request import Request, names_of, note_unparsed
from factorize.api.run import Run, open_run
from factorize.coding.model_source import ModelSource
from factorize.config import READING, PathLike, Settings, flag, parse_count, parse_settings
from factorize.corpus.reading import Corpus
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
from factorize.studies.syntax import study_syntax
from factorize.studies.word_map import map_word
from factorize.views import study_files
from factorize.views.studies import attention, outliers, positions, senses, syntax
from factorize.views.studies.parts import Draft, Namer

_SETTINGS = (*READING, "window", "revision", "dtype", "device", "trust_remote_code")
_SENSE = "Sense= in the MISC column, the tenth"


def _outliers(request: Request, name: Namer) -> tuple[Study, Draft]:
    subject = request.load()
    found = study_outliers(subject, request.windows(subject)[0], request.word)
    return found, outliers.draft(found, name)


def _positions(request: Request, name: Namer) -> tuple[Study, Draft]:
    subject, other, settings = request.load(), None, request.settings
    if request.other_model is not None:
        other = ModelSource(request.other_model, "cpu", settings.trust_remote_code).load("", None, settings.dtype)
    windows, documents = request.windows(subject)
    found = study_positions(subject, windows, documents, other)
    if subject.reader:
        marked = sorted(entry.factor for entry in found.factors or [])
        PositionalFactors(subject.reader.folder).keep({0: marked}, "The marks on positional factors are")
    return found, positions.draft(found, name, table_of(subject.model))


def _senses(request: Request, name: Namer) -> tuple[Study, Draft]:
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
    split = split_sentences(subject, tagged[0], tagged[1], request.treebank_words) if tagged[0] else None
    found = study_senses(subject, split, mapped)
    if subject.reader and found.factors is not None:
        telling = sorted({entry.factor for entry in found.factors if entry.is_telling})
        SenseFactors(subject.reader.folder).keep({0: telling}, "The sense factors are")
    return found, senses.draft(found, name)


def _syntax(request: Request, name: Namer) -> tuple[Study, Draft]:
    given, test, unparsed = request.trees()
    subject = request.load()
    note_unparsed(subject, unparsed)
    subject = replace(subject, layers=sorted({0, *subject.layers}))  # layer 0 is a baseline
    found = study_syntax(subject, given, test, request.treebank_words)
    return found, syntax.draft(found, name)


def _attention(request: Request, name: Namer) -> tuple[Study, Draft]:
    found = conduct_attention(request)
    return found, attention.draft(found, name)


# Each with the arguments that not all studies take.
_STUDIES = {
    "outliers": (_outliers, {"word"}),
    "positions": (_positions, {"other_model"}),
    "senses": (_senses, {"word", "test"}),
    "syntax": (_syntax, {"test"}),
    "attention": (_attention, {"test", "pairs", "sentence", "head", "factor"}),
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


def _traced(run: Run | None, factors: Numbers | None, layers: list[int] | None) -> tuple[list[int] | None, int | None]:
    """The factors whose writers are asked for, and their layer."""
    if factors is None and not layers:
        return None, None
    if run is None:
        raise FactorizeError("--factor and --layer say which factors to trace, so they need --run RUN.")
    if len(layers or []) > 1:
        raise FactorizeError("Factors are traced at one --layer. The heads of all layers are studied in any case.")
    run._folder.require("encode")
    chosen = None if factors is None else distinct_numbers(factors, run._reader.check_factor, "factor")
    return chosen, run._reader.check_layer(layers[0]) if layers else None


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
    pairs: bool = False,
    sentence: str | None = None,
    heads: str | Iterable[str] | None = None,
    factors: Numbers | None = None,
    layers: Numbers | None = None,
    max_tokens: int | str | None = None,
    seed: int = 0,
    overwrite: bool = False,
    progress: Report | None = None,
    **settings: Any,
) -> tuple[Study, Draft]:
    """`study`, with the tables that the command prints."""
    check_strings(name=name or "", word=word, sentence=sentence)
    if (name := (name or "").lower()) not in _STUDIES:
        raise FactorizeError(f"There is no study {name!r}. Choose one of: {', '.join(_STUDIES)}.")
    (work, takes), given = _STUDIES[name], {"word": word, "test": test, "other_model": other_model}
    given |= {"pairs": pairs or None, "sentence": sentence, "head": heads, "factor": factors}
    if unknown := sorted(set(settings) - set(_SETTINGS)):
        cure = f" Write {unknown[0]}s=." * (unknown[0] in ("head", "factor", "layer"))
        raise FactorizeError(f"A study has no keyword {unknown[0]!r}.{cure}")
    if idle := sorted({key for key, value in given.items() if value is not None} - takes):
        raise FactorizeError(f"The study {name!r} takes no {flag(idle[0])}.")
    if word is not None and not (word := word.strip()):
        raise FactorizeError("--word is empty. Give a word of the text.")
    asked, seed = parse_settings({**settings, "layers": layers}), check_count(seed, "--seed", 0, 2**32)
    opened, folder = _open(run, model, asked), None if out is None else study_files.check_folder(out, overwrite)
    has_text = name != "attention" or corpus is not None or texts is not None
    traced, layer = _traced(opened, factors, asked.get("layers")) if name == "attention" else (None, None)
    request = Request(
        corpus=Corpus(corpus, texts) if has_text else Corpus(None, []),
        has_text=has_text,
        pairs=bool(pairs),
        sentence=sentence,
        heads=heads,
        factors=traced,
        layer=layer,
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
        about = Path(found.model).name + f" on {names_of(files)}" * has_text + ", in pairs" * bool(pairs)
        page = draft.page(found, about + f", with the word “{word}”" * bool(word))
        if opened and has_text:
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
    """Study a model's `outliers`, `positions`, `senses`, `syntax` or `attention`, on files or on `texts=`.

    Give `model=`, or `run=` to find the factors too. `out=` is a folder for the figures and the page. The other
    keywords are named as the command's flags are, in the plural where those can be repeated.
    """
    return conduct(name, corpus, **options)[0]
