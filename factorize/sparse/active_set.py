"""The CPU solver: threads take blocks of states, one matrix product each, then the compiled working-set loop."""

import threading

import numpy as np

from factorize.sparse.active_set_kernel import Tables, WorkingSet, solve_block
from factorize.sparse.pivoting import finish_misses
from factorize.sparse.problem import SparseCodes, stack_rows
from factorize.sparse.products import prepare_products, rounded_gram
from factorize.sparse.simd import LANES, TILE, aligned_zeros, padded
from factorize.sparse.threads import map_blocks


def _block_rows(states: int) -> int:
    """Large blocks read the atoms less often; a small job needs small ones to keep the threads busy."""
    return 192 if states >= 1500 else 96


def _pad(matrix: np.ndarray, rows: int, dtype: np.typing.DTypeLike) -> np.ndarray:
    out = aligned_zeros((rows, padded(matrix.shape[1])), dtype)
    out[: len(matrix), : matrix.shape[1]] = matrix
    return out


class ActiveSetSolver:
    def __init__(self, atoms: np.ndarray, threads: int | None = None) -> None:
        self._atoms, self._threads = atoms, threads
        whole = _pad(atoms, padded(len(atoms)), atoms.dtype)
        norms = np.sqrt(np.einsum("ij,ij->i", whole, whole))
        whole /= np.where(norms > 0, norms, 1)[:, None]
        shares = np.divide(1, norms, out=np.full_like(norms, np.inf), where=norms > 0)
        self._products = prepare_products(whole)
        gram = rounded_gram(whole, self._products, threads)
        self._tables = Tables(whole, shares, gram, float(shares.min()), self._products.error)

    def solve(self, states: np.ndarray, penalty: float, tol: float, residual: np.ndarray | None = None) -> SparseCodes:
        local, (factors, width) = threading.local(), self._atoms.shape

        def solve_rows(rows: slice) -> tuple[np.ndarray, ...]:
            if not hasattr(local, "work"):
                local.work = self._working_set()
            block = _pad(states[rows], rows.stop - rows.start, self._atoms.dtype)
            found = solve_block(self._tables, local.work, block, self._products(block), penalty, tol)
            if residual is not None:
                residual[rows] = block[:, :width]
            return found

        blocks = map_blocks(solve_rows, len(states), _block_rows(len(states)), self._threads) or [
            solve_rows(slice(0, 0))
        ]
        counts, indices, activations, violation = (np.concatenate(part) for part in zip(*blocks, strict=True))
        result = SparseCodes(stack_rows(counts, indices, activations, factors), violation)
        return finish_misses(result, states, self._atoms, penalty, tol, residual)

    def _working_set(self) -> WorkingSet:
        real = self._tables.atoms.dtype
        factors, width = self._tables.atoms.shape
        # A support has at most `width` atoms. An odd number of cache lines a row spreads rows over the cache's sets.
        capacity = min(factors, 3 * width + 4 * TILE) + 2 * LANES
        return WorkingSet(
            start=aligned_zeros((factors,), real),
            outside=aligned_zeros((factors,), real),
            dense=aligned_zeros((factors,), real),
            doubted=np.zeros(factors + LANES, np.uint32),
            exact=np.zeros(factors + LANES, real),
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
