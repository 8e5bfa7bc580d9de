"""Estimate a query's overlap with every item, one block at a time, and measure the items that may be near.

An estimate gives a lower and an upper bound on a distance. The k-th least upper bound is a limit that rules
other items out. Nothing is measured until the scan ends, when that limit is tightest. Items are visited in
row order, so one whose lower bound equals the limit is ruled out too: k earlier rows are at least as near.
"""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiler import Kernel, jit_inline, jit_subroutine
from nearkin.kernels.instructions import count_trailing_zeros, prefetch_row
from nearkin.kernels.simd import (
    SimdVector,
    allocate_aligned_zeros,
    broadcast_scalar,
    compute_lane_max,
    compute_lane_min,
    load_vector,
    store_vector,
)
from nearkin.search.core.collectors import TopKCollector, get_bound, offer_neighbor
from nearkin.search.exact.ragged.sink import ResultSink, is_allowed, offer_row, report_distance
from nearkin.search.exact.sparse.error_bounds import (
    MAX_QUERY_SIZE,
    QueryBounds,
    Threshold,
    compute_distance_range,
    compute_query_bounds,
    compute_threshold,
)
from nearkin.search.exact.sparse.pair_distance import (
    DOT,
    JACCARD,
    BagMetricSpec,
    Bags,
    compute_overlap_term,
    compute_pair_distance,
    is_inner_product,
    uses_products,
)
from nearkin.search.exact.sparse.sketch import GROUP_SIZE, Sketch, get_weight_factor, round_weight

BLOCK_SIZE = 1 << 13  # items, whose estimates fit in the L1 cache
QUARTER_GROUP = GROUP_SIZE // 4
FLOAT64_STEP, MIN_SUBNORMAL = 2.0**-51, 5e-324  # to raise a float64 past itself


class ScanWorkspace(NamedTuple):
    estimates: np.ndarray  # of one block; zero between uses
    term_cursors: np.ndarray  # a position in `postings` for a rare term, and in `columns` for a frequent one
    term_weights: np.ndarray
    candidates: np.ndarray  # the items that were not ruled out
    lower_bounds: np.ndarray  # of the candidates
    upper_bounds: TopKCollector  # the k least, if `is_top_k`
    is_top_k: bool

    @classmethod
    def allocate(cls, query_count: int, max_query_length: int, sink: ResultSink) -> "ScanWorkspace":
        k = sink.collector.k if isinstance(sink.collector, TopKCollector) else None
        return cls(
            estimates=allocate_aligned_zeros(BLOCK_SIZE, np.float32),
            term_cursors=np.empty(max_query_length, np.int64),
            term_weights=np.empty(max_query_length, np.float32),
            candidates=np.empty(len(sink.rows), np.int64),
            lower_bounds=np.empty(len(sink.rows)),
            upper_bounds=TopKCollector.allocate(query_count, k or 1),
            is_top_k=k is not None,
        )


class LoadedQuery(NamedTuple):
    """A query whose terms are in the workspace: first `rare_count` rare ones, then the frequent ones."""

    query_index: int
    rare_count: int
    bounds: QueryBounds


@Kernel
def scan_sketch(
    metric: BagMetricSpec,
    items: Bags,
    sketch: Sketch,
    queries: Bags,
    query_terms: np.ndarray,
    workspace: ScanWorkspace,
    sink: ResultSink,
) -> None:
    for query in range(len(queries.sizes)):
        loaded_query = _load_query(metric.kind, sketch, queries, query_terms, query, workspace)
        if not loaded_query.bounds.size < MAX_QUERY_SIZE:
            for item in range(len(sink.rows)):
                report_distance(sink, query, item, compute_pair_distance(metric, queries, query, items, item))
            continue
        candidate_count = _find_candidates(metric, sketch, loaded_query, workspace, sink)
        limit, survivor_count = get_bound(workspace.upper_bounds, query), 0
        for candidate in range(candidate_count):
            workspace.candidates[survivor_count] = workspace.candidates[candidate]
            # k-th distance <= k-th least upper bound = limit
            survivor_count += workspace.lower_bounds[candidate] <= limit
        for item in workspace.candidates[:survivor_count]:
            prefetch_row(items.keys[items.offsets[item] : items.offsets[item + 1]])
            prefetch_row(items.weights[items.offsets[item] : items.offsets[item + 1]])
            prefetch_row(items.sizes[item : item + 1])
        for item in workspace.candidates[:survivor_count]:
            distance = compute_pair_distance(metric, queries, query, items, item)
            offer_row(sink.collector, query, distance, sink.rows[item])


@jit_inline
def _load_query(
    kind: int, sketch: Sketch, queries: Bags, query_terms: np.ndarray, query: int, workspace: ScanWorkspace
) -> LoadedQuery:
    start, stop, size = queries.offsets[query], queries.offsets[query + 1], queries.sizes[query]
    factor, has_negative_weights = get_weight_factor(kind, sketch, size), False
    rare_count, frequent_start, frequent_size = 0, stop - start, 0.0
    for entry in range(start, stop):
        term, weight = query_terms[entry], round_weight(queries.weights[entry] * factor)
        has_negative_weights |= weight < 0
        if sketch.term_columns[term] >= 0:
            frequent_start -= 1
            workspace.term_cursors[frequent_start] = sketch.term_columns[term] * len(sketch.frequent_norms)
            workspace.term_weights[frequent_start] = weight
            frequent_size += compute_overlap_term(kind, np.float64(weight), np.float64(weight))
        else:
            workspace.term_cursors[rare_count] = sketch.postings.starts[term]
            workspace.term_weights[rare_count] = weight
            rare_count += 1
    frequent_norm = np.sqrt(frequent_size) if uses_products(kind) else frequent_size
    bounds = compute_query_bounds(kind, sketch, stop - start, size, frequent_norm, has_negative_weights)
    return LoadedQuery(query, rare_count, bounds)


@jit_inline
def _find_candidates(
    metric: BagMetricSpec, sketch: Sketch, query: LoadedQuery, workspace: ScanWorkspace, sink: ResultSink
) -> int:
    """List the items that cannot be ruled out in `workspace.candidates`, and return their number."""
    kind, estimates, item_count, candidate_count = metric.kind, workspace.estimates, len(sink.rows), 0
    collector_bound = get_bound(sink.collector, query.query_index)
    # The limit is exclusive, but the collector may accept a distance that equals its bound.
    limit = collector_bound + max(abs(collector_bound) * FLOAT64_STEP, MIN_SUBNORMAL)
    threshold = compute_threshold(metric, sketch, query.bounds, limit, np.bool_(False))
    for block_start in range(0, item_count, len(estimates)):
        _add_rare_terms(kind, sketch, query.rare_count, block_start, workspace)
        group_start, block_stop = block_start, min(block_start + len(estimates), item_count)
        while True:
            group_start = _skip_groups(
                kind, sketch, threshold, estimates, block_start, group_start, block_stop
            )
            if group_start >= block_stop:
                break
            offset, previous_limit = group_start - block_start, limit
            lanes = _filter_group(kind, sketch, query, threshold, group_start, offset, workspace)
            while lanes and group_start + count_trailing_zeros(lanes) < item_count:
                item = group_start + count_trailing_zeros(lanes)
                lanes &= lanes - 1
                estimate = np.float64(estimates[item - block_start])
                item_size = 0.0 if is_inner_product(kind) else np.float64(sketch.sizes[item])
                lower, upper = compute_distance_range(metric, sketch, query.bounds, estimate, item_size)
                if lower < limit and is_allowed(sink, item):
                    workspace.candidates[candidate_count] = item
                    workspace.lower_bounds[candidate_count] = lower
                    candidate_count += 1
                    if workspace.is_top_k and upper < limit:
                        offer_neighbor(workspace.upper_bounds, query.query_index, upper, item)
                        limit = min(limit, get_bound(workspace.upper_bounds, query.query_index))
            if limit < previous_limit:
                threshold = compute_threshold(metric, sketch, query.bounds, limit, np.bool_(True))
            store_vector(estimates, offset, broadcast_scalar(np.float32(0), GROUP_SIZE))
            group_start += GROUP_SIZE
        if limit <= 0 and kind != DOT:  # No other distance is below 0.
            break
    return candidate_count


@jit_subroutine
def _add_rare_terms(
    kind: int, sketch: Sketch, rare_count: int, block_start: int, workspace: ScanWorkspace
) -> None:
    """Add the postings that fall in one block to its estimates, and advance the cursors past them."""
    item_indices, weights, estimates = (
        sketch.postings.item_indices,
        sketch.postings.weights,
        workspace.estimates,
    )
    block_stop = block_start + len(estimates)
    for term in range(rare_count):
        cursor, weight = np.uint64(workspace.term_cursors[term]), workspace.term_weights[term]
        if uses_products(kind) or kind == JACCARD:  # Jaccard's weights are all 1.
            while item_indices[cursor] < block_stop:
                estimates[np.uint64(item_indices[cursor] - block_start)] += weight * weights[cursor]
                cursor += np.uint64(1)
        else:
            while item_indices[cursor] < block_stop:
                overlap_term = compute_overlap_term(kind, weight, weights[cursor])
                estimates[np.uint64(item_indices[cursor] - block_start)] += overlap_term
                cursor += np.uint64(1)
        workspace.term_cursors[term] = cursor


@jit_inline
def _add_frequent_terms(
    kind: int,
    sketch: Sketch,
    query: LoadedQuery,
    group_start: int,
    workspace: ScanWorkspace,
    estimates: SimdVector,
) -> SimdVector:
    for term in range(query.rare_count, query.bounds.term_count):
        weight = workspace.term_weights[term]
        item_weights = load_vector(sketch.columns, workspace.term_cursors[term] + group_start, GROUP_SIZE)
        if uses_products(kind):
            estimates += item_weights * weight
        elif weight > 0:
            estimates += compute_lane_min(compute_lane_max(item_weights, 0), weight)
        else:
            estimates -= compute_lane_max(compute_lane_min(item_weights, 0), weight)
    return estimates


@jit_inline
def _skip_groups(
    kind: int,
    sketch: Sketch,
    threshold: Threshold,
    estimates: np.ndarray,
    block_start: int,
    group_start: int,
    block_stop: int,
) -> int:
    """Clear the estimates of the groups that are ruled out as a whole. Return the start of the next group."""
    slope, intercept, query_norm = threshold
    zero = broadcast_scalar(np.float32(0), GROUP_SIZE)
    while group_start < block_stop:
        group, offset = np.uint64(group_start) // np.uint64(GROUP_SIZE), group_start - block_start
        # frequent overlap <= |query|_2 * |item|_2 under products, and otherwise <= min(|query|_1, |item|_1)
        item_norm = sketch.group_max_norms[group]
        max_frequent_overlap = query_norm * item_norm if uses_products(kind) else min(query_norm, item_norm)
        first_half = compute_lane_max(
            load_vector(estimates, offset, QUARTER_GROUP),
            load_vector(estimates, offset + QUARTER_GROUP, QUARTER_GROUP),
        )
        second_half = compute_lane_max(
            load_vector(estimates, offset + 2 * QUARTER_GROUP, QUARTER_GROUP),
            load_vector(estimates, offset + 3 * QUARTER_GROUP, QUARTER_GROUP),
        )
        min_estimate = slope * sketch.group_min_sizes[group] + intercept - max_frequent_overlap
        if compute_lane_max(first_half, second_half) > min_estimate:
            break
        store_vector(estimates, offset, zero)
        group_start += GROUP_SIZE
    return group_start


@jit_inline
def _filter_group(
    kind: int,
    sketch: Sketch,
    query: LoadedQuery,
    threshold: Threshold,
    group_start: int,
    offset: int,
    workspace: ScanWorkspace,
) -> int:
    """Return a bit for each item above the threshold. If there is any, the group's estimates are complete."""
    slope, intercept, query_norm = threshold
    estimates = load_vector(workspace.estimates, offset, GROUP_SIZE)
    if is_inner_product(kind):
        min_estimates = broadcast_scalar(intercept, GROUP_SIZE)
    else:
        min_estimates = load_vector(sketch.sizes, group_start, GROUP_SIZE) * slope + intercept
    if query.rare_count < query.bounds.term_count:
        # The inequality of `_skip_groups`, for each item.
        norms = load_vector(sketch.frequent_norms, group_start, GROUP_SIZE)
        max_frequent_overlaps = (
            norms * query_norm if uses_products(kind) else compute_lane_min(norms, query_norm)
        )
        if not estimates + max_frequent_overlaps > min_estimates:
            return 0
        estimates = _add_frequent_terms(kind, sketch, query, group_start, workspace, estimates)
        store_vector(workspace.estimates, offset, estimates)
    return estimates > min_estimates
