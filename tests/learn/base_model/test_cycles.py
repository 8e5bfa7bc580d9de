"""Dates, clock times and angles bring their cycles."""

from datetime import date, datetime, time, timedelta

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import r2_score

import nearkin as nk
from nearkin.columns.cycles import WEEK, YEAR, list_periods

HOURLY_LOAD = np.array([3, 3, 3, 3, 3, 4, 6, 9, 10, 8, 7, 7, 8, 7, 7, 7, 8, 10, 12, 11, 9, 7, 5, 4.0])


def make_hourly_load() -> tuple[pl.DataFrame, np.ndarray]:
    hours = np.arange(24 * 80)
    return pl.DataFrame(
        {"at": np.datetime64("2021-03-01T00", "us") + hours * np.timedelta64(1, "h")}
    ), HOURLY_LOAD[hours % 24]


def make_irregular_load() -> tuple[pl.DataFrame, np.ndarray]:
    """The load is halved at weekends, and the times fall anywhere in three years."""
    seconds = np.sort(np.random.default_rng(0).integers(3 * 365 * 86_400, size=2500))
    times = pl.Series([datetime(2019, 1, 1) + timedelta(seconds=int(second)) for second in seconds])
    y = HOURLY_LOAD[times.dt.hour().to_numpy()] * np.where(times.dt.weekday() > 5, 0.5, 1)
    return pl.DataFrame({"at": times}), y


def make_yearly_sine() -> tuple[pl.DataFrame, np.ndarray]:
    days = np.arange(0, 8 * 365, 2)
    dates = [date(2012, 1, 1) + timedelta(days=int(day)) for day in days]
    return pl.DataFrame({"day": dates}), 10 + 5 * np.sin(2 * np.pi * days / 365.25)


@pytest.mark.parametrize("make_table", [make_hourly_load, make_irregular_load, make_yearly_sine])
@pytest.mark.parametrize("split", ["random", "later"])
def test_regressor_calendar_target_reaches_high_r2(make_table, split):
    X, y = make_table()
    rng = np.random.default_rng(1)
    y = y + rng.normal(0, 0.1 * y.std(), len(y))
    order = rng.permutation(len(y)) if split == "random" else np.arange(len(y))
    train, test = np.split(order, [len(y) * 3 // 4])
    assert r2_score(y[test], nk.Regressor().fit(X[train], y[train]).predict(X[test])) > 0.95


def test_kneighbors_clock_times_wrap_at_midnight():
    minutes = np.random.default_rng(0).integers(30, 1440, 300)  # None is in the first half hour.
    X = pl.DataFrame({"at": [time(minute // 60, minute % 60) for minute in minutes]})
    model = nk.Regressor().fit(X, np.cos(2 * np.pi * minutes / 1440))
    _, rows = model.kneighbors(pl.DataFrame({"at": [time(0, 1)]}), 1)
    assert minutes[rows[0, 0]] > 1410


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("wind_direction", np.arange(0.0, 360, 5), [360]),
        ("longitude", np.arange(-179.0, 180, 3), [360]),
        ("longitude", np.arange(-120.0, -70), []),
        ("hour", np.arange(24), [24]),
        ("hour", np.arange(100), []),
        ("price", np.arange(360), []),
        ("sold", [date(2020, 1, 1) + timedelta(days=day) for day in range(100)], [WEEK]),
        ("sold", [date(2020, 1, 1) + timedelta(weeks=week) for week in range(100)], [YEAR]),
    ],
)
def test_list_periods_follows_name_and_values(name, values, expected):
    cells = pl.Series(name, values)
    cells = pl.concat([cells, cells])
    column = (
        nk.Regressor(n_neighbors=1, metric="euclidean")
        .fit(cells.to_frame(), np.arange(len(cells)) / 2)
        .model_.schema[name]
    )
    assert list_periods(column, column.encode_cells(cells)) == expected
