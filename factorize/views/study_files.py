"""A study's folder: its page, its figures and its result."""

import json
from base64 import b64decode
from html import escape
from pathlib import Path

from factorize.config import PathLike
from factorize.errors import FactorizeError
from factorize.store.disk import replacing, require_place
from factorize.studies.pages import Page
from factorize.views.pages import assets, data_url
from factorize.views.study_page import as_markup, elements


def check_folder(out: PathLike, overwrite: bool) -> Path:
    """Before the long work."""
    path = Path(out).expanduser()
    require_place(path)
    if path.is_file():
        raise FactorizeError(f"{out} is a file. Give --out as a folder.")
    if path.exists() and any(path.iterdir()) and not overwrite:
        raise FactorizeError(f"{out} is not empty. Give another --out, or add --overwrite.")
    return path


def _document(page: Page) -> str:
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; img-src data:; style-src data:">\n'
        f"<title>{escape(page.study.capitalize())}: {escape(page.about)}</title>\n"
        f'<link rel="stylesheet" href="{data_url("text/css", assets()["style.css"])}">\n'
        f"</head>\n<body><main>{as_markup(elements(page, links=False))}</main></body>\n</html>\n"
    )


def write_folder(path: Path, page: Page, result: object) -> None:
    with replacing(path) as partial:
        partial.mkdir()
        (partial / "index.html").write_text(_document(page), "utf-8", errors="replace")
        (partial / f"{page.study}.json").write_text(json.dumps(result, default=vars, allow_nan=False))
        for name, content in page.figures.items():
            (partial / f"{page.study}-{name}.png").write_bytes(b64decode(content))
