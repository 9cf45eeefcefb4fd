"""The `factorize` command, and how errors and warnings reach the user."""

import atexit
import gc
import io
import os
import sys
import time
import warnings
from typing import Any

from factorize.cli.commands import overview
from factorize.errors import FactorizeError, naming_flags

_RARELY = 1000  # the collections of young objects that come before one of all objects
_GRACE_SECONDS = 3


def _run(arguments: list[str]) -> None:
    from factorize.cli.parser import make_parser
    from factorize.ranks import PeerError, launched_rank
    from factorize.render.console import note

    shown: set[str] = set()

    def show_warning(message: Any, *_: Any, **__: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            note(str(message), "warning: ", "bold yellow")

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    with warnings.catch_warnings(), naming_flags({}):
        warnings.showwarning = show_warning
        try:
            make_parser(next(iter(arguments), None))(arguments, prog_name="factorize")
        except (FactorizeError, MemoryError) as error:
            rank, ranks = launched_rank()
            if isinstance(error, PeerError):
                # The launcher ends every rank when one exits, so the one that knows the cause must go first.
                time.sleep(_GRACE_SECONDS)
            cause = f"This needs more memory than there is. {error}" if isinstance(error, MemoryError) else str(error)
            note(cause, f"error on rank {rank}: " if ranks > 1 else "error: ", "bold red")
            sys.exit(2)


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:
        arguments = sys.argv[1:]
        # Python's collector would spend two seconds on the objects of torch and transformers, at import and at exit.
        gc.set_threshold(*gc.get_threshold()[:2], _RARELY)
        atexit.register(gc.freeze)
    if arguments in ([], ["-h"], ["--help"]) and "_FACTORIZE_COMPLETE" not in os.environ:
        print(overview())
        sys.exit(0 if arguments else 2)
    _run(arguments)
