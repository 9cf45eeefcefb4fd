"""`study`: check what was passed, read the files, load the model, and put the result where it was asked for."""

from collections.abc import Iterable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from factorize.api.arguments import Paths, check_strings, check_texts
from factorize.api.numbers import Factors, Numbers, check_count
from factorize.api.run import Run, open_run
from factorize.config import PROCESS, READING, PathLike, Settings, parse_count, parse_settings
from factorize.corpus.reading import Corpus
from factorize.errors import FactorizeError, flag, warn
from factorize.model.source import ModelSource
from factorize.pipeline.settings import collect_settings
from factorize.progress import Progress, Report, silent
from factorize.questions.study.conduct import STUDIES
from factorize.questions.study.inputs import Request, names_of
from factorize.questions.study.pages import keep_study
from factorize.questions.study.position_tables import table_of
from factorize.questions.study.subject import Study, Subject
from factorize.questions.study.views import files as study_files
from factorize.questions.study.views.parts import Draft, Namer
from factorize.signals import interruptible

_SETTINGS = (*READING, "window", "revision", "dtype", *PROCESS)


def _subject(run: Run | None, model: Any, asked: dict[str, Any], seed: int, report: Report) -> Subject:
    settings = Settings(**asked)
    report(Progress("load", unit="models", message="the model"))
    if run is None:
        source = ModelSource.under(settings, model)
        loaded, reader, coder = source.load("", settings.revision, settings.dtype), None, None
    else:
        reader, coder = run._reader, run._coder
        loaded = coder.model
        asked = {"window": coder.cutter.window, **asked, "layers": run._layers(settings.layers)}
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
    process = {name: asked[name] for name in PROCESS if name in asked}
    opened = run if isinstance(run, Run) and model is None and not process else open_run(run, model=model, **process)
    opened._refresh().require("train")
    return opened


def _traced(run: Run | None, factors: Factors | None, layers: list[int] | None) -> tuple[list[int] | None, int | None]:
    """The factors whose writers are asked for, and their layer."""
    if factors is None and not layers:
        return None, None
    if run is None:
        raise FactorizeError("--factor and --layer say which factors to trace, so they need --run RUN.")
    if len(layers or []) > 1:
        raise FactorizeError("Factors are traced at one --layer. The heads of all layers are studied in any case.")
    run._folder.require("encode")
    chosen = None if factors is None else run._factors(factors)
    return chosen, run._layer(layers[0]) if layers else None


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
    factors: Factors | None = None,
    layers: Numbers | None = None,
    max_tokens: int | str | None = None,
    seed: int = 0,
    overwrite: bool = False,
    progress: Report | None = None,
    **settings: Any,
) -> tuple[Study, Draft]:
    """`study`, with the tables that the command prints."""
    check_strings(name=name or "", word=word, sentence=sentence)
    if (name := (name or "").lower()) not in STUDIES:
        raise FactorizeError(f"There is no study {name!r}. Choose one of: {', '.join(STUDIES)}.")
    (work, takes), given = STUDIES[name], {"word": word, "test": test, "other_model": other_model}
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
        sentence=None if sentence is None else check_texts(sentence)[0],
        heads=heads,
        factors=traced,
        layer=layer,
        test=None if test is None else Corpus(test, None),
        word=word,
        other_model=other_model,
        tokens=None if max_tokens is None else parse_count(max_tokens, "--max-tokens", 1),
        settings=Settings(**asked),
        load=cache(lambda: _subject(opened, model, asked, seed, progress or silent)),
    )
    request.corpus.check(request.settings)
    with interruptible():
        found: Any = work(request)
    namer: Namer = opened.factor if opened and opened._folder.is_finished("encode") else lambda _: None
    table = [table_of(request.load().model)] if name == "positions" else []
    draft = import_module(f"factorize.questions.study.views.{name}").draft(found, namer, *table)
    files = request.corpus.files + (request.test.files if request.test else [])
    if opened or folder:
        about = Path(found.model).name + f" on {names_of(files)}" * has_text + ", in pairs" * bool(pairs)
        page = draft.page(found, about + f", with the word “{word}”" * bool(word))
        if opened and has_text:
            keep_study(opened._folder, page, [entry.layer for entry in getattr(found, "layers", [])])
        if folder:
            try:
                study_files.write_folder(folder, page, found)
            except FactorizeError as error:  # the disk has filled meanwhile
                warn(f"The study's files are not kept. {error}")
    return found, draft


def study(name: str, corpus: Paths | None = None, **options: Any) -> Study:
    """Study a model's geometry or its attention, and find the factors that go with what the study finds.

    Parameters
    ----------
    name : str
        `outliers`, `positions`, `senses`, `syntax` or `attention`.
    corpus : path or list of paths, optional
        The files to study. `syntax` needs CoNLL-U files with trees.
    **options
        Give `model`, or `run` to find its factors too. `texts` takes strings in place of files, and `out` is a folder
        for the figures and the page. The others are the flags of `factorize study`: `test`, `word`, `other_model`,
        `pairs`, `sentence`, `heads`, `factors`, `layers`, `max_tokens`, `seed`, `overwrite`, the flags that say how
        files are read, and `progress`.

    Returns
    -------
    Study
        The study's result. Each study adds attributes of its own.

    Examples
    --------
    >>> factorize.study("outliers", "corpus.txt", run="runs/bert", max_tokens="2k").layers[0]
    """
    return conduct(name, corpus, **options)[0]
