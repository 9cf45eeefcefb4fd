"""A blind test of topics' names: can a reader pick out a topic's rows from other topics' rows by its name alone?

Each entry has a name and ten texts. Five are drawn evenly from all that have the topic, and five from those that have
other topics. The reader writes a line for each entry, with its number and the letters of five texts, as in `0 bcfgj`.
A name passes if at least four of those are right, which guessing does for one name in ten.
"""

from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import factorize

_LETTERS, _LONGEST = "abcdefghij", 300


def _entries(path: str, count: int, random: np.random.Generator) -> Iterator[tuple[str, list[str], set[str]]]:
    """Yield a name, ten texts, and the letters of those that have the topic."""
    run = factorize.open_run(path)
    topics, texts = run.topics().topics, run.windows()["text"].to_pylist()
    codes = {layer: run.codes(layer).tocsc() for layer in {own.layer for own in topics}}
    present = np.stack([codes[own.layer][:, own.factor].toarray()[:, 0] >= run.thresholds[own] for own in topics])
    for at in random.choice(np.flatnonzero(present.sum(axis=1) >= 5), count, replace=False):
        parts = (present[at], present.any(axis=0) & ~present[at])
        rows = random.permutation([row for own in parts for row in random.choice(np.flatnonzero(own), 5, False)])
        right = {letter for letter, row in zip(_LETTERS, rows, strict=True) if present[at, row]}
        yield topics[at].name, [" ".join(texts[row].split())[:_LONGEST] for row in rows], right


if __name__ == "__main__":
    parser = ArgumentParser("python -m benchmarks.naming", description=__doc__)
    parser.add_argument("runs", nargs="+", help="runs of sentences or passages")
    parser.add_argument("--topics", type=int, default=40, help="of each run")
    parser.add_argument("--answers", type=Path, help="score the reader's file, and print no sheet")
    options, random = parser.parse_args(), np.random.default_rng(0)
    entries = [(path, *own) for path in options.runs for own in _entries(path, options.topics, random)]
    if options.answers:
        picked = dict(line.split() for line in options.answers.read_text().splitlines())
        for run in options.runs:
            hits = [len(own[3] & set(picked[str(at)][:5])) for at, own in enumerate(entries) if own[0] == run]
            print(f"{run}: {sum(own >= 4 for own in hits)} of {len(hits)} pass; {np.mean(hits) / 5:.0%} right")
    for number, (_, name, texts, _) in enumerate(() if options.answers else entries):
        print(
            f"{number}. {name}",
            *(f"  {letter}) {text}" for letter, text in zip(_LETTERS, texts, strict=True)),
            sep="\n",
        )
