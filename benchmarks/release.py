"""Today's code beside an earlier commit's, each in processes of its own and in turn."""

import shutil
import subprocess
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np

import factorize
from benchmarks.timing import alternate, run_command, run_in_slices, spread

ROOT = Path(__file__).parent.parent

# It uses only what every release has. It prints the states coded in a second, and the worst violation.
_CODING = """
import sys, time, numpy as np, factorize
fixture, solver, count = np.load(sys.argv[1]), sys.argv[2], int(sys.argv[3])
states, atoms, penalty = fixture["states"].astype(np.float32), fixture["atoms"], float(fixture["penalty"])
states = states[np.arange(count) * max(1, len(states) // count) % len(states)]
factorize.sparse_encode(states[:8], atoms[:64] if len(atoms) < 10_000 else atoms, penalty, solver)  # compiles
started = time.perf_counter()
found = factorize.sparse_encode(states, atoms, penalty, solver)
print(count / (time.perf_counter() - started), found.violation.max())
"""


def _sources(options: Namespace) -> dict[str, Path]:
    """Return the folder that holds each version's package."""
    earlier = Path(options.work, f"source-{options.release}").resolve()
    if not (earlier / "factorize").exists():
        earlier.mkdir(parents=True, exist_ok=True)
        archive = subprocess.run(["git", "archive", options.release], cwd=ROOT, check=True, stdout=subprocess.PIPE)
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=earlier, check=True)
    return {"today": ROOT, options.release: earlier}


def coding(options: Namespace) -> None:
    """Each solver on `--states` states of a fixture, which are repeated if it has fewer."""
    fixture = Path(options.input).resolve()

    def rate(source: Path, solver: str) -> float:
        command = [sys.executable, "-c", _CODING, str(fixture), solver, str(options.states)]
        printed = subprocess.run(command, cwd=source, check=True, stdout=subprocess.PIPE).stdout
        per_second, worst = map(float, printed.split())
        if worst > 1e-2:
            raise SystemExit("Some codes missed the tolerance, so these times do not count.")
        return per_second

    print(f"\n{options.states:,} states on {len(np.load(fixture)['atoms']):,} atoms, a second")
    for solver in options.solvers:
        rivals = {name: partial(rate, source, solver) for name, source in _sources(options).items()}
        ours, theirs = alternate(rivals, options.rounds).values()
        print(f"{solver}: today {spread(ours)}; {options.release} {spread(theirs)}; ratio {spread(ours / theirs)}")


def _compare_runs(options: Namespace, rivals: dict[str, tuple[Path, str]]) -> None:
    """Time the whole runs of two rivals, each of which is a package's folder and a preset."""
    corpus = Path(options.input).resolve()

    def fresh(name: str, preset: str, *flags: object) -> list[object]:
        if (path := Path(options.work, name).resolve()).exists():
            shutil.rmtree(path)
        flags += ("--device", options.device, *options.flags.split())
        return ["run", corpus, "--out", path, "--preset", preset, *flags]

    for source, preset in rivals.values():  # so that kernels are compiled
        run_command(*fresh("warming", preset, "--max-tokens", 1000, "--factors", 256, "--steps", 2), source=source)
    ratios = []
    for _ in range(options.rounds):
        size = "--max-tokens", options.tokens
        costs = run_in_slices([(fresh(f"timed-{name}", preset, *size), at) for name, (at, preset) in rivals.items()])
        for name, cost in zip(rivals, costs, strict=True):
            held_out = factorize.open_run(Path(options.work, f"timed-{name}")).info().held_out
            fit = "{l0:.1f} non-zeros, unexplained {fvu:.4f}".format(**held_out)
            print(f"{name}: {cost.seconds:.0f} s; {cost.peak_bytes / 1e9:.1f} GB; {fit}")
        ratios.append(costs[0].seconds / costs[1].seconds)
    print(f"{' over '.join(rivals)}: {spread(np.array(ratios))}")


def runs(options: Namespace) -> None:
    """The whole run, with today's code and with the earlier commit's."""
    _compare_runs(options, {name: (source, options.preset) for name, source in _sources(options).items()})


def best(options: Namespace) -> None:
    """The whole run, with the default recipe and with the preset `lasso`."""
    _compare_runs(options, {"best": (ROOT, "best"), "lasso": (ROOT, "lasso")})
