"""`decision_threshold` and `pos_label`."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import f1_score, precision_recall_curve, precision_score, recall_score

import nearkin as nk
from nearkin.errors import InputError


def make_rare_table(row_count, seed):
    """Return rows of which about 4% are "churn"."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 3))
    is_positive = rng.random(row_count) < 1 / (1 + np.exp(5 - 2 * X[:, 0] - X[:, 1]))
    return pl.DataFrame(X, ["a", "b", "c"]), np.where(is_positive, "churn", "stay")


TRAIN, TEST, SMALL = make_rare_table(8000, 0), make_rare_table(20_000, 1), make_rare_table(500, 2)
FIXED_VOTE = {"n_neighbors": 15, "metric": "euclidean", "weights": "uniform"}


def test_threshold_f1_rare_class_is_near_the_best_on_test_rows():
    model, is_positive = nk.Classifier(decision_threshold="f1").fit(*TRAIN), TEST[1] == "churn"
    probabilities = model.predict_proba(TEST[0])[:, 0]
    precisions, recalls, _ = precision_recall_curve(is_positive, probabilities)
    best_f1 = np.max(2 * precisions * recalls / np.maximum(precisions + recalls, 1e-12))
    assert is_positive.mean() < 0.05
    assert f1_score(is_positive, probabilities >= model.decision_threshold_) > best_f1 - 0.02


@pytest.mark.parametrize(
    ("criterion", "score", "expected", "tolerance", "class_weight"),
    [
        ("recall:0.9", recall_score, 0.917, 0.04, None),  # with the margin of one standard error
        ("precision:0.4", precision_score, 0.4, 0.06, "balanced"),
    ],
)
def test_threshold_minimum_is_delivered_on_test_rows(criterion, score, expected, tolerance, class_weight):
    model = nk.Classifier(decision_threshold=criterion, class_weight=class_weight).fit(*TRAIN)
    assert score(TEST[1], model.predict(TEST[0]), pos_label="churn") == pytest.approx(expected, abs=tolerance)


def test_threshold_probability_is_honored_by_every_method_after_loading(tmp_path):
    X, y = TEST[0][:300], TEST[1][:300]
    nk.Classifier(decision_threshold=0.2, **FIXED_VOTE).fit(*SMALL).save(tmp_path / "model.nk")
    model = nk.load(tmp_path / "model.nk")
    expected = np.where(np.rint(15 * model.predict_proba(X)[:, 0]) >= 3, "churn", "stay").tolist()
    assert model.decision_threshold_ == 0.2
    assert expected != nk.Classifier(**FIXED_VOTE).fit(*SMALL).predict(X).tolist()
    assert model.predict(X).tolist() == model.predict_table(X)["prediction"].to_list() == expected
    assert model.explain(X).unique("query", maintain_order=True)["prediction"].to_list() == expected
    assert model.score(X, y) == np.mean(y == expected)


def test_threshold_shuffled_rows_and_renamed_labels_give_the_same_value():
    (X, y), order = SMALL, np.random.default_rng(0).permutation(500)
    first = nk.Classifier(decision_threshold="balanced_accuracy").fit(X, y)
    second = nk.Classifier(decision_threshold="balanced_accuracy").fit(X[order], y[order] == "churn")
    assert first.decision_threshold_ == pytest.approx(second.decision_threshold_)


def test_pos_label_majority_class_takes_the_threshold():
    model = nk.Classifier(decision_threshold=0.99, pos_label="stay", **FIXED_VOTE).fit(*SMALL)
    assert np.array_equal(model.predict(SMALL[0]) == "stay", model.predict_proba(SMALL[0])[:, 1] >= 0.99)


@pytest.mark.parametrize("value", [0, 1, 1.5, True, "recall", "recall:90", "f1:0.5", "auc", [0.5], np.nan])
def test_threshold_invalid_value_raises(value):
    with pytest.raises(InputError, match="`decision_threshold` must be"):
        nk.Classifier(decision_threshold=value).fit(*SMALL)


def test_pos_label_unknown_raises():
    with pytest.raises(InputError, match="pos_label is 'left', but the classes are"):
        nk.Classifier(pos_label="left").fit(*SMALL)


def test_threshold_third_class_raises_and_keeps_the_model():
    model = nk.Classifier(decision_threshold=0.2, **FIXED_VOTE).fit(*SMALL)
    with pytest.raises(InputError, match="needs exactly two classes"):
        model.add(SMALL[0][:1], ["paused"])
    assert model.classes_.tolist() == ["churn", "stay"]


@pytest.mark.parametrize("criterion", ["f1", "balanced_accuracy", "precision:1", "recall:1"])
@pytest.mark.parametrize("settings", [{}, {"n_neighbors": 1, "metric": "euclidean", "weights": "uniform"}])
def test_threshold_separable_classes_predicts_all_rows(criterion, settings):
    X, y = np.r_[0:30, 100:110][:, None] * 1.5, [0] * 30 + [1] * 10
    assert nk.Classifier(decision_threshold=criterion, **settings).fit(X, y).predict(X).tolist() == y
