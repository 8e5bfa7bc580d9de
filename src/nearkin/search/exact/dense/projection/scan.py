"""The scan of projected rows, cell by cell, from the bound that each query's seeds give."""

from math import ceil
from typing import NamedTuple

import numpy as np

from nearkin.distances.tracing import trace_function
from nearkin.kernels.compiler import Kernel, jit_inline
from nearkin.kernels.copying import copy_values
from nearkin.kernels.formula import Formula
from nearkin.kernels.instructions import prefetch_row
from nearkin.kernels.products import compute_int8_dot
from nearkin.kernels.reductions import evaluate_expressions
from nearkin.kernels.static import StaticValue
from nearkin.kernels.threads import map_slices
from nearkin.kernels.tiles import Tile, configure_tile_registers
from nearkin.search.core.collectors import Collector, TopKCollector, get_bound
from nearkin.search.exact.dense.candidates import StoredVectors, evaluate_candidate, is_excluded
from nearkin.search.exact.dense.int8.panels import (
    Panels,
    build_panels,
    compute_initial_scores,
    list_passing_pairs,
)
from nearkin.search.exact.dense.int8.quantizers import (
    Normalizer,
    QuantizedRows,
    compute_item_stats,
    compute_l2_threshold,
)
from nearkin.search.exact.dense.method import DenseMethod
from nearkin.search.exact.dense.projection.cells import (
    Cells,
    split_into_cells,
)
from nearkin.search.exact.dense.projection.encoding import (
    FULL,
    FULL_ITEM_FORMAT,
    PROJECTED,
    EncodedRows,
    ProjectedEncoder,
)
from nearkin.search.exact.dense.projection.schedule import (
    Schedule,
    fill_group,
    measure_boxes,
    schedule_query,
)
from nearkin.search.exact.dense.projection.seeds import find_seeds, is_seed
from nearkin.search.exact.dense.space import VectorSpace

MIN_ORDERED_QUERIES = 512
CHUNKS_PER_TASK = 8  # of rows to encode
PREFETCH_DISTANCE = 8
SEED_PREFETCH_DISTANCE = 2
SEED_CELL_FRACTION = 0.08  # of the cells that a query is expected to scan
MIN_ROWS_PER_SEED = 8  # in the cells that are searched for seeds


class ProjectedRows(NamedTuple):
    """The stored rows. All but `full_codes` are in the order of the cells."""

    panels: Panels
    cells: Cells
    full_codes: np.ndarray
    full_code_indices: np.ndarray
    full_stats: np.ndarray
    unit: float  # of `Normalizer`
    margin: float


class QueryBatch(NamedTuple):
    queries: np.ndarray
    encoded: EncodedRows
    seeds: np.ndarray  # from `find_seeds`
    initial_full_scores: np.ndarray  # They cancel the offset in the stored bytes.
    thresholds: np.ndarray  # [query, (FULL, PROJECTED), coefficient]
    full_scores: np.ndarray  # for each pair in `Schedule.pairs`


def count_seed_cells(row_count: int, cell_count: int, scanned_fraction: float, k: int) -> int:
    fraction = max(SEED_CELL_FRACTION * scanned_fraction, MIN_ROWS_PER_SEED * k / row_count)
    return min(cell_count, 1 + ceil(fraction * cell_count))


class ProjectedScan(DenseMethod):
    def __init__(
        self,
        space: VectorSpace,
        rows: np.ndarray,
        normalizer: Normalizer,
        axes: np.ndarray,
        scanned_fraction: float,
    ) -> None:
        """`scanned_fraction` estimates how many of the cells a query cannot skip."""
        self._space, self._scanned_fraction = space.drop_items(), scanned_fraction
        self._encoder = encoder = ProjectedEncoder(space.metric, normalizer, axes)
        encoded, thread_count = encoder.allocate_rows(len(rows)), space.thread_count

        def encode_chunk(chunk: slice) -> None:
            encoder.encode_items(space.items, rows[chunk], encoded.select_rows(chunk))

        def gather_projected_rows(indices: np.ndarray) -> QuantizedRows:
            stats = compute_item_stats(encoded.stats.take(indices, axis=0)[:, PROJECTED], encoder.margin)
            return QuantizedRows(encoded.projected_codes.take(indices, axis=0), stats)

        chunk_size = CHUNKS_PER_TASK * space.chunk_row_count
        map_slices(encode_chunk, len(rows), chunk_size, thread_count, "Projecting the rows")
        order, self._splits, cells = split_into_cells(encoded.points, encoded.point_errors)
        panels = build_panels(
            encoder.tile, encoder.code_size, order, gather_projected_rows, chunk_size, thread_count
        )
        full_stats = compute_item_stats(encoded.stats.take(order, axis=0)[:, FULL], encoder.margin)
        self._rows = ProjectedRows(
            panels._replace(rows=rows[order]),
            cells,
            encoded.full_codes,
            order,
            full_stats.astype(np.float32),
            normalizer.unit,
            encoder.margin,
        )
        self._tile = StaticValue(encoder.tile)
        self._to_radius = StaticValue(trace_function(space.metric.to_closed_form_bound, 1))
        self._threshold = StaticValue(trace_function(compute_l2_threshold, 6))
        self.scratch_bytes = encoder.full_code_size + encoder.code_size + len(cells.offsets) // 8

    def order_queries(self, queries: np.ndarray) -> np.ndarray | None:
        """Group the queries by cell, so that those of a batch fill tiles and share candidates."""
        if len(queries) < MIN_ORDERED_QUERIES:
            return None

        def find_cells(chunk: slice) -> np.ndarray:
            return self._splits.find_cells(self._encoder.compute_points(queries[chunk].astype(np.float64)))

        space = self._space
        cells = map_slices(find_cells, len(queries), 2 * space.chunk_row_count, space.thread_count)
        return np.argsort(np.concatenate(cells), kind="stable")

    def search(self, stored: StoredVectors, queries: np.ndarray, collector: Collector) -> None:
        rows, tile, encoded = self._rows, self._tile, self._encoder.encode_queries(queries)
        initial_scores = compute_initial_scores(tile.value, encoded.projected_codes)
        schedule = Schedule.allocate(tile.value, rows.cells, encoded.projected_codes, initial_scores)
        seeds = np.empty((len(queries), 0), np.int64)
        if isinstance(collector, TopKCollector):
            row_count, row_filter = len(rows.panels.rows), (stored.allowed_mask, stored.next_duplicate)
            k = min(
                collector.rows.shape[1], row_count
            )  # An unsorted collector has no bound until it is full.
            cell_count = count_seed_cells(row_count, len(schedule.query_masks), self._scanned_fraction, k)
            seeds = find_seeds(tile, rows.panels, rows.cells, row_filter, encoded, schedule, k, cell_count)
        batch = QueryBatch(
            queries,
            encoded,
            seeds,
            -FULL_ITEM_FORMAT.offset * encoded.full_codes.view(np.int8).sum(axis=1, dtype=np.int32),
            np.empty((len(queries), 2, 3), np.float32),
            np.empty(len(schedule.pairs.slots), np.float32),
        )
        static_values = self._space.formula, tile, self._to_radius, self._threshold
        _scan_cells(*static_values, stored, rows, batch, collector, schedule)


@Kernel
def _scan_cells(
    formula: Formula,
    tile: Tile,
    to_radius: StaticValue,
    threshold: StaticValue,
    stored: StoredVectors,
    rows: ProjectedRows,
    batch: QueryBatch,
    collector: Collector,
    schedule: Schedule,
) -> None:
    item_rows, pairs = rows.panels.rows, schedule.pairs
    for query in range(len(batch.queries)):
        seeds = batch.seeds[query]
        for rank in range(len(seeds)):
            if rank + SEED_PREFETCH_DISTANCE < len(seeds) and seeds[-1] < len(item_rows):
                prefetch_row(stored.items[item_rows[seeds[rank + SEED_PREFETCH_DISTANCE]]])
            if seeds[rank] < len(item_rows):
                row = item_rows[seeds[rank]]
                evaluate_candidate(formula, stored, collector, query, batch.queries[query], row, np.nan)
        radius = _update_thresholds(to_radius, threshold, rows, batch, query, get_bound(collector, query))
        _schedule_cells_within(rows, batch.encoded, schedule, query, radius)
    configure_tile_registers(tile, True)
    for cell in range(len(schedule.query_masks)):
        while True:
            group_size = fill_group(schedule, cell)
            if group_size == 0:
                break
            for pair in range(_find_candidates(tile, stored, rows, batch, schedule, group_size, cell)):
                query, index = schedule.group_indices[pairs.slots[pair]], pairs.indices[pair]
                # An earlier candidate may have lowered the bound.
                if _passes_full_test(rows, batch, np.uint64(query), index, batch.full_scores[pair]):
                    row = item_rows[index]
                    evaluate_candidate(formula, stored, collector, query, batch.queries[query], row, np.nan)
                    _update_thresholds(to_radius, threshold, rows, batch, query, get_bound(collector, query))
    configure_tile_registers(tile, False)


@jit_inline
def _update_thresholds(
    to_radius: StaticValue,
    threshold: StaticValue,
    rows: ProjectedRows,
    batch: QueryBatch,
    query: int,
    bound: float,
) -> float:
    """Return `bound` as a distance between normalized rows."""
    radius = evaluate_expressions(to_radius, bound, None) * rows.unit
    for width in range(2):
        stats, out = batch.encoded.stats[query, width], batch.thresholds[query, width]
        inputs = np.float64(stats[0]), np.float64(stats[1]), np.float64(stats[2]), 1.0, rows.margin
        out[0], out[1], out[2] = evaluate_expressions(threshold, radius, inputs)
    return radius


@jit_inline
def _schedule_cells_within(
    rows: ProjectedRows, encoded: EncodedRows, schedule: Schedule, query: int, radius: float
) -> None:
    cells, squares = rows.cells, schedule.cell_squares
    measure_boxes(encoded.points[query], cells.lows, cells.highs, squares)
    for cell in range(len(schedule.query_masks)):
        # |q - x| <= radius implies |point(q) - point(x)| <= radius + error(q) + error(x). NaN passes.
        widened = (radius + encoded.point_errors[query] + cells.max_errors[cell]) * (1 + rows.margin)
        schedule_query(schedule, cell, query, not squares[cell] > widened * widened)


@jit_inline
def _find_candidates(
    tile: Tile,
    stored: StoredVectors,
    rows: ProjectedRows,
    batch: QueryBatch,
    schedule: Schedule,
    group_size: int,
    cell: int,
) -> int:
    """List the group's pairs with the rows of `cell` that pass at both widths, and return their count."""
    group, pairs, query_indices = schedule.group, schedule.pairs, schedule.group_indices
    for slot in range(group_size):
        copy_values(batch.thresholds[query_indices[slot], PROJECTED], group.thresholds[slot])
        prefetch_row(batch.encoded.full_codes[query_indices[slot]])
    start, stop = rows.cells.offsets[cell], rows.cells.offsets[cell + 1]
    pair_count = list_passing_pairs(tile, rows.panels, start, stop, group, group_size, pairs, None)
    _compute_full_scores(rows, batch, schedule, pair_count)
    candidate_count = np.uint64(0)
    for pair in range(pair_count):
        pair_slot, index, score = pairs.slots[pair], pairs.indices[pair], batch.full_scores[pair]
        query = np.uint64(query_indices[pair_slot])
        if _passes_full_test(rows, batch, query, index, score) and not is_seed(
            batch.seeds[query], np.int64(index)
        ):
            row = rows.panels.rows[index]
            if not is_excluded(stored.allowed_mask, stored.next_duplicate, row):
                prefetch_row(stored.items[row])
                pairs.slots[candidate_count], pairs.indices[candidate_count] = pair_slot, index
                batch.full_scores[candidate_count] = score
                candidate_count += np.uint64(1)
    return np.int64(candidate_count)  # type: ignore[return-value]


@jit_inline
def _compute_full_scores(rows: ProjectedRows, batch: QueryBatch, schedule: Schedule, pair_count: int) -> None:
    """No branch depends on a score, so the loads of successive pairs overlap."""
    codes, code_indices, indices = rows.full_codes, rows.full_code_indices, schedule.pairs.indices
    for pair in range(min(PREFETCH_DISTANCE, pair_count)):
        prefetch_row(codes[np.uint64(code_indices[indices[pair]])])
    query_codes = batch.encoded.full_codes
    for pair in range(pair_count):
        if pair + PREFETCH_DISTANCE < pair_count:
            prefetch_row(codes[np.uint64(code_indices[indices[pair + PREFETCH_DISTANCE]])])
        query = np.uint64(schedule.group_indices[schedule.pairs.slots[pair]])
        score = compute_int8_dot(codes[np.uint64(code_indices[indices[pair]])], query_codes[query])
        batch.full_scores[pair] = score + batch.initial_full_scores[query]


@jit_inline
def _passes_full_test(
    rows: ProjectedRows, batch: QueryBatch, query: np.uint64, index: np.uint64, score: np.float32
) -> bool:
    """The test of `filter_tile`, for one pair at full width. NaN passes."""
    stats, threshold = rows.full_stats[index], batch.thresholds[query, FULL]
    return not stats[0] * score + threshold[0] * stats[1] + (threshold[1] * stats[2] + threshold[2]) < 0
