"""Intrinsics for inner products besides the 8-bit tiles: a float32 tile, and one pair of rows of bytes."""

from __future__ import annotations

from llvmlite import ir

from nearkin.kernels import cpu
from nearkin.kernels.emitter import (
    F32,
    I8,
    I16,
    I32,
    I64,
    Emitter,
    TypedIntrinsic,
    make_constant,
    make_lowering,
)
from nearkin.kernels.lazy_numba import Context, intrinsic, types

FLOAT_TILE_ROWS, FLOAT_TILE_COLUMNS = 6, 16  # twelve 256-bit accumulators
DOT_BYTES = 32  # `compute_int8_dot` is fastest on a multiple of this length


@intrinsic
def multiply_float_tile(
    context: Context, rows: types.Array, panel: types.Array, out: types.Array, out_column: types.Integer
) -> TypedIntrinsic:
    """Write `rows[:FLOAT_TILE_ROWS, :len(panel)] @ panel` to `out[:, out_column:]`, all in float32.

    `panel` has `FLOAT_TILE_COLUMNS` columns. Products may be fused, so the last bits depend on the CPU.
    """

    def emit_body(emitter: Emitter) -> None:
        builder = emitter.builder
        row_values, panel_values, results = map(emitter.get_array_argument, range(3))
        zeros = make_constant(ir.VectorType(F32, FLOAT_TILE_COLUMNS), 0.0)
        totals = [emitter.create_variable(zeros) for _ in range(FLOAT_TILE_ROWS)]
        with emitter.loop_over_range(0, panel_values.shape[0]) as column:
            factors = panel_values.load_vector(column, lane_count=FLOAT_TILE_COLUMNS)
            for row, total in enumerate(totals):
                value = emitter.broadcast_scalar(row_values.load_element(row, column), FLOAT_TILE_COLUMNS)
                builder.store(emitter.call_intrinsic("fmuladd", value, factors, builder.load(total)), total)
        for row, total in enumerate(totals):
            emitter.store_unaligned(builder.load(total), results.get_address(row, emitter.arguments[3]))

    return types.none(rows, panel, out, types.int64), make_lowering(emit_body)


@intrinsic
def compute_int8_dot(context: Context, first: types.Array, second: types.Array) -> TypedIntrinsic:
    """Return the inner product of two rows of bytes in -127..127, whose length is a multiple of 4.

    If `first` is unsigned, its bytes must be at most 127 too. AVX2 then takes half the time.
    """

    def emit_body(emitter: Emitter) -> ir.Value:
        builder, rows = emitter.builder, list(map(emitter.get_array_argument, (0, 1)))
        length, start, total = rows[0].shape[0], I64(0), I32(0)
        for lane_count in (DOT_BYTES, 4):
            is_avx2 = lane_count == DOT_BYTES and "avx2" in cpu.get_cpu_features()
            multiply, sum_count = (_sum_four_products, 8) if is_avx2 else (_sum_two_products, lane_count // 2)
            stop = builder.and_(length, I64(-lane_count))
            sums = emitter.create_variable(make_constant(ir.VectorType(I32, sum_count), 0))
            with emitter.loop_over_range(start, stop, lane_count) as column:
                a, b = (
                    emitter.load_unaligned(row.get_address(column), ir.VectorType(I8, lane_count))
                    for row in rows
                )
                if is_avx2 and first.dtype.signed:  # Move the signs of `a` to `b`.
                    a, b = [emitter.call_function("llvm.x86.avx2.psign.b", a.type, row, a) for row in (a, b)]
                emitter.update_variable(sums, builder.add, multiply(emitter, a, b))
            subtotal = emitter.call_function(
                f"llvm.vector.reduce.add.v{sum_count}i32", I32, builder.load(sums)
            )
            start, total = stop, builder.add(total, subtotal)
        return total

    return types.int32(first, second), make_lowering(emit_body)


def _sum_four_products(emitter: Emitter, a: ir.Value, b: ir.Value) -> ir.Value:
    """Multiply unsigned by signed bytes. The sum of two products, at most 2 * 127 ** 2, does not saturate."""
    pairs = emitter.call_function("llvm.x86.avx2.pmadd.ub.sw", ir.VectorType(I16, 16), a, b)
    return emitter.call_function(
        "llvm.x86.avx2.pmadd.wd", ir.VectorType(I32, 8), pairs, make_constant(pairs.type, 1)
    )


def _sum_two_products(emitter: Emitter, a: ir.Value, b: ir.Value) -> ir.Value:
    """LLVM matches the sum of adjacent products to one instruction."""
    builder, lane_count = emitter.builder, a.type.count
    products = builder.mul(*(builder.sext(value, ir.VectorType(I32, lane_count)) for value in (a, b)))
    return builder.add(*(emitter.shuffle_lanes(products, range(parity, lane_count, 2)) for parity in (0, 1)))
