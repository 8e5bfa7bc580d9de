"""Every metric name of scikit-learn's neighbor classes gives their distances, by every method."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import DistanceMetric, pairwise_distances
from sklearn.neighbors import VALID_METRICS, VALID_METRICS_SPARSE, KNeighborsRegressor
from sklearn.utils import get_tags

import nearkin as nk
from nearkin.cli import run_command
from nearkin.distances import AXIOMS, resolve_metric
from tests import oracle
from tests.hard_data import make_hard_rows
from tests.methods import METHODS, SCAN_METHODS, force_method

BOOLEAN_NAMES = ["dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule"]
NUMERIC_NAMES = ["sqeuclidean", "seuclidean", "nan_euclidean", "braycurtis"]
ALL_NAMES = sorted(set().union(*VALID_METRICS.values()) - {"precomputed", "pyfunc", "haversine"})
SCIPY_NAMES = {"p": "minkowski", "infinity": "chebyshev", "sokalmichener": "rogerstanimoto"}


def make_rows(name, row_count, column_count):
    rng = np.random.default_rng(row_count)
    rows = rng.random((row_count, column_count))
    if name in (*BOOLEAN_NAMES, "jaccard", "hamming", "sokalmichener"):
        return rows < rng.uniform(0.2, 0.9, (row_count, 1))
    return np.where(rng.random(rows.shape) < 0.2, np.nan, rows) if name == "nan_euclidean" else rows


def compute_reference(queries, items, name):
    options = {}
    if name == "seuclidean":
        options = {"V": items.var(axis=0, ddof=1)}
    if name == "mahalanobis":
        options = {"VI": np.linalg.inv(np.cov(items.T))}
    return pairwise_distances(queries, items, SCIPY_NAMES.get(name, name), **options)


def search_with_each_method(items, queries, name, methods):
    results = []
    for method in methods:
        with force_method(method) as make_index:
            results.append(make_index(items, name).search(queries, 7))
    for result in results:
        np.testing.assert_array_equal(result, results[0])
    return results[0]


@pytest.mark.parametrize("name", ALL_NAMES)
def test_pairwise_and_search_under_each_name_match_scikit_learn(name):
    items, queries = make_rows(name, 90, 35), make_rows(name, 8, 35)
    expected = compute_reference(queries, items, name)
    np.testing.assert_allclose(nk.pairwise(queries, items, name), expected, rtol=1e-10)
    np.testing.assert_allclose(nk.Index(items, name).search(queries, 90)[0], np.sort(expected), rtol=1e-10)


@pytest.mark.parametrize("name", BOOLEAN_NAMES)
def test_search_under_a_boolean_metric_is_exact_by_each_method(name):
    items, queries = make_rows(name, 1500, 70), make_rows(name, 30, 70)
    items[0], items[1], queries[0], queries[1] = False, True, False, True
    result = search_with_each_method(items, queries, name, ("numpy", "bits", "filter"))
    oracle.assert_nearest(result, np.nan_to_num(cdist(queries, items, name)))


@pytest.mark.parametrize("name", NUMERIC_NAMES)
def test_search_under_a_numeric_metric_is_exact_by_each_method(name):
    items, queries = make_rows(name, 1500, 40), make_rows(name, 30, 40)
    result = search_with_each_method(
        items, queries, name, METHODS if resolve_metric(name).is_monotone else SCAN_METHODS
    )
    oracle.assert_nearest(result, compute_reference(queries, items, name))


@pytest.mark.parametrize("scale", [1e-170, 1e-160, 1e140])
def test_search_under_sqeuclidean_at_extreme_scales_agrees_between_methods(scale):
    items, queries = make_hard_rows("gaussian", 1500, 40)
    search_with_each_method(items * scale, queries * scale, "sqeuclidean", METHODS)


@pytest.mark.parametrize("name", BOOLEAN_NAMES + NUMERIC_NAMES)
def test_check_metric_finds_violations_of_exactly_the_undeclared_axioms(name):
    violations = nk.check_metric(make_rows(name, 200, 5 if name in BOOLEAN_NAMES else 2), name)
    assert {violation.axiom for violation in violations} == AXIOMS - resolve_metric(name).axioms


@pytest.mark.parametrize("name", NUMERIC_NAMES)
def test_regressor_under_a_numeric_metric_matches_scikit_learn(name):
    X, queries, y = make_rows(name, 80, 12), make_rows(name, 9, 12), np.sin(np.arange(80))
    parameters = {"V": X.var(axis=0, ddof=1)} if name == "seuclidean" else None
    expected = KNeighborsRegressor(3, weights="distance", metric=name, metric_params=parameters).fit(X, y)
    actual = nk.Regressor(3, weights="distance", metric=name).fit(X, y)
    np.testing.assert_allclose(actual.predict(queries), expected.predict(queries))


@pytest.mark.parametrize("name", BOOLEAN_NAMES + NUMERIC_NAMES)
def test_fit_command_under_a_metric_saves_a_model_with_its_distances(name, tmp_path):
    X = make_rows(name, 60, 12).astype(float)
    table = np.column_stack([X, np.arange(60) % 2])
    np.savetxt(tmp_path / "rows.csv", table, delimiter=",", header=",".join("abcdefghijkly"), comments="")
    paths = str(tmp_path / "rows.csv"), str(tmp_path / "model.nk")
    run_command(["fit", paths[0], "--target", "y", "--metric", name, "-o", paths[1]])
    np.testing.assert_allclose(nk.load(paths[1]).kneighbors(X, 3)[0], nk.Index(X, name).search(X, 3)[0])


def test_braycurtis_with_opposite_signs_and_zero_rows_matches_scikit_learn():
    rows = np.array([[0.0, 0, 0], [1, 1, 1], [1, 0, 2], [-1, 0, -2]])
    expected = DistanceMetric.get_metric("braycurtis").pairwise(rows)
    np.testing.assert_allclose(nk.pairwise(rows, metric="braycurtis"), expected)


@pytest.mark.parametrize("weights", ["uniform", "distance", "auto"])
def test_nan_euclidean_without_shared_columns_ranks_last_and_still_predicts(weights):
    X, y = make_rows("nan_euclidean", 40, 2), np.arange(40.0)
    X[0], queries = (np.nan, 0.5), np.array([[0.5, np.nan], [np.nan, np.nan]])
    expected = np.nan_to_num(pairwise_distances(queries, X, "nan_euclidean"), nan=np.inf)
    np.testing.assert_allclose(nk.Index(X, "nan_euclidean").search(queries, 40)[0], np.sort(expected))
    predictions = nk.Regressor(weights=weights, metric="nan_euclidean").fit(X, y).predict(queries)
    assert np.isfinite(predictions).all()


def test_outlier_detector_under_nan_euclidean_with_an_empty_row_raises():
    X = np.vstack([make_rows("euclidean", 40, 2), [np.nan, np.nan]])
    with pytest.raises(nk.InputError, match=r"1 of the distinct rows .* finite distance"):
        nk.OutlierDetector(metric="nan_euclidean").fit(X)


@pytest.mark.parametrize("name", ["russellrao", "dot"])
def test_kneighbors_among_copies_uses_their_nonzero_distance(name):
    X = make_rows("russellrao", 40, 4).astype(float)
    model = nk.Classifier(3, weights="uniform", metric=name).fit(X, np.arange(40) % 2)
    np.testing.assert_array_equal(model.kneighbors(), nk.Index(X, name).search(k=3))


def test_seuclidean_with_a_constant_column_gives_it_variance_one():
    rows = np.column_stack([np.full(7, 0.1), np.arange(7) + 1e9])
    assert nk.StandardizedEuclidean().fit(rows).variances == pytest.approx((1, 14 / 3))


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ("seuclidean:variances=1 0", "got 0 for column 1"),
        ("seuclidean:variances=1 2 3", "3 variances for 2 columns"),
        ("seuclidean:variances=a b", "list of numbers"),
        ("pyfunc", "pass the function itself"),
    ],
)
def test_index_with_invalid_metric_options_raises(metric, message):
    with pytest.raises(nk.InputError, match=message):
        nk.Index([[0, 1], [2, 3]], metric)


@pytest.mark.parametrize("name", sorted(VALID_METRICS_SPARSE["brute"] - {"precomputed"}))
def test_pairwise_on_sparse_rows_matches_scikit_learn(name):
    rows = sparse.random_array((30, 20), density=0.4, format="csr", rng=0)
    np.testing.assert_allclose(
        nk.pairwise(rows, metric=name), pairwise_distances(rows, None, name), atol=1e-7
    )
    assert get_tags(nk.Classifier(metric=name)).input_tags.sparse


def test_function_on_sparse_rows_receives_sparse_rows():
    def compute_distance(a, b):
        assert a.shape == b.shape == (1, 20)
        return abs(a - b).sum()

    rows = sparse.random_array((12, 20), density=0.4, format="csr", rng=0)
    expected = pairwise_distances(rows, None, "manhattan")
    oracle.assert_nearest(nk.Index(rows, compute_distance).search(rows, 3), expected)
    model = nk.Regressor(3, weights="uniform", metric=compute_distance).fit(rows, np.arange(12.0))
    oracle.assert_nearest(model.kneighbors(rows), expected)
