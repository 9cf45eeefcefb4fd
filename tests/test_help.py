"""`help()` on each public name gives its arguments, its result and an example, and each example runs."""

import contextlib
import dataclasses
import doctest
import inspect
import re
import shutil
import warnings

import numpy as np
import pytest
import tiny
import torch
from conftest import SMALL

import factorize
from factorize.api.asking import Asking
from factorize.display import Displayed


def public_names():
    yield "to_pandas", Displayed.to_pandas
    for name in sorted(set(factorize.__all__) - {"__version__"}):
        yield name, (found := getattr(factorize, name))
        bases = [Asking, found] if found is factorize.Run else [found] if inspect.isclass(found) else []
        for member, value in (entry for base in bases for entry in vars(base).items()):
            if inspect.isfunction(value) and not member.startswith("_"):
                yield f"{name}.{member}", value


PUBLIC = dict(public_names())


def entries(text, section):
    """The names that head the entries of one section of a docstring."""
    [body] = re.findall(rf"^{section}\n-+\n(.*?)(?:\n\n|\Z)", text, re.MULTILINE | re.DOTALL) or [""]
    return {name for head in re.findall(r"^\S[^:\n]*", body, re.MULTILINE) for name in re.findall(r"\w+", head)}


@pytest.mark.parametrize("name", PUBLIC)
def test_help_names_every_argument_and_the_result(name):
    found, text = PUBLIC[name], inspect.getdoc(PUBLIC[name])
    assert ">>> " in text
    if inspect.isfunction(found) or name == "DictionaryLearner":
        assert entries(text, "Parameters") == set(inspect.signature(found).parameters) - {"self"}
        assert entries(text, "Returns") or entries(text, "Attributes")
    elif dataclasses.is_dataclass(found):
        assert entries(text, "Attributes") >= {f.name for f in dataclasses.fields(found) if not f.name.startswith("_")}


@pytest.fixture(scope="module")
def workplace(run, runs, topical, corpus, tmp_path_factory):
    """A folder with the files that the examples name."""
    folder = tmp_path_factory.mktemp("examples")
    shutil.copytree(run.path, folder / "runs/bert")
    shutil.copytree(runs("gpt2").path, folder / "runs/gpt2")
    (folder / "prompts.txt").write_text("\n\n".join(f"The {word}" for word in tiny.WORDS[:6]))
    shutil.copytree(topical.path, folder / "runs/topics")
    shutil.copy(corpus, folder / "corpus.txt")
    factorize.train(run, folder / "runs/again", seed=1)
    rows = [f"{text},0,1,{'verb' if text < 'M' else 'noun'}" for text in tiny.sentences(80)]
    (folder / "senses.csv").write_text("\n".join(["text,start,end,label", *rows]))
    tiny.write_reviews(folder / "reviews.csv")
    pairs = [
        {"text": f"The {word} [MASK].", "instead": "The bank [MASK].", "target": "left"} for word in tiny.WORDS[20:]
    ]
    tiny.write_reviews(folder / "pairs.csv", pairs)
    return folder


@pytest.mark.filterwarnings("ignore::factorize.FactorizeWarning")
@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs(name, workplace, saved, monkeypatch):
    monkeypatch.chdir(workplace)
    monkeypatch.setattr("factorize.config.read_toml", lambda _: {"model": saved("bert"), **SMALL})  # for any preset
    (model, tokenizer), rows = tiny.make("bert"), np.random.default_rng(0).standard_normal((200, 32), np.float32)
    names = {"factorize": factorize, "contextlib": contextlib, "warnings": warnings, "X": rows}
    names |= {"run": factorize.open_run("runs/bert"), "model": model, "tokenizer": tokenizer}
    names["states"] = torch.tensor(rows[:10]).view(2, 5, 32)
    for example in doctest.DocTestParser().get_examples(inspect.getdoc(PUBLIC[name])):
        if doctest.SKIP not in example.options:
            exec(example.source, names)
