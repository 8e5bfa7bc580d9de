"""Detect a pandas Series whose labels are in another order than the rows that it describes."""

import sys
from typing import NamedTuple

import numpy as np

from nearkin.arrays.hashing import mix_bits
from nearkin.errors import InputError


class LabelDigest(NamedTuple):
    """Two checksums of the rows' pandas labels, which are not stored themselves.

    Each is a sum over the rows, to which a row without a label, or labeled with its row number, adds 0.
    """

    unordered: int = 0
    ordered: int = 0

    def with_rows(self, items: object, start: int = 0) -> "LabelDigest":
        """Add the labels of `items`, if they have any. `start` is the row number of the first."""
        pandas = sys.modules.get("pandas")
        if pandas is None or not isinstance(items, pandas.DataFrame | pandas.Series):
            return self
        labels = items.index
        if labels.equals(pandas.RangeIndex(start, start + len(labels))):
            return self
        if labels.dtype.kind in "iu" and not labels.hasnans:
            keys = labels.to_numpy()
        else:
            keys = pandas.util.hash_pandas_object(labels, categorize=False).to_numpy()
        label_hashes, row_hashes = mix_bits(keys), mix_bits(np.arange(start, start + len(labels)))
        unordered = (label_hashes - row_hashes).sum()
        ordered = ((label_hashes - row_hashes) * (row_hashes | 1)).sum()
        return LabelDigest((self.unordered + int(unordered)) % 2**63, (self.ordered + int(ordered)) % 2**63)

    def check_order(self, values: object, name: str, role: str) -> None:
        """Reject a Series that has the labels of the `role`, or their row numbers, in another order."""
        digest = LabelDigest().with_rows(values)
        has_same_labels = digest.unordered == self.unordered
        has_shuffled_row_numbers = digest.unordered == 0 and digest.ordered != 0
        if digest != self and (has_same_labels or has_shuffled_row_numbers):
            raise InputError(
                f"{name} is a pandas Series whose index is in another order than the {role}. Pass "
                f"{name}.loc[{role}.index] to match by label, or {name}.to_numpy() to match by position."
            )
