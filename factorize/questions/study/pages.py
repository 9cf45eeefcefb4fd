"""A study's page, as plain text and pictures, and how a run keeps it."""

import hashlib
from dataclasses import dataclass, field

from factorize.store.folder import Folder
from factorize.store.results import ResultKind, Results, results_of_kind


@dataclass(frozen=True)
class Scatter:
    title: str
    points: list[tuple[float, float, int]]  # x and y from 0 to 1, and a cluster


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
    layers: list[int] = field(default_factory=list)  # that of each row's factor, if no column is headed "layer"


@dataclass(frozen=True)
class Page:
    study: str
    about: str
    finding: str
    notes: list[str]
    sections: list[Section]
    figures: dict[str, str]  # PNG files in base64, by name


STUDY_PAGE = ResultKind("study", 1, Page, has_text=True)  # its one entry has the number 0


def keep_study(folder: Folder, page: Page, layers: list[int]) -> None:
    """A study of the same files and word, at the same layers, replaces the earlier one."""
    about = hashlib.sha256(page.about.encode(errors="replace")).hexdigest()
    settings = {"study": page.study, "about": about, "layers": layers}
    Results(folder, STUDY_PAGE, settings).keep({0: page}, "The study's page is")


def stored_studies(folder: Folder) -> dict[str, Page]:
    """Return the pages by a name that stays the same."""
    pages = [(page, study.key[:8]) for study in results_of_kind(folder, STUDY_PAGE) if (page := study.read().get(0))]
    return dict(sorted(((f"{page.study}-{key}", page) for page, key in pages), key=lambda entry: entry[0]))
