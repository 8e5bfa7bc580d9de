"""Rows and targets as they are typed at a prompt."""

import numpy as np
import pytest

import nearkin as nk

pytestmark = pytest.mark.usefixtures("small_jobs_in_numpy")


def test_predict_with_a_pandas_row_equals_a_frame_of_that_row(houses):
    table, prices = houses(80)
    frame = table.to_pandas().rename(index="lot {}".format)
    model = nk.Regressor(3, metric="gower").fit(frame, prices)
    for row in (0, int(np.flatnonzero(frame["age"].isna())[0])):
        assert model.predict_table(frame.iloc[row]).equals(model.predict_table(frame.iloc[[row]]))


def test_fit_with_a_column_name_as_y_asks_for_the_column(houses):
    with pytest.raises(nk.InputError, match=r"Pass the column itself: table\['town'\]"):
        nk.Classifier().fit(houses(20)[0], "town")


@pytest.mark.parametrize("shape", [(30, 4), (30, 50)])
def test_evaluate_with_labels_as_target_does_not_take_them_for_column_indices(shape):
    with pytest.raises(nk.InputError, match="has a value for each of the 30 rows"):
        nk.evaluate(np.random.default_rng(0).normal(size=shape), np.arange(30) % 2)
