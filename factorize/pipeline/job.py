"""`Job`, which holds what the stages share while one command fills a run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from factorize.model.source import ModelSource
from factorize.pipeline.imported import ImportedAtoms
from factorize.progress import Progress, Report, counter
from factorize.ranks import ALONE, Ranks


@dataclass(frozen=True)
class Job:
    stages: tuple[str, ...]  # the stages that this command runs
    asked: dict[str, Any]  # the settings that the user gave, parsed
    model: ModelSource
    report: Report = field(repr=False)  # only the leader reports progress
    ranks: Ranks = ALONE
    imported: ImportedAtoms | None = None

    def counter(
        self, task: str, sizes: np.ndarray, waiting: list[int], unit: str, passes: int = 1
    ) -> Callable[[int], None]:
        """Return a function that reports progress through shards of `sizes` tokens, of which some are `waiting`.

        This rank does its portion of those, and calls the function with each count of finished tokens, `passes` times
        for each token. The other ranks are assumed to be equally fast.
        """
        total, left = int(sizes.sum()), int(sizes[waiting].sum())
        mine = passes * int(sizes[list(self.ranks.portion(waiting))].sum())
        return counter(self.report, task, total, max(mine, 1) / max(left, 1), total - left, f"{unit}s")

    def say(self, task: str, message: str) -> None:
        self.report(Progress(task, message=message))
