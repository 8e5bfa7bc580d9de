"""The cycles of dates, clock times and angles.

Periods are in the unit of `Column.encode_cells`, which for dates and times is a day.
"""

from typing import NamedTuple

import numpy as np

from nearkin.columns.column import Column
from nearkin.data.name_hints import split_name
from nearkin.data.parsing.cells import NUMERIC_DTYPES

DAY, WEEK, YEAR, FULL_TURN = 1.0, 7.0, 365.2425, 360.0
MAX_LEAD_OPTION = "max_lead_days"  # a key of `Column.options`: how long after the last row a date is used
MIN_CYCLE_COUNT = 1.2  # Over fewer, a cycle cannot be told from a trend.
MIN_CIRCLE_COVERAGE = 0.75  # Values that span less of a circle are never near each other across its ends.


class _Circle(NamedTuple):
    """A circular quantity, which a column is if its name has one of `words` and its values fit `limits`."""

    words: frozenset[str]
    period: float
    limits: tuple[float, float]


_ANGLE_WORDS = "lon lng longitude longitud angle azimuth bearing heading direction dir aspect hue"
_CIRCLES = (
    _Circle(frozenset([*_ANGLE_WORDS.split(), "long"]), FULL_TURN, (-180, 360)),
    _Circle(frozenset(["hour", "hr"]), 24, (0, 24)),
    _Circle(frozenset(["month", "mnth"]), 12, (1, 12)),
    _Circle(frozenset(["weekday", "dow", "dayofweek"]), 7, (0, 7)),
    _Circle(frozenset(["doy", "dayofyear", "yday"]), YEAR, (0, 366)),
)


def is_date(column: Column) -> bool:
    """A date has cycles, but is not circular: it also has a trend."""
    return column.dtype in ("date", "datetime") and not column.traits.is_nominal


def may_have_cycles(column: Column) -> bool:
    """Return whether the type and the name of `column` allow a cycle. Its values decide."""
    if column.traits.is_nominal:
        return False
    return is_date(column) or column.dtype == "time" or bool(_match_circles(column))


def find_period(column: Column, values: np.ndarray) -> float | None:
    """Return the period of a circular column, in which a value plus the period is the same value.

    A clock time is circular. So is a number whose name denotes an angle in degrees or a position in the
    calendar, if `values` (encoded, NaN if missing) span most of one period.
    """
    if column.traits.is_nominal or not np.isfinite(values).any():
        return None
    if column.dtype == "time":
        return DAY
    low, high = np.nanmin(values), np.nanmax(values)
    for circle in _match_circles(column):
        is_in_range = circle.limits[0] <= low and high <= circle.limits[1]
        if is_in_range and MIN_CIRCLE_COVERAGE <= (high - low) / circle.period <= 1:
            return circle.period
    return None


def list_periods(column: Column, values: np.ndarray) -> list[float]:
    """Return the periods of the cycles that `values` repeat: a date's, or that of a circular column."""
    if not is_date(column):
        return [period] if (period := find_period(column, values)) else []
    days = values[np.isfinite(values)]
    return [
        period
        for period in (DAY, WEEK, YEAR)
        if len(days) and np.ptp(days) >= MIN_CYCLE_COUNT * period and np.ptp(days % period) > 0
    ]


def _match_circles(column: Column) -> list[_Circle]:
    words = split_name(column.name) if column.dtype in NUMERIC_DTYPES else []
    return [circle for circle in _CIRCLES if not circle.words.isdisjoint(words)]
