"""Intel's Advanced Matrix Extensions (AMX) for numba kernels.

A CPU with AMX has eight *tile registers* of 16 rows of 64 bytes. One instruction multiplies two tiles of bfloat16 and
adds the result to a tile of float32, up to sixteen times as fast as AVX-512 works in float32. Here a tile in memory is
16 by 16 int32, each of which holds a pair of bfloat16. As in `simd`, offsets count elements and are not checked.
"""

import ctypes
import sys
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from factorize.solvers.kernels.simd import LANES, Vector, address_of, call_llvm, cpu_has

# What `configure_tiles` takes: the palette 1, then the bytes in a row of each tile, and then each tile's rows.
FULL_TILES = np.array([1] + [0] * 15 + [64, 0] * 8 + [0] * 16 + [16] * 8 + [0] * 8, np.uint8)

_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18  # Linux's numbers on x86-64
_BYTE, _NOTHING = ir.IntType(8), ir.VoidType()


@cache
def has_amx() -> bool:
    """Say whether kernels may use AMX. Linux allows it only to a process that has asked, which this function does."""
    if sys.platform != "linux" or not cpu_has("amx-bf16"):
        return False
    return ctypes.CDLL(None).syscall(*map(ctypes.c_long, (_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA))) == 0


@intrinsic
def configure_tiles(_: Any, shapes: Any) -> Any:
    """Give this thread's tile registers their shapes. A kernel does so first, and ends with `release_tiles`."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        data = context.make_array(shapes)(context, builder, arguments[0]).data
        call_llvm(builder, "llvm.x86.ldtilecfg", _NOTHING, [data])

    return types.void(shapes), generate


@intrinsic
def release_tiles(_: Any) -> Any:
    """Mark the tile registers as unused, so that the system need not save them when it switches threads."""

    def generate(_: Any, builder: Any, __: Any, ___: Any) -> None:
        call_llvm(builder, "llvm.x86.tilerelease", _NOTHING, [])

    return types.void(), generate


def _moving_tiles(instruction: str) -> Any:
    """Return `move(register, array, offset, stride)`, where the array's numbers have four bytes."""

    @intrinsic(prefer_literal=True)
    def move(_: Any, register: Any, array: Any, offset: Any, stride: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
            first = address_of(context, builder, array, arguments[1], arguments[2], 1)
            start = builder.bitcast(first, _BYTE.as_pointer())
            stride_bytes = builder.mul(arguments[3], arguments[3].type(4))
            call_llvm(builder, instruction, _NOTHING, [_BYTE(register.literal_value), start, stride_bytes])

        return types.void(register, array, types.intp, types.intp), generate

    return move


load_tile, store_tile = _moving_tiles("llvm.x86.tileloadd64"), _moving_tiles("llvm.x86.tilestored64")


@intrinsic(prefer_literal=True)
def add_tile_product(_: Any, total: Any, left: Any, right: Any) -> Any:
    """Add the product of two registers to a third. A row of `left`, and a column of `right`, holds 16 pairs."""

    def generate(_: Any, builder: Any, __: Any, ___: Any) -> None:
        registers = [_BYTE(register.literal_value) for register in (total, left, right)]
        call_llvm(builder, "llvm.x86.tdpbf16ps", _NOTHING, registers)

    return types.void(total, left, right), generate


@intrinsic
def split_pairs(_: Any, first: Any, second: Any) -> Any:
    """Pair two vectors of float32, lane by lane. Return the pairs' nearest bfloat16, and those of what is then left."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = ir.VectorType(ir.IntType(32), LANES)

        def rounded(vector: Any) -> Any:
            # Veltkamp's splitting keeps the upper 8 of 24 bits. A NaN stays one, which adding to its bits could undo.
            scaled = builder.fmul(vector, ir.Constant(vector.type, [2.0**16 + 1] * LANES))
            return builder.fsub(scaled, builder.fsub(scaled, vector))

        def paired(low: Any, high: Any) -> Any:
            upper = builder.and_(builder.bitcast(high, words), ir.Constant(words, [-(2**16)] * LANES))
            return builder.or_(builder.lshr(builder.bitcast(low, words), ir.Constant(words, [16] * LANES)), upper)

        leading = [rounded(vector) for vector in arguments]
        rest = [rounded(builder.fsub(vector, part)) for vector, part in zip(arguments, leading, strict=True)]
        return context.make_tuple(builder, signature.return_type, [paired(*leading), paired(*rest)])

    return types.UniTuple(Vector(types.int32, LANES), 2)(first, second), generate
