"""The answer of `relate` in the terminal, on a page, in a notebook and in files."""

import csv
import io
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console, Group, RenderableType
from rich.text import Text

from factorize.formats.text_formats import spreadsheet_cell
from factorize.questions.asking import Writers
from factorize.questions.relate.question import RelateRequest
from factorize.questions.relate.result import CLASSES, NUMBER, ROW, Example, Finding, Relation, as_row, bracketed
from factorize.questions.relate.views import wording
from factorize.questions.relate.views.page import relation_page
from factorize.render import notebook
from factorize.render.console import command, note, suggest
from factorize.render.elements import page_writer
from factorize.render.figures import COLOURS, figure_writers
from factorize.render.notebook import dim, own
from factorize.render.tables import is_coloured, table_of
from factorize.render.text import TOKEN_STYLE, printable, shortened
from factorize.session import Session
from factorize.store.disk import write_file

_IN_FULL = 3  # the number of findings whose examples are shown
title, verdict, answer_page = wording.title, wording.verdict, relation_page


def write_table(found: Relation, path: Path) -> None:
    rows = ([spreadsheet_cell(cell) for cell in as_row(finding).values()] for finding in found.findings)
    csv.writer(content := io.StringIO()).writerows([ROW, *rows])
    write_file(path, content.getvalue().encode())


def _forest_figure(found: Relation) -> Any:
    from matplotlib.figure import Figure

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
    return figure


def _example(console: Console, found: Relation, example: Example) -> Text:
    text = Text(printable(example.text if is_coloured(console) else bracketed(example)))
    for mark in example.marks if is_coloured(console) else ():
        text.stylize(TOKEN_STYLE, mark.start, mark.end)
    start = printable(f"  {'but ' * example.is_counter}{found.target} = {example.outcome}: ")
    return Text.assemble((start, "dim"), text)


def _in_full(console: Console, found: Relation, finding: Finding) -> list[Text]:
    counter = [example for example in finding.examples if example.is_counter]
    shown = [example for example in finding.examples if not example.is_counter][:2] + counter[:1]
    lines = filter(None, (wording.description(finding), wording.plain_means(found, finding)))
    return [
        Text(printable(f"Factor {finding.factor}: {wording.name(finding)}"), "bold"),
        *(Text(f"  {printable(line)}") for line in lines),
        *(_example(console, found, example) for example in shown),
        Text(),
    ]


def print_relate(console: Console, session: Session, request: RelateRequest, found: Relation) -> None:
    baselines = ((name, f"{score:.3f}") for name, score in wording.baselines(found))
    scores = table_of(["predicted from", f"#{wording.METRIC_NAMES[found.metric]}"], baselines)
    has_classes, rows = found.kind == CLASSES, []
    for at in found.findings:
        numbers = wording.numbers(found, at)
        rows.append([str(at.factor), *[at.outcome or ""] * has_classes, *numbers, f"{at.share:.1%}", wording.name(at)])
    table = table_of(["#factor", *["class"] * has_classes, "#effect", "#95% interval", "#p", "#rows", "fires on"], rows)
    parts: list[RenderableType] = [Text(printable(wording.title(found)), "bold")]
    parts += [Text(printable(wording.method(found))), "", scores, "", Text(printable(wording.verdict(found)))]
    if found.findings:
        parts += [Text(printable(f"An effect is a difference in {wording.unit(found)}.")), "", table, ""]
        parts += [line for finding in found.findings[:_IN_FULL] for line in _in_full(console, found, finding)]
        parts.append(Text(wording.CAUTION, "dim"))
    console.print(Group(*parts))
    if request.keep and found.findings:
        suggest(command("serve", session.folder.name), command("show", session.folder.name, found.findings[0].factor))


def remarks(_: Session, __: Any, found: Relation) -> None:
    for remark in wording.remarks(found):
        note(remark, "note: ", "bold yellow")


def writers(*_: Any) -> Writers:
    return {".html": page_writer(title, answer_page), ".csv": write_table, **figure_writers(_forest_figure)}


def relation_html(found: Relation) -> str:
    def row(finding: Finding) -> list[str]:
        effect = f"{wording.effect_text(found, finding.effect)} {dim(f'({wording.interval_text(found, finding)})')}"
        named = [f"<b>{finding.factor}</b>", own(wording.name(finding)), own(finding.outcome or "")]
        example = own(bracketed(finding.examples[0])) if finding.examples else ""
        return [*named, effect, escape(wording.p_text(finding.p)), example]

    scores = "; ".join(f"{name} {score:.3f}" for name, score in wording.baselines(found))
    said = [wording.method(found), f"{wording.METRIC_NAMES[found.metric]}: {scores}.", *wording.remarks(found)]
    lines = "".join(f"<p>{own(line)}</p>" for line in [*said, verdict(found)])
    listed = notebook.table(["factor", "fires on", "class", "effect", "p", "example"], map(row, found.findings))
    return f"<p><b>{own(title(found))}</b></p>{lines}{(listed + dim(wording.CAUTION)) * bool(found.findings)}"
