"""What the experiments on quality share: a collected run to work from, results kept on disk, and the measures."""

import json
import shutil
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

import factorize
from factorize.dictionary.dictionary import ARRAYS, PARAMETER, Dictionary
from factorize.dictionary.fit import Rebuild, fit
from factorize.learning.matching import match, nearest_cosines
from factorize.model.samples import run_sample
from factorize.model.source import ModelSource
from factorize.model.word_part import WordParts
from factorize.questions.evaluate.measure import splice_sample, sum_sample
from factorize.questions.evaluate.result import DENSE, DUPLICATE
from factorize.store.dictionary import load_dictionary
from factorize.store.disk import replacing, write_file
from factorize.store.folder import Folder
from factorize.store.reader import Reader

RECURS = 0.7  # cosine


def parser(name: str, about: str) -> ArgumentParser:
    arguments = ArgumentParser(f"python -m benchmarks.{name}", description=about)
    arguments.add_argument("run", help="a run that has finished `collect`; it is left unchanged")
    arguments.add_argument("--work", required=True, help="a folder for runs and results, from which it resumes")
    arguments.add_argument("--loss-tokens", type=int, default=4000)
    return arguments


class Bench:
    """Every dictionary is judged on the same held-out windows, and spliced in at four layers spread through them."""

    def __init__(self, options: Namespace) -> None:
        self.run, self.work, self._loss_tokens = options.run, Path(options.work), options.loss_tokens
        self.reader = Reader(Folder(options.run))
        self.held_out = run_sample(self.reader, lambda: self.model, self.reader.layout.held_out, 10_000)
        layers = self.reader.layers
        self.spliced = sorted({layers[len(layers) * part // 8] for part in (1, 3, 5, 7)})
        about = self.reader.folder.manifest
        origin = [about.model.weights, msgspec.to_builtins(about.corpus), layers, self._loss_tokens]
        if self.kept("origin", lambda: origin) != origin:
            raise SystemExit(f"{self.work} has the results of another run or --loss-tokens. Give another --work.")

    @cached_property
    def model(self) -> Any:
        return ModelSource(device="cpu").load_for(self.reader.folder)

    def kept(self, name: str, compute: Callable[[], Any]) -> Any:
        path = self.work / f"{name}.json"
        if not path.exists():
            write_file(path, json.dumps(compute()).encode())
        return json.loads(path.read_bytes())

    def train(self, name: str, **settings: Any) -> factorize.Run:
        return factorize.train(self.run, self.work / name, device="cpu", **settings)

    def train_whole(self, name: str, **settings: Any) -> factorize.Run:
        """An unfinished one starts again, for those who count its seconds or its steps."""
        if (path := self.work / name).exists() and not Folder(path).is_finished("train"):
            shutil.rmtree(path)
        return self.train(name, **settings)

    def measure(self, dictionary: Dictionary, rebuild: Rebuild | None = None) -> dict[str, Any]:
        """`raw` and `standard` are refitted FVU on scales that do not depend on the dictionary's normalisation."""
        rebuilds = {
            layer: {"it": rebuild or partial(dictionary.reconstruct, layer=layer)} for layer in dictionary.layers
        }
        sums = list(sum_sample(self.held_out, dictionary, rebuilds)[0].values())
        means = {layer: t.mean.astype(np.float32) for layer, t in zip(dictionary.layers, sums, strict=True)}
        asked, spliced = self.held_out.first(self._loss_tokens), dictionary.at_layers(self.spliced)
        losses = splice_sample(self.model, asked, spliced, rebuilds, means, WordParts(self.model, spliced))
        fired = sum(part.fired for part in sums)
        squares = zip(sums, dictionary.scale**2, strict=True)
        return {
            **fit(sums),
            "raw": np.mean([part.refit_error @ square / (part.variance @ square) for part, square in squares]),
            "standard": np.mean([part.refit_error / part.variance for part in sums]),
            "l0_by_layer": [fit([part])["l0"] for part in sums],
            "dead": int(np.sum(fired == 0)),
            "dense": int(np.sum(fired > DENSE * sum(part.states for part in sums))),
            "duplicates": int(np.sum(nearest_cosines(dictionary.unit_atoms) >= DUPLICATE)),
            "predictions": losses.predictions.tolist(),
            **{
                key: np.mean([losses.rises[layer, name] for layer in self.spliced], axis=0).tolist()
                for key, name in (("rises", "it"), ("rises_refit", "it refit"), ("rises_mean", "mean"))
            },
        }


def load_dictionaries(paths: list[str]) -> tuple[Any, dict[str, Dictionary]]:
    """Return the model, and a dictionary for each trained run or each rival's file. The first must be a run."""
    source, folders = ModelSource(device="cpu"), {path: Folder(path) for path in paths if not path.endswith(".npz")}
    [model] = {source.load_for(folder) for folder in folders.values()}  # which refuses a run of another model
    return model, {Path(p).name: load_dictionary(folders[p]) if p in folders else load_rival(Path(p)) for p in paths}


def save_rival(dictionary: Dictionary, path: Path) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **dictionary.arrays())


def load_rival(path: Path) -> Dictionary:
    with np.load(path) as file:
        own = {name.removeprefix(PARAMETER): file[name] for name in file.files if name.startswith(PARAMETER)}
        layers, *arrays = (file[name] for name in ARRAYS)
    return Dictionary(layers.tolist(), *arrays, encoder="imported", parameters=own)


def rise(figures: dict[str, Any], key: str) -> float:
    return sum(figures[key]) / sum(figures["predictions"])


def interval(gaps: np.ndarray, counts: list[int] | None = None) -> str:
    """The mean of paired differences, with its 95% bootstrap interval. Each may be a sum over `counts` cases."""
    sizes = np.ones(len(gaps)) if counts is None else np.array(counts)
    draws = np.random.default_rng(0).integers(len(gaps), size=(2000, len(gaps)))
    low, high = np.quantile(gaps[draws].sum(axis=1) / sizes[draws].sum(axis=1), [0.025, 0.975])
    return f"{gaps.sum() / sizes.sum():+.3f} ({low:+.3f} to {high:+.3f})"


def recurring(atoms: np.ndarray, others: np.ndarray) -> float:
    return float(np.mean(match(lambda rows: atoms[rows] @ others.T, len(atoms), len(others))[1] >= RECURS))


def print_row(cells: Iterable[object]) -> None:
    print("|", " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)
