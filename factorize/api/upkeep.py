"""The calls that look after a run's files."""

from factorize.config import PathLike
from factorize.docstrings import documented
from factorize.pipeline import upkeep
from factorize.progress import Progress, Report, silent
from factorize.store.hub import find_run


@documented("The damaged files, and the commands that rebuild them.", 'factorize.verify("runs/bert").damaged')
def verify(run: PathLike, *, progress: Report | None = None) -> upkeep.Verification:
    """Check every file of a run against its checksum."""
    return upkeep.verify(find_run(run), progress or silent)


@documented(
    "The files and bytes that are freed.",
    'factorize.prune("runs/bert", dry_run=True).bytes',
    dry_run="If true, nothing is deleted, and the result says what would be.",
    progress="It is first called with a message that says what pruning gives up.",
)
def prune(run: PathLike, *, dry_run: bool = False, progress: Report | None = None) -> upkeep.Pruning:
    """Delete a trained run's stored states, which only further training needs."""
    folder = find_run(run)
    plan = upkeep.plan_pruning(folder)
    (progress or silent)(Progress("prune", message=upkeep.describe_pruning(folder, plan)))
    if not dry_run:
        upkeep.prune(folder)
    return plan
