"""A Manhattan search on a 16-bit grid. docs/error-bounds.md has the proof.

Bytes are too coarse where the columns' weights differ much, as those of a learned metric do. On 16 bits, a
pair's score is so near its distance that the k least scores decide which rows to measure: hardly more than k.
The rows are stored in panels of near rows, which are scored in the order of their bounding boxes.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from nearkin.distances.minkowski import Manhattan, Minkowski
from nearkin.kernels.compiler import Kernel, jit_inline, jit_subroutine
from nearkin.kernels.formula import Formula
from nearkin.kernels.instructions import count_trailing_zeros
from nearkin.kernels.reductions import reduce_lanes
from nearkin.kernels.simd import (
    SimdVector,
    allocate_aligned_zeros,
    broadcast_scalar,
    compute_lane_max,
    compute_lane_min,
    count_set_bits,
    load_vector,
    store_vector,
)
from nearkin.search.core.collectors import Collector, TopKCollector, get_bound
from nearkin.search.exact.dense.candidates import StoredVectors, evaluate_candidate
from nearkin.search.exact.dense.kdtree.splitting import Splitter
from nearkin.search.exact.dense.method import DenseMethod
from nearkin.search.exact.dense.space import VectorSpace

LANES = 32  # rows in a panel, and boxes that are scored together
MEASURED_LANES = 16
MAX_SCORE, PADDING_SCORE = 0xFFFE, 0xFFFF
MAX_COLUMNS = 256  # Each column both coarsens the grid and adds to the error.
MAX_EXTENT = 1e100  # Rows whose extent is not within this factor of 1 get no grid.
RELATIVE_ERROR = 2.0**-40  # exceeds that of a float64 sum of `MAX_COLUMNS` terms
MAX_FINAL_COLUMNS = 48  # In more, a larger workload may be scanned faster as bytes.
MIN_FIRST_PANELS, PANEL_GROWTH = 4, 4  # Each round scores more panels, and then lowers the limit.


def can_use_grid(space: VectorSpace) -> bool:
    """The k least scores bound a distance only if it equals its closed form, as a subclass's may not."""
    is_manhattan = type(space.metric) in (Minkowski, Manhattan) and space.metric.norm_order == 1
    return is_manhattan and space.column_count <= MAX_COLUMNS


class Grid(NamedTuple):
    """A value's code is `(clip(value, low, high) - low) * factor`, rounded. No score exceeds `MAX_SCORE`."""

    columns: np.ndarray  # the numeric ones, and then the nominal ones
    numeric_count: int
    lows: np.ndarray
    highs: np.ndarray
    factors: np.ndarray
    mismatch_scores: np.ndarray  # of each column; used only for the nominal ones
    steps_per_unit: float

    @classmethod
    def fit(cls, space: VectorSpace, rows: np.ndarray) -> Self | None:
        """Return a grid that covers `rows`, or None if their values are too extreme."""
        column_count = space.column_count
        form, points = space.metric.get_closed_form(column_count), space.embed_rows(rows)
        assert form is not None
        columns = np.argsort(form.nominal_mask, kind="stable")
        is_nominal, weights = form.nominal_mask[columns], form.column_scales[columns].astype(np.float64)
        # A nominal column has a spare code at each end, for the categories that only queries have.
        lows = points.min(axis=0)[columns].astype(np.float64) - is_nominal
        highs = points.max(axis=0)[columns].astype(np.float64) + is_nominal
        with np.errstate(all="ignore"):
            extent = weights @ np.where(is_nominal, 1, highs - lows)
            steps_per_unit = (MAX_SCORE - column_count) / extent
            factors = np.where(is_nominal, 1, weights * steps_per_unit)
        has_small_codes = (np.abs([lows, highs])[:, is_nominal] <= MAX_SCORE // 2).all()
        if not (1 / MAX_EXTENT < extent < MAX_EXTENT and has_small_codes and np.isfinite(factors).all()):
            return None
        mismatch_scores = np.rint(np.where(is_nominal, weights * steps_per_unit, 0)).astype(np.uint16)
        numeric_count = column_count - int(is_nominal.sum())
        return cls(columns, numeric_count, lows, highs, factors, mismatch_scores, float(steps_per_unit))

    @property
    def distance_margin(self) -> float:
        """A row that is within this of the k-th distance must be measured too."""
        return 2 * (len(self.columns) + 1) / self.steps_per_unit


class GridPanels(NamedTuple):
    rows: np.ndarray  # in panel order
    codes: np.ndarray  # [panel, column, lane]
    lows: np.ndarray  # [panel // LANES, column, panel % LANES]: the corners of the bounding boxes
    highs: np.ndarray


class GridWorkspace(NamedTuple):
    query_codes: np.ndarray
    box_scores: np.ndarray
    candidate_scores: np.ndarray
    candidate_rows: np.ndarray
    panel_scores: np.ndarray
    measured_columns: np.ndarray  # [column, lane]
    distances: np.ndarray


class GridScan(DenseMethod):
    def __init__(self, space: VectorSpace, rows: np.ndarray, grid: Grid) -> None:
        self._formula, self._grid = space.formula, grid
        self.is_final = space.column_count <= MAX_FINAL_COLUMNS
        points = space.embed_rows(rows)
        order = _order_by_leaf(space, points)
        codes = np.empty(points.shape, np.uint16)
        _encode_rows(grid, points, codes)
        panels = _pack_panels(codes[order])
        boxes = _pack_panels(panels.min(axis=2)), _pack_panels(panels.max(axis=2))
        self._panels = GridPanels(rows[order], panels, *boxes)

    def search(self, stored: StoredVectors, queries: np.ndarray, collector: Collector) -> int:
        """Return the number of panels that were scored, as a measure of the work."""
        return _search_panels(*self._list_arguments(stored, queries, collector))

    def bind_search(
        self, stored: StoredVectors, queries: np.ndarray, collector: Collector
    ) -> Callable[[], object]:
        return _search_panels.bind_arguments(*self._list_arguments(stored, queries, collector))

    def _list_arguments(
        self, stored: StoredVectors, queries: np.ndarray, collector: Collector
    ) -> tuple[object, ...]:
        """Return the arguments of `_search_panels`, with new working memory."""
        panels, row_count = self._panels, len(self._panels.rows)
        workspace = GridWorkspace(
            np.empty(queries.shape[1], np.uint16),
            np.empty(len(panels.codes) + LANES, np.uint16),
            np.empty(row_count + LANES, np.uint16),
            np.empty(row_count, np.int64),
            np.empty(LANES, np.uint16),
            np.zeros((queries.shape[1], MEASURED_LANES), stored.items.dtype),
            np.empty(MEASURED_LANES),
        )
        k = collector.k if isinstance(collector, TopKCollector) else row_count + 1
        return self._formula, stored, self._grid, panels, queries, k, collector, workspace


def _order_by_leaf(space: VectorSpace, points: np.ndarray) -> np.ndarray:
    """Return the order of `points` in the leaves of a k-d tree."""
    splitter, offsets = Splitter(space, points, LANES), np.array([0, len(points)])
    while np.diff(offsets).max() > LANES:
        offsets = np.union1d(offsets, splitter.split_ranges(offsets[:-1], offsets[1:]).middles)
    return splitter.order


def _pack_panels(codes: np.ndarray) -> np.ndarray:
    """Convert [row, column] to [panel, column, lane]. The last row is repeated to fill its panel."""
    padded = np.pad(codes, [(0, -len(codes) % LANES), (0, 0)], mode="edge")
    panels = allocate_aligned_zeros((len(padded) // LANES, codes.shape[1], LANES), np.uint16)
    panels[:] = padded.reshape(len(panels), LANES, -1).transpose(0, 2, 1)
    return panels


@Kernel
def _encode_rows(grid: Grid, points: np.ndarray, codes: np.ndarray) -> None:
    for row in range(len(points)):
        _encode_row(grid, points[row], codes[row])


@jit_inline
def _encode_row(grid: Grid, point: np.ndarray, codes: np.ndarray) -> float:
    """Return the steps by which clipping has shortened the distance to every stored row."""
    clipped_steps = 0.0
    for index in range(len(codes)):
        value = np.float64(point[grid.columns[index]])
        clipped = min(max(value, grid.lows[index]), grid.highs[index])
        codes[index] = np.int32((clipped - grid.lows[index]) * grid.factors[index] + 0.5)
        if index < grid.numeric_count:
            clipped_steps += abs(value - clipped) * grid.factors[index]
    return clipped_steps


@Kernel
def _search_panels(
    formula: Formula,
    stored: StoredVectors,
    grid: Grid,
    panels: GridPanels,
    queries: np.ndarray,
    k: int,
    collector: Collector,
    workspace: GridWorkspace,
) -> int:
    query_codes, box_scores, scores, rows = workspace[:4]
    panel_count, scored_count = len(panels.codes), 0
    for query in range(len(queries)):
        # |score + clipped_steps - distance * steps_per_unit| <= error
        clipped_steps = _encode_row(grid, queries[query], query_codes)
        error = len(query_codes) + 1 + RELATIVE_ERROR * clipped_steps
        limit = _round_limit(get_bound(collector, query) * grid.steps_per_unit - clipped_steps + error)
        for group in range(len(panels.lows)):
            totals = _score_boxes(grid, panels.lows[group], panels.highs[group], query_codes)
            store_vector(box_scores, group * LANES, totals)
        count, min_box_score, panel_budget = 0, 0, MIN_FIRST_PANELS + 2 * k // LANES
        while min_box_score <= limit:
            max_box_score = _bound_kth_score(box_scores, panel_count, panel_budget, limit, 3)
            for first_panel in range(0, panel_count, LANES):
                totals = load_vector(box_scores, first_panel, LANES)
                panel_mask = (totals >= min_box_score) & (totals <= max_box_score)
                while panel_mask:
                    panel = first_panel + count_trailing_zeros(panel_mask)
                    panel_mask, scored_count = panel_mask & panel_mask - 1, scored_count + 1
                    count = _append_candidates(stored, grid, panels, panel, limit, workspace, count)
            # A row whose score exceeds k others by over twice the error is farther than they all are.
            limit = min(limit, _round_limit(_bound_kth_score(scores, count, k, limit, 9) + 2 * error))
            count = _filter_candidates(scores, rows, count, limit)
            min_box_score, panel_budget = max_box_score + 1, PANEL_GROWTH * panel_budget
        _evaluate_candidates(formula, stored, collector, query, queries[query], rows[:count], workspace)
    return scored_count


@jit_inline
def _evaluate_candidates(
    formula: Formula,
    stored: StoredVectors,
    collector: Collector,
    query_index: int,
    query: np.ndarray,
    rows: np.ndarray,
    workspace: GridWorkspace,
) -> None:
    """Measure several rows at once, since the additions of one distance must wait for each other."""
    columns, distances = workspace.measured_columns, workspace.distances
    for start in range(0, len(rows), MEASURED_LANES):
        group = rows[start : start + MEASURED_LANES]
        for lane in range(len(group)):
            item = stored.items[group[lane]]
            for column in range(len(item)):
                columns[column, lane] = item[column]
        reduce_lanes(
            formula.exact, stored.parameters, query, columns, None, 0, MEASURED_LANES, 0.0, distances
        )
        for lane in range(len(group)):
            evaluate_candidate(formula, stored, collector, query_index, query, group[lane], distances[lane])


@jit_inline
def _round_limit(steps: float) -> int:
    """Return the greatest score that is not above `steps`. NaN admits every score."""
    return int(max(steps, -1.0)) if steps < MAX_SCORE else MAX_SCORE


@jit_inline
def _score_boxes(grid: Grid, lows: np.ndarray, highs: np.ndarray, query_codes: np.ndarray) -> SimdVector:
    """Return the scores of the nearest points of `LANES` boxes. A panel is such boxes, of no extent."""
    totals = broadcast_scalar(np.uint16(0), LANES)
    for column in range(np.uint64(grid.numeric_count)):
        totals += _compute_differences(lows, highs, column, query_codes[column])
    for column in range(np.uint64(grid.numeric_count), np.uint64(len(query_codes))):
        differences = _compute_differences(lows, highs, column, query_codes[column])
        totals += compute_lane_min(differences, 1) * grid.mismatch_scores[column]
    return totals


@jit_inline
def _compute_differences(lows: np.ndarray, highs: np.ndarray, column: int, code: np.uint16) -> SimdVector:
    start = np.int64(column) * LANES
    return compute_lane_max(load_vector(lows, start, LANES), code) - compute_lane_min(
        load_vector(highs, start, LANES), code
    )


@jit_inline
def _append_candidates(
    stored: StoredVectors,
    grid: Grid,
    panels: GridPanels,
    panel: int,
    limit: int,
    workspace: GridWorkspace,
    count: int,
) -> int:
    """Append the panel's allowed rows whose score is within `limit`, and return the new `count`."""
    codes, start = panels.codes[panel], panel * LANES
    totals = _score_boxes(grid, codes, codes, workspace.query_codes)
    lane_mask = (totals <= limit) & (1 << min(LANES, len(panels.rows) - start)) - 1
    store_vector(workspace.panel_scores, 0, totals)
    index = np.uint64(count)  # unsigned, to avoid Numba's test for negative indices
    while lane_mask:
        lane = np.uint64(count_trailing_zeros(lane_mask))
        lane_mask, row = lane_mask & lane_mask - 1, panels.rows[np.uint64(start) + lane]
        while len(stored.allowed_mask) and row >= 0 and not stored.allowed_mask[row]:
            row = stored.next_duplicate[row] if len(stored.next_duplicate) else -1
        workspace.candidate_scores[index], workspace.candidate_rows[index] = workspace.panel_scores[lane], row
        index += np.uint64(row >= 0)
    return np.int64(index)  # type: ignore[return-value]


@jit_inline
def _filter_candidates(scores: np.ndarray, rows: np.ndarray, count: int, limit: int) -> int:
    """Keep the candidates whose score is within `limit`, and return their number."""
    retained_count = np.uint64(0)
    for index in range(np.uint64(count)):
        score = scores[index]
        scores[retained_count], rows[retained_count] = score, rows[index]
        retained_count += np.uint64(score <= limit)
    return np.int64(retained_count)  # type: ignore[return-value]


@jit_subroutine
def _bound_kth_score(scores: np.ndarray, count: int, k: int, limit: int, precision_bits: int) -> int:
    """Return a score that k of the first `count` do not exceed, or `limit` if that is less. Pads `scores`."""
    store_vector(scores, count, broadcast_scalar(np.uint16(PADDING_SCORE), LANES))
    low, high = 0, limit
    while count >= k and high - low > high >> precision_bits:
        middle, within_count = (low + high) >> 1, 0
        for start in range(0, count, LANES):
            within_count += count_set_bits(load_vector(scores, start, LANES) <= middle)
        low, high = (low, middle) if within_count >= k else (middle + 1, high)
    return high
