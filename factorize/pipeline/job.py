"""What the stages share while one command fills a run."""

from dataclasses import dataclass, field
from typing import Any

from factorize.coding.model_source import ModelSource
from factorize.progress import Progress, Report


@dataclass(frozen=True)
class Job:
    stages: tuple[str, ...]  # those that this command runs
    asked: dict[str, Any]  # the settings that the user gave, parsed
    model: ModelSource
    report: Report = field(repr=False)

    def say(self, task: str, message: str) -> None:
        self.report(Progress(task, message=message))
