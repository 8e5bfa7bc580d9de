"""Rows with enough structure to be worth indexing, and the checks of an approximate result."""

from unittest.mock import patch

import numpy as np
from scipy.spatial.distance import cdist

import nearkin as nk
from nearkin.search.approximate.ivf import training

QUERY_COUNT = 400
APPROXIMATE_METHODS = ["ivf", "ivf+graph", "lsh"]


def make_low_rank_rows(row_count=4000, column_count=40):
    """Return items and queries that vary mostly in eight directions."""
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((row_count + QUERY_COUNT, 8)) @ rng.standard_normal((8, column_count))
    return np.split(rows + 0.3 * rng.standard_normal(rows.shape), [row_count])


def compute_reference_distances(queries, items, metric="euclidean"):
    if metric == "dot":
        return -queries @ items.T
    return cdist(queries, items, {"manhattan": "cityblock"}.get(metric, metric))


def measure_recall(result, reference_distances):
    """Also assert true distances in (distance, row) order. A disallowed row is at infinity; ties count."""
    distances, rows = result
    true_distances = np.take_along_axis(reference_distances, rows, 1)
    assert np.isfinite(true_distances).all()
    np.testing.assert_allclose(distances, true_distances, rtol=1e-9, atol=1e-12)
    increments, last = np.diff(distances, axis=1), rows.shape[1] - 1
    assert ((increments > 0) | (increments == 0) & (np.diff(rows, axis=1) > 0)).all()
    return (true_distances <= np.partition(reference_distances, last, axis=1)[:, last, None]).mean()


def prepare_segment(index):
    return index._collection.manager.prepare_segment()


def build_with_graph(index):
    """Build the index now, with the proximity graph that only larger collections get, and return that."""
    with patch.object(training, "MIN_GRAPH_SCAN_BYTES", 0):
        return prepare_segment(index).index.inverted_file.graph


def make_approximate_index(items, metric="euclidean", method="ivf", recall=0.9, **options):
    index = nk.Index(items, metric, method=method.removesuffix("+graph"), recall=recall, **options)
    if method == "ivf+graph":
        assert build_with_graph(index)
    return index


def assert_results_equal(actual, expected):
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array)


def assert_batch_independent(index, queries, k=10):
    full_result = index.search(queries, k)
    for batch in (slice(0, 1), slice(1, 2), slice(2, 5), slice(5, 14), slice(None, None, -3)):
        assert_results_equal(index.search(queries[batch], k), (array[batch] for array in full_result))
