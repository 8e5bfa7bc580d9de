"""The decisions on whether cells that parse as numbers are labels, which stay text."""

import polars as pl

from nearkin.data.name_hints import suggests_amount, suggests_code, suggests_measurement
from nearkin.data.parsing.decisions import ParsingDecision
from nearkin.data.parsing.notation import Notation
from nearkin.data.parsing.numbers import MAX_EXACT_INTEGER, are_digit_codes
from nearkin.data.parsing.spellings import find_label_evidence

MAX_FEW_LEVELS = 12


def find_declared_labels(
    name: str, cells: pl.Series, given: Notation, numbers: pl.Series
) -> ParsingDecision | None:
    """Keep bare numerals that a file declares as strings as text, unless they are evidently quantities."""
    if not given.is_declared_text or given.merges_spellings or suggests_measurement(name):
        return None
    has_many_fractions = numbers.dtype.is_float() and numbers.n_unique() > MAX_FEW_LEVELS
    if has_many_fractions and not find_label_evidence(name, cells, numbers, is_forced=True):
        return None
    description = "the numerals stay text, because the file declares them as strings"
    return ParsingDecision(name, "declared type", description, ("ratio",))


def find_merged_labels(
    name: str, cells: pl.Series, given: Notation, values: pl.Series, notation: Notation
) -> ParsingDecision | None:
    """Keep the cells as text if their parse, `values` in `notation`, merges distinct labels."""
    is_forced = given.merges_spellings is False
    may_merge = values.dtype.is_numeric() if is_forced else values.dtype.is_float()
    if given.merges_spellings or not may_merge or (notation.unit and not is_forced):
        return None
    return find_label_evidence(name, cells, values, is_forced)


def would_lose_digits(name: str, cells: pl.Series, numbers: pl.Series) -> bool:
    """Return whether the cells are codes. The zero in month 03, or in a price of 0120, is only padding."""
    if not are_digit_codes(cells, numbers):
        return False
    return not (suggests_measurement(name) and (numbers < MAX_EXACT_INTEGER).all())


def are_numeric_labels(
    name: str, cells: pl.Series, given: Notation, numbers: pl.Series, notation: Notation, has_invalid: bool
) -> bool:
    """Return whether cells that parse as numbers are labels, as 01234 and 4WD are.

    `given` is the notation before the parse, and `notation` the one that it found.
    """
    if not numbers.dtype.is_numeric() or given.unit or given.magnitudes or given.negative_suffix:
        return False
    valid_cells = cells.str.strip_chars().filter(numbers.is_not_null())
    # Coordinates are often padded, as in 070.5 W.
    if not notation.negative_suffix and would_lose_digits(name, valid_cells, numbers.drop_nulls()):
        return True
    if suggests_code(name) and (notation.unit or has_invalid or valid_cells.str.contains(" ").any()):
        return True
    if notation.has_limits and not given.has_limits and _are_ranges(valid_cells, numbers):
        return True
    if not (notation.unit or (notation.magnitudes and not suggests_amount(name))):
        return False
    is_atypical = has_invalid or numbers.n_unique() <= min(MAX_FEW_LEVELS, len(valid_cells) / 3)
    return is_atypical and valid_cells.str.contains("^[0-9]+[A-Z]+$").all()


def _are_ranges(cells: pl.Series, numbers: pl.Series) -> bool:
    """Return whether cells with limits are ordinal levels (0, 1, 2, 3+; <=50K, >50K), and not readings."""
    distinct = cells.unique()
    has_plus = distinct.str.contains(r".\+")
    exact_count = (~(has_plus | distinct.str.contains("^[<>≤≥]"))).sum()
    if exact_count > MAX_FEW_LEVELS:
        return False
    are_recurring_integers = numbers.dtype.is_integer() and len(cells) >= 2 * len(distinct)
    return not exact_count or has_plus.any() or are_recurring_integers
