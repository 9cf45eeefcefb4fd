"""What a run keeps of its studies: each one's page, and the factors that they single out."""

from dataclasses import dataclass, field
from typing import Any

from factorize.store.folder import Folder
from factorize.store.results import Results, stored_settings


@dataclass(frozen=True)
class Scatter:
    title: str
    points: list[list[float]]  # x and y from 0 to 1, and a cluster


@dataclass(frozen=True)
class Section:
    """Everything in it is plain text, which its reader escapes."""

    title: str
    note: str = ""
    headers: list[str] = field(default_factory=list)  # a column headed "factor" holds factors' numbers
    rows: list[list[str]] = field(default_factory=list)
    figure: str = ""  # the name of one of the page's figures
    scatters: list[Scatter] = field(default_factory=list)
    hovers: list[str] = field(default_factory=list)  # one for each point of every scatter


@dataclass(frozen=True)
class Page:
    study: str
    about: str
    finding: str
    notes: list[str]
    sections: list[Section]
    figures: dict[str, str]  # PNG files in base64, by name


def _texts(entry: Any) -> list[str]:
    return [str(text) for text in entry]


def _section(entry: Any) -> Section:
    scatters = [
        Scatter(str(s["title"]), [[float(x), float(y), int(c)] for x, y, c in s["points"]]) for s in entry["scatters"]
    ]
    title, note, figure = (str(entry[key]) for key in ("title", "note", "figure"))
    return Section(
        title, note, _texts(entry["headers"]), [*map(_texts, entry["rows"])], figure, scatters, _texts(entry["hovers"])
    )


def _page(entry: Any) -> Page:
    study, about, finding = (str(entry[key]) for key in ("study", "about", "finding"))
    figures = {name: str(content) for name, content in entry["figures"].items()}
    return Page(study, about, finding, _texts(entry["notes"]), [*map(_section, entry["sections"])], figures)


class StoredStudy(Results[Page]):
    """Its one entry has the number 0."""

    def __init__(self, folder: Folder, settings: dict[str, Any]) -> None:
        super().__init__(folder, "study", 1, settings, _page)


def stored_studies(folder: Folder) -> dict[str, Page]:
    """By a name that stays the same."""
    stored = (StoredStudy(folder, settings) for settings in stored_settings(folder, "study"))
    pages = [(page, study.key[:8]) for study in stored if (page := study.read().get(0))]
    return dict(sorted(((f"{page.study}-{key}", page) for page, key in pages), key=lambda entry: entry[0]))


class _FactorList(Results[list[int]]):
    """Its one entry has the number 0, and the latest study replaces it."""

    def __init__(self, folder: Folder, kind: str) -> None:
        def parse(entry: Any) -> list[int]:
            if not all(type(factor) is int and 0 <= factor < folder.factors for factor in entry):
                raise ValueError("there is no such factor")
            return list(entry)

        super().__init__(folder, kind, 1, {}, parse)


class PositionalFactors(_FactorList):
    def __init__(self, folder: Folder) -> None:
        super().__init__(folder, "positional")


class SenseFactors(_FactorList):
    def __init__(self, folder: Folder) -> None:
        super().__init__(folder, "senses")
