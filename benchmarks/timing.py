"""Timing rivals in turn, so that a busy machine slows all alike."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np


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


def run_command(*arguments: object, source: Path | None = None) -> Cost:
    """`factorize`, as a whole process. With a `source`, it is the package in that folder, and paths must be whole."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "factorize", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=source)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"factorize {arguments[0]} failed")
    return Cost(time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
