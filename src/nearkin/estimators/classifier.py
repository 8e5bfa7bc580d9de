"""Predict classes from the nearest training rows."""

import warnings
from collections.abc import Mapping, Sequence
from copy import copy
from typing import cast

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import Tags

from nearkin.arrays.rows import is_dask, is_sparse
from nearkin.columns import ColumnOverrides
from nearkin.columns.embedding_columns import EmbeddingColumns
from nearkin.data import InputLike
from nearkin.data.row_keys import check_index_alignment
from nearkin.distances import MetricLike
from nearkin.errors import InputError
from nearkin.estimators.supervised import SupervisedEstimator
from nearkin.learn.filtering.options import ColumnNames, RowCondition, RowFilter
from nearkin.learn.multi_output import MultiOutputSchema
from nearkin.learn.predict import predict_rows
from nearkin.learn.settings import ClassWeight, Label, NeighborCount, OutlierLabel, StepsLike, VoteWeights
from nearkin.learn.training.targets import (
    IngestedTargets,
    SampleWeightLike,
    TargetsLike,
    ingest_targets,
    validate_sample_weights,
)
from nearkin.learn.training.training_set import find_weighted_rows
from nearkin.prepare.scaling import ScaleMethod
from nearkin.search.core.options import SearchMethod
lazy from nearkin.distributed import predict_partitions


class Classifier(ClassifierMixin, SupervisedEstimator):
    """Predicts a class by a weighted vote of the nearest training rows.

    It accepts a table as it is: an array, or a pandas or Polars frame, with numbers, categories, dates, text
    and missing values. With a named metric it also accepts what `Index` does, such as sparse matrices,
    strings and series.

    `y` may have several columns of classes, such as a dense or sparse multilabel indicator matrix. They share
    one metric and one search.

    Parameters
    ----------
    n_neighbors : int or "auto", default="auto"
        The number of rows that vote. Rows tied at the k-th distance share the remaining votes.
    radius : float, optional
        Let all rows within this distance vote, instead of `n_neighbors`. It is in the units of the data,
        after any `scale`, so `metric="auto"` is then Euclidean and `weights="auto"` uniform. A smooth kernel
        has a bandwidth of half the radius. A query with no row within it is an error, unless
        `outlier_label` is given. `is_far` finds such queries.
    outlier_label : label, list of labels or "most_frequent", optional
        The prediction for a query with no row within `radius`, or one for each output. If it is not a
        class, all probabilities of that query are 0.
    weights : {"auto", "uniform", "distance", "inverse_square", "exponential", "gaussian"} or callable
        The kernel. "distance" is 1/d, and a callable maps an array of distances to weights. The default,
        "auto", tunes the shape and bandwidth of a smooth kernel. A callable that gives all of a query's
        neighbors 0 is an error.
    metric : str, Metric or callable, default="auto"
        "auto" learns a metric. Any metric that `Index` accepts measures the data as given.
    scale : {"minmax", "zscore", "robust", "rank"}, optional
        Scales the numeric columns first. With `metric="auto"`, the metric is then Euclidean.
    columns : mapping, optional
        Overrides the inferred kinds of columns, as in `{"zip": "nominal", "note": "ignore"}`.
    embedding_columns : str, list of str or mapping, optional
        Columns of text or images to measure by a pretrained model's vectors. A mapping gives each a model:
        a Hugging Face hub name, a directory, or a function from a list of cells to a matrix.
    prepare : step, str or list of those, optional
        Steps of `nearkin.prepare`, which are fitted first and saved with the model.
    reduce : int or float, optional
        The number of principal components to keep or, below 1, the fraction of the variance.
    class_weight : "balanced" or mapping, optional
        Scales the votes of each class: inversely to its frequency, or by a weight for each label.
    decision_threshold : float or str, optional
        For two classes, the probability from which `pos_label` is predicted. "f1" and "balanced_accuracy"
        choose it to maximize that score on held-out rows, and "precision:0.8" or "recall:0.9" to reach that
        value. By default, the more probable class is predicted.
    pos_label : label, optional
        The class of interest, of two. The default is the rarer or, if neither is, the second of `classes_`.
    time_column : str, optional
        A column of dates or numbers that orders the rows. The vote is then tuned and calibrated on later
        rows, from fits on earlier rows. It is also a feature, unless those rows show that it does not help.
        Any other date that helps only near the training dates is left out for later queries, unless `columns`
        gives it a kind.
    id : str, optional
        A column that identifies the rows in explanations, and is not used to predict.
    keep_columns : str or list of str, optional
        Unused columns to store and to quote in explanations. By default, the model holds none of them.
    method : {"auto", "scan", "kdtree", "lsh", "ivf"}, default="auto"
        The search method, as in `Index`.
    recall : float, default=1.0
        The fraction of the true neighbors to find. Below 1, the search may be approximate.
    device : str, default="cpu"
        "cpu", or a GPU such as "cuda".
    n_jobs : int, optional
        The number of threads. The default is all cores.
    random_state : int, default=0
        Seeds the folds and samples of tuning.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted. For several outputs, a list of such arrays.
    decision_threshold_ : float or None
        The threshold in effect, given or chosen. None without `decision_threshold`.
    n_neighbors_ : int
        The number of rows that vote.
    settings_ : dict
        The metric and the vote in effect, given or tuned, and the size-dependent decisions of the fit.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's importance. They sum to 1.
    schema_ : Schema or None
        Each column's kind, and the reason for it.
    target_ : Target
        How the target was interpreted.
    n_samples_fit_ : int
        The number of rows that `fit` and `add` were given.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they had any.

    Examples
    --------
    >>> import nearkin as nk
    >>> fruit = {"grams": [110, 130, 150, 6, 7, 9], "skin": ["red", "green", "red", "red", "green", None]}
    >>> model = nk.Classifier().fit(fruit, ["apple"] * 3 + ["grape"] * 3)
    >>> model.predict({"grams": [8, 140], "skin": ["purple", "red"]}).tolist()
    ['grape', 'apple']
    """

    _task = "classification"

    def __init__(
        self,
        n_neighbors: NeighborCount = "auto",
        *,
        radius: float | None = None,
        outlier_label: OutlierLabel | None = None,
        weights: VoteWeights = "auto",
        metric: MetricLike = "auto",
        scale: ScaleMethod | None = None,
        columns: ColumnOverrides | None = None,
        embedding_columns: EmbeddingColumns | None = None,
        prepare: StepsLike | None = None,
        reduce: float | None = None,
        class_weight: ClassWeight | None = None,
        decision_threshold: float | str | None = None,
        pos_label: Label | None = None,
        time_column: str | None = None,
        id: str | None = None,
        keep_columns: str | Sequence[str] | None = None,
        method: SearchMethod = "auto",
        recall: float = 1.0,
        device: str = "cpu",
        n_jobs: int | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.outlier_label = outlier_label
        self.weights = weights
        self.metric = metric
        self.scale = scale
        self.columns = columns
        self.embedding_columns = embedding_columns
        self.prepare = prepare
        self.reduce = reduce
        self.class_weight = class_weight
        self.decision_threshold = decision_threshold
        self.pos_label = pos_label
        self.time_column = time_column
        self.id = id
        self.keep_columns = keep_columns
        self.method = method
        self.recall = recall
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state

    @property
    def classes_(self) -> np.ndarray | list[np.ndarray]:
        """The labels, sorted. For several outputs, a list of such arrays."""
        schema = self._fitted_model.target_schema
        return [target.classes for target in schema.columns] if self.outputs_2d_ else schema.classes

    @property
    def outputs_2d_(self) -> bool:
        """Whether `y` had several columns."""
        return isinstance(self._fitted_model.target_schema, MultiOutputSchema)

    @property
    def decision_threshold_(self) -> float | None:
        """The probability from which `pos_label` is predicted, or None without `decision_threshold`."""
        return self._fitted_model.decision_threshold

    def predict_proba(
        self,
        X: InputLike | None,
        *,
        where: RowCondition | None = None,
        match_columns: ColumnNames | None = None,
        exclude_self: bool = False,
    ) -> np.ndarray | list[np.ndarray]:
        """Predict the probability of each class: its fraction of the vote.

        Parameters
        ----------
        X : table, items or None
            The queries, as in `predict`.
        where, match_columns, exclude_self
            As in `predict`.

        Returns
        -------
        ndarray of shape (n_queries, n_classes)
            In the order of `classes_`. Several outputs give a list of such arrays, and a Dask collection
            gives a Dask array.
        """
        row_filter = RowFilter.from_options(where, match_columns, exclude_self)
        model = self._fitted_model
        if is_dask(X):
            model.target_schema.check_single_output("`predict_proba` of a Dask collection")
            return cast("np.ndarray", predict_partitions(model, X, row_filter, as_probabilities=True))
        queries = None if X is None else self._ingest_queries(X)
        estimates = predict_rows(model, queries, row_filter=row_filter).estimates
        if isinstance(model.target_schema, MultiOutputSchema):
            return model.target_schema.split_probabilities(estimates, model.outlier_labels)
        return estimates

    def predict_set(
        self,
        X: InputLike,
        coverage: float = 0.9,
        *,
        where: RowCondition | None = None,
        match_columns: ColumnNames | None = None,
        exclude_self: bool = False,
    ) -> list[list[Label]]:
        """Predict a conformal set of labels for each row.

        Parameters
        ----------
        X : table or items
            The queries.
        coverage : float, default=0.9
            The minimum probability that a set holds the true label, among the rows of each class.
        where, match_columns, exclude_self
            As in `predict`.

        Returns
        -------
        list of list
            Each query's labels, the most probable first. A set is never empty, but may lack the label that
            `predict` returns.
        """
        table = self.predict_table(
            X, coverage, where=where, match_columns=match_columns, exclude_self=exclude_self
        )
        return table["labels"].to_list()

    def score(
        self, X: InputLike | None, y: TargetsLike, sample_weight: SampleWeightLike | None = None
    ) -> float:
        """Compute the accuracy of the predictions for `X`.

        Parameters
        ----------
        X : table, items or None
            The test rows. None scores the training rows, as in `predict`.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Their labels, parsed as in `fit`. Rows without one are left out. Of several outputs, all must be
            correct for a row to count.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row.

        Returns
        -------
        float
        """
        snapshot = copy(self)  # Another thread may `add` between the two calls.
        if snapshot.outputs_2d_:
            return snapshot._score_outputs(X, y, sample_weight)
        probabilities = np.asarray(snapshot.predict_proba(X))
        rows, targets = snapshot._select_scored_rows(X, y, sample_weight, len(probabilities))
        codes = snapshot._fitted_model.decide_classes(probabilities[rows])
        return float(np.average(codes == targets.values, weights=targets.weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan &= self.radius is None or self.metric != "auto"  # which is then Euclidean
        has_one_output = not (self.class_weight is self.decision_threshold is self.pos_label is None)
        tags.target_tags.multi_output = tags.classifier_tags.multi_label = not has_one_output
        return tags

    def _score_outputs(
        self, X: InputLike | None, y: TargetsLike, sample_weight: SampleWeightLike | None
    ) -> float:
        check_index_alignment(X=X, y=y, sample_weight=sample_weight)
        schema, y_pred = cast("MultiOutputSchema", self._fitted_model.target_schema), self.predict(X)
        true_codes, predicted_codes = (schema.encode_codes(labels, y_pred.shape[0]) for labels in (y, y_pred))
        weights = validate_sample_weights(sample_weight, len(true_codes)) * ~np.isnan(true_codes).any(axis=1)
        rows = find_weighted_rows(weights)
        is_correct = ((true_codes == predicted_codes) & (true_codes >= 0)).all(axis=1)
        return float(np.average(is_correct[rows], weights=weights[rows]))

    def _ingest_targets(self, y: TargetsLike) -> IngestedTargets:
        """Also warn of a column vector and reject a continuous target, as scikit-learn does."""
        if y is None or isinstance(y, Mapping) or is_sparse(y):
            return ingest_targets(y)
        values = y if hasattr(y, "shape") else np.asarray(y, object if isinstance(y, list | tuple) else None)
        if isinstance(values, np.ndarray) and values.shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected. Its one column is used."
            warnings.warn(message, DataConversionWarning, stacklevel=3)
        if "float" in str(getattr(values, "dtype", "")).lower():  # a NumPy, pandas or Polars dtype
            numbers = np.asarray(values, np.float64)
            distinct = np.unique(numbers[np.isfinite(numbers)])
            if (distinct % 1).any() and len(distinct) > max(10, numbers.size / 2):
                raise InputError(
                    f"Unknown label type: `y` is continuous, with {len(distinct):,} distinct values. "
                    "Predict it with nk.Regressor."
                )
        return ingest_targets(y)
