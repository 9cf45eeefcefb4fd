"""How long work reports on itself. The library calls back; only the command line draws."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """One report on long work, which a `progress` callback receives.

    Attributes
    ----------
    task : str
        What is being done, such as `collect` or `train`.
    done, total, unit : int, int or None, str
        How many units of how many are done. If `unit` is empty, the report is only a message.
    message : str
        Text to show to the user.

    Examples
    --------
    >>> factorize.verify("runs/bert", progress=lambda report: print(report.done, report.total))
    """

    task: str
    done: int = 0
    total: int | None = None
    unit: str = ""
    message: str = ""


Report = Callable[[Progress], None]


def silent(_: Progress) -> None:
    pass


def counter(
    report: Report, task: str, tokens: int, passes: float = 1, before: int = 0, unit: str = "tokens"
) -> Callable[[int], None]:
    """Return a callback that takes each count of tokens done, `passes` times over. Some may be done `before` it."""
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        report(Progress(task, min(before + round(done / passes), tokens), tokens, unit))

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


def corpus_size_text(tokens: int, windows: int, unit: str) -> str:
    return f"{tokens:,} tokens in {windows:,} windows" if unit == "token" else f"{tokens:,} distinct {unit}s"
