"""A sheet for reading random factors of several runs, without knowing which run each is from.

Each factor has a random draw of the tokens where it is present, or its top contexts, at the layer where it peaks.
Activations and numbers would give a run away, so the sheet has none. Write down your verdicts, and then get the --key.
"""

from argparse import ArgumentParser

import numpy as np

import factorize

_BEFORE, _AFTER = 40, 25  # characters


def _line(context: factorize.Context) -> str:
    text, start, end = context.text, context.start, context.end
    return " ".join(f"{text[max(0, start - _BEFORE) : start]}[{text[start:end]}]{text[end : end + _AFTER]}".split())


def main() -> None:
    arguments = ArgumentParser("python -m benchmarks.reading", description=__doc__)
    arguments.add_argument("runs", nargs="+", help="encoded runs")
    arguments.add_argument("--factors", type=int, default=40, help="of each run")
    arguments.add_argument("--contexts", type=int, default=12, help="of each factor")
    arguments.add_argument("--top", action="store_true", help="show the top contexts in place of a random draw")
    arguments.add_argument("--seed", type=int, default=0)
    arguments.add_argument("--key", action="store_true", help="print each entry's run and factor instead")
    options = arguments.parse_args()
    random, entries = np.random.default_rng(options.seed), []
    for run in map(factorize.open_run, options.runs):
        alive = [factor.factor for factor in run.factors() if factor.level]
        entries += [(run, int(factor)) for factor in random.choice(alive, options.factors, replace=False)]
    for number, (run, factor) in enumerate(entries[at] for at in random.permutation(len(entries))):
        if options.key:
            print(number, run.path, factor)
            continue
        least = min(run.thresholds[factor] / run.top_contexts(factor, n=1)[0].activation, 0.999)
        contexts = run.top_contexts(factor, n=options.contexts, between=None if options.top else (least, 1))
        print(f"{number}:", *map(_line, contexts), sep="\n  ")


if __name__ == "__main__":
    main()
