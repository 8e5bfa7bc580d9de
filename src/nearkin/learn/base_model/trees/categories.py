"""Counts and target statistics of categories, and of pairs of categories.

A key is one column or two, and a level is one of a key's values. Numbers that repeat can be keys too, since
codes are often written as numbers.
"""

from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

MAX_RAW_CATEGORIES = 5  # Trees split so few codes directly.
MAX_CODE_LIKE_FRACTION, MIN_CODE_LIKE_LEVELS = 0.6, 17  # distinct values of a number that may be a code
MAX_NUMERIC_KEYS, MAX_PAIRED_COLUMNS, MAX_PAIRS = 8, 10, 14
MIN_Z_SCORE = 3.0
MAX_TESTED_ROWS = 20_000
MAX_RESIDUAL = 3  # standard deviations
PRIOR_ROW_COUNT = 2.0  # shrinks a level's mean toward the overall mean
MIN_ROWS_PER_COMMON_LEVEL = 100  # A row barely affects the mean of so many.
MISSING_VALUE = np.float32(-1e30)  # below every feature
_KEY_STRIDE = np.uint64(0x9E3779B97F4A7C15)


class CategoryStatistics(NamedTuple):
    """A lookup table from each key's levels to their mean targets and their count."""

    key_columns: np.ndarray  # keys x 2; a single column is repeated
    levels: np.ndarray  # the sorted identifiers of all keys' levels
    table: np.ndarray  # a row for each level, and a last row of zeros for an unseen one

    @classmethod
    def fit(
        cls,
        key_columns: np.ndarray,
        numbers: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        folds: np.ndarray,
    ) -> tuple[Self, np.ndarray]:
        """Also return the training rows' statistics, which come from the other folds, as a query's do."""
        levels, codes = np.unique(_identify_levels(key_columns, numbers), return_inverse=True)
        key_count, summands = len(key_columns), np.column_stack([weights[:, None] * y, weights])
        summands[:, :-1] -= weights[:, None] * np.average(y, axis=0, weights=weights)

        def sum_by_level(rows: np.ndarray | slice) -> np.ndarray:
            cell_codes, cell_summands = codes[rows].ravel(), summands[rows].T.repeat(key_count, axis=1)
            return np.column_stack([np.bincount(cell_codes, values, len(levels)) for values in cell_summands])

        totals, counts = sum_by_level(slice(None)), np.bincount(codes.ravel(), minlength=len(levels))
        table = np.column_stack([totals[:, :-1] / (totals[:, -1:] + PRIOR_ROW_COUNT), counts])
        statistics = table[codes]
        statistics[:, :, -1] -= 1
        level_counts = (1 / counts[codes]).sum(axis=0)
        (sparse_keys,) = np.nonzero(len(numbers) < MIN_ROWS_PER_COMMON_LEVEL * level_counts)
        for fold in np.unique(folds) if len(sparse_keys) else ():
            (rows,) = np.nonzero(folds == fold)
            others = (totals - sum_by_level(rows))[codes[rows][:, sparse_keys]]
            others[others[:, :, -1] < 1e-9] = 0  # Rounding errors must not tell the levels apart.
            statistics[rows[:, None], sparse_keys, :-1] = others[:, :, :-1] / (
                others[:, :, -1:] + PRIOR_ROW_COUNT
            )
        table = np.vstack([table, np.zeros(table.shape[1])]).astype(np.float32)
        return cls(key_columns, levels, table), statistics.reshape(len(numbers), -1).astype(np.float32)

    def look_up_rows(self, numbers: np.ndarray) -> np.ndarray:
        """Return the statistics of each key, side by side."""
        identifiers = _identify_levels(self.key_columns, numbers)
        positions = self.levels.searchsorted(identifiers)
        positions[self.levels.take(positions, mode="clip") != identifiers] = -1
        return self.table.take(positions, axis=0).reshape(
            len(numbers), identifiers.shape[1] * self.table.shape[1]
        )


def select_keys(
    numbers: np.ndarray, category_counts: np.ndarray, columns: np.ndarray, residuals: np.ndarray
) -> np.ndarray:
    """Return every category among `columns`, and the numbers and pairs whose levels explain `residuals`."""
    numbers, residuals = numbers[:MAX_TESTED_ROWS], residuals[:MAX_TESTED_ROWS]
    residuals = residuals.clip(-MAX_RESIDUAL * residuals.std(), MAX_RESIDUAL * residuals.std())
    residuals = residuals - residuals.mean()
    codes = {column: np.unique(numbers[:, column], return_inverse=True)[1] for column in columns.tolist()}
    level_counts = {column: int(values.max()) + 1 for column, values in codes.items()}

    def select_significant[Key](z_scores: dict[Key, float], max_count: int) -> list[Key]:
        ranked = sorted(z_scores, key=lambda key: -round(z_scores[key], 3))
        return [key for key in ranked[:max_count] if z_scores[key] > MIN_Z_SCORE]

    numeric_z_scores = {
        column: _test_levels(codes[column], residuals)
        for column, count in level_counts.items()
        if not category_counts[column]
        and MIN_CODE_LIKE_LEVELS <= count < MAX_CODE_LIKE_FRACTION * len(numbers)
    }
    code_like = select_significant(numeric_z_scores, MAX_NUMERIC_KEYS)
    categories = [column for column in codes if category_counts[column]]
    paired = sorted(categories + code_like, key=lambda column: -level_counts[column])[:MAX_PAIRED_COLUMNS]
    pair_z_scores = {}
    for first, second in combinations(paired, 2):
        levels, pair_codes = np.unique(
            codes[first] * level_counts[second] + codes[second], return_inverse=True
        )
        if len(levels) > level_counts[first]:  # Otherwise the first column determines the second.
            pair_z_scores[first, second] = _test_levels(pair_codes, residuals)
    singles = [column for column in categories if category_counts[column] > MAX_RAW_CATEGORIES] + code_like
    keys = [(column, column) for column in singles] + select_significant(pair_z_scores, MAX_PAIRS)
    return np.array(keys, np.intp).reshape(-1, 2)


def _test_levels(codes: np.ndarray, residuals: np.ndarray) -> float:
    """Return the z-score of the products of the residuals of different rows that share a level."""
    squares = residuals**2
    sums, square_sums, fourth_sums = (np.bincount(codes, power) for power in (residuals, squares, squares**2))
    weights = 1 / (np.bincount(codes) + PRIOR_ROW_COUNT)
    variance = 2 * weights**2 @ (square_sums**2 - fourth_sums)
    return float(weights @ (sums**2 - square_sums) / np.sqrt(max(variance, 1e-12)))


def _identify_levels(key_columns: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Return, for each row and key, the bits of its two float32 features plus a constant of the key."""
    values = np.fmax(numbers.take(key_columns, axis=1), MISSING_VALUE)
    values += 0  # -0.0 becomes 0.0
    return values.view(np.uint64)[:, :, 0] + np.arange(len(key_columns), dtype=np.uint64) * _KEY_STRIDE
