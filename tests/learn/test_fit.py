"""The fit plan, and the independence of a fit from names and labels."""

from dataclasses import asdict, replace

import numpy as np
import pytest

import nearkin as nk
from nearkin.learn.fit import refit_model
from nearkin.learn.plan import FitPlan
from nearkin.learn.predict import predict_rows


def test_settings_after_fit_and_load_show_plan(houses, tmp_path):
    nk.Regressor().fit(*houses(100)).save(tmp_path / "model.nk")
    assert nk.load(tmp_path / "model.nk").settings_["plan"] == asdict(FitPlan.from_size(100, 4))
    assert nk.Regressor(1, metric="euclidean").fit(*houses(100)).settings_["plan"] is None


def test_refit_with_default_plan_reproduces_model(houses):
    model, (queries, _) = nk.Regressor().fit(*houses(200)).model_, houses(20, 1)
    actual, expected = (predict_rows(each, queries).estimates for each in (refit_model(model), model))
    np.testing.assert_array_equal(actual, expected)


def test_refit_with_given_plan_follows_it(houses):
    model = nk.Regressor().fit(*houses(200)).model_
    refitted = refit_model(model, replace(model.plan, minkowski_p=2, max_neighbors=7))
    assert (model.encoder.metric.p, refitted.encoder.metric.p, refitted.voting_rule.k) == (1, 2, 7)


@pytest.mark.parametrize(
    ("row_count", "feature_count", "expected"), [(100_000, 100, 1), (100_001, 5, 2), (50, 101, 2)]
)
def test_plan_for_large_or_wide_table_selects_euclidean(row_count, feature_count, expected):
    assert FitPlan.from_size(row_count, feature_count).minkowski_p == expected


@pytest.mark.parametrize("has_groups", [False, True])
def test_fit_after_renaming_labels_and_groups_predicts_identically(has_groups):
    rng = np.random.default_rng(0)
    X, codes, groups = (
        rng.integers(4, size=(240, 3)) / 2,
        rng.integers(3, size=240),
        rng.integers(40, size=240),
    )
    labels = np.array(["z", "b", "k"])
    expected = nk.Classifier().fit(X, codes, groups=groups if has_groups else None)
    actual = nk.Classifier().fit(
        X, labels[codes], groups=[f"g{99 - g}" for g in groups] if has_groups else None
    )
    assert actual.predict_proba(X)[:, [2, 0, 1]] == pytest.approx(expected.predict_proba(X), abs=1e-4)
    assert (actual.predict(X) == labels[expected.predict(X)]).all()


def test_tied_vote_under_auto_metric_ignores_label_spelling():
    winners = [
        labels.index(nk.Classifier().fit([[-1.5], [1.5]], labels).predict([[0]])[0])
        for labels in (["a", "z"], ["z", "a"])
    ]
    assert winners[0] == winners[1]
