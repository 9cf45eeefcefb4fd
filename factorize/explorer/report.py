"""The explorer as one HTML file, with a snapshot of the run inside it. `explorer/snapshot.js` reads that."""

import gzip
import json
from base64 import b64encode
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from factorize.config import PathLike
from factorize.errors import FactorizeError
from factorize.explorer.assets import assets, page, script
from factorize.explorer.overview import about, overview, studies
from factorize.explorer.report_contexts import packed_contexts
from factorize.factors.factor import Factor, describe_factor
from factorize.progress import Report
from factorize.questions.answers import kept_answers
from factorize.questions.browse.atom_map import atom_map
from factorize.questions.study.attention.writers import stored_writers
from factorize.questions.study.pages import stored_studies
from factorize.questions.study.views.page import elements
from factorize.render.document import data_url
from factorize.store.disk import require_place
from factorize.store.reader import Reader

_MOST_FACTORS = 131_072
_MOST_CHARACTERS = 500_000_000  # of the snapshot: Chromium holds no string of 2 ** 29


def _without_paths(factor: Factor) -> Factor:
    match = factor.best_match
    return replace(factor, best_match=match and replace(match, run=PurePath(match.run).name))


def snapshot(reader: Reader, count: int, report: Report) -> dict[str, Any]:
    answers = kept_answers(reader)
    pages = {name: elements(found, links=True) for name, found in stored_studies(reader.folder).items()}
    return {
        "about": about(reader),
        "overview": overview(reader),
        "factors": [_without_paths(describe_factor(reader, factor)) for factor in range(reader.factors)],
        "map": atom_map(reader),
        "studies": studies(reader),
        "answers": [answer.listing() for answer in answers],
        "pages": pages | {answer.name: answer.page(links=True) for answer in answers},
        "writers": {layer: dict(stored_writers(reader.folder, layer).read()) for layer in reader.layers},
        **packed_contexts(reader, count, report),
    }


def _head(data: dict[str, Any]) -> str:
    """Users' text is in the compressed snapshot alone, where it cannot end a tag."""
    policy = "default-src 'none'; script-src data:; style-src data:; img-src data:; base-uri 'none'; form-action 'none'"
    if len(text := json.dumps(data, default=vars, separators=(",", ":"))) > _MOST_CHARACTERS:
        raise FactorizeError("This report would be too large for a browser to open. Lower -n, or use `serve`.")
    packed = gzip.compress(text.encode(), 6, mtime=0)
    return (
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        f'<link rel="icon" href="{data_url("image/svg+xml", assets()["icon.svg"])}">\n'
        f'<link rel="stylesheet" href="{data_url("text/css", assets()["style.css"])}">\n'
        f'<script type="module" src="{data_url("text/javascript", script())}"></script>\n'
        f'<script type="application/gzip" id="snapshot">{b64encode(packed).decode()}</script>'
    )


def report_path(reader: Reader, out: PathLike, overwrite: bool) -> Path:
    """Refuse what can be known to fail, before the work."""
    path = Path(out).expanduser()
    reader.folder.require("encode")
    require_place(path)
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise FactorizeError(f"Cannot write a report to {out}. Give --out as a file ending in .html.")
    if path.exists() and not overwrite:
        raise FactorizeError(f"{out} exists. Give another --out, or add --overwrite.")
    if reader.factors > _MOST_FACTORS:
        raise FactorizeError(f"A report holds up to {_MOST_FACTORS:,} factors; got {reader.factors:,}. Use `serve`.")
    reader.folder.refuse_own_file(path)
    return path


def report_page(reader: Reader, count: int, report: Report) -> bytes:
    return page(_head(snapshot(reader, count, report))).encode()
