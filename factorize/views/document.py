"""One page as a file that opens offline. It has no script, and loads nothing."""

from html import escape

from factorize.views.elements import Element, as_markup
from factorize.views.pages import assets, data_url


def document(title: str, content: Element) -> bytes:
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; img-src data:; style-src data:">\n'
        f"<title>{escape(title)}</title>\n"
        f'<link rel="stylesheet" href="{data_url("text/css", assets()["style.css"])}">\n'
        f"</head>\n<body><main>{as_markup(content)}</main></body>\n</html>\n"
    ).encode(errors="replace")
