"""Recognize the one value of a constant column, which a model file must not contain.

If `add` brings other values, the stored rows lack the column. Treating that value as missing everywhere keeps
them equal to the new rows and queries that have it.
"""

import numpy as np
import polars as pl

from nearkin.columns.categories import format_labels
from nearkin.data.hashing import compute_row_hashes

CONSTANT_DIGEST_OPTION = "constant_digest"  # a key of `Column.options`
DISCARDED_BITS = 16  # The full hash of a short value could be inverted.


def compute_value_digests(values: pl.Series) -> np.ndarray:
    """Hash each parsed value, whatever its dtype, case and surrounding spaces."""
    labels = format_labels(values.alias("")).str.strip_chars().str.to_lowercase()
    return compute_row_hashes(labels) >> np.uint64(DISCARDED_BITS)
