"""Decide which queries of a batch scan which cells, and gather them into the groups that a tile takes."""

from typing import NamedTuple, Self

import numpy as np

from nearkin.kernels.compiler import jit_inline, jit_subroutine
from nearkin.kernels.copying import copy_values
from nearkin.kernels.instructions import count_trailing_zeros
from nearkin.kernels.simd import (
    allocate_aligned_zeros,
    broadcast_scalar,
    compute_lane_max,
    compute_lane_min,
    load_vector,
    store_vector,
)
from nearkin.kernels.tiles import Tile
from nearkin.search.exact.dense.int8.panels import PairBuffer, TileQueries
from nearkin.search.exact.dense.projection.cells import CELL_LANES, Cells


class Schedule(NamedTuple):
    """All queries that need a cell scan it one after another, while its codes are in the cache."""

    codes: np.ndarray  # the projected bytes of each query
    initial_scores: np.ndarray
    query_masks: np.ndarray  # [cell, word]: a bit for each query that has yet to scan the cell
    cell_squares: np.ndarray  # the result of `measure_boxes`
    group_indices: np.ndarray  # the queries of the current group
    group: TileQueries
    pairs: PairBuffer

    @classmethod
    def allocate(cls, tile: Tile, cells: Cells, codes: np.ndarray, initial_scores: np.ndarray) -> Self:
        return cls(
            codes,
            initial_scores,
            np.zeros((len(cells.offsets) - 1, -(-len(codes) // 64)), np.int64),
            np.empty(len(cells.max_errors), np.float32),
            np.empty(tile.query_count, np.int64),
            TileQueries(
                allocate_aligned_zeros((tile.query_count, codes.shape[1]), np.uint8),
                np.zeros((tile.query_count, initial_scores.shape[1]), np.int32),
                np.empty((tile.query_count, 3), np.float32),
            ),
            PairBuffer.allocate(tile, cells.max_row_count),
        )


@jit_subroutine
def measure_boxes(point: np.ndarray, lows: np.ndarray, highs: np.ndarray, squares: np.ndarray) -> None:
    """Write the squared distance from `point` to each box. `lows` and `highs` are indexed by [axis, box]."""
    for start in range(0, len(squares), CELL_LANES):
        totals = broadcast_scalar(np.float32(0), CELL_LANES)
        for axis in range(len(point)):
            index = axis * len(squares) + start
            raised = compute_lane_max(load_vector(lows, index, CELL_LANES), point[axis])
            differences = compute_lane_min(load_vector(highs, index, CELL_LANES), raised) - point[axis]
            totals += differences * differences
        store_vector(squares, start, totals)


@jit_inline
def schedule_query(schedule: Schedule, cell: int, query: int, is_needed: bool) -> None:
    schedule.query_masks[np.uint64(cell), np.uint64(query >> 6)] |= np.int64(is_needed) << (query & 63)


@jit_subroutine
def fill_group(schedule: Schedule, cell: int) -> int:
    """Move queries that need `cell` to the group, and return their count. No row passes for the padding."""
    query_mask, group, size = schedule.query_masks[cell], schedule.group, 0
    for word in range(len(query_mask)):
        while query_mask[word] and size < len(schedule.group_indices):
            query = np.uint64(64 * word + count_trailing_zeros(query_mask[word]))
            query_mask[word] &= query_mask[word] - 1
            schedule.group_indices[size] = query
            copy_values(schedule.codes[query], group.codes[size])
            copy_values(schedule.initial_scores[query], group.initial_scores[size])
            size += 1
    for slot in range(size, len(schedule.group_indices)):
        group.thresholds[slot, 0], group.thresholds[slot, 1], group.thresholds[slot, 2] = 0, 0, -np.inf
    return size
