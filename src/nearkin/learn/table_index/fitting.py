"""Fit an encoder on a table's rows, and decide which of its columns an index stores."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import polars as pl

from nearkin.columns import IgnoreReason, Schema
from nearkin.columns.overrides import resolve_overrides
from nearkin.columns.stored_values import STORED_VALUES_SUFFIX, iter_stored_values
from nearkin.data import Dataset, Notation, Table, TableColumn, find_column
from nearkin.data.parsing.notation import UNKNOWN_NOTATION
from nearkin.formatting import format_list
from nearkin.learn.encoders.base import Encoder
from nearkin.learn.encoders.factory import fit_unsupervised_encoder
from nearkin.learn.encoders.features import Features
from nearkin.learn.reinference import reinfer_schema
from nearkin.learn.settings import Settings
from nearkin.learn.table_index.queries import make_null_column
from nearkin.learn.table_index.segments import Rows
from nearkin.log import log_warning, log_warnings, mute_messages

MIN_CONCLUSIVE_ROWS = 20  # Fewer do not show a column's kind, nor that it is of no use.
PROVISIONAL_REASONS = (IgnoreReason.CONSTANT, IgnoreReason.EMPTY)  # Later rows may make these columns vary.


@dataclass(frozen=True)
class CellLayout:
    """How a stored frame stands for a table. A dropped column keeps its position, but only nulls."""

    notations: dict[str, Notation]  # as the reader found them
    dropped_names: tuple[str, ...]  # includes the id column, whose cells are stored apart

    def to_table(self, frame: pl.DataFrame) -> Table:
        """Return the stored rows as an encoder takes them: stored values, such as pixels, replace cells."""
        cells_by_name = {cells.name.removesuffix(STORED_VALUES_SUFFIX): cells for cells in frame}
        columns = (
            TableColumn(cells.alias(name), None, self.notations.get(name, UNKNOWN_NOTATION))
            for name, cells in cells_by_name.items()
        )
        return Table.from_columns(columns, frame.height)

    def add_notations(self, table: Table) -> Self:
        """Record the notations of those columns of `table` that have none yet."""
        notations = {
            column.name: column.notation
            for column in table
            if column.notation != UNKNOWN_NOTATION and column.name not in self.dropped_names
        }
        return replace(self, notations=notations | self.notations)


EMPTY_LAYOUT = CellLayout({}, ())


class FittedRows(NamedTuple):
    encoder: Encoder
    features: Features
    rows: Rows  # what the index stores
    layout: CellLayout


def fit_rows(data: Dataset, settings: Settings) -> FittedRows:
    """Fit on an index's first rows, or on items without columns."""
    encoder, features = fit_unsupervised_encoder(data, settings)
    if (schema := encoder.schema) is None:
        return FittedRows(encoder, features, data.to_items().values, EMPTY_LAYOUT)
    table = data.to_table() if data.has_names else data.to_table().select_columns(schema.names)
    layout = CellLayout({}, _select_dropped_names(schema, schema.names, settings, len(table)))
    frame = _complete_frame(pl.DataFrame([column.values for column in table]), table, schema, layout)
    return FittedRows(encoder, features, frame, layout.add_notations(table))


def refit_frame(
    frame: pl.DataFrame, layout: CellLayout, previous: Schema, settings: Settings, new_row_count: int
) -> FittedRows:
    """Fit on stored rows as on a new table. The last `new_row_count` of them may have new columns."""
    table = layout.to_table(frame)
    # These columns are not measured from stored cells, so their inference cannot be repeated.
    fixed_names = {
        name
        for name in previous.names
        if name in layout.dropped_names or name + STORED_VALUES_SUFFIX in frame
    }
    schema = reinfer_schema(previous, table, fixed_names, settings)
    with mute_messages():
        encoder, features = fit_unsupervised_encoder(table, settings, schema)
    if len(table) >= MIN_CONCLUSIVE_ROWS:
        log_warnings(note for note in schema.ignored_column_notes if note not in previous.notes)
    _report_changed_kinds(previous, schema)
    new_names = schema.names[len(previous.names) :]
    if measured_names := [name for name in new_names if not schema[name].is_ignored]:
        log_warning(
            f"The index now also measures {format_list(measured_names, max_count=10)}, which earlier rows "
            "lack. To keep the distances as they were, add rows without new columns."
        )
    dropped_names = _select_dropped_names(schema, new_names, settings, new_row_count)
    layout = replace(layout, dropped_names=(*layout.dropped_names, *dropped_names))
    return FittedRows(encoder, features, _complete_frame(frame, table, schema, layout), layout)


def _select_dropped_names(
    schema: Schema, names: tuple[str, ...], settings: Settings, row_count: int
) -> tuple[str, ...]:
    """Return those of `names` whose cells are neither measured nor requested. `row_count` rows had them."""
    kept_names = {find_column(schema.names, name) for name in settings.kept_column_names}
    id_name = None if settings.id is None else find_column(schema.names, settings.id)
    overrides = resolve_overrides(settings.column_overrides, schema.names)
    unused_names = [name for name in names if schema[name].is_ignored and name not in kept_names | {id_name}]
    declined_names = [name for name in unused_names if name in overrides and overrides[name].is_ignored]
    inferred_names = [
        name
        for name in unused_names
        if name not in declined_names
        and schema[name].ignore_reason not in PROVISIONAL_REASONS
        and row_count >= MIN_CONCLUSIVE_ROWS
    ]
    if inferred_names:
        log_warning(
            f"The index does not store {format_list(inferred_names, max_count=10)}. To return or filter on "
            "an unused column, name it in `keep_columns` (--keep-column)."
        )
    return tuple(name for name in names if name in (id_name, *declined_names, *inferred_names))


def _complete_frame(frame: pl.DataFrame, table: Table, schema: Schema, layout: CellLayout) -> pl.DataFrame:
    """Blank the dropped columns, and append the stored values that `frame` lacks.

    A column of None has the dtype String. As Null, it takes the dtype of its first values.
    """
    blank_names = {*layout.dropped_names}
    blank_names |= {cells.name for cells in frame if cells.dtype == pl.String and not cells.count()}
    columns = [
        make_null_column(cells.name, len(cells)) if cells.name in blank_names else cells for cells in frame
    ]
    names = set(frame.columns)
    lacking = [column for column in schema.used_columns if column.name + STORED_VALUES_SUFFIX not in names]
    return pl.DataFrame([*columns, *iter_stored_values(lacking, table)]).rechunk()


def _report_changed_kinds(previous: Schema, schema: Schema) -> None:
    for before, after in zip(previous.columns, schema.columns, strict=False):
        if before.traits.is_dense_array and after.kind != before.kind:
            log_warning(
                f"Column {after.name!r} was of kind {before.kind}, and is now of kind {after.kind}: "
                f"{after.reason}. To fix its kind, pass columns={{{after.name!r}: {before.kind!r}}}."
            )
