"""Describing factors with a language model: first all descriptions are written, and then each is scored.

Both are stored as they come, so a job that was stopped goes on where it was.
"""

import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import TypeVar

import numpy as np

from factorize.errors import FactorizeError, option, warn
from factorize.factors.descriptions import LLM_DESCRIPTIONS, LLM_DRAFTS, Description
from factorize.progress import Progress, Report
from factorize.questions.describe.corpus_parts import CorpusParts
from factorize.questions.describe.llm_server import BadReply, LlmServer, LlmSettings, NoService
from factorize.questions.describe.llm_tasks import (
    EXCERPTS_PER_REQUEST,
    TESTS,
    Excerpt,
    Excerpts,
    accuracy,
    draw_texts,
    write_description,
)
from factorize.questions.describe.naming import Pile
from factorize.questions.describe.rules import other_factor
from factorize.questions.describe.run_names import run_pile
from factorize.session import Session
from factorize.store.reader import Reader
from factorize.store.results import Results

Answer = TypeVar("Answer")

_SHOWN, _TESTED, _FEWEST = 20, 10, 3  # excerpts that fire
_SCORING_REQUESTS = 2 * len(TESTS) * (2 * _TESTED // EXCERPTS_PER_REQUEST)
_SPARE_FACTORS = 3  # are described too where few are asked for, so that there is a control
_MOST_OUTAGES = 5  # factors in a row without service, after which the job stops
_SAVING_SECONDS = 1


# It takes a factor, whether to draw from the held-out part, and a count. It gives firing and silent excerpts.
Draw = Callable[[int, bool, int], tuple[list[Excerpt], list[Excerpt]]]


def _token_excerpts(session: Session, factors: list[int], report: Report) -> Draw:
    parts = CorpusParts(session.reader, session.coder, report)
    activations, excerpts = (
        parts.activations(factors),
        [Excerpts(parts, own) for own in (parts.searched, parts.held_out)],
    )
    return lambda factor, held_out, count: excerpts[held_out].draw(activations[factor], count, factor)


class _Job:
    """Describes the marked tokens of excerpts or, if they `are_whole`, sentences and passages."""

    def __init__(self, server: LlmServer, draw: Draw, are_whole: bool, layer_of: Callable[[int], int], report: Report):
        self._server, self._draw, self._are_whole, self._layer_of, self._report = (
            server,
            draw,
            are_whole,
            layer_of,
            report,
        )
        self.failures: dict[int, str] = {}

    def write(self, factor: int) -> str:
        firing, silent = self._draw(factor, False, _SHOWN)
        if min(len(firing), *map(len, self._draw(factor, True, _TESTED))) < _FEWEST:
            raise BadReply("it fires in too few windows, or in too many, to be described and tested")
        return write_description(self._server, firing, silent[:_TESTED] if self._are_whole else None)

    def score(self, factor: int, texts: dict[int, str]) -> Description:
        """Score a factor's description among all the `texts` that were written. Another of them is its control."""
        unlike = [own for own in sorted(texts) if own == factor or texts[own] != texts[factor]]
        if (other := other_factor(factor, np.array(unlike if len(unlike) > 1 else sorted(texts)))) < 0:
            raise BadReply("no other factor has a description that could be its control")
        firing, silent = self._draw(factor, True, _TESTED)
        excerpts, tests = [*firing[: len(silent)], *silent], ["detection"] if self._are_whole else TESTS
        excerpts = [excerpts[at] for at in np.random.default_rng(factor).permutation(len(excerpts))]
        own, control = ({t: accuracy(self._server, t, texts[at], excerpts) for t in tests} for at in (factor, other))
        score, control_score = (round(sum(found.values()) / len(found), 3) for found in (own, control))
        measures = {test: round(share, 3) for test, share in own.items()}
        return Description(
            texts[factor], score, control_score, self._server.settings.model, self._layer_of(factor), measures
        )

    def for_each(
        self, task: str, factors: list[int], work: Callable[[int], Answer], save: Callable[[dict[int, Answer]], None]
    ) -> None:
        """Do `work` on several threads. They are daemons, so that Ctrl-C does not wait for a slow server."""
        stop, unsaved, saved_at, outages = False, {}, 0.0, 0

        def attempt(factor: int) -> tuple[int, Answer | BadReply]:
            try:
                return factor, BadReply() if stop else work(factor)
            except BadReply as failure:
                return factor, failure

        if factors:
            self._report(Progress(task, 0, len(factors), "factors"))
        try:
            with ThreadPool(self._server.settings.concurrency) as pool:
                for done, (factor, answer) in enumerate(pool.imap_unordered(attempt, factors), 1):
                    if isinstance(answer, BadReply):
                        self.failures[factor] = str(answer)
                    else:
                        unsaved[factor] = answer
                    if (outages := outages + 1 if isinstance(answer, NoService) else 0) >= _MOST_OUTAGES:
                        raise FactorizeError(
                            f"The job has stopped, because for {outages} factors in a row {answer}. What is done is "
                            "stored, and the same command goes on from there. A slow server needs a longer "
                            f"{option('llm_timeout')}, and a busy one a lower {option('llm_concurrency')}."
                        )
                    if unsaved and time.monotonic() > saved_at + _SAVING_SECONDS:
                        save(unsaved)
                        unsaved, saved_at = {}, time.monotonic()
                    self._report(Progress(task, done, len(factors), "factors"))
        finally:
            stop = True
            if unsaved:
                save(unsaved)


def announcement(settings: LlmSettings, requests: int) -> str:
    key = f", with the key in {settings.key_variable}" if os.environ.get(settings.key_variable) else ""
    return (
        f"Excerpts of the corpus will go to {settings.host}{key}, in about {requests:,} requests to {settings.model}."
    )


def _report_failures(failures: dict[int, str], asked: int) -> None:
    causes = Counter(failures.values()).most_common(3)
    examples = {cause: factor for factor, cause in sorted(failures.items(), reverse=True)}
    listed = "; ".join(f"{cause} ({count:,} factor(s), such as factor {examples[cause]})" for cause, count in causes)
    if len(failures) == asked:
        raise FactorizeError(f"No factor was described: {listed}. Stored descriptions are as they were.")
    if failures:
        warn(f"{len(failures):,} factor(s) were not described: {listed}. The same command tries them again.")


def llm_description(reader: Reader, factor: int, model: str) -> Description | None:
    return reader.results(LLM_DESCRIPTIONS).read().get(factor, {}).get(model)


def describe_by_llm(session: Session, factors: list[int], settings: LlmSettings, report: Report) -> None:
    """Store a description by this model for each of the factors that has none yet."""
    reader = session.reader
    if not (missing := [factor for factor in factors if llm_description(reader, factor, settings.model) is None]):
        return
    scored, drafts = reader.results(LLM_DESCRIPTIONS), Results(reader.folder, LLM_DRAFTS, {"model": settings.model})
    live = np.random.default_rng(0).permutation(np.flatnonzero(reader.table.importance.any(axis=1))).tolist()
    known = {*missing, *drafts.read()}
    spare = [factor for factor in live if factor not in known][: max(0, 1 + _SPARE_FACTORS - len(known))]
    unwritten = [factor for factor in (*missing, *spare) if factor not in drafts.read()]
    are_whole = reader.folder.unit != "token"
    draw = (
        partial(draw_texts, run_pile(session, report))
        if are_whole
        else _token_excerpts(session, [*missing, *spare], report)
    )
    requests = len(unwritten) + _SCORING_REQUESTS // (1 + are_whole) * len(missing)
    report(Progress("describe", message=announcement(settings, requests)))

    def add_scored(new: dict[int, Description]) -> None:
        scored.add({factor: {**scored.read().get(factor, {}), settings.model: new[factor]} for factor in new})

    with closing(LlmServer(settings)) as server:
        job = _Job(server, draw, are_whole, reader.peak_layer, report)
        job.for_each("write", unwritten, job.write, drafts.add)
        texts = dict(drafts.read())
        job.for_each("score", [f for f in missing if f in texts], partial(job.score, texts=texts), add_scored)
    _report_failures({factor: job.failures[factor] for factor in missing if factor in job.failures}, len(factors))


def name_by_llm(
    pile: Pile, factors: list[int], layer: int, settings: LlmSettings, report: Report
) -> dict[int, Description]:
    """Describe some factors of a pile that is not the run's corpus, and store nothing."""
    spare = [factor for factor in np.argsort(-np.diff(pile.strengths.indptr)).tolist() if factor not in factors]
    texts, scored, written = dict[int, str](), dict[int, Description](), [*factors, *spare[: len(factors) < 2]]
    report(Progress("describe", message=announcement(settings, len(written) + _SCORING_REQUESTS // 2 * len(factors))))
    with closing(LlmServer(settings)) as server:
        job = _Job(server, partial(draw_texts, pile), True, lambda _: layer, report)
        job.for_each("write", written, job.write, texts.update)
        job.for_each("score", [f for f in factors if f in texts], partial(job.score, texts=texts), scored.update)
    _report_failures({factor: job.failures[factor] for factor in factors if factor in job.failures}, len(factors))
    return scored
