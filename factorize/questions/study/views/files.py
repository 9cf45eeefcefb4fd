"""A study's folder: its page, its figures and its result."""

import json
from base64 import b64decode
from pathlib import Path

from factorize.config import PathLike
from factorize.errors import FactorizeError
from factorize.questions.study.pages import Page
from factorize.questions.study.views.page import elements
from factorize.render.document import document
from factorize.store.disk import replacing, require_place


def check_folder(out: PathLike, overwrite: bool) -> Path:
    """Before the long work."""
    path = Path(out).expanduser()
    require_place(path)
    if path.is_file():
        raise FactorizeError(f"{out} is a file. Give --out as a folder.")
    if path.exists() and any(path.iterdir()) and not overwrite:
        raise FactorizeError(f"{out} is not empty. Give another --out, or add --overwrite.")
    return path


def write_folder(path: Path, page: Page, result: object) -> None:
    with replacing(path) as partial:
        partial.mkdir()
        content = document(f"{page.study.capitalize()}: {page.about}", elements(page, links=False))
        (partial / "index.html").write_bytes(content)
        (partial / f"{page.study}.json").write_text(json.dumps(result, default=vars, allow_nan=False))
        for name, figure in page.figures.items():
            (partial / f"{page.study}-{name}.png").write_bytes(b64decode(figure))
