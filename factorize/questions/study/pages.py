"""What every study's result starts with, and what a run keeps of it: its page, as plain text and pictures."""

from dataclasses import dataclass, field
from typing import Annotated

from factorize.display import Displayed
from factorize.store.entries import Count
from factorize.store.results import ResultKind


@dataclass(frozen=True)
class Scatter:
    title: str
    points: list[tuple[float, float, int]]  # x and y from 0 to 1, and a cluster


@dataclass(frozen=True)
class Section:
    """One part of a study's page. Everything in it is plain text, which its reader escapes."""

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


STUDY_PAGE = ResultKind("study", 1, Page, quotes="user")


# Its one entry, number 0, lists the factors that the latest study of senses has found to tell senses apart.
SENSE_FACTORS = ResultKind("senses", 1, list[Count], quotes="nobody")


class Study(Displayed):
    """What every result of `study` starts with. Each study adds fields of its own, as the manual lists them.

    >>> factorize.study("outliers", "corpus.txt", run="runs/bert", max_tokens="2k").notes
    """

    study: Annotated[str, "The study's name."]
    model: Annotated[str, "The model's name."]
    run: Annotated[str | None, "The name of the run whose factors were studied."]
    notes: Annotated[list[str], "What was left out, and why."]
