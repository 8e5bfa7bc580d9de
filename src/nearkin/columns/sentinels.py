"""Numbers such as -9999 that may denote a missing value."""

import re
from dataclasses import replace

import polars as pl

from nearkin.columns.evidence import ColumnEvidence
from nearkin.data import Notation
from nearkin.data.parsing.cells import NUMERIC_DTYPES
from nearkin.data.parsing.decisions import ParsingDecision

_CERTAIN_SENTINEL = re.compile(r"-9{2,}(\.9+)?")
_POSSIBLE_SENTINEL = re.compile(r"-?(9{2,}(\.9+)?|([78])\3{2,}|3276[78])|65535|-[1-9]0{2,}")
_MIN_OTHER_VALUES = 5


def find_sentinels(column: ColumnEvidence) -> list[str]:
    """Return the extremes that look like a code, recur, and lie far outside the other values."""
    if (
        column.dtype not in NUMERIC_DTYPES
        or not column.present_count
        or column.notation.sentinels is not None
    ):
        return []
    extremes = {f"{value:g}": value for value in (column.min_value, column.max_value)}
    candidates = {
        text: value
        for text, value in extremes.items()
        if _POSSIBLE_SENTINEL.fullmatch(text) and abs(float(text) - value) < 1e-3
    }
    if not candidates:
        return []
    others = column.values.filter(~column.values.is_in(list(candidates.values()))).cast(pl.Float64)
    if others.n_unique() < _MIN_OTHER_VALUES:
        return []
    low, high = others.to_numpy().min(), others.to_numpy().max()
    return [
        text
        for text, value in candidates.items()
        if (column.values == value).sum() > 1
        and (max(low - value, value - high) > high - low or value < 0 <= low)
    ]


def add_certain_sentinels(column: ColumnEvidence) -> Notation:
    """Return the column's notation with the sentinels that have no other interpretation: negative nines."""
    if column.keep_numeric:
        return column.notation
    sentinels = tuple(float(text) for text in find_sentinels(column) if _CERTAIN_SENTINEL.fullmatch(text))
    return replace(column.notation, sentinels=sentinels) if sentinels else column.notation


def describe_sentinels(name: str, column: ColumnEvidence) -> list[ParsingDecision]:
    """Return a decision for each sentinel that is missing, and each possible one that is still a value."""
    cause = "recurs far outside the other values"
    return [
        ParsingDecision(name, "sentinel", f"{value:g} {cause}, and is taken as missing", ("no-sentinels",))
        for value in column.notation.sentinels or ()
    ] + [
        ParsingDecision(name, "sentinel", f"{text} {cause}, but is kept as a value", (f"missing:{text}",))
        for text in find_sentinels(column)
    ]
