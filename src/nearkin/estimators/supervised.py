"""What `Classifier` and `Regressor` share."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from threading import Lock
from typing import Any, ClassVar, Literal, Self, cast, overload
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from nearkin.arrays.rows import is_dask
from nearkin.columns import Target, Task
from nearkin.data import ColumnLike, Dataset, InputLike, Table, TableColumn, ingest_input
from nearkin.data.forks import check_thread_pool
from nearkin.data.row_keys import append_row_keys, check_index_alignment
from nearkin.estimators.base import NeighborsEstimator
from nearkin.estimators.neighbor_search import NeighborSearchMixin
from nearkin.learn.add import add_rows
from nearkin.learn.contributions import build_contribution_table
from nearkin.learn.drift.detection import DEFAULT_SIGNIFICANCE, detect_drift
from nearkin.learn.explain import explain_predictions
from nearkin.learn.filtering.options import ColumnNames, RowCondition, RowFilter
from nearkin.learn.fit import fit_model
from nearkin.learn.model import Model
from nearkin.learn.predict import (
    build_prediction_table,
    find_nearest_rows,
    find_rows_within,
    flag_far_rows,
    predict_targets,
)
from nearkin.learn.query_checks import check_queries
from nearkin.learn.remove import remove_rows
from nearkin.learn.settings import Settings
from nearkin.learn.training.ids import IdsLike
from nearkin.learn.training.targets import IngestedTargets, SampleWeightLike, TargetsLike, ingest_targets
from nearkin.learn.training.training_set import find_weighted_rows
from nearkin.log import log_warning
from nearkin.search.core.results import RaggedNeighbors
from nearkin.storage import save_object
from nearkin.validation.targets import WeightedTargets
lazy from nearkin.display.frame import SummarizedFrame
lazy from nearkin.distributed import fit_on_cluster, predict_partitions
lazy from nearkin.learn.explanation_summary import ExplanationLayout
lazy from nearkin.learn.summaries import summarize_drift

# Concurrent updates take turns. A lock cannot be an attribute, since estimators are pickled.
_UPDATE_LOCKS: WeakKeyDictionary[SupervisedEstimator, Lock] = WeakKeyDictionary()


class SupervisedEstimator(NeighborSearchMixin, NeighborsEstimator[Model]):
    """The base class of `Classifier` and `Regressor`."""

    _task: ClassVar[Task]

    def fit(
        self,
        X: InputLike,
        y: TargetsLike,
        sample_weight: SampleWeightLike | None = None,
        groups: ColumnLike | None = None,
    ) -> Self:
        """Learn the metric and the vote, and store the training rows.

        Parameters
        ----------
        X : table or items
            The training rows. A Dask collection stays on its workers.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets, paired with `X` by position. Rows with a missing target are left out. A pandas index
            that has the labels of `X` in another order is an error.
        sample_weight : array-like of shape (n_samples,), optional
            Scales each row's vote. Rows of weight 0 are left out.
        groups : array-like of shape (n_samples,), optional
            Labels of related rows, such as one patient's visits. Tuning and calibration hold them out
            together.

        Returns
        -------
        self
        """
        settings = Settings.from_kwargs(self.get_params(deep=False))
        if is_dask(X):
            self.model_ = fit_on_cluster(X, y, settings, self._task, sample_weight, groups)
            return self
        check_index_alignment(X=X, y=y, sample_weight=sample_weight, groups=groups)
        data, y = ingest_input(X), self._ingest_targets(y)
        settings = _ignore_target_columns(data, y, settings)
        self.model_ = fit_model(data, y, settings, self._task, sample_weight, groups)
        return self

    def add(
        self,
        X: InputLike,
        y: TargetsLike,
        sample_weight: SampleWeightLike | None = None,
        groups: ColumnLike | None = None,
        *,
        replace: bool = False,
    ) -> Self:
        """Add training rows, which vote at once, or replace stored ones by id.

        A new class, or a new category that affects the target, repeats the fit on all rows. Other threads
        predict with the earlier rows until the call returns, and a call that raises changes nothing.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`. The rows are numbered on from the earlier ones, even those that replace one. Under
            `id=`, an id may occur twice in `X` only if some id occurs twice among the stored rows.
        groups : array-like of shape (n_samples,), optional
            As in `fit`. A label that `fit` saw denotes the same group. By default, each row is its own.
        replace : bool, default=False
            Whether the stored rows that have the id of a new row are removed, as by `remove`, so that a
            repeated call changes no prediction. That includes a new row that is left out for lack of a
            target or weight. It needs `id=`. With False, a stored id is an error.

        Returns
        -------
        self
        """
        check_index_alignment(X=X, y=y, sample_weight=sample_weight, groups=groups)
        check_thread_pool()
        with _UPDATE_LOCKS.setdefault(self, Lock()):
            model, data = self._fitted_model, self._ingest_new_rows(X)
            self.model_ = add_rows(model, data, self._ingest_targets(y), sample_weight, groups, replace)
        return self

    def remove(self, ids: IdsLike, refit: bool = False) -> Self:
        """Remove training rows by id. They no longer vote, and a file that is saved afterwards lacks them.

        Their cells, ids, targets and coordinates are dropped, as are the unordered categories, classes and
        words that only they had. The other rows keep their numbers, and no number is used again. Other
        threads predict with the earlier rows until the call returns, and a call that raises changes nothing.

        Without `refit`, what the fit learned from all rows stays: centers, scales, ranges, quantiles and
        split points, any of which may equal a number of a removed row; coefficients, trees and word weights,
        including those of the removed rows' categories, now nameless; the levels of ordered and yes-or-no
        columns; and the calibration's anonymous errors. Removing a class's last row always repeats the fit.
        Under `prepare=` or `reduce=`, so does removing a category's last row, or any row of a table with
        text or sets.

        Parameters
        ----------
        ids : scalar or collection
            Values of the `id=` column, each of which removes all its rows. Without `id=`, what `explain`
            shows: the labels of a pandas index as `id`, or else the numbers in `row`. 17, 17.0 and "17" are
            one id, but "017" is another. If one is not stored, or no row would remain, no row is removed.
        refit : bool, default=False
            Whether to fit again on the remaining rows, which gives the model of a new fit without the
            others, and leaves no trace of them. It keeps only the row numbers, your options and dtypes, how
            cells are written, the size of images, and which columns were left out and so not stored.

        Returns
        -------
        self
        """
        check_thread_pool()
        with _UPDATE_LOCKS.setdefault(self, Lock()):
            self.model_ = remove_rows(self._fitted_model, ids, refit)
        return self

    def predict(
        self,
        X: InputLike | None,
        *,
        where: RowCondition | None = None,
        match_columns: ColumnNames | None = None,
        exclude_self: bool = False,
    ) -> np.ndarray:
        """Predict the target of each row.

        Parameters
        ----------
        X : table, items or None
            The queries. Named columns are matched by name. Here and in the other methods that take
            queries, a dict of cells is one row. With None and a named `metric`, each stored training row is
            predicted from the others (leave-one-out).
        where : polars.Expr or array-like of bool, optional
            The training rows that may vote: an expression of the stored columns and the target, or a mask
            with an entry for each row that `fit` and `add` were given.
        match_columns : str or list of str, optional
            Stored columns in which a neighbor must equal the query.
        exclude_self : bool, default=False
            Whether a query gets no vote from the rows with its `id`. Without an id column, those are the
            rows that equal it in all used columns.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_targets)
            Labels or numbers. A Dask collection gives a Dask array, and a classifier of a sparse `y` a
            sparse array.
        """
        row_filter = RowFilter.from_options(where, match_columns, exclude_self)
        model = self._fitted_model
        if is_dask(X):
            return cast("np.ndarray", predict_partitions(model, X, row_filter, as_probabilities=False))
        return predict_targets(model, None if X is None else self._ingest_queries(X), row_filter)

    def predict_table(
        self,
        X: InputLike,
        coverage: float | None = None,
        far: bool = False,
        *,
        where: RowCondition | None = None,
        match_columns: ColumnNames | None = None,
        exclude_self: bool = False,
    ) -> pl.DataFrame:
        """Predict, and return the columns that `nearkin predict` adds.

        Parameters
        ----------
        X : table or items
            The queries.
        coverage : float, optional
            A probability such as 0.9. Adds `labels` in classification, or `lower` and `upper` in regression.
        far : bool, default=False
            Whether to add `far`, as `is_far` computes it.
        where, match_columns, exclude_self
            As in `predict`.

        Returns
        -------
        polars.DataFrame
            `prediction` and, in classification, `p_<label>` for each class. Several targets have their
            names in these, as in `prediction_<target>` and `p_<target>_<label>`. Last come the keys for a
            join: `id`, if `X` has that column, and a pandas index, named as by `reset_index`.
        """
        row_filter = RowFilter.from_options(where, match_columns, exclude_self)
        check_thread_pool()
        model, data = self._fitted_model, self._ingest_queries(X)
        return append_row_keys(
            build_prediction_table(model, data, coverage, far, row_filter), data, model.settings.id
        )

    def predict_contributions(
        self,
        X: InputLike,
        *,
        where: RowCondition | None = None,
        match_columns: ColumnNames | None = None,
        exclude_self: bool = False,
    ) -> pl.DataFrame:
        """Divide each prediction among the input columns.

        Parameters
        ----------
        X : table or items
            The queries.
        where, match_columns, exclude_self
            As in `predict`.

        Returns
        -------
        polars.DataFrame
            A row for each query, which sums to the predicted number, to the probability of the positive one
            of two classes, or to that of the predicted one of more. `baseline` is its mean over the training
            rows. Each input column has the base model's effect of the query's cell, and `neighbors` is what
            the vote adds. Several targets each have these columns, with the suffix `_<target>`.
        """
        row_filter = RowFilter.from_options(where, match_columns, exclude_self)
        check_thread_pool()
        return build_contribution_table(self._fitted_model, self._ingest_queries(X), row_filter)

    def is_far(
        self,
        X: InputLike,
        *,
        where: RowCondition | None = None,
        match_columns: ColumnNames | None = None,
        exclude_self: bool = False,
    ) -> np.ndarray:
        """Flag the queries that are far from all training rows, so that their predictions are unreliable.

        For a model with a `radius`, these are the queries that have no training row within it.

        Parameters
        ----------
        X : table or items
            The queries.
        where, match_columns, exclude_self
            As in `predict`.

        Returns
        -------
        ndarray of bool, shape (n_queries,)
        """
        row_filter = RowFilter.from_options(where, match_columns, exclude_self)
        return flag_far_rows(self._fitted_model, self._ingest_queries(X), row_filter)

    def explain(
        self,
        X: InputLike,
        top: int | None = 5,
        *,
        where: RowCondition | None = None,
        match_columns: ColumnNames | None = None,
        exclude_self: bool = False,
    ) -> pl.DataFrame:
        """List the training rows behind each prediction.

        Parameters
        ----------
        X : table or items
            The queries.
        top : int or None, default=5
            The number of neighbors to list per query. A last row, with no `row`, summarizes the rest. With
            None, every neighbor is listed and then the base model, and the weighted values give the
            prediction.
        where, match_columns, exclude_self
            As in `predict`.

        Returns
        -------
        polars.DataFrame
            A row for each query and neighbor. `query` and `row` are positions from 0; `query_id` and `id` are
            the user's identifiers, if any. `weight` is the neighbor's fraction of the vote, `value` its label
            or adjusted target, and `shown` the total weight of the query's listed neighbors. `differs` names
            the columns that contribute most to `distance`, and `neighbor.<column>` holds its cells.
            `prediction` repeats the query's, and `note` says what a line without a `row` sums up.
            In regression, `adjustment` is `value` minus the neighbor's target. If the model adjusts,
            `adjustment.<column>` itemizes it, and `adjusted_fraction` is the fraction of the base model's
            difference between the two rows that was applied. A notebook and `repr` show the first queries,
            each above its neighbors; `print` and any derived frame show the rows themselves. Several
            columns of classes are explained as numbers: the probability of each class or, of two, the second.
        """
        row_filter = RowFilter.from_options(where, match_columns, exclude_self)
        check_thread_pool()
        model, queries = self._fitted_model, self._ingest_queries(X)
        explanations = explain_predictions(model, queries, top, row_filter)
        layout = ExplanationLayout.from_model(model, queries)
        return SummarizedFrame.from_frame(explanations, layout.summarize_explanations)

    @overload
    def kneighbors(
        self,
        X: InputLike | None = None,
        n_neighbors: int | None = None,
        return_distance: Literal[True] = True,
        *,
        where: RowCondition | None = None,
        match_columns: ColumnNames | None = None,
        exclude_self: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]: ...

    @overload
    def kneighbors(
        self,
        X: InputLike | None = None,
        n_neighbors: int | None = None,
        *,
        return_distance: Literal[False],
        where: RowCondition | None = None,
        match_columns: ColumnNames | None = None,
        exclude_self: bool = False,
    ) -> np.ndarray: ...

    def kneighbors(
        self,
        X: InputLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
        *,
        where: RowCondition | None = None,
        match_columns: ColumnNames | None = None,
        exclude_self: bool = False,
    ) -> tuple[np.ndarray, np.ndarray] | np.ndarray:
        """Find the nearest training rows.

        Parameters
        ----------
        X : table or items, optional
            The queries. By default, each training row is a query that excludes itself.
        n_neighbors : int, optional
            The number of neighbors. The default is `n_neighbors_`.
        return_distance : bool, default=True
            Whether to return `distances`.
        where, match_columns, exclude_self
            As in `predict`.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
        rows : ndarray of shape (n_queries, n_neighbors)
            Positions in the training input, nearest first.
        """
        row_filter = RowFilter.from_options(where, match_columns, exclude_self)
        queries = None if X is None else self._ingest_queries(X)
        distances, rows = find_nearest_rows(self._fitted_model, queries, n_neighbors, row_filter)
        return (distances, rows) if return_distance else rows

    def detect_drift(self, X: InputLike, significance: float = DEFAULT_SIGNIFICANCE) -> pl.DataFrame:
        """Compare new rows with the training rows, column by column and as a whole.

        Parameters
        ----------
        X : table or items
            The new rows. They need no target.
        significance : float, default=0.02
            The largest probability that anything is flagged if nothing has changed.

        Returns
        -------
        polars.DataFrame
            A row for each used `column`, and one named "(all columns)" for the distances to the nearest
            training rows. `statistic` is the size of the change, from 0 to 1; `p_value` is corrected for the
            number of tests; and `change` describes it if `is_drifted`. Drifted columns come first, by their
            `importance` to the model.
        """
        check_thread_pool()
        result = detect_drift(self._fitted_model, self._ingest_new_rows(X), significance)
        return SummarizedFrame.from_frame(result, summarize_drift)

    def save(self, path: str | PathLike[str], metadata: Mapping[str, object] | None = None) -> None:
        """Write the model, including its training rows, for `nearkin.load` and `nearkin predict`.

        Parameters
        ----------
        path : str or path-like
            The file to create or replace atomically.
        metadata : mapping, optional
            Entries to add to `metadata_`, with values that JSON can hold.
        """
        if metadata is not None:
            with _UPDATE_LOCKS.setdefault(self, Lock()):
                self.model_ = self._fitted_model.with_user_metadata(metadata)
        save_object(path, self._fitted_model.to_storable())

    @classmethod
    def from_model(cls, model: Model) -> Self:
        """Wrap a fitted `Model`, whose settings become the estimator's parameters.

        :meta private:
        """
        estimator = cls(**{name: getattr(model.settings, name) for name in cls._get_param_names()})
        estimator.model_ = model
        return estimator

    @property
    def n_neighbors_(self) -> int:
        """The number of neighbors that vote. With a `radius`, it is only the default of `kneighbors`."""
        return self._fitted_model.voting_rule.k

    @property
    def n_samples_fit_(self) -> int:
        """The number of rows that `fit` and `add` were given, including any that do not vote."""
        return self._fitted_model.training_set.input_row_count

    @property
    def settings_(self) -> dict[str, Any]:
        """The metric and the vote in effect, and under "plan" the decisions that the table's size made."""
        return self._fitted_model.describe_settings()

    @property
    def metadata_(self) -> dict[str, Any]:
        """The model's identity, and the entries that `save` was given.

        The keys are `task`, `target`, `row_count`, `content_hash` (of the training rows and `settings_`),
        `fitted_at` (in UTC), `fit_seconds` and `versions`.
        """
        return self._fitted_model.describe_metadata()

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each input column's importance. They sum to 1, and an ignored column has 0."""
        if not len(importances := self._fitted_model.importances):
            raise AttributeError("feature_importances_ is defined only for the columns of a dense table.")
        return importances

    @property
    def target_(self) -> Target:
        """How the target was interpreted: its name, its kind and any labels."""
        return self._fitted_model.target

    def _find_nearest_rows(self, X: InputLike | None, k: int | None) -> tuple[np.ndarray, np.ndarray]:
        return self.kneighbors(X, k)

    def _find_rows_within(self, X: InputLike | None, radius: ArrayLike | None) -> RaggedNeighbors:
        model, queries = self._fitted_model, None if X is None else self._ingest_queries(X)
        return find_rows_within(model, queries, self._resolve_radius(radius))

    def _get_stored_row_numbers(self) -> np.ndarray:
        return np.asarray(self._fitted_model.training_set.row_numbers)

    def _ingest_queries(self, X: InputLike) -> Dataset:
        return check_queries(self._fitted_model, self._ingest_new_rows(X))

    def _ingest_targets(self, y: TargetsLike) -> IngestedTargets:
        return ingest_targets(y)

    def _select_scored_rows(
        self, X: InputLike | None, y: TargetsLike, sample_weight: SampleWeightLike | None, row_count: int
    ) -> tuple[np.ndarray, WeightedTargets]:
        """Return the indices and the encoded targets of the rows that have a target and a weight."""
        check_index_alignment(X=X, y=y, sample_weight=sample_weight)
        y = y.compute() if is_dask(y) else y  # type: ignore[union-attr]
        targets = self._fitted_model.prediction_schema.encode_targets(y, row_count, sample_weight)
        rows = find_weighted_rows(targets.weights)
        return rows, targets.take_rows(rows)


def _ignore_target_columns(data: Dataset, y: IngestedTargets, settings: Settings) -> Settings:
    """Ignore each column of `data` that has a target's name and values. A lagged copy has only the name."""
    if not isinstance(data, Table) or not isinstance(y, Table | TableColumn):
        return settings
    if isinstance(y, Table) and not y.has_names:
        return settings
    columns = dict(settings.columns or {})
    for target in y if isinstance(y, Table) else [y]:
        name = target.name
        if (
            name
            and name in data.column_names
            and name not in columns
            and data.get_column(name).values.equals(target.values)
        ):
            log_warning(f"Column {name!r} is the target itself, so it is not used to predict.")
            columns[name] = "ignore"
    return replace(settings, columns=columns or None)
