"""Find rows that are probably among each query's k nearest, from the projected bytes of its nearest cells.

Measured first, they give a bound that is nearly final. They never decide a result.
"""

import numpy as np

from nearkin.kernels.compiler import Kernel, jit_inline
from nearkin.kernels.sorting import insert_sorted
from nearkin.kernels.static import StaticValue
from nearkin.kernels.tiles import Tile, configure_tile_registers
from nearkin.search.core.collectors import TopKCollector, get_bound, offer_neighbor
from nearkin.search.exact.dense.candidates import is_excluded
from nearkin.search.exact.dense.int8.panels import Panels, list_passing_pairs
from nearkin.search.exact.dense.projection.cells import CELL_ALIGNMENT, Cells
from nearkin.search.exact.dense.projection.encoding import PROJECTED, EncodedRows
from nearkin.search.exact.dense.projection.schedule import Schedule, fill_group, measure_boxes, schedule_query


def find_seeds(
    tile: StaticValue[Tile],
    panels: Panels,
    cells: Cells,
    row_filter: tuple[np.ndarray, np.ndarray],
    queries: EncodedRows,
    schedule: Schedule,
    k: int,
    cell_count: int,
) -> np.ndarray:
    """Return k ascending indices into the panels for each query. Missing ones are beyond the last row.

    `row_filter` is the allowed mask and the duplicate links of `StoredVectors`.
    """
    seeds = TopKCollector.allocate(len(queries.points), k)
    panel_count = -(-cells.max_row_count // tile.value.row_count)
    scores = np.empty((panel_count, tile.value.query_count, tile.value.row_count), np.int32)
    nearest_cells = np.empty(cell_count, np.float32), np.empty(cell_count, np.int64)
    _collect_seeds(tile, panels, cells, row_filter, queries, schedule, nearest_cells, scores, seeds)
    return np.sort(seeds.finalize_result().rows, axis=1)


@jit_inline
def is_seed(seeds: np.ndarray, index: int) -> bool:
    """Binary search in one query's seeds, without a branch to mispredict."""
    start, length = 0, len(seeds)
    while length > 1:
        half = length >> 1
        start += half * (seeds[np.uint64(start + half)] <= index)
        length -= half
    return length > 0 and seeds[start] == index


@Kernel
def _collect_seeds(
    tile: Tile,
    panels: Panels,
    cells: Cells,
    row_filter: tuple[np.ndarray, np.ndarray],
    queries: EncodedRows,
    schedule: Schedule,
    nearest_cells: tuple[np.ndarray, np.ndarray],
    scores: np.ndarray,
    seeds: TopKCollector,
) -> None:
    """Rank rows by `-(scale * score + A * size)`, the part of the tile's test that depends on the row."""
    for query in range(len(queries.points)):
        measure_boxes(queries.points[query], cells.centroids, cells.centroids, schedule.cell_squares)
        _schedule_nearest_cells(schedule, query, nearest_cells[0], nearest_cells[1])
    thresholds, pairs, lane_count = schedule.group.thresholds, schedule.pairs, np.uint64(tile.row_count)
    configure_tile_registers(tile, True)
    for cell in range(len(schedule.query_masks)):
        while True:
            group_size = fill_group(schedule, cell)
            if group_size == 0:
                break
            # Blocks double in length, since thresholds change only between them.
            start, block_rows = cells.offsets[cell], CELL_ALIGNMENT
            while start < cells.offsets[cell + 1]:
                stop = min(start + block_rows, cells.offsets[cell + 1])
                for slot in range(group_size):
                    query = schedule.group_indices[slot]
                    thresholds[slot, 0], thresholds[slot, 1] = -0.5 / queries.stats[query, PROJECTED, 0], 0
                    thresholds[slot, 2] = get_bound(seeds, query)
                for pair in range(
                    list_passing_pairs(tile, panels, start, stop, schedule.group, group_size, pairs, scores)
                ):
                    pair_slot, index = pairs.slots[pair], pairs.indices[pair]
                    stats, lane = panels.stats[index // lane_count], index % lane_count
                    offset = index - np.uint64(start)
                    score = scores[offset // lane_count, pair_slot, lane]
                    estimate = -(stats[0, lane] * score + thresholds[pair_slot, 0] * stats[1, lane])
                    if not is_excluded(row_filter[0], row_filter[1], panels.rows[index]):
                        offer_neighbor(
                            seeds, schedule.group_indices[pair_slot], estimate, start + np.int64(offset)
                        )
                start, block_rows = stop, 2 * block_rows
    configure_tile_registers(tile, False)


@jit_inline
def _schedule_nearest_cells(schedule: Schedule, query: int, squares: np.ndarray, cells: np.ndarray) -> None:
    """`squares` and `cells` are scratch for as many cells as are to be scheduled."""
    last_rank = len(cells) - 1
    for cell in range(len(schedule.query_masks)):
        square = schedule.cell_squares[cell]
        if cell <= last_rank or square < squares[last_rank]:
            insert_sorted(squares, cells, np.int64(0), min(cell, last_rank), square, cell)
    for cell in cells:
        schedule_query(schedule, cell, query, np.bool_(True))
