"""Rate each column by its own association with the target.

The columns of a wide table can be grouped into a few tiers, whose members share a weight and a penalty.
Thousands of free weights would fit noise, and slowly.
"""

from typing import NamedTuple

import numpy as np

from nearkin.validation.targets import WeightedTargets

MAX_SINGLE_COLUMN_TIERS = 16
TIER_GROWTH = 1.5
APPROXIMATE_QUARTILES = (-0.5, 0, 0.5)  # of a column of a `FeatureMatrix`


class ColumnScreening(NamedTuple):
    z_scores: np.ndarray  # each column's association with the target
    tiers: np.ndarray  # the column's own index, or with shared tiers, 0 for the strongest


def screen_columns(
    numbers: np.ndarray, category_counts: np.ndarray, targets: WeightedTargets, shares_tiers: bool
) -> ColumnScreening:
    """Apply a chi-squared test to each column, with numbers binned into quartiles."""
    column_count, z_scores = numbers.shape[1], _compute_z_scores(numbers, category_counts, targets)
    if not (shares_tiers and column_count):
        return ColumnScreening(z_scores, np.arange(column_count))
    ranks = np.argsort(np.argsort(-z_scores, kind="stable"))
    shared_tiers = np.log(np.maximum(ranks / MAX_SINGLE_COLUMN_TIERS, 1)) // np.log(TIER_GROWTH)
    tiers = np.minimum(ranks, MAX_SINGLE_COLUMN_TIERS) + shared_tiers.astype(np.int64)
    # The maximum of n standard normal values seldom exceeds sqrt(2 log n). All columns below share a tier.
    is_significant = z_scores > np.sqrt(2 * np.log(column_count))
    tiers = np.unique(np.where(is_significant, tiers, column_count), return_inverse=True)[1]
    return ColumnScreening(z_scores, tiers)


def convert_chi_squared_to_z(
    statistic: np.ndarray | float, degrees_of_freedom: np.ndarray | int
) -> np.ndarray:
    """Return the z-score with the same tail probability, by the Wilson-Hilferty approximation."""
    variance = 2 / (9 * degrees_of_freedom)
    return (np.cbrt(statistic / degrees_of_freedom) - 1 + variance) / variance**0.5


def renumber_classes(targets: WeightedTargets) -> tuple[WeightedTargets, np.ndarray]:
    """Number the classes by first occurrence, so that the labels' spelling cannot affect ties or rounding.

    Also returns the new code of each old code.
    """
    if not targets.class_count:
        return targets, np.empty(0, np.intp)
    first_rows = np.full(targets.class_count, len(targets.values))
    np.minimum.at(first_rows, targets.values, np.arange(len(targets.values)))
    new_codes = np.argsort(np.argsort(first_rows, kind="stable"))
    return targets._replace(values=new_codes[targets.values]), new_codes


def _compute_z_scores(
    numbers: np.ndarray, category_counts: np.ndarray, targets: WeightedTargets
) -> np.ndarray:
    if targets.class_count:
        target_bins = [renumber_classes(targets)[0].values]
    else:
        target_bins = [
            np.digitize(y, np.quantile(y, [0.25, 0.5, 0.75]), right=True) for y in targets.values.T
        ]
    quartile_bins = sum((numbers > quartile).view(np.int8) for quartile in APPROXIMATE_QUARTILES)
    column_bins = np.ascontiguousarray(np.where(category_counts > 0, numbers, quartile_bins).T, np.int32)
    return np.array([max(_test_independence(bins, y) for y in target_bins) for bins in column_bins])


def _test_independence(column_bins: np.ndarray, target_bins: np.ndarray) -> float:
    """Return the z-score of the chi-squared test on the contingency table."""
    shape = int(column_bins.max()) + 1, int(target_bins.max()) + 1
    counts = np.bincount(column_bins * shape[1] + target_bins, minlength=shape[0] * shape[1]).reshape(shape)
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    degrees_of_freedom = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    if not degrees_of_freedom:
        return -np.inf
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(column_bins)
    return float(convert_chi_squared_to_z(((counts - expected) ** 2 / expected).sum(), degrees_of_freedom))
