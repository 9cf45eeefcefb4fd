"""Position in a model: in its table, in each layer's states, and in a run's factors."""

from dataclasses import dataclass

import numpy as np

from factorize.corpus.sample import SampledWindow
from factorize.errors import FactorizeError
from factorize.model.transformer import Transformer
from factorize.questions.study.pages import Study
from factorize.questions.study.position_probes import Reading, explained_by_position, probe_both, three_parts
from factorize.questions.study.position_tables import (
    OtherModel,
    PositionTable,
    compare_models,
    describe_table,
    table_of,
)
from factorize.questions.study.splitting import grouping
from factorize.questions.study.subject import Subject

POSITIONAL = 0.3  # of a factor's variance at a layer that position alone explains
_FEWEST_WINDOWS = 8
_FEWEST_FIRINGS = 20  # on held-out tokens, without which a factor's R² is luck


@dataclass(frozen=True)
class PositionLayer:
    layer: int
    position: Reading | None
    distance: Reading | None


@dataclass(frozen=True)
class PositionFactor:
    factor: int
    layer: int  # at which position explains most of it
    r2: float
    shuffled_r2: float
    position: int  # at which it is strongest
    means: list[float]  # its mean activation at each position, from 0


@dataclass(frozen=True)
class PositionStudy(Study):
    tokens: int
    held_out_tokens: int
    table: PositionTable | None
    layers: list[PositionLayer]
    other: OtherModel | None
    factors: list[PositionFactor] | None


def _positional(
    subject: Subject, states: np.ndarray, layer: int, positions: np.ndarray, held_out: np.ndarray
) -> list[PositionFactor]:
    if (codes := subject.codes(states, layer)) is None:
        return []
    r2, means = explained_by_position(codes, positions, held_out)
    shuffled, _ = explained_by_position(codes, subject.random(3).permutation(positions), held_out)
    chosen = np.flatnonzero((r2 >= POSITIONAL) & (codes[held_out].getnnz(axis=0) >= _FEWEST_FIRINGS)).tolist()
    return [
        PositionFactor(
            f, layer, float(r2[f]), float(shuffled[f]), int(means[:, f].argmax()), means[:, f].round(3).tolist()
        )
        for f in chosen
    ]


def study_positions(
    subject: Subject, windows: list[SampledWindow], documents: np.ndarray, other: Transformer | None
) -> PositionStudy:
    if len(windows) < _FEWEST_WINDOWS:
        raise FactorizeError(f"The text makes {len(windows)} window(s), and probes need {_FEWEST_WINDOWS}. Give more.")
    for model in filter(None, (subject.model, other)):
        if table_of(model) is None:
            subject.note(f"{model.name} has no table of learned positions to look at: they are relative or rotary.")
    ids = [window.tokens[:, 0] for window in windows]
    numbers = np.repeat(np.arange(len(ids)), list(map(len, ids)))
    positions = np.concatenate([np.arange(len(row)) for row in ids]) + len(subject.model.tokenizer.prefix)
    parts = three_parts(grouping(subject, documents, "windows"), subject.random(1))[numbers]
    held_out, layers, found = parts == 2, [], []
    with subject.states("states", ids) as kept:
        for layer in subject.each_layer("probe"):
            states = kept[layer]
            layers.append(PositionLayer(layer, *probe_both(states, positions, numbers, parts, subject.random(2))))
            found += _positional(subject, states, layer, positions, held_out)
    best = {entry.factor: entry for entry in sorted(found, key=lambda entry: entry.r2)}
    table = table_of(subject.model)
    return PositionStudy(
        **subject.heading("positions"),
        tokens=len(positions),
        held_out_tokens=int(held_out.sum()),
        table=None if table is None else describe_table(table, subject.random(4)),
        layers=layers,
        other=None if other is None else compare_models(subject.model, other, windows, subject.random(5)),
        factors=sorted(best.values(), key=lambda entry: -entry.r2) if subject.coder else None,
    )
