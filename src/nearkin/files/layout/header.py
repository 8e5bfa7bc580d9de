"""Deciding whether a row names the columns below it or is a data row."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise

from nearkin.data import match_columns
from nearkin.data.parsing.notation import MISSING_QUANTITY_MARKERS, fold_text
from nearkin.data.read_advice import format_read_option
from nearkin.files.layout.grid import Row
from nearkin.files.source import Source
from nearkin.log import log_warning

WORD_SCORE = 2.0  # Of a word above numbers.
_SUFFIXES_WITH_HEADER = (".csv", ".tsv", ".xlsx")
# A number with any currency, unit or separators; a date; or a time.
_QUANTITY = re.compile(
    r"(?:[^\w#]|USD|EUR|GBP|CHF){0,4}\d[\d\W]*(?:[eET][-+]?\d[\d\W]*)?(?:[^\W\d]{1,3}\W?)?"
    r"|\d{1,2}\W[A-Za-z]{3,9}\W+\d[\d\W]*|[A-Za-z]{3,9}\.? \d{1,2},? \d{4}|[-+]?[iI]nf"
)
_NUMBER = re.compile(r"-?[0-9]{1,9}([.,][0-9]+)?([eE][-+]?[0-9]{1,2})?")
_FRACTION = re.compile(r"[.,][0-9]")
_UNIT_SUFFIX = re.compile(r"\d\W?[^\W\d]+\W?$")
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{2}(\d\d)?|(19|20)\d\d-\d\d")
_YEAR = re.compile(r"(19|20)\d\d")
_MAX_QUANTITY_LENGTH = 63
_MIN_TOKEN_LENGTH = 16  # Cells of one such length are hashes, timestamps or sequences.
_SCORED_COLUMNS_PER_SIDE = 25
_MIN_MONOTONIC_NAMES = 10  # Fewer numbers are in order by chance, unless they are also evenly spaced.


def detect_header(first_row: Row, body: Sequence[Row], source: Source) -> bool:
    """Return whether `first_row` names the columns of `body`. Log a note if that is only an assumption."""
    expected_names = source.hints.expected_names
    if expected_names:
        match_count = len(match_columns(first_row, expected_names))
        if match_count * 2 >= min(len(first_row), len(expected_names)):
            return True
    if score := score_header(first_row, body):
        return score > 0
    if expected_names and all(name.startswith("x") and name[1:].isdigit() for name in expected_names):
        return False
    # There is no evidence. Most tables have a header, and most plain lists have none.
    is_header = any(map(is_word, first_row)) and (
        len(first_row) > 1 or source.suffix in _SUFFIXES_WITH_HEADER
    )
    if is_header:
        log_warning(
            f"Read the first row of {source.name} as its header. If it is data, use "
            f"{format_read_option('header', False)}."
        )
    return is_header


def is_quantity(cell: str) -> bool:
    """Return whether `cell` looks like a number, a date or a time."""
    return len(cell) <= _MAX_QUANTITY_LENGTH and bool(_QUANTITY.fullmatch(cell))


def is_word(cell: str) -> bool:
    """Return whether `cell` is neither a quantity nor a missing-value marker."""
    return cell.lower() not in MISSING_QUANTITY_MARKERS and not is_quantity(cell)


def is_year(cell: str) -> bool:
    return bool(_YEAR.fullmatch(cell))


def score_header(row: Row, body: Sequence[Row]) -> float:
    """Return a positive score if `row` looks like a header, a negative one for data, and 0 for no evidence.

    >>> score_header(["kg", "kind"], [["2,5", "fig"]]), score_header(["3", "fig"], [["2,5", "fig"]])
    (2.0, -3.0)
    """
    body = [other for other in body if any(other) and other != row]
    if not body:
        return -1.0 if any(map(is_quantity, row)) else 0.0
    if _has_numeric_names(row, body):
        return float(len(_extract_numbers(row)))
    # In a wide table, the informative names are as likely to be at the end as at the start.
    indices = [
        index for index in range(len(row)) if min(index, len(row) - 1 - index) < _SCORED_COLUMNS_PER_SIDE
    ]
    return float(
        sum(
            score_cell(row[index], [other[index] for other in body if index < len(other)])
            for index in indices
        )
    )


def score_cell(cell: str, column: Row) -> float:
    """Score `cell` as the name of `column`: positive if it is unlike the values, negative if like them."""
    column = [value for value in column if value.lower() not in MISSING_QUANTITY_MARKERS]
    if not cell or not column:
        return 0
    if sum(map(is_quantity, column)) >= 0.7 * len(column):
        return _score_cell_above_quantities(cell, column)
    levels = set(map(fold_text, column))
    is_same_length_token = len(cell) >= _MIN_TOKEN_LENGTH and set(map(len, column)) == {len(cell)}
    if fold_text(cell) in levels or is_same_length_token:
        return -1
    return 0.5 if len(levels) * 3 <= len(column) else 0


def _score_cell_above_quantities(cell: str, column: Row) -> float:
    if not is_quantity(cell):
        return WORD_SCORE if is_word(cell) and cell not in column else -1
    # A year, a date or "100m" can name a column whose cells seldom have that form.
    for has_form in (_YEAR.fullmatch, _DATE.fullmatch, _UNIT_SUFFIX.search):
        if has_form(cell) and sum(bool(has_form(value)) for value in column) <= len(column) / 5:
            could_be_data = _YEAR.fullmatch(cell) and any(re.fullmatch(r"\d{3,5}", value) for value in column)
            return 0 if could_be_data else 0.5
    return -2


def _has_numeric_names(row: Row, body: Sequence[Row]) -> bool:
    """Return whether the numbers of `row` are an axis, such as years or wavelengths, unlike the `body`."""
    indices = [index for index, cell in enumerate(row) if _NUMBER.fullmatch(cell)]
    numbers = _extract_numbers(row)
    if len(set(numbers)) < max(2, len(numbers)):
        return False
    is_monotonic = _is_monotonic(numbers)
    has_name = any(is_word(cell) and all(cell not in other for other in body) for cell in (row[0], row[-1]))
    if not (is_monotonic or has_name):
        return False
    scored_indices = indices[: 2 * _SCORED_COLUMNS_PER_SIDE]
    cells_below = [[other[index] for index in scored_indices if index < len(other)] for other in body]
    rows_below = list(map(_extract_numbers, cells_below))
    max_magnitude = max((abs(value) for values in rows_below for value in values), default=math.inf)
    steps = [abs(high - low) for low, high in pairwise(numbers)]
    is_evenly_spaced = is_monotonic and len(steps) > 1 and max(steps) <= 1.3 * min(steps)
    is_axis = is_evenly_spaced or (is_monotonic and len(numbers) >= _MIN_MONOTONIC_NAMES)
    magnitudes = sorted(map(abs, numbers))
    if is_axis and (has_name or len(body) > 1) and magnitudes[1] > 10 * max_magnitude:
        return True
    if (has_name or len(numbers) > 2) and len(body) > 2 and magnitudes[0] > 100 * max(1, max_magnitude):
        return True
    # A data row may also read 0, 1, 2, so the rows below must differ: by being fractions, or not monotonic.
    is_counter = numbers[0] in (0, 1) and all(high - low == 1 for low, high in pairwise(numbers))
    if is_counter and not any("." in row[index] for index in indices):
        fraction_count = sum(bool(_FRACTION.search(cell)) for cells in cells_below for cell in cells)
        if fraction_count * 2 > len(scored_indices) * len(body) and (len(indices) > 2 or len(body) > 20):
            return True
    if len(indices) <= 4 or not (is_axis or (is_monotonic and all(is_year(row[index]) for index in indices))):
        return False
    monotonic_count = sum(
        len(values) == len(scored_indices) and _is_monotonic(values[1:]) for values in rows_below
    )
    return (
        monotonic_count <= len(body) / 10
        if is_counter
        else len(body) > 3 and monotonic_count <= len(body) / 5
    )


def _extract_numbers(row: Row) -> list[float]:
    return [float(cell.replace(",", ".")) for cell in row if _NUMBER.fullmatch(cell)]


def _is_monotonic(numbers: list[float]) -> bool:
    return len(numbers) > 1 and numbers in (ordered := sorted(set(numbers)), ordered[::-1])
