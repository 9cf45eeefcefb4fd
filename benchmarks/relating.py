"""Whether `relate` is honest on real text, and what its statistics cost for a million rows.

python -m benchmarks.relating RUN TABLE --target COLUMN [--only chance planted million]
"""

import copy
import resource
import time
from argparse import ArgumentParser, Namespace
from dataclasses import replace

import numpy as np

import factorize
from factorize.config import Settings
from factorize.corpus.columns import Column
from factorize.progress import silent, size_text
from factorize.questions.relate.coded_table import CodedTable
from factorize.questions.relate.outcome import ColumnRoles, usable_rows
from factorize.questions.relate.result import Relation
from factorize.questions.relate.steps import SearchOptions, find_relation
from factorize.questions.relate.table import Cells, Table, read_files
from factorize.questions.relate.units import split_table

TARGET = Column("target", "--target")


class Trials:
    """The first texts of a table, coded once, and questions about them with made-up targets."""

    def __init__(self, options: Namespace) -> None:
        self.run, column = factorize.open_run(options.run), Column(options.target, "--target")
        self.table, self.layer = read_files([options.table], Settings(), [column]), options.layer
        self.coded = CodedTable(self.run._session, self.table.passages, [self.layer], True, silent).__enter__()
        cells = self.table.columns[column]
        self.texts, firsts = (part[: options.rows] for part in np.unique(self.table.texts, return_index=True))
        self.labels = np.array(cells.spellings)[cells.rows[firsts]]

    def ask(self, texts: np.ndarray, values: np.ndarray, seed: int) -> Relation:
        return answer(replace(self.table, texts=texts), self.coded, values, self.layer, seed)


def answer(table: Table, coded: CodedTable, values: np.ndarray, layer: int, seed: int) -> Relation:
    spellings, rows = np.unique(values, return_inverse=True)
    table = replace(table, columns={TARGET: Cells(TARGET, [*map(str, spellings)], rows)})
    usable = usable_rows(table, ColumnRoles(TARGET, [], None, None, None))
    return find_relation(
        table, coded, usable, split_table(table, usable, seed), SearchOptions([layer], 20, seed), silent
    )


def chance(trials: Trials, rounds: int) -> None:
    random, texts = np.random.default_rng(0), trials.texts
    shown = [trials.table.passages[text].text for text in texts]
    lengths = [[*map(len, shown)], [len(text.split()) for text in shown], trials.coded.lengths()[texts]]

    def by_length(seed: int) -> np.ndarray:
        """In turn: a step, a noisy step and a noisy curve, of characters, words and tokens."""
        length = np.log(lengths[seed % 3])
        noisy = length + random.normal(0, 0.2, len(texts))
        return [length > np.quantile(length, random.uniform(0.2, 0.8)), noisy > np.median(noisy), noisy][seed // 3 % 3]

    def duplicated(_: int) -> tuple[np.ndarray, np.ndarray]:
        copies = random.zipf(1.8, len(texts)).clip(max=200)
        return np.repeat(texts, copies), np.repeat(random.permutation(trials.labels), copies)

    worlds = {
        "shuffled": lambda _: (texts, random.permutation(trials.labels)),
        "length alone": lambda seed: (texts, by_length(seed)),
        "shuffled, with many duplicates": duplicated,
    }
    for name, make in worlds.items():
        count = sum(bool(trials.ask(*make(seed), seed).findings) for seed in range(rounds))
        print(f"{name}: {count} of {rounds} targets give a finding", flush=True)


def planted(trials: Trials, rounds: int) -> None:
    """The target is noise of variance one, and one more in the fifth of the rows in which a factor is strongest."""
    random, strongest = np.random.default_rng(0), trials.coded.pooled(trials.texts, trials.layer, "max").toarray()
    found = covered = covered_as_defined = 0
    for seed in range(rounds):
        factor = random.choice(np.flatnonzero((strongest > 0).mean(axis=0) > 0.2))
        truth = 1.0 * (strongest[:, factor] >= np.quantile(strongest[:, factor], 0.8))
        result = trials.ask(trials.texts, truth + random.normal(size=len(truth)), seed)
        tested = sorted([*result.findings, *result.unconfirmed], key=lambda finding: finding.factor != factor)
        if tested[0].factor == factor:
            # A threshold that is a little off lets in some rows without the effect. This is what presence then means.
            present = np.column_stack([*(strongest[:, f.factor] >= f.threshold for f in tested), np.ones(len(truth))])
            (low, high), size = tested[0].interval, np.linalg.lstsq(present, truth)[0][0]
            found, covered = found + (tested[0].p < 0.05), covered + (low < 1 < high)
            covered_as_defined += low < size < high
    print(f"planted: found in {found} of {rounds}. Its interval covers the planted size in {covered}, and in")
    print(
        f"{covered_as_defined} the true effect of the factor's presence at the threshold that was chosen.", flush=True
    )


def million(trials: Trials, _: int) -> None:
    """The texts are numbered copies, so that all are distinct, and each copy reads the real shards of codes."""
    real, source = trials.table, trials.coded
    copies = -(-1_000_000 // len(real.passages))
    passages = [replace(p, text=f"{p.text} {number}") for number in range(copies) for p in real.passages]
    labels = np.resize(np.array((cells := next(iter(real.columns.values()))).spellings)[cells.rows], len(passages))
    coded, count = copy.copy(source), len(source._shards)
    coded._shards, coded._lengths = source._shards * copies, np.tile(source._lengths, copies)
    coded._places = {
        trials.layer: np.concatenate([source._places[trials.layer] + [at * count, 0] for at in range(copies)])
    }
    started = time.perf_counter()
    found = answer(replace(real, passages=passages, texts=np.arange(len(passages))), coded, labels, trials.layer, 0)
    peak = size_text(1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    print(f"{found.rows:,} rows: {time.perf_counter() - started:.0f} s, at a peak of {peak}; {found.notes}")


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("table")
    parser.add_argument("--target", required=True)
    parser.add_argument("--layer", type=int, default=9)
    parser.add_argument("--rows", type=int, default=2000, help="of the table, for chance and planted")
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--only", nargs="+", default=["chance", "planted"], choices=["chance", "planted", "million"])
    options = parser.parse_args()
    trials = Trials(options)
    for name in options.only:
        {"chance": chance, "planted": planted, "million": million}[name](trials, options.rounds)
