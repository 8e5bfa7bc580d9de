"""Intervals, label sets and the far flag."""

import numpy as np
import polars as pl
import pytest

import nearkin as nk

FIXED_SETTINGS = {"n_neighbors": 7, "metric": "manhattan", "scale": "zscore", "weights": "distance"}


@pytest.mark.parametrize("settings", [{}, FIXED_SETTINGS])
def test_intervals_and_sets_on_new_rows_reach_coverage(houses, settings):
    (X, y), (queries, y_true) = houses(900), houses(1500, 1)
    lower, upper = nk.Regressor(**settings).fit(X, y).predict_interval(queries, 0.8)
    assert ((lower <= y_true.to_numpy()) & (y_true.to_numpy() <= upper)).mean() == pytest.approx(
        0.8, abs=0.04
    )
    assert np.corrcoef(upper - lower, y_true)[0, 1] > 0.3  # Expensive houses have larger errors.
    model = nk.Classifier(**settings).fit(X, (y // 400).clip(3, 10).cast(int))
    sets, labels = model.predict_set(queries, 0.9), (y_true // 400).clip(3, 10)
    assert 0.87 < np.mean([label in label_set for label, label_set in zip(labels, sets, strict=True)]) < 0.96
    for label_set, prediction in zip(sets, model.predict(queries), strict=True):
        assert prediction not in label_set[1:] and label_set


def test_predict_interval_with_too_few_rows_is_infinite(houses):
    X, y = houses(15)
    assert np.isinf(nk.Regressor().fit(X, y - y.mean()).predict_interval(X, 0.99)).all()


@pytest.mark.parametrize("settings", [{}, FIXED_SETTINGS])
def test_is_far_with_out_of_range_queries_flags_them(houses, settings):
    model, (queries, _) = nk.Regressor(**settings).fit(*houses(500)), houses(300, 1)
    assert model.is_far(queries).mean() < 0.02
    assert model.is_far(queries.with_columns(area=5000.0)).all()
    assert model.is_far(queries.with_columns(noise=-999.0)).all()


def make_grouped_rows(group_count, group_size, seed):
    """Return rows that are nearly equal within each group, their targets, and their groups."""
    rng = np.random.default_rng(seed)
    groups, centers = np.repeat(np.arange(group_count), group_size), rng.normal(size=(group_count, 3))
    y = (centers[:, 0] + rng.normal(size=group_count))[groups] + rng.normal(0, 0.01, len(groups))
    return centers[groups] + rng.normal(0, 0.01, (len(groups), 3)), y, groups


def compute_coverage(model, X, y):
    lower, upper = model.predict_interval(X, 0.9)
    return ((lower <= y) & (y <= upper)).mean()


@pytest.mark.parametrize("group_size", [8, 40])
def test_intervals_with_groups_and_fixed_settings_reach_coverage(group_size, tmp_path):
    (X, y, groups), (queries, y_true, _) = (
        make_grouped_rows(300, group_size, 0),
        make_grouped_rows(3000, 1, 1),
    )
    model = nk.Regressor(5, metric="euclidean", weights="uniform")
    model.fit(X, y, groups=[f"patient {group}" for group in groups]).save(tmp_path / "model.nk")
    assert b"patient" not in (tmp_path / "model.nk").read_bytes()
    extended = nk.load(tmp_path / "model.nk").add(*make_grouped_rows(100, group_size, 2)[:2])
    for candidate in (model, nk.load(tmp_path / "model.nk"), extended):
        assert compute_coverage(candidate, queries, y_true) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("copy_count", [3, 20])
def test_intervals_with_duplicates_and_fixed_k_reach_coverage(copy_count):
    (X, y, _), (queries, y_true, _) = make_grouped_rows(600, 1, 0), make_grouped_rows(3000, 1, 1)
    model = nk.Regressor(5, metric="euclidean", weights="uniform")
    model.fit(np.tile(X, (copy_count, 1)), np.tile(y, copy_count))
    assert compute_coverage(model, queries, y_true) == pytest.approx(0.9, abs=0.04)


def test_predict_interval_with_single_group_raises_input_error():
    model = nk.Regressor(1, metric="euclidean").fit([[0.5], [1.5]], [1, 2], groups=["a", "A "])
    with pytest.raises(nk.InputError, match="more than one distinct row or group"):
        model.predict_interval([[1]])


def test_predict_set_with_rare_class_covers_each_class():
    rng = np.random.default_rng(0)
    y = rng.random(16_000) < 0.04
    X = rng.normal(size=(16_000, 3)) + 0.7 * y[:, None]
    sets = nk.Classifier().fit(X[:8000], y[:8000]).predict_set(X[8000:], 0.9)
    for label in (False, True):
        assert 0.85 < np.mean([label in sets[row] for row in np.flatnonzero(y[8000:] == label)]) < 0.96


@pytest.mark.parametrize("settings", [{}, FIXED_SETTINGS])
@pytest.mark.parametrize("x", [150.0, -50.0, 1000.0])
def test_predict_interval_beyond_training_range_holds_the_trend(settings, x):
    X = np.linspace(0, 100, 400)[:, None]
    lower, upper = nk.Regressor(**settings).fit(X, 3 * X[:, 0]).predict_interval([[x], [50.1]])
    assert upper[1] - lower[1] < 10
    # Without a base model there is no trend, so nothing suggests that the target can be negative.
    assert lower[0] <= (max(3 * x, 0) if settings else 3 * x) <= upper[0]


@pytest.mark.parametrize(("low", "high"), [(0, 100), (0, np.inf), (20, 70)])
def test_predictions_of_bounded_target_stay_within_bounds(low, high):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1200, 3)) * np.repeat([1, 2], 600)[:, None]
    y = (40 + 30 * X[:, 0] + 20 * X[:, 1] + rng.normal(0, 5, 1200)).clip(low, high)
    model = nk.Regressor().fit(X[:600], y[:600])
    result = model.predict_table(X[600:], 0.9).to_numpy()
    assert low <= result.min() and result.max() <= high
    explanation = model.explain(X[600:650], top=None)
    sums = np.bincount(explanation["query"], explanation["weight"] * explanation["value"])
    np.testing.assert_allclose(sums, result[:50, 0], atol=1e-9)


def test_add_with_targets_beyond_bound_removes_it():
    X = np.linspace(1, 50, 200)[:, None]
    model = nk.Regressor().fit(X, X[:, 0]).add(X + 200, np.full(200, -100.0))
    assert model.predict([[225.0]]) < -50


@pytest.mark.parametrize("seed", range(3))
def test_feature_importances_of_noise_text_are_near_zero(seed):
    rng = np.random.default_rng(seed)
    words = ["".join(rng.choice(list("abcdefghijklmnop"), 5)) for _ in range(300)]
    X = pl.DataFrame(
        {"x": rng.normal(size=400), "note": [" ".join(rng.choice(words, 8)) for _ in range(400)]}
    )
    y = X["x"].to_numpy() + rng.normal(size=400)
    for model, targets in ((nk.Regressor(), y), (nk.Classifier(), y > 0)):
        assert model.set_params(columns={"note": "text"}).fit(X, targets).feature_importances_[1] < 0.03
