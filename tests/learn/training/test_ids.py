from datetime import date
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pytest

from nearkin.errors import InputError
from nearkin.learn.training.ids import concatenate_ids, mark_removed_rows, mark_replaced_rows

LARGE_ID = 2**53 + 1  # No float64 equals it.


@pytest.mark.parametrize(
    "ids",
    [17, 17.0, "17", [17, 17], {17}, range(17, 18), np.int8(17), np.array([17]), pd.Series([17.0]), (17,)],
)
@pytest.mark.parametrize("dtype", [pl.Int64, pl.UInt8, pl.Float64, pl.String, pl.Categorical])
def test_mark_removed_rows_any_dtype_and_container_marks_every_row_of_the_id(ids, dtype):
    stored = pl.Series("id", ["7", "17", None, "17"]).cast(dtype)
    assert mark_removed_rows(stored, ids).tolist() == [False, True, False, True]


@pytest.mark.parametrize(
    ("stored", "ids"),
    [
        ([LARGE_ID - 1, LARGE_ID], [str(LARGE_ID)]),
        (["7", "007"], ["007"]),
        (["007", "7"], [7]),
        (["ab", "AB"], "AB"),
        (["C-1 ", " C-2 "], "C-2"),
        ([date(2024, 1, 1), date(2024, 1, 2)], "2024-01-02"),
        ([str(UUID(int=1)), str(UUID(int=2))], UUID(int=2)),
    ],
)
def test_mark_removed_rows_similar_ids_marks_only_the_equal_one(stored, ids):
    assert mark_removed_rows(pl.Series("id", stored), ids).tolist() == [False, True]


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([7, 8, 9], "ids '8' and '9'"),
        (["007"], "id '007', so no row was removed. Did you mean the id '7'"),
        ([7.5], "id '7.5'"),
        ([7, None], "1 missing value"),
        (np.array([True, False]), "not a mask"),
    ],
)
def test_mark_removed_rows_invalid_ids_raises(ids, message):
    with pytest.raises(InputError, match=message):
        mark_removed_rows(pl.Series("id", [7, 1]), ids)


@pytest.mark.parametrize(
    ("stored", "new", "replace", "message"),
    [
        ([1, 2], ["2", "3"], False, "already has the id '2'"),
        ([1, 2], [3, 3], True, "repeat the id '3'"),
        ([1, 2], [3, None], True, "missing in 1"),
        ([1, 2], None, True, "column is absent"),
        (["001", "002"], [2], True, "id '2', equal to the stored id '002' except for leading zeros"),
        ([1, 2], ["002"], False, "id '002', equal to the stored id '2' except for leading zeros"),
        (["001", "002"], ["2", "3"], True, "id '2', equal to the stored id '002'"),
        (["01", "000"], ["0.0"], True, "id '0.0', equal to the stored id '000'"),
        ([1, 20], ["20.00"], True, "id '20.00', equal to the stored id '20'"),
        (["1.0", "2.0"], [2], True, "id '2', equal to the stored id '2.0'"),
        (["C-1", "C-2"], ["C-2 "], False, "already has the id 'C-2'"),
        (["C-1 ", "C-2 "], ["C-2"], False, "already has the id 'C-2'"),
        (["123456789012"], ["1.23457E+11"], True, "in scientific notation"),
        ([10**17 + 1], [1e17], True, "in scientific notation"),
    ],
)
def test_mark_replaced_rows_conflicting_ids_raises(stored, new, replace, message):
    with pytest.raises(InputError, match=message):
        mark_replaced_rows(pl.Series(stored), new and pl.Series(new), replace)


@pytest.mark.parametrize(
    ("stored", "new", "expected"),
    [
        (["01", "02"], ["10", "20", "2.5"], [False, False]),
        (["01", "02"], ["1", "01"], [True, False]),
        (["1", "01", "02"], ["2"], [False, False, False]),
        (["1E+11"], ["2E+11"], [False]),
    ],
)
def test_mark_replaced_rows_spellings_are_distinct_ids_accepts_them(stored, new, expected):
    assert mark_replaced_rows(pl.Series(stored), pl.Series(new), True).tolist() == expected


def test_mark_replaced_rows_stored_ids_repeat_accepts_repeated_new_ids():
    assert mark_replaced_rows(pl.Series([1, 1, 2]), pl.Series([1, 1, 1]), True).tolist() == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([1], ["2", None], [1, 2, None]),
        ([1], ["002"], ["1", "002"]),
        ([LARGE_ID], [2.0], [LARGE_ID, 2]),
        ([1.0], [LARGE_ID], ["1", str(LARGE_ID)]),
        (["a"], [2.0], ["a", "2"]),
        ([], ["a"], ["a"]),
    ],
)
def test_concatenate_ids_other_dtype_loses_nothing(first, second, expected):
    assert concatenate_ids(pl.Series("id", first), pl.Series(second)).to_list() == expected
