"""What a run will take in time and disk, from timing one batch of its own work."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from factorize.config import DEFAULT_SPARSITY, Settings
from factorize.dictionary.dictionary import Dictionary
from factorize.dictionary.normalization import Normalization
from factorize.errors import FactorizeError
from factorize.learning.learner import TRIAL_STATES, first_state, make_engine
from factorize.pipeline.memory import total_memory
from factorize.pipeline.settling import settled
from factorize.progress import duration_text, size_text
from factorize.store.disk import free_bytes
from factorize.store.layout import Layout

_BYTES_PER_NONZERO = 6
_TEXT_BYTES_PER_TOKEN = 20
_STEP_OVERHEAD = 1.4  # a training step, over the coding of its batch
_TIERS_COST = 1.3  # of training in tiers, over training all atoms at once
_REFIT_COST = 2.5  # of a refitted code, over the lasso code that training takes
# More first atoms than this would repeat the states of the one batch, and be ten times as slow as learned atoms.
_TIMED_FACTORS = 2048


@dataclass(frozen=True)
class CodingCost:
    seconds: float  # for a state
    nonzeros: float


def time_coding(states: np.ndarray, settings: Settings, dictionary: Dictionary | None, device: str) -> CodingCost:
    """On raw `states` (layers, tokens, width). With no dictionary yet, on the atoms that training would start from."""
    normalization = dictionary.normalization if dictionary else Normalization.fit(states, settings.normalize)
    random = np.random.default_rng(0)
    sample = random.permutation(np.concatenate([normalization.apply(layer, at) for at, layer in enumerate(states)]))
    factors = settings.factors
    if dictionary is None:
        if device == "cpu":  # there, the time of a state grows in proportion to the number of factors
            factors = min(factors, max(_TIMED_FACTORS, sample.shape[1]))
        engine = make_engine(settings.solver, device)
        start = first_state(sample, random, factors, settings.penalty, settings.sparsity, engine)
        dictionary = Dictionary(settings.layers or [], start.atoms, start.penalty, **vars(normalization))
        if settings.encoder == "refit":
            dictionary = settled(dictionary.set_up(settings, device), sample[:TRIAL_STATES], settings.sparsity, 0.1)
    timed, trial = dictionary.set_up(settings, device), sample[: 4 * TRIAL_STATES]
    timed.certified_codes(trial[:8])  # compiles, the first time
    started = time.perf_counter()
    codes = timed.certified_codes(trial).codes
    seconds = (time.perf_counter() - started) * settings.factors / factors
    return CodingCost(seconds / len(trial), settings.sparsity or codes.nnz / len(trial))


def code_bytes(layout: Layout, layers: int, settings: Settings, nonzeros: float | None) -> float:
    """Of codes, top lists and the index."""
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


def check_room(path: Path, needed: float, cure: str) -> None:
    if needed > (free := free_bytes(path)):
        raise FactorizeError(
            f"This needs about {size_text(needed)}, and the disk of {path} has {size_text(free)} free. "
            f"Make room, or {cure}."
        )


def check_list_memory(layers: int, settings: Settings) -> None:
    """The top lists of all layers are in memory while a run is encoded."""
    needed = layers * settings.factors * (24 * settings.contexts + 4 * (settings.importance_k or 0))
    if needed > (memory := total_memory()):
        raise FactorizeError(
            f"The top lists of {settings.factors:,} factors at {layers} layer(s) take {size_text(needed)}, and this "
            f"machine has {size_text(memory)} of memory. Lower --contexts or --importance-k."
        )


def stage_seconds(
    layout: Layout, layers: int, settings: Settings, token_seconds: float, coding: CodingCost | None, ranks: int
) -> dict[str, float]:
    stored = int(layout.lengths[layout.stored].sum())
    seconds = {"collect": stored * token_seconds}
    if coding:
        if settings.steps and settings.batch_size:
            seconds["train"] = settings.steps * settings.batch_size * coding.seconds * _STEP_OVERHEAD
            seconds["train"] *= (_TIERS_COST if settings.tiers else 1) / (
                _REFIT_COST if settings.encoder == "refit" else 1
            )
        computed = layout.tokens - stored * (settings.encoder != "imported")
        seconds["encode"] = layout.tokens * layers * coding.seconds + computed * token_seconds
    return {stage: time / ranks for stage, time in seconds.items()}


def describe(layout: Layout, layers: int, seconds: dict[str, float], size: float) -> str:
    parts = ", ".join(f"{stage} {duration_text(time)}" for stage, time in seconds.items())
    return (
        f"{layout.tokens:,} tokens in {len(layout.lengths):,} windows, at {layers} layer(s). "
        f"Expect about {duration_text(sum(seconds.values()))} ({parts}) and {size_text(size)} of disk."
    )
