"""The study of outliers, as tables and figures."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from factorize.errors import setting
from factorize.learning.outliers import OUTLIER_RATIO
from factorize.pipeline.dominance import HARMFUL, OUTLYING
from factorize.questions.study.outliers import OutlierStudy, WordState
from factorize.questions.study.pages import Section
from factorize.questions.study.views.parts import Draft, by_layer, cell, cells, named, panels, pieces, ranges
from factorize.render.figures import COLOURS
from factorize.render.tables import Namer
from factorize.render.text import printable

_SHOWN = 5
_FORMS = {"raw": "raw", "centered": "centred", "standardized": "standardised", "removed": "removed"}


def _dimension_figure(found: OutlierStudy) -> Figure:
    figure, (energy, cosine) = panels("Share of a layer's energy", "Share of the cosine between random tokens")
    leading = [entry.dimension for entry in found.dimensions[:_SHOWN]] or [found.layers[-1].dimensions[0].dimension]
    listed = [{entry.dimension: entry for entry in layer.dimensions} for layer in found.layers]
    for axes, key in ((energy, "share"), (cosine, "cosine_share")):
        curves = {f"dimension {d}": [getattr(entries.get(d), key, None) for entries in listed] for d in leading}
        by_layer(axes, [layer.layer for layer in found.layers], curves)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set_ylim(bottom=0)
    return figure


def _similarity_figure(found: OutlierStudy) -> Figure:
    figure, both = panels("Mean cosine between different tokens", "Mean cosine between uses of one token")
    for axes, key in zip(both, ("random", "same"), strict=True):
        curves = {label: [getattr(at.similarity[form], key) for at in found.layers] for form, label in _FORMS.items()}
        by_layer(axes, [layer.layer for layer in found.layers], curves)
        axes.set_ylim(-0.05, 1.02)
    return figure


def _word_figure(word: WordState) -> Figure:
    figure, each = panels(*(f"“{printable(word.word[:40])}” at layer {layer}" for layer in word.layers))
    for axes, state in zip(each, map(np.array, word.states), strict=True):
        axes.vlines(range(len(state)), 0, state, color=COLOURS[0], linewidth=0.8)
        for dimension in np.argsort(-np.abs(state))[:3]:
            axes.annotate(f" {dimension}", (dimension, state[dimension]), va="center", fontsize=8, color=COLOURS[1])
        axes.set_xlabel("dimension")
    return figure


def _finding(found: OutlierStudy) -> str:
    parts = ["No dimension is an outlier."]
    if found.dimensions:
        first, rest = found.dimensions[0], ", ".join(str(entry.dimension) for entry in found.dimensions[1:_SHOWN])
        parts = [
            f"Dimension {first.dimension} is an outlier at layer(s) {ranges(first.layers)}, and holds "
            f"{first.share:.0%} of the energy on average."
        ]
        parts += [f"After it: {rest}."] * bool(rest)
    if (most := max(layer.first_position for layer in found.layers)) > OUTLIER_RATIO:
        parts.append(f"The first position is up to {most:.0f} times as long as the others, whatever its token.")
    left = np.median([layer.centered_energy for layer in found.layers])
    reason = f"after centring, outlier dimensions hold {left:.0%} of a typical layer's energy"
    advice = f"Train with {setting('normalize', found.normalize)}: {reason}, and over {HARMFUL:.0%} harms."
    return " ".join([*parts, advice])


def _dimension_section(found: OutlierStudy) -> Section:
    rows = []
    for layer in found.layers:
        for at in layer.dimensions[: max(1, min(2, len(layer.outlier_dimensions)))]:
            measures = cells(at, share=".1%", mean=".3g", leads=".0%", cosine_share=".0%", exempt=".1%")
            rows.append([str(layer.layer), str(at.dimension) + "*" * at.outlier, *measures, pieces(at.exempt_tokens)])
    note = (
        f"Over {found.tokens:,} tokens. * has {OUTLYING} times the median dimension's energy. It leads where it "
        "is a state's largest; a state is exempt where it has under a quarter of its usual value."
    )
    headers = ["layer", "dimension", "energy", "mean", "leads", "of cosine", "exempt", "mostly"]
    return Section("Dimensions with the most energy", note, headers, rows, "dimensions")


def _huge_section(found: OutlierStudy) -> Section:
    rows = []
    for layer in found.layers:
        for at in layer.huge[:2]:
            measures = cells(at, position="d", count=",", ratio=".1f", dimension="")
            rows.append([str(layer.layer), pieces([at.piece]), *measures, cell(layer.first_position, ".1f")])
    note = "These take no part in the other figures. The last column is the norm of any token that is put first."
    note = note if rows else f"No state is over {OUTLIER_RATIO:g} times as long as its layer's median."
    headers = ["layer", "token", "position", "count", "times the median", "dimension", "any first token"]
    return Section("Tokens of huge norm", note, headers, rows)


def _similarity_section(found: OutlierStudy) -> Section:
    rows = []
    for layer in found.layers:
        cosines = (f"{at.random:z.2f} / {cell(at.same)}" for at in layer.similarity.values())
        rows.append([str(layer.layer), *cosines, *cells(layer, energy=".0%", centered_energy=".0%")])
    note = "The mean cosine between different tokens / between uses of one; and the energy in outlier dimensions."
    return Section("Similarity", note, ["layer", *_FORMS.values(), "energy", "if centred"], rows, "similarity")


def draft(found: OutlierStudy, name: Namer) -> Draft:
    page = Draft(_finding(found))
    page.add(_dimension_section(found), partial(_dimension_figure, found))
    page.add(_huge_section(found))
    page.add(_similarity_section(found), partial(_similarity_figure, found))
    carriers = [(at.dimension, carrier) for at in found.dimensions[:_SHOWN] for carrier in at.factors or []]
    if rows := [[str(dimension), cell(at.share, ".1%"), *named(at.factor, name)] for dimension, at in carriers]:
        note = "The atoms that lie most along each outlier dimension."
        page.add(Section("Factors that carry them", note, ["dimension", "of the atom", "factor", "top words"], rows))
    if word := found.word:
        note = f"In: {word.text[max(0, word.start - 80) : word.start + 80]}"
        page.add(Section("One token's state", note, figure="word"), partial(_word_figure, word))
    return page
