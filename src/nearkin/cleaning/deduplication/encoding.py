"""Merge the equal rows of a table, and encode the distinct rows for a metric that suits deduplication."""

from typing import NamedTuple

import polars as pl

from nearkin.arrays.distinct import DistinctRows
from nearkin.arrays.hashing import combine_hashes
from nearkin.arrays.rows import is_matrix, take_rows
from nearkin.cleaning.deduplication.shingling import ShingleJaccard, shingle_rows
from nearkin.cleaning.options import infer_cleaning_schema
from nearkin.columns import Column, IgnoreReason, Schema
from nearkin.data import Dataset, Items, Table, TableColumn, ingest_table
from nearkin.data.hashing import compute_invariant_row_hashes, compute_row_hashes
from nearkin.data.name_hints import suggests_identifier, suggests_row_number
from nearkin.distances import Metric
from nearkin.learn.encoders.factory import fit_unsupervised_encoder
from nearkin.learn.settings import Settings
from nearkin.learn.voting.index import Points
from nearkin.log import log_warnings


class EncodedRows(NamedTuple):
    """The distinct rows of a table, as items for `metric`, in an order independent of names and units."""

    distinct: DistinctRows
    items: Points
    metric: Metric
    has_natural_language: bool = False


def encode_distinct_rows(data: Dataset, settings: Settings) -> EncodedRows:
    """Under metric="auto", shingle rows that contain text or sets. Encode all others as `neighbors` does."""
    if settings.learns_metric and not (isinstance(data, Items) and (data.is_sparse or data.is_matrix)):
        data = table = _convert_to_table(data)
        if not settings.scale:
            schema, settings = infer_cleaning_schema(table, settings, _choose_distinguishing_kind)
            if _should_shingle(schema):
                log_warnings(schema.notes)
                return _shingle_distinct_rows(schema, table)
    encoder, features = fit_unsupervised_encoder(data, settings)
    if encoder.schema:  # Features round numbers and may fill missing values, so they cannot decide equality.
        _, distinct = _find_distinct_values(encoder.schema, data)
        distinct = distinct.sort_by_keys(compute_row_hashes(features)[distinct.first_indices])
    else:  # Adding zero turns -0.0 into 0.0.
        comparable = features + 0 if is_matrix(features) and features.dtype.kind == "f" else features
        distinct = DistinctRows.from_hashes(compute_row_hashes(comparable))
    points = encoder.embed_rows(take_rows(features, distinct.first_indices), settings.thread_count).points
    return EncodedRows(distinct, points, encoder.metric)


def _convert_to_table(data: Dataset) -> Table:
    """A list is one column, unless its items are rows of one length."""
    if isinstance(data, Items) and isinstance(items := data.values, list):
        holds_rows = all(isinstance(item, list | tuple) and len(item) == len(items[0]) for item in items)
        if not holds_rows:
            return ingest_table({"x0": items})
    return data.to_table()


def _choose_distinguishing_kind(column: Column) -> str | None:
    """A model ignores names and addresses, since they predict nothing, but they distinguish rows."""
    if not column.is_ignored:
        return "interval" if column.is_coordinate else None
    is_key = suggests_identifier(column.name) or suggests_row_number(column.name)
    if is_key or column.ignore_reason in (IgnoreReason.ROW_NUMBER, IgnoreReason.CONSTANT):
        return None
    return "string" if column.dtype == "text" else "nominal"


def _should_shingle(schema: Schema) -> bool:
    """For a single column of short strings, the edit distance is more accurate."""
    kinds = [column.traits for column in schema.used_columns]
    return any(kind.supports_shingling for kind in kinds) and not (
        len(kinds) == 1 and kinds[0].is_short_string
    )


def _shingle_distinct_rows(schema: Schema, table: Table) -> EncodedRows:
    values, distinct = _find_distinct_values(schema, table)
    if schema.scalar_columns:  # The hashes of their values depend on units and on the names of categories.
        rows = distinct.first_indices
        distinct = distinct.sort_by_keys(
            compute_invariant_row_hashes(
                schema.encode_matrix(table, warn=False)[rows],
                [column.traits.is_unordered for column in schema.scalar_columns],
                [values[column].gather(rows) for column in schema.structured_columns],
            )
        )
    keys = shingle_rows({column: cells.gather(distinct.first_indices) for column, cells in values.items()})
    has_natural_language = any(column.traits.is_natural_language for column in schema.used_columns)
    return EncodedRows(distinct, keys, ShingleJaccard(), has_natural_language)


def _find_distinct_values(schema: Schema, data: Dataset) -> tuple[dict[Column, pl.Series], DistinctRows]:
    """Return the canonical values of the used columns, ordered by content, and their distinct rows."""
    table = schema.align_table(data)
    values = {
        column: _canonicalize_cells(column, table.get_column(column.name)) for column in schema.used_columns
    }
    hashes = {column: compute_row_hashes(column_values) for column, column_values in values.items()}
    columns = sorted(values, key=lambda column: hashes[column].sum())
    distinct = DistinctRows.from_hashes(combine_hashes(*(hashes[column] for column in columns)))
    return {column: values[column] for column in columns}, distinct


def _canonicalize_cells(column: Column, cells: TableColumn) -> pl.Series:
    """Map all spellings of a number, category or set to one value."""
    if column.levels and column.traits.is_scalar:
        return pl.Series(column.encode_cells(cells), nan_to_null=True)
    if column.traits.is_token_set:
        return column.normalize_cells(cells).alias("").list.unique().list.sort()
    values = column.parse_values(cells).alias("")
    return pl.Series(compute_row_hashes(values)) if values.dtype == pl.Object else values
