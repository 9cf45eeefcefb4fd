"""How results show themselves in a notebook, though the views that draw them stand above them."""

from functools import singledispatch
from typing import Any, TypeVar

Item = TypeVar("Item")


@singledispatch
def as_html(_: object) -> str | None:
    """`views.notebook` registers each type. For None, a notebook falls back on `repr`."""
    return None


class Displayed:
    def _repr_html_(self) -> str | None:
        return as_html(self)


class DisplayedList(Displayed, list[Item]):
    """A plain list in all else."""

    def __getitem__(self, at: Any) -> Any:
        found = super().__getitem__(at)
        return DisplayedList(found) if isinstance(at, slice) else found
