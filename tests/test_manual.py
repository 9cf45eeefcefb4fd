"""Every command and every Python example of the manual runs, in the order in which a reader meets them.

They run as written, with tiny models under the real names and small dictionaries. Only a factor's number, the query
of `flag` and the pattern of `steer` are changed, to fit such a dictionary.
`scripts/demo` is left to `scripts/check-release`.
"""

import json
import re
import shlex
import shutil
from contextlib import nullcontext
from functools import partial
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
import transformers as hf
from conftest import SMALL
from llm_stand_in import standing_in
from safetensors.numpy import save_file
from serving import serving
from test_chats import CHATML, CHATS
from test_studies import treebank

import factorize
from factorize.config import read_toml
from factorize.model import checkpoints
from factorize.web.server import listen

ROOT = Path(__file__).parents[1]
JOBS = ["dictionary", "models", "factors", "datasets", "predictions", "exchange", "explorer", "studies", "reference"]
PAGES = [ROOT / "README.md", *(ROOT / f"docs/{name}.md" for name in JOBS)]
ALL_PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(sh|console|python)\n(.*?)^```", re.M | re.S)
TAKING_COUNTS = {"--factors", "--max-tokens", "--generate", "-n"}


def steps(page):
    for kind, block in BLOCK.findall(page.read_text()):
        lines = (
            [line[2:] for line in block.splitlines() if line.startswith("$ ")]
            if kind == "console"
            else block.splitlines()
        )
        yield from [("python", block)] if kind == "python" else (("shell", line) for line in lines if line.strip())


def small_numbers(text):
    return re.sub(r"(?<![\w.:-])\d{3,4}(?![\w.])", lambda number: str(int(number[0]) % SMALL["factors"]), text)


def save_models(folder):
    """They have twelve blocks of twelve heads, and a token for each word of the manual's commands."""
    tokenizer = tiny.wordpiece()
    said = " ".join(line for page in PAGES for kind, line in steps(page) if kind == "shell")
    words = {word for quoted in re.findall(r'"(.*?)"', said) for word in re.findall("[a-z]{2,}", quoted.lower())}
    vocabulary = [*tokenizer.get_vocab(), *sorted((words | {"are", "is"}) - {*tokenizer.get_vocab()})]
    known = tokenizer.get_vocab() | {word: at for at, word in enumerate(vocabulary) if at >= len(tokenizer)}
    tokenizer = hf.BertTokenizer(
        known, chat_template=CHATML.replace("<|im_start|>", "[CLS]").replace("<|im_end|>", "[SEP]")
    )
    size = {"vocab_size": len(known), "hidden_size": 24, "num_hidden_layers": 12, "num_attention_heads": 12}
    bert = hf.BertConfig(intermediate_size=24, max_position_embeddings=128, initializer_range=0.1, **size)
    gpt2 = hf.GPT2Config(n_inner=24, n_positions=256, bos_token_id=2, eos_token_id=3, **size)
    for name, kind, config in [
        ("sst-2", hf.BertForSequenceClassification, bert),
        ("bert", hf.BertForMaskedLM, bert),
        ("", hf.GPT2LMHeadModel, gpt2),
    ]:
        torch.manual_seed(0)
        for part in (kind(config), tokenizer):
            part.save_pretrained(folder / f"model-{name}")


def write_inputs():
    for name, seed in (("corpus.txt", 0), ("novel.txt", 1)):
        Path(name).write_text("\n\n".join(tiny.passages(55, seed)))
    tiny.write_reviews(
        Path("reviews.csv"), [{"text": row["text"], "label": int(row["stars"] > 2.6)} for row in tiny.reviews(200)]
    )
    for name in ("train.csv", "dev.csv", "test.csv"):
        shutil.copy("reviews.csv", name)
    shutil.copytree("model-sst-2", "classifier")
    Path("prompts.txt").write_text("\n\n".join(tiny.sentences(6)))
    tweets = [
        {"text": row["text"], "sentiment": ["other", "negative"][row["stars"] > 3], "airline": row["shop"]}
        for row in tiny.topical_rows()
    ]
    tiny.write_reviews(Path("tweets.csv"), tweets)
    spans = [
        {"text": text, "start": 0, "end": 1, "label": "verb" if text < "M" else "noun"} for text in tiny.sentences(80)
    ]
    tiny.write_reviews(Path("senses.csv"), spans)
    pairs = [
        {"text": f"The {word}", "instead": "The bank", "target": "are", "against": "is"} for word in tiny.WORDS[25:]
    ]
    tiny.write_reviews(Path("agreement.csv"), pairs)
    Path("chats.jsonl").write_text("\n".join(json.dumps({"messages": chat}) for chat in CHATS[:20]))
    treebank(Path("treebank.conllu"), 70)
    Path("small.toml").touch(), Path("sae-folder").mkdir()
    config = {
        "architecture": "standard",
        "d_in": 24,
        "d_sae": 40,
        "metadata": {"hook_name": "blocks.3.hook_resid_post"},
    }
    Path("sae-folder/cfg.json").write_text(json.dumps(config))
    shapes, numbers = {"W_enc": (24, 40), "W_dec": (40, 24), "b_enc": 40, "b_dec": 24}, np.random.default_rng(0)
    save_file(
        {name: numbers.standard_normal(shape, np.float32) for name, shape in shapes.items()},
        "sae-folder/sae_weights.safetensors",
    )


@pytest.fixture
def reader(sentence_model, tmp_path, monkeypatch):
    """Return the names that the manual's Python takes for granted, in a folder with the files that it names."""
    monkeypatch.chdir(tmp_path)
    save_models(tmp_path), write_inputs()
    locate = checkpoints._locate

    def tiny_twin(name, revision):
        kind = next(kind for kind in ("sst-2", "bert", "") if kind in name)
        return locate(name if Path(name).is_dir() else str(tmp_path / f"model-{kind}"), None)

    def small_settings(path):
        return (found := read_toml(path)) | ({"model": sentence_model} if "unit" in found else SMALL)

    monkeypatch.setattr(checkpoints, "_locate", tiny_twin)
    monkeypatch.setattr("factorize.config.read_toml", small_settings)
    monkeypatch.setattr(factorize, "create_run", partial(factorize.create_run, config="small.toml"))
    monkeypatch.setattr("factorize.web.server.listen", lambda *_: listen("127.0.0.1", 0))
    monkeypatch.setattr("factorize.web.server.make_server", lambda *_: SimpleNamespace(run=lambda _: None))
    causal = {"model": hf.AutoModelForCausalLM, "tokenizer": hf.AutoTokenizer}
    names = {name: kind.from_pretrained(tmp_path / "model-") for name, kind in causal.items()}
    return names | {"factorize": factorize, "torch": torch, "my_strings": tiny.passages(30)}


def run_line(line, cli, monkeypatch):
    words = shlex.split(line, comments=True)
    while "=" in words[0]:
        monkeypatch.setenv(*words.pop(0).split("="))
    if words[0] == "curl":
        with serving("runs/bert") as client:
            address = small_numbers(words[1].removeprefix("localhost:8000"))
            body = json.loads(words[3]) if "--json" in words else None
            assert client.send("POST" if body else "GET", address, json=body).json()["items"], line
    elif not words[0].startswith("scripts/"):
        words = words[words.index("factorize") + 1 :]  # tests/test_ranks.py has torchrun itself
        words = [own if flag in TAKING_COUNTS else small_numbers(own) for flag, own in pairwise(["", *words])]
        words += ["--config", "small.toml"] * (words[0] == "run" and not {"--dictionary", "topics"} & {*words})
        words = [{"--query": "money", "--pattern": "king"}.get(flag, own) for flag, own in pairwise(["", *words])]
        with standing_in() if "--llm" in words else nullcontext() as llm:
            outcome = cli(*(llm.url if word.startswith("http:") else word for word in words))
        assert outcome.status == 0, f"{line}\n{outcome.err}"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::factorize.FactorizeWarning")
def test_the_manual_works_from_start_to_end(reader, cli, monkeypatch):
    reader["frame"], done = pd.DataFrame({"text": Path("corpus.txt").read_text().split("\n\n")}), 0
    for page in PAGES:
        reader["states"] = np.random.default_rng(0).standard_normal((200, 24), np.float32)
        for kind, step in steps(page):
            if kind == "shell":
                run_line(step, cli, monkeypatch)
            else:
                exec(re.sub(r"(?<={)\d+", lambda factor: small_numbers(factor[0]), step), reader)
            done += 1
    assert done == sum(len([*steps(page)]) for page in ALL_PAGES) > 50


def test_the_manual_is_short():
    assert sum(len(page.read_text().split()) for page in ALL_PAGES if page.name != "CHANGELOG.md") <= 17_000


def test_every_link_and_every_benchmark_that_is_named_exists():
    for page in ALL_PAGES:
        text = page.read_text()
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, f"{page.name}: {name}#{anchor}"
        for script in re.findall(r"`benchmarks\.([a-z_]+)", text):
            assert '"__main__"' in (ROOT / f"benchmarks/{script}.py").read_text()
        for name in (name for listed in re.findall(r"`--only ([a-z ]+)`", text) for name in listed.split()):
            assert f'"{name}"' in "".join(file.read_text() for file in ROOT.glob("benchmarks/*.py")), name
