"""Small inputs that other libraries get wrong: alone, and among enough distant rows to fill a structure."""

import numpy as np
import pytest

import nearkin as nk


@pytest.fixture(params=[0, 700], ids=["alone", "padded"])
def search_one_query(request, make_index):
    def search_padded(items, query, k, metric="euclidean"):
        items = np.array(items, float)
        padding = items[:1] + 1e4 * (1 + np.random.default_rng(0).random((request.param, items.shape[1])))
        index = make_index(np.vstack([items, padding]), metric)
        distances, rows = index.search(np.array([query] * 5, float), k)
        return distances[-1].tolist(), rows[-1].tolist()

    return search_padded


def test_search_with_a_large_offset_loses_no_precision(search_one_query):
    assert search_one_query(1.7e9 + np.array([[0], [3], [10]]), [1.7e9 + 9], 3) == ([1, 6, 9], [2, 1, 0])


@pytest.mark.parametrize("query_count", [1, 1100])
def test_search_with_an_offset_in_wide_float32_rows_loses_no_precision(make_index, query_count):
    items, queries = np.full((200, 128), 50_000, np.float32), np.full((query_count, 128), 50_000, np.float32)
    items[:, 0] += [0, 3, 10, *range(100, 297)]
    queries[:, 0] += 9
    distances, rows = make_index(items).search(queries, 3)
    assert (distances == [1, 6, 9]).all() and (rows == [2, 1, 0]).all()


@pytest.mark.parametrize("k", [1, 2, 3, 4])
def test_search_with_tied_distances_orders_by_row(search_one_query, k):
    assert search_one_query([[1, 0], [0, 1], [-1, 0], [0, -1]], [0, 0], k) == ([1] * k, [0, 1, 2, 3][:k])


def test_search_without_queries_excludes_each_row_but_not_its_duplicates(make_index):
    distances, rows = make_index([[7.0], [7], [7], [9]]).search(k=1)
    assert (distances.ravel().tolist(), rows.ravel().tolist()) == ([0, 0, 0, 2], [1, 0, 0, 0])


def test_search_with_k_above_the_row_count_reports_both_numbers(make_index):
    with pytest.raises(nk.InputError, match=r"k is 3.* only 2"):
        make_index([[0.0], [1]]).search([[0]], 3)


def test_search_among_many_duplicates_returns_the_first(make_index):
    assert make_index(np.arange(300_000.0)[:, None] % 3).search([[0.9]], 1)[1].tolist() == [[1]]


def test_cosine_with_a_zero_vector_is_defined(make_index):
    distances, rows = make_index([[0.0, 0], [3, 4], [-3, -4]], "cosine").search([[6, 8], [0, 0]] * 2, 3)
    assert (distances[:2].tolist(), rows[:2].tolist()) == ([[0, 1, 2], [0, 1, 1]], [[1, 0, 2], [0, 1, 2]])


def test_mahalanobis_with_a_singular_covariance_is_finite(make_index):
    index = make_index([[0, 0], [1, 2], [2, 4]], "mahalanobis")
    distances, rows = index.search([[0, 0], [2, -1]], 3)
    assert np.isfinite(distances).all() and rows[0].tolist() == [0, 1, 2]
    assert distances[1].min() > 1


@pytest.mark.parametrize("unit", [1, 1e-3])
def test_minkowski_with_a_large_p_neither_overflows_nor_underflows(search_one_query, unit):
    distances, rows = search_one_query(unit * np.array([[30, 0], [20, 10]]), [0, 0], 2, nk.Minkowski(p=400))
    assert rows == [1, 0] and distances == pytest.approx([20 * unit, 30 * unit], rel=1e-12)


def test_minkowski_with_p_below_one_is_exact_but_not_a_metric(search_one_query):
    distances, rows = search_one_query([[1, 1], [3, 0]], [0, 0], 2, "minkowski:p=0.5")
    assert rows == [1, 0] and distances == pytest.approx([3, 4], rel=1e-15)
    assert not nk.Minkowski(p=0.5).is_metric


def test_canberra_with_two_zeros_adds_nothing(search_one_query):
    assert search_one_query([[0, 1]], [0, 3], 1, "canberra") == ([0.5], [0])


def test_gower_with_a_missing_value_skips_its_column(make_index):
    items = np.array([[1, np.nan], [3, 5], [5, 9]])
    assert make_index(items, "gower").search(items[:1], 3)[0].tolist() == [[0, 0.5, 1]]


@pytest.mark.parametrize("queries", [[[4]], [[4], [82]]])
def test_gower_with_queries_outside_the_range_keeps_the_fitted_range(make_index, queries):
    index = make_index([[2.0, 1], [10, 1]], nk.Gower(weights=[1, 0]))
    distances, _ = index.search(np.tile(queries, 2), 2)
    assert distances[0].tolist() == [0.25, 0.75]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_index_with_a_non_finite_value_reports_its_row_and_column(value):
    rows = np.ones((4, 3))
    rows[2, 1] = value
    with pytest.raises(nk.InputError, match="Row 2, column 1 of the items"):
        nk.Index(rows)
    with pytest.raises(nk.InputError, match="Row 2, column 1 of the queries"):
        nk.Index(np.ones((4, 3))).search(rows, 1)
