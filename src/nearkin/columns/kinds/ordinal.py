"""Ordered categories, compared by the difference of their ranks."""

import numpy as np
import polars as pl

from nearkin.columns.categories import UNSEEN_CODE, Codebook
from nearkin.columns.evidence import ColumnEvidence
from nearkin.columns.kinds.base import FittedColumn, Kind
from nearkin.columns.ordinal_scales import find_known_order, find_scale_positions
from nearkin.data.parsing.cells import NUMERIC_DTYPES
from nearkin.data.parsing.notation import map_distinct
from nearkin.errors import InputError
from nearkin.formatting import format_list


class OrdinalKind(Kind):
    name = "ordinal"
    is_ranked = True
    display_name = "ordered"

    def detect_column(self, column: ColumnEvidence) -> str | None:
        if column.level_order:
            return "its type gives the order of its levels"
        if (
            column.dtype == "text"
            and len(column.levels.labels) > 2
            and find_known_order(column.levels.labels)
        ):
            return "its levels have a known order"
        return None

    def fit_levels(self, column: ColumnEvidence) -> tuple[str, ...]:
        labels = column.levels.labels
        if column.level_order:
            codebook = Codebook(column.level_order)
            if unranked := [label for label in labels if codebook.encode_label(label) == UNSEEN_CODE]:
                raise InputError(
                    f"The order given for column {column.name!r} lacks {format_list(unranked)}. "
                    "List every level."
                )
            return column.level_order
        if column.dtype != "text":
            return labels
        if all(label.isdecimal() for label in labels):
            return tuple(sorted(labels, key=int))
        if order := find_known_order(labels) or (labels if len(labels) <= 2 else None):
            return order
        raise InputError(
            f"The order of {format_list(labels)} in column {column.name!r} is not known. Give the levels "
            "from low to high, as in --kind 'size=S<M<L' or columns={'size': ['S', 'M', 'L']}."
        )

    def encode_values(self, column: FittedColumn, values: pl.Series) -> np.ndarray:
        ranks = column.codebook.encode_values(values)
        unseen_mask = ranks == UNSEEN_CODE
        if unseen_mask.any() and column.dtype in NUMERIC_DTYPES and values.dtype.is_numeric():
            level_values = pl.Series(column.levels).cast(pl.Float64, strict=False).to_numpy()
            if np.all(np.diff(level_values) > 0):  # A new number is ranked between the adjacent levels.
                interpolated = np.interp(values.to_numpy(), level_values, np.arange(len(level_values)))
                return np.where(unseen_mask, interpolated, ranks)
        if unseen_mask.any() and values.dtype == pl.String:
            new_ranks = map_distinct(
                values.filter(unseen_mask),
                lambda labels: pl.Series([_rank_new_label(column.levels, label) for label in labels]),
            )
            ranks = ranks.copy()
            ranks[unseen_mask] = new_ranks.to_numpy()
            return ranks
        return np.where(unseen_mask, np.nan, ranks)


def _rank_new_label(levels: tuple[str, ...], label: str) -> float:
    """Rank a label between the `levels` of its scale, or at the nearer end. Return NaN if it is on none."""
    positions = find_scale_positions([*levels, label])
    if positions is None:
        return np.nan
    order, level_positions = np.argsort(positions[:-1], kind="stable"), np.sort(positions[:-1])
    return float(np.interp(positions[-1], level_positions, order))
