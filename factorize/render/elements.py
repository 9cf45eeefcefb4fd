"""Pages as trees of elements. The explorer builds one in the browser, and `document` writes one as a file."""

from base64 import b64encode
from collections.abc import Callable, Iterable, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any

from factorize.render.text import printable
from factorize.store.disk import write_file

Element = list[Any]  # its tag, its attributes, and then its children, which are elements or text


def element(selector: str, *children: Any, **attributes: object) -> Element:
    """Make one as in `element("p.note", "text")`. A child that is None, False or empty is left out."""
    tag, *classes = selector.split(".")
    named = {name.replace("_", "-"): str(value) for name, value in attributes.items() if value is not None}
    return [tag or "div", ({"class": " ".join(classes)} if classes else {}) | named, *filter(None, children)]


def own_text(text: str) -> Element:
    """Return users' text, whose direction does not spill into what stands beside it."""
    return element("bdi", printable(text))


def table(headings: Sequence[Any], rows: Iterable[Sequence[Any]]) -> Element:
    """Return a table. A heading that starts with `#` marks a column of numbers.

    Each cell knows its heading, since a phone shows the rows of a wide table as lists.
    """
    kinds = [".number" * (own[:1] == "#") for own in headings]
    names = [own[1:] if kind else own for own, kind in zip(headings, kinds, strict=True)]
    labels = [own if isinstance(own, str) else None for own in names]

    def row(cells: Sequence[Any]) -> Element:
        parts = zip(kinds, cells, labels, strict=False)
        return element("tr", *(element(f"td{kind}", cell, data_heading=label) for kind, cell, label in parts))

    head = element("tr", *(element(f"th{kind}", name) for kind, name in zip(kinds, names, strict=True)))
    return element(".scrolls", element("table", element("thead", head), element("tbody", *map(row, rows))))


def card(title: str, note: str, *content: Any) -> Element:
    return element("section.card", element("h2", title), note and element("p.note", note), *content)


def factor_link(factor: int, layer: int, links: bool) -> Element:
    """Return a factor's number. With `links`, it opens the factor in the explorer, at that layer."""
    return (
        element("a.factor", str(factor), href=f"#/factors/{factor}?layers={layer}")
        if links
        else element("b", str(factor))
    )


def as_markup(node: Element | str) -> str:
    if isinstance(node, str):
        return escape(node)
    tag, attributes, *children = node
    opening = "".join(f' {name}="{escape(value)}"' for name, value in attributes.items())
    return f"<{tag}{opening}>" + f"{''.join(map(as_markup, children))}</{tag}>" * (tag != "img")


def document(title: str, content: Element) -> bytes:
    """Return the bytes of an HTML file that shows `content` in the explorer's style."""
    style = files("factorize").joinpath("explorer/pages/style.css").read_text("utf-8")
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; img-src data:; style-src data:">\n'
        f"<title>{escape(title)}</title>\n"
        f'<link rel="stylesheet" href="{data_url("text/css", style)}">\n'
        f"</head>\n<body><main>{as_markup(content)}</main></body>\n</html>\n"
    ).encode(errors="replace")


def data_url(kind: str, content: str) -> str:
    return f"data:{kind};base64,{b64encode(content.encode()).decode()}"


def page_writer(title: Callable[[Any], str], page: Callable[[Any, bool], Element]) -> Callable[[Any, Path], None]:
    """Return a function that writes an answer's page to a file, from the `title` and `page` of its views."""
    return lambda answer, path: write_file(path, document(title(answer), page(answer, False)))
