"""Ridge regression with learned penalties."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from nearkin.learn.base_model.ridge import apply_sigmoid, fit_ridge


def test_fit_ridge_logistic_matches_sklearn_optimum():
    X = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
    design, groups = np.column_stack([np.ones(200, np.float32), X]), np.zeros(3, int)
    for noise, tolerance in ((1, 0.02), (0, 0.5)):  # Without noise the classes are separable.
        y = X[:, 0] + np.random.default_rng(1).normal(0, noise, 200) > 0
        ridge = fit_ridge(design, y[:, None] * 1.0, np.ones(200), groups, groups[:1], is_logistic=True)
        reference = LogisticRegression(alpha=1 / ridge.group_variances[0]).fit(X, y)
        assert ridge.coefficients[1, 0] == pytest.approx(reference.coef_[0, 0], rel=tolerance)


def test_fit_ridge_reused_gram_matrix_gives_nearly_the_same_probabilities(monkeypatch):
    rng, groups = np.random.default_rng(0), np.zeros(8, np.int64)
    design = np.column_stack([np.ones(3000), rng.normal(size=(3000, 8))]).astype(np.float32)
    y = (design @ rng.normal(size=9) + rng.logistic(size=3000) > 2)[:, None] * 1.0

    def predict_probabilities():
        ridge = fit_ridge(design, y, np.ones(3000), groups, groups[:1], is_logistic=True)
        return apply_sigmoid(
            design @ np.hstack([ridge.coefficients, ridge.refit_without_rows(np.arange(600))])
        )

    expected = predict_probabilities()
    monkeypatch.setattr("nearkin.learn.base_model.ridge.LARGE_DESIGN_CELLS", 0)
    np.testing.assert_allclose(predict_probabilities(), expected, atol=0.01)
