"""Assertions that every API that returns distances gives the same ones."""

import numpy as np

import nearkin as nk
from nearkin.distances import resolve_metric
from nearkin.search.core.registry import create_collection


def assert_exact_neighbors(result, distance_matrix):
    """`result` is a prefix of the (distance, row) order. An excluded row has an infinite distance."""
    distances, rows = result
    expected_rows = np.argsort(distance_matrix, axis=1, kind="stable")[:, : rows.shape[1]]
    np.testing.assert_array_equal(distances, np.take_along_axis(distance_matrix, expected_rows, 1))
    np.testing.assert_array_equal(rows, expected_rows)


def assert_distance_apis_agree(queries, items, metric, expected_distances, atol=0.0):
    """`pairwise` is close to `expected_distances`, and the other APIs agree with it bit for bit."""
    matrix = nk.pairwise(queries, items, metric)
    np.testing.assert_allclose(matrix, expected_distances, rtol=1e-12, atol=atol)
    query_count, item_count = matrix.shape

    rng = np.random.default_rng(0)
    collection = create_collection(items, resolve_metric(metric, items), copy=True)
    encoded_queries = collection.encode_items(queries, "queries")
    query_rows, item_rows = rng.integers(matrix.shape, size=(200, 2)).T
    paired_distances = collection.compute_paired_distances(encoded_queries, query_rows, item_rows)
    np.testing.assert_array_equal(paired_distances, matrix[query_rows, item_rows])
    query_rows, item_rows = query_rows[:20], item_rows[:20]
    numpy_distances = collection.metric.compute_distances(
        encoded_queries[query_rows], collection.items[item_rows]
    )
    np.testing.assert_array_equal(numpy_distances, matrix[query_rows, item_rows])
    lower_bounds = collection.compute_lower_bounds(encoded_queries)
    assert lower_bounds is None or (lower_bounds <= matrix).all()

    index = nk.Index(items, metric)
    for k in {1, min(5, item_count), min(40, item_count)}:
        assert_exact_neighbors(index.search(queries, k), matrix)
    for allowed_fraction in (0.05, 0.7):
        mask = rng.random(item_count) < allowed_fraction
        mask[-1] = True
        result = index.search(queries, min(3, mask.sum()), where=mask)
        assert_exact_neighbors(result, np.where(mask, matrix, np.inf))
    radii = np.sort(matrix, axis=1)[np.arange(query_count), rng.integers(item_count, size=query_count) // 4]
    for matrix_row, radius, distances, rows in zip(matrix, radii, *index.within(queries, radii), strict=True):
        assert len(rows) == np.count_nonzero(matrix_row <= radius)
        assert_exact_neighbors((distances[None], rows[None]), matrix_row[None])
