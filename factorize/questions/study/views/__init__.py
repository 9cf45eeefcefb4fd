"""A study in the terminal, as a page and as a folder. The modules beside this one draft each study's sections."""

import json
import re
from base64 import b64decode
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.text import Text

from factorize.config import PathLike
from factorize.errors import FactorizeError, option
from factorize.questions.study.pages import Page, Scatter, Section
from factorize.render.elements import Element, document, element, table
from factorize.render.figures import COLOURS
from factorize.render.tables import table_of
from factorize.render.text import printable
from factorize.store.disk import replacing, require_place

_NUMBERS = re.compile(r"[-+\d.,%*/ e]*(?: to [-+\d.]+)?|table|chain")
_ROWS = 50


def _headings(section: Section) -> list[str]:
    """Return a section's headers, with `#` before those of the columns of numbers."""
    columns = zip(section.headers, *section.rows, strict=False)
    return ["#" * all(map(_NUMBERS.fullmatch, cells)) + header for header, *cells in columns]


def _table(section: Section, links: bool) -> Element:
    def cells(number: int, row: list[str]) -> Iterator[Element]:
        layer = section.layers[number] if section.layers else dict(zip(section.headers, row, strict=False)).get("layer")
        for header, text in zip(section.headers, row, strict=False):
            address = f"#/factors/{text}" + f"?layers={layer}" * str(layer).isdecimal()
            is_link = links and header == "factor" and text.isdecimal()
            yield element("a.factor", text, href=address) if is_link else element("bdi", text)

    return table(_headings(section), ([*cells(number, row)] for number, row in enumerate(section.rows)))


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


def verdict(page: Page) -> str:
    return page.finding


def print_study(screen: Console, _: Any, __: Any, page: Any) -> None:
    """Print the sections and the finding of a page or a draft. Sections that are only a figure are left out."""
    parts: list[RenderableType] = []
    for section in (section for section in page.sections if section.headers):
        parts += [Text(printable(section.title), "bold"), *[Text(printable(section.note), "dim")] * bool(section.note)]
        parts += [table_of(_headings(section), section.rows[:_ROWS])] * bool(section.rows)
        if len(section.rows) > _ROWS:
            parts.append(Text(f"The first {_ROWS} of {len(section.rows):,}; JSON has all.", "dim"))
        parts.append("")
    screen.print(Group(*parts, Text(printable(page.finding), "bold")))


def check_folder(out: PathLike, overwrite: bool) -> Path:
    """Refuse a folder that cannot or must not be written. Call this before the long work."""
    path = Path(out).expanduser()
    require_place(path)
    if path.is_file():
        raise FactorizeError(f"{out} is a file. Give {option('out')} as a folder.")
    if path.exists() and any(path.iterdir()) and not overwrite:
        raise FactorizeError(f"{out} is not empty. Give another {option('out')}, or add {option('overwrite', True)}.")
    return path


def write_folder(path: Path, page: Page, result: object) -> None:
    with replacing(path) as partial:
        partial.mkdir()
        content = document(title(page), answer_page(page, links=False))
        (partial / "index.html").write_bytes(content)
        (partial / f"{page.study}.json").write_text(json.dumps(result, default=vars, allow_nan=False))
        for name, figure in page.figures.items():
            (partial / f"{page.study}-{name}.png").write_bytes(b64decode(figure))
