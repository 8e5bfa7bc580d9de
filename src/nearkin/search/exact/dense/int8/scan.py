"""The scan behind an 8-bit filter: codes rule out nearly every row, and only the candidates are measured."""

from inspect import signature
from math import ceil
from typing import NamedTuple

import numpy as np

from nearkin.distances import TermMetric
from nearkin.distances.tracing import trace_function
from nearkin.kernels.compiler import Kernel, jit_inline
from nearkin.kernels.formula import Formula
from nearkin.kernels.instructions import prefetch_row
from nearkin.kernels.reductions import evaluate_expressions
from nearkin.kernels.simd import allocate_aligned_zeros
from nearkin.kernels.static import StaticValue
from nearkin.kernels.tiles import Tile, configure_tile_registers
from nearkin.search.core.collectors import Collector, TopKCollector, get_bound
from nearkin.search.exact.dense.candidates import StoredVectors, evaluate_candidate, is_excluded
from nearkin.search.exact.dense.direct_scan import LANES, DirectScan
from nearkin.search.exact.dense.int8.panels import (
    PairBuffer,
    Panels,
    TileQueries,
    compute_initial_scores,
    list_passing_pairs,
    pack_panels,
)
from nearkin.search.exact.dense.int8.quantizers import Quantizer
from nearkin.search.exact.dense.method import DenseMethod
from nearkin.search.exact.dense.space import VectorSpace

BLOCK_BYTES = 200_000  # of codes. Every query of a batch reads them from the L2 cache.
MAX_BLOCK_ROWS = 4096
PREFETCH_DISTANCE = 8
BOUND_SAMPLE_FRACTION = 1 / 16  # of the rows, from which initial bounds are estimated
# A candidate costs several times what the direct scan spends on a row. A query falls back to that scan once
# its candidates exceed its initial budget plus this fraction of the rows seen.
MAX_CANDIDATE_FRACTION = 1 / 8


class QueryBatch(NamedTuple):
    """The queries and the state of each. The codes and thresholds are padded to whole tiles."""

    queries: np.ndarray
    codes: np.ndarray
    stats: np.ndarray
    initial_scores: np.ndarray
    thresholds: np.ndarray
    candidate_budgets: np.ndarray
    fallback_starts: np.ndarray  # the index into the rows from which the direct scan takes over


class Int8Scan(DenseMethod):
    def __init__(self, space: VectorSpace, rows: np.ndarray, quantizer: Quantizer) -> None:
        self._space, self._quantizer = space, quantizer
        self._tile, self._threshold = StaticValue(quantizer.tile), trace_threshold(space.metric, quantizer)
        # Shuffled, because in sorted data every row could be nearer than all before it.
        self._panels = pack_panels(space, quantizer, np.random.default_rng(0).permutation(rows))
        block_rows = min(MAX_BLOCK_ROWS, BLOCK_BYTES // quantizer.code_size)
        self._block_rows = max(LANES, block_rows // LANES * LANES)

    def search(self, stored: StoredVectors, queries: np.ndarray, collector: Collector) -> None:
        self._search_panels(self._panels, stored, queries, collector)

    def estimate_bounds(self, stored: StoredVectors, queries: np.ndarray, k: int) -> np.ndarray:
        """Search a prefix of the shuffled rows, to three standard deviations past its share of the k."""
        sample = self._panels.rows[: int(BOUND_SAMPLE_FRACTION * len(self._panels.rows))]
        expected_count = k * BOUND_SAMPLE_FRACTION
        collector = TopKCollector.allocate(len(queries), ceil(expected_count + 3 * expected_count**0.5 + 1))
        self._search_panels(self._panels._replace(rows=sample), stored, queries.astype(np.float64), collector)
        return collector.finalize_result().distances[:, -1]

    def _search_panels(
        self, panels: Panels, stored: StoredVectors, queries: np.ndarray, collector: Collector
    ) -> None:
        candidate_budget = 4 * LANES + (12 * collector.k if isinstance(collector, TopKCollector) else 0)
        batch = self._quantize_queries(queries, candidate_budget, len(panels.rows))
        buffer = PairBuffer.allocate(self._quantizer.tile, self._block_rows)
        formula, tile, threshold = self._space.formula, self._tile, self._threshold
        _filter_rows(formula, tile, threshold, stored, panels, batch, collector, buffer, self._block_rows)
        DirectScan(self._space, panels.rows).resume_search(stored, queries, collector, batch.fallback_starts)

    def _quantize_queries(self, queries: np.ndarray, candidate_budget: int, row_count: int) -> QueryBatch:
        quantizer, query_count = self._quantizer, len(queries)
        quantized = quantizer.quantize_queries(self._space.metric.embed_rows(queries))
        padded_count = query_count + -query_count % quantizer.tile.query_count
        codes = allocate_aligned_zeros((padded_count, quantizer.code_size), np.uint8)
        codes[:query_count] = quantized.codes
        thresholds = np.zeros((padded_count, 3), np.float32)
        thresholds[query_count:, 2] = -np.inf  # No row passes for the padding.
        return QueryBatch(
            queries,
            codes,
            np.ascontiguousarray(quantized.stats, np.float64),
            compute_initial_scores(quantizer.tile, codes),
            thresholds,
            np.full(query_count, candidate_budget),
            np.full(query_count, row_count),
        )


def trace_threshold(metric: TermMetric, quantizer: Quantizer) -> StaticValue:
    """Return the tile's threshold, as expressions of a collector's bound and a query's stats."""
    compute_threshold = quantizer.compute_threshold
    return StaticValue(
        trace_function(
            lambda bound, *stats: compute_threshold(metric.to_closed_form_bound(bound), *stats),
            len(signature(compute_threshold).parameters),
        )
    )


@Kernel
def _filter_rows(
    formula: Formula,
    tile: Tile,
    threshold: StaticValue,
    stored: StoredVectors,
    panels: Panels,
    batch: QueryBatch,
    collector: Collector,
    buffer: PairBuffer,
    max_block_rows: int,
) -> None:
    configure_tile_registers(tile, True)
    start, row_count = 0, len(panels.rows)
    while start < row_count:
        # Early blocks are short: the bounds fall quickly then, and thresholds change only between blocks.
        stop = min(row_count, start + min(max_block_rows, LANES * (1 + start // (4 * LANES))))
        for group_start in range(0, len(batch.queries), tile.query_count):
            if not _update_thresholds(tile, threshold, batch, collector, group_start, start):
                continue
            queries = TileQueries(
                batch.codes[group_start:], batch.initial_scores[group_start:], batch.thresholds[group_start:]
            )
            query_count = len(batch.queries) - group_start
            pair_count = list_passing_pairs(tile, panels, start, stop, queries, query_count, buffer, None)
            for pair in range(-PREFETCH_DISTANCE, pair_count):
                if pair + PREFETCH_DISTANCE < pair_count:
                    prefetch_row(stored.items[panels.rows[buffer.indices[pair + PREFETCH_DISTANCE]]])
                if pair < 0:
                    continue
                query, row = group_start + np.int64(buffer.slots[pair]), panels.rows[buffer.indices[pair]]
                if batch.fallback_starts[query] > start and not is_excluded(
                    stored.allowed_mask, stored.next_duplicate, row
                ):
                    batch.candidate_budgets[query] -= 1
                    evaluate_candidate(formula, stored, collector, query, batch.queries[query], row, np.nan)
        start = stop
    configure_tile_registers(tile, False)


@jit_inline
def _update_thresholds(
    tile: Tile,
    threshold: StaticValue,
    batch: QueryBatch,
    collector: Collector,
    group_start: int,
    rows_seen: int,
) -> bool:
    """Recompute the group's thresholds from its bounds. Return whether any query still uses the filter."""
    is_active = False
    for query in range(group_start, min(group_start + tile.query_count, len(batch.queries))):
        if batch.candidate_budgets[query] + rows_seen * MAX_CANDIDATE_FRACTION < 0:
            batch.fallback_starts[query] = min(batch.fallback_starts[query], rows_seen)
        out = batch.thresholds[query]
        if batch.fallback_starts[query] > rows_seen:
            out[0], out[1], out[2] = evaluate_expressions(
                threshold, get_bound(collector, query), batch.stats[query]
            )
            is_active = True
        else:
            out[0], out[1], out[2] = 0.0, 0.0, -np.inf
    return is_active
