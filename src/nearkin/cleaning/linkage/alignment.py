"""Pair the columns of two lists: as the user maps them, then by name, then by content."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.cleaning.linkage.columns import ListColumn, Role
from nearkin.data import find_column, match_columns
from nearkin.data.hashing import compute_row_hashes
from nearkin.distances.tfidf import TfIdf
from nearkin.errors import InputError
from nearkin.log import log_info
from nearkin.search.pairs import pairwise

PROFILE_ROW_COUNT = 2000
MIN_PROFILE_SIMILARITY = 0.3
RANGE_QUANTILES = (0.05, 0.95)


class ColumnPair(NamedTuple):
    """A column with no counterpart still counts towards the similarity of whole rows."""

    left: ListColumn | None
    right: ListColumn | None


def align_columns(
    left: list[ListColumn], right: list[ListColumn], column_mapping: Mapping[str, str] | None
) -> list[ColumnPair]:
    """Return each column once, in the order of `left`."""
    left_columns, right_columns = ({column.name: column for column in side} for side in (left, right))
    mapping = _resolve_mapping(column_mapping, list(left_columns), list(right_columns))

    def list_unpaired() -> tuple[list[str], list[str]]:
        paired_names = set(mapping.values())
        return (
            [name for name in left_columns if name not in mapping],
            [name for name in right_columns if name not in paired_names],
        )

    left_names, right_names = list_unpaired()
    for first, second in match_columns(right_names, left_names).items():
        if not _are_numbers_and_words(left_columns[first], right_columns[second]):
            mapping[first] = second
    left_names, right_names = list_unpaired()
    by_content = _pair_by_content(
        [left_columns[n] for n in left_names], [right_columns[n] for n in right_names]
    )
    if by_content:
        pairs = ", ".join(f"{first!r} with {second!r}" for first, second in by_content.items())
        log_info(f"By their content, paired {pairs}. To change that, use --map (in Python, column_mapping=).")
    mapping |= by_content
    return [
        *(_unify_roles(column, right_columns.get(mapping.get(column.name))) for column in left),  # type: ignore[arg-type]
        *(ColumnPair(None, right_columns[name]) for name in list_unpaired()[1]),
    ]


def _resolve_mapping(
    column_mapping: Mapping[str, str] | None, left_names: list[str], right_names: list[str]
) -> dict[str, str]:
    if column_mapping is None:
        return {}
    if not isinstance(column_mapping, Mapping):
        raise InputError(
            f"column_mapping must map names in left to names in right, but is {column_mapping!r}."
        )
    mapping = {
        find_column(left_names, str(first)): find_column(right_names, str(second))
        for first, second in column_mapping.items()
    }
    if len(set(mapping.values())) < len(column_mapping):
        raise InputError(f"column_mapping must name each column once, but is {dict(column_mapping)!r}.")
    return mapping


def _are_numbers_and_words(*columns: ListColumn) -> bool:
    """Such columns never agree, although they may share a name, as a UTC offset and a time zone do."""
    return any(column.numbers is not None for column in columns) and any(
        column.role is Role.TEXT and not column.values.str.contains("[0-9]").any() for column in columns
    )


def _pair_by_content(left: list[ListColumn], right: list[ListColumn]) -> dict[str, str]:
    """Pair the columns whose values are more like each other's than like any other column's."""
    left, right = ([c.to_text() for c in side if c.role is not Role.STRUCTURED] for side in (left, right))
    if not (left and right):
        return {}
    left_texts, right_texts = ([_sample_distinct_text(c.values) for c in side] for side in (left, right))
    similarities = 1 - pairwise(left_texts, right_texts, metric=TfIdf("characters", size=4, idf=False))
    similarities *= [[not _have_disjoint_ranges(first, second) for second in right] for first in left]
    return {
        left[row].name: right[best].name
        for row, best in enumerate(similarities.argmax(axis=1))
        if similarities[:, best].argmax() == row and similarities[row, best] >= MIN_PROFILE_SIMILARITY
    }


def _have_disjoint_ranges(*columns: ListColumn) -> bool:
    """Any two columns of numbers share many digit sequences, so their magnitudes must agree too."""
    numbers = [c.numbers.gather(c.indices).drop_nulls() for c in columns if c.numbers is not None]
    ranges = [np.quantile(values.to_numpy(), RANGE_QUANTILES) for values in numbers if len(values)]
    return len(ranges) == 2 and (ranges[0][0] > ranges[1][1] or ranges[1][0] > ranges[0][1])


def _sample_distinct_text(values: pl.Series) -> str:
    """Sampling by hash selects the same values from both lists."""
    distinct = values.drop_nulls().unique()
    return " ".join(distinct.gather(np.argsort(compute_row_hashes(distinct))[:PROFILE_ROW_COUNT]))


def _unify_roles(left: ListColumn, right: ListColumn | None) -> ColumnPair:
    if right is None or (left.role is right.role and left.values.dtype == right.values.dtype):
        return ColumnPair(left, right)
    if Role.STRUCTURED in (left.role, right.role):
        raise InputError(
            f"Column {left.name!r} of left is of kind {left.column.kind}, and cannot be compared with "
            f"{right.name!r} of right, of kind {right.column.kind}. Write both alike, or drop them."
        )
    if left.numbers is not None and right.numbers is not None:  # One list has rounded the quantity.
        return ColumnPair(left.to_quantity(), right.to_quantity())
    return ColumnPair(left.to_text(), right.to_text())
