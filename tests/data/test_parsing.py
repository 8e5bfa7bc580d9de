"""Type detection and parsing of text cells."""

from datetime import date, datetime, time, timedelta

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearkin import InputError
from nearkin.data.parsing.cells import parse_cells
from nearkin.data.parsing.notation import Notation


def parse_to_list(cells, name="a", **notation):
    return (
        parse_cells(pl.Series(name, cells, dtype=pl.String), Notation(**notation))
        .require_unambiguous_dates(name)
        .values.to_list()
    )


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["125K", "100K", "70k", "1.1M", "900"], [125_000, 100_000, 70_000, 1_100_000, 900]),
        (["19,000", "250", "1,200,000"], [19_000, 250, 1_200_000]),
        (["$1,200.50", "$3", "-$4", "($5.25)", "$ -"], [1200.5, 3, -4, -5.25, None]),
        (["1.200,50 €", "3 €", "4,25-"], [1200.5, 3, -4.25]),
        (["12%", "0.5 %", "0"], [0.12, 0.005, 0]),
        (["1 200,5", "1\u00a0000", "2\u202f000"], [1200.5, 1000, 2000]),
        (["1'200.5", "12"], [1200.5, 12]),
        (["1,20,000", "5"], [120_000, 5]),
        (["2,5", "1,234"], [2.5, 1.234]),
        (["1.234", "1.234.567"], [1234, 1_234_567]),
        (["1e3", "-2.5E-1", "+4", ".5", "5.", "−3"], [1000, -0.25, 4, 0.5, 5, -3]),
        (["1,5E+03", "2,5"], [1500, 2.5]),
        (["70 kg", "80.5 kg", "90"], [70, 80.5, 90]),
        (["1,5", "2,25", "3.5"], [1.5, 2.25, 3.5]),
        (["1 year", "2 years"], [1, 2]),
        ([" 1", "2 ", "NA", "?", "", None, "n/a", "-", "None", "#DIV/0!", "nan"], [1, 2] + [None] * 9),
        (["TRUE", "false", "NA"], [True, False, None]),
    ],
)
def test_parse_cells_formatted_numbers_and_booleans_give_values(cells, expected):
    assert parse_to_list(cells) == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["01234", "1234"],
        ["NA", "FR"],
        ["NA", "EMEA", "APAC"],
        ["None", "Mild"],
        ["None", "None"],
        ["-", "+"],
        ["9007199254740993", "12"],
        ["123456789012345678901234", "12"],
        ["1st", "2nd", "3rd"],
        ["4WD", "2WD"] * 4,
        ["12A", "12B", "7C"],
        ["1A", "2A", "3A", "1B"],
        ["+447700900123", "+447700900456"],
        ["25M", "31F", "40F"],
        ["0", "1", "2", "3+"] * 3,
        ["1-5", "6-10", "10-14"],
        ["1.2.10", "1.3.0", "2.0.1"],
        ["10.0.0.1", "192.168.100.200"],
        ["555-1234", "555-9876"],
        ["1,2", "3,4,5", "6,7,8,9"],
        ["A1", "B2", "C3"],
        ["may", "jun", "jul"],
    ],
)
def test_parse_cells_number_like_labels_stay_text(cells):
    assert parse_to_list(cells) == cells


def test_parse_cells_na_among_words_is_missing():
    assert parse_to_list(["male", "NA", "?", "female"]) == ["male", None, None, "female"]
    assert parse_to_list(["YES", "NA", "NO"]) == ["YES", None, "NO"]


def test_parse_cells_long_column_cleans_last_cell():
    assert parse_to_list(["oak"] * 100_000 + ["elm\t"])[-1] == "elm"
    assert parse_to_list(["oak"] * 100_000 + ["?"])[-1] is None


def test_parse_cells_column_name_resolves_padding_and_compact_dates():
    assert parse_to_list(["01", "12"], name="month") == [1, 12]
    assert parse_to_list(["20240304", "20231225"], name="order_date") == [
        date(2024, 3, 4),
        date(2023, 12, 25),
    ]
    assert parse_to_list(["20240304", "20231225"], name="population") == [20240304, 20231225]


@pytest.mark.parametrize("numbers", [range(100), [1, 2, 3, 4, 5] * 20])
def test_parse_cells_few_invalid_cells_keep_column_numeric(numbers):
    parsed = parse_cells(pl.Series([*map(str, numbers), "error", "error", "1O"]), Notation())
    assert parsed.values.to_list() == [*numbers, None, None, None]
    assert parsed.invalid_rows.tolist() == [100, 101, 102]


def test_parse_cells_other_unit_is_missing():
    assert parse_to_list(["5 kg", "6 kg", "7 kg", "8 lb"]) == [5, 6, 7, None]


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-03-25", "2024/3/25", "2024.03.25", "25/03/2024", "3/25/2024", "25.03.2024", "25-03-24"),
        *("25 Mar 2024", "25-MAR-24", "March 25, 2024", "Mar. 25th 2024", "Monday, March 25, 2024"),
        "25MAR2024",
    ],
)
def test_parse_cells_date_spellings_give_same_date(cell):
    assert parse_to_list([cell, "NA"]) == [date(2024, 3, 25), None]


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-03-25 14:05:00", "2024-03-25T14:05:00.000Z", "2024-03-25T16:05:00+02:00", "2024-03-25 14:05"),
        *("3/25/2024 2:05 PM", "25.03.2024, 14:05:00", "Mon, 25 Mar 2024 14:05:00 GMT"),
        *("Mon Mar 25 14:05:00 2024", "Mon Mar 25 07:05:00 PDT 2024", "2024-03-25 16:05 CEST"),
    ],
)
def test_parse_cells_timestamp_spellings_give_same_utc_time(cell):
    assert parse_to_list([cell]) == [datetime(2024, 3, 25, 14, 5)]


def test_parse_cells_months_times_and_durations_give_temporal_values():
    assert (
        parse_to_list(["2024-03", "2023-12"])
        == parse_to_list(["Mar 2024", "Dec 2023"])
        == [date(2024, 3, 1), date(2023, 12, 1)]
    )
    assert parse_to_list(["9:30", "12:15 am", "1:00:30 PM"]) == [time(9, 30), time(0, 15), time(13, 0, 30)]
    assert parse_to_list(["9 AM", "1pm"]) == [time(9), time(13)]
    assert parse_to_list(["30:00:00", "0:01:30"]) == [timedelta(hours=30), timedelta(seconds=90)]


def test_parse_cells_ambiguous_date_order_raises():
    with pytest.raises(InputError, match=r"ambiguous: '03/04/2024'.*--dayfirst or --monthfirst"):
        parse_to_list(["03/04/2024", "05/06/2024"])
    assert parse_to_list(["03/04/2024"], dayfirst=False) == [date(2024, 3, 4)]
    assert parse_to_list(["03/04/2024"] * 5000 + ["13/04/2024"])[0] == date(2024, 4, 3)


@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=8),
    st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_parse_cells_formatted_amounts_round_trip(cents, separators):
    cells = [f"{amount / 100:,.2f}".translate(str.maketrans(",.", separators)) for amount in cents]
    assert parse_to_list(cells) == [amount / 100 for amount in cents]


@given(st.lists(st.text("019.,-/:%$eKT ()", max_size=10), min_size=1, max_size=6))
def test_parse_cells_arbitrary_text_reports_lost_digits_in_any_row_order(cells):
    try:
        parsed, reversed_parse = (parse_cells(pl.Series(order), Notation()) for order in (cells, cells[::-1]))
    except InputError:
        return
    assert parsed.values.to_list() == reversed_parse.values.to_list()[::-1]
    unreported_rows = set(parsed.values.is_null().arg_true()) - set(parsed.invalid_rows.tolist())
    assert not any(character.isdigit() for row in unreported_rows for character in cells[row])
