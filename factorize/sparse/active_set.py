"""The CPU solver: threads take blocks of states, and run a compiled working-set loop after a matrix product.

The kernels work on atoms of unit length. An atom of another length pays the penalty over that length instead.
"""

import threading

import numpy as np

from factorize.sparse.active_set_kernel import Tables, WorkingSet, solve_block
from factorize.sparse.gram_free_kernel import Block, Scratch, listed_codes, take_round
from factorize.sparse.pivoting import finish_misses
from factorize.sparse.problem import SparseCodes, stack_rows
from factorize.sparse.products import prepare_products, rounded_gram
from factorize.sparse.simd import LANES, TILE, aligned_zeros, pad, padded
from factorize.sparse.threads import map_blocks

# The Gram matrix halves the time of a state. A small one is always made, and a larger one for enough states, up to the
# size at which it takes 1 GB in 16 bits and saves little. The choice is made for each call, whatever came before it.
_SMALL_GRAM_FACTORS, MOST_GRAM_FACTORS = 4096, 22_000
_STATES_A_FACTOR = 0.25
_MAX_ROUNDS = 100


def _block_rows(states: int, factors: int) -> int:
    """Large blocks read the atoms less often, and take fewer calls. A small job needs small ones for its threads."""
    return 258 if factors <= 512 else 192 if states >= 1500 else 96


class ActiveSetSolver:
    def __init__(self, atoms: np.ndarray, threads: int | None = None) -> None:
        self._atoms, self._threads = atoms, threads
        self._counting = threading.Lock()
        whole = pad(atoms, padded(len(atoms)))
        norms = np.sqrt(np.einsum("ij,ij->i", whole, whole))
        whole /= np.where(norms > 0, norms, 1)[:, None]
        shares = np.divide(1, norms, out=np.full_like(norms, np.inf), where=norms > 0)
        self._products = prepare_products(whole)
        self.products = 0  # the number of full products so far, of a state each
        self._tables = Tables(whole, shares, np.zeros((0, 0), np.int16), float(shares.min()), self._products.error)
        # A support has at most `width` atoms. An odd number of cache lines a row spreads rows over the cache's sets.
        self._capacity = min(len(whole), 3 * whole.shape[1] + 4 * TILE) + 2 * LANES

    def solve(self, states: np.ndarray, penalty: float, tol: float, residual: np.ndarray | None = None) -> SparseCodes:
        local, (factors, width) = threading.local(), self._atoms.shape
        uses_gram = factors <= min(max(_SMALL_GRAM_FACTORS, len(states) / _STATES_A_FACTOR), MOST_GRAM_FACTORS)
        if uses_gram and not len(self._tables.gram):
            self._tables = self._tables._replace(gram=rounded_gram(self._tables.atoms, self._products, self._threads))

        def solve_rows(rows: slice) -> tuple[np.ndarray, ...]:
            block = pad(states[rows], dtype=self._atoms.dtype)
            if uses_gram:
                if not hasattr(local, "work"):
                    local.work = self._working_set()
                found = solve_block(self._tables, local.work, block, self._correlations(block), penalty, tol)
            else:
                found = self._solve_without_gram(block, penalty, tol)
            if residual is not None:
                residual[rows] = block[:, :width]
            return found

        blocks = map_blocks(solve_rows, len(states), _block_rows(len(states), factors), self._threads) or [
            solve_rows(slice(0, 0))
        ]
        counts, indices, activations, violation = (np.concatenate(part) for part in zip(*blocks, strict=True))
        result = SparseCodes(stack_rows(counts, indices, activations, factors), violation)
        return finish_misses(result, states, self._atoms, penalty, tol, residual)

    def _correlations(self, rows: np.ndarray) -> np.ndarray:
        with self._counting:
            self.products += len(rows)
        return self._products(rows)

    def _solve_without_gram(self, states: np.ndarray, penalty: float, tol: float) -> tuple[np.ndarray, ...]:
        """As `solve_block` does, it overwrites the states with their residuals."""
        tables, real, lists = self._tables, states.dtype, (len(states), self._capacity)
        counts, violation = np.zeros(len(states), np.int32), np.full(len(states), np.nan)
        block = Block(states.copy(), states, counts, np.zeros(lists, np.uint32), np.zeros(lists, real), violation)
        room = len(tables.atoms) + 2 * LANES
        scratch = Scratch(aligned_zeros(states.shape[1:], real), np.zeros(room, np.uint32), np.zeros(room, real))
        for _ in range(_MAX_ROUNDS):
            if not len(rows := np.flatnonzero(np.isnan(violation))):
                break
            take_round(tables, block, scratch, rows, self._correlations(states[rows]), tables.error, penalty, tol)
        return counts, *listed_codes(tables, block, scratch), violation

    def _working_set(self) -> WorkingSet:
        (factors, width), real, capacity = self._tables.atoms.shape, self._tables.atoms.dtype, self._capacity
        return WorkingSet(
            start=aligned_zeros((factors,), real),
            outside=aligned_zeros((factors,), real),
            dense=aligned_zeros((factors,), real),
            doubted=np.zeros(factors + 2 * LANES, np.uint32),
            exact=np.zeros(factors + 2 * LANES, real),
            members=np.zeros(capacity, np.uint32),
            code=aligned_zeros((capacity,), real),
            gradient=aligned_zeros((capacity,), real),
            shares=aligned_zeros((capacity,), real),
            gram=aligned_zeros((capacity, capacity), np.int16),
            support=np.zeros(capacity + LANES, np.uint32),
            weights=aligned_zeros((capacity + LANES,), real),
            fractions=np.zeros(LANES, np.int16),
            residual=aligned_zeros((width,), real),
        )
