"""Impute missing values from the nearest rows that have a value."""

from collections.abc import Sequence
from numbers import Real
from typing import Self

import numpy as np
import polars as pl
import polars.selectors as cs
from sklearn import get_config
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from nearkin.cleaning.imputation.model import INDICATOR_PREFIX, ImputationModel
from nearkin.cleaning.imputation.output import append_indicators, fill_with_zeros, take_columns
from nearkin.columns import ColumnOverrides
from nearkin.data import Dataset, InputLike, Table, TableLike, ingest_input, ingest_table, match_columns
from nearkin.data.conversion import is_pandas_object
from nearkin.distances import MetricLike
from nearkin.errors import InputError
from nearkin.estimators.unsupervised import UnsupervisedEstimator
from nearkin.formatting import format_list
from nearkin.learn.settings import NeighborCount, Settings, VoteWeights
from nearkin.prepare.scaling import ScaleMethod


class Imputer(OneToOneFeatureMixin, TransformerMixin, UnsupervisedEstimator[ImputationModel]):
    """Imputes each missing value from the nearest fitted rows that have a value in that column.

    A number or a date gets the mean of those donors, and a category their vote. Structured columns such as
    text and sets help to find donors, but are not imputed.

    Parameters
    ----------
    n_neighbors : int or "auto", default="auto"
        The number of donors. "auto" chooses it for each column, by masking known values.
    weights : str or callable, default="auto"
        As in `Classifier`. With a given `n_neighbors`, "auto" is "uniform".
    metric : str, Metric or callable, default="auto"
        "auto" makes a metric for each column, which weights the others by how well they predict it.
        "nan_euclidean" imputes as scikit-learn's `KNNImputer` does, by default from five donors.
    scale : {"minmax", "zscore", "robust", "rank"}, optional
        Scales the numeric columns for the search.
    columns : mapping, optional
        Overrides the inferred kinds of columns. An ignored column passes through unchanged.
    missing_values : number or str, optional
        A marker, such as -1, whose cells are missing too.
    add_indicator : bool, default=False
        Whether to append `missingindicator_<column>` for each imputable column that had missing values in
        the fit.
    keep_empty_features : bool, optional
        For a column that had no value in the fit: True fills it with 0, and False drops it. By default it
        passes through unchanged.
    n_jobs : int, optional
        The number of threads. The default is all cores.

    Attributes
    ----------
    schema_, n_features_in_, feature_names_in_
        As in `Classifier`.

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.Imputer(n_neighbors=1).fit_transform([[0, None], [1, None], [8, 40]]).tolist()
    [[0.0, 40.0], [1.0, 40.0], [8.0, 40.0]]
    """

    _extra_parameters = ("missing_values", "add_indicator", "keep_empty_features")

    def __init__(
        self,
        n_neighbors: NeighborCount = "auto",
        *,
        weights: VoteWeights = "auto",
        metric: MetricLike = "auto",
        scale: ScaleMethod | None = None,
        columns: ColumnOverrides | None = None,
        missing_values: float | str | None = None,
        add_indicator: bool = False,
        keep_empty_features: bool | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.scale = scale
        self.columns = columns
        self.missing_values = missing_values
        self.add_indicator = add_indicator
        self.keep_empty_features = keep_empty_features
        self.n_jobs = n_jobs

    def fit(self, X: InputLike, y: object = None) -> Self:
        """Store the rows, which are the donors.

        Parameters
        ----------
        X : table
            The rows. They may have missing values.
        y : ignored

        Returns
        -------
        self
        """
        return super().fit(self._mask_markers(X))

    def fit_transform(self, X: TableLike, y: object = None) -> TableLike:
        """Return `fit(X).transform(X)`, but parse the cells only once.

        Parameters
        ----------
        X : table
            The rows.
        y : ignored

        Returns
        -------
        ndarray or DataFrame
            As from `transform`.
        """
        table = ingest_input(self._mask_markers(X)).to_table()
        return super().fit(table)._fill_table(table)

    def transform(self, X: TableLike) -> TableLike:
        """Impute the missing values of `X`.

        Parameters
        ----------
        X : table
            Rows with the fitted columns.

        Returns
        -------
        ndarray or DataFrame
            A copy of `X` in the same form, with its other cells unchanged. After `set_output` has
            selected a data frame, it has the fitted columns in their fitted order.
        """
        return self._fill_table(self._ingest_queries(self._mask_markers(X)).to_table())

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """Return the names of the columns that `transform` returns.

        Parameters
        ----------
        input_features : sequence of str, optional
            Names for the fitted columns, if those had none.

        Returns
        -------
        ndarray of str objects
        """
        model = self._fitted_model
        names = dict(zip(model.schema.names, super().get_feature_names_out(input_features), strict=True))
        indicated_names = (
            [names[column.name] for column in model.indicated_columns.values()] if self.add_indicator else []
        )
        for name in self._list_empty_names() if self.keep_empty_features is False else ():
            del names[name]
        return np.array([*names.values(), *(INDICATOR_PREFIX + name for name in indicated_names)], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.input_tags.sparse = True, False
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _fit_model(self, data: Dataset, settings: Settings) -> ImputationModel:
        return ImputationModel.fit(data, settings)

    def _fill_table(self, table: Table) -> TableLike:
        model = self._fitted_model
        imputed_columns, locations = model.impute_table(table), model.schema.locate_columns(table)
        empty_names = [locations[name] for name in self._list_empty_names() if name in locations]
        filled = model.fill_table(table, imputed_columns)
        positions = {name: position for position, name in enumerate(table.column_names)}
        if self.keep_empty_features:
            filled = fill_with_zeros(filled, [positions[name] for name in empty_names])
        names = self._order_columns(table)
        if self.keep_empty_features is False:
            names = [name for name in names if name not in empty_names]
        if names != table.column_names:
            filled = take_columns(filled, [positions[name] for name in names])
        return append_indicators(filled, model.compute_indicators(table)) if self.add_indicator else filled

    def _list_empty_names(self) -> list[str]:
        """Return the fitted columns that had no value, other than those that the user ignores."""
        model = self._fitted_model
        return [
            column.name
            for column in model.schema.columns
            if column.missing_count == len(model.matrix) and not column.is_dropped_by_user
        ]

    def _order_columns(self, table: Table) -> list[str]:
        """Return the names of `table`, or under `set_output` the fitted ones in their fitted order."""
        schema, output_config = self._fitted_model.schema, getattr(self, "_sklearn_output_config", {})
        is_renamed = output_config.get("transform", get_config()["transform_output"]) != "default"
        if not (is_renamed and schema.has_names and table.has_names):
            return table.column_names
        # scikit-learn names the columns by position, from `get_feature_names_out`.
        locations = match_columns(table.column_names, schema.names)
        if absent_names := [name for name in schema.names if name not in locations]:
            raise InputError(
                f"With set_output, X needs every fitted column, but lacks {format_list(absent_names)}."
            )
        return [locations[name] for name in schema.names]

    def _mask_markers(self, X: TableLike) -> TableLike:
        """Return `X` with a missing value in each cell that equals `missing_values`."""
        marker = self.missing_values
        if marker is None or (isinstance(marker, Real) and marker != marker):
            return X
        if not isinstance(marker, str | Real):
            raise InputError(f"missing_values must be a number or a string; got {marker!r}.")
        if is_pandas_object(X):
            return X.mask(X.isin([marker]))
        table = ingest_table(X, is_query=True)
        if not table.has_names:
            array = np.asarray(X)
            array = array if array.dtype.kind in "biuf" else np.array(X, object)
            return np.where(array == marker, np.nan, array)
        columns = cs.string(include_categorical=True) if isinstance(marker, str) else cs.numeric()
        return table.frame.with_columns(pl.when(columns != marker).then(columns))
