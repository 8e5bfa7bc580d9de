"""Small files with a second ordinary interpretation are kept as they are, or get a question."""

import numpy as np
import polars as pl
import pytest

import nearkin as nk


def test_read_few_dates_with_possible_leading_year_asks_for_the_order(write_file):
    path = write_file("order_date,v\n24-01-15,1\n24-02-20,2\n23-12-31,3\n")
    with pytest.raises(nk.InputError, match="year-first"):
        nk.read(path)
    assert nk.read(path, columns={"order_date": "year-first"})["order_date"].dt.year().to_list() == [
        2024,
        2024,
        2023,
    ]


@pytest.mark.parametrize(
    ("first_row", "row_count"), [("Al,s,m", 13), ("Al,M,g", 13), ("units,s,m", 12), (",s,m", 12)]
)
def test_read_single_letters_are_units_only_without_a_name(write_file, first_row, row_count):
    rows = "".join(f"person {letter},{90 + row},{70 + row}\n" for row, letter in enumerate("abcdefghijkl"))
    assert nk.read(write_file(f"name,chest,waist\n{first_row}\n{rows}")).height == row_count


def test_predict_duration_that_was_read_as_time_of_day_raises(write_file):
    seconds = np.arange(600, 5000, 37)
    cells = [
        f"{s // 3600}:{s // 60 % 60:02}:{s % 60:02}" if s >= 3600 else f"{s // 60}:{s % 60:02}"
        for s in seconds
    ]
    model = nk.Regressor().fit(pl.DataFrame({"result": cells}), seconds)
    path = write_file("result,v\n15:30,1\n20:00,2\n")
    with pytest.raises(nk.InputError, match="like=model"):
        model.predict(nk.read(path))
    np.testing.assert_allclose(model.predict(nk.read(path, like=model)), [930, 1200], atol=30)
