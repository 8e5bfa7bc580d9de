"""Votes and ties under fixed settings, against known values, a reference vote and scikit-learn."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import nearkin as nk
from nearkin.prepare.scaling import SCALE_METHODS, Scaler

TENNIS = """Play Sunny Low Yes|No_play Sunny High Yes|No_play Sunny High No|Play Overcast Low Yes
|Play Overcast High No|Play Overcast Low No|No_play Rainy Low Yes|Play Rainy Low No"""


@pytest.fixture(params=[(0, "scan"), (3000, "scan"), (3000, "kdtree")], ids=["tiny", "scan", "kdtree"])
def fit_fixed_model(request):
    """Return a function that fits fixed settings on some rows, alone or among distant ones."""
    padding, method = request.param

    def fit_padded(estimator_class, X, y, k, metric="euclidean", weights="uniform"):
        X = np.array(X, float).reshape(len(y), -1)
        distant_rows = 1e4 + np.random.default_rng(0).random((padding, X.shape[1]))
        y = [*y, *["far" if estimator_class is nk.Classifier else -1] * padding]
        return estimator_class(k, metric=metric, weights=weights, method=method).fit(
            np.vstack([X, distant_rows]), y
        )

    return fit_padded


@pytest.mark.parametrize("direction", [1, -1])
def test_vote_with_ties_at_kth_distance_shares_weight(fit_fixed_model, direction):
    model = fit_fixed_model(nk.Classifier, [5] * 5, list("aabbb")[::direction], 1)
    assert model.predict([[5]]) == ["b"]
    assert model.predict_proba([[5]])[0, :2] == pytest.approx([0.4, 0.6])


@pytest.mark.parametrize("nearer", ["z", "a"])
def test_tied_vote_with_unequal_distances_selects_nearest_class(fit_fixed_model, nearer):
    model = fit_fixed_model(nk.Classifier, [1, 4], [nearer, "m"], 2)
    probabilities = model.predict_proba([[0]])[0]
    assert model.predict([[0]])[0] == model.classes_[probabilities.argmax()] == nearer
    assert sorted(probabilities)[-2:] == [0.5, np.nextafter(0.5, 1)]


def test_tied_vote_with_equal_distances_selects_frequent_then_first_class(fit_fixed_model):
    assert fit_fixed_model(nk.Classifier, [-1, 1, 9], list("azz"), 2).predict([[0]]) == ["z"]
    assert fit_fixed_model(nk.Classifier, [-1, 1], list("za"), 2).predict([[0]]) == ["a"]


@pytest.mark.parametrize("direction", [1, -1])
def test_vote_with_rounding_differences_treats_distances_as_tied(fit_fixed_model, direction):
    rows = np.array([[0.1, 0.2, 0.3], [0.3, 0.2, 0.1]])[:, ::direction]
    assert fit_fixed_model(nk.Regressor, rows, [0, 10], 1, "manhattan").predict([[0, 0, 0]]) == pytest.approx(
        [5]
    )


def test_voting_index_with_many_equal_rows_merges_them(fit_fixed_model):
    model = fit_fixed_model(nk.Regressor, [1] * 5000, [0, 10] * 2500, 3)
    assert model.predict(np.ones((500, 1))) == pytest.approx([5] * 500)
    assert model.model_.voting_index.member_counts[0] == 5000
    assert model.kneighbors([[1]])[1].tolist() == [[0, 1, 2]]


@pytest.mark.parametrize("weights", ["distance", "inverse_square"])
def test_inverse_kernel_with_exact_matches_gives_them_all_weight(fit_fixed_model, weights):
    assert fit_fixed_model(nk.Regressor, [2, 2, 6], [10, 20, 99], 3, weights=weights).predict([[2]]) == [15]


@pytest.mark.parametrize("metric", ["manhattan", "euclidean", "hamming", "gower"])
def test_kneighbors_with_unseen_category_counts_one_mismatch(metric):
    model = nk.Regressor(1, metric=metric).fit({"tree": ["oak", "pine"]}, [0, 10])
    assert model.kneighbors({"tree": ["elm"]}, 2)[0].tolist() == [[1, 1]]
    assert model.predict({"tree": ["elm"]}) == [5]


@pytest.mark.parametrize("container", [list, np.array, pd.DataFrame, lambda r: pl.DataFrame(r, orient="row")])
def test_hamming_vote_on_tennis_table_matches_known_result(container):
    rows = [line.split() for line in TENNIS.split("|")]
    model = nk.Classifier(1, metric="hamming").fit(
        container([row[1:] for row in rows]), [row[0] for row in rows]
    )
    query = container([["Sunny", "Low", "No"]])
    assert (model.predict(query)[0], model.predict_proba(query).max()) == ("Play", pytest.approx(0.75))


def compute_reference_mean(X, y, query, k, power):
    distances = np.abs(X - query).sum(axis=1)
    kth_distance = np.sort(distances)[k - 1]
    weights = (distances < kth_distance) + (distances == kth_distance) * (
        k - (distances < kth_distance).sum()
    ) / (distances == kth_distance).sum()
    if power:
        weights = weights * (distances == 0 if distances.min() == 0 else distances ** -float(power))
    return weights @ y / weights.sum()


@given(st.integers(0, 999), st.integers(1, 12), st.sampled_from([0, 1, 2]), st.integers(2, 6))
def test_vote_on_integer_grid_matches_reference(seed, k, power, side):
    rng = np.random.default_rng(seed)
    X, y, queries = (
        rng.integers(side, size=(40, 3)),
        rng.integers(3, size=40),
        rng.integers(side, size=(8, 3)),
    )
    settings = {"metric": "manhattan", "weights": ["uniform", "distance", "inverse_square"][power]}
    expected = [compute_reference_mean(X, y, query, k, power) for query in queries]
    assert nk.Regressor(k, **settings).fit(X, y).predict(queries) == pytest.approx(expected)
    expected = [compute_reference_mean(X, y == y.max(), query, k, power) for query in queries]
    model = nk.Classifier(k, **settings).fit(X, y)
    assert model.predict_proba(queries)[:, -1] == pytest.approx(expected)
    for actual, expected in zip(
        model.kneighbors(queries), nk.Index(X, "manhattan").search(queries, k), strict=True
    ):
        np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(model.kneighbors()[1], nk.Index(X, "manhattan").search(None, k)[1])


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda distances: np.exp(-distances)])
@pytest.mark.parametrize(("metric", "container"), [("euclidean", np.array), ("cosine", sparse.csr_matrix)])
def test_vote_without_ties_matches_sklearn(weights, metric, container):
    rng = np.random.default_rng(1)
    X, queries, y = (
        container(rng.random((80, 4))),
        container(rng.random((20, 4))),
        rng.integers(3, size=(80, 2)),
    )
    actual, expected = (
        estimator_class(5, metric=metric, weights=weights)
        for estimator_class in (nk.Classifier, KNeighborsClassifier)
    )
    assert actual.fit(X, y[:, 0]).predict_proba(queries) == pytest.approx(
        expected.fit(X, y[:, 0]).predict_proba(queries)
    )
    actual, expected = (
        estimator_class(5, metric=metric, weights=weights)
        for estimator_class in (nk.Regressor, KNeighborsRegressor)
    )
    assert actual.fit(X, y).predict(queries) == pytest.approx(expected.fit(X, y).predict(queries))


def test_predict_after_reordering_and_relabeling_is_unchanged():
    rng = np.random.default_rng(2)
    X, y, queries = (
        rng.integers(4, size=(60, 4)) / 10,
        rng.integers(3, size=60),
        rng.integers(4, size=(50, 4)) / 10,
    )
    y[:20], rows, columns, names = 0, rng.permutation(60), [2, 0, 3, 1], np.array(["z", "b", "k"])
    assert len(set(np.bincount(y))) == 3
    model = nk.Classifier(4, metric="euclidean", weights="uniform", scale="zscore")
    expected = model.fit(X, y).predict(queries)
    assert (
        model.fit(X[rows][:, columns], names[y[rows]]).predict(queries[:, columns]) == names[expected]
    ).all()


def test_tuned_k_with_named_metric_minimizes_leave_one_out_error():
    rng = np.random.default_rng(3)
    X = rng.random((150, 2))
    y = np.sin(4 * X[:, 0]) + rng.normal(0, 0.5, 150)
    neighbors = nk.Index(X).search(None, 149)[1]
    errors = ((np.cumsum(y[neighbors], axis=1) / np.arange(1, 150) - y[:, None]) ** 2).mean(axis=0)
    k = nk.Regressor(metric="euclidean", weights="uniform").fit(X, y).n_neighbors_
    assert errors[k - 1] < 1.02 * errors.min()


@pytest.mark.parametrize(
    ("items", "metric", "query"),
    [
        (["kitten", "mitten", "hound", "found"], "levenshtein", ["sitten"]),
        ([{1, 2}, {1, 2, 3}, {7, 8}, {8, 9}], "jaccard", [{2, 3}]),
        ([[0, 1, 0], [0, 0, 1, 0], [5, 5], [5, 6, 5]], "dtw", [[0, 1, 1, 0, 0]]),
    ],
)
@pytest.mark.parametrize("k", [1, "auto"])
def test_classifier_on_non_tabular_items_predicts_after_load(items, metric, query, k, tmp_path):
    nk.Classifier(k, metric=metric).fit(items, list("aabb")).save(tmp_path / "model")
    model = nk.load(tmp_path / "model")
    assert model.predict(query) == ["a"]
    assert model.explain(query, top=1)["row"][0] in (0, 1)


def test_scaler_with_each_method_matches_known_values():
    column = np.array([[4.0], [3], [1], [2], [np.nan]])
    expected = {"minmax": 2 / 3, "zscore": 0.5 / 1.25**0.5, "robust": 0.5 / 1.5, "rank": 2 / 3}
    repeats = np.array([1, 3, 2, 1, 1])
    for name in SCALE_METHODS:
        assert Scaler.fit(column, name).transform(column)[1, 0] == pytest.approx(expected[name])
        repeated = Scaler.fit(column.repeat(repeats, axis=0), name).transform(column)
        assert Scaler.fit(column, name, repeats).transform(column) == pytest.approx(repeated, nan_ok=True)
    model = nk.Regressor(1, metric="manhattan", scale="minmax").fit(column[:4], [4, 3, 1, 2])
    assert model.kneighbors([[3]], 4)[0][0] == pytest.approx([0, 1 / 3, 1 / 3, 2 / 3])


def test_classifier_on_optdigits_matches_known_counts(data):
    train, test = (np.loadtxt(data / f"numeric/optdigits.{end}", delimiter=",") for end in ("tra", "tes"))
    models = (nk.Classifier(k, metric="euclidean", weights="uniform") for k in range(1, 12))
    correct_counts = [
        (m.fit(train[:, :-1], train[:, -1]).predict(test[:, :-1]) == test[:, -1]).sum() for m in models
    ]
    assert correct_counts == [1761, 1761, 1759, 1765, 1758, 1764, 1757, 1760, 1758, 1759, 1760]


def test_evaluate_on_vowel_matches_published_error(data):
    table = nk.read(data / "numeric/vowel.csv")
    train, test = table.head(528).drop("is_train"), table.tail(462)
    result = nk.evaluate(train, "y", test=test, n_neighbors=1, metric="euclidean")
    assert result.scores["accuracy"] == pytest.approx(1 - 202 / 462)


@pytest.mark.parametrize("estimator_class", [nk.Classifier, nk.Regressor])
def test_vote_function_that_gives_all_neighbors_zero_raises_input_error(estimator_class):
    model = estimator_class(2, metric="euclidean", weights=lambda distances: distances < 1)
    assert model.fit([[0], [3]], [10, 20]).predict([[0.5]]) == [10]
    with pytest.raises(nk.InputError, match=r"weight 0 to all neighbors.*distance 6"):
        model.predict([[0.5], [9]])
