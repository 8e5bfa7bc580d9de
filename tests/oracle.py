"""Reference distances, computed by their definitions in plain NumPy. This module must not import nearkin."""

import numpy as np


def compute_norms(magnitudes, p):
    """Return the p-norm along the last axis, scaled so that no power overflows or underflows."""
    maxima = magnitudes.max(axis=-1, keepdims=True)
    if p == np.inf:
        return maxima[..., 0]
    return maxima[..., 0] * ((magnitudes / np.where(maxima > 0, maxima, 1)) ** p).sum(axis=-1) ** (1 / p)


def compute_cosine(a, b):
    def normalize_rows(rows):
        norms = compute_norms(np.abs(rows), 2)[..., None]
        return rows / np.where(norms > 0, norms, 1)

    are_both_zero = ~a.any(axis=-1) & ~b.any(axis=-1)
    return np.where(are_both_zero, 0, np.clip(1 - (normalize_rows(a) * normalize_rows(b)).sum(axis=-1), 0, 2))


def compute_canberra(a, b):
    denominators = np.abs(a) + np.abs(b)
    return (np.abs(a - b) / np.where(denominators > 0, denominators, 1)).sum(axis=-1)


def compute_jaccard(a, b):
    return ((a != 0) != (b != 0)).sum(axis=-1) / np.maximum(((a != 0) | (b != 0)).sum(axis=-1), 1)


def compute_haversine(a, b):
    (lat_a, lon_a), (lat_b, lon_b) = (np.radians(np.moveaxis(rows, -1, 0)) for rows in (a, b))
    h = np.sin((lat_a - lat_b) / 2) ** 2 + np.cos(lat_a) * np.cos(lat_b) * np.sin((lon_a - lon_b) / 2) ** 2
    return 2 * 6371.0088 * np.arcsin(np.sqrt(np.minimum(h, 1)))


def compute_gower(a, b, ranges, nominal=(), presence=(), weights=None):
    total = compared_weight = 0
    for column, weight in enumerate(np.ones(len(ranges)) if weights is None else weights):
        x, y = a[..., column], b[..., column]
        is_compared = ~np.isnan(x + y) & ((x != 0) | (y != 0) if column in presence else True)
        difference = x != y if column in (*nominal, *presence) else np.abs(x - y) / ranges[column]
        total = total + weight * np.where(is_compared, difference, 0)
        compared_weight = compared_weight + weight * is_compared
    return np.where(compared_weight > 0, total / np.where(compared_weight > 0, compared_weight, 1), 1)


DISTANCES = {
    "euclidean": lambda a, b: compute_norms(np.abs(a - b), 2),
    "manhattan": lambda a, b: np.abs(a - b).sum(axis=-1),
    "chebyshev": lambda a, b: np.abs(a - b).max(axis=-1),
    "minkowski:p=3": lambda a, b: compute_norms(np.abs(a - b), 3),
    "minkowski:p=0.5": lambda a, b: compute_norms(np.abs(a - b), 0.5),
    "canberra": compute_canberra,
    "cosine": compute_cosine,
    "correlation": lambda a, b: compute_cosine(a - a.mean(-1, keepdims=True), b - b.mean(-1, keepdims=True)),
    "dot": lambda a, b: -(a * b).sum(axis=-1),
    "hamming": lambda a, b: (a != b).mean(axis=-1),
    "mismatches": lambda a, b: (a != b).sum(axis=-1).astype(float),
    "jaccard": compute_jaccard,
    "haversine": compute_haversine,
}


def compute_distance_matrix(queries, items, distance):
    """Return every query-item distance. `distance` is a key of `DISTANCES`, or a function that broadcasts."""
    function, items = DISTANCES.get(distance, distance), np.asarray(items, np.float64)
    return np.stack([function(query[None], items) for query in np.asarray(queries, np.float64)])


def assert_nearest(result, distance_matrix, atol=0.0):
    """Assert that `result` holds each query's nearest rows by `distance_matrix`, where excluded rows are inf.

    Only rows whose distances differ by rounding error may be swapped, and tied rows must be in ascending
    order.
    """
    distances, rows = result
    expected = np.sort(distance_matrix, axis=1)[:, : rows.shape[1]]
    np.testing.assert_allclose(distances, expected, rtol=1e-12, atol=atol)
    np.testing.assert_allclose(np.take_along_axis(distance_matrix, rows, 1), expected, rtol=1e-12, atol=atol)
    increments = np.diff(distances, axis=1)
    assert ((increments > 0) | (increments == 0) & (np.diff(rows, axis=1) > 0)).all()
