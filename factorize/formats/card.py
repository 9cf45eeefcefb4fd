"""The card of an exported run: the README.md that the Hub shows."""

import json
import re

from factorize.dictionary.dictionary import encoder_class
from factorize.errors import flag
from factorize.factors.descriptions import credit
from factorize.factors.factor import Factor, highlights
from factorize.factors.info import RunInfo, codes_text, describe_run, import_text, site_text, tiers_text
from factorize.formats.selection import Selection
from factorize.progress import corpus_size_text
from factorize.store.folder import Folder
from factorize.store.reader import Reader
from factorize.version import __version__

_SHOWN = 8
_OMITTED_PARTS = {
    "states": "the stored states, which only training needs",
    "codes": "every token's code, which `run.codes`, histograms and factors that fire together need",
    "corpus": "the other windows of the corpus, which `describe`, `run.tokens` and training need",
    "text": "the corpus's text, and with it top contexts, top words and search",
}


def _plain(text: str) -> str:
    """Escape text for one line of Markdown, so that it cannot become a tag, a link or a table border."""
    return re.sub(r"[\\`*_\[\]<>|&~$!#:@]", r"\\\g<0>", " ".join(text.split()))


def _table(*rows: tuple[object, ...]) -> str:
    head, *body = ("| " + " | ".join(_plain(str(cell)) for cell in row) + " |" for row in rows)
    return "\n".join([head, "|" + " --- |" * len(rows[0]), *body])


def _facts(info: RunInfo, files: list[str]) -> str:
    corpus = ", ".join(files[:5]) + (" and more" if files[5:] else "")
    rows = {
        "model": info.model + (f" at {info.commit[:7]}" if info.commit else ""),
        "layers": ", ".join(map(str, info.layers)) + (site_text(info) or ", where 0 is the input of the first block"),
        "factors": f"{info.factors:,} of width {info.width:,}; {info.dead:,} never fire",
        "codes": "non-negative lasso at " * encoder_class(info.settings["encoder"]).has_penalty + codes_text(info),
        "corpus": corpus_size_text(info.tokens, info.windows, info.settings["unit"])
        + (f", from {corpus}" if files else ""),
    }
    if tiers := tiers_text(info):
        rows["tiers"] = tiers
    if info.imported:
        rows["atoms"] = import_text(info)
    return _table(("what", "value"), *rows.items())


def _quality(info: RunInfo) -> str:
    layers = (info.held_out or {}).get("layers", [])
    rows = [
        (entry["layer"], f"{entry['l0']:.1f}", f"{entry['fvu']:.3f}", f"{entry['fvu_refit']:.3f}")
        for entry in layers
        if None not in (entry["l0"], entry["fvu"], entry["fvu_refit"])
    ]
    if not rows:
        return "The run stored no held-out states. `factorize evaluate` measures it on a corpus of yours."
    table = _table(("layer", "non-zeros", "variance unexplained", "after refitting"), *rows)
    return f"On passages of the corpus that were held out:\n\n{table}"


def _some_factors(factors: list[Factor]) -> str:
    rows = [(f.factor, f.peak_layer, " ".join(f.top_words), f.label or "") for f in factors]
    headers = ("factor", "peak layer", "top words", "label")
    if not any(factor.description for factor in factors):
        return _table(headers, *rows)
    described = (f"{found.text_or_lack} ({credit(found)})" if (found := f.description) else "" for f in factors)
    return _table((*headers, "description"), *((*row, cell) for row, cell in zip(rows, described, strict=True)))


def card(export: Folder, selection: Selection, text_note: str) -> str:
    info = describe_run(export)
    header = ["library_name: factorize", "tags: [factorize, interpretability, dictionary-learning]"]
    header += [f"base_model: {json.dumps(info.model)}"] if info.commit else []
    missing = [f"- {_OMITTED_PARTS[part]}" for part in info.omitted if part in _OMITTED_PARTS]
    if export.has("text") and not selection.has_all_factors:
        missing.append(f"- the top contexts of all but {len(selection.factors):,} factor(s)")
    shown = [factor for factor in highlights(Reader(export), _SHOWN) if factor.top_words or factor.label]
    return "\n\n".join(
        [
            "\n".join(["---", *header, "---"]),
            f"# Factors of {_plain(info.model.rpartition('/')[2])}",
            "One sparse dictionary for the hidden states of all these layers, by the method of Yun, Chen, Olshausen "
            f"and LeCun (2021, arXiv 2103.15949). Exported by factorize {__version__}.",
            _facts(info, export.manifest.corpus.files),
            "## Use",
            "`RUN` is this folder, or its name on the Hub."
            + f" The model is not on the Hub, so give your copy of it with `{flag('model')}`."
            * info.model.startswith("./"),
            '```sh\nfactorize serve RUN\nfactorize inspect RUN "Any text of yours."\n'
            "factorize run your-corpus.txt --dictionary RUN --out runs/mine\n```",
            "## Quality",
            _quality(info),
            *(["## Some factors", _some_factors(shown)] if shown else []),
            "## Contents",
            _plain(text_note) + " That text is under its own licence." * export.has("text"),
            "Left out are:",
            "\n".join(missing) + "\n",
        ]
    )
