"""scikit-learn's metadata routing, `set_output` and feature names."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import clone, config_context
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearkin as nk
from nearkin import prepare
from tests.prepare.steps.samples import MIXED_TABLE
from tests.prepare.steps.test_base import STEPS

pytestmark = pytest.mark.usefixtures("small_jobs_in_numpy")

RNG = np.random.default_rng(0)
X, WEIGHTS, GROUPS = RNG.normal(size=(90, 2)), RNG.uniform(0.1, 5, 90), np.arange(90) // 3
FRAME = pd.DataFrame(X, np.arange(90)[::-1], ["kg", "cm"])


@pytest.mark.parametrize("estimator_class", [nk.Classifier, nk.Regressor])
def test_cross_validate_with_routed_groups_and_weights_matches_direct_calls(estimator_class):
    y, estimator = (X[:, 0] + np.sin(GROUPS) > 0).astype(int), estimator_class(metric="euclidean")
    with config_context(enable_metadata_routing=True):
        routed = (
            clone(estimator)
            .set_fit_request(sample_weight=True, groups=True)
            .set_score_request(sample_weight=True)
        )
        pipeline = make_pipeline(prepare.Scale(), routed)
        metadata = {"groups": GROUPS, "sample_weight": WEIGHTS}
        result = cross_validate(pipeline, X, y, cv=GroupKFold(2), params=metadata, return_estimator=True)
    train, test = next(GroupKFold(2).split(X, y, GROUPS))
    scaled = prepare.Scale().fit(X[train]).transform(X)
    estimator.fit(scaled[train], y[train], WEIGHTS[train], GROUPS[train])
    assert result["test_score"][0] == estimator.score(scaled[test], y[test], WEIGHTS[test])
    assert result["estimator"][0][-1].model_.training_set.group_hashes is not None


@pytest.mark.parametrize("step", STEPS, ids=repr)
def test_step_with_pandas_output_keeps_index_and_values(step):
    table, y = MIXED_TABLE.to_pandas().set_axis(range(100, 160)), MIXED_TABLE["cm"]
    expected = clone(step).fit_transform(table, y)
    step = clone(clone(step).set_output(transform="pandas"))
    frame = step.fit_transform(table, y)
    assert frame.index.equals(table.index)
    assert frame.columns.tolist() == step.get_feature_names_out(table.columns).tolist() == expected.columns
    numbers = expected.select(pl.selectors.numeric())
    np.testing.assert_array_equal(frame[numbers.columns].to_numpy(float), numbers.to_numpy())


def test_step_under_global_transform_output_returns_pandas_unless_set():
    with config_context(transform_output="pandas"):
        assert isinstance(prepare.Scale().fit(FRAME).transform(FRAME), pd.DataFrame)
        assert isinstance(prepare.Scale().set_output(transform="default").fit_transform(FRAME), pl.DataFrame)
    with pytest.raises(nk.InputError, match="no transform output 'numpy'"):
        prepare.Scale().set_output(transform="numpy")


@pytest.mark.parametrize(
    ("output_format", "frame_class"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame)]
)
def test_column_transformer_with_set_output_names_all_columns(output_format, frame_class):
    transformer = make_column_transformer(
        (prepare.Scale(), ["kg"]), (nk.Imputer(), ["cm"]), (prepare.PCA(1), ["kg", "cm"])
    )
    frame = transformer.set_output(transform=output_format).fit_transform(FRAME)
    assert isinstance(frame, frame_class) and frame.shape == (90, 3)
    assert list(frame.columns) == transformer.get_feature_names_out().tolist()


def test_feature_names_of_step_after_array_output_are_those_of_the_input():
    pipeline = make_pipeline(StandardScaler(), prepare.Scale()).fit(FRAME)
    assert pipeline.get_feature_names_out().tolist() == ["kg", "cm"]
    with pytest.raises(nk.InputError, match="input_features must name the fitted columns"):
        prepare.Scale().fit(X).get_feature_names_out(["kg"])
