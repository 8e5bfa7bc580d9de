"""Type detection and parsing of a column: numbers, dates, times, booleans or stripped text."""

import math
import random
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal, NamedTuple, cast

import numpy as np
import polars as pl

from nearkin.data.name_hints import suggests_date
from nearkin.data.parsing.dates import MixedDateOrderError, parse_dates, parse_iso_dates
from nearkin.data.parsing.decisions import ParsingDecision
from nearkin.data.parsing.notation import (
    MISSING_QUANTITY_MARKERS,
    MISSING_TEXT_MARKERS,
    PROBE_SIZE,
    Notation,
    ParseContext,
    ParseResult,
    are_boolean_words,
    fold_text,
    is_missing_quantity,
)
from nearkin.data.parsing.numbers import (
    parse_numbers,
    parse_plain_numbers,
)
from nearkin.data.parsing.numeric_labels import (
    MAX_FEW_LEVELS,
    are_numeric_labels,
    find_declared_labels,
    find_merged_labels,
    would_lose_digits,
)
from nearkin.data.parsing.times import parse_times
from nearkin.data.read_advice import format_read_options
from nearkin.errors import InputError
from nearkin.formatting import format_count, quote_value

type DtypeName = Literal[
    "integer", "float", "boolean", "date", "datetime", "time", "duration", "text", "other"
]

NUMERIC_DTYPES: tuple[DtypeName, ...] = ("integer", "float")
TEMPORAL_DTYPES: tuple[DtypeName, ...] = ("date", "datetime", "time", "duration")
_SAMPLE_SIZE = 256
_MIN_LONG_COLUMN_ROWS = 100_000
_COMPACT_DATE = re.compile("[12][0-9]{7}")


class _Parser(NamedTuple):
    noun: str
    parse_general: Callable[[pl.Series, Notation, ParseContext], ParseResult]
    parse_fast: Callable[[pl.Series, Notation], ParseResult | None] = lambda cells, notation: None


_PARSERS: dict[DtypeName | None, _Parser] = {
    **dict.fromkeys(NUMERIC_DTYPES, _Parser("number", parse_numbers, parse_plain_numbers)),
    "date": _Parser("date", parse_dates, parse_iso_dates),
    "datetime": _Parser("date", parse_dates, parse_iso_dates),
    "time": _Parser("time", parse_times),
    "duration": _Parser("time", parse_times),
}
# Permissive patterns, matched on a sample, that spare each parser the columns that cannot be of its type.
_PREFILTERS: dict[DtypeName, re.Pattern[str]] = {
    "time": re.compile(r"(?i)\d+:\d\d|\d\d? ?[ap]\.?m\.?$"),
    "float": re.compile(r"(?:\W|[A-Z]{1,3}|R[sp]|kr){0,4}\d[\d.,'’\s]*(?:°|(?:[eE][+-]?\d+)?\D{0,24}[23]?$)"),
    "date": re.compile(
        r"(?i).{0,16}(\d[-/.] ?\d|(?<![a-z])(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec).{0,8}\d)"
    ),
}


@dataclass(frozen=True)
class ParsedColumn:
    """A column's typed values (unnamed, null where missing), their notation, and the rows that failed.

    `ambiguity` says why number-like cells stayed text, or why dates cannot be used.
    """

    values: pl.Series
    notation: Notation
    ambiguous_cell: str | None = None
    ambiguity: ParsingDecision | None = None
    invalid_rows: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    is_unexamined: bool = False  # A reader left a dropped column as text, whatever its cells are.

    def describe_invalid_cells(
        self, name: str, cells: pl.Series, format_location: Callable[[int], str] = "row {}".format
    ) -> str:
        """Return the warning about `invalid_rows`. `format_location` names a row as the user sees it."""
        examples = [
            f"{quote_value(cells[row])} ({format_location(row)})" for row in self.invalid_rows[:3].tolist()
        ]
        noun = _PARSERS[get_dtype_name(self.values.dtype)].noun
        noun += f" in {self.notation.unit}" if self.notation.unit else ""
        invalid_count = len(self.invalid_rows)
        return (
            f"Column {name!r} has {format_count(invalid_count, 'cell')} that cannot be read as a {noun}, "
            f"taken as missing: {', '.join(examples)}{', ...' if invalid_count > 3 else '.'}"
        )

    def require_unambiguous_dates(self, name: str) -> ParsedColumn:
        """Return self, or raise InputError if the order of the fields or the century is undetermined."""
        if self.ambiguity and self.values.dtype.is_temporal():
            raise InputError(str(self.ambiguity._replace(column=name)))
        if self.ambiguous_cell and self.values.dtype.is_temporal():
            raise InputError(
                f"The dates in column {name!r} are ambiguous: {quote_value(self.ambiguous_cell)} may have "
                "the day or the month first, and no day in the column exceeds 12. Specify the order with "
                f"{_format_date_order_options(name)}."
            )
        return self

    def restore_declared_numerals(self, cells: pl.Series) -> ParsedColumn:
        """Return `cells` if they are bare numerals that a file declares as strings, or else self."""
        is_converted = (
            self.notation.is_declared_text and cells.dtype == pl.String and self.values.dtype.is_numeric()
        )
        if is_converted and parse_plain_numbers(cells.alias(""), self.notation):
            return ParsedColumn(_set_null(cells.alias(""), self.values.is_null()), self.notation)
        return self

    def is_parsed_as(self, notation: Notation, dtype: DtypeName | None) -> bool:
        """Return whether parsing the same cells with `notation` as `dtype` would give these values."""
        if dtype != get_dtype_name(self.values.dtype):
            return False
        if self.notation.na_is_value is None and notation.na_is_value is not None:
            notation = replace(notation, na_is_value=None)  # No cell needed the decision.
        return notation == self.notation

    def select_rows(self, indices: pl.Series) -> ParsedColumn:
        """Return the parse of the rows `indices`. Decisions made on the whole column are kept."""
        invalid_rows = self.invalid_rows
        if len(invalid_rows):
            invalid_rows = np.flatnonzero(np.isin(indices.to_numpy() % len(self.values), invalid_rows))
        return replace(self, values=self.values.gather(indices), invalid_rows=invalid_rows)


def get_dtype_name(dtype: pl.DataType) -> DtypeName:
    """Classify a Polars dtype, by the names that a schema stores."""
    if dtype.is_numeric():
        return "integer" if dtype.is_integer() else "float"
    if dtype.is_temporal() or dtype == pl.Boolean:
        return cast(DtypeName, dtype.base_type().__name__.lower())
    return "text" if dtype in (pl.String, pl.Categorical, pl.Enum, pl.Null) else "other"


def parse_cells(cells: pl.Series, notation: Notation, dtype: DtypeName | None = None) -> ParsedColumn:
    """Parse a column as `dtype`, or by default as the type that nearly all its cells have.

    >>> parse_cells(pl.Series(["$1,200.50", "?", "$19K"]), Notation()).values.to_list()
    [1200.5, None, 19000.0]
    """
    # Polars treats a name such as "^x$" as a pattern, even in the methods of a single series.
    name, cells = cells.name, cells.alias("")
    if get_dtype_name(cells.dtype) != "text":
        return _remove_sentinels(_clean_typed_values(cells, notation))
    is_categorical = cells.dtype in (pl.Categorical, pl.Enum)
    cells = cells.cast(pl.String)
    if notation.missing:
        cells = _set_null(cells, cells.str.strip_chars().is_in(notation.missing))
    try:
        if dtype in _PARSERS:
            context = ParseContext(name, is_detecting=False)
            return _remove_sentinels(_parse_as_dtype(cells, notation, dtype, context))
        should_detect = dtype in (None, "boolean") and not is_categorical
        if should_detect and (parsed := _detect_and_parse(name, cells, notation)):
            return _remove_sentinels(parsed)
    except MixedDateOrderError as error:
        first, other = ("day", "month") if error.dayfirst else ("month", "day")
        raise InputError(
            f"The dates in column {name!r} are read with the {first} first, but {quote_value(error.cell)} "
            f"has the {other} first. Write them all in one order; if they already are, use "
            f"{_format_date_order_options(name)}."
        ) from None
    return _parse_text(cells, notation)


def is_na_a_label(labels: pl.Series) -> bool:
    """Return whether "NA" would be a label among `labels`: a code among codes such as FR or APAC."""
    if not len(labels) or labels.str.contains("^[A-Za-z]{2,5}$").sum() / len(labels) < 0.9:
        return False
    words = {fold_text(label) for label in labels}
    if are_boolean_words(words) or words & {"yes", "low", "high", "male", "good", "bad", "pass", "fail"}:
        return False
    uppercase_lengths = labels.filter(labels.str.contains("^[A-Z]+$")).str.len_bytes()
    are_codes = len(uppercase_lengths) > len(labels) / 2 and (uppercase_lengths == 2).any()
    return are_codes or bool(words & {"emea", "apac", "latam"})


def _format_date_order_options(name: str) -> str:
    read_options = format_read_options(("dayfirst", True), ("dayfirst", False))
    return f"{read_options}, or columns={{{name!r}: 'day-first' or 'month-first'}}"


def _set_null(cells: pl.Series, mask: pl.Series) -> pl.Series:
    return cells.set(mask.fill_null(False), None) if mask.any() else cells


def _remove_sentinels(parsed: ParsedColumn) -> ParsedColumn:
    values, sentinels = parsed.values, parsed.notation.sentinels
    if not sentinels or not values.dtype.is_numeric():
        return parsed
    # Compared in single precision, in which a file may have stored -999.9.
    is_sentinel = values.cast(pl.Float32).is_in(pl.Series(sentinels, dtype=pl.Float32).implode())
    return replace(parsed, values=_set_null(values, is_sentinel))


def _clean_typed_values(values: pl.Series, notation: Notation) -> ParsedColumn:
    """Replace the user's markers, NaN and infinity with null. Infinity counts as invalid."""
    if values.dtype.is_decimal():
        values = values.cast(pl.Float64)
    if notation.missing and values.dtype.is_numeric():
        markers = pl.Series(notation.missing).cast(values.dtype, strict=False).drop_nulls()
        values = _set_null(values, values.is_in(markers.to_list()))
    if values.dtype.is_float() and not math.isfinite(values.sum()):
        numbers = values.to_numpy()  # In Polars, each step would be a query, which dominates a short column.
        if len(infinite_rows := np.flatnonzero(np.isinf(numbers))):
            numbers = np.where(np.isinf(numbers), np.nan, numbers)
        cleaned = pl.Series(numbers, dtype=values.dtype, nan_to_null=True)
        return ParsedColumn(cleaned, notation, invalid_rows=infinite_rows)
    return ParsedColumn(values, notation)


def _sample_present_cells(cells: pl.Series) -> list[str]:
    """Return stripped cells from the whole column, without missing-value markers."""

    def draw_sample(cells: pl.Series) -> list[str]:
        sampled = cells if len(cells) <= _SAMPLE_SIZE else cells.gather(_get_sample_indices(len(cells)))
        stripped = (cell.strip() for cell in sampled.drop_nulls().to_list())
        return [cell for cell in stripped if cell.lower() not in MISSING_QUANTITY_MARKERS]

    sample = draw_sample(cells)
    is_mostly_missing = len(sample) < _SAMPLE_SIZE // 4 and len(cells) > _SAMPLE_SIZE
    return draw_sample(_remove_markers(cells.drop_nulls()).drop_nulls()) if is_mostly_missing else sample


@lru_cache(maxsize=16)
def _get_sample_indices(row_count: int) -> pl.Series:
    return pl.Series(sorted(random.Random(0).sample(range(row_count), _SAMPLE_SIZE)), dtype=pl.UInt32)


def _remove_markers(cells: pl.Series) -> pl.Series:
    """Strip the cells, and replace missing-value markers with null."""
    cells = cells.str.strip_chars()
    non_numeric = cells.filter(~cells.str.contains("[1-9]")).unique()
    markers = non_numeric.filter(is_missing_quantity(non_numeric))
    return _set_null(cells, cells.is_in(markers.to_list())) if len(markers) else cells


def _parse_as_dtype(
    cells: pl.Series, notation: Notation, dtype: DtypeName | None, context: ParseContext
) -> ParsedColumn:
    parser = _PARSERS[dtype]
    if result := parser.parse_fast(cells, notation):
        return ParsedColumn(*result)
    cells = cells.str.strip_chars()
    if result := parser.parse_fast(cells, notation):
        return ParsedColumn(*result)
    cells = _remove_markers(cells)
    result = parser.parse_general(cells, notation, context)
    if result.values.null_count() == cells.null_count():
        return ParsedColumn(*result)
    return ParsedColumn(*result, (result.values.is_null() & cells.is_not_null()).arg_true().to_numpy())


def _detect_and_parse(name: str, cells: pl.Series, notation: Notation) -> ParsedColumn | None:
    """Parse the cells as the first type that fits them. Return None if they are ordinary text."""
    context = ParseContext(name, is_detecting=True)
    if suggests_date(name) and _may_be_compact_dates(cells):
        dates = _parse_as_dtype(cells, notation, "date", context)
        if 20 * len(dates.invalid_rows) <= dates.values.count():
            return dates
    if (numbers := parse_plain_numbers(cells, notation)) and numbers.values.count():
        if would_lose_digits(name, cells, numbers.values):
            return None
        if decision := find_declared_labels(name, cells, notation, numbers.values):
            return _parse_labels(cells, notation, decision)
        return _keep_spellings_apart(name, cells, notation, ParsedColumn(*numbers))
    sample = _sample_present_cells(cells)
    if sample and all(cell.lower() in ("true", "false") for cell in sample):
        return None if notation.is_declared_text else _parse_booleans(cells, notation)
    for dtype, prefilter in _PREFILTERS.items():
        if sum(1 for cell in sample if prefilter.match(cell)) * 3 > len(sample):
            parsed = _parse_as_dtype(cells, notation, dtype, context)
            if parsed.ambiguity and dtype == "float":
                return replace(_parse_text(cells, notation), ambiguity=parsed.ambiguity)
            if _is_plausible_parse(parsed, cells) and not are_numeric_labels(
                name, cells, notation, parsed.values, parsed.notation, len(parsed.invalid_rows) > 0
            ):
                return _keep_spellings_apart(name, cells, notation, parsed)
    return None


def _may_be_compact_dates(cells: pl.Series) -> bool:
    """Return whether most cells look like 20240304."""
    sample = _sample_present_cells(cells)
    return 2 * sum(1 for cell in sample if _COMPACT_DATE.fullmatch(cell)) > len(sample)


def _keep_spellings_apart(
    name: str, cells: pl.Series, notation: Notation, parsed: ParsedColumn
) -> ParsedColumn:
    decision = find_merged_labels(name, cells, notation, parsed.values, parsed.notation)
    return _parse_labels(cells, notation, decision) if decision else parsed


def _parse_labels(cells: pl.Series, notation: Notation, ambiguity: ParsingDecision) -> ParsedColumn:
    return replace(_parse_text(cells, replace(notation, merges_spellings=False)), ambiguity=ambiguity)


def _parse_booleans(cells: pl.Series, notation: Notation) -> ParsedColumn | None:
    words = {cell: fold_text(cell) for cell in cells.drop_nulls().unique()}
    if not set(words.values()) <= {"true", "false", *map(fold_text, MISSING_TEXT_MARKERS)}:
        return None
    booleans = {cell: word == "true" for cell, word in words.items() if word in ("true", "false")}
    return ParsedColumn(cells.replace_strict(booleans, default=None, return_dtype=pl.Boolean), notation)


def _is_plausible_parse(parsed: ParsedColumn, cells: pl.Series) -> bool:
    """Return whether the invalid cells are typing errors, and not evidence of another type."""
    invalid_count, valid_count = len(parsed.invalid_rows), parsed.values.count()
    if not valid_count:
        return False
    if not invalid_count:
        return True
    invalid_spellings = cells.gather(parsed.invalid_rows).unique()
    are_few = invalid_count <= max((invalid_count + valid_count) / 20, min(3, valid_count / 2))
    if parsed.values.drop_nulls().n_unique() <= MAX_FEW_LEVELS:
        is_open_ended = invalid_spellings.str.contains(r"(?i)^\s*[<>≤≥]|\+\s*$|more|over|less|under").any()
        return are_few and not is_open_ended  # 0, 1, 2 and "3 or more" are levels.
    # A few recurring words, such as "refused", are the column's own missing-value markers.
    return are_few or (len(invalid_spellings) <= 3 and invalid_count <= valid_count)


def _is_clean_label_column(cells: pl.Series) -> bool:
    """Fast path for a short column, or a long one of few labels: check those for whitespace and markers."""
    if len(cells) <= PROBE_SIZE:
        return all(
            cell is None or (cell == cell.strip() and cell not in MISSING_TEXT_MARKERS)
            for cell in cells.to_list()
        )
    if len(cells) < _MIN_LONG_COLUMN_ROWS:
        return False
    if cells.head(_MIN_LONG_COLUMN_ROWS // 10).n_unique() > _MIN_LONG_COLUMN_ROWS // 50:
        return False
    labels = cells.unique()
    return labels.equals(labels.str.strip_chars()) and not labels.is_in(MISSING_TEXT_MARKERS).any()


def _parse_text(cells: pl.Series, notation: Notation) -> ParsedColumn:
    if _is_clean_label_column(cells):
        return ParsedColumn(cells, notation)
    stripped = cells.str.strip_chars()
    missing_mask = stripped.is_in(
        {""} if notation.verbatim or notation.is_declared_text else MISSING_TEXT_MARKERS
    )
    if not missing_mask.any():
        return ParsedColumn(stripped, notation)
    if notation.na_is_value is None and (stripped.filter(missing_mask) == "NA").any():
        notation = replace(notation, na_is_value=is_na_a_label(stripped.filter(~missing_mask).unique()))
    if notation.na_is_value:
        missing_mask = missing_mask & (stripped != "NA")
    return ParsedColumn(_set_null(stripped, missing_mask), notation)
