"""The additive model with some columns marginalized."""

import numpy as np

from nearkin.learn.base_model.additive import AdditiveModel
from nearkin.learn.base_model.effects import ColumnEffect
from nearkin.learn.base_model.link import Link
from nearkin.learn.base_model.marginal import FoldCoefficients, fit_marginal_models


def test_marginalize_columns_recovers_effect_from_categories_without_terms():
    """The district determines the latitude, but has no effect, and only two of its categories have a term."""
    districts = np.arange(600) % 12
    latitudes = np.random.default_rng(0).uniform(-1, 1, 12)[districts]
    numbers, row_folds = np.c_[latitudes, districts].astype(np.float32), np.arange(600) % 5
    effects = (
        ColumnEffect(0, np.float32([-1, 1]), None, np.array([[-10.0], [10], [0]])),
        ColumnEffect(1, None, np.array([0, 1, *[2] * 11]), np.zeros((3, 1))),
    )
    model = AdditiveModel(Link("identity", np.zeros(1)), np.zeros(1), effects, np.array([[-20], [20]]))
    held_out = FoldCoefficients.from_models(row_folds, {4: model})
    marginal, fold_marginals = fit_marginal_models(model, numbers, row_folds, held_out)
    queries = np.c_[np.full(600, np.nan), districts].astype(np.float32)
    for fitted in (marginal, fold_marginals[4]):
        masked_model = fitted.build_model(fitted.marginalize_columns(np.array([True, False])))
        # With 40 rows each, the first penalty shrinks a category by a third, and the refined one by 6%.
        np.testing.assert_allclose(masked_model.compute_scores(queries)[:, 0], 10 * latitudes, atol=0.7)
