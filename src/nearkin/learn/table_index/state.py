"""The state of a `nearkin.TableIndex`. An update returns a new state, so a search never sees part of one."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import polars as pl

from nearkin.arrays.hashing import combine_hashes
from nearkin.columns import Schema
from nearkin.data import Dataset, Items, find_column
from nearkin.data.hashing import compute_row_hashes
from nearkin.errors import InputError
from nearkin.formatting import format_list
from nearkin.learn.encoders.base import Encoder
from nearkin.learn.encoders.features import Features
from nearkin.learn.filtering.options import RowFilter
from nearkin.learn.filtering.stored import FilterableRows
from nearkin.learn.metadata import Provenance, compute_content_hash
from nearkin.learn.settings import Settings
from nearkin.learn.table_index.fitting import EMPTY_LAYOUT, CellLayout
from nearkin.learn.table_index.matches import SearchLimits
from nearkin.learn.table_index.results import NO_MATCHES, RowLabels
from nearkin.learn.table_index.searcher import TableSearcher
from nearkin.learn.table_index.segments import LiveColumns, RowSegments
from nearkin.learn.training.ids import IdsLike, format_ids, ingest_ids, mark_rows
from nearkin.learn.training.stored_rows import is_storable, take_cells
from nearkin.log import mute_messages
from nearkin.search import Index
from nearkin.search.core.row_labels import LabelDigest


@dataclass(frozen=True, eq=False)
class IndexedTable:
    """Position i of `index`, `rows`, `ids` and `row_numbers` is the same row."""

    settings: Settings
    encoder: Encoder | None = None  # This, `index` and `rows` are None if there is no row.
    index: Index | None = None
    rows: RowSegments | None = None  # also None after loading items that no file can hold
    layout: CellLayout = EMPTY_LAYOUT
    ids: pl.Series | None = None
    row_numbers: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    assigned_count: int = 0  # A row number is never reused.
    fitted_row_count: int = 0
    changed_row_count: int = 0  # added or removed since the fit
    provenance: Provenance = field(default_factory=Provenance)
    label_digest: LabelDigest | None = field(default_factory=LabelDigest)  # as in `TrainingSet`

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def schema(self) -> Schema | None:
        return self.encoder.schema if self.encoder else None

    @cached_property
    def keys(self) -> pl.Series:
        """What identifies each row: its id or, without ids, its number."""
        return pl.Series("row", self.row_numbers) if self.ids is None else self.ids

    @cached_property
    def column_names(self) -> list[str]:
        """The columns whose cells are stored."""
        names, dropped_names = self.schema.names if self.schema else (), set(self.layout.dropped_names)
        return [name for name in names if name not in dropped_names or name == self._id_name]

    @cached_property
    def searcher(self) -> TableSearcher | None:
        if self.encoder is None or self.index is None:
            return None
        cells: Mapping[str, pl.Series] = {}
        if self.rows and self.schema:
            id_columns = {} if self._id_name is None else {self._id_name: self.keys}
            cells = LiveColumns(self.rows, self.column_names, id_columns)
        # The callbacks refer to a copy, since a reference cycle would delay releasing a replaced state.
        state = replace(self)
        filterable_rows = FilterableRows(
            self.schema,
            cells,
            self.row_numbers,
            self.assigned_count,
            self._id_name,
            state.extract_features,
            self.label_digest,
            rejects_empty_condition=False,
        )
        names, get_cells = self.column_names, state._get_cells
        labels = RowLabels(
            self.ids,
            get_cells,
            len(names) or get_cells(self.row_numbers[:0]).width,
            self.row_numbers,
            None if self._id_name is None else names.index(self._id_name),
        )
        return TableSearcher(self.settings, self.encoder, self.index, labels, filterable_rows)

    def inherit_match_keys(self, previous: IndexedTable, keep_mask: np.ndarray | None) -> None:
        """Reuse the hashes for `match_columns` of the rows that an update kept, unless it fitted again."""
        source = (searcher := vars(previous).get("searcher")) and searcher.filterable_rows
        if not (source and source.has_match_keys and self.changed_row_count and self.rows and self.searcher):
            return
        kept_count = len(previous) if keep_mask is None else int(np.count_nonzero(keep_mask))
        new_cells = cast("pl.DataFrame", self.rows.take_rows(np.arange(kept_count, len(self)))).to_dict()
        if self._id_name is not None:
            new_cells[self._id_name] = self.keys[kept_count:]
        assert self.searcher.filterable_rows is not None
        self.searcher.filterable_rows.inherit_match_keys(source, keep_mask, new_cells)

    def extract_features(self, positions: np.ndarray | None = None) -> Features | None:
        """Return the features of some or all rows, or None if their items were not saved."""
        if self.rows is None or self.encoder is None:
            return None
        rows = self.rows.get_live_rows() if positions is None else self.rows.take_rows(positions)
        data = self.layout.to_table(rows) if isinstance(rows, pl.DataFrame) else Items(rows)
        with mute_messages():
            return self.encoder.extract_features(data, self.settings.thread_count)

    def search_ids(
        self, ids: IdsLike, limits: SearchLimits, cells: bool | None, row_filter: RowFilter | None
    ) -> pl.DataFrame:
        """Find the neighbors of the stored rows with `ids`, in that order."""
        positions = self._find_rows(ids)
        if self.searcher is None:
            return self.build_empty_result(None)
        if (features := self.extract_features(positions)) is None:
            raise InputError("`ids` needs the stored items, but a file does not hold these. Pass `queries`.")
        matches = self.searcher.search_stored_rows(positions, features, limits, row_filter)
        return self.searcher.labels.build_result(matches, self.keys[positions], cells)

    def build_empty_result(self, queries: Dataset | None) -> pl.DataFrame:
        """Return the result of an index without rows. With None, those rows are the queries."""
        ids = pl.Series(dtype=pl.String) if self.ids is None and self.settings.id is not None else self.ids
        return RowLabels(ids, self._get_cells, 0).build_result(
            NO_MATCHES, ids if queries is None else queries.ids, cells=False
        )

    def with_search_options(self, options: Mapping[str, Any]) -> Self:
        """Return this state with those of `options` for its index that are not None."""
        settings = replace(
            self.settings, **{name: value for name, value in options.items() if value is not None}
        )
        if self.index is None or settings.search_options == self.settings.search_options:
            return replace(self, settings=settings)
        return replace(self, settings=settings, index=self.index.with_options(**settings.search_options))

    def describe_metadata(self) -> dict[str, object]:
        """Return what `TableIndex.metadata_` documents."""
        provenance = asdict(self.provenance)
        user_metadata = provenance.pop("user_metadata")
        identity = {"task": "search", "row_count": len(self), "content_hash": self._content_hash}
        return identity | provenance | user_metadata

    def describe_settings(self) -> dict[str, object]:
        metric, settings = self.encoder.metric_description if self.encoder else None, self.settings
        return {"metric": metric, "scale": settings.scale, "id": settings.id, "recall": settings.recall}

    @cached_property
    def _id_name(self) -> str | None:
        schema, id_column = self.schema, self.settings.id
        return None if schema is None or id_column is None else find_column(schema.names, id_column)

    @cached_property
    def _content_hash(self) -> str:
        hashes = [np.zeros(len(self), np.uint64) if self.ids is None else compute_row_hashes(self.ids)]
        rows = self.rows.get_live_rows() if self.rows else None
        if isinstance(rows, pl.DataFrame):
            hashes += [compute_row_hashes(rows[name]) for name in sorted(rows.columns)]
        elif rows is not None and is_storable(rows):  # Otherwise saving would change the hash.
            hashes.append(compute_row_hashes(rows))
        return compute_content_hash(combine_hashes(*hashes), self.describe_settings())

    @cached_property
    def _quoted_rows(self) -> RowSegments | None:
        return self.rows.select_columns(self.column_names) if self.rows and self.schema else self.rows

    def _get_cells(self, positions: np.ndarray) -> pl.DataFrame:
        if self._quoted_rows is None:
            return pl.DataFrame()
        # `take_cells` infers the type of items from the first.
        rows = self._quoted_rows.take_rows(positions if len(positions) or self.schema else np.zeros(1, int))
        return rows if isinstance(rows, pl.DataFrame) else take_cells(rows, np.arange(len(positions)))

    def _find_rows(self, ids: IdsLike) -> np.ndarray:
        """Return the position of the last stored row with each of `ids`."""
        labels = format_ids(ingest_ids(ids))
        (rows,) = np.nonzero(mark_rows(self.keys, labels))
        positions = dict(zip(format_ids(self.keys[rows]), rows.tolist(), strict=True))
        if unknown := [str(label) for label in labels if label not in positions]:
            raise InputError(f"No stored row has the id {format_list(unknown, 'or')}. Pass stored ids.")
        return np.array([positions[label] for label in labels], np.int64)
