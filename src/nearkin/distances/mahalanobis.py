"""The Mahalanobis distance, computed as the Euclidean distance of whitened rows."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from nearkin.distances.base import BlockMapper
from nearkin.distances.minkowski import TransformedEuclidean
from nearkin.distances.row_validation import to_numeric_rows
from nearkin.errors import InputError

MIN_RELATIVE_VARIANCE = 1e-12  # of any direction, as a fraction of the largest, on standardized columns
WHITENING_BLOCK_ROWS = 64


@dataclass(frozen=True, eq=False)
class Mahalanobis(TransformedEuclidean):
    """The distance `sqrt((a - b) @ inv(covariance) @ (a - b))`.

    If the covariance is singular, a step out of the data's subspace counts as very long, but finite.

    Parameters
    ----------
    covariance : array-like of shape (n_columns, n_columns), optional
        By default, `fit` estimates it from the stored rows.

    Attributes
    ----------
    center, column_scales : ndarray or None
        Set by `fit`. An estimated covariance is that of `(rows - center) / column_scales`, which cannot
        overflow.

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.distance([0, 0], [6, 4], metric=nk.Mahalanobis([[4, 0], [0, 1]]))
    5.0
    """

    name: ClassVar[str] = "mahalanobis"
    covariance: ArrayLike | None = field(default=None, repr=False)
    center: np.ndarray | None = field(default=None, repr=False, kw_only=True)
    column_scales: np.ndarray | None = field(default=None, repr=False, kw_only=True)

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __post_init__(self) -> None:
        if self.covariance is None:
            return
        matrix = to_numeric_rows(self.covariance, "covariance", self.name).astype(np.float64)
        is_square = matrix.shape[0] == matrix.shape[1]
        if not (is_square and np.allclose(matrix, matrix.T) and (matrix.diagonal() >= 0).all()):
            raise InputError(
                "covariance must be a symmetric square matrix with no negative variance; "
                f"got shape {matrix.shape} with diagonal {matrix.diagonal()!s:.80}."
            )
        object.__setattr__(self, "covariance", matrix)

    def stack_pair(self, a: object, b: object) -> object:
        if self.covariance is None:
            raise InputError(
                "Two rows are too few to estimate a covariance. Use metric=nk.Mahalanobis().fit(rows)."
            )
        return super().stack_pair(a, b)

    def fit(self, items: object) -> Self:
        if self.center is not None:
            return self
        rows = to_numeric_rows(items, "items", self.name)
        if len(rows) < (2 if self.covariance is None else 1):
            raise InputError(
                f"Mahalanobis needs at least two rows to fit on, or covariance=...; got {len(rows)} rows."
            )
        low, high = rows.min(axis=0).astype(np.float64), rows.max(axis=0).astype(np.float64)
        center = low / 2 + high / 2
        if self.covariance is not None:
            return replace(self, center=center)
        column_scales = np.where(high > low, high / 2 - low / 2, 1)
        covariance = np.atleast_2d(np.cov((rows - center) / column_scales, rowvar=False))
        return replace(self, covariance=covariance, center=center, column_scales=column_scales)

    def fit_blocks(self, head: object, map_blocks: BlockMapper) -> Self:
        if self.center is not None:
            return self
        row_counts, extremes = zip(*map_blocks(self._compute_count_and_extremes), strict=True)
        # The extremes determine the center and the column scales. A single row must still count as one.
        scaled = self.fit(np.concatenate(extremes)[: 1 if sum(row_counts) == 1 else None])
        if self.covariance is not None:
            return scaled
        means, scatters = map(np.array, zip(*map_blocks(scaled._compute_mean_and_scatter), strict=True))
        shifts = means - np.average(means, axis=0, weights=row_counts)
        total_scatter = scatters.sum(axis=0) + shifts.T * row_counts @ shifts
        return replace(scaled, covariance=total_scatter / (sum(row_counts) - 1))

    def encode_items(self, items: object, role: str = "items") -> np.ndarray:
        if self.covariance is None:
            raise InputError("Mahalanobis is not fitted (covariance=None). Use nk.Mahalanobis().fit(rows).")
        rows = to_numeric_rows(items, role, self.name)
        (row_count, column_count), expected_count = rows.shape, np.shape(self.covariance)[0]
        if column_count != expected_count:
            raise InputError(f"The {role} have {column_count} columns, but covariance has {expected_count}.")
        # BLAS chooses its summation order by the size of the product. With blocks of one size, a row's
        # coordinates do not depend on how many other rows are encoded with it.
        blocks = np.zeros((-(-row_count // WHITENING_BLOCK_ROWS), WHITENING_BLOCK_ROWS, column_count))
        center = 0.0 if self.center is None else self.center
        np.subtract(rows, center, out=blocks.reshape(-1, column_count)[:row_count])
        whitened = (blocks @ self._whitening_matrix).reshape(-1, column_count)[:row_count]
        return to_numeric_rows(whitened, f"whitened {role}", self.name)

    @cached_property
    def _whitening_matrix(self) -> np.ndarray:
        covariance = np.asarray(self.covariance)
        deviations = np.sqrt(covariance.diagonal())
        deviations = np.where(deviations > 0, deviations, 1)
        variances, axes = np.linalg.eigh(covariance / deviations / deviations[:, None])
        if variances[0] < -1e-6 * variances[-1]:
            raise InputError(
                "covariance must be positive semi-definite, but gives some direction a negative variance "
                f"({variances[0]:g}, on standardized columns). Check the matrix."
            )
        variances = np.maximum(variances, MIN_RELATIVE_VARIANCE * max(variances[-1], 1))
        column_scales = 1 if self.column_scales is None else self.column_scales
        return axes / np.sqrt(variances) / (deviations * column_scales)[:, None]

    def _compute_count_and_extremes(self, block: object) -> tuple[int, np.ndarray]:
        rows = to_numeric_rows(block, "items", self.name)
        return len(rows), np.stack([rows.min(axis=0), rows.max(axis=0)])

    def _compute_mean_and_scatter(self, block: object) -> tuple[np.ndarray, np.ndarray]:
        rows = to_numeric_rows(block, "items", self.name) - self.center
        rows /= self.column_scales
        mean = rows.mean(axis=0)
        rows -= mean
        return mean, rows.T @ rows
