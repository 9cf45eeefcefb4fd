"""The stage `train`: the normalisation, the atoms and the penalty, with held-out figures along the way.

A step's batch depends on the seed and the step's number alone, so a resumed run ends as an unbroken one would,
and several ranks, which share each batch, end as one would but for rounding.
"""

import time
from typing import Any

import msgspec
import numpy as np

from factorize.config import Settings
from factorize.dictionary.dictionary import Dictionary
from factorize.errors import FactorizeError
from factorize.pipeline.held_out import check_held_out, curve_point, held_out_fit
from factorize.pipeline.job import Job
from factorize.pipeline.sampling import TrainingTokens, fit_normalization, read_layers, read_ordinary
from factorize.pipeline.settings import asked_of, freeze, train_settings
from factorize.pipeline.untrained import Finish, adopt_atoms, copy_dictionary
from factorize.progress import Progress
from factorize.ranks import ALONE, Ranks
from factorize.sparse.engine import Engine
from factorize.sparse.learner import TRIAL_STATES, Learner, LearnerState, first_state, make_engine
from factorize.sparse.threads import one_ahead
from factorize.store.arrays import Strings, pack_strings
from factorize.store.dictionary import DICTIONARY
from factorize.store.layout import Layout
from factorize.store.manifest import CurvePoint, TrainSummary
from factorize.store.parts import SCRATCH
from factorize.store.states import StateStore
from factorize.store.writer import Writer

CHECKPOINT = f"{SCRATCH}/learner.h5"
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
    training = _Training(writer, store, settings, job)
    training.run()
    writer.lead(lambda: training.conclude(finish))


class _Training:
    def __init__(self, writer: Writer, store: StateStore, settings: Settings, job: Job) -> None:
        self._writer, self._store, self._settings, self._job = writer, store, settings, job
        job.report(Progress("train", 0, settings.steps, "steps"))
        data_seed, layers = writer.folder.stage("collect").settings["data_seed"], len(writer.folder.layers)
        self._tokens = TrainingTokens(store, settings.weighting, data_seed, reserve=settings.sparsity is not None)
        self._normalization = job.ranks.lead(
            lambda: fit_normalization(store, self._tokens.sample, layers, settings.normalize)
        )
        engine = make_engine(settings.factors, settings.solver, job.model.device)
        state, self._curve = job.ranks.lead(
            lambda: self._resume() if writer.has(CHECKPOINT) else (self._begin(engine), [])
        )
        self._learner = Learner(state, settings.sparsity, engine, job.ranks)

    def _draw(self, step: int, count: int, ranks: Ranks) -> tuple[np.ndarray, np.ndarray]:
        """This rank's part of a step's batch, and the weights that undo the draw's bias."""
        random = np.random.default_rng([self._settings.seed, step])
        stored_tokens, chances = self._tokens.draw(random, count)
        layer_indexes, mine = (
            random.integers(len(self._normalization.mean), size=count),
            slice(ranks.rank, None, ranks.size),
        )
        states, kept = read_ordinary(self._store, self._normalization, layer_indexes[mine], stored_tokens[mine])
        return states, 1 / chances[mine][kept]

    def _begin(self, engine: Engine) -> LearnerState:
        settings, random = self._settings, np.random.default_rng(self._settings.seed)
        states, _ = self._draw(0, settings.factors + 2 * TRIAL_STATES, ALONE)
        return first_state(
            random.permutation(states), random, settings.factors, settings.penalty, settings.sparsity, engine
        )

    def _resume(self) -> tuple[LearnerState, list[CurvePoint]]:
        factors, steps = self._settings.factors, self._settings.steps or 0
        with self._writer.folder.read(CHECKPOINT) as file:
            curvature, energy = (file.array(name, np.float32, (factors,), 0) for name in ("curvature", "energy"))
            atoms = file.array("atoms", np.float32, (factors, self._store.width))
            penalty, step = file.array("penalty", np.float64, (), 1e-30), file.array("step", np.int64, (), 0, steps)
            revived = file.array("revived", np.int64, (), 0)
            state = LearnerState(atoms, curvature, energy, float(penalty), int(step), int(revived))
            try:
                curve = msgspec.json.decode(Strings(file, "curve", 1)[0], type=list[CurvePoint])
            except (ValueError, RecursionError):
                raise file.fault("has a malformed learning curve") from None
        return state, curve

    def run(self) -> None:
        learner, job, steps, batch_size = self._learner, self._job, self._settings.steps, self._settings.batch_size
        assert steps and batch_size
        held_out = read_layers(self._store, self._normalization, np.flatnonzero(self._store.held_out()), _CURVE_STATES)
        # Closer together at the start, where the curve is steep.
        marks = {round(steps * (point / _CURVE_POINTS) ** 2) for point in range(1, _CURVE_POINTS + 1)}
        saved, message = time.perf_counter(), ""
        batches = (self._draw(step + 1, batch_size, job.ranks) for step in range(learner.step, steps))
        for states, weights in one_ahead(batches):
            learner.learn(states, steps, weights)
            if job.ranks.leads and learner.step in marks:
                message = self._measure(held_out)
            if job.ranks.leads and time.perf_counter() - saved > CHECKPOINT_SECONDS:
                curve = pack_strings("curve", [msgspec.json.encode(self._curve).decode()])
                self._writer.put(CHECKPOINT, {**learner.snapshot().arrays(), **curve})
                saved = time.perf_counter()
            job.report(Progress("train", learner.step, steps, "steps", message))

    def _dictionary(self) -> Dictionary:
        """Return the dictionary as training has it now."""
        state, layers, device = self._learner.snapshot(), self._writer.folder.layers, self._job.model.device
        return Dictionary(layers, state.atoms, state.penalty, **vars(self._normalization)).set_up(
            self._settings, device
        )

    def _measure(self, held_out: list[np.ndarray]) -> str:
        self._curve.append(point := curve_point(held_out, self._dictionary(), self._learner.step))
        return "" if point.fvu is None else f"held out: {point.fvu:.3f} unexplained, {point.l0:.0f} non-zeros"

    def conclude(self, finish: Finish) -> None:
        reserved = read_layers(self._store, self._normalization, self._tokens.reserved, _SETTLING_STATES)
        self._learner.settle(np.concatenate(reserved))
        finish(self._dictionary(), curve=self._curve, revived=self._learner.snapshot().revived)
