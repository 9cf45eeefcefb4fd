"""What the overview and the lists of answers show, both in the served explorer and in the report."""

from pathlib import PurePath
from typing import Any

from factorize.factors.factor import highlights
from factorize.factors.info import describe_run
from factorize.questions.answers import Kept, time_text
from factorize.questions.evaluate.advice import advise
from factorize.questions.evaluate.result import fullest_evaluation
from factorize.store.dictionary import DICTIONARY
from factorize.store.reader import Reader
from factorize.version import __version__

_SETTINGS_SHOWN = ("normalize", "encoder", "tiers", "steps", "contexts", "importance_k")
_FILES_NAMED = 5


def about(reader: Reader) -> dict[str, Any]:
    """Return the run's facts. Files and folders have only their last names, since a report is for sending to others."""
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


def answer_cards(answers: list[Kept], of_studies: bool) -> list[dict[str, str]]:
    """Return a card for each kept study, or else for each of the other answers. The newest comes first."""

    def card(kept: Kept) -> dict[str, str]:
        listing, finding = kept.listing(), kept.question.views.verdict(kept.answer())
        about = f"{listing.question} {kept.request_text(with_folders=False)}".strip() + f"; {time_text(listing.made)}"
        return {"name": listing.id, "title": listing.title, "about": about, "finding": finding}

    return [card(kept) for kept in reversed(answers) if (kept.question.name == "study") == of_studies]
