"""The calls that look after a run's files."""

from factorize.config import PathLike
from factorize.pipeline import upkeep
from factorize.progress import Progress, Report, silent
from factorize.store.hub import find_run


def verify(run: PathLike, *, progress: Report | None = None) -> upkeep.Verification:
    """Check every file of a run against its checksum.

    Parameters
    ----------
    run : Run or path
        The run.
    progress : callable, optional
        It is called with a `Progress` as the work goes on.

    Returns
    -------
    Verification
        The damaged files, and the commands that rebuild them.

    Examples
    --------
    >>> factorize.verify("runs/bert").damaged
    """
    return upkeep.verify(find_run(run), progress or silent)


def prune(run: PathLike, *, dry_run: bool = False, progress: Report | None = None) -> upkeep.Pruning:
    """Delete a trained run's stored states, which only further training needs.

    Parameters
    ----------
    run : Run or path
        The run.
    dry_run : bool
        If true, nothing is deleted, and the result says what would be.
    progress : callable, optional
        It is first called with a message that says what pruning gives up.

    Returns
    -------
    Pruning
        The files and bytes that are freed.

    Examples
    --------
    >>> factorize.prune("runs/bert", dry_run=True).bytes
    """
    folder = find_run(run)
    plan = upkeep.plan_pruning(folder)
    (progress or silent)(Progress("prune", message=upkeep.describe_pruning(folder, plan)))
    if not dry_run:
        upkeep.prune(folder)
    return plan
