"""Scan each query's probed lists in 8 bits, and shortlist the rows with the least estimated distances.

Each list is read once for all the queries that probe it, yet no query's shortlist depends on the others.
"""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiler import jit_inline, jit_subroutine
from nearkin.kernels.estimates import ESTIMATE_LANES, estimate_tile_distances, insert_sorted_key, mask_at_most
from nearkin.kernels.instructions import count_trailing_zeros
from nearkin.kernels.static import StaticValue
from nearkin.kernels.tiles import Tile
from nearkin.search.approximate.ivf.lists import PackedLists
from nearkin.search.approximate.ivf.probes import Probes, schedule_probes
from nearkin.search.approximate.ivf.query_codes import (
    LIMIT,
    PackedRows,
    QueryCodes,
    QueryGroup,
    estimate_group,
    load_query,
)
from nearkin.search.approximate.ivf.shortlists import (
    from_ordered_int,
    pack_key,
    to_ordered_int,
    unpack_estimate,
)

SEED_ROWS, SEED_BISECTIONS = 512, 6


class RowFilter(NamedTuple):
    """Which nodes may enter a shortlist. The last two fields are as in `StoredVectors`."""

    node_rows: np.ndarray
    allowed_mask: np.ndarray
    next_duplicate: np.ndarray


@jit_subroutine
def fill_shortlists(
    tile: Tile,
    threshold: StaticValue,
    lists: PackedLists,
    row_filter: RowFilter,
    queries: QueryCodes,
    group: QueryGroup,
    probes: Probes,
    seeds: np.ndarray,
    shortlists: np.ndarray,
) -> int:
    """Also fill `probes.query_order`, and return how many queries it holds: those that probe any list.

    Each query scans its nearest list first, after which few rows of the others enter its shortlist. `seeds`
    is scratch, with `SEED_ROWS` columns for each slot of the group.
    """
    ordered_count = 0
    for is_nearest in (True, False):
        schedule_probes(probes, is_nearest)
        for word in range(len(probes.pending_lists)):
            while probes.pending_lists[word]:
                bits = probes.pending_lists[word]
                list_id = word * ESTIMATE_LANES + count_trailing_zeros(bits)
                group_size = _fill_group(
                    tile, threshold, probes.query_masks[list_id], queries, group, shortlists
                )
                if group_size < tile.query_count:
                    probes.pending_lists[word] = bits & bits - 1
                for slot in range(group_size * is_nearest):
                    probes.query_order[ordered_count] = group.query_indices[slot]
                    ordered_count += 1
                start, stop = lists.panel_offsets[list_id], lists.panel_offsets[list_id + (group_size > 0)]
                if is_nearest and start < stop and not len(row_filter.allowed_mask):
                    start = _seed_shortlists(tile, lists, start, stop, group, group_size, seeds, shortlists)
                for panel in range(start, stop):
                    _scan_panel(tile, lists, panel, row_filter, group, group_size, shortlists)
    return ordered_count


@jit_inline
def is_node_allowed(row_filter: RowFilter, node: int) -> bool:
    """Whether the node's row, or one of the duplicates that it stands for, passes the filter."""
    if not len(row_filter.allowed_mask):
        return True
    row = row_filter.node_rows[node]
    while row >= 0 and not row_filter.allowed_mask[row]:
        row = row_filter.next_duplicate[row] if len(row_filter.next_duplicate) else -1
    return row >= 0


@jit_inline
def _fill_group(
    tile: Tile,
    threshold: StaticValue,
    query_mask: np.ndarray,
    queries: QueryCodes,
    group: QueryGroup,
    shortlists: np.ndarray,
) -> int:
    """Load queries that probe one list into the group, clear their bits, and return how many they are."""
    group_size = 0
    for word in range(len(query_mask)):
        while query_mask[word] and group_size < tile.query_count:
            query = 64 * word + count_trailing_zeros(query_mask[word])
            query_mask[word] &= query_mask[word] - 1
            load_query(threshold, group, group_size, queries, query)
            group.coefficients[group_size, LIMIT] = unpack_estimate(shortlists[query, -1])
            group_size += 1
        if group_size == tile.query_count:
            break
    if group_size:
        for slot in range(group_size, tile.query_count):
            group.coefficients[slot, LIMIT] = np.nan
    return group_size


@jit_inline
def _seed_shortlists(
    tile: Tile,
    lists: PackedLists,
    start: int,
    stop: int,
    group: QueryGroup,
    group_size: int,
    seeds: np.ndarray,
    shortlists: np.ndarray,
) -> int:
    """Fill the group's empty shortlists from the first of the panels `start:stop`. Return the next panel.

    Finding the limit first saves the many insertions that later rows would undo.
    """
    stop = min(stop, start + SEED_ROWS // tile.row_count)
    estimate_group(
        tile, PackedRows(lists.codes[start:stop], lists.stats[start:stop]), group, group_size, seeds
    )
    row_count = (stop - start) * tile.row_count
    for slot in range(group_size):
        estimates, keys = seeds[slot, :row_count], shortlists[group.query_indices[slot]]
        limit = _bound_smallest(estimates, len(keys))
        for offset in range(0, row_count, ESTIMATE_LANES):
            bits = mask_at_most(estimates, offset, limit) & (1 << min(row_count - offset, ESTIMATE_LANES)) - 1
            while bits:
                index, bits = np.uint64(offset + count_trailing_zeros(bits)), bits & bits - 1
                panel, lane = (
                    start + np.int64(index // np.uint64(tile.row_count)),
                    index % np.uint64(tile.row_count),
                )
                insert_sorted_key(keys, pack_key(estimates[index], lists.nodes[panel, lane]))
        group.coefficients[slot, LIMIT] = unpack_estimate(keys[-1])
    return stop


@jit_inline
def _bound_smallest(estimates: np.ndarray, count: int) -> np.float32:
    """Return a limit that `count` of the estimates do not exceed, and few more; or else their maximum."""
    min_key, max_key, first = np.int32(0x7FFF_FFFF), np.int32(-0x8000_0000), estimates[0]
    for j in range(len(estimates)):
        key = to_ordered_int(estimates[j] if estimates[j] == estimates[j] else first)  # Padding is NaN.
        min_key, max_key = min(min_key, key), max(max_key, key)
    low, high = from_ordered_int(np.int64(min_key)), from_ordered_int(np.int64(max_key))
    for _ in range(SEED_BISECTIONS):
        middle, inside_count = np.float32(0.5) * low + np.float32(0.5) * high, np.int32(0)
        for j in range(len(estimates)):
            inside_count = np.int32(inside_count + np.int32(estimates[j] <= middle))
        low, high = middle if inside_count < count else low, high if inside_count < count else middle
    return high


@jit_inline
def _scan_panel(
    tile: Tile,
    lists: PackedLists,
    panel: int,
    row_filter: RowFilter,
    group: QueryGroup,
    group_size: int,
    shortlists: np.ndarray,
) -> None:
    words = estimate_tile_distances(
        tile, lists.codes[panel], lists.stats[panel], group, group_size, group.estimates
    )
    for word in range(tile.mask_word_count):
        bits = words[word]
        while bits:
            bit = np.uint64(64 * word + count_trailing_zeros(bits))
            bits &= bits - 1
            slot, lane = bit // np.uint64(tile.row_count), bit % np.uint64(tile.row_count)
            keys, node = shortlists[np.uint64(group.query_indices[slot])], lists.nodes[panel, lane]
            if is_node_allowed(row_filter, node):
                insert_sorted_key(keys, pack_key(group.estimates[slot, lane], node))
                group.coefficients[slot, LIMIT] = unpack_estimate(keys[-1])
