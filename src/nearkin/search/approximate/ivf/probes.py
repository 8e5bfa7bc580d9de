"""Choose the lists that each query probes: the nearest, until they hold its budget of rows."""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiler import jit_inline, jit_subroutine
from nearkin.kernels.estimates import ESTIMATE_LANES, mask_at_most
from nearkin.kernels.instructions import count_trailing_zeros
from nearkin.search.approximate.ivf.shortlists import from_ordered_int, to_ordered_int

MAX_BISECTIONS = 40
NO_PROBE = -1  # the nearest list of a query that cannot be quantized


class Probes(NamedTuple):
    """The probed lists of a batch of queries."""

    nearest_lists: np.ndarray
    list_masks: np.ndarray  # for each query, a bit for each list, in words of `ESTIMATE_LANES`
    query_masks: np.ndarray  # for each list, a bit for each query that has yet to scan it
    pending_lists: np.ndarray  # a bit for each list with such a query
    query_order: np.ndarray  # by nearest list, since such queries go on to read the same rows

    @classmethod
    def allocate(cls, query_count: int, list_count: int) -> "Probes":
        return cls(
            np.empty(query_count, np.int64),
            np.empty((query_count, list_count // ESTIMATE_LANES), np.uint32),
            np.zeros((list_count, -(-query_count // 64)), np.int64),
            np.zeros(list_count // ESTIMATE_LANES, np.int64),
            np.empty(query_count, np.int64),
        )


@jit_subroutine
def select_lists(
    list_distances: np.ndarray, list_sizes: np.ndarray, row_budget: int, probes: Probes, query: int
) -> int:
    """Record the query's nearest list and its list mask. Return the number of rows in those lists."""
    min_distance, radius, row_count = _find_probe_radius(list_distances, list_sizes, row_budget)
    for word in range(probes.list_masks.shape[1]):
        start = word * ESTIMATE_LANES
        probes.list_masks[query, word] = mask_at_most(list_distances, start, radius)
        nearest_bits = mask_at_most(list_distances, start, min_distance)
        if nearest_bits:
            probes.nearest_lists[query] = start + count_trailing_zeros(nearest_bits)
    return row_count


@jit_subroutine
def schedule_probes(probes: Probes, is_nearest: bool) -> None:
    """Fill the query masks: with each query's nearest list, or else with its other lists."""
    for query in range(len(probes.nearest_lists)):
        nearest = probes.nearest_lists[query]
        if nearest == NO_PROBE:
            continue
        if is_nearest:
            _schedule_probe(probes, query, nearest)
            continue
        for word in range(probes.list_masks.shape[1]):
            bits = np.int64(probes.list_masks[query, word])
            while bits:
                list_id, bits = word * ESTIMATE_LANES + count_trailing_zeros(bits), bits & bits - 1
                if list_id != nearest:
                    _schedule_probe(probes, query, list_id)


@jit_inline
def _schedule_probe(probes: Probes, query: int, list_id: int) -> None:
    probes.query_masks[list_id, query >> 6] |= 1 << (query & 63)
    probes.pending_lists[list_id // ESTIMATE_LANES] |= 1 << list_id % ESTIMATE_LANES


@jit_inline
def _find_probe_radius(
    list_distances: np.ndarray, list_sizes: np.ndarray, row_budget: int
) -> tuple[np.float32, np.float32, int]:
    """Return the least distance, one within which the lists hold `row_budget` rows or a few more, and those.

    Bisection is faster than sorting the lists.
    """
    min_key, max_key, high_rows = np.int32(0x7FFF_FFFF), np.int32(-0x8000_0000), np.int32(0)
    for j in range(len(list_distances)):
        key = to_ordered_int(list_distances[j])
        min_key, max_key, high_rows = (
            min(min_key, key),
            max(max_key, key),
            np.int32(high_rows + list_sizes[j]),
        )
    low, high = from_ordered_int(np.int64(min_key) - 1), from_ordered_int(np.int64(max_key))
    low_lists, high_lists = 0, len(list_sizes)
    for _ in range(MAX_BISECTIONS):
        if high_lists - low_lists <= 1 + (low_lists >> 6):
            break
        middle, row_count, list_count = np.float32(0.5 * low + 0.5 * high), np.int32(0), np.int32(0)
        for j in range(len(list_distances)):
            is_inside = np.int32(list_distances[j] <= middle)
            row_count = np.int32(row_count + (list_sizes[j] & -is_inside))
            list_count = np.int32(list_count + is_inside)
        if row_count < row_budget:
            low, low_lists = middle, int(list_count)
        else:
            high, high_lists, high_rows = middle, int(list_count), row_count
    return from_ordered_int(np.int64(min_key)), high, int(high_rows)
