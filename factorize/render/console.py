"""Results go to standard output; progress, hints and warnings go to standard error."""

import json
import shlex
import shutil
import sys
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console

ROWS_ON_A_TERMINAL = 40


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


@cache
def messages() -> "Console":
    """Return the console on standard error. There is only one, so that a note is printed above the progress bars."""
    return console(stderr=True)


def print_json(result: Any) -> None:
    sys.stdout.write(json.dumps(result, default=vars, allow_nan=False) + "\n")


def note(message: str, label: str = "", style: str = "") -> None:
    from rich.text import Text

    from factorize.render.text import printable

    messages().print(Text.assemble((label, style), printable(message)), soft_wrap=True)


def wrote(path: str, as_json: bool) -> None:
    if as_json:
        print_json({"path": path})
    else:
        note(f"Wrote {path}")


def command(*words: object) -> str:
    """Return a command line that the user can paste, also if factorize is not on the PATH."""
    program = Path(sys.argv[0]).absolute()
    if program.name != "factorize" or shutil.which("factorize") == str(program):
        program = Path("factorize")
    elif program.is_relative_to(Path.cwd()):
        program = program.relative_to(Path.cwd())
    return shlex.join(map(str, [program, *words]))


def suggest(*commands: str) -> None:
    note("")
    note("", "Try next:", "bold")
    for line in commands:
        note(f"  {line}")
