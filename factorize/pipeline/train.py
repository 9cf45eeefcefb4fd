"""The stage `train`, which fits the normalisation, the atoms and the penalty, and measures them on held-out states.

A step's batch depends only on the seed and the step's number. So a run that resumes from its checkpoint gives the same
result as an uninterrupted one, and several ranks, which share each batch, give that of one rank except for rounding.
"""

import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np

from factorize.config import Settings
from factorize.devices import on_host
from factorize.dictionary.dictionary import Dictionary, encoder_class
from factorize.dictionary.fit import FitSums, fit, objective
from factorize.dictionary.layer_rules import LayerRules
from factorize.errors import FactorizeError, setting, warn
from factorize.learning.defaults import default_sparsity
from factorize.learning.learner import TRIAL_STATES, Learner, LearnerState, first_state, make_engine
from factorize.learning.penalty import ACCURACY
from factorize.learning.separate_tiers import SeparateTiers
from factorize.learning.tiered_learner import Draw, TieredLearner, TieredState
from factorize.learning.tiers import Phase, plan_phases, share_done
from factorize.pipeline.job import Job
from factorize.pipeline.sampling import Batches, TrainingTokens, fit_normalization, read_layers
from factorize.pipeline.settings import asked_of, freeze, train_settings
from factorize.pipeline.stream import Stream, streamed_batches
from factorize.pipeline.survey import at_sparsity, layer_weights, surveyed
from factorize.pipeline.untrained import Finish, adopt_atoms, copy_dictionary
from factorize.progress import Progress
from factorize.ranks import ALONE
from factorize.solvers.choice import takes_fista
from factorize.store.arrays import ArrayFile, Strings, pack_strings
from factorize.store.dictionary import DICTIONARY
from factorize.store.folder import Folder
from factorize.store.layout import Layout
from factorize.store.manifest import CurvePoint, HeldOutFit, LayerFit, TrainSummary
from factorize.store.parts import SCRATCH
from factorize.store.states import StateStore
from factorize.store.writer import Writer
from factorize.threads import serial_blas

CHECKPOINT = f"{SCRATCH}/learner.h5"
_TINY = 1e-30
CHECKPOINT_SECONDS = 20
_CURVE_POINTS = 10
_CURVE_STATES = 2048
_PENALTY_STATES = 8192
_STATES = 26_000
_ROUGHLY = 0.02  # the relative error of the sparsity, for a penalty that is found again afterwards
_MISS = 0.1  # a relative error of the sparsity above this gets a warning


def write_checkpoint(writer: Writer, state: LearnerState | TieredState, curve: list[CurvePoint]) -> None:
    writer.put(CHECKPOINT, {**state.arrays(), **pack_strings("curve", [msgspec.json.encode(curve).decode()])})


def read_curve(folder: Folder) -> list[CurvePoint]:
    with folder.read(CHECKPOINT) as file:
        try:
            return msgspec.json.decode(Strings(file, "curve", 1)[0], type=list[CurvePoint])
        except (ValueError, RecursionError):
            raise file.fault("has a malformed learning curve") from None


def _learner_state(file: ArrayFile, factors: int, width: int, steps: int) -> LearnerState:
    curvature, energy = (file.array(name, np.float32, (factors,), 0) for name in ("curvature", "energy"))
    atoms = file.array("atoms", np.float32, (factors, width))
    penalty, step = file.array("penalty", np.float64, (), _TINY), file.array("step", np.int64, (), 0, steps)
    return LearnerState(
        atoms, curvature, energy, float(penalty), int(step), int(file.array("revived", np.int64, (), 0))
    )


def read_state(folder: Folder, factors: int, steps: int) -> LearnerState:
    with folder.read(CHECKPOINT) as file:
        return _learner_state(file, factors, folder.width, steps)


def read_tiered_state(folder: Folder, phases: list[Phase]) -> TieredState:
    with folder.read(CHECKPOINT) as file:
        phase = phases[number := int(file.array("phase", np.int64, (), 0, len(phases) - 1))]
        return TieredState(
            phase=number,
            learning=_learner_state(file, phase.size, folder.width, phase.steps),
            frozen=file.array("frozen", np.float32, (phase.start, folder.width)),
            frozen_penalty=float(file.array("frozen_penalty", np.float64, (), _TINY)),
            weights=file.array("weights", np.float32, (phase.size,), _TINY),
        )


def train(writer: Writer, job: Job) -> None:
    folder, started = writer.folder, time.perf_counter()
    layout = Layout.load(folder)
    store, asked = StateStore(folder, layout), asked_of(folder, "train", job)
    shape = folder.settings("collect"), folder.width

    def finish(dictionary: Dictionary, **history: Any) -> None:
        # A repaired dictionary is identical to the original, so the stored summary is still right.
        if not (summary := folder.stage("train").summary):
            held_out = held_out_fit(store, dictionary)
            if "dictionary" not in asked:
                check_held_out(held_out, folder.settings("train"), is_imported=bool(job.imported))
            summary = TrainSummary(dictionary.penalty, held_out, time.perf_counter() - started, **history)
        writer.put(DICTIONARY, dictionary.arrays())
        writer.finish("train", [DICTIONARY], summary)

    # A manifest may come from someone else, so a path in it is used only if the user names it again.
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
        lambda: freeze(writer, "train", job, train_settings(asked, folder.manifest.defaults, layout, *shape))
    )
    if folder.settings("collect").states != "stream":
        job.model.rest()
    training = _Training(writer, store, settings, job)
    with serial_blas():  # once here, and not in each of a step's many calls
        training.run()
    writer.lead(lambda: training.conclude(finish))


class _Training:
    """Trains the atoms on stored states, either in tiers or all together as in the paper."""

    def __init__(self, writer: Writer, store: StateStore, settings: Settings, job: Job) -> None:
        self._writer, self._store, self._settings, self._job = writer, store, settings, job
        self._steps, self._batch_size = settings.steps or 0, settings.batch_size or 0
        are_separate = encoder_class(settings.encoder).codes_each_tier
        has_phases = settings.tiers and not are_separate
        self._phases = plan_phases(settings.tiers, self._steps, self._batch_size) if has_phases else []
        self._phase_ends = np.cumsum([phase.steps for phase in self._phases]).tolist()
        job.report(self._progress(0, ""))
        data_seed, layers = writer.folder.stage("collect").settings["data_seed"], len(writer.folder.layers)
        is_refitted = encoder_class(settings.encoder).is_refitted  # The lasso keeps to the paper's method.
        self._tokens = TrainingTokens(store, settings.weighting, data_seed, settings.sparsity is not None)
        self._normalization = job.ranks.lead(
            lambda: fit_normalization(store, self._tokens.sample, layers, settings.normalize)
        )
        self._rules: LayerRules | None = None
        for_learning = self._normalization
        if is_refitted and settings.layer_rules == "auto" and layers > 1 and writer.folder.unit == "token":
            weights = job.ranks.lead(lambda: layer_weights(store, self._normalization, self._tokens.sample))
            self._rules, for_learning = LayerRules.weighted(weights, settings.factors), for_learning.divided_by(weights)
        device = job.model.device if takes_fista(settings.solver, job.model.device) else "cpu"
        self._batches: Draw = (stored := Batches(store, self._tokens, for_learning, settings.seed, device))
        if writer.folder.settings("collect").states == "stream":
            load_model = partial(job.model.load_states_for, writer.folder)
            self._batches = Stream(
                writer.folder, load_model, stored, streamed_batches(settings, self._phases), job.ranks
            )
        self._engine = make_engine(settings.solver, job.model.device)
        resumes = job.ranks.lead(lambda: writer.has(CHECKPOINT))
        self._curve: list[CurvePoint] = job.ranks.lead(lambda: read_curve(writer.folder) if resumes else [])
        self._learner: Learner | TieredLearner | SeparateTiers
        if are_separate:
            wanted = settings.tiers or [settings.factors], settings.sparsity, settings.penalty, settings.seed
            self._learner = SeparateTiers(*wanted, self._engine, job.ranks, self._batches)
        else:
            self._learner = self._tiered_learner(resumes) if self._phases else self._flat_learner(resumes)

    def _tiered_learner(self, resumes: bool) -> TieredLearner:
        settings, ranks = self._settings, self._job.ranks
        state = ranks.lead(lambda: read_tiered_state(self._writer.folder, self._phases) if resumes else None)
        usual = self._writer.folder.manifest.defaults["sparsity"]
        sparsity = settings.sparsity or default_sparsity(settings.factors, self._store.width, usual)
        return TieredLearner(self._phases, sparsity, settings.seed, self._engine, ranks, state)

    def _flat_learner(self, resumes: bool) -> Learner:
        settings, ranks = self._settings, self._job.ranks

        def starting_state() -> LearnerState:
            if resumes:
                return read_state(self._writer.folder, settings.factors, self._steps)
            [(states, _)] = self._batches(range(1), settings.factors + 2 * TRIAL_STATES, ALONE)
            random = np.random.default_rng(settings.seed)
            states = random.permutation(on_host(states))
            return first_state(states, random, settings.factors, settings.penalty, settings.sparsity, self._engine)

        return Learner(ranks.lead(starting_state), settings.sparsity, self._engine, ranks)

    def _take_steps(self) -> Iterator[None]:
        """Take the remaining steps, and yield after each."""
        if isinstance(self._learner, TieredLearner):
            yield from self._learner.run(self._batches)
            return
        if isinstance(self._learner, SeparateTiers):
            yield from self._learner.run(self._steps, self._batch_size)
            return
        steps = range(self._learner.step + 1, self._steps + 1)
        for states, weights in self._batches(steps, self._batch_size, self._job.ranks):
            self._learner.learn(states, self._steps, weights)
            yield

    def _curve_steps(self) -> set[int]:
        """Return the steps after which the learning curve gets a point."""
        if not self._phases:  # the points are closer together at the start, where the curve is steep
            return {round(self._steps * (point / _CURVE_POINTS) ** 2) for point in range(1, _CURVE_POINTS + 1)}
        middles = (end - phase.steps // 2 for end, phase in zip(self._phase_ends, self._phases, strict=True))
        return {*middles, *self._phase_ends}

    def _progress(self, step: int, message: str) -> Progress:
        """Return the progress after a step. With tiers it is a share of the work, as steps differ tenfold in time."""
        if not self._phases:
            return Progress("train", step, self._steps, "steps", message)
        phase, percent = bisect_left(self._phase_ends, step), int(100 * share_done(self._phases, step))
        name = f"tier {phase}" if phase < len(self._settings.tiers) else "all tiers"
        return Progress("train", percent, 100, "percent", f"{name}, {message}".strip(", "))

    def run(self) -> None:
        learner, job, curve_steps = self._learner, self._job, self._curve_steps()
        held_out = read_layers(self._store, self._normalization, np.flatnonzero(self._store.held_out()), _CURVE_STATES)
        saved, message = time.perf_counter(), ""
        for _ in self._take_steps():
            if job.ranks.leads and learner.step in curve_steps:
                self._curve.append(point := curve_point(held_out, self._dictionary(), learner.step))
                if point.fvu is not None:
                    message = f"held out: {point.fvu:.3f} unexplained, {point.l0:.0f} non-zeros"
            is_due = job.ranks.leads and time.perf_counter() - saved > CHECKPOINT_SECONDS
            if is_due and not isinstance(learner, SeparateTiers):
                write_checkpoint(self._writer, learner.snapshot(), self._curve)
                saved = time.perf_counter()
            job.report(self._progress(learner.step, message))

    def _dictionary(self) -> Dictionary:
        """Return the dictionary with the current atoms. Its encoder is not fitted yet."""
        (atoms, penalty), layers = self._learner.so_far(), self._writer.folder.layers
        parameters = encoder_class(self._settings.encoder).initial_parameters(len(atoms))
        if isinstance(self._learner, SeparateTiers):
            parameters = self._learner.parameters()
        rules = self._rules and LayerRules.weighted(self._rules.weights, len(atoms))
        dictionary = Dictionary(layers, atoms, penalty, **vars(self._normalization), parameters=parameters, rules=rules)
        return dictionary.set_up(self._settings, self._job.model.device)

    def conclude(self, finish: Finish) -> None:
        settings, dictionary = self._settings, self._dictionary()
        reserved = read_layers(self._store, self._normalization, self._tokens.reserved, _PENALTY_STATES)
        dictionary = replace(dictionary, penalty=settings.penalty or dictionary.penalty)
        # What is measured must not depend on `tol`, since that is a setting of `encode`, and may be given only later.
        dictionary = replace(dictionary, tol=self._writer.folder.manifest.defaults["tol"])
        rules = self._rules
        divided = np.concatenate([rules.divided(own, at) if rules else own for at, own in enumerate(reserved)])
        dictionary = dictionary.fit_encoder(divided, settings.sparsity, _ROUGHLY if rules else ACCURACY)
        dictionary = surveyed(dictionary, self._store, self._writer.folder.unit, settings.tiers, silences=bool(rules))
        if rules and settings.sparsity:  # Silent factors leave room for others.
            dictionary = at_sparsity(dictionary, reserved, settings.sparsity)
        dictionary = replace(dictionary, tol=settings.tol)
        finish(dictionary, curve=self._curve, revived=self._learner.revived)


def curve_point(layers: Sequence[np.ndarray], dictionary: Dictionary, step: int) -> CurvePoint:
    """Measure the fit of each layer's normalised states, without the cost of refitting."""
    pairs = zip(dictionary.layers, layers, strict=True)
    sums = [FitSums.of(states, dictionary.reconstruct(states, layer, False)) for layer, states in pairs]
    figures = fit(sums)
    return CurvePoint(figures["l0"], figures["fvu"], objective(sums, dictionary.penalty), step, dictionary.penalty)


def held_out_fit(store: StateStore, dictionary: Dictionary) -> HeldOutFit:
    def figures(sums: list[FitSums]) -> dict[str, Any]:
        return {**fit(sums), "objective": objective(sums, dictionary.penalty)}

    layers = read_layers(store, dictionary.normalization, np.flatnonzero(store.held_out()), _STATES)
    sums = [FitSums.of(own, dictionary.reconstruct(own, at)) for at, own in zip(dictionary.layers, layers, strict=True)]
    by_layer = [LayerFit(**figures([own]), layer=layer) for layer, own in zip(dictionary.layers, sums, strict=True)]
    return HeldOutFit(**figures(sums), states=sum(own.states for own in sums), layers=by_layer)


def check_held_out(found: HeldOutFit, settings: Settings, is_imported: bool) -> None:
    """Warn of a poor result. The penalty is not corrected from held-out states, because they must remain a test."""
    # Each tier's few non-zeros are counted on a few sentences, so they vary more, and nothing rests on their number.
    sparsity, is_per_tier = settings.sparsity, encoder_class(settings.encoder).codes_each_tier
    if found.l0 is not None and sparsity is not None and not is_per_tier and abs(found.l0 / sparsity - 1) > _MISS:
        warn(
            f"Held-out codes have {found.l0:.1f} non-zeros for a target of {sparsity:g}. The corpus is small or "
            f"uneven, or its states cannot use so many: give more text, or a lower {setting('sparsity')}."
        )
    if is_imported and (found.fvu or 0) > 1:
        remedy = f"{setting('normalize', 'center')} fits a mean in place of the file's"
        if settings.encoder == "imported":
            remedy = (
                "the autoencoder may be for states that were centred or scaled in a way that its config does not say"
            )
        warn(
            "The imported atoms rebuild these states worse than their mean alone does. "
            f"Check {setting('model')} and {setting('layers')}; if they are right, {remedy}."
        )
