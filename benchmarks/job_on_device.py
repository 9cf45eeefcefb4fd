"""The whole job and each question on a device, as a table for the docs. It needs no network.

python -m benchmarks.job_on_device [--device cuda] [--tokens 100k]

The model has BERT-base's size and random weights. So the times count, and what the answers say does not.
"""

import time
import warnings
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import transformers as hf

import factorize
from factorize.corpus.demo import demo_texts

_TEXT = "The value of the [MASK] is returned."


def _save_model(texts: list[str], folder: Path) -> None:
    torch.manual_seed(0)
    tokenizer = hf.BertTokenizer().train_new_from_iterator(texts, 8000, show_progress=False)
    for part in (hf.BertForMaskedLM(hf.BertConfig()), tokenizer):
        part.save_pretrained(folder)


def _questions(run: factorize.Run, texts: list[str], model: Path) -> dict[str, Callable[[], object]]:
    factor = max(run.factors(), key=lambda own: own.density if own.density < 0.02 else 0).factor
    rows = [{"text": text[:300], "size": len(text) % 7} for text in texts[:200]]
    return {
        "inspect": lambda: run.inspect(_TEXT),
        "search": lambda: run.search(_TEXT, "value"),
        "explain": lambda: run.explain(factor, _TEXT, "value"),
        "levels": lambda: run.levels([factor]),
        "neighbors": lambda: run.neighbors(factor),
        "describe": lambda: run.describe([factor]),
        "attribute": lambda: run.attribute(_TEXT),
        "steer": lambda: run.steer(factor, _TEXT, add=5),
        "steer --erase": lambda: run.erase(factor),
        "relate": lambda: run.relate(rows, "size", kind="number", keep=False),
        "flag": lambda: run.flag(rows, factors=[factor]),
        "diff": lambda: run.diff(model, max_tokens="2k"),
        "evaluate": lambda: run.evaluate(max_tokens="2k", loss_tokens=500),
    }


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tokens", default="100k")
    given, texts = parser.parse_args(), [*demo_texts()]
    warnings.simplefilter("ignore", factorize.FactorizeWarning)
    with TemporaryDirectory() as folder:
        _save_model(texts, model := Path(folder, "model"))
        run = factorize.create_run(
            texts=texts, out=Path(folder, "run"), model=model, device=given.device, max_tokens=given.tokens
        )
        info = run.info()
        print(f"| {info.tokens:,} tokens on {given.device} | seconds |\n| --- | --- |")
        for name, stage in info.stages.items():
            print(f"| `{name}` | {stage['seconds']:.1f} |")
        for name, ask in _questions(run, texts, model).items():
            started = time.perf_counter()
            ask()
            print(f"| `{name}` | {time.perf_counter() - started:.1f} |", flush=True)
        rate = info.tokens * len(info.layers) / info.stages["encode"]["seconds"]
        print(f"\n`encode` coded {rate:,.0f} states a second.")


if __name__ == "__main__":
    main()
