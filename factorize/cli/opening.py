"""Opening the run that a command asks about."""

from typing import TYPE_CHECKING, Any

import factorize
from factorize.cli.flags import given
from factorize.config import PROCESS

if TYPE_CHECKING:
    from factorize.api.run import Run


def open_with(run: str, model: str | None, settings: dict[str, Any]) -> "Run":
    """Open a run with those of `settings` that say how its model is loaded. They are taken out of `settings`."""
    return factorize.open_run(run, model=model, **given({name: settings.pop(name) for name in PROCESS}))
