"""SIMD vectors as ordinary values inside kernels. LLVM splits those that are wider than the CPU's registers.

Arithmetic is lane-wise, and a scalar on the right is broadcast. A comparison returns an integer with one bit
for each lane. No operation is fused or reordered, so each lane gives the same result as scalar code.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from nearkin.kernels.cpu import get_cpu_features
from nearkin.kernels.emitter import I1, I32, I64, Emitter, TypedIntrinsic, make_constant, make_lowering
from nearkin.kernels.instructions import CACHE_LINE_BYTES
from nearkin.kernels.lazy_numba import Context, LazyModule, cgutils, intrinsic, types

if TYPE_CHECKING:
    from nearkin.kernels import numba_types
else:
    numba_types = LazyModule("nearkin.kernels.numba_types")

type _Scalar = float | np.number


class SimdVector(Protocol):
    """The annotation for a vector in a kernel's source. Its Numba type is a `SimdVectorType`."""

    def __add__(self, other: Self | _Scalar, /) -> Self: ...
    def __sub__(self, other: Self | _Scalar, /) -> Self: ...
    def __mul__(self, other: Self | _Scalar, /) -> Self: ...
    def __and__(self, other: Self | _Scalar, /) -> Self: ...
    def __or__(self, other: Self | _Scalar, /) -> Self: ...
    def __xor__(self, other: Self | _Scalar, /) -> Self: ...
    def __rshift__(self, other: Self | _Scalar, /) -> Self: ...
    def __invert__(self) -> Self: ...
    def __lt__(self, other: Self | _Scalar, /) -> int: ...
    def __le__(self, other: Self | _Scalar, /) -> int: ...
    def __gt__(self, other: Self | _Scalar, /) -> int: ...
    def __ge__(self, other: Self | _Scalar, /) -> int: ...


def allocate_aligned_zeros(shape: int | tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
    """Return zeros that start on a cache line. A vector that spans two lines loads at half the speed."""
    size = prod(shape) if isinstance(shape, tuple) else shape
    buffer = np.zeros(size + CACHE_LINE_BYTES, dtype)
    return buffer[-buffer.ctypes.data % CACHE_LINE_BYTES // buffer.itemsize :][:size].reshape(shape)


def _define_selection(predicate: str) -> Callable[[SimdVector, SimdVector | _Scalar], SimdVector]:
    """Return an intrinsic that selects, in each lane, `left` if `left <predicate> right` and else `right`."""

    def emit_body(emitter: Emitter) -> ir.Value:
        operands = numba_types.get_operands(emitter)
        return emitter.builder.select(numba_types.compare_lanes(emitter, predicate, *operands), *operands)

    def select_by_comparison(context: Context, left: types.Type, right: types.Type) -> TypedIntrinsic:
        return (
            (left(left, right), make_lowering(emit_body)) if numba_types.are_compatible(left, right) else None
        )

    return intrinsic(select_by_comparison)


compute_lane_min, compute_lane_max = _define_selection("<"), _define_selection(">")


@intrinsic(prefer_literal=True)
def load_vector(
    context: Context, array: types.Array, start: types.Integer, lanes: types.Type
) -> TypedIntrinsic:
    """Load `lanes` elements from flat index `start`."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector_type = numba_types.SimdVectorType(array.dtype, lanes.literal_value)

    def emit_body(emitter: Emitter) -> ir.Value:
        address = emitter.offset_pointer(emitter.get_array_argument(0).data, emitter.arguments[1])
        return emitter.load_unaligned(address, emitter.context.get_value_type(vector_type))

    return vector_type(array, types.int64, lanes), make_lowering(emit_body)


@intrinsic
def store_vector(
    context: Context, array: types.Array, start: types.Integer, vector: numba_types.SimdVectorType
) -> TypedIntrinsic:
    """Store `vector` at flat index `start`."""
    if vector.dtype != array.dtype:
        return None

    def emit_body(emitter: Emitter) -> None:
        address = emitter.offset_pointer(emitter.get_array_argument(0).data, emitter.arguments[1])
        emitter.store_unaligned(emitter.arguments[2], address)

    return types.none(array, types.int64, vector), make_lowering(emit_body)


@intrinsic(prefer_literal=True)
def broadcast_scalar(context: Context, scalar: types.Number, lanes: types.Type) -> TypedIntrinsic:
    """Return a vector of the scalar's type, with `scalar` in each of `lanes` lanes."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector_type = numba_types.SimdVectorType(types.unliteral(scalar), lanes.literal_value)
    return vector_type(scalar, lanes), make_lowering(
        lambda emitter: numba_types.get_vector_argument(emitter, 0, vector_type)
    )


@intrinsic
def select_lanes(
    context: Context, mask: types.Integer, if_set: numba_types.SimdVectorType, if_clear: types.Type
) -> TypedIntrinsic:
    """Return `if_set` in the lanes that have a bit in `mask`, and `if_clear` in the others."""
    if not numba_types.are_compatible(if_set, if_clear):
        return None

    def emit_body(emitter: Emitter) -> ir.Value:
        low_bits = emitter.builder.trunc(emitter.arguments[0], ir.IntType(if_set.lane_count))
        flags = emitter.builder.bitcast(low_bits, ir.VectorType(I1, if_set.lane_count))
        return emitter.builder.select(
            flags, emitter.arguments[1], numba_types.get_vector_argument(emitter, 2, if_set)
        )

    return if_set(types.int64, if_set, if_clear), make_lowering(emit_body)


@intrinsic(prefer_literal=True)
def load_bits(
    context: Context, array: types.Array, start: types.Integer, lanes: types.Type
) -> TypedIntrinsic:
    """Load `lanes` bits, a multiple of 8, from byte offset `start` of `array`, as int32 zeros and ones."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    lane_count = lanes.literal_value

    def emit_body(emitter: Emitter) -> ir.Value:
        builder, address = emitter.builder, _get_byte_address(emitter)
        if "avx512f" in get_cpu_features():
            bits = emitter.load_unaligned(address, ir.IntType(lane_count))
            return builder.zext(
                builder.bitcast(bits, ir.VectorType(I1, lane_count)), ir.VectorType(I32, lane_count)
            )
        # Without mask registers, a table lookup for each byte leaves the vector units free.
        rows = [ir.VectorType(I32, 8)([byte >> bit & 1 for bit in range(8)]) for byte in range(256)]
        table = cgutils.global_constant(builder, "unpacked_bytes", ir.Constant.literal_array(rows))
        indices = [
            builder.zext(builder.load(emitter.offset_pointer(address, i)), I64)
            for i in range(lane_count // 8)
        ]
        return emitter.concatenate_vectors([builder.load(builder.gep(table, [I64(0), i])) for i in indices])

    vector_type = numba_types.SimdVectorType(types.int32, lane_count)
    return vector_type(array, types.int64, lanes), make_lowering(emit_body)


@intrinsic
def store_sign_bits(
    context: Context, array: types.Array, start: types.Integer, vector: numba_types.SimdVectorType
) -> TypedIntrinsic:
    """Store the sign bits of integer lanes at byte offset `start` of `array`, in the order of `load_bits`."""
    # Without mask registers, one store for each register is faster than the shuffles that would merge them.
    part_lanes = vector.lane_count if "avx512f" in get_cpu_features() else 8

    def emit_body(emitter: Emitter) -> None:
        builder, address = emitter.builder, _get_byte_address(emitter)
        for first_lane in range(0, vector.lane_count, part_lanes):
            part = emitter.shuffle_lanes(emitter.arguments[2], range(first_lane, first_lane + part_lanes))
            bits = builder.bitcast(
                builder.icmp_signed("<", part, make_constant(part.type, 0)), ir.IntType(part_lanes)
            )
            emitter.store_unaligned(bits, emitter.offset_pointer(address, first_lane // 8))

    return types.none(array, types.int64, vector), make_lowering(emit_body)


def _get_byte_address(emitter: Emitter) -> ir.Value:
    """Return the address in the first argument, an array, at the byte offset in the second."""
    return emitter.offset_pointer(
        emitter.to_byte_pointer(emitter.get_array_argument(0).data), emitter.arguments[1]
    )


@intrinsic
def count_set_bits(context: Context, bits: types.Integer | numba_types.SimdVectorType) -> TypedIntrinsic:
    """Return the population count of a 64-bit integer, or of each lane."""
    result_type = bits if isinstance(bits, numba_types.SimdVectorType) else types.int64
    return result_type(bits), make_lowering(
        lambda emitter: emitter.call_intrinsic("ctpop", *emitter.arguments)
    )
