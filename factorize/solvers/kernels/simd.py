"""SIMD vector types and operations for numba kernels.

The solver's loops are only a few vectors long. The set-up and remainder code that the compiler adds to an ordinary
loop would cost more than their arithmetic. These are LLVM's portable vector operations, so they compile for any CPU.
An offset counts elements from the start of a C-contiguous array, and is not checked against its bounds.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import njit, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, register_model

binding.initialize_native_asmparser()  # for the inline assembly in `_call_vnni`

LANES = 16
TILE = 4 * LANES  # rows are padded with zeros to a multiple of this

# This decorates the parts of a kernel that allocate nothing. It skips numba's reference counting at every call.
helper = njit(nogil=True, cache=True, error_model="numpy", _nrt=False, forceinline=True)


def padded(length: int, multiple: int = TILE) -> int:
    """Round `length` up to a multiple of `multiple`."""
    return -(-length // multiple) * multiple


def _aligned(allocate: Callable[..., np.ndarray], shape: tuple[int, ...], dtype: np.typing.DTypeLike) -> np.ndarray:
    """Return an array that starts on a cache line, so that no vector load crosses from one line into the next."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = allocate(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


aligned_zeros, aligned_empty = partial(_aligned, np.zeros), partial(_aligned, np.empty)


def pad(matrix: np.ndarray, rows: int | None = None, dtype: Any = None) -> np.ndarray:
    """Return an aligned copy of a matrix, padded with zeros to a multiple of `TILE` columns and to `rows` rows."""
    out = aligned_empty((rows or len(matrix), padded(matrix.shape[1])), dtype or matrix.dtype)
    out[: len(matrix), : matrix.shape[1]], out[len(matrix) :], out[:, matrix.shape[1] :] = matrix, 0, 0
    return out


class Vector(types.Type):
    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(name=f"Vector({element}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _address_of(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, lanes: int) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    vector = context.get_value_type(Vector(array_type.dtype, lanes))
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def _repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, lanes), None)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(ir.IntType(32), lanes), None))


def _call_llvm(builder: Any, name: str, returns: Any, arguments: list[Any], **options: Any) -> Any:
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, **options)


def vectors_of(lanes: int) -> tuple[Any, Any]:
    """Return `load(array, offset)` and `repeat(scalar)` for vectors of this many numbers."""

    @intrinsic
    def load(_: Any, array: Any, offset: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            return builder.load(_address_of(context, builder, array, arguments[0], arguments[1], lanes), align=1)

        return Vector(array.dtype, lanes)(array, types.intp), generate

    @intrinsic
    def repeat(_: Any, scalar: Any) -> Any:
        def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
            return _repeat(builder, arguments[0], lanes)

        return Vector(scalar, lanes)(scalar), generate

    return load, repeat


load, repeat = vectors_of(LANES)
load_double, repeat_double = vectors_of(2 * LANES)


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        address = _address_of(context, builder, array, arguments[0], arguments[1], vector.lanes)
        builder.store(arguments[2], address, align=1)

    return types.void(array, types.intp, Vector(array.dtype, vector.lanes)), generate


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to fetch a cache line into the L2 cache. An offset past the end of the array does no harm."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        line = builder.bitcast(
            _address_of(context, builder, array, arguments[0], arguments[1], 1), ir.IntType(8).as_pointer()
        )
        to_read, second_level, data = map(ir.IntType(32), (0, 2, 1))
        _call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), [line, to_read, second_level, data])

    return types.void(array, types.intp), generate


@intrinsic
def add_scaled(_: Any, total: Any, weight: Any, vector: Any) -> Any:
    """Return `total + weight * vector`, where `vector` may hold integers and `weight` may be a scalar."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        base, factor, values = arguments
        if not isinstance(weight, Vector):
            factor = _repeat(builder, context.cast(builder, factor, weight, total.element), total.lanes)
        if isinstance(vector.element, types.Integer):
            values = builder.sitofp(values, base.type)
        name = f"llvm.fmuladd.v{total.lanes}f{total.element.bitwidth}"
        return _call_llvm(builder, name, base.type, [factor, values, base])

    return total(total, weight, vector), generate


@intrinsic
def add_up(_: Any, vector: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        element = arguments[0].type.element
        if isinstance(vector.element, types.Integer):
            return _call_llvm(builder, f"llvm.vector.reduce.add.v{vector.lanes}i{element.width}", element, arguments)
        name = f"llvm.vector.reduce.fadd.v{vector.lanes}f{vector.element.bitwidth}"
        return _call_llvm(builder, name, element, [element(0.0), arguments[0]], fastmath=("reassoc",))

    return vector.element(vector), generate


@intrinsic
def above(_: Any, vector: Any, bound: Any) -> Any:
    """Return a bit mask whose bit `i` is set if lane `i` of `vector` exceeds `bound`."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        limit = _repeat(builder, context.cast(builder, arguments[1], bound, vector.element), vector.lanes)
        bits = builder.bitcast(builder.fcmp_ordered(">", arguments[0], limit), ir.IntType(vector.lanes))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(vector, bound), generate


@intrinsic
def add_above(_: Any, counts: Any, vector: Any, bound: Any) -> Any:
    """Return `counts`, plus one in each lane in which `vector` exceeds `bound`."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        limit = _repeat(builder, context.cast(builder, arguments[2], bound, vector.element), vector.lanes)
        return builder.add(
            arguments[0], builder.zext(builder.fcmp_ordered(">", arguments[1], limit), arguments[0].type)
        )

    return counts(counts, vector, bound), generate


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
    """Say whether the CPU that numba compiles for has this LLVM feature."""
    return f"+{feature}" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def _shuffle(builder: Any, left: Any, right: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes)))


def _registers(builder: Any, vector: Any, bits: int, read_as: int) -> list[Any]:
    """Split a vector into registers of `bits` bits, each viewed as integers of `read_as` bits."""
    lanes, whole = bits // read_as, vector.type.count * vector.type.element.width // read_as
    narrow = builder.bitcast(vector, ir.VectorType(ir.IntType(read_as), whole))
    return [_shuffle(builder, narrow, narrow, range(at, at + lanes)) for at in range(0, whole, lanes)]


def _joined(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        parts = [_shuffle(builder, a, b, range(2 * a.type.count)) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _call_per_register(builder: Any, name: str, bits: int, operands: list[Any], returns: Any) -> Any:
    """Call an instruction on each `bits` bits of int16 operands, and join the results into the type `returns`."""
    part = ir.VectorType(returns.element, bits // returns.element.width)
    registers = zip(*(_registers(builder, operand, bits, 16) for operand in operands), strict=True)
    return _joined(builder, [_call_llvm(builder, name, part, list(own)) for own in registers])


def _call_vnni(builder: Any, operands: list[Any]) -> Any:
    """Add the products of the last two operands to the first, in one instruction of AVX-512 VNNI for each register.

    This is assembly because LLVM would split the instruction into a product and a sum, which is over a third slower.
    """
    register = ir.VectorType(ir.IntType(32), 16)
    call = ir.InlineAsm(ir.FunctionType(register, [register] * 3), "vpdpwssd $3, $2, $0", "=v,0,v,v")
    registers = zip(*(_registers(builder, operand, 512, 32) for operand in operands), strict=True)
    return _joined(builder, [builder.call(call, own, attrs=("nounwind", "readnone")) for own in registers])


def _wide_products(builder: Any, operands: list[Any], count: int) -> Any:
    narrow, wide = (ir.VectorType(ir.IntType(bits), count) for bits in (16, 32))
    return builder.mul(*(builder.sext(builder.bitcast(vector, narrow), wide) for vector in operands))


# CPUs have instructions for `add_pair_products` and `add_fractions`, but LLVM does not reliably find them from portable
# code. Each entry names a CPU feature, the size of its registers in bits, and its instruction.
# a feature, the bits of its registers, and its instruction.
_PAIR_PRODUCTS = (("avx512bw", 512, "llvm.x86.avx512.pmaddw.d.512"), ("avx2", 256, "llvm.x86.avx2.pmadd.wd"))
_FRACTIONS = (
    ("avx512bw", 512, "llvm.x86.avx512.pmul.hr.sw.512"),
    ("avx2", 256, "llvm.x86.avx2.pmul.hr.sw"),
    ("neon", 128, "llvm.aarch64.neon.sqrdmulh.v8i16"),
)


@intrinsic
def add_pair_products(_: Any, total: Any, left: Any, right: Any) -> Any:
    """Return `total + low * low + high * high`. Each int32 lane of `left` and `right` holds two int16 halves."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        base, *pairs = arguments
        if cpu_has("avx512vnni"):
            return _call_vnni(builder, arguments)
        for feature, bits, name in _PAIR_PRODUCTS:
            if cpu_has(feature):
                return builder.add(base, _call_per_register(builder, name, bits, pairs, base.type))
        products = _wide_products(builder, pairs, 2 * total.lanes)
        low, high = (_shuffle(builder, products, products, range(first, 2 * total.lanes, 2)) for first in (0, 1))
        return builder.add(base, builder.add(low, high))

    return total(total, left, right), generate


@intrinsic
def add_fractions(_: Any, total: Any, fractions: Any, vector: Any) -> Any:
    """Return `total + round(fractions / 2 ** 15 * vector)`, all in int16. No fraction may be negative."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        base, *operands = arguments
        for feature, bits, name in _FRACTIONS:
            if cpu_has(feature):
                return builder.add(base, _call_per_register(builder, name, bits, operands, base.type))
        products = _wide_products(builder, operands, total.lanes)
        half, shift = (_repeat(builder, ir.IntType(32)(value), total.lanes) for value in (2**14, 15))
        return builder.add(base, builder.trunc(builder.ashr(builder.add(products, half), shift), base.type))

    return total(total, fractions, vector), generate


@intrinsic
def gather(_: Any, array: Any, rows: Any, columns: Any) -> Any:
    """Return a submatrix as a tuple of column vectors. `rows` and `columns` are tuples of offsets into `array`."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        data, vectors = context.make_array(array)(context, builder, arguments[0]).data, []
        starts, places = (cgutils.unpack_tuple(builder, offsets) for offsets in arguments[1:])
        for place in places:
            vector = ir.Constant(context.get_value_type(column), None)
            for lane, start in enumerate(starts):
                number = builder.load(builder.gep(builder.gep(data, [start]), [place]))
                vector = builder.insert_element(vector, number, ir.IntType(32)(lane))
            vectors.append(vector)
        return cgutils.pack_array(builder, vectors)

    column = Vector(array.dtype, rows.count)
    return types.UniTuple(column, columns.count)(array, rows, columns), generate


@intrinsic
def transposed(_: Any, square: Any) -> Any:
    """Return the transpose of a square matrix that is a tuple of vectors. Its size must be a power of two."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        vectors, size = cgutils.unpack_tuple(builder, arguments[0]), square.count
        interleaved = [lane // 2 + lane % 2 * size for lane in range(2 * size)]
        for _ in range(size.bit_length() - 1):
            pairs = zip(vectors[: size // 2], vectors[size // 2 :], strict=True)
            vectors = [
                _shuffle(builder, a, b, half) for a, b in pairs for half in (interleaved[:size], interleaved[size:])
            ]
        return cgutils.pack_array(builder, vectors)

    return square(square), generate


@helper
def eight(values: Any, at: int, scale: Any) -> Any:
    """Return `scale * values[at : at + 8]` as a tuple, which can stay in registers while arrays are written."""
    v, s = values[np.uintp(at) :], scale
    return s * v[0], s * v[1], s * v[2], s * v[3], s * v[4], s * v[5], s * v[6], s * v[7]
