"""Resolve a `RowFilter` against the rows that a model or a table index stores."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property

import numpy as np
import polars as pl

from nearkin.arrays.hashing import combine_hashes, hash_matrix_rows
from nearkin.columns import Column, Schema
from nearkin.columns.categories import UNSEEN_CODE, format_labels
from nearkin.data import Dataset, Table, TableColumn, find_column, ingest_input, match_columns
from nearkin.data.dataset import MAX_SHORT_ROWS
from nearkin.data.hashing import compute_row_hashes
from nearkin.data.parsing.cells import NUMERIC_DTYPES, TEMPORAL_DTYPES, get_dtype_name
from nearkin.data.parsing.notation import fold_text, map_distinct
from nearkin.errors import InputError
from nearkin.formatting import format_count, format_list, quote_value
from nearkin.learn.encoders.features import FeatureMatrix, Features
from nearkin.learn.filtering.options import RowCondition, RowFilter
from nearkin.learn.filtering.selection import RowKeys, RowSelection, RowSubset
from nearkin.search.core.row_labels import LabelDigest

COMPARABLE_DTYPES = (*NUMERIC_DTYPES, *TEMPORAL_DTYPES, "boolean")
KEEP_ADVICE = "An unused column is stored only if `keep_columns` (--keep-column) names it at the fit."
MAX_CACHED_CONDITIONS = 16
MAX_CACHED_CELLS = 1 << 16
# In a serialized expression: a Python function or a random sample, which may give another result next time.
IMPURE_NODE_NAMES = (b"AnonymousFunction", b"Random")


@dataclass(frozen=True, eq=False)
class FilterableRows:
    """What a filter can refer to, for each stored row. A repeated filter does not visit the rows again."""

    schema: Schema | None
    cells: Mapping[str, pl.Series]  # by column name, including any targets and the id column
    row_numbers: np.ndarray  # positions in the user's input
    input_row_count: int
    id_column: str | None
    get_features: Callable[[], Features | None]  # None if the rows were not saved
    label_digest: LabelDigest | None
    rejects_empty_condition: bool = True
    input_columns: Mapping[str, TableColumn] = field(default_factory=dict)  # They hold the fit's parses.
    _parsed_cells: dict[str, pl.Series] = field(default_factory=dict)
    _match_keys: dict[tuple[str, ...], np.ndarray] = field(default_factory=dict)  # by the columns' names
    _cell_keys: dict[tuple[str, type, object], int] = field(default_factory=dict)  # of the queries' cells
    _subsets: dict[bytes, RowSubset] = field(default_factory=dict)  # by serialized condition

    def select_rows(self, row_filter: RowFilter, queries: Dataset, query_features: Features) -> RowSelection:
        """Return the rows that `row_filter` allows for each of `queries`."""
        matches = None
        if columns := list(map(self._find_matched_column, row_filter.match_columns)):
            query_keys = [self._hash_query_cells(column, queries) for column in columns]
            matches = RowKeys(self._get_match_keys(columns), combine_hashes(*query_keys))
        identities = self._identify_rows(queries, query_features) if row_filter.exclude_self else None
        return RowSelection(len(queries), self._evaluate_condition(row_filter.where), matches, identities)

    def check_matched_columns(self, row_filter: RowFilter, queries: Dataset) -> None:
        """Raise InputError unless `queries` have the columns that they must match."""
        for name in row_filter.match_columns:
            self._locate_query_column(self._find_matched_column(name), queries.to_table())

    def select_own_rows(self, row_filter: RowFilter, query_rows: np.ndarray | None = None) -> RowSelection:
        """Like `select_rows`, where the queries are some or all stored rows. None of them may have itself."""
        queries = slice(None) if query_rows is None else query_rows
        matches, identities = None, self._position_keys
        if columns := list(map(self._find_matched_column, row_filter.match_columns)):
            keys = self._get_match_keys(columns)
            matches = RowKeys(keys, keys[queries])
        if row_filter.exclude_self and self.id_column is None:
            identities = self.content_keys
        elif row_filter.exclude_self:
            identities = np.where(self._ids.is_null().to_numpy(), identities, self._id_keys)
        own_keys = RowKeys(identities, identities[queries])
        return RowSelection(
            len(own_keys.queries), self._evaluate_condition(row_filter.where), matches, own_keys
        )

    @property
    def has_match_keys(self) -> bool:
        return bool(self._match_keys)

    def inherit_match_keys(
        self, previous: FilterableRows, keep_mask: np.ndarray | None, new_cells: Mapping[str, pl.Series]
    ) -> None:
        """These rows are those of `previous` in `keep_mask`, with the same codes, and then `new_cells`."""
        for names, keys in tuple(previous._match_keys.items()):  # A snapshot: a search may add an entry.
            new_keys = (_hash_cells(self._find_matched_column(name), new_cells[name]) for name in names)
            kept_keys = keys if keep_mask is None else keys[keep_mask]
            self._match_keys[names] = np.concatenate([kept_keys, combine_hashes(*new_keys)])

    def describe_query(self, row_filter: RowFilter, queries: Dataset, index: int) -> str:
        """Name a query and its cells in the matched columns, for a message."""
        cells = [
            f"{name}={quote_value(self._get_query_cells(self._find_matched_column(name), queries)[index])}"
            for name in row_filter.match_columns
        ]
        return f"query {index}" + (f" ({', '.join(cells)})" if cells else "")

    @cached_property
    def content_keys(self) -> np.ndarray:
        """A hash of each row's used columns."""
        if (features := self.get_features()) is None:
            raise InputError(
                "`exclude_self` needs the training rows, but a model file does not hold these items."
            )
        return _hash_content(features, self._structured_columns, self.cells)

    @cached_property
    def _all_rows(self) -> RowSubset:
        return RowSubset.from_count(len(self.row_numbers))

    @cached_property
    def _position_keys(self) -> np.ndarray:
        return np.arange(len(self.row_numbers), dtype=np.uint64)

    def _evaluate_condition(self, where: RowCondition | None) -> RowSubset:
        if where is None:
            return self._all_rows
        key = _serialize_condition(where) if isinstance(where, pl.Expr) else None
        if key is not None and (cached := self._subsets.get(key)) is not None:
            return cached
        mask = self._evaluate_expression(where) if isinstance(where, pl.Expr) else self._convert_mask(where)
        if not len(subset := RowSubset.from_mask(mask)) and self.rejects_empty_condition:
            raise InputError(
                f"`where` is false for all {format_count(len(mask), 'stored row')}. Allow at least one."
            )
        if key is not None:
            if len(self._subsets) >= MAX_CACHED_CONDITIONS:
                self._subsets.clear()
            self._subsets[key] = subset
        return subset

    def _convert_mask(self, where: RowCondition) -> np.ndarray:
        if isinstance(where, str):
            raise InputError(f"`where` must be a Polars expression; got text. Pass pl.sql_expr({where!r}).")
        if isinstance(where, pl.Series) and where.dtype == pl.Boolean:
            where = where.fill_null(False)
        mask = np.asarray(where)
        if mask.dtype != bool or mask.shape != (self.input_row_count,):
            raise InputError(
                f"`where` must be a Polars expression, or True or False for each of the "
                f"{self.input_row_count:,} training rows; got dtype {mask.dtype} and shape {mask.shape}."
            )
        if self.label_digest:
            self.label_digest.check_order(where, "where", "table")
        return mask if len(mask) == len(self.row_numbers) else mask[self.row_numbers]

    def _evaluate_expression(self, expression: pl.Expr) -> np.ndarray:
        """A null counts as false, as in `DataFrame.filter`."""
        names = list(dict.fromkeys(expression.meta.root_names() or self.cells))
        stored_names = match_columns(self.cells, names)
        if absent_names := [name for name in names if name not in stored_names]:
            raise InputError(
                f"`where` refers to {format_list(absent_names)}, but the stored columns are "
                f"{format_list(self.cells, max_count=20) or 'none'}. {KEEP_ADVICE} "
                "In SQL (--where), text needs single quotes: state = 'NY'."
            )
        parsed_columns = {name: self._parse_column(stored_names[name]) for name in names}
        try:
            result = pl.DataFrame(parsed_columns).select(expression)
        except pl.exceptions.PolarsError as error:
            # It may treat cells such as "17" as the text that they are. Dates as text would sort wrongly.
            text_columns = {
                name: values if values.dtype.is_temporal() else self.cells[stored_names[name]]
                for name, values in parsed_columns.items()
            }
            try:
                result = pl.DataFrame(text_columns).select(expression)
            except pl.exceptions.PolarsError:
                message = f"`where` cannot be evaluated: {str(error).splitlines()[0]}"
                if any(values.dtype.is_temporal() for values in parsed_columns.values()):
                    message += ". In SQL (--where), write a date as DATE '2024-01-31'."
                raise InputError(message) from None
        if result.dtypes != [pl.Boolean] or result.height not in (1, len(self.row_numbers)):
            raise InputError(
                f"`where` must give True or False for each row; got {format_count(result.height, 'row')} of "
                f"the dtypes {result.dtypes}."
            )
        return np.broadcast_to(result.to_series().fill_null(False).to_numpy(), len(self.row_numbers))

    def _parse_column(self, name: str) -> pl.Series:
        """Return a column with numbers and dates parsed, so that an expression can compare them."""
        if name not in self._parsed_cells:
            values = self.cells[name]
            column = self.schema[name] if self.schema and name in self.schema.names else None
            cells = self.input_columns.get(name, TableColumn(values))
            if column and values.dtype == pl.String and column.dtype in COMPARABLE_DTYPES:
                values = column.parse_cells(cells).values
            elif values.dtype == pl.String and (column is None or column.is_ignored):
                # The fit stored this column as written. As text, "119" < "20".
                notation = column.notation if column else cells.notation
                parsed = cells.parse_values(replace(notation, is_declared_text=False))
                if get_dtype_name(parsed.values.dtype) in COMPARABLE_DTYPES and not len(parsed.invalid_rows):
                    values = parsed.require_unambiguous_dates(name).values
            self._parsed_cells[name] = values.alias(name)
        return self._parsed_cells[name]

    def _find_matched_column(self, name: str) -> Column:
        if self.schema is None:
            raise InputError(f"`match_columns` names {name!r}, but the stored rows have no columns.")
        column = self.schema[find_column(self.schema.names, name)]
        if column.name not in self.cells:
            raise InputError(f"`match_columns` names {name!r}, which is not stored. {KEEP_ADVICE}")
        return column

    def _locate_query_column(self, column: Column, table: Table) -> str:
        assert self.schema is not None
        locations = (
            match_columns(table.column_names, [column.name])
            if table.has_names and self.schema.has_names
            else self.schema.locate_columns(table)
        )
        if column.name not in locations:
            raise InputError(f"`match_columns` names {column.name!r}, but the queries lack that column.")
        return locations[column.name]

    def _get_query_cells(self, column: Column, queries: Dataset) -> pl.Series:
        table = queries.to_table()
        return table.convert_column(self._locate_query_column(column, table)).values

    def _hash_query_cells(self, column: Column, queries: Dataset) -> np.ndarray:
        """Remember the keys of a few cells, since parsing one costs more than its search."""
        table = queries.to_table()
        is_short = 0 < len(table) <= MAX_SHORT_ROWS
        cells = table.list_values(self._locate_query_column(column, table)) if is_short else None
        if cells is None or not all(isinstance(cell, str | int | float | date) for cell in cells):
            return _hash_cells(column, self._get_query_cells(column, queries))
        entries = [(column.name, type(cell), cell) for cell in cells]  # 1, 1.0 and True may be three labels.
        if None not in (cached_keys := list(map(self._cell_keys.get, entries))):
            return np.array(cached_keys, np.uint64)
        keys = _hash_cells(column, self._get_query_cells(column, queries))
        if len(self._cell_keys) >= MAX_CACHED_CELLS:
            self._cell_keys.clear()
        if len(set(map(type, cells))) == 1:  # Cells of several types were converted to one.
            self._cell_keys.update(zip(entries, keys.tolist(), strict=True))
        return keys

    def _get_match_keys(self, columns: list[Column]) -> np.ndarray:
        names = tuple(column.name for column in columns)
        if names not in self._match_keys:
            column_keys = (_hash_cells(column, self.cells[column.name]) for column in columns)
            self._match_keys[names] = combine_hashes(*column_keys)
        return self._match_keys[names]

    @property
    def _ids(self) -> pl.Series:
        assert self.id_column is not None
        return self.cells[self.id_column]

    @cached_property
    def _id_keys(self) -> np.ndarray:
        return _hash_as_text(self._ids)

    @property
    def _structured_columns(self) -> tuple[Column, ...]:
        return self.schema.structured_columns if self.schema else ()

    def _hash_queries(self, queries: Dataset, features: Features) -> np.ndarray:
        table = self.schema.align_table(queries) if self.schema and self._structured_columns else ()
        return _hash_content(
            features, self._structured_columns, {cells.name: cells.values for cells in table}
        )

    @cached_property
    def _id_or_content_keys(self) -> np.ndarray:
        return np.where(self._ids.is_null().to_numpy(), self.content_keys, self._id_keys)

    @cached_property
    def _content_order(self) -> np.ndarray:
        return np.argsort(self.content_keys, kind="stable")

    def _identify_rows(self, queries: Dataset, query_features: Features) -> RowKeys:
        """A query is the rows with its id. Without one, it is the rows that equal it in all used columns."""
        identified = ingest_input(queries, id_column=self.id_column, is_query=True)
        if self.id_column is None or identified.id_column is None or (ids := identified.ids) is None:
            return RowKeys(self.content_keys, self._hash_queries(queries, query_features))
        if not ids.has_nulls():
            return RowKeys(self._id_keys, _hash_as_text(ids))
        # A query with a blank id takes the id of the first stored row that equals it, if there is one.
        content_keys, query_keys = self.content_keys, self._hash_queries(queries, query_features)
        stored_keys, order = self._id_or_content_keys, self._content_order
        rows = order[np.searchsorted(content_keys, query_keys, sorter=order).clip(max=len(order) - 1)]
        query_keys = np.where(content_keys[rows] == query_keys, stored_keys[rows], query_keys)
        return RowKeys(stored_keys, np.where(ids.is_null().to_numpy(), query_keys, _hash_as_text(ids)))


def _hash_as_text(values: pl.Series) -> np.ndarray:
    """Hash `values` as text, since a file gives 17 as "17", and pandas as 17.0 beside a missing value."""
    text = values.alias("").cast(pl.String)
    return compute_row_hashes(text.str.strip_suffix(".0") if values.dtype.is_float() else text)


def _hash_cells(column: Column, cells: pl.Series) -> np.ndarray:
    """Hash the values of `cells`, so that spellings that the fit merged are equal. So are missing values."""
    values = column.parse_cells(cells).values
    if not column.traits.is_scalar:
        return compute_row_hashes(values) if values.dtype.is_nested() else _hash_as_text(values)
    codes = column.traits.encode_values(column, values)
    keys = hash_matrix_rows(codes[:, None])
    if column.levels:  # The labels that the fit lacked share a code.
        is_unseen = ((codes == UNSEEN_CODE) | np.isnan(codes)) & values.is_not_null().to_numpy()
        if is_unseen.any():
            labels = format_labels(values.filter(is_unseen))
            folded = map_distinct(labels, lambda distinct: pl.Series(list(map(fold_text, distinct))))
            keys[is_unseen] = compute_row_hashes(folded)
    return keys


def _serialize_condition(expression: pl.Expr) -> bytes | None:
    """Return a key for the result of `expression`, or None if that must not be cached."""
    try:
        serialized = expression.meta.serialize()
    except pl.exceptions.PolarsError:  # It holds a Python object.
        return None
    return None if any(name in serialized for name in IMPURE_NODE_NAMES) else serialized


def _hash_content(
    features: Features, columns: tuple[Column, ...], cells: Mapping[str, pl.Series]
) -> np.ndarray:
    """Hash the scalar `features`, and the `cells` of the structured `columns`."""
    if not isinstance(features, FeatureMatrix):
        return compute_row_hashes(features)
    hashes = [hash_matrix_rows(features.numbers)]
    for column in columns:
        if column.traits.is_vector:  # A query may be in another dtype.
            vectors = column.normalize_cells(cells[column.name])
            hashes.append(compute_row_hashes(vectors.cast(pl.Array(pl.Float32, column.options["width"]))))
        else:
            hashes.append(_hash_cells(column, cells[column.name]))
    return combine_hashes(*hashes)
