"""The explorer as one HTML file, with a snapshot of the run inside it. `pages/snapshot.js` reads that.

A large dictionary has a million contexts. So all are chosen first, and then each shard is visited once.
"""

import gzip
import json
from base64 import b64encode
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from factorize.config import PathLike
from factorize.errors import FactorizeError, collecting_warnings, option
from factorize.explorer.assets import assets, page, script
from factorize.explorer.browsing import about, answer_cards, overview
from factorize.factors.factor import describe_factor, shared_factor
from factorize.formats.export import export_run
from factorize.formats.selection import text_note
from factorize.progress import Progress, Report
from factorize.questions.answers import Kept, kept_answers, warn_of_damage
from factorize.questions.asking import check_output
from factorize.questions.browse.atom_map import atom_map
from factorize.questions.browse.distribution import all_histograms
from factorize.questions.study.attention.writers import stored_writers
from factorize.render.elements import data_url
from factorize.session import Session
from factorize.store.arrays import bounds_of, spans
from factorize.store.disk import temporary_folder, write_file
from factorize.store.layout import group
from factorize.store.reader import Reader

# These bound the size by the number of factors, however large the corpus is.
_OFF_PEAK, _SAMPLES = 3, 2  # contexts at each other layer, and of each band of activations at the peak
_MANY_FACTORS = 32_768  # above this, a factor has one context at each other layer
_BEFORE, _AFTER = 120, 90  # characters

_CONTEXT = np.dtype([("token", np.int64), ("factor", np.int64), ("layer", np.int64), ("activation", np.float32)])
_MOST_FACTORS = 131_072
_MOST_CHARACTERS = 500_000_000  # of the snapshot: Chromium holds no string of 2 ** 29


def _contexts(tokens: np.ndarray, factors: Any, layer: int, activations: np.ndarray) -> np.ndarray:
    contexts = np.empty(len(tokens), _CONTEXT)
    contexts["token"], contexts["factor"], contexts["layer"] = tokens, factors, layer
    contexts["activation"] = activations
    return contexts


def _rounded(activations: np.ndarray) -> list[float]:
    return activations.astype(float).round(2).tolist()


def _firings(reader: Reader, shard: int, layer: int, contexts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return where each factor is present in its context's window: the context's place, token and activation."""
    layout = reader.layout
    if not reader.folder.has("codes"):  # then only a context's own token is known to fire
        return np.arange(len(contexts)), contexts["token"], contexts["activation"]
    windows = layout.window_of(contexts["token"])
    among = layout.tokens_of(np.unique(windows)) - layout.first_token(shard)
    tokens, factors, activations = reader.activations.of_many(contexts["factor"], layer, shard, among)
    tokens = tokens + layout.first_token(shard)
    keys = layout.window_of(tokens) * reader.factors + factors
    order, wanted = np.argsort(keys, stable=True), windows * reader.factors + contexts["factor"]
    firsts, stops = (keys[order].searchsorted(wanted, side) for side in ("left", "right"))
    entries = order[spans(firsts, stops - firsts)]
    owners = np.arange(len(contexts)).repeat(stops - firsts)
    least = np.minimum(reader.thresholds[contexts["factor"]], contexts["activation"])  # A weak context is still shown.
    is_shown = activations[entries] >= least[owners]
    return owners[is_shown], tokens[entries[is_shown]], activations[entries[is_shown]]


def _pack_layer(reader: Reader, shard: int, layer: int, contexts: np.ndarray) -> Iterator[list[Any]]:
    """Yield each context's window, span and activation, the tokens of its excerpt that fire, and any role."""
    text = reader.text_shard(shard)
    owners, tokens, activations = _firings(reader, shard, layer, contexts)
    (starts, ends), (firsts, lasts) = (text.tokens[own - text.first_token, 1:].T for own in (contexts["token"], tokens))
    is_shown = (lasts > np.maximum(starts[owners] - _BEFORE, 0)) & (firsts < ends[owners] + _AFTER)
    fired: list[float] = [0] * (3 * np.count_nonzero(is_shown))
    fired[0::3], fired[1::3] = (firsts - starts[owners])[is_shown].tolist(), (lasts - firsts)[is_shown].tolist()
    fired[2::3] = _rounded(activations[is_shown])
    bounds = 3 * bounds_of(np.bincount(owners[is_shown], minlength=len(contexts)))
    columns = contexts["token"], reader.layout.window_of(contexts["token"]), starts, ends, bounds[:-1], bounds[1:]
    rows = zip(np.stack(columns, axis=1).tolist(), _rounded(contexts["activation"]), strict=True)
    for (token, window, start, end, first, stop), activation in rows:
        about = text.about(window, token)
        yield [window, start, end, activation, fired[first:stop], *(about if any(about) else ())]


def _excerpts(reader: Reader, shard: int, tokens: np.ndarray) -> Iterator[tuple[int, list[Any]]]:
    """Yield each window's text once, as far as these tokens' contexts show it. Spaces fill the gaps between those."""
    text = reader.text_shard(shard)
    starts, ends = text.tokens[tokens - text.first_token, 1:].T
    for window, places in group(reader.layout.window_of(tokens)):
        whole, [source] = text.text(window), text.sources(window, 1)
        shown = sorted(
            {*zip(np.maximum(starts[places] - _BEFORE, 0).tolist(), (ends[places] + _AFTER).tolist(), strict=True)}
        )
        low, excerpt = shown[0][0], ""
        for start, end in shown:
            excerpt = excerpt.ljust(start - low)
            excerpt += whole[low + len(excerpt) : end]
        yield window, [excerpt, low, len(whole), source.place]


def _pack(reader: Reader, contexts: np.ndarray, report: Report) -> tuple[list[Any], dict[int, list[Any]]]:
    """Return the packed contexts in their order, and the excerpts by window."""
    packed: list[Any] = [None] * len(contexts)
    excerpts: dict[int, list[Any]] = {}
    done = 0
    for shard, in_shard in reader.layout.by_shard(reader.layout.window_of(contexts["token"])):
        for layer, at_layer in group(contexts["layer"][in_shard]):
            places = in_shard[at_layer]
            for place, one in zip(places.tolist(), _pack_layer(reader, shard, layer, contexts[places]), strict=True):
                packed[place] = one
        excerpts.update(_excerpts(reader, shard, contexts["token"][in_shard]))
        done += len(in_shard)
        report(Progress("report", done, len(contexts), "contexts"))
    return packed, excerpts


def packed_contexts(reader: Reader, count: int, report: Report) -> dict[str, Any]:
    """Return the parts of a snapshot that hold each factor's top contexts, and its distribution at its peak layer."""
    peaks, bounds = reader.table.importance.argmax(axis=1), {}
    off_peak = min(count, _OFF_PEAK if reader.factors <= _MANY_FACTORS else 1)
    chosen: list[np.ndarray] = []
    for layer_index, layer in enumerate(reader.layers):
        top, wanted = reader.top_list(layer), np.where(peaks == layer_index, count, off_peak)
        is_taken = (top.tokens >= 0) & (np.arange(top.tokens.shape[1]) < wanted[:, None])
        bounds[layer] = sum(map(len, chosen)) + bounds_of(is_taken.sum(axis=1))
        chosen.append(_contexts(top.tokens[is_taken], is_taken.nonzero()[0], layer, top.activations[is_taken]))
    listed, histograms = sum(map(len, chosen)), list(all_histograms(reader, _SAMPLES))
    chosen += [_contexts(own.tokens, own.whole.factor, own.whole.layer, own.activations) for own in histograms]
    packed, excerpts = _pack(reader, np.concatenate(chosen), report)

    details: list[dict[str, Any]] = [{"contexts": {}} for _ in range(reader.factors)]
    for layer in reader.layers:
        for own, (first, stop) in zip(details, pairwise(bounds[layer].tolist()), strict=True):
            own["contexts"][layer] = packed[first:stop]
    samples = iter(packed[listed:])
    for histogram in histograms:
        whole = histogram.whole
        bands = [{**vars(band), "contexts": [*islice(samples, min(_SAMPLES, band.count))]} for band in whole.bands]
        details[whole.factor]["distribution"] = {**vars(whole), "bands": bands}
    return {"margins": [_BEFORE, _AFTER], "windows": excerpts, "details": details}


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


def snapshot(session: Session, count: int, answers: list[Kept], report: Report) -> dict[str, Any]:
    reader = session.reader
    return {
        "about": about(reader),
        "overview": overview(reader),
        "factors": [shared_factor(describe_factor(reader, factor)) for factor in range(reader.factors)],
        "map": atom_map(reader),
        "studies": answer_cards(answers, [], of_studies=True),
        "answers": answer_cards(answers, [], of_studies=False),
        "pages": {kept.id: kept.page() for kept in answers},
        "writers": {layer: dict(stored_writers(reader.folder, layer).read()) for layer in reader.layers},
        **packed_contexts(reader, count, report),
    }


def _answers_note(count: int, are_included: bool) -> str:
    if are_included:
        return f" It also holds {count:,} kept answer(s), which quote the files that they are about."
    return f" The run's {count:,} kept answer(s) are left out; {option('answers', True)} adds them."


def write_report(
    session: Session, out: PathLike, count: int, with_text: bool, with_answers: bool, overwrite: bool, report: Report
) -> Path:
    if with_answers and not with_text:
        both = f"{option('answers', True)} cannot go with {option('text', False)}"
        raise FactorizeError(f"Answers quote the corpus and your files, so {both}.")
    session.folder.require("encode")
    path, count = check_output(out, (".html", ".htm"), overwrite, session.folder), session.contexts(count)
    if (factors := session.reader.factors) > _MOST_FACTORS:
        raise FactorizeError(f"A report holds up to {_MOST_FACTORS:,} factors; got {factors:,}. Use `serve`.")
    answers = kept_answers(session) if with_text else []
    if with_answers:
        warn_of_damage(session)
    with nullcontext() if with_text else temporary_folder() as scratch:
        shown = session
        if scratch:  # the report is then made from an export without the text, so that one rule guards both
            with collecting_warnings():
                shown = Session.open(export_run(session, "run", scratch / session.folder.path.name, text=False))
        data = snapshot(shown, count if with_text else 1, answers if with_answers else [], report)
        note = text_note("The report", shown.reader, len(data["windows"]), "excerpts of")
    session.folder.refresh()
    write_file(path, page(_head(data)).encode())
    report(Progress("report", message=note + (_answers_note(len(answers), with_answers) if answers else "")))
    return path
