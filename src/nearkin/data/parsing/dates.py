"""Parsing of dates and timestamps. A timestamp with a time zone is converted to UTC."""

import re
from dataclasses import replace
from typing import cast

import polars as pl

from nearkin.data.parsing.decisions import ParsingDecision
from nearkin.data.parsing.notation import PROBE_SIZE, Notation, ParseContext, ParseResult, try_convert_all
from nearkin.data.parsing.times import CLOCK, MICROSECONDS_PER_MINUTE, build_time_expression
from nearkin.data.parsing.years import DEFAULT_FIRST_YEAR, expand_years, infer_first_year, infer_year_first
from nearkin.formatting import quote_value

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: str(number)
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_MONTH = "|".join(sorted(_MONTH_NUMBERS, key=len, reverse=True))

_ZONE = (
    r"\s*(?:z|utc|gmt)?\s*(?:(?P<sign>[-+−])(?P<zone_hour>[0-9]{1,2}):?(?P<zone_minute>[0-9]{2})?"
    r"(?: \([a-z ]+\))?)?"  # JavaScript appends the zone's name.
)
_DATE = (
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+)?"
    rf"(?P<first>[0-9]{{4}}|[0-9]{{1,2}}|{_MONTH})(?:st|nd|rd|th)?(?P<separator>[-/.]|\.?,?\s+)"
    rf"(?:(?P<middle>[0-9]{{1,2}}|{_MONTH})(?:st|nd|rd|th)?(?:[-/.]|\.?,?\s+))?"
    r"(?P<last>[0-9]{4}|[0-9]{1,2})"
)
_COMPACT_DATE = r"^([12][0-9]{3})([0-9]{2})([0-9]{2})$|^([0-9]{1,2})([a-z]{3})([0-9]{4}|[0-9]{2})$"
_UNIX_DATE = r"^([a-z]{3} [a-z]{3} +[0-9]+) ([0-9:]{8}.*) ([0-9]{4})$"  # The output of `date`: year last.
_UTC_OFFSET_HOURS = {
    "est": -5,
    "edt": -4,
    "cdt": -5,
    "mst": -7,
    "mdt": -6,
    "pst": -8,
    "pdt": -7,
    "cest": 2,
    "cet": 1,
}
_ZONE_REPLACEMENTS = {f" {name}": f" {hours:+03}" for name, hours in _UTC_OFFSET_HOURS.items()}
_TIMESTAMP = rf"^{_DATE}(?:(?:t|,?\s+(?:at\s+)?){CLOCK}{_ZONE})?$"
_ISO_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d(?:(?P<separator>[ T])\d\d:\d\d:\d\d(?:\.\d+)?(?P<zone>Z?))?")
_YEAR_1000_EPOCH_DAYS = -354_285  # An earlier date was written with a two-digit year.


class MixedDateOrderError(ValueError):
    """The column has a cell that is valid only under the other order of day and month."""

    def __init__(self, cell: str, dayfirst: bool) -> None:
        super().__init__(cell)
        self.cell, self.dayfirst = cell, dayfirst


def parse_dates(cells: pl.Series, notation: Notation, context: ParseContext) -> ParseResult:
    """Parse stripped cells as dates, or as timestamps if any has a time."""
    distinct = cells.drop_nulls().unique()
    fields = _normalize_spellings(distinct).str.extract_groups(_TIMESTAMP).struct.unnest()
    fields, notation, ambiguity = _resolve_short_years(fields.with_columns(cell=distinct), notation, context)
    # Both dictionaries are keyed by `dayfirst`.
    dates = {
        order: fields.select(
            _build_date_expression(order, notation.first_year or DEFAULT_FIRST_YEAR)
        ).to_series()
        for order in (True, False)
    }
    valid_only_under = {
        order: distinct.filter(dates[order].is_not_null() & dates[not order].is_null()) for order in dates
    }
    dayfirst = notation.dayfirst
    if dayfirst is None and len(valid_only_under[True]) != len(valid_only_under[False]):
        dayfirst = len(valid_only_under[True]) > len(valid_only_under[False])
    # An isolated cell in the other order is a typing error. With more, no cell of the column is reliable.
    contradicting, supporting = valid_only_under[not dayfirst], valid_only_under[bool(dayfirst)]
    if len(contradicting) * 10 > len(supporting) and not ambiguity:
        raise MixedDateOrderError(str(contradicting.min()), bool(dayfirst))
    ambiguous = distinct.filter(dates[True] != dates[False])
    values = dates[bool(dayfirst)]
    if fields["hour"].is_not_null().any():
        utc_time = (build_time_expression() - _build_offset_expression()).fill_null(0)
        values = (
            values.cast(pl.Datetime("us")) + fields.select(pl.duration(microseconds=utc_time)).to_series()
        )
    values = cells.replace_strict(distinct, values, default=None, return_dtype=values.dtype)
    ambiguous_cell = str(ambiguous.min()) if dayfirst is None and len(ambiguous) else None
    if ambiguity and ambiguity.topic == "date order":  # The other columns of a file may resolve it.
        return ParseResult(values, notation, str(distinct.min()), ambiguity)
    return ParseResult(values, replace(notation, dayfirst=dayfirst), ambiguous_cell, ambiguity)


def parse_iso_dates(cells: pl.Series, notation: Notation) -> ParseResult | None:
    """Fast path: parse ISO 8601 dates and missing values. Return None if any cell is neither."""
    match = next(filter(None, map(_ISO_TIMESTAMP.fullmatch, cells.head(PROBE_SIZE).drop_nulls())), None)
    if not match:
        return None
    has_time = bool(match["separator"])
    date_format = "%Y-%m-%d" + (f"{match['separator']}%H:%M:%S%.f{match['zone']}" if has_time else "")
    dtype = pl.Datetime("us") if has_time else pl.Date
    values = try_convert_all(
        cells, lambda batch: batch.str.strptime(dtype, date_format, strict=False, cache=False)
    )
    if values is None or cast(int, values.cast(pl.Date).to_physical().min()) < _YEAR_1000_EPOCH_DAYS:
        return None
    return ParseResult(values.dt.replace_time_zone(None) if has_time else values, notation)


def _normalize_spellings(cells: pl.Series) -> pl.Series:
    """Lowercase the cells, and rewrite compact dates, Unix dates and zone names to match `_TIMESTAMP`."""
    cells = cells.str.to_lowercase().str.replace(_COMPACT_DATE, "$1$4-$2$5-$3$6")
    if not cells.str.contains("[a-z]{3}").any():
        return cells
    return cells.str.replace(_UNIX_DATE, "$1 $3 $2").str.replace_many(_ZONE_REPLACEMENTS, leftmost=True)


def _resolve_short_years(
    fields: pl.DataFrame, notation: Notation, context: ParseContext
) -> tuple[pl.DataFrame, Notation, ParsingDecision | None]:
    """Infer `yearfirst` and `first_year` if any year has two digits, and expand the years that come first."""
    first, middle, last = map(pl.col, ("first", "middle", "last"))
    has_short_year = ~first.str.contains("^[0-9]{4}$") & middle.is_not_null() & (last.str.len_bytes() == 2)
    short_dates, name, ambiguity = fields.filter(has_short_year), context.name, None
    if not len(short_dates):
        return fields, notation, None
    example = quote_value(short_dates["cell"].min())
    has_three_pairs = has_short_year & first.str.contains("^[0-9]{2}$") & middle.str.contains("^[0-9]{2}$")
    if notation.yearfirst is None and len(pairs := fields.filter(has_three_pairs)) == len(short_dates):
        yearfirst = infer_year_first(*pairs.select(first, middle, last).cast(pl.Int32))
        if not context.is_detecting and notation.dayfirst is None and (pairs["separator"] == "-").any():
            yearfirst = None  # The fit had no such date, and a few queries are too little evidence.
        if yearfirst is None and notation.dayfirst is None:
            description = f"the dates are ambiguous: {example} may start or end with the year"
            ambiguity = ParsingDecision(
                name, "date order", description, ("year-first", "day-first", "month-first")
            )
        notation = replace(notation, yearfirst=bool(yearfirst))
    elif notation.yearfirst is None:
        notation = replace(notation, yearfirst=False)
    if notation.first_year is None:
        years = short_dates["first" if notation.yearfirst else "last"].cast(pl.Int32, strict=False)
        notation = replace(notation, first_year=infer_first_year(name, years))
        if notation.first_year is None:
            description = f"the century is ambiguous in dates such as {example}"
            ambiguity = ambiguity or ParsingDecision(
                name, "century", description, ("years-from:1900", "years-from:2000")
            )
    if notation.yearfirst:
        years_first = expand_years(first, notation.first_year or DEFAULT_FIRST_YEAR)
        is_short = middle.is_not_null() & first.str.contains("^[0-9]{2}$") & (last.str.len_bytes() <= 2)
        fields = fields.with_columns(first=pl.when(is_short).then(years_first).otherwise(first))
    return fields, notation, ambiguity


def _build_date_expression(dayfirst: bool, first_year: int) -> pl.Expr:
    """Build the date from the fields of `_DATE`. `dayfirst` applies only if nothing else gives the order."""
    first, middle, last, separator = map(pl.col, ("first", "middle", "last", "separator"))
    is_year_first, has_short_year = first.str.contains("^[0-9]{4}$"), last.str.len_bytes() == 2
    first_is_name, middle_is_name = first.str.contains("^[a-z]"), middle.str.contains("^[a-z]")
    year = (
        pl.when(has_short_year)
        .then(expand_years(last, first_year))
        .when(last.str.len_bytes() == 4)
        .then(last)
    )

    def format_iso(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> pl.Expr:
        return pl.concat_str(year, month.replace(_MONTH_NUMBERS), day, separator="-")

    is_padded = (first.str.len_bytes() == 2) & (middle.str.len_bytes() == 2)
    iso_text = (
        pl.when(middle.is_null() & is_year_first & has_short_year & (separator != "."))
        .then(format_iso(first, last, pl.lit("1")))
        .when(middle.is_null() & ~has_short_year & (first_is_name | (separator == "/")))
        .then(format_iso(year, first, pl.lit("1")))
        .when(is_year_first)
        .then(format_iso(first, middle, last))
        .when(first_is_name)
        .then(format_iso(year, first, middle))
        # Dates with dots are day-first; 1.2.10 is a version number.
        .when(middle_is_name | ((separator == ".") & (is_padded | ~has_short_year)))
        .then(format_iso(year, middle, first))
        .when(separator.is_in(["/", "-"]))
        .then(format_iso(year, middle, first) if dayfirst else format_iso(year, first, middle))
    )
    has_valid_hour = (pl.col("hour").cast(pl.Int32) <= 24).fill_null(True)
    return pl.when(has_valid_hour).then(iso_text).str.to_date("%Y-%m-%d", strict=False).alias("")


def _build_offset_expression() -> pl.Expr:
    """Build the UTC offset in microseconds from the fields of `_ZONE`."""
    hours, minutes = (pl.col(field).cast(pl.Int64).fill_null(0) for field in ("zone_hour", "zone_minute"))
    sign = pl.when(pl.col("sign") == "+").then(1).otherwise(-1)
    return sign * (hours * 60 + minutes) * MICROSECONDS_PER_MINUTE
