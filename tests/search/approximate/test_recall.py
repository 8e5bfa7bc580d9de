"""The requested recall holds on queries that the index has never seen."""

import numpy as np
import pytest

import nearkin as nk
from tests import oracle
from tests.hard_data import ROW_TRANSFORMS, make_hard_rows
from tests.search.approximate.helpers import (
    APPROXIMATE_METHODS,
    QUERY_COUNT,
    compute_reference_distances,
    make_approximate_index,
    make_low_rank_rows,
    measure_recall,
    prepare_segment,
)


@pytest.fixture(scope="module")
def large_dataset():
    """So many rows that the holdout hardly thins the graph, as in the collections that really get one."""
    items, queries = make_low_rank_rows(24_000)
    return items, queries, compute_reference_distances(queries, items)


def make_distributed_rows(distribution):
    rng, row_count = np.random.default_rng(1), 4000 + QUERY_COUNT
    rows = rng.random((row_count, 40))
    if distribution == "clustered":
        rows = rows[rng.integers(30, size=row_count)] + 0.02 * rng.standard_normal(rows.shape)
    elif distribution == "near duplicates":
        rows = rows[rng.integers(100, size=row_count)] + 1e-5 * rng.standard_normal(rows.shape)
    elif distribution == "duplicates":
        rows[QUERY_COUNT:] = rows[QUERY_COUNT + rng.integers(400, size=row_count - QUERY_COUNT)]
    return rows[QUERY_COUNT:], rows[:QUERY_COUNT]


@pytest.mark.parametrize("method", APPROXIMATE_METHODS)
@pytest.mark.parametrize(("recall", "k"), [(0.8, 10), (0.95, 1), (0.95, 60), (0.99, 10)])
def test_search_on_unseen_queries_reaches_and_estimates_the_recall(large_dataset, method, recall, k):
    items, queries, distances = large_dataset
    index = make_approximate_index(items, method=method, recall=recall)
    actual_recall = measure_recall(index.search(queries, k), distances)
    assert index.method_ == method.removesuffix("+graph")
    assert recall - 0.01 <= actual_recall < 1
    assert index.recall_ == pytest.approx(actual_recall, abs=0.03)


@pytest.mark.parametrize("method", ["ivf", "lsh"])
@pytest.mark.parametrize("metric", ["cosine", "manhattan", "hamming"])
def test_search_under_other_metrics_scans_under_a_third_of_the_rows(metric, method):
    items, queries = (1.0 * (rows > 0) if metric == "hamming" else rows for rows in make_low_rank_rows())
    index = make_approximate_index(items, metric, method)
    assert measure_recall(index.search(queries), compute_reference_distances(queries, items, metric)) >= 0.89
    assert index.method_ == method
    assert prepare_segment(index).trials[10].search_budget < len(items) / 3


@pytest.mark.parametrize("method", ["ivf", "lsh"])
@pytest.mark.parametrize("distribution", ["uniform", "clustered", "near duplicates", "duplicates"])
def test_search_on_each_distribution_reaches_the_recall(distribution, method):
    items, queries = make_distributed_rows(distribution)
    index = make_approximate_index(items, method=method, recall=0.95)
    assert measure_recall(index.search(queries), compute_reference_distances(queries, items)) >= 0.94
    assert index.method_ == method


@pytest.mark.parametrize("method", ["ivf", "lsh"])
@pytest.mark.parametrize("distribution", ROW_TRANSFORMS)
def test_search_on_rows_that_quantize_poorly_reaches_the_recall(distribution, method):
    items, queries = make_hard_rows(distribution, 600, 40, query_count=200)
    result = make_approximate_index(items, method=method).search(queries, 5)
    assert measure_recall(result, oracle.compute_distance_matrix(queries, items, "euclidean")) >= 0.89


def test_search_with_an_unquantizable_query_is_exact():
    items, queries = make_low_rank_rows()
    queries = queries[:3] * [[1], [1e12], [1]]
    expected_rows = nk.Index(items).search(queries)[1][1]
    assert (make_approximate_index(items).search(queries)[1][1] == expected_rows).all()


def test_calibrate_with_queries_unlike_the_rows_sets_the_initial_budget():
    items, _ = make_low_rank_rows()
    noise_directions = np.linalg.svd(items, full_matrices=False)[2][8:]
    draws = np.random.default_rng(2).standard_normal((2, QUERY_COUNT, items.shape[1])) * 10
    calibration_queries, queries = draws @ noise_directions.T @ noise_directions
    index, distances = make_approximate_index(items, recall=0.95), compute_reference_distances(queries, items)
    index.calibrate(None)
    default_budget = prepare_segment(index).trials[10].search_budget
    index.calibrate(calibration_queries)
    assert prepare_segment(index).trials[10].search_budget > default_budget
    assert measure_recall(index.search(queries), distances) >= 0.94
    index.calibrate(None)
    assert prepare_segment(index).trials[10].search_budget == default_budget
    with pytest.raises(nk.InputError, match="5 queries are too few to estimate the recall"):
        index.calibrate(calibration_queries[:5])


def test_auto_method_is_approximate_only_where_that_is_faster():
    low_rank_items, low_rank_queries = make_low_rank_rows(40_000)
    noise = np.random.default_rng(3).standard_normal((9000, 120))
    for items, queries, expected_method in [
        (low_rank_items, low_rank_queries[:100], "ivf"),
        (low_rank_items[:2000], low_rank_queries[:100], "scan"),
        (noise, -noise[:50], "scan"),
    ]:
        index = nk.Index(items, recall=0.95)
        actual_recall = measure_recall(index.search(queries), compute_reference_distances(queries, items))
        assert index.method_ == expected_method
        assert actual_recall == index.recall_ == 1 if expected_method == "scan" else actual_recall >= 0.94
