"""Measuring a trained dictionary on held-out states, which training never saw."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from factorize.config import Settings
from factorize.dictionary.dictionary import Dictionary
from factorize.dictionary.fit import FitSums, fit, objective
from factorize.errors import setting, warn
from factorize.pipeline.sampling import read_layers
from factorize.store.manifest import CurvePoint, HeldOutFit, LayerFit
from factorize.store.states import StateStore

_STATES = 26_000
_MISS = 0.1  # a relative error of the sparsity above this gets a warning


def curve_point(layers: Sequence[np.ndarray], dictionary: Dictionary, step: int) -> CurvePoint:
    """Measure the fit of each layer's normalised states, without the cost of refitting."""
    sums = [FitSums.of(states, dictionary.reconstruct(states, refit=False)) for states in layers]
    figures = fit(sums)
    return CurvePoint(figures["l0"], figures["fvu"], objective(sums, dictionary.penalty), step, dictionary.penalty)


def held_out_fit(store: StateStore, dictionary: Dictionary) -> HeldOutFit:
    def figures(sums: list[FitSums]) -> dict[str, Any]:
        return {**fit(sums), "objective": objective(sums, dictionary.penalty)}

    layers = read_layers(store, dictionary.normalization, np.flatnonzero(store.held_out()), _STATES)
    sums = [FitSums.of(states, dictionary.reconstruct(states)) for states in layers]
    by_layer = [LayerFit(**figures([own]), layer=layer) for layer, own in zip(dictionary.layers, sums, strict=True)]
    return HeldOutFit(**figures(sums), states=sum(own.states for own in sums), layers=by_layer)


def check_held_out(found: HeldOutFit, settings: Settings, is_imported: bool) -> None:
    """Warn of a poor result. The penalty is not corrected from held-out states, because they must remain a test."""
    sparsity = settings.sparsity
    if found.l0 is not None and sparsity is not None and abs(found.l0 / sparsity - 1) > _MISS:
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
