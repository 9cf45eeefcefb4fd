"""How long work reports on itself. The library calls back; only the command line draws."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """`done` of `total` `unit`s of a task; or, where `unit` is empty, just a `message` to show."""

    task: str
    done: int = 0
    total: int | None = None
    unit: str = ""
    message: str = ""


Report = Callable[[Progress], None]


def silent(_: Progress) -> None:
    pass


def counter(report: Report, task: str, tokens: int, passes: int = 1) -> Callable[[int], None]:
    """Call it with each count of tokens done, `passes` times over."""
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        report(Progress(task, min(done // passes, tokens), tokens, "tokens"))

    advance(0)
    return advance


def size_text(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size / 1e3:.0f} kB"


def duration_text(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s" if seconds >= 9.95 else f"{seconds:.1f} s"
    return f"{seconds / 60:.{int(seconds < 600)}f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
