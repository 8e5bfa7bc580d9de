"""Checks of a search's results, for `Case.check`."""

import numpy as np
from scipy.spatial.distance import cdist

CHECKED_QUERY_COUNT = 20  # These are also answered by brute force, in float64.


def select_smallest(matrix, k):
    """Return the k smallest values of each row, in ascending order."""
    return np.sort(np.partition(matrix, k - 1, axis=1)[:, :k], axis=1)


def expect_peer_distances(tolerance=1e-9):
    """Compare nearkin's distances with those that the peer returns."""

    def check_distances(actual, reference_distances, *_):
        np.testing.assert_allclose(actual[0], reference_distances, rtol=tolerance, atol=tolerance)

    return check_distances


def expect_exact_neighbors(metric="euclidean", **options):
    """Compare both results with brute force: SciPy's `metric`, or a function of (queries, items)."""

    def check_neighbors(actual, reference, items, queries):
        sample = slice(0, len(queries), max(1, len(queries) // CHECKED_QUERY_COUNT))
        if callable(metric):
            matrix = metric(queries[sample], items)
        else:
            matrix = cdist(queries[sample], items, metric, **options)
        distances, rows = (part[sample] for part in actual)
        expected = select_smallest(matrix, rows.shape[1])
        np.testing.assert_allclose(distances, expected, rtol=1e-9, atol=1e-12)
        np.testing.assert_allclose(np.take_along_axis(matrix, rows, 1), expected, rtol=1e-9, atol=1e-12)
        if reference is None:
            return None
        peer_rows = reference[1].reshape(len(queries), -1)[sample].astype(np.int64)
        peer_distances = np.sort(np.take_along_axis(matrix, peer_rows, 1), axis=1)
        agreement = np.isclose(peer_distances, expected, rtol=1e-3).mean()  # Peers compute in float32.
        return f"{1 - agreement:.0%} of its neighbors differ" if agreement < 0.99 else None

    return check_neighbors
