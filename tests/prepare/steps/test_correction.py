import polars as pl

from nearkin.prepare import clean

TABLE = pl.DataFrame(
    {
        "age": ["31", "45", "-999", "abc", *map(str, range(20, 76))],
        "city": ["Oslo", "oslo ", "Rome", None, *["Oslo", "Rome"] * 27, "Oslo", "Atlantis"],
        "start": ["2024-01-05"] * 60,
        "end": ["2024-01-01", None, *["2024-02-01"] * 58],
    }
)[[*range(60), 10]]


def test_clean_logs_every_change_and_preserves_other_cells():
    corrected, changes = clean(TABLE, ["end >= start", "city in Oslo, Rome"])
    assert changes.rows() == [
        (0, "end", "2024-01-01", None, "breaks end >= start"),
        (1, "city", "oslo ", "Oslo", "another spelling"),
        (2, "age", "-999", None, "a code for unknown"),
        (3, "age", "abc", None, "unreadable"),
        (59, "city", "Atlantis", None, "breaks city in Oslo, Rome"),
        (60, None, None, None, "repeats row 10"),
    ]
    assert corrected[4:59].cast(pl.String).equals(TABLE[4:59])


def test_clean_with_fill_uses_median_and_mode():
    filled, changes = clean(TABLE, fill=True, duplicates=False)
    assert filled.row(3)[:2] == (46, "Oslo")
    assert (3, "city", None, "Oslo", "missing value") in changes.rows()


def test_clean_with_sentinel_near_other_values_changes_nothing():
    assert clean({"score": [50, 99, 70, 80]}).changes.is_empty()
