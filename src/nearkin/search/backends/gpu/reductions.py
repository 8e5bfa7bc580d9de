"""Reduce a term over the columns, in float64 and in the CPU's order, so that both give the same bits.

A reduction takes `operands`: a tuple with pointers to the first column of some queries and of some rows, the
column parameters, and the column count. `codegen` generates the functions that call these.
"""

# mypy: allow-untyped-defs

import triton
import triton.language as tl

# Every kernel is launched with these: a fused multiply-add would round differently from the CPU.
LAUNCH_OPTIONS = {"enable_fp_fusion": False}


@triton.jit
def combine_by_sum(total, value):
    return total + value


@triton.jit
def combine_by_maximum(total, value):
    return tl.where((value > total) | (value != value), value, total)


@triton.jit
def reduce_tile(
    compute_term: tl.constexpr, combine: tl.constexpr, ACCUMULATORS: tl.constexpr, operands, extra
):
    """Reduce each of a column of queries with each of a row of rows. Both are stored transposed."""
    queries, query_stride, rows, row_stride, parameters, column_count = operands
    total = tl.zeros((queries.shape[0], rows.shape[1]), tl.float64)
    for first_column in range(ACCUMULATORS):
        accumulator = tl.zeros_like(total)
        for column in tl.range(first_column, column_count, ACCUMULATORS, loop_unroll_factor=2):
            a = tl.load(queries + column * query_stride)
            b = tl.load(rows + column * row_stride).to(tl.float64)
            accumulator = combine(accumulator, compute_term(a, b, extra, parameters + column, column_count))
        total = combine(total, accumulator)
    return total


@triton.jit
def reduce_gathered_rows(
    compute_term: tl.constexpr, combine: tl.constexpr, ACCUMULATORS: tl.constexpr, operands, extra
):
    """Reduce one query with a column of arbitrary row-major rows, with one accumulator in each lane."""
    query, rows, parameters, column_count = operands
    lanes = tl.arange(0, ACCUMULATORS)[None, :]
    accumulators = tl.zeros((rows.shape[0], ACCUMULATORS), tl.float64)
    for first_column in tl.range(0, column_count, ACCUMULATORS, loop_unroll_factor=4):
        columns = first_column + lanes
        a = tl.load(query + columns, columns < column_count, other=0)
        b = tl.load(rows + columns, columns < column_count, other=0).to(tl.float64)
        term = compute_term(a, b, extra, parameters + tl.minimum(columns, column_count - 1), column_count)
        accumulators = tl.where(columns < column_count, combine(accumulators, term), accumulators)
    total = tl.zeros((rows.shape[0], 1), tl.float64)
    for lane in tl.static_range(ACCUMULATORS):
        total = combine(total, tl.sum(tl.where(lanes == lane, accumulators, 0), axis=1, keep_dims=True))
    return total


@triton.jit
def compute_distances(reduce: tl.constexpr, operands, exact: tl.constexpr):
    """A user's term may give NaN. That becomes -inf, so that it ranks first and is reported."""
    distances = exact(reduce, operands, 0.0)
    return tl.where(distances != distances, -float("inf"), distances)


@triton.jit
def compute_distances_with_rescaling(
    reduce: tl.constexpr, operands, exact: tl.constexpr, max_difference: tl.constexpr, rescaled: tl.constexpr
):
    """Here NaN from `exact` means that its powers left the range of float64."""
    distances = exact(reduce, operands, 0.0)
    is_unsafe = distances != distances
    if tl.max(is_unsafe.to(tl.int32)) > 0:
        distances = tl.where(
            is_unsafe, rescaled(reduce, operands, max_difference(reduce, operands, 0.0)), distances
        )
    return distances
