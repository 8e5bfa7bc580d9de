"""Intrinsics for approximate search: a tile's scores as distance estimates, and selection of the smallest.

The estimate of a pair is `-(scale * score + weight * norm)`: the part of the test in `tiles` that depends on
the row, without its rounding margins. For one query, it increases with the distance.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from llvmlite import ir

from nearkin.kernels.emitter import (
    F32,
    F64,
    I32,
    I64,
    ArrayAccessor,
    Emitter,
    TypedIntrinsic,
    make_constant,
    make_lowering,
)
from nearkin.kernels.lazy_numba import Context, intrinsic, types
from nearkin.kernels.tiles import AMX, Tile, emit_scores

if TYPE_CHECKING:
    from nearkin.kernels.numba_types import StaticType

ESTIMATE_LANES = 32
KEYS_PER_VECTOR = 8


def _list_tile_variants(tile: Tile) -> list[Tile]:
    """Return the tiles for one query, half a group and a full group. They all read the same panels."""
    if tile == AMX:
        return [tile]
    return [tile._replace(query_count=count) for count in (1, tile.query_count // 2, tile.query_count)]


@intrinsic
def estimate_tile_distances(
    context: Context,
    tile: StaticType,
    panel: types.Array,
    row_statistics: types.Array,
    group: types.BaseTuple,
    query_count: types.Integer,
    out: types.Array,
) -> TypedIntrinsic:
    """Write the estimates of a panel's rows to `out[query]`, for the group's first `query_count` queries.

    `group` begins with the queries' codes, their initial accumulator values, and a (weight, limit) for each.
    Returns a bit, laid out as by `filter_tile`, for each estimate that is at most its limit. NaN does not
    pass.
    """
    full_tile: Tile = tile.value
    row_count, word_count = full_tile.row_count, full_tile.mask_word_count

    def emit_body(emitter: Emitter) -> ir.Value:
        builder, float_vector = emitter.builder, ir.VectorType(F32, row_count)
        row_codes, statistics, out_rows = map(emitter.get_array_argument, (1, 2, 5))
        members = emitter.get_tuple_argument(3)
        codes, initial_scores, thresholds = (ArrayAccessor(emitter, group[i], members[i]) for i in range(3))
        words, previous_count = [emitter.create_variable(I64(0)) for _ in range(word_count)], 0
        for variant in _list_tile_variants(full_tile):
            # One unsigned comparison tests previous_count < query_count <= variant.query_count.
            excess = builder.sub(emitter.arguments[4], I64(previous_count + 1))
            with builder.if_then(
                builder.icmp_unsigned("<", excess, I64(variant.query_count - previous_count))
            ):
                scores = emit_scores(emitter, variant, row_codes, codes, initial_scores)
                scale, norm = (statistics.load_vector(row, lane_count=row_count) for row in range(2))
                for query, score in enumerate(scores):
                    weight, limit = (
                        emitter.broadcast_scalar(thresholds.load_element(query, i), row_count)
                        for i in range(2)
                    )
                    # Nothing is fused, so a query gets the same bits in a group of any size.
                    similarity = builder.fmul(scale, builder.sitofp(score, float_vector))
                    estimates = builder.fsub(builder.fneg(similarity), builder.fmul(weight, norm))
                    emitter.store_unaligned(estimates, out_rows.get_address(query))
                    word, shift = divmod(query * row_count, 64)
                    passed = emitter.pack_mask(builder.fcmp_ordered("<=", estimates, limit))
                    emitter.update_variable(words[word], builder.or_, builder.shl(passed, I64(shift)))
            previous_count = variant.query_count
        return emitter.make_result_tuple(list(map(builder.load, words)))

    result_type = types.UniTuple(types.int64, word_count)
    return result_type(tile, panel, row_statistics, group, types.int64, out), make_lowering(emit_body)


@intrinsic
def mask_at_most(
    context: Context, array: types.Array, start: types.Integer, limit: types.Float
) -> TypedIntrinsic:
    """Return a bit for each of `ESTIMATE_LANES` float32 values from `start` that is at most `limit`."""

    def emit_body(emitter: Emitter) -> ir.Value:
        values = emitter.get_array_argument(0).load_vector(emitter.arguments[1], lane_count=ESTIMATE_LANES)
        limits = emitter.broadcast_scalar(emitter.arguments[2], ESTIMATE_LANES)
        return emitter.pack_mask(emitter.builder.fcmp_ordered("<=", values, limits))

    return types.int64(array, types.int64, types.float32), make_lowering(emit_body)


@intrinsic
def insert_sorted_key(context: Context, keys: types.Array, key: types.Integer) -> TypedIntrinsic:
    """Insert `key` into the sorted int64 `keys`, and drop the largest. The length is a multiple of 8.

    Each element becomes `max(previous element, min(element, key))`, so there is no branch to mispredict.
    The keys must have the bits of positive, finite floats: AVX2 has those operations for float64 only.
    """

    def emit_body(emitter: Emitter) -> None:
        builder, array = emitter.builder, emitter.get_array_argument(0)
        new_keys = emitter.broadcast_scalar(builder.bitcast(emitter.arguments[1], F64), KEYS_PER_VECTOR)
        previous_vector = emitter.create_variable(make_constant(new_keys.type, 0.0))
        shift_by_one = range(KEYS_PER_VECTOR - 1, 2 * KEYS_PER_VECTOR - 1)
        with emitter.loop_over_range(0, array.shape[0], KEYS_PER_VECTOR) as start:
            current = emitter.load_unaligned(array.get_address(start), new_keys.type)
            predecessors = emitter.shuffle_lanes(builder.load(previous_vector), shift_by_one, current)
            # With the minimum outermost, LLVM would emit a masked store, which is slow on AMD.
            updated = emitter.apply_operation(
                "maximum", predecessors, emitter.apply_operation("minimum", current, new_keys)
            )
            emitter.store_unaligned(updated, array.get_address(start))
            builder.store(current, previous_vector)

    return types.none(keys, types.int64), make_lowering(emit_body)


@intrinsic
def prefetch_element(
    context: Context, array: types.Array, row: types.Integer, column: types.Integer
) -> TypedIntrinsic:
    """Start loading the one cache line that holds `array[row, column]`."""

    def emit_body(emitter: Emitter) -> None:
        address = emitter.to_byte_pointer(emitter.get_array_argument(0).get_address(*emitter.arguments[1:]))
        for_reading, all_cache_levels, data_cache = I32(0), I32(3), I32(1)
        emitter.call_function(
            "llvm.prefetch.p0", ir.VoidType(), address, for_reading, all_cache_levels, data_cache
        )

    return types.none(array, types.int64, types.int64), make_lowering(emit_body)
