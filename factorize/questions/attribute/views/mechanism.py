"""The heads and MLPs behind an output: as lines of text, and as a graph in SVG that runs from top to bottom."""

from collections import defaultdict
from dataclasses import replace

from factorize.questions.attribute.result import Attribution, Carried, Group, Link
from factorize.render.elements import Element, element
from factorize.render.text import printable, shortened

RAISES, LOWERS = "#e08400", "#3d8fd6"
_BOX, _LINE, _GAP, _BETWEEN_ROWS, _MOST_IN_A_ROW, WIDTH = 232, 15, 18, 40, 4, 1000  # in pixels, but for the count
_CELLS = 30  # of a line in a box


def colour(value: float) -> str:
    return RAISES if value > 0 else LOWERS


def trust(found: Attribution) -> str:
    """Say how much of the output the graph accounts for, and what an unusual share means."""
    if found.faithfulness is None:
        return "The output hardly differs from the baseline's, so there is no effect for a graph to keep."
    count, share = sum(len(group.names) for group in found.groups), found.faithfulness
    return (
        f"Faithfulness: {share:.2f} of the effect is kept when all but these {count} heads and MLPs are swapped. As "
        f"many random ones keep {found.faithfulness_random:.2f}."
        + " The share is above 1 because those that are left out work against the answer." * (round(share, 2) > 1)
        + " So the graph is only a part of the mechanism; one with more nodes keeps more." * (share < 0.5)
    )


def place(found: Attribution, group: Group) -> str:
    """Say at which token a group works, and from which it brings something."""
    source = "" if group.source in (None, group.position) else f" ← {shortened(found.tokens[group.source or 0], 14)}"
    return printable(shortened(found.tokens[group.position], 14) + source)


def carried(found: Attribution, group: Group) -> dict[str, Carried]:
    """Return the factor that a group `reads` most, and the one that it `writes` most, if it has such."""
    leading: dict[str, Carried] = {}
    for verb in ("reads", "writes"):
        sums: dict[int, Carried] = {}
        members = (own for own in (*found.heads, *found.mlps) if own.name in group.names)
        for part in (part for own in members for part in getattr(own, verb)):
            before = sums.get(part.factor)
            sums[part.factor] = replace(before, estimate=before.estimate + part.estimate) if before else part
        leading |= {verb: max(sums.values(), key=lambda part: abs(part.estimate))} if sums else {}
    return leading


def carried_text(part: Carried) -> str:
    """Name a factor. An arrow marks one of which the text has less than the baseline."""
    return f"{'↓' * (part.change < 0)}{part.factor} {part.name}"


def group_name(found: Attribution, group: Group) -> str:
    if group.kind == "output":
        return printable(found.target.strip() or found.measure)
    return " ".join(group.names) or printable(found.tokens[group.position])


def _rows(found: Attribution) -> list[list[int]]:
    """Put each group in the first row below all that it takes from. Tokens are on top, and the output is last."""
    rows, levels = defaultdict[int, list[int]](list), list[int]()
    for at, group in enumerate(found.groups):
        level = max((levels[link.source] + 1 for link in found.links if link.target == at), default=1)
        level = 0 if group.kind == "token" else max(levels, default=0) + 1 if group.kind == "output" else level
        while len(rows[level]) == _MOST_IN_A_ROW:
            level += 1
        rows[level].append(at)
        levels.append(level)
    return [sorted(row, key=lambda at: found.groups[at].position) for _, row in sorted(rows.items()) if row]


def _text(text: str, x: float, y: float, anchor: str = "start", **more: object) -> Element:
    return element("text", text, x=x, y=y, text_anchor=anchor, fill="currentColor", **more)


def _box(found: Attribution, group: Group, x: float, y: float, links: bool) -> tuple[Element, float]:
    """Return a group's box, and its height."""
    names = [" ".join(group.names[at : at + 3]) for at in range(0, len(group.names), 3)]
    lines = names or [shortened(group_name(found, group), 24)]
    left, tint = x + 8, colour(found.output if group.kind == "output" else group.effect)
    parts = [_text(own, left, y + _LINE * (row + 1), font_weight=600) for row, own in enumerate(lines)]
    if group.names:
        parts.append(_text(f"at {place(found, group)}", left, y + _LINE * (len(parts) + 1)))
    for verb, part in carried(found, group).items():
        whole = printable(f"{verb} {carried_text(part)}")
        line = _text(shortened(whole, _CELLS), left, y + _LINE * (len(parts) + 1), opacity=0.75)
        address = f"#/factors/{part.factor}?layers={part.layer}" if links else None
        parts.append(element("a" if links else "g", element("title", whole), line, href=address))
    size = {"x": x, "y": y, "width": _BOX, "height": (height := _LINE * len(parts) + 8), "rx": 6}
    back = (
        element("rect.paper", fill="Canvas", **size),
        element("rect", fill=tint, fill_opacity=0.14, stroke=tint, **size),
    )
    value = _text(f"{found.output if group.kind == 'output' else group.effect:+.2f}", x + _BOX - 8, y + _LINE, "end")
    return element("g", *back, *parts, value), height


def _curve(found: Attribution, link: Link, start: tuple[float, float], end: tuple[float, float]) -> Element:
    largest, (x, y), (to_x, to_y) = max(abs(own.weight) for own in found.links), start, end
    source, target = (group_name(found, found.groups[at]) for at in (link.source, link.target))
    about = element("title", f"{link.weight:+.2f} of the output comes through {source} to {target}")
    path = f"M{x:.0f} {y:.0f}C{x:.0f} {y + 30:.0f} {to_x:.0f} {to_y - 30:.0f} {to_x:.0f} {to_y:.0f}"
    width = f"{0.8 + 9 * abs(link.weight) / largest:.1f}"
    return element("path", about, d=path, fill="none", stroke=colour(link.weight), stroke_width=width, opacity=0.55)


def drawing(found: Attribution, links: bool) -> tuple[list[Element], float]:
    """Return the elements of the graph, and its height. With `links`, each factor opens in the explorer."""
    boxes, places, y = [], {}, 2.0
    for number, row in enumerate(rows := _rows(found)):
        room = WIDTH - len(row) * (_BOX + _GAP) + _GAP
        # Rows lean to alternate sides, so that a link which skips a row does not hide behind it.
        left = room / 2 + (0 if number in (0, len(rows) - 1) else min(room / 2 - 2, 140) * (-1) ** number)
        for column, at in enumerate(row):
            box, height = _box(found, found.groups[at], x := left + column * (_BOX + _GAP), y, links)
            boxes.append(box)
            places[at] = x + _BOX / 2, y, y + height
        y = max(places[at][2] for at in row) + _BETWEEN_ROWS
    curves = []
    for link in found.links:
        (x, _, bottom), (to_x, top, _) = places[link.source], places[link.target]
        lean = max(-_BOX / 3, min((to_x - x) / 5, _BOX / 3))
        curves.append(_curve(found, link, (x + lean, bottom), (to_x - lean, top)))
    return [*curves, *boxes], y - _BETWEEN_ROWS + 2
