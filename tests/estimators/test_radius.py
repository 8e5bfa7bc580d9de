"""Voting within a radius."""

import shlex

import dask.array as da
import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import cdist
from sklearn import clone
from sklearn.neighbors import RadiusNeighborsClassifier, RadiusNeighborsRegressor

import nearkin as nk
from nearkin.cli import run_command
from nearkin.distributed import sample
from nearkin.learn.voting import radius as radius_search

pytestmark = pytest.mark.usefixtures("small_jobs_in_numpy")

LINE, LABELS, NEAR_AND_FAR = [[0.0], [1.0], [2.0], [10.0]], ["a", "a", "a", "b"], [[9.5], [50.0]]


def make_rows(row_count, seed=0):
    """Rounded coordinates give duplicates and ties."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 2)).round(1)
    return X, X[:, 0] - X[:, 1] + rng.normal(0, 0.3, row_count)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_predict_within_radius_matches_scikit_learn(weights, monkeypatch):
    monkeypatch.setattr(radius_search, "MAX_FIRST_PAIR_COUNT", 1)
    (X, y), queries = make_rows(600), make_rows(80, 1)[0] / 2
    options = {"radius": 0.75, "weights": weights}
    expected = RadiusNeighborsRegressor(**options).fit(X, y).predict(queries)
    assert nk.Regressor(**options).fit(X, y).predict(queries) == pytest.approx(expected)
    labels = np.digitize(y, [-1, 1])
    expected = RadiusNeighborsClassifier(**options).fit(X, labels).predict_proba(queries)
    assert nk.Classifier(**options).fit(X, labels).predict_proba(queries) == pytest.approx(expected)


def test_predict_within_radius_alone_or_in_batch_is_identical():
    X, y = make_rows(600)
    model = nk.Regressor(radius=0.75, weights="gaussian").fit(X, y)
    assert model.predict(X[:30]).tolist() == [model.predict(row[None])[0] for row in X[:30]]


def test_predict_within_radius_with_filters_matches_brute_force():
    X, y = make_rows(400)
    table = pl.DataFrame({"id": range(400), "a": X[:, 0], "b": X[:, 1]})
    weights, allowed = 1 + np.arange(400) % 3 / 2, np.arange(400) % 4 > 0
    model = nk.Regressor(radius=1.55, id="id").fit(table, y, weights)
    votes = (cdist(X[:50], X) <= 1.55) * weights * allowed * (1 - np.eye(50, 400))
    actual = model.predict(table[:50], where=allowed, exclude_self=True)
    assert actual == pytest.approx(votes @ y / votes.sum(axis=1))


def test_classifier_without_row_in_radius_raises_and_is_far_finds_it():
    model = nk.Classifier(radius=1).fit(LINE, LABELS)
    with pytest.raises(nk.InputError, match=r"within radius=1 of 1 row.*outlier_label"):
        model.predict(NEAR_AND_FAR)
    assert model.is_far(NEAR_AND_FAR).tolist() == [False, True]


@pytest.mark.parametrize(
    ("outlier_label", "label", "probabilities"),
    [("most_frequent", "a", [1, 0]), ("b", "b", [0, 1]), ("unknown", "unknown", [0, 0])],
)
def test_classifier_without_row_in_radius_predicts_outlier_label(
    outlier_label, label, probabilities, tmp_path
):
    nk.Classifier(radius=1, outlier_label=outlier_label).fit(LINE, LABELS).save(tmp_path / "model.nk")
    model = nk.load(tmp_path / "model.nk")
    assert model.predict(NEAR_AND_FAR).tolist() == ["b", label]
    assert model.predict_proba(NEAR_AND_FAR).tolist() == [[0, 1], probabilities]
    assert model.predict_table(NEAR_AND_FAR, far=True)["prediction", "far"].rows() == [
        ("b", False),
        (label, True),
    ]
    assert model.score(NEAR_AND_FAR, ["b", label]) == 1
    assert sorted(model.predict_set(NEAR_AND_FAR, 0.5)[1]) == ["a", "b"]
    explanation = model.explain(NEAR_AND_FAR)
    assert explanation["query", "row", "weight", "prediction"].rows() == [(0, 3, 1, "b"), (1, None, 0, label)]
    assert "no training row is within the radius" in repr(model.explain(NEAR_AND_FAR[1:])["note"].item())
    assert repr(explanation)


@pytest.mark.parametrize("labels", [LABELS, ["b", "b", "b", "a"]])
def test_most_frequent_outlier_label_ignores_class_weights(labels):
    model = nk.Classifier(radius=1, outlier_label="most_frequent", class_weight="balanced").fit(LINE, labels)
    assert model.predict([[50]]).tolist() == labels[:1]


def test_sharded_models_within_radius_match_local_fits(client, monkeypatch):
    monkeypatch.setattr(sample, "MAX_SAMPLE_ROWS", 60)
    (X, y), queries = make_rows(300), 2 * make_rows(20, 1)[0]
    for estimator, targets in (
        (nk.Regressor(radius=0.55), y),
        (nk.Classifier(radius=0.55, outlier_label=-1), np.digitize(np.c_[y, y], [0])),
    ):
        local = clone(estimator).fit(X, targets)
        sharded = estimator.fit(da.from_array(X, (100, 2)), targets)
        np.testing.assert_allclose(sharded.predict(queries), local.predict(queries))
        assert (sharded.radius_neighbors_graph(queries) != local.radius_neighbors_graph(queries)).nnz == 0
        assert (sharded.radius_neighbors_graph() != local.radius_neighbors_graph()).nnz == 0


def test_regressor_without_row_in_radius_warns_and_predicts_nan(caplog):
    model = nk.Regressor(radius=1).fit(LINE, [1, 2, 3, 4])
    np.testing.assert_array_equal(model.predict(NEAR_AND_FAR), [4, np.nan])
    assert "within radius=1 of 1 row" in caplog.text
    assert np.isnan(model.predict_interval(NEAR_AND_FAR, 0.5)[0]).tolist() == [False, True]
    assert model.explain(NEAR_AND_FAR, top=None)["row"].to_list() == [3, None]


def test_explain_within_radius_lists_every_row_in_range():
    X, y = make_rows(200)
    model = nk.Regressor(radius=0.55, weights="exponential").fit(X, y)
    explanation = model.explain([[0.0, 0.0]], top=None)
    assert sorted(explanation["row"]) == np.flatnonzero(np.hypot(*X.T) <= 0.55).tolist()
    assert (explanation["weight"] * explanation["value"]).sum() == pytest.approx(model.predict([[0, 0]])[0])


@pytest.mark.parametrize("radius", [0.15, 1.05])
def test_predict_interval_within_radius_delivers_coverage(radius):
    (X, y), (queries, y_true) = make_rows(800), make_rows(1000, 1)
    model = nk.Regressor(radius=radius).fit(X + np.random.default_rng(2).normal(0, 0.01, X.shape), y)
    has_neighbor, (lower, upper) = ~model.is_far(queries), model.predict_interval(queries, 0.8)
    assert ((lower <= y_true) & (y_true <= upper))[has_neighbor].mean() == pytest.approx(0.8, abs=0.05)


def test_fit_within_radius_with_groups_and_threshold_chooses_threshold():
    X, y = make_rows(300)
    model = nk.Classifier(radius=0.75, decision_threshold="f1", outlier_label="most_frequent")
    assert model.fit(X, y > 1, groups=np.arange(300) // 3).score(X, y > 1) > 0.85
    assert 0 < model.decision_threshold_ < 1


def test_add_to_radius_model_matches_fit_on_all_rows():
    X, y = make_rows(200)
    added = nk.Regressor(radius=0.55).fit(X[:100], y[:100]).add(X[100:], y[100:])
    assert added.predict(X) == pytest.approx(nk.Regressor(radius=0.55).fit(X, y).predict(X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"radius": -1}, "radius must be a number of at least 0; got -1"),
        ({"radius": np.nan}, "got nan"),
        ({"radius": "1"}, "got '1'"),
        ({"radius": 1, "n_neighbors": 2}, "cannot be combined with n_neighbors=2"),
        ({"outlier_label": "a"}, "needs a `radius`"),
        ({"radius": 1, "outlier_label": -1}, "outlier_label is -1.*type of the classes"),
        ({"radius": 1, "outlier_label": ["a", "b"]}, "has 1 column"),
    ],
)
def test_fit_with_invalid_radius_options_raises(options, message):
    with pytest.raises(nk.InputError, match=message):
        nk.Classifier(**options).fit(LINE, LABELS)


def test_commands_with_radius_fit_predict_and_evaluate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X, y = make_rows(200)
    table = pl.DataFrame({"a": X[:, 0], "b": X[:, 1], "label": (y > 0).astype(int)})
    table.write_csv("train.csv")
    pl.DataFrame({"a": [1.0, 50.0], "b": [-1.0, 0.0]}).write_csv("new.csv")
    options = "train.csv -t label --radius 0.75"
    run_command(shlex.split(f"fit {options} --outlier-label -1 -o model.nk"))
    run_command(shlex.split("predict model.nk new.csv -o predictions.csv"))
    assert pl.read_csv("predictions.csv")["prediction"].to_list() == [1, -1]
    run_command(shlex.split("predict model.nk new.csv --explain -o explanation.csv"))
    run_command(shlex.split(f"evaluate {options} --outlier-label most_frequent"))
    assert "within a distance of 0.75" in capsys.readouterr().err
    with pytest.raises(nk.InputError, match="cannot be scored"):
        nk.evaluate(table, "label", radius=0.01, outlier_label=-1)
