"""Work on each column separately: the base class of such steps, and conversions of single columns."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl

from nearkin.columns import Column, Schema
from nearkin.data import ColumnLike, Table, TableColumn
from nearkin.prepare.steps.base import OutputColumns, Step

MIN_PARALLEL_ROWS = 50_000


class ColumnStep[Values, ColumnState](Step[dict[str, ColumnState]]):
    """A step that processes each input column separately. `fitted_state_` holds a state by column name."""

    @abstractmethod
    def _extract_values(self, column: Column, cells: TableColumn, state: ColumnState | None) -> Values:
        """Convert `cells` to the form that the other methods take. `state` is None during a fit."""

    @abstractmethod
    def _fit_column(self, column: Column, values: Values) -> ColumnState: ...

    @abstractmethod
    def _transform_column(self, column: Column, values: Values, state: ColumnState) -> list[pl.Series]: ...

    def _fit_transform_column(self, column: Column, values: Values) -> tuple[ColumnState, list[pl.Series]]:
        state = self._fit_column(column, values)
        return state, self._transform_column(column, values, state)

    def _fit_state(self, schema: Schema, table: Table, y: ColumnLike | None) -> dict[str, ColumnState]:
        return self._map_inputs(self._fit_column, schema, table, {})

    def _compute_outputs(self, schema: Schema, table: Table, state: dict[str, ColumnState]) -> OutputColumns:
        def transform_column(column: Column, values: Values) -> list[pl.Series]:
            return self._transform_column(column, values, state[column.name])

        return self._map_inputs(transform_column, schema, table, state)

    def _fit_and_compute_outputs(
        self, schema: Schema, table: Table, y: ColumnLike | None
    ) -> tuple[dict[str, ColumnState], OutputColumns]:
        results = self._map_inputs(self._fit_transform_column, schema, table, {}).items()
        return {name: state for name, (state, _) in results}, {
            name: outputs for name, (_, outputs) in results
        }

    def _map_inputs[Result](
        self,
        function: Callable[[Column, Values], Result],
        schema: Schema,
        table: Table,
        states: dict[str, ColumnState],
    ) -> dict[str, Result]:
        def process_column(column: Column) -> tuple[str, Result]:
            values = self._extract_values(column, table.get_column(column.name), states.get(column.name))
            return column.name, function(column, values)

        return dict(map_columns(process_column, schema.used_columns, len(table)))


def map_columns[Item, Result](
    function: Callable[[Item], Result], columns: Iterable[Item], row_count: int
) -> list[Result]:
    """Apply `function` to each of `columns`, on a thread pool if `row_count` is large enough."""
    if row_count < MIN_PARALLEL_ROWS:
        return [function(column) for column in columns]
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        return list(pool.map(function, columns))


def extract_column_values(column: Column, table: Table) -> np.ndarray | pl.Series:
    """Return a scalar or geographic column as numbers, and any other as normalized values."""
    cells = table.get_column(column.name)
    if column.traits.is_scalar or column.traits.is_geographic:
        return column.encode_cells(cells)
    return column.normalize_cells(cells)


def split_matrix_columns(
    names: Iterable[str], matrix: np.ndarray, is_present: np.ndarray | None = None
) -> list[pl.Series]:
    """Return the columns of `matrix`. If it holds only the rows in `is_present`, the others become null."""
    if is_present is not None and not is_present.all():
        expanded = np.full((len(is_present), matrix.shape[1]), np.nan, order="F")
        expanded[is_present] = matrix
        matrix = expanded
    columns = np.ascontiguousarray(matrix.T)
    return [pl.Series(name, values, nan_to_null=True) for name, values in zip(names, columns, strict=True)]
