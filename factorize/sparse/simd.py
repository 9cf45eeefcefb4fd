"""Vectors of 16 numbers for numba kernels.

The solver's loops are a few vectors long, and the set-up and remainder code that the compiler wraps round an
ordinary loop costs more than their arithmetic. These are LLVM's portable vector operations, so they compile
for any CPU. Offsets count elements from the start of a C-contiguous array, and are not checked.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, register_model

LANES = 16
TILE = 4 * LANES  # rows are padded with zeros to a multiple of this


def padded(length: int, multiple: int = TILE) -> int:
    return -(-length // multiple) * multiple


def aligned_zeros(shape: tuple[int, ...], dtype: np.typing.DTypeLike) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


class Vector(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(name=f"Vector({element})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.element).get_value_type(), LANES))


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    vector = context.get_value_type(Vector(array_type.dtype))
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def _repeat(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), None)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))


def _call(builder: Any, name: str, returns: Any, arguments: list[Any], **options: Any) -> Any:
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, **options)


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments), align=1)

    return Vector(array.dtype)(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, array, *arguments[:2]), align=1)

    return types.void(array, types.intp, Vector(array.dtype)), generate


@intrinsic
def repeat(_: Any, scalar: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return _repeat(builder, arguments[0])

    return Vector(scalar)(scalar), generate


@intrinsic
def add_scaled(_: Any, total: Any, weight: Any, vector: Any) -> Any:
    """`total + weight * vector`, where `vector` may hold integers and `weight` may be a scalar."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        base, factor, values = arguments
        if not isinstance(weight, Vector):
            factor = _repeat(builder, context.cast(builder, factor, weight, total.element))
        if isinstance(vector.element, types.Integer):
            values = builder.sitofp(values, base.type)
        name = f"llvm.fmuladd.v{LANES}f{total.element.bitwidth}"
        return _call(builder, name, base.type, [factor, values, base])

    return total(total, weight, vector), generate


@intrinsic
def add_up(_: Any, vector: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        element = arguments[0].type.element
        name = f"llvm.vector.reduce.fadd.v{LANES}f{vector.element.bitwidth}"
        return _call(builder, name, element, [element(0.0), arguments[0]], fastmath=("reassoc",))

    return vector.element(vector), generate


@intrinsic
def above(_: Any, vector: Any, bound: Any) -> Any:
    """An integer whose bit `i` says whether lane `i` exceeds `bound`."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        limit = _repeat(builder, context.cast(builder, arguments[1], bound, vector.element))
        bits = builder.bitcast(builder.fcmp_ordered(">", arguments[0], limit), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(vector, bound), generate


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), generate


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.int64(types.int64), generate


def cpu_has(feature: str) -> bool:
    """Whether the CPU that numba compiles for has this LLVM feature."""
    return f"+{feature}" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def _pick(builder: Any, left: Any, right: Any, lanes: range) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes)))


def _multiply_pairs(builder: Any, name: str, pairs: list[Any]) -> Any:
    narrow = ir.VectorType(ir.IntType(16), 2 * pairs[0].type.count)
    return _call(builder, name, pairs[0].type, [builder.bitcast(vector, narrow) for vector in pairs])


@intrinsic
def add_pair_products(_: Any, total: Any, left: Any, right: Any) -> Any:
    """Each int32 lane of `left` and `right` holds two int16: `total + low * low + high * high`, lane by lane.

    x86 has an instruction for this, which LLVM does not reliably find in the portable form, so it is named.
    """

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        base, *pairs = arguments
        if cpu_has("avx512bw"):
            return builder.add(base, _multiply_pairs(builder, "llvm.x86.avx512.pmaddw.d.512", pairs))
        if cpu_has("avx2"):
            halves = ([_pick(builder, p, p, range(at, at + LANES // 2)) for p in pairs] for at in (0, LANES // 2))
            first, second = (_multiply_pairs(builder, "llvm.x86.avx2.pmadd.wd", half) for half in halves)
            return builder.add(base, _pick(builder, first, second, range(LANES)))
        narrow, wide = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
        products = builder.mul(*(builder.sext(builder.bitcast(vector, narrow), wide) for vector in pairs))
        low, high = (_pick(builder, products, products, range(first, 2 * LANES, 2)) for first in (0, 1))
        return builder.add(base, builder.add(low, high))

    return total(total, left, right), generate


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to fetch a cache line into the second-level cache."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        options = [ir.IntType(32)(value) for value in (0, 2, 1)]  # for reading; locality; data
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [_address(context, builder, array, *arguments), *options])

    return types.void(array, types.intp), generate
