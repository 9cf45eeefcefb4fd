"""Forecasts of the time, disk space and memory that a run will take, based on timing one batch of its own work."""

import math
import os
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from factorize.config import DEFAULT_SPARSITY, Settings
from factorize.dictionary.dictionary import Dictionary, encoder_class
from factorize.dictionary.normalization import Normalization
from factorize.errors import FactorizeError, setting
from factorize.learning.hierarchy import sample_size
from factorize.learning.learner import TRIAL_STATES, first_state, make_engine
from factorize.learning.tiers import STATE_OVERHEAD, Phase, costs_of, plan_phases
from factorize.pipeline.stream import streamed_batches, streamed_tokens
from factorize.progress import corpus_size_text, duration_text, size_text
from factorize.store.disk import free_bytes
from factorize.store.layout import Layout

_BYTES_PER_NONZERO = 6
_TEXT_BYTES_PER_TOKEN = 20
_MEASURED_STATES = 150_000  # about so many are coded after the last step, besides the sample for the thresholds
# With more initial atoms than this, the batch's states would repeat, and encoding would be ten times too slow.
_TIMED_FACTORS = 2048


@dataclass(frozen=True)
class CodingCost:
    seconds: float  # per state
    nonzeros: float


def time_coding(states: np.ndarray, settings: Settings, dictionary: Dictionary | None, device: str) -> CodingCost:
    """Time the encoding of raw `states` (layers, tokens, width). With no dictionary, use training's initial atoms."""
    normalization = dictionary.normalization if dictionary else Normalization.fit(states, settings.normalize)
    random = np.random.default_rng(0)
    sample = random.permutation(np.concatenate([normalization.apply(layer, at) for at, layer in enumerate(states)]))
    factors = settings.factors
    if dictionary is None:
        if device == "cpu":  # there, the time of a state grows evenly with the number of factors
            factors = min(factors, max(_TIMED_FACTORS, sample.shape[1]))
        engine = make_engine(settings.solver, device)
        sparsity = settings.sparsity and min(settings.sparsity, sample.shape[1] / 2)  # Several tiers may have more.
        start = first_state(sample, random, factors, settings.penalty, sparsity, engine)
        dictionary = Dictionary(settings.layers or [], start.atoms, start.penalty, **vars(normalization))
        dictionary = dictionary.set_up(settings, device).fit_encoder(sample[:TRIAL_STATES], sparsity, 0.1)
    timed, trial = dictionary.set_up(settings, device), sample[: 4 * TRIAL_STATES]
    timed.certified_codes(trial[:8], 0)  # the first call may compile kernels, which must not be timed
    started = time.perf_counter()
    codes = timed.certified_codes(trial, 0).codes
    seconds = (time.perf_counter() - started) * (STATE_OVERHEAD + settings.factors) / (STATE_OVERHEAD + factors)
    return CodingCost(seconds / len(trial), settings.sparsity or codes.nnz / len(trial))


def code_bytes(layout: Layout, layers: int, settings: Settings, nonzeros: float | None) -> float:
    """Estimate the size on disk of the codes, the top lists and the index."""
    per_state = _BYTES_PER_NONZERO * (nonzeros or DEFAULT_SPARSITY) + 4
    contexts = min(settings.factors * settings.contexts, layout.tokens)
    share = 1.0
    if settings.codes == "top":
        # The windows that ever enter a list are kept until the lists are final.
        ratio = settings.factors * settings.contexts / len(layout.lengths)
        share = 1 - np.exp(-ratio * (1 + max(0, np.log(len(layout.lengths) / settings.contexts))))
    return layers * ((share * layout.tokens + contexts) * per_state + 16 * settings.factors * settings.contexts)


def collect_bytes(layout: Layout, bytes_per_token: int) -> float:
    return float(layout.lengths[layout.stored].sum()) * bytes_per_token + _TEXT_BYTES_PER_TOKEN * layout.tokens


def check_disk_space(path: Path, needed: float, remedy: str) -> None:
    if needed > (free := free_bytes(path)):
        raise FactorizeError(
            f"This needs about {size_text(needed)}, and the disk of {path} has {size_text(free)} free. "
            f"Free some space, or {remedy}."
        )


def total_memory() -> float:
    """Return the machine's memory in bytes. Windows does not report it, but refuses allocations that are too large."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf


def check_list_memory(layers: int, settings: Settings) -> None:
    """Refuse top lists that do not fit in memory. Those of all layers are there while a run is encoded."""
    needed = layers * settings.factors * (24 * settings.contexts + 4 * (settings.importance_k or 0))
    if needed > (memory := total_memory()):
        raise FactorizeError(
            f"The top lists of {settings.factors:,} factors at {layers} layer(s) take {size_text(needed)}, and this "
            f"machine has {size_text(memory)} of memory. Lower {setting('contexts')} or {setting('importance_k')}."
        )


def _training_seconds(
    layout: Layout, layers: int, settings: Settings, token_seconds: float, coding: CodingCost
) -> float:
    steps, batch_size, encoder = settings.steps or 0, settings.batch_size or 0, encoder_class(settings.encoder)
    phases = plan_phases(settings.tiers, steps, batch_size) if settings.tiers and not encoder.codes_each_tier else []
    work = costs_of(phases or [Phase(0, settings.factors, steps, batch_size)]).sum()
    measured = min(_MEASURED_STATES + sample_size(settings.factors), 3 * layout.tokens * layers)
    streamed = streamed_tokens(layout, layers, streamed_batches(settings, phases)) * (settings.states == "stream")
    return (work / (STATE_OVERHEAD + settings.factors) + measured) * coding.seconds + streamed * token_seconds


def stage_seconds(
    layout: Layout, layers: int, settings: Settings, token_seconds: float, masks: float, coding: CodingCost | None
) -> dict[str, float]:
    """Return each stage's time for one rank. `masks` is the share of windows that are read again with masks."""
    stored = int(layout.lengths[layout.stored].sum())
    seconds = {"collect": stored * (1 + masks) * token_seconds}
    if coding:
        if settings.steps and settings.batch_size:
            seconds["train"] = _training_seconds(layout, layers, settings, (1 + masks) * token_seconds, coding)
        computed = layout.tokens - stored * encoder_class(settings.encoder).takes_rounded_states
        seconds["encode"] = layout.tokens * layers * coding.seconds + computed * token_seconds
    return seconds


def describe(layout: Layout, layers: int, unit: str, seconds: dict[str, float], size: float) -> str:
    parts = ", ".join(f"{stage} {duration_text(time)}" for stage, time in seconds.items())
    return (
        f"{corpus_size_text(layout.tokens, len(layout.lengths), unit)}, at {layers} layer(s). "
        f"Expect about {duration_text(sum(seconds.values()))} ({parts}) and {size_text(size)} of disk."
    )
