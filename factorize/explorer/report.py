"""The explorer as one HTML file, with a snapshot of the run inside it. `pages/snapshot.js` reads that."""

import gzip
import json
from base64 import b64encode
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from factorize.config import PathLike
from factorize.errors import FactorizeError, collecting_warnings, option
from factorize.explorer.assets import assets, page, script
from factorize.explorer.browsing import about, answer_cards, overview
from factorize.explorer.report_contexts import packed_contexts
from factorize.factors.factor import describe_factor, without_folders
from factorize.formats.export import export_run
from factorize.progress import Report
from factorize.questions.answers import kept_answers
from factorize.questions.asking import check_output
from factorize.questions.browse.atom_map import atom_map
from factorize.questions.study.attention.writers import stored_writers
from factorize.render.elements import data_url
from factorize.session import Session
from factorize.store.disk import write_file

_MOST_FACTORS = 131_072
_MOST_CHARACTERS = 500_000_000  # of the snapshot: Chromium holds no string of 2 ** 29


def _head(data: dict[str, Any]) -> str:
    """Return the page's head. Users' text is in the compressed snapshot alone, where it cannot end a tag."""
    policy = "default-src 'none'; script-src data:; style-src data:; img-src data:; base-uri 'none'; form-action 'none'"
    if len(text := json.dumps(data, default=vars, separators=(",", ":"))) > _MOST_CHARACTERS:
        raise FactorizeError(f"This report would be too large for a browser. Lower {option('n')}, or use `serve`.")
    packed = gzip.compress(text.encode(), 6, mtime=0)
    return (
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        f'<link rel="icon" href="{data_url("image/svg+xml", assets()["icon.svg"])}">\n'
        f'<link rel="stylesheet" href="{data_url("text/css", assets()["style.css"])}">\n'
        f'<script type="module" src="{data_url("text/javascript", script())}"></script>\n'
        f'<script type="application/gzip" id="snapshot">{b64encode(packed).decode()}</script>'
    )


def snapshot(session: Session, count: int, report: Report) -> dict[str, Any]:
    reader, answers = session.reader, kept_answers(session)
    factors = (describe_factor(reader, factor) for factor in range(reader.factors))
    return {
        "about": about(reader),
        "overview": overview(reader),
        "factors": [replace(own, best_match=own.best_match and without_folders(own.best_match)) for own in factors],
        "map": atom_map(reader),
        "studies": answer_cards(answers, of_studies=True),
        "answers": answer_cards(answers, of_studies=False),
        "pages": {kept.id: kept.page() for kept in answers},
        "writers": {layer: dict(stored_writers(reader.folder, layer).read()) for layer in reader.layers},
        **packed_contexts(reader, count, report),
    }


def write_report(session: Session, out: PathLike, count: int, with_text: bool, overwrite: bool, report: Report) -> Path:
    session.folder.require("encode")
    path, count = check_output(out, (".html", ".htm"), overwrite, session.folder), session.contexts(count)
    if (factors := session.reader.factors) > _MOST_FACTORS:
        raise FactorizeError(f"A report holds up to {_MOST_FACTORS:,} factors; got {factors:,}. Use `serve`.")
    with nullcontext() if with_text else TemporaryDirectory(prefix="factorize-") as scratch:
        shown = session
        if scratch:  # the report is then made from an export without the text, so that one rule guards both
            with collecting_warnings():
                shown = Session.open(export_run(session, "run", Path(scratch, session.folder.path.name), text=False))
        content = page(_head(snapshot(shown, count if with_text else 1, report))).encode()
    session.folder.refresh()
    write_file(path, content)
    return path
