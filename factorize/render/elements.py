"""Pages as trees of elements. The explorer builds one in the browser, and `as_markup` writes one out."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from factorize.render.text import printable

Element = list[Any]  # its tag, its attributes, and then its children, which are elements or text


def element(selector: str, *children: Any, **attributes: object) -> Element:
    """Make one as in `element("p.note", "text")`. A child that is None, False or empty is left out."""
    tag, *classes = selector.split(".")
    named = {name.replace("_", "-"): str(value) for name, value in attributes.items() if value is not None}
    return [tag or "div", ({"class": " ".join(classes)} if classes else {}) | named, *filter(None, children)]


def own_text(text: str) -> Element:
    """Return users' text, whose direction does not spill into what stands beside it."""
    return element("bdi", printable(text))


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> Element:
    """A heading that starts with `#` is that of a column of numbers."""
    kinds = [".number" * heading.startswith("#") for heading in headings]
    head = element(
        "tr", *(element(f"th{kind}", text.removeprefix("#")) for kind, text in zip(kinds, headings, strict=True))
    )
    body = (element("tr", *(element(f"td{kind}", cell) for kind, cell in zip(kinds, row, strict=True))) for row in rows)
    return element(".scrolls", element("table", element("thead", head), element("tbody", *body)))


def card(title: str, note: str, *content: Any) -> Element:
    return element("section.card", element("h2", title), note and element("p.note", note), *content)


def factor_link(factor: int, layer: int, links: bool) -> Element:
    """With `links`, the number opens the factor in the explorer, at that layer."""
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
