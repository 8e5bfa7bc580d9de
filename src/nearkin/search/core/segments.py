"""The one scheme for appended rows: the logarithmic method (Bentley and Saxe, 1980).

The rows are covered by consecutive segments, each with a search structure of its own. New rows form a new
segment, which absorbs the older ones that are not much larger. So there are O(log n) segments, and each row
is indexed O(log n) times. Segment tuples are replaced, never modified: threads that race may build a segment
twice, but never see a partial one.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

MERGE_RATIO = 2


class Segment[Method](NamedTuple):
    """A search structure over `row_count` rows, all below `stop`."""

    stop: int
    row_count: int
    method: Method


def should_merge(segment_size: int, new_row_count: int, merge_ratio: int = MERGE_RATIO) -> bool:
    """Whether so many rows follow a segment that it should be rebuilt together with them."""
    return segment_size <= merge_ratio * new_row_count


def count_retained_segments(segments: Sequence[Segment], row_count: int, max_rows: int | None = None) -> int:
    """Return how many leading segments stay as they are when the collection has grown to `row_count` rows.

    Segments are absorbed from the last one back. One with more than half of `max_rows` is never absorbed.
    """
    for index in reversed(range(len(segments))):
        stop, size, _ = segments[index]
        if not should_merge(size, row_count - stop) or (max_rows is not None and size > max_rows // 2):
            return index + 1
    return 0


def build_segments[Method](
    rows: np.ndarray, build_method: Callable[[np.ndarray], Method], max_rows: int | None = None
) -> tuple[Segment[Method], ...]:
    """Cover the ascending, non-empty `rows` with segments of at most `max_rows` rows."""
    size = max_rows or len(rows)
    chunks = (rows[start : start + size] for start in range(0, len(rows), size))
    return tuple(Segment(int(chunk[-1]) + 1, len(chunk), build_method(chunk)) for chunk in chunks)


def extend_segments[Method](
    segments: tuple[Segment[Method], ...],
    row_count: int,
    build_method: Callable[[np.ndarray], Method],
    max_rows: int | None = None,
) -> tuple[Segment[Method], ...]:
    """Return segments that cover `range(row_count)`, reusing those that the merge rule retains."""
    if get_covered_count(segments) == row_count:
        return segments
    retained = segments[: count_retained_segments(segments, row_count, max_rows)]
    return retained + build_segments(
        np.arange(get_covered_count(retained), row_count), build_method, max_rows
    )


def get_covered_count(segments: Sequence[Segment]) -> int:
    """Return the first row that no segment covers."""
    return segments[-1].stop if segments else 0
