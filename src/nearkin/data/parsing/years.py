"""Two-digit years: which field of a date holds one, and in which century it lies."""

from datetime import date
from typing import cast

import polars as pl

from nearkin.data.name_hints import suggests_birth_date, suggests_future_date

DEFAULT_FIRST_YEAR = 1940
_POSIX_PIVOT = 69  # From this one, a two-digit year is in the 1900s by any convention.
_MIN_DISTINCT_DAYS = 20


def expand_years(years: pl.Expr, first_year: int) -> pl.Expr:
    """Convert two-digit years to those in the hundred years from `first_year`, as text."""
    offsets = (years.cast(pl.Int32, strict=False) + 100 - first_year % 100) % 100
    return (first_year + offsets).cast(pl.String)


def infer_first_year(name: str, years: pl.Series) -> int | None:
    """Return the start of the hundred years in which the two-digit `years` lie, or None if undecidable."""
    current_year = date.today().year
    if suggests_birth_date(name):
        return current_year - 99
    if suggests_future_date(name):
        return current_year - 50
    if not years.is_between(DEFAULT_FIRST_YEAR % 100, _POSIX_PIVOT - 1).any():
        return DEFAULT_FIRST_YEAR
    return current_year - 99 if (years >= _POSIX_PIVOT).any() else None


def infer_year_first(first: pl.Series, middle: pl.Series, last: pl.Series) -> bool | None:
    """Return whether dates with three fields of two digits start with the year, or None if undecidable."""
    if (middle.is_between(1, 12) & last.is_between(1, 31)).sum() < 0.95 * len(first):
        return False
    if 20 * (~first.is_between(1, 31)).sum() > len(first):
        return True
    # Days vary more than years do. Read as years, these would also run into the future.
    first_count, last_count = first.n_unique(), last.n_unique()
    is_past = cast(int, first.max()) <= date.today().year % 100
    if is_past and last.max() in (30, 31) and last_count >= _MIN_DISTINCT_DAYS and last_count > first_count:
        return True
    return None if last_count > max(2, first_count) else False
