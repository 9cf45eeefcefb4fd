"""Each answer of a `Run` comes from one run, though its folder may be pruned, mended or made again meanwhile."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from factorize.errors import FactorizeError
from factorize.signals import interruptible

Class = TypeVar("Class", bound=type)


def _guarded(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def guarded(run: Any, *arguments: Any, **keywords: Any) -> Any:
        folder = run._refresh()
        try:
            with interruptible():
                answer = method(run, *arguments, **keywords)
        except (FactorizeError, OSError) as error:
            folder.refresh()  # another run's files pass for damaged or missing ones, so that cause comes first
            if isinstance(error, FileNotFoundError) and str(error.filename).startswith(str(folder.path)):
                raise FactorizeError(
                    f"{error.filename} was removed while it was in use. If the run was pruned, ask again. If not, "
                    f"`factorize verify` says how to mend it."
                ) from None
            raise
        folder.refresh()
        return answer

    return guarded


def answering_from_one_run(*unguarded: str) -> Callable[[Class], Class]:
    """Make a class's public methods and properties look at the run's manifest before and after their work."""

    def decorate(kind: Class) -> Class:
        for name, member in list(vars(kind).items()):
            if not name.startswith("_") and name not in unguarded:
                if inspect.isfunction(member):
                    setattr(kind, name, _guarded(member))
                elif isinstance(member, property) and member.fget:
                    setattr(kind, name, property(_guarded(member.fget)))
        return kind

    return decorate
