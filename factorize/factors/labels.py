"""Naming factors."""

from collections.abc import Mapping
from typing import Annotated

from factorize.corpus.passages import valid_text
from factorize.display import Displayed
from factorize.errors import FactorizeError, warn
from factorize.store.reader import Reader

LONGEST_LABEL = 1000


class Label(Displayed):
    """A factor's name, as `Run.label` and `Run.labels` return it.

    >>> run.label(7, "leaving").label
    """

    factor: Annotated[int, "The factor's number."]
    label: Annotated[str | None, "The factor's name, if it has one."]


def clean_label(text: str | None) -> str | None:
    """Return a label without the spaces around it, or None if it is empty."""
    if len(text or "") > LONGEST_LABEL:
        raise FactorizeError(f"A label may have {LONGEST_LABEL:,} characters; got {len(text or ''):,}. Shorten it.")
    return valid_text(text or "").strip() or None


def list_labels(reader: Reader) -> list[Label]:
    reader.folder.require("train")
    return [Label(*entry) for entry in sorted(reader.labels.read().items())]


def set_labels(reader: Reader, labels: Mapping[int, str | None]) -> list[Label]:
    """Set all the labels, or none if one is wrong. A warning gives the text of the labels that are replaced."""
    reader.folder.require_writable()
    before = reader.labels.change(labels)
    if lost := [f"{f} was {before[f]!r}" for f, label in labels.items() if before.get(f, label) != label]:
        warn(f"Changed {len(lost):,} earlier label(s): {'; '.join(lost)}.")
    return [Label(*entry) for entry in sorted(labels.items())]
