"""Measure the items in the order of their lower bounds, until the next bound exceeds the collector's."""

from typing import NamedTuple

import numpy as np

from nearkin.distances.dtw import DTW
from nearkin.distances.ragged import RaggedArray
from nearkin.kernels.compiler import Kernel
from nearkin.kernels.sorting import quicksort_range
from nearkin.search.core.collectors import get_bound
from nearkin.search.exact.ragged.interruption import run_interruptibly
from nearkin.search.exact.ragged.method import RaggedMethod
from nearkin.search.exact.ragged.sink import ResultSink, is_allowed, report_distance
from nearkin.search.exact.series.dtw import (
    LANE_COUNT,
    NO_WINDOW,
    DtwWorkspace,
    FlatSeries,
    compute_total_costs,
    get_series_values,
    load_lane,
)
from nearkin.search.exact.series.lb_keogh import (
    ROUNDING_MARGIN,
    Envelope,
    fill_cost_bounds,
    fill_envelope,
    fill_thresholds,
)

# Most queries need only the first few candidates, so the rest are sorted on demand.
INITIAL_SORTED_COUNT = 8 * LANE_COUNT
SORTED_GROWTH = 8
MAX_UNINTERRUPTED_CELLS = 1 << 30  # of the cost matrices of one call, without pruning: about 0.3 s


class Operands(NamedTuple):
    """What every kernel of one call reads."""

    items: FlatSeries
    queries: FlatSeries
    window: int
    value_scale: float  # distance = sqrt(total cost) * value_scale


class CandidateQueue(NamedTuple):
    cost_bounds: np.ndarray
    item_indices: np.ndarray


class SeriesScan(RaggedMethod):
    def __init__(self, items: RaggedArray, metric: DTW) -> None:
        self._items, self._item_lengths = FlatSeries.from_ragged(items), items.lengths
        self._max_item_length = int(self._item_lengths.max())
        self._window = NO_WINDOW if metric.window is None else min(metric.window, NO_WINDOW)
        self._value_scale = metric.value_scale

    def collect_neighbors(self, queries: RaggedArray, sink: ResultSink) -> None:
        queue = CandidateQueue(np.empty(len(sink.rows)), np.empty(len(sink.rows), np.int64))
        workspace, envelope = self._allocate_workspace(queries), self._allocate_envelope(queries)
        arguments = (self._make_operands(queries), workspace, envelope, queue, sink)
        is_long = self._is_long(queries, len(queries), len(sink.rows))
        run_interruptibly(_scan_items, arguments, workspace.stop_flag, is_long)

    def compute_paired_distances(
        self, queries: RaggedArray, query_indices: np.ndarray, item_indices: np.ndarray
    ) -> np.ndarray:
        # A vector of pairs costs as much as its largest, so pairs of similar size go together.
        order = np.lexsort((self._item_lengths[item_indices], queries.lengths[query_indices]))
        operands, workspace = self._make_operands(queries), self._allocate_workspace(queries)
        distances = np.empty(len(item_indices))
        arguments = (operands, query_indices, item_indices, order, workspace, distances)
        is_long = self._is_long(queries, 1, len(item_indices))
        run_interruptibly(_fill_paired_distances, arguments, workspace.stop_flag, is_long)
        return distances

    def compute_lower_bounds(self, queries: RaggedArray) -> np.ndarray:
        """Return Keogh's bound on the distance from each query to each item."""
        cost_bounds = np.empty((len(queries), len(self._item_lengths)))
        _fill_bound_matrix(self._make_operands(queries), self._allocate_envelope(queries), cost_bounds)
        return np.sqrt(cost_bounds, out=cost_bounds) * self._value_scale

    def _is_long(self, queries: RaggedArray, query_count: int, pairs_per_query: int) -> bool:
        lane_count = query_count * max(pairs_per_query, LANE_COUNT)  # A single pair costs a whole vector.
        cell_count = int(queries.lengths.max()) * self._max_item_length * self._items.channel_count
        return lane_count * cell_count > MAX_UNINTERRUPTED_CELLS

    def _make_operands(self, queries: RaggedArray) -> Operands:
        return Operands(self._items, FlatSeries.from_ragged(queries), self._window, self._value_scale)

    def _allocate_workspace(self, queries: RaggedArray) -> DtwWorkspace:
        return DtwWorkspace.allocate(queries.lengths.max(), self._max_item_length, self._items.channel_count)

    def _allocate_envelope(self, queries: RaggedArray) -> Envelope:
        max_length = queries.lengths.max(initial=self._max_item_length)
        return Envelope.allocate(max_length, self._items.channel_count)


@Kernel
def _fill_bound_matrix(operands: Operands, envelope: Envelope, out: np.ndarray) -> None:
    for query in range(len(out)):
        query_values = get_series_values(operands.queries, query)
        fill_envelope(query_values, operands.items.channel_count, operands.window, envelope)
        fill_cost_bounds(query_values, operands.items, operands.window, envelope, out[query])


@Kernel
def _fill_paired_distances(
    operands: Operands,
    query_indices: np.ndarray,
    item_indices: np.ndarray,
    order: np.ndarray,
    workspace: DtwWorkspace,
    out: np.ndarray,
) -> None:
    for start in range(0, len(order), LANE_COUNT):
        pairs = order[start : start + LANE_COUNT]
        for lane in range(len(pairs)):
            load_lane(workspace.queries, lane, operands.queries, query_indices[pairs[lane]])
            load_lane(workspace.items, lane, operands.items, item_indices[pairs[lane]])
        compute_total_costs(workspace, operands.items.channel_count, operands.window, len(pairs))
        for lane in range(len(pairs)):
            out[pairs[lane]] = np.sqrt(workspace.total_costs[lane]) * operands.value_scale


@Kernel
def _scan_items(
    operands: Operands, workspace: DtwWorkspace, envelope: Envelope, queue: CandidateQueue, sink: ResultSink
) -> None:
    items, queries, window, value_scale = operands
    cost_bounds, item_indices = queue
    for query in range(len(queries.offsets) - 1):
        query_values = get_series_values(queries, query)
        fill_envelope(query_values, items.channel_count, window, envelope)
        fill_cost_bounds(query_values, items, window, envelope, cost_bounds)
        for lane in range(LANE_COUNT):
            load_lane(workspace.queries, lane, queries, query)

        candidate_count = sorted_count = position = 0
        for item in range(len(item_indices)):  # Keep the allowed items, without a branch.
            cost_bounds[candidate_count], item_indices[candidate_count] = cost_bounds[item], item
            candidate_count += is_allowed(sink, item)

        while position < candidate_count:
            if position == sorted_count:
                sorted_count = min(candidate_count, max(INITIAL_SORTED_COUNT, SORTED_GROWTH * sorted_count))
                # The casts keep Numba from compiling another variant for the literal 0.
                start, stop = np.int64(position), np.int64(candidate_count)
                quicksort_range(cost_bounds, item_indices, start, stop, start, sorted_count - 1)
            scaled_bound = get_bound(sink.collector, query) / value_scale
            max_cost = scaled_bound * scaled_bound * (1 + ROUNDING_MARGIN)
            lane_count, max_lane_count = 0, min(LANE_COUNT, sorted_count - position)
            # cost bound <= total cost, and the bounds ascend: past `max_cost`, no later item is a neighbor.
            while lane_count < max_lane_count and cost_bounds[position + lane_count] <= max_cost:
                load_lane(workspace.items, lane_count, items, item_indices[position + lane_count])
                lane_count += 1
            if lane_count == 0:
                break
            fill_thresholds(workspace, items.channel_count, window, lane_count, envelope, max_cost)
            compute_total_costs(workspace, items.channel_count, window, lane_count)
            for lane in range(lane_count):
                distance = np.sqrt(workspace.total_costs[lane]) * value_scale
                report_distance(sink, query, item_indices[position + lane], distance)
            position += lane_count
            if workspace.stop_flag[0]:
                return
