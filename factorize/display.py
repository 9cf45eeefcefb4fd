"""How results show themselves: as a `repr` that fits a screen, as HTML in a notebook, and as a DataFrame."""

import reprlib
import textwrap
from dataclasses import asdict, is_dataclass
from functools import singledispatch
from typing import Any, TypeVar

Item = TypeVar("Item")

_COLUMNS, _LINES, _ITEMS = 100, 20, 5


class _Brief(reprlib.Repr):
    """A `repr` with short strings and lists, in which a nested result shows only its first fields."""

    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxlist, self.maxdict, self.maxstring, self.maxother = 2, _ITEMS, 3, 60, 60

    def repr_float(self, value: float, _: int) -> str:
        return repr(float(f"{value:.4g}"))

    def repr_instance(self, value: Any, level: int) -> str:
        if not is_dataclass(value):
            return self.repr_list(value, level) if isinstance(value, list) else super().repr_instance(value, level)
        first = list(vars(value).items())[: max(0, 3 * level - 2)]
        shown = [f"{name}={self.repr1(part, level - 1)}" for name, part in first]
        return f"{type(value).__name__}({', '.join([*shown, '...'] if len(shown) < len(vars(value)) else shown)})"


def _short_repr(result: Any, lines: int = _LINES) -> str:
    fields = ", ".join(f"{name}={_Brief().repr(value)}" for name, value in vars(result).items())
    text = f"{type(result).__name__}({fields})"
    return textwrap.fill(
        text, _COLUMNS, subsequent_indent="  ", max_lines=lines, placeholder=" ...)", break_on_hyphens=False
    )


@singledispatch
def as_html(_: object) -> str | None:
    """`views.notebook` registers each type. For None, a notebook falls back on `repr`."""
    return None


class Displayed:
    """The base of the results that users get."""

    def __init_subclass__(cls) -> None:
        if "__repr__" not in vars(cls):  # set on each class, since `dataclass` would replace an inherited one
            cls.__repr__ = _short_repr  # type: ignore[method-assign]

    def _repr_html_(self) -> str | None:
        return as_html(self)

    def to_pandas(self) -> Any:
        """Convert a result, or a list of results, to a table.

        Returns
        -------
        pandas.DataFrame
            A row for each result; or for each of its layers, if it has results by layer, as a `Probe` has. A nested
            result gets a column for each of its attributes, as in `logistic_f1`.

        Examples
        --------
        >>> table = run.probe("senses.csv").to_pandas()
        >>> table.pivot(index="layer", columns="label", values="f1")
        """
        import pandas

        rows: list[dict[str, Any]] = []
        for row in map(asdict, self if isinstance(self, list) else [self]):  # type: ignore[arg-type]
            by_layer = any(isinstance(layer, dict) for layer in row.get("layers", ()))
            rows += [{**row, **layer} for layer in row.pop("layers")] if by_layer else [row]
        return pandas.json_normalize(rows, sep="_")


class DisplayedList(Displayed, list[Item]):
    """A list of results, which is a plain list in all but how it shows itself."""

    def __getitem__(self, at: Any) -> Any:
        found = super().__getitem__(at)
        return DisplayedList(found) if isinstance(at, slice) else found

    def __repr__(self) -> str:
        shown = [
            _short_repr(item, _LINES // len(self[:_ITEMS])) if is_dataclass(item) else repr(item)
            for item in self[:_ITEMS]
        ]
        return "[" + ",\n ".join(shown + [f"... and {len(self) - _ITEMS:,} more"] * (len(self) > _ITEMS)) + "]"
