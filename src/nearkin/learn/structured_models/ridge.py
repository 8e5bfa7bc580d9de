"""Ridge regression in closed form: one eigendecomposition gives every penalty and every held-out score."""

from typing import NamedTuple

import numpy as np

from nearkin.arrays.rows import is_sparse
from nearkin.columns.features.base import FeatureRows

RELATIVE_PENALTIES = 10.0 ** np.arange(-4, 2.1, 0.5)  # times the mean squared norm of a centered row
MAX_PENALTY_SELECTION_CELLS = 4_000_000


class LinearFit(NamedTuple):
    """`scores = features @ coefficients + intercept`."""

    coefficients: np.ndarray
    intercept: np.ndarray
    held_out_scores: np.ndarray  # each row's scores under a fit that saw no row of its group


class _Spectrum(NamedTuple):
    """The left singular vectors and squared singular values of the centered and weighted features."""

    vectors: np.ndarray
    eigenvalues: np.ndarray
    root_weights: np.ndarray

    def compute_held_out_residuals(
        self, y: np.ndarray, projections: np.ndarray, penalty: float, groups_by_size: list[np.ndarray]
    ) -> np.ndarray:
        """Solve `(I - H[g, g]) e[g] = (y - H y)[g]` for each group g. Other rows get 0."""
        shrinkages, residuals = self.eigenvalues / (self.eigenvalues + penalty), np.zeros_like(y)
        shrinkages = shrinkages.astype(self.vectors.dtype)
        intercept_vector = self.root_weights / np.linalg.norm(self.root_weights)
        for rows in groups_by_size:
            vectors, intercepts = self.vectors[rows], intercept_vector[rows]
            shrunk = vectors * shrinkages
            hat_blocks = shrunk @ vectors.transpose(0, 2, 1) + intercepts[:, :, None] * intercepts[:, None]
            errors = y[rows] - (shrunk.reshape(rows.size, -1) @ projections).reshape(*rows.shape, -1)
            complements = (1 + 1e-9) * np.eye(rows.shape[1]) - hat_blocks
            is_singleton = rows.shape[1] == 1
            residuals[rows] = errors / complements if is_singleton else np.linalg.solve(complements, errors)
        return residuals


def fit_ridge_by_groups(
    features: FeatureRows, y: np.ndarray, weights: np.ndarray, groups: np.ndarray
) -> LinearFit:
    """Choose the penalty with the least squared error when each of `groups` is left out in turn."""
    fractions, root_weights = weights / weights.sum(), np.sqrt(weights)[:, None]
    means, y_mean = fractions.astype(np.float32) @ features, fractions @ y
    weighted_y, is_dual = (y - y_mean) * root_weights, is_sparse(features) or len(y) <= features.shape[1]
    if is_sparse(features):
        gram_matrix = (features @ features.T).toarray().astype(np.float64)
    else:
        features = features - means
        weighted = features if is_dual else features * root_weights.astype(np.float32)
        gram_matrix = (weighted @ weighted.T if is_dual else weighted.T @ weighted).astype(np.float64)
    if is_dual:
        gram_matrix -= fractions @ gram_matrix
        gram_matrix -= (gram_matrix @ fractions)[:, None]
        gram_matrix *= root_weights * root_weights.T
    eigenvalues, eigenvectors = np.linalg.eigh(gram_matrix)
    keep_mask = eigenvalues > 1e-7 * eigenvalues[-1] + 1e-20  # The rest is the rounding error of float32.
    eigenvalues, eigenvectors = eigenvalues[keep_mask], eigenvectors[:, keep_mask]
    vectors = eigenvectors if is_dual else weighted @ (eigenvectors / np.sqrt(eigenvalues)).astype(np.float32)
    spectrum = _Spectrum(vectors, eigenvalues, root_weights[:, 0])
    projections = vectors.T @ weighted_y.astype(vectors.dtype)

    groups_by_size = _arrange_groups_by_size(groups)
    fraction = MAX_PENALTY_SELECTION_CELLS / max(1, vectors.size)
    sample = [rows[: 1 + int(fraction * len(rows))] for rows in groups_by_size]
    penalty = min(
        RELATIVE_PENALTIES * (eigenvalues.sum() / weights.sum() or 1),
        key=lambda penalty: (
            spectrum.compute_held_out_residuals(weighted_y, projections, penalty, sample) ** 2
        ).sum(),
    )
    residuals = spectrum.compute_held_out_residuals(weighted_y, projections, penalty, groups_by_size)
    solution = projections / (eigenvalues + penalty)[:, None]
    if is_dual:
        duals = root_weights * (eigenvectors @ solution)
        coefficients = features.T @ (duals - fractions[:, None] * duals.sum(axis=0)).astype(np.float32)
    else:
        coefficients = (eigenvectors * np.sqrt(eigenvalues) @ solution).astype(np.float32)
    return LinearFit(
        coefficients, y_mean - means @ coefficients.astype(np.float64), y - residuals / root_weights
    )


def _arrange_groups_by_size(groups: np.ndarray) -> list[np.ndarray]:
    """Return a matrix for each size of group, with the row indices of one group in each of its rows."""
    sizes = np.bincount(groups)[groups]
    first_rows = np.full(groups.max() + 1, len(groups))
    np.minimum.at(first_rows, groups, np.arange(len(groups)))
    order = np.argsort(first_rows[groups], kind="stable")
    return [order[sizes[order] == size].reshape(-1, size) for size in np.unique(sizes)]
