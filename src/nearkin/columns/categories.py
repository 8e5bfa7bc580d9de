"""Categorical levels: which spellings denote one level, and the code of each level."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.data.parsing.decisions import ParsingDecision
from nearkin.data.parsing.notation import (
    FALSE_WORDS,
    TRUE_WORDS,
    are_boolean_words,
    fold_text,
    map_distinct,
    normalize_text,
)
from nearkin.formatting import format_list

UNSEEN_CODE = -1
# This many short codes that differ only in case are an alphabet (a, A, b, B, ...), not typing errors.
_MIN_CASE_SENSITIVE_PAIRS = 10
_MAX_DIRECT_LOOKUP_ROWS = 32  # Up to this, finding the distinct values costs more than it saves.
_MAX_SORTED_LOOKUP_ROWS = 5000  # Up to this, sorting in NumPy is faster than Polars' fixed overhead.
_INTEGER_WITH_DECIMALS = re.compile(r"(-?\d+)\.0+")


class Levels(NamedTuple):
    """Sorted labels, each the most frequent spelling of its level, and the groups of merged spellings."""

    labels: tuple[str, ...]
    merged_spellings: tuple[tuple[str, ...], ...] = ()

    def describe_merges(self, column_name: str) -> ParsingDecision:
        """Return the decision that lists `merged_spellings`."""
        groups = "; ".join(format_list(group, max_count=4) for group in self.merged_spellings[:3])
        description = (
            f"these spellings count as one: {groups}{'; and others' if self.merged_spellings[3:] else ''}"
        )
        return ParsingDecision(column_name, "spellings", description, ("exact-spellings",))


class Codebook:
    """Maps a value, in any spelling or dtype, to the code of its level."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._exact_codes = {normalize_text(label): code for code, label in enumerate(labels)}
        key_codes = {_compute_level_key(label): code for code, label in enumerate(labels)}
        self._key_codes = key_codes if len(key_codes) == len(labels) else {}  # Otherwise case is significant.
        if self._key_codes and are_boolean_words(key_codes):
            self._key_codes = {
                word: code
                for key, code in key_codes.items()
                for word in (TRUE_WORDS if key in TRUE_WORDS else FALSE_WORDS)
            }
        # Another program may have converted the code 01234 to a number.
        self._unpadded_codes = {key.lstrip("0"): code for key, code in key_codes.items() if key[:1] == "0"}

    def encode_label(self, label: str) -> int:
        """Return the code of one label, or `UNSEEN_CODE`."""
        code = self._exact_codes.get(normalize_text(label))
        return self._key_codes.get(_compute_level_key(label), UNSEEN_CODE) if code is None else code

    def encode_values(self, values: pl.Series) -> np.ndarray:
        """Return the codes as floats: NaN for a missing value, and `UNSEEN_CODE` for a new label."""
        if values.null_count() == len(values):
            return np.full(len(values), np.nan)
        if len(values) <= _MAX_DIRECT_LOOKUP_ROWS:
            return self._look_up_codes(values)
        is_numpy_compatible = values.dtype in (pl.Int64, pl.Float64) and not values.has_nulls()
        if is_numpy_compatible and len(values) <= _MAX_SORTED_LOOKUP_ROWS:
            distinct, inverse = np.unique(values.to_numpy(), return_inverse=True)
            return self._look_up_codes(pl.Series(distinct))[inverse]
        return map_distinct(values, lambda distinct: pl.Series(self._look_up_codes(distinct))).to_numpy()

    def _look_up_codes(self, values: pl.Series) -> np.ndarray:
        unpadded_codes = self._unpadded_codes if values.dtype.is_numeric() else {}
        codes = np.full(len(values), np.nan)
        for index, label in enumerate(format_labels(values).to_list()):
            if label is not None:
                code = self.encode_label(label)
                codes[index] = unpadded_codes.get(label, code) if code == UNSEEN_CODE else code
        return codes


def format_labels(values: pl.Series) -> pl.Series:
    """Convert values to text, writing 3.0 as 3."""
    if values.dtype.is_float():
        return (values + 0.0).cast(pl.String).str.strip_suffix(".0")  # Adding zero turns -0 into 0.
    return values.dt.to_string() if values.dtype.is_temporal() else values.cast(pl.String)


def find_levels(values: pl.Series, merges_spellings: bool | None = None) -> Levels:
    """Find the levels of an unnamed series. By default, its values decide whether spellings are merged."""
    if values.dtype != pl.String:
        return Levels(tuple(format_labels(values.drop_nulls().unique().sort())))
    counts = _count_spellings(values)
    spellings = list(counts)
    groups = _group_spellings(spellings, _compute_level_key)
    if merges_spellings is False or (merges_spellings is None and _is_case_sensitive_code(groups, counts)):
        groups = _group_spellings(spellings, normalize_text)
    elif are_boolean_words(groups):
        groups = _group_spellings(spellings, lambda spelling: str(_compute_level_key(spelling) in TRUE_WORDS))
    sorted_groups = sorted(groups.values())
    return Levels(
        tuple(group[0] for group in sorted_groups),
        tuple(tuple(group) for group in sorted_groups if group[1:]),
    )


def has_case_sensitive_classes(labels: pl.Series) -> bool:
    """Return whether labels that differ only in case are too short, or too frequent, to be typing errors."""
    counts = _count_spellings(labels)
    groups = _group_spellings(list(counts), fold_text)
    return not _are_conventional_pairs(groups) and any(
        len(key) <= 2 or _is_frequent_variant(group, counts)
        for key, group in groups.items()
        if len(set(map(normalize_text, group))) > 1
    )


def _count_spellings(values: pl.Series) -> dict[str, int]:
    """Count each spelling, the most frequent first."""
    return dict(values.drop_nulls().value_counts().sort("count", "", descending=[True, False]).rows())


def _is_case_sensitive_code(groups: dict[str, list[str]], counts: dict[str, int]) -> bool:
    """Return whether case distinguishes short codes, as in the genotypes AA, Aa and aa."""
    if _are_conventional_pairs(groups) or any(len(key) > 2 for key in groups):
        return False
    if len(groups) == 1 or len(counts) - len(groups) >= _MIN_CASE_SENSITIVE_PAIRS:
        return True
    return any(
        len(key) == 1 and key.isalpha() and _is_frequent_variant(group, counts)
        for key, group in groups.items()
    )


def _are_conventional_pairs(groups: dict[str, list[str]]) -> bool:
    return are_boolean_words(groups) or groups.keys() in ({"m", "f"}, {"male", "female"})


def _is_frequent_variant(group: list[str], counts: dict[str, int]) -> bool:
    return len(group) > 1 and counts[group[1]] >= max(5, counts[group[0]] / 4)


def _compute_level_key(label: str) -> str:
    """Fold case and whitespace, and remove a final period or zero decimals."""
    key = fold_text(label)
    key = key.removesuffix(".") if key[-2:-1].isalnum() else key
    return match[1] if key.endswith("0") and (match := _INTEGER_WITH_DECIMALS.fullmatch(key)) else key


def _group_spellings(spellings: list[str], compute_key: Callable[[str], str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for spelling in spellings:
        groups.setdefault(compute_key(spelling), []).append(spelling)
    return groups
