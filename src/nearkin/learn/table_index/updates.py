"""Add rows to an `IndexedTable` and remove them, and decide when it is fitted again."""

from dataclasses import replace
from time import perf_counter
from typing import cast

import numpy as np
import polars as pl

from nearkin.arrays.rows import is_sparse
from nearkin.columns.kinds.structured import mark_null_rows
from nearkin.data import Dataset, InputLike, Items, match_columns
from nearkin.data.conversion import is_record_list
from nearkin.errors import InputError
from nearkin.formatting import format_count, format_list, quote_value
from nearkin.learn.encoders.base import Encoder
from nearkin.learn.encoders.features import Features
from nearkin.learn.metadata import Provenance
from nearkin.learn.query_checks import check_units
from nearkin.learn.table_index.fitting import MIN_CONCLUSIVE_ROWS, FittedRows, fit_rows, refit_frame
from nearkin.learn.table_index.new_rows import (
    align_new_rows,
    concatenate_frames,
    convert_new_rows,
    extend_categories,
    has_varying_column,
    ingest_new_rows,
)
from nearkin.learn.table_index.searcher import index_features
from nearkin.learn.table_index.segments import Rows, RowSegments
from nearkin.learn.table_index.state import IndexedTable
from nearkin.learn.training.ids import (
    IdsLike,
    concatenate_ids,
    format_ids,
    mark_removed_rows,
    mark_replaced_rows,
)
from nearkin.log import log_warning

MIN_STABLE_ROWS = 256  # A fit on fewer is repeated at every update.
MAX_CHANGED_FRACTION = 0.5  # of the fitted rows. So refits cost a constant amount for each changed row.


def add_rows(state: IndexedTable, rows: InputLike, should_replace: bool) -> IndexedTable:
    """Append `rows`, and with `should_replace` remove the stored rows that have their ids."""
    data = ingest_new_rows(rows, state.schema, state.settings.id)
    if not len(data):
        return state
    if state.settings.id is not None and (missing_count := _count_missing_ids(data)):
        raise InputError(
            f"The id column {state.settings.id!r} is empty in {format_count(missing_count, 'new row')}, so "
            "no row was added. Give each row an id."
        )
    keep_mask = None
    if state.settings.id is not None or should_replace:
        keep_mask = ~mark_replaced_rows(state.keys, data.ids, should_replace)
    if state.schema and state.schema.has_names and data.has_names:
        _check_omitted_columns(state, data, keep_mask)
    updated = _append_labels(state if keep_mask is None else _filter_rows(state, keep_mask), data, rows)
    if (encoder := updated.encoder) is None:
        start_time = perf_counter()
        return _index_fitted_rows(updated, fit_rows(data, state.settings), start_time)
    updated = _add_table(updated, encoder, data) if encoder.schema else _add_items(updated, encoder, data)
    updated.inherit_match_keys(state, keep_mask)
    return updated


def remove_rows(state: IndexedTable, ids: IdsLike, refit: bool) -> IndexedTable:
    keep_mask = ~mark_removed_rows(state.keys, ids)
    remaining = _filter_rows(state, keep_mask)
    if remaining.rows is None and refit and len(remaining):
        raise InputError("refit=True needs the items, but a file does not hold these. No row was removed.")
    if remaining.rows is None or not (refit or (remaining is not state and _is_fit_due(remaining))):
        remaining.inherit_match_keys(state, keep_mask)
        return remaining
    try:
        return _refit_rows(remaining, remaining.rows.get_live_rows())
    except InputError as error:  # The remaining rows may have no usable column.
        if refit:
            raise
        log_warning(f"The index keeps its previous fit. {error}")
        return remaining


def _count_missing_ids(data: Dataset) -> int:
    assert data.ids is not None
    return (data.ids.fill_nan(None) if data.ids.dtype.is_float() else data.ids).null_count()


def _check_omitted_columns(state: IndexedTable, data: Dataset, keep_mask: np.ndarray | None) -> None:
    """Reject a row that lacks a column in which the row that it replaces has a value. Report other tables."""
    assert state.rows is not None
    table, records = data.to_table(), data.source if is_record_list(data.source) else None
    locations = match_columns(table.column_names, state.column_names)
    absent_names = [name for name in state.column_names if name not in locations]
    if keep_mask is not None and data.ids is not None and (absent_names or records) and not keep_mask.all():
        (replaced_rows,) = np.nonzero(~keep_mask)
        cells = cast("pl.DataFrame", state.rows.take_rows(replaced_rows))
        record_keys = [set(map(str, record)) for record in records or ()]
        for name in state.column_names:
            is_omitted = [locations.get(name) not in keys for keys in record_keys]
            if name in absent_names or any(is_omitted):
                omitting_ids = format_ids(data.ids.filter(is_omitted) if records else data.ids)
                filled_ids = format_ids(state.keys[replaced_rows]).filter(~mark_null_rows(cells[name]))
                if len(losing_ids := filled_ids.filter(filled_ids.is_in(omitting_ids.implode()))):
                    raise InputError(
                        f"The new rows lack the column {name!r}, so replacing {quote_value(losing_ids[0])} "
                        "would erase its value. No row was added. Add the column; its cells may be empty."
                    )
    if absent_names and not records:
        log_warning(f"The new rows lack {format_list(absent_names, max_count=10)}, so those cells are empty.")


def _is_fit_due(state: IndexedTable) -> bool:
    is_small = min(state.fitted_row_count, len(state)) < MIN_STABLE_ROWS
    return is_small or state.changed_row_count >= MAX_CHANGED_FRACTION * state.fitted_row_count


def _filter_rows(state: IndexedTable, keep_mask: np.ndarray) -> IndexedTable:
    if not (removed_count := len(state) - int(np.count_nonzero(keep_mask))):
        return state
    ids = None if state.ids is None else state.ids.filter(keep_mask)
    if removed_count == len(state):
        provenance = Provenance(user_metadata=state.provenance.user_metadata)
        ids = None if state.settings.id is None else ids
        return IndexedTable(
            state.settings,
            ids=ids,
            assigned_count=state.assigned_count,
            provenance=provenance,
            label_digest=None,
        )
    assert state.index is not None
    return replace(
        state,
        index=state.index.filter_rows(keep_mask),
        rows=state.rows and state.rows.filter_rows(keep_mask),
        ids=ids,
        row_numbers=state.row_numbers[keep_mask],
        changed_row_count=state.changed_row_count + removed_count,
        label_digest=None,
    )


def _append_labels(state: IndexedTable, data: Dataset, source: InputLike) -> IndexedTable:
    """Number the rows of `data`, and record their ids. Among ids, a row without one has its number."""
    numbers, ids = np.arange(state.assigned_count, state.assigned_count + len(data)), None
    if state.ids is not None or data.ids is not None:
        new_ids = pl.Series(numbers) if data.ids is None else data.ids
        ids = concatenate_ids(state.keys, new_ids).alias("id").rechunk()
    return replace(
        state,
        ids=ids,
        row_numbers=np.concatenate([state.row_numbers, numbers]),
        assigned_count=state.assigned_count + len(data),
        changed_row_count=state.changed_row_count + len(data),
        label_digest=state.label_digest and state.label_digest.with_rows(source, state.assigned_count),
    )


def _add_items(state: IndexedTable, encoder: Encoder, data: Dataset) -> IndexedTable:
    features, items = encoder.extract_features(data), data.to_items().values  # The first validates them.
    if state.rows and is_sparse(items) != is_sparse(state.rows.base):
        raise InputError("Sparse and dense rows cannot be mixed, so no row was added. Convert the new rows.")
    state = replace(state, rows=state.rows and state.rows.append_rows(items))
    if state.rows and _is_fit_due(state):
        return _refit_rows(state, state.rows.get_live_rows())
    return _index_new_rows(state, encoder, features)


def _add_table(state: IndexedTable, encoder: Encoder, data: Dataset) -> IndexedTable:
    schema, rows, thread_count = encoder.schema, state.rows, state.settings.thread_count
    assert schema is not None and rows is not None
    stored, table = cast("pl.DataFrame", rows.base), align_new_rows(data, schema)
    check_units(schema, table)
    has_final_kinds = state.fitted_row_count >= MIN_CONCLUSIVE_ROWS
    new = convert_new_rows(table, stored, schema, state.layout, has_final_kinds)
    state = replace(state, layout=state.layout.add_notations(table))
    new_table = state.layout.to_table(new)
    needs_fit = (
        new.schema != stored.schema or _is_fit_due(state) or has_varying_column(new, schema, state.layout)
    )
    if not needs_fit and (extended := extend_categories(encoder, new_table)):
        state = replace(state, rows=rows.append_rows(new))
        return _index_new_rows(state, extended, extended.extract_features(new_table, thread_count))
    if has_final_kinds:  # This validates the cells. A refit would take bad ones for evidence of another kind.
        encoder.extract_features(new_table, thread_count)
    live_rows = cast("pl.DataFrame", rows.get_live_rows())
    return _refit_rows(state, concatenate_frames(live_rows, new, schema), len(data))


def _index_new_rows(state: IndexedTable, encoder: Encoder, features: Features) -> IndexedTable:
    assert state.index is not None
    index = state.index.copy()
    index.add(encoder.embed_rows(features, state.settings.thread_count).points)
    return replace(state, encoder=encoder, index=index)


def _refit_rows(state: IndexedTable, rows: Rows, new_row_count: int = 0) -> IndexedTable:
    start_time = perf_counter()
    if isinstance(rows, pl.DataFrame):
        assert state.schema is not None
        fitted = refit_frame(rows, state.layout, state.schema, state.settings, new_row_count)
    else:
        fitted = fit_rows(Items(rows), state.settings)
    return _index_fitted_rows(state, fitted, start_time)


def _index_fitted_rows(state: IndexedTable, fitted: FittedRows, start_time: float) -> IndexedTable:
    return replace(
        state,
        encoder=fitted.encoder,
        index=index_features(fitted.encoder, fitted.features, state.settings),
        rows=RowSegments(fitted.rows),
        layout=fitted.layout,
        fitted_row_count=len(state),
        changed_row_count=0,
        provenance=state.provenance.record_fit(start_time),
    )
