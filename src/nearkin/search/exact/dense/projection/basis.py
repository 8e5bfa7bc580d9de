"""The principal axes of a sample. They decide only how many rows a filter rules out, never a result."""

import numpy as np

MAX_ITERATED_FRACTION = 0.4  # of all axes. For more, a full eigendecomposition is faster.


def fit_principal_axes(sample: np.ndarray, count: int) -> np.ndarray:
    """Return `count` orthonormal float64 rows, by descending mean square of the float32 `sample` along them.

    A few axes among many come from a randomized range finder with one power iteration.
    """
    if count > MAX_ITERATED_FRACTION * sample.shape[1]:
        return _compute_right_singular_vectors(sample)[:count]
    sketch = np.random.default_rng(0).random((count, len(sample)), np.float32) - np.float32(0.5)
    for factor in (sample, sample.T, sample):
        sketch = sketch @ factor
        sketch /= np.abs(sketch).max() or 1  # against overflow
    subspace = np.linalg.qr(sketch.T.astype(np.float64))[0]
    return _compute_right_singular_vectors(sample @ subspace.astype(np.float32)) @ subspace.T


def _compute_right_singular_vectors(matrix: np.ndarray) -> np.ndarray:
    return np.linalg.eigh((matrix.T @ matrix).astype(np.float64))[1].T[::-1]


def limit_spectral_norm(axes: np.ndarray) -> np.ndarray:
    """Shrink nearly orthonormal float64 rows until they provably lengthen no vector."""
    # |A|^2 = |A A'| <= 1 + |A A' - I|, and the Frobenius norm bounds the last. 1e-8 covers float64 rounding.
    defect = np.linalg.norm(axes @ axes.T - np.eye(len(axes)))
    return axes / (1 + defect + 1e-8)


def estimate_effective_dimension(sample: np.ndarray) -> float:
    """Return (sum of the variances)^2 / (sum of their squares) over the principal axes of centered rows.

    That is the column count for isotropic rows. It follows from the inner products of a few distinct rows.
    """
    products = (sample @ sample.T).astype(np.float64)
    mean_square = np.trace(products) / len(sample)
    np.fill_diagonal(products, 0)
    mean_product_square = np.square(products).sum() / max(1, len(sample) * (len(sample) - 1))
    return float(mean_square**2 / mean_product_square) if mean_product_square else sample.shape[1]
