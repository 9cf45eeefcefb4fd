"""How results show themselves: as a `repr` that fits a screen, as HTML in a notebook, and as a DataFrame."""

import reprlib
import textwrap
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from pkgutil import resolve_name
from typing import Any, TypeVar, dataclass_transform, get_args, get_type_hints

from factorize.docstrings import documented, with_field_help

Item = TypeVar("Item")

HTML_ROWS = 50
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
    listed = ", ".join(f"{name}={_Brief().repr(value)}" for name, value in vars(result).items())
    text = f"{type(result).__name__}({listed})"
    return textwrap.fill(
        text, _COLUMNS, subsequent_indent="  ", max_lines=lines, placeholder=" ...)", break_on_hyphens=False
    )


def html_block(content: str) -> str:
    """Wrap HTML for a notebook. The classes keep MathJax from reading text between dollar signs as a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore" style="line-height:1.5">{content}</div>'


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Displayed:
    """The base of results. A subclass is a frozen dataclass, and a field's help is `Annotated[int, "The help."]`."""

    _table = ""  # the field that holds the rows of its main table, unless the result is one row itself
    _html = ""  # the function that draws it in a notebook, as `module:name`; without one, a notebook shows its `repr`
    _is_row = False  # whether that function takes a list of such results

    def __init_subclass__(cls) -> None:
        cls.__doc__ = with_field_help(cls)
        if not issubclass(cls, list):
            dataclass(frozen=True, repr=False)(cls)

    def __repr__(self) -> str:
        return _short_repr(self)

    def _repr_html_(self) -> str | None:
        if self._is_row:
            return DisplayedList([self])._repr_html_()
        return html_block(resolve_name(self._html)(self)) if self._html else None

    @documented(
        "For a list, a row for each result. For one result, a row for each of its factors, matches, predictions or "
        "tokens; or for each of its layers, as of a `Probe`. A nested result gets a column for each of its fields, as "
        "in `logistic_f1`.",
        'table = run.probe("senses.csv").to_pandas()',
        'table.pivot(index="layer", columns="label", values="f1")',
    )
    def to_pandas(self) -> Any:
        """Convert a result, or a list of results, to its main table."""
        import pandas

        results: Any = self if isinstance(self, list) else self._rows()
        if not results and self._table:  # a table without rows still has its columns
            kind = get_type_hints(type(self))[self._table]
            while not is_dataclass(kind):
                kind = get_args(kind)[0]
            return pandas.DataFrame(columns=[own.name for own in fields(kind)])
        rows: list[dict[str, Any]] = []
        for row in (result if isinstance(result, dict) else asdict(result) for result in results):
            by_layer = any(isinstance(layer, dict) for layer in row.get("layers", ()))
            rows += [{**row, **layer} for layer in row.pop("layers")] if by_layer else [row]
        return pandas.json_normalize(rows, sep="_")

    def _rows(self) -> list[Any]:
        """Return the rows of the main table, as dataclasses or dicts."""
        return getattr(self, self._table) if self._table else [self]


class DisplayedList(Displayed, list[Item]):
    """A list of results, which is a plain list in all but how it shows itself."""

    def __getitem__(self, at: Any) -> Any:
        found = super().__getitem__(at)
        return DisplayedList(found) if isinstance(at, slice) else found

    def _repr_html_(self) -> str | None:
        shown: list[Any] = self[:HTML_ROWS]
        if not shown or not all(getattr(item, "_is_row", False) and item._html == shown[0]._html for item in shown):
            return None
        rest = f'<span style="opacity:.65">The first {HTML_ROWS} of {len(self):,}. Slice the list for others.</span>'
        return html_block(resolve_name(shown[0]._html)(shown) + rest * (len(self) > HTML_ROWS))

    def __repr__(self) -> str:
        shown = [
            _short_repr(item, _LINES // len(self[:_ITEMS])) if is_dataclass(item) else repr(item)
            for item in self[:_ITEMS]
        ]
        return "[" + ",\n ".join(shown + [f"... and {len(self) - _ITEMS:,} more"] * (len(self) > _ITEMS)) + "]"
