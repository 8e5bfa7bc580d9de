"""Map the row ids that users see to the slots of a collection. Only renumbering reuses an id."""

__lazy_modules__ = ["numpy.typing"]

from collections.abc import Set
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nearkin.errors import InputError
from nearkin.search.core.buffers import RowBuffer
from nearkin.search.core.results import ResultT, to_numpy


class RowIds(NamedTuple):
    """The ids `range(assigned_count)`. They ascend with the slots, so both order tied neighbors alike."""

    assigned_count: int
    live_count: int
    slot_ids: RowBuffer | None = None  # None while each id is its own slot
    live_slot_mask: RowBuffer | None = None  # None while every slot is live

    @classmethod
    def from_live_ids(
        cls, live_ids: np.ndarray | None, live_count: int, assigned_count: int | None
    ) -> "RowIds":
        """Return the ids of `live_count` live slots. The arguments may come from a file."""
        if live_ids is None or assigned_count is None:
            return cls(live_count, live_count)
        has_valid_layout = (live_ids.dtype, live_ids.shape) == (np.int64, (live_count,))
        if not (has_valid_layout and (np.diff(live_ids, prepend=-1, append=assigned_count) > 0).all()):
            raise InputError(
                f"The index's row numbers are damaged: expected {live_count:,} ascending ones below "
                f"{assigned_count:,}. Build the index again."
            )
        return cls(assigned_count, live_count, RowBuffer(live_ids))

    @property
    def live_mask(self) -> np.ndarray | None:
        return self.live_slot_mask.rows if self.live_slot_mask else None

    @property
    def slot_count(self) -> int:
        return self.assigned_count if self.slot_ids is None else len(self.slot_ids.rows)

    @property
    def live_slots(self) -> np.ndarray:
        return np.arange(self.slot_count) if self.live_mask is None else np.flatnonzero(self.live_mask)

    @property
    def live_ids(self) -> np.ndarray:
        return self._get_ids(self.live_slots)

    def with_new_rows(self, row_count: int) -> "RowIds":
        """Assign the next `row_count` ids to as many new slots."""
        stop = self.assigned_count + row_count
        return RowIds(
            stop,
            self.live_count + row_count,
            self.slot_ids and self.slot_ids.with_rows(np.arange(self.assigned_count, stop)),
            self.live_slot_mask and self.live_slot_mask.with_rows(np.ones(row_count, bool)),
        )

    def without_rows(self, rows: ArrayLike | Set[int]) -> "RowIds":
        """Mark the slots of the ids `rows` as removed."""
        ids = np.unique(list(rows) if isinstance(rows, Set) else to_numpy(rows))
        if ids.size and ids.dtype.kind not in "iu":
            raise InputError(
                f"rows must be integer row numbers; got dtype {ids.dtype}. "
                "For a mask, pass np.flatnonzero(mask)."
            )
        if (unknown := ids[(ids < 0) | (ids >= self.assigned_count)]).size:
            raise InputError(
                f"There is no row {unknown[0]}: rows must be from 0 to {self.assigned_count - 1}. "
                "No row was removed."
            )
        ids = ids.astype(np.int64)
        slots = np.minimum(self.find_slots(ids), self.slot_count - 1)
        live_mask = np.ones(self.slot_count, bool) if self.live_mask is None else self.live_mask.copy()
        if (repeated := ids[~live_mask[slots] | (self._get_ids(slots) != ids)]).size:
            raise InputError(f"Row {repeated[0]} has been removed already. No further row was removed.")
        live_mask[slots] = False
        return self._replace(live_count=self.live_count - len(ids), live_slot_mask=RowBuffer(live_mask))

    def renumber_live_rows(self) -> "RowIds":
        """Give the live slots the ids `range(live_count)`, without moving them."""
        if self.live_mask is None:
            return RowIds(self.live_count, self.live_count)
        # A removed slot repeats the id before it, so a binary search for an id finds its live slot first.
        slot_ids = np.cumsum(self.live_mask, dtype=np.int64)
        slot_ids -= 1
        return RowIds(self.live_count, self.live_count, RowBuffer(slot_ids), self.live_slot_mask)

    def find_slots(self, ids: np.ndarray) -> np.ndarray:
        """Return the slot of each of the live `ids`."""
        return ids if self.slot_ids is None else np.searchsorted(self.slot_ids.rows, ids)

    def with_selected_slots(self, slots: np.ndarray) -> "RowIds":
        """Keep only the ascending `slots`, which include every live one."""
        mask = self.live_mask
        live_slot_mask = None if mask is None or len(slots) == self.live_count else RowBuffer(mask[slots])
        return self._replace(slot_ids=RowBuffer(self._get_ids(slots)), live_slot_mask=live_slot_mask)

    def map_to_ids(self, neighbors: ResultT) -> ResultT:
        """Return `neighbors` with ids in place of slots."""
        return neighbors if self.slot_ids is None else neighbors.map_rows(self.slot_ids.rows)

    def resolve_filter(self, where: ArrayLike | None) -> tuple[np.ndarray | None, int]:
        """Return the mask of the live slots that `where` allows (None for all slots), and their count."""
        if where is None:
            return self.live_mask, self.live_count
        mask = to_numpy(where)
        if mask.dtype != bool or mask.shape != (self.assigned_count,):
            raise InputError(
                f"where must be True or False for each of the {self.assigned_count:,} rows, removed ones "
                f"included; got dtype {mask.dtype} and shape {mask.shape}."
            )
        mask = mask.copy() if self.slot_ids is None else mask[self.slot_ids.rows]
        if self.live_mask is not None:
            mask &= self.live_mask
        return mask, int(np.count_nonzero(mask))

    def _get_ids(self, slots: np.ndarray) -> np.ndarray:
        return slots if self.slot_ids is None else self.slot_ids.rows[slots]
