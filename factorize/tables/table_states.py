"""The windows and the states of a table's texts. A sentence or passage that the run has stored needs no model."""

import hashlib
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np

from factorize.corpus.passages import Passage
from factorize.corpus.units import cut_units
from factorize.corpus.windows import Window
from factorize.errors import FactorizeError, option
from factorize.model.text_coder import Coder
from factorize.progress import Progress, Report
from factorize.session import Session
from factorize.store.text import text_shards

_LANGUAGE_SAMPLE = 200


def _hashes(texts: Iterable[str]) -> np.ndarray:
    return np.fromiter((hashlib.blake2b(text.encode(), digest_size=16).digest() for text in texts), "S16")


class TableStates:
    def __init__(self, session: Session, report: Report) -> None:
        self._session, self._report, self._folder = session, report, session.folder
        self._is_given = self._folder.manifest.model.states == "given"
        self.dictionary = session.reader.dictionary_on(session.source.device if self._folder.unit == "token" else "cpu")

    @cached_property
    def _coder(self) -> Coder:
        self._report(Progress("load", unit="models", message="the model"))
        coder = self._session.any_coder()
        self._report(Progress("load", 1, 1, "models"))
        return coder

    @cached_property
    def _stored(self) -> tuple[np.ndarray, np.ndarray]:
        """The hashes of the texts whose states are stored, in ascending order, and the number of each one's state."""
        layout, hashes = self._session.reader.layout, [_hashes([])]
        if len(layout.stored) and self.dictionary.takes_rounded_states:
            hashes = [_hashes(map(shard.text, own.tolist())) for shard, own in text_shards(self._folder, layout)]
            hashes = [np.concatenate(hashes)[layout.stored]]
        return np.sort(hashes[0]), np.argsort(hashes[0], kind="stable")

    def cut(self, passages: list[Passage]) -> list[list[Window]]:
        """Return the windows of each passage."""
        if not self._is_given and any(passage.vector is not None for passage in passages):
            model = self._folder.manifest.model.name
            raise FactorizeError(f"The run has its own model, {model}, so it takes no {option('embeddings')}.")
        if self._folder.unit == "token":
            return [list(own) for _, own in self._coder.cutter.passages(passages)]
        settings = self._folder.settings("collect")
        return [[*cut_units(passage, settings, not self._is_given)] for passage in passages]

    def _given(self, passages: list[Passage]) -> np.ndarray:
        if wrong := next((own for own in passages if len(own.vector) != self._folder.width), None):
            raise FactorizeError(
                f"{wrong.place}: the embedding has {len(wrong.vector):,} numbers, and the run's have "
                f"{self._folder.width:,}. Give embeddings of the same model."
            )
        vectors = np.array([passage.vector for passage in passages], np.float64)
        return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)[None]

    def states(
        self, windows: list[Window], owners: list[Passage], layers: list[int], advance: Callable[[int], None]
    ) -> np.ndarray:
        """Return the raw states (layers, tokens, width) of some windows. `owners` has each one's passage."""
        options = {"advance": advance, "in_bulk": self.dictionary.takes_rounded_states}
        if self._folder.unit == "token":
            return self._coder.cutter.model.states_on("cpu", [own.ids for own in windows], layers, **options).numpy()
        if owners[0].vector is not None:
            return self._given(owners)
        (known, numbers), hashes = self._stored, _hashes(window.text for window in windows)
        places = known.searchsorted(hashes)
        is_known = known.searchsorted(hashes, "right") > places
        states = np.empty((len(layers), len(windows), self._folder.width), np.float32)
        for own, layer in zip(states, layers, strict=True) if is_known.any() else ():
            own[is_known] = self._session.reader.states.read(
                self._folder.layers.index(layer), numbers[places[is_known]]
            )
        if others := [windows[at] for at in np.flatnonzero(~is_known)]:
            model: Any = self._coder.cutter.model
            model.check_language([window.text for window in others[:_LANGUAGE_SAMPLE]])
            states[:, ~is_known] = model.states_on("cpu", [own.ids for own in others], layers, **options).numpy()
        return states
