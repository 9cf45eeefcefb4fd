"""How often `find` has a right factor among its first three, and how long a warm query takes."""

import argparse
import re
import time
import tomllib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import factorize
from factorize.corpus.words import word_around

QUERIES = sorted(Path(__file__).parent.glob("find_queries*.toml"))
_CONTEXTS = 20


def _fired_on(run: factorize.Run, factor: int) -> Iterator[dict[str, str]]:
    for context in run.top_contexts(factor, n=_CONTEXTS):
        word, _ = word_around(context.text, context.start, context.end)
        start = context.text.rfind(word, 0, context.start + len(word))
        yield {"word": word, "before": context.text[max(0, start - 80) : start], "about": context.text}


def right_factors(contexts: list[list[dict[str, str]]], test: dict[str, str]) -> set[int]:
    """Return the factors that pass a query's test in half of their contexts."""
    is_passing = np.ones((len(contexts), _CONTEXTS), bool)
    for part, pattern in test.items():
        compiled = re.compile(pattern, re.IGNORECASE)
        match = compiled.fullmatch if part == "word" else compiled.search
        passing = {text for text in {context[part] for own in contexts for context in own} if match(text)}
        for factor, own in enumerate(contexts):
            is_passing[factor] &= [context[part] in passing for context in own] + [False] * (_CONTEXTS - len(own))
    return set(np.flatnonzero(is_passing.mean(axis=1) >= 0.5).tolist())


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.finding", description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--queries", nargs="+", type=Path, default=QUERIES)
    options = parser.parse_args()
    run, seconds = factorize.open_run(options.run), []
    contexts = [list(_fired_on(run, factor)) if f.level else [] for factor, f in enumerate(run.factors())]
    started = time.perf_counter()
    run.find("the first query")
    print(f"The first query took {time.perf_counter() - started:.0f} s.")
    for path in options.queries:
        print(f"\n{path.name}\n{'':12}queries  answerable  found  by chance")
        totals = np.zeros(4)
        for group, queries in tomllib.loads(path.read_text()).items():
            counts, missed = np.zeros(4), []
            for query, test in queries.items():
                right, started = right_factors(contexts, test), time.perf_counter()
                is_found = any(found.factor in right for found in run.find(query)[:3])
                seconds.append(time.perf_counter() - started)
                counts += 1, bool(right), is_found, 1 - (1 - len(right) / len(contexts)) ** 3
                missed += [f"{query} ({len(right)} right)"] * (not is_found)
            totals += counts
            print("{:12}{:7.0f}{:12.0f}{:7.0f}{:11.1f}".format(group, *counts), " missed:" * bool(missed), *missed)
        print("{:12}{:7.0f}{:12.0f}{:7.0f}{:11.1f}".format("all", *totals))
    print(f"\nA warm query takes {1e3 * np.median(seconds):.0f} ms, and at most {1e3 * max(seconds):.0f} ms.")


if __name__ == "__main__":
    main()
