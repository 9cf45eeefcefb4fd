"""The calls that fill a run: all stages at once, or one at a time.

Each takes the settings of its stages as keywords, named as the flags are, and a `progress` callback. Each resumes
where it stopped, rebuilds those of its files that are damaged, and otherwise does nothing if it has finished.
"""

import os
from collections.abc import Iterable
from typing import Any

from factorize.api.run import Run
from factorize.arguments import Paths
from factorize.config import (
    ABOUT,
    EMBEDDINGS_HELP,
    PROCESS,
    STAGES,
    PathLike,
    Settings,
    gather_settings,
    parse_settings,
)
from factorize.corpus.embeddings import Embeddings
from factorize.corpus.reading import Corpus
from factorize.docstrings import documented
from factorize.errors import FactorizeError
from factorize.model.source import ModelSource
from factorize.pipeline.job import Job
from factorize.pipeline.stages import branch, fill
from factorize.progress import Report, silent
from factorize.ranks import Ranks
from factorize.session import Session
from factorize.store.writer import holds_run


def make_job(stages: tuple[str, ...], run: PathLike | None, keywords: dict[str, Any], needs_model: bool = True) -> Job:
    """Return the job for some stages. `keywords` holds the settings, and also `preset`, `config` and `progress`."""
    preset, config, report = (keywords.pop(name, None) for name in ("preset", "config", "progress"))
    loaded = None if isinstance(keywords.get("model"), str | os.PathLike) else keywords.pop("model", None)
    if "collect" not in stages:
        # A preset may span stages, but a keyword for a stage that is not run would be silently lost.
        for name in parse_settings(keywords):
            if name != "model" and ABOUT[name]["stages"] and not set(stages) & set(ABOUT[name]["stages"]):
                raise FactorizeError(
                    f"{name} is a setting of the stage '{ABOUT[name]['stages'][0]}', not of '{stages[0]}'."
                )
    asked = gather_settings(preset, config, keywords)
    if loaded is not None or (keywords.get("model") is None and not (needs_model and "collect" in stages)):
        asked.pop("model", None)
    given = asked.get("model") if loaded is None else loaded
    settings, ranks = Settings(**asked), Ranks.join()
    model = ModelSource.under(settings, given)
    if isinstance(run, Run) and given is None and not set(PROCESS) & set(asked):
        model = Session.of(run).source
    return Job(stages, asked, model, report if report and ranks.leads else silent, ranks)


def _start(
    stages: tuple[str, ...],
    corpus: Paths | None,
    out: PathLike | None,
    texts: Iterable[str] | None,
    keywords: dict[str, Any],
) -> Run:
    if out is None:
        raise FactorizeError('A run needs a folder, as in create_run("corpus.txt", "runs/first").')
    given = keywords.pop("embeddings", None)
    embeddings = None if given is None else Embeddings.of(given)
    job = make_job(stages, None, keywords, needs_model=embeddings is None)
    goes_on = corpus is None and texts is None and embeddings is None and holds_run(out)
    return Run(Session(fill(out, job, None if goes_on else Corpus(corpus, texts, True, embeddings)), job.model))


@documented(
    "The finished run.",
    'run = factorize.create_run("corpus.txt", "runs/mine", preset="bert", seed=1)',
    model="A Hub name, a folder, or a loaded `(model, tokenizer)` or `SentenceTransformer`. By default, BERT-base.",
    embeddings=EMBEDDINGS_HELP + " In Python it may be an array. The run then needs no model.",
    preset="Settings to start from: `demo`, `bert`, `gpt2`, `topics`, `lasso` or `paper`.",
    config="A TOML file of settings, which go over the preset's.",
    settings='Any flag of `factorize run` as a keyword, such as `max_tokens="100k"`, `factors=2000` or `sparsity=48`. '
    "These go over the file's.",
)
def create_run(
    corpus: Paths | None = None,
    out: PathLike | None = None,
    *,
    texts: Iterable[str] | None = None,
    model: Any = None,
    embeddings: Any = None,
    preset: str | None = None,
    config: PathLike | None = None,
    progress: Report | None = None,
    **settings: Any,
) -> Run:
    """Collect a model's states, train a dictionary, encode every token and index the result.

    After an interruption, the same call resumes. On a finished run it only checks the files.
    """
    keywords = {
        **settings,
        "model": model,
        "embeddings": embeddings,
        "preset": preset,
        "config": config,
        "progress": progress,
    }
    return _start(STAGES, corpus, out, texts, keywords)


@documented(
    "The run, which is ready for `train`.",
    'run = factorize.collect("corpus.txt", "runs/states", preset="bert")',
    settings="The other arguments of `create_run`. Settings of later stages are kept for those stages.",
)
def collect(
    corpus: Paths | None = None, out: PathLike | None = None, *, texts: Iterable[str] | None = None, **settings: Any
) -> Run:
    """Run the first stage alone: read the corpus, and store the model's states.

    For a run that has its text, no corpus is needed: its missing or damaged states are stored again.
    """
    return _start(("collect",), corpus, out, texts, settings)


@documented(
    "The run that has the dictionary, which is ready for `encode`.",
    'other = factorize.train("runs/bert", "runs/sparser", sparsity=4)',
    out="A folder for a new run, which shares the states of `run` and leaves that run as it is.",
    settings="The flags of `factorize train` as keywords, such as `factors`, `sparsity` or `seed`; and `progress`.",
)
def train(run: PathLike, out: PathLike | None = None, **settings: Any) -> Run:
    """Run the second stage alone: learn the dictionary from the stored states."""
    job = make_job(("train",), run, settings)
    return Run(Session(fill(run, job) if out is None else branch(run, out, job), job.model))


@documented(
    "The run, which is ready for `index`.",
    'factorize.encode("runs/again", contexts=20)',
    settings="The flags of `factorize encode` as keywords, such as `contexts` or `tol`; and `progress`.",
)
def encode(run: PathLike, **settings: Any) -> Run:
    """Run the third stage alone: code every token at every layer, and find importance and top contexts."""
    job = make_job(("encode",), run, settings)
    return Run(Session(fill(run, job), job.model))


@documented("The finished run.", 'factorize.index(factorize.encode("runs/again"))')
def index(run: PathLike, *, progress: Report | None = None) -> Run:
    """Run the fourth stage alone: prepare the top contexts for `Run.search`."""
    job = make_job(("index",), run, {"progress": progress})
    return Run(Session(fill(run, job), job.model))


@documented(
    "The finished run.",
    'factorize.demo("runs/demo", max_tokens="5k").highlights()',
    settings="The other arguments of `create_run`.",
)
def demo(out: PathLike = "runs/demo", **settings: Any) -> Run:
    """Make a small run of MiniLM on the language reference that comes with Python, in about a minute."""
    from factorize.corpus.demo import demo_texts

    return create_run(out=out, texts=demo_texts(), **{"preset": "demo", **settings})
