"""Whether `relate` is honest on real text, and what its statistics cost for a million rows.

python -m benchmarks.relating RUN TABLE --target COLUMN [--only chance planted dependent million]

For `dependent`, the target must name each text's subject, and the table must have some fifty subjects or more.
"""

import copy
import resource
import time
from argparse import ArgumentParser, Namespace
from dataclasses import replace

import numpy as np
from scipy.signal import lfilter

import factorize
from factorize.arguments import Files
from factorize.config import Settings
from factorize.corpus.columns import Column
from factorize.corpus.passages import Passage
from factorize.progress import silent, size_text
from factorize.questions.relate.effects import estimate_effects
from factorize.questions.relate.halves import Halves
from factorize.questions.relate.outcome import ColumnRoles, UsableRows, usable_rows
from factorize.questions.relate.result import Relation
from factorize.questions.relate.steps import SearchOptions, find_relation
from factorize.questions.relate.units import Split, split_table
from factorize.tables.coded_table import CodedTable
from factorize.tables.table import Cells, Table, read_table

TARGET, CONTROL = Column("target", "--target"), Column("team", "--control")


class Trials:
    """The first texts of a table, coded once, and questions about them with made-up targets."""

    def __init__(self, options: Namespace) -> None:
        self.run, column = factorize.open_run(options.run), Column(options.target, "--target")
        self.table, self.layer = read_table(Files([options.table]), Settings(), [column]), options.layer
        self.coded = CodedTable(self.run._session, self.table.passages, [self.layer], True, silent).__enter__()
        cells = self.table.columns[column]
        self.texts, firsts = (part[: options.rows] for part in np.unique(self.table.texts, return_index=True))
        self.labels = np.array(cells.spellings)[cells.rows[firsts]]

    def ask(self, texts: np.ndarray, values: np.ndarray, seed: int) -> Relation:
        return answer(replace(self.table, texts=texts), self.coded, values, self.layer, seed)


def split(table: Table, values: np.ndarray, seed: int, control: np.ndarray | None = None) -> tuple[UsableRows, Split]:
    columns = {TARGET: values} if control is None else {TARGET: values, CONTROL: control}
    distinct = {column: np.unique(own, return_inverse=True) for column, own in columns.items()}
    cells = {column: Cells(column, [*map(str, own)], rows) for column, (own, rows) in distinct.items()}
    usable = usable_rows(replace(table, columns=cells), ColumnRoles(TARGET, [*columns][1:], None, None, None))
    return usable, split_table(table, usable, seed)


def answer(
    table: Table, coded: CodedTable, values: np.ndarray, layer: int, seed: int, control: np.ndarray | None = None
) -> Relation:
    return find_relation(table, coded, *split(table, values, seed, control), SearchOptions([layer], 20, seed), silent)


def chance(trials: Trials, rounds: int) -> None:
    random, texts = np.random.default_rng(0), trials.texts
    shown = [trials.table.passages[text].text for text in texts]
    lengths = [[*map(len, shown)], [len(text.split()) for text in shown], trials.coded.lengths()[texts]]
    lengths = [own for own in lengths if np.ptp(own)]  # A run of passages has one unit in each text.

    def by_length(seed: int) -> np.ndarray:
        """In turn: a step, a noisy step and a noisy curve, of characters, words and tokens."""
        length = np.log(lengths[seed % len(lengths)])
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


def _passed_on(text: str, random: np.random.Generator) -> str:
    """Return a text as someone passes it on: with a handle, a link, a few more words, or a word that is mistyped."""
    words, number = text.split(), random.integers(10_000)
    at = random.integers(len(words))
    mistyped = " ".join([*words[:at], words[at][::-1], *words[at + 1 :]])
    return [f"RT @user{number}: {text}", f"{text} https://t.co/x{number}", f"wow {text} #tag{number}", mistyped][
        number % 4
    ]


def dependent(trials: Trials, rounds: int) -> None:
    """Try tables whose rows depend on each other or have a long tail: with no effect, and with one that is planted."""
    random, real = np.random.default_rng(0), trials.table
    of_text = next(iter(real.columns.values())).rows[np.unique(real.texts, return_index=True)[1]]
    subjects = [np.flatnonzero(of_text == subject) for subject in np.unique(of_text)]
    stories = [real.passages[at].text for at in random.permutation(len(real.passages))[:300]]
    copies = [Passage(_passed_on(story, random), None, 0) for story in stories for _ in range(5)]
    table = replace(real, passages=[*real.passages, *copies])
    coded = CodedTable(trials.run._session, table.passages, [trials.layer], True, silent).__enter__()

    def by_subject(size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return some 1,500 texts, in runs of one subject, and the number of each one's run."""
        drawn = np.concatenate(
            [random.permutation(subjects[at])[: max(size, 20)] for at in random.permutation(len(subjects))]
        )
        return drawn[:1500], np.arange(len(drawn[:1500])) // size

    # Each world gives its texts, a target that owes nothing to them, and any control.
    def near_duplicates(_: int) -> tuple:
        order = random.permutation(len(copies))
        return len(real.passages) + order, random.normal(size=len(stories))[order // 5], None

    def time_order(seed: int) -> tuple:
        """In turn: a random walk, and a process that forgets in some 30 rows. Subjects last for 20, 40 or 80 rows."""
        texts, _ = by_subject([20, 40, 80][seed % 3])
        return texts, lfilter([0.3], [1, -[1, 0.97][seed % 2]], random.normal(size=len(texts))), None

    def numbered_groups(seed: int) -> tuple:
        texts, teams = by_subject([20, 5][seed % 2])
        order, names = random.permutation(len(texts)), random.permutation(teams.max() + 1)
        return (
            texts[order],
            (2 * random.normal(size=len(names))[teams] + random.normal(size=len(texts)))[order],
            names[teams][order],
        )

    def skew(seed: int) -> tuple:
        return random.permutation(len(real.passages))[:1500], random.lognormal(0, [1, 1.5, 2][seed % 3], 1500), None

    for world in (near_duplicates, time_order, numbered_groups, skew):
        found = covered = tested = 0
        for seed in range(rounds):
            texts, values, control = world(seed)
            own = replace(table, texts=texts)
            found += bool(answer(own, coded, values, trials.layer, seed, control).findings)

            # Ten factors are present in the tenth of the rows where they are strongest, and the first has an effect.
            strongest = coded.pooled(texts, trials.layer, "max").toarray()
            strongest = strongest[
                :, random.choice(np.flatnonzero((strongest > 0).mean(axis=0) > 0.1), 10, replace=False)
            ]
            present = np.zeros((len(table.passages), 10), bool)
            present[texts] = strongest >= np.quantile(strongest, 0.9, axis=0)
            # A long tail is stretched threefold, which is harder to cover than a shift.
            size = 2 * np.exp([1, 1.5, 2][seed % 3] ** 2 / 2) if world is skew else 1
            values = values * (1 + 2 * present[texts, 0]) if world is skew else values + present[texts, 0]
            usable, parts = split(own, values, seed, control)
            halves, units = Halves(usable.target, parts, coded.lengths()[:, None]), parts.testing
            given = present[units.texts], units.outcome.toarray(), np.zeros(10, int), halves.basis_of(units)
            if effect := estimate_effects(*given, units.clusters, False)[0]:
                tested, covered = tested + 1, covered + (effect.interval[0] < size < effect.interval[1])
        print(
            f"{world.__name__}: {found} of {rounds} give a finding; {covered} of {tested} intervals cover", flush=True
        )


def million(trials: Trials, _: int) -> None:
    """Each text has the shuffled words of two real ones, so that few are alike. They read the real shards of codes."""
    real, source = trials.table, trials.coded
    copies = -(-1_000_000 // len(real.passages))
    texts, random = [passage.text.split() for passage in real.passages], np.random.default_rng(0)
    passages = [
        replace(p, text=" ".join(random.permutation(words + texts[number])))
        for number in range(copies)
        for p, words in zip(real.passages, texts, strict=True)
    ]
    cells, firsts = next(iter(real.columns.values())), np.unique(real.texts, return_index=True)[1]
    labels = np.tile(np.array(cells.spellings)[cells.rows[firsts]], copies)
    coded, count = copy.copy(source), len(source._shards)
    coded._shards, coded._lengths = source._shards * copies, np.tile(source._lengths, copies)
    coded._places = {
        trials.layer: np.concatenate([source._places[trials.layer] + [at * count, 0] for at in range(copies)])
    }
    started = time.perf_counter()
    found = answer(replace(real, passages=passages, texts=np.arange(len(passages))), coded, labels, trials.layer, 0)
    peak = size_text(1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    print(f"{found.rows:,} rows: {time.perf_counter() - started:.0f} s, {peak} at most, {len(found.findings)} findings")


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("table")
    parser.add_argument("--target", required=True)
    parser.add_argument("--layer", type=int, default=9)
    parser.add_argument("--rows", type=int, default=2000, help="of the table, for chance and planted")
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument(
        "--only", nargs="+", default=["chance", "planted"], choices=["chance", "planted", "dependent", "million"]
    )
    options = parser.parse_args()
    trials = Trials(options)
    for name in options.only:
        {"chance": chance, "planted": planted, "dependent": dependent, "million": million}[name](trials, options.rounds)
