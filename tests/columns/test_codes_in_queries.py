"""A short file of queries may show only those categories that look like a number with a unit."""

import numpy as np
import polars as pl
import pytest

import nearkin as nk


def fit_on_styles(styles):
    codes = np.arange(90) % 3
    return nk.Regressor().fit({"style": np.array(styles)[codes], "x": np.arange(90.0) % 7}, 10.0 * codes)


def test_read_with_capitalized_word_after_digits_keeps_the_category(tmp_path):
    (tmp_path / "new.csv").write_text("style,x\n1Story,1\n2Story,2\n")
    queries = nk.read(tmp_path / "new.csv")
    assert queries["style"].to_list() == ["1Story", "2Story"]
    assert fit_on_styles(["1Story", "2Story", "SFoyer"]).predict(queries) == pytest.approx([0, 10], abs=0.5)


def test_read_with_capitalized_unit_after_many_numbers_parses_them(tmp_path):
    pl.DataFrame({"speed": [f"{10 * step}Mbps" for step in range(20)], "x": 1}).write_csv(
        tmp_path / "new.csv"
    )
    assert nk.read(tmp_path / "new.csv")["speed"].to_list() == list(range(0, 200, 10))


def test_predict_with_categories_read_as_a_unit_names_the_remedy(tmp_path):
    (tmp_path / "new.csv").write_text("style,x\n1 room,1\n2 rooms,2\n")
    model = fit_on_styles(["1 room", "2 rooms", "studio"])
    with pytest.raises(nk.InputError, match="like=model"):
        model.predict(nk.read(tmp_path / "new.csv"))
    assert model.predict(nk.read(tmp_path / "new.csv", like=model)) == pytest.approx([0, 10], abs=0.5)
