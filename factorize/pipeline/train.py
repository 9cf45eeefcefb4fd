"""The stage `train`: the normalisation, the atoms and the penalty, with held-out figures along the way.

A step's batch depends on the seed and the step's number alone, so a resumed run ends as an unbroken one would,
and several ranks, which share each batch, end as one would but for rounding.
"""

import time
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from factorize.config import Settings
from factorize.dictionary.dictionary import Dictionary
from factorize.errors import FactorizeError
from factorize.learning.defaults import default_sparsity
from factorize.learning.encoder_fitting import Thresholds
from factorize.learning.engine import Engine, on_host
from factorize.learning.learner import TRIAL_STATES, Learner, LearnerState, first_state, make_engine
from factorize.learning.tiered_learner import TieredLearner
from factorize.learning.tiers import plan_phases, share_done
from factorize.pipeline.checkpoint import CHECKPOINT, read_curve, read_state, read_tiered_state, write_checkpoint
from factorize.pipeline.held_out import check_held_out, curve_point, held_out_fit
from factorize.pipeline.job import Job
from factorize.pipeline.sampling import Batches, TrainingTokens, fit_normalization, read_layers
from factorize.pipeline.settings import asked_of, freeze, train_settings
from factorize.pipeline.settling import settled, with_hierarchy
from factorize.pipeline.untrained import Finish, adopt_atoms, copy_dictionary
from factorize.progress import Progress
from factorize.ranks import ALONE
from factorize.solvers.choice import takes_fista
from factorize.store.dictionary import DICTIONARY
from factorize.store.layout import Layout
from factorize.store.manifest import CurvePoint, TrainSummary
from factorize.store.states import StateStore
from factorize.store.writer import Writer
from factorize.threads import serial_blas

CHECKPOINT_SECONDS = 20
_CURVE_POINTS = 10
_CURVE_STATES = 2048
_SETTLING_STATES = 8192


def train(writer: Writer, job: Job) -> None:
    folder, started = writer.folder, time.perf_counter()
    layout = Layout.load(folder)
    store, asked = StateStore(folder, layout), asked_of(folder, "train", job)

    def finish(dictionary: Dictionary, **history: Any) -> None:
        # A mended dictionary is the very same, so its figures stand.
        if not (summary := folder.stage("train").summary):
            held_out = held_out_fit(store, dictionary)
            if "dictionary" not in asked:
                check_held_out(held_out, folder.settings("train"), is_imported=bool(job.imported))
            summary = TrainSummary(dictionary.penalty, held_out, time.perf_counter() - started, **history)
        writer.put(DICTIONARY, dictionary.arrays())
        writer.finish("train", [DICTIONARY], summary)

    # A path in a manifest may be a stranger's, so the user must name it again.
    if (folder.manifest.imported and not job.imported) or ("dictionary" in asked and "dictionary" not in job.asked):
        raise FactorizeError(f"{folder.name} takes its dictionary from elsewhere. Run `{folder.command('train')}`.")
    if "dictionary" in asked:
        writer.lead(lambda: copy_dictionary(writer, asked, job, finish))
        return
    folder.require_part("states")
    if job.imported:
        writer.lead(lambda: adopt_atoms(writer, store, asked, job, finish))
        return
    settings = writer.lead(
        lambda: freeze(writer, "train", job, train_settings(asked, layout, len(folder.layers), store.width))
    )
    training = (_TieredTraining if settings.tiers else _FlatTraining)(writer, store, settings, job)
    with serial_blas():  # once, and not in each of a step's many calls
        training.run()
    writer.lead(lambda: training.conclude(finish))


class _Training(ABC):
    _learner: Learner | TieredLearner

    def __init__(self, writer: Writer, store: StateStore, settings: Settings, job: Job) -> None:
        self._writer, self._store, self._settings, self._job = writer, store, settings, job
        job.report(self._progress(0, ""))
        data_seed, layers = writer.folder.stage("collect").settings["data_seed"], len(writer.folder.layers)
        self._tokens = TrainingTokens(store, settings.weighting, data_seed, reserve=settings.sparsity is not None)
        self._normalization = job.ranks.lead(
            lambda: fit_normalization(store, self._tokens.sample, layers, settings.normalize)
        )
        device = job.model.device if takes_fista(settings.solver, job.model.device) else "cpu"
        self._batches = Batches(store, self._tokens, self._normalization, settings.seed, device)
        self._resumes = job.ranks.lead(lambda: writer.has(CHECKPOINT))
        self._curve: list[CurvePoint] = job.ranks.lead(lambda: read_curve(writer.folder) if self._resumes else [])

    @abstractmethod
    def _take_steps(self) -> Iterator[None]:
        """Take the steps that are left, and yield after each."""

    @abstractmethod
    def _so_far(self) -> tuple[np.ndarray, float]:
        """Return the atoms that there are by now, and the penalty of the lasso that training has for them."""

    @abstractmethod
    def _marks(self) -> set[int]:
        """Return the steps after which the learning curve gets a point."""

    @abstractmethod
    def _progress(self, step: int, message: str) -> Progress:
        """Return the report that follows a step."""

    def run(self) -> None:
        learner, job, marks = self._learner, self._job, self._marks()
        held_out = read_layers(self._store, self._normalization, np.flatnonzero(self._store.held_out()), _CURVE_STATES)
        saved, message = time.perf_counter(), ""
        for _ in self._take_steps():
            if job.ranks.leads and learner.step in marks:
                message = self._measure(held_out)
            if job.ranks.leads and time.perf_counter() - saved > CHECKPOINT_SECONDS:
                write_checkpoint(self._writer, learner.snapshot(), self._curve)
                saved = time.perf_counter()
            job.report(self._progress(learner.step, message))

    def _dictionary(self) -> Dictionary:
        """Return the dictionary as training has it now. Its encoder is not fitted yet."""
        (atoms, penalty), layers = self._so_far(), self._writer.folder.layers
        dictionary = Dictionary(layers, atoms, penalty, **vars(self._normalization))
        if self._settings.encoder == "refit":
            dictionary = replace(dictionary, parameters=Thresholds(penalty, np.ones(len(atoms))).parameters())
        return dictionary.set_up(self._settings, self._job.model.device)

    def _measure(self, held_out: list[np.ndarray]) -> str:
        self._curve.append(point := curve_point(held_out, self._dictionary(), self._learner.step))
        return "" if point.fvu is None else f"held out: {point.fvu:.3f} unexplained, {point.l0:.0f} non-zeros"

    def conclude(self, finish: Finish) -> None:
        settings, dictionary = self._settings, self._dictionary()
        reserved = read_layers(self._store, self._normalization, self._tokens.reserved, _SETTLING_STATES)
        dictionary = replace(dictionary, penalty=settings.penalty or dictionary.penalty)
        dictionary = settled(dictionary, np.concatenate(reserved), settings.sparsity)
        finish(
            with_hierarchy(dictionary, settings.tiers, self._store), curve=self._curve, revived=self._learner.revived
        )


class _FlatTraining(_Training):
    """The paper's method: all atoms learn together."""

    _learner: Learner

    def __init__(self, writer: Writer, store: StateStore, settings: Settings, job: Job) -> None:
        self._steps = settings.steps or 0
        super().__init__(writer, store, settings, job)
        engine = make_engine(settings.solver, job.model.device)
        resume = partial(read_state, writer.folder, settings.factors, self._steps)
        state = job.ranks.lead(resume if self._resumes else partial(self._begin, engine))
        self._learner = Learner(state, settings.sparsity, engine, job.ranks)

    def _begin(self, engine: Engine) -> LearnerState:
        settings, random = self._settings, np.random.default_rng(self._settings.seed)
        [(states, _)] = self._batches(range(1), settings.factors + 2 * TRIAL_STATES, ALONE)
        return first_state(
            random.permutation(on_host(states)), random, settings.factors, settings.penalty, settings.sparsity, engine
        )

    def _take_steps(self) -> Iterator[None]:
        steps, batch_size = range(self._learner.step + 1, self._steps + 1), self._settings.batch_size or 0
        for states, weights in self._batches(steps, batch_size, self._job.ranks):
            self._learner.learn(states, self._steps, weights)
            yield

    def _so_far(self) -> tuple[np.ndarray, float]:
        return self._learner.snapshot().atoms, self._learner.penalty

    def _marks(self) -> set[int]:
        """They are closer together at the start, where the curve is steep."""
        return {round(self._steps * (point / _CURVE_POINTS) ** 2) for point in range(1, _CURVE_POINTS + 1)}

    def _progress(self, step: int, message: str) -> Progress:
        return Progress("train", step, self._steps, "steps", message)


class _TieredTraining(_Training):
    _learner: TieredLearner

    def __init__(self, writer: Writer, store: StateStore, settings: Settings, job: Job) -> None:
        self._phases = plan_phases(settings.tiers, settings.steps or 0, settings.batch_size or 0)
        self._ends = np.cumsum([phase.steps for phase in self._phases]).tolist()
        super().__init__(writer, store, settings, job)
        state = job.ranks.lead(lambda: read_tiered_state(writer.folder, self._phases) if self._resumes else None)
        sparsity = settings.sparsity or default_sparsity(settings.factors, store.width)
        self._learner = TieredLearner(
            self._phases, sparsity, settings.seed, settings.solver, job.model.device, job.ranks, state
        )

    def _take_steps(self) -> Iterator[None]:
        return self._learner.run(self._batches)

    def _so_far(self) -> tuple[np.ndarray, float]:
        return self._learner.so_far()

    def _marks(self) -> set[int]:
        """They are in the middle and at the end of each phase."""
        return {*self._ends, *(end - phase.steps // 2 for end, phase in zip(self._ends, self._phases, strict=True))}

    def _progress(self, step: int, message: str) -> Progress:
        """It counts work and not steps, whose times differ tenfold."""
        phase = bisect_left(self._ends, step)
        name = f"tier {phase}" if phase < len(self._settings.tiers) else "all tiers"
        return Progress(
            "train", int(100 * share_done(self._phases, step)), 100, "percent", f"{name}, {message}".strip(", ")
        )
