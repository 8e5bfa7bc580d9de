"""What a file holds of an `IndexedTable`."""

from contextlib import suppress
from dataclasses import replace
from typing import TypedDict, cast

import numpy as np
import polars as pl

from nearkin.data.parsing.lists import get_leaf_dtype
from nearkin.distances.composite import CompositeItems
from nearkin.learn.encoders.base import Encoder
from nearkin.learn.erasure import erase_removed_rows
from nearkin.learn.metadata import Provenance
from nearkin.learn.settings import Settings
from nearkin.learn.table_index.fitting import CellLayout
from nearkin.learn.table_index.queries import make_null_column
from nearkin.learn.table_index.segments import RowSegments
from nearkin.learn.table_index.state import IndexedTable
from nearkin.learn.training.stored_rows import StoredFrame, StoredItems, is_storable
from nearkin.search import Index
from nearkin.search.core.row_labels import LabelDigest

type SharedColumn = tuple[int, bool]  # the part of the index's items that equals it, and whether it is a List


class SavedTable(TypedDict):
    """The fields of `IndexedTable`. In `rows`, each of `shared_columns` has only nulls."""

    settings: Settings
    encoder: Encoder | None
    index: Index | None
    rows: StoredItems | None
    shared_columns: dict[str, SharedColumn]
    layout: CellLayout
    ids: StoredFrame | None
    row_numbers: np.ndarray
    assigned_count: int
    fitted_row_count: int
    changed_row_count: int
    provenance: Provenance
    label_digest: LabelDigest | None


def compact_table(state: IndexedTable) -> IndexedTable:
    """Return `state` without its caches, its removed rows, and the labels and terms that only they had."""
    encoder, index, rows = state.encoder, state.index, state.rows
    if encoder is None or index is None or rows is None:
        return replace(state)
    live_rows = rows.get_live_rows()
    if rows.live_slots is not None:
        encoder, index = erase_removed_rows(encoder, index, rows.get_removed_rows(), live_rows)
    return replace(state, encoder=encoder, index=index, rows=RowSegments(live_rows))


def copy_for_pickle(state: IndexedTable) -> IndexedTable:
    """Return the compacted `state` with new buffers of text.

    A selection from a column of text shares the buffers of all its cells, and `pickle` writes them whole.
    """
    state = compact_table(state)
    if state.rows and isinstance(state.rows.base, pl.DataFrame):
        state = replace(state, rows=RowSegments(pl.DataFrame(list(map(_copy_text, state.rows.base)))))
    return replace(state, ids=None if state.ids is None else _copy_text(state.ids))


def export_table(state: IndexedTable) -> SavedTable:
    """Return the live rows, without this machine's device and threads. Vectors are saved only once."""
    state = compact_table(state)
    index = None if state.index is None else Index.from_state(state.index.get_state())  # no removed slots
    points, rows = None if index is None else index.get_encoded_items(), state.rows and state.rows.base
    items: StoredItems | None
    shared_columns = {}
    if isinstance(rows, pl.DataFrame):
        shared_columns = _find_shared_columns(rows, points) if isinstance(points, CompositeItems) else {}
        columns = (make_null_column(c.name, len(c)) if c.name in shared_columns else c for c in rows)
        items = StoredFrame(pl.DataFrame(list(columns)))
    else:  # An array that two objects share is written once.
        items = points if isinstance(points, np.ndarray) and _are_equal_arrays(rows, points) else rows
    return SavedTable(
        settings=replace(state.settings, device="cpu", n_jobs=None),
        encoder=state.encoder,
        index=index,
        rows=items if items is not None and is_storable(items) else None,
        shared_columns=shared_columns,
        layout=state.layout,
        ids=None if state.ids is None else StoredFrame(state.ids.to_frame()),
        row_numbers=state.row_numbers,
        assigned_count=state.assigned_count,
        fitted_row_count=state.fitted_row_count,
        changed_row_count=state.changed_row_count,
        provenance=state.provenance,
        label_digest=state.label_digest,
    )


def restore_table(saved: SavedTable) -> IndexedTable:
    items, ids, index = saved["rows"], saved["ids"], saved["index"]
    rows = items.frame.rechunk() if isinstance(items, StoredFrame) else items
    for name, (part, is_list) in saved["shared_columns"].items():
        assert index is not None and isinstance(rows, pl.DataFrame)
        cells = pl.Series(name, cast("CompositeItems", index.get_encoded_items()).parts[part])
        rows.replace_column(rows.get_column_index(name), _convert_to_lists(cells) if is_list else cells)
    return IndexedTable(
        saved["settings"],
        saved["encoder"],
        index,
        None if rows is None else RowSegments(rows),
        saved["layout"],
        None if ids is None else ids.frame.to_series().rechunk(),
        saved["row_numbers"],
        saved["assigned_count"],
        saved["fitted_row_count"],
        saved["changed_row_count"],
        saved["provenance"],
        saved["label_digest"],
    )


def _copy_text(cells: pl.Series) -> pl.Series:
    if get_leaf_dtype(cells.dtype)[0].is_numeric():
        return cells
    return StoredFrame.from_state(StoredFrame(cells.to_frame()).get_state()).frame.to_series().rechunk()


def _find_shared_columns(frame: pl.DataFrame, points: CompositeItems) -> dict[str, SharedColumn]:
    """Find the columns of floats that the index holds unchanged."""
    shared_columns = {}
    for cells in frame:
        dtype = cells.dtype
        if not isinstance(dtype, pl.List | pl.Array) or not dtype.inner.is_float() or cells.has_nulls():
            continue
        for part, vectors in enumerate(points.parts):
            if isinstance(vectors, np.ndarray):
                with suppress(pl.exceptions.PolarsError):  # The lists may have another length.
                    matrix = cells.cast(pl.Array(dtype.inner, vectors.shape[1])).to_numpy()
                    if _are_equal_arrays(matrix, vectors):
                        shared_columns[cells.name] = part, isinstance(dtype, pl.List)
    return shared_columns


def _are_equal_arrays(first: object, second: np.ndarray) -> bool:
    return isinstance(first, np.ndarray) and first.dtype == second.dtype and np.array_equal(first, second)


def _convert_to_lists(vectors: pl.Series) -> pl.Series:
    return vectors.alias("").arr.to_list().alias(vectors.name)
