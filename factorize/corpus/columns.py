"""Finding the text and id columns among a table's or a record's names."""

from collections.abc import Sequence

from factorize.config import Settings
from factorize.errors import FactorizeError


def same_name(name: str, wanted: str) -> bool:
    return name.strip().casefold() == wanted.strip().casefold()


def find_column(names: Sequence[str], wanted: str, flag: str | None, where: str) -> int:
    exact = [number for number, name in enumerate(names) if name == wanted]
    found = exact or [number for number, name in enumerate(names) if same_name(name, wanted)]
    if len(found) == 1:
        return found[0]
    listed = ", ".join(repr(name[:40]) for name in names[:20])
    problem = "several columns" if found else "no column"
    cure = f"Choose one with {flag}" if flag else "It needs a header with exactly one"
    raise FactorizeError(f"{where} has {problem} named {wanted!r}. It has: {listed}. {cure}.")


def choose_columns(
    names: Sequence[str], settings: Settings, where: str, others: Sequence[str] = ()
) -> tuple[int, int | None]:
    """The numbers of the text column and of the id column, if one is asked for.

    Where no column is asked for and none is named `text`, the first of `others` that is there is taken.
    """
    named = [number for number, name in enumerate(names) if name.strip()]
    if settings.text_column is None and len(named) == 1:
        text = named[0]
    else:
        usual = next((usual for usual in ("text", *others) if any(same_name(name, usual) for name in names)), "text")
        text = find_column(names, settings.text_column or usual, "--text-column", where)
    return text, find_column(names, settings.id_column, "--id-column", where) if settings.id_column else None
