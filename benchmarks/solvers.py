"""Coding a fixture: an .npz with `states`, `atoms` and `penalty`. Every time includes preparing the dictionary."""

import time
import warnings
from argparse import Namespace
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from scipy.sparse import csr_matrix
from sklearn.decomposition import sparse_encode as sklearn_encode
from sklearn.exceptions import ConvergenceWarning

from benchmarks.timing import alternate, settle, spread, timed
from factorize import sparse_encode
from factorize.solvers.fista import FistaSolver
from factorize.solvers.problem import violation
from factorize.solvers.spams_solver import require_spams

TextCoder = Callable[[np.ndarray], object]


def fixed_fista(states: torch.Tensor, atoms: torch.Tensor, penalty: float) -> torch.Tensor:
    """As in Yun et al.: 500 steps of `1 / L`, with no restart and no test."""
    step = 1 / float(torch.linalg.eigvalsh(atoms.T @ atoms)[-1])
    code = ahead = states.new_zeros(len(states), len(atoms))
    pace = 1.0
    for _ in range(500):
        new = torch.addmm(ahead, torch.addmm(states, ahead, atoms, alpha=-1), atoms.T, alpha=step)
        new = new.sub_(step * penalty).relu_()
        following = (1 + (1 + 4 * pace**2) ** 0.5) / 2
        ahead, code, pace = torch.lerp(new, code, (1 - pace) / following), new, following
    return code


def _compare(
    title: str, coders: dict[str, tuple[TextCoder, int]], fixture: tuple, rounds: int
) -> dict[str, np.ndarray]:
    """Each coder takes an even sample of as many states as it can code in some seconds. The first is ours."""
    states, atoms, penalty = fixture
    worst = dict.fromkeys(coders, 0.0)

    def rate(name: str) -> float:
        code, rows = coders[name]
        sample = np.ascontiguousarray(states[np.linspace(0, len(states) - 1, rows).astype(int)])
        settle()
        started = time.perf_counter()
        codes = code(sample)
        seconds = time.perf_counter() - started
        codes = csr_matrix(codes.cpu().numpy() if isinstance(codes, torch.Tensor) else codes)
        worst[name] = max(worst[name], violation(sample, atoms, codes, penalty).max())
        return rows / seconds

    ours = next(iter(coders))
    rate(ours)  # compiles
    rates = alternate({name: partial(rate, name) for name in coders}, rounds)
    print(f"\n{title}\n{'':16}{'states':>8}  {'states a second':32}{'ours is faster by':28}worst violation")
    for name, (_, rows) in coders.items():
        ratio = "" if name == ours else spread(rates[ours] / rates[name])
        print(f"{name:16}{rows:8,}  {spread(rates[name]):32}{ratio:28}{worst[name]:.1e}")
    if worst[ours] > 1e-2:
        raise SystemExit("Our codes missed the tolerance, so these times do not count.")
    return rates


def load_fixture(options: Namespace) -> tuple[np.ndarray, np.ndarray, float]:
    with np.load(options.input) as file:
        return file["states"].astype(np.float32), file["atoms"].astype(np.float32), float(file["penalty"])


def cpu(options: Namespace) -> None:
    fixture = states, atoms, penalty = load_fixture(options)
    lasso = partial(require_spams(), D=atoms.T, lambda1=penalty, pos=True, mode=2, numThreads=options.threads)
    descent = partial(sklearn_encode, dictionary=atoms, algorithm="lasso_cd", alpha=penalty, positive=True)
    warnings.simplefilter("ignore", ConvergenceWarning)  # the table gives its violation
    coders = {
        "active-set": (lambda rows: sparse_encode(rows, atoms, penalty, "active-set").codes, len(states)),
        "spams.lasso": (lambda rows: lasso(rows.T).T, len(states)),
        "scikit-learn": (partial(descent, n_jobs=options.threads), min(64, len(states))),
    }
    rates = _compare("The CPU solver", coders, fixture, options.rounds)
    ceiling = np.array([len(states) / timed(lambda: states @ atoms.T) for _ in range(options.rounds)])
    print(f"{'states @ atoms.T':16}{len(states):8,}  {spread(ceiling):32}{spread(rates['active-set'] / ceiling)}")


def fista(options: Namespace) -> None:
    fixture = states, atoms, penalty = load_fixture(options)
    on_device = partial(torch.tensor, device=options.device)
    dictionary = on_device(atoms)

    def finished(codes: torch.Tensor) -> torch.Tensor:
        codes[0, 0].item()  # waits for the device
        return codes

    def ours(rows: np.ndarray) -> torch.Tensor:
        return FistaSolver(dictionary).code(on_device(rows), penalty, 1e-2).dense(len(atoms))

    rows = 256 if options.device == "cpu" else 32_768
    coders = {
        "fista": (lambda rows: finished(ours(rows)), rows),
        "500 fixed steps": (lambda rows: finished(fixed_fista(on_device(rows), dictionary, penalty)), rows),
    }
    _compare(f"FISTA on {options.device}", coders, fixture, options.rounds)
    (solver := FistaSolver(dictionary)).solve(states, penalty, 1e-2)
    print(f"full products a state, over all {len(states):,} states: {solver.products / len(states):.2f}")
