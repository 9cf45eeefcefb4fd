"""What the served explorer and the report have in common: the files in `explorer/`, and the overview's facts."""

from pathlib import PurePath
from typing import Any

from factorize.factors.factor import highlights
from factorize.factors.info import describe_run
from factorize.questions.evaluate.advice import advise
from factorize.questions.evaluate.result import fullest_evaluation
from factorize.questions.study.pages import stored_studies
from factorize.store.dictionary import DICTIONARY
from factorize.store.reader import Reader
from factorize.version import __version__

_SETTINGS_SHOWN = ("normalize", "encoder", "tiers", "steps", "contexts", "importance_k")
_FILES_NAMED = 5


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
