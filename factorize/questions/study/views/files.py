"""A study's folder: its page, its figures and its result."""

import json
from base64 import b64decode
from pathlib import Path

from factorize.config import PathLike
from factorize.errors import FactorizeError, option
from factorize.questions.study.pages import Page
from factorize.questions.study.views.page import answer_page, title
from factorize.render.document import document
from factorize.store.disk import replacing, require_place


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
