"""Transforms that limit the influence of outliers and rare values."""

import numpy as np

TAIL_SCALE = 1.5  # interquartile ranges
MAX_STANDARDIZED_RANGE = 6


def compress_tails(numbers: np.ndarray) -> np.ndarray:
    """Apply arcsinh, linear near the median and logarithmic in the tails. NaN becomes the median, 0."""
    values = np.arcsinh(numbers / np.float32(TAIL_SCALE))
    values[np.isnan(values)] = 0
    return values


def compute_column_scales(values: np.ndarray) -> np.ndarray:
    """Return each column's standard deviation, with a floor so that a rare flag cannot dominate."""
    ranges = np.ptp(values, axis=0)
    scales = np.maximum(values.std(axis=0, dtype=np.float64), ranges / MAX_STANDARDIZED_RANGE)
    return np.where(ranges > 0, scales, 1)
