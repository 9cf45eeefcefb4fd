"""The study of positions, as tables and figures."""

from functools import partial
from pathlib import PurePath

import numpy as np
from matplotlib.figure import Figure

from factorize.questions.study.pages import Section
from factorize.questions.study.positions import (
    NEAR,
    POSITIONAL,
    OtherModel,
    PositionFactor,
    PositionStudy,
    PositionTable,
    Reading,
    power_spectrum,
    similarities,
)
from factorize.questions.study.views.parts import Draft, by_layer, cell, cells, named, panels
from factorize.render.figures import COLOURS
from factorize.render.tables import Namer


def _table_figure(found: PositionTable, table: np.ndarray) -> Figure:
    titles = ("Norm", "Cosine between positions", "Variance by component", "Power by period", "PCA", "t-SNE")
    figure, (norms, cosines, spectrum, periods, *maps) = panels(*titles, columns=3)
    norms.plot(found.norms, color=COLOURS[0], linewidth=1)
    norms.set(xlabel="position", ylim=(0, None))
    figure.colorbar(cosines.imshow(similarities(table), cmap="RdBu_r", vmin=-1, vmax=1))
    cosines.set(xlabel="position")
    cosines.grid(False)
    spectrum.plot(range(1, len(found.spectrum[:60]) + 1), found.spectrum[:60], ".-", color=COLOURS[0], linewidth=1)
    spectrum.set(xlabel="component", ylim=(0, None))
    frequencies, power = power_spectrum(table)
    shown = frequencies >= 1 / len(table)
    periods.loglog(1 / frequencies[shown], np.maximum(power[shown], 1e-30), color=COLOURS[0], linewidth=1)
    periods.set(xlabel="period, in positions")
    for axes, points in zip(maps, (found.pca, found.tsne), strict=True):
        dots = axes.scatter(np.array(points)[:, 0], np.array(points)[:, 1], c=range(len(points)), s=8, cmap="viridis")
        axes.set(xticks=[], yticks=[])
    figure.colorbar(dots, label="position")
    return figure


def _probe_figure(found: PositionStudy) -> Figure:
    figure, both = panels("Position: held-out R²", f"Distance, up to {NEAR}: held-out R²")
    for axes, key in zip(both, ("position", "distance"), strict=True):
        readings, table = [getattr(layer, key) for layer in found.layers], getattr(found.table, key, None)
        curves = {"states": [at and at.r2 for at in readings], "shuffled": [at and at.shuffled_r2 for at in readings]}
        by_layer(axes, [layer.layer for layer in found.layers], curves, {"the table itself": table and table.r2})
        axes.set_ylim(-0.1, 1.03)
    return figure


def _drift_figure(other: OtherModel) -> Figure:
    figure, (drift, same) = panels("The other's position of the same text, less ours", "Share at the same position")
    rows = [(at.position, at.drift, at.low, at.high, at.same) for at in other.drift]
    positions, means, lows, highs, shares = np.transpose(rows)
    drift.fill_between(positions, lows, highs, color=COLOURS[5], alpha=0.3, label="10th to 90th percentile")
    drift.plot(positions, means, color=COLOURS[0], label="mean")
    drift.legend(frameon=False, fontsize=8)
    same.plot(positions, shares, color=COLOURS[0])
    drift.set(xlabel="position")
    same.set(xlabel="position", ylim=(0, 1.02))
    return figure


def _factor_figure(factors: list[PositionFactor]) -> Figure:
    figure, [axes] = panels("Mean activation, as a share of its peak", height=4)
    means = np.array([at.means for at in factors])
    shares = means / np.maximum(means.max(axis=1, keepdims=True), 1e-30)
    figure.colorbar(axes.imshow(shares, aspect="auto", interpolation="nearest"))
    axes.set(xlabel="position", ylabel=f"{len(factors):,} positional factors", yticks=[])
    return figure


def _cells(reading: Reading | None) -> list[str]:
    return cells(reading, r2="z.2f", shuffled_r2="z.2f", error=".1f")


def _other_section(other: OtherModel) -> Section:
    note = "There are not two tables to compare."
    if other.positions:
        note = (
            f"Over {other.positions} positions the tables have CKA {cell(other.cka)} ({cell(other.shuffled_cka)} when "
            f"shuffled), and their similarity matrices correlate at {cell(other.correlation)}."
        )
    shown = [at for at in other.drift if at.position & (at.position - 1) == 0]
    rows = [
        [str(at.position), f"{at.windows:,}", f"{at.drift:+.1f}", f"{at.low:+.0f} to {at.high:+.0f}", f"{at.same:.0%}"]
        for at in shown
    ]
    headers = ["position", "windows", "drift", "10% to 90%", "no drift"]
    return Section(f"Beside {PurePath(other.model).name}", note, headers, rows, "drift")


def _finding(found: PositionStudy) -> str:
    read = [f"{layer.position.r2:z.2f} at layer {layer.layer}" for layer in found.layers if layer.position]
    ends = " and ".join(dict.fromkeys(read[:1] + read[-1:]))
    parts = [f"Position is read from states with R² {ends}."] if read else []
    if found.table:
        parts.append(f"{found.table.components} components hold 90% of the variance of its table.")
    if found.factors is not None:
        parts.append(f"{len(found.factors):,} factor(s) encode position, and are now marked.")
    return " ".join(parts)


def draft(found: PositionStudy, name: Namer, table: np.ndarray | None) -> Draft:
    rows = [[str(at.layer), *_cells(at.position), *_cells(at.distance)] for at in found.layers]
    page = Draft(_finding(found))
    if found.table and table is not None:
        rows.insert(0, ["table", *_cells(found.table.position), *_cells(found.table.distance)])
        norms = found.table.norms
        periods = [[cell(at.period, ".1f"), cell(at.power)] for at in found.table.periods]
        note = f"{len(norms)} learned positions, with norms from {min(norms):.2f} to {max(norms):.2f}. Its periods:"
        section = Section("The table of positions", note, ["period", "power"], periods, "table")
        page.add(section, partial(_table_figure, found.table, table))
    note = (
        f"Linear probes, scored on {found.held_out_tokens:,} tokens of held-out passages, or on the table's held-out "
        f"positions. Distance is signed, between tokens up to {NEAR} apart. Errors are in positions."
    )
    headers = ["layer", "position R²", "shuffled", "error", "distance R²", "shuffled", "error"]
    page.add(Section("Probes", note, headers, rows, "probes"), partial(_probe_figure, found))
    if found.other:
        page.add(_other_section(found.other), partial(_drift_figure, found.other))
    if factors := sorted(found.factors or [], key=lambda at: at.position):
        rows = [cells(f, position="", layer="", r2=".2f", shuffled_r2="z.2f") + named(f.factor, name) for f in factors]
        note = f"Position alone explains {POSITIONAL:.0%} or more of their held-out variance at some layer."
        headers = ["position", "layer", "R²", "shuffled", "factor", "top words"]
        section = Section("Factors that encode position", note, headers, rows, "factors")
        page.add(section, partial(_factor_figure, factors))
    return page
