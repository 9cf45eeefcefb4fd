"""A large dictionary: its whole run, the solver's full products, and the commands that look at all of its factors."""

from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import run_command
from benchmarks.whole import FEW_STEPS, main_flags, make_run
from factorize.dictionary.dictionary import Dictionary
from factorize.model.samples import run_sample
from factorize.model.source import ModelSource
from factorize.progress import size_text
from factorize.solvers.active_set import ActiveSetSolver
from factorize.store.dictionary import load_dictionary
from factorize.store.folder import Folder
from factorize.store.reader import Reader

_FIXTURE_STATES = 8192


def _held_out_states(reader: Reader, dictionary: Dictionary) -> np.ndarray:
    """Return normalised states of all layers, of text that the atoms were not fitted to."""
    load_model = partial(ModelSource(device="cpu").load_for, reader.folder)
    sample = run_sample(reader, load_model, reader.layout.held_out, _FIXTURE_STATES // len(reader.layers))
    return np.concatenate([states for _, states, _ in sample.ordinary_states(dictionary)])


def large(options: Namespace) -> None:
    """It also leaves a fixture in --work, for the parts that take one."""
    name = f"large-{options.factors}"
    flags = *main_flags(options), "--factors", options.factors, "--steps", FEW_STEPS, *options.flags.split()
    run, _ = make_run(options, name, *flags)
    reader = Reader(Folder(run.path))
    dictionary = load_dictionary(reader.folder)
    states = _held_out_states(reader, dictionary)
    np.savez(Path(options.work, f"{name}.npz"), states=states, atoms=dictionary.atoms, penalty=dictionary.penalty)
    (solver := ActiveSetSolver(dictionary.atoms)).solve(states, dictionary.penalty, dictionary.tol)
    print(f"{solver.products / len(states):.2f} full products a state, over {len(states):,} held-out states")

    report = Path(options.work, f"{name}.html").resolve()
    for command, *more in (("report", "--out", report, "--overwrite"), ("evaluate", "--loss-tokens", 500)):
        cost = run_command(command, run.path, *more)
        print(f"`{command}` takes {cost.seconds:.0f} s and {size_text(cost.peak_bytes)}")
    print(f"the report, whose time includes the map, has {size_text(report.stat().st_size)}")
