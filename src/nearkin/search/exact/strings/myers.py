"""Myers's bit-parallel edit distance, and the distance of one pair of strings.

The dynamic-programming table has a row for each symbol of the item and a column for each symbol of the query.
Adjacent cells differ by at most 1, so a stripe of rows in one column is two bit vectors. In the usual
notation, `vp` and `vn` mark the vertical deltas of +1 and -1, and `hp` and `hn` the horizontal ones. A few
word operations give the next column. Each stripe passes the next one its last row's horizontal deltas.
`hp` is kept as its complement, `not_hp`, so that every negation is part of an and-not instruction.

Only a band of the table is filled (Ukkonen). For lengths n and m, a path through a cell on the diagonal
d = column - row costs at least |d| + |n - m - d|. Outside the band every delta is taken as +1, which is the
cost of a real path. So a result is never too small, and is exact if it is within the limit.
"""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiler import jit_inline, jit_subroutine
from nearkin.kernels.simd import SimdVector, count_set_bits
from nearkin.search.exact.strings.sorted_strings import SortedStrings

EDIT_COUNT, MISMATCH_COUNT, MISMATCH_FRACTION = range(3)  # the values of `distance_kind`
WORD_BITS = 64  # rows in a stripe


class PairWorkspace(NamedTuple):
    match_masks: np.ndarray  # for each symbol, the rows of the stripe that hold it; zero between uses
    carries: np.ndarray  # for each column, not_hp and hn of the previous stripe's last row
    stop_flag: np.ndarray  # see `run_interruptibly`

    @classmethod
    def allocate(cls, symbol_count: int, queries: SortedStrings) -> "PairWorkspace":
        carries = np.empty(2 * queries.max_length, np.uint64)
        return cls(np.zeros(symbol_count, np.uint64), carries, np.zeros(1, np.bool_))


@jit_inline
def advance_column[Bits: (np.uint64, SimdVector)](
    matches: Bits, vp: Bits, vn: Bits, not_hp_carry: Bits, hn_carry: Bits
) -> tuple[Bits, Bits, Bits, Bits]:
    """Return `vp`, `vn`, `not_hp` and `hn` of the next column. The carries come from the row above."""
    matches = matches | hn_carry
    diagonal_zero = (((matches & vp) + vp) ^ vp) | (matches | vn)
    not_hp, hn = ~vn & (diagonal_zero | vp), diagonal_zero & vp
    shifted_not_hp, shifted_hn = (not_hp + not_hp) | not_hp_carry, (hn + hn) | hn_carry
    return shifted_hn | (~diagonal_zero & shifted_not_hp), ~shifted_not_hp & diagonal_zero, not_hp, hn


@jit_inline
def get_band_diagonals(query_length: int, min_length: int, max_length: int, limit: int) -> tuple[int, int]:
    """Return the lowest and highest diagonal of a path of at most `limit` edits, for these item lengths."""
    # |d| + |n - m - d| <= limit implies (n - m - limit) / 2 <= d <= (n - m + limit) / 2.
    return (query_length - max_length - limit) // 2, (query_length - min_length + limit + 1) // 2


@jit_inline
def convert_count_to_distance(distance_kind: int, count: int, item_length: int, query_length: int) -> float:
    return count / max(item_length, query_length, 1) if distance_kind == MISMATCH_FRACTION else float(count)


@jit_subroutine
def count_pair_differences(
    distance_kind: int, item: np.ndarray, query: np.ndarray, limit: int, workspace: PairWorkspace
) -> int:
    """Return the number of edits or mismatches if it is at most `limit`, and otherwise a larger number.

    `limit` must be at least the difference of the lengths.
    """
    if distance_kind == EDIT_COUNT:
        return _count_edits(item, query, limit, workspace)
    count = max(len(item), len(query))
    for position in range(min(len(item), len(query))):
        count -= item[position] == query[position]
    return count


@jit_inline
def _count_edits(item: np.ndarray, query: np.ndarray, limit: int, workspace: PairWorkspace) -> int:
    match_masks, carries = workspace.match_masks, workspace.carries
    one, zero, last_bit = np.uint64(1), np.uint64(0), np.uint64(WORD_BITS - 1)
    min_diagonal, max_diagonal = get_band_diagonals(len(query), len(item), len(item), limit)
    distance, previous_stop = len(query), 0
    for stripe_start in range(0, len(item), WORD_BITS):
        row_count = min(WORD_BITS, len(item) - stripe_start)
        for row in range(row_count):
            match_masks[np.uint32(item[stripe_start + row])] |= one << np.uint64(row)
        vp, vn = ~zero, zero
        if len(item) <= WORD_BITS:
            for symbol in query:
                vp, vn, _, _ = advance_column(match_masks[np.uint32(symbol)], vp, vn, zero, zero)
        else:
            if workspace.stop_flag[0]:
                return 0
            stop = min(len(query), stripe_start + WORD_BITS + max_diagonal)
            for column in range(previous_stop, stop):  # outside the previous stripe's band
                carries[2 * column], carries[2 * column + 1] = zero, zero
            for column in range(max(0, stripe_start + min_diagonal), stop):
                hp_index, hn_index = np.uint64(2 * column), np.uint64(2 * column + 1)
                matches = match_masks[np.uint32(query[np.uint64(column)])]
                vp, vn, not_hp, hn = advance_column(matches, vp, vn, carries[hp_index], carries[hn_index])
                carries[hp_index], carries[hn_index] = not_hp >> last_bit, hn >> last_bit
            previous_stop = stop
        unused_bits = np.uint64(WORD_BITS - row_count)
        distance += count_set_bits(vp << unused_bits) - count_set_bits(vn << unused_bits)
        for row in range(row_count):
            match_masks[np.uint32(item[stripe_start + row])] = zero
    return distance
