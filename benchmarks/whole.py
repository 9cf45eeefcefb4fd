"""Whole runs as processes: their time, memory and quality, and how those grow."""

import shutil
import time
from argparse import Namespace
from pathlib import Path

import numpy as np

import factorize
from benchmarks.timing import Cost, run_command, spread
from factorize.corpus.demo import demo_texts
from factorize.progress import size_text
from factorize.store.folder import Folder
from factorize.store.index import ContextIndex

SMALL_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
FEW_STEPS = 20  # for a large dictionary of which only the cost is measured


def make_run(options: Namespace, name: str, *flags: object) -> tuple[factorize.Run, Cost]:
    path = Path(options.work, name)
    if (path / "manifest.json").exists():
        shutil.rmtree(path)
    cost = run_command("run", options.input, "--out", path, "--device", options.device, *flags)
    run = factorize.open_run(path)
    info = run.info()
    stages = ", ".join(f"{name} {stage['seconds']:.0f} s" for name, stage in info.stages.items())
    top = np.array([run_command("top", path, factor).seconds for factor in range(options.rounds)])
    print(f"\n{info.model}: {info.tokens:,} tokens, {info.factors:,} factors, {info.settings['steps']} steps")
    print(f"{cost.seconds:.0f} s in all ({stages}); peak memory {size_text(cost.peak_bytes)}")
    print("held out: {l0:.1f} non-zeros, unexplained {fvu:.3f}, refitted {fvu_refit:.3f}".format(**info.held_out))
    print(f"dead factors {info.dead}; worst violation {info.worst_violation:.1e}; `top` in {spread(top)} s")
    states = sum(file.stat().st_size for file in path.glob("states/*"))
    print(f"states take {size_text(states)} of a budget of {size_text(info.settings['disk_budget'])}")
    return run, cost


def main_flags(options: Namespace) -> list[object]:
    return ["--preset", options.preset, "--max-tokens", options.tokens]


def main_run(options: Namespace) -> factorize.Run:
    """The run of `whole`, made now unless an earlier call has left it."""
    path = Path(options.work, options.preset)
    run_command("run", options.input, "--out", path, "--device", options.device, *main_flags(options))
    return factorize.open_run(path, device=options.device)


def whole(options: Namespace) -> None:
    make_run(options, options.preset, *main_flags(options))


def search(options: Namespace) -> None:
    """Queries are words of other text than the corpus, against the exact cosines with all indexed contexts."""
    run, found, seconds = main_run(options), [], []
    layer = run.layers[len(run.layers) // 2]
    index = ContextIndex(Folder(run.path), layer)
    norms = np.sqrt(index.codes.power(2).sum(axis=1)).A1
    sentences = [text.split(". ")[0].split()[:20] for text in demo_texts()]
    for words in [words for words in sentences if len(words) > 5 and all(map(str.isalpha, words[:5]))][:101]:
        text = " ".join(words)
        started = time.perf_counter()
        matches = run.search(text, words[3], layer=layer)
        seconds.append(time.perf_counter() - started)
        encoded, position = run.encode(text, layer), f" {text.lower()} ".index(f" {words[3].lower()} ")
        code = encoded.codes(layer)[int(np.searchsorted(encoded.tokens()["end"], position, "right"))]
        exact = index.tokens[np.argsort(-(index.codes @ code.toarray()[0]) / norms)[:10]]
        found.append(len(set(exact) & {match.token for match in matches}) / 10)
    print(f"\nsearch among {len(index.tokens):,} contexts finds {np.mean(found):.1%} of the exact ten nearest")
    print(f"{len(seconds) - 1} queries once loaded, with the model's pass: {spread(1e3 * np.array(seconds[1:]))} ms")


def growth(options: Namespace) -> None:
    """A stored run beside a streamed one, and then a streamed run of ten times the tokens."""

    def measure(states: str, times: int) -> list[float]:
        flags = "--model", SMALL_MODEL, "--factors", 1000, "--states", states, "--max-tokens", times * options.tokens
        run, cost = make_run(options, f"growth-{states}-{times}", *flags)
        disk = sum(file.stat().st_size for file in run.path.glob("states/*"))
        return [run.info().held_out["fvu"], cost.seconds, cost.peak_bytes, disk]

    stored, small, large = np.array([measure("store", 1), measure("stream", 1), measure("stream", 10)])
    print(f"\nthe streamed run leaves {small[0] - stored[0]:+.4f} more unexplained than the stored one")
    print(
        "ten times the tokens take {:.1f} of the time, {:.2f} of the memory and {:.2f} of the states' disk".format(
            *(large / small)[1:]
        )
    )
