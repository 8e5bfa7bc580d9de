"""From queries to the table of their neighbors."""

from dataclasses import dataclass
from functools import cached_property, partial
from math import isnan
from numbers import Real
from typing import Self

import numpy as np
import polars as pl

from nearkin.checks import check_integer
from nearkin.columns import Schema
from nearkin.data import InputLike, ItemValues, find_column, ingest_input, ingest_table
from nearkin.data.conversion import is_pandas_object
from nearkin.errors import InputError
from nearkin.learn.encoders.base import Encoder
from nearkin.learn.encoders.factory import fit_unsupervised_encoder
from nearkin.learn.encoders.features import Features
from nearkin.learn.filtering.options import RowFilter
from nearkin.learn.filtering.selection import RowSelection
from nearkin.learn.filtering.stored import FilterableRows
from nearkin.learn.settings import Settings
from nearkin.learn.table_index.matches import PointSearcher, SearchLimits
from nearkin.learn.table_index.queries import fill_omitted_columns, find_vector_column, ingest_queries
from nearkin.learn.table_index.results import Matches, RowLabels
from nearkin.learn.training.stored_rows import take_cells
from nearkin.progress import track_calls
from nearkin.search import Index
from nearkin.search.core.row_labels import LabelDigest
lazy from nearkin.learn.table_index.vector_queries import VectorQueryEncoder

DEFAULT_K = 5
ALLOW_ALL = RowFilter(None, (), False)


@dataclass(frozen=True, eq=False)
class TableSearcher:
    """A table's fitted encoder, and an index of its embedded rows."""

    settings: Settings
    encoder: Encoder
    index: Index
    labels: RowLabels
    filterable_rows: FilterableRows | None = None  # None if the rows are on a cluster

    @classmethod
    @track_calls("Indexing")
    def from_table(cls, table: InputLike, settings: Settings) -> Self:
        """Fit the encoder and index the rows. The result may share memory with `table`."""
        data = ingest_input(table, id_column=settings.id)
        encoder, features = fit_unsupervised_encoder(data, settings)
        schema, row_count = encoder.schema, len(data)
        cells: pl.DataFrame | ItemValues
        if schema:  # From the source, which has any integer column labels of pandas.
            cells = ingest_table(data.source if is_pandas_object(data.source) else data).cells
            columns = dict(zip(schema.names, cells, strict=True))
        else:
            cells, columns = data.to_items().values, {}
        id_column = find_column(schema.names, settings.id) if schema and settings.id else None
        filterable_rows = FilterableRows(
            schema,
            columns,
            np.arange(row_count),
            row_count,
            id_column,
            lambda: features,
            LabelDigest().with_rows(data.source),
            rejects_empty_condition=False,
            input_columns=dict(zip(schema.names, data.to_table(), strict=True)) if schema else {},
        )
        get_cells = partial(take_cells, cells)
        labels = RowLabels(data.ids, get_cells, len(columns) or get_cells(np.empty(0, np.int64)).width)
        return cls(settings, encoder, index_features(encoder, features, settings), labels, filterable_rows)

    @property
    def schema(self) -> Schema | None:
        return self.encoder.schema

    @track_calls("Searching the table")
    def search(
        self,
        queries: InputLike | None = None,
        k: int | None = None,
        *,
        radius: float | None = None,
        cells: bool | None = None,
        row_filter: RowFilter | None = None,
    ) -> pl.DataFrame:
        """Return the table that `nearkin.neighbors` documents."""
        limits = resolve_limits(k, radius, DEFAULT_K)
        if queries is None:
            return self.labels.build_result(self._search_own_rows(limits, row_filter), self.labels.ids, cells)
        needs_cells = row_filter and (row_filter.match_columns or row_filter.exclude_self)
        vector_encoder = self._vector_encoder
        features = vector_encoder.extract_features(queries) if vector_encoder else None
        if features is not None and isinstance(queries, np.ndarray) and not needs_cells:
            data = complete_data = ingest_input(np.atleast_2d(queries), is_query=True)
        else:
            data = ingest_queries(queries, self.schema, self.settings.id)
            complete_data = fill_omitted_columns(data, self.schema)
        if features is None:
            features = self.encoder.extract_features(complete_data, self.settings.thread_count)
        selection = None
        if row_filter:
            stored = self._get_filterable_rows()
            if complete_data is not data:
                stored.check_matched_columns(row_filter, data)
            selection = stored.select_rows(row_filter, complete_data, features)
        return self.labels.build_result(self._search_features(features, limits, selection), data.ids, cells)

    def search_stored_rows(
        self, query_rows: np.ndarray, features: Features, limits: SearchLimits, row_filter: RowFilter | None
    ) -> Matches:
        """Find the neighbors of the stored `query_rows`, which have `features`, among the other rows."""
        selection = self._get_filterable_rows().select_own_rows(row_filter or ALLOW_ALL, query_rows)
        return self._search_features(features, limits, selection)

    @cached_property
    def _vector_encoder(self) -> VectorQueryEncoder | None:
        return VectorQueryEncoder.from_encoder(self.encoder) if find_vector_column(self.schema) else None

    @cached_property
    def _point_searcher(self) -> PointSearcher:
        return PointSearcher(self.encoder, self.index, self.settings)

    def _get_filterable_rows(self) -> FilterableRows:
        if self.filterable_rows is None:
            raise InputError(
                "`where`, `match_columns` and `exclude_self` need a table in this process, not on a cluster."
            )
        return self.filterable_rows

    def _search_own_rows(self, limits: SearchLimits, row_filter: RowFilter | None) -> Matches:
        stored = self._get_filterable_rows() if row_filter else self.filterable_rows
        features = stored.get_features() if stored and (row_filter or self.schema) else None
        if features is not None and (row_filter or self._mark_missing_values(features) is not None):
            return self.search_stored_rows(np.arange(len(self.index)), features, limits, row_filter)
        if row_filter:
            raise InputError("A filter needs `queries`, since a file does not hold these items; got None.")
        return self._point_searcher.search_own_rows(limits)

    def _search_features(
        self, features: Features, limits: SearchLimits, selection: RowSelection | None
    ) -> Matches:
        points = self.encoder.embed_rows(features, self.settings.thread_count).points
        masks = self._mark_missing_values(features)
        return self._point_searcher.search_points(points, masks, limits, selection)

    def _mark_missing_values(self, features: Features) -> np.ndarray | None:
        """Return None if every query is measured by the table's own metric, as it is on a cluster."""
        masks = self.encoder.mark_missing_values(features) if self.filterable_rows else None
        return masks if masks is not None and masks.any() else None


def index_features(encoder: Encoder, features: Features, settings: Settings) -> Index:
    """Embed and index rows. The index may share memory with `features`."""
    points = encoder.embed_rows(features, settings.thread_count).points
    return Index(points, encoder.metric, copy=False, **settings.search_options)


def resolve_limits(k: int | None, radius: float | None, default_k: int) -> SearchLimits:
    """Validate `k` and `radius`. Without either, `default_k` applies."""
    if radius is not None and not (isinstance(radius, Real) and not isnan(radius)):
        raise InputError(f"radius must be a number other than NaN; got {radius!r}.")
    if k is None:
        return SearchLimits(default_k if radius is None else None, radius)
    return SearchLimits(check_integer(k, 1, "k"), radius)
