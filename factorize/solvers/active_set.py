"""The CPU solver. Each thread takes a block of states, multiplies it with the atoms, and runs a compiled loop.

The kernels work on atoms of unit length. An atom of another length gets the penalty divided by that length.
"""

import threading
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from factorize.solvers.kernels.active_set import Tables, WorkingSet, solve_rows
from factorize.solvers.kernels.gram_free import Scratch, take_only_round, take_round
from factorize.solvers.kernels.products import Products, prepare_products, rounded_gram
from factorize.solvers.kernels.rows import PASSING, Block, listed_codes
from factorize.solvers.kernels.simd import LANES, TILE, aligned_empty, aligned_zeros, cpu_has, pad, padded
from factorize.solvers.kernels.slices import check_together, sliced
from factorize.solvers.pivoting import finish_misses
from factorize.solvers.problem import SparseCodes, stack_rows
from factorize.threads import map_blocks, serial_blas

# A Gram matrix saves up to half the time. A small one is always made, and a larger one if there are enough states.
# At the upper limit it takes 1 GB and saves little. Each call chooses anew, so earlier calls do not change its result.
_SMALL_GRAM_FACTORS, MOST_GRAM_FACTORS = 4096, 22_000
# With this many states per factor, one call saves as much time as making the matrix takes. VNNI needs it less.
_STATES_PER_FACTOR = 2 / 3 if cpu_has("avx512vnni") else 1 / 3
_MOST_SLICED_FACTORS = 4096  # with more, the codes of a block share too few atoms to gain by being checked together
_MAX_ROUNDS = 100


def _is_worth_a_gram_matrix(states: int, factors: int) -> bool:
    return factors <= min(max(_SMALL_GRAM_FACTORS, states / _STATES_PER_FACTOR), MOST_GRAM_FACTORS)


def _block_rows(states: int, factors: int) -> int:
    """Return the number of states in a block.

    Large blocks read the atoms less often, but a small job needs small blocks to keep its threads busy. The blocks have
    equal sizes and an even count, so that threads finish together.
    """
    most = 256 if factors <= 512 or states >= 1500 else 96
    return padded(-(-states // padded(-(-states // most), 2)), LANES) if states > most else most


def _make_tables(atoms: np.ndarray, threads: int | None) -> Tables:
    """Return the tables of a dictionary, without its Gram matrix. It is threaded, as each learning step calls it."""
    factors, width, real = padded(len(atoms)), padded(atoms.shape[1]), atoms.dtype
    units, shares = aligned_empty((factors, width), real), np.full(factors, np.inf, real)
    slices = aligned_empty((width // TILE if factors <= _MOST_SLICED_FACTORS else 0, factors, TILE), real)

    def fill(rows: slice) -> None:
        own = pad(atoms[rows], rows.stop - rows.start)
        norms = np.sqrt(np.einsum("ij,ij->i", own, own))
        np.divide(1, norms, out=shares[rows], where=norms > 0)
        np.divide(own, np.where(norms > 0, norms, 1)[:, None], out=units[rows])
        slices[:, rows] = sliced(units[rows])[: len(slices)]

    map_blocks(fill, factors, 4 * TILE, threads)
    return Tables(units, slices, shares, np.zeros((0, 0), np.int16), float(shares.min()), 0.0)


class ActiveSetSolver:
    def __init__(self, atoms: np.ndarray, threads: int | None = None) -> None:
        self._atoms, self._threads = atoms, threads
        self._counting = threading.Lock()
        self.products = 0  # how many vectors have been multiplied with all atoms so far
        self._tables = _make_tables(atoms, threads)
        # A support has at most `width` atoms. An odd number of cache lines per row spreads rows over the cache sets.
        factors, width = self._tables.atoms.shape
        self._capacity = min(factors, 3 * width + 4 * TILE) + 2 * LANES

    @cached_property
    def _products(self) -> Products:
        return prepare_products(self._tables.atoms, self._threads)

    def solve(self, states: np.ndarray, penalty: float, tol: float, residual: np.ndarray | None = None) -> SparseCodes:
        with serial_blas():  # once for all steps, because each change of BLAS's thread count takes time
            products = self._products  # made here, so that the threads share it
            if (uses_gram := _is_worth_a_gram_matrix(len(states), len(self._atoms))) and not len(self._tables.gram):
                gram = rounded_gram(self._tables.atoms, products, self._threads)
                self._tables = self._tables._replace(gram=gram, gram_error=products.gram_error)
            solve = partial(self._solve_with_gram, threading.local()) if uses_gram else self._solve_without_gram
            result = self._by_blocks(states, lambda block: solve(block, penalty, tol), residual)
        return finish_misses(result, states, self._atoms, penalty, tol, residual)

    def _by_blocks(
        self, states: np.ndarray, solve: Callable[[Block], None], residual: np.ndarray | None
    ) -> SparseCodes:
        local, (factors, width) = threading.local(), self._atoms.shape
        block_rows = _block_rows(len(states), factors)

        def solve_block(rows: slice) -> tuple[np.ndarray, ...]:
            if not hasattr(local, "buffers"):
                local.buffers = self._empty_block(min(block_rows, len(states)))
            block = Block(*(array[: rows.stop - rows.start] for array in local.buffers))
            block.states[:, :width], block.counts[:], block.violation[:] = states[rows], 0, np.nan
            solve(block)
            if residual is not None:
                residual[rows] = block.residuals[:, :width]
            indices, activations = listed_codes(block, self._tables.shares)
            return block.counts.copy(), indices, activations, block.violation.copy()

        parts = map_blocks(solve_block, len(states), block_rows, self._threads) or [solve_block(slice(0, 0))]
        counts, indices, activations, violation = (np.concatenate(part) for part in zip(*parts, strict=True))
        return SparseCodes(stack_rows(counts, indices, activations, factors), violation)

    def _correlations(self, rows: np.ndarray) -> np.ndarray:
        with self._counting:
            self.products += len(rows)
        return self._products(rows)

    def _empty_block(self, rows: int) -> Block:
        real, shape, lists = self._atoms.dtype, (rows, self._tables.atoms.shape[1]), (rows, self._capacity)
        states, residuals, counts = aligned_zeros(shape, real), aligned_empty(shape, real), np.empty(rows, np.int32)
        return Block(states, residuals, counts, np.empty(lists, np.uint32), np.empty(lists, real), np.empty(rows))

    def _solve_with_gram(self, local: threading.local, block: Block, penalty: float, tol: float) -> None:
        work = local.work = getattr(local, "work", None) or self._working_set()
        tables, rows = self._tables, np.arange(len(block.states))
        problem = self._correlations(block.states), self._products.error, penalty, tol
        doubted = solve_rows(tables, work, block, rows, *problem, len(tables.slices) > 0)
        check_together(tables, block, doubted, deferred := rows[np.isnan(block.violation)], penalty)
        solve_rows(tables, work, block, deferred[~(block.violation[deferred] <= PASSING * tol)], *problem, False)

    def _solve_without_gram(self, block: Block, penalty: float, tol: float) -> None:
        tables, real, size = self._tables, block.states.dtype, len(self._tables.atoms) + 2 * LANES
        scratch = Scratch(aligned_zeros(block.states.shape[1:], real), np.zeros(size, np.uint32), np.zeros(size, real))
        block.residuals[:] = block.states
        for _ in range(_MAX_ROUNDS):
            if not len(rows := np.flatnonzero(np.isnan(block.violation))):
                break
            correlations = self._correlations(block.residuals[rows])
            take_round(tables, block, scratch, rows, correlations, self._products.error, penalty, tol)

    def _working_set(self) -> WorkingSet:
        (factors, width), real, capacity = self._tables.atoms.shape, self._tables.atoms.dtype, self._capacity
        return WorkingSet(
            start=aligned_zeros((factors,), real),
            outside=aligned_zeros((factors,), real),
            doubted=np.zeros(factors + 2 * LANES, np.uint32),
            exact=np.zeros(factors + 2 * LANES, real),
            members=np.zeros(capacity, np.uint32),
            code=aligned_zeros((capacity,), real),
            gradient=aligned_zeros((capacity,), real),
            before=aligned_zeros((2, capacity), real),
            shares=aligned_zeros((capacity,), real),
            gram=aligned_empty((capacity, capacity), np.int16),
            support=np.zeros(capacity + LANES, np.uint32),
            weights=aligned_zeros((capacity + LANES,), real),
            fractions=np.zeros(LANES, np.int16),
            residual=aligned_zeros((width,), real),
        )


class RoughSolver(ActiveSetSolver):
    """Takes one round without a Gram matrix, whatever the tolerance. Its violations are NaN, so only learning uses it.

    That round finds nearly the whole code of a residual, on atoms that are nearly orthogonal, in half of the time.
    """

    def solve(self, states: np.ndarray, penalty: float, tol: float, residual: np.ndarray | None = None) -> SparseCodes:
        products = self._products

        def solve(block: Block) -> None:
            block.residuals[:] = block.states
            take_only_round(self._tables, block, products(block.states), penalty)

        return self._by_blocks(states, solve, residual)
