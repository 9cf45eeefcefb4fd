"""How far the graphs of `attribute` can be trusted, on five tasks of GPT-2 that have published circuits.

python -m benchmarks.circuits RUN

RUN must be a run of GPT-2. For the truth, a second graph is made in which every head and MLP is swapped in turn.
"""

from argparse import ArgumentParser

from scipy.stats import spearmanr

import factorize

_GIVING = "When Mary and John went to the store, {} gave a drink to"
_WAR = "The war lasted from the year {} to the year 17"
TASKS = {
    "indirect object": (_GIVING.format("John"), _GIVING.format("Mary"), "Mary", "John"),
    "agreement": ("The keys on the table", "The key on the table", "are", "is"),
    "greater than": (_WAR.format(1732), _WAR.format(1701), "40", "20"),
    "a fact": ("The Eiffel Tower is in the city of", "The Colosseum is in the city of", "Paris", "Rome"),
    "gender": ("The nurse said that", "The doctor said that", "she", "he"),
}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("run")
    run = factorize.open_run(parser.parse_args().run)
    for name, (text, instead, target, against) in TASKS.items():
        found = run.attribute(text, target, against=against, instead=instead, keep=False)
        truth = run.attribute(text, target, against=against, instead=instead, layers=0, nodes=78, keep=False)
        first, largest = [own.name for own in found.heads[:12]], [own.name for own in truth.heads[:6]]
        print(f"{name}: faithfulness {found.faithfulness:.2f}, random {found.faithfulness_random:.2f}")
        print(f"  of the six largest heads, {' '.join(largest)}, the first twelve have {len({*first} & {*largest})}")
        components = [*found.heads, *found.mlps]
        for kind, parts, figure in (
            ("nodes of both kinds", [*components, *found.factors], "estimate"),
            ("heads and MLPs", components, "estimate"),
            ("factors", found.factors, "estimate"),
            ("factors", found.factors, "estimated_effect"),
        ):
            pairs = [(getattr(own, figure), own.effect) for own in parts if own.effect is not None]
            print(f"  {len(pairs)} checked {kind}, {figure} and effect: {spearmanr(pairs).statistic:.2f}")


if __name__ == "__main__":
    main()
