"""The conventions in which cells are written, the markers of missing values, and text normalization."""

import unicodedata
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

import polars as pl

from nearkin.data.parsing.decisions import ParsingDecision

type ClockFormat = Literal["time-of-day", "hours-minutes", "minutes-seconds"]

# What programs write for a missing value. "None", "-" and "unknown" can be categories, so are not here.
MISSING_TEXT_MARKERS = frozenset(
    {"", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N"}
    | {"#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!", "#ERROR!"}
    | {"#FIELD!", "#BLOCKED!", "#CONNECT!", "#BUSY!", "#UNKNOWN!", "#PYTHON!", "#GETTING_DATA"}
)
# Among numbers or dates, many more spellings can only mean a missing value. Compared in lowercase.
MISSING_QUANTITY_MARKERS = frozenset(
    {marker.lower() for marker in MISSING_TEXT_MARKERS}
    | {".", "..", "...", "-", "--", "---", "–", "—", "*"}
    | {"n.a.", "n.d.", "n/d", "nd", "n.a", "k.a.", "#na", "#nv", "#n/d", "tbd", "nat", "-nan"}
    | {"none", "nil", "(null)", "missing", "unknown", "not available", "not applicable"}
)
TRUE_WORDS = frozenset({"1", "true", "t", "yes", "y"})
FALSE_WORDS = frozenset({"0", "false", "f", "no", "n"})
PROBE_SIZE = 64  # The leading cells on which a fast path is tried first.

_SORTED_QUANTITY_MARKERS = sorted(MISSING_QUANTITY_MARKERS)
# Maps typographic quotes and dashes to ASCII, and deletes invisible characters.
_LOOKALIKE_TABLE = str.maketrans(
    "\u2018\u2019\u201c\u201d\u2010\u2013", "''\"\"--", "\0\u00ad\u200b\u200e\u200f\ufeff"
)


@dataclass(frozen=True)
class Notation:
    """The conventions of one column. None means unknown.

    Attributes
    ----------
    decimal : {".", ","} or None
        The decimal separator.
    dayfirst : bool or None
        Whether 03/04/2024 is in April.
    unit : str or None
        The unit or currency that accompanies the numbers.
    na_is_value : bool or None
        Whether "NA" is a category, such as Namibia or North America.
    missing : tuple of str
        The user's own missing-value markers.
    verbatim : bool
        Whether only empty cells are missing, as in a word list that contains "null".
    is_declared_text : bool
        Whether the file declares the cells as strings. Text is then `verbatim`.
    magnitudes : tuple of str or None
        The letters that multiply a number, as M does in 3.5M. Words such as "million" always do.
    negative_suffix : str or None
        The suffix that negates a number, such as "s" for south or "dr" for a debit. Its opposite is positive.
    has_limits : bool or None
        Whether a cell such as <3 or 90+ is the number at that limit.
    sentinels : tuple of float or None
        The numbers, such as -9999, that were found to denote a missing value.
    yearfirst : bool or None
        Whether 24-01-02 is in 2024.
    first_year : int or None
        The start of the hundred years in which two-digit years lie.
    clock_format : {"time-of-day", "hours-minutes", "minutes-seconds"} or None
        The meaning of 11:01. The last two are durations.
    merges_spellings : bool or None
        Whether spellings such as a and A, or 1.1 and 1.10, are one value.
    channels_first : bool or None
        Whether a series is a list of channels, and not of steps.
    """

    decimal: str | None = None
    dayfirst: bool | None = None
    unit: str | None = None
    na_is_value: bool | None = None
    missing: tuple[str, ...] = ()
    verbatim: bool = False
    is_declared_text: bool = False
    magnitudes: tuple[str, ...] | None = None
    negative_suffix: str | None = None
    has_limits: bool | None = None
    sentinels: tuple[float, ...] | None = None
    yearfirst: bool | None = None
    first_year: int | None = None
    clock_format: ClockFormat | None = None
    merges_spellings: bool | None = None
    channels_first: bool | None = None


UNKNOWN_NOTATION = Notation()


class ParseContext(NamedTuple):
    name: str
    is_detecting: bool  # False if the type is given, as for a query, whose other rows are no evidence.


class ParseResult(NamedTuple):
    """Text parsed as one type. A cell that does not parse is null in `values`."""

    values: pl.Series
    notation: Notation
    ambiguous_cell: str | None = None  # One that another notation would parse differently, if unresolved.
    ambiguity: ParsingDecision | None = None  # Why the values cannot be used, if they cannot.


def fold_text(text: str) -> str:
    """Return the form in which two spellings of one category or name are equal.

    >>> fold_text(" New  York") == fold_text("NEW YORK")
    True
    """
    return normalize_text(text).casefold()


def normalize_text(text: str) -> str:
    """Collapse whitespace, and remove invisible differences."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_LOOKALIKE_TABLE)
    return " ".join(text.split())


def are_boolean_words(folded_labels: Collection[str]) -> bool:
    """Return whether all labels mean true or false. Initials must be one pair: t with y is not boolean."""
    vocabulary = TRUE_WORDS | FALSE_WORDS
    if len(folded_labels) > len(vocabulary) or not (words := set(folded_labels)) <= vocabulary:
        return False
    return not ({"t", "f"} & words and {"y", "n"} & words)


def is_missing_quantity(cells: pl.Series) -> pl.Series:
    """Return the mask of cells that are in `MISSING_QUANTITY_MARKERS`."""
    return cells.str.strip_chars().str.to_lowercase().is_in(_SORTED_QUANTITY_MARKERS)


def try_convert_all(cells: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series | None:
    """Apply a fast conversion. Return None if it fails on a cell that is not a missing-value marker."""
    is_long = len(cells) > 16 * PROBE_SIZE  # Most failures show in the first cells.
    for batch in (cells.head(PROBE_SIZE), cells) if is_long else (cells,):
        values = convert(batch)
        if values.null_count() > batch.null_count():
            failed = batch.filter(values.is_null()).drop_nulls()
            if failed[0].strip().lower() not in MISSING_QUANTITY_MARKERS:
                return None
            if not is_missing_quantity(failed.unique()).all():
                return None
    return values


def map_distinct(cells: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Apply an expensive conversion once to each distinct cell."""
    distinct = cells.drop_nulls().unique()
    converted = convert(distinct)
    return cells.replace_strict(distinct, converted, default=None, return_dtype=converted.dtype)
