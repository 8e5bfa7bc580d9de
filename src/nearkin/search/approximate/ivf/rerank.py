"""Measure a shortlist's rows exactly, least estimate first, until the rest are too far to matter."""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiler import jit_inline, jit_subroutine
from nearkin.kernels.copying import copy_values
from nearkin.kernels.formula import Formula
from nearkin.kernels.instructions import prefetch_row
from nearkin.kernels.reductions import evaluate_expressions
from nearkin.kernels.static import StaticValue
from nearkin.search.approximate.ivf.shortlists import EMPTY_KEY, unpack_estimate, unpack_node
from nearkin.search.core.collectors import TopKCollector, get_bound
from nearkin.search.core.results import PLACEHOLDER_ROW
from nearkin.search.exact.dense.candidates import StoredVectors, compute_exact_distance, evaluate_candidate

MIN_RERANKED_ROWS = 5  # Fewer say too little about the errors of the estimates.
ROWS_PER_ROUND = 4  # at most, between two updates of the cutoff
TIE_TOLERANCE = 1e-7  # of a distance. Exact estimates, such as bit counts, are wrong by no more.


class Reranker(NamedTuple):
    stored: StoredVectors
    unlisted_rows: np.ndarray
    error_margin: float  # An estimate may be too high by the mean error and so many times (max - mean).
    retry_margin: float  # A shortlist is too short if its last estimate is within this margin.
    query: np.ndarray  # scratch, in float64
    rows: np.ndarray  # scratch, for one shortlist
    distances: np.ndarray
    collector: TopKCollector
    is_exhausted: np.ndarray  # for each query, whether its shortlist was too short


@jit_subroutine
def rerank_shortlists(
    formula: Formula,
    threshold: StaticValue,
    reranker: Reranker,
    node_rows: np.ndarray,
    queries: np.ndarray,
    query_stats: np.ndarray,
    query_order: np.ndarray,
    shortlists: np.ndarray,
) -> tuple[int, int]:
    """Return the numbers of rows measured and of shortlists exhausted."""
    stored, collector, query = reranker.stored, reranker.collector, reranker.query
    rows, distances = reranker.rows, reranker.distances
    measured_count, exhausted_count, shortlist_size = 0, 0, shortlists.shape[1]
    for query_index in range(len(queries)):
        _reset_neighbors(collector, query_index)
        reranker.is_exhausted[query_index] = False
    for query_index in query_order:
        keys, stats, filled_count = shortlists[query_index], query_stats[query_index], 0
        for rank in range(shortlist_size):  # Independent loads, whose cache misses overlap.
            rows[rank] = node_rows[unpack_node(keys[rank])]
            filled_count += keys[rank] != EMPTY_KEY
        if not filled_count:
            continue
        prefetch_row(stored.items[rows[0]])
        prefetch_row(stored.items[rows[1]])
        copy_values(queries[query_index], query)
        zero_estimate = evaluate_expressions(threshold, 0.0, stats)[2]
        # Rows with equal codes are estimated below zero; others may err as far upward.
        equal_code_limit = 2 * zero_estimate - unpack_estimate(keys[0])
        start, stop = 0, min(max(collector.k, MIN_RERANKED_ROWS), filled_count)
        max_error, error_sum, max_of_first_k = -np.inf, 0.0, -np.inf
        while start < stop:
            for rank in range(start, stop):  # No branch depends on a distance, so these overlap.
                prefetch_row(stored.items[rows[min(rank + 2, filled_count - 1)]])
                distances[rank] = compute_exact_distance(
                    formula, stored.parameters, query, stored.items[rows[rank]]
                )
            for rank in range(start, stop):
                evaluate_candidate(
                    formula, stored, collector, query_index, query, rows[rank], distances[rank]
                )
                error = (
                    unpack_estimate(keys[rank]) - evaluate_expressions(threshold, distances[rank], stats)[2]
                )
                max_error, error_sum = max(max_error, error), error_sum + error
                max_of_first_k = (
                    max(max_of_first_k, distances[rank]) if rank < collector.k else max_of_first_k
                )
            # An unsorted collector's bound lags, but the k-th distance is at most that of the first k.
            kth = min(get_bound(collector, query_index), max_of_first_k if stop >= collector.k else np.inf)
            # The errors seen so far show by how much the estimate of a near row could be too high.
            mean_error, is_last = error_sum / stop, stop == shortlist_size
            allowance = (reranker.retry_margin if is_last else reranker.error_margin) * (
                max_error - mean_error
            )
            cutoff = evaluate_expressions(threshold, kth, stats)[2] + mean_error + allowance
            cutoff = max(cutoff, equal_code_limit) if kth >= 0 else cutoff
            reranker.is_exhausted[query_index] = is_last and _is_below(keys[-1], cutoff, zero_estimate)
            start, max_stop = stop, min(stop + ROWS_PER_ROUND, filled_count)
            while stop < max_stop and _is_below(keys[stop], cutoff, zero_estimate):
                stop += 1
        for row in reranker.unlisted_rows:
            evaluate_candidate(formula, stored, collector, query_index, query, row, np.nan)
        measured_count += stop + len(reranker.unlisted_rows)
        exhausted_count += reranker.is_exhausted[query_index]
    return measured_count, exhausted_count


@jit_inline
def _is_below(key: int, cutoff: float, zero_estimate: float) -> bool:
    """True also if `cutoff` is NaN."""
    estimate = unpack_estimate(key)
    return not estimate + TIE_TOLERANCE * abs(estimate - zero_estimate) >= cutoff


@jit_inline
def _reset_neighbors(collector: TopKCollector, query: int) -> None:
    for column in range(collector.k):
        collector.distances[query, column], collector.rows[query, column] = np.inf, PLACEHOLDER_ROW + column
    collector.counts[query] = collector.k
