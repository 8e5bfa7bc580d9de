"""Compare each group of queries of similar length with the blocks of items, nearest in length first."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from nearkin.distances.ragged import RaggedArray
from nearkin.distances.strings import StringMetric
from nearkin.kernels.compiler import Kernel, jit_inline
from nearkin.kernels.instructions import count_trailing_zeros
from nearkin.kernels.simd import count_set_bits, load_vector
from nearkin.search.core.collectors import get_bound
from nearkin.search.exact.ragged.interruption import run_interruptibly
from nearkin.search.exact.ragged.method import RaggedMethod
from nearkin.search.exact.ragged.sink import ResultSink, is_bound_strict, report_distance
from nearkin.search.exact.strings.blocks import GROUP_SIZE, BlockWorkspace, Tile, count_tile_differences
from nearkin.search.exact.strings.myers import (
    EDIT_COUNT,
    MISMATCH_COUNT,
    MISMATCH_FRACTION,
    PairWorkspace,
    convert_count_to_distance,
    count_pair_differences,
)
from nearkin.search.exact.strings.sorted_strings import (
    BLOCK_SIZE,
    SortedStrings,
    find_candidate_lanes,
    sort_items,
    sort_queries,
)

MAX_SCALAR_PAIRS = 12  # A tile with so few candidates does not repay building the block's match masks.
NO_LIMIT = 1 << 30
# Long strings that are similar need only a narrow band, so a listed pair starts with one and widens it.
MIN_BANDED_LENGTH = 512
INITIAL_BAND = 64
BAND_GROWTH = 8
MAX_UNINTERRUPTED_CELLS = 1 << 32  # of the edit tables of one call, without pruning: about 0.3 s


class Operands(NamedTuple):
    """What every kernel of one call reads."""

    distance_kind: int
    items: SortedStrings
    queries: SortedStrings
    pair_workspace: PairWorkspace


class StringScan(RaggedMethod):
    query_group_size = GROUP_SIZE

    def __init__(self, items: RaggedArray, metric: StringMetric) -> None:
        if metric.allows_indels:
            self._distance_kind = EDIT_COUNT
        else:
            self._distance_kind = MISMATCH_FRACTION if metric.is_length_normalized else MISMATCH_COUNT
        self._items, self._vocabulary = sort_items(items)
        self._symbol_count = len(self._vocabulary.keys) + 1  # with the id of unknown symbols

    def order_queries(self, queries: RaggedArray) -> np.ndarray:
        return np.argsort(-queries.lengths)

    def collect_neighbors(self, queries: RaggedArray, sink: ResultSink) -> None:
        operands = self._make_operands(queries)
        workspace = BlockWorkspace.allocate(self._symbol_count, self._items, operands.queries)
        is_long = len(operands.queries.symbols) * len(self._items.symbols) > MAX_UNINTERRUPTED_CELLS
        run_interruptibly(
            _scan_blocks, (operands, workspace, sink), operands.pair_workspace.stop_flag, is_long
        )

    def compute_paired_distances(
        self, queries: RaggedArray, query_indices: np.ndarray, item_indices: np.ndarray
    ) -> np.ndarray:
        operands, distances = self._make_operands(queries), np.empty(len(item_indices))
        sorted_query_indices = operands.queries.compute_sorted_indices()[query_indices]
        arguments = (operands, sorted_query_indices, self._sorted_indices[item_indices], distances)
        max_cell_count = len(distances) * int(operands.queries.max_length) * int(self._items.max_length)
        is_long = max_cell_count > MAX_UNINTERRUPTED_CELLS
        run_interruptibly(_fill_paired_distances, arguments, operands.pair_workspace.stop_flag, is_long)
        return distances

    @cached_property
    def _sorted_indices(self) -> np.ndarray:
        return self._items.compute_sorted_indices()

    def _make_operands(self, queries: RaggedArray) -> Operands:
        sorted_queries = sort_queries(queries, self._vocabulary)
        workspace = PairWorkspace.allocate(self._symbol_count, sorted_queries)
        return Operands(self._distance_kind, self._items, sorted_queries, workspace)


@jit_inline
def _count_differences(operands: Operands, query: int, item: int, limit: int) -> int:
    items, queries = operands.items, operands.queries
    item_symbols = items.symbols[items.offsets[item] : items.offsets[item + 1]]
    query_symbols = queries.symbols[queries.offsets[query] : queries.offsets[query + 1]]
    return count_pair_differences(
        operands.distance_kind, item_symbols, query_symbols, limit, operands.pair_workspace
    )


@Kernel
def _fill_paired_distances(
    operands: Operands, query_indices: np.ndarray, item_indices: np.ndarray, out: np.ndarray
) -> None:
    for pair in range(len(out)):
        query, item = query_indices[pair], item_indices[pair]
        query_length = np.int64(operands.queries.lengths[query])
        item_length = np.int64(operands.items.lengths[item])
        limit = max_length = max(item_length, query_length)
        if operands.distance_kind == EDIT_COUNT and max_length > MIN_BANDED_LENGTH:
            limit = abs(item_length - query_length) + INITIAL_BAND
        while True:
            count = _count_differences(operands, query, item, limit)
            if count <= limit:
                break
            # distance <= count, so a band of `count` is certain to suffice.
            is_near_full_width = BAND_GROWTH * BAND_GROWTH * limit > max_length
            limit = count if is_near_full_width else min(BAND_GROWTH * limit, count)
        out[pair] = convert_count_to_distance(operands.distance_kind, count, item_length, query_length)


@jit_inline
def _filter_tile(operands: Operands, tile: Tile, workspace: BlockWorkspace, sink: ResultSink) -> int:
    """Set each slot's limit and candidate lanes, and return the number of candidate pairs."""
    items, queries, block_start = operands.items, operands.queries, tile.block_start
    lane_count = min(BLOCK_SIZE, len(items.original_indices) - block_start)
    used_lanes = -1 if lane_count == BLOCK_SIZE else (1 << lane_count) - 1
    min_length, max_length = items.lengths[block_start], items.lengths[block_start + lane_count - 1]
    min_row = sink.rows[items.block_min_indices[block_start // BLOCK_SIZE]]
    candidate_count = 0
    for slot in range(tile.group_size):
        query = tile.group_start + slot
        query_length, original_query = queries.lengths[query], queries.original_indices[query]
        max_count = get_bound(sink.collector, original_query)
        if operands.distance_kind == MISMATCH_FRACTION:
            # count / length <= bound implies count <= bound * length. The 0.5 covers rounding.
            max_count = max_count * max(query_length, max_length, 1) + 0.5
        else:  # Counts are integers, so count < bound is count <= bound - 1.
            max_count -= is_bound_strict(sink.collector, original_query, min_row)
        workspace.limits[slot] = limit = min(max(query_length, max_length), int(min(max_count, NO_LIMIT)))
        lanes = 0
        # distance >= |query_length - item_length|
        if min_length - limit <= query_length <= max_length + limit:
            lanes = used_lanes & find_candidate_lanes(items, block_start, queries, query, limit)
        workspace.candidate_lanes[slot] = lanes
        candidate_count += count_set_bits(lanes)
    return candidate_count


@jit_inline
def _search_tile(operands: Operands, tile: Tile, workspace: BlockWorkspace, sink: ResultSink) -> None:
    distance_kind, items, queries = operands.distance_kind, operands.items, operands.queries
    candidate_count = _filter_tile(operands, tile, workspace, sink)
    if candidate_count == 0:
        return
    is_vectorized = candidate_count > MAX_SCALAR_PAIRS
    if is_vectorized:
        count_tile_differences(
            distance_kind, items, queries, tile, workspace, operands.pair_workspace.stop_flag
        )
    for slot in range(tile.group_size):
        lanes, limit, query = workspace.candidate_lanes[slot], workspace.limits[slot], tile.group_start + slot
        if lanes and is_vectorized:
            lanes &= load_vector(workspace.counts, slot * BLOCK_SIZE, BLOCK_SIZE) <= limit
        while lanes:
            lane = count_trailing_zeros(lanes)
            lanes &= lanes - 1
            item = tile.block_start + lane
            if is_vectorized:
                count = np.int64(workspace.counts[slot * BLOCK_SIZE + lane])
            else:
                count = _count_differences(operands, query, item, limit)
            if count <= limit:
                item_length, query_length = items.lengths[item], queries.lengths[query]
                distance = convert_count_to_distance(distance_kind, count, item_length, query_length)
                report_distance(sink, queries.original_indices[query], items.original_indices[item], distance)


@Kernel
def _scan_blocks(operands: Operands, workspace: BlockWorkspace, sink: ResultSink) -> None:
    lengths, item_count = operands.items.lengths, len(operands.items.original_indices)
    query_count = len(operands.queries.original_indices)
    nearest_block = (
        0  # the start of the block nearest in length. The groups ascend in length, so it does too.
    )
    for group_start in range(0, query_count, GROUP_SIZE):
        group_size = min(GROUP_SIZE, query_count - group_start)
        median_length = operands.queries.lengths[group_start + group_size // 2]
        while (
            nearest_block + BLOCK_SIZE < item_count
            and lengths[nearest_block + BLOCK_SIZE - 1] < median_length
        ):
            nearest_block += BLOCK_SIZE
        shorter, longer = nearest_block - BLOCK_SIZE, nearest_block  # the next block in each direction
        while shorter >= 0 or longer < item_count:
            if shorter < 0 or (
                longer < item_count
                and lengths[longer] - median_length <= median_length - lengths[shorter + BLOCK_SIZE - 1]
            ):
                block_start, longer = longer, longer + BLOCK_SIZE
            else:
                block_start, shorter = shorter, shorter - BLOCK_SIZE
            _search_tile(operands, Tile(block_start, group_start, group_size), workspace, sink)
            if operands.pair_workspace.stop_flag[0]:
                return
