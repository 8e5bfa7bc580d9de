"""Every method returns the oracle's result, and the same bits as every other method."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nearkin as nk
from tests import oracle
from tests.hard_data import ROW_TRANSFORMS, make_hard_rows
from tests.methods import METHODS, SCAN_METHODS, force_method

ANGULAR_TOLERANCE = 1e-14  # the absolute error of 1 - cos, however small that is


def search_with_each_method(items, queries, metric, k, methods=METHODS, **options):
    results = []
    for method in methods:
        with force_method(method) as make_index:
            results.append(make_index(items, metric, **options).search(queries, k))
    return results


def assert_methods_exact(items, queries, metric, k, methods=METHODS, reference=None, atol=0.0):
    first, *others = search_with_each_method(items, queries, metric, k, methods)
    atol = ANGULAR_TOLERANCE if metric in ("cosine", "correlation") else atol
    oracle.assert_nearest(first, oracle.compute_distance_matrix(queries, items, reference or metric), atol)
    for other in others:
        np.testing.assert_array_equal(other, first)


@pytest.mark.parametrize("distribution", ROW_TRANSFORMS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "chebyshev"])
def test_search_on_hard_data_is_exact(metric, distribution):
    assert_methods_exact(*make_hard_rows(distribution, 1500, 70), metric, 7)


@pytest.mark.parametrize("distribution", ROW_TRANSFORMS)
def test_search_on_hard_data_in_three_columns_is_exact(distribution):
    assert_methods_exact(*make_hard_rows(distribution, 5000, 3), "euclidean", 30)


@pytest.mark.parametrize("distribution", [name for name in ROW_TRANSFORMS if name != "huge"])
def test_search_on_hard_data_by_inner_product_is_exact(distribution):
    items, queries = make_hard_rows(distribution, 1500, 70)
    first, *others = search_with_each_method(items, queries, "dot", 7, SCAN_METHODS)
    for query, distances, rows in zip(queries, *first, strict=True):
        atol = 1e-14 * (np.abs(items[rows]) @ np.abs(query)).max()  # Terms cancel, so the error is absolute.
        expected_distances = oracle.compute_distance_matrix([query], items, "dot")
        oracle.assert_nearest((distances[None], rows[None]), expected_distances, atol)
    for other in others:
        np.testing.assert_array_equal(other, first)


@pytest.mark.parametrize("metric", ["minkowski:p=3", "canberra", "correlation", "hamming", "mismatches"])
def test_search_under_other_metrics_is_exact(metric):
    for distribution in ("grid", "signs", "heavy tails"):
        assert_methods_exact(*make_hard_rows(distribution, 900, 12), metric, 5)


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_search_on_binary_rows_is_exact(metric):
    items, queries = (rows > 0.8 for rows in make_hard_rows("gaussian", 2000, 1100))
    items[::50] = queries[3] = False
    assert_methods_exact(items, queries, metric, 9, SCAN_METHODS)


def test_search_with_a_non_binary_row_among_binary_rows_is_exact():
    items, queries = ((rows > 0).astype(np.uint8) for rows in make_hard_rows("gaussian", 2000, 64))
    queries[0, :5] = items[1999, :5] = 2
    assert_methods_exact(items, queries, "hamming", 9, SCAN_METHODS)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.int64, bool])
def test_search_on_each_dtype_is_exact(dtype):
    items, queries = (np.abs(40 * rows).astype(dtype) for rows in make_hard_rows("gaussian", 800, 40))
    assert_methods_exact(items, queries + 0.25, "euclidean", 5)


@pytest.mark.parametrize("p", [1, 2])
def test_search_with_weights_and_nominal_columns_is_exact(p):
    items, queries = make_hard_rows("gaussian", 3000, 6)
    for rows in (items, queries):
        rows[:, 4:] = np.rint(rows[:, 4:] * [1, 20])
    weights = np.array([1, 0, 1e-3, 5, 2, 0.3])

    def compute_reference(a, b):
        return (weights * np.where(np.arange(6) >= 4, a != b, np.abs(a - b)) ** p).sum(axis=-1) ** (1 / p)

    metric = nk.Minkowski(p, weights, nominal=[4, 5])
    assert_methods_exact(items, queries, metric, 6, reference=compute_reference)


def test_search_under_gower_with_missing_values_is_exact():
    items, queries = make_hard_rows("gaussian", 3000, 5)
    for rows in (items, queries):
        rows[:, 3], rows[:, 4] = np.rint(rows[:, 3]), rows[:, 4] > 1
        rows[np.random.default_rng(0).random(rows.shape) < 0.1] = np.nan
    options = {"nominal": [3], "presence": [4], "weights": [1, 2, 3, 1, 2]}
    ranges = np.nanmax(items, axis=0) - np.nanmin(items, axis=0)
    reference = partial(oracle.compute_gower, ranges=ranges, **options)
    assert_methods_exact(items, queries, nk.Gower(**options), 8, reference=reference)


def test_search_at_the_poles_and_the_antimeridian_is_exact():
    rng = np.random.default_rng(0)
    items = np.column_stack([rng.uniform(-90, 90, 3000), rng.uniform(-180, 180, 3000)])
    queries = [[90, 0], [-90, 77], [0, 180], [10, -179.9], [45, 359]]
    assert_methods_exact(items, queries, "haversine", 5, atol=1e-9)


@given(
    row_count=st.sampled_from([1, 2, 31, 32, 33, 64, 65, 127, 513, 1025]),
    column_count=st.sampled_from([1, 2, 7, 31, 32, 33, 64, 129]),
    query_count=st.integers(2, 70),
    k=st.sampled_from([1, 2, 24, 25, 26, 40, 300]),
    distribution=st.sampled_from(list(ROW_TRANSFORMS)),
)
def test_search_at_block_boundaries_is_exact(row_count, column_count, query_count, k, distribution):
    items, queries = make_hard_rows(distribution, row_count + 40, column_count, query_count)
    assert_methods_exact(items[:row_count], queries, "euclidean", min(k, row_count))


@pytest.mark.parametrize("split", ["variance", "spread", "round_robin", "random"])
@pytest.mark.parametrize("cut", ["median", "mean"])
def test_kdtree_under_each_split_rule_is_exact(split, cut):
    for distribution in ("heavy tails", "grid", "huge"):
        items, queries = make_hard_rows(distribution, 4000, 3)
        (result,) = search_with_each_method(items, queries, "euclidean", 4, ["kdtree"], split=split, cut=cut)
        oracle.assert_nearest(result, oracle.compute_distance_matrix(queries, items, "euclidean"))


def test_search_with_other_threads_and_batches_gives_identical_results(make_index):
    items, queries = make_hard_rows("grid", 2600, 3, query_count=5000)
    distances, rows = make_index(items, n_jobs=3).search(queries, 30)
    expected_distances = oracle.compute_distance_matrix(queries[::50], items, "euclidean")
    oracle.assert_nearest((distances[::50], rows[::50]), expected_distances)
    serial_index = make_index(items, n_jobs=1)
    for query in (0, 2500, 4999):
        result = serial_index.search(queries[[query]], 30)
        np.testing.assert_array_equal(result, (distances[[query]], rows[[query]]))


@pytest.mark.parametrize("distribution", ["gaussian", "grid", "duplicates"])
def test_within_with_a_radius_per_query_is_exact(make_index, distribution):
    items, queries = make_hard_rows(distribution, 2100, 3, query_count=4200)
    radii = np.linspace(0, 1, len(queries)).round(1)
    distances, rows = make_index(items).within(queries, radii)
    for query in range(0, len(queries), 97):
        expected_distances = np.sqrt(((queries[query] - items) ** 2).sum(axis=-1))
        inside_count = np.count_nonzero(expected_distances <= radii[query])
        expected_rows = np.argsort(expected_distances, kind="stable")[:inside_count]
        assert rows[query].tolist() == expected_rows.tolist()
        np.testing.assert_allclose(distances[query], expected_distances[expected_rows], rtol=1e-14)


def test_search_with_a_custom_term_is_exact():
    lorentzian = nk.Termwise(lambda a, b: np.log(1 + abs(a - b)), monotone=True)
    items, queries = make_hard_rows("gaussian", 1000, 4)
    expected_distances = np.log1p(np.abs(queries[:, None] - items)).sum(axis=-1)
    for result in search_with_each_method(items, queries, lorentzian, 3):
        oracle.assert_nearest(result, expected_distances, atol=1e-14)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "canberra"])
def test_pairwise_with_kernels_equals_numpy_bit_for_bit(metric):
    items, queries = make_hard_rows("mixed scales", 77, 45, query_count=70)
    items[3] = queries[5] = 0
    with force_method("numpy"):
        expected = nk.pairwise(queries, items, metric)
    with force_method("direct"):
        np.testing.assert_array_equal(nk.pairwise(queries, items, metric), expected)
