"""The list of the decisions that were made in parsing a column."""

from collections.abc import Iterator

import polars as pl

from nearkin.columns import Column
from nearkin.columns.evidence import ColumnEvidence
from nearkin.columns.inference import list_notable_decisions
from nearkin.columns.overrides import ColumnOverride, parse_with_override
from nearkin.data import Notation, TableColumn
from nearkin.data.parsing.affixes import OPPOSITE_SUFFIXES
from nearkin.data.parsing.decisions import ParsingDecision, Topic
from nearkin.data.parsing.spellings import find_merged_spellings
from nearkin.formatting import format_list

type _Entry = tuple[Topic, str, tuple[str, ...]]


def list_decisions(column: Column, cells: TableColumn, override: ColumnOverride) -> list[ParsingDecision]:
    """Return every decision behind the values of the fitted `column`."""
    if column.is_dropped_by_user:
        return []
    parsed = parse_with_override(cells, override, cells.notation)
    values = column.parse_cells(cells).values if column.notation.sentinels else parsed.values
    evidence = ColumnEvidence(column.name, values, cells.values.dtype, notation=column.notation)
    entries: list[_Entry] = []
    if values.dtype.is_numeric():
        entries = list(_describe_numbers(column.notation, cells.cells.alias(""), values))
    elif values.dtype.is_temporal():
        entries = list(_describe_dates(column.notation))
    elif column.options.get("channels_first"):
        entries = [("axes", "each cell is a list of channels, not of steps", ("channels-last",))]
    decisions = [ParsingDecision(column.name, *entry) for entry in entries]
    return decisions + list_notable_decisions(column, evidence, parsed.ambiguity)


def _describe_numbers(notation: Notation, cells: pl.Series, values: pl.Series) -> Iterator[_Entry]:
    is_text = cells.dtype == pl.String
    if notation.unit:
        description = "1% is 0.01" if notation.unit == "%" else f"the numbers are in {notation.unit!r}"
        yield "unit", description, ("magnitudes",) * (notation.magnitudes == ()) + ("nominal",)
    if notation.magnitudes:
        yield "magnitude", "suffixes such as K, M and million multiply the numbers", ("nominal", "unit:M")
    if suffix := notation.negative_suffix:
        opposite = OPPOSITE_SUFFIXES[suffix].upper()
        yield (
            "sign",
            f"{suffix.upper()} is negative and {opposite} is positive",
            (f"negative:{opposite}", "nominal"),
        )
    if notation.has_limits:
        yield "limit", "a cell such as <3 or 90+ is the number at that limit", ("no-limits", "nominal")
    if notation.decimal == ",":
        yield "decimal separator", "the decimal separator is the comma", ("decimal-point", "nominal")
    elif is_text and (
        cells.str.contains(",", literal=True).any()
        or cells.str.contains(r"^[^.]*[1-9][0-9]*\.[0-9]{3}\D*$").all()
    ):
        yield "decimal separator", "the decimal separator is the point", ("decimal-comma", "nominal")
    if is_text and (merged := find_merged_spellings(cells.str.strip_chars(), values)):
        yield "spellings", f"spellings such as {format_list(merged)} are one number", ("exact-spellings",)


def _describe_dates(notation: Notation) -> Iterator[_Entry]:
    if notation.yearfirst:
        yield "date order", "the year comes first", ("day-first", "month-first")
    elif notation.dayfirst is not None:
        first, other = ("day", "month") if notation.dayfirst else ("month", "day")
        overrides = (f"{other}-first",) + ("year-first",) * (notation.first_year is not None)
        yield "date order", f"the {first} comes first", overrides
    if year := notation.first_year:
        description = f"two-digit years lie between {year} and {year + 99}"
        yield "century", description, ("years-from:2000", "years-from:1900")
    if notation.clock_format in ("minutes-seconds", "hours-minutes"):
        other = "hours-minutes" if notation.clock_format == "minutes-seconds" else "minutes-seconds"
        description = f"the cells are durations, and 11:01 is {notation.clock_format.replace('-', ' and ')}"
        yield "duration", description, (other, "time-of-day")
