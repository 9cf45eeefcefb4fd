"""The answer of `topics` in the terminal, on a page, in a notebook and in files."""

import csv
import io
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from factorize.errors import option
from factorize.factors.descriptions import credit, short_form
from factorize.questions.asking import Writers
from factorize.questions.topics.question import TopicsRequest
from factorize.questions.topics.result import Topic, Topics
from factorize.render import notebook
from factorize.render.console import command, note, suggest
from factorize.render.elements import Element, card, element, factor_link, own_text, page_writer, table
from factorize.render.figures import COLOURS, figure_writers, plain_frame
from factorize.render.tables import number_column, plain_table
from factorize.render.text import printable, shortened, sparkline, spreadsheet_cell
from factorize.session import Session
from factorize.store.disk import write_file

_BROAD, _NARROW = 12, 3  # how many topics the terminal and a plot show, and how many under each
_COLUMNS, _GROUP_CELLS = 8, 9  # the most groups that get a column each on a page; a column's width in the terminal
_WIDE = 120  # the columns of a terminal that has room for all
_ENOUGH = 30  # the rows of a group whose share is always drawn
_APART, _CLEAR = 3, 3  # the topics that are named for a group; and their least lead, in standard errors


def title(found: Topics) -> str:
    return f"Topics of {found.corpus}" + f" by {found.by}" * bool(found.by)


def _broad(found: Topics) -> list[tuple[Topic, list[Topic]]]:
    return [(own, [t for t in found.topics if t.parent == own.factor]) for own in found.topics if own.parent is None]


def verdict(found: Topics) -> str:
    broad = len(_broad(found))
    return (
        f"{broad:,} broad topics and {len(found.topics) - broad:,} narrow ones cover {found.covered:.0%} of the "
        f"{found.rows:,} rows. A row may have several."
    )


def _percent(share: float) -> str:
    return f"{share:.{int(share < 0.1)}%}"


def _short_name(topic: Topic) -> str:
    return short_form(topic.name, topic.naming)


def _apart(found: Topics) -> list[tuple[str, str]]:
    """Say for each group which topics are far more common there than in the other rows."""
    shares, sizes = np.array([topic.shares for topic in found.topics]), np.array(found.group_rows)
    overall, rest = (shares @ sizes / sizes.sum())[:, None], sizes.sum() - sizes
    others = (overall * sizes.sum() - shares * sizes) / np.maximum(rest, 1)
    errors = np.sqrt(overall * (1 - overall) * (1 / np.maximum(sizes, 1) + 1 / np.maximum(rest, 1)))
    leads, lines = (shares - others) / np.maximum(errors, 1e-12) * (shares * sizes >= 5), []
    for at, group in enumerate(found.groups):
        said, families = [], set()
        for own in np.argsort(-leads[:, at])[: np.count_nonzero(leads[:, at] >= _CLEAR)]:
            topic = found.topics[own]
            if (family := topic.factor if topic.parent is None else topic.parent) not in families:
                families.add(family)
                said.append(
                    f"{_short_name(topic)} ({_percent(shares[own, at])} against {_percent(abs(others[own, at]))})"
                )
        lines += [(group, "; ".join(said[:_APART]))] * bool(said)
    return lines


_ABOUT_APART = "These topics are more common in a group than in the other rows. `relate` tests such differences."


def _drawn(found: Topics, topic: Topic) -> np.ndarray:
    """Return a topic's shares for a chart. That of a very small group is NaN, since it is mostly chance."""
    sizes = np.array(found.group_rows)
    return np.where(sizes >= min(np.median(sizes[sizes > 0]) / 5, _ENOUGH), topic.shares, np.nan)


def _peak(found: Topics, topic: Topic) -> str:
    at = int(np.nanargmax(_drawn(found, topic)))
    return f"{_percent(topic.shares[at])} at {shortened(found.groups[at], 16)}"


def _has_columns(found: Topics, most: int = _COLUMNS) -> bool:
    return len(found.groups) <= most


def _tree(found: Topics, topics: list[Topic], has_columns: bool, width: int) -> Table:
    named: list[tuple[str, list[Any]]] = [
        ("factor", [str(own.factor) for own in topics]),
        ("rows", [f"{own.rows:,}" for own in topics]),
        ("share", [_percent(own.share) for own in topics]),
    ]
    if has_columns:
        for at, group in enumerate(found.groups):
            named.append((shortened(printable(group), _GROUP_CELLS), [_percent(own.shares[at]) for own in topics]))
    else:
        named.append(("groups", [sparkline(np.nan_to_num(_drawn(found, own)).tolist()) for own in topics]))
        named += [("most", [Text(printable(_peak(found, own))) for own in topics])] * (width >= _WIDE)
    room = max(width - 1 - sum(2 + max(map(len, [heading, *cells])) for heading, cells in named), 10)
    tree = plain_table(*(number_column(heading) for heading, _ in named), Column("name", no_wrap=True))
    for own, *cells in zip(topics, *(cells for _, cells in named), strict=True):
        name = "  " * (own.parent is not None) + printable(own.name if room > _WIDE / 3 else _short_name(own))
        tree.add_row(*cells, Text(shortened(name, room)), style="bold" if own.parent is None else "")
    return tree


def print_topics(screen: Console, session: Session, request: TopicsRequest, found: Topics) -> None:
    few = [topic for broad, narrow in _broad(found)[:_BROAD] for topic in (broad, *narrow[:_NARROW])]
    shown = found.topics if request.n else few
    screen.print(Text(printable(title(found)), "bold"), Text(verdict(found)), "", sep="\n")
    if not (has_columns := _has_columns(found, max(screen.width - 50, 0) // (_GROUP_CELLS + 2))):
        listed = f"from {found.groups[0]} to {found.groups[-1]}" if found.is_ordered else ", ".join(found.groups)
        screen.print(Text(printable(f"The bars are for {len(found.groups)} groups: {listed}.")))
    screen.print(_tree(found, shown, has_columns, screen.width))
    if found.groups and (lines := _apart(found)):
        screen.print("", Text(_ABOUT_APART), sep="\n")
        for group, said in lines:
            screen.print(Text.assemble((f"  {printable(group)}: ", "bold"), printable(said)))
    if len(shown) < len(found.topics):
        note(f"These are {len(shown)} of the topics. {option('out', 'topics.html')} writes a page with all.")
    run, first = session.folder.name, found.topics[0].factor
    suggest(command("top", run, first), command("flag", run, "TABLE", "--factor", first), command("serve", run))


def remarks(_: Session, __: Any, found: Topics) -> None:
    for remark in found.notes:
        note(remark, "note: ", "bold yellow")


def _bars(found: Topics, topic: Topic) -> Element:
    """Draw a topic's share in each group, on a scale of its own."""
    shares = np.nan_to_num(_drawn(found, topic))
    top, width = shares.max() or 1, 100 / len(topic.shares)
    bars = (
        element(
            "rect",
            element("title", printable(f"{group}: {_percent(share)} of {rows:,} rows")),
            x=f"{at * width:.2f}%",
            width=f"{0.85 * width:.2f}%",
            y=f"{100 - 100 * share / top:.1f}%",
            height=f"{100 * share / top:.1f}%",
        )
        for at, (group, share, rows) in enumerate(zip(found.groups, shares, found.group_rows, strict=True))
    )
    return element("svg.shares", *bars, role="img", aria_label=printable(f"Most: {_peak(found, topic)}"))


def _topic_row(found: Topics, topic: Topic, links: bool) -> list[Any]:
    examples = (
        element("li", own_text(own.text), element("span.note", own_text(own.source.place))) for own in topic.examples
    )
    naming = topic.naming and element("p.note", own_text(f"The name on held-out rows: {credit(topic.naming)}"))
    name = element("summary", own_text(topic.name) if topic.parent is not None else element("b", own_text(topic.name)))
    about = element("details.topic", name, element("ul.examples", *examples), naming)
    groups: list[Any] = (
        [*map(_percent, topic.shares)] if _has_columns(found) else [_bars(found, topic), own_text(_peak(found, topic))]
    )
    return [factor_link(topic.factor, topic.layer, links), about, f"{topic.rows:,}", _percent(topic.share), *groups]


def answer_page(found: Topics, links: bool) -> Element:
    """Return the page. With `links`, each factor opens in the explorer."""
    span = printable(f"{found.groups[0]} to {found.groups[-1]}") if found.is_ordered else "the largest group first"
    more = [f"#{printable(group)}" for group in found.groups] if _has_columns(found) else [span, "most"]
    headings = ["#factor", "topic", "#rows", "#share", *more]

    def listing(topics: list[Topic]) -> Element:
        return element(".topics", table(headings, (_topic_row(found, topic, links) for topic in topics)))

    families, apart = (
        [(broad, narrow) for broad, narrow in _broad(found) if narrow],
        _apart(found) if found.groups else [],
    )
    return element(
        "article.answer",
        element("h1", own_text(title(found))),
        element("p.finding", verdict(found)),
        *(element("p.warning", own_text(remark)) for remark in found.notes),
        card(
            "Broad topics",
            "Open a topic for its examples, which go from strong to middling.",
            listing([broad for broad, _ in _broad(found)]),
        ),
        apart
        and card(
            "What sets a group apart",
            _ABOUT_APART.replace("`", ""),
            table([printable(found.by or ""), "topics"], ([*map(own_text, line)] for line in apart)),
        ),
        *(
            element("section.card", element("h2", "Under ", own_text(_short_name(broad))), listing(narrow))
            for broad, narrow in families
        ),
    )


def topics_html(found: Topics) -> str:
    def row(topic: Topic) -> list[str]:
        name = f"<b>{notebook.own(topic.name)}</b>" if topic.parent is None else f"&emsp;{notebook.own(topic.name)}"
        return [str(topic.factor), name, _percent(topic.share), *map(_percent, topic.shares[:_COLUMNS])]

    few = [topic for broad, narrow in _broad(found)[:_BROAD] for topic in (broad, *narrow[:_NARROW])]
    listed = notebook.table(["factor", "topic", "share", *map(notebook.own, found.groups[:_COLUMNS])], map(row, few))
    return f"<p><b>{notebook.own(title(found))}</b></p><p>{verdict(found)}</p>{listed}"


def _figure(found: Topics) -> Any:
    """Draw the broad topics: their shares as bars, or a small plot for each that compares the groups."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    def in_percent(axis: Any) -> None:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(lambda share, _: f"{100 * share:g}%")

    topics = [broad for broad, _ in _broad(found)][:_BROAD]
    across = min(len(topics), 3) if found.groups else 1
    down = -(-len(topics) // across) if found.groups else 1
    figure = Figure((11, 1.5 + (1.7 * down if found.groups else 0.35 * len(topics))), layout="constrained")
    figure.suptitle(printable(title(found)[:90]), x=0.01, ha="left", parse_math=False)
    for number, topic in enumerate(topics if found.groups else topics[:1], 1):
        plain_frame(axes := figure.add_subplot(down, across, number))
        if not found.groups:
            axes.barh(range(len(topics), 0, -1), [own.share for own in topics], color=COLOURS[0])
            names = [shortened(printable(own.name), 70) for own in topics]
            axes.set_yticks(range(len(topics), 0, -1), names, parse_math=False)
            axes.set_xlabel("share of rows")
            in_percent(axes.xaxis)
            axes.grid(False)
            continue
        places = np.arange(len(found.groups))
        (axes.plot if found.is_ordered else axes.bar)(places, _drawn(found, topic), color=COLOURS[0])
        ticks = places[:: -(-len(places) // 6) if found.is_ordered else 1]
        names = [shortened(printable(found.groups[at]), 16) * (number > len(topics) - across) for at in ticks]
        axes.set_xticks(ticks, names, rotation=40, ha="right", fontsize=8, parse_math=False)
        axes.set_title(shortened(printable(_short_name(topic)), 40), loc="left", fontsize=10, parse_math=False)
        axes.set_ylim(bottom=0)
        in_percent(axes.yaxis)
    return figure


def _write_table(found: Topics, path: Path) -> None:
    rows = found._rows()
    lines = ([*map(spreadsheet_cell, line)] for line in (rows[0], *(row.values() for row in rows)))
    csv.writer(content := io.StringIO()).writerows(lines)
    write_file(path, content.getvalue().encode())


def writers(*_: Any) -> Writers:
    return {".html": page_writer(title, answer_page), ".csv": _write_table, **figure_writers(_figure)}
