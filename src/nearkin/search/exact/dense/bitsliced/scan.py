"""Count the ones that a query has in common with each row, and derive the exact distance from that count.

A query adds only the planes of the columns in which it has a one, or else a zero, whichever are fewer.
"""

from typing import NamedTuple

import numpy as np

from nearkin.distances.term_metric import ClosedForm
from nearkin.distances.tracing import Operand, trace_function
from nearkin.kernels.compiler import Kernel, jit_inline
from nearkin.kernels.formula import Formula
from nearkin.kernels.instructions import count_trailing_zeros
from nearkin.kernels.reductions import evaluate_expressions
from nearkin.kernels.simd import allocate_aligned_zeros, broadcast_scalar, store_vector
from nearkin.kernels.static import StaticValue
from nearkin.search.core.collectors import Collector, get_bound
from nearkin.search.exact.dense.bitsliced.counters import (
    DIGIT_WORDS,
    PLANES_PER_STEP,
    REGISTER_DIGITS,
    compare_counts,
    get_count,
    sum_planes,
)
from nearkin.search.exact.dense.bitsliced.planes import (
    BLOCK_ROWS,
    NOT_BINARY,
    PLANE_WORDS,
    BitPlanes,
    compute_popcounts,
)
from nearkin.search.exact.dense.candidates import StoredVectors, evaluate_candidate
from nearkin.search.exact.dense.direct_scan import DirectScan
from nearkin.search.exact.dense.int8.quantizers import BitQuantizer
from nearkin.search.exact.dense.int8.scan import trace_threshold
from nearkin.search.exact.dense.method import DenseMethod
from nearkin.search.exact.dense.space import VectorSpace, sample_rows

SAMPLE_ROWS = 64
GROUP_SIZE = 256  # queries that share a block while it is in the L1 cache. Their own data stay in L2.


class BitFormula(NamedTuple):
    """The metric on binary rows, as traced expressions."""

    threshold: StaticValue  # see `BitQuantizer`
    distance: StaticValue  # of the column counts in which the query and the row have 00, 01, 10 and 11
    column_scale: float


class QueryPlanes(NamedTuple):
    """For each query, the planes that it adds."""

    popcounts: np.ndarray
    offsets: np.ndarray  # [query, index]: the start of each plane in a block
    plane_counts: np.ndarray  # with the padding
    digit_counts: np.ndarray  # enough for a count above the number of planes


class BitSlicedScan(DenseMethod):
    """Rows and queries that have a value other than 0 and 1 go to the direct scan."""

    is_final = True

    def __init__(self, space: VectorSpace, rows: np.ndarray, form: ClosedForm) -> None:
        self._space, popcounts = space, compute_popcounts(space.items, rows, space.thread_count)
        is_binary = popcounts != NOT_BINARY
        self._planes = BitPlanes.build(space, rows[is_binary], popcounts[is_binary])
        self._other_rows = rows[~is_binary]
        threshold = trace_threshold(space.metric, BitQuantizer(form))
        self._bit_formula = BitFormula(threshold, _trace_distance(space), float(form.column_scales[0]))

    def search(self, stored: StoredVectors, queries: np.ndarray, collector: Collector) -> None:
        space, planes, query_count = self._space, self._planes, len(queries)
        query_planes = QueryPlanes(
            compute_popcounts(queries, np.arange(query_count)),
            np.empty((query_count, space.column_count // 2 + PLANES_PER_STEP), np.uint32),
            *np.empty((2, query_count), np.int64),
        )
        _select_planes(queries, query_planes)
        digits, mask = (allocate_aligned_zeros(size, np.int64) for size in (DIGIT_WORDS, PLANE_WORDS))
        _scan_planes(
            space.formula, self._bit_formula, stored, planes, queries, query_planes, collector, digits, mask
        )
        starts = np.where(query_planes.popcounts == NOT_BINARY, 0, len(planes.rows))
        DirectScan(space, planes.rows).resume_search(stored, queries, collector, starts)
        DirectScan(space, self._other_rows).search(stored, queries, collector)


def get_binary_form(space: VectorSpace, rows: np.ndarray) -> ClosedForm | None:
    """Return the metric's closed form if `BitSlicedScan` serves it, and a sample of `rows` is binary."""
    form = space.metric.get_closed_form(space.column_count)
    if not (form and form.kind.counts_bits) or space.metric.has_embedding:
        return None
    return None if NOT_BINARY in compute_popcounts(space.items, sample_rows(rows, SAMPLE_ROWS)) else form


def _trace_distance(space: VectorSpace) -> StaticValue:
    """Sums of small integers are exact in any order. Other terms give NaN, so that rows are measured."""
    metric = space.metric
    query_bits, row_bits = np.array([[0.0, 0, 1, 1], [0, 1, 0, 1]])[:, :, None]
    terms = metric.compute_term(query_bits, row_bits, *space.parameters)
    tables = [
        np.broadcast_to(t, (4, space.column_count)) for t in (terms if isinstance(terms, tuple) else [terms])
    ]
    is_exact = all(np.isin(table, (0, 1)).all() and (table == table[:, :1]).all() for table in tables)
    if not is_exact or metric.combine_ufunc is not np.add:
        return StaticValue(trace_function(lambda *_: np.nan, 4))

    def compute_distance(*column_counts: Operand) -> Operand:
        zero = 0 * column_counts[0]
        totals = (sum((column_counts[index] for index in np.flatnonzero(t[:, 0])), zero) for t in tables)
        return metric.finalize_distance(*totals)

    return StaticValue(trace_function(compute_distance, 4))


@jit_inline
def _selects_zeros(query_popcount: int, column_count: int) -> bool:
    return 2 * query_popcount > column_count


@Kernel
def _select_planes(queries: np.ndarray, out: QueryPlanes) -> None:
    column_count = queries.shape[1]
    for query in range(len(queries)):
        if out.popcounts[query] == NOT_BINARY:
            continue
        selected_value = 0 if _selects_zeros(out.popcounts[query], column_count) else 1
        offsets, plane_count = out.offsets[query], 0
        for column in range(column_count):
            offsets[plane_count] = column * PLANE_WORDS
            plane_count += queries[query, column] == selected_value
        out.digit_counts[query] = REGISTER_DIGITS
        while (plane_count + 1) >> out.digit_counts[query]:
            out.digit_counts[query] += 1
        out.plane_counts[query] = plane_count + -plane_count % PLANES_PER_STEP
        for index in range(plane_count, out.plane_counts[query]):
            offsets[index] = column_count * PLANE_WORDS


@jit_inline
def _compute_count_threshold(
    bit_formula: BitFormula, bound: float, query_popcount: int, column_count: int, popcounts: np.ndarray
) -> int:
    """Return the least count that can pass; or, if the query selects zeros, the least that cannot.

    `popcounts` are the block's. The result is in [0, the number of selected planes + 1].
    """
    # A row within `bound` has common + slope * popcount + intercept >= 0, where -1 < slope <= 0.
    slope, _, intercept = evaluate_expressions(
        bit_formula.threshold, bound, (np.float64(query_popcount), bit_formula.column_scale)
    )
    if _selects_zeros(query_popcount, column_count):  # count = popcount - common
        max_count = (1 + slope) * popcounts[len(popcounts) - 1] + intercept
        return int(max(0.0, min(max_count, column_count - query_popcount) + 1))
    min_count = -slope * popcounts[0] - intercept
    return int(np.ceil(max(0.0, min(min_count, query_popcount + 1))))


@Kernel
def _scan_planes(
    formula: Formula,
    bit_formula: BitFormula,
    stored: StoredVectors,
    planes: BitPlanes,
    queries: np.ndarray,
    query_planes: QueryPlanes,
    collector: Collector,
    digits: np.ndarray,
    mask: np.ndarray,
) -> None:
    column_count = queries.shape[1]
    for group_start in range(0, len(queries), GROUP_SIZE):
        for block in planes.block_order:
            popcounts = planes.popcounts[block * BLOCK_ROWS : (block + 1) * BLOCK_ROWS]
            for query in range(group_start, min(group_start + GROUP_SIZE, len(queries))):
                query_popcount, digit_count = query_planes.popcounts[query], query_planes.digit_counts[query]
                if query_popcount == NOT_BINARY:
                    continue
                offsets = query_planes.offsets[query, : query_planes.plane_counts[query]]
                sum_planes(planes.words[block], offsets, digit_count, digits)
                selects_zeros, word = _selects_zeros(query_popcount, column_count), -1
                while True:  # Each pass takes one word, since its rows may lower the bound.
                    threshold = _compute_count_threshold(
                        bit_formula, get_bound(collector, query), query_popcount, column_count, popcounts
                    )
                    passed = compare_counts(digits, digit_count, threshold) ^ -np.int64(selects_zeros)
                    empty_words = passed == broadcast_scalar(np.int64(0), PLANE_WORDS)
                    pending_words = ~empty_words & -1 << word + 1
                    word = count_trailing_zeros(pending_words)
                    if 64 * word >= len(popcounts):
                        break
                    store_vector(mask, 0, passed)
                    bits = mask[word]
                    while bits and 64 * word + count_trailing_zeros(bits) < len(popcounts):
                        bit = count_trailing_zeros(bits)
                        bits &= bits - 1
                        count, popcount = (
                            get_count(digits, digit_count, word, bit),
                            popcounts[64 * word + bit],
                        )
                        common = np.float64(popcount - count if selects_zeros else count)
                        only_row, only_query = popcount - common, query_popcount - common
                        distance = evaluate_expressions(
                            bit_formula.distance,
                            column_count - popcount - only_query,
                            (only_row, only_query, common),
                        )
                        row = planes.rows[block * BLOCK_ROWS + 64 * word + bit]
                        evaluate_candidate(formula, stored, collector, query, queries[query], row, distance)
                    if 64 * count_trailing_zeros(pending_words & pending_words - 1) >= len(popcounts):
                        break  # A lower bound cannot make another word pass.
