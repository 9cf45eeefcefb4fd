"""The CPU solver: threads take blocks of states, and run a compiled working-set loop after a matrix product.

The kernels work on atoms of unit length. An atom of another length pays the penalty over that length instead.
"""

import threading
from functools import cached_property, partial
from typing import Any

import numpy as np

from factorize.solvers.kernels.active_set import Tables, WorkingSet, solve_rows
from factorize.solvers.kernels.amx import has_amx
from factorize.solvers.kernels.gram_free import Scratch, take_round
from factorize.solvers.kernels.rows import PASSING, Block, listed_codes
from factorize.solvers.kernels.simd import LANES, TILE, aligned_empty, aligned_zeros, cpu_has, pad, padded
from factorize.solvers.kernels.slices import check_together, sliced
from factorize.solvers.pivoting import finish_misses
from factorize.solvers.problem import SparseCodes, stack_rows
from factorize.solvers.products import Products, prepare_first_products, prepare_products, rounded_gram
from factorize.threads import map_blocks, serial_blas

# The Gram matrix saves up to half the time. A small one is always made, and a larger one for enough states, up to the
# size at which it takes 1 GB in 16 bits and saves little. The choice is made for each call, whatever came before it.
_SMALL_GRAM_FACTORS, MOST_GRAM_FACTORS = 4096, 22_000
# With so many states a factor, one call's savings pay for making it. VNNI and AMX make the other way cheaper.
_STATES_A_FACTOR = 2 / 3 if cpu_has("avx512vnni") else 1 / 3
_MOST_SLICED_FACTORS = 4096  # with more, the codes of a block share too few atoms to gain by being checked together
_ROUGH_TOL = 0.04  # from this tolerance up, codes pass their check even after the roughest products
_FIRST_ROUNDS = 2  # without a Gram matrix. Few codes are final after them, so their products need prove nothing.
_MAX_ROUNDS = 100


def _is_worth_a_gram_matrix(states: int, factors: int) -> bool:
    return factors <= min(max(_SMALL_GRAM_FACTORS, states / _STATES_A_FACTOR), MOST_GRAM_FACTORS)


def _block_rows(states: int, factors: int) -> int:
    """Large blocks read the atoms less often, and take fewer calls. A small job needs small ones for its threads.

    The blocks are of one size and even in number, so that threads end together.
    """
    most = 256 if factors <= 512 or states >= 1500 else 96
    return padded(-(-states // padded(-(-states // most), 2)), LANES) if states > most else most


def _make_tables(atoms: np.ndarray, threads: int | None) -> Tables:
    """Return the tables of a dictionary, with no Gram matrix yet. Each step of learning waits for this."""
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


def _filled(room: Block, states: np.ndarray) -> Block:
    """Return a block of these states with empty codes, in the memory of `room`."""
    block = Block(*(array[: len(states)] for array in room))
    block.states[:, : states.shape[1]], block.counts[:], block.violation[:] = states, 0, np.nan
    return block


class ActiveSetSolver:
    def __init__(self, atoms: np.ndarray, threads: int | None = None) -> None:
        self._atoms, self._threads = atoms, threads
        self._counting = threading.Lock()
        self.products = 0  # the number of full products so far, of a state each
        self._tables, self._prepared = _make_tables(atoms, threads), dict[bool, Products]()
        # A support has at most `width` atoms. An odd number of cache lines a row spreads rows over the cache's sets.
        factors, width = self._tables.atoms.shape
        self._capacity = min(factors, 3 * width + 4 * TILE) + 2 * LANES

    def solve(self, states: np.ndarray, penalty: float, tol: float, residual: np.ndarray | None = None) -> SparseCodes:
        with serial_blas():  # once for all steps, since each change of BLAS's threads takes time
            result = self._solve_in_blocks(states, penalty, tol, residual)
        return finish_misses(result, states, self._atoms, penalty, tol, residual)

    def _solve_in_blocks(
        self, states: np.ndarray, penalty: float, tol: float, residual: np.ndarray | None
    ) -> SparseCodes:
        local, (factors, width) = threading.local(), self._atoms.shape
        uses_gram = _is_worth_a_gram_matrix(len(states), factors)
        if uses_gram and not len(self._tables.gram):
            gram = rounded_gram(self._tables.atoms, exact := self._products(may_be_rough=False), self._threads)
            self._tables = self._tables._replace(gram=gram, gram_error=exact.gram_error)
        # Without a Gram matrix, descent works on true gradients, and the products only choose the atoms.
        products = self._products(may_be_rough=not uses_gram or tol >= _ROUGH_TOL)
        first_products = products if uses_gram else self._first_products or products
        solve_block = self._solve_with_gram if uses_gram else partial(self._solve_without_gram, first_products)
        block_rows = _block_rows(len(states), factors)

        def solve_part(rows: slice) -> tuple[np.ndarray, ...]:
            if not hasattr(local, "block"):
                local.block = self._empty_block(min(block_rows, len(states)))
            block = _filled(local.block, states[rows])
            solve_block(block, local, products, penalty, tol)
            if residual is not None:
                residual[rows] = block.residuals[:, :width]
            indices, activations = listed_codes(block, self._tables.shares)
            return block.counts.copy(), indices, activations, block.violation.copy()

        parts = map_blocks(solve_part, len(states), block_rows, self._threads) or [solve_part(slice(0, 0))]
        counts, indices, activations, violation = (np.concatenate(part) for part in zip(*parts, strict=True))
        return SparseCodes(stack_rows(counts, indices, activations, factors), violation)

    def _products(self, may_be_rough: bool) -> Products:
        is_rough = may_be_rough and has_amx()
        if is_rough not in self._prepared:
            self._prepared[is_rough] = prepare_products(self._tables.atoms, is_rough, self._threads)
        return self._prepared[is_rough]

    @cached_property
    def _first_products(self) -> Products | None:
        return prepare_first_products(self._tables.atoms, self._threads)

    def _correlations(self, products: Products, rows: np.ndarray) -> np.ndarray:
        with self._counting:
            self.products += len(rows)
        return products(rows)

    def _empty_block(self, rows: int) -> Block:
        real, shape, lists = self._atoms.dtype, (rows, self._tables.atoms.shape[1]), (rows, self._capacity)
        states, residuals, counts = aligned_zeros(shape, real), aligned_empty(shape, real), np.empty(rows, np.int32)
        return Block(states, residuals, counts, np.empty(lists, np.uint32), np.empty(lists, real), np.empty(rows))

    def _solve_with_gram(self, block: Block, local: Any, products: Products, penalty: float, tol: float) -> None:
        if not hasattr(local, "work"):
            local.work = self._working_set()
        tables, rows = self._tables, np.arange(len(block.states))
        problem = self._correlations(products, block.states), products.error, penalty, tol
        doubted = solve_rows(tables, local.work, block, rows, *problem, len(tables.slices) > 0)
        check_together(tables, block, doubted, waiting := rows[np.isnan(block.violation)], penalty)
        solve_rows(tables, local.work, block, waiting[~(block.violation[waiting] <= PASSING * tol)], *problem, False)

    def _solve_without_gram(
        self, first_products: Products, block: Block, _: Any, products: Products, penalty: float, tol: float
    ) -> None:
        tables, real, room = self._tables, block.states.dtype, len(self._tables.atoms) + 2 * LANES
        scratch = Scratch(aligned_zeros(block.states.shape[1:], real), np.zeros(room, np.uint32), np.zeros(room, real))
        block.residuals[:] = block.states
        for number in range(_MAX_ROUNDS):
            if not len(rows := np.flatnonzero(np.isnan(block.violation))):
                break
            own = first_products if number < _FIRST_ROUNDS else products
            correlations = self._correlations(own, block.residuals[rows])
            take_round(tables, block, scratch, rows, correlations, own.error, penalty, tol)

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
            shares=aligned_zeros((capacity,), real),
            gram=aligned_empty((capacity, capacity), np.int16),
            support=np.zeros(capacity + LANES, np.uint32),
            weights=aligned_zeros((capacity + LANES,), real),
            fractions=np.zeros(LANES, np.int16),
            residual=aligned_zeros((width,), real),
        )
