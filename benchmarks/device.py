"""The torch solver on a device, as a table for the docs. `--device simulated` needs no GPU, and counts the waits."""

from argparse import Namespace
from collections.abc import Callable

import numpy as np
import torch

from benchmarks import simulated_device
from benchmarks.solvers import load_fixture
from benchmarks.timing import spread, timed
from factorize.learning.dense_engine import DenseEngine
from factorize.learning.learner import Learner, LearnerState
from factorize.solvers.problem import violation

_GPU_STATES = 1 << 17


def device(options: Namespace) -> None:
    if is_simulated := options.device == simulated_device.NAME:
        simulated_device.install()
    states, atoms, penalty = load_fixture(options)
    engine, count = (
        DenseEngine("fista", options.device),
        _GPU_STATES if options.device.startswith("cuda") else len(states),
    )
    on_host = states[np.arange(count) % len(states)]
    there, solver = engine.to_device(on_host), engine.solver(engine.to_device(atoms))
    worst = violation(states, atoms, solver.solve(states, penalty, 1e-2).codes, penalty).max()
    print(f"\n{solver.products / len(states):.2f} full products a state; worst violation {worst:.4f}\n")
    if worst > 1e-2:
        raise SystemExit("The codes missed the tolerance, so their times would not count.")
    refitting, zeros = engine.refit_solver(solver.atoms), np.zeros(len(atoms), np.float32)
    learner = Learner(LearnerState(atoms, zeros, zeros, penalty), None, engine)
    jobs: dict[str, Callable[[], object]] = {
        "lasso codes, on the device": lambda: solver.code(there, penalty, 1e-2),
        "lasso codes, from the host and back": lambda: solver.solve(on_host, penalty, 1e-2),
        "refitted codes, from the host and back": lambda: refitting.solve(on_host, penalty, 1e-2),
        "a step of learning": lambda: learner.learn(there, 1000),
        "the one product `states @ atoms.T`": lambda: there @ solver.atoms.T,
    }
    print(f"| {count:,} states | {'waits | uploads | downloads' if is_simulated else 'states a second'} |")
    print("| --- " * (4 if is_simulated else 2) + "|")
    for name, job in jobs.items():
        simulated_device.counts.clear()
        job()
        if is_simulated:
            cells = " | ".join(str(simulated_device.counts[what]) for what in ("waits", "uploads", "downloads"))
        else:
            torch.ones(1, device=options.device).item()  # waits for the device
            seconds = [timed(lambda job=job: (job(), there[0, 0].item())) for _ in range(options.rounds)]
            cells = spread(count / np.array(seconds))
        print(f"| {name} | {cells} |")
