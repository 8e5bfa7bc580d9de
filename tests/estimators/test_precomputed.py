"""`metric="precomputed"` gives the results of the metric that computed the distances."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsRegressor, LocalOutlierFactor, NearestNeighbors
from sklearn.pipeline import make_pipeline

import nearkin as nk
from nearkin.cli import run_command

ROWS, QUERIES = np.split(np.random.default_rng(0).random((140, 3)), [120])
MATRIX, QUERY_MATRIX = cdist(ROWS, ROWS), cdist(QUERIES, ROWS)
NUMBERS = ROWS @ [3, 2, 1] + np.sin(np.arange(120))
LABELS = np.where(NUMBERS > 3, "high", "low")
SEARCH = NearestNeighbors(n_neighbors=9).fit(ROWS)
GRAPH, QUERY_GRAPH = (SEARCH.kneighbors_graph(rows, mode="distance") for rows in (ROWS, QUERIES))
BOTH_FORMS = pytest.mark.parametrize(
    ("X", "queries"), [(MATRIX, QUERY_MATRIX), (GRAPH, QUERY_GRAPH)], ids=["dense", "sparse"]
)


def assert_results_close(actual, expected):
    for actual_part, expected_part in zip(actual, expected, strict=True):
        np.testing.assert_allclose(np.concatenate(actual_part), np.concatenate(expected_part))


@BOTH_FORMS
def test_index_searches_match_those_of_the_rows(X, queries):
    index, expected, mask = nk.Index(X, "precomputed"), nk.Index(ROWS), np.arange(120) % 30 > 0
    assert_results_close(index.search(queries, 9), expected.search(QUERIES, 9))
    assert_results_close(index.search(k=8), expected.search(k=8))
    assert_results_close(index.search(queries, 5, where=mask), expected.search(QUERIES, 5, where=mask))
    assert_results_close(index.within(queries, 0.15), expected.within(QUERIES, 0.15))
    assert_results_close(index.within(None, 0.12), expected.within(None, 0.12))


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array, sparse.coo_matrix, sparse.lil_array])
def test_index_with_tied_distances_orders_them_by_row(convert):
    matrix = np.random.default_rng(1).integers(1, 5, (40, 40))
    distances, rows = nk.Index(convert(matrix), "precomputed").search(convert(matrix), 15)
    np.testing.assert_array_equal(rows, np.argsort(matrix, kind="stable")[:, :15])
    np.testing.assert_array_equal(distances, np.sort(matrix)[:, :15])
    np.testing.assert_array_equal(nk.pairwise(convert(matrix), metric="precomputed"), matrix)


@BOTH_FORMS
def test_index_after_remove_saves_no_distance_of_a_removed_row(X, queries, tmp_path):
    index, expected = nk.Index(X, "precomputed"), nk.Index(ROWS)
    index.remove([3, 50]), expected.remove([3, 50])
    index.save(tmp_path / "index.nk")
    loaded = nk.load(tmp_path / "index.nk")
    assert_results_close(loaded.search(queries, 4), expected.search(QUERIES, 4))
    assert_results_close(loaded.search(k=4), expected.search(k=4))
    stored = loaded.get_encoded_items().matrix
    assert not np.isin(getattr(stored, "weights", stored), np.delete(MATRIX[3], 3)).any()


def test_fit_then_modifying_the_matrix_changes_no_result():
    matrix = MATRIX.copy()
    index, model = nk.Index(matrix, "precomputed"), nk.Regressor(3, metric="precomputed").fit(matrix, NUMBERS)
    matrix[:] = 0
    assert_results_close(index.search(k=3), nk.Index(ROWS).search(k=3))
    assert_results_close(model.kneighbors(), index.search(k=3))


@BOTH_FORMS
def test_regressor_with_every_stored_neighbor_matches_scikit_learn(X, queries):
    actual = nk.Regressor(9, weights="distance", metric="precomputed").fit(X, NUMBERS)
    expected = KNeighborsRegressor(9, weights="distance", metric="precomputed").fit(X, NUMBERS)
    np.testing.assert_allclose(actual.predict(queries), expected.predict(queries))
    assert actual.n_features_in_ == 120


@BOTH_FORMS
def test_regressor_without_queries_or_within_a_radius_matches_the_rows(X, queries):
    for options in {"n_neighbors": 8}, {"radius": 0.12}:
        actual = nk.Regressor(weights="uniform", metric="precomputed", **options).fit(X, NUMBERS)
        expected = nk.Regressor(weights="uniform", metric="euclidean", **options).fit(ROWS, NUMBERS)
        np.testing.assert_allclose(actual.predict(None), expected.predict(None))
        np.testing.assert_allclose(actual.predict(queries), expected.predict(QUERIES))


def test_regressor_with_rows_of_weight_zero_ignores_their_columns():
    weights = np.arange(120) % 3
    actual = nk.Regressor(4, weights="uniform", metric="precomputed").fit(MATRIX, NUMBERS, weights)
    expected = nk.Regressor(4, weights="uniform", metric="euclidean").fit(ROWS, NUMBERS, weights)
    np.testing.assert_allclose(actual.predict(QUERY_MATRIX), expected.predict(QUERIES))
    assert_results_close(actual.kneighbors(QUERY_MATRIX), expected.kneighbors(QUERIES))
    actual, expected = actual.predict(MATRIX, exclude_self=True), expected.predict(ROWS, exclude_self=True)
    np.testing.assert_allclose(actual, expected)


@BOTH_FORMS
@pytest.mark.parametrize("refit", [False, True])
def test_regressor_after_remove_matches_the_rows(X, queries, refit):
    actual = (
        nk.Regressor(4, weights="uniform", metric="precomputed").fit(X, NUMBERS).remove([3, 50], refit=refit)
    )
    expected = nk.Regressor(4, weights="uniform", metric="euclidean").fit(ROWS, NUMBERS).remove([3, 50])
    np.testing.assert_allclose(actual.predict(queries), expected.predict(QUERIES))


def test_classifier_with_tuned_k_matches_the_rows_in_any_order():
    expected = nk.Classifier(metric="euclidean").fit(ROWS, LABELS).predict_proba(QUERIES)
    for order in np.arange(120), np.random.default_rng(2).permutation(120):
        model = nk.Classifier(metric="precomputed").fit(MATRIX[order][:, order], LABELS[order])
        np.testing.assert_allclose(model.predict_proba(QUERY_MATRIX[:, order]), expected, atol=1e-6)


@BOTH_FORMS
@pytest.mark.parametrize("options", [{}, {"n_neighbors": 5, "weights": "uniform"}])
def test_regressor_after_saving_explains_and_gives_the_same_intervals(X, queries, options, tmp_path):
    model = nk.Regressor(metric="precomputed", **options).fit(X, NUMBERS, groups=np.arange(120) // 2)
    model.save(tmp_path / "model.nk")
    expected = model.predict_table(queries, coverage=0.8, far=True)
    assert np.isfinite(expected.to_numpy()).all()
    for loaded in nk.load(tmp_path / "model.nk"), pickle.loads(pickle.dumps(model)):
        assert loaded.predict_table(queries, coverage=0.8, far=True).equals(expected)
        explanation = loaded.explain(queries, top=2).drop_nulls("row")
        np.testing.assert_array_equal(explanation["row"], SEARCH.kneighbors(QUERIES, 2)[1].ravel())


def test_classifier_on_a_graph_tunes_k_within_the_stored_neighbors():
    pipeline = make_pipeline(nk.NeighborsTransformer(12), nk.Classifier(metric="precomputed"))
    assert pipeline.fit(ROWS, LABELS)[-1].n_neighbors_ <= 12
    assert (pipeline.predict(QUERIES) == np.where(QUERIES @ [3, 2, 1] > 3, "high", "low")).mean() >= 0.75


def test_cross_validation_slices_rows_and_columns():
    actual = cross_val_predict(nk.Regressor(3, weights="uniform", metric="precomputed"), MATRIX, NUMBERS)
    np.testing.assert_allclose(actual, cross_val_predict(KNeighborsRegressor(3), ROWS, NUMBERS))


@BOTH_FORMS
def test_transformer_and_outlier_detector_match_scikit_learn(X, queries, tmp_path):
    graph = nk.NeighborsTransformer(4, metric="precomputed").fit(X).transform(queries)
    np.testing.assert_allclose(graph.toarray(), SEARCH.kneighbors_graph(QUERIES, 5, "distance").toarray())
    nk.OutlierDetector(8, metric="precomputed").fit(X).save(tmp_path / "detector.nk")
    actual, expected = nk.load(tmp_path / "detector.nk"), LocalOutlierFactor(8, novelty=True).fit(ROWS)
    np.testing.assert_allclose(actual.negative_outlier_factor_, expected.negative_outlier_factor_)
    np.testing.assert_allclose(actual.score_samples(queries), expected.score_samples(QUERIES))


def test_outlier_detector_on_a_graph_without_its_diagonal_uses_every_stored_neighbor():
    actual = nk.OutlierDetector(metric="precomputed").fit(SEARCH.kneighbors_graph(mode="distance"))
    np.testing.assert_allclose(-actual.scores_, LocalOutlierFactor(9).fit(ROWS).negative_outlier_factor_)


def test_fit_and_predict_commands_match_columns_by_name(tmp_path):
    names = [f"item {row}" for row in range(120)]
    train, test, model, output = (str(tmp_path / name) for name in ("a.csv", "b.csv", "m.nk", "out.csv"))
    pd.DataFrame(MATRIX, columns=names).assign(y=NUMBERS, key=names).to_csv(train, index=False)
    pd.DataFrame(QUERY_MATRIX, columns=names)[names[::-1]].assign(note="new").to_csv(test, index=False)
    options = ["--target", "y", "--id", "key", "--metric", "precomputed", "-k", "3", "--weights", "uniform"]
    run_command(["fit", train, *options, "-o", model])
    run_command(["predict", model, test, "-o", output])
    expected = KNeighborsRegressor(3).fit(ROWS, NUMBERS).predict(QUERIES)
    np.testing.assert_allclose(pd.read_csv(output)["prediction"], expected, rtol=1e-5)


def fit_regressor(X, k=3, **options):
    return nk.Regressor(k, metric="precomputed", **options).fit(X, NUMBERS)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nk.Index(QUERY_MATRIX, "precomputed"), r"must be square.*\(20, 120\)"),
        (lambda: fit_regressor(ROWS), r"must be square.*\(120, 3\)"),
        (lambda: nk.Index(MATRIX, "precomputed").search(QUERIES), r"each of the 120 .*\(20, 3\)"),
        (lambda: fit_regressor(MATRIX).predict(QUERIES.tolist()), r"each of the 120 .*\(20, 3\)"),
        (lambda: nk.Index([[0, -2], [2, 0]], "precomputed"), "Row 0, column 1 .* -2. Negative values"),
        (lambda: nk.Index([[0, 2], [None, 0]], "precomputed"), "Row 1, column 0 .* NaN"),
        (lambda: fit_regressor(GRAPH).predict(-QUERY_GRAPH), "Negative values"),
        (lambda: fit_regressor(sparse.dok_array(GRAPH)), "got format 'dok'"),
        (lambda: nk.Index(GRAPH, "precomputed").search(k=9), "10 neighbors .* only 9"),
        (lambda: fit_regressor(GRAPH, 10).predict(QUERY_GRAPH), "10 neighbors .* only 9"),
        (lambda: fit_regressor(GRAPH, 9).predict(None), "10 neighbors .* only 9"),
        (
            lambda: nk.Classifier(metric="precomputed").fit(MATRIX, LABELS).add(MATRIX[:1], ["new"]),
            "be added",
        ),
        (lambda: fit_regressor(GRAPH).kneighbors(QUERY_GRAPH, 10), "10 neighbors .* only 9"),
        (lambda: nk.OutlierDetector(9, metric="precomputed").fit(GRAPH), "10 neighbors .* only 9"),
        (lambda: nk.Index(MATRIX, "precomputed").add(QUERY_MATRIX), "cannot be added"),
        (lambda: fit_regressor(MATRIX).add(QUERY_MATRIX, NUMBERS[:20]), "cannot be added"),
        (lambda: fit_regressor(MATRIX, scale="zscore"), "scale='zscore' does not apply"),
        (lambda: nk.distance([0, 1], [1, 0], "precomputed"), "cannot measure two items"),
    ],
)
def test_precomputed_with_invalid_input_raises_a_specific_error(call, message):
    with pytest.raises(nk.InputError, match=message):
        call()


def test_evaluate_precomputed_names_the_alternative():
    with pytest.raises(nk.InputError, match="Use cross_val_score"):
        nk.evaluate({"a": [0, 1], "b": [1, 0], "y": [1.5, 2.5]}, "y", metric="precomputed")
