"""Store what `encode` finds out about factors: a table of all factors, and each layer's top contexts."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from factorize.store.arrays import ArrayFile, Arrays, Strings, pack_strings
from factorize.store.folder import Folder
from factorize.store.layout import layer_name

FACTORS = "factors.h5"


@dataclass(frozen=True)
class FactorTable:
    importance: np.ndarray  # (factors, layers)
    fired: np.ndarray  # (factors, layers): the number of tokens on which a factor fires
    present: np.ndarray  # the same for where it is present. With a dictionary that has no thresholds, it is `fired`.

    @classmethod
    def load(cls, folder: Folder) -> "FactorTable":
        folder.require("encode")
        with folder.read(FACTORS) as file:
            shape = (folder.factors, len(folder.layers))
            importance, fired = file.array("importance", np.float32, shape, 0), file.array("fired", np.int64, shape, 0)
            present = file.array("present", np.int64, shape, 0) if "present" in file.names() else fired
            return cls(importance, fired, present)

    def at_layer_indexes(self, layer_indexes: list[int]) -> "FactorTable":
        return FactorTable(
            self.importance[:, layer_indexes], self.fired[:, layer_indexes], self.present[:, layer_indexes]
        )

    def arrays(self, words: list[tuple[str, str]]) -> Arrays:
        """Return the arrays to store. `words` has the (word, piece) pairs that top lists refer to by index."""
        return {
            "importance": self.importance,
            "fired": self.fired,
            "present": self.present,
            **pack_strings("words", (word for word, _ in words)),
            **pack_strings("pieces", (piece for _, piece in words)),
        }


def _count_words(file: ArrayFile) -> int:
    return len(file.dataset("words_bounds", (None,))) - 1


def read_words(folder: Folder, part: Literal["words", "pieces"]) -> Strings:
    folder.require("encode")
    with folder.read(FACTORS) as file:
        return Strings(file, part, _count_words(file))


@dataclass(frozen=True)
class TopList:
    """One layer's top contexts. Arrays are (factors, contexts), strongest first, and padded with the token -1."""

    tokens: np.ndarray
    activations: np.ndarray
    words: np.ndarray  # the index of each token's (word, piece) pair

    @classmethod
    def load(cls, folder: Folder, layer: int) -> "TopList":
        folder.require("encode")
        shape = (folder.factors, folder.stage("encode").settings["contexts"])
        with folder.read(FACTORS) as file:
            words = _count_words(file)
        with folder.read(layer_name("top", layer)) as file:
            return cls(
                file.array("tokens", np.int64, shape, -1, folder.manifest.corpus.tokens - 1),
                file.array("activations", np.float32, shape, 0),
                file.array("words", np.int32, shape, -1, words - 1),
            )

    def arrays(self) -> Arrays:
        return {"tokens": self.tokens, "activations": self.activations, "words": self.words}
