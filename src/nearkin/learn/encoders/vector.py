"""The encoder for numeric columns that form one vector, and the evidence that they do."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nearkin.arrays.rows import split_into_blocks
from nearkin.distances import Metric, resolve_metric
from nearkin.learn.encoders.base import Embedding
from nearkin.learn.encoders.features import FeatureMatrix, FeatureScaler
from nearkin.learn.encoders.scaled import ScaledEncoder

MIN_NORMALIZED_ROWS = 12  # Fewer rows may have equal norms by chance.
SQUARED_NORM_TOLERANCE = 0.01  # relative; allows for half precision
MIN_BACKGROUND_FRACTION = 0.25
MIN_UPPER_HALF_FRACTION = 0.25
MIN_BOUNDED_FRACTION = 0.75  # Handwritten digits reach 0.89 or more, and four benchmark tables 0.58 at most.


@dataclass(frozen=True, eq=False)
class VectorEncoder(ScaledEncoder):
    """`points = (features - origins) / scales`, where a missing value is its column's median."""

    metric: Metric
    origins: np.ndarray
    scales: np.ndarray

    @classmethod
    def from_input_units(cls, scaler: FeatureScaler, bounds: np.ndarray, metric_name: str) -> Self:
        """Undo the scaling, so that the points are the numbers as given."""
        origins, scales = -scaler.centers / scaler.scales, 1 / scaler.scales
        return cls(
            scaler, bounds, resolve_metric(metric_name), origins.astype(np.float32), scales.astype(np.float32)
        )

    @classmethod
    def from_ranges(cls, scaler: FeatureScaler, bounds: np.ndarray, metric_name: str) -> Self:
        """Map each column's range to [0, 1]."""
        low, high = bounds
        return cls(scaler, bounds, resolve_metric(metric_name), low, np.where(high > low, high - low, 1))

    def embed_rows(self, features: FeatureMatrix, thread_count: int = 1) -> Embedding:
        return Embedding(self._compute_points(features))

    def compute_column_distances(self, first: FeatureMatrix, second: FeatureMatrix) -> np.ndarray:
        return np.abs(self._compute_points(first) - self._compute_points(second), dtype=np.float64)

    def _compute_points(self, features: FeatureMatrix) -> np.ndarray:
        points = np.empty(features.numbers.shape, np.float32)
        for block in split_into_blocks(*points.shape):
            values = features.numbers[block]
            points[block] = (np.where(np.isnan(values), 0, values) - self.origins) / self.scales
        return points


def has_normalized_rows(scaler: FeatureScaler, features: FeatureMatrix) -> bool:
    """Return whether all nonzero input rows have one norm, which shows that the columns share a unit."""
    low, high, nonzero_count = np.inf, 0.0, 0
    largest = max(np.abs(scaler.centers).max(), scaler.scales.max())  # Unscaled squares might overflow.
    scales, centers = scaler.scales / largest, scaler.centers / largest
    # Within this bound, a norm is the rounding error of a zero row.
    max_zero_norm = 1e-10 * (centers @ centers)
    scales32, centers32 = scales.astype(np.float32), centers.astype(np.float32)
    for block in split_into_blocks(*features.numbers.shape):
        values = features.numbers[block] * scales32 + centers32
        squared_norms = np.einsum("rc,rc->r", values, values)
        squared_norms = squared_norms[~(squared_norms <= max_zero_norm)]
        low, high = squared_norms.min(initial=low), squared_norms.max(initial=high)
        nonzero_count += len(squared_norms)
        if not high <= low * (1 + SQUARED_NORM_TOLERANCE):  # also if a value is missing
            return False
    # A large offset makes any norms nearly equal, so the spread must contribute to them too.
    has_spread = scales @ scales > 10 * SQUARED_NORM_TOLERANCE * high
    return nonzero_count >= MIN_NORMALIZED_ROWS and bool(has_spread)


def has_bounded_intensities(numbers: np.ndarray) -> bool:
    """Return whether the columns are like pixels: often at their minimum, and otherwise all over their range.

    The range is then the natural scale, since a standard deviation would inflate the pixels that seldom vary.
    No change of units alters the result.
    """
    low, high = numbers.min(axis=0), numbers.max(axis=0)
    if not (np.isfinite(low).all() and np.isfinite(high).all()):
        return False
    # Every column has one cell at each end of its range, so those cells are no evidence.
    background_counts = np.count_nonzero(numbers == low, axis=0)
    if (background_counts - 1).mean() < MIN_BACKGROUND_FRACTION * len(numbers):
        return False
    foreground_counts = len(numbers) - background_counts
    # The threshold is a little above one half, where rounding would decide for a value in the middle.
    upper_counts = np.count_nonzero(numbers > 0.499 * low + 0.501 * high, axis=0)
    is_bounded = upper_counts - 1 >= MIN_UPPER_HALF_FRACTION * foreground_counts
    return bool(foreground_counts @ is_bounded > MIN_BOUNDED_FRACTION * foreground_counts.sum())
