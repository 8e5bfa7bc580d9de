"""Intrinsics that turn a traced distance into vector code.

All of them accumulate in the order of `distances.term_metric.reduce_terms`, and so match it bit for bit.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING

from llvmlite import ir

from nearkin.distances.tracing import find_max_input_index
from nearkin.kernels.cpu import get_cpu_features
from nearkin.kernels.emitter import (
    F64,
    I32,
    I64,
    ArrayAccessor,
    Emitter,
    Offset,
    TypedIntrinsic,
    make_constant,
    make_lowering,
)
from nearkin.kernels.formula import Reduction
from nearkin.kernels.lazy_numba import Context, intrinsic, types

if TYPE_CHECKING:
    from nearkin.kernels.numba_types import StaticType

type _OperandPair = tuple[ir.Value, ir.Value]


@intrinsic
def evaluate_expressions(
    context: Context, expressions: StaticType, value: types.Float, other_inputs: types.Type
) -> TypedIntrinsic:
    """Evaluate static expressions on `value` and `other_inputs`, which is an array, a tuple or None.

    Several results form a tuple.
    """
    result_count = len(expressions.value)
    result_type = types.float64 if result_count == 1 else types.UniTuple(types.float64, result_count)

    def emit_body(emitter: Emitter) -> ir.Value:
        inputs = [emitter.arguments[1]]
        if isinstance(other_inputs, types.BaseTuple):
            inputs += emitter.get_tuple_argument(2)
        elif other_inputs != types.none:
            other_count = max(map(find_max_input_index, expressions.value))
            inputs += map(emitter.get_array_argument(2).load_as_float64, range(other_count))
        results = emitter.evaluate_expressions(expressions.value, inputs)
        return results[0] if result_count == 1 else emitter.make_result_tuple(results)

    return result_type(expressions, types.float64, other_inputs), make_lowering(emit_body)


class _Accumulators:
    """One vector of running totals for each term of a reduction."""

    def __init__(self, emitter: Emitter, reduction: Reduction, lane_count: int) -> None:
        self._emitter, self._terms = emitter, reduction.terms
        self.zeros = make_constant(ir.VectorType(F64, lane_count), 0.0)
        self.combine: Callable[..., ir.Value] = partial(emitter.apply_operation, reduction.combine)
        self._variables = [emitter.create_variable(self.zeros) for _ in reduction.terms]

    def add_values(self, values: Sequence[ir.Value]) -> None:
        for variable, value in zip(self._variables, values, strict=True):
            self._emitter.update_variable(variable, self.combine, value)

    def add_terms(self, inputs: Sequence[ir.Value]) -> None:
        self.add_values(self._emitter.evaluate_expressions(self._terms, inputs))

    def load_totals(self) -> list[ir.Value]:
        return [self._emitter.builder.load(variable) for variable in self._variables]


@intrinsic
def reduce_pair(
    context: Context,
    reduction: StaticType,
    parameters: types.Array,
    first: types.Array,
    second: types.Array,
    extras: types.BaseTuple,
) -> TypedIntrinsic:
    """Return the reduction of two rows, with one accumulator in each lane. `extras` is a tuple of float64."""

    def emit_body(emitter: Emitter) -> ir.Value:
        builder, lane_count = emitter.builder, reduction.value.accumulator_count
        parameter_rows, a, b = map(emitter.get_array_argument, (1, 2, 3))
        extra_values = emitter.get_tuple_argument(4)

        def load_inputs(column: ir.Value, lane_count: int | None) -> list[ir.Value]:
            return [
                *(row.load_as_float64(column, lane_count=lane_count) for row in (a, b)),
                *(
                    emitter.broadcast_scalar(value, lane_count) if lane_count else value
                    for value in extra_values
                ),
                *(
                    parameter_rows.load_as_float64(row, column, lane_count=lane_count)
                    for row in range(reduction.value.parameter_count)
                ),
            ]

        accumulators, column_count = _Accumulators(emitter, reduction.value, lane_count), a.shape[0]
        tail_start = builder.and_(column_count, I64(-lane_count))
        with emitter.loop_over_range(0, tail_start, lane_count) as column:
            accumulators.add_terms(load_inputs(column, lane_count))
        with emitter.loop_over_range(tail_start, column_count) as column:  # each goes to its own accumulator
            lanes = ir.Constant(ir.VectorType(I64, lane_count), list(range(lane_count)))
            target_lane = emitter.broadcast_scalar(builder.sub(column, tail_start), lane_count)
            is_target = builder.icmp_signed("==", lanes, target_lane)
            terms = emitter.evaluate_expressions(reduction.value.terms, load_inputs(column, None))
            accumulators.add_values(
                [
                    builder.select(is_target, emitter.broadcast_scalar(term, lane_count), accumulators.zeros)
                    for term in terms
                ]
            )
        totals = [
            reduce(
                accumulators.combine,
                (builder.extract_element(vector, I32(lane)) for lane in range(lane_count)),
            )
            for vector in accumulators.load_totals()
        ]
        return emitter.evaluate_expressions([reduction.value.finalize], totals + extra_values)[0]

    return types.float64(reduction, parameters, first, second, extras), make_lowering(emit_body)


@intrinsic(prefer_literal=True)
def reduce_lanes(
    context: Context,
    reduction: StaticType,
    parameters: types.Array,
    query: types.Array,
    lows: types.Array,
    highs: types.Array | types.NoneType,
    start: types.Integer,
    lanes: types.Type,
    limit: types.Float,
    out: types.Array,
) -> TypedIntrinsic:
    """Reduce `query` with `lanes` rows at once, which are stored transposed in `lows[:, start:]`.

    With `highs` they are boxes, each represented by its point nearest to the query. The results are written
    to `out`. Returns a bit for each result that is not above `limit`.
    """
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    lane_count, has_boxes = lanes.literal_value, highs != types.none
    # Several totals for each of so many lanes would not stay in the registers.
    pass_lanes, max_totals = lane_count, 128 if "avx512f" in get_cpu_features() else 48
    while pass_lanes * len(reduction.value.terms) > max_totals and pass_lanes % 8 == 0:
        pass_lanes //= 2

    def emit_body(emitter: Emitter) -> ir.Value:
        parameter_rows, query_row, low_columns, results = map(emitter.get_array_argument, (1, 2, 3, 8))
        first_row, limit_value = emitter.arguments[5], emitter.arguments[7]

        def load_pairs(offset: int, column: ir.Value) -> list[_OperandPair]:
            row = emitter.builder.add(first_row, I64(offset))
            a = emitter.broadcast_scalar(query_row.load_as_float64(column), pass_lanes)
            b = low_columns.load_as_float64(column, row, lane_count=pass_lanes)
            if has_boxes:
                high = emitter.get_array_argument(4).load_as_float64(column, row, lane_count=pass_lanes)
                b = emitter.apply_operation("minimum", emitter.apply_operation("maximum", a, b), high)
            return [(a, b)]

        reduce_pass = partial(
            _reduce_columns, emitter, reduction.value, parameter_rows, query_row.shape[0], (1, pass_lanes)
        )
        result = emitter.concatenate_vectors(
            [reduce_pass(partial(load_pairs, offset))[0] for offset in range(0, lane_count, pass_lanes)]
        )
        emitter.store_unaligned(result, results.data)
        limits = emitter.broadcast_scalar(limit_value, lane_count)
        return emitter.pack_mask(emitter.builder.fcmp_unordered("<=", result, limits))

    signature = types.int64(reduction, parameters, query, lows, highs, types.int64, lanes, types.float64, out)
    return signature, make_lowering(emit_body)


@intrinsic
def reduce_packed_tile(
    context: Context,
    reduction: StaticType,
    tile_shape: StaticType,
    parameters: types.Array,
    queries: types.Array,
    rows: types.Array,
    one: types.Float,
    out: types.Array,
    out_column: types.Integer,
) -> TypedIntrinsic:
    """Reduce each of a few queries with each of a few rows, and write the results to `out[:, out_column:]`.

    `tile_shape` is their two counts. `queries` and `rows` are transposed, with their columns in the order in
    which they are read: all those of the first accumulator, then the second's. Returns nonzero if any result
    is NaN.

    `one` is 1.0, as a value that the compiler cannot fold. Many CPUs add and multiply in separate units. If
    the adders have more to do, half of the totals use `term * one + total`, which has the same bits.
    """
    shape = query_count, lane_count = tile_shape.value

    def emit_body(emitter: Emitter) -> ir.Value:
        parameter_rows, query_columns, row_columns, out_rows = map(emitter.get_array_argument, (2, 3, 4, 6))
        builder, ones = emitter.builder, emitter.broadcast_scalar(emitter.arguments[5], lane_count)
        next_index = emitter.create_variable(I64(0))

        def load_pairs(column: ir.Value) -> list[_OperandPair]:
            index = builder.load(next_index)
            emitter.update_variable(next_index, builder.add, I64(1))
            b = row_columns.load_as_float64(builder.mul(index, I64(lane_count)), lane_count=lane_count)
            start = builder.mul(index, I64(query_count))
            scalars = (query_columns.load_as_float64(builder.add(start, I64(i))) for i in range(query_count))
            return [(emitter.broadcast_scalar(a, lane_count), b) for a in scalars]

        def add_by_multiplier(total: ir.Value, term: ir.Value) -> ir.Value:
            return emitter.call_intrinsic("fmuladd", term, ones, total)

        column_count = builder.udiv(row_columns.shape[0], I64(lane_count))
        odd_combine = add_by_multiplier if reduction.value.is_limited_by_additions else None
        results = _reduce_columns(
            emitter, reduction.value, parameter_rows, column_count, shape, load_pairs, odd_combine
        )
        for query, result in enumerate(results):
            emitter.store_unaligned(result, out_rows.get_address(query, emitter.arguments[7]))
        nan_flags = (builder.fcmp_unordered("uno", result, result) for result in results)
        return emitter.pack_mask(reduce(builder.or_, nan_flags))

    signature = types.int64(reduction, tile_shape, parameters, queries, rows, types.float64, out, types.int64)
    return signature, make_lowering(emit_body)


def _reduce_columns(
    emitter: Emitter,
    reduction: Reduction,
    parameters: ArrayAccessor,
    column_count: ir.Value,
    shape: tuple[int, int],
    load_pairs: Callable[[ir.Value], list[_OperandPair]],
    odd_combine: Callable[..., ir.Value] | None = None,
) -> list[ir.Value]:
    """Emit one vector reduction for each query. `load_pairs(column)` returns each query's two operands.

    `odd_combine` is an equivalent of `reduction.combine`, for every second query.
    """
    query_count, lane_count = shape

    def create_accumulators() -> list[_Accumulators]:
        return [_Accumulators(emitter, reduction, lane_count) for _ in range(query_count)]

    def reduce_strided_columns(first_column: Offset) -> list[_Accumulators]:
        partial_totals = create_accumulators()
        for accumulators in partial_totals[1::2]:
            accumulators.combine = odd_combine or accumulators.combine
        with emitter.loop_over_range(first_column, column_count, reduction.accumulator_count) as column:
            column_parameters = [
                emitter.broadcast_scalar(parameters.load_as_float64(row, column), lane_count)
                for row in range(reduction.parameter_count)
            ]
            for accumulators, pair in zip(partial_totals, load_pairs(column), strict=True):
                accumulators.add_terms([*pair, *column_parameters])
        return partial_totals

    if reduction.accumulator_count == 1:
        totals = reduce_strided_columns(0)
    else:
        totals = create_accumulators()
        with emitter.loop_over_range(0, reduction.accumulator_count) as first_column:
            for accumulators, partial_totals in zip(
                totals, reduce_strided_columns(first_column), strict=True
            ):
                accumulators.add_values(partial_totals.load_totals())
    return [emitter.evaluate_expressions([reduction.finalize], total.load_totals())[0] for total in totals]
