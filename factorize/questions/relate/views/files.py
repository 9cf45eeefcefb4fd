"""The answer of `relate` as files: a page, a CSV table and a forest plot."""

import csv
import io
from pathlib import Path

import numpy as np

from factorize.formats.text_formats import spreadsheet_cell
from factorize.questions.relate.result import CLASSES, NUMBER, ROW, Relation, as_row
from factorize.questions.relate.views import wording
from factorize.questions.relate.views.page import relation_page
from factorize.render.colours import COLOURS
from factorize.render.document import document
from factorize.render.text import printable, shortened
from factorize.store.disk import write_file


def write_page(found: Relation, path: Path) -> None:
    write_file(path, document(wording.title(found), relation_page(found, links=False)))


def write_table(found: Relation, path: Path) -> None:
    rows = ([spreadsheet_cell(cell) for cell in as_row(finding).values()] for finding in found.findings)
    csv.writer(content := io.StringIO()).writerows([ROW, *rows])
    write_file(path, content.getvalue().encode())


def write_forest(found: Relation, path: Path) -> None:
    from matplotlib.figure import Figure

    from factorize.render.figures import save_figure

    findings = sorted(found.findings, key=lambda f: f.effect)
    findings = [*sorted(found.unconfirmed, key=lambda f: f.effect), *findings]
    figure = Figure((9, 1.6 + 0.28 * max(len(findings), 3)), layout="constrained")
    axes, names, scale = figure.add_subplot(), [], 1 if found.kind == NUMBER else 100  # a share is shown in points
    for row, finding in enumerate(findings):
        colour = "0.6" if row < len(found.unconfirmed) else COLOURS[finding.effect > 0]
        axes.plot(scale * np.array(finding.interval), [row, row], color=colour)
        axes.plot(scale * finding.effect, row, "o", color=colour, mfc="white" if colour == "0.6" else colour)
        outcome = f"{shortened(finding.outcome or '', 28)}: " * (found.kind == CLASSES)
        names.append(printable(f"{outcome}{shortened(wording.name(finding), 36)} ({finding.factor})"))
    axes.set_yticks(range(len(findings)), names, fontsize=9, parse_math=False)
    axes.set_ylim(-0.7, max(len(findings), 1) - 0.3)
    axes.axvline(0, color="0.3", linewidth=1)
    axes.grid(axis="x", color="0.9")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(axis="y", length=0)
    hollow = "\nHollow marks were not confirmed." * bool(found.unconfirmed)
    label = printable(f"difference in {wording.unit(found)[:70]}; 95% intervals") + hollow
    figure.supxlabel(label, x=0.98, ha="right", fontsize=10, parse_math=False)
    figure.suptitle(printable(wording.title(found)[:90]), x=0.01, ha="left", parse_math=False)
    save_figure(figure, path)


WRITERS = {".html": write_page, ".csv": write_table, **dict.fromkeys([".png", ".svg", ".pdf"], write_forest)}
