"""One page as a file that opens offline. It has no script, and loads nothing."""

from base64 import b64encode
from collections.abc import Callable
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any

from factorize.render.elements import Element, as_markup
from factorize.store.disk import write_file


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
