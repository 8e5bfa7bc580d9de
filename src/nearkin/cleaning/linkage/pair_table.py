"""The table that shows pairs of records side by side."""

import numpy as np
import polars as pl

from nearkin.cleaning.linkage.records import Records
from nearkin.cleaning.linkage.scoring import CandidatePairs
from nearkin.data import Table

UNCERTAIN_PROBABILITIES = 0.1, 0.9


def find_uncertain_pairs(probabilities: np.ndarray) -> np.ndarray:
    """Return the indices of the pairs that a person should review, the most probable first."""
    low, high = UNCERTAIN_PROBABILITIES
    (indices,) = np.nonzero((probabilities >= low) & (probabilities <= high))
    return indices[np.argsort(-probabilities[indices], kind="stable")]


def build_similarity_columns(
    records: Records, pairs: CandidatePairs, pair_indices: np.ndarray
) -> dict[str, pl.Series]:
    """Return `similarity.<column>` for each field. An index of -1 gives nulls."""
    indices = _to_nullable(pair_indices)
    return {
        f"similarity.{field.name}": pl.Series(column, nan_to_null=True)
        .gather(indices)
        .cast(pl.Float64)
        .round(3)
        for field, column in zip(records.paired_fields, pairs.comparisons.fields.T, strict=True)
    }


def build_pair_table(
    records: Records,
    pairs: CandidatePairs,
    probabilities: np.ndarray,
    pair_indices: np.ndarray,
    tables: tuple[Table, Table],
    left_rows: np.ndarray,
    right_rows: np.ndarray,
) -> pl.DataFrame:
    """Return the columns that `match_records` documents. A pair index or row of -1 gives nulls."""
    rows = {"left": _to_nullable(left_rows), "right": _to_nullable(right_rows)}
    columns = {f"{side}_row": side_rows for side, side_rows in rows.items()}
    columns["match_probability"] = pl.Series(probabilities).gather(_to_nullable(pair_indices))
    columns |= build_similarity_columns(records, pairs, pair_indices)
    for (side, side_rows), table in zip(rows.items(), tables, strict=True):
        columns |= {f"{side}.{cells.name}": cells.alias("").gather(side_rows) for cells in table.cells}
    return pl.DataFrame(columns)


def _to_nullable(indices: np.ndarray) -> pl.Series:
    return pl.Series(indices, dtype=pl.Int64).set(pl.Series(indices < 0), None)
