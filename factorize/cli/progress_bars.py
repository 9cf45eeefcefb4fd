"""Progress on standard error: live bars on a terminal, and an occasional plain line in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from factorize.progress import Progress, Report, duration_text
from factorize.render.console import messages, note

_LOG_SECONDS = 30


@dataclass
class _Task:
    started: float
    done_at_start: int  # a resumed task's rate counts only the work done now
    logged: float
    bar: Any  # rich's number for it

    def describe(self, event: Progress) -> str:
        elapsed = time.monotonic() - self.started
        if event.total is None and event.done == 0:
            return event.message
        finished = event.done == event.total
        amount = f"{event.done:,}" if finished or event.total is None else f"{event.done:,}/{event.total:,}"
        parts = [] if event.total == 1 else [f"{amount} {event.unit}"]
        rate = (event.done - self.done_at_start) / max(elapsed, 1e-9)
        if finished:
            parts.append(duration_text(elapsed))
        elif rate > 0:
            parts.append(f"{rate:,.0f}/s" if rate >= 10 else f"{rate:.1f}/s")
            if event.total:
                parts.append(f"{duration_text((event.total - event.done) / rate)} left")
        return ", ".join(parts) + (f"; {event.message}" if event.message else "")


@contextmanager
def showing_progress() -> Iterator[Report]:
    from rich import progress as bars, table  # only here, so that a command's help does not wait for it

    screen = messages()
    columns = (
        bars.TextColumn("{task.description:<7}", style="bold", markup=False),
        bars.BarColumn(16),
        bars.TextColumn("{task.fields[text]}", markup=False, table_column=table.Column(no_wrap=True, ratio=1)),
    )
    tasks: dict[str, _Task] = {}
    display = bars.Progress(
        *columns, console=screen, disable=not screen.is_terminal, transient=True, refresh_per_second=4, expand=True
    )

    def report(event: Progress) -> None:
        if not event.unit:
            note(event.message)
            return
        now = time.monotonic()
        if event.task not in tasks:
            tasks[event.task] = _Task(now, event.done, now, display.add_task(event.task, total=event.total, text=""))
        task = tasks[event.task]
        text, finished = task.describe(event), event.done == event.total
        display.update(task.bar, completed=event.done, total=event.total, text=text, visible=not finished)
        if finished or (not screen.is_terminal and now - task.logged > _LOG_SECONDS):
            task.logged = now
            note(text, f"{event.task:<7} ", "bold")

    with display if screen.is_terminal else nullcontext():
        yield report
