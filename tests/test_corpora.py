"""From a corpus to a run: what the user is shown of it, what is sampled, and how results join back to it."""

import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
from hypothesis import given, strategies as st
from test_small_run import COMMIT, hub_of

import factorize
from factorize import FactorizeWarning
from factorize.corpus.passages import Passage
from factorize.corpus.sample import WindowSample
from factorize.corpus.windows import Window

TEXTS = tiny.passages(150)


def test_the_command_shows_how_the_input_was_understood(cli, saved, tmp_path):
    pd.DataFrame({"n": range(150), "Body": ["\x1b[31mRed.", *TEXTS[1:]]}).to_csv(
        tmp_path / "a.csv", sep=";", index=False
    )
    said = cli(
        "collect", tmp_path / "a.csv", "--text-column", "body", "--model", saved("bert"), "--out", tmp_path / "a"
    )
    assert "Read 150 passage(s) from" in said.err and "CSV with ';', header on line 1, column 'Body'" in said.err
    assert TEXTS[2][:40] in said.err and TEXTS[3][:40] not in said.err and "\x1b[31m" not in said.err
    assert said.err.index("Read 150") < said.err.index("Expect about")


def test_a_corpus_of_unknown_tokens_is_warned_of(make_run):
    with pytest.warns(FactorizeWarning, match=r"\d\d% of the tokens are unknown to the tokenizer"):
        make_run(call=factorize.collect, texts=[f"Она ушла {text[:9]} домой рано" for text in TEXTS])


def test_sampled_passages_are_whole(make_run):
    texts = [" ".join(TEXTS[at : at + 3]) for at in range(0, 150, 3)]
    whole, sampled, cut = (
        make_run(str(number), factorize.collect, texts=texts, **options).tokens().flatten().to_pandas()
        for number, options in enumerate([{}, {"max_tokens": 1500}, {"max_tokens": 1500, "sample": "windows"}])
    )
    lengths = whole.groupby("source.row").size()

    def share_whole(tokens):
        counts = tokens.groupby("source.row").size()
        return (counts == lengths[counts.index]).mean()

    assert share_whole(sampled) == 1 and share_whole(cut) < 0.5 and 1500 - lengths.max() < len(sampled) <= 1500


@pytest.mark.parametrize("draws", ["auto", "passages"])
@given(st.lists(st.lists(st.sampled_from("abcdefghijkl"), min_size=1, max_size=5), max_size=30), st.integers(1, 12))
def test_passages_that_share_windows_are_sampled_whole_too(draws, passages, most):
    with WindowSample(most, 0, draws) as sample:
        for row, letters in enumerate(passages):
            windows = [Window(letter, at, np.zeros((1, 3), np.int32)) for at, letter in enumerate(letters)]
            sample.add(Passage("".join(letters), None, row), windows)
        lengths, kept = sample.finish()[0], {}
        firsts = [(window.sources[0]["row"], window.sources[0]["offset"]) for window in sample]
        for window in sample:
            for source in window.sources:
                kept.setdefault(source["row"], {})[source["offset"]] = window.text
    assert lengths.sum() <= most and firsts == sorted(firsts)
    whole = [row for row in kept if draws == "passages" or 2 * len(passages[row]) <= most]
    assert all(kept[row] == dict(enumerate(passages[row])) for row in whole)


FRAME = pd.DataFrame({"text": TEXTS})


@pytest.mark.parametrize(
    "frame", [FRAME[FRAME.index % 3 > 0], FRAME[20:], FRAME.set_axis([f"r{n}" for n in range(150)])], ids=len
)
@pytest.mark.parametrize("saved_as", ["parquet", "csv", None])
def test_a_filtered_frame_joins_by_row_and_by_index(make_run, tmp_path, frame, saved_as):
    if saved_as:
        getattr(frame, f"to_{saved_as}")(path := tmp_path / f"a.{saved_as}")
    run = make_run(call=factorize.collect, **({"corpus": path} if saved_as else {"texts": frame["text"]}))
    tokens = run.tokens().flatten().to_pandas()
    for rows in (frame.iloc[tokens["source.row"]], frame.loc[tokens["source.index"]]):
        assert [text[a:b] for text, a, b in zip(rows.text, tokens.start, tokens.end, strict=True)] == list(tokens.text)


def test_the_join_in_the_docs_gives_the_right_rows(make_run, tmp_path, monkeypatch):
    (frame := FRAME[FRAME.index % 3 > 0]).to_parquet(tmp_path / "a.parquet")
    run, page = make_run(corpus=tmp_path / "a.parquet"), (Path(__file__).parents[1] / "docs/exchange.md").read_text()
    run.export("parquet", tmp_path / "tables")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1].replace('"==", 4', '"==", 2'), names := {"frame": frame})
    found = zip(names["rows"].text, names["hits"].itertuples(), strict=True)
    assert len(names["rows"]) and all(text[hit.start : hit.end] == hit.text for text, hit in found)
    context = run.top_contexts(30)[0]
    assert context.text in frame.text[context.source.index]
    assert "index" in pd.read_csv(run.export("csv", tmp_path / "csv") / "contexts.csv")


ON_THE_HUB = """
import json, sys
from factorize.config import Settings
from factorize.corpus.reading import Corpus
for address in sys.argv[1:]:
    try:
        print(json.dumps([[p.file, p.text] for p in Corpus(address, None).passages(Settings())]))
    except ValueError as error:
        print(json.dumps(str(error)))
"""


def test_a_data_set_on_the_hub_is_read_whole_or_in_part(tmp_path):
    (tmp_path / "set/data").mkdir(parents=True)
    (tmp_path / "set/README.md").write_text("The card is no part of the text.")
    for split in ("test", "train"):
        pd.DataFrame({"text": [f"Of {split}."]}).to_parquet(tmp_path / f"set/data/{split}-0.parquet")
    name, asked = "hf://datasets/someone/factors", []
    addresses = [f"{name}/data/train-*", f"{name}@main/data/train-0.parquet", name, f"{name}/nowhere", f"{name[:-3]}"]
    addresses += [
        f"{name}@refs/pr/1/data/**/train-*",
        f"{name}@refs%2Fconvert%2Fparquet/*/train-*",
        f"{name}/*.parquet",
    ]
    with hub_of(tmp_path / "set", asked, "datasets") as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "cache")}
        program = [sys.executable, "-c", ON_THE_HUB, *addresses]
        done = subprocess.run(program, env=environment, capture_output=True, text=True, timeout=100)
        hub.shutdown()
    by_pattern, by_name, whole, no_part, no_set, *at_refs, at_top = map(json.loads, done.stdout.splitlines())
    assert at_refs == [by_name] * 2 and "No file of text matches" in at_top
    assert {"refs/pr/1", "refs/convert/parquet"} <= {path.partition("/revision/")[2] for path in asked}
    program[3:], environment["HF_HUB_OFFLINE"] = [by_name[0][0], f"{name}@{COMMIT}/data/*"], "1"
    offline = subprocess.run(program, env=environment, capture_output=True, text=True, timeout=100).stdout.splitlines()
    assert json.loads(offline[0]) == by_name and "opens by its commit" in offline[1]
    assert by_pattern == by_name == [[f"{name}@{COMMIT}/data/train-0.parquet", "Of train."]]
    assert [text for _, text in whole] == ["Of test.", "Of train."] and not any("README" in path for path in asked)
    assert "data/test-0.parquet" in no_part and "Cannot get" in no_set
