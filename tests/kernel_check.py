"""Runs every compiled kernel and checks its results. It needs no torch, which a run on Arm would have to fetch.

`test_processors.py` runs it as other x86 processors, and `release/test_aarch64.py` on an emulated Arm one.
It prints the vector features that the kernels were compiled for.
"""

import sys

import numpy as np
from numba import njit

from factorize.solvers import active_set
from factorize.solvers.choice import make_refit_solver
from factorize.solvers.kernels import simd
from factorize.solvers.kernels.slices import sparse_times_dense
from factorize.solvers.problem import violation


@njit
def _pair_products(total, left, right):
    simd.store(total, 0, simd.add_pair_products(simd.load(total, 0), simd.load(left, 0), simd.load(right, 0)))


@njit
def _fractions(total, fractions, vector):
    load = simd.load_double
    simd.store(total, 0, simd.add_fractions(load(total, 0), load(fractions, 0), load(vector, 0)))


def check_instructions(rng):
    for _ in range(50):
        left, right = rng.integers(-16_000, 16_001, (2, 2 * simd.LANES)).astype(np.int16)
        total = rng.integers(-1000, 1000, simd.LANES).astype(np.int32)
        expected = total + (left.astype(int) * right).reshape(-1, 2).sum(axis=1)
        _pair_products(total, left.view(np.int32), right.view(np.int32))
        assert (total == expected).all()

        fractions = rng.integers(0, 2**15, 2 * simd.LANES).astype(np.int16)
        expected = left + np.floor(fractions / 2**15 * right + 0.5)
        _fractions(left, fractions, right)
        assert (left == expected).all()


def check_solver(rng):
    atoms = rng.standard_normal((150, 40)).astype(np.float32)
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    states = rng.standard_normal((100, 40)).astype(np.float32)
    active_set.finish_misses = lambda found, *_: found  # the exact fallback would hide a wrong kernel
    for active_set.MOST_GRAM_FACTORS in (len(atoms), 0):
        codes = active_set.ActiveSetSolver(atoms).solve(states, 0.5, 1e-2).codes
        assert violation(states, atoms, codes, 0.5).max() <= 1e-2
    assert np.allclose(sparse_times_dense(codes, atoms), codes @ atoms, atol=1e-5)
    codes = make_refit_solver(atoms, None, "active-set", "cpu", cut=0.8).solve(states, 0.5, 1e-2).codes
    gradient = (states - codes @ atoms) @ atoms.T
    assert codes.nnz and codes.data.min() > 0.4 and np.abs(gradient[codes.nonzero()]).max() < 1e-2


if __name__ == "__main__":
    check_instructions(np.random.default_rng(0))
    if "--solver" in sys.argv:
        check_solver(np.random.default_rng(0))
    print(*filter(simd.cpu_has, ["avx2", "avx512bw", "neon"]))
