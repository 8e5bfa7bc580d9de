"""The rows of an index at one moment. An update makes a new snapshot, so a search never sees part of one."""

__lazy_modules__ = ["numpy.typing"]

from collections.abc import Set
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nearkin.search.core.collection import Collection
from nearkin.search.core.request import ItemSequence
from nearkin.search.core.row_ids import RowIds
from nearkin.search.core.row_labels import LabelDigest

MAX_REMOVED_FRACTION = 1 / 3  # of the slots. So compaction costs amortized constant time per removed row.


class Snapshot(NamedTuple):
    collection: Collection
    row_ids: RowIds
    label_digest: LabelDigest

    def get_live_items(self) -> ItemSequence:
        items = self.collection.items
        return items if self.row_ids.live_mask is None else items[self.row_ids.live_slots]

    def with_new_rows(self, items: object, encoded_items: ItemSequence) -> "Snapshot":
        """Append the user's `items`, which the collection has encoded as `encoded_items`."""
        if not len(encoded_items):
            return self
        return Snapshot(
            self.collection.with_appended_items(encoded_items),
            self.row_ids.with_new_rows(len(encoded_items)),
            self.label_digest.with_rows(items, self.row_ids.assigned_count),
        )

    def without_rows(self, rows: ArrayLike | Set[int]) -> "Snapshot":
        """Hide the ids `rows`, and release the removed slots once there are enough of them."""
        row_ids = self.row_ids.without_rows(rows)
        if row_ids.live_mask is None or row_ids.live_count == self.row_ids.live_count:
            return self
        snapshot = Snapshot(self.collection.with_live_mask(row_ids.live_mask), row_ids, self.label_digest)
        releasable_mask = row_ids.live_mask[self.collection.pinned_row_count :]
        removed_count = len(releasable_mask) - np.count_nonzero(releasable_mask)
        return (
            snapshot.compact_slots()
            if removed_count > MAX_REMOVED_FRACTION * len(releasable_mask)
            else snapshot
        )

    def compact_slots(self) -> "Snapshot":
        """Return the same rows without the removed slots. Search structures are built again on first use."""
        if self.row_ids.live_mask is None:
            return self
        keep_mask = self.row_ids.live_mask.copy()
        keep_mask[: self.collection.pinned_row_count] = True
        keep_mask[0] |= not keep_mask.any()  # A collection cannot be empty.
        slots = np.flatnonzero(keep_mask)
        collection, row_ids = (
            self.collection.with_selected_rows(slots),
            self.row_ids.with_selected_slots(slots),
        )
        if row_ids.live_mask is not None:
            collection = collection.with_live_mask(row_ids.live_mask)
        return Snapshot(collection, row_ids, self.label_digest)
