"""Check that a run's dictionary can be applied to another model, such as a fine-tuned copy of the run's own."""

from typing import TYPE_CHECKING

from factorize.errors import FactorizeError
from factorize.store.folder import Folder

if TYPE_CHECKING:
    from factorize.model.transformer import Transformer


def check_sizes(folder: Folder, name: str, width: int, depth: int) -> None:
    own = folder.manifest.model
    if (width, depth) != (own.width, own.depth):
        raise FactorizeError(
            f"{name} has {depth} blocks of width {width}, and the dictionary of {folder.name} is for {own.name}, with "
            f"{own.depth} of width {own.width}. Give that model, or one that was fine-tuned from it."
        )


def check_relative(folder: Folder, other: "Transformer") -> "Transformer":
    own = folder.manifest.model
    check_sizes(folder, other.name, other.width, other.depth)
    if other.tokenizer.fingerprint() != own.tokenizer:
        raise FactorizeError(
            f"{other.name} has another tokenizer than {own.name}, so the two do not see the same tokens. Give a model "
            "that was fine-tuned from it."
        )
    if (window := folder.stage("collect").settings["window"]) > other.max_window:
        raise FactorizeError(
            f"{other.name} takes at most {other.max_window} tokens, and this run's window has {window}."
        )
    return other
