"""`Index` beyond a single search: filters, updates, files, options and invalid input."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nearkin as nk
from tests import oracle
from tests.hard_data import make_hard_rows


def assert_search_exact(index, items, queries, allowed_mask, **options):
    distances = oracle.compute_distance_matrix(queries, items, "euclidean")
    oracle.assert_nearest(index.search(queries, 4, **options), np.where(allowed_mask, distances, np.inf))


@pytest.mark.parametrize("allowed_fraction", [0.01, 0.3, 0.9])
@pytest.mark.parametrize("distribution", ["gaussian", "duplicates"])
def test_search_with_where_filters_that_call_only(make_index, allowed_fraction, distribution):
    items, queries = make_hard_rows(distribution, 2000, 3, query_count=70)
    mask = np.random.default_rng(0).random(len(items)) < allowed_fraction
    index = make_index(items)
    assert_search_exact(index, items, queries, mask, where=mask)
    assert_search_exact(index, items, queries, True)


@pytest.mark.parametrize("distribution", ["gaussian", "duplicates"])
def test_search_after_additions_and_removals_is_exact(make_index, distribution):
    items, queries = make_hard_rows(distribution, 3000, 3, query_count=70)
    rng, index, live_mask = np.random.default_rng(0), make_index(items[:500]), np.ones(500, bool)
    for added_count in [1, 1, 40, 700, 3, 0, 1200, 5]:
        start = len(live_mask)
        assert index.add(items[start : start + added_count]).tolist() == list(
            range(start, start + added_count)
        )
        live_mask = np.append(live_mask, np.ones(added_count, bool))
        removed_rows = rng.choice(np.flatnonzero(live_mask), 30, replace=False)
        index.remove(removed_rows)
        live_mask[removed_rows] = False
        assert_search_exact(index, items[: len(live_mask)], queries, live_mask)
    assert len(index) == live_mask.sum() and index.rows.tolist() == np.flatnonzero(live_mask).tolist()


@pytest.mark.parametrize("column_count", [3, 8])
def test_search_without_queries_uses_the_live_rows(make_index, column_count):
    items, _ = make_hard_rows("grid", 600, column_count)
    index = make_index(items)
    index.remove([0, 300])
    distances = oracle.compute_distance_matrix(items, items, "euclidean")
    np.fill_diagonal(distances, np.inf)
    distances[:, [0, 300]] = np.inf
    oracle.assert_nearest(index.search(k=5), distances[index.rows])
    expected_counts = (distances[index.rows] <= 1).sum(axis=1).tolist()
    assert [len(rows) for rows in index.within(radius=1)[1]] == expected_counts


def test_add_with_a_wider_dtype_widens_the_stored_rows():
    index = nk.Index(np.array([[0], [200]], np.uint8))
    index.add([[-0.5]])
    assert index.search([[-1]], 3)[0].tolist() == [[0.5, 1, 201]]


@pytest.mark.parametrize(
    "metric", ["euclidean", "minkowski:p=3,weights=1 2", "mahalanobis", "gower", "haversine"]
)
def test_index_after_save_or_pickle_gives_identical_results(metric, tmp_path):
    items, queries = make_hard_rows("gaussian", 50, 2)
    index = nk.Index(items, metric)
    index.remove([0, 7, 49])
    index.save(tmp_path / "index.nk")
    for restored in (nk.load(tmp_path / "index.nk"), pickle.loads(pickle.dumps(index))):
        np.testing.assert_array_equal(restored.search(queries, 47), index.search(queries, 47))
        assert restored.add(items[:1]).tolist() == [50]


def test_with_options_keeps_the_rows_and_changes_the_method():
    index = nk.Index([[0.0], [5], [2]], recall=0.9, n_jobs=1)
    index.remove([0])
    changed = index.with_options(method="kdtree", recall=1.0, device="cpu", n_jobs=2)
    assert changed.search([[0]], 2)[1].tolist() == [[2, 1]]
    assert "method kdtree" in repr(changed) and "method auto" in repr(index)


def test_save_after_remove_omits_the_removed_row(tmp_path):
    removed_value = np.float64(123456.789)
    index = nk.Index([[1.0], [removed_value], [3]])
    index.remove([1])
    index.save(tmp_path / "index.nk")
    assert removed_value.tobytes() not in (tmp_path / "index.nk").read_bytes()


def test_index_copies_the_items_unless_copy_is_false():
    items = np.array([[0.0], [5.0]])
    copied, shared = nk.Index(items), nk.Index(items, copy=False)
    items[0] = 9
    assert (copied.search([[0]], 1)[1], shared.search([[0]], 1)[1]) == (0, 1)


@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame])
def test_search_with_a_frame_matches_columns_by_name(frame_type):
    index = nk.Index(frame_type({"x": [0, 9], "y": [9, 0]}))
    assert index.search(frame_type({"extra": [5], "y": [0], "x": [9]}), 1)[1] == 1
    with pytest.raises(nk.InputError, match="lack the columns"):
        index.search(frame_type({"x": [0], "z": [1]}), 1)


def test_search_with_zero_queries_returns_empty_results():
    index = nk.Index([[1, 2]])
    assert index.search(np.empty((0, 2)), 1)[0].shape == (0, 1)
    assert index.within(np.empty((0, 2)), 1) == ([], [])


def test_search_with_a_callable_metric_uses_it():
    index = nk.Index([[0, 0], [5, 1], [2, 9]], lambda a, b: abs(a[0] - b[0]))
    assert index.search([[4, 9]], 3)[1].tolist() == [[1, 2, 0]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nk.Index(np.empty((0, 3))), "no items"),
        (lambda: nk.Index([1, 2, 3]), "table of rows and columns"),
        (lambda: nk.Index([[1, 2], [3]]), "different lengths"),
        (lambda: nk.Index([[1, "a"]]), "Row 0, column 1 .* not a number"),
        (lambda: nk.Index([[1j]]), "real numbers"),
        (lambda: nk.Index([[1]], "euclidian"), "Did you mean euclidean"),
        (lambda: nk.Index([[1]], method="ball"), "no method 'ball'"),
        (lambda: nk.Index([[1]], method="ivf"), "recall below 1"),
        (lambda: nk.Index([[1]], recall=1.5), "recall must be"),
        (lambda: nk.Index([[1]], n_jobs=0), "n_jobs"),
        (lambda: nk.Index([[1]], "dot", method="kdtree"), "cannot bound"),
        (lambda: nk.Index([[1]], nk.Euclidean(weights=[1, 2])), "2 weights for 1 columns"),
        (lambda: nk.Index([[1, 2]]).search([[1]], 1), "have 1 columns, but the items have 2"),
        (lambda: nk.Index([[1]]).search([[1]], 0), "at least 1"),
        (lambda: nk.Index([[1]]).search([[1]], 1.0), "whole number"),
        (lambda: nk.Index([[1]]).calibrate([[1]], 0), "at least 1"),
        (lambda: nk.Index([[1]]).search(k=1), "other rows is only 0"),
        (lambda: nk.Index([[1]]).search([[1]], 1, where=[0]), "True or False"),
        (lambda: nk.Index([[1]]).search([[1]], 1, where=[False]), "allowed rows is only 0"),
        (lambda: nk.Index([[1]]).within([[1]]), "radius must be"),
        (lambda: nk.Index([[1]]).within([[1]], -1), "negative"),
        (lambda: nk.Index([[1]]).remove([1]), "no row 1"),
        (lambda: nk.Index([[1]]).remove([True]), "flatnonzero"),
        (lambda: nk.Index([[1]], lambda a, b: np.nan).search([[1]], 1), "NaN"),
    ],
)
def test_index_with_invalid_input_raises_a_specific_error(call, message):
    with pytest.raises(nk.InputError, match=message):
        call()
