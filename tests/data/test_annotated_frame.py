"""Notations belong to the frame that `read` returned, and affect no other."""

import pickle
from datetime import date

import numpy as np
import polars as pl
import pytest

import nearkin as nk
from nearkin.columns import Schema, Target

CSV = "day;kg;y\n25/03/2024;1.200,5;1,5\n01/02/2024;2,5;2,5\n02/02/2024;3;4\n"


@pytest.fixture
def frame(tmp_path):
    (tmp_path / "train.csv").write_text(CSV)
    return nk.read(tmp_path / "train.csv")


@pytest.mark.parametrize(
    "derive",
    [
        lambda frame: frame.drop("y"),
        lambda frame: frame.select("kg", "day"),
        lambda frame: frame.select(pl.exclude("y")).head(2),
        lambda frame: frame.filter(pl.col("kg") < 100).sort("kg"),
        lambda frame: frame[1:],
        lambda frame: frame[[2, 0], ["day", "kg"]],
        lambda frame: frame.sample(2, seed=0).with_columns(extra=pl.col("kg") * 2),
        lambda frame: pickle.loads(pickle.dumps(frame)),
    ],
)
def test_read_derived_frame_keeps_notations(frame, derive):
    schema = Schema.infer(derive(frame))
    assert schema["day"].parse_values(["03/04/2024"]).to_list() == [date(2024, 4, 3)]
    assert schema["kg"].encode_cells(["1.234"]).tolist() == [1234]


def test_read_selected_series_keeps_notation(frame):
    assert Target.infer(frame["y"], "regression").encode_values(["1.234"]).tolist() == [1234]


def test_read_result_is_interchangeable_with_plain_frame(frame):
    plain = pl.DataFrame(frame.to_dict())
    assert isinstance(frame, pl.DataFrame) and frame.equals(plain) and repr(frame) == repr(plain)


def test_predict_raw_text_after_fit_on_read_frame_uses_file_notation(frame):
    model = nk.Regressor(n_neighbors=1, metric="euclidean", weights="uniform").fit(
        frame.drop("y"), frame["y"]
    )
    assert model.predict({"day": ["01/02/2024"], "kg": ["1.200"]}).tolist() == [1.5]


def test_infer_frame_without_notations_rejects_ambiguous_dates(frame):
    schema = Schema.infer(pl.DataFrame(frame.to_dict(as_series=False)))
    with pytest.raises(nk.InputError, match="ambiguous"):
        schema["day"].parse_values(["03/04/2024"])


@pytest.fixture
def frame_with_marker(tmp_path):
    (tmp_path / "other.csv").write_text("temperature,n\n-40,1\n-30,2\n-10,3\n5,4\n")
    return nk.read(tmp_path / "other.csv", missing=["-30"])


def test_read_missing_option_does_not_affect_another_frame(frame_with_marker):
    assert frame_with_marker["temperature"].to_list() == [-40, None, -10, 5]
    unrelated = pl.DataFrame({"temperature": [-40, -30, -10, 5]})
    model = nk.Regressor(n_neighbors=1).fit(unrelated, [1.0, 2.0, 3.0, 4.0])
    assert model.schema_["temperature"].missing_count == 0
    np.testing.assert_array_equal(model.schema_.encode_matrix(unrelated), unrelated)


def test_read_missing_option_applies_to_queries_of_its_own_fit(frame_with_marker):
    assert np.isnan(Schema.infer(frame_with_marker)["temperature"].encode_cells([-30])).all()


def test_read_missing_option_does_not_apply_to_recomputed_column(frame_with_marker):
    shifted = frame_with_marker.with_columns(pl.col("temperature") - 20)
    assert Schema.infer(shifted)["temperature"].encode_cells([-30]).tolist() == [-30]
