"""A run folder for other people, with a card for the Hub. It has no states, and no paths of this machine."""

import copy
import os
import shutil
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from msgspec.structs import asdict

from factorize.corpus.windows import Window
from factorize.errors import FactorizeError, option, warn
from factorize.factors.descriptions import LLM_DESCRIPTIONS, RULE_DESCRIPTIONS
from factorize.formats.card import card
from factorize.formats.selection import Selection, text_note
from factorize.model.source import remember_model
from factorize.names import file_names, model_name
from factorize.progress import Progress
from factorize.questions.question import stored_kinds
from factorize.store.arrays import Arrays, pack
from factorize.store.codes import CodeShard
from factorize.store.dictionary import DICTIONARY
from factorize.store.disk import checksum
from factorize.store.factors import FACTORS, TopList
from factorize.store.folder import Folder
from factorize.store.index import PROJECTION, ContextIndex, index_arrays
from factorize.store.layout import LAYOUT, layer_name, shard_name
from factorize.store.manifest import FileRecord
from factorize.store.partial_passages import copy_partial_marks
from factorize.store.parts import CARD, LABELS, MANIFEST, RESULTS, STAGE_OF, part_of
from factorize.store.reader import Reader
from factorize.store.results import Labels, ResultKind, Results, results_of_kind
from factorize.store.text import Source, text_arrays, text_shards
from factorize.store.writer import write_manifest

_NO_SOURCE = Source(None, None, 0, 0, None)


def check_replaceable(path: Path, selection: Selection, overwrite: bool) -> None:
    """Refuse to replace anything but an earlier export, such as a full run or a folder that is named `text`."""
    if (path / MANIFEST).exists():
        is_safe = (path / CARD).exists() and not Folder(path).has("states")
    else:
        is_safe = not any(os.path.lexists(path / entry) for entry in (LABELS, RESULTS, *STAGE_OF))
    if not is_safe:
        raise FactorizeError(
            f"{path} holds more than an earlier export, so it is left alone. Give another {option('out')}."
        )
    if overwrite and (path / MANIFEST).exists():
        kept = selection.reader.labels.read()
        if lost := [f"{n} was {label!r}" for n, label in Labels(Folder(path)).read().items() if kept.get(n) != label]:
            warn(f"This replaces {len(lost):,} label(s) of the earlier export: {'; '.join(lost)}.")


class _Export:
    def __init__(self, selection: Selection, path: Path) -> None:
        self._selection, self._path = selection, path
        self._reader, self._source = selection.reader, selection.reader.folder
        self._manifest = copy.deepcopy(self._source.manifest)
        self._stages, self._names = asdict(self._manifest.stages), file_names(self._manifest.corpus.files)
        self._factors = set(selection.factors)
        for stage in self._stages.values():
            stage.files = {}

    def _put(self, name: str, arrays: Arrays | None = None) -> None:
        """Write a file of the export from `arrays`, or else as a copy of the run's own file."""
        path = self._path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if arrays is None:
            shutil.copyfile(self._source.locate(name), path)
        else:
            with path.open("wb") as file:
                file.writelines(pack(arrays))
        self._stages[STAGE_OF[part_of(name)]].files[name] = FileRecord(path.stat().st_size, checksum(path))

    def _write_text(self, is_kept: np.ndarray) -> None:
        """Write the text of some windows. The others are left blank, so that tokens and windows keep their numbers."""
        layout = self._reader.layout
        for number, (shard, windows) in enumerate(text_shards(self._source, layout)):
            parts = [
                (shard.window(at), shard.sources(at))
                if is_kept[at]
                else (Window("", 0, np.zeros((layout.lengths[at], 3), np.int32)), [_NO_SOURCE])
                for at in windows
            ]
            sources = [[{**vars(s), "file": s.file and self._names.get(s.file)} for s in own] for _, own in parts]
            self._put(shard_name("text", number), text_arrays([window for window, _ in parts], sources))

    def _write_codes(self) -> None:
        layout, layer_indexes = self._reader.layout, self._selection.layer_indexes
        for number in range(layout.shards):
            name = shard_name("codes", number)
            if len(layer_indexes) == len(self._reader.layers):
                self._put(name)
            else:
                shard = CodeShard.load(self._source, name, layout.tokens_in(number))
                self._put(name, shard.at_layer_indexes(layer_indexes).arrays(self._selection.layers))
            self._selection.report(Progress("codes", number + 1, layout.shards, "shards"))

    def _write_lists(self, with_text: bool, with_index: bool) -> None:
        selection, reader = self._selection, self._reader
        kept = np.isin(np.arange(reader.factors), selection.factors if with_text else [])[:, None]

        def cut(part: np.ndarray, none: int) -> np.ndarray:
            return np.where(kept, part[:, : selection.contexts], none)

        whole = map(reader.top_list, selection.layers)
        lists = [TopList(cut(top.tokens, -1), cut(top.activations, 0), cut(top.words, -1)) for top in whole]
        used = np.unique(np.concatenate([np.unique(top.words[top.words >= 0]) for top in lists]))
        table = reader.table.at_layer_indexes(selection.layer_indexes)
        self._put(FACTORS, table.arrays([(reader.words[word], reader.pieces[word]) for word in used.tolist()]))
        encoded = self._stages["encode"].summary
        encoded.l0 = float(table.fired.sum() / reader.layout.tokens / len(lists))
        encoded.dead = int(np.count_nonzero(~table.fired.any(axis=1)))
        contexts = []
        for layer, top in zip(selection.layers, lists, strict=True):
            words = np.searchsorted(used, top.words, "right").astype(np.int32) - 1
            self._put(layer_name("top", layer), replace(top, words=words).arrays())
            contexts.append(len(tokens := np.unique(top.tokens[top.tokens >= 0])))
            if with_index:
                index = ContextIndex(self._source, layer)
                rows = np.flatnonzero(np.isin(index.tokens, tokens))
                self._put(layer_name("index", layer), index_arrays(index.tokens[rows], index.codes[rows], layer))
            selection.report(Progress("export", len(contexts), len(lists), "layers"))
        if with_index:
            self._put(PROJECTION)
            self._stages["index"].summary.contexts = contexts

    def _write_manifest(self, omitted: list[Any]) -> None:
        manifest, stages, layers = self._manifest, self._stages, self._selection.layers
        changes = {"layers": layers, "contexts": self._selection.contexts, "model": model_name(manifest.model.name)}
        for settings in (table for stage in stages.values() for table in (stage.asked, stage.settings)):
            settings |= {name: value for name, value in changes.items() if name in settings}
            if settings.get("dictionary"):
                settings["dictionary"] = PurePath(settings["dictionary"]).name or "run"
        held_out, encoded = stages["train"].summary.held_out, stages["encode"].summary
        held_out.layers = [entry for entry in held_out.layers if entry.layer in layers]
        encoded.outliers = [n for n, at in zip(encoded.outliers, self._reader.layers, strict=False) if at in layers]
        files = [] if "text" in omitted else manifest.corpus.files
        manifest.corpus.files = [self._names.get(file, file) for file in files]
        if manifest.imported:
            manifest.imported.file = PurePath(manifest.imported.file).name
        manifest.model.name = model_name(manifest.model.name)
        manifest.model.base = manifest.model.base and model_name(manifest.model.base)
        manifest.omitted = omitted
        write_manifest(self._path, manifest)

    def _may_have(self, export: Folder, kind: ResultKind, number: int) -> bool:
        """Say whether an export may have an entry of a stored result, going by the text that the entry may quote."""
        if export.has("text") and not export.has("corpus") and kind in (RULE_DESCRIPTIONS, LLM_DESCRIPTIONS):
            return number in self._factors  # a description is shown with its factor's contexts
        return kind.quotes == "nobody" or (kind.quotes == "corpus" and export.has("corpus"))

    def _write_results(self, export: Folder) -> None:
        """Copy the results that the export may have. Those that state a file's checksum get the exported file's."""
        old, new = (folder.checksum_of("encode", FACTORS) for folder in (self._source, export))
        for kind in stored_kinds():
            for results in results_of_kind(self._source, kind) if kind.quotes != "user" else ():
                allowed = ((n, entry) for n, entry in results.read().items() if self._may_have(export, kind, n))
                entries = {n: kind.for_export(entry, self._source, export) for n, entry in allowed}
                if entries := {n: entry for n, entry in entries.items() if entry is not None}:
                    settings = {name: new if value == old else value for name, value in results.settings.items()}
                    Results(export, kind, settings, results.notes).add(entries)

    def write(self) -> None:
        selection, source, windows = self._selection, self._source, len(self._reader.layout.lengths)
        has_text, is_whole = selection.with_text is not False and source.has("text"), bool(selection.with_text)
        has = {"text": has_text, "corpus": is_whole or not has_text, "states": False}
        has["codes"], has["index"] = selection.with_codes, has_text and source.has("index")
        is_kept = selection.context_windows() if has_text and not is_whole else np.full(windows, is_whole)
        self._put(LAYOUT)
        self._put(DICTIONARY, self._reader.dictionary.at_layers(selection.layers).arrays())
        if has_text:
            self._write_text(is_kept)
        self._write_lists(has_text, has["index"] and source.is_finished("index"))
        if has["codes"]:
            self._write_codes()
        self._write_manifest([part for part in has if not has[part]])
        export = Folder(self._path)
        if labels := self._reader.labels.read():
            Labels(export).change(labels)
        self._write_results(export)
        if is_whole:
            copy_partial_marks(source, export)
        for lock in list(self._path.rglob(".*.lock")):
            lock.unlink()
        note = text_note("The export", Reader(export), int(is_kept.sum()))
        (self._path / CARD).write_text(card(export, selection, note), "utf-8")
        selection.report(Progress("export", message=note))


def write_run(selection: Selection, path: Path) -> None:
    folder = selection.reader.folder
    if selection.with_codes and not selection.with_text:
        raise FactorizeError(
            f"Every token's code gives the whole corpus away, so {option('codes', True)} needs {option('text', True)}."
        )
    if selection.with_text:
        folder.require_part("codes" if selection.with_codes else "corpus")
    remember_model(folder.manifest.model)
    contexts = 1 if selection.with_text is False else selection.contexts  # without text, the lists are empty
    _Export(replace(selection, layers=sorted(selection.layers), contexts=contexts), path).write()
