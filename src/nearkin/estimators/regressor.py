"""Predict numbers from the nearest training rows."""

from collections.abc import Sequence
from copy import copy

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
lazy from sklearn.metrics import r2_score

from nearkin.columns import ColumnOverrides
from nearkin.columns.embedding_columns import EmbeddingColumns
from nearkin.data import InputLike
from nearkin.distances import MetricLike
from nearkin.estimators.supervised import SupervisedEstimator
from nearkin.learn.filtering.options import ColumnNames, RowCondition, RowFilter
from nearkin.learn.predict import predict_rows
from nearkin.learn.settings import NeighborCount, StepsLike, VoteWeights
from nearkin.learn.training.targets import SampleWeightLike, TargetsLike
from nearkin.learn.tuning.calibration import validate_coverage
from nearkin.prepare.scaling import ScaleMethod
from nearkin.search.core.options import SearchMethod


class Regressor(RegressorMixin, SupervisedEstimator):
    """Predicts one or several numbers as a weighted mean over the nearest training rows.

    It accepts the same data as `Classifier`. With `metric="auto"`, each neighbor's target is first adjusted
    by an additive model's estimate of how that neighbor differs from the query.

    Parameters
    ----------
    n_neighbors : int or "auto", default="auto"
        The number of rows that vote. Rows tied at the k-th distance share the remaining votes.
    radius : float, optional
        Let all rows within this distance vote, instead of `n_neighbors`. It is in the units of the data,
        after any `scale`, so `metric="auto"` is then Euclidean and `weights="auto"` uniform. A smooth kernel
        has a bandwidth of half the radius. A query with no row within it is predicted as NaN, with a
        warning. `is_far` finds such queries.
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
    time_column : str, optional
        A column of dates or numbers that orders the rows. The vote is then tuned and calibrated on later
        rows, from up to three more fits on earlier rows. With or without it, a date that helps only near the
        training dates is left out for later queries, unless `columns` gives it a kind.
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
    >>> model = nk.Regressor(n_neighbors=2, metric="euclidean", weights="uniform")
    >>> model.fit([[1], [2], [10]], [10, 20, 99]).predict([[0]]).tolist()
    [15.0]
    """

    _task = "regression"

    def __init__(
        self,
        n_neighbors: NeighborCount = "auto",
        *,
        radius: float | None = None,
        weights: VoteWeights = "auto",
        metric: MetricLike = "auto",
        scale: ScaleMethod | None = None,
        columns: ColumnOverrides | None = None,
        embedding_columns: EmbeddingColumns | None = None,
        prepare: StepsLike | None = None,
        reduce: float | None = None,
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
        self.weights = weights
        self.metric = metric
        self.scale = scale
        self.columns = columns
        self.embedding_columns = embedding_columns
        self.prepare = prepare
        self.reduce = reduce
        self.time_column = time_column
        self.id = id
        self.keep_columns = keep_columns
        self.method = method
        self.recall = recall
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state

    def predict_interval(
        self,
        X: InputLike,
        coverage: float = 0.9,
        *,
        where: RowCondition | None = None,
        match_columns: ColumnNames | None = None,
        exclude_self: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Predict a conformal interval for each row. It stays within the target's inferred bounds.

        It is wider where the neighbors disagree, where the query lacks columns, and far from all rows.

        Parameters
        ----------
        X : table or items
            The queries.
        coverage : float, default=0.9
            The probability that an interval holds the true value, over rows like the training rows.
        where, match_columns, exclude_self
            As in `predict`.

        Returns
        -------
        lower, upper : ndarray of shape (n_queries,) or (n_queries, n_targets)
            The bounds. They are infinite if the training rows are too few for `coverage`.
        """
        row_filter = RowFilter.from_options(where, match_columns, exclude_self)
        model = self._fitted_model
        intervals = predict_rows(
            model, self._ingest_queries(X), validate_coverage(coverage), row_filter=row_filter
        ).intervals
        assert intervals is not None
        lower, upper = map(model.decode_estimates, intervals)
        return lower, upper

    def score(
        self, X: InputLike | None, y: TargetsLike, sample_weight: SampleWeightLike | None = None
    ) -> float:
        """Compute R² for the predictions for `X`.

        Parameters
        ----------
        X : table, items or None
            The test rows. None scores the training rows, as in `predict`.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their targets, parsed as in `fit`. Rows without one are left out.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row.

        Returns
        -------
        float
        """
        snapshot = copy(self)  # Another thread may `add` between the two calls.
        y_pred = np.asarray(snapshot.predict(X))
        rows, targets = snapshot._select_scored_rows(X, y, sample_weight, len(y_pred))
        return float(r2_score(targets.values, y_pred[rows], sample_weight=targets.weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan &= self.radius is None or self.metric != "auto"  # which is then Euclidean
        tags.target_tags.multi_output = True
        return tags
