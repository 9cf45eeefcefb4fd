"""The request of `study`. Unlike the other questions, it may be asked of a model without a run."""

from typing import Any

from factorize.arguments import Paths, check_choice
from factorize.config import PROCESS, READING, PathLike, Settings, parse_settings
from factorize.docstrings import documented
from factorize.errors import FactorizeError, option
from factorize.factors.factor import POSITIONAL_FACTORS
from factorize.model.source import ModelSource
from factorize.progress import Report, silent
from factorize.questions import fields
from factorize.questions.question import Question
from factorize.questions.study.attention.writers import WRITERS
from factorize.questions.study.pages import SENSE_FACTORS, STUDY_PAGE, Study
from factorize.session import Session
from factorize.signals import interruptible

# Each study is listed with its help, and with the fields that it takes of those that not all studies take.
STUDIES = {
    "outliers": ("Dimensions that dominate the states, tokens of huge norm, and how to normalise.", ["word"]),
    "positions": ("Learned positions, and how well each layer knows position and distance.", ["other_model"]),
    "senses": ("A map of one word's uses, and how well the nearest centroid tells senses apart.", ["word", "test"]),
    "syntax": ("The structural probe: how well distances between states give dependency trees.", ["test"]),
    "attention": (
        "What each head looks at, how well heads give syntax and coreference, and which heads write a factor.",
        ["test", "pairs", "sentence", "heads", "factors"],
    ),
}
_SETTINGS = (*READING, "window", "revision", "dtype")


def unused_fields(name: str) -> set[str]:
    """Return the fields of the request that one study does not take."""
    return {field for _, own in STUDIES.values() for field in own} - set(STUDIES[name][1])


def _check_factors(factors: Any, _: str, session: Session | None) -> list[int]:
    if session is None:
        raise FactorizeError(f"{option('factors')} says which factors to trace, so it needs {option('run')}.")
    return session.factors(factors)


class StudyRequest(fields.Request):
    """Study a model's geometry or its attention, and find the factors that go with what the study finds."""

    name: str = fields.declare(
        fields.REQUIRED, "The study.", lambda name, *_: check_choice(name, "name", STUDIES), None
    )
    corpus: fields.Files | None = fields.files(
        None,
        "Any corpus. `syntax` needs CoNLL-U with trees, and `senses` needs `word`, or CoNLL-U with Sense= in MISC. "
        "`attention` tells more of CoNLL-U with trees, and with Entity= in MISC.",
        is_argument=True,
    )
    texts: Any = fields.corpus_texts()
    test: fields.Files | None = fields.files(None, "Score on these files, and not on a quarter of the others.")
    word: str | None = fields.word(None, "A word whose state is drawn, or whose uses are mapped at each layer.")
    other_model: ModelSource | None = fields.declare(
        None, "Compare this model's table of positions and its tokenizer.", lambda v, *_: v, str, metavar="NAME"
    )
    pairs: bool = fields.switch(False, "Feed the model pairs of consecutive passages.")
    sentence: str | None = fields.text(None, "Draw this text's attention.")
    heads: list[str] | None = fields.names("Heads to draw, such as 8-10.", "L-H", "--head")
    factors: list[int] | None = fields.declare(
        None, "The factors whose writers are traced.", _check_factors, list[int], metavar="F", flag="--factor"
    )
    layers: list[int] | None = fields.declare(
        None,
        "The layers to study; by default all. For `attention`, the one at which factors are traced.",
        lambda layers, *_: parse_settings({"layers": layers})["layers"],
        list[int],
        metavar="L",
        flag="--layer",
    )
    max_tokens: int | None = fields.count(
        None, "The size of the seeded sample. By default, 50k tokens of plain text or 250k words of a treebank."
    )
    seed: int = fields.seed("The seed of the samples and of the split.", most=2**32)
    out: PathLike | None = fields.declare(
        None, "A folder for the figures and the page.", lambda v, *_: v, str, metavar="DIR", shapes_answer=False
    )
    overwrite: bool = fields.overwrite()
    settings: dict[str, Any] = fields.reading(_SETTINGS)

    def __post_init__(self) -> None:
        if idle := sorted(name for name in unused_fields(self.name) if getattr(self, name) not in (None, False)):
            raise FactorizeError(f"The study {self.name!r} takes no {option(idle[0])}.")
        if self.word is not None and not self.word.strip():
            raise FactorizeError(f"{option('word')} is empty. Give a word of the text.")


def _open(run: PathLike | None, model: Any, process: dict[str, Any], settings: dict[str, Any]) -> Session | None:
    if run is None:
        if model is None:
            raise FactorizeError(f"Say what to study: {option('model')}, or {option('run')} for its factors too.")
        return None
    if fixed := sorted({"revision", "dtype"} & set(settings)):
        raise FactorizeError(f"A run fixes its model, so {option(fixed[0])} cannot go with {option('run')}.")
    return Session.of(run) if model is None and not process else Session.open(run, model, **process)


def ask_study(options: dict[str, Any]) -> tuple[Study, Any]:
    """Check the arguments of `study` and conduct it. Return its result, and the tables that the command prints."""
    from factorize.questions.study.conduct import conduct

    run, model, progress = (options.pop(name, None) for name in ("run", "model", "progress"))
    process = parse_settings({name: options.pop(name) for name in PROCESS if name in options})
    settings = parse_settings({name: options.pop(name) for name in _SETTINGS if name in options})
    if unknown := sorted(set(options) - set(fields.fields_of(StudyRequest))):
        cure = f" Write {unknown[0]}s=." * (unknown[0] in ("head", "factor", "layer"))
        raise FactorizeError(f"A study has no keyword {unknown[0]!r}.{cure}")
    if options.get("other_model") is not None:
        options["other_model"] = ModelSource(options["other_model"], "cpu", process.get("trust_remote_code", False))
    session = _open(run, model, process, settings)
    with session.one_run() if session else interruptible():
        request = fields.make_request(StudyRequest, options | {"settings": settings}, session)
        source = session.source if session else ModelSource.under(Settings(**process), model)
        return conduct(STUDY, session, source, request, progress or silent)


@documented(
    "The study's result. Each study adds fields of its own.",
    'factorize.study("outliers", "corpus.txt", run="runs/bert", max_tokens="2k").layers[0]',
    name="`outliers`, `positions`, `senses`, `syntax` or `attention`.",
    corpus="The files to study. `syntax` needs CoNLL-U files with trees.",
    options="Give `model`, or `run` to find its factors too. `texts` takes strings in place of files, and `out` is a "
    "folder for the figures and the page. The others are the flags of `factorize study`: `test`, `word`, "
    "`other_model`, `pairs`, `sentence`, `heads`, `factors`, `layers`, `max_tokens`, `seed`, `overwrite`, the "
    "flags that say how files are read, and `progress`.",
)
def study(name: str, corpus: Paths | None = None, **options: Any) -> Study:
    """Study a model's geometry or its attention, and find the factors that go with what the study finds."""
    return ask_study({"name": name, "corpus": corpus, **options})[0]


def _answer(session: Session, request: StudyRequest, report: Report) -> Study:
    from factorize.questions.study.conduct import conduct

    return conduct(STUDY, session, session.source, request, report)[0]


# A study keeps its page, and not its result. `conduct` does that.
STUDY: Question[StudyRequest, Study] = Question(
    "study",
    StudyRequest,
    _answer,
    route=None,
    kept=STUDY_PAGE,
    depends_on=lambda _, request: request.other_model and request.other_model.fingerprint(),
    stores=(POSITIONAL_FACTORS, SENSE_FACTORS, WRITERS),
)
