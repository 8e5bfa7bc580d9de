"""`impute`, and the model that it shares with `Imputer`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self, Unpack

import numpy as np

from nearkin.arrays.hashing import shuffle_by_content
from nearkin.cleaning.imputation.donors import DonorImputer
from nearkin.cleaning.imputation.features import decode_from_circle, embed_on_circle
from nearkin.cleaning.imputation.labels import find_likely_labels
from nearkin.cleaning.imputation.nan_euclidean import NanEuclideanImputer
from nearkin.cleaning.imputation.output import FilledTable, ImputedColumn, append_indicators, fill_table
from nearkin.cleaning.options import ImputationSettings, infer_cleaning_schema, parse_settings
from nearkin.columns import Column, Schema, Task
from nearkin.columns.cycles import find_period
from nearkin.data import Dataset, Table, TableColumn, TableLike, find_column, ingest_table
from nearkin.data.hashing import compute_invariant_row_hashes
from nearkin.data.parsing.cells import NUMERIC_DTYPES
from nearkin.distances import resolve_metric
from nearkin.distances.euclidean_variants import NanEuclidean
from nearkin.formatting import format_count, format_list
from nearkin.kernels.blas import limit_blas_threads
from nearkin.learn.fit import fit_model
from nearkin.learn.model import Model
from nearkin.learn.predict import predict_rows
from nearkin.learn.settings import Settings
from nearkin.learn.training.stored_rows import StoredFrame
from nearkin.log import log_info, log_warning
from nearkin.progress import track_calls

MAX_MODEL_CLASSES = 100  # For a column with more categories, learning a metric is not worth its cost.
INDICATOR_PREFIX = "missingindicator_"


@track_calls("Imputing")
def impute(
    table: TableLike,
    *,
    target: str | Sequence[str] | None = None,
    add_indicator: bool = False,
    **settings: Unpack[ImputationSettings],
) -> Any:
    """Fill each missing value from the nearest rows that have a value in that column.

    A number or date gets their weighted mean, an angle or clock time their circular mean, and a category
    their vote. Text and other structured columns help to find those rows, but are not filled. To fill new
    rows from a fitted table, use `Imputer`.

    Parameters
    ----------
    table : table
        A Polars, pandas or Arrow table, a mapping of columns, or an array.
    target : str or sequence of str, optional
        The columns that a model will predict. They are neither used nor filled, since they would leak into
        the filled cells. By default, a likely label is filled but not used: a column with a name such as
        "label" or "outcome", or else one whose position, name and lack of missing values suggest a target.
        `()` uses every column.
    add_indicator : bool, default=False
        Whether to append `missingindicator_<column>` for each imputable column that has missing values.
    **settings
        `n_neighbors`, `weights`, `metric`, `scale`, `columns` and `n_jobs`, as in `Imputer`, and `id`,
        `method`, `recall` and `device`, as in `Classifier`.

    Returns
    -------
    pandas.DataFrame, polars.DataFrame or numpy.ndarray
        A copy of `table` with the same dtypes, in which only missing cells have changed. It is a pandas frame
        for a pandas frame, a Polars frame for any other table with column names, and otherwise an array.

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.impute({"kg": [1, 2, 9, 10], "tree": ["elm", None, "oak", "oak"]}, n_neighbors=1)["tree"].to_list()
    ['elm', 'elm', 'oak', 'oak']
    """
    parsed_settings, table = parse_settings(settings, ImputationSettings), ingest_table(table)
    if target is not None:
        names = [target] if isinstance(target, str) else target
        parsed_settings = _ignore_columns(
            parsed_settings, [find_column(table.column_names, name) for name in names]
        )
    model = ImputationModel.fit(table, parsed_settings)
    labels = find_likely_labels(model.schema, model.matrix) if target is None else []
    if labels:
        filled = _fill_without_labels(model, table, [label.name for label in labels])
    else:
        filled = model.transform(table)
    return append_indicators(filled, model.compute_indicators(table)) if add_indicator else filled


def _fill_without_labels(model: ImputationModel, table: Table, label_names: list[str]) -> FilledTable:
    imputed_columns = model.without_columns(table, label_names).impute_table(table)
    if imputed_columns:
        log_warning(
            f"Did not use {format_list(label_names)} to fill the other columns, since a label would leak "
            "into them. Name the label with --target, or use every column with --no-target (in Python, "
            "target=())."
        )
    return model.fill_table(table, imputed_columns | model.impute_table(table, label_names))


@dataclass(frozen=True, eq=False)
class ImputationModel:
    """The fitted rows, from which each column's predictor is built when it is first needed.

    A table of scalar columns uses the fast `DonorImputer`. If there are structured columns, or the settings
    name a metric or scale, each column is instead predicted from the others by a `Model` of its own. The
    metric "nan_euclidean" on a table of numbers needs only one search, in `NanEuclideanImputer`.
    """

    schema: Schema
    settings: Settings
    matrix: np.ndarray  # the encoded scalar columns
    shuffled_rows: np.ndarray  # a permutation of the rows of `matrix` that depends only on their content
    cells: StoredFrame | None  # the used columns, if each is predicted by a `Model`

    @classmethod
    @track_calls("Fitting the imputer")
    def fit(cls, data: Dataset, settings: Settings) -> Self:
        table = data.to_table()
        schema, settings = infer_cleaning_schema(
            table, settings, partial(_choose_imputable_kind, table, settings)
        )
        for note in schema.notes:
            log_info(note)
        return cls._from_schema(table, schema, settings)

    def without_columns(self, table: Table, names: Sequence[str]) -> Self:
        """Return the model of the fitted `table` that ignores the columns `names`."""
        settings = _ignore_columns(self.settings, names)
        return self._from_schema(table, Schema.describe_table(table, settings.columns), settings)

    @classmethod
    def _from_schema(cls, table: Table, schema: Schema, settings: Settings) -> Self:
        needs_models = (
            len(schema.used_columns) > 1
            and not _has_shared_search(schema, settings)
            and (schema.structured_columns or settings.scale or not settings.learns_metric)
        )
        cells = StoredFrame(schema.align_table(table).frame) if needs_models else None
        matrix = schema.encode_matrix(table)
        shuffled_rows = shuffle_by_content(
            compute_invariant_row_hashes(matrix, _mark_categorical_columns(schema))
        )
        return cls(schema, settings, matrix, shuffled_rows, cells)

    def transform(self, data: Dataset) -> FilledTable:
        """Return a copy of the caller's table, with its missing values imputed."""
        table = data.to_table()
        return self.fill_table(table, self.impute_table(table))

    @track_calls("Filling missing values")
    def impute_table(self, table: Table, names: Sequence[str] | None = None) -> dict[str, ImputedColumn]:
        """Impute the fitted columns `names`, or by default all. The keys are column names of `table`."""
        columns = self.schema.scalar_columns
        queries = self.schema.align_table(table)
        matrix = self.schema.encode_matrix(queries)
        is_missing = np.isnan(matrix)
        if names is not None:
            is_missing &= [column.name in names for column in columns]
        for index in np.flatnonzero(is_missing.any(axis=0)):
            is_missing[:, index] &= _mark_empty_cells(columns[index], queries.get_column(columns[index].name))
        with limit_blas_threads():
            imputed_values = self._impute_columns(queries, matrix, is_missing) if is_missing.any() else {}
        decimal_separator = next(
            filter(None, (column.notation.decimal for column in self.schema.columns)), "."
        )
        locations = self.schema.locate_columns(table)
        return {
            locations[columns[index].name]: ImputedColumn(
                columns[index], np.flatnonzero(is_missing[:, index]), values, decimal_separator
            )
            for index, values in imputed_values.items()
        }

    @property
    def indicated_columns(self) -> dict[int, Column]:
        """The scalar columns that had missing values in the fit, by index."""
        columns = self.schema.scalar_columns
        indices = np.flatnonzero(np.isnan(self.matrix).any(axis=0)).tolist()
        return {index: columns[index] for index in indices}

    def compute_indicators(self, table: Table) -> dict[str, np.ndarray]:
        """Return a mask of the missing values of `table` for each of `indicated_columns`."""
        matrix = self.schema.encode_matrix(table)
        return {
            INDICATOR_PREFIX + column.name: np.isnan(matrix[:, index])
            for index, column in self.indicated_columns.items()
        }

    def fill_table(self, table: Table, imputed_columns: Mapping[str, ImputedColumn]) -> FilledTable:
        """Return a copy of the caller's table with `imputed_columns`, and log what was filled."""
        self._log_summary(table, self.schema.locate_columns(table), imputed_columns)
        return fill_table(table, imputed_columns)

    @cached_property
    def _donor_imputer(self) -> DonorImputer | NanEuclideanImputer:
        if _has_shared_search(self.schema, self.settings):
            return NanEuclideanImputer(self.matrix[self.shuffled_rows], self.settings)
        is_categorical = _mark_categorical_columns(self.schema)
        return DonorImputer(self.matrix[self.shuffled_rows], is_categorical, self._periods, self.settings)

    @cached_property
    def _periods(self) -> np.ndarray:
        """The period of each scalar column, or 0 if it is not circular."""
        return np.array(
            [
                0 if column.traits.is_unordered else find_period(column, values) or 0
                for column, values in zip(self.schema.scalar_columns, self.matrix.T, strict=True)
            ]
        )

    @cached_property
    def _models_by_column(self) -> dict[int, Model]:
        return {}

    def _impute_columns(
        self, queries: Table, matrix: np.ndarray, is_missing: np.ndarray
    ) -> dict[int, np.ndarray]:
        """Return encoded values by column index, for each column that has missing cells and donors."""
        imputed_values, is_pending = {}, is_missing & ~np.isnan(self.matrix).all(axis=0)
        for index, column in enumerate(self.schema.scalar_columns):
            if (
                self.cells is not None
                and is_pending[:, index].any()
                and len(column.levels) <= MAX_MODEL_CLASSES
            ):
                imputed_values[index] = self._predict_column(index, queries.select_rows(is_pending[:, index]))
                is_pending[:, index] = False
        if is_pending.any():
            imputed_values |= self._donor_imputer.impute_columns(matrix, is_pending)
        return imputed_values

    def _predict_column(self, index: int, queries: Table) -> np.ndarray:
        (donor_rows,) = np.nonzero(~np.isnan(self.matrix[:, index]))
        values = self.matrix[donor_rows, index]
        if values.min() == values.max():
            return np.full(len(queries), values[0])
        period = self._periods[index]
        if index not in self._models_by_column:
            y = embed_on_circle(values, period) if period else values
            self._models_by_column[index] = self._fit_column_model(
                self.schema.scalar_columns[index], donor_rows, y
            )
        model = self._models_by_column[index]
        predictions = model.decode_estimates(predict_rows(model, queries).estimates)
        if period:
            return decode_from_circle(predictions, period, values)
        return predictions.clip(values.min(), values.max())

    def _fit_column_model(self, target: Column, donor_rows: np.ndarray, values: np.ndarray) -> Model:
        assert self.cells is not None
        k = self.settings.fixed_k
        settings = replace(
            self.settings,
            columns={
                column.name: column.levels if column.traits.is_ranked else column.kind
                for column in self.schema.used_columns
                if column.name != target.name
            },
            id=None,
            n_neighbors=min(k, len(donor_rows)) if k else "auto",
            weights=self.settings.fixed_kernel or ("uniform" if k else "auto"),
        )
        task: Task = "classification" if target.traits.is_unordered else "regression"
        return fit_model(Table(self.cells[donor_rows]).drop_columns([target.name]), values, settings, task)

    def _log_summary(
        self, table: Table, locations: Mapping[str, str], imputed_columns: Mapping[str, ImputedColumn]
    ) -> None:
        if cell_count := sum(len(imputed.rows) for imputed in imputed_columns.values()):
            names = format_list(imputed.column.name for imputed in imputed_columns.values())
            log_info(f"Filled {format_count(cell_count, 'missing value')} in {names}.")
        else:
            log_info("No missing value was filled.")
        unfilled_names = [
            column.name
            for column in self.schema.columns
            if not (column.traits.is_scalar or column.is_dropped_by_user)
            and column.name in locations
            and _has_missing_values(table.get_column(locations[column.name]))
        ]
        if unfilled_names:
            log_warning(
                f"The missing values in {format_list(unfilled_names)} remain: only numbers, dates and "
                "categories that have observed values can be imputed."
            )


def _ignore_columns(settings: Settings, names: Sequence[str]) -> Settings:
    return replace(settings, columns={**(settings.columns or {}), **dict.fromkeys(names, "ignore")})


def _is_nan_euclidean(settings: Settings) -> bool:
    return not settings.learns_metric and isinstance(resolve_metric(settings.metric), NanEuclidean)


def _has_shared_search(schema: Schema, settings: Settings) -> bool:
    is_numeric = all(column.traits.is_quantitative for column in schema.used_columns)
    return is_numeric and not settings.scale and _is_nan_euclidean(settings)


def _choose_imputable_kind(table: Table, settings: Settings, column: Column) -> str | None:
    """Return a scalar kind for an imputable column that a model would ignore or measure in a group."""
    if column.dtype in NUMERIC_DTYPES and _is_nan_euclidean(settings):  # As in scikit-learn, 0 and 1 too.
        return "interval"
    if not column.is_ignored:
        return "interval" if column.is_coordinate else None
    if column.dtype in NUMERIC_DTYPES and not table.has_names:
        return "interval"
    return "nominal" if table.get_column(column.name).values.alias("").n_unique() == 1 else None


def _mark_categorical_columns(schema: Schema) -> np.ndarray:
    return np.array([column.traits.is_unordered for column in schema.scalar_columns], bool)


def _mark_empty_cells(column: Column, cells: TableColumn) -> np.ndarray:
    """An unparsable cell is encoded as missing, but it is the user's data, and is not overwritten."""
    # A file reader's typed values no longer show which cells were unparsable, so its raw cells are parsed.
    parsed = column.parse_cells(cells if cells.values is cells.cells else cells.cells)
    values = parsed.values  # `is_null` runs a query, which dominates the time of a short column.
    is_empty = (
        np.isnan(values.to_numpy()) if values.dtype.is_float() else values.is_null().to_numpy(writable=True)
    )
    is_empty[parsed.invalid_rows] = False
    return is_empty


def _has_missing_values(cells: TableColumn) -> bool:
    return cells.values.has_nulls() or (cells.values.dtype.is_float() and cells.values.is_nan().any())
