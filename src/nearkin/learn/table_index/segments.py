"""Stored rows that an update does not copy."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from nearkin.arrays.rows import count_rows, take_rows
from nearkin.data import ItemValues
from nearkin.learn.table_index.results import MAX_QUOTED_COLUMNS, to_index_series
from nearkin.learn.training.stored_rows import concatenate_items

MAX_SERIAL_ROWS = 1000  # A frame selects on the thread pool, for which a busy machine waits milliseconds.

type Rows = pl.DataFrame | ItemValues


@dataclass(frozen=True, eq=False)
class RowSegments:
    """The rows of the last fit, and those added since. A removed row keeps its slot until the next fit.

    The two are not chunks of one frame, since Polars copies a chunked column of lists at each selection.
    """

    base: Rows
    tail: Rows | None = None  # It has the dtypes of `base`.
    live_slots: np.ndarray | None = None  # None if no row was removed

    @property
    def slot_count(self) -> int:
        return count_rows(self.base) + (0 if self.tail is None else count_rows(self.tail))

    def append_rows(self, rows: Rows) -> Self:
        start, slots = self.slot_count, self.live_slots
        if slots is not None:
            slots = np.concatenate([slots, np.arange(start, start + count_rows(rows))])
        tail = rows if self.tail is None else concatenate_rows(self.tail, rows)
        return replace(self, tail=tail, live_slots=slots)

    def filter_rows(self, keep_mask: np.ndarray) -> Self:
        slots = np.flatnonzero(keep_mask) if self.live_slots is None else self.live_slots[keep_mask]
        return replace(self, live_slots=slots)

    def select_columns(self, names: list[str]) -> Self:
        """Return some columns of a frame, without a copy."""
        base, tail = (
            pl.DataFrame([frame[name] for name in names]) if isinstance(frame, pl.DataFrame) else None
            for frame in (self.base, self.tail)
        )
        assert base is not None
        return replace(self, base=base, tail=tail)

    def take_rows(self, rows: np.ndarray) -> Rows:
        """Return the live rows at the positions `rows`."""
        return self._take_slots(rows if self.live_slots is None else self.live_slots[rows])

    def get_live_rows(self) -> Rows:
        if self.live_slots is not None:
            return self._take_slots(self.live_slots)
        return self.base if self.tail is None else concatenate_rows(self.base, self.tail)

    def get_removed_rows(self) -> Rows:
        is_removed = np.full(self.slot_count, self.live_slots is not None)
        is_removed[self.live_slots] = False
        return self._take_slots(np.flatnonzero(is_removed))

    def get_column(self, name: str) -> pl.Series:
        """Return the live cells of one column of a frame."""
        frames = (frame for frame in (self.base, self.tail) if isinstance(frame, pl.DataFrame))
        cells = pl.concat([frame.get_column(name) for frame in frames])
        return cells if self.live_slots is None else cells[to_index_series(self.live_slots)]

    def _take_slots(self, slots: np.ndarray) -> Rows:
        base_count = count_rows(self.base)
        if self.tail is None or (is_in_base := slots < base_count).all():
            return _take_rows(self.base, slots)
        rows = concatenate_rows(
            _take_rows(self.base, slots[is_in_base]), _take_rows(self.tail, slots[~is_in_base] - base_count)
        )
        if is_in_base[: np.count_nonzero(is_in_base)].all():
            return rows
        return _take_rows(rows, np.argsort(np.argsort(~is_in_base, kind="stable")))


class LiveColumns(Mapping[str, pl.Series]):
    """The columns `names` of `segments`, each gathered on first use, and the complete columns `known`."""

    def __init__(self, segments: RowSegments, names: list[str], known: Mapping[str, pl.Series]) -> None:
        self._segments, self._names, self._columns = segments, dict.fromkeys(names), dict(known)

    def __getitem__(self, name: str) -> pl.Series:
        if name not in self._columns:
            if name not in self._names:
                raise KeyError(name)
            self._columns[name] = self._segments.get_column(name)
        return self._columns[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def concatenate_rows(first: Rows, second: Rows) -> Rows:
    """Concatenate items, or frames of one schema."""
    if isinstance(first, pl.DataFrame) and isinstance(second, pl.DataFrame):
        return first.vstack(second).rechunk()
    assert not isinstance(first, pl.DataFrame) and not isinstance(second, pl.DataFrame)
    return concatenate_items(first, second, None)


def _take_rows(rows: Rows, positions: np.ndarray) -> Rows:
    if not isinstance(rows, pl.DataFrame):
        return take_rows(rows, positions)
    indices = to_index_series(positions)
    if len(positions) > MAX_SERIAL_ROWS or rows.width > MAX_QUOTED_COLUMNS:
        return rows[indices]
    return pl.DataFrame([column[indices] for column in rows.get_columns()])
