"""`kneighbors`, `radius_neighbors` and their graphs, on each estimator that has them."""

import numpy as np
import polars as pl
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn import clone, config_context

import nearkin as nk

pytestmark = pytest.mark.usefixtures("small_jobs_in_numpy")

RNG = np.random.default_rng(0)
GRID, QUERIES = RNG.integers(5, size=(40, 2)).astype(float), RNG.integers(5, size=(9, 2)).astype(float)
Y = np.arange(40) % 2
ESTIMATORS = [
    nk.Classifier(3, metric="euclidean"),
    nk.Regressor(radius=1),
    nk.NeighborsTransformer(),
    nk.OutlierDetector(metric="euclidean"),
]


def sort_rows(queries):
    """Return the distances and the rows of `GRID` in order of (distance, row). None excludes each row."""
    matrix = cdist(GRID, GRID) + np.diag(np.full(40, np.inf)) if queries is None else cdist(queries, GRID)
    return np.sort(matrix, axis=1), np.argsort(matrix, axis=1, kind="stable")


@pytest.mark.parametrize("queries", [None, QUERIES], ids=["stored", "new"])
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def test_searches_with_duplicate_rows_match_brute_force(estimator, queries):
    model, (distances, rows) = clone(estimator).fit(GRID, Y), sort_rows(queries)
    np.testing.assert_array_equal(model.kneighbors(queries, 4), (distances[:, :4], rows[:, :4]))
    graph = model.kneighbors_graph(queries, 4, mode="distance")
    assert graph.shape == (len(rows), 40) and graph.indices.dtype == np.int32
    np.testing.assert_array_equal(
        (graph.data, graph.indices), (distances[:, :4].ravel(), rows[:, :4].ravel())
    )

    radii = np.arange(len(rows)) % 3
    is_within = distances <= radii[:, None]
    actual_distances, actual_rows = model.radius_neighbors(queries, radii)
    assert list(map(len, actual_rows)) == is_within.sum(axis=1).tolist()
    assert np.concatenate(actual_rows).tolist() == rows[is_within].tolist()
    assert np.concatenate(actual_distances).tolist() == distances[is_within].tolist()
    graph = model.radius_neighbors_graph(queries, 1)
    assert graph.indices.tolist() == rows[distances <= 1].tolist() and set(graph.data) == {1}


def test_graphs_with_unlabeled_row_keep_input_positions():
    model = nk.Regressor(1, metric="euclidean").fit([[0], [1], [2], [5]], [1, None, 3, 4])
    assert model.kneighbors_graph().toarray().tolist() == [[0, 0, 1, 0], [0] * 4, [1, 0, 0, 0], [0, 0, 1, 0]]
    assert model.radius_neighbors_graph([[1]], 1).toarray().tolist() == [[1, 0, 1, 0]]


def test_graphs_and_votes_after_remove_match_fit_without_those_rows():
    weights, y = (np.arange(40) % 3 > 0).astype(float), np.c_[Y, GRID[:, 0] > 1]
    estimator = nk.Classifier(radius=1.5, outlier_label="most_frequent")
    actual = clone(estimator).fit(GRID, y).remove(np.flatnonzero(weights == 0))
    expected = estimator.fit(GRID, y, weights)
    for queries in (None, QUERIES):
        assert (actual.kneighbors_graph(queries) != expected.kneighbors_graph(queries)).nnz == 0
        assert (actual.radius_neighbors_graph(queries) != expected.radius_neighbors_graph(queries)).nnz == 0
        np.testing.assert_allclose(actual.predict_proba(queries), expected.predict_proba(queries))


def test_radius_neighbors_under_learned_metric_with_missing_values_match_kneighbors(houses):
    table, price = houses(80)
    model = nk.Regressor().fit(table, price)
    queries = pl.concat([table[:2], table[2:4].with_columns(area=pl.lit(None, pl.Float64))])
    distances, rows = model.kneighbors(queries, 3)
    assert np.stack(model.radius_neighbors(queries, distances[:, -1], False)).tolist() == rows.tolist()


def test_graph_under_sparray_interface_is_array():
    with config_context(sparse_interface="sparray"):
        assert isinstance(nk.NeighborsTransformer().fit_transform(GRID), csr_array)


def test_predict_without_queries_matches_leave_one_out_fits():
    model, y = nk.Regressor(3, metric="euclidean", weights="uniform"), np.arange(40.0)
    expected = [clone(model).fit(GRID[y != row], y[y != row]).predict(GRID[[row]])[0] for row in range(40)]
    assert model.fit(GRID, y).predict(None) == pytest.approx(expected)
    with pytest.raises(nk.InputError, match="would bias the result"):
        nk.Regressor().fit(GRID, y).predict(None)


def test_searches_with_invalid_arguments_raise():
    model = nk.NeighborsTransformer().fit(GRID)
    with pytest.raises(nk.InputError, match="`radius` is None"):
        model.radius_neighbors()
    with pytest.raises(nk.InputError, match="no mode 'weights'"):
        model.kneighbors_graph(mode="weights")
    with pytest.raises(nk.InputError, match=r"n_neighbors is 40.*1 to 39"):
        model.kneighbors(None, 40)
