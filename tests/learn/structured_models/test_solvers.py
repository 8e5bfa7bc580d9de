"""The linear solvers, against scikit-learn."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from nearkin.learn.structured_models import coordinate_descent, ridge


def make_problem(row_count, feature_count):
    rng = np.random.default_rng(0)
    X = (
        rng.normal(1, 1, (row_count, feature_count)) * (rng.random((row_count, feature_count)) < 0.4)
    ).astype("f")
    y = X[:, :3] @ rng.normal(size=(3, 2)) + rng.normal(size=(row_count, 2))
    return X, y, rng.uniform(0.5, 2, row_count)


@pytest.mark.parametrize(
    ("feature_count", "convert"),
    [(8, np.array), (70, np.array), (70, sparse.csr_array), (8, sparse.csr_array)],
)
def test_ridge_held_out_scores_equal_refits_without_each_group(feature_count, convert, monkeypatch):
    monkeypatch.setattr(ridge, "RELATIVE_PENALTIES", np.array([0.3]))
    X, y, weights = make_problem(30, feature_count)
    groups = np.random.default_rng(1).integers(20, size=30)
    variances = np.cov(X.T, aweights=weights, ddof=0).diagonal()
    reference = Ridge(0.3 * variances.sum())
    fit = ridge.fit_ridge_by_groups(convert(X), y, weights, groups)
    np.testing.assert_allclose(
        X @ fit.coefficients + fit.intercept, reference.fit(X, y, weights).predict(X), atol=1e-3
    )
    for group in np.unique(groups):
        mask = groups == group
        expected = reference.fit(X[~mask], y[~mask], weights[~mask]).predict(X[mask])
        np.testing.assert_allclose(fit.held_out_scores[mask], expected, atol=1e-3)


def test_ridge_constant_features_predict_the_mean():
    y = np.arange(6.0)[:, None]
    fit = ridge.fit_ridge_by_groups(np.ones((6, 3), "f"), y, np.ones(6), np.arange(6))
    assert not fit.coefficients.any()
    np.testing.assert_allclose(fit.held_out_scores, (y.sum() - y) / 5)


@pytest.mark.parametrize("is_hinge", [False, True])
def test_coordinate_descent_converges_to_the_reference_with_and_without_a_fold(is_hinge, monkeypatch):
    monkeypatch.setattr(coordinate_descent, "MAX_PENALTY_STEPS", 0)
    monkeypatch.setattr(coordinate_descent, "TOLERANCE", 1e-12)
    X, y, weights = make_problem(200, 20)
    y, folds = np.sign(y) if is_hinge else y, np.arange(200) % 3
    fit = coordinate_descent.fit_by_coordinate_descent(sparse.csr_array(X), y, weights, folds, is_hinge, 2)
    unit = (X**2).sum(axis=1).mean()
    design = np.c_[X, np.full(200, np.sqrt(coordinate_descent.BIAS_SQUARED_NORM * unit))]
    penalty = coordinate_descent.INITIAL_PENALTY * unit

    def predict_reference(mask):
        if not is_hinge:
            return (
                Ridge(penalty, fit_intercept=False).fit(design[mask], y[mask], weights[mask]).predict(design)
            )
        svm = LinearSVC(C=0.5 / penalty, fit_intercept=False, dual=False, tol=1e-9)
        return np.column_stack(
            [svm.fit(design[mask], signs[mask], weights[mask]).decision_function(design) for signs in y.T]
        )

    np.testing.assert_allclose(X @ fit.coefficients + fit.intercept, predict_reference(folds >= 0), atol=1e-3)
    np.testing.assert_allclose(
        fit.held_out_scores[folds == 1], predict_reference(folds != 1)[folds == 1], atol=1e-3
    )
