"""Why a model could not be loaded, in words that give the remedy."""

import difflib
import errno
from collections.abc import Iterator
from pathlib import Path

from factorize.errors import FactorizeError, first_line

_NO_NETWORK = ("ConnectError", "ConnectTimeout", "ConnectionError", "OfflineModeIsEnabled", "LocalEntryNotFoundError")


def no_folder(name: str) -> FactorizeError:
    folder = Path(name).expanduser()
    if folder.is_file():
        return FactorizeError(f"The model {name} is a file. Give --model the folder that holds it and its config.json.")
    beside = [entry.name for entry in folder.parent.glob("*") if entry.is_dir()]
    near = difflib.get_close_matches(folder.name, beside, 1)
    cure = f"Did you mean {folder.parent / near[0]}?" if near else "Give the folder's present path with --model."
    return FactorizeError(f"There is no model folder {name}. {cure}")


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """transformers raises an OSError for nearly everything, with the real cause behind it."""
    seen: list[BaseException] = []
    while error is not None and error not in seen:
        seen.append(error)
        yield error
        error = error.__cause__ or error.__context__


def _kinds(error: BaseException) -> set[str]:
    return {kind.__name__ for cause in _chain(error) for kind in type(cause).__mro__}


def is_offline(error: BaseException) -> bool:
    return not _kinds(error).isdisjoint(_NO_NETWORK)


def is_out_of_memory(error: BaseException) -> bool:
    return any(
        type(cause).__name__ in ("MemoryError", "OutOfMemoryError")
        or getattr(cause, "errno", None) == errno.ENOMEM
        or "allocate memory" in str(cause)
        for cause in _chain(error)
    )


def too_little_memory(name: str, dtype: str, detail: str = "") -> FactorizeError:
    smaller = "--dtype bfloat16 halves its size, and " if dtype == "float32" else ""
    return FactorizeError(
        f"There is too little memory for the model {name!r}{detail}. "
        f"{smaller}--device-map auto keeps what does not fit in main memory or on the disk."
    )


def explain_failure(error: Exception, name: str, revision: str | None, dtype: str) -> FactorizeError:
    kinds, folder = _kinds(error), Path(name)
    if is_out_of_memory(error):
        return too_little_memory(name, dtype)
    if "GatedRepoError" in kinds:
        return FactorizeError(
            f"The model {name!r} is gated. Accept its terms on its page on the Hugging Face Hub, and then sign in with "
            "`hf auth login` or set HF_TOKEN."
        )
    if "RevisionNotFoundError" in kinds:
        return FactorizeError(f"The model {name!r} has no revision {revision!r}. Give a branch, tag or commit of it.")
    # A name such as models/bert is a folder that was mistyped, if there is a folder named models.
    if not folder.is_dir() and ("HFValidationError" in kinds or (len(folder.parts) > 1 and folder.parent.is_dir())):
        return no_folder(name)
    if "RepositoryNotFoundError" in kinds:
        return FactorizeError(
            f"Cannot load the model {name!r}: the Hub has none of that name, and there is no such folder. Check the "
            "name (as in google-bert/bert-base-uncased). For a private model, sign in with `hf auth login`."
        )
    if is_offline(error):
        return FactorizeError(
            f"The Hub cannot be reached, and the model {name!r} is not in this machine's cache. Check the network and "
            f"HF_HUB_OFFLINE; or fetch it elsewhere with `hf download {name} --local-dir DIR`, and give --model DIR."
        )
    cure = "Check the name (as in google-bert/bert-base-uncased) or the folder."
    if "trust_remote_code" in str(error):
        cure = "If you trust its authors, add --trust-remote-code."
    elif isinstance(error, ImportError):
        cure = "Install the package that it needs."
    return FactorizeError(f"Cannot load the model {name!r}: {first_line(error)} {cure}")
