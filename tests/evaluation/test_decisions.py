"""The scores of a positive class, the coverage achieved, and the scoring of a fitted model."""

import json

import numpy as np
import polars as pl
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

import nearkin as nk
from nearkin.cli import run_command
from nearkin.errors import InputError


def make_table(row_count, seed):
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=(3, row_count))
    return pl.DataFrame({"a": a, "b": b, "y": a + b + noise})


TRAIN, TEST = make_table(400, 0), make_table(300, 1)
TRAIN_LABELS, TEST_LABELS = (table.with_columns((pl.col("y") > 1.5).cast(int)) for table in (TRAIN, TEST))


def test_evaluate_fitted_classifier_matches_scikit_learn():
    model = nk.Classifier(decision_threshold="f1").fit(TRAIN_LABELS.drop("y"), TRAIN_LABELS["y"])
    X, y = TEST_LABELS.drop("y"), TEST_LABELS["y"].to_numpy()
    result = nk.evaluate(model, test=TEST_LABELS, coverage=0.9)
    y_pred, probabilities, label_sets = model.predict(X), model.predict_proba(X)[:, 1], model.predict_set(X)
    observed, predicted = calibration_curve(y, probabilities, n_bins=10, strategy="uniform")
    expected = {
        "precision": metrics.precision_score(y, y_pred),
        "recall": metrics.recall_score(y, y_pred),
        "f1": metrics.f1_score(y, y_pred),
        "average_precision": metrics.average_precision_score(y, probabilities),
        "calibration_error": np.average(abs(observed - predicted), weights=result.reliability["rows"]),
    }
    assert {name: result.scores[name] for name in expected} == pytest.approx(expected)
    assert result.reliability["observed"].to_numpy() == pytest.approx(observed)
    assert result.coverage == pytest.approx(
        {
            "requested": 0.9,
            "achieved": np.mean([label in labels for label, labels in zip(y, label_sets, strict=True)]),
            "mean_set_size": np.mean(list(map(len, label_sets))),
        }
    )


def test_evaluate_command_saved_regressor_reports_coverage_and_width(tmp_path, capsys):
    model = nk.Regressor().fit(TRAIN.drop("y"), TRAIN["y"])
    model.save(model_path := str(tmp_path / "model.nk"))
    TEST.write_csv(test_path := str(tmp_path / "later.csv"))
    assert not run_command(["evaluate", model_path, "--test", test_path, "--coverage", "0.9", "--json"])
    result, y = json.loads(capsys.readouterr().out), TEST["y"].to_numpy()
    lower, upper = model.predict_interval(TEST.drop("y"), 0.9)
    assert result["scores"]["r2"] == pytest.approx(model.score(TEST.drop("y"), y))
    assert result["coverage"] == pytest.approx(
        {
            "requested": 0.9,
            "achieved": np.mean((lower <= y) & (y <= upper)),
            "mean_width": np.mean(upper - lower),
        }
    )
    assert run_command(["evaluate", model_path, "--test", test_path, "-k", "3"])
    assert "n_neighbors=3 cannot apply" in capsys.readouterr().err
    assert run_command(["evaluate", model_path])
    assert "needs --test FILE" in capsys.readouterr().err
    assert run_command(["evaluate", model_path, "--test", test_path, "--scheduler", "local"])
    assert "Omit --scheduler local" in capsys.readouterr().err


def test_evaluate_fitted_model_with_unnamed_target_takes_its_name_and_counts_copies():
    model = nk.Regressor().fit(TRAIN.drop("y"), TRAIN["y"].to_numpy())
    assert nk.evaluate(model, "y", test=pl.concat([TEST, TRAIN[:7]])).copies == 7


def test_evaluate_folds_pos_label_selects_the_scored_class():
    result = nk.evaluate(TRAIN_LABELS, "y", folds=2, pos_label="0", coverage=0.8)
    actual, prediction = result.predictions.select("actual", "prediction")
    assert result.pos_label == 0
    assert result.scores["recall"] == pytest.approx(metrics.recall_score(actual, prediction, pos_label=0))
    assert result.coverage["achieved"] > 0.75


def test_evaluate_incomplete_arguments_raise():
    with pytest.raises(InputError, match="is not fitted"):
        nk.evaluate(nk.Regressor(), test=TEST)
    with pytest.raises(InputError, match="test=None"):
        nk.evaluate(nk.Regressor().fit(TRAIN.drop("y"), TRAIN["y"]))
    with pytest.raises(InputError, match="must name the column to predict"):
        nk.evaluate(TRAIN)
