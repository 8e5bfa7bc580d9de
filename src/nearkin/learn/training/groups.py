"""Group labels as hashes, so that added rows can join a stored group and no label is saved."""

import numpy as np
import polars as pl

from nearkin.data import ColumnLike, ingest_column
from nearkin.data.hashing import compute_row_hashes
from nearkin.errors import InputError
from nearkin.formatting import format_count

NO_GROUP = np.uint64(0)


def hash_group_labels(groups: ColumnLike | None, row_count: int) -> np.ndarray | None:
    """Return a hash of each row's group label, ignoring case and padding, or `NO_GROUP` if it is missing."""
    if groups is None:
        return None
    labels = ingest_column(groups).values
    if len(labels) != row_count:
        raise InputError(
            f"There are {format_count(row_count, 'row')} but {len(labels):,} groups. "
            "Pass one label in `groups` for each row."
        )
    if labels.dtype.is_numeric():  # As text, so that 7, 7.0 and "7" in different batches are one group.
        labels = labels.fill_nan(None) if labels.dtype.is_float() else labels
        labels = labels.cast(pl.String).str.strip_suffix(".0")
    elif labels.dtype in (pl.String, pl.Categorical, pl.Enum):
        labels = labels.cast(pl.String).str.strip_chars().str.to_lowercase()
    return np.where(labels.is_null().to_numpy(), NO_GROUP, compute_row_hashes(labels))


def encode_groups(group_hashes: np.ndarray | None) -> np.ndarray | None:
    """Return a code for each row's group. A row without a group is a group by itself."""
    if group_hashes is None:
        return None
    codes, is_ungrouped = np.unique(group_hashes, return_inverse=True)[1], group_hashes == NO_GROUP
    return np.where(is_ungrouped, codes.max() + np.cumsum(is_ungrouped), codes)
