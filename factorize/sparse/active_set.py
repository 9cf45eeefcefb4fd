"""The CPU solver: threads take blocks of states, one matrix product each, then the compiled working-set loop."""

import threading

import numpy as np

from factorize.sparse.active_set_kernel import TILE, Tables, WorkingSet, round_gram_block, solve_block
from factorize.sparse.lanes import LANES
from factorize.sparse.pivoting import finish_misses
from factorize.sparse.problem import SparseCodes, stack_rows
from factorize.sparse.threads import map_blocks

_BLOCK = 256
_LARGEST_ENTRY = 32_000  # of the rounded Gram matrix: int16, with room for the product's own rounding


def gram_bytes(factors: int) -> int:
    return 2 * factors * _padded(factors)


def _padded(length: int) -> int:
    return -(-length // TILE) * TILE


def _aligned_zeros(shape: tuple[int, ...], dtype: np.typing.DTypeLike) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


def _pad_rows(matrix: np.ndarray, dtype: np.typing.DTypeLike) -> np.ndarray:
    padded = _aligned_zeros((len(matrix), _padded(matrix.shape[1])), dtype)
    padded[:, : matrix.shape[1]] = matrix
    return padded


class ActiveSetSolver:
    def __init__(self, atoms: np.ndarray, threads: int | None = None) -> None:
        self._threads = threads
        factors, self._width = atoms.shape
        padded = _pad_rows(atoms, atoms.dtype)
        squared_norms = np.einsum("ij,ij->i", atoms, atoms)
        unit = float(squared_norms.max() or 1) / _LARGEST_ENTRY
        gram = _aligned_zeros((factors, _padded(factors)), np.int16)

        def fill(rows: slice) -> None:
            round_gram_block(gram, padded[rows] @ padded[rows.start :].T, rows.start, unit)

        map_blocks(fill, factors, _BLOCK // 2, threads)
        self.tables = Tables(padded, squared_norms, gram, unit)

    def solve(self, states: np.ndarray, penalty: float, tol: float, residual: np.ndarray | None = None) -> SparseCodes:
        atoms = self.tables.atoms
        local = threading.local()

        def solve_rows(rows: slice) -> tuple[np.ndarray, ...]:
            if not hasattr(local, "work"):
                local.work = self._working_set()
            block = _pad_rows(states[rows], atoms.dtype)
            found = solve_block(self.tables, local.work, block, block @ atoms.T, penalty, tol)
            if residual is not None:
                residual[rows] = block[:, : self._width]
            return found

        blocks = map_blocks(solve_rows, len(states), _BLOCK, self._threads) or [solve_rows(slice(0, 0))]
        counts, factors, activations, violation = (np.concatenate(part) for part in zip(*blocks, strict=True))
        result = SparseCodes(stack_rows(counts, factors, activations, len(atoms)), violation)
        return finish_misses(result, states, atoms[:, : self._width], penalty, tol, residual)

    def _working_set(self) -> WorkingSet:
        real = self.tables.atoms.dtype
        factors, width = self.tables.gram.shape[1], self.tables.atoms.shape[1]
        # A support has at most `width` atoms. An odd number of vectors a row spreads rows over the cache's sets.
        capacity = min(factors, 3 * width + 4 * TILE) + LANES
        return WorkingSet(
            start=_aligned_zeros((factors,), real),
            outside=_aligned_zeros((factors,), real),
            dense=_aligned_zeros((factors,), real),
            members=np.zeros(capacity, np.uint32),
            code=_aligned_zeros((capacity,), real),
            gradient=_aligned_zeros((capacity,), real),
            inverse=_aligned_zeros((capacity,), real),
            gram=_aligned_zeros((capacity, capacity), real),
            gathered=np.zeros(capacity, np.int32),
            support=np.zeros(capacity + LANES, np.uint32),
            weights=_aligned_zeros((capacity + LANES,), real),
            residual=_aligned_zeros((width,), real),
        )
