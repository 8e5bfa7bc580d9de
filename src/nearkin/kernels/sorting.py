"""Partition, select and sort keys together with their rows, in (key, row) order.

The inner loop has no data-dependent branch, since one misprediction costs more than moving ten elements.
"""

import numpy as np

from nearkin.kernels.compiler import Kernel, jit_inline, jit_subroutine

MAX_INSERTION_SORT_LENGTH = 12


@jit_inline
def is_ordered_before(key: float, row: int, other_key: float, other_row: int) -> bool:
    return (key < other_key) | ((key == other_key) & (row < other_row))


@jit_inline
def insert_sorted(
    keys: np.ndarray, rows: np.ndarray, start: int, free_index: int, key: float, row: int
) -> None:
    """Insert an element into the sorted range `start:free_index`, which grows by overwriting `free_index`."""
    while free_index > start and is_ordered_before(key, row, keys[free_index - 1], rows[free_index - 1]):
        keys[free_index], rows[free_index] = keys[free_index - 1], rows[free_index - 1]
        free_index -= 1
    keys[free_index], rows[free_index] = key, row


@jit_subroutine
def partition_by_pivot(
    keys: np.ndarray, rows: np.ndarray, start: int, stop: int, pivot_key: float, pivot_row: int
) -> int:
    """Move the elements that precede the pivot to the front of `start:stop`, and return their end."""
    boundary = np.uint64(start)  # unsigned, to avoid Numba's check for negative indices
    for index in range(boundary, np.uint64(stop)):
        key, row = keys[index], rows[index]
        keys[index], rows[index] = keys[boundary], rows[boundary]
        keys[boundary], rows[boundary] = key, row
        boundary += np.uint64(is_ordered_before(key, row, pivot_key, pivot_row))
    return np.int64(boundary)  # type: ignore[return-value]


@jit_subroutine
def quicksort_range(
    keys: np.ndarray, rows: np.ndarray, start: int, stop: int, sorted_start: int, sorted_stop: int
) -> None:
    """Quicksort `start:stop`, but only until the elements at `sorted_start:sorted_stop` are final."""
    while stop - start > MAX_INSERTION_SORT_LENGTH:
        # A pseudo-random pivot from the middle half, since the input is often sorted or periodic.
        pivot = start + (((start * 40503 + stop * 25033) & 0x7FFF) + 0x4000) * (stop - start) // 0x10000
        key, row = keys[pivot], rows[pivot]
        keys[pivot], rows[pivot] = keys[stop - 1], rows[stop - 1]
        middle = partition_by_pivot(keys, rows, start, stop - 1, key, row)
        keys[stop - 1], rows[stop - 1] = keys[middle], rows[middle]
        keys[middle], rows[middle] = key, row
        if sorted_start < middle < sorted_stop:
            quicksort_range(keys, rows, start, middle, sorted_start, sorted_stop)
        if middle < sorted_stop:
            start = middle + 1
        else:
            stop = middle
    for index in range(start + 1, stop):
        insert_sorted(keys, rows, start, index, keys[index], rows[index])


def sort_segments(keys: np.ndarray, rows: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> None:
    """Sort, in place, each segment of `counts[i]` elements from `starts[i]`."""
    max_count = np.maximum.reduce(counts, initial=0)
    _sort_segments(keys, rows, starts, counts, np.empty(max_count), np.empty((3, max_count + 1), np.int64))


@Kernel
def _sort_segments(
    keys: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    key_scratch: np.ndarray,
    integer_scratch: np.ndarray,
) -> None:
    for segment in range(len(starts)):
        start, stop = starts[segment], starts[segment] + counts[segment]
        is_nearly_sorted = counts[segment] <= MAX_INSERTION_SORT_LENGTH or _try_bucket_sort(
            keys[start:stop], rows[start:stop], key_scratch, integer_scratch
        )
        if is_nearly_sorted:
            for index in range(start + 1, stop):
                insert_sorted(keys, rows, start, index, keys[index], rows[index])
        else:
            quicksort_range(keys, rows, start, stop, start, stop)


@jit_inline
def _try_bucket_sort(
    keys: np.ndarray, rows: np.ndarray, key_copies: np.ndarray, integer_scratch: np.ndarray
) -> bool:
    """Distribute n keys into n equal-width buckets. Return False, and move nothing, if too many collide."""
    count, row_copies, buckets, bucket_starts = (
        len(keys),
        integer_scratch[0],
        integer_scratch[1],
        integer_scratch[2],
    )
    low, high = np.inf, -np.inf
    for index in range(count):  # A collector's initial bound is infinite, and goes to the last bucket.
        key, bucket_starts[index + 1] = keys[index], 0
        low, high = min(low, key), max(high, key if key < np.inf else high)
    scale, collision_count = (count - 1) / (high - low), 0
    if not 0 < scale < np.inf:
        return False
    for index in range(count):
        key_copies[index], row_copies[index], buckets[index] = (
            keys[index],
            rows[index],
            min(count - 1.0, (keys[index] - low) * scale),
        )
        collision_count += bucket_starts[buckets[index] + 1]
        bucket_starts[buckets[index] + 1] += 1
    if collision_count > MAX_INSERTION_SORT_LENGTH * count:
        return False
    bucket_starts[0] = 0
    for index in range(count):
        bucket_starts[index + 1] += bucket_starts[index]
    for index in range(count):
        target = bucket_starts[buckets[index]]
        keys[target], rows[target], bucket_starts[buckets[index]] = (
            key_copies[index],
            row_copies[index],
            target + 1,
        )
    return True
