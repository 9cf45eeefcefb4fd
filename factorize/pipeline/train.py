"""The stage `train`: the normalisation, the atoms and the penalty, with held-out figures along the way.

A step's batch depends on the seed and the step's number alone, so a resumed run ends as an unbroken one would.
"""

import json
import time
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from factorize.coding.quality import measure
from factorize.config import Settings
from factorize.pipeline.borrow import borrow_dictionary
from factorize.pipeline.held_out import held_out_figures, judge
from factorize.pipeline.job import Job
from factorize.pipeline.sampling import TrainingTokens, fit_normalization, read_layers, read_ordinary
from factorize.pipeline.settings import asked_of, freeze, train_settings
from factorize.progress import Progress
from factorize.sparse.learner import TRIAL_STATES, Learner, LearnerState
from factorize.sparse.solvers import make_solver
from factorize.store.arrays import Strings, pack_strings
from factorize.store.dictionary import DICTIONARY, Dictionary
from factorize.store.folder import Folder
from factorize.store.layout import Layout
from factorize.store.states import StateStore
from factorize.store.writer import SCRATCH, Writer

CHECKPOINT = f"{SCRATCH}/learner.h5"
CHECKPOINT_SECONDS = 20
_CURVE_POINTS = 10
_CURVE_STATES = 2048
_SETTLING_STATES = 8192


def train(writer: Writer, job: Job) -> None:
    folder, started = writer.folder, time.perf_counter()
    layout = Layout.load(folder)
    store, asked = StateStore(folder, layout), asked_of(folder, "train", job)
    if "dictionary" in asked:
        dictionary, summary = _copy(writer, store, asked, job)
    else:
        settings = freeze(writer, "train", job, train_settings(asked, layout, len(folder.layers), store.width))
        dictionary, summary = _learn(writer, store, settings, job)
        dictionary, judged = judge(store, dictionary, settings, job)
        summary |= judged
    writer.put(DICTIONARY, dictionary.arrays())
    summary |= {"penalty": dictionary.penalty, "seconds": time.perf_counter() - started}
    writer.finish("train", [DICTIONARY], summary)


def _copy(writer: Writer, store: StateStore, asked: dict[str, Any], job: Job) -> tuple[Dictionary, dict[str, Any]]:
    folder, source = writer.folder, Folder(asked["dictionary"])
    # A model that was accepted when the run was made stays accepted.
    was_accepted = asked["dictionary"] == folder.stage("train")["asked"].get("dictionary")
    allowed = was_accepted or job.asked.get("allow_other_model", False)
    dictionary = borrow_dictionary(source, folder.manifest["model"], folder.layers, allowed)
    theirs = {**source.stage("train")["settings"], "solver": Settings.solver, **asked}
    settings = freeze(writer, "train", job, Settings(**{**theirs, "dictionary": str(source.path.resolve())}))
    return dictionary, {
        "curve": [],
        "revived": 0,
        "copied": source.stage("train")["files"][DICTIONARY]["sha256"],
        "held_out": held_out_figures(
            store, dictionary, make_solver(dictionary.atoms, settings.solver, job.model.device)
        ),
        "penalty_from_held_out": False,
    }


def _learn(writer: Writer, store: StateStore, settings: Settings, job: Job) -> tuple[Dictionary, dict[str, Any]]:
    folder, steps, batch_size = writer.folder, settings.steps, settings.batch_size
    assert steps and batch_size
    job.report(Progress("train", 0, steps, "steps"))
    data_seed = folder.stage("collect")["settings"]["data_seed"]
    tokens = TrainingTokens(store, settings.weighting, data_seed, reserve=settings.sparsity is not None)
    normalization = fit_normalization(store, tokens.sample, len(folder.layers), settings.normalize)
    held_out = read_layers(store, normalization, np.flatnonzero(store.held_out()), _CURVE_STATES)
    prepare = partial(make_solver, name=settings.solver, device=job.model.device)

    def draw(random: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        while True:  # a batch of one or two may hold only outliers
            slots, chances = tokens.draw(random, count)
            states, kept = read_ordinary(store, normalization, random.integers(len(folder.layers), size=count), slots)
            if len(states):
                return states, 1 / chances[kept]

    if writer.has(CHECKPOINT):
        with folder.read(CHECKPOINT) as file:
            learner = Learner(LearnerState.from_arrays(file.__getitem__), settings.sparsity, prepare)
            curve = json.loads(Strings(file, "curve")[0])
    else:
        random = np.random.default_rng([settings.seed, 0])
        seeds = random.permutation(draw(random, settings.factors + 2 * TRIAL_STATES)[0])
        learner, curve = (
            Learner.start(seeds, random, settings.factors, settings.penalty, settings.sparsity, prepare),
            [],
        )

    state, saved, message = learner.state, time.perf_counter(), ""
    # Closer together at the start, where the curve is steep.
    marks = {round(steps * (point / _CURVE_POINTS) ** 2) for point in range(1, _CURVE_POINTS + 1)}
    while state.step < steps:
        states, weights = draw(np.random.default_rng([settings.seed, state.step + 1]), batch_size)
        learner.learn(states, steps, weights)
        if state.step in marks:
            figures = reduce(add, measure(held_out, prepare(state.atoms), state.penalty)).figures(state.penalty)
            curve.append({"step": state.step, "penalty": state.penalty, **figures})
            if figures["fvu"] is not None:
                message = f"held out: {figures['fvu']:.3f} unexplained, {figures['l0']:.0f} non-zeros"
        if time.perf_counter() - saved > CHECKPOINT_SECONDS:
            writer.put(CHECKPOINT, {**state.arrays(), **pack_strings("curve", [json.dumps(curve)])})
            saved = time.perf_counter()
        job.report(Progress("train", state.step, steps, "steps", message))

    if settings.sparsity is not None:
        learner.settle(np.concatenate(read_layers(store, normalization, tokens.reserved, _SETTLING_STATES)))
    dictionary = Dictionary(folder.layers, state.atoms, state.penalty, **vars(normalization))
    return dictionary, {"curve": curve, "revived": state.revived, "copied": None}
