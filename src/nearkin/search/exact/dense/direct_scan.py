"""The direct scan: every row against every query, in float64. It needs no build, and has no worst case."""

import numpy as np

from nearkin.kernels.compiler import Kernel, jit_inline
from nearkin.kernels.formula import Formula
from nearkin.kernels.instructions import count_trailing_zeros
from nearkin.kernels.reductions import evaluate_expressions, reduce_lanes
from nearkin.kernels.simd import allocate_aligned_zeros
from nearkin.search.core.collectors import Collector, get_bound
from nearkin.search.exact.dense.candidates import StoredVectors, evaluate_candidate
from nearkin.search.exact.dense.method import DenseMethod
from nearkin.search.exact.dense.space import VectorSpace

LANES = 32  # rows in a panel, which are measured together
BLOCK_BYTES = 24_000  # With a query, a block of panels stays in the L1 cache.
MIN_TRANSPOSED_QUERIES = 4  # Fewer do not repay transposing the rows.


class DirectScan(DenseMethod):
    def __init__(self, space: VectorSpace, rows: np.ndarray) -> None:
        self._space, self._rows = space, rows

    def search(self, stored: StoredVectors, queries: np.ndarray, collector: Collector) -> None:
        self.resume_search(stored, queries, collector, np.zeros(len(queries), np.int64))

    def resume_search(
        self, stored: StoredVectors, queries: np.ndarray, collector: Collector, starts: np.ndarray
    ) -> None:
        """Scan each query from its own index into the rows, a multiple of `LANES`."""
        (pending,) = np.nonzero(starts < len(self._rows))
        if len(pending):
            scratch = allocate_panels(self._space.column_count), np.empty(LANES)
            _scan_rows(self._space.formula, stored, self._rows, queries, pending, starts, collector, *scratch)


def allocate_panels(column_count: int) -> np.ndarray:
    """Return one block of panels, indexed by [panel, column, lane]."""
    panel_count = max(1, BLOCK_BYTES // (8 * LANES * column_count))
    return allocate_aligned_zeros((panel_count, column_count, LANES), np.float64)


@jit_inline
def transpose_into_panels(items: np.ndarray, rows: np.ndarray, panels: np.ndarray) -> None:
    for index in range(len(rows)):
        item, panel = items[rows[index]], panels[index // LANES]
        for column in range(len(item)):
            panel[column, index % LANES] = item[column]


@Kernel
def _scan_rows(
    formula: Formula,
    stored: StoredVectors,
    rows: np.ndarray,
    queries: np.ndarray,
    query_indices: np.ndarray,
    starts: np.ndarray,
    collector: Collector,
    panels: np.ndarray,
    reduced: np.ndarray,
) -> None:
    prefilter, parameters = formula.row_prefilter, stored.parameters
    is_transposed = len(query_indices) >= MIN_TRANSPOSED_QUERIES
    for block_start in range(0, len(rows), len(panels) * LANES):
        block_stop = min(block_start + len(panels) * LANES, len(rows))
        if is_transposed:
            transpose_into_panels(stored.items, rows[block_start:block_stop], panels)
        for query_index in query_indices:
            query = queries[query_index]
            limit = evaluate_expressions(prefilter.to_reduced_bound, get_bound(collector, query_index), None)
            for start in range(max(block_start, starts[query_index]), block_stop, LANES):
                lane_mask = (1 << min(LANES, block_stop - start)) - 1
                if is_transposed:
                    panel = panels[(start - block_start) // LANES]
                    lane_mask &= reduce_lanes(
                        prefilter.reduction, parameters, query, panel, None, 0, LANES, limit, reduced
                    )
                while lane_mask:
                    lane = count_trailing_zeros(lane_mask)
                    lane_mask &= lane_mask - 1
                    distance = np.nan
                    if is_transposed:
                        distance = evaluate_expressions(prefilter.recover_distance, reduced[lane], None)
                    evaluate_candidate(
                        formula, stored, collector, query_index, query, rows[start + lane], distance
                    )
