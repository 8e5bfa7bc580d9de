"""Initial estimates of missing values, under a multivariate normal model of the table.

The estimates are never imputed. They only position incomplete rows among the others, so that donors can be
found. Products use `einsum`, since BLAS may round a row differently in a different batch.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

EM_ITERATIONS, LOW_RANK_EM_ITERATIONS = 4, 2
MAX_RANK = 100
MIN_NOISE_VARIANCE = 1e-3
BLOCK_VALUE_COUNT = 1 << 21


class CompletedRows(NamedTuple):
    """Centered features, with each missing one at its conditional mean given the rest of its row."""

    features: np.ndarray
    factors: np.ndarray  # of `LowRankGaussian`; otherwise there are no columns


class GaussianModel(ABC):
    """A normal distribution of features."""

    mean: np.ndarray
    rank = 0  # the number of factors

    @abstractmethod
    def complete_rows(self, features: np.ndarray) -> CompletedRows:
        """Complete `features`, in which missing values are NaN."""

    @abstractmethod
    def predict_features(self, rows: CompletedRows, feature_slice: slice) -> np.ndarray:
        """Return the conditional mean of the features in `feature_slice`, given all the others."""


class FullGaussian(GaussianModel):
    """Has a covariance for each pair of features, so its cost is cubic in their number."""

    def __init__(self, sample: np.ndarray) -> None:
        self.mean, self._precision = _estimate_parameters(sample)

    def complete_rows(self, features: np.ndarray) -> CompletedRows:
        centered = features - self.mean
        for systems in _iter_linear_systems(centered, self._precision):
            means = np.linalg.solve(systems.precisions, systems.right_sides[..., None])
            centered[systems.rows[:, None], systems.missing_features] = means[..., 0]
        return CompletedRows(centered, centered[:, :0])

    def predict_features(self, rows: CompletedRows, feature_slice: slice) -> np.ndarray:
        precision_rows = self._precision[feature_slice]
        coefficients = -np.linalg.solve(precision_rows[:, feature_slice], precision_rows)
        coefficients[:, feature_slice] = 0
        return np.einsum("ij,kj->ik", rows.features, coefficients)


class LowRankGaussian(GaussianModel):
    """Probabilistic PCA (Tipping and Bishop), whose cost is linear in the number of features.

    The precision matrix is proportional to `I - V @ V.T` for the loadings V. A row x has the factors `x @ V`.
    """

    def __init__(self, sample: np.ndarray) -> None:
        self.mean = compute_observed_means(sample)
        self._fit_loadings(np.nan_to_num(sample - self.mean))
        for _ in range(LOW_RANK_EM_ITERATIONS if np.isnan(sample).any() else 0):
            centered = self.complete_rows(sample).features
            self.mean = self.mean + (shift := centered.mean(axis=0))
            self._fit_loadings(centered - shift)

    def complete_rows(self, features: np.ndarray) -> CompletedRows:
        is_missing = np.isnan(features)
        centered = np.where(is_missing, 0, features - self.mean)
        factors = np.einsum("ij,jk->ik", centered, self._loadings)
        for rows, missing in _iter_missing_features(is_missing, self.rank, self.rank**2):
            loadings = self._loadings[missing]
            systems = np.eye(self.rank) - loadings.mT @ loadings
            factors[rows] = np.linalg.solve(systems, factors[rows, :, None])[..., 0]
            centered[rows[:, None], missing] = np.einsum("ihk,ik->ih", loadings, factors[rows])
        return CompletedRows(centered, factors)

    def predict_features(self, rows: CompletedRows, feature_slice: slice) -> np.ndarray:
        loadings = self._loadings[feature_slice]
        other_factors = rows.factors - np.einsum("ij,jk->ik", rows.features[:, feature_slice], loadings)
        coefficients = np.linalg.solve(np.eye(len(loadings)) - loadings @ loadings.T, loadings)
        return np.einsum("ik,jk->ij", other_factors, coefficients)

    def _fit_loadings(self, centered: np.ndarray) -> None:
        """Keep the principal components that exceed the Marchenko-Pastur limit of the noise."""
        row_count, feature_count = centered.shape
        is_wide = row_count < feature_count
        gram_matrix = centered @ centered.T if is_wide else centered.T @ centered
        variances, vectors = np.linalg.eigh(gram_matrix / row_count)
        variances, vectors = variances[::-1], vectors[:, ::-1]
        max_rank = min(MAX_RANK, len(variances) // 4)
        noise_variance = max(MIN_NOISE_VARIANCE, variances[max_rank:].mean() * len(variances) / feature_count)
        noise_limit = noise_variance * (1 + np.sqrt(feature_count / row_count)) ** 2
        self.rank = int(np.count_nonzero(variances[:max_rank] > noise_limit))
        variances, vectors = variances[: self.rank], vectors[:, : self.rank]
        components = centered.T @ vectors / np.sqrt(row_count * variances) if is_wide else vectors
        self._loadings = np.ascontiguousarray(components * np.sqrt(1 - noise_variance / variances))


def compute_observed_means(features: np.ndarray) -> np.ndarray:
    """Return each feature's mean over the values that are not NaN, or 0 if there is none."""
    return np.nansum(features, axis=0) / np.maximum(1, (~np.isnan(features)).sum(axis=0))


def _iter_missing_features(
    is_missing: np.ndarray, values_per_feature: int, values_per_row: int = 0
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield blocks of rows that lack equally many features, and the indices of those features."""
    missing_counts = is_missing.sum(axis=1)
    for missing_count in np.unique(missing_counts[missing_counts > 0]):
        all_rows = np.flatnonzero(missing_counts == missing_count)
        block_size = max(
            1, BLOCK_VALUE_COUNT // (missing_count * max(1, values_per_feature) + values_per_row)
        )
        for rows in np.split(all_rows, range(block_size, len(all_rows), block_size)):
            yield rows, np.nonzero(is_missing[rows])[1].reshape(-1, missing_count)


class _LinearSystems(NamedTuple):
    """Rows with equally many missing features, whose means x solve `precisions @ x = right_sides`."""

    rows: np.ndarray
    missing_features: np.ndarray
    precisions: np.ndarray
    right_sides: np.ndarray


def _iter_linear_systems(centered: np.ndarray, precision: np.ndarray) -> Iterator[_LinearSystems]:
    is_missing = np.isnan(centered)
    for rows, missing in _iter_missing_features(is_missing, len(precision)):
        observed = np.where(is_missing[rows], 0, centered[rows])
        right_sides = -np.einsum("ihj,ij->ih", precision[missing], observed)
        yield _LinearSystems(rows, missing, precision[missing[:, :, None], missing[:, None, :]], right_sides)


def _estimate_parameters(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the regularized precision matrix, by expectation-maximization."""
    row_count, feature_count = features.shape
    mean = compute_observed_means(features)
    ridge = (1e-4 + min(1.0, feature_count / row_count)) * np.eye(feature_count)
    centered = np.nan_to_num(features - mean)
    precision = np.linalg.inv(centered.T @ centered / row_count + ridge)
    for _ in range(EM_ITERATIONS if np.isnan(features).any() else 0):
        centered, covariance_sums = features - mean, np.zeros(feature_count**2)
        for rows, missing, precisions, right_sides in _iter_linear_systems(centered, precision):
            covariances = np.linalg.inv(precisions)
            centered[rows[:, None], missing] = np.einsum("igh,ih->ig", covariances, right_sides)
            flat_indices = missing[:, :, None] * feature_count + missing[:, None, :]
            np.add.at(covariance_sums, flat_indices.ravel(), covariances.ravel())
        shift = centered.mean(axis=0)
        mean, centered = mean + shift, centered - shift
        scatter = centered.T @ centered + covariance_sums.reshape(feature_count, feature_count)
        precision = np.linalg.inv(scatter / row_count + ridge)
    return mean, precision
