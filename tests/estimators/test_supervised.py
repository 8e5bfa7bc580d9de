"""`Classifier` and `Regressor` within scikit-learn, and with unusual or invalid input."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_wine
from sklearn.ensemble import BaggingClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import nearkin as nk
from nearkin.columns import Target


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [nk.Classifier(), nk.Regressor(), nk.Regressor(3, metric="manhattan", scale="zscore")],
    ids=repr,
)
def test_estimator_under_check_estimator_passes(estimator):
    assert {result["status"] for result in check_estimator(estimator)} <= {"passed", "skipped"}


@pytest.mark.parametrize(
    "meta_estimator",
    [
        make_pipeline(StandardScaler(), nk.Classifier(5, metric="euclidean")),
        CalibratedClassifierCV(nk.Classifier(), cv=2),
        BaggingClassifier(nk.Classifier(), 3, random_state=0),
        GridSearchCV(nk.Classifier(scale="zscore"), {"n_neighbors": [1, 5], "weights": ["distance"]}, cv=2),
    ],
    ids=lambda meta_estimator: type(meta_estimator).__name__,
)
def test_classifier_inside_meta_estimator_scores_well(meta_estimator):
    X, y = load_wine(return_X_y=True)
    assert meta_estimator.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9


def test_cross_val_score_in_worker_processes_matches_serial(penguins):
    X, y = penguins.drop("species").to_pandas(), penguins["species"].to_pandas()
    scores = [cross_val_score(nk.Classifier(), X, y, cv=2, n_jobs=jobs).tolist() for jobs in (1, 2)]
    assert scores[0] == scores[1]


@pytest.mark.parametrize(
    "y",
    [
        pd.Series([3, 3, 10, 10], dtype="category"),
        pd.Series([3, 3, 10, 10], dtype="Int64"),
        np.array([3, 3, 10, 10], object),
        np.array([0.5, 0.5, 1.5, 1.5]),
        [True, True, False, False],
        pd.Series(["b", "b", "a", "a"], dtype="category"),
    ],
    ids=repr,
)
def test_predict_with_any_label_dtype_returns_original_labels(y):
    X = [[0.1], [0.2], [5.1], [5.2]]
    model = nk.Classifier(1, metric="euclidean").fit(X, y)
    assert model.predict(X).tolist() == list(y)
    assert model.classes_.tolist() == sorted(set(y))


@pytest.mark.parametrize("labels", [[True, False, True], [7, 7, 7], [-1, 0, 0], [100, -100, 3]], ids=repr)
def test_target_of_integer_array_matches_that_of_series(labels):
    y = np.array(labels, bool if labels[0] is True else np.int8)
    actual, expected = (Target.infer(values, "classification") for values in (y, pl.Series(y)))
    assert actual.column == expected.column
    np.testing.assert_array_equal(actual.classes, expected.classes, strict=True)


def test_fit_on_single_counter_column_uses_it():
    X = np.arange(100)[:, None]
    assert nk.Regressor().fit(X, np.sin(X[:, 0] / 10)).predict([[15.7]]) == pytest.approx([1], abs=0.02)


def test_fit_on_sparse_matrix_selects_accurate_metric():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=200)
    X = sparse.csr_matrix(rng.poisson(rng.gamma(0.2, 1, (2, 50))[y] * rng.uniform(1, 9, (200, 1))))
    assert nk.Classifier().fit(X[:100], y[:100]).score(X[100:], y[100:]) > 0.95


def test_predict_with_reordered_unseen_or_missing_values_succeeds(houses):
    model, (queries, _) = nk.Regressor().fit(*houses(200)), houses(5, 1)
    assert (
        model.predict(queries.select(*queries.columns[::-1], extra=1).to_pandas()).tolist()
        == model.predict(queries).tolist()
    )
    assert np.isfinite(model.predict(queries.with_columns(town=pl.lit("Yew"), area=None))).all()
    assert model.predict(queries[:0]).shape == (0,)


def test_predict_after_input_array_is_modified_is_unchanged():
    X = np.array([[0.0], [10.0]])
    model = nk.Regressor(1, metric="euclidean").fit(X, [1, 2])
    X[:] = X[::-1].copy()
    assert model.predict([[0]]) == [1]


@pytest.mark.parametrize(
    ("settings", "X", "y", "message"),
    [
        ({"n_neighbors": 3}, [[1], [2]], [0, 1], "n_neighbors is 3.*only.*2"),
        ({"n_neighbors": 0}, [[1], [2]], [0, 1], "whole number of at least 1"),
        ({"weights": "near"}, [[1], [2]], [0, 1], "no weights 'near'"),
        ({"metric": "euclid"}, [[1], [2]], [0, 1], "Did you mean euclidean"),
        ({"scale": "unit"}, [[1], [2]], [0, 1], "no scale 'unit'"),
        ({"metric": "euclidean"}, [[1], [np.nan]], [0, 1], "Row 1, column 0.*NaN"),
        (
            {"metric": "euclidean"},
            [[1], [2], [3], [4], [np.inf], [6]],
            [0, 1] * 3,
            "Row 4, column 0.*infinite",
        ),
        ({"class_weight": {"c": 2}}, [[1], [2]], ["a", "b"], "class_weight names 'c'"),
        ({}, [[1], [2]], [0, 1, 1], "2 rows, but the target has 3"),
        ({}, [], [], "no rows"),
        ({}, {"a": []}, [], "no (rows|values)"),
        ({}, "table.csv", [0], "nk.read"),
    ],
)
def test_fit_with_invalid_input_raises_input_error(settings, X, y, message):
    with pytest.raises(nk.InputError, match=message):
        nk.Classifier(**settings).fit(X, y)


def test_prediction_with_invalid_arguments_raises_input_error(houses):
    X, y = houses(30)
    model = nk.Regressor().fit(X, y)
    for call, message in (
        (lambda: model.predict(X.drop("age")), "lacks the column 'age'"),
        (lambda: model.predict_interval(X, 90), "such as 0.9"),
        (lambda: model.explain(X, top=0), "top must be"),
        (lambda: model.kneighbors(X, 31), "from 1 to 30"),
    ):
        with pytest.raises(nk.InputError, match=message):
            call()


def test_fit_with_case_sensitive_genotypes_keeps_them_distinct():
    genes = ["AA", "Aa", "aa"] * 10
    model = nk.Regressor().fit({"gene": genes}, [2, 1, 0] * 10)
    assert model.predict({"gene": genes[:3]}) == pytest.approx([2, 1, 0], abs=0.01)
    assert nk.Classifier().fit([[2], [1], [0]] * 10, genes).predict([[1], [0]]).tolist() == ["Aa", "aa"]


def test_score_with_unnormalized_targets_parses_them_as_fit_does():
    X, fixed_settings = (
        [[0], [1], [10], [11], [5]],
        {"n_neighbors": 1, "metric": "euclidean", "weights": "uniform"},
    )
    for y in (["oak", " Oak", "elm", "elm", None], [0.5, 0.5, 1.5, 1.5, np.nan]):
        assert nk.Classifier(**fixed_settings).fit(X, y).score(X, y) == 1
    model = nk.Classifier(**fixed_settings).fit(X[:4], list("aabb"))
    assert model.score(X, ["a", "b", "b", "c", None], [1, 1, 3, 3, 9]) == 0.5
    y = ["$1,000", "$2,000", "$3,000", "$4,000", None]
    assert nk.Regressor(**fixed_settings).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_fit_with_target_among_features_ignores_that_column(houses, frame):
    X, y = houses(40)
    table = frame(X.with_columns(y).to_dict(as_series=False))
    model = nk.Regressor().fit(table, table["price"])
    assert model.predict(X) == pytest.approx(nk.Regressor().fit(X, y).predict(X))
    assert nk.Regressor().fit(table, table["price"].shift(-1)).schema_["price"].kind == "ratio"


@pytest.mark.parametrize("metric", ["auto", "euclidean"])
@pytest.mark.parametrize(("fit_columns", "query_columns"), [([0, 1, 2], [2, 0, 1]), ([2, 0, 1], [0, 1, 2])])
def test_predict_with_integer_column_labels_matches_by_label(metric, fit_columns, query_columns):
    X = pd.DataFrame(np.random.default_rng(0).random((30, 3)) * [1, 10, 100])
    model = nk.Regressor(metric=metric).fit(X[fit_columns], X.sum(axis=1))
    assert (model.predict(X[query_columns]) == model.predict(X[fit_columns].to_numpy())).all()
    assert not nk.Index(X[fit_columns]).search(X[query_columns], k=1)[0].any()


def test_mahalanobis_on_categories_matches_one_hot_encoding(houses):
    X, y = houses(40)
    X = X.drop("age")
    actual, plain = (
        nk.Regressor(3, metric="mahalanobis", weights="uniform").fit(rows, y)
        for rows in (X, X.to_dummies("town").to_numpy())
    )
    assert actual.kneighbors()[0] == pytest.approx(plain.kneighbors()[0], rel=1e-4)
    assert actual.settings_["metric"] == "mahalanobis" and actual.explain(X[:1]).height
