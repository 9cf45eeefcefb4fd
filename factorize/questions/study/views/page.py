"""A study's page, as a tree of elements."""

import re
from collections.abc import Iterator

from factorize.questions.study.pages import Page, Scatter, Section
from factorize.render.colours import COLOURS
from factorize.render.elements import Element
from factorize.render.text import printable

NUMBERS = re.compile(r"[-+\d.,%*/ e]*(?: to [-+\d.]+)?|table|chain")


def numeric_columns(section: Section) -> list[bool]:
    return [all(map(NUMBERS.fullmatch, column[1:])) for column in zip(section.headers, *section.rows, strict=False)]


def _table(section: Section, links: bool) -> Element:
    kinds = [{"class": "number"} if is_numeric else {} for is_numeric in numeric_columns(section)]

    def cells(number: int, row: list[str]) -> Iterator[Element]:
        layer = (
            section.layers[number] if section.layers else dict(zip(section.headers, row, strict=False)).get("layer", "")
        )
        for kind, header, text in zip(kinds, section.headers, row, strict=False):
            is_link = links and header == "factor" and text.isdecimal()
            address = f"#/factors/{text}" + f"?layers={layer}" * str(layer).isdecimal()
            yield ["td", kind, ["a", {"class": "factor", "href": address}, text] if is_link else ["bdi", {}, text]]

    head = ["tr", {}, *(["th", kind, header] for kind, header in zip(kinds, section.headers, strict=False))]
    body = (["tr", {}, *cells(number, row)] for number, row in enumerate(section.rows))
    return ["div", {"class": "scrolls"}, ["table", {}, ["thead", {}, head], ["tbody", {}, *body]]]


def _scatter(scatter: Scatter, hovers: list[str]) -> Element:
    dots = (
        [
            "circle",
            {"cx": f"{100 * x:.1f}", "cy": f"{100 * y:.1f}", "r": "1.3", "fill": COLOURS[int(cluster) % len(COLOURS)]},
            ["title", {}, text],
        ]
        for (x, y, cluster), text in zip(scatter.points, hovers, strict=False)
    )
    return ["figure", {}, ["figcaption", {}, scatter.title], ["svg", {"viewBox": "-4 -4 108 108"}, *dots]]


def _section(section: Section, figures: dict[str, str], links: bool) -> Element:
    parts: list[Element] = [["h2", {}, section.title], ["p", {"class": "note"}, section.note]]
    if section.figure in figures:
        parts.append(["img", {"src": f"data:image/png;base64,{figures[section.figure]}", "alt": section.title}])
    if section.scatters:
        parts.append(["div", {"class": "scatters"}, *(_scatter(one, section.hovers) for one in section.scatters)])
    return ["section", {"class": "card"}, *parts, *([_table(section, links)] if section.rows else [])]


def title(page: Page) -> str:
    return printable(f"{page.study.capitalize()}: {page.about}")


def answer_page(page: Page, links: bool) -> Element:
    """Lay a study out as a page. With `links`, each factor opens in the explorer."""
    return [
        "article",
        {"class": "study"},
        ["h1", {}, page.study.capitalize()],
        ["p", {"class": "note"}, page.about],
        ["p", {"class": "finding"}, page.finding],
        *(["p", {"class": "warning"}, note] for note in page.notes),
        *(_section(section, page.figures, links) for section in page.sections),
    ]
