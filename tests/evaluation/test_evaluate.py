"""Scores, and that no test row leaks into a fit."""

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import nearkin as nk
from nearkin.validation.scores import compute_scores
from nearkin.validation.targets import WeightedTargets

ONE_NEIGHBOR = {"n_neighbors": 1, "metric": "euclidean"}


def test_compute_scores_with_weights_matches_sklearn():
    rng = np.random.default_rng(0)
    y, weights = rng.integers(3, size=200), rng.random(200)
    probabilities = rng.dirichlet([1, 1, 1], 12)[rng.integers(12, size=200)]
    weighted, y_pred = {"sample_weight": weights}, probabilities.argmax(axis=1)
    assert compute_scores(WeightedTargets(y, weights, 3), probabilities) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(y, y_pred, **weighted),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, y_pred, **weighted),
            "auc": metrics.roc_auc_score(y, probabilities, multi_class="ovr", **weighted),
            "log_loss": metrics.log_loss(y, probabilities, **weighted),
        }
    )
    y_true, y_pred = rng.random((2, 200, 2))
    assert compute_scores(WeightedTargets(y_true, weights, 0), y_pred) == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(y_true, y_pred, **weighted),
            "mae": metrics.mean_absolute_error(y_true, y_pred, **weighted),
            "r2": metrics.r2_score(y_true, y_pred, **weighted),
        }
    )


def test_evaluate_on_reversed_rows_gives_same_scores(penguins):
    result = nk.evaluate(penguins, "species")
    assert result.scores["accuracy"] > 0.97
    assert result.baseline["accuracy"] == pytest.approx(152 / 344)
    assert result.rows == result.confusion["rows"].sum() == result.folds["rows"].sum() == 344
    assert result.predictions["actual"].equals(penguins["species"])
    assert nk.evaluate(penguins.reverse(), "species").scores == pytest.approx(result.scores)


def test_evaluate_curve_at_each_k_matches_fit_with_that_k(houses):
    table, settings = houses(120)[0], {"metric": "euclidean", "weights": "distance", "scale": "zscore"}
    curve = nk.evaluate(table, "area", n_neighbors=3, **settings).curve
    assert curve.filter(k=10)["rmse"][0] == pytest.approx(
        nk.evaluate(table, "area", n_neighbors=10, **settings).scores["rmse"]
    )


def test_evaluate_on_noise_scores_at_chance():
    rng = np.random.default_rng(0)
    table = pl.DataFrame(rng.normal(size=(300, 30))).with_columns(y=rng.integers(2, size=300))
    assert nk.evaluate(table, "y", folds=3).scores["auc"] == pytest.approx(0.5, abs=0.09)


def test_evaluate_with_duplicates_scores_other_rows_separately():
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"x": rng.random(300), "y": rng.integers(2, size=300)})
    result = nk.evaluate(table[:200], "y", test=table[100:], **ONE_NEIGHBOR)
    assert result.copies == 100
    assert result.scores["accuracy"] == pytest.approx((1 + result.scores_without_copies["accuracy"]) / 2)
    result = nk.evaluate(pl.concat([table, table]), "y", **ONE_NEIGHBOR)
    assert result.scores["accuracy"] > 0.85 > 0.65 > result.scores_without_copies["accuracy"]


def test_evaluate_with_group_keeps_groups_in_one_fold():
    rng = np.random.default_rng(0)
    subject = np.repeat(np.arange(60), 5)
    table = pl.DataFrame(
        {"x": subject + rng.random(300) / 9, "subject": subject % 60, "y": rng.integers(2, size=60)[subject]}
    )
    assert nk.evaluate(table.drop("subject"), "y", **ONE_NEIGHBOR).scores["accuracy"] > 0.95
    result = nk.evaluate(table, "y", group="subject", **ONE_NEIGHBOR)
    assert result.scores["accuracy"] < 0.7
    assert result.predictions.group_by(pl.col("row") // 5).agg(pl.col("fold").n_unique())["fold"].max() == 1


def test_evaluate_with_time_trains_on_earlier_rows_only():
    days = np.random.default_rng(0).permutation(np.repeat(np.arange(40), 3))
    table = pl.DataFrame({"day": np.datetime64("2024-01-01") + days, "y": days + 0.5})
    predictions = nk.evaluate(table, "y", time="day", **ONE_NEIGHBOR).predictions
    assert predictions.height == 60
    assert (predictions["prediction"] < predictions["actual"]).all()


def test_evaluate_with_unseen_test_label_counts_it_as_error(caplog):
    train = {"x": [1.0, 2, 8, 9], "y": list("aabb")}
    assert (
        nk.evaluate(train, "y", test={"x": [1.5, 8.5, 9.5, 5], "y": list("abbc")}, **ONE_NEIGHBOR).scores[
            "accuracy"
        ]
        == 0.75
    )
    assert "never occur in training" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "specie"}, "Did you mean 'species'"),
        ({"folds": 1}, "at least 2"),
        ({"group": "island", "folds": 4}, "4 folds need as many groups"),
        ({"time": "bill_length_mm"}, "no date or number for 2 rows"),
        ({"k": 3}, "no setting 'k'"),
        ({"test": {"year": [2007]}}, "needs the target"),
        ({"columns": {"species": "ignore"}}, "target cannot also be dropped"),
    ],
)
def test_evaluate_with_invalid_options_raises_input_error(penguins, options, message):
    with pytest.raises(nk.InputError, match=message):
        nk.evaluate(penguins, **{"target": "species"} | options)


def test_evaluate_after_renaming_columns_and_labels_gives_same_folds(penguins):
    renamed = penguins.rename({"bill_length_mm": "zz", "island": "aa"}).with_columns(
        pl.col("species").replace({"Adelie": "Zed"}), pl.col("aa").replace({"Biscoe": "Yew"})
    )
    expected, actual = (nk.evaluate(table, "species", folds=3) for table in (penguins, renamed))
    assert actual.predictions["fold"].equals(expected.predictions["fold"])
    assert actual.scores == pytest.approx(expected.scores, rel=1e-3)


@pytest.mark.parametrize("rare_labels", [["c"], ["c", "d"]])
def test_auc_with_single_row_classes_scores_the_other_classes(rare_labels):
    x = np.r_[np.linspace(0, 1, 30), np.linspace(5, 6, 30), [2.5] * len(rare_labels)]
    result = nk.evaluate({"x": x, "y": ["a"] * 30 + ["b"] * 30 + rare_labels}, "y")
    assert [result.scores["auc"], *result.folds["auc"], result.curve["auc"][1]] == pytest.approx([1] * 7)
    assert result.scores["accuracy"] == pytest.approx(60 / len(x))


def test_evaluate_with_sampled_probabilities_changes_only_auc_and_curve(monkeypatch):
    rng = np.random.default_rng(0)
    codes = np.arange(600) % 6
    table = {"x": codes + rng.normal(size=600), "label": np.char.add("class ", codes.astype(str))}
    expected = nk.evaluate(table, "label", folds=2)
    monkeypatch.setattr("nearkin.evaluation.holdout.MAX_KEPT_PROBABILITIES", 1500)
    actual = nk.evaluate(table, "label", folds=2)
    assert actual.scores.pop("auc") == pytest.approx(expected.scores.pop("auc"), abs=0.02)
    assert (actual.scores, actual.baseline) == (expected.scores, expected.baseline)
    assert actual.predictions.equals(expected.predictions)
