"""Column scales under which an extreme cell stays extreme.

The encoder for prediction compresses each column's tails and caps its range, so that no cell dominates a
distance. Here such a cell is the finding. Only a column whose tail is part of its distribution is compressed.
"""

from dataclasses import replace

import numpy as np

from nearkin.learn.base_model.standardization import compress_tails
from nearkin.learn.encoders.features import FeatureMatrix
from nearkin.learn.encoders.weighted import AxisRole, WeightedEncoder

# In interquartile ranges from the median. A normal distribution has 0.7% of its values between the two.
TAIL_START, TAIL_END = 2, 4
MAX_TAIL_FRACTION = 0.03  # Exponential and log-normal distributions have 4% to 6% there.
MAX_EXTREME_FRACTION = 0.125  # More values than this beyond `TAIL_END` are a second mode.
LINEAR_RANGE = 64  # interquartile ranges; a power of two, so that dividing by it is exact


def expose_extreme_values(
    encoder: WeightedEncoder, features: FeatureMatrix
) -> tuple[WeightedEncoder, FeatureMatrix]:
    """Make each light-tailed column linear, in standard deviations of its ordinary values.

    Returns the new encoder, and `features` in its units.
    """
    scaler = encoder.scaler
    divisors, deviations = np.ones(len(scaler.scales), np.float32), np.zeros(len(scaler.scales))
    for index in np.flatnonzero(scaler.category_counts == 0):
        ordinary_values = _select_ordinary_values(features.numbers[:, index])
        if ordinary_values is not None:
            divisors[index] = LINEAR_RANGE
            deviations[index] = compress_tails(ordinary_values / divisors[index]).std(dtype=np.float64)
    features = replace(features, numbers=features.numbers / divisors)
    # A sample could miss the one row in which a column varies, and its axis would be dropped.
    encoder = WeightedEncoder.from_sample(
        replace(scaler, scales=scaler.scales * divisors), features.compute_bounds(), features, encoder.power
    )
    axes, scales = encoder.axes, encoder.axes.scales.copy()
    value_axes = axes.find_role(AxisRole.VALUE)
    axis_deviations = deviations[axes.sources[value_axes]]
    scales[value_axes] = np.where(axis_deviations > 0, axis_deviations, scales[value_axes])
    return replace(encoder, axes=axes._replace(scales=scales)), features


def _select_ordinary_values(column: np.ndarray) -> np.ndarray | None:
    """Return the values other than the extreme ones, or None if the column has a heavy tail."""
    values = np.sort(column[~np.isnan(column)])  # so that no sum depends on the row order
    if not len(values):
        return None
    ranks = np.array([0.25, 0.5, 0.75]) * (len(values) - 1)
    lower_quartile, median, upper_quartile = (
        values[np.floor(ranks).astype(int)] + values[np.ceil(ranks).astype(int)]
    ) / 2
    if upper_quartile == lower_quartile:  # The other values give the only scale.
        return values
    offsets = np.abs(values - median) / (upper_quartile - lower_quartile)
    # The factor keeps rounding from deciding for an integer that lies exactly on a boundary.
    is_beyond_start, is_extreme = (offsets > 1.001 * limit for limit in (TAIL_START, TAIL_END))
    # A few values in the tail are chance, however small the table.
    tail_count = np.count_nonzero(is_beyond_start & ~is_extreme)
    if tail_count > max(3, MAX_TAIL_FRACTION * len(values)) or is_extreme.mean() > MAX_EXTREME_FRACTION:
        return None
    return values[~is_extreme]
