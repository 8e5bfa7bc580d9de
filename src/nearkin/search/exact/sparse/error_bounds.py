"""What a float32 estimate of an overlap proves about the exact distance."""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiler import jit_inline
from nearkin.search.exact.sparse.pair_distance import (
    COSINE,
    EUCLIDEAN,
    JACCARD,
    BagMetricSpec,
    convert_difference_to_distance,
    is_inner_product,
)
from nearkin.search.exact.sparse.sketch import MIN_WEIGHT, Sketch, get_size_factor

TERM_ERROR = 2.0**-22  # four times the relative error of one float32 operation
EXTRA_OPERATIONS = 8  # roundings of an estimate besides the one addition per term
MAX_EXACT_COUNT = 1 << 24  # float32 holds every smaller integer
MAX_QUERY_SIZE = 2.0**100  # A larger query could overflow float32, so nothing is ruled out for it.


class QueryBounds(NamedTuple):
    """A query in the sketch's scale: |estimate - overlap| <= relative_error * |estimate| + absolute_error."""

    term_count: int
    size: float
    frequent_norm: float
    relative_error: float
    absolute_error: float


class Threshold(NamedTuple):
    """An item can be nearer than the limit only if its estimate exceeds `slope * item size + intercept`."""

    slope: np.float32
    intercept: np.float32
    frequent_norm: np.float32  # the query's, rounded up


@jit_inline
def compute_query_bounds(
    kind: int, sketch: Sketch, term_count: int, size: float, frequent_norm: float, has_negative_weights: bool
) -> QueryBounds:
    size_factor = get_size_factor(kind, sketch)
    scaled_size = 1.0 if kind == COSINE else size * size_factor
    relative_error, absolute_error = (term_count + EXTRA_OPERATIONS) * TERM_ERROR, 0.0
    is_signed = has_negative_weights or sketch.has_negative_weights
    # In an inner product of positive weights, rounding is relative, and MIN_WEIGHT only raises the estimate.
    if is_signed or not is_inner_product(kind):
        absolute_error = (term_count + 1) * MIN_WEIGHT * (1 + scaled_size)
    if is_signed and is_inner_product(kind):
        # Cauchy-Schwarz: sum(|a * b|) <= sqrt(size_a * size_b)
        absolute_error += relative_error * np.sqrt(scaled_size * sketch.max_size * size_factor)
    return QueryBounds(term_count, scaled_size, frequent_norm, relative_error, absolute_error)


@jit_inline
def compute_distance_range(
    metric: BagMetricSpec, sketch: Sketch, query: QueryBounds, estimate: float, item_size: float
) -> tuple[float, float]:
    """Return a lower and an upper bound on the distance of an item whose estimated overlap is `estimate`."""
    total_size, size_factor = query.size + item_size, get_size_factor(metric.kind, sketch)
    if metric.kind == JACCARD:
        if not total_size < MAX_EXACT_COUNT:
            return -np.inf, np.inf
        distance = (total_size - 2 * estimate) / (total_size - estimate)
        return distance, distance
    if not is_inner_product(metric.kind):
        # |overlap| <= total_size / 2, which bounds the rounding error too.
        error = 2 * (query.relative_error * total_size + query.absolute_error)
        difference_size = total_size - 2 * estimate
        return (
            convert_difference_to_distance(metric, max(0.0, difference_size - error) / size_factor),
            convert_difference_to_distance(metric, (difference_size + error) / size_factor),
        )
    error = query.relative_error * abs(estimate) + query.absolute_error
    clamping_error = query.term_count * MIN_WEIGHT * (1 + query.size) if estimate else 0
    offset = 1.0 if metric.kind == COSINE else 0.0
    return offset - (estimate + error) / size_factor, offset - (
        estimate - error - clamping_error
    ) / size_factor


@jit_inline
def compute_threshold(
    metric: BagMetricSpec, sketch: Sketch, query: QueryBounds, limit: float, is_item_distance: bool
) -> Threshold:
    """Return the threshold for a distance below `limit`. `is_item_distance`: an item has that distance."""
    size_factor, margin, slope = get_size_factor(metric.kind, sketch), 1 - 2 * query.relative_error, 0.0
    if is_inner_product(metric.kind):
        # offset - overlap < limit if and only if overlap > offset - limit
        min_overlap = (1.0 if metric.kind == COSINE else 0.0) - limit
        intercept = min_overlap * size_factor
        if not min_overlap >= 0:  # It must stay negative in float32.
            intercept = min(intercept, -MIN_WEIGHT)
    elif metric.kind == JACCARD and limit > 1:
        intercept = -1.0
    elif metric.kind == JACCARD:
        # For similarity s = 1 - limit: c / (a + b - c) > s if and only if c > (a + b) * s / (1 + s)
        slope = margin * (1 - limit) / (2 - limit)
        # If the slope is an item's c / (a + b), an integer above the line exceeds it by 1 / (a + b) or more.
        intercept = slope * query.size + (0.5 / (query.size + sketch.max_size) if is_item_distance else 0.0)
    else:
        # a + b - 2 * overlap < max_difference if and only if overlap > (a + b - max_difference) / 2
        scaled_limit, slope = limit / metric.weight_scale, margin / 2
        max_difference = scaled_limit * scaled_limit if metric.kind == EUCLIDEAN else scaled_limit
        intercept = slope * query.size - max_difference * size_factor / 2 / margin
    absolute_margin = 0.0 if metric.kind == JACCARD else 2 * query.absolute_error
    intercept -= 2 * query.relative_error * abs(intercept) + absolute_margin
    if not (limit < np.inf and margin > 0):
        slope, intercept = 0.0, -np.inf
    return Threshold(
        np.float32(slope),
        np.float32(min(intercept, MAX_QUERY_SIZE)),
        np.float32(query.frequent_norm * (1 + query.relative_error)),
    )
