"""The columns of a table of factors that only some runs have. They come last, so the others keep their places."""

from factorize.factors.descriptions import shown_descriptions
from factorize.factors.factor import Factor
from factorize.store.reader import Reader

DESCRIPTION_COLUMNS = ["description", "description_score", "description_control", "description_by"]


def optional_columns(reader: Reader) -> list[str]:
    of_tiers = ["tier", "parents", "children"] * bool(reader.hierarchy)
    return of_tiers + DESCRIPTION_COLUMNS * bool(shown_descriptions(reader))


def optional_values(factor: Factor) -> dict[str, object]:
    found = factor.description
    described = (found.text, found.score, found.control, found.by) if found else [None] * len(DESCRIPTION_COLUMNS)
    family = {"tier": factor.tier, "parents": factor.parents, "children": factor.children}
    return family | dict(zip(DESCRIPTION_COLUMNS, described, strict=True))


def optional_cells(factor: Factor, columns: list[str]) -> list[object]:
    """Return the cells of a text table, in which a list is joined by spaces."""
    values = map(optional_values(factor).get, columns)
    return [" ".join(map(str, cell)) if isinstance(cell, list) else "" if cell is None else cell for cell in values]
