"""The algorithm of `myers` for a group of queries and a block of items, one item in each SIMD lane.

After each stripe, a query's band shrinks to the diagonals on which some lane can still end within the limit.
That is safe because the table never decreases along a diagonal. A query whose band is empty is finished.
"""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiler import jit_inline, jit_subroutine
from nearkin.kernels.cpu import get_cpu_features
from nearkin.kernels.simd import (
    SimdVector,
    allocate_aligned_zeros,
    broadcast_scalar,
    compute_lane_max,
    compute_lane_min,
    count_set_bits,
    load_bits,
    load_vector,
    select_lanes,
    store_sign_bits,
    store_vector,
)
from nearkin.search.exact.strings.myers import EDIT_COUNT, advance_column, get_band_diagonals
from nearkin.search.exact.strings.sorted_strings import BLOCK_SIZE, SortedStrings

STRIPE_ROWS = 32  # one for each bit of a lane
GROUP_SIZE = 256  # queries that share the cost of building a block's match masks
MAX_SYMBOLS_FOR_FULL_CLEAR = 128  # Up to this many, zeroing all masks is faster than revisiting the items.
# A stripe of the band is filled for this many lanes at a time, whose bit vectors fit the registers.
PASS_LANES = BLOCK_SIZE if "avx512f" in get_cpu_features() else 16
CARRY_BYTES = BLOCK_SIZE // 8  # a bit for each lane


class Tile(NamedTuple):
    """A block of items and a group of queries. A query's `slot` is its index in the group."""

    block_start: int
    group_start: int
    group_size: int


class BlockWorkspace(NamedTuple):
    """The arrays from `candidate_lanes` on are indexed by slot; the last two hold a vector for each slot."""

    match_masks: np.ndarray  # for each symbol and lane, the stripe's rows that hold it; zero between uses
    row_masks: np.ndarray  # for each lane, the stripe's rows that its item has
    carries: np.ndarray  # for each column of each query, the lanes with not_hp and with hn in the last row
    candidate_lanes: np.ndarray  # a bit for each lane that may be within the limit
    limits: np.ndarray
    band_starts: np.ndarray  # the band's first column
    band_stops: np.ndarray
    left_values: np.ndarray  # each lane's table value at the band's left edge
    counts: np.ndarray  # each lane's value at the band's right edge, plus the number of columns after it

    @classmethod
    def allocate(cls, symbol_count: int, items: SortedStrings, queries: SortedStrings) -> "BlockWorkspace":
        match_masks = allocate_aligned_zeros(symbol_count * BLOCK_SIZE, np.int32)
        carries = np.empty(2 * len(queries.symbols) if items.max_length > STRIPE_ROWS else 0, np.int64)
        slot_scalars = np.empty((4, GROUP_SIZE), np.int64)
        slot_vectors = np.empty((2, GROUP_SIZE * BLOCK_SIZE), np.int32)
        return cls(match_masks, np.empty(BLOCK_SIZE, np.int32), carries, *slot_scalars, *slot_vectors)


@jit_subroutine
def count_tile_differences(
    distance_kind: int,
    items: SortedStrings,
    queries: SortedStrings,
    tile: Tile,
    workspace: BlockWorkspace,
    stop_flag: np.ndarray,
) -> None:
    """Set each slot's `counts`. The count of a candidate lane is exact if it is within the slot's limit."""
    block_start, match_masks = tile.block_start, workspace.match_masks
    lengths, min_length = load_vector(items.lengths, block_start, BLOCK_SIZE), items.lengths[block_start]
    max_length = items.lengths[min(block_start + BLOCK_SIZE, len(items.original_indices)) - 1]
    for stripe_start in range(0, max(max_length, 1), STRIPE_ROWS):
        stripe_stop = stripe_start + STRIPE_ROWS
        _set_match_masks(items, block_start, stripe_start, match_masks)
        row_masks = _get_row_masks(lengths, stripe_start)
        store_vector(workspace.row_masks, 0, row_masks)
        unfinished_lanes = lengths > stripe_start if stripe_start else -1
        remaining_lanes = 0
        for slot in range(tile.group_size):
            if not workspace.candidate_lanes[slot] & unfinished_lanes:
                continue
            query_start = queries.offsets[tile.group_start + slot]
            query = queries.symbols[query_start : queries.offsets[tile.group_start + slot + 1]]
            if distance_kind != EDIT_COUNT:
                if stripe_start:
                    counts = load_vector(workspace.counts, slot * BLOCK_SIZE, BLOCK_SIZE)
                else:
                    counts = compute_lane_max(lengths, len(query))
                counts -= _count_stripe_matches(query, stripe_start, match_masks)
                store_vector(workspace.counts, slot * BLOCK_SIZE, counts)
            elif max_length <= STRIPE_ROWS:
                counts = _count_single_stripe_edits(query, row_masks, match_masks)
                store_vector(workspace.counts, slot * BLOCK_SIZE, counts)
            else:
                carries = workspace.carries[2 * query_start :]
                if stripe_start == 0:
                    _initialize_band(len(query), min_length, max_length, slot, workspace)
                _fill_stripe(query, carries, stripe_start, slot, workspace)
                _shrink_band(len(query), carries, lengths - stripe_stop, slot, workspace)
            remaining_lanes |= workspace.candidate_lanes[slot]
        _clear_match_masks(items, block_start, stripe_start, match_masks)
        if not remaining_lanes & (lengths > stripe_stop) or stop_flag[0]:
            return


@jit_inline
def _get_row_masks(lengths: SimdVector, stripe_start: int) -> SimdVector:
    """Return, for each lane, a bit for each row of the stripe that its item has."""
    overhang = broadcast_scalar(np.int32(stripe_start + STRIPE_ROWS), BLOCK_SIZE) - lengths
    unused_bits = compute_lane_min(compute_lane_max(overhang, 0), STRIPE_ROWS - 1)
    return select_lanes(lengths > stripe_start, broadcast_scalar(np.int32(-1), BLOCK_SIZE) >> unused_bits, 0)


@jit_inline
def _count_stripe_matches(query: np.ndarray, stripe_start: int, match_masks: np.ndarray) -> SimdVector:
    """Count, in each lane, the symbols of the stripe that equal the query's at the same position."""
    matches = broadcast_scalar(np.int32(0), BLOCK_SIZE)
    for position in range(stripe_start, min(stripe_start + STRIPE_ROWS, len(query))):
        row_bit = 1 << position - stripe_start
        matches |= load_vector(match_masks, query[position] * BLOCK_SIZE, BLOCK_SIZE) & row_bit
    return count_set_bits(matches)


@jit_inline
def _count_single_stripe_edits(
    query: np.ndarray, row_masks: SimdVector, match_masks: np.ndarray
) -> SimdVector:
    zero = broadcast_scalar(np.int32(0), BLOCK_SIZE)
    vp, vn = ~zero, zero
    for symbol in query:
        matches = load_vector(match_masks, symbol * BLOCK_SIZE, BLOCK_SIZE)
        vp, vn, _, _ = advance_column(matches, vp, vn, zero, zero)
    return count_set_bits(vp & row_masks) - count_set_bits(vn & row_masks) + len(query)


@jit_inline
def _initialize_band(
    query_length: int, min_length: int, max_length: int, slot: int, workspace: BlockWorkspace
) -> None:
    _, max_diagonal = get_band_diagonals(query_length, min_length, max_length, workspace.limits[slot])
    workspace.band_starts[slot], workspace.band_stops[slot] = 0, max_diagonal
    store_vector(workspace.left_values, slot * BLOCK_SIZE, broadcast_scalar(np.int32(0), BLOCK_SIZE))
    store_vector(workspace.counts, slot * BLOCK_SIZE, broadcast_scalar(np.int32(query_length), BLOCK_SIZE))


@jit_inline
def _fill_stripe(
    query: np.ndarray, carries: np.ndarray, stripe_start: int, slot: int, workspace: BlockWorkspace
) -> None:
    """Fill one stripe of the band, whose right edge first moves `STRIPE_ROWS` columns along its diagonal."""
    stop = min(len(query), workspace.band_stops[slot] + STRIPE_ROWS)
    for column in range(workspace.band_stops[slot] if stripe_start else 0, stop):
        carries[2 * column], carries[2 * column + 1] = 0, 0  # outside the previous band: +1 in every lane
    workspace.band_stops[slot] = stop
    for first_lane in range(0, BLOCK_SIZE, PASS_LANES):
        if not (workspace.candidate_lanes[slot] >> first_lane) << BLOCK_SIZE - PASS_LANES:
            continue  # No lane of this pass is a candidate.
        vn = broadcast_scalar(np.int32(0), PASS_LANES)
        vp = ~vn
        for column in range(workspace.band_starts[slot], stop):
            mask_start = query[np.uint64(column)] * BLOCK_SIZE + first_lane
            matches = load_vector(workspace.match_masks, mask_start, PASS_LANES)
            not_hp_byte = 2 * column * CARRY_BYTES + first_lane // 8
            not_hp_carry = load_bits(carries, not_hp_byte, PASS_LANES)
            hn_carry = load_bits(carries, not_hp_byte + CARRY_BYTES, PASS_LANES)
            vp, vn, not_hp, hn = advance_column(matches, vp, vn, not_hp_carry, hn_carry)
            store_sign_bits(carries, not_hp_byte, not_hp)  # The sign bit is the stripe's last row.
            store_sign_bits(carries, not_hp_byte + CARRY_BYTES, hn)
        row_masks = load_vector(workspace.row_masks, first_lane, PASS_LANES)
        counts = load_vector(workspace.counts, slot * BLOCK_SIZE + first_lane, PASS_LANES)
        counts = counts + count_set_bits(vp & row_masks) - count_set_bits(vn & row_masks)
        store_vector(workspace.counts, slot * BLOCK_SIZE + first_lane, counts)


@jit_inline
def _exceeds_limit(
    values: SimdVector, remaining_columns: int, remaining_rows: SimdVector, lanes: int, limit: int
) -> bool:
    """Whether, in all of `lanes`, every path through the cell with these `values` exceeds `limit`."""
    # distance >= value + |remaining_rows - remaining_columns|, since the suffixes differ in length by that.
    difference = remaining_rows - remaining_columns
    return not lanes & (compute_lane_max(values + difference, values - difference) <= limit)


@jit_inline
def _apply_deltas(values: SimdVector, increment_lanes: int, decrement_lanes: int) -> SimdVector:
    return select_lanes(increment_lanes, values + 1, select_lanes(decrement_lanes, values - 1, values))


@jit_inline
def _shrink_band(
    query_length: int, carries: np.ndarray, remaining_rows: SimdVector, slot: int, workspace: BlockWorkspace
) -> None:
    """Move both edges of the band inwards along the stripe's last row, past the cells that cannot matter."""
    lanes, limit = workspace.candidate_lanes[slot] & (remaining_rows > 0), workspace.limits[slot]
    if not lanes:
        return
    start, stop = workspace.band_starts[slot], workspace.band_stops[slot]
    left_values = load_vector(workspace.left_values, slot * BLOCK_SIZE, BLOCK_SIZE) + STRIPE_ROWS
    while _exceeds_limit(left_values, query_length - start, remaining_rows, lanes, limit):
        if start == stop:
            workspace.candidate_lanes[slot] ^= lanes
            return
        left_values = _apply_deltas(left_values, ~carries[2 * start], carries[2 * start + 1])
        start += 1
    counts = load_vector(workspace.counts, slot * BLOCK_SIZE, BLOCK_SIZE)
    right_values = counts - (query_length - stop)
    while stop > start and _exceeds_limit(right_values, query_length - stop, remaining_rows, lanes, limit):
        stop -= 1
        right_values = _apply_deltas(right_values, carries[2 * stop + 1], ~carries[2 * stop])  # in reverse
    workspace.band_starts[slot], workspace.band_stops[slot] = start, stop
    store_vector(workspace.left_values, slot * BLOCK_SIZE, left_values)
    counts = select_lanes(lanes, right_values + (query_length - stop), counts)
    store_vector(workspace.counts, slot * BLOCK_SIZE, counts)


@jit_subroutine
def _set_match_masks(
    items: SortedStrings, block_start: int, stripe_start: int, match_masks: np.ndarray
) -> None:
    for lane in range(BLOCK_SIZE):
        start, row_bit = items.offsets[block_start + lane] + stripe_start, 1
        for index in range(start, min(start + STRIPE_ROWS, items.offsets[block_start + lane + 1])):
            match_masks[np.uint64(items.symbols[np.uint64(index)] * BLOCK_SIZE + lane)] |= row_bit
            row_bit += row_bit


@jit_inline
def _clear_match_masks(
    items: SortedStrings, block_start: int, stripe_start: int, match_masks: np.ndarray
) -> None:
    if len(match_masks) <= MAX_SYMBOLS_FOR_FULL_CLEAR * BLOCK_SIZE:
        for start in range(0, len(match_masks), BLOCK_SIZE):
            store_vector(match_masks, start, broadcast_scalar(np.int32(0), BLOCK_SIZE))
        return
    for lane in range(BLOCK_SIZE):
        start = items.offsets[block_start + lane] + stripe_start
        for index in range(start, min(start + STRIPE_ROWS, items.offsets[block_start + lane + 1])):
            match_masks[items.symbols[index] * BLOCK_SIZE + lane] = 0
