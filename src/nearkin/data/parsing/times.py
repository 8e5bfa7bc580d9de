"""Parsing of times of day and of durations."""

from dataclasses import replace
from typing import cast

import polars as pl

from nearkin.data.name_hints import split_name, suggests_duration
from nearkin.data.parsing.notation import ClockFormat, Notation, ParseContext, ParseResult

CLOCK = (
    r"(?P<hour>[0-9]{1,3}):(?P<minute>[0-5][0-9])(?::(?P<second>[0-5][0-9](?:[.,][0-9]+)?))?"
    r"\s*(?:(?P<meridiem>[ap])\.?m\.?)?"
)
MICROSECONDS_PER_MINUTE = 60 * 10**6

_MICROSECONDS_PER_DAY = 24 * 60 * MICROSECONDS_PER_MINUTE
_MINUTES_AND_SECONDS = r"^(?P<minute>[0-9]{1,3}):(?P<second>[0-5][0-9](?:[.,][0-9]+)?)$"


def parse_times(cells: pl.Series, notation: Notation, context: ParseContext) -> ParseResult:
    """Parse stripped cells as times of day, or as durations."""
    distinct = cells.drop_nulls().unique()
    with_minutes = distinct.str.to_lowercase().str.replace(r"^([0-9]+)\s*([ap]\.?m)", "$1:00 $2")
    fields = with_minutes.str.extract_groups(f"^{CLOCK}$").struct.unnest()
    short_fields = distinct.str.extract_groups(_MINUTES_AND_SECONDS).struct.unnest()
    if notation.clock_format is None and context.is_detecting:
        notation = replace(notation, clock_format=_infer_duration_format(context.name, fields, short_fields))
    microseconds = fields.select(build_time_expression()).to_series()
    if notation.clock_format == "minutes-seconds":
        short_values = short_fields.select(_count_microseconds(pl.col("minute").cast(pl.Int64))).to_series()
        microseconds = short_values.fill_null(microseconds)
    exceeds_day = (microseconds >= _MICROSECONDS_PER_DAY).fill_null(False)
    has_long_hours = exceeds_day.any() and not fields["second"].filter(exceeds_day).has_nulls()
    if has_long_hours if notation.clock_format is None else notation.clock_format != "time-of-day":
        values = microseconds.cast(pl.Duration("us"))
    else:
        values = (microseconds.set(exceeds_day, None) * 1000).cast(pl.Time)
    return ParseResult(
        cells.replace_strict(distinct, values, default=None, return_dtype=values.dtype), notation
    )


def build_time_expression() -> pl.Expr:
    """Build the microseconds since midnight from the fields of `CLOCK`."""
    hour, meridiem = pl.col("hour").cast(pl.Int64), pl.col("meridiem")
    hour = pl.when(meridiem.is_null() | (hour > 12)).then(hour).otherwise(hour % 12 + 12 * (meridiem == "p"))
    return _count_microseconds(hour * 60 + pl.col("minute").cast(pl.Int64))


def _count_microseconds(minutes: pl.Expr) -> pl.Expr:
    seconds = pl.col("second").str.replace(",", ".").cast(pl.Float64).fill_null(0)
    return minutes * MICROSECONDS_PER_MINUTE + (seconds * 1e6).round().cast(pl.Int64)


def _infer_duration_format(name: str, fields: pl.DataFrame, short_fields: pl.DataFrame) -> ClockFormat | None:
    """Return the meaning of 11:01 if the column holds durations, and None for times of day."""
    if fields["meridiem"].count():
        return None
    leading = short_fields["minute"].drop_nulls().cast(pl.Int64)
    hours = fields.filter(pl.col("second").is_not_null())["hour"]
    max_hours = cast(int, hours.cast(pl.Int64).max() or 0)
    # A stopwatch writes 59:59 and then 1:00:00. On a clock, the cells with seconds are not all the earliest.
    is_stopwatch = (
        len(hours) and (hours.str.len_bytes() == 1).all() and max_hours < cast(int, leading.min() or 0)
    )
    has_fractions = short_fields["second"].str.contains("[.,]").any()
    exceeds_day = max_hours >= 24 or 20 * (leading > 24).sum() > len(leading)
    if not (suggests_duration(name) or is_stopwatch or has_fractions or exceeds_day):
        return None
    counts_hours = not {"hour", "hours", "hrs", "hh"}.isdisjoint(split_name(name))
    return "hours-minutes" if counts_hours and not has_fractions else "minutes-seconds"
