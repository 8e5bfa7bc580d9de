"""Keogh's lower bound on dynamic time warping.

Each step of an item is aligned with some step of the query inside the window. So it costs at least its
squared distance to the range of the query's values in that window, which is the query's envelope.
"""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiler import jit_inline, jit_reassociate, jit_subroutine
from nearkin.kernels.simd import (
    SimdVector,
    broadcast_scalar,
    compute_lane_max,
    compute_lane_min,
    load_vector,
    select_lanes,
    store_vector,
)
from nearkin.search.exact.series.dtw import LANE_COUNT, DtwWorkspace, FlatSeries, get_series_values

# The two rows of an envelope. The second is for items whose length widens the window.
WINDOWED, UNWINDOWED = 0, 1
ROUNDING_MARGIN = 1e-9  # far more than the relative error of a sum over any practical length


class Envelope(NamedTuple):
    """For each step and channel of an item, the range of the query values that it can be aligned with."""

    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def allocate(cls, max_length: int, channel_count: int) -> "Envelope":
        """`max_length` must cover the longest query and the longest item."""
        return cls(*np.empty((2, 2, max_length * channel_count)))


@jit_subroutine
def fill_envelope(query: np.ndarray, channel_count: int, window: int, envelope: Envelope) -> None:
    lower, upper = envelope.lower, envelope.upper
    size = lower.shape[1]
    for index in range(size):  # Steps past the end of the query repeat its last step.
        source = index if index < len(query) else len(query) - channel_count + index % channel_count
        lower[WINDOWED, index] = upper[WINDOWED, index] = query[source]
    _dilate_envelope(lower[WINDOWED], upper[WINDOWED], channel_count, min(window, size))
    for channel in range(channel_count):
        min_value, max_value = np.inf, -np.inf
        for index in range(channel, len(query), channel_count):
            min_value, max_value = min(min_value, query[index]), max(max_value, query[index])
        for index in range(channel, size, channel_count):
            lower[UNWINDOWED, index], upper[UNWINDOWED, index] = min_value, max_value


@jit_subroutine
def fill_cost_bounds(
    query: np.ndarray, items: FlatSeries, window: int, envelope: Envelope, out: np.ndarray
) -> None:
    """Write a lower bound on each item's squared distance from `query` to `out`."""
    channel_count = items.channel_count
    for item in range(len(out)):
        values = get_series_values(items, item)
        kind = WINDOWED if abs(len(values) - len(query)) <= window * channel_count else UNWINDOWED
        total = _sum_squared_excess(
            values[channel_count:-channel_count],
            envelope.lower[kind][channel_count:],
            envelope.upper[kind][channel_count:],
        )
        # Every path aligns the first steps, and the last steps, so their costs count in full.
        for channel in range(channel_count):
            first, last = values[channel] - query[channel], values[-1 - channel] - query[-1 - channel]
            total += first * first + (last * last if len(values) > channel_count else 0.0)
        out[item] = total * (1 - ROUNDING_MARGIN)


@jit_subroutine
def fill_thresholds(
    workspace: DtwWorkspace,
    channel_count: int,
    window: int,
    lane_count: int,
    envelope: Envelope,
    max_cost: float,
) -> None:
    """Set `workspace.thresholds`, so that they prune no path whose total cost is at most `max_cost`."""
    item_lengths, column_count = load_vector(workspace.items.lengths, 0, LANE_COUNT), 0
    for lane in range(lane_count):
        column_count = max(column_count, workspace.items.lengths[lane])
    length_differences = item_lengths - workspace.queries.lengths[0]
    windowed_lanes = (length_differences <= window) & (length_differences >= -window)
    # total cost >= cost up to a cell in column j + the sum of the envelope bounds of the columns after j
    thresholds = broadcast_scalar(max_cost * (1 + ROUNDING_MARGIN), LANE_COUNT)
    for j in range(column_count - 1, -1, -1):
        used_lanes = item_lengths > j
        store_vector(workspace.thresholds, j * LANE_COUNT, select_lanes(used_lanes, thresholds, -1.0))
        for index in range(j * channel_count, (j + 1) * channel_count):
            values = load_vector(workspace.items.values, index * LANE_COUNT, LANE_COUNT)
            lower = _select_envelope_values(envelope.lower, windowed_lanes, index)
            upper = _select_envelope_values(envelope.upper, windowed_lanes, index)
            clipped = compute_lane_min(compute_lane_max(values, lower), upper)
            excess = select_lanes(used_lanes, values - clipped, 0.0)
            thresholds -= excess * excess


@jit_inline
def _dilate_envelope(lower: np.ndarray, upper: np.ndarray, channel_count: int, window: int) -> None:
    """Compute the running minimum and maximum over `window` steps each way. Each pass doubles the radius."""
    radius = 0
    while radius < window:
        increment = min(radius + 1, window - radius)
        radius, shift = radius + increment, increment * channel_count
        for index in range(len(lower) - shift):
            lower[index], upper[index] = (
                min(lower[index], lower[index + shift]),
                max(upper[index], upper[index + shift]),
            )
        for index in range(len(lower) - 1, shift - 1, -1):
            lower[index], upper[index] = (
                min(lower[index], lower[index - shift]),
                max(upper[index], upper[index - shift]),
            )


@jit_reassociate
def _sum_squared_excess(values: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> float:
    total = 0.0
    for index in range(len(values)):
        below, above = lower[index] - values[index], values[index] - upper[index]
        excess = below if below > above else above
        excess = excess if excess > 0 else 0.0
        total += excess * excess
    return total


@jit_inline
def _select_envelope_values(side: np.ndarray, windowed_lanes: int, index: int) -> SimdVector:
    windowed_values = broadcast_scalar(side[WINDOWED, index], LANE_COUNT)
    return select_lanes(windowed_lanes, windowed_values, side[UNWINDOWED, index])
