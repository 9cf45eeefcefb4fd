"""Find the files of a model, or of an adapter and its base, by a Hub name or a folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from factorize.errors import FactorizeError, setting
from factorize.model import adapters
from factorize.model.load_errors import explaining, is_offline, no_folder

_ADAPTER_CONFIG = "adapter_config.json"


@dataclass(frozen=True)
class Checkpoint:
    name: str
    commit: str | None  # None for a folder of the user's
    folder: Path  # where its files are, once they are fetched
    is_adapter: bool


def _locate(name: str, revision: str | None) -> Checkpoint:
    from transformers.utils import cached_file

    folder = Path(name).expanduser()
    if folder.is_dir():
        is_adapter = (folder / _ADAPTER_CONFIG).is_file()
        if not is_adapter and not (folder / "config.json").is_file():
            raise FactorizeError(f"The folder {name} holds no model: it has no config.json. Give the folder that does.")
        if revision is not None:
            raise FactorizeError(
                f"{setting('revision')} chooses a version of a model on the Hub, and {name} is a folder. Leave it out, "
                "or give the model's Hub name."
            )
        return Checkpoint(str(folder.resolve()), None, folder.resolve(), is_adapter)
    if folder.is_absolute() or folder.is_file() or name.startswith((".", "~")):
        raise no_folder(name)
    try:
        found = Path(cached_file(name, "config.json", revision=revision))
    except OSError as error:
        try:
            found = Path(cached_file(name, _ADAPTER_CONFIG, revision=revision, local_files_only=is_offline(error)))
        except OSError:
            raise error from error.__cause__
    return Checkpoint(name, found.parent.name, found.parent, found.name == _ADAPTER_CONFIG)


def _locate_base(name: str, revision: str | None, adapter: Checkpoint) -> Checkpoint:
    if not Path(name).expanduser().is_dir() and name.startswith(("/", ".", "~")):
        raise FactorizeError(
            f"The adapter {adapter.name} is for the model in {name}, and there is no such folder. Put the model's "
            f"present path or its Hub name into base_model_name_or_path in {adapter.folder / _ADAPTER_CONFIG}."
        )
    return _locate(name, None if Path(name).expanduser().is_dir() else revision)


def find_checkpoints(name: str, revision: str | None, dtype: str) -> tuple[list[Checkpoint], Any]:
    """Return a model's checkpoint, followed by that of its base if it is an adapter; and the config of any adapter."""
    with explaining(name, revision, dtype):
        if not (given := _locate(name, revision)).is_adapter:
            return [given], None
    with explaining(name, revision, dtype, "adapter config"):
        adapter = adapters.read_adapter_config(given.folder, name)
    with explaining(adapter.base_model_name_or_path, adapter.revision, dtype):
        return [given, _locate_base(adapter.base_model_name_or_path, adapter.revision, given)], adapter
