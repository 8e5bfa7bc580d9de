"""Multilabel and multi-output targets."""

import shlex

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from sklearn.datasets import make_multilabel_classification
from sklearn.metrics import hamming_loss
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

import nearkin as nk
from nearkin.cli import run_command

pytestmark = pytest.mark.usefixtures("small_jobs_in_numpy")

RNG = np.random.default_rng(0)
X, QUERIES = RNG.normal(size=(120, 3)), RNG.normal(size=(40, 3))
INDICATORS = (X + RNG.normal(size=X.shape) > 0).astype(int)
OUTPUTS = np.c_[INDICATORS[:, 0], INDICATORS.sum(axis=1) * 10, np.full(120, 7)]
TEXTBOOK = {"metric": "euclidean", "weights": "uniform"}


@pytest.mark.parametrize("y", [INDICATORS, INDICATORS > 0, OUTPUTS, OUTPUTS.astype(str), OUTPUTS.tolist()])
def test_predict_several_outputs_matches_scikit_learn(y):
    model = nk.Classifier(5, metric="euclidean", weights="distance").fit(X, y)
    reference = KNeighborsClassifier(5, weights="distance").fit(X, y)
    np.testing.assert_array_equal(model.predict(QUERIES), reference.predict(QUERIES))
    for output, probabilities in enumerate(reference.predict_proba(QUERIES)):
        assert model.predict_proba(QUERIES)[output] == pytest.approx(probabilities)
        assert model.classes_[output].tolist() == reference.classes_[output].tolist()


@pytest.mark.parametrize("options", [{"n_neighbors": 4}, {"radius": 1.25, "outlier_label": -1}])
def test_predict_several_outputs_with_tied_votes_matches_separate_models(options):
    rows = (2 * X).round() / 2
    model = nk.Classifier(**options, **TEXTBOOK).fit(rows, OUTPUTS)
    for output, y in enumerate(OUTPUTS.T):
        expected = nk.Classifier(**options, **TEXTBOOK).fit(rows, y).predict(2 * QUERIES)
        assert model.predict(2 * QUERIES)[:, output].tolist() == expected.tolist()


def test_fit_on_sparse_targets_matches_dense():
    y = sparse.csr_matrix(INDICATORS)
    dense_model, model = (nk.Classifier(3, **TEXTBOOK).fit(X, labels) for labels in (INDICATORS, y))
    np.testing.assert_array_equal(model.predict(QUERIES).toarray(), dense_model.predict(QUERIES))
    assert model.score(X, y) == (dense_model.predict(X) == INDICATORS).all(axis=1).mean()
    expected = nk.Regressor(3, **TEXTBOOK).fit(X, INDICATORS).predict(QUERIES)
    np.testing.assert_array_equal(nk.Regressor(3, **TEXTBOOK).fit(X, y).predict(QUERIES), expected)


def test_default_classifier_on_multilabel_target_beats_scikit_learn():
    rows, y = make_multilabel_classification(600, random_state=0)
    model, reference = (
        nk.Classifier().fit(rows[:400], y[:400]),
        KNeighborsClassifier().fit(rows[:400], y[:400]),
    )
    assert hamming_loss(y[400:], model.predict(rows[400:])) < hamming_loss(
        y[400:], reference.predict(rows[400:])
    )
    probabilities = np.array(model.predict_proba(rows[400:]))
    assert probabilities.min() >= 0 and probabilities.sum(axis=2) == pytest.approx(1)


def test_cross_val_predict_on_multilabel_target_gives_probabilities():
    outputs = cross_val_predict(nk.Classifier(3, **TEXTBOOK), X, INDICATORS, cv=2, method="predict_proba")
    assert [output.shape for output in outputs] == [(120, 2)] * 3


def test_add_to_several_outputs_matches_fit_and_rejects_new_label():
    model = nk.Classifier(3, **TEXTBOOK).fit(X[:60], OUTPUTS[:60]).add(X[60:], OUTPUTS[60:])
    with pytest.raises(nk.InputError, match="label in 'y2' other than '7'"):
        model.add(X[:1], [[0, 0, 8]])
    expected = nk.Classifier(3, **TEXTBOOK).fit(X, OUTPUTS).predict(QUERIES)
    np.testing.assert_array_equal(model.predict(QUERIES), expected)


def test_fit_on_several_continuous_columns_raises():
    with pytest.raises(nk.InputError, match="column 'a' of `y` is continuous"):
        nk.Classifier().fit(X, pl.DataFrame(X, ["a", "b", "c"]))


def test_options_for_one_output_with_several_raise():
    with pytest.raises(nk.InputError, match="class_weight='balanced' needs one column of classes"):
        nk.Classifier(class_weight="balanced").fit(X, INDICATORS)
    with pytest.raises(nk.InputError, match=r"coverage=0\.9 needs one column of classes"):
        nk.Classifier(3, **TEXTBOOK).fit(X, INDICATORS).predict_set(QUERIES)
    with pytest.raises(nk.InputError, match="`evaluate` needs one column of classes"):
        nk.evaluate(np.c_[X, INDICATORS], ["x3", "x4"], task="classification")


def test_commands_with_several_class_targets_match_estimator(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pl.DataFrame(X, ["a", "b", "c"])
    y = pl.DataFrame(
        {"size": np.array(["S", "M", "L"])[np.digitize(X[:, 0], [-0.5, 0.5])], "new": INDICATORS[:, 1]}
    )
    table.hstack(y).write_csv("train.csv")
    table.write_csv("new.csv")
    run_command(shlex.split("fit train.csv -t size -t new --task classification -o model.nk"))
    run_command(shlex.split("predict model.nk new.csv -o predictions.csv"))
    run_command(shlex.split("predict model.nk new.csv --explain -o explanation.csv"))
    model, predictions = nk.load("model.nk"), pl.read_csv("predictions.csv")
    assert model.predict(table).tolist() == [
        list(row) for row in predictions["prediction_size", "prediction_new"].rows()
    ]
    assert (predictions["prediction_size"] == y["size"]).mean() > 0.95
    assert model.score(table, y["new", "size"]) == model.score(table, y) > 0.6
    explanation = model.explain(table[:1], top=None)
    assert (explanation["weight"] * explanation["value_new"]).sum() == pytest.approx(
        predictions["p_new_1"][0]
    )
    assert repr(explanation) and repr(model.predict_contributions(table[:1]))
