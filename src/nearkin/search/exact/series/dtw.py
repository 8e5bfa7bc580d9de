"""Dynamic time warping of many pairs at once, one in each SIMD lane.

The cost matrix has a row i for each step of the query and a column j for each step of the item. Lanes may
differ in their lengths and bands. A lane performs the operations of the NumPy definition in the same order,
so its result has the same bits.
"""

from typing import NamedTuple

import numpy as np

from nearkin.distances.ragged import RaggedArray
from nearkin.kernels.compiler import jit_inline, jit_macro, jit_subroutine
from nearkin.kernels.instructions import count_trailing_zeros
from nearkin.kernels.simd import (
    SimdVector,
    allocate_aligned_zeros,
    broadcast_scalar,
    compute_lane_min,
    load_vector,
    select_lanes,
    store_vector,
)

LANE_COUNT = 16
NO_WINDOW = 1 << 40


class FlatSeries(NamedTuple):
    """Concatenated series, with the channels of each step adjacent. `offsets` counts steps."""

    offsets: np.ndarray
    values: np.ndarray
    channel_count: int

    @classmethod
    def from_ragged(cls, series: RaggedArray) -> "FlatSeries":
        return cls(series.offsets, series.values.ravel(), series.values.shape[1])


class InterleavedSeries(NamedTuple):
    """One series in each lane. `values` is a flattened array of shape (step, channel, lane)."""

    values: np.ndarray
    lengths: np.ndarray

    @classmethod
    def allocate(cls, max_length: int, channel_count: int) -> "InterleavedSeries":
        values = allocate_aligned_zeros(max_length * channel_count * LANE_COUNT)
        return cls(values, np.zeros(LANE_COUNT, np.int64))


class DtwWorkspace(NamedTuple):
    queries: InterleavedSeries
    items: InterleavedSeries
    cost_row: np.ndarray  # one row of the cost matrix; column j is the vector at index j + 1
    thresholds: np.ndarray  # for each column, the greatest cost that a cell on a viable path can have
    windows: np.ndarray  # of each lane
    total_costs: np.ndarray  # of each lane: the squared distance
    stop_flag: np.ndarray  # see `run_interruptibly`

    @classmethod
    def allocate(cls, max_query_length: int, max_item_length: int, channel_count: int) -> "DtwWorkspace":
        cost_row, thresholds = allocate_aligned_zeros(2 * (max_item_length + 2) * LANE_COUNT).reshape(2, -1)
        thresholds.fill(np.inf)
        return cls(
            queries=InterleavedSeries.allocate(max_query_length, channel_count),
            items=InterleavedSeries.allocate(max_item_length, channel_count),
            cost_row=cost_row,
            thresholds=thresholds,
            windows=np.empty(LANE_COUNT, np.int64),
            total_costs=np.empty(LANE_COUNT),
            stop_flag=np.zeros(1, np.bool_),
        )


@jit_macro
def get_series_values(series: FlatSeries, index: int) -> np.ndarray:
    start, stop = series.offsets[index], series.offsets[index + 1]
    return series.values[start * series.channel_count : stop * series.channel_count]


@jit_subroutine
def load_lane(target: InterleavedSeries, lane: int, series: FlatSeries, index: int) -> None:
    """Copy series `index` into `lane` of `target`."""
    values = get_series_values(series, index)
    for position in range(len(values)):
        target.values[np.uint64(position * LANE_COUNT + lane)] = values[np.uint64(position)]
    target.lengths[lane] = series.offsets[index + 1] - series.offsets[index]


@jit_subroutine
def compute_total_costs(workspace: DtwWorkspace, channel_count: int, window: int, lane_count: int) -> None:
    """Set `total_costs` of the first `lane_count` lanes.

    The result of a lane whose optimal path exceeds one of its `thresholds` may be too large.
    """
    if channel_count == 1:  # Inlining with a constant specializes the loop for the usual case.
        _fill_cost_matrix(workspace, np.int64(1), window, lane_count)
    else:
        _fill_cost_matrix(workspace, channel_count, window, lane_count)


@jit_inline
def _compute_cell_cost(
    workspace: DtwWorkspace, channel_count: int, first_channel: SimdVector, i: int, j: int
) -> SimdVector:
    """Return the squared distance of query step i, whose `first_channel` is loaded, from item step j."""
    query_values, item_values = workspace.queries.values, workspace.items.values
    difference = first_channel - load_vector(item_values, j * channel_count * LANE_COUNT, LANE_COUNT)
    cost = difference * difference
    for channel in range(1, channel_count):
        difference = load_vector(query_values, (i * channel_count + channel) * LANE_COUNT, LANE_COUNT)
        difference -= load_vector(item_values, (j * channel_count + channel) * LANE_COUNT, LANE_COUNT)
        cost += difference * difference
    return cost


@jit_inline
def _is_viable(workspace: DtwWorkspace, lanes: int, j: int) -> bool:
    """Whether column j of the current row is within its threshold in any of `lanes`."""
    costs = load_vector(workspace.cost_row, (j + 1) * LANE_COUNT, LANE_COUNT)
    return lanes & (costs <= load_vector(workspace.thresholds, j * LANE_COUNT, LANE_COUNT)) != 0


@jit_inline
def _fill_cost_matrix(workspace: DtwWorkspace, channel_count: int, window: int, lane_count: int) -> None:
    cost_row, infinity = workspace.cost_row, broadcast_scalar(np.inf, LANE_COUNT)
    row_count, column_count, min_window, max_window = 0, 0, NO_WINDOW, 0
    for lane in range(lane_count):
        query_length, item_length = workspace.queries.lengths[lane], workspace.items.lengths[lane]
        workspace.windows[lane] = lane_window = max(window, abs(query_length - item_length))
        row_count, column_count = max(row_count, query_length), max(column_count, item_length)
        min_window, max_window = min(min_window, lane_window), max(max_window, lane_window)
    store_vector(workspace.total_costs, 0, infinity)
    windows = load_vector(workspace.windows, 0, LANE_COUNT)
    query_lengths = load_vector(workspace.queries.lengths, 0, LANE_COUNT)
    active_lanes = (1 << lane_count) - 1
    viable_start, viable_stop = 0, 0  # the columns of the previous row that hold its viable cells
    for i in range(row_count):
        first_channel = load_vector(workspace.queries.values, i * channel_count * LANE_COUNT, LANE_COUNT)
        start, band_stop = max(viable_start, i - max_window), min(column_count, i + max_window + 1)
        left = infinity
        diagonal = load_vector(cost_row, start * LANE_COUNT, LANE_COUNT) if start > viable_start else infinity
        if i == 0:
            diagonal = broadcast_scalar(0.0, LANE_COUNT)
        store_vector(cost_row, (viable_stop + 1) * LANE_COUNT, infinity)

        stop = min(viable_stop + 1, band_stop)
        for j in range(start, stop):
            above = load_vector(cost_row, (j + 1) * LANE_COUNT, LANE_COUNT)
            predecessor = compute_lane_min(compute_lane_min(above, diagonal), left)
            left = predecessor + _compute_cell_cost(workspace, channel_count, first_channel, i, j)
            if abs(i - j) > min_window:
                left = select_lanes(windows >= abs(i - j), left, np.inf)
            store_vector(cost_row, (j + 1) * LANE_COUNT, left)
            diagonal = above
        # Further cells have no viable predecessor in the previous row, so only the left one counts.
        while stop < band_stop and _is_viable(workspace, active_lanes, stop - 1):
            left = left + _compute_cell_cost(workspace, channel_count, first_channel, i, stop)
            left = select_lanes(windows >= abs(i - stop), left, np.inf)
            stop += 1
            store_vector(cost_row, stop * LANE_COUNT, left)

        finished_lanes = active_lanes & (query_lengths == i + 1)
        active_lanes ^= finished_lanes
        while finished_lanes:
            lane = count_trailing_zeros(finished_lanes)
            finished_lanes &= finished_lanes - 1
            item_length = workspace.items.lengths[lane]
            if start < item_length <= stop:
                workspace.total_costs[lane] = cost_row[item_length * LANE_COUNT + lane]

        viable_start, viable_stop = start, stop
        while viable_start < viable_stop and not _is_viable(workspace, active_lanes, viable_start):
            viable_start += 1
        if viable_start >= viable_stop or workspace.stop_flag[0]:
            return
        while not _is_viable(workspace, active_lanes, viable_stop - 1):
            viable_stop -= 1
