"""Encode the strings in a table as numbers, for the metrics that compare categories."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from hashlib import blake2b

import numpy as np

from nearkin.distances.row_validation import (
    check_exact_integers,
    is_missing_cell,
    to_cell_matrix,
    to_float_column,
)
from nearkin.errors import RowError


def find_string_columns(cells: np.ndarray) -> list[int]:
    """Return the indices of the columns that hold any string."""
    if cells.dtype.kind not in "OUT":
        return []
    return [index for index, column in enumerate(cells.T) if any(isinstance(cell, str) for cell in column)]


def get_ordered_levels(items: object) -> dict[int, Sequence[Hashable]]:
    """Return the levels of a data frame's pandas ordered categoricals or Polars enums, by column index."""
    return {
        index: list(dtype.categories)
        for index, dtype in enumerate(getattr(items, "dtypes", ()) if hasattr(items, "columns") else ())
        if getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum"
    }


def encode_categories(
    items: object,
    role: str,
    nominal: Collection[int] | None = None,
    levels_by_column: Mapping[int, Sequence[Hashable]] | None = None,
) -> np.ndarray:
    """Return the cells as numbers.

    Columns in `levels_by_column` become ranks. Strings in the `nominal` columns (default: all) become codes.
    """
    cells, levels_by_column = to_cell_matrix(items, role), levels_by_column or {}
    if cells.dtype.kind not in "OUT" and not levels_by_column:
        if cells is not items:
            check_exact_integers(items, cells, role)
        return cells
    rows = np.empty(cells.shape)
    for index, column in enumerate(cells.astype(object).T):
        if index in levels_by_column:
            rows[:, index] = _rank_levels(column, levels_by_column[index], role, index)
            continue
        if nominal is None or index in nominal:
            codes = {cell: _hash_category(cell) for cell in set(column) if isinstance(cell, str)}
            column = np.array([codes.get(cell, cell) for cell in column], dtype=object)
        rows[:, index] = to_float_column(column, role, index)
    check_exact_integers(items, rows, role)
    return rows


def _hash_category(category: str) -> float:
    """Return 52 bits of a hash, so that categories unseen at fit time still differ from one another.

    Saved indexes contain these codes, so they must never change.
    """
    digest = blake2b(category.encode(errors="surrogatepass"), digest_size=8).digest()
    return float(2**52 + (int.from_bytes(digest) >> 12))


def _rank_levels(column: np.ndarray, levels: Sequence[Hashable], role: str, column_index: int) -> list[float]:
    ranks = {level: float(rank) for rank, level in enumerate(levels)}
    for row, cell in enumerate(column):
        if not is_missing_cell(cell) and cell not in ranks:
            raise RowError(
                row,
                f", column {column_index} of the {role} holds {cell!r}, which is not among its levels "
                f"{list(levels)}. Add it to ordinal=.",
            )
    return [ranks.get(cell, np.nan) for cell in column]
