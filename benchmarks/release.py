"""Today's code beside an earlier commit's, each in processes of its own and in turn."""

import shutil
import subprocess
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np

import factorize
from benchmarks.timing import alternate, run_command, run_in_slices, spread
from benchmarks.whole import FEW_STEPS, SMALL_MODEL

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


def _timed(options: Namespace, name: str) -> Path:
    return Path(options.work, f"timed-{name}").resolve()


def _emptied(path: Path) -> Path:
    shutil.rmtree(path, ignore_errors=True)
    return path


def _flags(options: Namespace, preset: str, tokens: int) -> list[object]:
    return ["--preset", preset, "--max-tokens", tokens, "--device", options.device, *options.flags.split()]


def _warm(options: Namespace, sources: Iterable[Path]) -> None:
    """Make a tiny run with each package, so that its kernels are compiled."""
    for source in sources:
        flags = "--preset", "best", "--model", SMALL_MODEL, "--max-tokens", 3000, "--factors", 1400, "--steps", 2
        out = _emptied(_timed(options, "warming"))
        run_command("run", Path(options.input).resolve(), "--out", out, *flags, source=source)


def _compare(options: Namespace, sources: dict[str, Path], command: Callable[[str], list[object]]) -> None:
    """Time two rivals' commands, which leave or read the rival's own run. `command` takes a rival's name."""
    ratios = []
    for _ in range(options.rounds):
        costs = run_in_slices([(command(name), source) for name, source in sources.items()])
        for name, cost in zip(sources, costs, strict=True):
            held_out = factorize.open_run(_timed(options, name)).info().held_out
            fit = "{l0:.1f} non-zeros, unexplained {fvu:.4f}".format(**held_out)
            print(f"{name}: {cost.seconds:.0f} s; {cost.peak_bytes / 1e9:.1f} GB; {fit}")
        ratios.append(costs[0].seconds / costs[1].seconds)
    print(f"{' over '.join(sources)}: {spread(np.array(ratios))}")


def _whole_run(options: Namespace, name: str, preset: str) -> list[object]:
    out = _emptied(_timed(options, name))
    return ["run", Path(options.input).resolve(), "--out", out, *_flags(options, preset, options.tokens)]


def runs(options: Namespace) -> None:
    """The whole run, with today's code and with the earlier commit's."""
    _warm(options, (sources := _sources(options)).values())
    _compare(options, sources, lambda name: _whole_run(options, name, options.preset))


def best(options: Namespace) -> None:
    """The whole run, with the default recipe and with the preset `lasso`."""
    _warm(options, [ROOT])
    _compare(options, {"best": ROOT, "lasso": ROOT}, lambda name: _whole_run(options, name, name))


def attribution(options: Namespace) -> None:
    """`attribute` of nine tokens at all layers, on the runs that `runs` has left."""

    def command(name: str) -> list[object]:
        shutil.rmtree(_timed(options, name) / "results" / "graphs", ignore_errors=True)  # a kept answer
        return ["attribute", _timed(options, name), "The Eiffel Tower is in the city of"]

    _compare(options, _sources(options), command)


def training(options: Namespace) -> None:
    """`train` of `--factors` factors. The earlier commit collects the states, so both versions take its recipe."""
    _warm(options, (sources := _sources(options)).values())
    states, flags = Path(options.work, "collected").resolve(), _flags(options, options.preset, options.tokens)
    run_command("collect", Path(options.input).resolve(), "--out", states, *flags, source=sources[options.release])
    size = "--factors", options.factors
    _compare(options, sources, lambda name: ["train", states, "--out", _emptied(_timed(options, name)), *size])


def encoding(options: Namespace) -> None:
    """`encode` with `--factors` factors. Each version has its own recipe, and trains for only a few steps."""
    _warm(options, (sources := _sources(options)).values())
    corpus, flags = Path(options.input).resolve(), _flags(options, options.preset, options.tokens)
    for name, source in sources.items():
        trained = _emptied(_timed(options, f"trained-{name}"))
        run_command("collect", corpus, "--out", trained, *flags, source=source)
        run_command("train", trained, "--factors", options.factors, "--steps", FEW_STEPS, source=source)

    def command(name: str) -> list[object]:
        return ["encode", shutil.copytree(_timed(options, f"trained-{name}"), _emptied(_timed(options, name)))]

    _compare(options, sources, command)
