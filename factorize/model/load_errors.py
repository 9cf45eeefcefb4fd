"""Keep transformers quiet while it loads, and give each failure to load a model its cause."""

import difflib
import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from factorize.errors import FactorizeError, first_line, option, setting

_NO_NETWORK = ("ConnectError", "ConnectTimeout", "ConnectionError", "OfflineModeIsEnabled", "LocalEntryNotFoundError")


@contextmanager
def quietly() -> Iterator[None]:
    """Silence transformers' progress bars and logs, and restore torch's random state, which loading changes."""
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def no_folder(name: str) -> FactorizeError:
    folder = Path(name).expanduser()
    if folder.is_file():
        return FactorizeError(f"The model {name} is a file. Give {option('model')} the folder with its config.json.")
    beside = [entry.name for entry in folder.parent.glob("*") if entry.is_dir()]
    near = difflib.get_close_matches(folder.name, beside, 1)
    cure = f"Did you mean {folder.parent / near[0]}?" if near else f"Give its current path as {option('model')}."
    return FactorizeError(f"There is no model folder {name}. {cure}")


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error and its causes. transformers wraps nearly every real cause in an OSError."""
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
    smaller = f"{setting('dtype', 'bfloat16')} halves its size, and " if dtype == "float32" else ""
    return FactorizeError(
        f"There is too little memory for the model {name!r}{detail}. {smaller}{option('device_map', 'auto')} keeps "
        "what does not fit in main memory or on the disk."
    )


def _explain_failure(error: Exception, name: str, revision: str | None, dtype: str, part: str | None) -> FactorizeError:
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
            f"HF_HUB_OFFLINE; or fetch it elsewhere with `hf download {name} --local-dir DIR`, and give "
            f"{option('model', 'DIR')}."
        )
    cure = "" if part else " Check the name (as in google-bert/bert-base-uncased) or the folder."
    if "trust_remote_code" in str(error):
        cure = f" If you trust its authors, add {option('trust_remote_code', True)}."
    elif isinstance(error, ImportError):
        cure = " Install the package that it needs."
    return FactorizeError(
        f"Cannot load {f'the {part} of ' if part else ''}the model {name!r}: {first_line(error)}{cure}"
    )


@contextmanager
def explaining(name: str, revision: str | None, dtype: str, part: str | None = None) -> Iterator[None]:
    """Give a failure its cause. `part` names what is loaded, once the model is known to exist."""
    try:
        with quietly():
            yield
    except FactorizeError:
        raise
    except Exception as error:  # The Hub client, config, tokenizer and weights each have their own error classes.
        raise _explain_failure(error, name, revision, dtype, part) from None
