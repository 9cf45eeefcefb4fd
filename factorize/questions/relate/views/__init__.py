"""The answer of `relate` in the terminal, on a page, in a notebook and in files."""

import csv
import io
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from factorize.factors.descriptions import short_form
from factorize.questions.asking import Writers
from factorize.questions.relate.question import RelateRequest
from factorize.questions.relate.result import ROW, Example, Finding, Relation, as_row, bracketed
from factorize.questions.relate.views import wording
from factorize.render import notebook
from factorize.render.console import command, note, suggest
from factorize.render.elements import Element, card, element, factor_link, own_text, page_writer, table
from factorize.render.figures import COLOURS, figure_writers
from factorize.render.notebook import dim, own
from factorize.render.tables import is_coloured, table_of
from factorize.render.text import TOKEN_STYLE, printable, shortened, spreadsheet_cell
from factorize.session import Session
from factorize.store.disk import write_file
from factorize.tables.kinds import CLASSES, NUMBER

_WIDE = 110  # columns
_IN_FULL = 3  # the number of findings whose examples are shown
title, verdict = wording.title, wording.verdict


def write_table(found: Relation, path: Path) -> None:
    rows = ([spreadsheet_cell(cell) for cell in as_row(finding).values()] for finding in found.findings)
    csv.writer(content := io.StringIO()).writerows([ROW, *rows])
    write_file(path, content.getvalue().encode())


def _forest_figure(found: Relation) -> Any:
    from matplotlib.figure import Figure

    findings = sorted(found.findings, key=lambda f: (not f.is_general, f.effect))
    findings = [*sorted(found.unconfirmed, key=lambda f: f.effect), *findings]
    figure = Figure((11, 1.6 + 0.28 * max(len(findings), 3)), layout="constrained")
    axes, names, scale = figure.add_subplot(), [], 1 if found.kind == NUMBER else 100  # a share is shown in points
    for row, finding in enumerate(findings):
        colour = "0.6" if row < len(found.unconfirmed) else COLOURS[finding.effect > 0]
        axes.plot(scale * np.array(finding.interval), [row, row], color=colour)
        axes.plot(scale * finding.effect, row, "o", color=colour, mfc="white" if colour == "0.6" else colour)
        outcome = f"{shortened(finding.outcome or '', 28)}: " * (found.kind == CLASSES)
        names.append(
            printable(f"{outcome}{shortened(finding.name, 56)} ({'general, ' * finding.is_general}{finding.factor})")
        )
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
    lines = filter(
        None, (wording.description(finding), wording.plain_means(found, finding), wording.verification(found, finding))
    )
    return [
        Text(printable(f"Factor {finding.factor}: {finding.name}"), "bold"),
        *(Text(f"  {printable(line)}") for line in lines),
        *(_example(console, found, example) for example in shown),
        Text(),
    ]


def _findings_table(found: Relation, findings: list[Finding], width: int) -> Table:
    """Return a table with whole names, or with their key phrases if the terminal is narrow."""
    has_classes, more, rows = found.kind == CLASSES, wording.other_effects(found, findings), []
    for at, *others in zip(findings, *more.values(), strict=True):
        numbers = [*wording.numbers(found, at), *others, f"{at.share:.1%}"]
        name = at.name if width >= _WIDE else short_form(at.name, at.naming)
        rows.append([str(at.factor), *[at.outcome or ""] * has_classes, *numbers, name])
    return table_of(
        ["#factor", *["class"] * has_classes, "#effect", "#95% interval", "#p", *more, "#rows", "name"], rows
    )


def print_relate(console: Console, session: Session, request: RelateRequest, found: Relation) -> None:
    baselines = ((name, f"{score:.3f}") for name, score in wording.baselines(found))
    scores = table_of(["predicted from", f"#{wording.METRIC_NAMES[found.metric]}"], baselines)
    parts: list[RenderableType] = [Text(printable(wording.title(found)), "bold")]
    parts += [Text(printable(wording.method(found))), "", scores, "", Text(printable(wording.verdict(found)))]
    if found.findings:
        parts += [Text(printable(wording.about_effects(found))), ""]
        for heading, findings in wording.sections(found):
            parts += [Text(heading, "bold"), _findings_table(found, findings, console.width), ""]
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
        named = [f"<b>{finding.factor}</b>", own(finding.name), own(finding.outcome or "")]
        example = own(bracketed(finding.examples[0])) if finding.examples else ""
        return [*named, effect, escape(wording.p_text(finding.p)), example]

    scores = "; ".join(f"{name} {score:.3f}" for name, score in wording.baselines(found))
    said = [wording.method(found), f"{wording.METRIC_NAMES[found.metric]}: {scores}.", *wording.remarks(found)]
    lines = "".join(f"<p>{own(line)}</p>" for line in [*said, verdict(found)])
    listed = notebook.table(["factor", "name", "class", "effect", "p", "example"], map(row, found.findings))
    return f"<p><b>{own(title(found))}</b></p>{lines}{(listed + dim(wording.CAUTION)) * bool(found.findings)}"


def _place(value: float, ends: list[float]) -> str:
    return f"{6 + 88 * (value - min(ends)) / (max(ends) - min(ends)):.1f}%"


def _ticks(ends: list[float]) -> list[float]:
    """Return up to five round numbers between the `ends`, among them zero."""
    least = (max(ends) - min(ends)) / 4
    step = next(own for own in 10 ** np.floor(np.log10(least)) * np.array([1, 2, 5, 10]) if own >= least)
    return (step * np.arange(np.ceil(min(ends) / step), max(ends) // step + 1) + 0.0).tolist()


def _axis(found: Relation, ends: list[float]) -> Element:
    scale = 1 if found.kind == NUMBER else 100  # a share is shown in points
    labels = (
        element("text", f"{scale * tick:+g}" if tick else "0", x=_place(tick, ends), y=20) for tick in _ticks(ends)
    )
    return element("svg.interval", *labels, role="img", aria_label="The axis of the effects")


def _interval(finding: Finding, ends: list[float], is_confirmed: bool) -> Element:
    """Draw one line of the forest plot, on an axis that spans the `ends`."""
    low, high, effect = (_place(value, ends) for value in (*finding.interval, finding.effect))
    ticks = {_place(tick, ends): "line.grid" if tick else "line.axis" for tick in _ticks(ends)}
    return element(
        f"svg.interval.{('up' if finding.effect > 0 else 'down') if is_confirmed else 'unconfirmed'}",
        *(element(kind, x1=at, x2=at, y1=0, y2="100%") for at, kind in ticks.items()),
        element("line.range", x1=low, x2=high, y1="50%", y2="50%"),
        element("circle", cx=effect, cy="50%", r=4),
        aria_hidden="true",
    )


def _forest(found: Relation, findings: list[Finding], links: bool, are_confirmed: bool = True) -> Element:
    ends = [0.0, *(end for finding in (*found.findings, *found.unconfirmed) for end in finding.interval)]
    has_classes, more, rows = found.kind == CLASSES, wording.other_effects(found, findings), []
    for finding, *others in zip(findings, *more.values(), strict=True):
        names = [own_text(finding.name), *[own_text(finding.outcome or "")] * has_classes]
        link, line = factor_link(finding.factor, finding.layer, links), _interval(finding, ends, are_confirmed)
        rows.append([link, *names, line, *wording.numbers(found, finding), *others])
    headings = ["#factor", "name", *["class"] * has_classes, _axis(found, ends), "#effect", "#95% interval", "#p"]
    return table([*headings, *more], rows)


def _marked(example: Example) -> Element:
    parts, done, text = list[Element | str](), 0, printable(example.text)
    for mark in example.marks:
        token = element("mark.raises", text[mark.start : mark.end], title=f"{mark.activation:.1f}")
        parts += [text[done : mark.start], token]
        done = mark.end
    return element("span.flow", *parts, text[done:], dir="auto")


def _example_element(example: Example) -> Element:
    outcome, place = own_text(example.outcome), own_text(example.source.place)
    return element("li", element("span.chip", outcome), _marked(example), element("span.note", place))


def _finding(found: Relation, finding: Finding, links: bool) -> Element:
    agreeing = [_example_element(example) for example in finding.examples if not example.is_counter]
    counter = [_example_element(example) for example in finding.examples if example.is_counter]
    effect = f"{wording.effect_text(found, finding.effect)} ({wording.interval_text(found, finding)})"
    link = factor_link(finding.factor, finding.layer, links)
    heading = element("h2", "Factor ", link, ": ", own_text(finding.name))
    return element(
        "section.card",
        element("header", heading, element("b", finding.outcome and own_text(f"{finding.outcome} "), effect)),
        (text := wording.description(finding)) and element("p.note", own_text(text)),
        element("p", own_text(wording.plain_means(found, finding))),
        (text := wording.verification(found, finding)) and element("p", own_text(text)),
        element("ul.examples", *agreeing),
        element("h3", "Counter-examples" if counter else "No testing row with this factor goes against it."),
        element("ul.examples", *counter),
    )


def answer_page(found: Relation, links: bool) -> Element:
    """Return the page. With `links`, each factor opens in the explorer."""
    about_effects = (
        f"{wording.about_effects(found)} An effect compares rows with the factor and rows without it, "
        "with the controls and the other chosen factors held fixed. An interval is for one effect, and p is corrected."
    )
    rows = ([own_text(name), f"{score:.3f}"] for name, score in wording.baselines(found))
    scores = table(["predicted from", f"#{wording.METRIC_NAMES[found.metric]}"], rows)
    words = found.words and element("p.note", "The words: ", own_text(", ".join(found.words)))
    return element(
        "article.answer",
        element("h1", own_text(wording.title(found))),
        element("p.note", own_text(wording.method(found))),
        element("p.finding", own_text(f"{wording.verdict(found)} {wording.CAUTION * bool(found.findings)}")),
        *(element("p.warning", own_text(remark)) for remark in wording.remarks(found)),
        *(
            card(heading, printable(about_effects) * (not number), _forest(found, findings, links))
            for number, (heading, findings) in enumerate(wording.sections(found))
        ),
        card("Beside baselines", "Each is fitted to the rows that chose, and scored on the others.", scores, words),
        *(_finding(found, finding, links) for finding in found.findings),
        found.unconfirmed
        and card("Chosen, but not confirmed", "These may be chance.", _forest(found, found.unconfirmed, links, False)),
    )
