"""Timing rivals in turn, so that a busy machine slows all alike."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

_SLICE_SECONDS = 3


def settle() -> None:
    """The threads of BLAS and OpenMP spin for up to 0.1 s after their work, and would slow whoever comes next."""
    time.sleep(0.3)


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def alternate(rivals: dict[str, Callable[[], float]], rounds: int) -> dict[str, np.ndarray]:
    """Each rival's figure in each round."""
    figures = [[measure() for measure in rivals.values()] for _ in range(rounds)]
    return dict(zip(rivals, np.array(figures).T, strict=True))


def spread(values: np.ndarray) -> str:
    """The median, with the least and the most."""
    digits = 0 if np.median(values) >= 100 else 1 if np.median(values) >= 5 else 2
    return "{1:,.{0}f} ({2:,.{0}f} to {3:,.{0}f})".format(digits, np.median(values), min(values), max(values))


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int


def _start(arguments: Sequence[object], source: Path | None) -> subprocess.Popen:
    command = [sys.executable, "-m", "factorize", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=source)


def _peak_bytes(process: subprocess.Popen, flags: int = 0) -> int | None:
    """Wait for a process and return its peak memory. With `os.WNOHANG`, return None if it has not ended."""
    ended, status, usage = os.wait4(process.pid, flags)
    if status:
        sys.exit("A factorize command failed.")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) if ended else None


def run_command(*arguments: object, source: Path | None = None) -> Cost:
    """`factorize`, as a whole process. With a `source`, it is the package in that folder, and paths must be whole."""
    started = time.perf_counter()
    peak = _peak_bytes(_start(arguments, source))
    return Cost(time.perf_counter() - started, peak or 0)


def run_in_slices(commands: Sequence[tuple[Sequence[object], Path]]) -> list[Cost]:
    """Run commands, each with its source, by turns of a few seconds. Each is timed only while it runs.

    A shared machine's speed drifts within minutes, so two long runs that follow each other would not meet the same one.
    A write that the disk finishes during another's turn is hidden, for all alike.
    """
    processes, seconds, peaks = dict[int, subprocess.Popen](), [0.0] * len(commands), dict[int, int]()
    try:
        while waiting := [number for number in range(len(commands)) if number not in peaks]:
            for number in waiting:
                started = time.perf_counter()
                process = processes[number] = processes.get(number) or _start(*commands[number])
                os.kill(process.pid, signal.SIGCONT)
                while not (peak := _peak_bytes(process, os.WNOHANG)) and time.perf_counter() < started + _SLICE_SECONDS:
                    time.sleep(0.02)
                if peak:
                    peaks[number] = peak
                else:
                    os.kill(process.pid, signal.SIGSTOP)
                seconds[number] += time.perf_counter() - started
    finally:
        for process in processes.values():
            process.kill()
    return [Cost(own, peaks[number]) for number, own in enumerate(seconds)]
