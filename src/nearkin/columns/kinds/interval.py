"""Quantities without a true zero, such as dates and temperatures. Dates and times are encoded in days."""

import numpy as np
import polars as pl

from nearkin.columns.evidence import ColumnEvidence
from nearkin.columns.kinds.base import FittedColumn, Kind
from nearkin.data.name_hints import suggests_no_true_zero
from nearkin.data.parsing.cells import NUMERIC_DTYPES, TEMPORAL_DTYPES

_MICROSECONDS_PER_DAY = 86_400 * 10**6


class IntervalKind(Kind):
    name = "interval"
    parse_dtype = "float"
    is_quantitative = True
    display_name = "number"

    def detect_column(self, column: ColumnEvidence) -> str | None:
        if column.dtype in ("date", "datetime", "time"):
            return "times of day" if column.dtype == "time" else "dates"
        if column.dtype in NUMERIC_DTYPES and column.min_value < 0:
            return "numbers, some of them negative"
        if column.dtype in NUMERIC_DTYPES and suggests_no_true_zero(column.name):
            return "numbers on a scale with no true zero, by its name"
        return None

    def encode_values(self, column: FittedColumn, values: pl.Series) -> np.ndarray:
        if not values.dtype.is_temporal():
            return values.cast(pl.Float64).to_numpy()
        if values.dtype in (pl.Time, pl.Duration):
            microseconds = values.cast(pl.Duration("us")).to_physical()
        elif values.dtype == pl.Date:  # `dt.epoch` runs a query, which dominates the time of a short column.
            return values.to_physical().cast(pl.Float64).to_numpy()
        elif values.dtype == pl.Datetime("us"):
            microseconds = values.to_physical()
        else:
            microseconds = values.dt.epoch("us")
        return microseconds.cast(pl.Float64).to_numpy() / _MICROSECONDS_PER_DAY

    def decode_values(self, column: FittedColumn, numbers: pl.Series) -> pl.Series:
        if column.dtype == "date":
            return numbers.round().cast(pl.Int32).cast(pl.Date)
        if column.dtype in TEMPORAL_DTYPES:
            milliseconds = (numbers * (_MICROSECONDS_PER_DAY / 1000)).round().cast(pl.Int64)
            ticks_per_millisecond = 10**6 if column.dtype == "time" else 1000  # pl.Time is in nanoseconds.
            return (milliseconds * ticks_per_millisecond).cast(column.polars_dtype, strict=False)
        is_integral = column.dtype == "integer" and (numbers == numbers.floor()).all()
        return numbers.cast(pl.Int64, strict=False) if is_integral else numbers
