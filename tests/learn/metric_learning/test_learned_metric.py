"""Estimators under `metric="auto"`, which fit a base model and learn a metric."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.optimize import approx_fprime
from sklearn.datasets import load_digits, make_moons
from sklearn.metrics import log_loss, r2_score, roc_auc_score

import nearkin as nk
from nearkin.learn.fit import fit_model
from nearkin.learn.metric_learning import weights
from nearkin.learn.plan import FitPlan
from nearkin.learn.settings import Settings


def compute_test_auc(X, y, train_count, **settings):
    model = nk.Classifier(**settings).fit(X[:train_count], y[:train_count])
    return roc_auc_score(y[train_count:], model.predict_proba(X[train_count:])[:, 1])


@pytest.mark.parametrize("estimator_class", [nk.Classifier, nk.Regressor])
def test_fit_permuted_and_rescaled_input_gives_same_predictions(houses, estimator_class):
    (X, y), (X_new, _) = houses(300), houses(50, 1)
    X, y = pl.concat([X, X[:40]]), pl.concat([y, y[:40]])
    y = y if estimator_class is nk.Regressor else (y // 1500).cast(int)

    def fit_and_predict(X, y, X_new):
        return estimator_class().fit(X, y).predict_table(X_new, 0.8).select(pl.selectors.float()).to_numpy()

    def convert_units(table):
        return table.with_columns(pl.col("area") * 10.7639, pl.col("age") * 365.25 - 1e4)

    expected, rows = fit_and_predict(X, y, X_new), np.random.default_rng(0).permutation(len(X))
    np.testing.assert_array_equal(fit_and_predict(X[rows].select(X.columns[::-1]), y[rows], X_new), expected)
    np.testing.assert_allclose(
        fit_and_predict(convert_units(X), y, convert_units(X_new)), expected, rtol=1e-6
    )


def test_predict_single_query_matches_batch(houses):
    model, (X_new, _) = nk.Regressor().fit(*houses(400)), houses(9, 1)
    assert model.predict(X_new).tolist() == [model.predict(X_new[row])[0] for row in range(9)]


def test_regressor_houses_reaches_noise_level_and_ranks_columns(houses):
    model, (X_new, price) = nk.Regressor().fit(*houses(800)), houses(500, 1)
    assert np.log(model.predict(X_new) / price.to_numpy()).std() < 0.095  # The noise is 0.08.
    importances = dict(zip(model.feature_names_in_, model.feature_importances_, strict=True))
    assert sum(importances.values()) == pytest.approx(1)
    assert importances["noise"] < min(importances["area"], importances["town"]) / 2


def test_classifier_interaction_among_noise_is_learned():
    X = np.random.default_rng(0).normal(size=(1200, 15))
    assert compute_test_auc(X, X[:, 3] * X[:, 7] > 0, 700) > 0.98


def test_classifier_twenty_rows_is_accurate():
    X, y = make_moons(500, noise=0.2, random_state=0)
    assert compute_test_auc(X, y, 20) > 0.9


@pytest.mark.parametrize("rows", [1, 2, 3, 8, 13])
@pytest.mark.parametrize("estimator_class", [nk.Classifier, nk.Regressor])
def test_fit_very_few_rows_reproduces_targets(rows, estimator_class):
    X = np.linspace(0.5, 9.5, rows)[:, None] if rows > 1 else [[0.5, None]]
    y = np.arange(rows) >= rows / 2
    model = estimator_class().fit(X, y if estimator_class is nk.Classifier else y * 1.0)
    assert (np.round(model.predict(X) * 1.0) == y).mean() > 0.8


def test_classifier_five_thousand_columns_finds_signal_only():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(260, 5000)).astype(np.float32), rng.integers(2, size=260)
    probabilities = nk.Classifier().fit(X[:120], y[:120]).predict_proba(X[120:])
    assert log_loss(y[120:], probabilities) < 0.75  # Pure noise must not give confident predictions.
    X[:, :4] += 1.5 * y[:, None]
    assert compute_test_auc(X, y, 120) > 0.93


def test_classifier_hundred_sorted_classes_is_accurate():
    rng = np.random.default_rng(0)
    y, centers = np.sort(rng.integers(100, size=1200)), rng.normal(size=(100, 6))
    X = np.hstack([centers[y] + rng.normal(0, 0.25, (1200, 6)), rng.normal(size=(1200, 6))])
    assert nk.Classifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.85


def test_classifier_balanced_weights_raise_rare_class_recall():
    X = np.random.default_rng(0).normal(size=(5000, 4))
    y = X[:, 0] + np.random.default_rng(1).normal(0, 0.5, 5000) > 2.7
    assert y[:2000].sum() < 25
    baseline, balanced = (nk.Classifier(class_weight=w).fit(X[:2000], y[:2000]) for w in (None, "balanced"))
    assert roc_auc_score(y[2000:], baseline.predict_proba(X[2000:])[:, 1]) > 0.95
    assert balanced.predict(X[2000:])[y[2000:]].mean() > max(0.7, baseline.predict(X[2000:])[y[2000:]].mean())


def test_regressor_duplicated_rows_give_same_predictions(houses):
    (X, y), (X_new, _) = houses(200), houses(30, 1)
    once, twice = nk.Regressor().fit(X, y), nk.Regressor().fit(pl.concat([X, X]), pl.concat([y, y]))
    assert twice.predict(X_new) == pytest.approx(once.predict(X_new))
    assert twice.predict_interval(X_new)[0] == pytest.approx(once.predict_interval(X_new)[0])


def test_classifier_natural_duplicates_reach_optimal_auc():
    rng = np.random.default_rng(0)
    codes, probabilities = rng.integers(3, size=(6000, 3)), rng.uniform(0.1, 0.9, (3, 3, 3))
    y_true = probabilities[tuple(codes.T)]
    X, y = np.array(list("abc"))[codes], rng.random(6000) < y_true
    assert compute_test_auc(X, y, 3000) > roc_auc_score(y[3000:], y_true[3000:]) - 0.015


def test_classifier_frequency_weights_decide_prediction():
    X = {"deck": list("AABBCCDD"), "sex": list("mmffmmff")}
    model = nk.Classifier().fit(X, [0, 1] * 4, sample_weight=[900, 100, 100, 900, 800, 200, 300, 700])
    assert model.predict(X).tolist() == [0, 0, 1, 1, 0, 0, 1, 1]


def test_regressor_groups_widen_intervals():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(30), 40)
    X, y = (
        rng.normal(size=(30, 4))[groups] + rng.normal(0, 0.01, (1200, 4)),
        rng.normal(size=30)[groups],
    )
    ungrouped, grouped = (nk.Regressor().fit(X, y, groups=g) for g in (None, groups))
    X_new = rng.normal(size=(20, 4))
    assert (
        np.diff(grouped.predict_interval(X_new), axis=0).mean()
        > 2
        > np.diff(ungrouped.predict_interval(X_new), axis=0).mean()
    )


def test_classifier_pixels_and_embeddings_get_vector_metric():
    X, y = load_digits(return_X_y=True)
    assert nk.Classifier().fit(X[:1200:2], y[:1200:2]).score(X[1:1200:2], y[1:1200:2]) > 0.97
    rng = np.random.default_rng(0)
    y = rng.integers(60, size=400)
    X = (rng.normal(size=(60, 48))[y] + 0.7 * rng.normal(size=(400, 48))) * np.exp(rng.normal(0, 2, (400, 1)))
    assert nk.Classifier().fit(X, y % 2).settings_["metric"] == "cosine"


def test_regressor_two_targets_predicts_both(houses):
    (X, price), (X_new, y_true) = houses(400), houses(200, 1)
    model = nk.Regressor().fit(X, pl.DataFrame({"price": price, "tiny": X["noise"] * 1e-6}))
    predicted = model.predict(X_new)
    assert min(r2_score(y_true, predicted[:, 0]), r2_score(X_new["noise"] * 1e-6, predicted[:, 1])) > 0.9
    assert model.predict_table(X_new).columns == ["prediction_price", "prediction_tiny"]


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_regressor_extreme_scales_and_constants_change_nothing(houses, factor):
    (X, y), (X_new, _) = houses(200), houses(20, 1)
    X = X.with_columns(pl.Series("noise", [1e300, *X["noise"][1:]]), same=1, empty=None)
    X_new = X_new.with_columns(same=2, empty=3.5)
    expected = nk.Regressor().fit(X, y).predict(X_new)
    assert nk.Regressor().fit(X, y * factor).predict(X_new) / factor == pytest.approx(expected, rel=0.02)
    assert nk.Regressor().fit(X, [7.0] * 200).predict(X_new) == pytest.approx([7] * 20)


@pytest.mark.parametrize("is_classification", [True, False])
@pytest.mark.parametrize("minkowski_p", [1, 2])
def test_vote_loss_gradient_matches_finite_differences(houses, monkeypatch, is_classification, minkowski_p):
    calls = []
    monkeypatch.setattr(
        weights, "minimize_lbfgs", lambda objective, start, *_: calls.append((objective, start)) or start
    )
    X, y = houses(150)
    plan = replace(FitPlan.from_size(*X.shape), minkowski_p=minkowski_p)
    fit_model(X, y > 2500 if is_classification else y, Settings(), plan=plan)
    objective, start = calls[-1]
    numeric = [approx_fprime(start, lambda point: objective(point)[0], step) for step in (0.01, -0.01)]
    assert objective(start)[1] == pytest.approx(np.mean(numeric, axis=0), rel=0.02, abs=0.02)


def test_classifier_adult_with_noise_and_duplicates_keeps_auc(data):
    table = nk.read(data / "tables/adult.data.gz")[:14_000]
    X, y, rng = table.drop("x14"), table["x14"].to_numpy(), np.random.default_rng(0)
    baseline = compute_test_auc(X, y, 8000)
    assert baseline > 0.915
    assert compute_test_auc(X.hstack(pl.DataFrame(rng.normal(size=(len(X), 50)))), y, 8000) > baseline - 0.01
    assert (
        compute_test_auc(X.with_columns(**{f"copy{n}": X["x0"] for n in range(20)}), y, 8000)
        > baseline - 0.005
    )
    assert compute_test_auc(X, rng.permutation(y), 3000) == pytest.approx(0.5, abs=0.025)
    assert (
        compute_test_auc(X.select("x3", "x5", "x8", "x9"), y, 8000) > 0.85
    )  # Nearly every row has duplicates.


def test_predict_interval_california_reaches_coverage(data):
    table = nk.read(data / "tables/california_housing.csv.gz").sample(fraction=1, shuffle=True, seed=0)
    X, y = table.drop("median_house_value"), table["median_house_value"].to_numpy()
    lower, upper = nk.Regressor().fit(X[:14_000], y[:14_000]).predict_interval(X[14_000:], 0.9)
    assert 0.88 < ((lower <= y[14_000:]) & (y[14_000:] <= upper)).mean() < 0.92


@pytest.mark.parametrize("unit", [1e-200, 1e40, 1e200])
@pytest.mark.filterwarnings("error")
def test_regressor_target_unit_changes_nothing(houses, unit):
    (X, y), (X_new, _) = houses(200), houses(20, 1)
    for target in (y, y - y.mean()):  # The first is fitted by its logarithm.
        expected, scaled = (
            nk.Regressor().fit(X, target * factor).predict(X_new) / factor for factor in (1, unit)
        )
        assert scaled == pytest.approx(expected, abs=1e-3 * y.std())


@pytest.mark.parametrize("distant_count", [2, 24])
def test_tuning_distant_rows_narrow_kernel(distant_count):
    """The distance to the farthest neighbor is then no guide to the bandwidth."""
    rows = np.arange(48)
    x, y = (rows + 5000.0 * (rows < distant_count))[:, None], rows // 6 % 2
    model = nk.Classifier(metric="euclidean").fit(x, y)
    assert model.predict_proba(x + 0.1)[rows, y].mean() > 0.9
    assert nk.Regressor(metric="euclidean").fit(x, np.sin(rows / 3)).score(x + 0.1, np.sin(rows / 3)) > 0.95
