import numpy as np
import polars as pl

import nearkin as nk


def find_leaking_columns(table, **extra_columns):
    return [leak.column for leak in nk.profile(pl.DataFrame(table | extra_columns), "y").leaks]


def test_leaks_in_classification_include_copies_scores_and_missingness(table):
    rng, row_count = np.random.default_rng(1), len(table["kg"])
    y = rng.random(row_count) < 0.3
    refund = pl.Series(np.where(y & (rng.random(row_count) < 0.4), rng.random(row_count), np.nan))
    leaks = {"copy": np.where(y, "won", "lost"), "score": y + rng.random(row_count), "refund": refund}
    assert find_leaking_columns(table, y=y, **leaks, legitimate=y + rng.normal(size=row_count)) == list(leaks)


def test_leaks_in_regression_include_non_monotonic_function(table):
    assert find_leaking_columns(table, y=np.log(table["kg"]) ** 2) == ["kg"]


def test_leaks_are_two_in_titanic_and_none_in_penguins(data):
    result = nk.profile(nk.read(data / "tables/titanic3.csv"), "survived")
    assert [leak.column for leak in result.leaks] == ["boat", "body"]
    assert not nk.profile(nk.read(data / "tables/penguins.csv"), "species").leaks
