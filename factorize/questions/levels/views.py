"""The measured levels in the terminal."""

from collections import Counter
from typing import Any

from rich.console import Console

from factorize.factors.factor import Factor, list_factors
from factorize.render.console import ROWS_ON_A_TERMINAL, command, note, suggest
from factorize.render.tables import factor_table
from factorize.session import Session


def print_levels(screen: Console, session: Session, _: Any, found: list[Factor]) -> None:
    if found:
        screen.print(factor_table(screen, found[: ROWS_ON_A_TERMINAL if screen.is_terminal else None]))
    counts = Counter(factor.level or "dead" for factor in list_factors(session.reader, None, None))
    note("The run's factors: " + ", ".join(f"{count:,} {level}" for level, count in counts.most_common()) + ".")
    if counts["high"]:
        suggest(command("factors", session.folder.name, "--level", "high"))
