"""Select, for each column, the other columns that say most about it."""

from typing import NamedTuple

import numpy as np

from nearkin.cleaning.imputation.features import FeatureMap
from nearkin.cleaning.imputation.gaussian import compute_observed_means

MAX_PREDICTORS = 12
MAX_RELEVANCE_PRODUCTS = 2 * 10**8  # rows times pairs of columns
RELEVANCE_BIN_COUNT = 10
MIN_RELEVANCE = 1e-3
BLOCK_COLUMN_COUNT = 256


class Predictors(NamedTuple):
    """A row for each column: its predictors, and the fraction of its variance that each explains."""

    columns: np.ndarray
    relevances: np.ndarray


def select_binned_predictors(
    sample: np.ndarray, feature_map: FeatureMap, is_categorical: np.ndarray
) -> Predictors:
    """A predictor explains a column by its levels or deciles, so the relation may have any shape."""
    column_count, feature_starts = sample.shape[1], feature_map.feature_starts
    sample = sample[: MAX_RELEVANCE_PRODUCTS // column_count**2]
    centered = _center_features(feature_map.compute_features(sample))
    total_squares = np.maximum(np.add.reduceat((centered**2).sum(axis=0), feature_starts), 1e-12)
    relevances = np.zeros((column_count, column_count))
    for predictor, values in enumerate(sample.T):
        rows = np.argsort(values, kind="stable")[: np.count_nonzero(~np.isnan(values))]
        if len(rows):
            bin_starts = _find_bin_starts(values[rows], is_categorical[predictor])
            bin_sizes = np.diff(bin_starts, append=len(rows))[:, None]
            sums, squares = (np.add.reduceat(centered[rows] ** power, bin_starts) for power in (1, 2))
            # Only products of different rows count, so that small bins explain nothing by chance.
            between_squares = ((sums**2 - squares) / np.maximum(1, bin_sizes - 1)).sum(axis=0)
            relevances[:, predictor] = np.add.reduceat(between_squares, feature_starts) / total_squares
    return _select_most_relevant(relevances, 0)


def select_correlated_predictors(features: np.ndarray, feature_map: FeatureMap) -> Predictors:
    """Use squared correlations, which a matrix product gives for any number of columns."""
    centered, starts = _center_features(features), feature_map.feature_starts
    squares = np.maximum((centered**2).sum(axis=0), 1e-12)
    normalized, blocks = centered / np.sqrt(squares), []
    for first in range(0, len(starts), BLOCK_COLUMN_COUNT):
        slices = feature_map.feature_slices[first : first + BLOCK_COLUMN_COUNT]
        block = slice(slices[0].start, slices[-1].stop)
        block_starts = starts[first : first + BLOCK_COLUMN_COUNT] - block.start
        explained_squares = np.add.reduceat((centered[:, block].T @ normalized) ** 2, starts, axis=1)
        total_squares = np.add.reduceat(squares[block], block_starts)[:, None]
        blocks.append(
            _select_most_relevant(np.add.reduceat(explained_squares, block_starts) / total_squares, first)
        )
    return Predictors(*map(np.concatenate, zip(*blocks, strict=True)))


def _center_features(features: np.ndarray) -> np.ndarray:
    return np.nan_to_num(features - compute_observed_means(features))


def _select_most_relevant(relevances: np.ndarray, first_column: int) -> Predictors:
    """Row i of `relevances` belongs to column `first_column + i`, which cannot predict itself."""
    relevances = np.maximum(relevances, MIN_RELEVANCE)
    np.fill_diagonal(relevances[:, first_column:], 0)
    columns = np.argsort(-relevances, axis=1, kind="stable")[
        :, : min(MAX_PREDICTORS, relevances.shape[1] - 1)
    ]
    return Predictors(columns.copy(), np.take_along_axis(relevances, columns, 1))


def _find_bin_starts(sorted_values: np.ndarray, is_categorical: bool) -> np.ndarray:
    """Return the first index of each category or decile."""
    decile_indices = np.arange(RELEVANCE_BIN_COUNT) * len(sorted_values) // RELEVANCE_BIN_COUNT
    edges = np.unique(sorted_values if is_categorical else sorted_values[decile_indices])
    return np.unique([0, *np.searchsorted(sorted_values, edges, "right")])[:-1]
