"""A run folder for other people, with a card for the Hub. It has no states, and no paths of this machine."""

import copy
import json
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from msgspec.structs import asdict

from factorize.dictionary.dictionary import encoder_class
from factorize.errors import FactorizeError, option, warn
from factorize.factors.descriptions import NO_RULE, credit
from factorize.factors.factor import Factor, highlights
from factorize.factors.info import RunInfo, codes_text, describe_run, import_text, tiers_text
from factorize.formats.selection import Selection
from factorize.progress import Progress
from factorize.questions.question import stored_kinds
from factorize.store.arrays import Arrays, pack
from factorize.store.codes import CodeShard
from factorize.store.dictionary import DICTIONARY
from factorize.store.disk import checksum
from factorize.store.factors import FACTORS, FactorTable, TopList
from factorize.store.folder import Folder
from factorize.store.index import PROJECTION, ContextIndex, index_arrays
from factorize.store.layout import LAYOUT, layer_name, shard_name
from factorize.store.manifest import FileRecord
from factorize.store.partial_passages import copy_partial_marks
from factorize.store.parts import CARD, LABELS, MANIFEST, RESULTS, STAGE_OF, part_of
from factorize.store.reader import Reader
from factorize.store.results import Labels, Results, results_of_kind
from factorize.store.text import text_arrays, text_shards
from factorize.store.writer import write_manifest
from factorize.version import __version__

_SHOWN = 8
_OMITTED_PARTS = {
    "states": "the stored states, which only training needs",
    "codes": "every token's code, which `run.codes`, histograms and factors that fire together need",
    "text": "the corpus's text, and with it top contexts, top words and search",
}


def _plain(text: str) -> str:
    """Escape text for one line of Markdown, so that it cannot become a tag, a link or a table border."""
    return re.sub(r"[\\`*_\[\]<>|&~$!#:@]", r"\\\g<0>", " ".join(text.split()))


def _table(*rows: tuple[object, ...]) -> str:
    head, *body = ("| " + " | ".join(_plain(str(cell)) for cell in row) + " |" for row in rows)
    return "\n".join([head, "|" + " --- |" * len(rows[0]), *body])


def _facts(info: RunInfo, files: list[str]) -> str:
    corpus = ", ".join(files[:5]) + (" and more" if files[5:] else "")
    rows = {
        "model": info.model + (f" at {info.commit[:7]}" if info.commit else ""),
        "layers": f"{', '.join(map(str, info.layers))}, where 0 is the input of the first block",
        "factors": f"{info.factors:,} of width {info.width:,}; {info.dead:,} never fire",
        "codes": "non-negative lasso at " * encoder_class(info.settings["encoder"]).has_penalty + codes_text(info),
        "corpus": f"{info.tokens:,} tokens in {info.windows:,} windows" + (f", from {corpus}" if files else ""),
    }
    if tiers := tiers_text(info):
        rows["tiers"] = tiers
    if info.imported:
        rows["atoms"] = import_text(info)
    return _table(("what", "value"), *rows.items())


def _quality(info: RunInfo) -> str:
    layers = (info.held_out or {}).get("layers", [])
    rows = [
        (entry["layer"], f"{entry['l0']:.1f}", f"{entry['fvu']:.3f}", f"{entry['fvu_refit']:.3f}")
        for entry in layers
        if None not in (entry["l0"], entry["fvu"], entry["fvu_refit"])
    ]
    if not rows:
        return "The run stored no held-out states. `factorize evaluate` measures it on a corpus of yours."
    table = _table(("layer", "non-zeros", "variance unexplained", "after refitting"), *rows)
    return f"On passages of the corpus that were held out:\n\n{table}"


def _some_factors(factors: list[Factor]) -> str:
    rows = [(f.factor, f.peak_layer, " ".join(f.top_words), f.label or "") for f in factors]
    headers = ("factor", "peak layer", "top words", "label")
    if not any(factor.description for factor in factors):
        return _table(headers, *rows)
    described = (f"{found.text or NO_RULE} ({credit(found)})" if (found := f.description) else "" for f in factors)
    return _table((*headers, "description"), *((*row, cell) for row, cell in zip(rows, described, strict=True)))


def card(export: Folder, selection: Selection) -> str:
    info = describe_run(export)
    header = ["library_name: factorize", "tags: [factorize, interpretability, dictionary-learning]"]
    header += [f"base_model: {json.dumps(info.model)}"] if info.commit else []
    missing = [f"- {_OMITTED_PARTS[part]}" for part in info.omitted if part in _OMITTED_PARTS]
    if export.has("text") and not selection.has_all_factors:
        missing.append(f"- the top contexts of all but {len(selection.factors):,} factor(s)")
    shown = [factor for factor in highlights(Reader(export), _SHOWN) if factor.top_words or factor.label]
    return "\n\n".join(
        [
            "\n".join(["---", *header, "---"]),
            f"# Factors of {_plain(info.model.rpartition('/')[2])}",
            "One sparse dictionary for the hidden states of all these layers, by the method of Yun, Chen, Olshausen "
            f"and LeCun (2021, arXiv 2103.15949). Exported by factorize {__version__}.",
            _facts(info, export.manifest.corpus.files),
            "## Use",
            "`RUN` is this folder, or its name on the Hub.",
            '```sh\nfactorize serve RUN\nfactorize inspect RUN "Any text of yours."\n'
            "factorize run your-corpus.txt --dictionary RUN --out runs/mine\n```",
            "## Quality",
            _quality(info),
            *(["## Some factors", _some_factors(shown)] if shown else []),
            "## Contents",
            *(["The corpus's text is included, under its own licence."] if export.has("text") else []),
            "Left out are:",
            "\n".join(missing) + "\n",
        ]
    )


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


def _short_names(files: list[str]) -> dict[str, str]:
    """Return a short name for each path that leaves the working folder: the part that tells it from the others."""
    far = [file for file in files if PurePath(file).is_absolute() or file.startswith("..")]
    whole = [Path(os.path.normpath(Path(file).absolute())) for file in far]
    root = os.path.commonpath([path.parent for path in whole]) if far else ""
    return {file: path.relative_to(root).as_posix() for file, path in zip(far, whole, strict=True)}


class _Export:
    def __init__(self, selection: Selection, path: Path) -> None:
        self._selection, self._path = selection, path
        self._reader, self._source = selection.reader, selection.reader.folder
        self._manifest = copy.deepcopy(self._source.manifest)
        self._stages, self._names = asdict(self._manifest.stages), _short_names(self._manifest.corpus.files)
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

    def _write_text(self) -> None:
        for number, (shard, windows) in enumerate(text_shards(self._source, self._reader.layout)):
            sources = [
                [{**vars(s), "file": self._names.get(s.file or "", s.file)} for s in shard.sources(window)]
                for window in windows
            ]
            arrays = text_arrays([*map(shard.window, windows)], sources)
            self._put(shard_name("text", number), arrays)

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
        table = FactorTable(
            reader.table.importance[:, selection.layer_indexes], reader.table.fired[:, selection.layer_indexes]
        )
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
        changes = {"layers": layers, "contexts": self._selection.contexts}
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
        manifest.omitted = omitted
        write_manifest(self._path, manifest)

    def _write_results(self, export: Folder) -> None:
        """Copy the results that the export may have. Those that state a file's checksum get the exported file's."""
        old, new = (folder.checksum_of("encode", FACTORS) for folder in (self._source, export))
        allowed = ("nobody", "corpus") if export.has("text") else ("nobody",)
        for kind in (kind for kind in stored_kinds() if kind.quotes in allowed):
            for results in results_of_kind(self._source, kind):
                entries = {n: kind.for_export(entry, self._source, export) for n, entry in results.read().items()}
                if entries := {n: entry for n, entry in entries.items() if entry is not None}:
                    settings = {name: new if value == old else value for name, value in results.settings.items()}
                    Results(export, kind, settings, results.notes).add(entries)

    def write(self) -> None:
        selection, source = self._selection, self._source
        has = {"text": selection.with_text and source.has("text"), "states": False}
        has["codes"], has["index"] = selection.with_codes, has["text"] and source.has("index")
        self._put(LAYOUT)
        self._put(DICTIONARY, self._reader.dictionary.at_layers(selection.layers).arrays())
        if has["text"]:
            self._write_text()
        self._write_lists(has["text"], has["index"] and source.is_finished("index"))
        if has["codes"]:
            self._write_codes()
        self._write_manifest([part for part in has if not has[part]])
        export = Folder(self._path)
        if labels := self._reader.labels.read():
            Labels(export).change(labels)
        self._write_results(export)
        if has["text"]:
            copy_partial_marks(source, export)
        for lock in list(self._path.rglob(".*.lock")):
            lock.unlink()
        (self._path / CARD).write_text(card(export, selection), "utf-8")


def write_run(selection: Selection, path: Path) -> None:
    folder = selection.reader.folder
    if selection.with_codes and not selection.with_text:
        both = f"{option('codes', True)} cannot go with {option('text', False)}"
        raise FactorizeError(f"Codes give their tokens away, so {both}.")
    if selection.with_codes:
        folder.require_part("codes")
    if PurePath(model := folder.manifest.model.name).is_absolute():
        warn(f"The export names its model by the folder {model}. Others will need a copy of that model.")
    contexts = selection.contexts if selection.with_text else 1  # the lists are then empty
    _Export(replace(selection, layers=sorted(selection.layers), contexts=contexts), path).write()
