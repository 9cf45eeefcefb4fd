"""What the served explorer and the report have in common: the files in `explorer/`, and the overview's facts."""

import re
from base64 import b64encode
from functools import cache
from graphlib import TopologicalSorter
from importlib.resources import files
from pathlib import PurePath
from typing import Any

from factorize.analysis.evaluation.advice import advise
from factorize.analysis.evaluation.result import fullest_evaluation
from factorize.analysis.factors import highlights
from factorize.analysis.info import describe_run
from factorize.store.dictionary import DICTIONARY
from factorize.store.reader import Reader
from factorize.studies.pages import stored_studies
from factorize.version import __version__

SIGN_IN = "sign_in.js"  # the one script that is not a part of the explorer's

_SETTINGS_SHOWN = ("normalize", "encoder", "tiers", "steps", "contexts", "importance_k")
_FILES_NAMED = 5
_IMPORT = re.compile(r'^import (\{[^}]*}) from "\./([\w.]+)";', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:async )?\w+ (\w+))", re.MULTILINE)


@cache
def assets() -> dict[str, str]:
    found = files("factorize.views").joinpath("explorer").iterdir()
    return dict(sorted((asset.name, asset.read_text("utf-8")) for asset in found if not asset.name.startswith(".")))


@cache
def script() -> str:
    """The modules as one, each in a scope of its own: a report is one file, and a page opens sooner by one request."""
    modules = {name: code for name, code in assets().items() if name.endswith(".js") and name != SIGN_IN}
    needs = {name: [source for _, source in _IMPORT.findall(code)] for name, code in modules.items()}
    parts = ["const modules = {};"]
    for name in TopologicalSorter(needs).static_order():
        code, exported = _IMPORT.sub(r'const \1 = modules["\2"];', modules[name]), _EXPORT.findall(modules[name])
        parts.append(
            f'modules["{name}"] = (() => {{\n{_EXPORT.sub("", code)}return {{ {", ".join(exported)} }};\n}})();'
        )
    return "\n".join(parts)


def data_url(kind: str, content: str) -> str:
    return f"data:{kind};base64,{b64encode(content.encode()).decode()}"


def page(head: str) -> str:
    return assets()["index.html"].replace("<!-- head -->", head)


def about(reader: Reader) -> dict[str, Any]:
    """Files and folders go by their last names, since a report is for sending to others."""
    info, manifest = describe_run(reader.folder), reader.folder.manifest
    shown = ("width", "layers", "tokens", "windows", "factors", "penalty", "held_out", "curve", "dead", "omitted")
    corpus = manifest.corpus.files
    return {
        **{name: getattr(info, name) for name in shown},
        "version": __version__,
        "name": reader.folder.path.name,
        "model": info.model if info.commit else PurePath(info.model).name,
        "imported": info.imported and PurePath(info.imported).name,
        "key": reader.folder.checksum_of("train", DICTIONARY)[:12],  # what a browser keeps is for this dictionary alone
        "chats": reader.has_roles,
        "depth": manifest.model.depth,
        "causal": manifest.model.causal,
        "files": [PurePath(file).name for file in corpus[:_FILES_NAMED]],
        "file_count": len(corpus),
        "settings": {name: info.settings.get(name) for name in _SETTINGS_SHOWN},
    }


def overview(reader: Reader) -> dict[str, Any]:
    found = fullest_evaluation(reader.folder)
    return {
        "evaluation": found and {**vars(found), "warnings": advise(found, reader.folder.settings("encode").tol)},
        "highlights": [factor.factor for factor in highlights(reader, 6)],
    }


def studies(reader: Reader) -> list[dict[str, str]]:
    return [
        {"name": name, "title": found.study.capitalize(), "about": found.about, "finding": found.finding}
        for name, found in stored_studies(reader.folder).items()
    ]
