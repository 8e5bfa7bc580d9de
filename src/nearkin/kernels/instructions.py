"""Intrinsics for operations that take a CPU a few instructions, but that Numba does not expose."""

from __future__ import annotations

from llvmlite import ir

from nearkin.kernels.emitter import F64, I1, I32, I64, Emitter, TypedIntrinsic, make_constant, make_lowering
from nearkin.kernels.lazy_numba import Context, intrinsic, types

CACHE_LINE_BYTES = 64
PREFETCHED_BYTES = 1024  # the hardware prefetcher takes over on longer rows


@intrinsic
def count_trailing_zeros(context: Context, bits: types.Integer) -> TypedIntrinsic:
    """Return the index of the lowest set bit."""
    return types.int64(types.int64), make_lowering(
        lambda emitter: emitter.builder.cttz(*emitter.arguments, I1(0))
    )


@intrinsic
def prefetch_row(context: Context, row: types.Array) -> TypedIntrinsic:
    """Start loading a one-dimensional array into the CPU cache."""

    def emit_body(emitter: Emitter) -> None:
        builder, array = emitter.builder, emitter.get_array_argument(0)
        row_bytes = builder.mul(array.shape[0], array.strides[0])
        stop = builder.add(
            emitter.call_intrinsic("smin", row_bytes, I64(PREFETCHED_BYTES)), I64(CACHE_LINE_BYTES - 1)
        )
        with emitter.loop_over_range(0, stop, CACHE_LINE_BYTES) as offset:
            address = emitter.offset_pointer(emitter.to_byte_pointer(array.data), offset)
            for_reading, all_cache_levels, data_cache = I32(0), I32(3), I32(1)
            emitter.call_function(
                "llvm.prefetch.p0", ir.VoidType(), address, for_reading, all_cache_levels, data_cache
            )

    return types.none(row), make_lowering(emit_body)


@intrinsic(prefer_literal=True)
def find_masked_argmin(
    context: Context, array: types.Array, mask: types.Integer, lanes: types.Type
) -> TypedIntrinsic:
    """Return the argmin of those of the first `lanes` values that have a bit in `mask`, without branching."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    lane_count = lanes.literal_value

    def emit_body(emitter: Emitter) -> ir.Value:
        builder, mask_value = emitter.builder, emitter.arguments[1]
        lane_bits = ir.Constant(ir.VectorType(I64, lane_count), [1 << lane for lane in range(lane_count)])
        masked_bits = builder.and_(emitter.broadcast_scalar(mask_value, lane_count), lane_bits)
        values = emitter.get_array_argument(0).load_as_float64(0, lane_count=lane_count)
        infinities = make_constant(ir.VectorType(F64, lane_count), float("inf"))
        minimum = builder.select(builder.icmp_unsigned("==", masked_bits, lane_bits), values, infinities)
        while (width := minimum.type.count) > 1:
            halves = (
                emitter.shuffle_lanes(minimum, half) for half in (range(width // 2), range(width // 2, width))
            )
            minimum = emitter.apply_operation("minimum", *halves)
        is_minimal = builder.fcmp_unordered("<=", values, emitter.shuffle_lanes(minimum, [0] * lane_count))
        return builder.cttz(builder.and_(emitter.pack_mask(is_minimal), mask_value), I1(0))

    return types.int64(array, types.int64, lanes), make_lowering(emit_body)
