"""Scale the columns of a numeric matrix."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self, get_args

import numpy as np

from nearkin.checks import check_choice

type ScaleMethod = Literal["minmax", "zscore", "robust", "rank"]

SCALE_METHODS: tuple[ScaleMethod, ...] = get_args(ScaleMethod.__value__)


@dataclass(frozen=True, eq=False)
class Scaler:
    """A scaling fitted on each column of a matrix. Missing values (NaN) are ignored, and stay missing.

    "minmax" maps the fitted range to [0, 1]. "zscore" gives mean 0 and standard deviation 1, and "robust"
    median 0 and interquartile range 1. "rank" gives the fraction of the fitted values that are smaller.

    >>> scaler = Scaler.fit(np.array([[4], [3], [1], [2]]), "minmax")
    >>> scaler.transform(np.array([[3], [7]])).round(3).tolist()
    [[0.667], [2.0]]
    """

    method: ScaleMethod
    centers: np.ndarray
    scales: np.ndarray
    rank_tables: list[np.ndarray] | None = None  # for each column: a row of distinct values, a row of ranks

    @classmethod
    def fit(cls, matrix: np.ndarray, method: ScaleMethod, repeat_counts: np.ndarray | None = None) -> Self:
        """Fit on `matrix`, in which row i counts as `repeat_counts[i]` rows."""
        check_choice("scale", method, SCALE_METHODS)
        if method == "minmax" and matrix.size:  # No sort is needed, unless there are missing values to skip.
            minima, maxima = matrix.min(axis=0).astype(np.float64), matrix.max(axis=0)
            if np.isfinite(minima).all() and np.isfinite(maxima).all():
                return cls(method, minima, np.where(maxima > minima, maxima - minima, 1))
        columns = (_SortedColumn.from_values(values, repeat_counts) for values in matrix.T)
        if method == "rank":
            rank_tables = [column.build_rank_table() for column in columns]
            return cls(method, np.zeros(matrix.shape[1]), np.ones(matrix.shape[1]), rank_tables)
        centers, scales = (
            np.array([column.fit_center_and_scale(method) for column in columns]).reshape(-1, 2).T
        )
        return cls(method, centers.copy(), np.where(scales > 0, scales, 1))

    def transform(self, matrix: np.ndarray) -> np.ndarray:
        """Return the scaled `matrix`, as float64."""
        scaled = np.subtract(matrix, self.centers, dtype=np.float64)
        scaled /= self.scales
        for values, rank_table in zip(scaled.T, self.rank_tables or (), strict=False):
            values[:] = np.where(np.isnan(values), np.nan, np.interp(values, *rank_table))
        return scaled


class _SortedColumn(NamedTuple):
    """A column's finite values in ascending order, so that no sum depends on the row order."""

    values: np.ndarray
    repeat_counts: np.ndarray | None

    @classmethod
    def from_values(cls, values: np.ndarray, repeat_counts: np.ndarray | None) -> _SortedColumn:
        is_finite = np.isfinite(values)
        values = (values if is_finite.all() else values[is_finite]).astype(np.float64, copy=False)
        if not len(values):
            return cls(np.zeros(1), None)
        if repeat_counts is None:
            return cls(np.sort(values), None)
        order = np.lexsort((repeat_counts[is_finite], values))
        return cls(values[order], repeat_counts[is_finite][order])

    def fit_center_and_scale(self, method: ScaleMethod) -> tuple[float, float]:
        """Under "robust", the standard deviation replaces an interquartile range of 0."""
        minimum, span = self.values[0], self.values[-1] - self.values[0]
        if method == "minmax" or span == 0:
            return minimum, span
        lower_quartile, median, upper_quartile = self._compute_quartiles()
        if method == "robust" and upper_quartile > lower_quartile:
            return median, upper_quartile - lower_quartile
        normalized = self.values - minimum
        normalized /= span  # In [0, 1], the squares cannot overflow.
        mean = np.average(normalized, weights=self.repeat_counts)
        normalized -= mean
        deviation = np.sqrt(np.average(np.square(normalized, out=normalized), weights=self.repeat_counts))
        return median if method == "robust" else minimum + span * mean, span * deviation

    def build_rank_table(self) -> np.ndarray:
        """Equal values get the mean of their ranks."""
        distinct_values, inverse = np.unique(self.values, return_inverse=True)
        counts = np.bincount(inverse, self.repeat_counts)
        mean_ranks = np.cumsum(counts) - (counts + 1) / 2
        return np.stack([distinct_values, mean_ranks / max(1, counts.sum() - 1)])

    def _compute_quartiles(self) -> np.ndarray:
        row_count = len(self.values) if self.repeat_counts is None else self.repeat_counts.sum()
        lower_ranks, fractions = np.divmod(np.array([0.25, 0.5, 0.75]) * (row_count - 1), 1)
        indices = np.stack([lower_ranks, lower_ranks + 1]).astype(np.intp)
        if self.repeat_counts is not None:
            indices = np.searchsorted(np.cumsum(self.repeat_counts), indices, "right")
        lower, upper = self.values[indices]
        return lower + fractions * (upper - lower)
