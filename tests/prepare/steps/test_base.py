"""The contract that all steps share."""

import pandas as pd
import pytest
from polars.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import nearkin as nk
from nearkin import prepare
from nearkin.prepare.steps.registry import STEP_FACTORIES, resolve_step
from nearkin.storage.registry import construct_object, describe_object
from tests.prepare.steps.samples import MIXED_TABLE, NUMBERS

STEPS = [
    prepare.Scale("rank"),
    prepare.Bins(3, "depth", on="kg"),
    prepare.OneHot(),
    prepare.Terms(),
    prepare.LSA(3),
    prepare.Spectra(2),
    prepare.SAX(),
    prepare.Fourier(3),
    prepare.Wavelets(4),
    prepare.Coordinates(),
    prepare.PCA(2),
    prepare.SVD(2),
    prepare.Clean(["cm > 20"], fill=True),
    prepare.Select(2, on=["kg", "cm", "tree"]),
]


@pytest.mark.parametrize("step", STEPS, ids=repr)
def test_transform_after_load_or_refit_equals_fit_transform(step, tmp_path):
    step, y = clone(step), MIXED_TABLE["cm"]
    expected = step.fit_transform(MIXED_TABLE, y)
    assert expected.columns == list(step.get_feature_names_out())
    assert expected["id"].equals(MIXED_TABLE["id"])
    step.save(tmp_path / "step.nk")
    for fitted in (nk.load(tmp_path / "step.nk"), clone(step).fit(MIXED_TABLE, y)):
        for rows in ([0], [59], [7, 3], []):  # A single row with missing values has no dtypes.
            assert_frame_equal(fitted.transform(MIXED_TABLE[rows]), expected[rows], check_dtypes=False)
        assert fitted.transform(MIXED_TABLE[:, ::-1]).select(expected.columns).shape == expected.shape


@pytest.mark.parametrize("field", ["method", "fitted_state"])
def test_load_step_with_renamed_field_raises(field):
    saved = describe_object(prepare.Scale("rank").fit(MIXED_TABLE))
    saved.state["renamed"] = saved.state.pop(field)
    with pytest.raises(nk.InputError, match=f"missing fields .*{field}"):
        construct_object(saved)


def test_fit_that_raises_leaves_step_unfitted(tmp_path):
    step = prepare.Bins(3, "log").fit({"x": [1.5, 20, 300]})
    with pytest.raises(nk.InputError):
        step.fit({"x": [0.0, 1.5]})
    step.save(tmp_path / "step.nk")
    for unfitted in (step, nk.load(tmp_path / "step.nk")):
        assert repr(unfitted) == "Bins(count=3, method='log')" and not hasattr(unfitted, "schema_")


def test_registry_has_every_public_step():
    public_steps = {name for name in prepare.__all__ if name[0].isupper()} - {"Step"}
    assert {type(resolve_step(name)).__name__ for name in STEP_FACTORIES} == public_steps
    assert all(name.lower() in STEP_FACTORIES for name in public_steps)


def test_steps_in_grid_search_are_tuned_and_name_their_outputs():
    table = pd.DataFrame({"kg": NUMBERS[:, 0], "cm": NUMBERS[:, 1], "tree": ["oak", "elm"] * 100})
    y = table["kg"] + 5 * (table["tree"] == "oak")
    pipeline = make_pipeline(prepare.Scale(), prepare.OneHot(), Ridge(1e-9))
    search = GridSearchCV(pipeline, {"scale__method": ["rank", "minmax"]}, cv=2).fit(table, y)
    assert search.best_params_ == {"scale__method": "minmax"}
    assert list(search.best_estimator_[:-1].get_feature_names_out()) == ["kg", "cm", "tree=elm", "tree=oak"]


@pytest.mark.parametrize(
    ("run_step", "message"),
    [
        (lambda: prepare.Scale().transform(MIXED_TABLE), "not been fitted"),
        (lambda: prepare.Scale("unit").fit(MIXED_TABLE), "no method 'unit'"),
        (lambda: prepare.Scale(on="kgs").fit(MIXED_TABLE), "Did you mean 'kg'"),
        (lambda: prepare.Scale(on="tree").fit(MIXED_TABLE), "not numbers"),
        (lambda: prepare.Scale().fit(MIXED_TABLE).transform(MIXED_TABLE.drop("kg")), "lacks the column 'kg'"),
        (lambda: prepare.Terms().fit(NUMBERS), "the table has none"),
        (lambda: prepare.Bins(3, "log").fit({"x": [0.0, 1.5]}), "above 0"),
        (lambda: prepare.PCA(1.5).fit(NUMBERS), "Cannot reduce to 1.5"),
        (lambda: prepare.OneHot().fit_transform({"a": ["x", "y", "x"], "a=x": [1.5, 2, 3]}), "Rename"),
        (lambda: prepare.Select().fit(NUMBERS), "needs a target"),
        (lambda: prepare.Clean(["kg is heavy"]).fit(MIXED_TABLE), "Cannot read the rule"),
    ],
)
def test_step_with_invalid_input_raises(run_step, message):
    with pytest.raises(nk.InputError, match=message):
        run_step()
